//! Remote memory access: puts, gets and atomics.
//!
//! An initiator attaches to a region once, and from then on checks every access itself. So a target
//! that finds a bad one has a broken peer, and an access fails remotely only if its region has been
//! revoked. What cannot be done at once waits in the peer's backlog, in order with its messages.

mod adapter;
mod answers;
mod arrays;
mod attachments;
mod extent;
mod flushes;
mod frames;
mod grants;
mod initiator;
mod mapped;
mod pending;
mod relay;
mod reports;
mod table;
mod tally;
mod target;
#[cfg(test)]
mod tests;

pub use attachments::Route;
pub use extent::Extent;
pub use grants::Heir;
pub(crate) use initiator::{Initiator, Obstacle};
pub use mapped::Mapped;
pub use reports::Accessed;
pub(crate) use reports::Reports;
pub(crate) use tally::{Tallies, unknown_tally};
pub(crate) use target::Target;

use crate::access::Signal;
use crate::port::{Ledger, Motion};
use crate::request::RmaKind;
use crate::{ArrayAtomic, Atomic, Error, ErrorKind, Peer, RemoteKey, Rights, error};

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
    UpdateArray(ArrayAtomic),
    FetchArray(ArrayAtomic),
}

/// What an RMA operation does, and where.
#[derive(Clone, Copy)]
pub(crate) struct RmaOp {
    pub key: RemoteKey,
    pub offset: u64,
    pub verb: Verb,
    pub immediate: Option<u64>,
    pub is_acknowledged: bool,
}

impl RmaOp {
    pub fn kind(&self) -> RmaKind {
        match self.verb {
            Verb::Attach => RmaKind::Attach,
            Verb::Put(_) => RmaKind::Put,
            Verb::Get => RmaKind::Get,
            _ => RmaKind::Atomic,
        }
    }

    /// Counts it as a success, with a buffer of `len`.
    #[inline(always)]
    pub fn count(&self, ledger: &mut Ledger, len: usize, is_list: bool) {
        match self.verb {
            Verb::Attach => {}
            Verb::Put(_) => ledger.count_access(Motion::Put, len, is_list),
            Verb::Get => ledger.count_access(Motion::Get, len, is_list),
            _ => ledger.count_access(Motion::Atomic, self.reach(len), false),
        }
    }

    #[inline(always)]
    fn is_on_array(&self) -> bool {
        matches!(self.verb, Verb::UpdateArray(_) | Verb::FetchArray(_))
    }

    /// How many of the region's bytes it covers from its offset on, with a buffer of `len`.
    #[inline(always)]
    fn reach(&self, len: usize) -> usize {
        match self.verb {
            Verb::UpdateArray(atomic) | Verb::FetchArray(atomic) => atomic.reach(len),
            Verb::Update(atomic) | Verb::Fetch(atomic) => atomic.width(),
            _ => len,
        }
    }

    /// Whether it reads, whether it writes, and whether it is an atomic.
    #[inline(always)]
    fn effects(&self) -> Rights {
        match self.verb {
            Verb::Attach | Verb::Put(_) | Verb::Get => self.right(),
            Verb::FetchArray(atomic) if !atomic.writes() => Rights::READ | Rights::ATOMIC,
            Verb::UpdateArray(atomic) if !atomic.writes() => Rights::ATOMIC,
            Verb::Update(_) | Verb::UpdateArray(_) => Rights::WRITE | Rights::ATOMIC,
            Verb::Fetch(_) | Verb::FetchArray(_) => Rights::ALL,
        }
    }

    #[inline(always)]
    fn right(&self) -> Rights {
        match self.verb {
            Verb::Attach => Rights(0),
            Verb::Put(_) => Rights::WRITE,
            Verb::Get => Rights::READ,
            Verb::Update(_) | Verb::Fetch(_) | Verb::UpdateArray(_) => Rights::ATOMIC,
            Verb::FetchArray(atomic) if atomic.writes() => Rights::READ | Rights::ATOMIC,
            Verb::FetchArray(_) => Rights::READ,
        }
    }
}
