//! Makes the moves of a meeting, which compare the ranks' calls and carry a short payload.

use selvedge_core::Finished;
use selvedge_core::memory::{Span, copy};
use selvedge_transports::Network;

use super::owed::Debt;
use super::{Run, Transfer};
use crate::team::Call;
use crate::team::call::SHORT;
use crate::team::channel::{self, Channel, Partner, QUEUE, Role};
use crate::team::fault::{Fault, IS_FAULT};
use crate::team::meeting::{self, Move, Needs};
use crate::worker::Protocol;
use crate::{Buffer, Request};

/// One of this rank's moves.
#[derive(Clone, Copy)]
pub(super) struct Item {
    pub what: Move,
    pub partner: Partner,
    /// For the root that the team has had last.
    pub needs: Needs,
}

pub(super) struct Minutes {
    /// The next move.
    next: usize,
    /// The signature that all who have been heard of share, or else a fault.
    pub verdict: u64,
    /// The payload that rides along. It is the call's own, or lies in the staging space.
    pub carried: Span,
    pub is_rooted: bool,
    pub has_plan: bool,
    /// The last move's message: its verdict, and the length of what is in the landing space.
    pub heard: Option<(u64, usize)>,
}

impl Minutes {
    pub const NONE: Self = Self {
        next: 0,
        verdict: 0,
        carried: Span::EMPTY,
        is_rooted: false,
        has_plan: false,
        heard: None,
    };

    #[inline]
    pub fn fault(&self) -> Option<Fault> {
        (self.verdict & IS_FAULT != 0).then_some(Fault(self.verdict))
    }
}

#[inline(always)]
fn poll_for(protocol: &mut Protocol, request: Request, polls: u32) -> Option<Finished<Buffer>> {
    for _ in 0..polls {
        if let Some(finished) = protocol.take_success(QUEUE, request) {
            return Some(finished);
        }
        if !protocol.progress() {
            std::hint::spin_loop();
        }
    }
    protocol.take_success(QUEUE, request)
}

