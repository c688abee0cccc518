//! Moves links between queue pairs and TCP, tells the protocol, and dials for new pairs.

use std::time::Instant;

use selvedge_core::Peer;
use selvedge_core::memory::Memory;

use super::Network;
use crate::dual::{DualLink, Shift};
use crate::verbs::PendingQp;

impl<M: Memory> Network<M> {
    fn dual(&mut self, peer: Peer) -> Option<&mut DualLink> {
        self.protocol.link_mut(peer)?.dual()
    }

    /// Gives the time by which to call again.
    #[inline(never)]
    pub(super) fn shift(&mut self, peer: Peer, now: Instant) -> Option<Instant> {
        let (is_open, mut has_news) = (self.protocol.is_open(peer), self.dual(peer)?.take_alert());
        while let Some(shift) = self.dual(peer)?.shift(is_open, now) {
            has_news = true;
            match shift {
                Shift::Gain => self.protocol.change_adapter(peer),
                Shift::Loss => {
                    self.protocol.change_adapter(peer);
                    let cause = self.dual(peer)?.hand_over(now).to_owned();
                    crate::note!(Debug, "on the link to {}, {cause}", self.protocol.name(peer));
                }
            }
        }
        if has_news {
            self.protocol.activate(peer);
        }
        let (traffic, id) = (self.protocol.traffic(peer), self.roster.get(peer)?.id);
        let link = self.protocol.link_mut(peer)?.dual()?;
        let is_standing_by = link.is_standing_by();
        self.connector.drivers.tcp.set_standing_by(link.lanes(), is_standing_by);
        self.connector.links.set_occupied(link.lanes().id, link.occupied());
        if let Err(next) = link.wants_pair(traffic, now) {
            return next;
        }
        let lanes = link.lanes();
        self.connector.dial_pair((peer, id), lanes.id, lanes.best_route(), &self.roster);
        self.expect_news();
        None
    }

    pub(super) fn add_pair(&mut self, peer: Peer, made: Result<Box<PendingQp>, String>) {
        let Some(link) = self.dual(peer) else { return };
        match made {
            Ok(pending) => {
                let port = pending.link.candidate().to_string();
                if link.add_pair(pending.enlist(peer), Instant::now()) {
                    self.protocol.change_adapter(peer);
                }
                let name = self.protocol.name(peer);
                crate::note!(Info, "the link to {name} has a new queue pair on {port}");
            }
            Err(why) => {
                link.note_no_pair(&why, Instant::now());
                crate::note!(Debug, "no queue pair to {}: {why}", self.protocol.name(peer));
            }
        }
        self.protocol.activate(peer);
        self.ask_for_upkeep(peer);
    }
}
