//! Collectives from an input to an output.

use std::ffi::{c_int, c_void};

use selvedge::Team;

use crate::arguments::array;
use crate::error::Result;
use crate::handles::selvedge_request_t;
use crate::operands::{apart, borrowed};
use crate::operations::{reduction, selvedge_op_t};
use crate::team::{run_collective, selvedge_team_t, start_collective};
use crate::worker::selvedge_worker_t;

/// # Safety
/// Unless it is null, `lens` must have a number for each rank, which stay as they are for `'a`.
unsafe fn blocks<'a>(team: &Team, lens: *const usize, name: &'static str) -> Result<&'a [usize]> {
    // SAFETY: the caller keeps that many readable and unchanged.
    array(lens, team.size(), name).map(|lens| unsafe { lens.as_ref() })
}

fn total(lens: &[usize]) -> usize {
    lens.iter().fold(0, |sum, &len| sum.saturating_add(len))
}

/// The length of what only the root has.
fn at(team: &Team, root: usize, len: usize) -> usize {
    if team.rank() == root { len } else { 0 }
}

/// Gives `root` each rank's input, in their order. The inputs have one length, and only the root's
/// output is used.
/// `len` is an input's length.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_gather(
    worker: Option<&selvedge_worker_t>,
    team: Option<&selvedge_team_t>,
    root: usize,
    input: *const c_void,
    output: *mut c_void,
    len: usize,
    token: u64,
    request: Option<&mut selvedge_request_t>,
) -> c_int {
    start_collective(worker, team, request, |worker, team| {
        // SAFETY: the header's conventions.
        let (input, output) = unsafe {
            apart((input, len), (output, at(team, root, len.saturating_mul(team.size()))))
        }?;
        Ok(worker.gather(team, root, input, output, token))
    })
}

/// Does selvedge_gather, and drives the worker until it ends. Other completions wait.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_gather_blocking(
    worker: Option<&selvedge_worker_t>,
    team: Option<&selvedge_team_t>,
    root: usize,
    input: *const c_void,
    output: *mut c_void,
    len: usize,
) -> c_int {
    run_collective(worker, team, |worker, team| {
        // SAFETY: the header's conventions.
        let (input, output) = unsafe {
            borrowed((input, len), (output, at(team, root, len.saturating_mul(team.size()))))
        }?;
        Ok(worker.gather_blocking(team, root, input, output))
    })
}

/// Gives rank `i` block `i` of `root`'s input. The outputs have one length, and only the root's
/// input is used.
/// `len` is an output's length.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_scatter(
    worker: Option<&selvedge_worker_t>,
    team: Option<&selvedge_team_t>,
    root: usize,
    input: *const c_void,
    output: *mut c_void,
    len: usize,
    token: u64,
    request: Option<&mut selvedge_request_t>,
) -> c_int {
    start_collective(worker, team, request, |worker, team| {
        // SAFETY: the header's conventions.
        let (input, output) = unsafe {
            apart((input, at(team, root, len.saturating_mul(team.size()))), (output, len))
        }?;
        Ok(worker.scatter(team, root, input, output, token))
    })
}

/// Does selvedge_scatter, and drives the worker until it ends. Other completions wait.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_scatter_blocking(
    worker: Option<&selvedge_worker_t>,
    team: Option<&selvedge_team_t>,
    root: usize,
    input: *const c_void,
    output: *mut c_void,
    len: usize,
) -> c_int {
    run_collective(worker, team, |worker, team| {
        // SAFETY: the header's conventions.
        let (input, output) = unsafe {
            borrowed((input, at(team, root, len.saturating_mul(team.size()))), (output, len))
        }?;
        Ok(worker.scatter_blocking(team, root, input, output))
    })
}

/// Gives every rank each rank's input, in their order. The inputs have one length.
/// `len` is an input's length.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_all_gather_into(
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
        let (input, output) =
            unsafe { apart((input, len), (output, len.saturating_mul(team.size()))) }?;
        Ok(worker.all_gather_into(team, input, output, token))
    })
}

