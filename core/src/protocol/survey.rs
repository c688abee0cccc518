//! Describes what is under way, for a snapshot.

use std::fmt;
use std::time::{Duration, Instant};

use super::Protocol;
use crate::envelope::{ACTIVE_CHANNEL, REPLY_CHANNEL};
use crate::link::Link;
use crate::matching::Content;
use crate::memory::Memory;
use crate::peer::{PeerState, Phase};
use crate::request::{
    LinkState, Purpose, Queue, ReceiveState, Record, RmaKind, RmaState, SendState, State,
};
use crate::{Error, Peer, RemoteKey, Request, Status};

/// An operation that has not ended.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Pending {
    /// What the call gave. `None` if the operation will have no completion.
    pub request: Option<Request>,
    /// The program's token, or 0 if there will be no completion.
    pub token: u64,
    /// Such as `send`, `receive` or `barrier`.
    pub kind: &'static str,
    /// What it waits for, as a phrase for people.
    pub waits_for: &'static str,
    /// `None` if it is about no one peer, as a receive from any is.
    pub peer: Option<Peer>,
    /// Which messages it is about, if it is a tagged send or receive.
    pub label: Option<Label>,
    /// The region of an access, a watch or a revocation.
    pub region: Option<RemoteKey>,
    /// Where in it. For a list, that is its first piece.
    pub offset: Option<u64>,
    /// The peers that a revocation is waiting for, as errors name them.
    pub held_up_by: Vec<String>,
    /// The length of its payload, or 0 if it has none yet.
    pub len: usize,
    /// It is at least this old.
    pub age: Duration,
}

/// What matching looks at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Label {
    /// The channel.
    pub channel: u16,
    /// The tag.
    pub tag: u64,
    /// The tag's bits that a waiting receive ignores.
    pub ignore: u64,
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { channel, tag, ignore } = *self;
        match ignore {
            0 => write!(f, "tag {tag} ({tag:#x})")?,
            u64::MAX => f.write_str("any tag")?,
            _ => write!(f, "tag {tag:#x} ignoring {ignore:#x}")?,
        }
        write!(f, ", channel {channel}")
    }
}

/// `kind` is the operation's, as [`Pending`] has it.
pub(super) fn label_of<M>(kind: &str, record: &Record<M>) -> Option<Label> {
    let is_posted = record.state == State::Receive(ReceiveState::Posted);
    let ignore = if is_posted { record.pattern().ignore } else { 0 };
    matches!(kind, "send" | "receive").then_some(Label {
        channel: record.channel,
        tag: record.tag,
        ignore,
    })
}

/// A message that has arrived, and that no receive has taken.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Unmatched {
    /// Its source, channel, tag and length.
    pub status: Status,
    /// Its payload is still with its sender, whose send is waiting.
    pub is_rendezvous: bool,
    /// A claim has set it aside.
    pub is_claimed: bool,
    /// It has been here for at least this long.
    pub age: Duration,
}

/// The flow control of eager messages with one peer, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Credit {
    /// What this side may still send.
    pub to_send: usize,
    /// The most that the peer's unmatched messages may take here.
    pub window: usize,
    /// What they do take.
    pub kept: usize,
}

const SETTLING: &str = "earlier accesses to take effect";
const STOPPING: (&str, &str) =
    ("ended transfer", "the peer or the adapter to let go of its buffer");

impl<L: Link> PeerState<L> {
    /// Why something of `len` bytes is still in the backlog.
    fn hold_up(&self, len: usize) -> &'static str {
        let lacks_credit = !self.credit.covers(len.min(self.port.limits().eager_max));
        match self.lifecycle.phase() {
            Phase::Unused | Phase::Connecting => "a link, which needs the peer's progress",
            _ if self.active_credit.is_deferred() => {
                "the peer's handlers, which wait until their replies are taken"
            }
            _ if lacks_credit && self.credit.is_awaited() && !self.credit.is_denied() => {
                "credit, which needs the peer's progress"
            }
            _ => "room on the link or an answer, which needs the peer's progress",
        }
    }
}

