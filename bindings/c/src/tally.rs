//! Counters that stand in for the completions of one-sided operations.

use std::ffi::c_int;

use selvedge::Tally;

use crate::arguments::required;
use crate::handles::selvedge_request_t;
use crate::worker::{selvedge_worker_t, start, with};

/// One of a worker's counters of finished puts, gets and atomics. It is never 0.
pub type selvedge_tally_t = u64;

/// C's number is one more than Rust's, which leaves 0 to mean none.
#[inline(always)]
pub(crate) fn tally_of(tally: selvedge_tally_t) -> Tally {
    Tally::from_bits(tally.wrapping_sub(1))
}

/// Makes a tally, to name in the options of accesses. It lasts no longer than the worker.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_tally_new(
    worker: Option<&selvedge_worker_t>,
    tally: Option<&mut selvedge_tally_t>,
) -> c_int {
    with(worker, |state| {
        required(tally, "tally").map(|tally| *tally = state.worker.new_tally().to_bits() + 1)
    })
}

/// Stores how many of a tally's accesses have succeeded. Once any has failed, it returns the first
/// failure instead, and only selvedge_watch_tally tells when the others have ended.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_tally(
    worker: Option<&selvedge_worker_t>,
    tally: selvedge_tally_t,
    count: Option<&mut u64>,
) -> c_int {
    with(worker, |state| {
        let count = required(count, "count")?;
        *count = state.worker.tally(tally_of(tally))?;
        Ok(())
    })
}

/// Completes when `count` of a tally's accesses have ended, with the first failure if any failed.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_watch_tally(
    worker: Option<&selvedge_worker_t>,
    tally: selvedge_tally_t,
    count: u64,
    token: u64,
    request: Option<&mut selvedge_request_t>,
) -> c_int {
    start(worker, request, |state| Ok(state.worker.watch_tally(tally_of(tally), count, token)))
}

/// Frees a tally. Its unfinished accesses go on, uncounted. One that is not there is ignored.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_tally_free(
    worker: Option<&selvedge_worker_t>,
    tally: selvedge_tally_t,
) -> c_int {
    with(worker, |state| {
        state.worker.free_tally(tally_of(tally));
        Ok(())
    })
}
