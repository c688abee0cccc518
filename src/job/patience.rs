//! Bounds the wait for the other ranks, and keeps the program's worker going meanwhile.

use std::time::{Duration, Instant};

use selvedge_core::error;

use crate::{Error, ErrorKind, Worker};

/// How often the program's worker is driven. A rank may need that before it can join in its turn.
const SLICE: Duration = Duration::from_millis(20);

pub(super) struct Patience<'a> {
    worker: &'a mut Worker,
    limit: Duration,
    start: Instant,
}

impl<'a> Patience<'a> {
    pub fn new(worker: &'a mut Worker, limit: Duration) -> Self {
        Self { worker, limit, start: Instant::now() }
    }

    /// Calls `attempt`, which may sleep for the time that it is given, until it has a result.
    /// `None` means that the time is up.
    pub fn until<T>(&mut self, mut attempt: impl FnMut(Duration) -> Option<T>) -> Option<T> {
        let mut slice = SLICE;
        loop {
            if let Some(result) = attempt(slice) {
                return Some(result);
            }
            if self.start.elapsed() >= self.limit {
                return None;
            }
            slice = if self.worker.progress() { Duration::ZERO } else { SLICE };
        }
    }

    /// False if the time is up.
    pub fn pause(&mut self, length: Duration) -> bool {
        let end = Instant::now() + length;
        self.until(|slice| {
            std::thread::sleep(slice.min(end.saturating_duration_since(Instant::now())));
            (Instant::now() >= end).then_some(())
        });
        self.start.elapsed() < self.limit
    }

    pub fn ran_out(&self, awaited: &str) -> Error {
        let text = format!(
            "gave up joining the job after {} of waiting for {awaited}; check that every rank \
             starts and calls Job::from_env, or raise SELVEDGE_JOIN_TIMEOUT",
            humantime::format_duration(self.limit)
        );
        error::new(ErrorKind::TimedOut, text)
    }
}
