//! What a link offers if it can copy straight between the buffers of two processes.

use std::ops::Range;
use std::time::Instant;

use crate::board::{Board, CURSORS};
use crate::frame::{Header, flag};
use crate::gate::Gate;
use crate::memory::Span;
use crate::segments::Batch;

/// Where a payload lies in the memory of the side that names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// An address that only the kernel can reach.
    Private(u64),
    /// An offset in the arena that both sides map.
    Mapped(u64),
}

impl Place {
    pub(crate) fn encode(place: Option<Self>) -> (u8, u64) {
        match place {
            None => (0, 0),
            Some(Self::Private(address)) => (flag::PRIVATE, address),
            Some(Self::Mapped(offset)) => (flag::MAPPED, offset),
        }
    }

    pub(crate) fn decode(header: &Header, word: u64) -> Option<Self> {
        if header.has(flag::MAPPED) {
            Some(Self::Mapped(word))
        } else {
            header.has(flag::PRIVATE).then_some(Self::Private(word))
        }
    }

    pub(crate) fn plus(self, offset: usize) -> Self {
        match self {
            Self::Private(at) => Self::Private(at.wrapping_add(offset as u64)),
            Self::Mapped(at) => Self::Mapped(at.wrapping_add(offset as u64)),
        }
    }
}

/// Chunks of several payloads, to be copied in one call. A system call's own cost is about that of
/// copying 16 KiB, so short chunks have to share it.
pub struct Pieces {
    all: [(Place, Span); Self::MOST],
    count: usize,
    chunks: usize,
    bytes: usize,
}

impl Pieces {
    pub const MOST_CHUNKS: usize = CURSORS / 2;
    /// A receiver may add its buffer's two edges to each chunk.
    pub const MOST: usize = 3 * Self::MOST_CHUNKS;
    const ENOUGH_BYTES: usize = 256 << 10;

    pub(crate) fn new() -> Self {
        Self { all: [(Place::Private(0), Span::EMPTY); Self::MOST], count: 0, chunks: 0, bytes: 0 }
    }

    pub(crate) fn is_full(&self) -> bool {
        self.chunks == Self::MOST_CHUNKS || self.bytes >= Self::ENOUGH_BYTES
    }

    pub(crate) fn count_chunk(&mut self) {
        self.chunks += 1;
    }

    pub(crate) fn push(&mut self, place: Place, span: Span) {
        self.all[self.count] = (place, span);
        (self.count, self.bytes) = (self.count + 1, self.bytes + span.len());
    }

    pub fn as_slice(&self) -> &[(Place, Span)] {
        &self.all[..self.count]
    }
}

/// Why the kernel has not copied to or from a peer's region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The owner is revoking something, so another try may work.
    Passing,
    Lasting,
}

/// Copies between two processes' memory, with no frame in between.
///
/// A failed copy is no error: the protocol then moves the payload in frames.
pub trait Direct {
    /// The name by which the peer could reach `span`.
    fn expose(&self, span: Span) -> Option<Place>;
    /// Whether a payload that could go eagerly is better left for the peer to copy.
    fn is_better_pulled(&self, _payload: Span) -> bool {
        false
    }
    /// The part of a receive's `buffer` that the peer may write, and the name of that part's start.
    /// It gives only a part from which `evict` could shut the peer out again.
    ///
    /// # Safety
    /// The receive must own `buffer`, whose contents may be lost.
    unsafe fn admit(&mut self, buffer: Span) -> Option<(Range<usize>, Place)> {
        Some((0..buffer.len(), self.expose(buffer)?))
    }
    /// Tries to shut the peer out of a chunk that it holds under a closed chunk cursor, with no help from
    /// it. True if it can no longer change those bytes.
    ///
    /// # Safety
    /// `chunk` must be a whole chunk of what `admit` named `place`, and its receive must still own
    /// it. Its contents may be lost.
    unsafe fn evict(&mut self, _cursor: usize, _place: Place, _chunk: Span) -> bool {
        false
    }
    /// When to `evict` a peer that holds a chunk now, if it still does then.
    fn eviction_time(&self) -> Option<Instant> {
        None
    }
    /// Call before taking chunks to `write`, while holding none.
    fn prepare_write(&mut self) {}
    /// Whether copying from or to such a place is worth trying.
    fn reaches(&self, place: Place) -> bool;
    /// How much of a payload of `len` bytes to copy at a time. Both sides copy if it is less.
    fn chunk(&self, len: usize) -> usize;
    /// Copies from each piece's place into its span. False if any of them failed.
    ///
    /// # Safety
    /// The spans must be valid for writing.
    unsafe fn read(&mut self, pieces: &Pieces) -> bool;
    /// Copies from each piece's span to its place. False if any of them failed.
    ///
    /// # Safety
    /// The spans must be valid for reading, and this side must hold the chunk cursor for each place.
    unsafe fn write(&mut self, pieces: &Pieces) -> bool;
    /// The shared words for payloads that come to this side.
    fn inbound(&self) -> &Board;
    /// The shared words for payloads that leave it.
    fn outbound(&self) -> &Board;
    /// The gate to this side's regions, and that to the peer's.
    fn inbound_gate(&self) -> &Gate;
    fn outbound_gate(&self) -> &Gate;
    /// Whether the peer's barriers do not reach this process.
    fn must_fence(&self) -> bool {
        true
    }
    /// Whether the two calls below are worth trying. If so, a body stays where the link has had it
    /// written until the peer has consumed its frame.
    fn copies_regions(&self) -> bool {
        false
    }
    /// Copies into each segment from its offset past `base`, which is an address in the peer's process.
    ///
    /// # Safety
    /// The segments must be valid for writing.
    unsafe fn read_region(&mut self, _base: u64, _batch: Batch) -> Result<(), Refusal> {
        Err(Refusal::Lasting)
    }
    /// Call before the check of the gate that precedes `write_region`.
    fn prepare_region_write(&mut self) {}
    /// Copies the other way.
    ///
    /// # Safety
    /// The segments must be valid for reading, and their places lie in a region that is not revoked.
    unsafe fn write_region(&mut self, _base: u64, _batch: Batch) -> Result<(), Refusal> {
        Err(Refusal::Lasting)
    }
    /// A clock that never goes back.
    fn nanoseconds(&mut self) -> u64 {
        0
    }
    /// Whether a frame would have to wake the peer. It is only a hint.
    fn peer_sleeps(&self) -> bool {
        false
    }
    /// Wakes the peer, if it sleeps, to look at a board.
    fn nudge(&mut self);
    /// Whether the peer is known to have stopped for good, so that it writes no more.
    fn peer_is_gone(&self) -> bool;
}
