//! The metrics of one peer, or the sums of many, as the program gets them.

use std::fmt;
use std::time::Duration;

use crate::ErrorKind;

/// The operations of one kind. Bytes are payload, and count in the direction in which they travel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Traffic {
    /// Operations that this side began.
    pub sent: u64,
    /// Operations that the peer began.
    pub received: u64,
    /// Bytes that went to the peer.
    pub bytes_sent: u64,
    /// Bytes that came from it. A get is sent, and its bytes are received.
    pub bytes_received: u64,
}

impl Traffic {
    fn add(&mut self, other: &Self) {
        self.sent += other.sent;
        self.received += other.received;
        self.bytes_sent = self.bytes_sent.wrapping_add(other.bytes_sent);
        self.bytes_received = self.bytes_received.wrapping_add(other.bytes_received);
    }
}

const KINDS: [(ErrorKind, &str); 16] = [
    (ErrorKind::Truncated, "truncated"),
    (ErrorKind::Cancelled, "cancelled"),
    (ErrorKind::TimedOut, "timed_out"),
    (ErrorKind::Withdrawn, "withdrawn"),
    (ErrorKind::Declined, "declined"),
    (ErrorKind::Denied, "denied"),
    (ErrorKind::Closed, "closed"),
    (ErrorKind::PeerClosed, "peer_closed"),
    (ErrorKind::PeerFailed, "peer_failed"),
    (ErrorKind::Unreachable, "unreachable"),
    (ErrorKind::Refused, "refused"),
    (ErrorKind::InvalidInput, "invalid_input"),
    (ErrorKind::InvalidSetting, "invalid_setting"),
    (ErrorKind::OutOfMemory, "out_of_memory"),
    (ErrorKind::System, "system"),
    (ErrorKind::Reset, "reset"),
];

/// Failed operations, by the kind of their error. [`WouldBlock`](ErrorKind::WouldBlock) is no failure.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Errors([u64; KINDS.len()]);

impl Errors {
    fn place(kind: ErrorKind) -> Option<usize> {
        KINDS.iter().position(|&(other, _)| other == kind)
    }

    pub(crate) fn count(&mut self, kind: ErrorKind) {
        debug_assert!(Self::place(kind).is_some() || kind == ErrorKind::WouldBlock);
        Self::place(kind).into_iter().for_each(|place| self.0[place] += 1);
    }

    /// How many failed with this kind.
    pub fn of(&self, kind: ErrorKind) -> u64 {
        Self::place(kind).map_or(0, |place| self.0[place])
    }

    /// How many failed in all.
    pub fn total(&self) -> u64 {
        self.0.iter().sum()
    }

    /// Each kind, with its name in Prometheus text and JSON, and its count.
    pub fn by_kind(&self) -> impl Iterator<Item = (ErrorKind, &'static str, u64)> {
        KINDS.iter().zip(&self.0).map(|(&(kind, name), &count)| (kind, name, count))
    }
}

impl fmt::Debug for Errors {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seen = self.by_kind().filter(|&(.., count)| count > 0);
        f.debug_map().entries(seen.map(|(kind, _, count)| (kind, count))).finish()
    }
}

/// What a worker has done with one peer, or with all. No figure ever goes down.
///
/// A message counts when it is put on the link, and when it arrives. An access counts at its initiator when it
/// succeeds. At its target it counts only if it comes in frames, once for each frame, and a list as puts or gets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
    /// Tagged messages.
    pub tagged: Traffic,
    /// Active messages that want no reply.
    pub active: Traffic,
    /// Those that want one.
    pub calls: Traffic,
    /// The answers to calls, refusals included.
    pub replies: Traffic,
    /// The program's writes to streams and its reads from them, of at least a byte.
    pub streams: Traffic,
    /// Puts.
    pub puts: Traffic,
    /// Gets.
    pub gets: Traffic,
    /// Atomics, on words and arrays. Their bytes are those of the region that they cover.
    pub atomics: Traffic,
    /// Lists of puts or gets.
    pub lists: Traffic,
    /// The messages that collectives are made of.
    pub collectives: Traffic,
    /// Streams that this side opened.
    pub streams_opened: u64,
    /// Streams that the peer opened.
    pub streams_accepted: u64,
    /// Operations that failed.
    pub errors: Errors,
    /// How often sending stopped for lack of credit.
    pub credit_stalls: u64,
    /// How long it then took for credit to come, with the stall that is under way.
    pub credit_wait: Duration,
    /// Short messages that went by rendezvous, since the peer had no more credit to give.
    pub sent_without_credit: u64,
    /// Messages that arrived before any receive wanted them, collectives' included.
    pub unexpected: u64,
    /// Active messages and calls that found no handler, or whose handler panicked.
    pub unhandled: u64,
    /// How often a link went on after losing a lane or a queue pair.
    pub failovers: u64,
}

impl Counts {
    /// Each kind of traffic, with its name in Prometheus text and JSON.
    pub fn by_kind(&self) -> impl Iterator<Item = (&'static str, &Traffic)> {
        [
            ("tagged", &self.tagged),
            ("active", &self.active),
            ("call", &self.calls),
            ("reply", &self.replies),
            ("stream", &self.streams),
            ("put", &self.puts),
            ("get", &self.gets),
            ("atomic", &self.atomics),
            ("list", &self.lists),
            ("collective", &self.collectives),
        ]
        .into_iter()
    }

    /// The traffic of all kinds together.
    pub fn traffic(&self) -> Traffic {
        let mut sum = Traffic::default();
        self.by_kind().for_each(|(_, traffic)| sum.add(traffic));
        sum
    }

    /// Adds what a peer's ledger has. Streams and errors are counted elsewhere.
    pub(crate) fn add_ledger(&mut self, other: &Self) {
        self.tagged.add(&other.tagged);
        self.active.add(&other.active);
        self.calls.add(&other.calls);
        self.replies.add(&other.replies);
        self.puts.add(&other.puts);
        self.gets.add(&other.gets);
        self.atomics.add(&other.atomics);
        self.lists.add(&other.lists);
        self.collectives.add(&other.collectives);
        self.credit_stalls += other.credit_stalls;
        self.credit_wait += other.credit_wait;
        self.sent_without_credit += other.sent_without_credit;
        self.unexpected += other.unexpected;
        self.unhandled += other.unhandled;
        self.failovers += other.failovers;
    }
}
