//! What the protocol needs from an adapter that reads a peer's memory by itself.

use crate::memory::Span;

/// Where bytes lie in a peer's registered memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RemotePlace {
    pub address: u64,
    pub key: u32,
}

impl RemotePlace {
    pub fn plus(self, offset: usize) -> Self {
        Self { address: self.address.wrapping_add(offset as u64), ..self }
    }
}

/// Reads that go on between calls, and need nothing from the peer's processor.
///
/// Each side has a *gate* of two words: its withdrawals, which the peer reads, and the peer's
/// commits, which the peer writes. Each side stores to one before it loads the other, so either the
/// reader hears of a withdrawal or the sender hears that its message may have been taken.
///
/// # Safety
/// A room must not be written once `next_landed` has named its read, or `stop_read` has said true.
pub unsafe trait Remote {
    /// Lets the peer read a send's bytes until `conceal`, if that is possible and worth it.
    /// The read must do no harm here even after the bytes are freed.
    fn expose(&mut self, send: u64, bytes: Span) -> Option<RemotePlace>;

    /// The peer has said that it reads no more of this send.
    fn conceal(&mut self, send: u64);

    /// Counts a withdrawal in this side's gate, and then gives the peer's commits.
    fn withdraw(&mut self) -> u32;

    /// Starts to fill `room`, if that is possible and worth it. `id` names no other read.
    ///
    /// # Safety
    /// `room` must stay valid for writing until this trait's promise frees it.
    unsafe fn start_read(&mut self, id: u32, from: RemotePlace, room: Span) -> bool;

    /// Reads no further. False if part is still in flight: `next_landed` then names it later.
    /// No frame that is put after this call reaches the peer before that part has been read.
    fn stop_read(&mut self, id: u32) -> bool;

    /// A read that is whole, or was stopped and has ended.
    fn next_landed(&mut self) -> Option<u32>;

    /// Writes `commits` into the peer's gate, and then reads its withdrawals. One at a time.
    fn ask_gate(&mut self, commits: u32);

    /// The withdrawals, once.
    fn gate_answer(&mut self) -> Option<u32>;

    /// Breaks the link, so that stopped reads end without waiting for the network.
    fn abort(&mut self);
}
