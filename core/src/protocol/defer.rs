//! Defers the handlers of a peer whose load is high, and runs them once it has fallen.

use std::time::Duration;

use super::ops::{Owner, Stage};
use super::peers::{PeerState, Phase};
use super::{Above, Protocol, Violation};
use crate::backpressure::{Charge, Deferred, Load};
use crate::envelope::REPLY_CHANNEL;
use crate::frame::{Header, flag, kind};
use crate::link::Link;
use crate::list::Chained;
use crate::memory::{Memory, Span, copy};
use crate::{Peer, Status};

/// How long a peer that is being driven is deferred before its load is reviewed.
const PATIENCE: Duration = Duration::from_millis(50);

/// The wait for that review. It also needs a receipt from the peer, so one
/// that has paused is never let in further.
#[derive(Clone, Copy, Default)]
pub(super) struct Patience {
    awaits_time: bool,
    awaits_receipt: bool,
}

impl<L> PeerState<L> {
    /// What a receipt may count: a flush must not end before earlier handlers have run.
    pub(super) fn count_for_receipt(&self) -> u64 {
        self.inb.active.first_deferred().unwrap_or(self.counters.messages_received)
    }

    /// Call it once `count_for_receipt` has been sent. A short count is made up for later.
    pub(super) fn note_receipt_sent(&mut self) {
        if self.inb.active.has_deferred() {
            self.inb.receipt_owed_at.get_or_insert(self.counters.messages_received);
        }
    }
}

impl<L: Link, M: Memory> Protocol<L, M> {
    pub(super) fn charge(&mut self, op: u32, peer: Peer, charge: Charge) {
        if let Some(state) = self.peers.get_mut(peer) {
            state.load.add(charge, &mut self.reply_budget);
            self.ops[op].charge = Some((peer, charge));
            self.reconsider(peer.slot());
        }
    }

    pub(super) fn discharge(&mut self, op: u32) {
        let Some((peer, charge)) = self.ops[op].charge.take() else { return };
        let load = self.peers.get_mut(peer).map(|state| &mut state.load);
        let is_known = load.is_some();
        Load::remove(load, charge, &mut self.reply_budget);
        if is_known {
            self.reconsider(peer.slot());
        }
    }

    /// Decides anew whether the peer's handlers run. A closing link takes no more replies.
    #[inline]
    pub(super) fn reconsider(&mut self, slot: u32) {
        let state = &mut self.peers[slot];
        state.is_overloaded =
            !state.closing.begun && state.load.is_high(&self.reply_budget, state.out.is_deferred);
        if state.inb.active.has_deferred() {
            self.attend_to_deferred(slot);
        }
    }

    #[inline(never)]
    fn attend_to_deferred(&mut self, slot: u32) {
        let state = &mut self.peers[slot];
        if !state.is_overloaded {
            return self.raise_later(slot);
        }
        let Patience { awaits_time, awaits_receipt } = state.inb.patience;
        if awaits_time || awaits_receipt || !state.load.needs_review(&self.reply_budget) {
            return;
        }
        state.inb.patience =
            Patience { awaits_time: self.noted_at.is_some(), awaits_receipt: true };
        let status = Status::of_peer(state.peer);
        self.control(slot, Header::new(kind::FLUSH, 0, 0), None);
        if let Some(now) = self.noted_at {
            let timer = self.start_for(Owner::Patience, 0, M::default(), status);
            self.ops[timer].stage = Stage::External;
            self.set_deadline(self.ops[timer].request, now + PATIENCE);
        }
    }

    pub(super) fn on_patience_timer(&mut self, peer: Peer) {
        if let Some(state) = self.peers.get_mut(peer) {
            state.inb.patience.awaits_time = false;
            self.lose_patience(peer.slot());
        }
    }

    pub(super) fn on_caller_heard(&mut self, slot: u32) {
        if std::mem::take(&mut self.peers[slot].inb.patience.awaits_receipt) {
            self.lose_patience(slot);
        }
    }

    fn lose_patience(&mut self, slot: u32) {
        let PeerState { inb, load, .. } = &mut self.peers[slot];
        if inb.patience.awaits_time || inb.patience.awaits_receipt {
            return;
        }
        if inb.active.has_deferred() {
            load.review(&self.reply_budget);
        }
        self.reconsider(slot);
    }

