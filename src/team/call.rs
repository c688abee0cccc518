//! One collective, as the program asked for it, and what it does to its own bytes.

use std::ops::Range;

use selvedge_core::copy::copy_once;
use selvedge_core::memory::Span;

use super::fault::{Cause, Fault, IS_FAULT};
use super::kind::stir;
use super::layout::Layout;
use super::widened::Widened;
use super::{Kind, invalid};
use crate::reduce::{self, Reduction};
use crate::{Buffer, Error, ErrorKind, Request, Scalar};

/// A payload of up to this length travels in the messages of the meeting.
pub(super) const SHORT: usize = 4096;

pub(crate) struct Call {
    /// `None` until it is an operation, and once it has been cancelled. A refusal needs none.
    pub(super) request: Option<Request>,
    pub(super) kind: Kind,
    /// Owns the bytes of the two spans, unless they have been widened.
    pub(super) buffer: Buffer,
    /// The output. Writable, except at the root of a broadcast.
    pub(super) data: Span,
    /// The input, unless that is in the output.
    pub(super) source: Span,
    /// The whole payload's length, which the ranks agree on. An uneven all-to-all has none.
    pub(super) len: usize,
    /// That of one rank's block, if they are even.
    pub(super) block_len: usize,
    pub(super) extras: Option<Box<Extras>>,
    /// Why this rank cannot take part. It still goes to the meeting, to say so.
    pub(super) refusal: Option<Error>,
}

/// What few calls need.
#[derive(Default)]
pub(super) struct Extras {
    /// Where each rank's block starts, if they are uneven, and then where the last one ends.
    pub data_starts: Vec<usize>,
    pub source_starts: Vec<usize>,
    pub widened: Option<Widened>,
}

/// # Safety
/// Both must be valid, and `to` writable and no shorter than `from`.
#[inline]
unsafe fn copy(from: Span, to: Span) {
    if !from.is_empty() {
        // SAFETY: the caller vouches for both.
        unsafe { copy_once(from.as_ptr(), to.as_ptr(), from.len()) };
    }
}

#[inline]
pub(super) fn within(all: Span, bytes: Range<usize>) -> Span {
    all.part(bytes.start, bytes.len())
}

impl Call {
    /// One with no payload.
    #[inline(always)]
    pub fn bare(kind: Kind, refusal: Option<Error>) -> Self {
        let (buffer, data, source) = (Buffer::default(), Span::EMPTY, Span::EMPTY);
        Self {
            request: None,
            kind,
            buffer,
            data,
            source,
            len: 0,
            block_len: 0,
            extras: None,
            refusal,
        }
    }

    /// Stands in for one whose arguments the program has refused. A refusal's kind is never compared.
    #[cold]
    pub fn refused() -> Self {
        Self::bare(Kind::Barrier, Some(invalid("this rank refused the collective")))
    }

    /// Its input and its output together.
    pub fn buffer_len(&self) -> usize {
        self.buffer.len()
    }

    pub fn into_buffer(self) -> Buffer {
        self.buffer
    }

    /// Whether its payload is too long for the meeting.
    #[inline(always)]
    pub(super) fn has_plan(&self, layout: &Layout) -> bool {
        self.pooled_len(layout) > SHORT && self.refusal.is_none()
    }

    /// What the meeting would have to carry. For an all-to-all that is every rank's input.
    #[inline(always)]
    fn pooled_len(&self, layout: &Layout) -> usize {
        match self.kind {
            Kind::AllToAll => self.len.saturating_mul(layout.size()),
            Kind::AllToAllUneven => usize::MAX,
            _ => self.len,
        }
    }

    /// Its root, if it has one and this rank takes part. Only such a call can end ahead of other ranks.
    #[inline(always)]
    pub(super) fn root(&self) -> Option<usize> {
        self.kind.root().filter(|_| self.refusal.is_none())
    }

    /// A rank's block of the whole payload, or of an uneven output.
    #[inline(always)]
    pub(super) fn block(&self, rank: usize) -> Range<usize> {
        match self.extras.as_ref().map(|it| &it.data_starts[..]) {
            Some(starts @ [_, ..]) => starts[rank]..starts[rank + 1],
            _ => self.block_len * rank..self.block_len * (rank + 1),
        }
    }

