//! The accounting of one worker's queues on one adapter. It is pure logic: every call to the
//! adapter goes through [`Adapter`], so that tests can put a stricter one in its place.
//!
//! Frames travel in *packets*, each of which is one RDMA send into one buffer of the shared receive
//! queue. These rules keep a real adapter content:
//!
//! - A request has a place in its send queue, and an entry in the completion queue, from before it
//!   is posted until a completion that is at least as late has been polled.
//! - A buffer that is not sent inline is kept for just as long.
//! - A connection takes from a shared pool only while it holds less than is left. If others that
//!   have stalled hold it all, it goes on with completion entries of its own, and no send buffer.
//! - Nothing relies on a write taking effect before a later write or read. Adaptive routing and
//!   relaxed PCIe ordering both break that. A later send's completion does imply the write.
//! - A request that refers to the program's memory is never posted behind a send that the peer may
//!   have no receive buffer for. Such a send is retried for ever, and a request cannot be cancelled.

mod connection;
mod delivery;
mod epoch;
mod incoming;
mod journal;
mod outgoing;
mod pieces;
mod plan;
mod queue_set;
mod reads;
mod recall;
mod send_queue;
mod shared;
#[cfg(test)]
mod tests;
mod visibility;

use selvedge_core::memory::Span;
use selvedge_core::remote::{Chain, RemotePlace, Update};

pub(crate) use connection::Owner;
pub(super) use connection::{Agreement, Fault};
pub(super) use epoch::CancelEpoch;
pub use incoming::Arrived;
pub(super) use incoming::Readable;
pub(crate) use journal::{LostWrite, Unsent};
pub(super) use outgoing::MAX_BODY;
pub(super) use plan::{Plan, enough_in_flight};
pub(super) use queue_set::{ConnectionId, Patience, QueueSet, Remains};
pub(super) use shared::Buffers;

/// The most packets in one post, and the most segments of a list.
pub(super) const CHAIN: usize = 4;
pub(super) const LIST_CHAIN: usize = 32;
/// No step posts more than this many requests after one look for room.
const STEP: u32 = 2;
/// The most completions in one poll.
pub(super) const POLL_BATCH: usize = 32;
/// Marks the id of a receive, whose low bits are its buffer's number.
pub(super) const RECEIVE: u64 = 1 << 63;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Action {
    Send {
        immediate: u32,
    },
    Read(RemotePlace),
    Write(RemotePlace),
    /// The old value lands as a read's bytes do.
    Update(RemotePlace, Update),
}

/// One request for a send queue.
#[derive(Clone, Copy, Debug)]
pub(super) struct Work {
    pub id: u64,
    pub action: Action,
    pub local: Span,
    /// The key of the registration that `local` lies in, or `None` to have it copied at once.
    pub key: Option<u32>,
    pub signalled: bool,
}

/// One completion. `len` and `immediate` mean something only for a receive that succeeded.
#[derive(Clone, Copy, Debug)]
pub(super) struct Done {
    pub id: u64,
    /// Zero for success.
    pub status: u32,
    pub pair_number: u32,
    pub len: u32,
    pub immediate: u32,
}

/// A shared receive queue, a completion queue, and the queue pairs that use them.
pub(super) trait Adapter {
    /// Dropping it destroys the queue pair, after which none of its requests touches memory.
    type Pair;
    /// Keeps memory registered.
    type Pin;

    /// Posts at most [`CHAIN`] requests. After an error, which is the system's number for it,
    /// some of them may have been posted.
    ///
    /// # Safety
    /// Each request's memory must stay valid until it completes, or only for the call if it has no
    /// key.
    unsafe fn post(&mut self, pair: &mut Self::Pair, work: &[Work]) -> Result<(), i32>;

    /// The same for at most [`LIST_CHAIN`] segments, whose ids count up from `first` in their low halves.
    /// Only the last is signalled.
    ///
    /// # Safety
    /// Their memory must stay valid until that one completes.
    unsafe fn post_chain(
        &mut self,
        pair: &mut Self::Pair,
        first: u64,
        chain: &Chain,
    ) -> Result<(), i32>;

    /// Hands receive buffers to the adapter, and says how many of them it took.
    fn post_receives(&mut self, buffers: &[u32]) -> usize;

    /// Takes at most [`POLL_BATCH`] completions, which `done` then gives.
    fn poll(&mut self) -> usize;

    fn done(&self, index: usize) -> Done;

    /// Puts a queue pair in the error state, which flushes its requests.
    fn break_off(&mut self, pair: &mut Self::Pair);
}
