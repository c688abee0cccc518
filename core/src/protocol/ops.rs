//! Operations, from the call that accepts one to the taking of its completion.

use std::mem::ManuallyDrop;
use std::time::Instant;
use std::{mem, ops};

use foldhash::HashMap;

use super::one_sided::Deed;
use super::{Finished, Protocol};
use crate::backpressure::Charge;
use crate::envelope::{Level, REPLY_CHANNEL};
use crate::link::Link;
use crate::list::{Chained, List, Node};
use crate::matching::Posting;
use crate::memory::{Cursor, Memory, Span};
use crate::{Error, Peer, Request, Status};

/// Where an operation waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    Free,
    Done,
    Failed,
    /// In the peer's backlog.
    SendQueued,
    /// In the peer's backlog.
    FlushQueued,
    /// An eager send whose frame the link still holds.
    Batched,
    /// An eager send that waits for the peer's receipt.
    Unacknowledged,
    /// A rendezvous send that the receiver has not finished.
    Offered,
    Posted,
    /// A receive that has an offer, and waits its turn to pull.
    Matched,
    Pulling,
    /// A receive whose payload the adapter is reading.
    Reading,
    /// A receive whose message was withdrawn, and that waits again once the adapter has stopped.
    Returning,
    /// A receive or an access that is over, but the sender or the adapter still uses its buffer.
    Stopping,
    /// A receive whose payload is coming in frames.
    Fetching,
    /// A one-sided operation in the peer's backlog.
    Accessing,
    /// A fence, or a flush of memory, in the peer's backlog.
    Settling,
    /// A get whose bytes are coming in frames.
    Getting,
    /// A put or a get whose buffer the adapter is using.
    Moving,
    /// A fetching atomic that waits for the old value.
    Updating,
    Flushing,
    Connecting,
    Closing,
    /// A call, which waits for the two operations that it is made of.
    Calling,
    /// Carried out by the layer above.
    External,
    /// The same, and that layer also ends it when it is cancelled.
    Delegated,
    /// An external one whose work goes on if it is cancelled.
    Irreversible,
}

impl Stage {
    #[inline(always)]
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Done | Self::Failed)
    }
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

/// Who gets an operation's completion.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Owner {
    Program,
    Nobody,
    /// The call whose slot is the token.
    Call,
    Above,
    Team,
    /// The tally that is the token.
    Tally,
    /// The flush of all peers whose request is the token, if there is one.
    Group,
    /// The peer, which is then told that this side has let go of the key that is the token.
    Detach,
    /// The timer after which a deferred peer's load is reviewed.
    Patience,
}

pub(super) struct Op<M> {
    /// Its place in `done`, or in one of its peer's lists.
    node: Node,
    /// The next free slot, while this one is free.
    next_free: u32,
    pub request: Request,
    pub owner: Owner,
    adopted: bool,
    /// It has ended, and waits in the queue's list of those set aside.
    pub set_aside: bool,
    pub stage: Stage,
    pub shape: Shape,
    /// A receive that was given no buffer.
    pub allocates: bool,
    pub span: Span,
    pub token: u64,
    pub status: Status,
    /// A receive's arrival number, or a send's or flush's place among the peer's messages.
    pub order: u64,
    /// Present only while the stage is `Failed`.
    pub error: Option<Error>,
    pub memory: M,
    /// Valid while `timed`.
    pub deadline: Option<Instant>,
    pub timed: bool,
    /// Set on the way to the backlog or to a rendezvous, and stale before.
    pub transfer: Transfer,
    /// The same. It is an active message's, and keeps its room for the slot's next.
    pub header: Vec<u8>,
    /// A one-sided operation's.
    pub deed: Deed,
    /// What it adds to a peer's load, if a handler started it.
    pub charge: Option<(Peer, Charge)>,
}

impl<M> Op<M> {
    pub fn is_queued_reply(&self) -> bool {
        self.stage == Stage::SendQueued && self.status.channel == REPLY_CHANNEL
    }
}

#[derive(Default)]
pub(super) struct Transfer {
    pub cursor: Cursor,
    /// How much of the payload the receiver has room for.
    pub wanted: usize,
    pub level: Level,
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

pub(super) struct Ops<M> {
    pub slots: Vec<Op<M>>,
    /// Past the end of `slots` if none is free.
    free: u32,
    /// Counts operations in its high half, so that it can be joined to a slot as it is.
    started: u64,
    /// Those that have ended, and have not moved to the queue of completions.
    pub done: List,
    /// The same for those that are not the program's.
    pub done_own: List,
    pub done_for_above: List,
    pub done_for_team: List,
    /// The slots of operations whose requests do not name them.
    adopted: HashMap<Request, u32>,
}

impl<M> Chained for [Op<M>] {
    #[inline(always)]
    fn node(&self, slot: u32) -> &Node {
        &self[slot as usize].node
    }

    #[inline(always)]
    fn node_mut(&mut self, slot: u32) -> &mut Node {
        &mut self[slot as usize].node
    }
}

impl<M: Memory> Ops<M> {
    pub fn new(generation: u32) -> Self {
        let started = u64::from(generation) << 32;
        Self {
            slots: Vec::new(),
            free: 0,
            started,
            done: List::default(),
            done_own: List::default(),
            done_for_above: List::default(),
            done_for_team: List::default(),
            adopted: HashMap::default(),
        }
    }

