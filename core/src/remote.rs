//! What the protocol needs from an adapter that reaches a peer's memory by itself.

use std::ops::RangeInclusive;
use std::sync::Arc;

use crate::RemoteKey;
use crate::memory::Span;
use crate::segments::Segment;

/// Where bytes lie in a peer's registered memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RemotePlace {
    pub address: u64,
    pub key: u32,
    /// For a payload, which of the link's queue pairs the key is for.
    pub generation: u32,
}

impl RemotePlace {
    pub const fn new(address: u64, key: u32) -> Self {
        Self { address, key, generation: 0 }
    }

    pub fn plus(self, offset: usize) -> Self {
        Self { address: self.address.wrapping_add(offset as u64), ..self }
    }
}

/// Reads that go on between calls, and need nothing from the peer's processor.
///
/// Each side has a *cancellation epoch* of two words: its withdrawals, which the peer reads, and the peer's
/// commits, which the peer writes. Each side stores to one before it loads the other, so either the
/// reader hears of a withdrawal or the sender hears that its message may have been taken.
///
/// # Safety
/// A room must not be written once `next_landed` has named its read, or `stop_read` has said true.
pub unsafe trait Remote {
    /// Lets the peer read a send's bytes until `conceal`, if that is possible and worth it.
    /// The read must do no harm here even after the bytes are freed.
    fn expose(&mut self, send: u64, bytes: Span) -> Option<RemotePlace>;

    /// What the peer needs besides the place, if the last `expose` spread its bytes over several rails.
    fn stripes(&self) -> &[u8] {
        &[]
    }

    /// The peer has said that it reads no more of this send.
    fn conceal(&mut self, send: u64);

    /// Counts a withdrawal in this side's cancellation epoch, and then gives the peer's commits.
    fn withdraw(&mut self) -> u32;

    /// Starts to fill `buffer`, if that is possible and worth it. `id` names no other read.
    ///
    /// # Safety
    /// `buffer` must stay valid for writing until this trait's promise frees it.
    unsafe fn start_read(&mut self, id: u32, from: RemotePlace, buffer: Span) -> bool;

    /// The same for a payload that has `stripes`. The buffer is for all of it.
    ///
    /// # Safety
    /// As for `start_read`.
    unsafe fn start_striped_read(
        &mut self,
        _id: u32,
        _from: RemotePlace,
        _stripes: &[u8],
        _buffer: Span,
    ) -> bool {
        false
    }

    /// How many bytes in flight fill the path.
    fn in_flight(&self) -> usize {
        2 << 20
    }

    /// Reads no further. False if part is still in flight: `next_landed` then names it later,
    /// without waiting for the peer's processor.
    /// No frame that is put after this call reaches the peer before that part has been read.
    fn stop_read(&mut self, id: u32) -> bool;

    /// A read that is whole, or was stopped and has ended.
    fn next_landed(&mut self) -> Option<u32>;

    /// Writes `commits` into the peer's cancellation epoch, and then reads its withdrawals. One at a time.
    fn ask_epoch(&mut self, commits: u32);

    /// The withdrawals, once.
    fn epoch_answer(&mut self) -> Option<u32>;

    /// Breaks the link, so that stopped reads end without waiting for the network.
    fn abort(&mut self);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    Put,
    Get,
}

/// Keeps a buffer registered, so that an adapter can use it where it lies.
pub struct Pinned {
    pub key: u32,
    pub covers: Span,
    pub keeper: Arc<dyn Send + Sync>,
}

/// What some bytes of a buffer are wanted for, which decides whether registering pays.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    pub way: Way,
    /// The length of the access that they belong to.
    pub len: usize,
    /// A buffer that all of that lies in.
    pub whole: Option<Span>,
}

/// Segments of a list, to be posted together as far as one registration covers them.
#[derive(Clone, Copy, Debug)]
pub struct Chain<'a> {
    pub way: Way,
    pub segments: &'a [Segment],
    pub key: u32,
    pub covers: Span,
    /// The region's start, and its name in frames.
    pub region: RemotePlace,
    pub name: RemoteKey,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Chained {
    /// The first `count` segments, which have `len` bytes. The last has this work-request id.
    Posted { count: usize, len: usize, wr_id: u64 },
    /// The link reports its next room.
    Full,
    /// The first segment has to go in chunks.
    Declined,
}

