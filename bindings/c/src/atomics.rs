//! Atomic updates of a word in a peer's region.

use std::ffi::c_int;
use std::ptr::null;

use crate::access::{Target, selvedge_access_options_t};
use crate::arguments::required;
use crate::boundary::specialized;
use crate::growable::Place;
use crate::handles::{selvedge_peer_t, selvedge_request_t};
use crate::operations::{SELVEDGE_OP_SUM, SELVEDGE_TYPE_U64, atomic, selvedge_op_t, word_len};
use crate::options::Lists;
use crate::region::selvedge_remote_key_t;
use crate::status::{conclude_access, selvedge_status_t};
use crate::worker::{selvedge_worker_t, start, with};

const USUAL: (selvedge_op_t, *const selvedge_access_options_t) =
    (SELVEDGE_OP_SUM | SELVEDGE_TYPE_U64, null());

/// Updates the aligned word at `offset` in a peer's region, at once or not at all, as
/// selvedge_try_put writes. Only SELVEDGE_OP_COMPARE_SWAP reads `expected`. A word of 32 bits takes
/// the low bits of that and of `operand`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_try_atomic(
    worker: Option<&selvedge_worker_t>,
    peer: selvedge_peer_t,
    key: selvedge_remote_key_t,
    offset: u64,
    operation: selvedge_op_t,
    expected: u64,
    operand: u64,
    options: *const selvedge_access_options_t,
) -> c_int {
    let how = (operation, options);
    specialized!(
        how == USUAL,
        with(worker, |state| {
            let (operation, options) = how;
            // SAFETY: the header's conventions.
            let access = unsafe { Target::plain((peer, key, offset), options) }?;
            Ok(state.worker.try_atomic(access, atomic(operation, expected, operand)?)?)
        })
    )
}

/// Starts such an update. As a put's, its end is local.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_atomic(
    worker: Option<&selvedge_worker_t>,
    peer: selvedge_peer_t,
    key: selvedge_remote_key_t,
    offset: u64,
    operation: selvedge_op_t,
    expected: u64,
    operand: u64,
    options: *const selvedge_access_options_t,
    token: u64,
    request: Option<&mut selvedge_request_t>,
) -> c_int {
    start(worker, request, |state| {
        // SAFETY: the header's conventions.
        let target = unsafe { Target::new((peer, key, offset), options, Lists::Refused) }?;
        let update = atomic(operation, expected, operand)?;
        let notify = target.notify(&state.worker, token)?;
        Ok(state.worker.atomic(target.access, update, notify))
    })
}

/// Starts such an update, and completes with the word's old bits as the status's `immediate`.
/// Those of a 32-bit word are the low half, and the rest is zero.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_fetch(
    worker: Option<&selvedge_worker_t>,
    peer: selvedge_peer_t,
    key: selvedge_remote_key_t,
    offset: u64,
    operation: selvedge_op_t,
    expected: u64,
    operand: u64,
    options: *const selvedge_access_options_t,
    token: u64,
    request: Option<&mut selvedge_request_t>,
) -> c_int {
    start(worker, request, |state| {
        // SAFETY: the header's conventions.
        let access = unsafe { Target::plain((peer, key, offset), options) }?;
        Ok(state.worker.fetch(access, atomic(operation, expected, operand)?, token))
    })
}

/// Updates a word, drives the worker meanwhile, and stores the word's old bits in `old`.
/// It fills the optional `status` whatever the result.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_fetch_blocking(
    worker: Option<&selvedge_worker_t>,
    peer: selvedge_peer_t,
    key: selvedge_remote_key_t,
    offset: u64,
    operation: selvedge_op_t,
    expected: u64,
    operand: u64,
    options: *const selvedge_access_options_t,
    old: Option<&mut u64>,
    status: *mut selvedge_status_t,
    status_size: usize,
) -> c_int {
    let how = (operation, options);
    specialized!(
        how == USUAL,
        with(worker, |state| {
            let ((operation, options), old) = (how, required(old, "old")?);
            // SAFETY: the header's conventions.
            let access = unsafe { Target::plain((peer, key, offset), options) }?;
            // SAFETY: the header's conventions.
            let place = unsafe { Place::optional(status, status_size) }?;
            let fetched =
                state.worker.fetch_blocking(access, atomic(operation, expected, operand)?);
            let fetched = fetched.inspect(|&bits| *old = bits).map(Some);
            conclude_access(fetched, (peer, word_len(operation)), place)
        })
    )
}
