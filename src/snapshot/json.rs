//! A snapshot, for programs.

use std::fmt::{self, Display};

use nojson::{DisplayJson, JsonObjectFormatter, array, object};

use super::{
    AwaitedRank, PeerState, Pending, Snapshot, StreamState, TeamState, Unmatched, region_name,
};
use crate::metrics::{Counts, Metrics, PeerMetrics, Traffic};
use crate::{Error, Lane, Path, Peer, QueuePair};

type Object<'a, 'b, 'c> = JsonObjectFormatter<'a, 'b, 'c>;

/// Of the answer to an inspector.
const VERSION: u32 = 1;

impl Snapshot {
    /// One line of JSON. Later releases only add keys.
    ///
    /// `tag`, `ignore`, `offset` and `token` are decimal text, since many readers round numbers of 64 bits.
    pub fn to_json(&self) -> String {
        self.json().to_string()
    }

    pub(crate) fn to_answer(&self) -> String {
        let answer = object(|f| {
            f.member("version", VERSION)?;
            f.member("text", self.to_string())?;
            f.member("prometheus", self.metrics.to_prometheus())?;
            f.member("snapshot", self.json())
        });
        answer.to_string()
    }

    fn json(&self) -> impl DisplayJson + Display {
        object(|f| {
            f.member("worker", &self.worker)?;
            f.member("teams", list(&self.teams, team))?;
            f.member("pending_count", self.pending_count)?;
            f.member("pending", list(&self.pending, pending))?;
            f.member("unmatched_count", self.unmatched_count)?;
            f.member("unmatched", list(&self.unmatched, unmatched))?;
            f.member("completion_count", self.completion_count)?;
            f.member("streams", list(&self.streams, stream))?;
            f.member("peers", list(&self.peers, peer))?;
            f.member("metrics", object(|f| metrics(f, &self.metrics)))
        })
    }
}

fn list<T>(items: &[T], each: fn(&mut Object, &T) -> fmt::Result) -> impl DisplayJson {
    array(move |f| f.elements(items.iter().map(|item| object(move |f| each(f, item)))))
}

/// As text, since many readers of JSON round numbers of this size.
fn handle(peer: Peer) -> String {
    format!("{:x}", peer.to_bits())
}

/// As decimal text, for the same reason.
fn wide(number: u64) -> String {
    number.to_string()
}

fn team(f: &mut Object, it: &TeamState) -> fmt::Result {
    f.members([("rank", it.rank), ("size", it.size)])?;
    f.member("ended", it.ended)?;
    f.member("collectives", list(&it.collectives, |f, it| f.member("kind", it.kind)))?;
    let awaited = list(&it.waits_for, |f, &AwaitedRank { rank, peer }| {
        f.member("rank", rank)?;
        f.member("peer", handle(peer))
    });
    f.member("waits_for", awaited)?;
    f.member("broken_by", it.broken_by)
}

fn pending(f: &mut Object, it: &Pending) -> fmt::Result {
    f.members([("kind", it.kind), ("waits_for", it.waits_for)])?;
    f.member("age", it.age.as_secs_f64())?;
    f.member("peer", it.peer.map(handle))?;
    f.member("channel", it.label.map(|label| label.channel))?;
    f.member("tag", it.label.map(|label| wide(label.tag)))?;
    f.member("ignore", it.label.map(|label| wide(label.ignore)))?;
    f.member("region", it.region.map(region_name))?;
    f.member("offset", it.offset.map(wide))?;
    f.member("held_up_by", &it.held_up_by)?;
    f.member("len", it.len)?;
    f.member("token", it.request.map(|_| wide(it.token)))
}

fn unmatched(f: &mut Object, it: &Unmatched) -> fmt::Result {
    f.member("age", it.age.as_secs_f64())?;
    f.member("peer", handle(it.status.peer))?;
    f.member("channel", it.status.channel)?;
    f.member("tag", wide(it.status.tag))?;
    f.member("len", it.status.len)?;
    f.members([("rendezvous", it.is_rendezvous), ("claimed", it.is_claimed)])
}

fn stream(f: &mut Object, it: &StreamState) -> fmt::Result {
    f.member("peer", handle(it.peer))?;
    f.member("port", it.port)?;
    f.members([("available", it.available), ("queued", it.queued), ("capacity", it.capacity)])
}

