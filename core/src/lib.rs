//! Selvedge's protocol: frames, matching, eager and rendezvous, credits and peer states.
//!
//! Nothing here makes a system call, starts a thread or reads a clock.
//!
//! **This crate is internal.** Its interface changes between releases; depend on `selvedge`.

mod access;
mod active;
mod atomic;
mod backpressure;
pub mod board;
pub mod caches;
mod credit;
mod envelope;
pub mod error;
mod fifo;
pub mod frame;
pub mod frame_queue;
mod handle;
pub mod link;
mod list;
pub mod local;
mod matching;
pub mod memory;
pub mod pipe;
mod protocol;
pub mod remote;
#[cfg(feature = "simulation")]
pub mod sim;

pub use access::{Access, Notify, RemoteKey, Rights, Tally, allows, peer_of};
pub use active::{Active, ActiveMessage, Caller, Excuse, MAX_HEADER, caller_of, split_header};
pub use atomic::{Atomic, Word};
pub use credit::{CREDIT_FLOOR, MAX_OFFERS, MAX_TRY_SEND};
pub use envelope::{Envelope, MAX_CHANNEL, Selector, Status, claim_of, deadline_of, status_of};
pub use error::{Error, ErrorKind, Outcome};
pub use handle::{Claim, NOBODY, Peer, Request, slot_of};
pub use protocol::{
    Above, Counters, Event, Extent, Finished, MAX_EVENTS, Mapped, Parting, Protocol, Target,
    Violation, words,
};
pub use protocol::{Credit, Label, Pending, Unmatched};