impl<L: Link, M: Memory> Protocol<L, M> {
    /// Shows every operation that the program started, but for those on the `hidden` queue. Those
    /// that the layer above carries out have no kind yet. Call `note_time` first, here and for the messages.
    pub fn survey_pending(&self, now: Instant, hidden: Queue, mut each: impl FnMut(Pending)) {
        for record in self.requests.all_pending() {
            let is_part_of_another = matches!(
                record.purpose(),
                Some(
                    Purpose::Call
                        | Purpose::List
                        | Purpose::Flush
                        | Purpose::Detach
                        | Purpose::Review
                )
            );
            if is_part_of_another || record.queue() == hidden {
                continue;
            }
            let (kind, waits_for) = self.describe(record);
            let is_posted = record.state == State::Receive(ReceiveState::Posted);
            let has_payload = !is_posted && record.state != State::Receive(ReceiveState::Returning);
            let place = self.place_of(record);
            let is_reported = record.queue() == Queue::PROGRAM;
            each(Pending {
                request: is_reported.then_some(record.request()),
                token: if is_reported { record.token() } else { 0 },
                kind,
                waits_for,
                peer: record.peer.some(),
                label: label_of(kind, record),
                region: place.map(|(key, _)| key),
                offset: place.and_then(|(_, offset)| offset),
                held_up_by: Vec::new(),
                len: if has_payload { record.len } else { 0 },
                age: self.ages.of_request(record.request(), now),
            });
        }
    }

    fn place_of(&self, record: &Record<M>) -> Option<(RemoteKey, Option<u64>)> {
        let access = match record.state {
            State::Notifying => {
                &self.requests[self.requests.pending(self.notifying[record.side].part)?]
            }
            _ => record,
        };
        self.peers.get(access.peer)?.initiator.place_of(access)
    }

    /// A pending operation's kind, and what it waits for.
    pub(super) fn describe(&self, record: &Record<M>) -> (&'static str, &'static str) {
        let hold_up = || self.peers.get(record.peer).map_or("", |it| it.hold_up(record.len));
        match record.state {
            State::Send(state) => (
                match record.channel {
                    ACTIVE_CHANNEL => "active message",
                    REPLY_CHANNEL => "reply",
                    _ => "send",
                },
                match state {
                    SendState::Queued => hold_up(),
                    SendState::Batched => "this worker's progress, or room on the link",
                    SendState::Unacknowledged => "the peer's receipt, which needs its progress",
                    SendState::Rendezvous => "the peer to receive it",
                },
            ),
            State::Receive(ReceiveState::Posted | ReceiveState::Returning) => {
                ("receive", "a message that matches")
            }
            State::Receive(ReceiveState::Stopping) | State::Rma(_, RmaState::Stopping) => STOPPING,
            State::Receive(_) => ("receive", "the payload of the message that it matched"),
            State::Rma(RmaKind::Fence, _) | State::FlushOfAll | State::RegionFlush => {
                ("memory flush", SETTLING)
            }
            State::Rma(kind, state) => (
                match kind {
                    RmaKind::Attach => "attach",
                    RmaKind::Put => "put",
                    RmaKind::Get => "get",
                    _ => "atomic",
                },
                match state {
                    RmaState::Queued => hold_up(),
                    RmaState::Batched => "this worker's progress, or room on the link",
                    RmaState::Asked => "the peer's answer",
                    _ => "the adapter",
                },
            ),
            State::Link(LinkState::Connecting) => ("connect", hold_up()),
            State::Link(LinkState::FlushQueued) => ("flush", hold_up()),
            State::Link(LinkState::Flushing) => ("flush", "the peer to have every earlier message"),
            State::Link(LinkState::Closing) => {
                ("close", "the peer to have every message, and to answer")
            }
            State::Call => ("call", "its reply"),
            State::Notifying => {
                let part = self.requests.pending(self.notifying[record.side].part);
                ("list", part.map_or("", |part| self.describe(&self.requests[part]).1))
            }
            State::TallyWatch => ("tally watch", "more accesses to end"),
            State::External
            | State::Timer
            | State::Delegated
            | State::Above(_)
            | State::Free
            | State::Starting
            | State::Done
            | State::Failed => ("", ""),
        }
    }

    /// Shows the messages in the unexpected queue that no receive has.
    pub fn survey_unmatched(&self, now: Instant, mut each: impl FnMut(Unmatched)) {
        for message in self.unexpected.iter().filter(|message| !message.is_being_taken()) {
            each(Unmatched {
                status: message.status,
                is_rendezvous: matches!(message.content, Content::Rts(_)),
                is_claimed: message.is_claimed(),
                age: self.ages.of_arrival(message.arrival, now),
            });
        }
    }

    /// The peers that have been used and are still remembered, each with its state and its error.
    pub fn survey_peers(
        &self,
    ) -> impl Iterator<Item = (Peer, &'static str, Credit, Option<&Error>)> {
        self.peers.iter().filter_map(|PeerState { peer, lifecycle, credit, window, .. }| {
            let phase = match lifecycle.phase() {
                Phase::Unused => return None,
                Phase::Connecting => "connecting",
                Phase::Open if lifecycle.is_closing() => "closing",
                Phase::Open => "open",
                Phase::Ended => "ended",
            };
            let credit =
                Credit { to_send: credit.bytes(), window: window.size(), kept: window.kept() };
            Some((*peer, phase, credit, lifecycle.error()))
        })
    }
}
