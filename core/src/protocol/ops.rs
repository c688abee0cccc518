//! Operations, from the call that accepts one to the taking of its completion.

use std::time::Instant;
use std::{mem, ops};

use super::Protocol;
use crate::link::Link;
use crate::list::{Chains, List};
use crate::matching::Posting;
use crate::memory::{Cursor, Memory, Span};
use crate::{Error, Peer, Request, Status};

/// Where an operation waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    Free,
    Done,
    /// In the peer's backlog.
    SendQueued,
    /// In the peer's backlog.
    FlushQueued,
    /// An eager send whose frame the link still holds.
    Batched,
    /// A rendezvous send that the receiver has not finished.
    Offered,
    Posted,
    /// A receive that has an offer, and waits its turn to pull.
    Matched,
    Pulling,
    /// A receive that is over, but for a chunk that the sender is still writing.
    Stopping,
    /// A receive whose payload is coming in frames.
    Fetching,
    Flushing,
    Connecting,
    Closing,
    /// Carried out by the layer above.
    External,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Shape {
    /// `span` is the whole buffer.
    Single,
    /// Only `span`'s length means anything.
    List,
    /// A receive that gets its buffer when it matches.
    Unallocated,
}

pub(super) struct Op<M> {
    pub request: Request,
    pub stage: Stage,
    pub shape: Shape,
    /// A receive that was given no buffer.
    pub allocates: bool,
    pub span: Span,
    pub token: u64,
    pub status: Status,
    /// A receive's arrival number, or a send's or flush's place among the peer's messages.
    pub order: u64,
    pub error: Option<Error>,
    pub memory: M,
    /// Valid while `timed`.
    pub deadline: Option<Instant>,
    pub timed: bool,
    /// Set on the way to the backlog or to a rendezvous, and stale before.
    pub transfer: Transfer,
}

#[derive(Default)]
pub(super) struct Transfer {
    pub cursor: Cursor,
    /// How much of the payload the receiver has room for.
    pub wanted: usize,
    pub synchronous: bool,
    /// Send: the receiver may read the buffer directly.
    pub exposed: bool,
    /// Send: the receiver has been sent all that it asked for.
    pub all_sent: bool,
    /// Send: it is in the peer's queue of streams.
    pub streaming: bool,
    /// Send: the receive that the data frames are for.
    pub taker: Option<u64>,
    /// Receive: its offer in the inbox.
    pub message: u32,
    /// Receive: its place among the posted ones. A claim has none.
    pub posting: Option<Posting>,
}

/// An operation that has ended.
pub struct Finished<M> {
    pub request: Request,
    pub token: u64,
    pub result: Result<Status, Error>,
    pub memory: M,
    /// For a receive, what [`Protocol::put_back`] needs.
    pub arrival: u64,
}

pub(super) struct Ops<M> {
    slots: Vec<Op<M>>,
    free: Vec<u32>,
    generation: u32,
    /// Serves `done` and all of the peers' lists.
    pub chains: Chains,
    done: List,
}

impl<M: Memory> Ops<M> {
    pub fn new(generation: u32) -> Self {
        let (slots, free, chains, done) = Default::default();
        Self { slots, free, generation, chains, done }
    }

    /// Takes a slot. The caller gives it a stage, or completes it.
    #[inline]
    pub fn start(&mut self, token: u64, memory: M) -> (u32, &mut Op<M>) {
        let slot = self.free.pop().unwrap_or_else(|| self.grow());
        self.generation = self.generation.wrapping_add(1);
        let op = &mut self.slots[slot as usize];
        op.request = Request::new(slot, self.generation);
        op.token = token;
        op.timed = false;
        // A free slot holds the default, which needs no drop.
        mem::forget(mem::replace(&mut op.memory, memory));
        (slot, op)
    }

    /// Starts an operation that is about a peer and has no buffer.
    pub fn start_bare(&mut self, peer: Peer, token: u64, stage: Stage) -> u32 {
        let (slot, op) = self.start(token, M::default());
        (op.status, op.stage) = (Status::of_peer(peer), stage);
        slot
    }

