//! The frames that every link carries. docs/wire-format.md is the specification.

use crate::copy::copy;
use crate::memory::Span;
use crate::{Peer, Status, Violation};

pub const HEADER_LEN: usize = 24;
/// The longest body that a header can describe.
pub const MAX_BODY: usize = (1 << 24) - 1;

/// The kinds of frame. A peer may send any byte, so they are constants and not an enum.
pub mod kind {
    pub const EAGER: u8 = 1;
    pub const RTS: u8 = 2;
    pub const CTS: u8 = 3;
    pub const DATA: u8 = 4;
    pub const PAUSE: u8 = 5;
    pub const INVITE: u8 = 6;
    pub const FIN: u8 = 7;
    pub const WITHDRAW: u8 = 8;
    pub const CREDIT: u8 = 9;
    pub const CREDIT_REQUEST: u8 = 10;
    pub const CREDIT_RECALL: u8 = 11;
    pub const CREDIT_RETURN: u8 = 12;
    pub const FLUSH: u8 = 13;
    pub const RECEIPT: u8 = 14;
    pub const CLOSE: u8 = 15;
    pub const PUT: u8 = 16;
    pub const SIGNAL: u8 = 17;
    pub const ATOMIC: u8 = 18;
    pub const GET: u8 = 19;
    pub const FETCHED: u8 = 20;
    pub const NUDGE: u8 = 21;
    pub const EAGER_ACKED: u8 = 22;
    pub const ACTIVE_CREDIT: u8 = 23;
    /// Belongs to a lane, and never reaches the protocol.
    pub const SEQUENCE: u8 = 24;
    /// Moves a link between a queue pair and its lanes. It never reaches the protocol either.
    pub const HANDOVER: u8 = 25;
    pub const PUT_LIST: u8 = 26;
    pub const DROPPED: u8 = 27;
    pub const ARRAY_ATOMIC: u8 = 28;
    pub const REPORT: u8 = 29;

    /// Kinds with this bit are raised to the layer above.
    pub const RAISED: u8 = 64;
    pub const ACTIVE: u8 = 64;
    pub const ACTIVE_RTS: u8 = 65;
    pub const OPEN: u8 = 66;
    pub const ACCEPT: u8 = 67;
    pub const REFUSE: u8 = 68;
    pub const BYTES: u8 = 69;
    pub const WINDOW: u8 = 70;
    pub const END: u8 = 71;
    pub const STOP: u8 = 72;
    pub const WAKE: u8 = 73;
    pub const ATTACH: u8 = 74;
    pub const ATTACHED: u8 = 75;
    pub const REVOKE: u8 = 76;
    pub const DETACHED: u8 = 77;
    pub const BLAME: u8 = 78;
    pub const ASK_RAILS: u8 = 79;
    pub const RAIL_KEY: u8 = 80;
}

pub mod flag {
    /// Eager, RTS: `b` holds immediate data.
    /// Report: the body does.
    pub const IMMEDIATE: u8 = 1;
    /// RTS, invite, attached: the place is an address in the sender's process.
    pub const PRIVATE: u8 = 2;
    /// Open: the file is that of an earlier stream, which both sides have kept.
    pub const REUSED: u8 = 2;
    /// RTS, invite: the place is an offset in the sender's shared arena.
    /// Accept: both sides map the stream's pipes.
    /// Revoke: only the mapping is, and the region can be attached again.
    pub const MAPPED: u8 = 4;
    /// FIN, withdraw: the step was also counted in the cancellation epoch.
    /// Revoke: it was also counted in the gate.
    /// Put, data, nudge: the initiator may carry it out itself.
    /// Attached: the atomics that adapters have are refused, since another adapter performs them.
    pub const COUNTED: u8 = 8;
    /// FIN: the receiver is closing and will never take the message.
    /// Credit: the window cannot grow.
    /// Active credit: handlers are deferred.
    /// Sequence: the link is being dropped.
    /// Fetched: the region has been revoked.
    pub const DECLINED: u8 = 16;
    /// RTS: the place is in the sender's registered memory, and its key follows.
    /// Attached: the body is the region's address for RDMA, and `a` is the adapter's key.
    /// Nudge: receipts count it.
    pub const REMOTE: u8 = 32;
    /// Active message: `a` names a call, which waits for a reply.
    /// Atomic, array atomic: the old values are wanted.
    /// Attached: the owner's adapter performs the atomics that it has, or the kernel may write the region.
    /// Put list: it is the list's last table, and is answered.
    /// Sequence: an acknowledgement is wanted.
    pub const CALL: u8 = 64;
    /// Data: it is for the places in the last table of a put list.
    /// Pause: it is for a get.
    pub const LISTED: u8 = 128;
    /// Put, atomic, array atomic: a receipt is wanted.
    pub const ACKNOWLEDGED: u8 = 128;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// Kind, flags, channel and body length. The top byte is the link's to use.
    first: u64,
    pub a: u64,
    pub b: u64,
}

impl Header {
    #[inline]
    pub fn new(kind: u8, a: u64, b: u64) -> Self {
        Self { first: kind.into(), a, b }
    }

