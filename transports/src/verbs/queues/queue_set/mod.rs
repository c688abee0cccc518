//! All of a worker's connections on one adapter, and the calls that their links make.

mod completions;
mod ending;

pub(crate) use ending::Remains;

use std::ops::RangeInclusive;
use std::time::Duration;

use selvedge_core::body::Body;
use selvedge_core::frame::Header;
use selvedge_core::link::{Incoming, Put, Take};
use selvedge_core::memory::Span;
use selvedge_core::remote::{Chain, Chained, Chunk, RemotePlace, Update, Way, WrIds};

use super::connection::Connection;
use super::send_queue::SendQueue;
use super::shared::SharedQueues;
use super::{Adapter, Agreement, Buffers, CancelEpoch, Fault, Owner, Plan, Readable};

/// Names a connection in events that may come after it has gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ConnectionId {
    pub index: u32,
    pub generation: u16,
}

#[derive(Clone, Copy)]
pub(crate) struct Patience {
    /// How long a dropped link may take to deliver what was posted.
    pub linger: Duration,
    /// How long a path may be silent while a cancelled operation waits for its buffer.
    pub recall: Duration,
}

pub(crate) struct QueueSet<A: Adapter> {
    /// Before `shared`, so that the pairs are destroyed before the queues that they use.
    connections: Vec<Option<Box<Connection<A>>>>,
    shared: SharedQueues<A>,
    vacant: Vec<u32>,
    generation: u16,
    /// Parked owners that have news.
    pub woken: Vec<Owner>,
    patience: Patience,
}

impl<A: Adapter> QueueSet<A> {
    /// # Safety
    /// `buffers` must be registered, be the queue set's alone, and outlive `adapter`.
    pub unsafe fn new(adapter: A, plan: Plan, buffers: Buffers, patience: Patience) -> Self {
        let (connections, vacant, woken) = Default::default();
        let shared = SharedQueues::new(adapter, plan, buffers);
        Self { connections, shared, vacant, generation: 0, woken, patience }
    }

    pub fn adapter(&mut self) -> &mut A {
        &mut self.shared.adapter
    }

    pub fn plan(&self) -> Plan {
        self.shared.plan
    }

    pub fn is_unused(&self) -> bool {
        self.vacant.len() == self.connections.len()
    }

    /// The id that the next connection will have, unless there are too many.
    pub fn next_id(&self) -> Option<ConnectionId> {
        let index = self.vacant.last().map_or(self.connections.len(), |&index| index as usize);
        (index < self.shared.plan.connections as usize)
            .then_some(ConnectionId { index: index as u32, generation: self.generation })
    }

    /// Adds a connection under `next_id`. Its index is good until it is passed to `abandon`.
    pub fn add(
        &mut self,
        pair: A::Pair,
        pair_number: u32,
        epoch: CancelEpoch,
        owner: Owner,
    ) -> u32 {
        let index = self.vacant.pop().unwrap_or_else(|| {
            self.connections.push(None);
            self.connections.len() as u32 - 1
        });
        let queue = SendQueue::new(pair, index, self.shared.plan.depth);
        let connection = Connection::new(queue, pair_number, self.generation, epoch);
        self.connections[index as usize].insert(Box::new(connection)).owner = owner;
        self.generation = self.generation.wrapping_add(1);
        index
    }

    #[inline(always)]
    fn parts(&mut self, index: u32) -> (&mut Connection<A>, &mut SharedQueues<A>) {
        let connection = self.connections[index as usize].as_deref_mut();
        (connection.expect("a connection stays until it is abandoned"), &mut self.shared)
    }

    /// The index of a connection that is still there.
    pub fn find(&self, id: ConnectionId) -> Option<u32> {
        let connection = self.connections.get(id.index as usize)?.as_ref()?;
        (connection.generation == id.generation).then_some(id.index)
    }

    pub fn has(&self, index: u32) -> bool {
        self.connections.get(index as usize).is_some_and(Option::is_some)
    }

    pub fn indexes(&self) -> Vec<u32> {
        (0..self.connections.len() as u32).filter(|&index| self.has(index)).collect()
    }

    /// `None` once it is destroyed.
    pub fn pair(&mut self, index: u32) -> Option<&mut A::Pair> {
        self.parts(index).0.queue.pair.as_mut()
    }

