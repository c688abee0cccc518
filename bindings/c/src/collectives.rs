//! Operations that all the ranks of a team take part in.

use std::ffi::{c_int, c_void};

use crate::arguments::{bytes_mut, lent};
use crate::handles::selvedge_request_t;
use crate::operands::{apart, borrowed};
use crate::operations::{reduction, selvedge_op_t};
use crate::team::{run_collective, selvedge_team_t, start_collective, team_of};
use crate::worker::{selvedge_worker_t, with};

/// Completes once every rank of the team has started it. It says nothing about messages and
/// accesses that are under way: flush those first.
///
/// Every collective needs each rank's progress until it has ended there. Its `len` is in bytes.
/// An input and an output do not overlap, and one that only the root uses may be NULL elsewhere.
/// After a failure, the bytes that it would have written are unspecified. A call that fails at once
/// over an argument, other than its worker or its team, does selvedge_refuse_collective.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_barrier(
    worker: Option<&selvedge_worker_t>,
    team: Option<&selvedge_team_t>,
    token: u64,
    request: Option<&mut selvedge_request_t>,
) -> c_int {
    start_collective(worker, team, request, |worker, team| Ok(worker.barrier(team, token)))
}

/// Fills every rank's `data` with that of `root`, which has the same length.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_broadcast(
    worker: Option<&selvedge_worker_t>,
    team: Option<&selvedge_team_t>,
    root: usize,
    data: *mut c_void,
    len: usize,
    token: u64,
    request: Option<&mut selvedge_request_t>,
) -> c_int {
    start_collective(worker, team, request, |worker, team| {
        // SAFETY: the header's conventions.
        let buffer = unsafe { lent(data, len, false) }?;
        Ok(worker.broadcast(team, root, buffer, token))
    })
}

/// Gives every rank the blocks of all. The `len` bytes are one equal block for each rank, in their
/// order, and the caller has filled in its own.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_all_gather(
    worker: Option<&selvedge_worker_t>,
    team: Option<&selvedge_team_t>,
    data: *mut c_void,
    len: usize,
    token: u64,
    request: Option<&mut selvedge_request_t>,
) -> c_int {
    start_collective(worker, team, request, |worker, team| {
        // SAFETY: the header's conventions.
        let buffer = unsafe { lent(data, len, false) }?;
        Ok(worker.all_gather(team, buffer, token))
    })
}

/// Sends block `j` of each rank `i`'s input to block `i` of rank `j`'s output. Both have `len`
/// bytes, which are one equal block for each rank, and they do not overlap.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_all_to_all(
    worker: Option<&selvedge_worker_t>,
    team: Option<&selvedge_team_t>,
    input: *const c_void,
    output: *mut c_void,
    len: usize,
    token: u64,
    request: Option<&mut selvedge_request_t>,
) -> c_int {
    start_collective(worker, team, request, |worker, team| {
        // SAFETY: the header's conventions.
        let (input, output) = unsafe { apart((input, len), (output, len)) }?;
        Ok(worker.all_to_all(team, input, output, token))
    })
}

/// Replaces each number in the `len` bytes with the reduction of all the ranks' numbers there.
/// Every rank gets the same bits. The numbers need no alignment.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_all_reduce(
    worker: Option<&selvedge_worker_t>,
    team: Option<&selvedge_team_t>,
    operation: selvedge_op_t,
    data: *mut c_void,
    len: usize,
    token: u64,
    request: Option<&mut selvedge_request_t>,
) -> c_int {
    start_collective(worker, team, request, |worker, team| {
        let (reduction, scalar) = reduction(operation)?;
        // SAFETY: the header's conventions.
        let buffer = unsafe { lent(data, len, false) }?;
        Ok(worker.all_reduce(team, reduction, scalar, buffer, token))
    })
}

/// Does selvedge_barrier, and drives the worker until it ends. Other completions wait.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_barrier_blocking(
    worker: Option<&selvedge_worker_t>,
    team: Option<&selvedge_team_t>,
) -> c_int {
    run_collective(worker, team, |worker, team| Ok(worker.barrier_blocking(team)))
}

/// Does selvedge_broadcast, and drives the worker until it ends. Other completions wait.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_broadcast_blocking(
    worker: Option<&selvedge_worker_t>,
    team: Option<&selvedge_team_t>,
    root: usize,
    data: *mut c_void,
    len: usize,
) -> c_int {
    run_collective(worker, team, |worker, team| {
        // SAFETY: the header's conventions.
        let buffer = unsafe { bytes_mut(data, len) }?;
        Ok(worker.broadcast_blocking(team, root, buffer))
    })
}

/// Does selvedge_all_gather, and drives the worker until it ends. Other completions wait.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_all_gather_blocking(
    worker: Option<&selvedge_worker_t>,
    team: Option<&selvedge_team_t>,
    data: *mut c_void,
    len: usize,
) -> c_int {
    run_collective(worker, team, |worker, team| {
        // SAFETY: the header's conventions.
        let buffer = unsafe { bytes_mut(data, len) }?;
        Ok(worker.all_gather_blocking(team, buffer))
    })
}

/// Does selvedge_all_to_all, and drives the worker until it ends. Other completions wait.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_all_to_all_blocking(
    worker: Option<&selvedge_worker_t>,
    team: Option<&selvedge_team_t>,
    input: *const c_void,
    output: *mut c_void,
    len: usize,
) -> c_int {
    run_collective(worker, team, |worker, team| {
        // SAFETY: the header's conventions.
        let (input, output) = unsafe { borrowed((input, len), (output, len)) }?;
        Ok(worker.all_to_all_blocking(team, input, output))
    })
}

/// Does selvedge_all_reduce, and drives the worker until it ends. Other completions wait.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_all_reduce_blocking(
    worker: Option<&selvedge_worker_t>,
    team: Option<&selvedge_team_t>,
    operation: selvedge_op_t,
    data: *mut c_void,
    len: usize,
) -> c_int {
    run_collective(worker, team, |worker, team| {
        let how = reduction(operation)?;
        // SAFETY: the header's conventions.
        let numbers = unsafe { bytes_mut(data, len) }?;
        Ok(worker.all_reduce_bytes_blocking(team, how, None, numbers))
    })
}

/// Takes the place of a collective that this rank cannot start. The other ranks' calls fail as they
/// do for any bad argument, with SELVEDGE_ERROR_INVALID_INPUT, and are not paired with this rank's
/// next. It has no completion, but needs this rank's progress like any collective.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_refuse_collective(
    worker: Option<&selvedge_worker_t>,
    team: Option<&selvedge_team_t>,
) -> c_int {
    with(worker, |state| Ok(state.worker.refuse_collective(team_of(team)?)?))
}

/// Does selvedge_refuse_collective, and drives the worker until it ends. Other completions wait.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_refuse_collective_blocking(
    worker: Option<&selvedge_worker_t>,
    team: Option<&selvedge_team_t>,
) -> c_int {
    with(worker, |state| Ok(state.worker.refuse_collective_blocking(team_of(team)?)?))
}
