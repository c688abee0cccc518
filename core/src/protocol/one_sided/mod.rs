//! One-sided operations.
//!
//! An initiator attaches to a region once, and from then on checks every access itself. So a target
//! that finds a bad one has a broken peer, and no access ever fails remotely. What cannot be done
//! at once waits in the peer's backlog, in order with its messages.

mod adapter_atomics;
mod attach;
mod direct;
mod launch;
mod rdma;
mod settle;
mod start;
mod tally;
mod target;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;

pub use attach::{Extent, Mapped};
use direct::Hot;
use foldhash::{HashMap, HashSet};
pub(super) use tally::Tallies;
pub(super) use target::Exposed;

use crate::access::Signal;
use crate::list::List;
use crate::remote::RemoteRegion;
use crate::{Atomic, RemoteKey, Request, Rights};

#[derive(Clone, Copy)]
pub(super) enum Verb {
    Attach,
    Put(Option<Signal>),
    Get,
    Update(Atomic),
    Fetch(Atomic),
}

/// What an operation does, and where.
#[derive(Clone, Copy)]
pub(super) struct Deed {
    key: RemoteKey,
    offset: u64,
    verb: Verb,
}

impl Deed {
    pub const NONE: Self = Self { key: RemoteKey(0), offset: 0, verb: Verb::Attach };

    pub fn name(&self) -> &'static str {
        match self.verb {
            Verb::Attach => "attach",
            Verb::Put(_) => "put",
            Verb::Get => "get",
            Verb::Update(_) | Verb::Fetch(_) => "atomic",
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

struct Attachment {
    extent: Extent,
    mapped: Option<Mapped>,
    /// Where the peer's adapter has it.
    remote: Option<RemoteRegion>,
}

/// This side's use of one peer's regions, and the gets that it owes that peer.
#[derive(Default)]
pub(super) struct Reach {
    hot: Hot,
    attachments: HashMap<RemoteKey, Attachment>,
    /// The key that the peer has been asked about, and for which operation.
    asking: Option<(RemoteKey, Request)>,
    /// Keys that attaches with no completion were refused, for the next try of each to report.
    unknown: HashSet<RemoteKey>,
    /// Accesses, fences and flushes in the backlog. No later access may pass them.
    queued: usize,
    /// Gets and fetches that wait for their answers.
    reading: List,
    reading_count: usize,
    /// Counts of messages: up to the last write in a frame, and up to the last that a receipt was
    /// asked for.
    written: u64,
    asked_after: u64,
    /// It is among the peers that a flush of all has to look at.
    is_listed: bool,
    gets: VecDeque<target::Get>,
    pub moves: rdma::Moves,
}

impl Reach {
    pub fn owes_gets(&self) -> bool {
        !self.gets.is_empty()
    }

    pub fn is_reading(&self) -> bool {
        !self.reading.is_empty()
    }

    /// Sends every access the slow way, which looks at how things stand.
    pub fn cool(&mut self) {
        self.hot = Hot::default();
    }
}
