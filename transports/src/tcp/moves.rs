//! Tells a worker that changes threads now and then from one that an executor keeps moving.
//!
//! Each move costs a new ring, which is worth many messages. epoll belongs to no thread.

use std::time::{Duration, Instant};

const MOST: u32 = 8;
const WITHIN: Duration = Duration::from_secs(60);

pub(super) const KEEPS_MOVING: &str = "this worker keeps changing threads, and would need a new \
    io_uring each time; drive it from one thread to use io_uring";

pub(super) const IS_SHARED: &str = "an engine's or a driver's callers use its worker from their \
    own threads, and an io_uring belongs to one thread";

#[derive(Default)]
pub(super) struct Moves {
    count: u32,
    since: Option<Instant>,
}

impl Moves {
    /// Counts a move, and says whether it is one too many.
    pub fn count(&mut self, now: Instant) -> bool {
        if self.since.is_none_or(|since| now - since > WITHIN) {
            *self = Self { count: 0, since: Some(now) };
        }
        self.count += 1;
        self.count >= MOST
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_frequent_moves_are_too_many() {
        let first_too_many = |gap: Duration| {
            let (mut moves, start) = (Moves::default(), Instant::now());
            (1..1000).find(|&number| moves.count(start + gap * number))
        };
        assert_eq!(first_too_many(Duration::from_secs(1)), Some(MOST));
        assert_eq!(first_too_many(WITHIN / 4), None);
    }
}
