//! Counts what the program moves through its streams, which on shared memory no worker sees.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use selvedge_transports::fork::lock;

use super::Streams;
use crate::Peer;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Totals {
    pub opened: u64,
    pub accepted: u64,
    pub reads: u64,
    pub bytes_read: u64,
    pub writes: u64,
    pub bytes_written: u64,
}

impl Totals {
    /// What each field has gained since `earlier`.
    fn add_gain(&mut self, now: &Self, earlier: &Self) {
        self.opened += now.opened - earlier.opened;
        self.accepted += now.accepted - earlier.accepted;
        self.reads += now.reads - earlier.reads;
        self.bytes_read += now.bytes_read - earlier.bytes_read;
        self.writes += now.writes - earlier.writes;
        self.bytes_written += now.bytes_written - earlier.bytes_written;
    }
}

/// Totals that streams add to. They outlive the worker's entry for a stream, as the stream may.
pub(super) type Sum = Arc<Mutex<Totals>>;

/// One direction's calls and bytes. A line of its own keeps a reader and a writer apart.
#[derive(Default)]
#[repr(align(64))]
pub(super) struct Meter {
    calls: AtomicU64,
    bytes: AtomicU64,
}

impl Meter {
    /// The caller holds that direction's lock, so this needs no atomic addition.
    #[inline]
    pub fn count(&self, bytes: usize) {
        self.calls.store(self.calls.load(Relaxed) + u64::from(bytes > 0), Relaxed);
        self.bytes.store(self.bytes.load(Relaxed) + bytes as u64, Relaxed);
    }

    pub fn bytes(&self) -> u64 {
        self.bytes.load(Relaxed)
    }
}

/// One stream's counts.
pub(super) struct Meters {
    pub read: Meter,
    pub written: Meter,
    is_opener: bool,
    /// How much of them the sums have already.
    reported: Mutex<Totals>,
    /// The peer's and the worker's.
    sums: [Sum; 2],
}

impl Meters {
    pub fn new(is_opener: bool, sums: [Sum; 2]) -> Self {
        let (read, written, reported) = Default::default();
        Self { read, written, is_opener, reported, sums }
    }

    /// Adds to the sums what has been counted since the last time.
    pub fn report(&self) {
        let mut reported = lock(&self.reported);
        let now = Totals {
            opened: self.is_opener.into(),
            accepted: (!self.is_opener).into(),
            reads: self.read.calls.load(Relaxed),
            bytes_read: self.read.bytes.load(Relaxed),
            writes: self.written.calls.load(Relaxed),
            bytes_written: self.written.bytes.load(Relaxed),
        };
        self.sums.iter().for_each(|sum| lock(sum).add_gain(&now, &reported));
        *reported = now;
    }
}

impl Streams {
    /// Zeros once the peer has gone.
    pub fn totals(&self, peer: Peer) -> Totals {
        let theirs = self.entries.range((peer, 0)..=(peer, u64::MAX));
        theirs.for_each(|(_, entry)| entry.ends.meters.report());
        self.peer_sums.get(&peer).map_or_else(Totals::default, |sum| *lock(sum))
    }

    /// Those of every peer that there has been.
    pub fn all_totals(&self) -> Totals {
        self.entries.values().for_each(|entry| entry.ends.meters.report());
        *lock(&self.sum)
    }
}
