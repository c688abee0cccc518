//! Flush and graceful close: the two operations that promise delivery.

use super::Protocol;
use crate::frame::{Header, kind};
use crate::link::Link;
use crate::list::Chained;
use crate::memory::Memory;
use crate::peer::PeerState;
use crate::request::{LinkState, RmaKind, Slot, State};
use crate::{Parting, Peer, Request, Violation};

impl<L: Link, M: Memory> Protocol<L, M> {
    /// Starts an operation on a peer. It gives no slot if the peer, and so the operation, has ended.
    fn start_on(&mut self, peer: Peer, token: u64, state: LinkState) -> (Request, Option<Slot>) {
        let op = self.requests.start_bare(peer, token, State::Link(state));
        let request = self.requests[op].request();
        match self.peers.require(peer) {
            Ok(state) if !state.lifecycle.has_ended() => return (request, Some(op)),
            state => self.requests.finish(op, state.and_then(PeerState::delivery)),
        }
        (request, None)
    }

    /// Completes once the peer's worker has every message that was sent to it before this call.
    pub fn flush(&mut self, peer: Peer, token: u64) -> Request {
        let (request, op) = self.start_on(peer, token, LinkState::FlushQueued);
        let (Some(op), slot) = (op, peer.slot()) else { return request };
        let state = &mut self.peers[slot];
        if !state.lifecycle.is_open() && state.backlog.is_empty() {
            self.requests.succeed(op);
        } else {
            state.backlog.push(&mut self.requests, op);
            self.peers.schedule(slot);
            self.transmit(slot);
        }
        request
    }

    pub(super) fn launch_flush(&mut self, slot: u32, flush: Slot) -> bool {
        let state = &mut self.peers[slot];
        let can_start = !state.backlog.has_aside()
            && state.initiator.settle_adapter(&mut state.port, &mut self.requests)
            && !state.initiator.awaits_answers()
            && !self.owes_notification(slot);
        let state = &mut self.peers[slot];
        let can_start = can_start
            && (state.is_all_acknowledged()
                || state.port.put_frame(Header::new(kind::FLUSH, 0, 0), &[]));
        if can_start {
            let (flushing, sent) =
                (State::Link(LinkState::Flushing), state.port.counters.messages_sent);
            state.receipts.push(&mut self.requests, flush, flushing, sent);
            self.finish_flushes(slot);
        }
        can_start
    }

    pub(super) fn finish_flushes(&mut self, slot: u32) {
        let PeerState { receipts, sender, initiator, .. } = &mut self.peers[slot];
        let settled = sender.sent_before_oldest(&self.requests);
        receipts.finish_flushes(&mut self.requests, settled, initiator.doubt());
    }

    pub(super) fn on_flush(&mut self, slot: u32) {
        self.peers[slot].receipts.request();
        self.peers.schedule(slot);
    }

    pub(super) fn on_receipt(&mut self, slot: u32, count: u64) -> Result<(), Violation> {
        let PeerState { receipts, port, .. } = &mut self.peers[slot];
        receipts.on_receipt(port, &mut self.requests, count)?;
        self.finish_flushes(slot);
        if self.peers[slot].load.on_receipt() {
            self.review(slot);
        }
        Ok(())
    }

    /// Accepts no more sends, delivers those that were accepted, and ends the link.
    pub fn close(&mut self, peer: Peer, token: u64) -> Request {
        let (request, op) = self.start_on(peer, token, LinkState::Closing);
        if let Some(op) = op {
            self.requests.push_back(&mut self.peers[peer.slot()].waiters, op);
            self.begin_close(peer.slot());
        }
        request
    }

    /// Closes every link, with no operation to wait on.
    pub fn close_all(&mut self) {
        for peer in self.present_peers() {
            self.begin_close(peer.slot());
        }
    }

    /// Sends every later operation the slow way, where it is refused, and tells a try that waits.
    fn stop_accepting(&mut self, slot: u32) {
        let state = &mut self.peers[slot];
        state.port.set_clear(false);
        state.initiator.cool();
        let is_waiting = state.awaits_room
            || state.awaits_turn
            || state.credit.is_awaited()
            || !state.active_credit.is_open();
        self.notices.add_news(is_waiting);
        self.peers.schedule(slot);
    }

    fn begin_close(&mut self, slot: u32) {
        self.peers[slot].lifecycle.begin_close();
        self.stop_accepting(slot);
        let state = &mut self.peers[slot];
        if !state.lifecycle.is_open() && state.backlog.is_empty() {
            return self.end(slot, self.peers[slot].refusal());
        }
        if state.lifecycle.is_held() {
            self.notices.part(state.peer, Parting::Closing(state.refusal()));
        }
        for message in state.receiver.in_order(&self.unexpected) {
            self.decline_if_closing(slot, message);
        }
        self.reconsider(slot);
    }

