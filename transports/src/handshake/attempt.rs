//! One handshake in progress, and the last step, which both roles share.

use std::io;
use std::os::fd::OwnedFd;

use rustix::io::Errno;
use selvedge_core::Peer;

use super::auth::{Role, Session};
use super::channel::Channel;
use super::connector::{Connector, Established};
use super::listeners::Door;
use super::message::{Bytes, Message, Profile, Reasons};
use super::verbs::Stage;
use crate::identity::WorkerId;
use crate::os_error::explain;
use crate::rails::{Upkeep, Whereabouts};
use crate::roster::Roster;
use crate::shm::Half;
use crate::socket::Endpoint;
use crate::tcp::Handed;
use crate::transport::{Carrier, LinkParts};
use crate::verbs::PendingQp;

/// Why an attempt ended without a link.
#[derive(Debug)]
pub(super) enum Setback {
    /// The other side closed the socket, as a crowded listener does. Worth another try.
    Dropped,
    /// The two have a link already, or the other side still thinks so.
    Duplicate(WorkerId),
    /// One side is short of descriptors for now.
    Busy,
    /// This process has no descriptor free. If that lasts, it comes to the inner setback.
    TableFull(Box<Setback>),
    /// Shared memory cannot be set up, so TCP is next.
    NoShm(String),
    /// The right worker answered, so its other addresses would lead to the same end.
    Incompatible(String),
    /// Nothing listens there.
    Vacant(String),
    /// Another worker does.
    Stranger(String),
    /// The worker does not have the link that a lane was dialled for.
    Disowned,
    Unreachable(String),
    Refused(String),
}

impl Setback {
    /// An error that `meaning` is to explain, unless it is a shortage that passes.
    pub fn of(cause: io::Error, meaning: impl FnOnce(String) -> Self) -> Self {
        let is_full = cause.raw_os_error() == Some(libc::EMFILE);
        let setback = meaning(explain(cause));
        if is_full { Self::TableFull(Box::new(setback)) } else { setback }
    }

    pub fn garbled() -> Self {
        Self::Unreachable("what answers there does not speak Selvedge's handshake".into())
    }
}

impl From<io::Error> for Setback {
    fn from(cause: io::Error) -> Self {
        match cause.raw_os_error() {
            Some(libc::ECONNRESET | libc::EPIPE | libc::EAGAIN) => Self::Dropped,
            Some(libc::ECONNREFUSED) => Self::Vacant(explain(cause)),
            _ => Self::of(cause, Self::Unreachable),
        }
    }
}

impl From<Errno> for Setback {
    fn from(cause: Errno) -> Self {
        io::Error::from(cause).into()
    }
}

pub(super) struct Attempt {
    pub id: u64,
    pub control: Box<Channel>,
    /// For a dialler: its dial, and the candidate that it is trying.
    pub dial: Option<(u64, Endpoint)>,
}

/// An authenticated peer.
pub(super) struct Known {
    pub session: Session,
    pub profile: Profile,
    pub reasons: Reasons,
}

impl Known {
    pub fn new(session: Session, profile: Profile) -> Box<Self> {
        Box::new(Self { session, profile, reasons: Reasons::default() })
    }
}

/// What an attempt waits for.
pub(super) enum Step {
    Connection,
    Challenge(Box<Bytes>),
    Hello {
        door: Door,
        from_this_host: bool,
    },
    Tls(Box<Session>),
    Proof(Box<Session>),
    Join(Box<Known>),
    /// Room among the user's descriptors in transit. The dialler has the link's file to pass too.
    Transit(Box<Known>, Box<Channel>, Half, Option<OwnedFd>),
    Joined(Box<Known>, Box<Channel>, Half),
    Verbs(Box<Known>, Box<Stage>),
    Verdict(Box<Known>, Carrier),
}

pub(super) enum Next {
    Wait(Step),
    Linked(Box<Known>, Carrier),
    /// The connection is a further lane to this peer.
    Lane(Peer),
    /// It has made a new queue pair for this peer, and is no longer needed.
    Pair(Peer, Box<PendingQp>),
}

fn receive(attempt: &mut Attempt, step: &Step) -> Result<Option<(Message, Box<Bytes>)>, Setback> {
    attempt.control.receive().map_err(|setback| match (setback, step) {
        (Setback::Refused(why), Step::Verdict(_, carrier)) if carrier.stays_in_host() => {
            Setback::NoShm(why)
        }
        (setback, _) => setback,
    })
}

