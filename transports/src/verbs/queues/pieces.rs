//! One connection's RDMA writes, reads and atomics in the peer's regions.
//!
//! A piece is posted at once, so no frame that is put later can pass it. One that is not pinned goes
//! inline or through a send buffer, and so does a pinned one behind a send that may be refused.
//!
//! A long put or get waits once for such sends to be acknowledged, and is otherwise copied. Pieces
//! end in the order of their work-request ids. A flush waits for the last request, and posts a
//! signalled dummy write if no completion would report it.

use std::collections::VecDeque;

use selvedge_core::copy::copy;
use selvedge_core::memory::Span;
use selvedge_core::remote::{Chain, Chained, Chunk, RemotePlace, Update, Way};
use selvedge_core::segments::Segment;

use super::connection::Connection;
use super::epoch::SPARE_LEN;
use super::send_queue::Hold;
use super::shared::SharedQueues;
use super::{Action, Adapter, LIST_CHAIN};
use crate::verbs::pinning::REGISTER_FROM;

/// Stands for the cancellation epoch's spare bytes, in place of a send buffer's number.
const SPARE: u32 = u32::MAX;
/// From this length, waiting a round trip for earlier sends' acknowledgement beats copying.
const WAIT_FROM: usize = 64 << 10;

#[derive(Default)]
pub(super) struct Pieces {
    pub pinned_in_flight: usize,
    /// A get has found no send buffer, and unlike a frame it cannot go inline.
    pub wants_buffer: bool,
    is_spare_taken: bool,
    /// What atomics have fetched.
    pub olds: VecDeque<u64>,
    /// The send that a pinned piece has waited for, until one is posted without a copy.
    awaited_send: Option<u32>,
    /// The round of the last piece.
    round: u32,
}

impl<A: Adapter> Connection<A> {
    pub fn room(
        &mut self,
        shared: &mut SharedQueues<A>,
        way: Way,
        wanted: usize,
        is_pinned: bool,
    ) -> usize {
        let (inline, wanted) = (self.outgoing.inline, wanted.min(self.reads.chunk));
        let must_copy = is_pinned && self.may_be_refused();
        if !self.queue.has_place(shared) {
            if self.queue.lacks_entries(shared) {
                self.queue.watch(shared);
            }
            0
        } else if must_copy && wanted >= WAIT_FROM && self.waits_for_send() {
            self.settle(shared);
            0
        } else if is_pinned && !must_copy {
            if self.pieces.pinned_in_flight < self.reads.enough_bytes { wanted } else { 0 }
        } else if way == Way::Put && wanted <= inline {
            wanted
        } else if self.outgoing.may_take_buffer(shared) {
            wanted.min(shared.plan.longest_copy())
        } else if way == Way::Put && !self.outgoing.lacks_buffers(shared) {
            inline
        } else if way == Way::Get && self.outgoing.buffers == 0 && !self.pieces.is_spare_taken {
            wanted.min(SPARE_LEN)
        } else {
            self.pieces.wants_buffer |= way == Way::Get;
            self.queue.watch(shared);
            0
        }
    }

    /// A piece waits only for the sends that it found at first. Later ones might never cease.
    fn waits_for_send(&mut self) -> bool {
        self.queue.is_in_flight(*self.pieces.awaited_send.get_or_insert(self.queue.last_send))
    }

    /// # Safety
    /// As for [`Rdma::start`](selvedge_core::remote::Rdma::start).
    pub unsafe fn start_piece(&mut self, shared: &mut SharedQueues<A>, piece: Chunk) -> u64 {
        let Chunk { way, local, key, remote, target } = piece;
        let (local, hold) = if key.is_some() && !self.may_be_refused() {
            self.pieces.awaited_send = None;
            self.pieces.pinned_in_flight += local.len();
            ((local, key), Some(Hold::Pinned(local.len())))
        } else if way == Way::Put && local.len() <= self.outgoing.inline {
            ((local, None), None)
        } else {
            let buffer = self.take_stage(shared, local.len());
            let (stage, key) = self.stage(shared, buffer, local.len());
            let hold = match way {
                Way::Get => Hold::Got(buffer, Room(local)),
                Way::Put => {
                    // SAFETY: the buffer is ours, and `room` allows no more than it holds.
                    unsafe { copy(local.as_ptr(), stage.as_ptr(), local.len()) };
                    Hold::Buffer(buffer)
                }
            };
            ((stage, key), Some(hold))
        };
        // A lone put is signalled, so that a flush after it needs no request of its own.
        let is_first = std::mem::replace(&mut self.pieces.round, shared.round) != shared.round;
        let action = if way == Way::Put { Action::Write(remote) } else { Action::Read(remote) };
        self.queue.reserve(shared);
        let is_awaited = is_first || hold.is_some() || key.is_some();
        let work = self.queue.request(shared, action, local, is_awaited);
        hold.into_iter().for_each(|hold| self.queue.hold(hold));
        // SAFETY: the hold keeps a buffer, and the caller vouches for any other memory.
        unsafe { self.queue.post(shared, &[work]) };
        let wr_id = self.queue.last_wr_id();
        if way == Way::Put {
            // SAFETY: memory with a key lasts until its hold is released, which the journal precedes.
            unsafe { self.queue.journal.record(wr_id, local.0, local.1.is_some(), Some(target)) };
        }
        wr_id
    }

