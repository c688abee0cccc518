//! Moves a peer's queued frames onto its link: control frames first, then the backlog in order.

use super::Protocol;
use crate::link::Link;
use crate::memory::Memory;
use crate::peer::PeerState;
use crate::request::{RmaKind, RmaState, Slot, State};

impl<L: Link> PeerState<L> {
    /// Puts the control frames, and then the grants and the receipt that are due. Those say how
    /// things stand now, so they are made late and never queue up. False if the link filled up first.
    fn put_controls(&mut self, worked: &mut bool) -> bool {
        *worked |= self.port.put_controls();
        if self.port.has_controls() {
            return false;
        }
        if self.window.is_due() {
            if !self.port.put_frame(self.window.grant(), &[]) {
                return false;
            }
            self.window.repaid();
            *worked = true;
        }
        if self.active_window.is_due() {
            if !self.port.put_frame(self.active_window.grant(), &[]) {
                return false;
            }
            self.active_window.repaid();
            *worked = true;
        }
        if self.receipts.is_due() {
            if !self.port.put_frame(self.receipts.frame(self.handled()), &[]) {
                return false;
            }
            self.receipts.note_told(self.handled(), self.port.counters.messages_received);
            *worked = true;
        }
        true
    }

    /// Whether a frame of the layer above can go now, and all before it have gone.
    pub(super) fn can_carry(&mut self) -> bool {
        let is_clear =
            self.lifecycle.is_open() && !self.port.is_held() && !self.port.has_controls();
        is_clear && self.port.has_room()
    }

    fn has_work(&self) -> bool {
        let owes_frames = self.port.has_controls()
            || self.window.is_due()
            || self.active_window.is_due()
            || self.receipts.is_due()
            || !self.backlog.is_empty()
            || self.target.owes_answers();
        let has_transfers = self.sender.has_work()
            || self.receiver.has_work()
            || self.initiator.awaits_adapter()
            || self.initiator.awaits_target()
            || self.initiator.has_flushes();
        owes_frames
            || has_transfers
            || self.awaits_room
            || self.above_awaits_room
            || self.lifecycle.is_closing()
    }
}

impl<L: Link, M: Memory> Protocol<L, M> {
    /// Everything that a peer needs besides the reading of its frames.
    #[inline(never)]
    pub(super) fn work(&mut self, slot: u32) -> bool {
        self.widen_if_steady(slot);
        // Short frames go before the long copies, so that the peer has something to do meanwhile.
        let mut worked = self.tend_accesses(slot) | self.transmit(slot);
        // A long payload would take the room that a try is waiting for. They take turns.
        let (has_room, state) = (self.announce_room(slot), &mut self.peers[slot]);
        state.has_left_room = has_room && !state.has_left_room;
        worked |= has_room;
        if !state.has_left_room && self.move_payloads(slot) {
            worked = true;
            self.transmit(slot);
        }
        let state = &mut self.peers[slot];
        let is_closing = state.lifecycle.is_closing();
        worked |= state.initiator.advance(&mut state.port, &mut self.requests);
        worked |= state.initiator.has_flushes() && self.advance_flushes(slot);
        worked |= is_closing && self.put_close(slot);
        worked |= self.flush_link(slot);
        worked |= is_closing && self.end_if_closed(slot);

        worked |= self.announce_room(slot);
        let state = &mut self.peers[slot];
        if state.above_awaits_room && state.can_carry() {
            (state.above_awaits_room, worked) = (false, true);
        }
        state.port.set_busy(state.has_work());
        worked
    }

    /// Tells the program if there is now room for a try that was refused.
    #[inline]
    fn announce_room(&mut self, slot: u32) -> bool {
        let state = &mut self.peers[slot];
        state.awaits_room |= state.initiator.is_clear() && std::mem::take(&mut state.awaits_turn);
        let has_room = state.awaits_room && state.port.is_clear() && state.port.has_room();
        state.awaits_room &= !has_room;
        let is_news = has_room | state.initiator.has_room_again(&mut state.port);
        self.notices.add_news(is_news);
        is_news
    }

