//! What the protocol needs from a reliable, ordered link to one peer.

use std::ops::Range;
use std::time::Instant;

use crate::board::{Board, CURSORS};
use crate::frame::{Header, flag};
use crate::gate::Gate;
use crate::memory::{Body, Span};
use crate::remote::{Rdma, Remote};
use crate::segments::{Batch, Gathered};

/// A body up to this long is copied off its link before it is served, so that a link can put the
/// answer in its place.
pub const SHORT_BODY: usize = 104;

/// Stands for all of a link's lenders.
pub const EVERY_LENDER: u64 = u64::MAX - 1;

/// Sizes that suit a link. Every link carries a body of [`MAX_TRY_SEND`](crate::MAX_TRY_SEND).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Limits {
    /// The longest payload that travels with its header.
    pub eager_max: usize,
    /// The longest piece of a rendezvous payload in one frame. It may change as lanes come and go.
    pub chunk: usize,
}

impl Limits {
    /// How much a long transfer sends before the others to the same peer get their turn.
    pub(crate) fn turn(&self) -> usize {
        (16 * self.chunk).min(1 << 20)
    }

    /// The longest body of a frame that needs no credit.
    pub(crate) fn longest_frame(&self) -> usize {
        self.eager_max.max(crate::MAX_TRY_SEND)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Put {
    /// The ring, the kernel or the adapter holds the frame.
    Sent,
    /// The link holds the frame, or the peer's host has no room for it yet, until a
    /// [`Link::flush`] returns true.
    Held,
    /// The link did not take the frame.
    Full,
}

#[derive(Clone, Copy, Debug)]
pub enum Incoming {
    Nothing,
    /// A whole frame. The body stays valid until `consume`, though a peer may be changing it.
    /// A link may cut a data frame into several.
    Frame(Header, Span),
    /// A data frame whose body [`Link::read_bulk`] can put straight where it belongs.
    Bulk(Header),
    /// Nothing more will come. [`Link::cause`] says why.
    Ended,
}

/// Whether a frame that [`Link::take_while`] shows is consumed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Take {
    No,
    Yes,
    /// Yes, and no other is wanted.
    Last,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Glance {
    Nothing,
    /// `peek` has a frame, or the link's end, with no need to `poll`.
    Frame,
    /// The same, and the link has seen that it is one for the layer above.
    Raised,
    Unknown,
}

/// # Safety
/// A body from `peek` or `take_while` must be valid for reading, and as long as its header says.
/// `has_steady_frames` must be true to its word.
pub unsafe trait Link {
    fn limits(&self) -> Limits;

    /// Reserves room for a frame and has `body` written there. The link fills in the length.
    /// With `batch`, it may hold the frame back to send several at once.
    fn put(&mut self, header: Header, body: impl Body, batch: bool) -> Put;

    /// Whether a put of any length would be taken now.
    fn has_room(&mut self) -> bool;

    /// The longest body, up to `most`, that would reach the peer's host without its program's help.
    /// A link refuses a short frame that would not, so this matters only for long ones.
    fn frame_room(&mut self, most: usize) -> usize {
        most
    }

    /// Whether a frame that has been sent is with the peer already, so that nothing can lose it.
    fn is_shared_memory(&self) -> bool {
        false
    }

    /// The time, if the link has a clock. It is asked only as a wait for credit begins or ends.
    fn now(&self) -> Option<Instant> {
        None
    }

    /// Like `put`, but the link may keep reading `body` instead of copying it.
    ///
    /// # Safety
    /// `body` must stay valid and unchanged until `reclaim` is called for `lender`.
    unsafe fn lend(&mut self, header: Header, body: Span, _lender: u64) -> Put {
        // SAFETY: the caller keeps the bytes valid for longer than this call.
        self.put(header, unsafe { body.as_slice() }, true)
    }

    /// The same for a body in segments. With `may_change`, others may be writing them.
    ///
    /// # Safety
    /// The segments' bytes must stay valid until `reclaim` is called for `lender`.
    unsafe fn lend_batch(
        &mut self,
        header: Header,
        body: Batch,
        _lender: u64,
        _may_change: bool,
    ) -> Put {
        // SAFETY: the caller keeps the bytes valid for longer than this call.
        self.put(header, unsafe { Gathered::new(body) }, true)
    }

    /// Ends a lender's loans, by copying what the link still needs of them.
    fn reclaim(&mut self, _lender: u64) {}

    /// The same, where the link may also be polled, to find that it needs less.
    fn settle(&mut self, lender: u64) {
        self.reclaim(lender);
    }

    /// From this length it is cheaper to lend a body than to put it.
    fn lends_from(&self) -> usize {
        usize::MAX
    }

    /// Sends what is held, and says whether all of it is gone.
    fn flush(&mut self) -> bool {
        true
    }

    /// Whether what it has sent would arrive even if it were dropped now. If not, it reports when it would.
    fn may_be_dropped(&mut self) -> bool {
        true
    }

    /// Does whatever `peek` needs done first, and says whether any bytes came.
    fn poll(&mut self) -> bool {
        false
    }

    /// The oldest frame that is not yet consumed. It makes no system call.
    fn peek(&mut self) -> Incoming;

    /// Drops the frame that `peek` gave.
    fn consume(&mut self, header: Header);

    /// Shows `take` one whole frame after another, and consumes each that it takes. It may stop
    /// early, and does after about `most`.
    #[inline(always)]
    fn take_while(&mut self, most: usize, mut take: impl FnMut(Header, Span) -> Take) {
        for _ in 0..most {
            let Incoming::Frame(header, body) = self.peek() else { return };
            match take(header, body) {
                Take::No => return,
                Take::Yes => self.consume(header),
                Take::Last => return self.consume(header),
            }
        }
    }

    /// Shows `see` the headers of frames that wait, each at most once, if that is cheap. They may be
    /// torn or false, so they are good only for prefetching.
    fn foresee(&mut self, _see: impl FnMut(Header)) {}

    /// Whether the body that `peek` gave stays as it is until `consume`, whatever is sent meanwhile.
    fn has_steady_frames(&self) -> bool {
        false
    }

    /// A look that costs next to nothing, and is all that an idle link gets.
    #[inline(always)]
    fn glance(&mut self) -> Glance {
        Glance::Unknown
    }

    /// Reads on in the bulk frame that `peek` gave, into `places`, and gives the count. With none, or
    /// if that is cheaper, the link has the bytes come as frames. `None` if nothing has happened.
    ///
    /// # Safety
    /// The places must be valid for writing during the call.
    unsafe fn read_bulk(&mut self, _places: Option<Batch>) -> Option<usize> {
        None
    }

    /// Why the link ended, as a phrase.
    fn cause(&self) -> String;

    /// Direct access to the peer's memory, where the link has it.
    fn direct(&mut self) -> Option<&mut dyn Direct> {
        None
    }

    /// Whether the peer's regions may be mapped, so that a store could overtake a frame.
    fn may_map(&mut self) -> bool {
        self.direct().is_some()
    }

    /// RDMA reads, where the link has them. No link has both.
    fn remote(&mut self) -> Option<&mut dyn Remote> {
        None
    }

    /// RDMA to the peer's regions. A link that has it has `remote` too.
    fn rdma(&mut self) -> Option<&mut dyn Rdma> {
        None
    }
}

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
