//! Tells a region's owner of accesses. Many reach its memory without its worker, so the initiator
//! reports each in a frame of its own, which follows the access as a message would.

use std::collections::VecDeque;

use super::RmaOp;
use crate::frame::{Header, flag, kind};
use crate::link::Link;
use crate::port::Port;
use crate::{Peer, RemoteKey, Rights, allows};

/// With this many unread, a link is read no further than its next report.
const MOST_UNREAD: usize = 1 << 16;

/// One or more like accesses of a peer's, which have taken effect on a region here.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Accessed {
    /// Whose they were.
    pub peer: Peer,
    /// That of the region, which may have been revoked since.
    pub key: RemoteKey,
    /// The peer got bytes back: they were gets or fetches.
    pub reads: bool,
    /// They were puts, or atomics that do not only load.
    pub writes: bool,
    /// They were atomics.
    pub is_atomic: bool,
    /// How many they were. A list counts as one.
    pub count: u64,
    /// The sum of their lengths in the region.
    pub len: u64,
    /// What the peer gave as [`Access::immediate`](crate::Access::immediate). The count is then one.
    pub immediate: Option<u64>,
}

/// Reports an access whose buffer has `len` bytes, and which a frame can no longer overtake. Like a signal,
/// it cannot be refused, so such an access starts only while the link has room.
pub(super) fn report<L: Link>(port: &mut Port<L>, op: &RmaOp, len: usize, batch: bool) {
    let header = Header::new(kind::REPORT, op.key.0, op.reach(len) as u64)
        .with_channel(op.effects().0.into());
    let flags = if op.immediate.is_some() { flag::IMMEDIATE } else { 0 };
    port.put_or_queue(header.with_flags(flags), op.immediate.unwrap_or(0), batch);
}

/// The owner's side, for one worker.
pub(crate) struct Reports {
    /// The effects that peers are asked to report when they attach.
    pub wanted: Rights,
    unread: VecDeque<Accessed>,
    is_closed: bool,
}

impl Reports {
    pub fn new() -> Self {
        Self { wanted: Rights(0), unread: VecDeque::new(), is_closed: false }
    }

    #[inline(always)]
    pub fn is_full(&self) -> bool {
        self.unread.len() >= MOST_UNREAD
    }

    /// Takes a Report frame, and the word that is its body.
    #[inline]
    pub fn add(&mut self, peer: Peer, header: Header, word: u64) {
        let has = |effect| allows(Rights(header.channel() as u8), effect);
        let immediate = header.has(flag::IMMEDIATE).then_some(word);
        let new = Accessed {
            peer,
            key: RemoteKey(header.a),
            reads: has(Rights::READ),
            writes: has(Rights::WRITE),
            is_atomic: has(Rights::ATOMIC),
            count: 1,
            len: header.b,
            immediate,
        };
        match self.unread.back_mut() {
            Some(last)
                if immediate.is_none()
                    && *last == (Accessed { count: last.count, len: last.len, ..new }) =>
            {
                (last.count, last.len) = (last.count + 1, last.len.wrapping_add(new.len));
            }
            _ if self.is_closed => {}
            _ => self.unread.push_back(new),
        }
    }

    #[inline(always)]
    pub fn next(&mut self) -> Option<Accessed> {
        self.unread.pop_front()
    }

    /// Nobody will read any more.
    pub fn close(&mut self) {
        (self.unread, self.is_closed) = (VecDeque::new(), true);
    }

    pub fn trim(&mut self) {
        self.unread.shrink_to_fit();
    }
}
