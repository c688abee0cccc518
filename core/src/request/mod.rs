//! The slab of requests: every operation, from the call that accepts it until its completion is taken.
//!
//! A request is a record's index and a count of operations. A call has three records, and a
//! try-send has none. A record is on one list at a time: the posted queue, a backlog or a
//! completion queue. The program, the protocol, teams and handlers each have their own completion
//! queue.

mod ages;
mod deadlines;
mod failures;
mod fill;
mod record;
mod side;
#[cfg(test)]
mod tests;

use std::mem::{self, ManuallyDrop};
use std::ops::{Index, IndexMut};

pub(crate) use ages::Ages;
use deadlines::Deadlines;
use failures::Failures;
pub use record::Queue;
pub(crate) use record::{
    LinkState, Purpose, ReceiveState, Record, RmaKind, RmaState, SendState, State,
};
pub(crate) use side::Side;

use crate::list::{Chained, List, Node};
use crate::memory::Memory;
use crate::{Error, Peer, Request, Status, cold};

/// A record's index in the slab.
pub(crate) type Slot = u32;

/// Ends the list of free slots.
const NO_SLOT: Slot = Slot::MAX;
/// A slab of no more records than this is kept while links are busy.
const MODEST: usize = 4096;
/// A request counts operations in its high half.
const ONE_MORE: u64 = 1 << 32;

/// An operation that has ended.
pub struct Finished<M> {
    pub request: Request,
    pub token: u64,
    pub memory: M,
    pub result: Result<Status, Error>,
    /// For a receive, what [`Protocol::put_back`](crate::Protocol::put_back) needs.
    pub arrival: u64,
}

pub(crate) struct Requests<M> {
    records: Vec<Record<M>>,
    free: Slot,
    /// Slots from here on are not used again, so that the next trim can let go of them.
    ceiling: Slot,
    /// The last request that was given out, without its slot.
    started: u64,
    in_use: usize,
    /// `in_use` at the last trim, unless another could give back more even with as many in use.
    trimmed_at: usize,
    completed: [List; Queue::COUNT],
    errors: Side<Error>,
    deadlines: Deadlines,
    pub failures: Box<Failures>,
}

/// Working on a slice keeps the slab's address and length in registers across stores to records.
impl<M> Chained for [Record<M>] {
    #[inline(always)]
    fn node(&self, slot: Slot) -> &Node {
        &self[slot as usize].node
    }

    #[inline(always)]
    fn node_mut(&mut self, slot: Slot) -> &mut Node {
        &mut self[slot as usize].node
    }
}

/// A pending operation is in at most one list, of the part that has it.
impl<M> Chained for Requests<M> {
    #[inline(always)]
    fn node(&self, slot: Slot) -> &Node {
        self.records.node(slot)
    }

    #[inline(always)]
    fn node_mut(&mut self, slot: Slot) -> &mut Node {
        self.records.node_mut(slot)
    }
}

impl<M> Requests<M> {
    #[inline(always)]
    pub fn records(&mut self) -> &mut [Record<M>] {
        &mut self.records
    }

    /// Call it when about `count` operations have ended out of order. The next ones would otherwise
    /// lie all over the slab, and each cost a cache miss. A far larger slab is not worth the walk.
    pub fn sort_free_slots(&mut self, count: usize) {
        if self.records.len() <= 2 * count {
            self.list_free_slots();
        }
    }

    /// Makes the list of free slots out of those below the ceiling, lowest first.
    fn list_free_slots(&mut self) {
        self.free = NO_SLOT;
        let records = self.records.iter_mut().take(self.ceiling as usize).enumerate();
        for (slot, record) in records.rev().filter(|(_, record)| record.state == State::Free) {
            record.side = mem::replace(&mut self.free, slot as Slot);
        }
    }
}

