//! Progress threads and drivers, and the handles through which any thread uses them.

#[path = "../conformance/alone.rs"]
mod alone;
#[path = "../conformance/pattern.rs"]
mod pattern;

mod active;
mod driver;
mod dropping;
mod lifetime;
mod one_sided;
mod operations;
mod panics;
mod pinning;
mod rig;
mod stream_endings;
mod streams;