/// Does selvedge_all_gather_into, and drives the worker until it ends. Other completions wait.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_all_gather_into_blocking(
    worker: Option<&selvedge_worker_t>,
    team: Option<&selvedge_team_t>,
    input: *const c_void,
    output: *mut c_void,
    len: usize,
) -> c_int {
    run_collective(worker, team, |worker, team| {
        // SAFETY: the header's conventions.
        let (input, output) =
            unsafe { borrowed((input, len), (output, len.saturating_mul(team.size()))) }?;
        Ok(worker.all_gather_into_blocking(team, input, output))
    })
}

/// Gives every rank each rank's input, end to end. `lens` has the length of each, in bytes, and is
/// the same on all ranks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_all_gather_uneven(
    worker: Option<&selvedge_worker_t>,
    team: Option<&selvedge_team_t>,
    input: *const c_void,
    output: *mut c_void,
    lens: *const usize,
    token: u64,
    request: Option<&mut selvedge_request_t>,
) -> c_int {
    start_collective(worker, team, request, |worker, team| {
        // SAFETY: the header's conventions.
        let lens = unsafe { blocks(team, lens, "lens") }?;
        // SAFETY: the header's conventions.
        let (input, output) = unsafe { apart((input, lens[team.rank()]), (output, total(lens))) }?;
        Ok(worker.all_gather_uneven(team, input, output, lens, token))
    })
}

/// Does selvedge_all_gather_uneven, and drives the worker until it ends. Other completions wait.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_all_gather_uneven_blocking(
    worker: Option<&selvedge_worker_t>,
    team: Option<&selvedge_team_t>,
    input: *const c_void,
    output: *mut c_void,
    lens: *const usize,
) -> c_int {
    run_collective(worker, team, |worker, team| {
        // SAFETY: the header's conventions.
        let lens = unsafe { blocks(team, lens, "lens") }?;
        // SAFETY: the header's conventions.
        let (input, output) =
            unsafe { borrowed((input, lens[team.rank()]), (output, total(lens))) }?;
        Ok(worker.all_gather_uneven_blocking(team, input, output, lens))
    })
}

/// Sends block `j` of each rank `i`'s input to block `i` of rank `j`'s output. The blocks lie end to
/// end, and the lists have their lengths in bytes, one for each rank.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_all_to_all_uneven(
    worker: Option<&selvedge_worker_t>,
    team: Option<&selvedge_team_t>,
    input: *const c_void,
    input_lens: *const usize,
    output: *mut c_void,
    output_lens: *const usize,
    token: u64,
    request: Option<&mut selvedge_request_t>,
) -> c_int {
    start_collective(worker, team, request, |worker, team| {
        // SAFETY: the header's conventions.
        let (input_lens, output_lens) = unsafe {
            (blocks(team, input_lens, "input_lens")?, blocks(team, output_lens, "output_lens")?)
        };
        // SAFETY: the header's conventions.
        let (input, output) =
            unsafe { apart((input, total(input_lens)), (output, total(output_lens))) }?;
        Ok(worker.all_to_all_uneven(team, input, input_lens, output, output_lens, token))
    })
}

/// Does selvedge_all_to_all_uneven, and drives the worker until it ends. Other completions wait.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_all_to_all_uneven_blocking(
    worker: Option<&selvedge_worker_t>,
    team: Option<&selvedge_team_t>,
    input: *const c_void,
    input_lens: *const usize,
    output: *mut c_void,
    output_lens: *const usize,
) -> c_int {
    run_collective(worker, team, |worker, team| {
        // SAFETY: the header's conventions.
        let (input_lens, output_lens) = unsafe {
            (blocks(team, input_lens, "input_lens")?, blocks(team, output_lens, "output_lens")?)
        };
        // SAFETY: the header's conventions.
        let (input, output) =
            unsafe { borrowed((input, total(input_lens)), (output, total(output_lens))) }?;
        Ok(worker.all_to_all_uneven_blocking(team, input, input_lens, output, output_lens))
    })
}

