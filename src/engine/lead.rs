//! Whether a waiter polls the worker in its driver's place, as in the leader/followers pattern.
//!
//! Only a lone waiter leads: with several, the driver serves them better, in batches. A task that
//! leads holds up its thread's other tasks, and what it waits for may depend on those. So each lead
//! that fails doubles the run of lone waits that earns the next. A thread holds up nobody, and
//! leads whenever the driver would poll.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicUsize};
use std::task::Waker;

use crate::parking::names_a_thread;

const FIRST_RUN: u32 = 2;
const MOST_FAILURES: u32 = 12;
/// So many leads in a row that succeed make up for all failures.
const REDEEMING: u32 = 64;

/// Who may lead.
#[derive(Clone, Copy)]
pub(super) enum OpenTo {
    Nobody,
    Threads,
    All,
}

/// Every word is a hint, and no result depends on one.
#[derive(Default)]
#[repr(align(64))]
pub(super) struct Lead {
    open: AtomicU8,
    last_waiter: AtomicUsize,
    /// That waiter's waits in a row.
    run: AtomicU32,
    failures: AtomicU32,
    /// A leader has found the worker locked.
    has_knocked: AtomicBool,
}

impl Lead {
    /// Counts a wait, and says whether its waiter is to lead. One task's futures count as one.
    #[inline]
    pub fn bid(&self, waiter: &Waker) -> bool {
        let name = waiter.data().addr();
        if self.last_waiter.load(Relaxed) != name {
            self.last_waiter.store(name, Relaxed);
            self.run.store(0, Relaxed);
            return false;
        }
        let run = self.run.load(Relaxed).saturating_add(1);
        self.run.store(run, Relaxed);
        if run == self.run_needed() + REDEEMING {
            self.failures.store(0, Relaxed);
        }
        self.is_held()
    }

    /// The same for the waiter that leads already. Any other's wait is not counted.
    #[inline]
    pub fn renew(&self, waiter: &Waker) -> bool {
        self.is_held_by(waiter) && self.bid(waiter)
    }

    #[inline]
    pub fn is_held_by(&self, waiter: &Waker) -> bool {
        self.last_waiter.load(Relaxed) == waiter.data().addr() && self.is_held()
    }

    #[inline]
    fn run_needed(&self) -> u32 {
        FIRST_RUN << self.failures.load(Relaxed)
    }

    /// Whether the last waiter is entitled to lead.
    #[inline]
    pub fn is_held(&self) -> bool {
        let least = if self.is_a_threads() { OpenTo::Threads } else { OpenTo::All };
        self.open.load(Relaxed) >= least as u8 && self.run.load(Relaxed) >= self.run_needed()
    }

    /// Whether the last waiter is a thread, and not a task.
    #[inline]
    pub fn is_a_threads(&self) -> bool {
        names_a_thread(self.last_waiter.load(Relaxed))
    }

    pub fn fail(&self) {
        self.run.store(0, Relaxed);
        self.failures.store((self.failures.load(Relaxed) + 1).min(MOST_FAILURES), Relaxed);
    }

    #[inline]
    pub fn is_open_to_all(&self) -> bool {
        self.open.load(Relaxed) == OpenTo::All as u8
    }

    #[inline]
    pub fn set_open(&self, open: OpenTo) {
        if self.open.load(Relaxed) != open as u8 {
            self.open.store(open as u8, Relaxed);
        }
    }

    pub fn knock(&self) {
        self.has_knocked.store(true, Relaxed);
    }

    #[inline]
    pub fn take_knock(&self) -> bool {
        self.has_knocked.load(Relaxed) && self.has_knocked.swap(false, Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::task::Wake;

    use super::*;

    struct Task;

    impl Wake for Task {
        fn wake(self: Arc<Self>) {}
    }

    /// How many of 100,000 waits lead, if the tasks take turns and every `failing`th lead fails.
    fn leads(tasks: usize, failing: usize) -> usize {
        let (lead, mut count) = (Lead::default(), 0);
        let tasks: Vec<Waker> = (0..tasks).map(|_| Arc::new(Task).into()).collect();
        lead.set_open(OpenTo::All);
        for task in tasks.iter().cycle().take(100_000) {
            if lead.bid(task) {
                count += 1;
                if count % failing == 0 {
                    lead.fail();
                }
            }
        }
        count
    }

    #[test]
    fn only_a_lone_waiter_leads_and_only_while_that_succeeds() {
        assert_eq!(leads(2, usize::MAX), 0);
        assert!(leads(1, 100) > 96_000);
        assert!(leads(1, 2) < 50);
    }
}
