//! Makes the moves of a meeting, which compare the ranks' calls and carry a short payload.
//!
//! A message that this rank does not need is *owed*: a later collective checks it.

use std::collections::VecDeque;

use selvedge_core::Attempt;
use selvedge_core::copy::copy;
use selvedge_core::memory::Span;

use super::{Run, Transfer};
use crate::buffer::Protocol;
use crate::reduce::Operands;
use crate::reduce::Reduction;
use crate::team::Call;
use crate::team::call::SHORT;
use crate::team::channel::{self, Channel, NOTICE, Partner, Role};
use crate::team::fault::{Fault, IS_FAULT};
use crate::team::meeting::{self, Move, Needs};
use crate::{Buffer, Scalar, Status};

/// A rank waits once a partner owes it this many messages, which bounds how far ahead it can be.
/// They fit the credit that every peer has.
const MOST_OWED: usize = 64;
/// It looks for them only once there are this many, since a look at an empty ring is a cache miss.
const OWED_AT_ONCE: usize = 16;

/// One of this rank's moves.
pub(super) struct Item {
    pub what: Move,
    pub partner: Partner,
    /// For the root that the team has had last.
    pub needs: Needs,
    /// What the partner's owed messages have to say, oldest first.
    pub owed: VecDeque<u64>,
}

#[derive(Clone, Copy)]
pub(super) struct Minutes {
    /// The move that is being made, and whether its message has been sent.
    next: usize,
    has_said: bool,
    /// The signature that all who have been heard of share, or else a fault.
    pub verdict: u64,
    /// The payload that rides along. It is the call's own, or lies in the staging space.
    pub carried: Span,
    /// How two of them are merged. `None` if it is the root's, and is passed on as it is.
    how: Option<(Reduction, Scalar)>,
    pub is_rooted: bool,
    pub has_plan: bool,
    /// The move whose message was last looked for in vain.
    awaited: usize,
    /// That message, if it is in the landing space.
    pub landed: Option<Status>,
}

impl Minutes {
    pub const NONE: Self = Self {
        next: 0,
        has_said: false,
        verdict: 0,
        carried: Span::EMPTY,
        how: None,
        is_rooted: false,
        has_plan: false,
        awaited: 0,
        landed: None,
    };

    #[inline(always)]
    pub fn fault(&self) -> Option<Fault> {
        (self.verdict & IS_FAULT != 0).then_some(Fault(self.verdict))
    }

    #[inline(always)]
    fn move_on(&mut self) {
        (self.next, self.has_said) = (self.next + 1, false);
    }
}

impl Run {
    /// Whether a call would be only a meeting, and could start now.
    #[inline(always)]
    pub fn can_meet_now(&self, call: &Call) -> bool {
        self.calls.is_empty() && self.health.is_good() && !call.has_plan(&self.members.layout)
    }

    /// Holds such a meeting, and polls `polls` times for each message. True if the call has succeeded.
    /// If not, it has begun, and `accept` has to take it over.
    #[inline(always)]
    pub fn meet_now(&mut self, protocol: &mut Protocol, call: &mut Call, polls: u32) -> bool {
        self.open_meeting(call);
        self.make_moves(protocol, polls);
        let is_agreed = self.health.is_good() && self.meeting.fault().is_none();
        // SAFETY: the meeting has ended, and the call gave those bytes to be carried.
        let take = || unsafe { call.take(&self.members.layout, self.meeting.carried) };
        if !(is_agreed && self.has_met() && take().is_ok()) {
            return false;
        }
        self.count_ended(protocol, true);
        // SAFETY: no transfer is under way.
        unsafe { call.conclude(&self.members.layout) };
        true
    }

    #[inline(always)]
    pub(super) fn has_met(&self) -> bool {
        !self.has_moves() && self.transfers.is_empty()
    }

    /// Whether a receive has been posted whose message has yet to be merged.
    pub(super) fn is_listening(&self) -> bool {
        self.meeting.landed.is_some() || self.transfers.iter().any(|it| it.role == Role::Receive)
    }

