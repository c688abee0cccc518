//! One collective, as the program asked for it, and what it does to its own bytes.

use std::ops::Range;

use selvedge_core::memory::Span;

use super::fault::{Cause, Fault, IS_FAULT};
use super::kind::stir;
use super::layout::Layout;
use super::widened::Widened;
use super::{Kind, Reduction, invalid, reduce};
use crate::{Buffer, Error, ErrorKind, Request, Scalar};

/// A payload of up to this length travels in the messages of the meeting.
pub(super) const SHORT: usize = 4096;

pub(crate) struct Call {
    /// `None` until it is an operation, and once it has been cancelled.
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
    // SAFETY: the caller vouches for both.
    unsafe { to.as_ptr().copy_from(from.as_ptr(), from.len()) };
}

#[inline]
pub(super) fn within(all: Span, bytes: Range<usize>) -> Span {
    all.part(bytes.start, bytes.len())
}

impl Call {
    /// One with no payload.
    #[inline]
    pub fn bare(kind: Kind, refusal: Option<Error>) -> Self {
        let (buffer, data, source) = (Buffer::default(), Span::EMPTY, Span::EMPTY);
        Self { request: None, kind, buffer, data, source, len: 0, extras: None, refusal }
    }

    pub fn into_buffer(self) -> Buffer {
        self.buffer
    }

    /// Whether steps follow the meeting.
    #[inline]
    pub(super) fn has_plan(&self) -> bool {
        let is_long = match self.kind {
            Kind::AllToAll => self.len > 0,
            Kind::AllToAllUneven => true,
            _ => self.len > SHORT,
        };
        is_long && self.refusal.is_none()
    }

    /// A rank's block of the whole payload, or of an uneven output.
    #[inline]
    pub(super) fn block(&self, layout: &Layout, rank: usize) -> Range<usize> {
        match self.extras.as_ref().map(|it| &it.data_starts[..]) {
            Some(starts @ [_, ..]) => starts[rank]..starts[rank + 1],
            _ => self.len / layout.size() * rank..self.len / layout.size() * (rank + 1),
        }
    }

    /// A rank's block of an input that has one for each.
    pub(super) fn source_block(&self, layout: &Layout, rank: usize) -> Range<usize> {
        match self.extras.as_ref().map(|it| &it.source_starts[..]) {
            Some(starts @ [_, ..]) => starts[rank]..starts[rank + 1],
            _ => self.block(layout, rank),
        }
    }

    /// The length of the program's output.
    #[inline]
    pub(super) fn output_len(&self) -> usize {
        self.data.len() >> u8::from(self.is_widened())
    }

    #[inline]
    fn is_widened(&self) -> bool {
        self.extras.as_ref().is_some_and(|it| it.widened.is_some())
    }

    /// How two ranks' parts of the payload are merged.
    #[inline]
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
    #[inline]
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
    #[inline]
    pub(super) fn needs_staging(&self) -> bool {
        use Kind::*;
        matches!(
            self.kind,
            Gather { .. } | Scatter { .. } | Reduce { .. } | ReduceScatter(..) | AllToAllUneven
        )
    }

    /// Reads the input, which an earlier collective may have been writing until now. Gives the bytes
    /// that the meeting is to carry.
    ///
    /// # Safety
    /// No transfer may be under way. If it `needs_staging`, that must be `SHORT` writable bytes.
    #[inline]
    pub(super) unsafe fn begin(&mut self, layout: &Layout, staging: Span) -> Span {
        if self.refusal.is_some() {
            return Span::EMPTY;
        }
        let len = if self.has_plan() { 0 } else { self.len };
        let carried = if self.needs_staging() { staging } else { self.data }.part(0, len);
        let own = || self.block(layout, layout.rank());
        // SAFETY: the call owns its spans, and the checks of its arguments make each copy fit.
        unsafe {
            match self.kind {
                Kind::Barrier | Kind::Broadcast { .. } | Kind::AllToAll | Kind::Allocate { .. } => {
                }
                Kind::AllToAllUneven => {
                    staging.as_ptr().cast::<u64>().write_unaligned(self.imbalance(layout));
                    return staging.part(0, size_of::<u64>());
                }
                Kind::Gather { .. } if len == 0 => {}
                Kind::Gather { .. } | Kind::AllGather | Kind::AllGatherUneven => {
                    let own = own();
                    copy(
                        self.source,
                        within(if len == 0 { self.data } else { carried }, own.clone()),
                    );
                    for gap in [carried.part(0, own.start), carried.part(own.end.min(len), len)] {
                        gap.as_ptr().write_bytes(0, gap.len());
                    }
                }
                Kind::Scatter { .. }
                | Kind::Reduce { .. }
                | Kind::AllReduce(..)
                | Kind::ReduceScatter(..) => {
                    if let Some(widened) = self.extras.as_ref().and_then(|it| it.widened.as_ref()) {
                        widened.load();
                    }
                    let to = if self.needs_staging() { carried } else { self.data };
                    copy(self.source.part(0, to.len()), to);
                }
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
            let sent = hash([me, other, self.source_block(layout, other).len()]);
            sum.wrapping_add(sent).wrapping_sub(hash([other, me, self.block(layout, other).len()]))
        })
    }

    /// Takes this rank's part of what the meeting has carried, or before a plan, of its own input.
    ///
    /// # Safety
    /// No transfer may be under way, and `carried` must be what `begin` gave.
    #[inline]
    pub(super) unsafe fn take_own(&mut self, layout: &Layout, carried: Span) -> Result<(), Error> {
        if !self.needs_staging() && self.kind != Kind::AllToAll {
            return Ok(());
        }
        let (me, data, has_plan) = (layout.rank(), self.data, self.has_plan());
        let (own, is_root) = (self.block(layout, me), self.kind.root() == Some(me));
        // SAFETY: the meeting has ended, so nothing changes the bytes.
        if self.kind == Kind::AllToAllUneven && unsafe { carried.as_slice() } != [0; 8] {
            return Err(invalid(
                "the ranks disagree about the blocks of this all-to-all; each must expect from \
                 another the length that the other sends it",
            ));
        }
        let (from, to) = match self.kind {
            Kind::AllToAll | Kind::AllToAllUneven => {
                (within(self.source, self.source_block(layout, me)), within(data, own))
            }
            Kind::Scatter { .. } | Kind::ReduceScatter(..) if !has_plan => {
                (within(carried, own), data)
            }
            _ if !has_plan => (carried, data),
            Kind::Gather { .. } if is_root => (self.source, within(data, own)),
            Kind::Scatter { .. } if is_root => (within(self.source, own), data),
            _ if layout.size() == 1 => (self.source, data),
            _ => return Ok(()),
        };
        // SAFETY: the call owns both, and its output is writable.
        unsafe { copy(from.part(0, to.len()), to) };
        Ok(())
    }

    /// Turns sums into the averages that were asked for.
    ///
    /// # Safety
    /// No transfer may be under way.
    #[inline]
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

    /// Reduces `from` into `into`.
    ///
    /// # Safety
    /// They must be valid, initialized and apart, with `into` writable and no transfer using it.
    #[inline]
    pub(super) unsafe fn combine(&self, into: Span, from: Span) {
        let (reduction, scalar) = self.arithmetic();
        // SAFETY: the caller vouches for both.
        let (into, from) =
            unsafe { (std::slice::from_raw_parts_mut(into.as_ptr(), into.len()), from.as_slice()) };
        reduction.combine(scalar, into, from);
    }
}
