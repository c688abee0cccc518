//! The frames that move eager credit between two sides.

use super::Protocol;
use crate::credit::{CREDIT_FLOOR, Credit, Window};
use crate::frame::Header;
use crate::link::Link;
use crate::memory::Memory;
use crate::peer::PeerState;
use crate::port::Lack;
use crate::{Peer, Violation};

impl<L: Link, M: Memory> Protocol<L, M> {
    /// This side's credit with an open peer, and what the peer has if none is in use or lost.
    #[cfg(feature = "simulation")]
    pub fn credit_accounts(&self, peer: Peer) -> Option<[usize; 2]> {
        let state = self.peers.get(peer).filter(|state| state.lifecycle.is_open())?;
        Some([state.credit.bytes(), state.window.size() - state.window.grant().a as usize])
    }

    #[cfg(feature = "simulation")]
    pub fn free_budget(&self) -> usize {
        self.budget.free()
    }

    /// Whether a new peer may start with credit. The handshake tells it.
    pub fn has_credit_for_new_peers(&self) -> bool {
        self.budget.has_floor()
    }

    /// Says which sides of a link that has just been attached gave the other credit to start with.
    pub fn set_first_credit(&mut self, peer: Peer, is_given: bool, is_got: bool) {
        let Some(state) = self.peers.get_mut(peer) else { return };
        if !is_got {
            state.credit = Credit::none();
        }
        if !is_given {
            state.window = Window::closed();
            self.budget.note_starved(peer);
            self.feed_starved();
        }
    }

    /// Gives their floors to the peers that started without, if there is room by now.
    pub(super) fn feed_starved(&mut self) {
        while let Some(peer) = self.budget.next_to_feed() {
            self.peers[peer.slot()].window.open();
            self.peers.schedule(peer.slot());
        }
    }

    pub(super) fn on_credit(&mut self, slot: u32, grant: Header) {
        let PeerState { port, credit, .. } = &mut self.peers[slot];
        port.resume(Lack::Eager);
        self.notices.add_news(credit.is_awaited());
        credit.on_grant(grant);
    }

    /// Grows the peer's window. If the budget is short, the peer with the most is asked for some.
    pub(super) fn on_credit_request(&mut self, slot: u32) {
        let PeerState { peer, window, .. } = &mut self.peers[slot];
        let (peer, is_satisfied, size) = (*peer, window.grow(&mut self.budget), window.size());
        if size > CREDIT_FLOOR {
            self.budget.note_grown(peer);
        }
        self.peers.schedule(slot);
        if is_satisfied {
            return;
        }
        let richest = (self.budget.grown().iter().map(|other| &self.peers[other.slot()]))
            .filter(|other| !other.window.is_recalled() && other.window.size() > 2 * size)
            .max_by_key(|other| other.window.size());
        if let Some(rich) = richest.map(|other| other.peer.slot()) {
            let PeerState { port, window, .. } = &mut self.peers[rich];
            port.control(window.recall_for(peer), None);
            self.peers.schedule(rich);
        }
    }

    pub(super) fn widen_if_steady(&mut self, slot: u32) {
        let PeerState { peer, window, lifecycle, .. } = &mut self.peers[slot];
        if lifecycle.may_deliver() && window.is_due() && window.widen(&mut self.budget) {
            self.budget.note_grown(*peer);
        }
    }

    pub(super) fn on_credit_recall(&mut self, slot: u32) {
        let PeerState { port, credit, .. } = &mut self.peers[slot];
        port.control(credit.on_recall(), None);
    }

    pub(super) fn on_credit_return(&mut self, slot: u32, frame: Header) -> Result<(), Violation> {
        let PeerState { port, window, .. } = &mut self.peers[slot];
        if !window.release(usize::try_from(frame.a).unwrap_or(usize::MAX), &mut self.budget) {
            return Err("it gave back credit that it never had");
        }
        port.set_busy(true);
        let needy = window.take_recalled_for().and_then(|peer| self.peers.get(peer));
        if let Some(needy) = needy.filter(|state| state.lifecycle.is_open() && frame.a > 0) {
            self.on_credit_request(needy.peer.slot());
        }
        self.feed_starved();
        Ok(())
    }

    /// An eager message has left the unexpected queue.
    pub(super) fn refund_kept(&mut self, slot: u32, cost: usize) {
        let PeerState { window, lifecycle, .. } = &mut self.peers[slot];
        window.owe(cost);
        if lifecycle.has_ended() {
            window.wind_down(&mut self.budget);
            self.peers.retire_if_spent(slot);
            self.feed_starved();
        } else if window.is_due() {
            self.peers.schedule(slot);
        }
    }
}
