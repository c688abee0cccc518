//! What an active message says about itself, to its sender and to its handler.

use std::cell::Cell;
use std::fmt;
use std::time::Instant;

use crate::envelope::ACTIVE_CHANNEL;
use crate::handle::MessageId;
use crate::{Claim, Peer, Status};

/// The longest header of an active message, in bytes.
pub const MAX_HEADER: usize = 8 << 10;

/// Where an active message goes, which handler gets it, and its header.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Active<'a> {
    pub(crate) peer: Peer,
    pub(crate) id: u16,
    pub(crate) header: &'a [u8],
    pub(crate) deadline: Option<Instant>,
    pub(crate) more: bool,
}

impl Active<'_> {
    /// A message for `peer`'s handler `id`, with an empty header.
    #[inline]
    pub fn new(peer: Peer, id: u16) -> Self {
        Self { peer, id, header: &[], deadline: None, more: false }
    }

    /// Adds up to [`MAX_HEADER`] bytes that the handler always sees, however long the payload is.
    /// They are copied by the call that sends.
    #[inline]
    pub fn header(self, header: &[u8]) -> Active<'_> {
        Active { peer: self.peer, id: self.id, header, deadline: self.deadline, more: self.more }
    }

    /// As [`Envelope::more`](crate::Envelope::more).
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
        active_status(self.peer, self.id, len)
    }
}

#[inline]
pub(crate) fn active_status(peer: Peer, id: u16, len: usize) -> Status {
    Status { peer, channel: ACTIVE_CHANNEL, tag: id.into(), immediate: None, len }
}

/// Copies the header out, for an envelope that has to outlive it.
pub fn split_header(active: Active<'_>) -> (Active<'static>, Vec<u8>) {
    (active.header(&[]), active.header.to_vec())
}

/// Names a call that waits for its reply. It can be kept, and answered later.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Caller {
    pub(crate) peer: Peer,
    pub(crate) call: u64,
}

impl Caller {
    /// The peer that called.
    pub fn peer(self) -> Peer {
        self.peer
    }

    /// The caller as numbers, for a binding to keep.
    pub fn to_bits(self) -> [u64; 2] {
        [self.peer.to_bits(), self.call]
    }

    /// Undoes [`to_bits`](Self::to_bits).
    pub fn from_bits([peer, call]: [u64; 2]) -> Self {
        Self { peer: Peer::from_bits(peer), call }
    }
}

/// An active message, as its handler sees it.
pub struct ActiveMessage<'a> {
    pub(crate) peer: Peer,
    pub(crate) id: u16,
    pub(crate) call: Option<u64>,
    pub(crate) header: &'a [u8],
    /// The bytes, or the RTS for them.
    pub(crate) payload: Result<&'a [u8], &'a Claim>,
    /// The payload's place in the unexpected queue, once it has been claimed.
    pub(crate) claimed: Cell<MessageId>,
    pub(crate) is_reply_promised: Cell<bool>,
}

impl<'a> ActiveMessage<'a> {
    /// The sender.
    #[inline]
    pub fn peer(&self) -> Peer {
        self.peer
    }

    /// The id of the handler that it was sent to.
    #[inline]
    pub fn id(&self) -> u16 {
        self.id
    }

    /// The header, which has no particular alignment.
    #[inline]
    pub fn header(&self) -> &'a [u8] {
        self.header
    }

    /// The payload's length.
    #[inline]
    pub fn len(&self) -> usize {
        self.payload.map_or_else(|rts| rts.status.len, <[u8]>::len)
    }

    /// Whether the payload is empty.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The payload, where it arrived, or `None` if it is still with its sender.
    ///
    /// It is always here if it and the header come to at most
    /// [`MAX_TRY_SEND`](crate::MAX_TRY_SEND) bytes.
    #[inline]
    pub fn payload(&self) -> Option<&'a [u8]> {
        self.payload.ok()
    }

    /// Whether its sender waits for a reply.
    #[inline]
    pub fn is_call(&self) -> bool {
        self.call.is_some()
    }

    /// Undertakes to reply, now or later, and gives whom to. `None` unless the message is a call.
    ///
    /// If the handler returns without this, the call fails with
    /// [`Declined`](crate::ErrorKind::Declined).
    #[inline]
    #[must_use = "the caller now waits for a reply, which only this value can address"]
    pub fn promise_reply(&self) -> Option<Caller> {
        self.is_reply_promised.set(true);
        caller_of(self)
    }
}

/// The caller, with no promise made.
#[inline]
pub fn caller_of(message: &ActiveMessage<'_>) -> Option<Caller> {
    message.call.map(|call| Caller { peer: message.peer, call })
}

impl fmt::Debug for ActiveMessage<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ActiveMessage({} bytes for {} from {:?})", self.len(), self.id, self.peer)
    }
}

/// Why a call gets no reply from its handler. The number goes on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoReply {
    NoHandler = 1,
    Panicked = 2,
    Silent = 3,
    OutOfMemory = 4,
}

impl NoReply {
    /// Completes "its handler ...".
    pub(crate) fn text(number: u64) -> &'static str {
        match number {
            _ if number == Self::NoHandler as u64 => "is not set; set it before peers can call",
            _ if number == Self::Panicked as u64 => "panicked",
            _ if number == Self::OutOfMemory as u64 => "had no memory for the reply",
            _ => "gave no reply",
        }
    }
}
