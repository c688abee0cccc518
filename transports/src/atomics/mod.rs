//! The atomics and barriers of the ring, the doorbell and the sleep protocol.
//!
//! This crate's own tests get stand-ins, which can hand every access to loom.

#[cfg(test)]
pub(crate) mod model;
#[cfg(test)]
mod stand_ins;

#[cfg(not(test))]
pub(crate) use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, compiler_fence, fence};

#[cfg(not(test))]
pub(crate) use rustix::thread::membarrier;
#[cfg(test)]
pub(crate) use stand_ins::{AtomicU8, AtomicU32, AtomicU64, compiler_fence, fence, membarrier};
