//! Progress threads and drivers, and the handles through which any thread uses them.

mod active;
mod driver;
mod dropping;
mod lifetime;
mod one_sided;
mod operations;
mod panics;
mod pinning;
mod rig;
mod sharing;
mod short_streams;
mod stream_endings;
mod stream_set;
mod streams;
mod watching;

use selvedge_test_support::{alone, pattern};
