//! What C is told of an operation's end.

use std::ffi::{c_char, c_void};
use std::ptr::{null, null_mut};

use selvedge::{Buffer, Completion, Error, Outcome, Peer, Request, Status};

use crate::error::{Failed, Result, SELVEDGE_OK, code_of, selvedge_last_error};
use crate::growable::{Place, growable};
use crate::handles::{SELVEDGE_ANY_PEER, SELVEDGE_NO_REQUEST, selvedge_peer_t, selvedge_request_t};
use crate::loans::Loans;
use crate::options::SELVEDGE_FLAG_IMMEDIATE;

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
    /// How much of the operation took effect: a SELVEDGE_OUTCOME_* value. Later releases may add
    /// others.
    outcome: i32,
    /// The other end, or SELVEDGE_ANY_PEER if a failure names none.
    peer: selvedge_peer_t,
    /// The tag as sent, ignored bits included.
    tag: u64,
    /// The length as sent, in bytes, even if the message was truncated. For a call, the reply's.
    len: usize,
    /// The immediate data, if `flags` says that there is any. For a fetch, the word's old bits.
    immediate: u64,
    /// SELVEDGE_FLAG_IMMEDIATE, or 0. Ignore bits that you do not know.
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
    pub(crate) const EMPTY: Self = Self {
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
            flags: if status.immediate.is_some() { SELVEDGE_FLAG_IMMEDIATE } else { 0 },
            channel: status.channel.into(),
            ..Self::EMPTY
        }
    }

    #[inline(always)]
    pub(crate) fn of_success(request: Request, token: u64, status: Status) -> Self {
        Self { request: request.to_bits(), token, ..Self::of_message(status) }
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
}

/// Describes a completion, and lends its data and message.
#[inline(always)]
pub(crate) fn deliver(completion: Completion, place: Place<selvedge_status_t>, loans: &mut Loans) {
    let Completion { request, token, result, mut buffer, .. } = completion;
    match result {
        Ok(status) => {
            place.fill(selvedge_status_t::of_success(request, token, status));
            // What C lent is raw or a list, so only what the library allocated has a mutable slice.
            if buffer.as_mut_slice().is_some() {
                lend_data(buffer, place, loans);
            }
        }
        Err(error) => deliver_failure(request.to_bits(), token, error, place, loans),
    }
}

#[cold]
#[inline(never)]
fn lend_data(buffer: Buffer, place: Place<selvedge_status_t>, loans: &mut Loans) {
    if !buffer.is_empty() {
        place.amend(|status| status.data = loans.data(buffer.into_vec()));
    }
}

#[cold]
#[inline(never)]
fn deliver_failure(
    request: u64,
    token: u64,
    error: Error,
    place: Place<selvedge_status_t>,
    loans: &mut Loans,
) {
    let message = loans.text(&error);
    place.fill(selvedge_status_t {
        request,
        token,
        message,
        ..selvedge_status_t::of_error(&error)
    });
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

/// Ends a blocking access of `len` bytes. A fetch's result has the word's old bits.
#[inline(always)]
pub(crate) fn conclude_access(
    result: std::result::Result<Option<u64>, Error>,
    (peer, len): (selvedge_peer_t, usize),
    place: Option<Place<selvedge_status_t>>,
) -> Result<()> {
    let old = result.map_err(|error| conclude_failure(error, place))?;
    if let Some(place) = place {
        let (immediate, flags) = old.map_or((0, 0), |old| (old, SELVEDGE_FLAG_IMMEDIATE));
        place.fill(selvedge_status_t { peer, len, immediate, flags, ..selvedge_status_t::EMPTY });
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
