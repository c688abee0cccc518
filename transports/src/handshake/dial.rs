//! Races a peer's candidate addresses, and is the dialler's half of authentication.

use std::collections::VecDeque;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::{Duration, Instant};

use rustix::event::epoll::EventFlags;
use selvedge_core::{ErrorKind, Peer, Request};

use super::attempt::{Attempt, Known, Next, Setback, Step};
use super::auth::{self, Session};
use super::channel::Channel;
use super::connector::{Connector, Goal, Outcome};
use super::message::Bytes;
use crate::identity::{WorkerId, random};
use crate::interfaces::source_for;
use crate::rails::Route;
use crate::roster::Roster;
use crate::socket::Endpoint;
use crate::{Address, Key, interfaces};

/// A better-ranked candidate's head start.
const STAGGER: Duration = Duration::from_millis(50);
/// How often a listener may drop the connection before the dial gives that candidate up.
const MAX_DROPS: u32 = 16;
const MAX_BACKOFF: Duration = Duration::from_millis(500);

pub(super) struct Dial {
    pub goal: Goal,
    /// What errors call the other end.
    target: String,
    to: Option<WorkerId>,
    key: Key,
    /// For a further lane, its link and the address to dial from.
    link: u64,
    source: Option<IpAddr>,
    untried: VecDeque<Endpoint>,
    pub attempts: Vec<u64>,
    next_at: Option<Instant>,
    retries: u32,
    drops: u32,
    failures: Vec<String>,
    refused: bool,
    /// The peer's address says that it shares this worker's loopback interface.
    is_neighbour: bool,
    /// Nothing listens where only the peer would, and it has not answered since.
    has_gone: bool,
    /// Why shared memory is not to be tried again.
    pub no_shm: Option<String>,
}

impl Dial {
    fn new(goal: Goal, target: String, to: Option<WorkerId>, key: Key) -> Self {
        let (untried, attempts, failures) = Default::default();
        Self {
            goal,
            target,
            to,
            key,
            link: 0,
            source: None,
            untried,
            attempts,
            next_at: None,
            retries: 0,
            drops: 0,
            failures,
            refused: false,
            is_neighbour: false,
            has_gone: false,
            no_shm: None,
        }
    }

    pub fn for_lane(goal: Goal, to: WorkerId, (link, key): (u64, Key), route: Route) -> Self {
        let untried = [Endpoint::Tcp(route.remote)].into();
        Self {
            link,
            source: route.source,
            untried,
            ..Self::new(goal, String::new(), Some(to), key)
        }
    }

    pub fn due(&self) -> Option<Instant> {
        self.next_at.filter(|_| !self.untried.is_empty())
    }

    fn explain_failure(&self) -> String {
        let failures = self.failures.join("; ");
        if self.has_gone && !self.refused {
            return format!("it has most likely exited, or dropped its worker ({failures})");
        }
        failures
    }

    fn retry(&mut self, endpoint: Endpoint) {
        let backoff = Duration::from_millis(1 << self.retries.min(10)).min(MAX_BACKOFF);
        self.retries = self.retries.saturating_add(1);
        self.next_at = Some(Instant::now() + backoff);
        // A Unix socket is the peer's for certain, but others must not queue behind a dropper.
        if endpoint.is_unix() {
            self.untried.push_front(endpoint)
        } else {
            self.untried.push_back(endpoint)
        }
    }
}

impl Connector {
    pub fn dial_address(&mut self, peer: Peer, address: &Address, roster: &Roster) {
        let id = address.id();
        let mut dial =
            Dial::new(Goal::Peer(peer), format!("peer {id}"), Some(id), Key::new(&address.secret));
        match (&self.drivers.shm.file, address.listens_for_shm) {
            (Ok(_), true) => dial.untried.extend(Endpoint::unix(id, &self.host.config)),
            (Ok(_), false) => dial.failures.push("it does not listen for shm".into()),
            (Err(why), _) => dial.failures.push(format!("no shm here: {why}")),
        }
        dial.is_neighbour = self.site.shares_loopback_with(address.network);
        // Hosts that were cloned from one image look like neighbours, and have other addresses.
        let is_foreign =
            |&ip: &IpAddr| !dial.is_neighbour || source_for(ip).is_some_and(|own| own != ip);
        let loopback =
            (dial.is_neighbour || address.ips.is_empty()).then_some(Ipv4Addr::LOCALHOST.into());
        let ips: Vec<_> =
            loopback.into_iter().chain(address.ips.iter().copied().filter(is_foreign)).collect();
        match (&self.no_network, address.port) {
            (Some(why), _) => dial.failures.push(why.clone()),
            (None, 0) => dial.failures.push("it does not listen for verbs or TCP".into()),
            (None, port) => {
                let places = ips.iter().flat_map(|&ip| interfaces::in_each_zone(ip, port));
                dial.untried.extend(places.map(Endpoint::Tcp))
            }
        }
        self.begin(dial, roster);
    }