    /// Copies an active message off its link. False if there is no memory for that.
    #[inline(never)]
    pub(super) fn defer(
        &mut self,
        slot: u32,
        frame: Header,
        span: Span,
    ) -> Result<bool, Violation> {
        let state = &mut self.peers[slot];
        if !state.inb.active.is_open() {
            return Err("it sent an active message without credit");
        }
        let Some(mut body) = state.inb.active.reserve(span.len()) else { return Ok(false) };
        // SAFETY: the link keeps the frame readable, and the vector has room for all of it.
        unsafe {
            copy(span.as_ptr(), body.as_mut_ptr(), span.len());
            body.set_len(span.len());
        }
        let number = state.counters.messages_received;
        let offer = self.accept_active(slot, (frame, &body))?;
        self.peers[slot].inb.active.defer(Deferred { frame, body, offer, number });
        self.reconsider(slot);
        self.stir(slot);
        Ok(true)
    }

    /// Runs up to `most` deferred handlers, whatever the load if `is_forced`.
    #[inline(never)]
    pub(super) fn run_deferred(
        &mut self,
        slot: u32,
        (most, is_forced): (usize, bool),
        above: &mut impl Above<L, M>,
    ) {
        for _ in 0..most {
            let state = &mut self.peers[slot];
            if state.is_overloaded && !is_forced {
                break;
            }
            let Some(Deferred { frame, body, offer, .. }) = state.inb.active.take_oldest() else {
                break;
            };
            self.run_handler(slot, (frame, &body), offer.as_ref(), above);
        }
        let state = &mut self.peers[slot];
        let count = state.count_for_receipt();
        state.inb.receipt_due |= state.inb.receipt_owed_at.take_if(|at| *at <= count).is_some();
        if !state.inb.active.has_deferred() {
            self.take_deferred_close(slot);
            self.peers.retire_if_spent(slot);
        }
        self.reconsider(slot);
        if self.peers[slot].phase == Phase::Open {
            self.stir(slot);
        }
    }

    pub(super) fn on_active_credit(&mut self, slot: u32, header: Header) {
        let out = &mut self.peers[slot].out;
        self.news |= out.active_credit <= 0;
        let amount = isize::try_from(header.a).unwrap_or(isize::MAX);
        out.active_credit = out.active_credit.saturating_add(amount);
        out.is_deferred = header.has(flag::DECLINED);
        if out.is_deferred && !out.backlog.is_empty() && !out.lets_replies_pass {
            self.let_replies_pass(slot);
        }
        self.reconsider(slot);
        self.stir(slot);
    }

    /// The head of the backlog may now wait for the peer's load to fall, while the peer's own
    /// backlog waits for ours. Both fall only if replies go round them.
    fn let_replies_pass(&mut self, slot: u32) {
        let out = &mut self.peers[slot].out;
        let is_reply = |&op: &u32| self.ops[op].is_queued_reply();
        let behind_the_head = self.ops.slots.walk(&out.backlog).skip(1);
        for reply in behind_the_head.filter(is_reply).collect::<Vec<_>>() {
            self.ops.slots.unlink(&mut out.backlog, reply);
            self.ops.slots.push_back(&mut out.passing, reply);
        }
        out.lets_replies_pass = true;
    }

    /// Puts a send at the end of its queue.
    pub(super) fn join_sends(&mut self, slot: u32, send: u32) {
        let out = &self.peers[slot].out;
        let passes = self.ops[send].status.channel == REPLY_CHANNEL
            && (out.is_deferred || out.lets_replies_pass);
        let out = &mut self.peers[slot].out;
        self.ops.slots.push_back(if passes { &mut out.passing } else { &mut out.backlog }, send);
    }

    /// The operation to start next, which is then at the head of the backlog.
    #[inline]
    pub(super) fn next_in_backlog(&mut self, slot: u32) -> Option<u32> {
        let out = &mut self.peers[slot].out;
        if !out.backlog.front().is_some_and(|head| self.ops[head].is_queued_reply())
            && let Some(reply) = self.ops.slots.pop_front(&mut out.passing)
        {
            self.ops.slots.push_front(&mut out.backlog, reply);
        }
        out.lets_replies_pass &= !out.backlog.is_empty();
        out.backlog.front()
    }
}
