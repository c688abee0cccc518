//! Teams of ranks, and their symmetric allocations.

use std::ffi::c_int;
use std::ptr::null_mut;

use selvedge::{Error, Request, Team, Worker};

use crate::arguments::{array, hand_over, required, store};
use crate::boundary::{answer, free};
use crate::error::{Failed, Result};
use crate::handles::{selvedge_peer_t, selvedge_request_t};
use crate::job::selvedge_job_t;
use crate::last_error;
use crate::region::{
    Owner, region_options, selvedge_region_options_t, selvedge_region_t, selvedge_remote_key_t,
};
use crate::worker::{State, selvedge_worker_t, start, state_of, with};

/// Ranks that run collectives together: a whole job, or some of it.
///
/// Its collectives are operations of the worker that it was made with. Every member must start the
/// same ones in the same order. If ranks disagree about one, it fails on all of them, and the team
/// can still be used. A rank that dies, leaves, cancels or times out breaks the team: every
/// collective that needs it fails with an error that names it, and so do all later ones.
pub struct selvedge_team_t(Team);

#[inline(always)]
pub(crate) fn team_of(team: Option<&selvedge_team_t>) -> Result<&Team> {
    Ok(&required(team, "team")?.0)
}

/// Runs the body of a call that starts a collective. It fails only over an argument, and a refusal
/// then takes the collective's place. Without one, the other ranks would pair their calls with this
/// rank's next.
#[inline(always)]
pub(crate) fn start_collective(
    worker: Option<&selvedge_worker_t>,
    team: Option<&selvedge_team_t>,
    request: Option<&mut selvedge_request_t>,
    body: impl FnOnce(&mut Worker, &Team) -> Result<Request>,
) -> c_int {
    start(worker, request, |State { worker, .. }| {
        let team = team_of(team)?;
        body(worker, team).inspect_err(|_| _ = worker.refuse_collective(team))
    })
}

/// The same for one that blocks. The outer error is an argument's, and the inner the collective's.
#[inline(always)]
pub(crate) fn run_collective(
    worker: Option<&selvedge_worker_t>,
    team: Option<&selvedge_team_t>,
    body: impl FnOnce(&mut Worker, &Team) -> Result<std::result::Result<(), Error>>,
) -> c_int {
    with(worker, |State { worker, .. }| {
        let team = team_of(team)?;
        // Handlers may run during the refusal, and calls of theirs may fail.
        let ended = body(worker, team).inspect_err(|_| {
            last_error::preserve(|| _ = worker.refuse_collective_blocking(team));
        })?;
        Ok(ended?)
    })
}

#[cold]
fn no_such_rank(rank: usize) -> Failed {
    Failed::invalid(format_args!("the team has no rank {rank}; use one below its size"))
}

/// Makes a team of all the job's ranks. `worker` must be the one that has this rank's address.
/// It sends nothing. Teams with the same members must be made in the same order on each of them.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_team_new(
    worker: Option<&selvedge_worker_t>,
    job: Option<&selvedge_job_t>,
    team: Option<&mut *mut selvedge_team_t>,
) -> c_int {
    answer(|| {
        hand_over(team, "team", || {
            state_of(worker)?.enter(|state| {
                Ok(selvedge_team_t(Team::new(&mut state.worker, &required(job, "job")?.0)?))
            })
        })
    })
}

/// Makes a team of `count` of a team's ranks, in which `ranks[i]` has rank `i`. Only its members
/// call this, each with the same list. It sends nothing, and works on a broken team too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_team_subset(
    worker: Option<&selvedge_worker_t>,
    team: Option<&selvedge_team_t>,
    ranks: *const usize,
    count: usize,
    subset: Option<&mut *mut selvedge_team_t>,
) -> c_int {
    answer(|| {
        hand_over(subset, "subset", || {
            state_of(worker)?.enter(|state| {
                // SAFETY: the header's conventions.
                let ranks = unsafe { array(ranks, count, "ranks")?.as_ref() };
                Ok(selvedge_team_t(team_of(team)?.subset(&mut state.worker, ranks)?))
            })
        })
    })
}

/// Returns this rank's number in the team.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_team_rank(team: Option<&selvedge_team_t>) -> c_int {
    answer(|| team_of(team).map(Team::rank))
}

