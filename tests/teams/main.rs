//! Teams and their collectives.

mod allocation;
mod blaming;
mod breaking;
#[path = "../allocation/rig.rs"]
#[allow(dead_code)]
mod counting;
mod dying;
mod grids;
mod hosts;
mod identity;
mod mistakes;
#[path = "../conformance/pattern.rs"]
#[allow(dead_code)]
mod pattern;
mod results;
mod rig;
mod scale;
mod stuck;
mod symmetric;
mod threads;
