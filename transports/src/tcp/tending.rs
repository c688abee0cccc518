//! Applies a link's upkeep to its sockets: adds lanes, drops those that are lost, and gives up.

use std::time::Instant;

use selvedge_core::lanes::{Connection, Lanes, NO_MEMORY};

use super::connection::{Handed, Socket};
use super::{Alerts, TcpLink};
use crate::Lane;
use crate::liveness::Health;
use crate::rails::{Breakage, Dialler, Finding, MAX_LANES, Route};
use crate::roster::lane_key;

/// Further rails are used once a link has sent this much in long frames.
const STRIPE_FROM: u64 = 2 << 20;
/// The most that is kept for a peer to fetch after the link has been dropped.
const MAX_TAIL: usize = 8 << 10;

fn working(lanes: &mut Lanes<Socket>) -> impl Iterator<Item = &mut Socket> {
    let sockets = lanes.all_mut().iter_mut().map(|lane| &mut lane.connection);
    sockets.filter(|socket| !socket.is_broken())
}

impl TcpLink {
    /// Gives the new lane's key.
    pub(super) fn add_lane(&mut self, mut handed: Handed, link_key: u64, alerts: Alerts) -> u64 {
        let key = loop {
            self.lanes_made = self.lanes_made.wrapping_add(1);
            let key = lane_key(link_key, self.lanes_made);
            if self.lane(key).is_none() {
                break key;
            }
        };
        let (ends, surplus) = (handed.ends, std::mem::take(&mut handed.surplus));
        // A peer dials a rail that has a lane if it doubts that one, or if the two sides' dials cross.
        let is_crowded = working(&mut self.lanes).count() >= MAX_LANES;
        let leads = self.upkeep.leads();
        let is_superseded =
            |socket: &&mut Socket| is_crowded || leads && socket.ends.is_twin_of(ends);
        working(&mut self.lanes)
            .find(is_superseded)
            .into_iter()
            .for_each(|old| old.fail(Breakage::Superseded));
        if handed.tls.is_some() && !self.lanes.all().iter().any(|it| it.connection.is_encrypted()) {
            // Some of what is lent may be changing, which TLS cannot take.
            self.lanes.reclaim(selvedge_core::link::EVERY_LENDER);
        }
        self.lanes.add(Socket::new(handed, key, alerts), self.upkeep.rank_of(ends));
        self.lane(key).into_iter().for_each(|lane| lane.inlet().1.push_bytes(&surplus));
        key
    }

    /// Takes out a lane that has nothing more to give.
    pub(super) fn remove_ended(&mut self) -> Option<Socket> {
        let is_crowded = self.lanes.all().len() > 2 * MAX_LANES;
        self.lanes.remove_ended(is_crowded).map(|lane| lane.connection)
    }

    /// Asks the kernel how each lane is doing.
    pub fn examine(&mut self, now: Instant) {
        let timing = *self.upkeep.timing();
        // A new lane that has yet to be given the replay would look idle, and so well.
        if self.lanes.is_blocked() {
            self.lanes.flush();
        }
        let findings = working(&mut self.lanes).map(|socket| {
            let (health, is_stirred) = socket.examine(now, &timing);
            socket.is_stalled = matches!(health, Health::Stalled(_));
            Finding { health, is_stirred }
        });
        self.upkeep.note_findings(findings, now);
    }

    /// Tells the upkeep of the lanes that have broken.
    pub fn mourn(&mut self, now: Instant) {
        self.sound.clear();
        self.sound.extend(working(&mut self.lanes).filter(|it| !it.is_stalled).map(|it| it.ends));
        for at in 0..self.lanes.all().len() {
            let Socket { breakage, is_mourned, ends, .. } =
                &mut self.lanes.all_mut()[at].connection;
            let Some(breakage) = breakage.clone().filter(|_| !*is_mourned) else { continue };
            *is_mourned = true;
            let ends = *ends;
            self.promises.note_loss(&self.lanes);
            match breakage {
                Breakage::NoMemory => self.lanes.ruin(NO_MEMORY),
                _ if self.lanes.cause().is_some() => {}
                _ => self.upkeep.note_loss(ends, &breakage, &self.sound, now),
            }
        }
    }

    /// Acts on what has become of the lanes and the dials. It gives the time by which to call again.
    pub fn tend(&mut self, now: Instant, dialler: &mut impl Dialler) -> Option<Instant> {
        // The last one is kept, since its path may come back while nobody can make another.
        if working(&mut self.lanes).any(|socket| !socket.is_stalled) {
            working(&mut self.lanes)
                .filter(|it| it.is_stalled)
                .for_each(|it| it.fail(Breakage::Stalled));
        }
        self.mourn(now);
        if self.lanes.cause().is_some() {
            self.upkeep.stop(dialler);
            return None;
        }
        self.upkeep.note_acknowledged(self.lanes.acknowledged(), !self.sound.is_empty());
        match self.upkeep.tend(&self.sound, self.long_bytes >= STRIPE_FROM, now, dialler) {
            Ok(next) => next,
            Err(cause) => {
                self.upkeep.stop(dialler);
                self.lanes.give_up(cause);
                working(&mut self.lanes).for_each(|socket| socket.fail(Breakage::Superseded));
                None
            }
        }
    }

    /// Tells the peer that the link is being dropped. Gives the bytes that it may have to fetch by a new lane.
    pub fn take_leave(&mut self) -> Option<Vec<u8>> {
        self.lanes.say_goodbye();
        self.lanes.tail(MAX_TAIL)
    }

    /// The likeliest way for another connection to reach the peer.
    pub fn best_route(&self) -> Option<Route> {
        self.upkeep.best_route(&self.sound)
    }

    pub fn describe_lanes(&self) -> Vec<Lane> {
        let working = self.lanes.all().iter().filter(|lane| !lane.connection.is_broken());
        let mut working: Vec<_> = working.rev().collect();
        working.sort_by_key(|lane| lane.rank);
        let describe = |lane: &selvedge_core::lanes::Lane<Socket>| Lane {
            local: lane.connection.ends.local,
            remote: lane.connection.ends.remote,
            is_encrypted: lane.connection.is_encrypted(),
            bytes_sent: lane.traffic.sent,
            bytes_received: lane.traffic.received,
        };
        working.into_iter().map(describe).collect()
    }
}