impl<M: Memory> Requests<M> {
    /// `salt` keeps requests apart from other workers'.
    pub fn new(salt: u32) -> Self {
        Self {
            records: Vec::new(),
            free: NO_SLOT,
            ceiling: NO_SLOT,
            started: u64::from(salt) << 32,
            in_use: 0,
            trimmed_at: usize::MAX,
            completed: Default::default(),
            errors: Side::default(),
            deadlines: Deadlines::default(),
            failures: Box::default(),
        }
    }

    /// Takes a record, for the caller to give a status or a pattern. It is `Starting` until the
    /// caller sets its state or completes it.
    #[inline(always)]
    pub fn start(&mut self, queue: Queue, token: u64, memory: M) -> (Slot, &mut Record<M>) {
        let (slot, records, _) = self.claim(queue, token, memory);
        (slot, &mut records[slot as usize])
    }

    /// Starts an operation that has succeeded already.
    #[inline(always)]
    pub fn start_done(&mut self, queue: Queue, token: u64, memory: M, status: &Status) -> Request {
        let (slot, records, completed) = self.claim(queue, token, memory);
        let record = &mut records[slot as usize];
        record.set_status(status);
        record.state = State::Done;
        let request = record.request;
        records.push_back(completed, slot);
        request
    }

    /// Whether the slab need not grow for another operation.
    #[inline(always)]
    pub fn has_free(&self) -> bool {
        (self.free as usize) < self.records.len()
    }

    /// Gives the new record's slot, the slab, and the record's queue of completions.
    #[inline(always)]
    fn claim(
        &mut self,
        queue: Queue,
        token: u64,
        memory: M,
    ) -> (Slot, &mut [Record<M>], &mut List) {
        // Dropping it on a panic would keep it out of registers.
        let memory = ManuallyDrop::new(memory);
        while !self.has_free() {
            self.grow();
        }
        let (slot, records) = (self.free, &mut self.records[..]);
        let record = &mut records[slot as usize];
        self.started = self.started.wrapping_add(ONE_MORE);
        (self.free, self.in_use) = (record.side, self.in_use + 1);
        (record.request, record.token) = (Request(self.started | u64::from(slot)), token);
        (record.queue, record.state) = (queue, State::Starting);
        // A free record's buffer needs no drop.
        mem::forget(mem::replace(&mut record.memory, ManuallyDrop::into_inner(memory)));
        (slot, records, &mut self.completed[queue.index()])
    }

    /// The same, with its status.
    #[inline(always)]
    pub fn start_with(&mut self, queue: Queue, token: u64, memory: M, status: &Status) -> Slot {
        let (slot, record) = self.start(queue, token, memory);
        record.set_status(status);
        slot
    }

    /// Starts one of the program's operations that is about a peer, and has no buffer.
    pub fn start_bare(&mut self, peer: Peer, token: u64, state: State) -> Slot {
        let slot = self.start_with(Queue::PROGRAM, token, M::default(), &Status::of_peer(peer));
        (self[slot].state, self[slot].order) = (state, 0);
        slot
    }

    /// Starts an operation of the protocol's own.
    pub fn start_for(&mut self, purpose: Purpose, token: u64, memory: M, status: &Status) -> Slot {
        let slot = self.start_with(Queue::INTERNAL, token, memory, status);
        self[slot].purpose = purpose;
        slot
    }

    /// A request for an operation that has ended already, and has no completion.
    #[inline(always)]
    pub fn spent_request(&mut self) -> Request {
        self.started = self.started.wrapping_add(ONE_MORE);
        Request(self.started | u64::from(NO_SLOT - 1))
    }

    #[cold]
    #[inline(never)]
    fn grow(&mut self) {
        self.trimmed_at = usize::MAX;
        if self.ceiling != NO_SLOT {
            self.ceiling = NO_SLOT;
            return self.list_free_slots();
        }
        assert!(
            self.records.len() < NO_SLOT as usize - 1,
            "fewer than 2^32 operations fit in memory"
        );
        self.free = self.records.len() as Slot;
        self.records.push(Record::free(NO_SLOT));
    }

