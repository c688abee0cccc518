//! Handshakes for further lanes and new queue pairs of a link that exists. They prove the link's own key.

use std::collections::{HashMap, VecDeque};

use selvedge_core::Peer;

use super::attempt::{Attempt, Next, Setback, Step};
use super::connector::{Connector, Goal, Outcome};
use super::dial::Dial;
use crate::Key;
use crate::identity::LinkKey;
use crate::identity::WorkerId;
use crate::rails::{DialState, Rebuff, Route};
use crate::roster::Roster;
use crate::tcp::Info;
use crate::transport::Carrier;
use crate::verbs::{Candidate, Occupied};

/// The most bytes that are kept for the peers of dropped links, with a fixed cost for each.
const MAX_REMNANTS: usize = 64 << 10;
const REMNANT_COST: usize = 128;

/// The keys of the links that take further lanes.
#[derive(Default)]
pub(crate) struct LinkKeys {
    live: HashMap<u64, (Peer, LinkKey)>,
    /// The ports of those that have queue pairs.
    occupied: HashMap<u64, Occupied>,
    /// Links that have been dropped, with their last frames, which a breaking lane may have lost.
    remnants: VecDeque<(LinkKey, Vec<u8>)>,
    remnant_bytes: usize,
}

impl LinkKeys {
    pub fn add(&mut self, peer: Peer, key: LinkKey) {
        self.live.insert(key.id, (peer, key));
    }

    pub fn remove(&mut self, id: u64, tail: Option<Vec<u8>>) {
        self.occupied.remove(&id);
        if let Some(((_, key), tail)) = self.live.remove(&id).zip(tail) {
            self.remnant_bytes += REMNANT_COST + tail.len();
            self.remnants.push_back((key, tail));
        }
        while self.remnant_bytes > MAX_REMNANTS
            && let Some((_, tail)) = self.remnants.pop_front()
        {
            self.remnant_bytes -= REMNANT_COST + tail.len();
        }
    }

    pub fn set_occupied(&mut self, id: u64, ports: Occupied) {
        if self.live.contains_key(&id) {
            self.occupied.insert(id, ports);
        }
    }

    fn remnant(&self, id: u64) -> Option<&(LinkKey, Vec<u8>)> {
        self.remnants.iter().find(|(key, _)| key.id == id)
    }

    pub(super) fn key_of(&self, id: u64) -> Option<Key> {
        let live = self.live.get(&id).map(|(_, key)| key);
        live.or_else(|| Some(&self.remnant(id)?.0)).map(LinkKey::key)
    }
}

impl Connector {
    /// Gives the dial's number, which its outcome has too.
    pub fn dial_lane(
        &mut self,
        (peer, to): (Peer, WorkerId),
        link: u64,
        route: Route,
        roster: &Roster,
    ) -> u64 {
        self.dial_for_link((Goal::Lane(peer), to), link, route, roster)
    }

    fn dial_for_link(
        &mut self,
        (goal, to): (Goal, WorkerId),
        link: u64,
        route: Route,
        roster: &Roster,
    ) -> u64 {
        let (id, key) = (self.number(), self.links.key_of(link).unwrap_or_default());
        self.dials.insert(id, Dial::for_lane(goal, to, (link, key), route));
        self.try_next_candidate(id, roster);
        id
    }

    /// The ports that a queue pair of this link could use. Zero stands for a new link.
    pub(super) fn free_ports(&self, link: u64) -> Result<Vec<Candidate>, String> {
        let all = self.drivers.verbs.candidates()?;
        self.links.occupied.get(&link).cloned().unwrap_or_default().leaves(all)
    }

    /// It ends in an [`Outcome::Pair`].
    pub fn dial_pair(
        &mut self,
        (peer, to): (Peer, WorkerId),
        link: u64,
        route: Option<Route>,
        roster: &Roster,
    ) {
        let route = self.free_ports(link).and(route.ok_or("it has no address".into()));
        match route {
            Ok(route) => _ = self.dial_for_link((Goal::Pair(peer), to), link, route, roster),
            Err(why) => self.outcomes.push(Outcome::Pair(peer, Err(why))),
        }
    }

    pub(super) fn wants_pair(&self, attempt: &Attempt) -> bool {
        self.dial_of(attempt).is_ok_and(|dial| matches!(dial.goal, Goal::Pair(_)))
    }

    pub(super) fn on_pair_made(&self, link: u64, carrier: Carrier) -> Result<Next, Setback> {
        match (self.links.live.get(&link), carrier) {
            (Some(&(peer, _)), Carrier::Verbs(pending)) => Ok(Next::Pair(peer, pending)),
            _ => Err(Setback::Dropped),
        }
    }

    pub fn lane_state(&self, dial: u64) -> DialState {
        let attempt =
            self.dials.get(&dial).and_then(|dial| self.attempts.get(dial.attempts.first()?));
        let connected = attempt.filter(|(_, step)| !matches!(step, Step::Connection));
        match connected.map(|(attempt, _)| Info::of(&attempt.control.socket).unwrap_or_default()) {
            Some(info) if info.queued == 0 => DialState::Waiting(info.silence),
            _ => DialState::Unanswered,
        }
    }

    pub fn abort_dial(&mut self, dial: u64) {
        let attempts = self.dials.remove(&dial).into_iter().flat_map(|dial| dial.attempts);
        attempts.for_each(|id| _ = self.attempts.remove(&id));
    }

    /// Such a dial has one try. Its link decides on the next.
    pub(super) fn rebuff(&mut self, dial: u64, goal: Goal, setback: Setback) {
        let rebuff = match setback {
            Setback::Vacant(_) => Rebuff::Vacant,
            Setback::Stranger(_) => Rebuff::Stranger,
            Setback::Disowned => Rebuff::Disowned,
            Setback::TableFull(lasting) => return self.rebuff(dial, goal, *lasting),
            Setback::Unreachable(why) | Setback::Refused(why) => Rebuff::Other(why),
            _ => Rebuff::Other("the connection was closed".into()),
        };
        self.dials.remove(&dial);
        self.outcomes.extend(match (goal, rebuff) {
            (Goal::Lane(peer), rebuff) => Some(Outcome::NoLane { peer, dial, rebuff }),
            (Goal::Pair(peer), Rebuff::Other(why)) => Some(Outcome::Pair(peer, Err(why))),
            (Goal::Pair(peer), _) => Some(Outcome::Pair(peer, Err("it was not there".into()))),
            _ => None,
        });
    }

    /// Both sides have proved the link's key.
    pub(super) fn on_lane_proved(&self, attempt: &mut Attempt, link: u64) -> Result<Next, Setback> {
        if let Some(&(peer, _)) = self.links.live.get(&link) {
            return Ok(Next::Lane(peer));
        }
        if let Some((_, tail)) = self.links.remnant(link) {
            attempt.control.send(tail)?;
        }
        Err(Setback::Dropped)
    }
}