    #[inline(always)]
    pub(super) fn has_moves(&self) -> bool {
        self.meeting.next < self.moves.len()
    }

    #[inline(always)]
    pub(super) fn open_meeting(&mut self, call: &mut Call) {
        let layout = &self.members.layout;
        let (verdict, has_plan) = (call.signature(layout.rank()), call.has_plan(layout));
        if call.needs_staging() && self.staging.is_empty() {
            self.staging = vec![0; SHORT];
        }
        let staging = Span::new(self.staging.as_mut_ptr(), self.staging.len());
        // SAFETY: no transfer is under way, and the staging space is long enough if it is needed.
        let carried = unsafe { call.begin(layout, staging) };
        let root = call.root().map(|root| (root, call.kind.is_from_root()));
        if let Some(root) = root.filter(|_| root != self.last_root && !has_plan) {
            self.find_needs(root);
        }
        let (is_rooted, how) =
            (root.is_some(), (!call.kind.is_from_root()).then(|| call.arithmetic()));
        self.meeting = Minutes { verdict, carried, how, is_rooted, has_plan, ..Minutes::NONE };
        self.has_begun = true;
    }

    #[inline(never)]
    fn find_needs(&mut self, (root, is_from_root): (usize, bool)) {
        self.last_root = Some((root, is_from_root));
        for Item { what, partner, needs, .. } in &mut self.moves {
            *needs =
                meeting::needs(&self.members.layout, (*what, partner.rank), root, is_from_root);
        }
    }

    /// Goes on until it has made them all, or gives why it could not have a message, for which it has
    /// polled `polls` times. No transfer of the meeting is under way.
    #[inline(never)]
    pub(super) fn make_moves(&mut self, protocol: &mut Protocol, polls: u32) -> Attempt {
        self.merge_landed();
        let mut attempt = Attempt::Received;
        if self.owed > 0 && self.meeting.next == 0 && !self.meeting.has_said {
            attempt = self.collect_owed(protocol, polls);
        }
        while let Some(item) = self.moves.get(self.meeting.next)
            && attempt == Attempt::Received
            && self.health.is_good()
        {
            let Minutes { next, is_rooted, has_plan, carried, .. } = self.meeting;
            let (what, partner) = (item.what, item.partner);
            let needs = if is_rooted && !has_plan { item.needs } else { Needs::BOTH };
            if !std::mem::replace(&mut self.meeting.has_said, true) && what != Move::Take {
                let (role, bytes) = match needs.theirs {
                    true if is_rooted && has_plan => (Role::Spare, carried),
                    true => (Role::Send, carried),
                    false => (Role::Unheeded, Span::EMPTY),
                };
                self.say(protocol, partner, role, bytes);
            }
            match what {
                Move::Give => self.meeting.move_on(),
                _ if !needs.ours => self.owe(),
                _ => attempt = self.listen(protocol, next, polls),
            }
        }
        attempt
    }

    /// Sends the verdict, with bytes that stay as they are until `transfers` is empty.
    #[inline(always)]
    fn say(&mut self, protocol: &mut Protocol, partner: Partner, role: Role, bytes: Span) {
        let to = channel::to(partner.peer, self.channel.tag, self.meeting.verdict);
        // Off shm, it shares a system call with the plan's first message.
        let is_batched =
            self.meeting.has_plan && protocol.eager_max_in_memory(partner.peer).is_none();
        // SAFETY: the call or the staging space has the bytes.
        if is_batched || !protocol.put_unbatched(&to, unsafe { bytes.as_slice() }) {
            self.queue_word(protocol, partner, role, bytes);
        }
    }

