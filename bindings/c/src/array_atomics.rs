//! Atomic updates of each number in an array in a peer's region.

use std::ffi::{c_int, c_void};

use selvedge::MAX_ARRAY_BYTES;

use crate::access::{Target, selvedge_access_options_t};
use crate::arguments::{bytes, lent};
use crate::handles::{selvedge_peer_t, selvedge_request_t};
use crate::operations::{array_atomic, selvedge_op_t};
use crate::options::Lists;
use crate::region::selvedge_remote_key_t;
use crate::worker::{selvedge_worker_t, start, with};

/// The most bytes of a region that one array atomic updates.
pub const SELVEDGE_MAX_ARRAY_BYTES: usize = 4096;
const _: () = assert!(SELVEDGE_MAX_ARRAY_BYTES == MAX_ARRAY_BYTES);

/// Updates each number of an array atomically, at once or not at all, as selvedge_try_put writes.
///
/// The `len` bytes at `data` are an operand for each number. For a swap that has a condition or a
/// mask, a comparand for each number follows those. The peer's worker performs it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_try_array_atomic(
    worker: Option<&selvedge_worker_t>,
    peer: selvedge_peer_t,
    key: selvedge_remote_key_t,
    offset: u64,
    operation: selvedge_op_t,
    data: *const c_void,
    len: usize,
    options: *const selvedge_access_options_t,
) -> c_int {
    with(worker, |state| {
        // SAFETY: the header's conventions.
        let (operands, access) =
            unsafe { (bytes(data, len)?, Target::plain((peer, key, offset), options)?) };
        Ok(state.worker.try_array_atomic(access, array_atomic(operation)?, operands)?)
    })
}

/// Starts such an update. As a put's, its end is local.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_array_atomic(
    worker: Option<&selvedge_worker_t>,
    peer: selvedge_peer_t,
    key: selvedge_remote_key_t,
    offset: u64,
    operation: selvedge_op_t,
    data: *const c_void,
    len: usize,
    options: *const selvedge_access_options_t,
    token: u64,
    request: Option<&mut selvedge_request_t>,
) -> c_int {
    start(worker, request, |state| {
        // SAFETY: the header's conventions.
        let target = unsafe { Target::new((peer, key, offset), options, Lists::Refused) }?;
        // SAFETY: the header's conventions.
        let operands = unsafe { lent(data, len, false) }?;
        let notify = target.notify(&state.worker, token)?;
        Ok(state.worker.array_atomic(target.access, array_atomic(operation)?, operands, notify))
    })
}

/// Starts such an update, and completes with the old values in the operands' place.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_array_fetch(
    worker: Option<&selvedge_worker_t>,
    peer: selvedge_peer_t,
    key: selvedge_remote_key_t,
    offset: u64,
    operation: selvedge_op_t,
    data: *mut c_void,
    len: usize,
    options: *const selvedge_access_options_t,
    token: u64,
    request: Option<&mut selvedge_request_t>,
) -> c_int {
    start(worker, request, |state| {
        // SAFETY: the header's conventions.
        let (operands, access) =
            unsafe { (lent(data, len, false)?, Target::plain((peer, key, offset), options)?) };
        Ok(state.worker.array_fetch(access, array_atomic(operation)?, operands, token))
    })
}
