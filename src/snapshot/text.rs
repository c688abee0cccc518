//! A snapshot, for people.

use std::fmt::{self, Formatter};
use std::time::Duration;

use foldhash::HashMap;

use super::{
    AwaitedRank, Collective, Credit, Group, Label, PeerState, Pending, Snapshot, StreamState,
    TeamState, Unmatched, region_name,
};
use crate::metrics::{Counts, Traffic};
use crate::{Counters, Peer};

/// Of each list. JSON has them all.
const MOST_LINES: usize = 40;

impl fmt::Display for Snapshot {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let names = Names(self.peers.iter().map(|peer| (peer.peer, &peer.name[..])).collect());
        write!(f, "Worker {}", self.worker)?;
        section(f, "Teams", &self.teams, |f, it| names.team(f, it))?;
        let pending = (&self.pending_groups[..], self.pending_count);
        grouped(f, "Pending", pending, |f, it| names.pending(f, it))?;
        let unmatched = (&self.unmatched_groups[..], self.unmatched_count);
        grouped(f, "Unmatched messages", unmatched, |f, it| names.unmatched(f, it))?;
        if self.completion_count > 0 {
            write!(f, "\n  Completions not taken: {}", self.completion_count)?;
        }
        section(f, "Streams", &self.streams, |f, it| names.stream(f, it))?;
        let mut peers: Vec<_> = self.peers.iter().collect();
        peers.sort_by_key(|peer| peer.error.is_some());
        let counts: HashMap<_, _> =
            self.metrics.peers.iter().map(|it| (it.peer, &it.counts)).collect();
        section(f, "Peers", &peers, |f, it| peer(f, it, counts.get(&it.peer).copied()))?;
        if self.pending_count == 0 {
            f.write_str("\n  No operation is pending.")?;
        }
        Ok(())
    }
}