    pub(super) fn dial_found(
        &mut self,
        request: Request,
        target: &str,
        found: Vec<SocketAddr>,
        roster: &Roster,
    ) {
        let key = self.host.config.key.clone().unwrap_or_default();
        let mut dial = Dial::new(Goal::Named(request), format!("{:?}", target.trim()), None, key);
        dial.untried.extend(found.into_iter().map(Endpoint::Tcp));
        self.begin(dial, roster);
    }

    fn begin(&mut self, dial: Dial, roster: &Roster) {
        let id = self.number();
        self.dials.insert(id, dial);
        self.try_next_candidate(id, roster);
    }

    /// Drops the dials whose goals are no longer wanted.
    pub fn retain_dials(&mut self, wanted: impl Fn(Goal) -> bool) {
        self.lookups.retain(|_, (_, purpose)| purpose.goal().is_none_or(&wanted));
        self.dials.retain(|_, dial| {
            let keep = wanted(dial.goal);
            if !keep {
                dial.attempts.iter().for_each(|id| _ = self.attempts.remove(id));
            }
            keep
        });
    }

    pub(super) fn try_next_candidate(&mut self, dial_id: u64, roster: &Roster) {
        // A loop, since a recursion would be as deep as there are candidates that fail at once.
        while let Some((id, endpoint)) = self.take_candidate(dial_id) {
            let setback = match endpoint.connect(self.dials[&dial_id].source) {
                Ok(socket) => {
                    let control = Channel::new(socket, endpoint.is_unix());
                    let dial = Some((dial_id, endpoint.clone()));
                    let mut attempt = Attempt { id, control: Box::new(control), dial };
                    match self.open_control(&mut attempt) {
                        Err(setback) => setback,
                        next => return self.settle(attempt, next, roster),
                    }
                }
                Err(cause) => cause.into(),
            };
            if !self.note_setback(dial_id, id, endpoint, setback, roster) {
                return;
            }
        }
    }

    /// The next candidate, and its attempt's number. A dial that has nothing left fails.
    fn take_candidate(&mut self, dial_id: u64) -> Option<(u64, Endpoint)> {
        let id = self.number();
        let dial = self.dials.get_mut(&dial_id)?;
        let Some(endpoint) = dial.untried.pop_front() else {
            if dial.attempts.is_empty() {
                let kind = if dial.refused { ErrorKind::Refused } else { ErrorKind::Unreachable };
                let (goal, target, text) = (dial.goal, dial.target.clone(), dial.explain_failure());
                self.outcomes.push(Outcome::Failed { goal, target, kind, text });
                self.dials.remove(&dial_id);
            }
            return None;
        };
        // Once a Unix socket has connected, silence only means that the peer is busy.
        dial.next_at = (!endpoint.is_unix()).then(|| Instant::now() + STAGGER);
        dial.attempts.push(id);
        Some((id, endpoint))
    }

    pub(super) fn on_setback(
        &mut self,
        dial_id: u64,
        attempt: u64,
        endpoint: Endpoint,
        setback: Setback,
        roster: &Roster,
    ) {
        if self.note_setback(dial_id, attempt, endpoint, setback, roster) {
            self.try_next_candidate(dial_id, roster);
        }
    }

