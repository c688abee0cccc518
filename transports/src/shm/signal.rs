//! The word in which one side of a link tells the other when it needs waking.
//!
//! A side that is about to stop polling sets its flags, makes a barrier, and looks once more.
//! The other side publishes, and then reads the flags. It needs a fence in between only while
//! `FENCE` is set: otherwise the barrier is a `membarrier`, which fences for it.

use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};

use crate::atomics::{AtomicU32, compiler_fence, fence};

/// Fence before reading this word, so that this side can sleep without a `membarrier`.
const FENCE: u32 = 1;
/// Wake this side for a new frame, or a change on a board.
pub(super) const FRAMES: u32 = 2;
/// Wake this side when its ring has more room.
pub(super) const ROOM: u32 = 4;

#[repr(transparent)]
pub(super) struct Wants(AtomicU32);

pub(super) static ALWAYS_SET: Wants = Wants(AtomicU32::new(FENCE));

impl Wants {
    /// Asks to be woken for `reasons`. True if the peer may not be fencing yet.
    /// The release publishes this side's bit on its doorbell.
    pub fn arm(&self, reasons: u32) -> bool {
        self.0.swap(FENCE | reasons, Release) & FENCE == 0
    }

    /// Says that this side polls, and whether the peer has to fence all the same.
    pub fn disarm(&self, fence: bool) {
        self.0.store(if fence { FENCE } else { 0 }, Relaxed);
    }

    /// For the other side, after publishing: whether it has to call `claim`.
    #[inline(always)]
    pub fn is_set(&self) -> bool {
        compiler_fence(SeqCst);
        self.0.load(Relaxed) != 0
    }

    pub fn has(&self, reason: u32) -> bool {
        self.0.load(Relaxed) & reason != 0
    }

    /// Whether the caller now has the job of waking this side for `reason`.
    pub fn claim(&self, reason: u32) -> bool {
        fence(SeqCst);
        self.0.load(Relaxed) & reason != 0 && self.0.fetch_and(FENCE, SeqCst) & !FENCE != 0
    }
}
