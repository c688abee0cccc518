//! The order among one target's accesses, for an endpoint that has asked for it. Atomics keep theirs anyway.

use selvedge::{Peer, Worker};

use crate::abi::*;

#[derive(Clone, Default)]
pub struct Order {
    /// How many reads, and how many fetching atomics, have yet to end.
    reads: u32,
    fetches: u32,
    /// `FI_RMA` or `FI_ATOMIC`, for the kinds of write that no fence has followed.
    unfenced: u64,
}

impl Order {
    /// Whether an access with these flags may start now. It sets any fence that the access needs.
    pub fn admits(&mut self, worker: &mut Worker, peer: Peer, flags: u64) -> bool {
        // No fence covers a read.
        if self.reads > 0 || self.fetches > 0 && flags & FI_ATOMIC == 0 {
            return false;
        }
        if self.unfenced & !(flags & FI_ATOMIC) != 0 {
            worker.fence(Some(peer));
            self.unfenced = 0;
        }
        true
    }

    /// An access with these flags has started.
    #[inline(always)]
    pub fn note(&mut self, flags: u64) {
        match flags & FI_READ {
            0 => self.unfenced |= flags & (FI_RMA | FI_ATOMIC),
            _ => *self.count_of(flags) += 1,
        }
    }

    #[inline(always)]
    pub fn note_end(&mut self, flags: u64) {
        if flags & FI_READ != 0 {
            let count = self.count_of(flags);
            *count = count.saturating_sub(1);
        }
    }

    #[inline(always)]
    fn count_of(&mut self, flags: u64) -> &mut u32 {
        if flags & FI_ATOMIC == 0 { &mut self.reads } else { &mut self.fetches }
    }
}
