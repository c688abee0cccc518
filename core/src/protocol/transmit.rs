//! Moves a peer's queued frames onto its link: control frames first, then messages in order.

use super::Protocol;
use super::ops::Stage;
use super::peers::{PeerState, Phase};
use crate::frame::{Header, kind};
use crate::link::{Link, Put};
use crate::memory::Memory;

/// A control frame that waits for room. None of them needs credit.
#[derive(Clone, Copy)]
pub(super) struct Control {
    header: Header,
    word: Option<u64>,
}

impl<L: Link> PeerState<L> {
    /// Puts a frame that is not a message on the link, and says whether it was taken.
    pub(super) fn put(&mut self, header: Header, body: &[u8]) -> bool {
        let put = self.link.as_mut().map_or(Put::Full, |link| link.put(header, body, true));
        self.held |= put == Put::Held;
        put != Put::Full
    }

    /// False if the link filled up first.
    fn put_controls(&mut self, worked: &mut bool) -> bool {
        while let Some(&Control { header, word }) = self.out.control.front() {
            let bytes = word.map(u64::to_le_bytes);
            if !self.put(header, bytes.as_ref().map_or(&[], |bytes| bytes)) {
                return false;
            }
            self.out.control.pop_front();
            *worked = true;
        }
        // These say how things stand now, so they are made late and never queue up.
        if self.inb.window.is_due() {
            if !self.put(self.inb.window.grant(), &[]) {
                return false;
            }
            self.inb.window.repaid();
            *worked = true;
        }
        if self.inb.active.is_due() {
            if !self.put(self.inb.active.grant(), &[]) {
                return false;
            }
            self.inb.active.repaid();
            *worked = true;
        }
        if self.inb.receipt_due {
            if !self.put(Header::new(kind::RECEIPT, self.count_for_receipt(), self.inb.mark), &[]) {
                return false;
            }
            self.inb.receipt_due = false;
            self.note_receipt_sent();
            *worked = true;
        }
        true
    }

    /// Whether a stream's frame can go now, and all before it have gone.
    pub(super) fn can_carry(&mut self) -> bool {
        let is_clear = self.phase == Phase::Open && !self.held && self.out.control.is_empty();
        is_clear && self.link.as_mut().is_some_and(L::has_room)
    }

    fn has_work(&self) -> bool {
        let (out, inb) = (&self.out, &self.inb);
        let drained = out.control.is_empty()
            && !out.is_backlogged()
            && out.streams.is_empty()
            && out.invitations.is_empty()
            && inb.to_pull.is_empty()
            && inb.pulls.is_empty()
            && inb.reads.is_empty()
            && !self.reach.owes_gets()
            && !self.reach.moves.hold_buffers();
        let awaits_room = out.refused || out.carrier_waits;
        let owes_frames = inb.window.is_due() || inb.active.is_due() || inb.receipt_due;
        !drained || owes_frames || awaits_room || self.closing.begun
    }
}

impl<L: Link, M: Memory> Protocol<L, M> {
    pub(super) fn control(&mut self, slot: u32, header: Header, word: Option<u64>) {
        let state = &mut self.peers[slot];
        state.out.control.push_back(Control { header, word });
        state.clear = false;
        self.stir(slot);
    }

    /// Sends control frames without starting the backlog, which may be what queued them.
    pub(super) fn send_controls(&mut self, slot: u32, batch: bool) {
        let state = &mut self.peers[slot];
        let is_drained = state.put_controls(&mut false);
        state.clear = is_drained && !state.out.is_backlogged() && !state.closing.begun;
        if state.held && !batch {
            self.flush_link(slot);
        }
    }

    /// Everything that a peer needs besides the reading of its frames.
    #[inline(never)]
    pub(super) fn work(&mut self, slot: u32) -> bool {
        self.widen_if_steady(slot);
        // Short frames go before the long copies, so that the peer has something to do meanwhile.
        let mut worked = self.transmit(slot);
        let copied = self.advance_payloads(slot)
            | self.help(slot)
            | self.stream(slot)
            | self.answer_gets(slot);
        worked |= copied;
        if copied {
            self.transmit(slot);
        }
        worked |= self.advance_moves(slot);
        worked |= self.peers[slot].closing.begun && self.put_close(slot);
        worked |= self.peers[slot].held && self.flush_link(slot);
        worked |= self.peers[slot].closing.begun && self.end_if_closed(slot);
        let state = &mut self.peers[slot];
        if state.out.refused && state.clear && state.link.as_mut().is_some_and(L::has_room) {
            (state.out.refused, self.news, worked) = (false, true, true);
        }
        if state.out.carrier_waits && state.can_carry() {
            (state.out.carrier_waits, worked) = (false, true);
        }
        state.busy = state.has_work();
        worked
    }

    pub(super) fn transmit(&mut self, slot: u32) -> bool {
        let state = &mut self.peers[slot];
        let mut worked = false;
        state.clear = false;
        if state.phase != Phase::Open || !state.put_controls(&mut worked) {
            return worked;
        }
        while let Some(op) = self.next_in_backlog(slot) {
            let sent = self.peers[slot].counters.messages_sent;
            let started = match self.ops[op].stage {
                Stage::FlushQueued => self.launch_flush(slot, op),
                Stage::Accessing => self.launch_access(slot, op),
                Stage::Settling => self.launch_settling(slot, op),
                _ => self.launch(slot, op),
            };
            worked |= started || self.peers[slot].counters.messages_sent != sent;
            // A put's signal may be waiting for room, and nothing may pass it.
            if !(started && self.peers[slot].out.control.is_empty()) {
                return worked;
            }
        }
        let state = &mut self.peers[slot];
        state.clear = state.active && !state.closing.begun;
        worked
    }

    /// Has the link send what it holds. The sends in that batch are then complete.
    #[inline(never)]
    pub(super) fn flush_link(&mut self, slot: u32) -> bool {
        let state = &mut self.peers[slot];
        if !state.link.as_mut().is_some_and(L::flush) {
            return false;
        }
        state.held = false;
        self.finish_batch(slot);
        true
    }
}
