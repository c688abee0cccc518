//! Describes what is under way, for a snapshot.

use std::time::{Duration, Instant};

use super::Protocol;
use super::ops::{Op, Owner, Stage};
use super::peers::{PeerState, Phase};
use crate::credit::cost;
use crate::envelope::{ACTIVE_CHANNEL, REPLY_CHANNEL, TEAM_CHANNEL};
use crate::link::Link;
use crate::matching::{Content, Pattern};
use crate::memory::Memory;
use crate::{Error, Peer, Request, Status};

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

impl Pending {
    fn of_receive(self, pattern: Pattern) -> Self {
        let Pattern { source, tag, ignore, channel } = pattern;
        let label = Some(Label { channel: channel as u16, tag, ignore });
        Self { peer: some_peer(source), label, ..self }
    }
}

fn some_peer(peer: Peer) -> Option<Peer> {
    Some(peer).filter(|&peer| peer != Peer::NONE)
}

fn label_of(status: &Status) -> Label {
    Label { channel: status.channel, tag: status.tag, ignore: 0 }
}

fn kind_of_send(status: &Status) -> &'static str {
    match status.channel {
        ACTIVE_CHANNEL => "active message",
        REPLY_CHANNEL => "reply",
        _ => "send",
    }
}

const MESSAGE: &str = "a message that matches";
const PAYLOAD: &str = "the payload of the message that it matched";
const SETTLING: &str = "earlier accesses to take effect";
const BATCH: &str = "this worker's progress, or room on the link";

impl<L> PeerState<L> {
    /// Why something of `len` bytes is still in the backlog.
    fn hold_up(&self, len: usize) -> &'static str {
        match self.phase {
            Phase::Unused | Phase::Connecting => "a link, which needs the peer's progress",
            _ if self.out.is_deferred => {
                "the peer's handlers, which wait until their replies are taken"
            }
            _ if self.out.asked && self.out.credit < cost(len.min(self.limits.eager_max)) => {
                "credit, which needs the peer's progress"
            }
            _ => "room on the link or an answer, which needs the peer's progress",
        }
    }
}

impl<L: Link, M: Memory> Protocol<L, M> {
    /// Shows every operation that the program started. Those of the layer above have no kind yet.
    pub fn survey_pending(&mut self, now: Instant, mut each: impl FnMut(Pending)) {
        self.note_time(now);
        let bare = |request, token, (kind, waits_for), len| {
            let age = self.ages.of_request(request, now);
            Pending {
                request: Some(request),
                token,
                kind,
                waits_for,
                peer: None,
                label: None,
                len,
                age,
            }
        };
        let patterns = self.posted.patterns();
        for (slot, op) in self.ops.slots.iter().enumerate() {
            let Some(words) = self.describe(op) else { continue };
            let has_payload = !matches!(op.stage, Stage::Posted | Stage::Returning);
            let mut pending =
                bare(op.request, op.token, words, if has_payload { op.status.len } else { 0 });
            if op.owner != Owner::Program {
                (pending.request, pending.token) = (None, 0);
            }
            each(match (op.stage, words.0) {
                (Stage::Posted, _) => pending.of_receive(patterns[&(slot as u32)]),
                (_, "send" | "receive") => {
                    let label = Some(label_of(&op.status));
                    Pending { peer: some_peer(op.status.peer), label, ..pending }
                }
                _ => Pending { peer: some_peer(op.status.peer), ..pending },
            });
        }
        for (request, token, pattern) in self.express.receives() {
            each(bare(request, token, ("receive", MESSAGE), 0).of_receive(pattern));
        }
        for (request, token, status) in self.batch.sends() {
            let pending = bare(request, token, (kind_of_send(status), BATCH), status.len);
            let label = (pending.kind == "send").then(|| label_of(status));
            each(Pending { peer: Some(status.peer), label, ..pending });
        }
    }

    /// Its kind and what it waits for, unless it has ended or is part of another.
    fn describe(&self, op: &Op<M>) -> Option<(&'static str, &'static str)> {
        if !matches!(op.owner, Owner::Program | Owner::Nobody | Owner::Tally | Owner::Above) {
            return None;
        }
        let hold_up = || self.peers.get(op.status.peer).map_or("", |it| it.hold_up(op.status.len));
        let send = kind_of_send(&op.status);
        Some(match op.stage {
            Stage::Free | Stage::Done | Stage::Failed => return None,
            Stage::SendQueued => (send, hold_up()),
            Stage::Batched => (send, BATCH),
            Stage::Unacknowledged => (send, "the peer's receipt, which needs its progress"),
            Stage::Offered => (send, "the peer to receive it"),
            Stage::Posted | Stage::Returning => ("receive", MESSAGE),
            Stage::Matched | Stage::Pulling | Stage::Reading | Stage::Fetching => {
                ("receive", PAYLOAD)
            }
            Stage::Stopping => {
                ("ended transfer", "the peer or the adapter to let go of its buffer")
            }
            Stage::FlushQueued => ("flush", hold_up()),
            Stage::Flushing => ("flush", "the peer to have every earlier message"),
            Stage::Accessing => (op.deed.name(), hold_up()),
            Stage::Getting | Stage::Updating => (op.deed.name(), "the peer's answer"),
            Stage::Moving => (op.deed.name(), "the adapter"),
            Stage::Settling => ("memory flush", SETTLING),
            Stage::Connecting => ("connect", hold_up()),
            Stage::Closing => ("close", "the peer to have every message, and to answer"),
            Stage::Calling => ("call", "its reply"),
            Stage::External if self.tallies.is_awaited_by(op.request) => {
                ("tally watch", "more accesses to end")
            }
            Stage::External if op.order > 0 => ("memory flush", SETTLING),
            Stage::External | Stage::Delegated | Stage::Irreversible => ("", ""),
        })
    }

    /// Shows the program's unmatched messages.
    pub fn survey_unmatched(&mut self, now: Instant, mut each: impl FnMut(Unmatched)) {
        self.note_time(now);
        for message in self.inbox.iter() {
            if !message.is_being_fetched() && message.status.channel != TEAM_CHANNEL {
                each(Unmatched {
                    status: message.status,
                    is_rendezvous: matches!(message.content, Content::Offer(_)),
                    is_claimed: message.is_claimed(),
                    age: self.ages.of_arrival(message.arrival, now),
                });
            }
        }
    }

    /// The peers that have been used and are still remembered, each with its state and its error.
    pub fn survey_peers(
        &self,
    ) -> impl Iterator<Item = (Peer, &'static str, Credit, Option<&Error>)> {
        self.peers.iter().filter_map(|state| {
            let phase = match state.phase {
                Phase::Unused => return None,
                Phase::Connecting => "connecting",
                Phase::Open if state.closing.begun => "closing",
                Phase::Open => "open",
                Phase::Ended => "ended",
            };
            let (window, kept) = (state.inb.window.size(), state.inb.window.kept());
            let credit = Credit { to_send: state.out.credit, window, kept };
            Some((state.peer, phase, credit, state.error.as_ref()))
        })
    }
}
