//! How long a driver polls before it sleeps.
//!
//! A service must not buy speed with a core. So polling is paid for: each sleep that it spares
//! earns some time, and polling spends it. With nothing earned there is no polling.
//!
//! Two sides that sleep keep each other waiting, and neither would earn anything by polling alone.
//! So after a run of short sleeps one side makes a *trial*, of some long polls that cost nothing, and
//! the other finds that out by a short poll after every few such sleeps.

use std::time::{Duration, Instant};

use crate::polling::spin::Spin;

/// The short sleeps in a row that earn a trial. Each trial doubles it, until polling has paid.
const FIRST_RUN: u32 = 8;
const LONGEST_RUN: u32 = 4096;
const POLLS_PER_TRIAL: u32 = 32;
const SLEEPS_PER_PROBE: u32 = 12;
/// Savings outlast a long sleep only if the traffic before it spared this many.
const BURST: u32 = 16;
/// In polls of the usual length.
const MOST_SAVED: u32 = 8;

#[derive(Clone, Copy, Default)]
pub(crate) struct Limits {
    /// The longest poll, but for a trial's.
    pub usual: Duration,
    /// The longest poll of a trial, and the longest sleep that counts as short.
    pub trial: Duration,
    /// The settings ask for polls of full length, whatever comes of them.
    pub is_fixed: bool,
}

impl Limits {
    pub fn of(spin: &Spin, has_software_adapter: bool) -> Self {
        let usual = spin.longest(has_software_adapter);
        // On a virtual machine, two wake-ups can take several hundred microseconds.
        let trial = if spin.is_auto() { usual.max(Duration::from_micros(500)) } else { usual };
        Self { usual, trial, is_fixed: spin.is_fixed() }
    }
}

#[derive(Default)]
pub(crate) struct Budget {
    pub limits: Limits,
    saved: Duration,
    trial_polls: u32,
    trials: u32,
    /// Since the last long sleep.
    short_sleeps: u32,
    spared: u32,
    polling_since: Option<Instant>,
    asleep_since: Option<Instant>,
}

impl Budget {
    #[inline]
    fn allowance(&self) -> Duration {
        match self.limits {
            Limits { usual, is_fixed: true, .. } => usual,
            Limits { trial, .. } if self.trial_polls > 0 => trial,
            Limits { usual, .. } => usual.min(self.saved),
        }
    }

    #[inline]
    pub fn has_any(&self) -> bool {
        !self.allowance().is_zero()
    }

    /// Whether a poll would have its full length.
    #[inline]
    pub fn is_ample(&self) -> bool {
        self.has_any() && self.allowance() >= self.limits.usual
    }

    /// A poll has found nothing. Says whether to make another.
    #[inline]
    pub fn allows(&mut self, now: Instant) -> bool {
        self.has_any() && now - *self.polling_since.get_or_insert(now) < self.allowance()
    }

    /// A poll has found work, which `spares` a sleep unless it came from this side's own callers.
    #[inline]
    pub fn found_work(&mut self, spares: bool, now: Instant) {
        let Some(since) = self.polling_since.take() else { return };
        let earned = if spares { self.limits.usual / 2 } else { Duration::ZERO };
        self.saved = self.saved.saturating_add(earned).saturating_sub(now - since);
        self.spared = self.spared.saturating_add(spares.into());
        self.trial_polls = self.trial_polls.saturating_sub(1);
        let most = self.limits.usual.saturating_mul(MOST_SAVED);
        if self.saved >= most {
            (self.saved, self.trials, self.trial_polls, self.short_sleeps) = (most, 0, 0, 0);
        }
    }

    /// The polls since the last work cost nothing.
    pub fn forgive(&mut self) {
        self.polling_since = None;
    }

    pub fn fell_asleep(&mut self, now: Instant) {
        let polled = self.polling_since.take().map_or(Duration::ZERO, |since| now - since);
        self.saved = self.saved.saturating_sub(polled);
        (self.trial_polls, self.asleep_since) = (0, Some(now));
    }

    pub fn woke(&mut self, now: Instant) {
        let Some(since) = self.asleep_since.take() else { return };
        if now - since >= self.limits.trial {
            self.saved = if self.spared >= BURST { self.saved } else { Duration::ZERO };
            (self.short_sleeps, self.spared) = (0, 0);
            return;
        }
        self.short_sleeps += 1;
        if self.short_sleeps >= LONGEST_RUN.min(FIRST_RUN << self.trials) {
            (self.short_sleeps, self.trial_polls) = (0, POLLS_PER_TRIAL);
            self.trials = (self.trials + 1).min(LONGEST_RUN.ilog2());
        } else if self.short_sleeps.is_multiple_of(SLEEPS_PER_PROBE) {
            self.saved = self.saved.max(self.limits.usual / 2);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn budget(setting: Option<Duration>) -> Budget {
        Budget { limits: Limits::of(&Spin::new(setting), false), ..Budget::default() }
    }

    /// The share of the time that goes in polling, and the share of the gaps that end in a sleep.
    fn shares(budget: &mut Budget, gaps_in_micros: &[u64]) -> (f64, f64) {
        const GAPS: usize = 30_000;
        let (start, step) = (Instant::now(), Duration::from_micros(1));
        let (mut now, mut polled, mut sleeps) = (start, Duration::ZERO, 0);
        for &gap in gaps_in_micros.iter().cycle().take(GAPS) {
            let end = now + Duration::from_micros(gap);
            while now < end && budget.allows(now) {
                (now, polled) = (now + step, polled + step);
            }
            if now < end {
                budget.fell_asleep(now);
                (now, sleeps) = (end, sleeps + 1);
                budget.woke(now);
            }
            budget.found_work(true, now);
        }
        (polled.div_duration_f64(now - start), f64::from(sleeps) / GAPS as f64)
    }

    #[test]
    fn dense_traffic_is_polled_for_and_sparse_traffic_is_not_whichever_came_first() {
        let mut budget = budget(None);
        for sparse in [&[1000][..], &[30, 970], &[5, 20, 5, 5, 5, 5, 950], &[300], &[80]] {
            let (_, sleeps) = shares(&mut budget, &[10]);
            assert!(sleeps < 0.001, "{sleeps} before {sparse:?}");
            let (polling, _) = shares(&mut budget, sparse);
            assert!(polling < 0.07, "{polling} for {sparse:?}");
        }
    }

    #[test]
    fn a_burst_is_polled_for_from_its_start() {
        let gaps = [[5; 99].as_slice(), &[10_000]].concat();
        let (polling, sleeps) = shares(&mut budget(None), &gaps);
        assert!(polling < 0.06 && sleeps < 0.011, "{polling}, {sleeps}");
    }

    #[test]
    fn the_settings_can_turn_polling_off_or_fix_it() {
        assert_eq!(shares(&mut budget(Some(Duration::ZERO)), &[10]), (0.0, 1.0));
        assert_eq!(shares(&mut budget(Some(Duration::from_secs(1))), &[600]), (1.0, 0.0));
    }
}
