//! The ranks of a job.

use std::ffi::{c_int, c_void};

use selvedge::{Address, Job};

use crate::arguments::{array, hand_over, required};
use crate::boundary::{MAX_COUNT, answer, free};
use crate::error::Failed;
use crate::handles::selvedge_peer_t;
use crate::worker::{selvedge_worker_t, state_of, with};

/// This process's rank, and the address of one worker for each rank.
pub struct selvedge_job_t(pub(crate) Job);

/// Joins the job that a launcher started this process in, with `worker` as this rank's, and waits
/// for the other ranks to join. With no launcher, it is a job of one.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_job_from_env(
    worker: Option<&selvedge_worker_t>,
    job: Option<&mut *mut selvedge_job_t>,
) -> c_int {
    answer(|| {
        hand_over(job, "job", || {
            state_of(worker)?.enter(|state| Ok(selvedge_job_t(Job::from_env(&mut state.worker)?)))
        })
    })
}

/// Makes a job whose addresses the program has exchanged itself. `addresses` is `size` blocks of
/// `address_len` bytes, in the order of the ranks. Each is an address in either byte form, with any
/// padding after it. They are copied during the call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_job_new(
    rank: usize,
    size: usize,
    addresses: *const c_void,
    address_len: usize,
    job: Option<&mut *mut selvedge_job_t>,
) -> c_int {
    answer(|| {
        hand_over(job, "job", || {
            if size > MAX_COUNT {
                return Err(Failed::invalid("`size` is more than any job's; is it negative?"));
            }
            let all = array(addresses.cast::<u8>(), size.saturating_mul(address_len), "addresses")?;
            // SAFETY: the header's conventions.
            let all = unsafe { all.as_ref() };
            let parse = |rank: usize| {
                Address::from_bytes(&all[rank * address_len..][..address_len])
                    .map_err(|error| Failed::invalid(format_args!("rank {rank}: {error}")))
            };
            Ok(selvedge_job_t(Job::new(rank, (0..size).map(parse).collect::<Result<_, _>>()?)?))
        })
    })
}

/// Returns this process's rank, from 0.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_job_rank(job: Option<&selvedge_job_t>) -> c_int {
    answer(|| Ok(required(job, "job")?.0.rank()))
}

/// Returns how many ranks there are.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_job_size(job: Option<&selvedge_job_t>) -> c_int {
    answer(|| Ok(required(job, "job")?.0.size()))
}

/// Gives any worker's handle for a rank. The link is made on first use.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_job_peer(
    worker: Option<&selvedge_worker_t>,
    job: Option<&selvedge_job_t>,
    rank: usize,
    peer: Option<&mut selvedge_peer_t>,
) -> c_int {
    with(worker, |state| {
        let (job, peer) = (&required(job, "job")?.0, required(peer, "peer")?);
        *peer = job.peer(&mut state.worker, rank)?.to_bits();
        Ok(())
    })
}

/// Frees a job's handle. Its teams and peers go on working.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_job_free(job: Option<Box<selvedge_job_t>>) -> c_int {
    free(job)
}
