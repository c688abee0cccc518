//! Picks the transport. TCP keeps the handshake's connection, and shm takes a Unix socket that is tied to it by a proof.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use rustix::event::epoll::EventFlags;

use super::attempt::{Attempt, Known, Next, Setback, Step};
use super::channel::Channel;
use super::connector::Connector;
use super::message::{Bytes, Message, Profile, Reasons};
use crate::identity::Proof;
use crate::os_error::explain;
use crate::roster::Roster;
use crate::shm::{Half, ShmLink};
use crate::socket::Endpoint;
use crate::transport::Carrier;
use crate::{Arena, Host, rights};

const NO_SOCKET: &str = "the two workers share a kernel but no Unix socket; for containers with \
                         their own networks, set SELVEDGE_SOCKET_DIR to a folder that both mount";

fn no_shm(cause: io::Error) -> Setback {
    Setback::of(cause, |why| Setback::NoShm(format!("setting up shared memory failed: {why}")))
}

/// A worker's doorbell and arena.
fn shm_files<'a>(
    doorbell: &'a Result<OwnedFd, String>,
    host: &'a Host,
) -> Result<(&'a OwnedFd, &'a Arc<Arena>), Setback> {
    let files = doorbell.as_ref().and_then(|doorbell| Ok((doorbell, host.arena.as_ref()?)));
    files.map_err(|why| Setback::NoShm(why.clone()))
}

fn join_message(known: &Known) -> Bytes {
    Message::Join { attempt_id: known.profile.attempt_id, proof: known.session.prove_join() }
        .encode()
}

impl Connector {
    /// Why shared memory is out of the question, as this side would put it.
    pub(super) fn rules_out_shm(&self, peer: &Profile) -> Option<String> {
        match &self.drivers.shm.file {
            Err(why) => Some(why.clone()),
            Ok(_) if self.site.is_apart_from(peer.kernel) => {
                Some("the peer is on another host".into())
            }
            Ok(_) if !peer.shm => Some("the peer has it turned off, or cannot use it".into()),
            Ok(_) => None,
        }
    }

    /// The dialler goes on to the best transport that is left.
    pub(super) fn choose_transport(
        &mut self,
        attempt: &mut Attempt,
        mut known: Box<Known>,
        roster: &Roster,
    ) -> Result<Next, Setback> {
        let earlier = self.dial_of(attempt)?.no_shm.clone();
        let why = match self.rules_out_shm(&known.profile).or(earlier) {
            Some(why) => why,
            None => match self.connect_unix(&known)? {
                Some(second) => {
                    let (half, file) = Half::create(&second.socket).map_err(no_shm)?;
                    return self.offer_files(attempt, known, second, half, file);
                }
                // The socket that led to it has just closed, and another try will say so.
                None if attempt.control.unix => return Err(Setback::Dropped),
                None => attempt.control.check_open().map(|()| NO_SOCKET.into())?,
            },
        };
        if attempt.control.unix {
            return Err(Setback::NoShm(why));
        }
        known.reasons.no_shm = why;
        self.offer_verbs(attempt, known, roster)
    }

    pub(super) fn open_tcp(
        &self,
        attempt: &mut Attempt,
        mut known: Box<Known>,
        no_verbs: String,
        roster: &Roster,
    ) -> Result<Next, Setback> {
        if known.session.link != 0 {
            return Err(Setback::Unreachable(no_verbs));
        }
        let peers_reason = (!known.profile.tcp).then(|| "the peer has it turned off".to_owned());
        if let Some(no_tcp) = self.no_tcp.clone().or(peers_reason) {
            return Err(Setback::Incompatible(format!(
                "no transport in common; not shm: {}; not verbs: {no_verbs}; not TCP: {no_tcp}",
                known.reasons.no_shm
            )));
        }
        known.reasons.no_verbs = no_verbs;
        attempt.control.send(&Message::Tcp(known.reasons.clone()).encode())?;
        self.await_verdict(attempt, known, Carrier::Tcp, roster)
    }

    /// The acceptor hears that the link is to be on TCP.
    pub(super) fn on_tcp(
        &self,
        attempt: &mut Attempt,
        mut known: Box<Known>,
        reasons: Reasons,
        roster: &Roster,
    ) -> Result<Next, Setback> {
        if let Some(why) = &self.no_tcp {
            return Err(attempt.control.refuse(false, format!("the listener has no TCP: {why}")));
        }
        self.merge_reasons(&mut known, reasons);
        self.await_verdict(attempt, known, Carrier::Tcp, roster)
    }

    fn connect_unix(&self, known: &Known) -> Result<Option<Box<Channel>>, Setback> {
        for endpoint in Endpoint::unix(known.session.peer, &self.host.config) {
            match endpoint.connect(None) {
                Ok(socket) => return Ok(Some(Box::new(Channel::new(socket, true)))),
                Err(cause) => match cause.kind() {
                    io::ErrorKind::ConnectionRefused | io::ErrorKind::NotFound => {}
                    io::ErrorKind::WouldBlock => return Err(Setback::Dropped),
                    _ => return Err(no_shm(cause)),
                },
            }
        }
        Ok(None)
    }

