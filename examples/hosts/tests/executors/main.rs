//! The futures and the driver, on real executors.

mod dropping;
mod fairness;
mod rig;
mod smol_io;
mod waking;

use selvedge_test_support::needs;
