//! Selvedge's protocol: frames, matching, eager and rendezvous, credits and peer states.
//!
//! Nothing here makes a system call, starts a thread or reads a clock.
//!
//! **This crate is internal.** Its interface changes between releases; depend on `selvedge`.

mod access;
mod active;
mod array_atomic;
mod atomic;
pub mod board;
pub mod body;
pub mod caches;
mod call;
pub mod copy;
mod counts;
mod credit;
pub mod direct;
mod envelope;
pub mod error;
pub mod frame;
pub mod frame_queue;
pub mod gate;
mod handle;
pub mod lanes;
pub mod link;
mod list;
pub mod local;
mod matching;
pub mod memory;
mod notices;
mod peer;
mod piece;
pub mod pipe;
mod port;
mod protocol;
pub mod remote;
mod rendezvous;
mod request;
mod rma;
mod scalar;
pub mod segments;
#[cfg(feature = "simulation")]
pub mod sim;

pub use access::{Access, Notify, RemoteKey, Rights, Tally, allows, peer_of};
pub use active::{Active, ActiveMessage, Caller, MAX_HEADER, NoReply, caller_of, split_header};
pub use array_atomic::{ArrayAtomic, ArrayOp, MAX_ARRAY_BYTES};
pub use atomic::{Atomic, Word};
pub use counts::{Counts, Errors, Traffic};
pub use credit::{CREDIT_FLOOR, MAX_RENDEZVOUS, MAX_TRY_SEND};
pub use envelope::{
    Claim, Envelope, MAX_CHANNEL, Selector, Status, claim_of, deadline_of, status_of,
};
pub use error::{Error, ErrorKind, Outcome};
pub use frame::words;
pub use handle::{NOBODY, Peer, Request, slot_of};
pub use notices::{Event, MAX_EVENTS, Parting};
pub use piece::{MAX_PIECES, Piece};
pub use port::Counters;
pub use protocol::{
    Above, AccessList, Attempt, Credit, Label, Pending, Protocol, Target, Unmatched,
};
pub use request::{Finished, Queue};
pub use rma::{Accessed, Extent, Heir, Mapped, Route};
pub use scalar::Scalar;

/// What a peer did that the protocol forbids. It ends that peer's link and nothing else.
pub type Violation = &'static str;

/// Marks the branch that calls it as rare, so that the compiler keeps it out of the usual path.
#[cold]
#[inline(always)]
pub fn cold() {}

/// Keeps `call`, and the registers that it needs, out of its caller.
#[inline(never)]
pub fn out_of_line<T>(call: impl FnOnce() -> T) -> T {
    call()
}
