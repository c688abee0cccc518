//! One more slot, which the two sides of a link take turns to write.
//!
//! A ring's slot makes two journeys between the cores: the producer takes it from the consumer that
//! polls it, and the consumer takes it back. An answer that is written over its question makes only
//! the second. A frame here stands for its ring's next slot, which stays blank, and so it keeps its
//! place in the order.

use std::sync::atomic::Ordering::Acquire;

use selvedge_core::caches::prefetch_for_write;
use selvedge_core::frame::Header;

use super::{LAP, header_at, stamp_of};

/// The dialler's stamp. The acceptor's is the next.
const STAMP: u8 = 2;

/// Invariant: `slot` is valid and aligned for as long as this lives.
pub(in crate::shm) struct ReplySlot {
    pub(super) slot: *mut u8,
    pub(super) stamp: u8,
    /// The last frame in it was the peer's, and has been consumed.
    pub(super) is_our_turn: bool,
}

impl ReplySlot {
    /// `side` is 0 for the dialler, and 1 for the acceptor.
    ///
    /// # Safety
    /// The caller must keep the type's invariant.
    pub unsafe fn new(slot: *mut u8, side: usize) -> Self {
        Self { slot, stamp: STAMP + side as u8, is_our_turn: side == 0 }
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
        (stamp_of(first) == self.stamp ^ 1).then_some(first)
    }

    /// Starts to take the line, on processors where reading it has not.
    #[inline(always)]
    pub fn expect_to_put(&self) {
        prefetch_for_write(self.slot);
    }
}
