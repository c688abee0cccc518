//! Tells how old an operation or a message is, though none of them carries a time.
//!
//! Each has a number from a count that only rises. The counts are noted at the worker's ticks, and
//! the first note that includes a number is a time by which it existed.

use std::time::{Duration, Instant};

use crate::Request;

/// Thinning leaves fewer than this for any history of under a year.
const MOST_MARKS: usize = 256;
/// Marks are merged while that makes no age wrong by more than this part of it.
const PRECISION: u32 = 4;
/// A request keeps this much of the count of requests.
const COUNT_BITS: u64 = (1 << 32) - 1;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Counts {
    requests: u64,
    arrivals: u64,
}

#[derive(Clone, Copy)]
struct Mark {
    counts: Counts,
    at: Instant,
    /// The time of the oldest mark that was merged into this one.
    since: Instant,
}

pub(crate) struct Ages {
    marks: Vec<Mark>,
    noted_at: Option<Instant>,
}

impl Ages {
    pub fn new() -> Self {
        Self { marks: Vec::with_capacity(MOST_MARKS), noted_at: None }
    }

    fn latest(&self) -> Counts {
        self.marks.last().map(|mark| mark.counts).unwrap_or_default()
    }

    /// The time of the last tick.
    pub fn noted_at(&self) -> Option<Instant> {
        self.noted_at
    }

    /// `requests` is a count that wraps.
    pub fn tick(&mut self, requests: u32, arrivals: u64, now: Instant) {
        let before = self.latest().requests;
        let requests = before + u64::from(requests.wrapping_sub(before as u32));
        self.noted_at = Some(now);
        self.note(Counts { requests, arrivals }, now);
    }

    fn note(&mut self, counts: Counts, now: Instant) {
        if counts == self.latest() {
            return;
        }
        if self.marks.len() == MOST_MARKS {
            self.marks.dedup_by(|later, kept| {
                let merges = later.at - kept.since <= (now - later.at) / PRECISION;
                if merges {
                    *kept = Mark { since: kept.since, ..*later };
                }
                merges
            });
        }
        if self.marks.len() == MOST_MARKS {
            self.marks.remove(0);
        }
        self.marks.push(Mark { counts, at: now, since: now });
    }

    fn age(&self, now: Instant, is_counted: impl Fn(&Counts) -> bool) -> Duration {
        let first = self.marks.partition_point(|mark| !is_counted(&mark.counts));
        self.marks.get(first).map_or(Duration::ZERO, |mark| now - mark.at)
    }

    pub fn of_request(&self, request: Request, now: Instant) -> Duration {
        let latest = self.latest().requests;
        let later_ones = latest.wrapping_sub(request.0 >> 32) & COUNT_BITS;
        self.age(now, |counts| latest - counts.requests <= later_ones)
    }

    pub fn of_arrival(&self, arrival: u64, now: Instant) -> Duration {
        self.age(now, |counts| counts.arrivals >= arrival)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_age_is_never_too_high_and_at_most_a_fifth_too_low() {
        let (mut ages, start) = (Ages::new(), Instant::now());
        let time_of = |arrival: u64| start + Duration::from_millis(4 * arrival);
        let last = 200_000;
        for arrivals in 1..=last {
            ages.note(Counts { arrivals, ..Counts::default() }, time_of(arrivals));
        }
        assert_eq!(ages.marks.capacity(), MOST_MARKS);
        for arrival in 1..=last {
            let truth = time_of(last) - time_of(arrival);
            let told = ages.of_arrival(arrival, time_of(last));
            assert!((truth * 4 / 5..=truth).contains(&told), "{told:?} for {truth:?}");
        }
    }

    #[test]
    fn a_request_keeps_its_age_when_the_count_wraps_round() {
        let (mut ages, start) = (Ages::new(), Instant::now());
        let second = |count| start + Duration::from_secs(count);
        ages.note(Counts { requests: COUNT_BITS - 1, ..Counts::default() }, second(0));
        ages.note(Counts { requests: COUNT_BITS + 9, ..Counts::default() }, second(7));
        assert_eq!(ages.of_request(Request((COUNT_BITS - 1) << 32), second(9)).as_secs(), 9);
        assert_eq!(ages.of_request(Request(3 << 32), second(9)).as_secs(), 2);
    }
}