    /// The slot of an operation whose completion has not been taken.
    #[inline(always)]
    fn find(&self, request: Request) -> Option<Slot> {
        let record = self.records.get(request.slot() as usize)?;
        (record.request == request && record.state != State::Free).then_some(request.slot())
    }

    /// The slot of an operation that has not ended.
    #[inline(always)]
    pub fn pending(&self, request: Request) -> Option<Slot> {
        let record = self.records.get(request.slot() as usize)?;
        (record.request == request && record.state.is_pending()).then_some(request.slot())
    }

    /// The operation that a frame from `peer` names, if it is still in `state` with that peer.
    #[inline]
    pub fn named_by(&self, peer: Peer, id: u64, state: State) -> Option<Slot> {
        self.find(Request(id)).filter(|&slot| self[slot].state == state && self[slot].peer == peer)
    }

    /// Ends an operation that is in no list, and has nothing in a side table.
    #[inline(always)]
    pub fn succeed(&mut self, slot: Slot) {
        complete(&mut self.records, &mut self.completed, slot);
    }

    #[inline(never)]
    pub fn fail(&mut self, slot: Slot, error: Error) {
        if self[slot].is_the_programs() {
            self.failures.count(self[slot].peer, &error);
        }
        self.succeed(slot);
        (self[slot].state, self[slot].side) = (State::Failed, self.errors.insert(error));
    }

    pub fn finish(&mut self, slot: Slot, result: Result<(), Error>) {
        match result {
            Ok(()) => self.succeed(slot),
            Err(error) => self.fail(slot, error),
        }
    }

    /// What an operation has failed with, if it has.
    pub fn error(&self, slot: Slot) -> Option<&Error> {
        (self[slot].state == State::Failed).then(|| &self.errors[self[slot].side])
    }

    /// The oldest completion on a queue.
    #[inline(always)]
    pub fn oldest(&self, queue: Queue) -> Option<&Record<M>> {
        self.completed[queue.index()].front().map(|slot| &self[slot])
    }

    #[inline(always)]
    pub fn has_completed(&self, queue: Queue) -> bool {
        !self.completed[queue.index()].is_empty()
    }

    pub fn count_completed(&self, queue: Queue) -> usize {
        self.walk(&self.completed[queue.index()]).count()
    }

    /// Takes the oldest completion on a queue.
    #[inline(always)]
    pub fn next(&mut self, queue: Queue) -> Option<Finished<M>> {
        self.next_as(queue, |finished| finished)
    }

    /// The same, as what `convert` makes of it. Converting afterwards would copy it through memory.
    #[inline(always)]
    pub fn next_as<T>(
        &mut self,
        queue: Queue,
        convert: impl FnOnce(Finished<M>) -> T,
    ) -> Option<T> {
        let slot = self.records.pop_front(&mut self.completed[queue.index()])?;
        self.release(slot, convert)
    }

    /// The same, only if it has succeeded with a raw buffer, which stays in the record, and its token `is_wanted`.
    #[inline(always)]
    pub fn next_raw(
        &mut self,
        queue: Queue,
        is_wanted: impl Fn(u64) -> bool,
    ) -> Option<(Request, u64, Status)> {
        let (records, completed) = (&mut self.records[..], &mut self.completed[queue.index()]);
        let slot = completed.head();
        let oldest = records.get(slot as usize);
        let record = oldest
            .filter(|it| it.state == State::Done && it.memory.is_raw() && is_wanted(it.token))?;
        let (request, token, status) = (record.request, record.token, record.status());
        records.pop_head(completed);
        self.vacate(slot);
        Some((request, token, status))
    }

    /// Takes one operation's completion, ahead of the others on its queue.
    #[inline(always)]
    pub fn take(&mut self, queue: Queue, request: Request) -> Option<Finished<M>> {
        let is_ready = |&slot: &Slot| self[slot].state.has_ended() && self[slot].queue == queue;
        let slot = self.find(request).filter(is_ready)?;
        self.records.unlink(&mut self.completed[queue.index()], slot);
        self.release(slot, |finished| finished)
    }

