//! Deadlines, in a heap beside the slab. The caller says what time it is.
//!
//! An operation that ends leaves its entry behind, so a deadline costs completions nothing.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Instant;

use super::{Requests, Slot};
use crate::Request;
use crate::memory::Memory;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    when: Instant,
    request: u64,
    /// Tells an operation's latest deadline from those that it replaced.
    serial: u32,
}

#[derive(Default)]
pub(super) struct Deadlines {
    heap: BinaryHeap<Reverse<Entry>>,
    serial: u32,
}

impl<M: Memory> Requests<M> {
    fn owner_of(&self, entry: &Entry) -> Option<Slot> {
        self.pending(Request(entry.request)).filter(|&slot| self[slot].deadline == entry.serial)
    }

    /// Gives a pending operation a deadline, in place of any that it had.
    pub fn set_deadline(&mut self, slot: Slot, when: Instant) {
        if self.deadlines.heap.len() > 2 * self.in_use + 32 {
            self.retain_live_deadlines();
        }
        let serial = self.deadlines.serial.wrapping_add(1);
        (self.deadlines.serial, self[slot].deadline) = (serial, serial);
        self.deadlines.heap.push(Reverse(Entry { when, request: self[slot].request.0, serial }));
    }

    fn retain_live_deadlines(&mut self) {
        let mut heap = std::mem::take(&mut self.deadlines.heap);
        heap.retain(|Reverse(entry)| self.owner_of(entry).is_some());
        self.deadlines.heap = heap;
    }

    pub(super) fn drop_stale_deadlines(&mut self) {
        self.retain_live_deadlines();
        self.deadlines.heap.shrink_to_fit();
    }

    /// No deadline is earlier than this, though it may be that of an operation that has ended.
    #[inline(always)]
    pub fn earliest_deadline(&self) -> Option<Instant> {
        self.deadlines.heap.peek().map(|Reverse(entry)| entry.when)
    }

    /// Takes a deadline that has passed at `now`, and gives its operation.
    pub fn next_overdue(&mut self, now: Instant) -> Option<Slot> {
        while let Some(&Reverse(entry)) = self.deadlines.heap.peek() {
            let owner = self.owner_of(&entry);
            if owner.is_some() && entry.when > now {
                break;
            }
            self.deadlines.heap.pop();
            if owner.is_some() {
                return owner;
            }
        }
        None
    }
}
