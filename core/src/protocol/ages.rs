//! Tells how old an operation or a message is, though none of them carries a time.
//!
//! Each has a number from a count that only rises. The counts are noted at the worker's ticks, and
//! the first note that includes a number is a time by which it existed.

use std::time::{Duration, Instant};

use super::Protocol;
use crate::Request;
use crate::link::Link;
use crate::memory::Memory;

/// Thinning leaves fewer than this for any history of under a year.
const MOST_MARKS: usize = 256;
/// Marks are merged while that makes no age wrong by more than this part of it.
const PRECISION: u32 = 4;
/// A request keeps this much of the table's count.
const TABLE_BITS: u64 = (1 << 31) - 1;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Counts {
    express: u64,
    table: u64,
    arrivals: u64,
}

#[derive(Clone, Copy)]
struct Mark {
    counts: Counts,
    at: Instant,
    /// The time of the oldest mark that was merged into this one.
    since: Instant,
}

pub(super) struct Ages(Vec<Mark>);

impl Ages {
    pub fn new() -> Self {
        Self(Vec::with_capacity(MOST_MARKS))
    }

    fn latest(&self) -> Counts {
        self.0.last().map(|mark| mark.counts).unwrap_or_default()
    }

    fn note(&mut self, counts: Counts, now: Instant) {
        if counts == self.latest() {
            return;
        }
        if self.0.len() == MOST_MARKS {
            self.0.dedup_by(|later, kept| {
                let merges = later.at - kept.since <= (now - later.at) / PRECISION;
                if merges {
                    *kept = Mark { since: kept.since, ..*later };
                }
                merges
            });
        }
        if self.0.len() == MOST_MARKS {
            self.0.remove(0);
        }
        self.0.push(Mark { counts, at: now, since: now });
    }

    fn age(&self, now: Instant, is_counted: impl Fn(&Counts) -> bool) -> Duration {
        let first = self.0.partition_point(|mark| !is_counted(&mark.counts));
        self.0.get(first).map_or(Duration::ZERO, |mark| now - mark.at)
    }

    pub fn of_request(&self, request: Request, now: Instant) -> Duration {
        if request.0 & Request::EXPRESS != 0 {
            return self.age(now, |counts| counts.express >= request.0);
        }
        let latest = self.latest().table;
        let later_ones = latest.wrapping_sub(request.0 >> 32) & TABLE_BITS;
        self.age(now, |counts| latest - counts.table <= later_ones)
    }

    pub fn of_arrival(&self, arrival: u64, now: Instant) -> Duration {
        self.age(now, |counts| counts.arrivals >= arrival)
    }
}

impl<L: Link, M: Memory> Protocol<L, M> {
    /// Call it now and then, before a sleep, and before asking for ages.
    pub fn note_time(&mut self, now: Instant) {
        self.noted_at = Some(now);
        let before = self.ages.latest().table;
        let table = before + u64::from(self.ops.count().wrapping_sub(before as u32));
        self.ages
            .note(Counts { express: self.express.count(), table, arrivals: self.arrivals }, now);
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
        assert_eq!(ages.0.capacity(), MOST_MARKS);
        for arrival in 1..=last {
            let truth = time_of(last) - time_of(arrival);
            let told = ages.of_arrival(arrival, time_of(last));
            assert!((truth * 4 / 5..=truth).contains(&told), "{told:?} for {truth:?}");
        }
    }

    #[test]
    fn a_request_keeps_its_age_when_the_tables_count_wraps_round() {
        let (mut ages, start) = (Ages::new(), Instant::now());
        let second = |count| start + Duration::from_secs(count);
        ages.note(Counts { table: TABLE_BITS - 1, ..Counts::default() }, second(0));
        ages.note(Counts { table: TABLE_BITS + 9, ..Counts::default() }, second(7));
        assert_eq!(ages.of_request(Request((TABLE_BITS - 1) << 32), second(9)).as_secs(), 9);
        assert_eq!(ages.of_request(Request(3 << 32), second(9)).as_secs(), 2);
    }
}
