//! Metrics in Prometheus's text format, version 0.0.4.

use std::cmp::Reverse;
use std::fmt::{self, Display, Write};
use std::time::Duration;

use super::{Counts, Metrics, PeerMetrics, Traffic};

/// Each peer adds series that a server has to keep, so only this many of a worker's get any.
const MOST_PEERS: usize = 64;

/// A sample's own labels, each after a comma, and its value.
type Sample = (String, Value);

#[derive(Clone, Copy, PartialEq)]
enum Value {
    Count(u64),
    Time(Duration),
}

/// The end of a family's name, its help, and its samples. Only a counter's name ends in `_total`.
type Family<T> = (&'static str, &'static str, fn(&T) -> Vec<Sample>);

const OF_COUNTS: &[Family<Counts>] = &[
    ("operations_total", "Operations, by the side that began them", |it| {
        both_ways(it, |it| [it.sent, it.received])
    }),
    ("bytes_total", "Bytes of payload, by the way that they travelled", |it| {
        both_ways(it, |it| [it.bytes_sent, it.bytes_received])
    }),
    ("errors_total", "Operations that failed", |it| {
        let sample = |(_, kind, count)| (format!(",kind=\"{kind}\""), Value::Count(count));
        it.errors.by_kind().map(sample).collect()
    }),
    ("streams_opened_total", "Streams that this side opened", |it| one(it.streams_opened)),
    ("streams_accepted_total", "Streams that the other side opened", |it| one(it.streams_accepted)),
    ("credit_stalls_total", "Times that sending stopped for credit", |it| one(it.credit_stalls)),
    ("credit_wait_seconds_total", "Time for which sending stopped for credit", |it| {
        vec![(String::new(), Value::Time(it.credit_wait))]
    }),
    ("sent_without_credit_total", "Short messages that had to go by rendezvous", |it| {
        one(it.sent_without_credit)
    }),
    ("unexpected_messages_total", "Messages that came before their receives", |it| {
        one(it.unexpected)
    }),
    ("unhandled_messages_total", "Active messages with no handler, or one that panicked", |it| {
        one(it.unhandled)
    }),
    ("failovers_total", "Lost lanes and queue pairs that a link outlived", |it| one(it.failovers)),
];

const OF_WORKERS: &[Family<Metrics>] = &[
    ("collectives_completed_total", "Collectives that succeeded", |it| {
        one(it.collectives_completed)
    }),
    ("peers_arrived_total", "Links that came up", |it| one(it.peers_arrived)),
    ("peers_failed_total", "Peers that died or could not be reached", |it| one(it.peers_failed)),
    ("peers", "Peers that the worker has or wants a link with", |it| one(it.peers.len() as u64)),
    ("peers_omitted", "Those that have no series of their own", |it| {
        one(it.peers.len().saturating_sub(MOST_PEERS) as u64)
    }),
    ("uptime_seconds", "Time since the worker was made", |it| {
        vec![(String::new(), Value::Time(it.uptime))]
    }),
];

const PEER_INFO: Family<PeerMetrics> = ("info", "The peer's host and process", |it| {
    vec![(format!(",name=\"{}\"", escape(&it.name)), Value::Count(1))]
});

/// The metrics of several workers as one page of Prometheus's text format. Pages cannot simply be joined, since each
/// family may appear only once.
///
/// Of each worker's peers, the 64 that have moved the most bytes have series of their own, without those that are zero.
pub fn to_prometheus(workers: &[Metrics]) -> String {
    let label = |worker: &Metrics| format!("worker=\"{}\"", escape(&worker.worker));
    let all: Vec<_> = workers.iter().map(|it| (label(it), it)).collect();
    let peers = all.iter().flat_map(|(worker, metrics)| {
        busiest(&metrics.peers).into_iter().map(move |it| {
            let (peer, link) = (escape(&it.worker), it.peer.to_bits());
            (format!("{worker},peer=\"{peer}\",link=\"{link:x}\""), it)
        })
    });
    let peers: Vec<_> = peers.collect();

    let mut page = String::new();
    OF_COUNTS.iter().for_each(|it| write(&mut page, Scope::Worker, it, &all, |it| &it.total));
    OF_WORKERS.iter().for_each(|it| write(&mut page, Scope::Worker, it, &all, |it| it));
    write(&mut page, Scope::Peer, &PEER_INFO, &peers, |it| it);
    OF_COUNTS.iter().for_each(|it| write(&mut page, Scope::Peer, it, &peers, |it| &it.counts));
    page
}

#[derive(Clone, Copy, PartialEq)]
enum Scope {
    Worker,
    Peer,
}

/// Adds a family, with the samples of each labelled source.
fn write<S, T>(
    page: &mut String,
    scope: Scope,
    (name, help, samples): &Family<T>,
    sources: &[(String, &S)],
    part: fn(&S) -> &T,
) {
    let name = format!("selvedge_{}{name}", if scope == Scope::Peer { "peer_" } else { "" });
    let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
    _ = writeln!(page, "# HELP {name} {help}\n# TYPE {name} {kind}");
    for (labels, source) in sources {
        for (own, value) in samples(part(source)) {
            if scope == Scope::Worker || !value.is_zero() {
                _ = writeln!(page, "{name}{{{labels}{own}}} {value}");
            }
        }
    }
}

fn busiest(peers: &[PeerMetrics]) -> Vec<&PeerMetrics> {
    let mut peers: Vec<_> = peers.iter().collect();
    peers.sort_by_cached_key(|it| {
        let Traffic { sent, received, bytes_sent, bytes_received, .. } = it.counts.traffic();
        Reverse((bytes_sent.saturating_add(bytes_received), sent + received))
    });
    peers.truncate(MOST_PEERS);
    peers
}

fn one(count: u64) -> Vec<Sample> {
    vec![(String::new(), Value::Count(count))]
}

fn both_ways(counts: &Counts, pair: fn(&Traffic) -> [u64; 2]) -> Vec<Sample> {
    let samples = counts.by_kind().flat_map(|(kind, traffic)| {
        ["sent", "received"].into_iter().zip(pair(traffic)).map(move |(direction, count)| {
            (format!(",kind=\"{kind}\",direction=\"{direction}\""), Value::Count(count))
        })
    });
    samples.collect()
}

/// A peer chooses its own host's name, so a label's value may hold anything.
fn escape(value: &str) -> String {
    value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n")
}

impl Value {
    fn is_zero(self) -> bool {
        self == Self::Count(0) || self == Self::Time(Duration::ZERO)
    }
}

impl Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Count(count) => count.fmt(f),
            Self::Time(time) => time.as_secs_f64().fmt(f),
        }
    }
}
