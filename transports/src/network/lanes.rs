//! Runs the upkeep of the links that have lanes, and carries out its dials.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::Instant;

use selvedge_core::Peer;
use selvedge_core::memory::Memory;

use super::Network;
use crate::handshake::Connector;
use crate::identity::WorkerId;
use crate::interfaces::Interface;
use crate::rails::{DialState, Dialler, Rebuff, Route};
use crate::roster::Roster;
use crate::tcp::HasLanes;
use crate::tcp::{Handed, TcpLink};

/// When each link next needs its upkeep, by its key. An entry may be early, or outlast its link.
#[derive(Default)]
pub(super) struct Rota(BTreeSet<(Instant, u64)>);

impl Rota {
    pub fn next(&self) -> Option<Instant> {
        self.0.first().map(|&(when, _)| when)
    }
}

struct Dials<'a> {
    connector: &'a mut Connector,
    roster: &'a Roster,
    peer: (Peer, WorkerId),
    link: u64,
    has_dialled: bool,
}

impl Dialler for Dials<'_> {
    fn dial(&mut self, route: Route) -> u64 {
        self.has_dialled = true;
        self.connector.dial_lane(self.peer, self.link, route, self.roster)
    }

    fn state(&self, dial: u64) -> DialState {
        self.connector.lane_state(dial)
    }

    fn abort(&mut self, dial: u64) {
        self.connector.abort_dial(dial);
    }

    fn interfaces(&self) -> Vec<Interface> {
        self.connector.host.interfaces()
    }
}

impl<M: Memory> Network<M> {
    fn laned(&mut self, peer: Peer) -> Option<&mut TcpLink> {
        self.protocol.link_mut(peer)?.lanes()
    }

    /// Looks after the links that have asked for it.
    #[cold]
    #[inline(never)]
    pub(super) fn answer_alerts(&mut self) {
        let now = Instant::now();
        while let Some(key) = self.connector.drivers.tcp.alerts.take() {
            if let Some(peer) = self.roster.peer_of(key) {
                self.laned(peer).into_iter().for_each(|link| link.upkeep.stir(now));
                self.tend(peer, now);
            }
        }
        self.apply_outcomes();
    }

    pub(super) fn tend_due(&mut self, now: Instant) {
        while self.rota.next().is_some_and(|when| when <= now)
            && let Some(peer) = self.rota.0.pop_first().map(|(_, key)| self.roster.peer_of(key))
        {
            peer.into_iter().for_each(|peer| self.tend(peer, now));
        }
    }

    fn tend(&mut self, peer: Peer, now: Instant) {
        let shift_at = self.shift(peer, now);
        let Self { protocol, connector, roster, rota, .. } = self;
        let (Some(link), Some(entry)) =
            (protocol.link_mut(peer).and_then(|it| it.lanes()), roster.get(peer))
        else {
            return;
        };
        if link.upkeep.is_examination_due(now) {
            link.examine(now);
        }
        let mut dials =
            Dials { connector, roster, peer: (peer, entry.id), link: link.id, has_dialled: false };
        let (next, has_dialled) = (link.tend(now, &mut dials), dials.has_dialled);
        let next = next.into_iter().chain(shift_at).min();
        let needs_polling = connector.drivers.tcp.shed_lanes(link);
        if let Some(old) = std::mem::replace(&mut link.tend_at, next) {
            rota.0.remove(&(old, entry.key));
        }
        rota.0.extend(next.map(|when| (when, entry.key)));
        for cause in link.upkeep.take_failovers() {
            let (id, name) = (connector.id, protocol.name(peer));
            crate::note!(Info, "worker {id} failed over: the link to {name} goes on after {cause}");
            protocol.announce_failover(peer, cause);
        }
        if needs_polling {
            protocol.activate(peer);
        }
        if has_dialled {
            self.expect_news();
        }
    }

    pub(super) fn add_lane(&mut self, peer: Peer, handed: Handed, dial: Option<u64>) {
        let (key, ends) = (self.roster.get(peer).map_or(0, |entry| entry.key), handed.ends);
        let Some(link) = self.protocol.link_mut(peer).and_then(|link| link.lanes()) else { return };
        // The loss of the lane that this replaces comes first.
        link.mourn(Instant::now());
        link.upkeep.note_lane(dial, Instant::now());
        self.connector.drivers.tcp.add_lane(link, handed, key);
        self.connector.drivers.tcp.alerts.raise(key);
        crate::note!(Info, "the link to {} has a new lane {ends}", self.protocol.name(peer));
        self.protocol.activate(peer);
    }

    pub(super) fn note_rebuff(&mut self, peer: Peer, dial: u64, rebuff: Rebuff) {
        self.laned(peer)
            .into_iter()
            .for_each(|link| link.upkeep.note_rebuff(dial, rebuff.clone(), Instant::now()));
        self.ask_for_upkeep(peer);
    }

    /// A dial has found a peer that has a link already, which may need the route.
    pub(super) fn offer_route(&mut self, peer: Peer, remote: SocketAddr) {
        self.laned(peer).into_iter().for_each(|link| link.upkeep.add_route(remote));
        self.ask_for_upkeep(peer);
    }

    pub(super) fn ask_for_upkeep(&mut self, peer: Peer) {
        if let Some(key) =
            self.laned(peer).is_some().then(|| self.roster.get(peer)).flatten().map(|it| it.key)
        {
            self.connector.drivers.tcp.alerts.raise(key);
        }
    }
}