/// Gives `root` the reduction of all the ranks' inputs. Only the root's output is used.
/// `len` is an input's length.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_reduce(
    worker: Option<&selvedge_worker_t>,
    team: Option<&selvedge_team_t>,
    root: usize,
    operation: selvedge_op_t,
    input: *const c_void,
    output: *mut c_void,
    len: usize,
    token: u64,
    request: Option<&mut selvedge_request_t>,
) -> c_int {
    start_collective(worker, team, request, |worker, team| {
        let (reduction, scalar) = reduction(operation)?;
        // SAFETY: the header's conventions.
        let (input, output) = unsafe { apart((input, len), (output, at(team, root, len))) }?;
        Ok(worker.reduce(team, root, reduction, scalar, input, output, token))
    })
}

/// Does selvedge_reduce, and drives the worker until it ends. Other completions wait.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_reduce_blocking(
    worker: Option<&selvedge_worker_t>,
    team: Option<&selvedge_team_t>,
    root: usize,
    operation: selvedge_op_t,
    input: *const c_void,
    output: *mut c_void,
    len: usize,
) -> c_int {
    run_collective(worker, team, |worker, team| {
        let how = reduction(operation)?;
        // SAFETY: the header's conventions.
        let (input, output) = unsafe { borrowed((input, len), (output, at(team, root, len))) }?;
        Ok(worker.reduce_bytes_blocking(team, root, how, input, output))
    })
}

/// Gives every rank the reduction of all the ranks' inputs, which stay as they are.
/// `len` is an input's length.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_all_reduce_into(
    worker: Option<&selvedge_worker_t>,
    team: Option<&selvedge_team_t>,
    operation: selvedge_op_t,
    input: *const c_void,
    output: *mut c_void,
    len: usize,
    token: u64,
    request: Option<&mut selvedge_request_t>,
) -> c_int {
    start_collective(worker, team, request, |worker, team| {
        let (reduction, scalar) = reduction(operation)?;
        // SAFETY: the header's conventions.
        let (input, output) = unsafe { apart((input, len), (output, len)) }?;
        Ok(worker.all_reduce_into(team, reduction, scalar, input, output, token))
    })
}

/// Does selvedge_all_reduce_into, and drives the worker until it ends. Other completions wait.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_all_reduce_into_blocking(
    worker: Option<&selvedge_worker_t>,
    team: Option<&selvedge_team_t>,
    operation: selvedge_op_t,
    input: *const c_void,
    output: *mut c_void,
    len: usize,
) -> c_int {
    run_collective(worker, team, |worker, team| {
        let how = reduction(operation)?;
        // SAFETY: the header's conventions.
        let (input, output) = unsafe { borrowed((input, len), (output, len)) }?;
        Ok(worker.all_reduce_bytes_blocking(team, how, Some(input), output))
    })
}

/// Gives rank `i` the reduction of block `i` of all the ranks' inputs. The outputs have one length.
/// `len` is an output's length.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_reduce_scatter(
    worker: Option<&selvedge_worker_t>,
    team: Option<&selvedge_team_t>,
    operation: selvedge_op_t,
    input: *const c_void,
    output: *mut c_void,
    len: usize,
    token: u64,
    request: Option<&mut selvedge_request_t>,
) -> c_int {
    start_collective(worker, team, request, |worker, team| {
        let (reduction, scalar) = reduction(operation)?;
        // SAFETY: the header's conventions.
        let (input, output) =
            unsafe { apart((input, len.saturating_mul(team.size())), (output, len)) }?;
        Ok(worker.reduce_scatter(team, reduction, scalar, input, output, token))
    })
}

/// Does selvedge_reduce_scatter, and drives the worker until it ends. Other completions wait.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_reduce_scatter_blocking(
    worker: Option<&selvedge_worker_t>,
    team: Option<&selvedge_team_t>,
    operation: selvedge_op_t,
    input: *const c_void,
    output: *mut c_void,
    len: usize,
) -> c_int {
    run_collective(worker, team, |worker, team| {
        let how = reduction(operation)?;
        // SAFETY: the header's conventions.
        let (input, output) =
            unsafe { borrowed((input, len.saturating_mul(team.size())), (output, len)) }?;
        Ok(worker.reduce_scatter_bytes_blocking(team, how, input, output))
    })
}
