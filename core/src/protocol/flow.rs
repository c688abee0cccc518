//! The frames that move credit between two sides.

use super::peers::{Outbound, PeerState, Phase};
use super::{Protocol, Violation};
use crate::Peer;
use crate::credit::{CREDIT_FLOOR, Window};
use crate::frame::{Header, kind};
use crate::link::Link;
use crate::memory::Memory;

impl<L: Link> PeerState<L> {
    pub(super) fn ask_for_credit(&mut self) {
        if !(self.out.asked || self.out.denied) {
            self.out.asked = self.put(Header::new(kind::HUNGER, 0, 0), &[]);
        }
    }
}

impl Outbound {
    /// Whether a credit frame is sure to come, or is all that a refused try-send can wait for.
    pub(super) fn awaits_credit(&self) -> bool {
        self.asked || self.denied
    }
}

impl<L: Link, M: Memory> Protocol<L, M> {
    /// This side's credit with an open peer, and what the peer has if none is in use or lost.
    #[cfg(feature = "simulation")]
    pub fn credit_accounts(&self, peer: Peer) -> Option<[usize; 2]> {
        let state = self.peers.get(peer).filter(|state| state.phase == Phase::Open)?;
        let window = &state.inb.window;
        Some([state.out.credit, window.size() - window.grant().a as usize])
    }

    #[cfg(feature = "simulation")]
    pub fn free_budget(&self) -> usize {
        self.budget.free
    }

    /// Whether a new peer may start with credit. The handshake tells it.
    pub fn has_credit_for_new_peers(&self) -> bool {
        self.budget.has_floor()
    }

    /// Says which sides of a link that has just been attached gave the other credit to start with.
    pub fn set_first_credit(&mut self, peer: Peer, is_given: bool, is_got: bool) {
        let Some(state) = self.peers.get_mut(peer) else { return };
        if !is_got {
            (state.out.credit, state.out.denied) = (0, true);
        }
        if !is_given {
            state.inb.window = Window::closed();
            self.starved.push(peer);
            self.feed_starved();
        }
    }

    /// Gives their floors to the peers that started without, if there is room by now.
    pub(super) fn feed_starved(&mut self) {
        while self.budget.has_floor()
            && let Some(peer) = self.starved.pop()
        {
            self.peers[peer.slot()].inb.window.open();
            self.stir(peer.slot());
        }
    }

    pub(super) fn on_credit(&mut self, slot: u32, amount: usize, denied: bool) {
        let out = &mut self.peers[slot].out;
        self.news |= out.awaits_credit();
        (out.credit, out.asked, out.denied) = (out.credit.saturating_add(amount), false, denied);
    }

    pub(super) fn on_hunger(&mut self, slot: u32) {
        let state = &mut self.peers[slot];
        let hungry = state.peer;
        let satisfied = state.inb.window.grow(&mut self.budget);
        let size = state.inb.window.size();
        if size > CREDIT_FLOOR && !self.grown.contains(&hungry) {
            self.grown.push(hungry);
        }
        self.stir(slot);
        if satisfied {
            return;
        }
        let richest = (self.grown.iter().map(|peer| &self.peers[peer.slot()]))
            .filter(|other| other.inb.recalled_for.is_none() && other.inb.window.size() > 2 * size)
            .max_by_key(|other| other.inb.window.size());
        if let Some(rich) = richest.map(|other| other.peer.slot()) {
            self.peers[rich].inb.recalled_for = Some(hungry);
            self.control(rich, Header::new(kind::RECALL, 0, 0), None);
        }
    }

    pub(super) fn widen_if_steady(&mut self, slot: u32) {
        let PeerState { peer, inb, may_send_more, .. } = &mut self.peers[slot];
        let widens = *may_send_more && inb.window.is_due() && inb.window.widen(&mut self.budget);
        if widens && !self.grown.contains(peer) {
            self.grown.push(*peer);
        }
    }

    pub(super) fn on_recall(&mut self, slot: u32) {
        let out = &mut self.peers[slot].out;
        let spare = out.credit.saturating_sub(CREDIT_FLOOR) / 2;
        out.credit -= spare;
        self.control(slot, Header::new(kind::RELEASE, spare as u64, 0), None);
    }

    pub(super) fn on_release(&mut self, slot: u32, amount: usize) -> Result<(), Violation> {
        let state = &mut self.peers[slot];
        if !state.inb.window.release(amount, &mut self.budget) {
            return Err("it gave back credit that it never had");
        }
        state.busy = true;
        let hungry = state.inb.recalled_for.take().and_then(|peer| self.peers.get(peer));
        if let Some(hungry) = hungry.filter(|state| state.phase == Phase::Open && amount > 0) {
            self.on_hunger(hungry.peer.slot());
        }
        self.feed_starved();
        Ok(())
    }

    /// An eager message has left the inbox.
    pub(super) fn refund_kept(&mut self, slot: u32, cost: usize) {
        let state = &mut self.peers[slot];
        state.inb.kept -= 1;
        let due = state.inb.window.refund(cost);
        if state.phase == Phase::Ended {
            state.inb.window.wind_down(&mut self.budget);
            self.peers.retire_if_spent(slot);
            self.feed_starved();
        } else if due {
            self.stir(slot);
        }
    }
}
