//! What a send says about its message, what a receive asks for, and what either reports.

pub(crate) mod pattern;

use std::time::Instant;

use crate::Peer;
use crate::handle::MessageId;
use pattern::Pattern;

/// A message set aside by a claim. Only [`Selector::claimed`] matches it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use = "a claimed message is kept until it is received"]
pub struct Claim {
    pub(crate) message: MessageId,
    pub(crate) status: Status,
}

impl Claim {
    /// The message's source, tag, length and immediate data.
    pub fn status(&self) -> Status {
        self.status
    }
}

/// The highest channel that a program may use. Those above it are the library's own.
pub const MAX_CHANNEL: u16 = 0xFEFF;
pub(crate) const ACTIVE_CHANNEL: u16 = 0xFF00;
pub(crate) const REPLY_CHANNEL: u16 = 0xFF01;

/// How far a message must have got for its send to complete.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Level {
    #[default]
    Sent,
    Acknowledged,
    Delivered,
    Received,
}

/// Where a message goes, how it is labelled, and how it is sent.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Envelope {
    pub(crate) peer: Peer,
    pub(crate) tag: u64,
    pub(crate) immediate: Option<u64>,
    pub(crate) deadline: Option<Instant>,
    pub(crate) channel: u16,
    pub(crate) level: Level,
    pub(crate) more: bool,
}

impl Envelope {
    /// A message to `peer` with `tag`, on channel 0.
    #[inline]
    pub fn new(peer: Peer, tag: u64) -> Self {
        Self {
            peer,
            tag,
            immediate: None,
            deadline: None,
            channel: 0,
            level: Level::Sent,
            more: false,
        }
    }

    /// Sends on another channel, up to [`MAX_CHANNEL`]. No receive matches across channels.
    #[inline]
    pub fn channel(self, channel: u16) -> Self {
        Self { channel, ..self }
    }

    /// Adds 64 bits that take no part in matching, and that even a probe can see.
    #[inline]
    pub fn immediate(self, data: u64) -> Self {
        Self { immediate: Some(data), ..self }
    }

    /// Completes only once a receive has taken the message.
    #[inline]
    pub fn synchronous(self) -> Self {
        Self { level: Level::Received, ..self }
    }

    /// Completes only once the message no longer depends on this process or on the network. It
    /// waits for no receive. On one host that is as soon as any send completes, and between hosts it
    /// is when the peer's worker has said that it has the message.
    #[inline]
    pub fn acknowledged(self) -> Self {
        Self { level: self.level.max(Level::Acknowledged), ..self }
    }

    /// Completes only once the peer's worker has said that it has the message, also on one host. If a receive
    /// was waiting, it has ended by then. A message that is short enough to be eager waits for no receive.
    #[inline]
    pub fn delivered(self) -> Self {
        Self { level: self.level.max(Level::Delivered), ..self }
    }

    /// Says that more is coming, so that a try-send may wait in a batch until the next progress.
    #[inline]
    pub fn more(self) -> Self {
        Self { more: true, ..self }
    }

    /// Gives up at `when`, with [`ErrorKind::TimedOut`](crate::ErrorKind::TimedOut).
    #[inline]
    pub fn deadline(self, when: Instant) -> Self {
        Self { deadline: Some(when), ..self }
    }

    #[inline]
    pub(crate) fn status(&self, len: usize) -> Status {
        let Self { peer, channel, tag, immediate, .. } = *self;
        Status { peer, channel, tag, immediate, len }
    }
}

/// Which message a receive or a probe wants.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Selector {
    pub(crate) pattern: Pattern,
    pub(crate) deadline: Option<Instant>,
    pub(crate) claimed: MessageId,
}

impl Selector {
    /// The oldest message with this tag on channel 0, from any peer.
    #[inline]
    pub fn tag(tag: u64) -> Self {
        let pattern = Pattern { source: Peer::NONE, tag, ignore: 0, channel: 0 };
        Self { pattern, deadline: None, claimed: MessageId::NONE }
    }

    /// The oldest message on channel 0, with any tag and from any peer.
    #[inline]
    pub fn any() -> Self {
        Self::tag(0).ignore(u64::MAX)
    }

    /// The message that `claim` set aside, and no other.
    pub fn claimed(claim: Claim) -> Self {
        let Status { peer, channel, tag, .. } = claim.status;
        Self { claimed: claim.message, ..Self::tag(tag).channel(channel).from(peer) }
    }

    /// Takes only `peer`'s messages, and fails if that peer closes or dies first.
    #[inline]
    pub fn from(mut self, peer: Peer) -> Self {
        self.pattern.source = peer;
        self
    }

    /// Leaves the tag's bits that are set in `mask` out of the comparison.
    #[inline]
    pub fn ignore(mut self, mask: u64) -> Self {
        self.pattern.ignore = mask;
        self
    }

    /// Looks on another channel, up to [`MAX_CHANNEL`].
    #[inline]
    pub fn channel(mut self, channel: u16) -> Self {
        self.pattern.channel = channel.into();
        self
    }

    /// Gives up at `when`, with [`ErrorKind::TimedOut`](crate::ErrorKind::TimedOut).
    #[inline]
    pub fn deadline(self, when: Instant) -> Self {
        Self { deadline: Some(when), ..self }
    }
}

/// The deadline that a selector carries.
pub fn deadline_of(selector: &Selector) -> Option<Instant> {
    selector.deadline
}

/// The claim that a selector was made from, if any. Its status has no length or immediate data.
#[inline]
pub fn claim_of(selector: &Selector) -> Option<Claim> {
    let Pattern { source, channel, tag, .. } = selector.pattern;
    let status = Status { channel: channel as u16, tag, ..Status::of_peer(source) };
    selector.claimed.some().map(|message| Claim { message, status })
}

/// The message that an operation sent, received or found.
///
/// For an operation on a peer, such as a connect, flush or close, only `peer` is set. For an
/// active message or a call, `tag` is the handler's id and `channel` is one of the library's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// The other end.
    pub peer: Peer,
    /// The message's channel.
    pub channel: u16,
    /// The tag as sent, ignored bits included.
    pub tag: u64,
    /// The immediate data, if the sender gave any.
    pub immediate: Option<u64>,
    /// The length as sent, in bytes.
    pub len: usize,
}

impl Status {
    pub(crate) const fn of_peer(peer: Peer) -> Self {
        Self { peer, channel: 0, tag: 0, immediate: None, len: 0 }
    }
}

/// The status of an operation that is about no one message.
pub fn status_of(peer: Peer, len: usize) -> Status {
    Status { len, ..Status::of_peer(peer) }
}
