//! Waits for words in this side's regions.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use selvedge_core::NOBODY;

use super::Memory;
use crate::worker::Protocol;
use crate::{Error, Request};

/// While it lives, the region's file tells peers that their signals need a frame too.
pub(super) struct Watch {
    pub request: Request,
    memory: Arc<Memory>,
    offset: u64,
    at_least: u64,
}

impl Watch {
    pub fn new(
        request: Request,
        memory: Arc<Memory>,
        offset: u64,
        at_least: u64,
    ) -> Result<Self, Error> {
        memory.place(offset, 8, 8)?;
        memory.watch()?;
        Ok(Self { request, memory, offset, at_least })
    }

    /// Ends its operation if the word has got there. False once the operation has ended.
    pub fn look(&self, protocol: &mut Protocol) -> bool {
        // After a deadline the program may have had the completion, and freed raw memory.
        if !protocol.is_pending(self.request) {
            return false;
        }
        let word = self.memory.bytes.as_ptr().wrapping_add(self.offset as usize);
        // SAFETY: `new` checked that it is an aligned word of the region, which stays valid while
        // the watch is pending.
        let is_there = unsafe { AtomicU64::from_ptr(word.cast()) }.load(SeqCst) >= self.at_least;
        if is_there {
            protocol.finish_external(self.request, Ok(NOBODY));
        }
        !is_there
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.memory.unwatch();
    }
}