fn lane(f: &mut Object, it: &Lane) -> fmt::Result {
    f.members([("local", it.local.to_string()), ("remote", it.remote.to_string())])?;
    f.member("encrypted", it.is_encrypted)?;
    f.members([("bytes_sent", it.bytes_sent), ("bytes_received", it.bytes_received)])
}

fn queue_pair(f: &mut Object, it: &QueuePair) -> fmt::Result {
    f.members([("local", &it.local), ("remote", &it.remote)])?;
    f.members([("bytes_sent", it.bytes_sent), ("bytes_received", it.bytes_received)])
}

fn peer(f: &mut Object, it: &PeerState) -> fmt::Result {
    f.member("peer", handle(it.peer))?;
    f.members([("name", &it.name[..]), ("state", it.state)])?;
    f.member("error", it.error.as_ref().map(Error::to_string))?;
    f.member("transport", it.path.as_ref().map(|path| path.transport.name()))?;
    f.member("path", it.path.as_ref().map(Path::to_string))?;
    let lanes = it.path.iter().flat_map(|path| &path.lanes);
    f.member(
        "lanes",
        nojson::array(|f| f.elements(lanes.clone().map(|it| object(|f| lane(f, it))))),
    )?;
    let pairs = it.path.iter().flat_map(|path| &path.queue_pairs);
    f.member(
        "queue_pairs",
        nojson::array(|f| f.elements(pairs.clone().map(|it| object(|f| queue_pair(f, it))))),
    )?;
    f.member("failovers", it.path.as_ref().map_or(0, |path| path.failovers))?;
    f.member("recent_failovers", it.path.as_ref().map_or(&[][..], |path| &path.recent_failovers))?;
    let counters = [
        ("messages_sent", it.counters.messages_sent),
        ("bytes_sent", it.counters.bytes_sent),
        ("rendezvous_sent", it.counters.rendezvous_sent),
        ("sent_without_credit", it.counters.sent_without_credit),
        ("messages_received", it.counters.messages_received),
        ("bytes_received", it.counters.bytes_received),
        ("rendezvous_received", it.counters.rendezvous_received),
        ("received_directly", it.counters.received_directly),
        ("arrived_unmatched", it.counters.arrived_unmatched),
        ("unhandled", it.counters.unhandled),
    ];
    f.member("counters", object(|f| f.members(counters)))?;
    let credit =
        [("to_send", it.credit.to_send), ("window", it.credit.window), ("kept", it.credit.kept)];
    f.member("credit", object(|f| f.members(credit)))
}

fn metrics(f: &mut Object, it: &Metrics) -> fmt::Result {
    f.member("uptime", it.uptime.as_secs_f64())?;
    f.member("total", object(|f| counts(f, &it.total)))?;
    f.members([("peers_arrived", it.peers_arrived), ("peers_failed", it.peers_failed)])?;
    f.member("collectives_completed", it.collectives_completed)?;
    let peers = list(&it.peers, |f, it: &PeerMetrics| {
        f.member("peer", handle(it.peer))?;
        f.member("counts", object(|f| counts(f, &it.counts)))
    });
    f.member("peers", peers)
}

fn traffic(f: &mut Object, it: &Traffic) -> fmt::Result {
    f.members([("sent", it.sent), ("received", it.received)])?;
    f.members([("bytes_sent", it.bytes_sent), ("bytes_received", it.bytes_received)])
}

/// Kinds that have not occurred are left out, since a worker may have thousands of peers.
fn counts(f: &mut Object, it: &Counts) -> fmt::Result {
    let used = || it.by_kind().filter(|&(_, it)| *it != Traffic::default());
    let kinds = || used().map(|(kind, it)| (kind, object(|f| traffic(f, it))));
    f.member("traffic", object(|f| f.members(kinds())))?;
    let errors = || it.errors.by_kind().filter(|it| it.2 > 0).map(|(_, kind, count)| (kind, count));
    f.member("errors", object(|f| f.members(errors())))?;
    f.member("credit_wait", it.credit_wait.as_secs_f64())?;
    f.members([
        ("credit_stalls", it.credit_stalls),
        ("sent_without_credit", it.sent_without_credit),
        ("streams_opened", it.streams_opened),
        ("streams_accepted", it.streams_accepted),
        ("unexpected", it.unexpected),
        ("unhandled", it.unhandled),
        ("failovers", it.failovers),
    ])
}
