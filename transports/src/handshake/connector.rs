//! All of a worker's listeners, dials and handshakes.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use selvedge_core::{Error, ErrorKind, Peer, Request, error};

use super::attempt::{Attempt, Next, Setback, Step};
use super::auth::Session;
use super::dial::Dial;
use super::lanes::LinkKeys;
use super::listeners::Listeners;
use super::message::Profile;
use super::named::Purpose;
use super::shortage::Shortage;
use crate::identity::{Site, WorkerId};
use crate::names::Lookup;
use crate::os_error::system_error;
use crate::poller::Poller;
use crate::rails::Rebuff;
use crate::roster::Roster;
use crate::tcp::Handed;
use crate::transport::{Drivers, LinkParts};
use crate::verbs::PendingQp;
use crate::{Address, Backoff, Host};

/// What a dial is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Goal {
    /// A peer whose address is known.
    Peer(Peer),
    /// Whoever listens at a `host:port`.
    Named(Request),
    /// A further lane to a peer that has a link.
    Lane(Peer),
    /// A new queue pair for such a peer.
    Pair(Peer),
}

pub(crate) struct Established {
    pub id: WorkerId,
    pub name: String,
    pub parts: LinkParts,
    /// Whether this side, and the other, said that it was full.
    pub is_full: [bool; 2],
}

pub(crate) enum Outcome {
    Linked(Box<Established>, Option<Goal>),
    /// The dial led to this worker itself, or to one that it has a link with, at that address.
    Known(WorkerId, Goal, Option<SocketAddr>),
    /// `dial` is its number, if this side made it.
    Lane {
        peer: Peer,
        dial: Option<u64>,
        handed: Box<Handed>,
    },
    /// A new queue pair for a link, or why a dial for one failed.
    Pair(Peer, Result<Box<PendingQp>, String>),
    NoLane {
        peer: Peer,
        dial: u64,
        rebuff: Rebuff,
    },
    /// The dial's `host:port` led to no address.
    Unresolved(Request, Error),
    /// The text continues "cannot reach ...: ".
    Failed {
        goal: Goal,
        target: String,
        kind: ErrorKind,
        text: String,
    },
}

pub(crate) struct Connector {
    pub host: Arc<Host>,
    pub(super) poller: Poller,
    pub id: WorkerId,
    pub address: Address,
    pub(super) site: Site,
    pub(super) listeners: Listeners,
    pub(super) shortage: Shortage,
    /// Paces the attempts that wait to pass descriptors.
    pub(super) transit: Backoff,
    /// Bounds the wait for other handshakes to give descriptors back.
    table: Backoff,
    /// Why this worker has no TCP.
    pub(super) no_tcp: Option<String>,
    /// Why it has neither TCP nor verbs, whose handshake needs a TCP port too.
    pub(super) no_network: Option<String>,
    /// A handshake needs them for its half of a link, so they are kept here.
    pub drivers: Drivers,
    pub links: LinkKeys,
    pub(super) attempts: BTreeMap<u64, (Attempt, Step)>,
    /// Accepted sockets that have proved nothing yet, oldest first.
    pub(super) strangers: BTreeSet<u64>,
    pub(super) dials: BTreeMap<u64, Dial>,
    /// Names that are being looked up. They are numbered with the attempts.
    pub(super) lookups: BTreeMap<u64, (Lookup, Purpose)>,
    /// To be acted on before the next attempt is advanced, which has to see their effect.
    pub outcomes: Vec<Outcome>,
    /// What handshakes are to say: that new peers start with no credit.
    pub is_full: bool,
    next_number: u64,
}

impl Connector {
    pub fn new(host: Arc<Host>, poller: Poller, mut drivers: Drivers) -> Result<Self, Error> {
        let (shm, no_tcp) = (&drivers.shm.file, drivers.tcp.why_none(&host.config));
        let no_network = no_tcp.as_ref().and_then(|no_tcp| {
            Some(format!("no verbs here: {}; no TCP here: {no_tcp}", host.rdma.why_no_verbs()?))
        });
        if let (Err(no_shm), Some(no_network)) = (shm, &no_network) {
            let text = format!("no transport can be used; no shm here: {no_shm}; {no_network}");
            return Err(error::new(ErrorKind::InvalidSetting, text));
        }
        let (worker, site) = (host.next_worker(), Site::here());
        let id = WorkerId::new(&host.secret, worker);
        let shortage = Shortage::new().map_err(|cause| system_error("make a worker", cause))?;
        let mut listeners = Listeners::new(poller.clone());
        let listens_for_shm = shm.is_ok() && listeners.open_unix(id, &host.config)?;
        let mut ips = if no_network.is_none() { host.ips() } else { Vec::new() };
        let port = if no_network.is_none() { listeners.open_tcp(&host, &ips)? } else { 0 };
        ips.retain(|_| port != 0);
        let (secret, network) = (host.secret, site.network);
        let address = Address { secret, worker, network, listens_for_shm, port, ips };
        let (attempts, strangers, dials, lookups, outcomes) = Default::default();
        Ok(Self {
            drivers,
            links: LinkKeys::default(),
            no_network,
            host,
            poller,
            id,
            address,
            site,
            listeners,
            shortage,
            transit: Backoff::default(),
            table: Backoff::default(),
            no_tcp,
            attempts,
            strangers,
            dials,
            lookups,
            outcomes,
            is_full: false,
            next_number: 0,
        })
    }

