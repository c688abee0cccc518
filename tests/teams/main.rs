//! Teams and their collectives.

mod breaking;
mod dying;
mod hosts;
mod identity;
mod mistakes;
#[path = "../conformance/pattern.rs"]
#[allow(dead_code)]
mod pattern;
mod results;
mod rig;
mod scale;
mod symmetric;
mod threads;
