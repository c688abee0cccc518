//! Whether to yield the core before sleeping.
//!
//! Where processes outnumber cores, the one that is waited for is often ready to run, and yielding
//! to it costs a fraction of a sleep and a wake-up. But a thread that computes keeps the core for a
//! whole time slice, which a wake-up would have cut short. So yielding is given a rest once
//! its failures have cost more than its successes saved.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use crate::polling::spin::USUAL;

/// A wait yields this often, or for as long as it would have polled if that is more.
pub(crate) const YIELDS: u8 = 24;
/// Less than a time slice, and more than a turn for each of a crowd of waiting processes.
const SLOW: Duration = Duration::from_micros(600);
/// More than a yield takes if no other thread runs.
const SWITCH: Duration = Duration::from_micros(2);
/// About what a sleep and a wake-up take, on a crowded core.
const WORTH: Duration = Duration::from_micros(20);
const MOST_SAVED: Duration = Duration::from_millis(20);
const LONGEST_REST: u16 = 1 << 14;
/// After this many waits that yielding has served, it is asked whether any other thread ran.
const REVIEW_EVERY: u8 = 64;

pub(crate) struct YieldPolicy {
    /// Sleeps until the next yield, and how many the last rest had.
    rest: u16,
    last_rest: u16,
    saved: Duration,
    served: u8,
    switches: libc::c_long,
}

impl YieldPolicy {
    pub const NEW: Self =
        Self { rest: 0, last_rest: 0, saved: Duration::ZERO, served: 0, switches: 0 };

    pub fn is_resting(&self) -> bool {
        self.rest > 0
    }

    pub fn yielded_for(&mut self, time: Duration) {
        if time > SLOW {
            self.fail(time, 8);
        }
    }

    pub fn slept(&mut self, after_yielding: bool) {
        match self.rest.checked_sub(1) {
            Some(left) => self.rest = left,
            None if after_yielding => self.fail(USUAL, 2),
            None => {}
        }
    }

    fn fail(&mut self, cost: Duration, growth: u16) {
        self.saved = self.saved.saturating_sub(cost);
        if !self.saved.is_zero() {
            return;
        }
        self.last_rest = self.last_rest.max(1).saturating_mul(growth).min(LONGEST_REST);
        self.rest = self.last_rest;
    }

    /// Yielding has brought work. True if the core has had no other taker, so that polling would do.
    pub fn served(&mut self, switches: impl FnOnce() -> libc::c_long) -> bool {
        self.saved = (self.saved + WORTH).min(MOST_SAVED);
        self.served = (self.served + 1) % REVIEW_EVERY;
        if self.served > 0 {
            return false;
        }
        self.last_rest /= 2;
        let before = std::mem::replace(&mut self.switches, switches());
        self.switches - before < (REVIEW_EVERY / 4).into()
    }
}

thread_local! {
    /// For threads that poll a worker which is not theirs alone.
    static POLICY: RefCell<YieldPolicy> = const { RefCell::new(YieldPolicy::NEW) };
    static IS_CONTENDED: Cell<bool> = const { Cell::new(false) };
}

/// For a thread that has polled in vain: what it waits for may be waiting for its CPU. Gives the time
/// that went to other threads, or `None` while yielding is given a rest.
pub(crate) fn give_way() -> Option<Duration> {
    IS_CONTENDED.set(false);
    POLICY.with_borrow_mut(|policy| {
        if policy.is_resting() {
            policy.slept(false);
            return None;
        }
        let start = Instant::now();
        std::thread::yield_now();
        let took = start.elapsed();
        policy.yielded_for(took);
        if (SWITCH..SLOW).contains(&took) {
            policy.served(|| 0);
            IS_CONTENDED.set(true);
        }
        Some(took.saturating_sub(SWITCH))
    })
}

/// Whether another thread had a short turn at the last `give_way`, and so is likely to want the next.
#[inline]
pub(crate) fn is_contended() -> bool {
    IS_CONTENDED.get()
}

/// How often this thread has lost its core while it could run.
pub(crate) fn involuntary_switches() -> libc::c_long {
    // SAFETY: zeros are a valid `rusage`, and the call writes one.
    unsafe {
        let mut usage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_THREAD, &mut usage);
        usage.ru_nivcsw
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The waits that yield, out of 100,000 that all end in sleep.
    fn yielding_waits(each: Duration) -> usize {
        let mut yield_policy = YieldPolicy::NEW;
        let wait = |_: &u32| {
            let yields = !yield_policy.is_resting();
            if yields {
                yield_policy.yielded_for(each);
            }
            yield_policy.slept(yields);
            yields
        };
        (0..100_000).filter(wait).count()
    }

    #[test]
    fn yielding_that_is_slow_or_in_vain_becomes_rare() {
        assert_eq!(yielding_waits(Duration::from_micros(1)), 19);
        assert_eq!(yielding_waits(Duration::from_millis(3)), 10);
    }

    #[test]
    fn many_successes_excuse_a_few_slow_yields() {
        let mut yield_policy = YieldPolicy::NEW;
        (0..100_000).for_each(|switches| _ = yield_policy.served(|| switches));
        let slow_yields = (1..).find(|_| {
            yield_policy.yielded_for(Duration::from_millis(3));
            yield_policy.is_resting()
        });
        assert_eq!(slow_yields, Some(7));
    }

    #[test]
    fn a_worker_goes_back_to_polling_once_its_core_is_its_own() {
        let mut yield_policy = YieldPolicy::NEW;
        assert!((1..=640).all(|switches| !yield_policy.served(|| switches)));
        assert_eq!((0..64).position(|_| yield_policy.served(|| 642)), Some(63));
    }
}
