//! Teams and their collectives.

mod allocation;
mod between;
mod blaming;
mod breaking;
mod dying;
mod early;
mod fragments;
mod grids;
mod hosts;
mod identity;
mod mistakes;
mod results;
mod scale;
mod stuck;
mod symmetric;
mod threads;

use selvedge_test_support::{counting, pattern, team_rig as rig};

#[global_allocator]
static ALLOCATOR: counting::Counting = counting::Counting;
