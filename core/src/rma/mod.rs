//! Remote memory access: puts, gets and atomics.
//!
//! An initiator attaches to a region once, and from then on checks every access itself. So a target
//! that finds a bad one has a broken peer, and an access fails remotely only if its region has been
//! revoked. What cannot be done at once waits in the peer's backlog, in order with its messages.

mod adapter;
mod answers;
mod attachments;
mod claims;
mod extent;
mod frames;
mod initiator;
mod mapped;
mod pending;
mod relay;
mod table;
mod tally;
mod target;
#[cfg(test)]
mod tests;

pub use attachments::Route;
pub(crate) use claims::{Claims, Turn};
pub use extent::Extent;
pub(crate) use initiator::{Initiator, Obstacle};
pub use mapped::Mapped;
pub(crate) use tally::{Tallies, unknown_tally};
pub(crate) use target::Target;

use crate::access::Signal;
use crate::request::RmaKind;
use crate::{Atomic, Error, ErrorKind, Peer, RemoteKey, Rights, error};

#[cold]
pub(crate) fn revoked(peer: Peer) -> Error {
    let text = "the region's owner revoked it while this side was using it; get a new key";
    error::about(peer, ErrorKind::Denied, text)
}

#[derive(Clone, Copy)]
pub(crate) enum Verb {
    Attach,
    Put(Option<Signal>),
    Get,
    Update(Atomic),
    Fetch(Atomic),
}

/// What an RMA operation does, and where.
#[derive(Clone, Copy)]
pub(crate) struct RmaOp {
    pub key: RemoteKey,
    pub offset: u64,
    pub verb: Verb,
}

impl RmaOp {
    pub fn kind(&self) -> RmaKind {
        match self.verb {
            Verb::Attach => RmaKind::Attach,
            Verb::Put(_) => RmaKind::Put,
            Verb::Get => RmaKind::Get,
            Verb::Update(_) | Verb::Fetch(_) => RmaKind::Atomic,
        }
    }

    #[inline(always)]
    fn right(&self) -> Rights {
        match self.verb {
            Verb::Attach => Rights(0),
            Verb::Put(_) => Rights::WRITE,
            Verb::Get => Rights::READ,
            Verb::Update(_) | Verb::Fetch(_) => Rights::ATOMIC,
        }
    }
}
