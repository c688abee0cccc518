//! In steady state, traffic costs no allocation.

mod active;
mod messages;
mod rig;
mod streams;