impl Connector {
    /// Takes an attempt as far as what has arrived allows.
    pub(super) fn step(
        &mut self,
        attempt: &mut Attempt,
        step: Step,
        roster: &Roster,
    ) -> Result<Next, Setback> {
        match step {
            Step::Connection => self.say_hello(attempt),
            Step::Hello { .. } => unreachable!("a stranger's socket goes to `greet`"),
            Step::Tls(mut session) => match attempt.control.secure()? {
                Some(exported_key) => {
                    session.exported_key = exported_key;
                    self.begin_proofs(attempt, session)
                }
                None => Ok(Next::Wait(Step::Tls(session))),
            },
            Step::Transit(known, second, half, file) => match (attempt.control.receive()?, file) {
                (None, Some(file)) => self.offer_files(attempt, known, second, half, file),
                (None, None) => self.return_files(attempt, known, second, half, roster),
                (Some(_), _) => Err(Setback::garbled()),
            },
            Step::Joined(known, second, half) => {
                self.on_joined(attempt, known, second, half, roster)
            }
            Step::Verbs(known, stage) => self.step_verbs(attempt, known, *stage, roster),
            step => match (receive(attempt, &step)?, step) {
                (None, step) => Ok(Next::Wait(step)),
                (Some((_, bytes)), Step::Challenge(hello)) => {
                    self.on_challenge(attempt, &hello, &bytes)
                }
                (Some((_, bytes)), Step::Proof(session)) if session.role == Role::Dialler => {
                    self.on_acceptors_proof(attempt, *session, &bytes, roster)
                }
                (Some((_, bytes)), Step::Proof(session)) => {
                    self.on_diallers_proof(attempt, *session, &bytes)
                }
                (Some((Message::Ports(port_infos), _)), Step::Join(known))
                    if !attempt.control.unix && known.reasons.no_verbs.is_empty() =>
                {
                    self.on_ports(attempt, known, &port_infos)
                }
                (Some((Message::Tcp(reasons), _)), Step::Join(known)) if !attempt.control.unix => {
                    self.on_tcp(attempt, known, reasons, roster)
                }
                (Some((message, _)), Step::Verdict(known, carrier)) => {
                    self.on_verdict(attempt, known, carrier, message, roster)
                }
                _ => Err(Setback::garbled()),
            },
        }
    }

    /// The two sides have said hello. The dialler proves first, so that a stranger learns nothing of the key.
    pub(super) fn open_session(
        &self,
        attempt: &mut Attempt,
        session: Session,
    ) -> Result<Next, Setback> {
        if !session.encrypts {
            return self.begin_proofs(attempt, Box::new(session));
        }
        attempt.control.start_tls(&self.host, session.role == Role::Dialler)?;
        Ok(Next::Wait(Step::Tls(Box::new(session))))
    }

    fn begin_proofs(
        &self,
        attempt: &mut Attempt,
        mut session: Box<Session>,
    ) -> Result<Next, Setback> {
        if session.role == Role::Dialler {
            self.prove(attempt, &mut session)?;
        }
        Ok(Next::Wait(Step::Proof(session)))
    }

    /// Two workers may dial each other at once. The one with the lower id then decides: it says
    /// "go" on the first connection that the other calls ready, and on no second one.
    pub(super) fn leads(&self, known: &Known) -> bool {
        self.id < known.session.peer
    }

    pub(super) fn await_verdict(
        &self,
        attempt: &mut Attempt,
        known: Box<Known>,
        carrier: Carrier,
        roster: &Roster,
    ) -> Result<Next, Setback> {
        if known.session.link != 0 {
            return self.on_pair_made(known.session.link, carrier);
        }
        if !self.leads(&known) {
            match self.say_unless_linked(attempt, &known, Message::Ready, roster) {
                // If the other side has left, its reason is still there to be read.
                Ok(()) | Err(Setback::Dropped) => {}
                Err(setback) => return Err(setback),
            }
        }
        Ok(Next::Wait(Step::Verdict(known, carrier)))
    }

    fn on_verdict(
        &self,
        attempt: &mut Attempt,
        known: Box<Known>,
        carrier: Carrier,
        message: Message,
        roster: &Roster,
    ) -> Result<Next, Setback> {
        match (message, self.leads(&known)) {
            (Message::Ready, true) => {
                self.say_unless_linked(attempt, &known, Message::Go, roster)?
            }
            (Message::Go, false) => {}
            (Message::Duplicate, _) => return Err(Setback::Duplicate(known.session.peer)),
            _ => return Err(Setback::garbled()),
        }
        Ok(Next::Linked(known, carrier))
    }

    fn say_unless_linked(
        &self,
        attempt: &mut Attempt,
        known: &Known,
        message: Message,
        roster: &Roster,
    ) -> Result<(), Setback> {
        if roster.linked(known.session.peer).is_none() {
            return attempt.control.send(&message.encode());
        }
        _ = attempt.control.send(&Message::Duplicate.encode());
        Err(Setback::Duplicate(known.session.peer))
    }

    pub(super) fn establish(
        &self,
        attempt: Attempt,
        known: Known,
        carrier: Carrier,
    ) -> Box<Established> {
        let leads = self.leads(&known);
        let Known { session, profile, reasons } = known;
        let name = format!("peer {} (pid {} on {})", session.peer, profile.pid, profile.host);
        let (id, is_full) = (session.peer, [session.is_full, profile.is_full]);
        let dialled = attempt.dial.and_then(|(_, endpoint)| endpoint.tcp());
        let control = self.hand_over(*attempt.control, !carrier.stays_in_host());
        let seen = (control.ends.remote.ip(), control.ends.remote.port());
        let first = (control.ends, profile.local.is_some_and(|own| (own.ip(), own.port()) == seen));
        let whereabouts = Whereabouts { port: profile.port, ips: profile.ips };
        let upkeep = Upkeep::new(first, dialled, whereabouts, self.host.timing, leads);
        let (is_dialler, has_tcp) =
            (session.role == Role::Dialler, profile.tcp && self.no_tcp.is_none());
        let lanes = (session.link_key(), upkeep);
        let parts = LinkParts { carrier, control, lanes, reasons, is_dialler, has_tcp };
        Box::new(Established { id, name, parts, is_full })
    }

    pub(super) fn hand_over(&self, control: Channel, is_lane: bool) -> Handed {
        if is_lane {
            // It was set on this socket, so it can be unset.
            _ = self.host.timing.bound_delivery(&control.socket, false);
        }
        control.hand_over()
    }
}
