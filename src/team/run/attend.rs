//! Makes the moves of a meeting, which compare the ranks' calls and carry a short payload.

use selvedge_core::Finished;
use selvedge_core::memory::{Span, copy};
use selvedge_transports::Network;

use super::{Run, Stage};
use crate::team::Call;
use crate::team::call::SHORT;
use crate::team::channel::QUEUE;
use crate::team::fault::{Fault, IS_FAULT};
use crate::team::meeting::Move;
use crate::worker::Protocol;
use crate::{Buffer, Request};

pub(super) struct Minutes {
    /// The signature that all who have been heard of share, or else a fault.
    verdict: u64,
    /// The payload that rides along. It is the call's own, or lies in the staging space.
    carried: Span,
    /// It is the root's, and has not come yet.
    is_missing: bool,
    /// The last move's message: its verdict, and the length of what is in the scratch space.
    pub heard: Option<(u64, usize)>,
}

impl Minutes {
    pub const NONE: Self =
        Self { verdict: 0, carried: Span::EMPTY, is_missing: false, heard: None };
}

#[inline(always)]
fn poll_for(protocol: &mut Protocol, request: Request, polls: u32) -> Option<Finished<Buffer>> {
    for _ in 0..polls {
        protocol.progress();
        if let Some(finished) = protocol.take_success(QUEUE, request) {
            return Some(finished);
        }
        std::hint::spin_loop();
    }
    None
}

impl Run {
    /// Whether a call would be only a meeting, and could start now.
    #[inline]
    pub fn can_meet_now(&self, call: &Call) -> bool {
        self.calls.is_empty() && self.health.is_good() && !call.has_plan()
    }

    /// Holds such a meeting for a caller that blocks, and polls `polls` times for each message.
    /// It becomes an operation, whose request this gives, only if it does not succeed that way.
    #[inline]
    pub fn meet_now(
        &mut self,
        network: &mut Network<Buffer>,
        call: Call,
        polls: u32,
    ) -> Option<Request> {
        let protocol = &mut network.protocol;
        protocol.flush_batches();
        self.calls.push_back(call);
        self.open_meeting();
        while self.health.is_good() {
            self.make_moves(protocol);
            let finished = match &self.transfers[..] {
                [] if self.meeting.verdict & IS_FAULT == 0 => {
                    self.close_meeting(protocol);
                    return None;
                }
                [only] => poll_for(protocol, only.request, polls),
                _ => None,
            };
            let Some(finished) = finished else { break };
            self.note(finished);
        }
        let request =
            *self.calls[0].request.insert(protocol.delegate(0, (self.slot as u32, self.count)));
        self.advance(network);
        Some(request)
    }

    #[inline]
    pub(super) fn open_meeting(&mut self) {
        let (call, layout) = (&mut self.calls[0], &self.members.layout);
        let (verdict, rank) = (call.signature(layout.rank()), layout.rank());
        if call.needs_staging() {
            self.staging.resize(SHORT, 0);
        }
        let staging = Span::new(self.staging.as_mut_ptr(), self.staging.len());
        // SAFETY: no transfer is under way, and the staging space is long enough if it is needed.
        let carried = unsafe { call.begin(layout, staging) };
        let is_missing = call.kind.is_from_root() && call.kind.root() != Some(rank);
        self.meeting = Minutes { verdict, carried, is_missing, heard: None };
        (self.stage, self.next) = (Stage::Meeting, 0);
    }

    /// No transfer is under way.
    #[inline]
    pub(super) fn attend(&mut self, protocol: &mut Protocol) {
        self.make_moves(protocol);
        if self.transfers.is_empty() {
            self.close_meeting(protocol);
        }
    }

    /// Merges the last move's message, and goes on until it has made them all, or a receive has to wait.
    #[inline(always)]
    fn make_moves(&mut self, protocol: &mut Protocol) {
        if let Some((verdict, len)) = self.meeting.heard.take() {
            self.merge(verdict, len);
        }
        while let Some(&(what, partner)) = self.moves.get(self.next) {
            self.next += 1;
            let Minutes { verdict, carried, is_missing, .. } = self.meeting;
            if what != Move::Take {
                let bytes = if is_missing { Span::EMPTY } else { carried };
                // SAFETY: the call owns the bytes, and changes them only between transfers.
                unsafe { self.send(protocol, partner, Some(verdict), bytes) };
            }
            if what == Move::Give {
                continue;
            }
            // SAFETY: the scratch space is left alone until the receive has ended.
            let buffer = unsafe { Buffer::borrowed(self.scratch(carried.len())) };
            return self.receive(protocol, partner, buffer);
        }
    }

    #[inline]
    fn merge(&mut self, verdict: u64, len: usize) {
        let (minutes, call) = (&mut self.meeting, &mut self.calls[0]);
        let (what, partner) = self.moves[self.next - 1];
        let (is_broadcast, carried) = (call.kind.is_from_root(), minutes.carried);
        if (verdict | minutes.verdict) & IS_FAULT != 0 {
            minutes.verdict = minutes.verdict.max(verdict);
        } else if verdict != minutes.verdict || !(len == carried.len() || is_broadcast && len == 0)
        {
            minutes.verdict = Fault::mismatch(self.members.layout.rank(), partner.rank as usize).0;
        } else if len == 0 || is_broadcast && !minutes.is_missing {
        } else if is_broadcast || what == Move::Ask {
            minutes.is_missing = false;
            // SAFETY: both hold `len` bytes, no transfer is under way, and this is no root.
            unsafe { copy(self.scratch.as_ptr(), carried.as_ptr(), len) };
        } else {
            // SAFETY: no transfer is under way, and it is no broadcast.
            unsafe { call.combine(carried, Span::of(&self.scratch[..len])) };
        }
    }

    #[inline]
    fn close_meeting(&mut self, protocol: &mut Protocol) {
        let (call, verdict) = (&mut self.calls[0], self.meeting.verdict);
        if verdict & IS_FAULT != 0 {
            let error =
                call.refusal.take().unwrap_or_else(|| Fault(verdict).error(&self.members, None));
            self.finish(protocol, Err(error));
            return;
        }
        // SAFETY: no transfer is under way, and the call gave those bytes to be carried.
        match unsafe { call.take_own(&self.members.layout, self.meeting.carried) } {
            Ok(()) if call.has_plan() => self.open_plan(),
            result => self.finish(protocol, result),
        }
    }
}