    pub(super) fn number(&mut self) -> u64 {
        self.next_number += 1;
        self.next_number
    }

    /// Sends this side's proof message.
    pub(super) fn prove(
        &self,
        attempt: &mut Attempt,
        session: &mut Session,
    ) -> Result<(), Setback> {
        session.is_full = self.is_full;
        let wants_pair = self.wants_pair(attempt);
        attempt.control.send(&session.prove(Profile {
            shm: self.drivers.shm.file.is_ok(),
            tcp: self.no_tcp.is_none(),
            verbs: self.host.config.why_no_verbs().is_none(),
            is_full: self.is_full,
            wants_pair,
            kernel: self.site.kernel,
            attempt_id: attempt.id,
            pid: std::process::id(),
            host: self.host.name.clone(),
            local: (!attempt.control.unix).then_some(attempt.control.ends.local),
            port: self.address.port,
            ips: self.address.ips.clone(),
        }))
    }

    #[inline]
    pub fn is_busy(&self) -> bool {
        !(self.attempts.is_empty() && self.dials.is_empty() && self.lookups.is_empty())
    }

    /// Whether a peer may already count as up a link that this side does not have yet.
    pub fn awaits_go(&self) -> bool {
        let awaits = |step: &Step| matches!(step, Step::Verdict(known, _) if !self.leads(known));
        self.attempts.values().any(|(_, step)| awaits(step))
    }

    /// Notes that a handshake found no descriptor free, and says whether to start it again later.
    /// A handshake holds more than its link will, so the shortage may end with the others.
    pub(super) fn may_regain_descriptors(&mut self) -> bool {
        self.attempts.len() > self.strangers.len() && self.table.fail()
    }

    /// Handles news on one of an attempt's sockets, or of a lookup.
    pub fn advance(&mut self, id: u64, roster: &Roster) {
        let Some((mut attempt, step)) = self.attempts.remove(&id) else {
            return self.advance_lookup(id, roster);
        };
        if let Step::Hello { door, from_this_host } = step {
            return self.greet(attempt, door, from_this_host, roster);
        }
        let (mut next, mut buffered) = (self.step(&mut attempt, step, roster), usize::MAX);
        // One read may have brought several messages.
        while (1..buffered).contains(&attempt.control.buffered())
            && let Ok(Next::Wait(step)) = next
        {
            buffered = attempt.control.buffered();
            next = self.step(&mut attempt, step, roster);
        }
        self.settle(attempt, next, roster);
    }

    pub(super) fn settle(
        &mut self,
        attempt: Attempt,
        next: Result<Next, Setback>,
        roster: &Roster,
    ) {
        match next {
            Ok(Next::Wait(step)) => _ = self.attempts.insert(attempt.id, (attempt, step)),
            Ok(Next::Linked(known, carrier)) => {
                let dial = attempt.dial.as_ref().and_then(|(dial, _)| self.dials.remove(dial));
                self.table.reset();
                let established = self.establish(attempt, *known, carrier);
                self.outcomes.push(Outcome::Linked(established, dial.map(|dial| dial.goal)));
            }
            Ok(Next::Lane(peer)) => {
                let dial =
                    attempt.dial.map(|(dial, _)| dial).inspect(|dial| _ = self.dials.remove(dial));
                let handed = Box::new(self.hand_over(*attempt.control, true));
                self.outcomes.push(Outcome::Lane { peer, dial, handed });
            }
            Ok(Next::Pair(peer, pending)) => {
                attempt.dial.into_iter().for_each(|(dial, _)| _ = self.dials.remove(&dial));
                self.outcomes.push(Outcome::Pair(peer, Ok(pending)));
            }
            Err(setback) => {
                self.strangers.remove(&attempt.id);
                match attempt.dial {
                    Some((dial, endpoint)) => {
                        self.on_setback(dial, attempt.id, endpoint, setback, roster)
                    }
                    None => crate::note!(Debug, "an incoming connection ended: {setback:?}"),
                }
            }
        }
    }

    /// When `run_timers` is next needed.
    pub fn next_timer(&self) -> Option<Instant> {
        let (dials, timed) = (self.dials.values().filter_map(Dial::due), self.timed());
        dials.chain(timed.map(|(_, due)| due)).chain(self.listeners.paused_until()).min()
    }

    /// The attempts that wait for a time, which is a probe's limit or their next try.
    fn timed(&self) -> impl Iterator<Item = (u64, Instant)> {
        self.attempts.iter().filter_map(|(&id, (_, step))| match step {
            Step::Verbs(_, stage) => Some((id, stage.due()?)),
            Step::Transit(..) => Some((id, self.transit.due())),
            _ => None,
        })
    }

    pub fn run_timers(&mut self, now: Instant, roster: &Roster) {
        self.listeners.resume(now);
        for (id, _) in self.timed().filter(|&(_, due)| due <= now).collect::<Vec<_>>() {
            self.advance(id, roster);
        }
        let due = |(&id, dial): (&u64, &Dial)| dial.due().filter(|&due| due <= now).map(|_| id);
        for dial in self.dials.iter().filter_map(due).collect::<Vec<_>>() {
            self.try_next_candidate(dial, roster);
        }
    }
}
