//! Keeps a consumer from treading on the heels of a fast producer.
//!
//! A consumer that polls the very line that is about to be written takes it, and through the
//! hardware's prefetching those after it, from the producer, which then waits for each. So once
//! it has caught up with a stream, it stays away for a moment and comes back to a batch.

use std::time::{Duration, Instant};

/// Frames in a row, with hardly an empty poll between them, that make a stream.
const STREAM: u32 = 32;
/// A stream has ended after this many empty polls.
const LULL: u32 = 2;
const PAUSE: Duration = Duration::from_nanos(1500);

#[derive(Default)]
pub(super) struct Pace {
    run: u32,
    empty_polls: u32,
    sent: usize,
    away_until: Option<Instant>,
}

impl Pace {
    #[inline(always)]
    pub fn is_streaming(&self) -> bool {
        self.run >= STREAM
    }

    /// Forgets any stream, since the worker is about to stop polling.
    #[inline(always)]
    pub fn reset(&mut self) {
        self.run = 0;
    }

    #[inline(always)]
    pub fn took(&mut self, frames: usize) {
        (self.run, self.empty_polls) = ((self.run + frames as u32).min(STREAM), 0);
    }

    /// The consumer has read all that there was. If this side has sent since the last time, as
    /// `sent` shows, the peer's next frame may be an answer, and is not kept waiting.
    #[inline(never)]
    pub fn caught_up(&mut self, sent: usize) {
        if std::mem::replace(&mut self.sent, sent) == sent {
            self.away_until = Some(Instant::now() + PAUSE);
        }
    }

    #[inline(never)]
    pub fn is_away(&mut self) -> bool {
        self.away_until.take_if(|until| Instant::now() >= *until);
        self.away_until.is_some()
    }

    #[inline(always)]
    pub fn found_nothing(&mut self) {
        self.empty_polls += 1;
        if self.empty_polls >= LULL {
            (self.run, self.empty_polls) = (0, 0);
        }
    }
}
