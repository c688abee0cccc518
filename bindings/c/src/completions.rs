//! Taking completions, and ending operations early.

use std::ffi::c_int;
use std::ops::Range;

use selvedge::Request;

use crate::arguments::SELVEDGE_FOREVER;
use crate::boundary::{MAX_COUNT, specialized};
use crate::growable::Place;
use crate::handles::selvedge_request_t;
use crate::options::deadline;
use crate::status::{deliver, selvedge_status_t};
use crate::worker::{State, selvedge_worker_t, with};

/// Takes up to `count` completions, oldest first, and returns how many. It makes no progress.
/// `status_size` is the size of one of the `statuses`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_next_completions(
    worker: Option<&selvedge_worker_t>,
    count: usize,
    statuses: *mut selvedge_status_t,
    status_size: usize,
) -> c_int {
    specialized!(
        status_size == size_of::<selvedge_status_t>(),
        with(worker, |state| {
            // SAFETY: the header's conventions.
            unsafe { Ok(take(state, Place::new(statuses, status_size, "statuses")?, count)) }
        })
    )
}

/// selvedge_progress and then selvedge_next_completions, which is quicker as one call.
/// For what is on loan, it counts as selvedge_next_completions.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_poll(
    worker: Option<&selvedge_worker_t>,
    count: usize,
    statuses: *mut selvedge_status_t,
    status_size: usize,
) -> c_int {
    specialized!(
        status_size == size_of::<selvedge_status_t>(),
        with(worker, |state| {
            // SAFETY: the header's conventions.
            let first = unsafe { Place::new(statuses, status_size, "statuses") }?;
            state.worker.progress();
            // SAFETY: the header's conventions.
            Ok(unsafe { take(state, first, count) })
        })
    )
}

/// # Safety
/// `first` must start an array of `count` places.
#[inline(always)]
unsafe fn take(state: &mut State, first: Place<selvedge_status_t>, count: usize) -> usize {
    let (count, mut taken) = (count.min(MAX_COUNT), 0);
    if state.lent.batch.is_empty() {
        // This loop makes no call, and so keeps its values in registers.
        while taken < count
            && let Some((request, token, status)) = state.worker.next_raw_completion(|_| true)
        {
            // SAFETY: `taken` is within the caller's array.
            unsafe { first.at(taken) }.fill(selvedge_status_t::of_success(request, token, status));
            taken += 1;
        }
        if !state.worker.has_completion() {
            return taken;
        }
    }
    // SAFETY: these places are within the caller's array.
    unsafe { take_with_loans(state, first, taken..count) }
}

/// Fills `places` with completions that may have data or a message, and gives the first left empty.
///
/// # Safety
/// `places` must lie within an array that `first` starts.
#[inline(never)]
unsafe fn take_with_loans(
    state: &mut State,
    first: Place<selvedge_status_t>,
    places: Range<usize>,
) -> usize {
    let loans = state.lent.batch.recall();
    for index in places.clone() {
        let Some(completion) = state.worker.next_completion() else { return index };
        // SAFETY: the caller keeps `index` within the array.
        deliver(completion, unsafe { first.at(index) }, loans);
    }
    places.end
}

/// Drives the worker until `request` ends, and takes its completion ahead of the others.
/// Returns the operation's result, and fills the optional `status` whatever that is.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_wait_for(
    worker: Option<&selvedge_worker_t>,
    request: selvedge_request_t,
    status: *mut selvedge_status_t,
    status_size: usize,
) -> c_int {
    with(worker, |state| {
        // SAFETY: the header's conventions.
        let place = unsafe { Place::optional(status, status_size) }?;
        let completion = state.worker.wait_for(Request::from_bits(request));
        let result = completion.result.as_ref().map(drop).map_err(|error| error.clone().into());
        // Only now, since the operation may have been sending what the last call lent.
        let loans = state.lent.awaited.recall();
        if let Some(place) = place {
            deliver(completion, place, loans);
        }
        result
    })
}

/// Ends an operation early, whatever its peer is doing. It still has its one completion: success
/// if it was done already, and otherwise SELVEDGE_ERROR_CANCELLED with an outcome. A cancelled
/// receive leaves its message for another. A request that has ended is ignored.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_cancel(
    worker: Option<&selvedge_worker_t>,
    request: selvedge_request_t,
) -> c_int {
    with(worker, |state| {
        state.worker.cancel(Request::from_bits(request));
        Ok(())
    })
}

/// Cancels a receive that no message has matched yet, and returns 1. Its buffer is then untouched,
/// as MPI_Cancel requires. For any other operation it returns 0, and that goes on.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_cancel_unmatched(
    worker: Option<&selvedge_worker_t>,
    request: selvedge_request_t,
) -> c_int {
    with(worker, |state| Ok(state.worker.cancel_unmatched(Request::from_bits(request))))
}

/// Has any operation cancelled after `timeout_ns`, with SELVEDGE_ERROR_TIMED_OUT.
/// It replaces an earlier limit.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_set_timeout(
    worker: Option<&selvedge_worker_t>,
    request: selvedge_request_t,
    timeout_ns: i64,
) -> c_int {
    with(worker, |state| {
        // A deadline cannot be removed, but 292 years is as good.
        if let Some(when) = deadline(timeout_ns).or_else(|| deadline(SELVEDGE_FOREVER - 1)) {
            state.worker.set_deadline(Request::from_bits(request), when);
        }
        Ok(())
    })
}