    /// Whether the peer has said that it does no more, or is known to have gone.
    pub fn has_stopped(&self, peer: Peer) -> bool {
        self.peers.get(peer).is_some_and(|state| state.lifecycle.has_stopped())
    }

    /// Whether the peer has said that it has every frame that counts as done.
    pub fn is_all_acknowledged(&self, peer: Peer) -> bool {
        self.peers.get(peer).is_some_and(|state| {
            // A receipt does not count the frames of the layer above, but a close follows the last.
            let may_have_others =
                state.lifecycle.is_followed() && !state.lifecycle.has_peer_closed();
            state.is_all_acknowledged() && !may_have_others
        })
    }

    /// Whether a send or an access has yet to start, or a rendezvous to finish.
    pub(super) fn has_unsent(&self, state: &PeerState<L>) -> bool {
        let is_transfer =
            |op| !matches!(self.requests[op].state, State::Link(_) | State::Rma(RmaKind::Fence, _));
        !state.sender.is_idle() || state.backlog.iter(&self.requests).any(is_transfer)
    }

    pub fn has_unfinished_sends(&self, peer: Peer) -> bool {
        self.peers
            .get(peer)
            .is_some_and(|state| state.receipts.has_sends() || self.has_unsent(state))
    }

    /// Whether all that this side has to say to a closing peer is on the link.
    pub fn has_said_all(&self, peer: Peer) -> bool {
        self.peers.get(peer).is_none_or(|state| {
            let PeerState { lifecycle, port, sender, initiator, receipts, .. } = state;
            let owes_frames = port.has_controls()
                || port.is_held()
                || receipts.is_due()
                || state.target.owes_answers();
            let is_waiting = !sender.is_idle()
                || initiator.awaits_answers()
                || state.active_window.has_deferred();
            lifecycle.has_ended() || lifecycle.has_sent_close() && !owes_frames && !is_waiting
        })
    }

    pub(super) fn on_close(&mut self, slot: u32, count: u64) -> Result<(), Violation> {
        self.on_receipt(slot, count)?;
        self.peers[slot].lifecycle.note_close_arrived();
        // The calls that came before the close are still to be answered.
        if !self.peers[slot].active_window.has_deferred() {
            self.take_close(slot);
        }
        Ok(())
    }

    /// Acts on the peer's close, if it has come and not been acted on.
    pub(super) fn take_close(&mut self, slot: u32) {
        let state = &mut self.peers[slot];
        if !state.lifecycle.take_close() {
            return;
        }
        if state.lifecycle.has_sent_close() {
            // The two closes crossed, so ours did not count the peer's last messages.
            state.receipts.request();
        }
        self.stop_accepting(slot);
        self.fail_directed(slot, &self.peers[slot].refusal());
    }

    /// Says that no more messages will come, once the last is on the link.
    pub(super) fn put_close(&mut self, slot: u32) -> bool {
        let state = &mut self.peers[slot];
        let is_put = state.lifecycle.owes_close()
            && state.backlog.is_empty()
            && !state.port.has_controls()
            // The peer may drop its link once it has this, with answers still on their way.
            && !state.initiator.awaits_answers()
            // The peer may deregister its regions once the link has closed.
            && state.initiator.settle_adapter(&mut state.port, &mut self.requests)
            && !self.owes_notification(slot);
        let state = &mut self.peers[slot];
        let is_put =
            is_put && state.port.put_frame(Header::new(kind::CLOSE, state.handled(), 0), &[]);
        if is_put {
            state.lifecycle.note_close_sent();
            state.receipts.note_counted(state.handled(), state.port.counters.messages_received);
        }
        is_put
    }

    pub(super) fn end_if_closed(&mut self, slot: u32) -> bool {
        let state = &self.peers[slot];
        if state.lifecycle.has_ended() {
            return self.release_link(slot);
        }
        let is_closed = state.lifecycle.has_peer_closed()
            && state.is_all_acknowledged()
            && !state.receiver.has_unfinished()
            // Ending would abort a stopped read, and lose the last frames that wait behind it.
            && !state.receiver.awaits_adapter()
            && self.has_said_all(state.peer)
            && self.peers[slot].port.link().is_none_or(L::may_be_dropped);
        if is_closed {
            self.end(slot, self.peers[slot].refusal());
        }
        is_closed
    }
}
