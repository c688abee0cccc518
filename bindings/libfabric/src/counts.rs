//! A counter's two counts, which workers and regions add to.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

#[derive(Default)]
pub struct Counts {
    pub successes: Count,
    pub errors: Count,
}

impl Counts {
    #[inline]
    pub fn of(&self, succeeded: bool) -> &Count {
        if succeeded { &self.successes } else { &self.errors }
    }

    #[inline]
    pub fn add(&self, succeeded: bool, count: u64) {
        self.of(succeeded).value.fetch_add(count, AcqRel);
    }
}

#[derive(Default)]
pub struct Count {
    value: AtomicU64,
    /// What the program last read.
    seen: AtomicU64,
}

impl Count {
    pub fn read(&self) -> u64 {
        let value = self.value.load(Acquire);
        self.seen.store(value, Relaxed);
        value
    }

    pub fn set(&self, value: u64) {
        self.value.store(value, Release);
    }

    pub fn last_read(&self) -> u64 {
        self.seen.load(Relaxed)
    }

    pub fn has_news(&self) -> bool {
        self.seen.load(Relaxed) != self.read()
    }
}