    #[inline(never)]
    fn queue_word(&mut self, protocol: &mut Protocol, partner: Partner, role: Role, bytes: Span) {
        // A link is made only while both ranks are driven.
        let is_first = role == Role::Unheeded && protocol.needs_link(partner.peer);
        let role = if is_first { Role::Spare } else { role };
        let to = channel::to(partner.peer, self.channel.tag, self.meeting.verdict);
        // SAFETY: the bytes stay until the send has left `transfers`, and an unheeded one has none.
        let request = self.channel.send(protocol, role, to, unsafe { Buffer::borrowed(bytes) });
        protocol.use_above();
        if !self.meeting.has_plan {
            protocol.flush_batches();
        }
        if role != Role::Unheeded {
            self.transfers.push(Transfer { request, partner, role });
            if protocol.is_pending(request) {
                self.watch_for_notice(protocol);
            }
        }
    }

    /// Merges a move's next message if that is at hand, straight from its link.
    #[inline(always)]
    fn try_merge(&mut self, protocol: &mut Protocol, at: usize) -> Attempt {
        let wanted = Channel::next_from(self.moves[at].partner.peer, self.channel.tag);
        protocol.try_receive(
            &wanted,
            #[inline(always)]
            // SAFETY: the protocol keeps the payload readable, and no send is using what is carried.
            |status, payload| unsafe { self.merge(at, status, payload) },
        )
    }

    /// Polls for a move's next message, which may be one that is owed.
    #[inline(always)]
    fn listen(&mut self, protocol: &mut Protocol, at: usize, polls: u32) -> Attempt {
        self.meeting.awaited = at;
        if !self.transfers.is_empty() {
            return Attempt::NeedsReceive;
        }
        let mut left = polls;
        loop {
            match self.try_merge(protocol, at) {
                Attempt::Nothing if left > 1 => left -= 1,
                attempt => return attempt,
            }
            std::hint::spin_loop();
        }
    }

    /// For the message that `make_moves` could not have.
    pub(super) fn post_receive(&mut self, protocol: &mut Protocol) {
        let (partner, len) = (self.moves[self.meeting.awaited].partner, self.meeting.carried.len());
        if self.landing.len() < len {
            self.landing = vec![0; len];
        }
        // SAFETY: the landing space is left alone until the receive has ended.
        let buffer = unsafe { Buffer::borrowed(Span::new(self.landing.as_mut_ptr(), len)) };
        let (wanted, role) = (Channel::next_from(partner.peer, self.channel.tag), Role::Receive);
        let request = self.channel.receive(protocol, role, wanted, buffer);
        self.transfers.push(Transfer { request, partner, role });
    }

    /// Leaves the present move's message for a later collective.
    #[inline(always)]
    fn owe(&mut self) {
        self.moves[self.meeting.next].owed.push_back(self.meeting.verdict);
        self.owed += 1;
        self.meeting.move_on();
    }

    /// Checks owed messages before the first move. A call with no root waits for all, so that its success
    /// shows that the ranks have agreed until then.
    #[inline(always)]
    fn collect_owed(&mut self, protocol: &mut Protocol, polls: u32) -> Attempt {
        let most = if self.meeting.is_rooted { MOST_OWED - 1 } else { 0 };
        let least = if protocol.has_unexpected() { 0 } else { most.min(OWED_AT_ONCE - 1) };
        for at in 0..self.moves.len() {
            if self.moves[at].owed.len() > least {
                let attempt = self.collect_from(protocol, at, most, polls);
                if attempt != Attempt::Received {
                    return attempt;
                }
            }
        }
        Attempt::Received
    }

    /// Takes those that are at hand. It fails if more than `most` are left.
    #[inline(never)]
    fn collect_from(
        &mut self,
        protocol: &mut Protocol,
        at: usize,
        most: usize,
        polls: u32,
    ) -> Attempt {
        while self.health.is_good() && !self.moves[at].owed.is_empty() {
            let is_needed = self.moves[at].owed.len() > most;
            match self.listen(protocol, at, if is_needed { polls } else { 1 }) {
                Attempt::Received => {}
                attempt if is_needed => return attempt,
                _ => break,
            }
        }
        Attempt::Received
    }