    /// The dialler sends its join with the link's file and its own.
    pub(super) fn offer_files(
        &mut self,
        attempt: &mut Attempt,
        known: Box<Known>,
        mut second: Box<Channel>,
        half: Half,
        file: OwnedFd,
    ) -> Result<Next, Setback> {
        let (doorbell, arena) = shm_files(&self.drivers.shm.file, &self.host)?;
        let files = [&[file.as_fd()], &half.files(doorbell, arena)[..]].concat();
        match self.transit.pass(|| second.send_with(&join_message(&known), &files)) {
            Ok(()) => second.watch(&self.poller, attempt.id, EventFlags::IN)?,
            Err(cause) => {
                return match cause.kind() {
                    io::ErrorKind::WouldBlock => {
                        Ok(Next::Wait(Step::Transit(known, second, half, Some(file))))
                    }
                    io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset => {
                        Err(Setback::Dropped)
                    }
                    _ => Err(no_shm(cause)),
                };
            }
        }
        Ok(Next::Wait(Step::Joined(known, second, half)))
    }

    /// The acceptor pairs a Unix socket with its handshake. One that fits none is just closed.
    pub(super) fn on_join(
        &mut self,
        second: Channel,
        attempt_id: u64,
        proof: &Proof,
        roster: &Roster,
    ) {
        let fits = matches!(self.attempts.get(&attempt_id),
            Some((first, Step::Join(known))) if first.dial.is_none() && known.session.check_join(proof));
        if let Some((mut attempt, Step::Join(known))) =
            fits.then(|| self.attempts.remove(&attempt_id)).flatten()
        {
            let next = self.answer_join(&mut attempt, known, second, roster);
            self.settle(attempt, next, roster);
        }
    }

    fn answer_join(
        &mut self,
        attempt: &mut Attempt,
        known: Box<Known>,
        mut second: Channel,
        roster: &Roster,
    ) -> Result<Next, Setback> {
        let half = match second.all_files().and_then(|files| Half::open(&files[0], &second.socket))
        {
            Ok(half) => half,
            Err(cause)
                if cause.raw_os_error() == Some(libc::EMFILE) && self.may_regain_descriptors() =>
            {
                return Err(second.put_off());
            }
            Err(cause) => return Err(second.refuse(false, explain(cause))),
        };
        second.files.remove(0);
        second.socket.unwatch();
        self.return_files(attempt, known, Box::new(second), half, roster)
    }

    /// The acceptor answers a join with its own files.
    pub(super) fn return_files(
        &mut self,
        attempt: &mut Attempt,
        known: Box<Known>,
        mut second: Box<Channel>,
        half: Half,
        roster: &Roster,
    ) -> Result<Next, Setback> {
        if self.is_short_for_now(&second) {
            return Err(second.put_off());
        }
        let (doorbell, arena) = shm_files(&self.drivers.shm.file, &self.host)?;
        let files = half.files(doorbell, arena);
        let joined = || Message::Joined { proof: known.session.prove_join() }.encode();
        match self.transit.pass(|| second.send_with(&joined(), &files)) {
            Ok(()) => {}
            Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {
                return Ok(Next::Wait(Step::Transit(known, second, half, None)));
            }
            Err(cause) => return Err(second.refuse(false, explain(cause))),
        }
        let carrier = self.finish(*second, half).inspect_err(|setback| {
            if let Setback::NoShm(why) = setback {
                attempt.control.refuse(false, why.clone());
            }
        })?;
        self.await_verdict(attempt, known, carrier, roster)
    }

    /// The dialler reads the answer on the second socket.
    pub(super) fn on_joined(
        &mut self,
        attempt: &mut Attempt,
        known: Box<Known>,
        mut second: Box<Channel>,
        half: Half,
        roster: &Roster,
    ) -> Result<Next, Setback> {
        match second.receive() {
            Ok(None) => {
                attempt.control.check_open()?;
                Ok(Next::Wait(Step::Joined(known, second, half)))
            }
            Ok(Some((Message::Joined { proof }, _))) if known.session.check_join(&proof) => {
                second.all_files().map_err(no_shm)?;
                if self.is_short_for_now(&second) {
                    return Err(Setback::Busy);
                }
                let carrier = self.finish(*second, half)?;
                self.await_verdict(attempt, known, carrier, roster)
            }
            Ok(Some(_)) => Err(Setback::garbled()),
            Err(Setback::Refused(why)) => {
                Err(Setback::NoShm(format!("the listener could not set it up: {why}")))
            }
            Err(setback) => Err(setback),
        }
    }

    /// A link with no descriptor to watch its peer's process would stream long messages for good.
    fn is_short_for_now(&mut self, second: &Channel) -> bool {
        rights::is_table_full(&second.socket) && self.may_regain_descriptors()
    }

    fn finish(&self, mut second: Channel, half: Half) -> Result<Carrier, Setback> {
        // The peer may start to use it before this side has the verdict.
        second.socket.unwatch();
        let (_, arena) = shm_files(&self.drivers.shm.file, &self.host)?;
        let link = ShmLink::new(half, second.socket, &second.files, arena, &self.host.config);
        link.map(Box::new).map(Carrier::Shm).map_err(no_shm)
    }
}
