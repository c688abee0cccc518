//! Decides which side carries out each put that lies in a shared ring.
//!
//! A put to the program's own memory is fastest as a frame, if its target is being driven. If not, the
//! initiator takes the frame over, and has the kernel write its bytes. One shared word counts the frames
//! that have taken effect, and is a lock for the side that is working on the next.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

const INITIATOR: u64 = 1;
const TARGET: u64 = 2;
/// The initiator wants a nudge when the target lets go.
const AWAITED: u64 = 4;
const COUNT_SHIFT: u32 = 3;

#[repr(C, align(128))]
#[derive(Default)]
pub(crate) struct Claims {
    word: AtomicU64,
    /// How many of the frames the target has read.
    passed: AtomicU64,
}

/// The initiator's try for the lock.
pub(crate) enum Takeover {
    Locked,
    /// The target is at work, and will nudge.
    Busy,
    /// The count is not the one that was named.
    Moved,
}

impl Claims {
    pub const fn new() -> Self {
        Self { word: AtomicU64::new(0), passed: AtomicU64::new(0) }
    }

    /// How many frames have taken effect.
    pub(crate) fn done(&self) -> u64 {
        self.word.load(Acquire) >> COUNT_SHIFT
    }

    pub(crate) fn passed(&self) -> u64 {
        self.passed.load(Relaxed)
    }

    pub(crate) fn take_over(&self, done: u64) -> Takeover {
        let claim = |word| match word & TARGET {
            0 => (word == done << COUNT_SHIFT).then_some(word | INITIATOR),
            _ => Some(word | AWAITED),
        };
        match self.word.fetch_update(AcqRel, Acquire, claim) {
            Ok(word) if word & TARGET == 0 => Takeover::Locked,
            Ok(_) => Takeover::Busy,
            Err(_) => Takeover::Moved,
        }
    }

    pub(crate) fn hand_back(&self, done: u64) {
        self.word.store(done << COUNT_SHIFT, Release);
    }
}

/// What the target does with the next such frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Turn {
    Perform,
    /// The initiator has done it.
    Skip,
    /// The initiator is doing it, and will nudge.
    Wait,
}

/// The target's side. It keeps the lock for a run of frames.
#[derive(Default)]
pub(crate) struct Claimant {
    read: u64,
    pub has_lock: bool,
}

impl Claimant {
    /// A lock that is left by a peer which `is_gone` does not count.
    #[inline]
    pub fn turn(&mut self, claims: &Claims, is_gone: impl Fn() -> bool) -> Turn {
        while !self.has_lock {
            let word = claims.word.load(Acquire);
            if word >> COUNT_SHIFT > self.read {
                self.read += 1;
                claims.passed.store(self.read, Relaxed);
                return Turn::Skip;
            }
            if word & INITIATOR != 0 && !is_gone() {
                return Turn::Wait;
            }
            self.has_lock =
                claims.word.compare_exchange(word, word | TARGET, AcqRel, Acquire).is_ok();
        }
        self.read += 1;
        Turn::Perform
    }

    /// Says whether the initiator wants a nudge.
    pub fn let_go(&mut self, claims: &Claims) -> bool {
        self.has_lock = false;
        claims.passed.store(self.read, Relaxed);
        claims.word.swap(self.read << COUNT_SHIFT, AcqRel) & AWAITED != 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_frame_is_carried_out_by_one_side_and_in_order() {
        let (claims, mut target) = (Claims::new(), Claimant::default());
        assert_eq!(target.turn(&claims, || false), Turn::Perform);
        assert!(matches!(claims.take_over(0), Takeover::Busy));
        assert!(target.let_go(&claims));
        assert!(matches!(claims.take_over(0), Takeover::Moved));
        assert!(matches!(claims.take_over(1), Takeover::Locked));
        assert_eq!(target.turn(&claims, || false), Turn::Wait);
        claims.hand_back(3);
        assert!(matches!(claims.take_over(3), Takeover::Locked));
        let turns = [(); 3].map(|()| target.turn(&claims, || false));
        assert_eq!((turns, claims.passed()), ([Turn::Skip, Turn::Skip, Turn::Wait], 3));
        assert_eq!(target.turn(&claims, || true), Turn::Perform);
        assert!(!target.let_go(&claims) && claims.done() == 4);
    }
}
