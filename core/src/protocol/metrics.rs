//! Gathers the metrics from the parts that keep them.

use std::time::Instant;

use super::Protocol;
use crate::link::Link;
use crate::memory::Memory;
use crate::{Counts, Error, Peer};

impl<L: Link, M: Memory> Protocol<L, M> {
    /// `None` once the peer has ended.
    pub fn counts(&self, peer: Peer, now: Instant) -> Option<Counts> {
        let state = self.peers.get(peer).filter(|state| !state.lifecycle.has_ended())?;
        let errors = self.requests.failures.of(peer);
        Some(Counts { errors, ..state.port.counters.counts(Some(now)) })
    }

    /// The sums over every peer that there has been.
    pub fn total_counts(&self, now: Instant) -> Counts {
        let mut total = Counts { errors: self.requests.failures.all(), ..*self.peers.forgotten() };
        self.peers.iter().for_each(|it| total.add_ledger(&it.port.counters.counts(Some(now))));
        total
    }

    /// How many peers have arrived, and how many have failed.
    pub fn turnover(&self) -> (u64, u64) {
        self.notices.turnover()
    }

    /// Counts the failure of a call that had no request.
    #[cold]
    pub fn count_failure(&mut self, peer: Peer, error: Error) -> Error {
        self.requests.failures.count(peer, &error);
        error
    }
}
