//! How operations end, and ending them early.

use std::ffi::{c_char, c_int, c_void};
use std::ptr::{null, null_mut};

use selvedge::{Completion, Error, Outcome, Peer, Request, Status};

use crate::boundary::MAX_COUNT;
use crate::error::{Failed, Result, SELVEDGE_OK, code_of, selvedge_last_error};
use crate::growable::{Place, growable};
use crate::loans::Loans;
use crate::options::{SELVEDGE_IMMEDIATE, deadline};
use crate::peers::{SELVEDGE_ANY_PEER, SELVEDGE_NO_REQUEST, selvedge_peer_t, selvedge_request_t};
use crate::worker::{selvedge_worker_t, with};

/// An outcome: the operation took effect. A truncated receive has used up its message.
pub const SELVEDGE_OUTCOME_DONE: i32 = 0;
/// An outcome: it had no effect. No receive gets the message, or the receive used up none.
pub const SELVEDGE_OUTCOME_NOT_DONE: i32 = 1;
/// An outcome: the peer may or may not have the message. If it has, it has all of it.
pub const SELVEDGE_OUTCOME_UNKNOWN: i32 = 2;

/// How an operation ended, and the message that it sent, received or found.
///
/// A completion's `data` and `message` are on loan until the function that gave them,
/// selvedge_next_completions or selvedge_wait_for, is next called on the worker. A blocking call's
/// `message` is selvedge_last_error(). Fields that do not apply are zero.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct selvedge_status_t {
    /// A completion's request, and otherwise SELVEDGE_NO_REQUEST.
    request: selvedge_request_t,
    /// The token that the operation was started with.
    token: u64,
    /// SELVEDGE_OK, or the code of the failure.
    error: i32,
    /// How much of the operation took effect: a SELVEDGE_OUTCOME_* value.
    outcome: i32,
    /// The other end, or SELVEDGE_ANY_PEER if a failure names none.
    peer: selvedge_peer_t,
    /// The tag as sent, ignored bits included.
    tag: u64,
    /// The length as sent, in bytes, even if the message was truncated. For a call, the reply's.
    len: usize,
    /// The immediate data, if `flags` says that there is any.
    immediate: u64,
    /// SELVEDGE_IMMEDIATE, or 0. Ignore bits that you do not know.
    flags: u32,
    /// The message's channel.
    channel: u32,
    /// The `len` bytes of a selvedge_receive_alloc or of a call's reply, and NULL if there are
    /// none. selvedge_buffer_keep makes them last, as they must if a request is to send them.
    data: *mut c_void,
    /// The cause and remedy of a failure, and otherwise NULL.
    message: *const c_char,
}

growable!(selvedge_status_t: 10);

impl selvedge_status_t {
    const EMPTY: Self = Self {
        request: SELVEDGE_NO_REQUEST,
        token: 0,
        error: SELVEDGE_OK,
        outcome: SELVEDGE_OUTCOME_DONE,
        peer: SELVEDGE_ANY_PEER,
        tag: 0,
        len: 0,
        immediate: 0,
        flags: 0,
        channel: 0,
        data: null_mut(),
        message: null(),
    };

    #[inline(always)]
    pub(crate) fn of_message(status: Status) -> Self {
        Self {
            peer: status.peer.to_bits(),
            tag: status.tag,
            len: status.len,
            immediate: status.immediate.unwrap_or(0),
            flags: if status.immediate.is_some() { SELVEDGE_IMMEDIATE } else { 0 },
            channel: status.channel.into(),
            ..Self::EMPTY
        }
    }

    fn of_error(error: &Error) -> Self {
        let outcome = match error.outcome() {
            Outcome::Done => SELVEDGE_OUTCOME_DONE,
            Outcome::NotDone => SELVEDGE_OUTCOME_NOT_DONE,
            _ => SELVEDGE_OUTCOME_UNKNOWN,
        };
        let peer = error.peer().map_or(SELVEDGE_ANY_PEER, Peer::to_bits);
        let about = error.status().map_or(Self { peer, ..Self::EMPTY }, Self::of_message);
        Self { error: code_of(error), outcome, ..about }
    }

    #[cold]
    #[inline(never)]
    fn of_failure(error: Error, loans: &mut Loans) -> Self {
        Self { message: loans.text(&error), ..Self::of_error(&error) }
    }

    #[inline(always)]
    pub(crate) fn of_completion(completion: Completion, loans: &mut Loans) -> Self {
        let Completion { request, token, result, mut buffer, .. } = completion;
        let (request, mut data) = (request.to_bits(), null_mut());
        // What C lent is raw or a list, so only what the library allocated has a mutable slice.
        if buffer.as_mut_slice().is_some_and(|bytes| !bytes.is_empty()) {
            data = loans.data(buffer.into_vec());
        }
        match result {
            Ok(status) => Self { request, token, data, ..Self::of_message(status) },
            Err(error) => Self { request, token, ..Self::of_failure(error, loans) },
        }
    }
}

/// Ends a blocking call, whose status is optional.
#[inline(always)]
pub(crate) fn conclude(
    result: std::result::Result<Status, Error>,
    place: Option<Place<selvedge_status_t>>,
) -> Result<()> {
    let status = match result {
        Ok(status) => status,
        Err(error) => return Err(conclude_failure(error, place)),
    };
    if let Some(place) = place {
        place.fill(selvedge_status_t::of_message(status));
    }
    Ok(())
}

#[cold]
pub(crate) fn conclude_failure(error: Error, place: Option<Place<selvedge_status_t>>) -> Failed {
    let status = selvedge_status_t::of_error(&error);
    let failed = Failed::from(error);
    if let Some(place) = place {
        place.fill(selvedge_status_t { message: selvedge_last_error(), ..status });
    }
    failed
}

/// Takes up to `count` completions, oldest first, and returns how many. It makes no progress.
/// `status_size` is the size of one of the `statuses`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_next_completions(
    worker: Option<&selvedge_worker_t>,
    count: usize,
    statuses: *mut selvedge_status_t,
    status_size: usize,
) -> c_int {
    with(worker, |state| {
        // SAFETY: the header's conventions.
        let first = unsafe { Place::new(statuses, status_size, "statuses") }?;
        let (loans, mut taken) = (state.lent.batch.recall(), 0);
        while taken < count.min(MAX_COUNT) {
            let Some(completion) = state.worker.next_completion() else { break };
            // SAFETY: the array has `count` places.
            unsafe { first.at(taken) }.fill(selvedge_status_t::of_completion(completion, loans));
            taken += 1;
        }
        Ok(taken)
    })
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
            place.fill(selvedge_status_t::of_completion(completion, loans));
        }
        result
    })
}

/// Ends an operation early, whatever its peer is doing. It still has its one completion: success
/// if it was done already, and otherwise SELVEDGE_CANCELLED with an outcome. A cancelled receive
/// leaves its message for another. A request that has ended is ignored.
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

/// Has any operation cancelled after `timeout_ns`, with SELVEDGE_TIMED_OUT.
/// It replaces an earlier limit.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_set_timeout(
    worker: Option<&selvedge_worker_t>,
    request: selvedge_request_t,
    timeout_ns: i64,
) -> c_int {
    with(worker, |state| {
        // A deadline cannot be removed, but 292 years is as good.
        if let Some(when) = deadline(timeout_ns).or_else(|| deadline(i64::MAX)) {
            state.worker.set_deadline(Request::from_bits(request), when);
        }
        Ok(())
    })
}
