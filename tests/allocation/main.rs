//! In steady state, traffic costs no allocation.

mod active;
mod messages;
mod one_sided;
mod rig;
mod streams;
