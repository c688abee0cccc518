//! An access as a list of segments, each with its own local and remote place.
//!
//! Segments move in batches. A batch is one table of places with its data frames, one vectored
//! system call, or one chain of work requests.

use std::ops::Deref;

use crate::body::Body;
use crate::caches::{LINE, copy_non_temporal, prefetch, prefetch_for_write};
use crate::copy::copy_once;
use crate::memory::Span;

/// The most segments in one frame, or in one call to the kernel.
pub const MOST_PER_BATCH: usize = 256;
/// Below this mean length, copying segments together costs less than the kernel's work for each.
const SHORTEST_VECTORED: usize = 1 << 10;

/// The processor cannot foresee a segment's start, so this much of the next is asked for before each copy.
const FORESEEN: usize = 512;

/// Bytes of this process's, and their offset in a region.
#[derive(Clone, Copy, Debug)]
pub struct Segment {
    pub local: Span,
    pub offset: u64,
}

/// Invariant: there is at least one, and only a lone one may be empty.
pub(crate) enum Segments {
    One([Segment; 1]),
    Many(Vec<Segment>),
}

impl Default for Segments {
    fn default() -> Self {
        Self::one(Span::EMPTY, 0)
    }
}

impl Deref for Segments {
    type Target = [Segment];

    #[inline]
    fn deref(&self) -> &[Segment] {
        match self {
            Self::One(one) => one,
            Self::Many(many) => many,
        }
    }
}

impl Segments {
    #[inline]
    pub fn one(local: Span, offset: u64) -> Self {
        Self::One([Segment { local, offset }])
    }

    /// None of `all` may be empty.
    pub fn of(all: Vec<Segment>) -> Self {
        if all.is_empty() { Self::default() } else { Self::Many(all) }
    }

    /// Adds a segment that is not empty.
    #[inline]
    pub fn push(&mut self, segment: Segment) {
        match self {
            Self::One([only]) if only.local.is_empty() => *only = segment,
            Self::One([only]) => *self = Self::Many(vec![*only, segment]),
            Self::Many(many) => many.push(segment),
        }
    }

    /// Moves a lone segment that is not empty to `spare`'s memory, so that adding more allocates nothing.
    pub fn make_room(&mut self, spare: &mut Vec<Segment>) {
        if let Self::One(only) = self {
            spare.clear();
            spare.extend(*only);
            *self = Self::Many(std::mem::take(spare));
        }
    }

    /// Forgets the segments before `position` once they are the most.
    pub fn drop_passed(&mut self, position: &mut Position) {
        if let Self::Many(many) = self
            && position.at > many.len() / 2
        {
            many.drain(..std::mem::take(&mut position.at));
        }
    }
}

/// How far through its segments an access has got.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Position {
    /// It stays at the last segment when that has been passed.
    pub at: usize,
    pub within: usize,
    /// Bytes passed so far.
    pub done: usize,
}

impl Position {
    /// The next bytes, up to `most` of them.
    #[inline]
    pub fn batch(self, all: &[Segment], most: usize) -> Batch<'_> {
        let (rest, mut len, mut count) = (&all[self.at..], 0, 0);
        for segment in rest.iter().take(MOST_PER_BATCH) {
            (len, count) = (len + segment.local.len(), count + 1);
            if len - self.within >= most {
                break;
            }
        }
        Batch { segments: &rest[..count], skip: self.within, len: (len - self.within).min(most) }
    }

    /// What is left of the segment that it is in, up to `most` bytes.
    #[inline]
    pub fn run(self, all: &[Segment], most: usize) -> Segment {
        let Segment { local, offset } = all[self.at];
        Segment { local: local.part(self.within, most), offset: offset + self.within as u64 }
    }

    #[inline]
    pub fn advance(&mut self, all: &[Segment], len: usize) {
        (self.within, self.done) = (self.within + len, self.done + len);
        while self.at + 1 < all.len() && self.within >= all[self.at].local.len() {
            (self.within, self.at) = (self.within - all[self.at].local.len(), self.at + 1);
        }
    }
}

/// Neighbouring segments, of which the first and the last may be cut short.
#[derive(Clone, Copy, Debug)]
pub struct Batch<'a> {
    segments: &'a [Segment],
    skip: usize,
    len: usize,
}

impl<'a> Batch<'a> {
    #[inline]
    pub fn of(segment: &'a Segment) -> Self {
        Self { segments: std::slice::from_ref(segment), skip: 0, len: segment.local.len() }
    }

    /// At most [`MOST_PER_BATCH`] whole segments.
    pub fn of_all(segments: &'a [Segment]) -> Self {
        Self { segments, skip: 0, len: segments.iter().map(|it| it.local.len()).sum() }
    }

