//! This side's use of one peer's regions: what is under way, and which part does what next.

mod ending;
mod flushing;
mod immediate;
mod launch;

pub(crate) use immediate::Obstacle;

use super::adapter::Outstanding;
use super::attachments::Attachments;
use super::flushes::Flushes;
use super::frames::Framed;
use super::mapped::Hot;
use super::pending::Pending;
use super::{Extent, RmaOp, Route};
use crate::frame::{Header, flag};
use crate::link::Link;
use crate::memory::Memory;
use crate::piece::Checked;
use crate::port::Port;
use crate::remote::{RemotePlace, Way};
use crate::request::{Purpose, Record, Requests, RmaKind, RmaState, Side, Slot, State};
use crate::{Error, RemoteKey, Violation};

#[derive(Default)]
pub(crate) struct Initiator {
    hot: Hot,
    attachments: Attachments,
    /// What the program's next flush fails with.
    doubt: Option<Error>,
    /// Accesses and fences in the backlog. A later access may pass only the `passable` ones among them.
    queued: usize,
    passable: usize,
    /// One of them may be a put that takes turns with the others.
    has_long_put: bool,
    pending: Side<Pending>,
    /// How many gets wait for frames that the kernel could stand in for.
    rescuable: usize,
    framed: Framed,
    outstanding: Outstanding,
    flushes: Flushes,
    /// What a try that the adapter had no room for needs, until the program has been told of room.
    refused: Option<(Way, usize)>,
    /// The region of the try that was copied last. Only one at a time is in the backlog.
    /// With none, it goes in frames.
    region_of_try: Option<RemotePlace>,
    has_copied_try: bool,
    /// It is among the peers that a flush of all has to look at.
    is_listed: bool,
}

/// Whether it is a try that has succeeded already, or the attach for one.
fn is_unreported<M>(record: &Record<M>) -> bool {
    record.purpose() == Some(Purpose::Unreported)
}

impl Initiator {
    pub fn awaits_adapter(&self) -> bool {
        self.outstanding.holds_buffers()
    }

    pub fn awaits_answers(&self) -> bool {
        self.framed.asked > 0
    }

    /// Whether this side may have to carry out what it has asked of the target.
    #[inline]
    pub fn awaits_target(&self) -> bool {
        !self.framed.relay.has_landed() || self.rescuable > 0
    }

    /// Whether an RDMA access is not yet known to have taken effect.
    pub fn has_accesses_in_flight(&self) -> bool {
        !self.outstanding.has_landed()
    }

    /// Whether every access has taken effect, so that no later one could overtake it.
    #[inline(always)]
    pub fn is_settled(&self, acknowledged: u64) -> bool {
        self.queued == 0
            && self.outstanding.has_landed()
            && self.framed.has_landed(acknowledged)
            && self.doubt.is_none()
    }

    /// Whether an access may be lost if the link ends now, with `acknowledged` messages acknowledged.
    pub fn would_lose(&self, acknowledged: u64) -> bool {
        !self.outstanding.is_vouched_for(acknowledged) || self.doubt.is_some()
    }

    /// Why an access that counted as done may not have taken effect, unless a flush has said so.
    pub fn doubt(&mut self) -> &mut Option<Error> {
        &mut self.doubt
    }

    pub fn last_doubt(&self) -> Option<Error> {
        self.doubt.clone()
    }

    /// Notes whether it is among the peers that a flush of all looks at, and says whether it was.
    #[inline(always)]
    pub fn set_listed(&mut self, is_listed: bool) -> bool {
        std::mem::replace(&mut self.is_listed, is_listed)
    }

    /// Sends every access the slow way, which looks at how things stand.
    pub fn cool(&mut self) {
        self.hot.cool();
    }

    /// Whether the owner has cut off the access that was just tried, since the last call.
    pub fn take_cut(&mut self) -> bool {
        std::mem::take(&mut self.hot.was_cut)
    }

