//! Chooses between plain and non-temporal stores for a run of long bodies.
//!
//! A plain store waits for the reader's line, and a non-temporal one has the reader wait for memory.

use crate::trial::Trials;

#[derive(Clone, Copy)]
pub struct Bypass {
    /// Shorter bodies always have plain stores.
    from: usize,
    /// With none, longer ones never do.
    trials: Option<Trials>,
}

impl Bypass {
    pub const NEVER: Self = Self::new(usize::MAX, false);

    pub const fn new(from: usize, is_measured: bool) -> Self {
        Self { from, trials: if is_measured { Some(Trials::NEW) } else { None } }
    }

    #[inline(always)]
    pub fn applies_to(&self, len: usize) -> bool {
        len >= self.from
    }

    /// Has `copy` write `len` bytes, with non-temporal stores if it is given true.
    #[inline(never)]
    pub fn copy<T>(&mut self, len: usize, copy: impl FnOnce(bool) -> T) -> T {
        copy(self.trials.as_mut().is_none_or(|trials| trials.choose_for(len)))
    }
}
