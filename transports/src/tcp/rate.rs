//! Estimates how fast a connection's send queue drains, so that long frames can take the quickest lane.

use std::time::Duration;

use super::info::Info;

/// The kernel counts busy time in ticks of up to 10 ms, so a sample has to span some.
const SAMPLE: Duration = Duration::from_millis(20);
/// Less than this in the queue is no backlog: its time is mostly the wait for a delayed acknowledgement.
const BACKLOG: u64 = 32 << 10;
/// In bytes a microsecond. A lane is taken to be this fast until it has been seen to have a backlog.
const UNKNOWN: f64 = 100_000.0;
/// An estimate that has kept a lane unused for so many frames is doubled, in case it is out of date.
const STALE: u32 = 4096;

#[derive(Default)]
pub(super) struct Rate {
    estimate: Option<f64>,
    last: Info,
    bytes: u64,
    busy: Duration,
    unused_for: u32,
}

impl Rate {
    /// How many nanoseconds `len` more bytes would take to arrive.
    pub fn delay(&mut self, info: Info, len: usize) -> u64 {
        let last = std::mem::replace(&mut self.last, info);
        let bytes = info.bytes_acknowledged.saturating_sub(last.bytes_acknowledged);
        let was_loaded = last.bytes_acknowledged > 0 && bytes + info.queued >= BACKLOG;
        if was_loaded {
            (self.bytes, self.unused_for) = (self.bytes + bytes, 0);
            self.busy += info.busy.saturating_sub(last.busy);
        } else {
            self.unused_for += 1;
        }
        if self.busy >= SAMPLE && self.bytes > 0 {
            let sample = self.bytes as f64 / self.busy.as_micros() as f64;
            self.estimate = Some(self.estimate.map_or(sample, |old| (3.0 * old + sample) / 4.0));
            (self.bytes, self.busy) = (0, Duration::ZERO);
        }
        if self.unused_for == STALE {
            (self.estimate, self.unused_for) = (self.estimate.map(|old| UNKNOWN.min(2.0 * old)), 0);
        }
        ((info.queued + len as u64) as f64 * 1e3 / self.estimate.unwrap_or(UNKNOWN)) as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_time_with_a_backlog_counts() {
        let (mut rate, mut info) =
            (Rate::default(), Info { bytes_acknowledged: 1, ..Info::default() });
        let mut pass = |bytes: u64, millis: u64| {
            info.bytes_acknowledged += bytes;
            info.busy += Duration::from_millis(millis);
            rate.delay(info, 1_000_000)
        };
        let unknown = pass(0, 0);
        assert_eq!(pass(100, 400), unknown);
        assert_eq!(pass(5_000_000, 20), 4_000_000);
        assert_eq!(pass(100, 400), 4_000_000);
        assert_eq!((0..STALE).map(|_| pass(0, 0)).last(), Some(2_000_000));
    }
}
