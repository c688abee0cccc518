//! Chooses between plain and non-temporal stores for a run of long bodies.
//!
//! Plain ones are quicker for both ends if the two cores share a cache. If not, they wait for the reader's
//! lines, which the writer can measure. So now and then it times one body each way.

use std::sync::atomic::{Ordering::SeqCst, fence};
use std::time::Instant;

/// Two bodies in so many are timed.
const PERIOD: u8 = 64;
/// What plain stores may cost the writer beyond the others, in nanoseconds a KiB. The reader gains as much.
const TOLERANCE: u32 = 30;
/// So many comparisons in a row change the choice.
const MOST_VOTES: i8 = 2;

#[derive(Clone, Copy)]
pub struct Bypass {
    /// Shorter bodies always have plain stores.
    from: usize,
    is_measured: bool,
    count: u8,
    /// Above zero, plain stores are winning.
    votes: i8,
    non_temporal_cost: u32,
}

impl Bypass {
    pub const NEVER: Self = Self::new(usize::MAX, false);

    pub const fn new(from: usize, is_measured: bool) -> Self {
        Self { from, is_measured, count: 0, votes: 0, non_temporal_cost: 0 }
    }

    #[inline(always)]
    pub fn applies_to(&self, len: usize) -> bool {
        len >= self.from
    }

    /// Has `copy` write `len` bytes, with non-temporal stores if it is given true.
    #[inline(never)]
    pub fn copy<T>(&mut self, len: usize, copy: impl FnOnce(bool) -> T) -> T {
        self.count = (self.count + 1) % PERIOD;
        // Without the fence, stores that are still buffered would count towards the wrong body.
        let now = || (fence(SeqCst), Instant::now()).1;
        let start = (self.is_measured && self.count < 2).then(now);
        let is_plain = if start.is_some() { self.count == 1 } else { self.votes > 0 };
        let copied = copy(!is_plain);
        if let Some(start) = start {
            self.note(is_plain, ((now() - start).as_nanos() as usize * 1024 / len.max(1)) as u32);
        }
        copied
    }

    fn note(&mut self, is_plain: bool, cost: u32) {
        if is_plain {
            let vote =
                if cost.saturating_sub(self.non_temporal_cost) <= TOLERANCE { 1 } else { -1 };
            self.votes = (self.votes + vote).clamp(1 - MOST_VOTES, MOST_VOTES);
        } else {
            self.non_temporal_cost = cost;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_choice_follows_the_cost_of_plain_stores_and_not_one_stray_figure() {
        let mut bypass = Bypass::new(0, true);
        let is_plain = |cost| {
            bypass.note(false, 40);
            bypass.note(true, cost);
            bypass.votes > 0
        };
        let choices = [45, 45, 900, 45, 170, 170, 170, 45, 170].map(is_plain);
        assert_eq!(choices, [true, true, true, true, true, false, false, false, false]);
    }
}