fn section<T>(
    f: &mut Formatter<'_>,
    title: &str,
    items: &[T],
    line: impl Fn(&mut Formatter<'_>, &T) -> fmt::Result,
) -> fmt::Result {
    heading(f, title, items.len().min(MOST_LINES), items.len())?;
    lines(f, items, line)
}

/// `count` is the number of things in all, which the groups may fall short of.
fn grouped<T>(
    f: &mut Formatter<'_>,
    title: &str,
    (groups, count): (&[Group<T>], usize),
    line: impl Fn(&mut Formatter<'_>, &Group<T>) -> fmt::Result,
) -> fmt::Result {
    heading(f, title, groups.iter().take(MOST_LINES).map(|group| group.count).sum(), count)?;
    lines(f, groups, line)
}

fn heading(f: &mut Formatter<'_>, title: &str, shown: usize, count: usize) -> fmt::Result {
    match count {
        0 => Ok(()),
        _ if shown == count => write!(f, "\n  {title}: {count}"),
        _ => write!(f, "\n  {title}: {count}, of which the first {shown} are shown"),
    }
}

fn lines<T>(
    f: &mut Formatter<'_>,
    items: &[T],
    line: impl Fn(&mut Formatter<'_>, &T) -> fmt::Result,
) -> fmt::Result {
    items.iter().take(MOST_LINES).try_for_each(|item| {
        f.write_str("\n    ")?;
        line(f, item)
    })
}

fn rounded(time: Duration) -> humantime::FormattedDuration {
    humantime::format_duration(match time.as_secs() {
        0 => Duration::from_millis(time.as_millis() as u64),
        seconds => Duration::from_secs(seconds),
    })
}

impl<T> Group<T> {
    fn start(&self, f: &mut Formatter<'_>, age: Duration) -> fmt::Result {
        match self.count {
            1 => write!(f, "{} old: ", rounded(age)),
            count => write!(f, "up to {} old: {count} × ", rounded(age)),
        }
    }

    /// The least and the greatest of its tags or offsets, if they differ.
    fn spread(&self) -> Option<(u64, u64)> {
        Some(self.numbers.clone().into_inner()).filter(|(least, most)| least < most)
    }

    fn size(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, ", {} B{}", self.bytes, if self.count > 1 { " in all" } else { "" })
    }
}

fn peer(f: &mut Formatter<'_>, peer: &PeerState, counts: Option<&Counts>) -> fmt::Result {
    match &peer.path {
        Some(path) => write!(f, "{}: {path}", peer.state)?,
        None => write!(f, "{}: {}", peer.state, peer.name)?,
    }
    match (counts, peer.counters) {
        (Some(counts), _) => activity(f, counts)?,
        // A peer that has ended has no metrics of its own.
        (None, Counters { messages_sent, bytes_sent, messages_received, bytes_received, .. }) => {
            write!(f, "\n      messages sent {messages_sent} ({bytes_sent} B), ")?;
            write!(f, "received {messages_received} ({bytes_received} B)")?
        }
    }
    let Credit { to_send, window, kept, .. } = peer.credit;
    match &peer.error {
        Some(error) => write!(f, "\n      {error}"),
        None => {
            write!(f, "\n      credit to send {to_send} B; it has used {kept} of {window} B here")
        }
    }?;
    counts.filter(|counts| counts.credit_stalls > 0).map_or(Ok(()), |counts| {
        write!(f, "; waits for credit {} ({})", counts.credit_stalls, rounded(counts.credit_wait))
    })
}

fn activity(f: &mut Formatter<'_>, counts: &Counts) -> fmt::Result {
    for (kind, traffic) in counts.by_kind().filter(|&(_, it)| *it != Traffic::default()) {
        let Traffic { sent, received, bytes_sent, bytes_received, .. } = traffic;
        write!(f, "\n      {kind}: sent {sent}, received {received}; ")?;
        write!(f, "{bytes_sent} B out, {bytes_received} B in")?;
    }
    let mut separator = "\n      errors:";
    counts.errors.by_kind().filter(|&(.., count)| count > 0).try_for_each(|(_, kind, count)| {
        write!(f, "{} {kind} {count}", std::mem::replace(&mut separator, ","))
    })
}

struct Names<'a>(HashMap<Peer, &'a str>);

impl Names<'_> {
    fn of(&self, peer: Peer) -> &str {
        self.0.get(&peer).unwrap_or(&"a peer with no link")
    }

    fn team(&self, f: &mut Formatter<'_>, team: &TeamState) -> fmt::Result {
        write!(f, "rank {} of {}, {} collectives ended", team.rank, team.size, team.ended)?;
        team.broken_by.iter().try_for_each(|rank| write!(f, ", broken by rank {rank}"))?;
        let Some(Collective { kind, .. }) = team.collectives.first() else { return Ok(()) };
        team.waits_for.iter().try_for_each(|&AwaitedRank { rank, peer }| {
            write!(f, "\n      its {kind} waits for rank {rank}: {}", self.of(peer))
        })
    }

    fn pending(&self, f: &mut Formatter<'_>, group: &Group<Pending>) -> fmt::Result {
        let it = &group.oldest;
        group.start(f, it.age)?;
        f.write_str(it.kind)?;
        match (it.kind, it.peer) {
            ("receive", None) => f.write_str(" from any peer")?,
            (_, None) => {}
            ("receive" | "get", Some(peer)) => write!(f, " from {}", self.of(peer))?,
            (_, Some(peer)) => write!(f, " to {}", self.of(peer))?,
        }
        it.region.iter().try_for_each(|&key| write!(f, ", region {}", region_name(key)))?;
        match (it.label, it.offset, group.spread()) {
            (Some(Label { channel, ignore: 0, .. }), _, Some((least, most))) => {
                write!(f, ", tags {least} to {most}, channel {channel}")?
            }
            (Some(Label { channel, ignore, .. }), _, Some((least, most))) => {
                write!(f, ", tags {least:#x} to {most:#x} ignoring {ignore:#x}, channel {channel}")?
            }
            (Some(label), ..) => write!(f, ", {label}")?,
            (_, _, Some((least, most))) => write!(f, ", offsets {least} to {most}")?,
            (_, Some(offset), _) => write!(f, ", offset {offset}")?,
            (None, None, None) => {}
        }
        if group.bytes > 0 {
            group.size(f)?;
        }
        if it.request.is_some() && group.count == 1 {
            write!(f, ", token {}", it.token)?;
        }
        match &it.held_up_by[..] {
            [] => write!(f, "; waits for {}", it.waits_for),
            [first, rest @ ..] => {
                write!(f, "; held up by {first}")?;
                rest.iter().take(MOST_LINES).try_for_each(|name| write!(f, ", {name}"))
            }
        }
    }

    fn unmatched(&self, f: &mut Formatter<'_>, group: &Group<Unmatched>) -> fmt::Result {
        let (it, tag) = (&group.oldest, group.oldest.status.tag);
        group.start(f, it.age)?;
        write!(f, "from {}", self.of(it.status.peer))?;
        match group.spread() {
            Some((least, most)) => write!(f, ", tags {least} to {most}")?,
            None => write!(f, ", tag {tag} ({tag:#x})")?,
        }
        write!(f, ", channel {}", it.status.channel)?;
        group.size(f)?;
        f.write_str(if it.is_claimed { "; claimed" } else { "" })?;
        f.write_str(if it.is_rendezvous { "; its sender waits" } else { "" })
    }

    fn stream(&self, f: &mut Formatter<'_>, it: &StreamState) -> fmt::Result {
        let StreamState { peer, port, available, queued, capacity } = *it;
        write!(f, "port {port} with {}: {available} B unread, ", self.of(peer))?;
        write!(f, "{queued} of {capacity} B queued")
    }
}
