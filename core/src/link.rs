//! What the protocol needs from a reliable, ordered link to one peer.

use std::time::Instant;

use crate::body::Body;
use crate::direct::Direct;
use crate::frame::Header;
use crate::memory::Span;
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
    /// The longest payload that is eager whatever its memory. A longer one may be better pulled.
    pub(crate) fn always_eager(&self) -> usize {
        self.eager_max.min(self.chunk)
    }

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