    /// A rank's block of an input that has one for each.
    pub(super) fn source_block(&self, rank: usize) -> Range<usize> {
        match self.extras.as_ref().map(|it| &it.source_starts[..]) {
            Some(starts @ [_, ..]) => starts[rank]..starts[rank + 1],
            _ => self.block(rank),
        }
    }

    /// The length of the program's output.
    #[inline(always)]
    pub(super) fn output_len(&self) -> usize {
        self.data.len() >> u8::from(self.is_widened())
    }

    #[inline(always)]
    fn is_widened(&self) -> bool {
        self.extras.as_ref().is_some_and(|it| it.widened.is_some())
    }

    /// How two ranks' parts of the payload are merged.
    #[inline(always)]
    pub(super) fn arithmetic(&self) -> (Reduction, Scalar) {
        match self.kind.reduction() {
            Some((reduction, _)) if self.is_widened() => (reduction, Scalar::F32),
            Some(how) => how,
            None if self.kind == Kind::AllToAllUneven => (Reduction::Sum, Scalar::U64),
            // With zeros for the others' blocks, gathering is a bitwise or.
            None => (Reduction::Or, Scalar::U8),
        }
    }

    /// What this rank says at the meeting: a hash of all that the ranks must agree on, or a fault.
    #[inline(always)]
    pub(super) fn signature(&self, rank: usize) -> u64 {
        if self.refusal.is_some() {
            return self.objection(rank).0;
        }
        let starts = self.extras.as_ref().filter(|_| self.kind == Kind::AllGatherUneven);
        let starts = starts.map_or(&[][..], |it| &it.data_starts);
        let hash = stir(self.kind.hash(), self.len as u64);
        starts.iter().fold(hash, |hash, &start| stir(hash, start as u64)) & !IS_FAULT
    }

    #[cold]
    fn objection(&self, rank: usize) -> Fault {
        let is_argument = self.refusal.as_ref().map(Error::kind) == Some(ErrorKind::InvalidInput);
        Fault::new(if is_argument { Cause::BadArgument } else { Cause::NoMemory }, rank)
    }

    /// Whether what the meeting carries needs room besides the output.
    #[inline(always)]
    pub(super) fn needs_staging(&self) -> bool {
        use Kind::*;
        !matches!(
            self.kind,
            Barrier
                | Broadcast { .. }
                | AllGather
                | AllGatherUneven
                | AllReduce(..)
                | Allocate { .. }
        )
    }

    /// Reads the input, which an earlier collective may have been writing until now. Gives the bytes
    /// that the meeting is to carry.
    ///
    /// # Safety
    /// No transfer may be under way. If it `needs_staging`, that must be `SHORT` writable bytes.
    #[inline(always)]
    pub(super) unsafe fn begin(&mut self, layout: &Layout, staging: Span) -> Span {
        if self.refusal.is_some() {
            return Span::EMPTY;
        }
        if let Some(widened) = self.extras.as_ref().and_then(|it| it.widened.as_ref()) {
            // SAFETY: the call's buffer owns the program's spans, and no transfer is under way.
            unsafe { widened.load() };
        }
        let (me, len) = (layout.rank(), self.pooled_len(layout));
        if len > SHORT {
            if self.kind != Kind::AllToAllUneven {
                return Span::EMPTY;
            }
            // SAFETY: the staging space is long enough.
            unsafe { staging.as_ptr().cast::<u64>().write_unaligned(self.imbalance(layout)) };
            return staging.part(0, size_of::<u64>());
        }
        let carried = if self.needs_staging() { staging } else { self.data }.part(0, len);
        let own = match self.kind {
            Kind::Gather { .. } | Kind::AllGather | Kind::AllGatherUneven => self.block(me),
            Kind::AllToAll => me * self.len..(me + 1) * self.len,
            _ => 0..len,
        };
        // SAFETY: the call owns its spans, and the checks of its arguments make the copy fit.
        unsafe { copy(self.source, within(carried, own.clone())) };
        for gap in [carried.part(0, own.start), carried.part(own.end, len)] {
            if !gap.is_empty() {
                // SAFETY: the bytes are the output's or the staging space's.
                unsafe { gap.as_ptr().write_bytes(0, gap.len()) };
            }
        }
        carried
    }