    /// The header of an eager message or an RTS, still without a length.
    #[inline]
    pub(crate) fn of_message(kind: u8, status: &Status) -> Self {
        let flags = if status.immediate.is_some() { flag::IMMEDIATE } else { 0 };
        let header = Self::new(kind, status.tag, status.immediate.unwrap_or(0));
        header.with_channel(status.channel).with_flags(flags)
    }

    /// The same for an active message, whose status has its handler as the tag, and its call as
    /// the immediate data.
    #[inline]
    pub(crate) fn of_active(kind: u8, status: &Status, header_len: usize) -> Self {
        let flags = if status.immediate.is_some() { flag::CALL } else { 0 };
        let header = Self::new(kind, status.immediate.unwrap_or(0), header_len as u64);
        header.with_channel(status.tag as u16).with_flags(flags)
    }

    #[inline]
    pub fn with_channel(self, channel: u16) -> Self {
        Self { first: self.first | u64::from(channel) << 16, ..self }
    }

    #[inline]
    pub fn channel(&self) -> u16 {
        (self.first >> 16) as u16
    }

    #[inline]
    pub fn is_raised(&self) -> bool {
        self.kind() & kind::RAISED != 0
    }

    #[inline]
    pub(crate) fn status(&self, peer: Peer, len: usize) -> Status {
        let immediate = self.has(flag::IMMEDIATE).then_some(self.b);
        Status { peer, channel: self.channel(), tag: self.a, immediate, len }
    }

    #[inline]
    pub fn with_flags(self, flags: u8) -> Self {
        Self { first: self.first | u64::from(flags) << 8, ..self }
    }

    #[inline]
    pub fn with_body_len(self, len: usize) -> Self {
        debug_assert!(len <= MAX_BODY);
        Self { first: self.first & 0xFFFF_FFFF | (len as u64) << 32, ..self }
    }

    #[inline]
    pub fn kind(&self) -> u8 {
        self.first as u8
    }

    #[inline]
    pub fn has(&self, flag: u8) -> bool {
        (self.first >> 8) as u8 & flag != 0
    }

    #[inline]
    pub fn body_len(&self) -> usize {
        (self.first >> 32) as usize & MAX_BODY
    }

    /// On a stream, puts `count` bytes of nothing between the header and the body.
    pub fn with_padding(self, count: u8) -> Self {
        Self { first: self.first | u64::from(count) << 56, ..self }
    }

    /// On a stream, the distance from the header's start to the body's.
    #[inline]
    pub fn body_offset(&self) -> usize {
        HEADER_LEN + (self.first >> 56) as usize
    }

    /// On a stream, the distance to the next header.
    #[inline]
    pub fn frame_len(&self) -> usize {
        self.body_offset() + self.body_len()
    }

    /// The header of what is left of a data frame once `taken` bytes are gone.
    pub fn rest_of_data(self, taken: usize) -> Self {
        Self { b: self.b.wrapping_add(taken as u64), ..self }.with_body_len(self.body_len() - taken)
    }

    #[inline]
    pub fn from_words([first, a, b]: [u64; 3]) -> Self {
        Self { first, a, b }
    }

    #[inline]
    pub fn words(&self) -> [u64; 3] {
        [self.first, self.a, self.b]
    }

    #[inline]
    pub fn from_bytes(bytes: &[u8; HEADER_LEN]) -> Self {
        Self::from_words(decode_words(bytes))
    }

    #[inline]
    pub fn to_bytes(&self) -> [u8; HEADER_LEN] {
        encode_words(self.words())
    }
}

/// Headers and the bodies of control frames are both three little-endian words.
#[inline]
pub(crate) fn encode_words(words: [u64; 3]) -> [u8; 24] {
    let mut bytes = [0; 24];
    for (chunk, word) in bytes.as_chunks_mut().0.iter_mut().zip(words) {
        *chunk = word.to_le_bytes();
    }
    bytes
}

#[inline]
fn decode_words(bytes: &[u8; 24]) -> [u64; 3] {
    let chunks = bytes.as_chunks().0;
    std::array::from_fn(|i| u64::from_le_bytes(chunks[i]))
}

/// Copies a control frame's body out of memory that the peer can still change.
///
/// # Safety
/// `body` must be valid for reading.
pub unsafe fn words<const N: usize>(body: Span) -> Result<[u64; N], Violation> {
    let mut words = [0_u64; N];
    if body.len() != size_of_val(&words) {
        return Err("it sent a control frame of the wrong length");
    }
    // SAFETY: the caller vouches for `body`, and the lengths are the same.
    unsafe { copy(body.as_ptr(), words.as_mut_ptr().cast(), body.len()) };
    Ok(words.map(u64::from_le))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_eager_header_has_the_documented_bytes() {
        let status =
            Status { peer: Peer::NONE, channel: 0x0102, tag: 7, immediate: Some(9), len: 0x30405 };
        let header = Header::of_message(kind::EAGER, &status).with_body_len(status.len);
        let mut expected = [0; HEADER_LEN];
        expected[..8].copy_from_slice(&[1, 1, 2, 1, 5, 4, 3, 0]);
        (expected[8], expected[16]) = (7, 9);
        assert_eq!(header.to_bytes(), expected);
        let back = Header::from_bytes(&expected);
        assert_eq!(back.status(Peer::NONE, back.body_len()), status);
    }
}