    /// Says whether the dial is to go on to its next candidate now.
    fn note_setback(
        &mut self,
        dial_id: u64,
        attempt: u64,
        endpoint: Endpoint,
        setback: Setback,
        roster: &Roster,
    ) -> bool {
        if let Some(&Dial { goal: goal @ (Goal::Lane(_) | Goal::Pair(_)), .. }) =
            self.dials.get(&dial_id)
        {
            self.rebuff(dial_id, goal, setback);
            return false;
        }
        let may_pass = matches!(setback, Setback::TableFull(_)) && self.may_regain_descriptors();
        let Some(dial) = self.dials.get_mut(&dial_id) else { return false };
        dial.attempts.retain(|&other| other != attempt);
        // The peer may have linked the other way, sent and gone, with its verdict still unread.
        let may_have_linked = self.attempts.values().any(|(_, step)| {
            matches!(step, Step::Verdict(known, _) if Some(known.session.peer) == dial.to)
        });
        match setback {
            Setback::Vacant(_) | Setback::Stranger(_) | Setback::Unreachable(_)
                if may_have_linked =>
            {
                dial.retry(endpoint);
                return false;
            }
            Setback::Duplicate(id) if id == self.id || roster.linked(id).is_some() => {
                self.outcomes.push(Outcome::Known(id, dial.goal, endpoint.tcp()));
                self.dials.remove(&dial_id);
                return false;
            }
            Setback::TableFull(lasting) if !may_pass => {
                return self.note_setback(dial_id, attempt, endpoint, *lasting, roster);
            }
            Setback::Duplicate(_) | Setback::Busy | Setback::TableFull(_) => {
                dial.retry(endpoint);
                return false;
            }
            Setback::Dropped if dial.drops < MAX_DROPS => {
                dial.drops += 1;
                dial.retry(endpoint);
                return false;
            }
            Setback::Dropped => {
                let likely = "as a worker does that is crowded, or near its `ulimit -n`";
                dial.failures.push(format!("{endpoint} keeps closing the connection, {likely}"))
            }
            Setback::NoShm(why) => {
                dial.untried.push_front(endpoint);
                dial.untried.retain(|candidate| !candidate.is_unix());
                dial.failures.push(format!("no shm: {why}"));
                dial.no_shm = Some(why);
            }
            Setback::Incompatible(why) => {
                dial.untried.clear();
                dial.failures.push(format!("{endpoint}: {why}"));
            }
            Setback::Vacant(why) => {
                let is_own = endpoint.tcp().is_none_or(|address| address.ip().is_loopback());
                dial.has_gone |=
                    dial.is_neighbour && is_own || matches!(endpoint, Endpoint::File(_));
                dial.failures.push(format!("{endpoint}: {why}"));
            }
            Setback::Disowned => dial.failures.push(format!("{endpoint} gave a senseless answer")),
            Setback::Stranger(why) | Setback::Unreachable(why) => {
                dial.failures.push(format!("{endpoint}: {why}"))
            }
            Setback::Refused(why) => {
                dial.failures.push(format!("{endpoint} refused: {why}"));
                dial.refused = true;
            }
        }
        true
    }

    pub(super) fn dial_of(&self, attempt: &Attempt) -> Result<&Dial, Setback> {
        attempt.dial.as_ref().and_then(|(id, _)| self.dials.get(id)).ok_or(Setback::Dropped)
    }

    pub(super) fn watch_liveness(&self, attempt: &Attempt) -> Result<(), Setback> {
        if !attempt.control.unix {
            self.host.timing.keep_alive(&attempt.control.socket)?;
            self.host.timing.bound_delivery(&attempt.control.socket, true)?;
        }
        Ok(())
    }

    fn open_control(&self, attempt: &mut Attempt) -> Result<Next, Setback> {
        self.watch_liveness(attempt)?;
        attempt.control.watch(&self.poller, attempt.id, EventFlags::OUT)?;
        self.say_hello(attempt)
    }

    pub(super) fn say_hello(&self, attempt: &mut Attempt) -> Result<Next, Setback> {
        if !attempt.control.is_connected()? {
            return Ok(Next::Wait(Step::Connection));
        }
        let wants_tls = attempt.control.wants_tls(self.host.config.encryption)?;
        let &Dial { to, link, .. } = self.dial_of(attempt)?;
        let hello = auth::hello(self.id, (to, link), wants_tls, random()?);
        attempt.control.send(&hello)?;
        attempt.control.watch(&self.poller, attempt.id, EventFlags::IN)?;
        Ok(Next::Wait(Step::Challenge(Box::new(hello))))
    }

    pub(super) fn on_challenge(
        &self,
        attempt: &mut Attempt,
        hello: &Bytes,
        challenge: &Bytes,
    ) -> Result<Next, Setback> {
        let key = self.dial_of(attempt)?.key.clone();
        self.open_session(
            attempt,
            Session::dial(hello, challenge, key).ok_or_else(Setback::garbled)?,
        )
    }

    pub(super) fn on_acceptors_proof(
        &mut self,
        attempt: &mut Attempt,
        session: Session,
        bytes: &Bytes,
        roster: &Roster,
    ) -> Result<Next, Setback> {
        let unproved =
            || Setback::Unreachable("what answers there does not know the secret".into());
        let profile = session.check(bytes).ok_or_else(unproved)?;
        if self.wants_pair(attempt) {
            return self.offer_verbs(attempt, Known::new(session, profile), roster);
        } else if session.link != 0 {
            return self.on_lane_proved(attempt, session.link);
        }
        let dial = attempt.dial.as_ref().and_then(|(id, _)| self.dials.get_mut(id));
        let dial = dial.ok_or(Setback::Dropped)?;
        // This candidate has won. The others are kept only in case it fails from here on.
        for loser in std::mem::replace(&mut dial.attempts, vec![attempt.id]) {
            let endpoint = self.attempts.remove(&loser).and_then(|(loser, _)| loser.dial);
            dial.untried.extend(endpoint.map(|(_, endpoint)| endpoint));
        }
        (dial.next_at, dial.has_gone) = (None, false);
        if session.peer == self.id {
            return Err(Setback::Duplicate(self.id));
        }
        self.choose_transport(attempt, Known::new(session, profile), roster)
    }
}
