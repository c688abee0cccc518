//! Sending and receiving tagged messages.

use std::ffi::{c_int, c_void};
use std::ptr::null;

use crate::arguments::{bytes, bytes_mut, lent};
use crate::boundary::specialized;
use crate::growable::Place;
use crate::handles::{selvedge_peer_t, selvedge_request_t};
use crate::options::{
    Lists, Wanted, envelope, selvedge_receive_options_t, selvedge_send_options_t,
};
use crate::status::{conclude, conclude_failure, selvedge_status_t};
use crate::worker::{selvedge_worker_t, start, with};

/// Copies up to SELVEDGE_MAX_TRY_SEND bytes to the link at once, with no completion.
///
/// It gives SELVEDGE_ERROR_WOULD_BLOCK while the link is still being made, is full or has no
/// credit; selvedge_wait returns when that may have changed. Between hosts, what the socket or the
/// adapter does not take at once goes at a later progress.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_try_send(
    worker: Option<&selvedge_worker_t>,
    peer: selvedge_peer_t,
    tag: u64,
    data: *const c_void,
    len: usize,
    options: *const selvedge_send_options_t,
) -> c_int {
    specialized!(
        options == null(),
        with(worker, |state| {
            // SAFETY: the header's conventions.
            let (data, (envelope, _)) =
                unsafe { (bytes(data, len)?, envelope(peer, tag, options, Lists::Refused)?) };
            Ok(state.worker.try_send(envelope, data)?)
        })
    )
}

/// Starts a send of any length.
///
/// A short message completes once the ring, the adapter or the kernel holds it, and may wait in a
/// batch until the next progress. A long or synchronous one, or one past the receiver's budget,
/// completes once a receive has it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_send(
    worker: Option<&selvedge_worker_t>,
    peer: selvedge_peer_t,
    tag: u64,
    data: *const c_void,
    len: usize,
    options: *const selvedge_send_options_t,
    token: u64,
    request: Option<&mut selvedge_request_t>,
) -> c_int {
    specialized!(
        options == null(),
        start(worker, request, |state| {
            // SAFETY: the header's conventions.
            let (envelope, is_list) = unsafe { envelope(peer, tag, options, Lists::Taken) }?;
            // SAFETY: the header's conventions.
            Ok(state.worker.send(envelope, unsafe { lent(data, len, is_list) }?, token))
        })
    )
}

/// Starts a receive of up to `len` bytes, from one peer or from SELVEDGE_ANY_PEER.
///
/// Messages from one peer match in the order sent, and receives in the order posted. A message
/// that does not fit fills the room, and ends in SELVEDGE_ERROR_TRUNCATED. A receive from one peer
/// fails if that peer closes or dies first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_receive(
    worker: Option<&selvedge_worker_t>,
    peer: selvedge_peer_t,
    tag: u64,
    data: *mut c_void,
    len: usize,
    options: *const selvedge_receive_options_t,
    token: u64,
    request: Option<&mut selvedge_request_t>,
) -> c_int {
    specialized!(
        options == null(),
        start(worker, request, |state| {
            // SAFETY: the header's conventions.
            let wanted = unsafe { Wanted::new(peer, tag, options, Lists::Taken) }?;
            // SAFETY: the header's conventions.
            let buffer = unsafe { lent(data, len, wanted.is_list) }?;
            Ok(state.worker.receive(wanted.for_receive(&state.claims)?, buffer, token))
        })
    )
}

/// Starts a receive of unknown length. The completion's `data` is the whole message.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_receive_alloc(
    worker: Option<&selvedge_worker_t>,
    peer: selvedge_peer_t,
    tag: u64,
    options: *const selvedge_receive_options_t,
    token: u64,
    request: Option<&mut selvedge_request_t>,
) -> c_int {
    start(worker, request, |state| {
        // SAFETY: the header's conventions.
        let wanted = unsafe { Wanted::new(peer, tag, options, Lists::Refused) }?;
        Ok(state.worker.receive_vec(wanted.for_receive(&state.claims)?, token))
    })
}

/// Sends, and drives the worker until selvedge_send would complete. Other completions wait.
///
/// A long message waits for its receive, so two peers must not both send one before they receive.
/// If the send fails, the optional `status` is filled, and says how far it got.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_send_blocking(
    worker: Option<&selvedge_worker_t>,
    peer: selvedge_peer_t,
    tag: u64,
    data: *const c_void,
    len: usize,
    options: *const selvedge_send_options_t,
    status: *mut selvedge_status_t,
    status_size: usize,
) -> c_int {
    with(worker, |state| {
        // SAFETY: the header's conventions.
        let (data, place, (envelope, _)) = unsafe {
            let place = Place::optional(status, status_size)?;
            (bytes(data, len)?, place, envelope(peer, tag, options, Lists::Refused)?)
        };
        state.worker.send_blocking(envelope, data).map_err(|error| conclude_failure(error, place))
    })
}

/// Receives, and drives the worker meanwhile. Other completions wait.
///
/// The optional `status` is filled however the receive ends. For long messages on one host,
/// selvedge_receive is faster, since it lets the sender copy too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_receive_blocking(
    worker: Option<&selvedge_worker_t>,
    peer: selvedge_peer_t,
    tag: u64,
    data: *mut c_void,
    len: usize,
    options: *const selvedge_receive_options_t,
    status: *mut selvedge_status_t,
    status_size: usize,
) -> c_int {
    with(worker, |state| {
        // SAFETY: the header's conventions.
        let (buffer, place, wanted) = unsafe {
            let place = Place::optional(status, status_size)?;
            (bytes_mut(data, len)?, place, Wanted::new(peer, tag, options, Lists::Refused)?)
        };
        conclude(state.worker.receive_blocking(wanted.for_receive(&state.claims)?, buffer), place)
    })
}
