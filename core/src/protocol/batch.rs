//! Short sends whose frames a link holds, kept out of the table of operations.
//!
//! Each is already the completion that it will be once the link has sent the batch. They are all
//! for one peer, and younger than that peer's batched sends in the table. If anything else happens
//! to one, they all move into the table.

use super::ops::Stage;
use super::{Finished, Protocol};
use crate::fifo::Fifo;
use crate::link::Link;
use crate::list::Chained;
use crate::memory::Memory;
use crate::{Peer, Request, Status};

pub(super) struct Batch<M> {
    /// In place of an arrival, each has its number among the peer's messages.
    sends: Fifo<Finished<M>>,
    peer: Peer,
}

impl<M> Batch<M> {
    pub fn new() -> Self {
        Self { sends: Fifo::default(), peer: Peer::NONE }
    }

    /// The queue for a send to `peer`, unless another peer's are in it.
    #[inline(always)]
    pub fn tail(&mut self, peer: Peer) -> Option<&mut Fifo<Finished<M>>> {
        (self.peer == peer || self.sends.is_empty()).then(|| {
            self.peer = peer;
            &mut self.sends
        })
    }

    /// Requests count up, so the queue is sorted by them.
    #[inline]
    pub fn has(&self, request: Request) -> bool {
        !self.sends.is_empty() && self.sends.has_sorted(request.0, |send| send.request.0)
    }

    /// Each send's request, token and status.
    pub fn sends(&self) -> impl Iterator<Item = (Request, u64, &Status)> {
        let all = self.sends.as_slices().into_iter().flatten();
        all.filter_map(|send| Some((send.request, send.token, send.result.as_ref().ok()?)))
    }

    pub fn trim(&mut self) {
        self.sends.trim();
    }
}

impl<L: Link, M: Memory> Protocol<L, M> {
    /// Completes a peer's batched sends, all of which its link has sent.
    pub(super) fn finish_batch(&mut self, slot: u32) {
        let state = &mut self.peers[slot];
        while let Some(op) = self.ops.slots.pop_front(&mut state.out.batched) {
            self.ops.succeed(op);
        }
        if self.batch.peer != state.peer || self.batch.sends.is_empty() {
            return;
        }
        let (ready, sends) = (self.finished.tail(&mut self.ops), &mut self.batch.sends);
        if ready.is_empty() {
            std::mem::swap(ready, sends);
        }
        while let Some(send) = sends.pop_front() {
            ready.push_back(|| send);
        }
    }

    /// Moves the batch into the table, if it is this peer's.
    pub(super) fn table_batch_of(&mut self, slot: u32) {
        if self.batch.peer == self.peers[slot].peer {
            self.table_batch();
        }
    }

    pub(super) fn table_batch(&mut self) {
        while let Some(Finished { request, token, memory, result, arrival }) =
            self.batch.sends.pop_front()
        {
            let (send, op) = self.ops.adopt(request, token, memory);
            (op.stage, op.order) = (Stage::Batched, arrival);
            result.into_iter().for_each(|status| op.status = status);
            self.ops.slots.push_back(&mut self.peers[self.batch.peer.slot()].out.batched, send);
        }
    }

    /// Sends what the layer above has left in batches, since the program may now stop driving.
    #[inline]
    pub fn flush_batches(&mut self) {
        for at in 0..self.active.len() {
            if self.peers[self.active[at]].held {
                self.flush_link(self.active[at]);
            }
        }
    }
}
