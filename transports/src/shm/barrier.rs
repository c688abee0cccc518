//! The fence that a consumer makes on its producers' behalf, so that they need none.

use std::sync::atomic::Ordering;

use rustix::thread::MembarrierCommand;

use crate::atomics::{fence, membarrier};

/// Whether this process can make, and is reached by, a barrier across processes.
#[derive(Clone, Copy)]
pub(crate) struct Barrier {
    pub available: bool,
}

impl Barrier {
    /// The first call in a process with several threads takes some milliseconds.
    pub fn register() -> Self {
        Self { available: membarrier(MembarrierCommand::RegisterGlobalExpedited).is_ok() }
    }

    /// Orders this thread's accesses against those of peers that fence, and with `global`
    /// against those of all registered peers. False if that could not be done.
    pub fn run(global: bool) -> bool {
        fence(Ordering::SeqCst);
        !global || membarrier(MembarrierCommand::GlobalExpedited).is_ok()
    }
}