    /// Takes on an access and says whether it is a list, or with none a fence. The caller puts it in the backlog.
    pub fn accept<M>(
        &mut self,
        (record, slot): (&mut Record<M>, Slot),
        access: Option<(RmaOp, Checked, bool)>,
        turn: usize,
    ) {
        let mut kind = RmaKind::Fence;
        if let Some((op, checked, is_list)) = access {
            let access = Pending::new(slot, op, checked, is_list, turn);
            (kind, record.len) = (op.kind(), access.len);
            self.has_copied_try |= kind == RmaKind::Put && is_unreported(record);
            self.has_long_put = self.has_long_put() || kind == RmaKind::Put && access.is_long;
            record.side = self.pending.insert(access);
        }
        self.enqueue(record, kind);
    }

    fn enqueue<M>(&mut self, record: &mut Record<M>, kind: RmaKind) {
        self.cool();
        self.queued += 1;
        record.state = State::Rma(kind, RmaState::Queued);
    }

    #[inline]
    pub fn has_long_put(&self) -> bool {
        self.has_long_put && self.queued > 0
    }

    /// Whether a queued operation is a long access that has begun, which nothing should have to wait for.
    pub fn is_passable<M>(&self, record: &Record<M>) -> bool {
        matches!(record.state, State::Rma(RmaKind::Put | RmaKind::Get, RmaState::Queued))
            && self.pending[record.side].is_passable
    }

    /// Whether others may go before its next turn. Between a table and its bytes, another list's table would undo that one.
    pub fn may_yield<M>(&self, record: &Record<M>) -> bool {
        self.is_passable(record) && !self.framed.owes_bytes_of(record.request())
    }

    /// The region and the first offset of an access that is still this side's to carry out.
    pub fn place_of<M>(&self, record: &Record<M>) -> Option<(RemoteKey, Option<u64>)> {
        let State::Rma(kind, state) = record.state else { return None };
        (kind != RmaKind::Fence && state != RmaState::Batched).then(|| {
            let Pending { op, segments, .. } = &self.pending[record.side];
            let offset = segments.first().map_or(op.offset, |first| first.offset);
            (op.key, (kind != RmaKind::Attach).then_some(offset))
        })
    }

    /// The key that the peer's next answer is about.
    pub fn key_asked_about(&self) -> Option<RemoteKey> {
        self.attachments.key_asked_about()
    }

    /// Takes that answer. If there is no such region, it gives the queued access that asked.
    pub fn on_attached<L: Link, M: Memory>(
        &mut self,
        port: &mut Port<L>,
        requests: &Requests<M>,
        answer: Option<(Extent, Route)>,
    ) -> Option<Slot> {
        self.cool();
        if answer.is_some()
            && let Some(key) = self.key_asked_about()
        {
            self.flushes.forget_loss(key);
        }
        let (key, asker) = self.attachments.on_attached(port, answer)?;
        let is_queued =
            |&slot: &Slot| matches!(requests[slot].state, State::Rma(_, RmaState::Queued));
        let slot = requests.pending(asker).filter(is_queued)?;
        self.attachments.unknown.extend(is_unreported(&requests[slot]).then_some(key));
        Some(slot)
    }

    pub fn add_rail_key(&mut self, key: RemoteKey, word: u64) {
        self.attachments.add_rail_key(key, word);
    }

    /// Takes a Revoke frame. An access that has begun finds out at its next turn.
    pub fn on_revoke<L: Link>(
        &mut self,
        port: &mut Port<L>,
        header: Header,
    ) -> Result<(), Violation> {
        self.cool();
        if let Some(pass) = self.attachments.pass.as_mut().filter(|_| header.has(flag::COUNTED)) {
            pass.revocations = pass.revocations.wrapping_add(1);
        }
        self.framed.abandon_relay(port);
        self.framed.forget_table();
        self.attachments.remove(RemoteKey(header.a), header.has(flag::MAPPED))
    }

    pub fn trim(&mut self) {
        self.framed.relay.trim();
        self.flushes.trim();
    }
}
