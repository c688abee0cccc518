//! How fast each of a link's queue pairs really reads, and how a payload is cut by that.
//!
//! Only the side that reads can measure it, and only the side that sends cuts stripes. So the reader tells.

use std::time::{Duration, Instant};

use crate::verbs::pinning::REGISTER_FROM;

const PAGE: usize = 4096;
/// A rate is the mean over about this much reading.
const MEMORY: Duration = Duration::from_millis(500);
/// A rate is told when it has changed by one part in so many, and otherwise this often.
const NOTABLE: u64 = 16;
const RETELL_AFTER: Duration = Duration::from_secs(2);
/// A pair that is too slow to get a stripe is not measured, so in time it gets another chance.
const BELIEVED_FOR: Duration = Duration::from_secs(10);

/// The reader's measure of one pair, over the time in which that had a stripe to read.
#[derive(Default)]
pub(super) struct Gauge {
    stripes: usize,
    /// When it was last looked at, with the pair's count of bytes read.
    mark: Option<(Instant, u64)>,
    bytes: u64,
    time: Duration,
    told: Option<(Instant, u64)>,
}

impl Gauge {
    pub fn begin(&mut self, now: Instant, count: u64) {
        self.stripes += 1;
        self.mark.get_or_insert((now, count));
    }

    pub fn end(&mut self, now: Instant, count: u64) {
        self.stripes -= 1;
        let next = (self.stripes > 0).then_some((now, count));
        let Some((since, before)) = std::mem::replace(&mut self.mark, next) else { return };
        if self.time > MEMORY {
            (self.bytes, self.time) = (self.bytes / 2, self.time / 2);
        }
        (self.bytes, self.time) = (self.bytes + count - before, self.time + (now - since));
    }

    /// Its bytes a millisecond, if the sender should hear of them.
    pub fn take_news(&mut self, now: Instant) -> Option<u64> {
        let rate = (u128::from(self.bytes) * 1000).checked_div(self.time.as_micros())? as u64;
        let is_known = |(at, told): (Instant, u64)| {
            now - at < RETELL_AFTER && rate.abs_diff(told) <= told / NOTABLE
        };
        (!self.told.is_some_and(is_known)).then(|| self.told.insert((now, rate)).1)
    }
}

/// What the sender has been told of one pair.
#[derive(Clone, Copy, Default)]
pub(super) struct Hearsay(Option<(Instant, u64)>);

impl Hearsay {
    pub fn new(now: Instant, rate: u64) -> Self {
        Self(Some((now, rate.min(u32::MAX.into()))))
    }

    pub fn rate(self, now: Instant) -> Option<u64> {
        self.0.filter(|&(at, _)| now - at < BELIEVED_FOR).map(|(_, rate)| rate)
    }
}

/// The length of each pair's stripe. The slowest get none for as long as theirs would be too short to register.
pub(super) fn cut(len: usize, speeds: &[u64]) -> Vec<usize> {
    let mut speeds: Vec<u128> = speeds.iter().map(|&speed| speed.max(1).into()).collect();
    loop {
        let sum: u128 = speeds.iter().sum();
        let share = |&speed: &u128| (len as u128 * speed / sum) as usize / PAGE * PAGE;
        let mut lens: Vec<usize> = speeds.iter().map(share).collect();
        let used = || (0..speeds.len()).filter(|&at| speeds[at] > 0);
        let slowest = used().rev().min_by_key(|&at| speeds[at]).expect("one is always left");
        if lens[slowest] < REGISTER_FROM && used().count() > 1 {
            speeds[slowest] = 0;
        } else {
            lens[used().next().unwrap_or(0)] += len - lens.iter().sum::<usize>();
            return lens;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const K: usize = 1 << 10;

    #[test]
    fn stripes_go_by_speed_and_none_is_too_short_to_register() {
        assert_eq!(cut(3200 * K, &[100; 4]), [800 * K; 4]);
        assert_eq!(cut(3000 * K + 1, &[200, 100]), [2000 * K + 1, 1000 * K]);
        assert_eq!(cut(800 * K, &[400; 4]), [272 * K, 264 * K, 264 * K, 0]);
        assert_eq!(cut(800 * K, &[400, 100]), [800 * K, 0]);
        assert_eq!(cut(800 * K + 1, &[100, 400]), [0, 800 * K + 1]);
    }

    #[test]
    fn only_the_time_with_a_stripe_counts_and_a_steady_rate_is_seldom_told() {
        let (mut gauge, start) = (Gauge::default(), Instant::now());
        let at = |milliseconds| start + Duration::from_millis(milliseconds);
        assert_eq!(gauge.take_news(start), None);
        let mut read = |from, to, count: u64| {
            gauge.begin(at(from), count * 1000);
            gauge.end(at(to), (count + 1) * 1000);
            gauge.take_news(at(to))
        };
        assert_eq!([read(0, 10, 0), read(500, 510, 1)], [Some(100), None]);
        assert_eq!([read(600, 640, 2), read(3000, 3020, 3)], [Some(50), Some(50)]);
    }
}
