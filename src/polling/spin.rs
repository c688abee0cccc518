//! How long to poll before sleeping.
//!
//! Polling pays only while the peer has a core of its own. When it has not, every poll takes time
//! from the very process that is waited for. So each wait that ends in sleep halves the next
//! one's polling, and now and then a full-length try finds out whether times have changed.

use std::time::{Duration, Instant};

/// What `auto` means. A software adapter takes some ten times as long as a real one to answer.
pub(crate) const USUAL: Duration = Duration::from_micros(100);
const WITH_SOFTWARE_ADAPTER: Duration = Duration::from_millis(1);

/// Polls between looks at the clock, so that a quick answer never waits behind one.
pub(crate) const POLLS_PER_LOOK: u32 = 16;
const SLEEPS_BETWEEN_TRIES: u32 = 64;
/// Fewer sleeps in a row are a pause in the traffic, and no sign that the core is shared. A yield could
/// then give a background job a whole time slice.
const SLEEPS_BEFORE_YIELDING: u32 = 3;
/// Someone who sets this much has cores to burn, and means it.
const FIXED_FROM: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub(crate) struct Spin {
    most: Option<Duration>,
    /// Waits in a row that ended in sleep.
    sleeps: u32,
}

impl Spin {
    pub fn new(most: Option<Duration>) -> Self {
        Self { most, sleeps: 0 }
    }

    pub fn longest(&self, has_software_adapter: bool) -> Duration {
        self.most.unwrap_or(if has_software_adapter { WITH_SOFTWARE_ADAPTER } else { USUAL })
    }

    pub fn is_auto(&self) -> bool {
        self.most.is_none()
    }

    pub fn is_fixed(&self) -> bool {
        self.most.is_some_and(|most| most >= FIXED_FROM)
    }

    pub fn budget(&self, has_software_adapter: bool) -> Duration {
        let most = self.longest(has_software_adapter);
        match self.sleeps {
            sleeps if sleeps % SLEEPS_BETWEEN_TRIES == 0 || self.is_fixed() => most,
            sleeps @ ..8 => most / (1 << sleeps),
            _ => Duration::ZERO,
        }
    }

    /// Polls for the budget, or `most` if that is less, and says whether `is_ready` came true.
    /// It `yields` if what is waited for is a thread on this one's CPU.
    #[inline]
    pub fn poll_until(
        &self,
        most: Option<Duration>,
        yields: bool,
        is_ready: impl Fn() -> bool,
    ) -> bool {
        let (budget, mut start) = (self.budget(false).min(most.unwrap_or(Duration::MAX)), None);
        while !budget.is_zero() {
            for _ in 0..if yields { 1 } else { POLLS_PER_LOOK } {
                if is_ready() {
                    return true;
                }
                std::hint::spin_loop();
            }
            if start.get_or_insert_with(Instant::now).elapsed() >= budget {
                break;
            }
            if yields {
                std::thread::yield_now();
            }
        }
        false
    }

    #[inline]
    pub fn is_reduced(&self) -> bool {
        self.sleeps > 0
    }

    /// The full time for polling, if that keeps failing and the worker is free to adapt.
    pub fn forgone(&self) -> Option<Duration> {
        let most = self.most.unwrap_or(USUAL);
        (self.sleeps >= SLEEPS_BEFORE_YIELDING && !most.is_zero() && !self.is_fixed())
            .then_some(most)
    }

    pub fn paid(&mut self) {
        self.sleeps = 0;
    }

    pub fn slept(&mut self) {
        self.sleeps = self.sleeps.wrapping_add(1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn polling_that_never_pays_takes_a_small_share_and_one_success_restores_it() {
        let most = Duration::from_micros(100);
        let mut spin = Spin::new(None);
        let mut spent = Duration::ZERO;
        for _ in 0..6400 {
            spent += spin.budget(false);
            spin.slept();
        }
        assert!((most * 100..most * 102).contains(&spent), "{spent:?}");
        spin.slept();
        assert_eq!(spin.budget(false), Duration::ZERO);
        spin.paid();
        assert_eq!(spin.budget(false), most);
    }

    #[test]
    fn a_pause_in_the_traffic_is_no_reason_to_yield() {
        let mut spin = Spin::new(None);
        let after_a_sleep = |_| (spin.slept(), spin.forgone()).1;
        assert_eq!([1, 2, 3].map(after_a_sleep), [None, None, Some(USUAL)]);
    }

    #[test]
    fn a_software_adapter_lengthens_only_the_automatic_time() {
        assert_eq!(Spin::new(None).budget(true), 10 * USUAL);
        assert_eq!(Spin::new(Some(USUAL)).budget(true), USUAL);
    }
}
