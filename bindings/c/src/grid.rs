//! A job's ranks as a grid.

use std::ffi::c_int;

use selvedge::Grid;
use selvedge::fabric::Form;

use crate::arguments::{array, hand_over, required};
use crate::boundary::{answer, free};
use crate::error::{Failed, Result};
use crate::job::selvedge_job_t;

/// Coordinates for each of a job's ranks.
pub struct selvedge_grid_t(Grid);

/// What a grid gives for a place that has no rank.
// cbindgen would leave out `usize::MAX`.
pub const SELVEDGE_NO_RANK: usize = u64::MAX as usize;

/// # Safety
/// Unless it is null, `to` must have room for the numbers.
unsafe fn copy_out(numbers: &[usize], to: *mut usize, name: &'static str) -> Result<()> {
    let to = array(to, numbers.len(), name)?.cast::<usize>();
    // SAFETY: the caller gives that much room.
    unsafe { to.as_ptr().copy_from(numbers.as_ptr(), numbers.len()) };
    Ok(())
}

/// Gives each rank a point of a grid, keeping neighbours on one host where it can. The product of
/// the `dimensions` extents is the job's size. Each that is 0 is replaced, so that the grid is as
/// square as it can be. It sends nothing, and every rank gets the same answer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_job_grid(
    job: Option<&selvedge_job_t>,
    extents: *mut usize,
    dimensions: usize,
    grid: Option<&mut *mut selvedge_grid_t>,
) -> c_int {
    answer(|| {
        hand_over(grid, "grid", || {
            // SAFETY: the header's conventions.
            let wanted = unsafe { array(extents, dimensions, "extents")?.as_ref() };
            let grid = required(job, "job")?.0.grid(wanted)?;
            // SAFETY: the grid has as many extents as were given.
            unsafe { copy_out(grid.shape().extents(), extents, "extents") }?;
            Ok(selvedge_grid_t(grid))
        })
    })
}

/// Gives a rank's coordinates, one for each dimension.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_grid_coordinates_of(
    grid: Option<&selvedge_grid_t>,
    rank: usize,
    coordinates: *mut usize,
) -> c_int {
    answer(|| {
        let found = required(grid, "grid")?.0.coordinates_of(rank).ok_or_else(|| {
            Failed::invalid(format_args!("the job has no rank {rank}; use one below its size"))
        })?;
        // SAFETY: the header's conventions.
        unsafe { copy_out(&found, coordinates, "coordinates") }
    })
}

/// Gives the rank at some coordinates, one for each dimension, or SELVEDGE_NO_RANK if they are outside.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_grid_rank_at(
    grid: Option<&selvedge_grid_t>,
    coordinates: *const usize,
    rank: Option<&mut usize>,
) -> c_int {
    answer(|| {
        let grid = &required(grid, "grid")?.0;
        let coordinates = array(coordinates, grid.shape().extents().len(), "coordinates")?;
        // SAFETY: the header's conventions.
        let found = grid.rank_at(unsafe { coordinates.as_ref() });
        *required(rank, "rank")? = found.unwrap_or(SELVEDGE_NO_RANK);
        Ok(())
    })
}

/// Gives the rank that is `steps` from this one along a dimension. Past the edge that is
/// SELVEDGE_NO_RANK, unless the grid `wraps` round as a torus.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_grid_neighbour(
    grid: Option<&selvedge_grid_t>,
    dimension: usize,
    steps: isize,
    wraps: c_int,
    rank: Option<&mut usize>,
) -> c_int {
    answer(|| {
        let grid = &required(grid, "grid")?.0;
        if dimension >= grid.shape().extents().len() {
            let text = format!("the grid has no dimension {dimension}; count them from 0");
            return Err(Failed::invalid(text));
        }
        let found =
            grid.neighbour(dimension, steps, if wraps == 0 { Form::Mesh } else { Form::Torus });
        *required(rank, "rank")? = found.unwrap_or(SELVEDGE_NO_RANK);
        Ok(())
    })
}

/// Frees a grid.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_grid_free(grid: Option<Box<selvedge_grid_t>>) -> c_int {
    free(grid)
}
