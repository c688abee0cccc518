//! The queue of completions.
//!
//! From oldest to youngest, a completion is set aside in the table, in the ring, or still in the
//! table's list of ended operations. All leave through the ring, so that taking one is always the
//! same few loads. Only taking one out of turn sets any aside, and each moves there at most once.

use std::mem::ManuallyDrop;

use super::Protocol;
use super::ops::{Ops, Owner};
use crate::fifo::Fifo;
use crate::link::Link;
use crate::list::{Chained, List};
use crate::memory::Memory;
use crate::{Error, Request, Status};

/// An operation that has ended.
#[repr(C)]
pub struct Finished<M> {
    pub request: Request,
    pub token: u64,
    pub memory: M,
    pub result: Result<Status, Error>,
    /// For a receive, what [`Protocol::put_back`] needs.
    pub arrival: u64,
}

#[derive(Default)]
pub(super) struct FinishedQueue<M> {
    set_aside: List,
    ring: Fifo<Finished<M>>,
}

impl<M: Memory> FinishedQueue<M> {
    /// The ring, for adding the youngest completions to.
    #[inline(always)]
    pub fn tail(&mut self, ops: &mut Ops<M>) -> &mut Fifo<Finished<M>> {
        if !ops.done.is_empty() {
            self.catch_up(ops);
        }
        &mut self.ring
    }

    #[inline(never)]
    fn catch_up(&mut self, ops: &mut Ops<M>) {
        while let Some(slot) = ops.slots.pop_front(&mut ops.done) {
            self.ring.push_back(|| ops.release(slot));
        }
    }

    /// Puts the oldest completion, if there is one, at the front of the ring.
    #[cold]
    #[inline(never)]
    fn bring_oldest(&mut self, ops: &mut Ops<M>) {
        match self.set_aside.front() {
            Some(slot) => self.bring(ops, slot),
            None => self.catch_up(ops),
        }
    }

    /// Puts one completion at the front of the ring. False if the operation has none.
    #[inline(never)]
    fn bring_request(&mut self, ops: &mut Ops<M>, request: Request) -> bool {
        if self.ring.back().is_some_and(|last| last.request == request) {
            self.ring.pop_back().into_iter().for_each(|last| self.ring.push_front(last));
            return true;
        }
        if ops.find(request).is_none() {
            self.set_ring_aside(ops);
        }
        let is_ready =
            |&slot: &u32| ops[slot].stage.has_ended() && ops[slot].owner == Owner::Program;
        let slot = ops.find(request).filter(is_ready);
        slot.map(|slot| self.bring(ops, slot)).is_some()
    }

    fn bring(&mut self, ops: &mut Ops<M>, slot: u32) {
        let was_set_aside = std::mem::take(&mut ops[slot].set_aside);
        ops.slots.unlink(if was_set_aside { &mut self.set_aside } else { &mut ops.done }, slot);
        self.ring.push_front(ops.release(slot));
    }

    /// Moves the ring into the table, where any one completion can be found.
    fn set_ring_aside(&mut self, ops: &mut Ops<M>) {
        while let Some(Finished { request, token, memory, result, arrival }) = self.ring.pop_front()
        {
            let (slot, op) = ops.adopt(request, token, memory);
            (op.order, op.set_aside) = (arrival, true);
            let result = result.map(|status| op.status = status);
            ops.finish(slot, result);
            ops.slots.unlink(&mut ops.done, slot);
            ops.slots.push_back(&mut self.set_aside, slot);
        }
    }

    pub fn trim(&mut self) {
        self.ring.trim();
    }
}

impl<L: Link, M: Memory> Protocol<L, M> {
    #[inline(always)]
    pub fn has_finished(&self) -> bool {
        let FinishedQueue { set_aside, ring } = &self.finished;
        !(ring.is_empty() && self.ops.done.is_empty() && set_aside.is_empty())
    }

    pub fn count_finished(&self) -> usize {
        let slots = self.ops.slots.iter();
        let in_table = slots.filter(|op| op.stage.has_ended() && op.owner == Owner::Program);
        self.finished.ring.len() + in_table.count()
    }

    /// Completes an operation within the call that accepts it.
    #[inline(always)]
    pub(super) fn succeed_at_once(
        &mut self,
        token: u64,
        memory: ManuallyDrop<M>,
        status: Status,
    ) -> Request {
        self.express.book(self.finished.tail(&mut self.ops), (token, memory), status, 0)
    }

    /// Takes the oldest completion.
    #[inline(always)]
    pub fn next_finished(&mut self) -> Option<Finished<M>> {
        let FinishedQueue { set_aside, ring } = &self.finished;
        if !set_aside.is_empty() || ring.is_empty() {
            if set_aside.is_empty() && self.ops.done.is_empty() {
                return None;
            }
            self.finished.bring_oldest(&mut self.ops);
            // SAFETY: there was a completion, and it is now in the ring.
            unsafe { std::hint::assert_unchecked(!self.finished.ring.is_empty()) };
        }
        self.finished.ring.pop_front()
    }

    /// Takes one operation's completion, ahead of the others.
    #[inline(always)]
    pub fn take_finished(&mut self, request: Request) -> Option<Finished<M>> {
        let is_first = self.finished.ring.front().is_some_and(|first| first.request == request);
        if is_first || self.finished.bring_request(&mut self.ops, request) {
            self.finished.ring.pop_front()
        } else {
            None
        }
    }
}
