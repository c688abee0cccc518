//! Defers the handlers of a peer whose load is high, and runs them once it has fallen.
//!
//! The peer is told that its messages are deferred. It then lets its own replies pass its backlog,
//! whose head may be waiting for active credit.

use std::time::Duration;

use super::{Above, Protocol};
use crate::copy::copy;
use crate::credit::{Charge, Deferred, Load};
use crate::frame::{Header, kind};
use crate::link::Link;
use crate::memory::{Memory, Span};
use crate::peer::PeerState;
use crate::port::Lack;
use crate::request::{Purpose, State};
use crate::{Peer, Status, Violation};

/// How long a peer that is being driven is deferred before its load is reviewed.
const REVIEW_AFTER: Duration = Duration::from_millis(50);

impl<L: Link, M: Memory> Protocol<L, M> {
    pub(super) fn charge(&mut self, peer: Peer, charge: Charge) {
        self.peers[peer.slot()].load.add(charge, &mut self.reply_budget);
        self.reconsider(peer.slot());
    }

    pub(super) fn discharge(&mut self, peer: Peer, charge: Charge) {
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
        state.is_overloaded = !state.lifecycle.is_closing()
            && state.load.is_high(&self.reply_budget, state.active_credit.is_deferred());
        if state.active_window.has_deferred() {
            self.attend_to_deferred(slot);
        }
    }

    #[inline(never)]
    fn attend_to_deferred(&mut self, slot: u32) {
        let (state, now) = (&mut self.peers[slot], self.ages.noted_at());
        if !state.is_overloaded {
            return self.resume(slot);
        }
        if !state.load.schedule_review(&self.reply_budget, now.is_some()) {
            return;
        }
        state.port.control(Header::new(kind::FLUSH, 0, 0), None);
        if let Some(now) = now {
            let status = Status::of_peer(state.peer);
            let timer = self.requests.start_for(Purpose::Review, 0, M::default(), &status);
            self.requests[timer].state = State::Timer;
            self.requests.set_deadline(timer, now + REVIEW_AFTER);
        }
        self.peers.schedule(slot);
    }

    pub(super) fn on_review_timer(&mut self, peer: Peer) {
        if self.peers.get_mut(peer).is_some_and(|state| state.load.on_timer()) {
            self.review(peer.slot());
        }
    }

    pub(super) fn review(&mut self, slot: u32) {
        let PeerState { active_window, load, .. } = &mut self.peers[slot];
        if active_window.has_deferred() {
            load.review(&self.reply_budget);
        }
        self.reconsider(slot);
    }

    /// Copies an active message off its link. False if there is no memory for that.
    ///
    /// # Safety
    /// `span` must be valid for reading.
    #[inline(never)]
    pub(super) unsafe fn defer(
        &mut self,
        slot: u32,
        frame: Header,
        span: Span,
    ) -> Result<bool, Violation> {
        let state = &mut self.peers[slot];
        if !state.active_window.is_open() {
            return Err("it sent an active message without credit");
        }
        let Some(mut body) = state.active_window.reserve(span.len()) else { return Ok(false) };
        // SAFETY: the caller vouches for `span`, and the vector has room for all of it.
        unsafe {
            copy(span.as_ptr(), body.as_mut_ptr(), span.len());
            body.set_len(span.len());
        }
        let number = state.port.counters.messages_received;
        let rts = self.accept_active(slot, (frame, &body))?;
        self.peers[slot].active_window.defer(Deferred { frame, body, rts, number });
        self.reconsider(slot);
        self.peers.schedule(slot);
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
            let next =
                (is_forced || !state.is_overloaded).then(|| state.active_window.take_oldest());
            let Some(Deferred { frame, body, rts, .. }) = next.flatten() else { break };
            self.run_handler(slot, (frame, &body), rts.as_ref(), above);
        }
        let state = &mut self.peers[slot];
        state.receipts.note_handled(state.handled());
        if !state.active_window.has_deferred() {
            self.take_close(slot);
            self.peers.retire_if_spent(slot);
        }
        self.reconsider(slot);
        self.peers.schedule(slot);
    }

    pub(super) fn on_active_credit(&mut self, slot: u32, grant: Header) {
        let PeerState { port, active_credit, backlog, .. } = &mut self.peers[slot];
        self.notices.add_news(!active_credit.is_open());
        active_credit.on_grant(grant);
        if active_credit.is_open() {
            port.resume(Lack::Active);
        }
        if active_credit.is_deferred() {
            backlog.let_replies_pass(&mut self.requests);
        }
        self.reconsider(slot);
        self.peers.schedule(slot);
    }
}
