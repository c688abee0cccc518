//! Flush and graceful close: the two operations that promise delivery.

use super::ops::Stage;
use super::peers::{Outbound, PeerState, Phase};
use super::{Parting, Protocol, Violation};
use crate::envelope::ACTIVE_CHANNEL;
use crate::frame::{Header, kind};
use crate::link::Link;
use crate::list::Chained;
use crate::memory::Memory;
use crate::{Error, ErrorKind, Outcome, Peer, Request, Status, error};

impl<L> PeerState<L> {
    fn is_all_acknowledged(&self) -> bool {
        self.out.acknowledged == self.counters.messages_sent
    }

    /// The result of a flush or a close on a peer that has ended.
    pub(super) fn delivery(&self) -> Result<(), Error> {
        let error = self.refusal();
        if error::is_close(&error) && self.is_all_acknowledged() && !self.closing.lost {
            return Ok(());
        }
        Err(error.with_outcome(Outcome::Unknown))
    }

    pub(super) fn declined(&self, send: &Status) -> Error {
        if send.channel == ACTIVE_CHANNEL {
            let (name, id) = (&self.name, send.tag);
            let text = format!(
                "{name} did not take this payload: its handler {id} left it or is not set, or it is closing"
            );
            return error::about(self.peer, ErrorKind::Declined, text);
        }
        let text = format!("{} closed the link without receiving this message", self.name);
        error::about(self.peer, ErrorKind::PeerClosed, text)
    }
}

impl<L: Link, M: Memory> Protocol<L, M> {
    /// Starts an operation on a peer. `None` if it has completed because the peer has ended.
    fn start_on(&mut self, peer: Peer, token: u64, stage: Stage) -> (Request, Option<u32>) {
        let op = self.ops.start_bare(peer, token, stage);
        let request = self.ops[op].request;
        match self.peers.require(peer) {
            Ok(state) if state.phase != Phase::Ended => return (request, Some(op)),
            state => self.ops.finish(op, state.and_then(PeerState::delivery)),
        }
        (request, None)
    }

    /// Completes once the peer's worker has every message that was sent to it before this call.
    pub fn flush(&mut self, peer: Peer, token: u64) -> Request {
        let (request, op) = self.start_on(peer, token, Stage::FlushQueued);
        let (Some(op), slot) = (op, peer.slot()) else { return request };
        let state = &mut self.peers[slot];
        if state.phase != Phase::Open && state.out.backlog.is_empty() {
            self.ops.succeed(op);
        } else {
            self.ops.slots.push_back(&mut state.out.backlog, op);
            self.stir(slot);
            self.transmit(slot);
        }
        request
    }

    pub(super) fn launch_flush(&mut self, slot: u32, flush: u32) -> bool {
        let is_moving = !self.settle_moves(slot);
        let state = &mut self.peers[slot];
        if is_moving
            || state.reach.is_reading()
            || !(state.is_all_acknowledged() || state.put(Header::new(kind::FLUSH, 0, 0), &[]))
        {
            return false;
        }
        let op = &mut self.ops[flush];
        (op.stage, op.order) = (Stage::Flushing, state.counters.messages_sent);
        self.ops.slots.unlink(&mut state.out.backlog, flush);
        self.ops.slots.push_back(&mut state.out.flushes, flush);
        self.finish_flushes(slot);
        true
    }

    pub(super) fn finish_flushes(&mut self, slot: u32) {
        let out = &mut self.peers[slot].out;
        let oldest_offer = out.offered.front().map_or(u64::MAX, |send| self.ops[send].order);
        while let Some(flush) = out.flushes.front()
            && self.ops[flush].order <= out.acknowledged.min(oldest_offer)
        {
            self.ops.slots.unlink(&mut out.flushes, flush);
            self.ops.succeed(flush);
        }
    }

    pub(super) fn on_flush(&mut self, slot: u32, mark: u64) {
        let inb = &mut self.peers[slot].inb;
        (inb.receipt_due, inb.mark) = (true, inb.mark.max(mark));
        self.stir(slot);
    }

    pub(super) fn on_receipt(&mut self, slot: u32, count: u64) -> Result<(), Violation> {
        self.table_batch_of(slot);
        let state = &mut self.peers[slot];
        if !(state.out.acknowledged..=state.counters.messages_sent).contains(&count) {
            return Err("it acknowledged messages that were never sent");
        }
        state.out.acknowledged = count;
        // Part of a batch can leave early, and a flush must not end before the sends it covers.
        for list in [&mut state.out.batched, &mut state.out.unacknowledged] {
            while let Some(send) = list.front().filter(|&op| self.ops[op].order < count) {
                self.ops.slots.unlink(list, send);
                self.ops.succeed(send);
            }
        }
        self.finish_flushes(slot);
        self.on_caller_heard(slot);
        Ok(())
    }

    /// Accepts no more sends, delivers those that were accepted, and ends the link.
    pub fn close(&mut self, peer: Peer, token: u64) -> Request {
        let (request, op) = self.start_on(peer, token, Stage::Closing);
        if let Some(op) = op {
            self.ops.slots.push_back(&mut self.peers[peer.slot()].waiters, op);
            self.begin_close(peer.slot());
        }
        request
    }