    /// Takes a slot. The caller gives it a stage, or completes it.
    #[inline(always)]
    pub fn start(&mut self, token: u64, memory: M) -> (u32, &mut Op<M>) {
        // Dropping it on a panic would keep it out of registers.
        let memory = ManuallyDrop::new(memory);
        let slot = self.free;
        while slot as usize >= self.slots.len() {
            self.grow();
        }
        let op = &mut self.slots[slot as usize];
        self.free = op.next_free;
        self.started = self.started.wrapping_add(1 << 32);
        op.request = Request(self.started & !Request::EXPRESS | u64::from(slot));
        op.token = token;
        (op.timed, op.owner) = (false, Owner::Program);
        // A free slot holds the default, which needs no drop.
        mem::forget(mem::replace(&mut op.memory, ManuallyDrop::into_inner(memory)));
        (slot, op)
    }

    /// Gives a slot to an operation that has its request already.
    pub fn adopt(&mut self, request: Request, token: u64, memory: M) -> (u32, &mut Op<M>) {
        self.adopted.insert(request, self.free);
        let (slot, op) = self.start(token, memory);
        (op.request, op.adopted) = (request, true);
        (slot, op)
    }

    /// Starts an operation that is about a peer and has no buffer.
    pub fn start_bare(&mut self, peer: Peer, token: u64, stage: Stage) -> u32 {
        let slot = self.start_for(Owner::Program, token, M::default(), Status::of_peer(peer));
        (self[slot].stage, self[slot].order) = (stage, 0);
        slot
    }

    pub fn start_for(&mut self, owner: Owner, token: u64, memory: M, status: Status) -> u32 {
        let (slot, op) = self.start(token, memory);
        (op.owner, op.status) = (owner, status);
        slot
    }

    #[cold]
    #[inline(never)]
    fn grow(&mut self) {
        let next_free = u32::try_from(self.slots.len() + 1);
        self.slots.push(Op {
            node: Node::default(),
            next_free: next_free.expect("fewer than 2^32 operations fit in memory"),
            request: Request::NONE,
            owner: Owner::Program,
            adopted: false,
            set_aside: false,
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
            header: Vec::new(),
            deed: Deed::NONE,
            charge: None,
        });
    }

    /// The slot of an operation whose completion has not been taken.
    #[inline]
    pub fn find(&self, request: Request) -> Option<u32> {
        let is_it = |op: &&Op<M>| op.request == request && op.stage != Stage::Free;
        match self.slots.get(request.slot() as usize).filter(is_it) {
            Some(_) => Some(request.slot()),
            None if self.adopted.is_empty() => None,
            None => self.adopted.get(&request).copied(),
        }
    }

    /// The operation that a frame from `peer` names, if it is still at `stage` with that peer.
    pub fn named_by(&self, peer: Peer, id: u64, stage: Stage) -> Option<u32> {
        self.find(Request(id)).filter(|&op| self[op].stage == stage && self[op].status.peer == peer)
    }

    /// Ends an operation that is in no list.
    #[inline(always)]
    pub fn succeed(&mut self, op: u32) {
        debug_assert!(!self[op].stage.has_ended());
        self[op].stage = Stage::Done;
        let list = match self[op].owner {
            Owner::Program => &mut self.done,
            Owner::Nobody
            | Owner::Call
            | Owner::Tally
            | Owner::Group
            | Owner::Detach
            | Owner::Patience => &mut self.done_own,
            Owner::Above => &mut self.done_for_above,
            Owner::Team => &mut self.done_for_team,
        };
        self.slots.push_back(list, op);
    }

    pub fn fail(&mut self, op: u32, error: Error) {
        self.succeed(op);
        (self[op].stage, self[op].error) = (Stage::Failed, Some(error));
    }

    pub fn finish(&mut self, op: u32, result: Result<(), Error>) {
        match result {
            Ok(()) => self.succeed(op),
            Err(error) => self.fail(op, error),
        }
    }

    /// Frees an ended operation that is no longer in the list.
    pub fn release(&mut self, slot: u32) -> Finished<M> {
        let op = &mut self.slots[slot as usize];
        op.next_free = mem::replace(&mut self.free, slot);
        if mem::take(&mut op.adopted) {
            self.adopted.remove(&op.request);
        }
        let result = match mem::replace(&mut op.stage, Stage::Free) {
            Stage::Done => Ok(op.status),
            _ => Err(op.error.take().expect("a failed operation has its error")),
        };
        let memory = mem::take(&mut op.memory);
        Finished { request: op.request, token: op.token, result, memory, arrival: op.order }
    }

    /// Counts the operations that have been started. A request has its low 31 bits.
    pub fn count(&self) -> u32 {
        (self.started >> 32) as u32
    }

    /// The most operations that there have been at once, since the last trim.
    pub fn peak(&self) -> usize {
        self.slots.len()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Op<M>> {
        self.slots.iter_mut()
    }

    /// Frees the table if it is empty, and says whether it did.
    pub fn trim(&mut self) -> bool {
        let empty = self.slots.iter().all(|op| op.stage == Stage::Free);
        if empty {
            *self = Self::new(self.count());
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
    pub fn is_pending(&self, request: Request) -> bool {
        self.express.is_waiting(request)
            || self.batch.has(request)
            || self.ops.find(request).is_some_and(|op| !self.ops[op].stage.has_ended())
    }

    /// The slot of a pending operation, which is given one if it had none.
    pub(super) fn pending_slot(&mut self, request: Request) -> Option<u32> {
        if self.express.is_waiting(request) {
            self.table_receives();
        } else if self.batch.has(request) {
            self.table_batch();
        }
        self.ops.find(request).filter(|&op| !self.ops[op].stage.has_ended())
    }
}
