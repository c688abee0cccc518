//! Keeps a consumer from treading on the heels of a fast producer.
//!
//! A consumer that polls the very line that is about to be written takes it, and through the
//! hardware's prefetching those after it, from the producer, which then waits for each. So once
//! it has caught up with a stream, it stays away for a moment and comes back to a batch.

use std::time::{Duration, Instant};

/// Frames in a row, with hardly an empty poll and no send between them, that make a stream.
const STREAM: u32 = 8;
/// A stream has ended after this many empty polls.
const LULL: u32 = 8;
/// The pause grows with the stream, so it is never a large part of a long one's time.
const PAUSE_PER_FRAME: Duration = Duration::from_nanos(4);
const SHORTEST_PAUSE: Duration = Duration::from_nanos(800);
const LONGEST_PAUSE: Duration = Duration::from_micros(5);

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

    /// Says whether these frames are of a stream in one direction. If this side has sent since
    /// the last ones, as `sent` shows, the peer's next may be an answer, and must not be kept waiting.
    #[inline(always)]
    pub fn took(&mut self, frames: usize, sent: usize) -> bool {
        let has_sent = std::mem::replace(&mut self.sent, sent) != sent;
        let before = if has_sent { 0 } else { self.run };
        (self.run, self.empty_polls) = (before.saturating_add(frames as u32), 0);
        self.is_streaming() && !has_sent
    }

    /// The consumer has read all that there was.
    #[inline(never)]
    pub fn stay_away(&mut self) {
        let pause = (PAUSE_PER_FRAME * self.run).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        self.away_until = Some(Instant::now() + pause);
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
