//! Ends an operation early, wherever it waits: by cancellation, or at its deadline.

use std::time::Instant;

use super::Protocol;
use crate::link::Link;
use crate::list::Chained;
use crate::memory::Memory;
use crate::peer::PeerState;
use crate::request::{LinkState, ReceiveState, RmaKind, RmaState, SendState, Slot, State};
use crate::{Error, ErrorKind, Outcome, Request, Tally, error};

const POSTED: State = State::Receive(ReceiveState::Posted);
/// Such a receive has had its end, and its deadline is now the time to evict its sender.
const STOPPING: State = State::Receive(ReceiveState::Stopping);

impl<L: Link, M: Memory> Protocol<L, M> {
    #[inline(always)]
    pub(super) fn set_deadline_if_any(&mut self, request: Request, deadline: Option<Instant>) {
        if let Some(when) = deadline {
            self.set_deadline(request, when);
        }
    }

    /// Gives a pending operation a deadline, in place of any that it had.
    pub fn set_deadline(&mut self, request: Request, when: Instant) {
        if let Some(op) =
            self.requests.pending(request).filter(|&op| self.requests[op].state != STOPPING)
        {
            self.requests.set_deadline(op, when);
        }
    }

    /// No deadline is earlier than this, though it may be that of an operation that has ended.
    #[inline(always)]
    pub fn earliest_deadline(&self) -> Option<Instant> {
        self.requests.earliest_deadline()
    }

    /// Ends the operations that are overdue at `now`, and says whether there were any.
    pub fn expire(&mut self, now: Instant) -> bool {
        let mut any = false;
        while let Some(op) = self.requests.next_overdue(now) {
            let record = &self.requests[op];
            if record.state == STOPPING {
                let slot = record.peer.slot();
                let (receiver, mut scope) = self.receiver(slot);
                receiver.evict_sender(&mut scope, op);
                self.peers.schedule(slot);
            } else {
                self.cancel_with(record.request(), self.overdue(record));
            }
            any = true;
        }
        any
    }

    /// Ends an operation with an error of `kind`, unless it has ended already.
    pub fn cancel(&mut self, request: Request, kind: ErrorKind) {
        self.cancel_with(request, error::plain(kind));
    }

    fn cancel_with(&mut self, request: Request, error: Error) {
        if let Some(record) = self.requests.pending(request).map(|op| &self.requests[op])
            && matches!(record.state, State::Send(state) if state != SendState::Queued)
        {
            // "Done" may be there for the asking, and is a better answer than "unknown".
            let slot = record.peer.slot();
            self.peers.schedule(slot);
            self.service(slot);
        }
        let Some(op) = self.requests.pending(request) else { return };
        let (record, kind) = (&self.requests[op], error.kind());
        let slot = record.peer.slot();
        match record.state {
            State::Free | State::Starting | State::Done | State::Failed | STOPPING => {}
            State::Send(state) => self.cancel_send(slot, op, state, error),
            POSTED => {
                self.posted.remove(&mut self.requests, op);
                self.requests.fail(op, error);
            }
            State::Receive(_) => self.cancel_rendezvous(slot, op, error),
            State::Rma(..) => self.abort_access(slot, op, &error),
            State::Link(state) => self.cancel_on_link(slot, op, state, error),
            State::Call => {
                let parts = self.calls.parts(record.side);
                parts.into_iter().flatten().for_each(|part| self.cancel_with(part, error.clone()));
            }
            State::Notifying => self.cancel_with(self.notifying[record.side].part, error),
            State::TallyWatch => {
                let tally = Tally(record.order);
                self.requests.fail(op, error);
                self.tallies.note_cancelled(&self.requests, tally);
            }
            State::FlushOfAll | State::Timer => self.requests.fail(op, error),
            State::External => self.finish_external(request, Err(error)),
            State::RegionFlush => self.requests.fail(op, error.with_outcome(Outcome::Unknown)),
            State::Above(outcome) => {
                self.finish_external(request, Err(error.with_outcome(outcome)));
                self.notices.cancel(request, kind);
            }
            State::Delegated => self.notices.cancel(request, kind),
        }
        self.reap_internal();
    }

    fn cancel_send(&mut self, slot: u32, send: Slot, state: SendState, error: Error) {
        let PeerState { port, backlog, receipts, sender, .. } = &mut self.peers[slot];
        let requests = &mut self.requests;
        let outcome = match state {
            SendState::Queued => {
                backlog.remove(requests, send);
                backlog.drop_header(requests[send].side);
                Outcome::NotDone
            }
            SendState::Batched | SendState::Unacknowledged => {
                receipts.remove(port, requests, send);
                Outcome::Unknown
            }
            SendState::Rendezvous => {
                let (outcome, withdrawal) = sender.withdraw(port, requests, send);
                port.control(withdrawal, None);
                outcome
            }
        };
        requests.fail(send, error.with_outcome(outcome));
        self.peers.schedule(slot);
        if state == SendState::Rendezvous {
            // Only now, so that a flush never ends before a send that it waited for.
            self.transmit(slot);
            // Until the peer hears of it, the peer can complete no other read.
            self.flush_link(slot);
            self.finish_flushes(slot);
        }
    }

    /// Ends a receive that has matched an RTS, and lets another receive take the message.
    fn cancel_rendezvous(&mut self, slot: u32, receive: Slot, error: Error) {
        let (receiver, mut scope) = self.receiver(slot);
        let freed = receiver.cancel(&mut scope, receive, error);
        self.peers.schedule(slot);
        if let Some((message, was_matched)) = freed {
            if was_matched {
                self.restore_message(message);
            }
            self.decline_if_closing(slot, message);
        }
    }

    fn cancel_on_link(&mut self, slot: u32, op: Slot, state: LinkState, error: Error) {
        let PeerState { peer, port, backlog, receipts, waiters, .. } = &mut self.peers[slot];
        let peer = *peer;
        match state {
            LinkState::FlushQueued => backlog.remove(&mut self.requests, op),
            LinkState::Flushing => receipts.remove(port, &mut self.requests, op),
            LinkState::Connecting | LinkState::Closing => self.requests.unlink(waiters, op),
        }
        let outcome =
            if state == LinkState::Connecting { Outcome::NotDone } else { Outcome::Unknown };
        self.requests.fail(op, error.with_outcome(outcome));
        self.peers.schedule(slot);
        if state == LinkState::Closing {
            self.abandon(peer);
        }
    }

    /// Cancels a receive that has no message yet, and says whether it was one.
    pub fn cancel_unmatched(&mut self, request: Request) -> bool {
        let waits =
            self.requests.pending(request).is_some_and(|op| self.requests[op].state == POSTED);
        if waits {
            self.cancel(request, ErrorKind::Cancelled);
        }
        waits
    }

    /// Cancels every operation that waits for a message or is taking one.
    pub fn cancel_receives(&mut self, kind: ErrorKind) {
        let (mut waiting, mut taking) = (Vec::new(), Vec::new());
        for record in self.requests.all_pending() {
            match record.state {
                POSTED
                | State::Receive(ReceiveState::Returning)
                | State::FlushOfAll
                | State::TallyWatch
                | State::External
                | State::Timer
                | State::Above(_)
                | State::Delegated => waiting.push(record.request()),
                State::Receive(_) | State::Rma(RmaKind::Get, RmaState::Asked) => {
                    taking.push(record.request())
                }
                _ => {}
            }
        }
        // Those that wait go first, so that they do not take the others' messages.
        for request in waiting.into_iter().chain(taking) {
            self.cancel(request, kind);
        }
    }
}
