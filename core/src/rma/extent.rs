//! What an initiator knows of a region, and the check of an access against it.

use super::{RmaOp, Verb};
use crate::frame::{Header, flag, kind};
use crate::memory::Span;
use crate::{Error, ErrorKind, Peer, Rights, allows, error};

/// All that an access is checked against.
#[derive(Clone, Copy)]
pub struct Extent {
    len: u64,
    rights: Rights,
    /// How far the region's start is past a multiple of 8.
    skew: u8,
    /// An adapter that this link does not reach performs the atomics that adapters have.
    refuses_updates: bool,
    /// The owner wants a report of each access that has one of these effects.
    reported: Rights,
}

impl Extent {
    pub fn of(bytes: Span, rights: Rights) -> Self {
        let skew = (bytes.as_ptr().addr() % 8) as u8;
        Self { len: bytes.len() as u64, rights, skew, refuses_updates: false, reported: Rights(0) }
    }

    /// The same, for a peer whose 64-bit adds and compare-and-swaps could not be atomic.
    pub fn refusing_updates(self, refuses_updates: bool) -> Self {
        Self { refuses_updates, ..self }
    }

    /// The same, for a worker that wants reports of the accesses that have one of these effects.
    pub fn reporting(self, reported: Rights) -> Self {
        Self { reported, ..self }
    }

    /// The same over the bytes that this side has mapped.
    pub(super) fn over(self, bytes: Span) -> Self {
        Self::of(bytes, self.rights).reporting(self.reported)
    }

    #[inline(always)]
    pub(super) fn reports(self, op: &RmaOp) -> bool {
        op.immediate.is_some() || self.has_reports() && self.reported.0 & op.effects().0 != 0
    }

    #[inline(always)]
    pub(super) fn has_reports(self) -> bool {
        self.reported.0 != 0
    }

    /// The frame that tells a peer of it.
    pub fn header(self) -> Header {
        let bits = u16::from(self.rights.0 | self.reported.0 << 4) | u16::from(self.skew) << 8;
        let flags = if self.refuses_updates { flag::COUNTED } else { 0 };
        Header::new(kind::ATTACHED, 0, self.len).with_channel(bits).with_flags(flags)
    }

    pub fn from_header(header: Header) -> Self {
        let [bits, skew] = header.channel().to_le_bytes();
        let [rights, reported] = [bits, bits >> 4].map(|it| Rights(it & Rights::ALL.0));
        Self {
            len: header.b,
            rights,
            skew: skew % 8,
            refuses_updates: header.has(flag::COUNTED),
            reported,
        }
    }

    pub fn size(self) -> u64 {
        self.len
    }

    pub(super) fn rights(self) -> Rights {
        self.rights
    }

    #[inline(always)]
    fn holds(self, offset: u64, len: usize) -> bool {
        offset.checked_add(len as u64).is_some_and(|end| end <= self.len)
    }

    #[inline(always)]
    fn is_aligned(self, offset: u64, width: usize) -> bool {
        offset.wrapping_add(self.skew.into()) & (width as u64 - 1) == 0
    }

    /// The word that must be aligned, if there is one.
    #[inline(always)]
    fn word(op: &RmaOp) -> Option<(u64, usize)> {
        match op.verb {
            Verb::Put(signal) => signal.map(|signal| (signal.offset, 8)),
            Verb::Update(atomic) | Verb::Fetch(atomic) => Some((op.offset, atomic.width())),
            _ => None,
        }
    }

    #[inline(always)]
    pub(super) fn allows(self, op: &RmaOp, len: usize) -> bool {
        let is_word = |(at, width)| self.holds(at, width) && self.is_aligned(at, width);
        allows(self.rights, op.right())
            && self.holds(op.offset, op.reach(len))
            && Self::word(op).is_none_or(is_word)
            && !self.refuses(op)
    }

    #[inline(always)]
    fn refuses(self, op: &RmaOp) -> bool {
        self.refuses_updates
            && matches!(op.verb, Verb::Update(it) | Verb::Fetch(it) if it.for_adapter().is_some())
    }

    /// Says why `allows` is false.
    #[cold]
    pub(super) fn denial(self, peer: Peer, op: &RmaOp, len: usize) -> Error {
        let ranges = [(op.offset, op.reach(len))].into_iter().chain(Self::word(op));
        let text = if !allows(self.rights, op.right()) {
            format!("the region does not grant {:?}; its owner gave {:?}", op.right(), self.rights)
        } else if self.refuses(op) {
            "another of the owner's RDMA adapters performs this region's 64-bit adds and \
             compare-and-swaps, and this one would not be atomic with them; give the owner one \
             adapter in SELVEDGE_DEVICES, or make the region without adapter atomics"
                .into()
        } else if let Some((at, len)) = ranges.clone().find(|&(at, len)| !self.holds(at, len)) {
            format!("{len} bytes at offset {at} do not lie in the region, which has {}", self.len)
        } else {
            let (at, width) = ranges.last().unwrap_or_default();
            format!("the word at offset {at} is not aligned to its {width} bytes")
        };
        error::about(peer, ErrorKind::Denied, text)
    }
}
