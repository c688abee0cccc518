//! One more slot, of two lines, which the two sides of a link take turns to write.
//!
//! A ring's slot makes two journeys between the cores: the producer takes it from the consumer that
//! polls it, and the consumer takes it back. An answer that is written over its question makes only
//! the second. A frame here stands for its ring's next slot, which stays blank, and so it keeps its
//! place in the order.

use std::sync::atomic::Ordering::Acquire;

use selvedge_core::caches::prefetch_for_write;
use selvedge_core::frame::{HEADER_LEN, Header};
use selvedge_core::link::SHORT_BODY;

use super::{INLINE, LAP, SLOT, header_at, stamp_of};

/// The longest body that it holds. More lines would be no quicker than the area.
pub(super) const REPLY_INLINE: usize = ReplySlot::LEN - HEADER_LEN;
const _: () = assert!(REPLY_INLINE == SHORT_BODY);
/// The dialler's stamp. The acceptor's is the next.
const STAMP: u64 = 2;

/// Invariant: `slot` starts `LEN` valid and aligned bytes for as long as this lives.
pub(in crate::shm) struct ReplySlot {
    pub(super) slot: *mut u8,
    /// This side's stamp, in its place in a header.
    pub(super) stamp: u64,
    /// The last frame in it was the peer's, and has been consumed.
    pub(super) is_our_turn: bool,
}

impl ReplySlot {
    pub const LEN: usize = 2 * SLOT;

    /// `side` is 0 for the dialler, and 1 for the acceptor.
    ///
    /// # Safety
    /// The caller must keep the type's invariant.
    pub unsafe fn new(slot: *mut u8, side: usize) -> Self {
        Self { slot, stamp: (STAMP + side as u64) << 56, is_our_turn: side == 0 }
    }

    /// Gives up the first turn, so that neither side ever has one.
    pub fn forgo(&mut self) {
        self.is_our_turn = false;
    }

    #[inline(always)]
    pub(super) fn carried(header: Header) -> bool {
        stamp_of(header.words()[0]) & LAP == 0
    }

    /// The first word of the peer's frame, if one waits.
    #[inline(always)]
    pub(super) fn arrival(&self) -> Option<u64> {
        if self.is_our_turn {
            return None;
        }
        // SAFETY: the type's invariant.
        let first = unsafe { header_at(self.slot) }[0].load(Acquire);
        (stamp_of(first ^ self.stamp) == 1).then_some(first)
    }

    /// Starts to take the lines of the frame with this first word, for an answer like it.
    #[inline(always)]
    pub fn expect_to_put(&self, first: u64) {
        prefetch_for_write(self.slot);
        if Header::from_words([first, 0, 0]).body_len() > INLINE {
            prefetch_for_write(self.slot.wrapping_add(SLOT));
        }
    }
}