    /// Moves on the long payloads, both ways.
    fn move_payloads(&mut self, slot: u32) -> bool {
        let (receiver, mut scope) = self.receiver(slot);
        let has_received = receiver.advance(&mut scope);
        self.repost_returned(slot);
        let PeerState { port, sender, first_in_turn, .. } = &mut self.peers[slot];
        let (has_helped, first) = (sender.help(port, &self.requests), *first_in_turn);
        let mut has_sent = false;
        // Whoever goes first may fill the link.
        for turn in first..first + 3 {
            let PeerState { port, sender, target, .. } = &mut self.peers[slot];
            let has_moved = match turn % 3 {
                0 => sender.stream(port, &self.requests),
                1 => target.answer(port),
                _ => self.launch_aside(slot),
            };
            if has_moved {
                (self.peers[slot].first_in_turn, has_sent) = ((turn + 1) % 3, true);
            }
        }
        has_received | has_helped | has_sent
    }

    /// Goes on with the accesses that have been set aside, up to the end of one put's turn.
    #[inline]
    fn launch_aside(&mut self, slot: u32) -> bool {
        let mut worked = false;
        while let state = &mut self.peers[slot]
            && !state.port.has_controls()
            && let Some(access) = state.backlog.pop_aside(&mut self.requests)
        {
            let traffic = state.port.traffic();
            let has_started = self.launch(slot, access);
            let state = &mut self.peers[slot];
            let has_moved = state.port.traffic() != traffic;
            worked |= has_started | has_moved;
            if !has_started {
                let yields = has_moved && state.initiator.may_yield(&self.requests[access]);
                state.backlog.put_back_aside(&mut self.requests, access, yields);
                break;
            }
        }
        worked
    }

    /// Sends what the link takes of the control frames and the backlog, and says whether any went.
    pub(super) fn transmit(&mut self, slot: u32) -> bool {
        let (state, mut worked) = (&mut self.peers[slot], false);
        state.port.set_clear(false);
        if !state.lifecycle.is_open() || !state.put_controls(&mut worked) {
            return worked;
        }
        while let Some(op) = self.peers[slot].backlog.pop(&mut self.requests) {
            let state = &mut self.peers[slot];
            if state.backlog.has_aside() && matches!(self.requests[op].state, State::Rma(..)) {
                state.backlog.set_aside(&mut self.requests, op);
                continue;
            }
            let traffic = state.port.traffic();
            let has_started = self.launch(slot, op);
            let state = &mut self.peers[slot];
            worked |= has_started || state.port.traffic() != traffic;
            if !has_started && state.initiator.is_passable(&self.requests[op]) {
                state.backlog.set_aside(&mut self.requests, op);
                continue;
            }
            if !has_started {
                state.backlog.put_back(&mut self.requests, op);
            }
            // A put's signal may be waiting for room, and nothing may pass it.
            if !has_started || state.port.has_controls() {
                return worked;
            }
        }
        let state = &mut self.peers[slot];
        state.port.set_clear(state.is_active() && !state.lifecycle.is_closing());
        worked
    }

    /// Starts the operation that was at the head of a backlog. False if it has to wait.
    fn launch(&mut self, slot: u32, op: Slot) -> bool {
        let PeerState { port, initiator, receipts, .. } = &mut self.peers[slot];
        match self.requests[op].state {
            State::Rma(RmaKind::Fence, _) => {
                initiator.launch_fence(port, &mut self.requests, op, receipts.acknowledged())
            }
            State::Rma(..) => {
                let has_started = initiator.launch(port, &mut self.requests, op);
                if let state @ State::Rma(_, RmaState::Batched) = self.requests[op].state {
                    receipts.push(&mut self.requests, op, state, port.counters.messages_sent);
                }
                has_started
            }
            State::Link(_) => self.launch_flush(slot, op),
            _ => self.launch_send(slot, op),
        }
    }

    /// Has the link send what it holds. The sends in that batch are then complete.
    #[inline]
    pub(super) fn flush_link(&mut self, slot: u32) -> bool {
        let PeerState { port, receipts, .. } = &mut self.peers[slot];
        let is_flushed = port.is_held() && port.flush();
        if is_flushed {
            receipts.on_flushed(port, &mut self.requests);
        }
        is_flushed
    }

    /// Sends what the layer above has left in batches, since the program may now stop driving.
    #[inline]
    pub fn flush_batches(&mut self) {
        for at in 0..self.peers.active().len() {
            let slot = self.peers.active()[at];
            if self.peers[slot].port.is_held() {
                self.flush_link(slot);
            }
        }
    }
}
