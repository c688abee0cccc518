//! When a program that polls gives up its processor.
//!
//! Programs poll without end. With more of them than cores, each would use up its time slice while
//! the one that it waits for cannot run.

use std::cell::Cell;
use std::time::{Duration, Instant};

const MOST_POLLS: u32 = 1024;
const FEWEST_POLLS: u32 = 8;
/// A yield that took longer let another thread run.
const LONE_YIELD: Duration = Duration::from_micros(5);

thread_local! {
    /// Open MPI polls a second endpoint that is mostly idle, which says nothing about its thread.
    static HAS_WORKED: Cell<bool> = const { Cell::new(false) };
}

pub struct YieldPolicy {
    polls: u32,
    limit: u32,
    /// The last poll did work.
    has_worked: bool,
}

impl YieldPolicy {
    pub const NEW: Self = Self { polls: 0, limit: MOST_POLLS, has_worked: false };

    #[inline(always)]
    pub fn should_yield(&mut self, worked: bool) -> bool {
        self.polls += 1;
        // It is noted a poll late, since a thread's variable takes a call, and the program wants its news.
        if std::mem::replace(&mut self.has_worked, worked) {
            HAS_WORKED.set(true);
        }
        if worked || (self.polls >= self.limit && HAS_WORKED.take()) {
            self.polls = 0;
        }
        self.polls >= self.limit
    }

    /// The next comes soon if the processor was wanted.
    pub fn note_yield(&mut self, began: Instant) {
        let was_wanted = began.elapsed() > LONE_YIELD;
        self.limit = if was_wanted { FEWEST_POLLS } else { MOST_POLLS.min(4 * self.limit) };
        self.polls = 0;
    }
}
