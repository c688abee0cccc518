//! Bounds the wait for the other ranks, and keeps the program's worker going meanwhile.

use std::time::{Duration, Instant};

use selvedge_core::error;

use crate::{Error, ErrorKind};

/// How often the program's worker is driven. A rank may need that before it can join in its turn.
const SLICE: Duration = Duration::from_millis(20);

/// What the program's side says between two slices of a wait.
pub(crate) enum Meanwhile {
    Idle,
    /// Its worker had work, and may have more.
    Busy,
    GiveUp,
}

pub(crate) struct Patience<'a> {
    meanwhile: &'a mut dyn FnMut() -> Meanwhile,
    limit: Duration,
    start: Instant,
    has_given_up: bool,
}

impl<'a> Patience<'a> {
    pub fn new(meanwhile: &'a mut dyn FnMut() -> Meanwhile, limit: Duration) -> Self {
        Self { meanwhile, limit, start: Instant::now(), has_given_up: false }
    }

    fn has_run_out(&self) -> bool {
        self.has_given_up || self.start.elapsed() >= self.limit
    }

    /// Calls `attempt`, which may sleep for the time that it is given, until it has a result.
    /// `None` means that the time is up.
    pub fn until<T>(&mut self, mut attempt: impl FnMut(Duration) -> Option<T>) -> Option<T> {
        let mut slice = SLICE;
        loop {
            if let Some(result) = attempt(slice) {
                return Some(result);
            }
            if self.has_run_out() {
                return None;
            }
            let meanwhile = (self.meanwhile)();
            self.has_given_up = matches!(meanwhile, Meanwhile::GiveUp);
            slice = if matches!(meanwhile, Meanwhile::Idle) { SLICE } else { Duration::ZERO };
        }
    }

    /// False if the time is up.
    pub fn pause(&mut self, length: Duration) -> bool {
        let end = Instant::now() + length;
        self.until(|slice| {
            std::thread::sleep(slice.min(end.saturating_duration_since(Instant::now())));
            (Instant::now() >= end).then_some(())
        });
        !self.has_run_out()
    }

    pub fn ran_out(&self, awaited: &str) -> Error {
        if self.has_given_up {
            let text = format!("joining the job was cancelled while it waited for {awaited}");
            return error::new(ErrorKind::Cancelled, text);
        }
        let text = format!(
            "gave up joining the job after {} of waiting for {awaited}; check that every rank \
             starts and calls Job::from_env, or raise SELVEDGE_JOIN_TIMEOUT",
            humantime::format_duration(self.limit)
        );
        error::new(ErrorKind::TimedOut, text)
    }
}