    /// What this rank sends, less what it expects, in hashes. Over all ranks that is zero if they agree.
    fn imbalance(&self, layout: &Layout) -> u64 {
        let hash =
            |words: [usize; 3]| words.into_iter().fold(1, |sum, it| stir(stir(sum, it as u64), 1));
        let me = layout.rank();
        (0..layout.size()).fold(0_u64, |sum, other| {
            let sent = hash([me, other, self.source_block(other).len()]);
            sum.wrapping_add(sent).wrapping_sub(hash([other, me, self.block(other).len()]))
        })
    }

    /// Copies what of this rank's input is for itself, in a call that has a plan.
    ///
    /// # Safety
    /// No transfer may be using that part of the output.
    pub(super) unsafe fn keep_own(&self, layout: &Layout) {
        let (me, source, data) = (layout.rank(), self.source, self.data);
        let (own, is_root) = (self.block(me), self.kind.root() == Some(me));
        let (from, to) = match self.kind {
            Kind::AllToAll | Kind::AllToAllUneven => {
                (within(source, self.source_block(me)), within(data, own))
            }
            Kind::AllGather | Kind::AllGatherUneven => (source, within(data, own)),
            Kind::Gather { .. } if is_root => (source, within(data, own)),
            Kind::Scatter { .. } if is_root => (within(source, own), data),
            _ if layout.size() == 1 => (source, data),
            _ => return,
        };
        // SAFETY: the call owns both, and its output is writable.
        unsafe { copy(from.part(0, to.len()), to) };
    }

    /// Takes this rank's part of what the meeting has carried. It fails if that shows a disagreement.
    ///
    /// # Safety
    /// The meeting must have ended, and `carried` be what `begin` gave.
    #[inline(always)]
    pub(super) unsafe fn take(&self, layout: &Layout, carried: Span) -> Result<(), Error> {
        if carried.is_empty() || !self.needs_staging() {
            return Ok(());
        }
        // SAFETY: the call owns the output, which is writable, and no shorter than what is copied.
        let keep = |from: Span, to: Span| unsafe { copy(from.part(0, to.len()), to) };
        let own = || self.block(layout.rank());
        match self.kind {
            // SAFETY: the meeting has ended, so nothing changes the bytes.
            Kind::AllToAllUneven if unsafe { carried.as_slice() } == [0; 8] => {}
            Kind::AllToAllUneven => {
                return Err(invalid(
                    "the ranks disagree about the blocks of this all-to-all; each must expect from \
                     another the length that the other sends it",
                ));
            }
            Kind::AllToAll => {
                let own = own();
                for rank in 0..layout.size() {
                    let from = carried.part(rank * self.len + own.start, own.len());
                    keep(from, self.data.part(rank * own.len(), own.len()));
                }
            }
            Kind::Scatter { .. } | Kind::ReduceScatter(..) => {
                keep(within(carried, own()), self.data)
            }
            _ => keep(carried, self.data),
        }
        Ok(())
    }

    /// Turns sums into the averages that were asked for.
    ///
    /// # Safety
    /// No transfer may be under way.
    #[inline(always)]
    pub(super) unsafe fn conclude(&mut self, layout: &Layout) {
        if let (Reduction::Average, scalar) = self.arithmetic() {
            // SAFETY: the call owns these initialized bytes, which are writable.
            let sums =
                unsafe { std::slice::from_raw_parts_mut(self.data.as_ptr(), self.data.len()) };
            reduce::divide(scalar, sums, layout.size());
            if let Some(widened) = self.extras.as_ref().and_then(|it| it.widened.as_ref()) {
                // SAFETY: the call's buffer owns the program's spans.
                unsafe { widened.store() };
            }
        }
    }
}
