//! A worker's rates, from two of its snapshots.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};

/// The part of a snapshot that rates come from.
#[derive(Deserialize)]
pub struct Sample {
    metrics: Metrics,
    peers: Vec<PeerState>,
}

#[derive(Deserialize)]
struct Metrics {
    uptime: f64,
    total: Counts,
    peers: Vec<PeerCounts>,
}

#[derive(Deserialize)]
struct PeerCounts {
    peer: String,
    counts: Counts,
}

#[derive(Default, Deserialize)]
struct Counts {
    traffic: BTreeMap<String, Traffic>,
    errors: BTreeMap<String, f64>,
    credit_wait: f64,
    unexpected: f64,
    failovers: u64,
}

/// Counts in a sample, and counts a second in rates.
#[derive(Clone, Copy, Default, PartialEq, Deserialize, Serialize)]
pub struct Traffic {
    pub sent: f64,
    pub received: f64,
    pub bytes_sent: f64,
    pub bytes_received: f64,
}

#[derive(Deserialize)]
struct PeerState {
    peer: String,
    name: String,
    transport: Option<String>,
    lanes: Vec<Lane>,
    queue_pairs: Vec<Lane>,
}

/// A lane or a queue pair, with bytes as in [`Traffic`].
#[derive(Clone, Deserialize, Serialize)]
pub struct Lane {
    pub local: String,
    pub remote: String,
    pub bytes_sent: f64,
    pub bytes_received: f64,
}

#[derive(Serialize)]
pub struct WorkerRates {
    /// The time between the two samples.
    pub seconds: f64,
    pub total: Rates,
    /// The busiest first.
    pub peers: Vec<PeerRates>,
}

#[derive(Serialize)]
pub struct PeerRates {
    pub peer: String,
    pub name: String,
    pub transport: Option<String>,
    #[serde(flatten)]
    pub rates: Rates,
    pub lanes: Vec<Lane>,
    pub queue_pairs: Vec<Lane>,
}

#[derive(Serialize)]
pub struct Rates {
    #[serde(flatten)]
    pub all: Traffic,
    /// Only the kinds that moved.
    pub traffic: BTreeMap<String, Traffic>,
    pub errors: f64,
    pub unexpected: f64,
    /// The share of the time.
    pub credit_wait: f64,
    /// How many there were, and no rate.
    pub failovers: u64,
}

impl Sample {
    /// What the earlier sample lacks has begun since, and so from zero.
    pub fn rates_since(&self, earlier: &Self) -> WorkerRates {
        let seconds = (self.metrics.uptime - earlier.metrics.uptime).max(f64::EPSILON);
        let (now, before, none) = (self.by_peer(), earlier.by_peer(), Counts::default());
        let peers = now.iter().map(|(peer, (state, counts))| {
            let before = before.get(peer);
            let lanes = |of: fn(&PeerState) -> &[Lane]| {
                let before = before.map_or(&[][..], |(state, _)| of(state));
                of(state).iter().map(|lane| lane.rates_since(before, seconds)).collect()
            };
            PeerRates {
                peer: state.peer.clone(),
                name: state.name.clone(),
                transport: state.transport.clone(),
                rates: counts.rates_since(before.map_or(&none, |it| it.1), seconds),
                lanes: lanes(|it| &it.lanes),
                queue_pairs: lanes(|it| &it.queue_pairs),
            }
        });
        let mut peers: Vec<_> = peers.collect();
        let load = |it: &PeerRates| {
            let Traffic { sent, received, bytes_sent, bytes_received } = it.rates.all;
            sent + received + bytes_sent + bytes_received
        };
        peers.sort_by(|a, b| load(b).total_cmp(&load(a)).then_with(|| a.peer.cmp(&b.peer)));
        let total = self.metrics.total.rates_since(&earlier.metrics.total, seconds);
        WorkerRates { seconds, total, peers }
    }

    fn by_peer(&self) -> HashMap<&str, (&PeerState, &Counts)> {
        let counts: HashMap<_, _> =
            self.metrics.peers.iter().map(|it| (&it.peer, &it.counts)).collect();
        let present = self.peers.iter().filter_map(|it| Some((it, *counts.get(&it.peer)?)));
        present.map(|it| (&it.0.peer[..], it)).collect()
    }
}

impl Counts {
    fn rates_since(&self, earlier: &Self, seconds: f64) -> Rates {
        let (mut all, mut traffic) = (Traffic::default(), BTreeMap::new());
        for (kind, now) in &self.traffic {
            let before = earlier.traffic.get(kind).copied().unwrap_or_default();
            if *now != before {
                all.add_rates(now, &before, seconds);
                traffic
                    .entry(kind.clone())
                    .or_insert_with(Traffic::default)
                    .add_rates(now, &before, seconds);
            }
        }
        let errors = |it: &Self| it.errors.values().fold(0.0, |sum, count| sum + count);
        Rates {
            all,
            traffic,
            errors: (errors(self) - errors(earlier)) / seconds,
            unexpected: (self.unexpected - earlier.unexpected) / seconds,
            credit_wait: (self.credit_wait - earlier.credit_wait) / seconds,
            failovers: self.failovers.saturating_sub(earlier.failovers),
        }
    }
}

impl Traffic {
    fn add_rates(&mut self, now: &Self, before: &Self, seconds: f64) {
        self.sent += (now.sent - before.sent) / seconds;
        self.received += (now.received - before.received) / seconds;
        self.bytes_sent += (now.bytes_sent - before.bytes_sent) / seconds;
        self.bytes_received += (now.bytes_received - before.bytes_received) / seconds;
    }
}

impl Lane {
    fn rates_since(&self, earlier: &[Self], seconds: f64) -> Self {
        // A queue pair that replaces a broken one has the same ends, and starts from zero.
        let same = earlier.iter().find(|it| {
            (&it.local, &it.remote) == (&self.local, &self.remote)
                && it.bytes_sent <= self.bytes_sent
                && it.bytes_received <= self.bytes_received
        });
        let (sent, received) = same.map_or((0.0, 0.0), |it| (it.bytes_sent, it.bytes_received));
        Self {
            bytes_sent: (self.bytes_sent - sent) / seconds,
            bytes_received: (self.bytes_received - received) / seconds,
            ..self.clone()
        }
    }
}