    /// For a rooted call whose plan has been carried out. If all that is left is an answer which this rank
    /// does not pass on, that is now owed.
    pub(super) fn leave_early(&mut self, protocol: &mut Protocol) {
        if self.meeting.next + 1 == self.moves.len()
            && self.meeting.has_said
            && self.meeting.landed.is_none()
        {
            let receive = self.transfers.iter().position(|it| it.role == Role::Receive);
            if receive.is_none_or(|at| protocol.cancel_unmatched(self.transfers[at].request)) {
                self.transfers.retain(|it| it.role != Role::Receive);
                self.owe();
            }
        }
    }

    /// For a team that is breaking. A rank that has gone may have ended another collective than this one,
    /// and that mistake is then the cause.
    #[cold]
    pub(super) fn review_meeting(&mut self, protocol: &mut Protocol) {
        if let Some(status) = self.meeting.landed.take().filter(|_| self.meeting.fault().is_none())
        {
            let (at, word) = (self.meeting.awaited, status.immediate.unwrap_or(0));
            if word != self.moves[at].owed.pop_front().unwrap_or(self.meeting.verdict) {
                self.object(at, word, true, status.tag & NOTICE != 0);
            }
        }
        for at in 0..if self.is_listening() { 0 } else { self.moves.len() } {
            while !self.moves[at].owed.is_empty()
                && self.try_merge(protocol, at) == Attempt::Received
            {}
        }
    }

    /// For a team that is spent, whose owed messages would otherwise hold credit for ever.
    pub(super) fn discard_owed(&mut self, protocol: &mut Protocol) {
        for Item { partner, owed, .. } in &mut self.moves {
            for _ in owed.drain(..) {
                let wanted = Channel::next_from(partner.peer, self.channel.tag);
                self.channel.await_word(protocol, Role::Unheeded, wanted);
            }
        }
    }

    /// No transfer of the meeting is under way.
    #[inline(always)]
    fn merge_landed(&mut self) {
        if let Some(status) = self.meeting.landed.take() {
            let payload = Span::of(&self.landing).part(0, status.len);
            // SAFETY: the landing space is not changed meanwhile.
            unsafe { self.merge(self.meeting.awaited, &status, payload) };
        }
    }

    /// Takes in a move's next message. A long one's payload may have been cut short.
    ///
    /// # Safety
    /// The payload must be readable, and no transfer may be using what is carried.
    #[inline(always)]
    unsafe fn merge(&mut self, at: usize, status: &Status, payload: Span) {
        let (Minutes { verdict, carried, how, .. }, item) = (self.meeting, &mut self.moves[at]);
        let (word, owed) = (status.immediate.unwrap_or(0), item.owed.pop_front());
        match owed {
            Some(_) => self.owed -= 1,
            None => self.meeting.move_on(),
        }
        let fits = owed.is_some() || status.len == carried.len() && payload.len() == status.len;
        if word != owed.unwrap_or(verdict) || !fits || status.tag & NOTICE != 0 {
            return self.object(at, word, owed.is_some(), status.tag & NOTICE != 0);
        }
        match how.filter(|_| item.what != Move::Ask) {
            _ if owed.is_some() || payload.is_empty() => {}
            // SAFETY: the lengths are the same, and this is no broadcast's root.
            None => unsafe { copy(payload.as_ptr(), carried.as_ptr(), payload.len()) },
            Some((reduction, scalar)) => {
                // SAFETY: likewise.
                reduction.combine(scalar, unsafe { Operands::new(carried, carried, payload) })
            }
        }
    }

    /// A move's partner has not said what this rank did.
    #[cold]
    fn object(&mut self, at: usize, word: u64, was_owed: bool, is_notice: bool) {
        let fault = match word & IS_FAULT != 0 || is_notice {
            true => Fault(word),
            false => {
                Fault::mismatch(self.members.layout.rank(), self.moves[at].partner.rank as usize)
            }
        };
        if is_notice || was_owed || self.meeting.is_rooted {
            // With a root, some ranks may have succeeded and gone on.
            return self.health.hear(fault);
        }
        // The greatest fault wins, and one that is being passed on causes no mismatch.
        self.meeting.verdict = self.meeting.fault().map_or(fault.0, |own| own.0.max(word));
    }
}
