//! The futures and the driver, on real executors.

mod dropping;
#[allow(dead_code, reason = "the system tests need more of it")]
#[path = "../../../../tests/system/needs.rs"]
mod needs;
mod rig;
mod smol_io;
mod waking;