    /// # Safety
    /// As for [`Rdma::start_chain`](selvedge_core::remote::Rdma::start_chain).
    pub unsafe fn start_chain(&mut self, shared: &mut SharedQueues<A>, chain: Chain) -> Chained {
        // A longer segment goes by itself, and can then be shared among rails.
        let longest = self.reads.chunk.min(REGISTER_FROM);
        if chain.segments[0].local.len() > longest {
            return Chained::Declined;
        }
        if self.room(shared, chain.way, WAIT_FROM, true) == 0 {
            return Chained::Full;
        } else if self.may_be_refused() {
            return Chained::Declined;
        }
        let allowed = self.reads.enough_bytes - self.pieces.pinned_in_flight;
        let places = self.queue.places_for_chain(shared).min(LIST_CHAIN).min(chain.segments.len());
        let (count, len) = measure(&chain.segments[..places], chain.covers, longest, allowed);
        if count == 0 {
            // What fills the queue may be unsignalled.
            self.settle(shared);
            return Chained::Full;
        }
        let chain = Chain { segments: &chain.segments[..count], ..chain };
        self.pieces.awaited_send = None;
        self.pieces.pinned_in_flight += len;
        // SAFETY: the caller vouches for the memory until the hold is released, which the journal precedes.
        unsafe {
            self.queue.post_chain(shared, &chain, Hold::Pinned(len));
            if chain.way == Way::Put {
                self.queue.journal.record_chain(self.queue.last_wr_id(), &chain);
            }
        }
        Chained::Posted { count, len, wr_id: self.queue.last_wr_id() }
    }

    /// `room` must have found some for a get of a word.
    pub fn start_update(
        &mut self,
        shared: &mut SharedQueues<A>,
        word: RemotePlace,
        update: Update,
        fetches: bool,
    ) -> u64 {
        let buffer = self.take_stage(shared, 8);
        let old = self.stage(shared, buffer, 8);
        let hold = if fetches { Hold::Fetched(buffer) } else { Hold::Buffer(buffer) };
        // SAFETY: the hold keeps the buffer.
        unsafe { self.queue.post_one(shared, Action::Update(word, update), old, Some(hold)) };
        self.queue.last_wr_id()
    }

    pub fn on_fetched(&mut self, shared: &mut SharedQueues<A>, buffer: u32, succeeded: bool) {
        // SAFETY: the buffer is ours again, and every one starts with an aligned word.
        let old = unsafe { self.stage(shared, buffer, 8).0.as_ptr().cast::<u64>().read() };
        self.pieces.olds.extend(succeeded.then_some(old));
        self.free_stage(shared, buffer);
    }

    /// A get has ended that went through a send buffer.
    pub fn on_got(
        &mut self,
        shared: &mut SharedQueues<A>,
        buffer: u32,
        room: Room,
        succeeded: bool,
    ) {
        let Room(room) = room;
        if succeeded {
            let (stage, _) = self.stage(shared, buffer, room.len());
            // SAFETY: the room is valid until its work-request id is seen to have ended, which is after this.
            unsafe { copy(stage.as_ptr(), room.as_ptr(), room.len()) };
        }
        self.free_stage(shared, buffer);
    }

    /// `room` must have found some for this length.
    fn take_stage(&mut self, shared: &mut SharedQueues<A>, len: usize) -> u32 {
        self.outgoing.take_buffer(shared).unwrap_or_else(|| {
            assert!(len <= SPARE_LEN && !self.pieces.is_spare_taken, "there was room");
            self.pieces.is_spare_taken = true;
            SPARE
        })
    }

    fn stage(&self, shared: &SharedQueues<A>, buffer: u32, len: usize) -> (Span, Option<u32>) {
        match buffer {
            SPARE => self.reads.epoch.spare(len),
            _ => (shared.buffer(buffer, len), Some(shared.buffers.key)),
        }
    }

    pub fn free_stage(&mut self, shared: &mut SharedQueues<A>, buffer: u32) {
        match buffer {
            SPARE => self.pieces.is_spare_taken = false,
            _ => self.outgoing.free_buffer(shared, buffer),
        }
    }
}

/// The count and the length of the first segments that can be one chain. It is out of line, so that its loop
/// has the registers to itself.
#[inline(never)]
fn measure(segments: &[Segment], covers: Span, longest: usize, allowed: usize) -> (usize, usize) {
    let mut len = 0;
    let is_left_out = |&Segment { local, .. }: &Segment| {
        let fits = len < allowed && local.len() <= longest && covers.contains(local);
        len += if fits { local.len() } else { 0 };
        !fits
    };
    (segments.iter().position(is_left_out).unwrap_or(segments.len()), len)
}

/// Where a get's bytes belong. Only `start_piece` makes one.
#[derive(Clone, Copy, Debug)]
pub(super) struct Room(Span);
