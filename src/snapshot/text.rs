//! A snapshot, for people.

use std::fmt::{self, Formatter};
use std::time::Duration;

use foldhash::HashMap;

use super::{
    AwaitedRank, Collective, Credit, Label, PeerState, Pending, Snapshot, StreamState, TeamState,
    Unmatched,
};
use crate::{Counters, Peer};

/// Of each list. JSON has them all.
const MOST_LINES: usize = 40;

impl fmt::Display for Snapshot {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let names = Names(self.peers.iter().map(|peer| (peer.peer, &peer.name[..])).collect());
        write!(f, "Worker {}", self.worker)?;
        section(f, "Teams", &self.teams, self.teams.len(), |f, it| names.team(f, it))?;
        section(f, "Pending", &self.pending, self.pending_count, |f, it| names.pending(f, it))?;
        let (unmatched, count) = (&self.unmatched, self.unmatched_count);
        section(f, "Unmatched messages", unmatched, count, |f, it| names.unmatched(f, it))?;
        if self.completion_count > 0 {
            write!(f, "\n  Completions not taken: {}", self.completion_count)?;
        }
        section(f, "Streams", &self.streams, self.streams.len(), |f, it| names.stream(f, it))?;
        let mut peers: Vec<_> = self.peers.iter().collect();
        peers.sort_by_key(|peer| peer.error.is_some());
        section(f, "Peers", &peers, peers.len(), |f, it| peer(f, it))?;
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
    count: usize,
    line: impl Fn(&mut Formatter<'_>, &T) -> fmt::Result,
) -> fmt::Result {
    match count {
        0 => return Ok(()),
        1..=MOST_LINES => write!(f, "\n  {title}: {count}")?,
        _ => write!(f, "\n  {title}: {count}, of which the first {MOST_LINES} are shown")?,
    }
    items.iter().take(MOST_LINES).try_for_each(|item| {
        f.write_str("\n    ")?;
        line(f, item)
    })
}

fn age(age: Duration) -> humantime::FormattedDuration {
    humantime::format_duration(match age.as_secs() {
        0 => Duration::from_millis(age.as_millis() as u64),
        seconds => Duration::from_secs(seconds),
    })
}

fn label(f: &mut Formatter<'_>, Label { channel, tag, ignore, .. }: Label) -> fmt::Result {
    match ignore {
        0 => write!(f, ", tag {tag} ({tag:#x})")?,
        u64::MAX => f.write_str(", any tag")?,
        _ => write!(f, ", tag {tag:#x} ignoring {ignore:#x}")?,
    }
    write!(f, ", channel {channel}")
}

fn peer(f: &mut Formatter<'_>, peer: &PeerState) -> fmt::Result {
    match &peer.path {
        Some(path) => write!(f, "{}: {path}", peer.state)?,
        None => write!(f, "{}: {}", peer.state, peer.name)?,
    }
    let Counters { messages_sent, bytes_sent, messages_received, bytes_received, .. } =
        peer.counters;
    write!(f, "\n      messages sent {messages_sent} ({bytes_sent} B), ")?;
    write!(f, "received {messages_received} ({bytes_received} B)")?;
    let Credit { to_send, window, kept, .. } = peer.credit;
    match &peer.error {
        Some(error) => write!(f, "; {error}"),
        None => write!(f, "; credit to send {to_send} B; it has used {kept} of {window} B here"),
    }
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

    fn pending(&self, f: &mut Formatter<'_>, it: &Pending) -> fmt::Result {
        write!(f, "{} old: {}", age(it.age), it.kind)?;
        match (it.kind, it.peer) {
            ("receive", None) => f.write_str(" from any peer")?,
            (_, None) => {}
            ("receive", Some(peer)) => write!(f, " from {}", self.of(peer))?,
            (_, Some(peer)) => write!(f, " to {}", self.of(peer))?,
        }
        it.label.into_iter().try_for_each(|it| label(f, it))?;
        if it.len > 0 {
            write!(f, ", {} B", it.len)?;
        }
        it.request.iter().try_for_each(|_| write!(f, ", token {}", it.token))?;
        write!(f, "; waits for {}", it.waits_for)
    }

    fn unmatched(&self, f: &mut Formatter<'_>, it: &Unmatched) -> fmt::Result {
        let (status, tag) = (it.status, it.status.tag);
        write!(f, "{} old: from {}", age(it.age), self.of(status.peer))?;
        write!(f, ", tag {tag} ({tag:#x}), channel {}, {} B", status.channel, status.len)?;
        f.write_str(if it.is_claimed { "; claimed" } else { "" })?;
        f.write_str(if it.is_rendezvous { "; its sender waits" } else { "" })
    }

    fn stream(&self, f: &mut Formatter<'_>, it: &StreamState) -> fmt::Result {
        let StreamState { peer, port, available, queued, capacity } = *it;
        write!(f, "port {port} with {}: {available} B unread, ", self.of(peer))?;
        write!(f, "{queued} of {capacity} B queued")
    }
}
