//! A count of calls that a fork sets to zero in the child.

use std::cell::Cell;
use std::convert::Infallible;
use std::ptr::NonNull;

use super::{Holding, Parental};

/// It is written at every call, so no other thread's data may share its lines.
#[repr(C, align(128))]
struct Word(Cell<u32>);

/// Invariant: it is a leaked box, which only this value and a newborn child's handler use.
struct Owned(NonNull<Word>);

// SAFETY: the word goes with its one owner.
unsafe impl Send for Owned {}

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: the type's invariant.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

/// Sends one call in so many down a slow path, and in a forked child the very next one. A fast
/// path that tests it therefore needs no test of its [`Birth`](super::Birth).
pub struct Countdown(Parental<Owned>);

impl Default for Countdown {
    fn default() -> Self {
        let word = Owned(Box::leak(Box::new(Word(Cell::new(0)))).into());
        let list = |word: &Owned| vec![Holding::Count(word.0.as_ptr().expose_provenance())];
        // SAFETY: the value owns the word.
        let Ok(word) = unsafe { Parental::holding(|| Ok::<_, Infallible>(word), list) };
        Self(word)
    }
}

impl Countdown {
    #[inline(always)]
    fn left(&self) -> &Cell<u32> {
        // SAFETY: the invariant of `Owned`.
        unsafe { &self.0.0.as_ref().0 }
    }

    /// Counts a call. After it has given true, it needs a `set`.
    #[inline(always)]
    pub fn has_run_out(&self) -> bool {
        let (left, has_run_out) = self.left().get().overflowing_sub(1);
        self.left().set(left);
        has_run_out
    }

    /// Lets that many calls pass.
    pub fn set(&self, calls: u32) {
        self.left().set(calls);
    }
}