impl Run {
    /// Whether a call would be only a meeting, and could start now.
    #[inline]
    pub fn can_meet_now(&self, call: &Call) -> bool {
        self.calls.is_empty()
            && self.health.is_good()
            && !self.owed.holds_back(call)
            && !call.has_plan(&self.members.layout)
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
                [] if self.meeting.fault().is_none() => {
                    self.close(protocol);
                    return None;
                }
                [only] => poll_for(protocol, only.request, polls),
                _ => None,
            };
            let Some(finished) = finished else { break };
            self.note(protocol, finished);
        }
        let request = protocol.delegate(0, (self.channel.slot, self.count));
        self.calls[0].request = Some(request);
        self.advance(network);
        Some(request)
    }

    #[inline]
    pub(super) fn open_meeting(&mut self) {
        let (call, layout) = (&mut self.calls[0], &self.members.layout);
        let (verdict, has_plan) = (call.signature(layout.rank()), call.has_plan(layout));
        if call.needs_staging() && self.staging.is_empty() {
            self.staging = vec![0; SHORT];
        }
        let staging = Span::new(self.staging.as_mut_ptr(), self.staging.len());
        // SAFETY: no transfer is under way, and the staging space is long enough if it is needed.
        let carried = unsafe { call.begin(layout, staging) };
        let root = call.root().map(|root| (root, call.kind.is_from_root()));
        if let Some((rank, is_from_root)) = root.filter(|_| root != self.last_root && !has_plan) {
            self.last_root = root;
            for Item { what, partner, needs } in &mut self.moves {
                *needs = meeting::needs(layout, (*what, partner.rank), rank, is_from_root);
            }
        }
        let is_rooted = root.is_some();
        self.meeting = Minutes { next: 0, verdict, carried, is_rooted, has_plan, heard: None };
        self.has_begun = true;
    }

    /// Merges the last move's message, and goes on until it has made them all, or a receive has to wait.
    /// No transfer of the meeting is under way.
    #[inline(always)]
    pub(super) fn make_moves(&mut self, protocol: &mut Protocol) {
        self.merge();
        let Minutes { is_rooted, has_plan, carried, .. } = self.meeting;
        if is_rooted && let Some(fault) = self.meeting.fault() {
            // Other ranks may have succeeded, and gone on.
            return self.health.hear(fault);
        }
        while let Some(&Item { what, partner, needs }) = self.moves.get(self.meeting.next) {
            self.meeting.next += 1;
            let needs = if is_rooted && !has_plan { needs } else { Needs::BOTH };
            match what {
                Move::Take => {}
                _ if needs.theirs && !(is_rooted && has_plan) => {
                    self.say(protocol, partner, Role::Send, carried)
                }
                // A link is made only while both ranks are driven.
                _ if has_plan || protocol.needs_link(partner.peer) => {
                    self.say(protocol, partner, Role::Spare, Span::EMPTY)
                }
                _ => self.say(protocol, partner, Role::Unheeded, Span::EMPTY),
            }
            match what {
                Move::Give => {}
                _ if needs.ours => return self.listen(protocol, partner, carried.len()),
                _ => self.owe(protocol, partner),
            }
        }
    }

    /// Sends the verdict, with bytes that stay as they are until `transfers` is empty.
    #[inline(always)]
    fn say(&mut self, protocol: &mut Protocol, partner: Partner, role: Role, bytes: Span) {
        let to = channel::to(partner.peer, self.channel.tag, self.meeting.verdict);
        // SAFETY: the call or the staging space has the bytes.
        if !protocol.put_unbatched(&to, unsafe { bytes.as_slice() }) {
            // SAFETY: it has them until the send has left `transfers`, and an unheeded one has none.
            let request = self.channel.send(protocol, role, to, unsafe { Buffer::borrowed(bytes) });
            if role != Role::Unheeded {
                self.transfers.push(Transfer { request, partner, role });
                if protocol.is_pending(request) {
                    self.watch_for_notice(protocol);
                }
            }
        }
    }

    #[inline(always)]
    fn listen(&mut self, protocol: &mut Protocol, partner: Partner, len: usize) {
        if self.landing.len() < len {
            self.landing = vec![0; len];
        }
        // SAFETY: the landing space is left alone until the receive has ended, unless `len` is zero.
        let buffer = unsafe { Buffer::borrowed(Span::new(self.landing.as_mut_ptr(), len)) };
        let (wanted, role) = (Channel::next_from(partner.peer, self.channel.tag), Role::Receive);
        let request = self.channel.receive(protocol, role, wanted, buffer);
        self.transfers.push(Transfer { request, partner, role });
    }

    fn owe(&mut self, protocol: &mut Protocol, partner: Partner) {
        let wanted = Channel::next_from(partner.peer, self.channel.tag);
        let receive = self.channel.await_word(protocol, Role::Receive, wanted);
        self.owed.add(Debt { receive, partner, signature: self.meeting.verdict });
        protocol.use_above();
    }

    /// For a rooted call whose plan has been carried out. If all that is left is an answer which this rank
    /// does not pass on, that is now owed.
    pub(super) fn leave_early(&mut self) {
        if let [Transfer { request, partner, role: Role::Receive }] = self.transfers[..]
            && self.meeting.next == self.moves.len()
        {
            self.owed.add(Debt { receive: request, partner, signature: self.meeting.verdict });
            self.transfers.clear();
        }
    }

    /// What is wrong with the last move's message, if it has yet to be merged.
    #[inline(always)]
    pub(super) fn fault_heard(&self) -> Option<Fault> {
        let (minutes, (word, len)) = (&self.meeting, self.meeting.heard?);
        let ranks =
            [self.members.layout.rank(), self.moves[minutes.next - 1].partner.rank as usize];
        Fault::in_word(word, minutes.verdict, ranks)
            .or_else(|| (len != minutes.carried.len()).then(|| Fault::mismatch(ranks[0], ranks[1])))
    }

    #[inline(always)]
    fn merge(&mut self) {
        let fault = self.fault_heard();
        let (minutes, call) = (&mut self.meeting, &self.calls[0]);
        let Some((word, len)) = minutes.heard.take() else { return };
        if let Some(fault) = fault {
            // The greatest fault wins, and one that has been passed on causes no mismatch.
            minutes.verdict = minutes.fault().map_or(fault.0, |own| own.0.max(word));
        } else if len == 0 {
        } else if call.kind.is_from_root() || self.moves[minutes.next - 1].what == Move::Ask {
            // SAFETY: both hold `len` bytes, no transfer is under way, and this is no broadcast's root.
            unsafe { copy(self.landing.as_ptr(), minutes.carried.as_ptr(), len) };
        } else {
            // SAFETY: no transfer is under way, and it is no broadcast.
            unsafe { call.combine(minutes.carried, Span::of(&self.landing[..len])) };
        }
    }
}
