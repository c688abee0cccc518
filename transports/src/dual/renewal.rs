//! When a link tries for a queue pair. The side that dialled the link makes the tries.
//!
//! A new pair is made by a handshake of its own. The dialler is the last to learn that the pair
//! works, so it moves its frames first.

use std::time::{Duration, Instant};

const FIRST_GAP: Duration = Duration::from_millis(250);
/// The longest gaps between tries: while frames wait for a pair, for a pair like one that the link has
/// had, and for any other. A try can hold the worker up, and a fabric may never work.
const WAITING_GAP: Duration = Duration::from_millis(500);
const LONGEST_GAP: Duration = Duration::from_secs(8);
const HOPELESS_GAP: Duration = Duration::from_secs(600);
/// A pair that breaks sooner counts as a failed try.
const LASTING: Duration = Duration::from_secs(5);

pub(super) struct Renewal {
    is_dialler: bool,
    is_trying: bool,
    /// This side has moved to a new pair, and has yet to hear that the other has.
    awaits_answer: bool,
    failures: u32,
    /// How many times in a row a link's pairs have broken soon after the last was made.
    flaps: u32,
    paired_at: Instant,
    /// When the next try's gap began.
    last_at: Instant,
    lost_at: Instant,
    /// The link's count of traffic at the last try.
    traffic: Option<u64>,
}

pub(super) enum Advice {
    Try,
    WaitUntil(Instant),
    /// Only news can change that.
    Wait,
}

impl Renewal {
    pub fn new(is_dialler: bool, has_pair: bool, now: Instant) -> Self {
        Self {
            is_dialler,
            is_trying: false,
            awaits_answer: false,
            failures: if has_pair { 0 } else { 4 },
            flaps: 0,
            paired_at: now,
            last_at: now,
            lost_at: now,
            traffic: None,
        }
    }

    pub fn is_dialler(&self) -> bool {
        self.is_dialler
    }

    pub fn note_pair(&mut self, now: Instant) {
        self.note_rail(now);
        self.awaits_answer = self.is_dialler;
    }

    /// A rail that keeps breaking takes the others with it, so after flaps the next is put off further.
    pub fn note_rail(&mut self, now: Instant) {
        (self.is_trying, self.failures, self.traffic) = (false, 2 * self.flaps, None);
        (self.paired_at, self.last_at) = (now, now);
    }

    /// Whether the other side's move is the answer to this side's.
    pub fn take_answer(&mut self) -> bool {
        std::mem::take(&mut self.awaits_answer)
    }

    pub fn note_loss(&mut self, now: Instant) {
        self.flaps = if now - self.paired_at < LASTING { self.flaps + 1 } else { 0 };
        self.failures = self.flaps;
        (self.last_at, self.lost_at, self.traffic) = (now, now, None);
    }

    pub fn is_flapping(&self) -> bool {
        self.flaps > 2
    }

    /// Gives the time since the last pair was lost.
    pub fn note_failure(&mut self, now: Instant) -> Duration {
        (self.is_trying, self.failures, self.last_at) = (false, self.failures + 1, now);
        now - self.lost_at
    }

    /// `traffic` changes whenever the link is used, and is `None` if frames wait for a pair.
    /// `is_missed` says that the link has had such a pair.
    pub fn advise(&mut self, traffic: Option<u64>, is_missed: bool, now: Instant) -> Advice {
        if !self.is_dialler || self.is_trying || traffic.is_some() && traffic == self.traffic {
            return Advice::Wait;
        }
        let longest = match (traffic, is_missed) {
            (None, _) => WAITING_GAP,
            (_, true) => LONGEST_GAP,
            (_, false) => HOPELESS_GAP,
        };
        let due = self.last_at + (FIRST_GAP * ((1 << self.failures.min(16)) / 2)).min(longest);
        if due > now {
            return Advice::WaitUntil(due);
        }
        (self.is_trying, self.traffic) = (true, traffic);
        Advice::Try
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The milliseconds between tries that all fail.
    fn gaps(
        (mut renewal, is_missed): (Renewal, bool),
        mut now: Instant,
        traffic: fn(u64) -> Option<u64>,
    ) -> Vec<u128> {
        let gap = |turn| {
            let due = match renewal.advise(traffic(turn), is_missed, now) {
                Advice::Wait => return None,
                Advice::WaitUntil(due) => {
                    assert!(matches!(renewal.advise(traffic(turn), is_missed, due), Advice::Try));
                    due
                }
                Advice::Try => now,
            };
            renewal.note_failure(due);
            Some((due - std::mem::replace(&mut now, due)).as_millis())
        };
        (0..8).map_while(gap).collect()
    }

    #[test]
    fn tries_grow_rarer_and_a_quiet_link_makes_only_one() {
        let (start, now) = (Instant::now(), Instant::now() + LASTING);
        let broken = |is_dialler| {
            let mut renewal = Renewal::new(is_dialler, true, start);
            renewal.note_loss(now);
            (renewal, true)
        };
        assert_eq!(gaps(broken(true), now, Some), [0, 250, 500, 1000, 2000, 4000, 8000, 8000]);
        assert_eq!(gaps(broken(true), now, |_| None)[..4], [0, 250, 500, 500]);
        assert_eq!(gaps(broken(true), now, |_| Some(1)), [0]);
        assert_eq!(gaps(broken(false), now, Some), []);
        assert_eq!(
            gaps((Renewal::new(true, false, now), false), now, Some)[6..],
            [128_000, 256_000]
        );
    }
}