    fn begin_close(&mut self, slot: u32) {
        let state = &mut self.peers[slot];
        (state.closing.begun, state.closing.declines, state.clear) = (true, true, false);
        state.reach.cool();
        self.news |= state.out.refused || state.out.awaits_credit();
        if state.phase != Phase::Open && state.out.backlog.is_empty() {
            return self.end(slot, self.peers[slot].refusal());
        }
        if state.holds > 0 {
            self.partings.push_back((state.peer, Parting::Closing(state.refusal())));
        }
        for message in self.offers_in_order(slot) {
            self.decline_if_closing(slot, message);
        }
        self.reconsider(slot);
        self.stir(slot);
    }

    /// Closes every link, with no operation to wait on.
    pub fn close_all(&mut self) {
        for peer in self.present_peers() {
            self.begin_close(peer.slot());
        }
    }

    /// Whether the peer has said that it does no more, or is known to have gone.
    pub fn has_stopped(&self, peer: Peer) -> bool {
        self.peers.get(peer).is_some_and(|state| state.closing.received || state.closing.is_gone)
    }

    /// Whether the peer has said that it has every message, and no stream has used the link.
    pub fn is_all_acknowledged(&self, peer: Peer) -> bool {
        self.peers.get(peer).is_some_and(|state| {
            // A receipt does not count a stream's bytes, but a close follows the last of them.
            state.is_all_acknowledged() && (!state.was_held || state.closing.received)
        })
    }

    pub fn has_unfinished_sends(&mut self, peer: Peer) -> bool {
        self.table_batch();
        self.peers.get(peer).is_some_and(|state| {
            let Outbound { batched, unacknowledged, offered, backlog, .. } = &state.out;
            let is_send = |op| matches!(self.ops[op].stage, Stage::SendQueued | Stage::Accessing);
            !(batched.is_empty() && unacknowledged.is_empty() && offered.is_empty())
                || self.ops.slots.walk(backlog).any(is_send)
        })
    }

    /// Whether all that this side has to say to a closing peer is on the link.
    pub fn has_said_all(&self, peer: Peer) -> bool {
        self.peers.get(peer).is_none_or(|state| {
            let out = &state.out;
            let said = out.offered.is_empty() && out.control.is_empty() && !state.held;
            let said = said && !state.inb.active.has_deferred();
            let said = said && !(state.reach.owes_gets() || state.reach.is_reading());
            state.phase == Phase::Ended || (state.closing.sent && said && !state.inb.receipt_due)
        })
    }

    pub(super) fn on_close(&mut self, slot: u32, count: u64) -> Result<(), Violation> {
        self.on_receipt(slot, count)?;
        self.peers[slot].closing.is_deferred = true;
        // The calls that came before the close are still to be answered.
        if !self.peers[slot].inb.active.has_deferred() {
            self.take_deferred_close(slot);
        }
        Ok(())
    }

    /// Acts on the peer's close, if it has come and not been acted on.
    pub(super) fn take_deferred_close(&mut self, slot: u32) {
        let state = &mut self.peers[slot];
        if !std::mem::take(&mut state.closing.is_deferred) || state.phase == Phase::Ended {
            return;
        }
        (state.closing.begun, state.closing.received) = (true, true);
        state.clear = false;
        state.reach.cool();
        // If the two closes crossed, ours did not count the peer's last messages.
        state.inb.receipt_due |= state.closing.sent;
        self.news |= state.out.refused || state.out.awaits_credit();
        self.fail_directed(slot, &self.peers[slot].refusal());
        self.stir(slot);
    }

    /// Says that no more messages will come, once the last is on the link.
    pub(super) fn put_close(&mut self, slot: u32) -> bool {
        let state = &mut self.peers[slot];
        let is_held = state.closing.declines && state.holds > 0;
        let is_last = !state.out.is_backlogged() && state.out.control.is_empty() && !is_held;
        let due = state.phase == Phase::Open && !state.closing.sent && is_last;
        // The peer may deregister its regions once the link has closed.
        let due = due && self.settle_moves(slot);
        let state = &mut self.peers[slot];
        let put = due && state.put(Header::new(kind::CLOSE, state.count_for_receipt(), 0), &[]);
        if put {
            state.closing.sent = true;
            state.note_receipt_sent();
        }
        put
    }

    pub(super) fn end_if_closed(&mut self, slot: u32) -> bool {
        let state = &self.peers[slot];
        if state.phase == Phase::Ended {
            return self.release_link(slot);
        }
        let closed = state.closing.received
            && state.is_all_acknowledged()
            && state.inb.offers.is_empty()
            // Ending would abort a stopped read, and lose the last frames that wait behind it.
            && state.inb.reads.is_empty()
            && self.has_said_all(state.peer);
        if closed {
            self.end(slot, self.peers[slot].refusal());
        }
        closed
    }
}