    pub fn agree(&mut self, index: u32, agreement: Agreement) {
        self.parts(index).0.agree(agreement);
    }

    /// Starts to find out whether the two adapters reach each other.
    ///
    /// # Safety
    /// `page` must be registered under `key`, and outlive the queue set.
    pub unsafe fn probe(&mut self, index: u32, page: Span, key: u32, to: RemotePlace) {
        let (connection, shared) = self.parts(index);
        // SAFETY: `page` is registered under `key`, and outlives the queue set.
        unsafe { connection.probe(shared, page, key, to) };
    }

    pub fn has_crossed(&mut self, index: u32) -> bool {
        self.parts(index).0.has_crossed
    }

    pub fn fault(&mut self, index: u32) -> Option<&Fault> {
        self.parts(index).0.queue.fault.as_ref()
    }

    pub fn set_owner(&mut self, index: u32, owner: Owner) {
        self.parts(index).0.owner = owner;
    }

    /// Has the owner put in `woken` at the connection's next news, or not.
    pub fn set_parked(&mut self, index: u32, parked: bool) {
        self.parts(index).0.is_parked = parked;
    }

    #[inline(always)]
    pub fn put(&mut self, index: u32, header: Header, body: impl Body, batch: bool) -> Put {
        let (Connection { outgoing, queue, .. }, shared) = self.parts(index);
        let at_once = outgoing.goes_at_once(shared.round, header, batch);
        let put = outgoing.put_quickly(queue, shared, (header, body), at_once);
        put.unwrap_or_else(|| self.put_slowly(index, header, body, at_once))
    }

    /// Credit and room come back only by completions, which a program that just sends never polls.
    #[cold]
    #[inline(never)]
    fn put_slowly(&mut self, index: u32, header: Header, body: impl Body, at_once: bool) -> Put {
        let put = |queue_set: &mut Self| {
            let (Connection { outgoing, queue, .. }, shared) = queue_set.parts(index);
            outgoing.put(queue, shared, (header, body), at_once)
        };
        match put(self) {
            Put::Full if self.poll() > 0 => put(self),
            put => put,
        }
    }

    pub fn put_close(&mut self, index: u32, header: Header) -> Put {
        let (connection, shared) = self.parts(index);
        connection.put_close(shared, header)
    }

    /// Whether a message is still on its way. No other may be put after this call.
    pub fn is_delivering(&mut self, index: u32) -> bool {
        let (connection, shared) = self.parts(index);
        connection.is_delivering(shared)
    }

    pub fn could_lose(&mut self, index: u32) -> bool {
        self.parts(index).0.could_lose()
    }

    pub fn has_room(&mut self, index: u32) -> bool {
        let (Connection { outgoing, queue, .. }, shared) = self.parts(index);
        outgoing.has_room(queue, shared)
    }

    pub fn flush(&mut self, index: u32) -> bool {
        let (Connection { outgoing, queue, .. }, shared) = self.parts(index);
        outgoing.flush(queue, shared)
    }

    pub fn readable(&mut self, index: u32) -> Readable {
        self.parts(index).0.incoming.readable.clone()
    }

    #[inline(always)]
    pub fn peek(&mut self, index: u32) -> Incoming {
        self.parts(index).0.peek()
    }

    /// Drops the frame that `peek` gave.
    pub fn consume(&mut self, index: u32) {
        self.take_while(index, 1, |_, _| Take::Last);
    }

    /// It reads on to the end of the packet that has the `most`th frame.
    #[inline(always)]
    pub fn take_while(
        &mut self,
        index: u32,
        most: usize,
        mut take: impl FnMut(Header, Span) -> Take,
    ) {
        let ((connection, shared), mut shown) = (self.parts(index), 0);
        while connection.take_packet(
            shared,
            #[inline(always)]
            |header, body| {
                shown += 1;
                take(header, body)
            },
        ) && shown < most
        {}
    }

    /// # Safety
    /// `room` must not be empty, must be registered under `key` while `pin` lives, and must stay
    /// valid until `next_landed` names the read, `stop_read` says true or the queue set is dropped.
    pub unsafe fn start_read(
        &mut self,
        index: u32,
        (id, from): (u32, RemotePlace),
        (room, key): (Span, u32),
        pin: A::Pin,
    ) {
        let (connection, shared) = self.parts(index);
        // SAFETY: `room` is not empty, and stays valid and registered under `key` for the read.
        unsafe { connection.reads.start(id, from, room, key, pin) };
        connection.resume(shared);
    }

