//! Finds out whether a way of handling a ring's cache lines pays.
//!
//! That depends on the processor, on where the two cores are, and on which side is ahead. So runs of bytes
//! are timed from end to end, waits included, and now and then one is tried the other way.

use std::time::{Duration, Instant};

/// A run is timed only after this many bytes, by when the ring holds none of the last run's.
const SETTLING: usize = 1 << 20;
const TIMED: usize = 1 << 20;
/// So many runs come between two trials.
const RUNS_PER_TRIAL: u8 = 24;

#[derive(Clone, Copy)]
pub(crate) struct Trials {
    /// The bytes of this run, or since its timing began.
    counted: usize,
    since: Option<Instant>,
    /// The technique is used, except in trials.
    is_adopted: bool,
    runs_before_trial: u8,
    /// What a byte of the last run took, in picoseconds.
    usual_cost: u64,
    /// The last trial won, and the next will decide.
    is_challenged: bool,
}

impl Trials {
    pub const NEW: Self = Self {
        counted: 0,
        since: None,
        is_adopted: false,
        runs_before_trial: 1,
        usual_cost: 0,
        is_challenged: false,
    };

    /// Says whether to use the technique for the next `len` bytes.
    pub fn choose_for(&mut self, len: usize) -> bool {
        match self.since {
            None if self.counted >= SETTLING => {
                (self.since, self.counted) = (Some(Instant::now()), 0)
            }
            Some(since) if self.counted >= TIMED => {
                self.note_run(since.elapsed(), self.counted);
                (self.since, self.counted) = (None, 0);
            }
            _ => {}
        }
        self.counted += len;
        self.is_in_use()
    }

    fn is_in_use(&self) -> bool {
        self.is_adopted != (self.runs_before_trial == 0)
    }

    fn note_run(&mut self, time: Duration, len: usize) {
        let cost = (time.as_nanos() * 1000 / len as u128) as u64;
        if let Some(left) = self.runs_before_trial.checked_sub(1) {
            (self.runs_before_trial, self.usual_cost) = (left, cost);
            return;
        }
        let [with, without] =
            if self.is_adopted { [self.usual_cost, cost] } else { [cost, self.usual_cost] };
        // It has to be clearly quicker, so that noise seldom has it adopted.
        let has_won = (with < without - without / 8) != self.is_adopted;
        self.is_adopted ^= has_won && self.is_challenged;
        self.is_challenged = has_won && !self.is_challenged;
        self.runs_before_trial = if self.is_challenged { 1 } else { RUNS_PER_TRIAL };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of 100 runs use the technique, if one without takes 100 µs and one with it as `micros` says.
    fn runs_with_it(trials: &mut Trials, mut micros: impl FnMut() -> u64) -> usize {
        let run = |_: &u32| {
            let is_in_use = trials.is_in_use();
            let time = Duration::from_micros(if is_in_use { micros() } else { 100 });
            trials.note_run(time, TIMED);
            is_in_use
        };
        (0..100).filter(run).count()
    }

    #[test]
    fn the_choice_follows_a_clear_lead_and_not_one_stray_figure() {
        let mut trials = Trials::NEW;
        let mut only_the_first_is_quick = [50].into_iter().chain(std::iter::repeat(95));
        assert_eq!(runs_with_it(&mut trials, || only_the_first_is_quick.next().unwrap()), 5);
        for (micros, expected) in [(50, 96), (95, 4), (200, 4)] {
            runs_with_it(&mut trials, || micros);
            assert_eq!(runs_with_it(&mut trials, || micros), expected, "{micros} µs");
        }
    }
}
