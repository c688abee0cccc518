//! Joins the protocol's counts to those of streams and teams.

use std::time::Instant;

use selvedge_transports::WorkerId;

use crate::metrics::{Counts, Metrics, PeerMetrics};
use crate::{Peer, Worker};

impl Worker {
    /// What this worker has done so far, in all and with each present peer. It makes no progress.
    ///
    /// It takes time in proportion to the peers and the open streams.
    pub fn metrics(&self) -> Metrics {
        let (now, protocol) = (Instant::now(), &self.network.protocol);
        let peers = protocol.survey_peers().filter_map(|(peer, ..)| {
            Some(PeerMetrics {
                counts: self.counts_at(peer, now)?,
                worker: WorkerId(protocol.identity(peer).ok()?.to_ne_bytes()).to_string(),
                name: protocol.name(peer).into(),
                peer,
            })
        });
        // The peers come first, so that streams in use by other threads cannot take one past the total.
        let (peers, mut total) = (peers.collect(), protocol.total_counts(now));
        self.add_streams(&mut total, None);
        let (peers_arrived, peers_failed) = protocol.turnover();
        Metrics {
            worker: self.network.name(),
            uptime: now - self.made_at,
            total,
            peers_arrived,
            peers_failed,
            collectives_completed: self.guests.teams.succeeded(),
            peers,
        }
    }

    /// What it has done with one peer. `None` once that has ended: its counts then remain in the worker's total.
    pub fn peer_metrics(&self, peer: Peer) -> Option<Counts> {
        self.counts_at(peer, Instant::now())
    }

    fn counts_at(&self, peer: Peer, now: Instant) -> Option<Counts> {
        let mut counts = self.network.protocol.counts(peer, now)?;
        self.add_streams(&mut counts, Some(peer));
        Some(counts)
    }

    /// Those of one peer, or of all.
    fn add_streams(&self, counts: &mut Counts, peer: Option<Peer>) {
        // A fork may have left their locks held.
        if self.birth.is_inherited() {
            return;
        }
        let streams = &self.guests.streams;
        let totals = peer.map_or_else(|| streams.all_totals(), |peer| streams.totals(peer));
        (counts.streams_opened, counts.streams_accepted) = (totals.opened, totals.accepted);
        let traffic = &mut counts.streams;
        (traffic.sent, traffic.bytes_sent) = (totals.writes, totals.bytes_written);
        (traffic.received, traffic.bytes_received) = (totals.reads, totals.bytes_read);
    }
}