    /// False if part is still in flight.
    pub fn stop_read(&mut self, index: u32, id: u32) -> bool {
        let (connection, shared) = self.parts(index);
        connection.stop_read(shared, id)
    }

    pub fn next_landed(&mut self, index: u32) -> Option<u32> {
        self.parts(index).0.reads.next_landed()
    }

    pub fn bytes_landed(&mut self, index: u32) -> u64 {
        self.parts(index).0.reads.bytes_landed
    }

    /// Room comes back only by completions, which a program that just puts never polls.
    pub fn room(&mut self, index: u32, way: Way, wanted: usize, is_pinned: bool) -> usize {
        let room = |queue_set: &mut Self| {
            let (connection, shared) = queue_set.parts(index);
            connection.room(shared, way, wanted, is_pinned)
        };
        match room(self) {
            0 if self.poll() > 0 => room(self),
            room => room,
        }
    }

    /// # Safety
    /// As for [`Rdma::start`](selvedge_core::remote::Rdma::start).
    pub unsafe fn start_piece(&mut self, index: u32, piece: Chunk) -> u64 {
        let (connection, shared) = self.parts(index);
        // SAFETY: the piece fits the queue, and its memory stays valid and pinned while in use.
        unsafe { connection.start_piece(shared, piece) }
    }

    /// # Safety
    /// As for [`Rdma::start_chain`](selvedge_core::remote::Rdma::start_chain).
    pub unsafe fn start_chain(&mut self, index: u32, chain: Chain) -> Chained {
        let (connection, shared) = self.parts(index);
        // SAFETY: the segments' memory stays valid and pinned while in use.
        unsafe { connection.start_chain(shared, chain) }
    }

    pub fn update(
        &mut self,
        index: u32,
        word: RemotePlace,
        update: Update,
        fetches: bool,
    ) -> Option<u64> {
        (self.room(index, Way::Get, 8, false) > 0).then(|| {
            let (connection, shared) = self.parts(index);
            connection.start_update(shared, word, update, fetches)
        })
    }

    pub fn next_old(&mut self, index: u32) -> Option<u64> {
        self.parts(index).0.pieces.olds.pop_front()
    }

    pub fn wr_ids(&mut self, index: u32) -> WrIds {
        self.parts(index).0.wr_ids()
    }

    /// Has a read follow its writes before they count as visible.
    pub fn distrust_acknowledgements(&mut self, index: u32) {
        self.parts(index).0.visibility.is_relaxed = true;
    }

    /// The bytes of packets that have been acknowledged, and that have come.
    pub fn traffic(&mut self, index: u32) -> [u64; 2] {
        let (connection, _) = self.parts(index);
        [connection.queue.journal.acknowledged(), connection.incoming.received()]
    }

    pub fn may_be_refused(&mut self, index: u32) -> bool {
        self.parts(index).0.may_be_refused()
    }

    pub fn hasten(&mut self, index: u32) {
        let (connection, shared) = self.parts(index);
        connection.hasten(shared);
    }

    /// As [`Rdma::release`](selvedge_core::remote::Rdma::release).
    pub fn release(&mut self, index: u32, wr_ids: RangeInclusive<u64>) -> Option<u64> {
        let (connection, shared) = self.parts(index);
        connection.release(shared, wr_ids)
    }

    pub fn withdraw(&mut self, index: u32) -> u32 {
        self.parts(index).0.reads.epoch.withdraw()
    }

    pub fn ask_epoch(&mut self, index: u32, commits: u32) {
        let (connection, shared) = self.parts(index);
        connection.reads.ask_epoch(commits);
        connection.resume(shared);
    }

    pub fn epoch_answer(&mut self, index: u32) -> Option<u32> {
        self.parts(index).0.reads.answer.take()
    }

    /// Whether the peer's adapter has every frame that was put, or never will.
    pub fn settle(&mut self, index: u32) -> bool {
        let (connection, shared) = self.parts(index);
        connection.settle(shared)
            && (!connection.outgoing.is_holding() || connection.queue.fault.is_some())
    }

    pub fn trim(&mut self, index: u32) -> bool {
        let (connection, shared) = self.parts(index);
        connection.trim(shared)
    }
}