    #[cold]
    fn grow(&mut self) -> u32 {
        self.slots.push(Op {
            request: Request::NONE,
            stage: Stage::Free,
            shape: Shape::Single,
            allocates: false,
            span: Span::EMPTY,
            token: 0,
            status: Status::of_peer(Peer::NONE),
            order: 0,
            error: None,
            memory: M::default(),
            deadline: None,
            timed: false,
            transfer: Transfer::default(),
        });
        u32::try_from(self.slots.len() - 1).expect("fewer than 2^32 operations fit in memory")
    }

    /// The slot of an operation whose completion has not been taken.
    #[inline]
    pub fn find(&self, request: Request) -> Option<u32> {
        let op = self.slots.get(request.slot() as usize)?;
        (op.request == request && op.stage != Stage::Free).then_some(request.slot())
    }

    /// The operation that a frame from `peer` names, if it is still at `stage` with that peer.
    pub fn named_by(&self, peer: Peer, id: u64, stage: Stage) -> Option<u32> {
        self.find(Request(id)).filter(|&op| self[op].stage == stage && self[op].status.peer == peer)
    }

    /// Ends an operation that is in no list.
    #[inline]
    pub fn succeed(&mut self, op: u32) {
        debug_assert_ne!(self[op].stage, Stage::Done);
        self[op].stage = Stage::Done;
        self.chains.push_back(&mut self.done, op);
    }

    pub fn fail(&mut self, op: u32, error: Error) {
        self[op].error = Some(error);
        self.succeed(op);
    }

    pub fn finish(&mut self, op: u32, result: Result<(), Error>) {
        self[op].error = result.err();
        self.succeed(op);
    }

    #[inline]
    fn release(&mut self, slot: u32) -> Finished<M> {
        self.chains.remove(&mut self.done, slot);
        self.free.push(slot);
        let op = &mut self[slot];
        op.stage = Stage::Free;
        let result = op.error.take().map_or(Ok(op.status), Err);
        let memory = mem::take(&mut op.memory);
        Finished { request: op.request, token: op.token, result, memory, arrival: op.order }
    }

    pub fn in_use(&self) -> usize {
        self.slots.len() - self.free.len()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Op<M>> {
        self.slots.iter_mut()
    }

    /// Frees the table if it is empty, and says whether it did.
    pub fn trim(&mut self) -> bool {
        let empty = self.in_use() == 0;
        if empty {
            *self = Self::new(self.generation);
        }
        empty
    }
}

impl<M> ops::Index<u32> for Ops<M> {
    type Output = Op<M>;

    #[inline]
    fn index(&self, slot: u32) -> &Op<M> {
        &self.slots[slot as usize]
    }
}

impl<M> ops::IndexMut<u32> for Ops<M> {
    #[inline]
    fn index_mut(&mut self, slot: u32) -> &mut Op<M> {
        &mut self.slots[slot as usize]
    }
}

impl<L: Link, M: Memory> Protocol<L, M> {
    #[inline]
    pub fn has_finished(&self) -> bool {
        !self.ops.done.is_empty()
    }

    /// Takes the oldest completion.
    #[inline]
    pub fn next_finished(&mut self) -> Option<Finished<M>> {
        self.ops.done.front().map(|slot| self.ops.release(slot))
    }

    /// Takes one operation's completion, ahead of the others.
    #[inline]
    pub fn take_finished(&mut self, request: Request) -> Option<Finished<M>> {
        let slot = self.ops.find(request).filter(|&op| self.ops[op].stage == Stage::Done)?;
        Some(self.ops.release(slot))
    }

    #[inline]
    pub fn is_pending(&self, request: Request) -> bool {
        self.ops.find(request).is_some_and(|op| self.ops[op].stage != Stage::Done)
    }

    /// Accepts an operation that the caller carries out. It can be cancelled like any other.
    pub fn begin_external(&mut self, token: u64) -> Request {
        let op = self.ops.start_bare(Peer::NONE, token, Stage::External);
        self.ops[op].request
    }

    /// Ends an external operation, unless it was cancelled meanwhile.
    pub fn finish_external(&mut self, request: Request, result: Result<Peer, Error>) {
        if let Some(op) = self.ops.named_by(Peer::NONE, request.0, Stage::External) {
            let result = result.map(|peer| self.ops[op].status.peer = peer);
            self.ops.finish(op, result);
        }
    }
}
