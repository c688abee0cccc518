//! Warms a row up, and chooses the length of its timed pass.

use std::time::Duration;

use anyhow::Result;
use selvedge::Peer;

use super::control::Pass;
use super::options::Unit;
use super::passes::{Samples, lead};
use super::session::{Session, WINDOW};

/// Passes grow until one takes this part of the timed one, which warms everything and gives the pace.
const WARM_UP: f64 = 0.075;
pub const TIMED: Duration = Duration::from_millis(400);
/// For a run of every test, which has some fifty rows and should still be quick.
pub const BRIEFLY_TIMED: Duration = Duration::from_millis(100);
/// On a slow link a timed pass stretches to hold a whole window of messages, but only by this much.
const STRETCH: f64 = 7.5;
const MAX_SAMPLES: u64 = 1 << 20;

/// The timed pass, and what it found.
pub struct Measured {
    pub pass: Pass,
    pub took: Duration,
    pub samples: Samples,
}

/// Starts with checked passes of `wanted.count` messages, whatever `wanted.verify` says.
pub fn measure(
    session: &mut Session,
    peer: Peer,
    wanted: Pass,
    timed: Duration,
) -> Result<Measured> {
    let (mut pass, mut samples) = (Pass { verify: true, ..wanted }, Samples::default());
    let mut took = warm_up(session, peer, &mut pass, &mut samples, timed)?;
    if !wanted.verify {
        pass.verify = false;
        took = warm_up(session, peer, &mut pass, &mut samples, timed)?;
    }
    let mut tries = 0;
    loop {
        tries += 1;
        pass.count = timed_count(timed, pass.count, took);
        if pass.test.unit() == Unit::Nanoseconds {
            // The samples' pages are touched now, and not while the clock runs.
            samples.trips = vec![1; pass.count.min(MAX_SAMPLES) as usize];
            samples.trips.clear();
        }
        took = lead(session, peer, pass, &mut samples)?;
        // A stall or a first-time cost in the warm-up makes the pass far too short.
        if timed_count(timed, pass.count, took) < 2 * pass.count
            && samples.times.is_none_or(|times| times.is_well_fitted(tries))
        {
            return Ok(Measured { pass, took, samples });
        }
    }
}

/// How many messages fill `timed`, given that `count` of them took `took`.
fn timed_count(timed: Duration, count: u64, took: Duration) -> u64 {
    let within = |time: Duration| (count as f64 * time.div_duration_f64(took)) as u64;
    within(timed).max(within(timed.mul_f64(STRETCH)).clamp(2, WINDOW as u64))
}

/// Lengthens a pass until it takes long enough to judge the pace by, and gives its time.
fn warm_up(
    session: &mut Session,
    peer: Peer,
    pass: &mut Pass,
    samples: &mut Samples,
    timed: Duration,
) -> Result<Duration> {
    loop {
        let took = lead(session, peer, *pass, samples)?;
        if took >= timed.mul_f64(WARM_UP) {
            return Ok(took);
        }
        pass.count *= 3;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timed_pass_stretches_for_a_slow_link_within_a_limit() {
        let count_at = |per_second| timed_count(TIMED, per_second, Duration::from_secs(1));
        assert_eq!(count_at(1000), 400);
        assert_eq!(count_at(30), WINDOW as u64);
        assert_eq!(count_at(5), 15);
        assert_eq!(timed_count(TIMED, 2, Duration::from_secs(60)), 2);
    }
}