/// Returns how many ranks the team has.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_team_size(team: Option<&selvedge_team_t>) -> c_int {
    answer(|| team_of(team).map(Team::size))
}

/// Returns the number in the job of the team's `rank`.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_team_job_rank(team: Option<&selvedge_team_t>, rank: usize) -> c_int {
    answer(|| team_of(team)?.job_rank(rank).ok_or_else(|| no_such_rank(rank)))
}

/// Gives any worker's handle for the team's `rank`. The link is made on first use.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_team_peer(
    worker: Option<&selvedge_worker_t>,
    team: Option<&selvedge_team_t>,
    rank: usize,
    peer: Option<&mut selvedge_peer_t>,
) -> c_int {
    with(worker, |state| {
        let (team, peer) = (team_of(team)?, required(peer, "peer")?);
        *peer = team.peer(&mut state.worker, rank)?.to_bits();
        Ok(())
    })
}

/// Returns 1 once a collective has failed here because the team is broken, and stores the rank that
/// broke it in the optional `rank`. Otherwise returns 0.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_team_broken_by(
    team: Option<&selvedge_team_t>,
    rank: Option<&mut usize>,
) -> c_int {
    answer(|| Ok(team_of(team)?.broken_by().map(|culprit| store(rank, culprit)).is_some()))
}

/// Frees a team's handle. Its collectives that have started go on, and its regions stay.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_team_free(team: Option<Box<selvedge_team_t>>) -> c_int {
    free(team)
}

/// Starts a collective that allocates a region of `len` bytes on every rank, as
/// selvedge_region_allocate does. A failure on one rank is one on all.
///
/// `region` is set during the call, and may be used once the operation has succeeded. It is NULL if
/// this rank has failed already, and the completion then says why. Free it whatever the result.
/// That revokes this rank's part, so pass a barrier first if others may still be using it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_allocate_symmetric(
    worker: Option<&selvedge_worker_t>,
    team: Option<&selvedge_team_t>,
    len: usize,
    rights: u32,
    options: *const selvedge_region_options_t,
    mut region: Option<&mut *mut selvedge_region_t>,
    token: u64,
    request: Option<&mut selvedge_request_t>,
) -> c_int {
    store(region.as_deref_mut(), null_mut());
    start_collective(worker, team, request, |worker, team| {
        // SAFETY: the header's conventions.
        let options = unsafe { region_options(rights, options) }?;
        let region = required(region, "region")?;
        let (made, started) = worker.allocate_symmetric(team, len, options, token);
        if let Some(made) = made {
            *region = Box::into_raw(Box::new(selvedge_region_t(Owner::Team(made))));
        }
        Ok(started)
    })
}

/// Allocates, and drives the worker until selvedge_allocate_symmetric would complete.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_allocate_symmetric_blocking(
    worker: Option<&selvedge_worker_t>,
    team: Option<&selvedge_team_t>,
    len: usize,
    rights: u32,
    options: *const selvedge_region_options_t,
    mut region: Option<&mut *mut selvedge_region_t>,
) -> c_int {
    store(region.as_deref_mut(), null_mut());
    run_collective(worker, team, |worker, team| {
        // SAFETY: the header's conventions.
        let options = unsafe { region_options(rights, options) }?;
        let region = required(region, "region")?;
        let made = worker.allocate_symmetric_blocking(team, len, options);
        Ok(made.map(|made| *region = Box::into_raw(Box::new(selvedge_region_t(Owner::Team(made))))))
    })
}

/// Gives the key of the part of a symmetric allocation that the team's `rank` has.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_symmetric_key(
    region: Option<&selvedge_region_t>,
    rank: usize,
    key: Option<&mut selvedge_remote_key_t>,
) -> c_int {
    answer(|| {
        let Owner::Team(symmetric) = &required(region, "region")?.0 else {
            let text = "the region is not symmetric; selvedge_region_info gives its one key";
            return Err(Failed::invalid(text));
        };
        let key = required(key, "key")?;
        *key = symmetric.key(rank).ok_or_else(|| no_such_rank(rank))?.to_bits();
        Ok(())
    })
}