/// One request's worth of a put or a get.
#[derive(Clone, Copy, Debug)]
pub struct Chunk {
    pub way: Way,
    pub local: Span,
    /// That of the [`Pinned`] which covers `local`. Without one, the link copies.
    pub key: Option<u32>,
    pub remote: RemotePlace,
    /// The same place as a frame would name it, by its region and offset.
    pub target: (RemoteKey, u64),
}

/// The atomics that adapters have. Each is of 64 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Update {
    Add(u64),
    CompareSwap { expected: u64, new: u64 },
}

/// A region as its owner's adapter has it.
#[derive(Clone, Copy, Debug)]
pub struct RemoteRegion {
    pub start: RemotePlace,
    /// That adapter is to perform each [`Update`].
    pub has_atomics: bool,
}

/// How far a link's requests have got. They end in the order of their work-request ids, which start at 1.
#[derive(Clone, Copy, Debug, Default)]
pub struct WrIds {
    /// Up to here nothing that starts later can overtake them. It may stay put until `hasten`.
    pub visible: u64,
    /// Up to here the peer's adapter has acknowledged them.
    pub succeeded: u64,
    /// Up to here they touch no memory any more. If that is further, the link is about to end.
    pub ended: u64,
}

/// Accesses that the two adapters carry out by themselves.
///
/// A put takes effect before any frame that the link is given later. Otherwise chunks and updates
/// take effect in any order, and may overtake earlier frames.
///
/// # Safety
/// A chunk's memory must not be touched once its work-request id has ended or `release` has freed it, nor
/// that of a put with no key once `start` has returned.
pub unsafe trait Rdma {
    /// A registration that covers `local`, if there is one, or if making one is better than copying.
    fn pin(&mut self, local: Span, usage: Usage) -> Option<Pinned>;

    /// How many of `wanted` bytes one chunk can take now. If none, the link reports its next room.
    fn room(&mut self, way: Way, wanted: usize, is_pinned: bool) -> usize;

    /// Gives the chunk's work-request id.
    ///
    /// # Safety
    /// The chunk must be as long as `room` has just said, and not empty. Its memory must stay
    /// valid, and pinned if it has a key, until this trait's promise frees it.
    unsafe fn start(&mut self, chunk: Chunk) -> u64;

    /// Posts the first segments of a chain at once. With the region's keys on the rails, one of those may take them.
    ///
    /// # Safety
    /// Their memory must stay valid, and pinned, until this trait's promise frees it.
    unsafe fn start_chain(&mut self, _chain: Chain, _rail_keys: &[u64]) -> Chained {
        Chained::Declined
    }

    /// How many further adapters could share long accesses, given their keys for the region.
    fn rails(&self) -> usize {
        0
    }

    /// Has a rail take the start of a chunk that `room` has none for. It gives how much, and the work-request id.
    ///
    /// # Safety
    /// The chunk's memory must stay valid until that id has ended.
    unsafe fn start_on_rail(&mut self, _chunk: Chunk, _keys: &[u64]) -> Option<(usize, u64)> {
        None
    }

    fn has_atomics(&self) -> bool;

    /// Gives its work-request id, or `None` if there is no room for it. It needs as much as a get of a word.
    fn update(&mut self, word: RemotePlace, update: Update, fetches: bool) -> Option<u64>;

    /// The old value of each update that fetches and has succeeded, once and in order.
    fn next_old(&mut self) -> Option<u64>;

    fn wr_ids(&mut self) -> WrIds;

    /// Has every work-request id so far end and become visible soon, which otherwise some might not.
    fn hasten(&mut self);

    /// Frees the memory of the chunks that have these work-request ids, and forgoes the old values that are
    /// yet to come. If the adapter itself has some of that memory, this gives the work-request id at whose
    /// end it is free. That end does not wait for the peer's processor.
    fn release(&mut self, wr_ids: RangeInclusive<u64>) -> Option<u64>;
}
