//! Deadlines. The caller says what time it is.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Instant;

use super::Protocol;
use super::ops::{Ops, Stage};
use crate::link::Link;
use crate::memory::Memory;
use crate::{ErrorKind, Request};

/// An operation that ends leaves its entry behind, which keeps completion cheap.
#[derive(Default)]
pub(super) struct Deadlines(BinaryHeap<Reverse<(Instant, u64)>>);

fn is_live<M: Memory>(ops: &Ops<M>, &Reverse((when, id)): &Reverse<(Instant, u64)>) -> bool {
    ops.find(Request(id))
        .map(|op| &ops[op])
        .is_some_and(|op| !op.stage.has_ended() && op.timed && op.deadline == Some(when))
}

impl<L: Link, M: Memory> Protocol<L, M> {
    #[inline(always)]
    pub(super) fn watch(&mut self, request: Request, deadline: Option<Instant>) {
        if let Some(when) = deadline {
            self.set_deadline(request, when);
        }
    }

    /// Gives a pending operation a deadline, in place of any that it had.
    pub fn set_deadline(&mut self, request: Request, when: Instant) {
        // One that is stopping has had its end, and its deadline is now the time of an eviction.
        match self.pending_slot(request) {
            Some(slot) if self.ops[slot].stage != Stage::Stopping => self.time(slot, when),
            _ => {}
        }
    }

    pub(super) fn time(&mut self, slot: u32, when: Instant) {
        let op = &mut self.ops[slot];
        let request = op.request;
        if op.timed && op.deadline == Some(when) {
            return;
        }
        (op.timed, op.deadline) = (true, Some(when));
        let heap = &mut self.deadlines.0;
        if heap.len() > 2 * self.ops.peak() + 32 {
            heap.retain(|entry| is_live(&self.ops, entry));
        }
        heap.push(Reverse((when, request.0)));
    }

    /// No deadline is earlier than this, though it may be that of an operation that has ended.
    #[inline]
    pub fn earliest_deadline(&self) -> Option<Instant> {
        self.deadlines.0.peek().map(|Reverse((when, _))| *when)
    }

    /// Ends the operations that are overdue at `now`, and says whether there were any.
    pub fn expire(&mut self, now: Instant) -> bool {
        let mut any = false;
        while let Some(entry @ &Reverse((when, id))) = self.deadlines.0.peek() {
            let live = is_live(&self.ops, entry);
            if live && when > now {
                break;
            }
            self.deadlines.0.pop();
            if live {
                match self.ops.find(Request(id)) {
                    Some(op) if self.ops[op].stage == Stage::Stopping => self.evict_writer(op),
                    _ => self.cancel(Request(id), ErrorKind::TimedOut),
                }
                any = true;
            }
        }
        any
    }
}