    #[inline(always)]
    fn release<T>(&mut self, slot: Slot, convert: impl FnOnce(Finished<M>) -> T) -> Option<T> {
        let record = &self.records[slot as usize];
        let (state, side) = (record.state, record.side);
        self.vacate(slot);
        let record = &mut self.records[slot as usize];
        let (request, token, arrival) = (record.request, record.token, record.order);
        // Each branch builds its own, so that the result is never stored and copied.
        if state == State::Done {
            let (result, memory) = (Ok(record.status()), mem::take(&mut record.memory));
            Some(convert(Finished { request, token, result, memory, arrival }))
        } else {
            let result = Err(take_error(&mut self.errors, side));
            let memory = mem::take(&mut record.memory);
            Some(convert(Finished { request, token, result, memory, arrival }))
        }
    }

    /// Frees a record. Its buffer has to be taken, unless it needs no drop.
    #[inline(always)]
    fn vacate(&mut self, slot: Slot) {
        let record = &mut self.records[slot as usize];
        record.state = State::Free;
        if slot < self.ceiling {
            record.side = mem::replace(&mut self.free, slot);
        } else {
            cold();
            self.trimmed_at = usize::MAX;
        }
        self.in_use -= 1;
    }

    /// Counts the operations that have been started. A request has this count in its high half.
    pub fn count(&self) -> u32 {
        (self.started >> 32) as u32
    }

    /// The operations that have not ended.
    pub fn all_pending(&self) -> impl Iterator<Item = &Record<M>> {
        self.records.iter().filter(|record| record.state.is_pending())
    }

    /// Leaks the buffers of the pending operations in these states.
    pub fn leak_buffers(&mut self, is_chosen: impl Fn(State) -> bool) {
        for record in self.records.iter_mut().filter(|record| is_chosen(record.state)) {
            mem::forget(mem::take(&mut record.memory));
        }
    }

    /// Whether a past burst has left the slab so large that it is worth a trim at once.
    pub fn has_surplus(&self) -> bool {
        self.records.len() > MODEST.max(4 * self.in_use) && self.in_use < self.trimmed_at
    }

    /// Gives back the records above the last one in use, and says how many bytes that was.
    pub fn trim(&mut self) -> usize {
        let before = self.records.len();
        let kept = self.records.iter().rposition(|record| record.state != State::Free);
        self.records.truncate(kept.map_or(0, |last| last + 1));
        self.records.shrink_to_fit();
        let is_sparse = self.records.len() > MODEST.max(4 * self.in_use);
        self.ceiling = if is_sparse { MODEST.max(2 * self.in_use) as Slot } else { NO_SLOT };
        self.trimmed_at = self.in_use;
        self.list_free_slots();
        self.drop_stale_deadlines();
        (before - self.records.len()) * size_of::<Record<M>>()
    }
}

#[inline(always)]
fn complete<M>(records: &mut [Record<M>], completed: &mut [List; Queue::COUNT], slot: Slot) {
    let record = &mut records[slot as usize];
    debug_assert!(!record.state.has_ended());
    record.state = State::Done;
    // A branch is predicted, while an index would hold up the list's loads and stores.
    match record.queue {
        Queue::PROGRAM => records.push_back(&mut completed[Queue::PROGRAM.index()], slot),
        other => {
            cold();
            records.push_back(&mut completed[other.index()], slot);
        }
    }
}

#[cold]
#[inline(never)]
fn take_error(errors: &mut Side<Error>, key: u32) -> Error {
    errors.remove(key)
}

impl<M> Index<Slot> for Requests<M> {
    type Output = Record<M>;

    #[inline(always)]
    fn index(&self, slot: Slot) -> &Record<M> {
        &self.records[slot as usize]
    }
}

impl<M> IndexMut<Slot> for Requests<M> {
    #[inline(always)]
    fn index_mut(&mut self, slot: Slot) -> &mut Record<M> {
        &mut self.records[slot as usize]
    }
}