    #[inline]
    pub fn len(self) -> usize {
        self.len
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.len == 0
    }

    #[inline]
    pub fn count(self) -> usize {
        self.segments.len()
    }

    /// Whether the kernel should be given its segments, and not a copy of them.
    pub fn suits_vectors(self) -> bool {
        self.count() == 1 || self.len >= self.count() * SHORTEST_VECTORED
    }

    /// Only its first `len` bytes.
    pub fn first(self, len: usize) -> Self {
        Position { within: self.skip, ..Position::default() }
            .batch(self.segments, len.min(self.len))
    }

    #[inline]
    pub fn iter(self) -> impl Iterator<Item = Segment> + use<'a> {
        let (mut skip, mut left) = (self.skip, self.len);
        self.segments.iter().map(move |&Segment { local, offset }| {
            let skipped = std::mem::take(&mut skip);
            let local = local.part(skipped, left);
            left -= local.len();
            Segment { local, offset: offset + skipped as u64 }
        })
    }

    /// Shows `copy` each segment, once `ask` has been shown the first lines of the next.
    #[inline(always)]
    fn each_foreseen(self, ask: impl Fn(*mut u8), mut copy: impl FnMut(Span)) {
        for (at, Segment { local, .. }) in self.iter().enumerate() {
            if let Some(Segment { local: next, .. }) = self.segments.get(at + 1) {
                let lines = (0..next.len().min(FORESEEN)).step_by(LINE);
                lines.for_each(|line| ask(next.as_ptr().wrapping_add(line)));
            }
            copy(local);
        }
    }

    /// Fills it with the first of these bytes.
    ///
    /// # Safety
    /// `from` must be valid for reading as much as the batch holds, and the batch for writing.
    #[inline]
    pub unsafe fn scatter(self, mut from: *const u8) {
        self.each_foreseen(prefetch_for_write, |local| {
            // SAFETY: the caller vouches for both, and the segments add up to the batch's length.
            unsafe { copy_once(from, local.as_ptr(), local.len()) };
            from = from.wrapping_add(local.len());
        });
    }
}

/// A batch's bytes as a frame's body. Others may be changing them, so no slice of them is made.
#[derive(Clone, Copy)]
pub struct Gathered<'a>(Batch<'a>);

impl<'a> Gathered<'a> {
    /// # Safety
    /// The batch must be valid for reading while this is in use.
    pub unsafe fn new(batch: Batch<'a>) -> Self {
        Self(batch)
    }

    #[inline(always)]
    fn each(self, mut to: *mut u8, copy: impl Fn(Span, *mut u8)) {
        self.0.each_foreseen(
            |line| prefetch(line),
            |local| {
                copy(local, to);
                to = to.wrapping_add(local.len());
            },
        );
    }
}

impl Body for Gathered<'_> {
    #[inline]
    fn size(self) -> usize {
        self.0.len
    }

    fn contiguous(&self) -> Option<&[u8]> {
        None
    }

    #[inline]
    unsafe fn copy_to(self, buffer: *mut u8) {
        // SAFETY: its maker vouches for the segments, and the caller for the buffer.
        self.each(buffer, |from, to| unsafe { copy_once(from.as_ptr(), to, from.len()) });
    }

    unsafe fn copy_non_temporal_to(self, buffer: *mut u8) {
        if !self.0.suits_vectors() {
            // SAFETY: the caller vouches for the buffer.
            return unsafe { self.copy_to(buffer) };
        }
        // SAFETY: as for `copy_to`.
        self.each(buffer, |from, to| unsafe { copy_non_temporal(from.as_ptr(), to, from.len()) });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn batches_of_any_length_cover_each_byte_once_at_its_own_offset() {
        let bytes = [0_u8; 2000];
        let lens = (0..600).map(|at| 1 + at % 3);
        let starts = lens.clone().scan(0, |at, len| Some(std::mem::replace(at, *at + len + 1)));
        let segment =
            |(at, len)| Segment { local: Span::of(&bytes[at..at + len]), offset: 7 * at as u64 };
        let all: Vec<_> = starts.zip(lens).map(segment).collect();
        let each_byte = |it: Segment| {
            (0..it.local.len())
                .map(move |at| (it.local.as_ptr().addr() + at, it.offset + at as u64))
        };
        let expected: Vec<_> = all.iter().copied().flat_map(each_byte).collect();
        for most in [1, 2, 5, 511, usize::MAX] {
            let (mut position, mut seen) = (Position::default(), Vec::new());
            while position.done < expected.len() {
                let batch = position.batch(&all, most);
                assert!(batch.len() <= most && batch.count() <= MOST_PER_BATCH);
                seen.extend(batch.iter().flat_map(each_byte));
                position.advance(&all, batch.len());
            }
            assert_eq!(seen, expected);
        }
    }
}
