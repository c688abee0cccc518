//! The small `Copy` handles that a worker gives out.

use std::fmt;

/// A worker's handle for one remote worker, whichever of the two dialled.
///
/// It means nothing to another worker. Once the peer has closed or failed, the handle gives
/// errors for good: it never comes to name another peer.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Peer(pub(crate) u64);

impl Peer {
    /// Names no peer. In a pattern it stands for any.
    pub(crate) const NONE: Self = Self(u64::MAX);

    pub(crate) fn some(self) -> Option<Self> {
        (self != Self::NONE).then_some(self)
    }

    #[inline]
    pub(crate) fn new(slot: u32, generation: u32) -> Self {
        Self(u64::from(generation) << 32 | u64::from(slot))
    }

    #[inline]
    pub(crate) fn slot(self) -> u32 {
        self.0 as u32
    }

    /// The handle as a number, for a binding to keep. It is never `u64::MAX`.
    #[inline]
    pub fn to_bits(self) -> u64 {
        self.0
    }

    /// Undoes [`to_bits`](Self::to_bits). A number that names no peer gives errors when it is used.
    #[inline]
    pub fn from_bits(bits: u64) -> Self {
        Self(bits)
    }
}

/// Names no peer. As a receive's source it stands for any.
pub const NOBODY: Peer = Peer::NONE;

/// A small number, unique among a worker's present peers, for indexing tables.
#[inline]
pub fn slot_of(peer: Peer) -> usize {
    peer.slot() as usize
}

impl fmt::Debug for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Peer({}.{:x})", self.slot(), self.0 >> 32)
    }
}

/// Names an accepted operation until its completion has been taken.
///
/// Its number can come again after 2³² more operations, though never while this one is pending.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Request(pub(crate) u64);

impl Request {
    pub(crate) const NONE: Self = Self(u64::MAX);

    #[inline]
    pub(crate) fn slot(self) -> u32 {
        self.0 as u32
    }

    /// The request as a number, for a binding to keep. It is never `u64::MAX`.
    #[inline]
    pub fn to_bits(self) -> u64 {
        self.0
    }

    /// Undoes [`to_bits`](Self::to_bits). Any other number is like a request that has ended.
    #[inline]
    pub fn from_bits(bits: u64) -> Self {
        Self(bits)
    }
}

/// An entry in the unexpected queue. Arrival numbers are never reused, so a stale id finds nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct MessageId {
    pub slot: u32,
    pub arrival: u64,
}

impl MessageId {
    /// Stands for no message. An `Option` would not fit in two registers.
    pub const NONE: Self = Self { slot: 0, arrival: 0 };

    #[inline(always)]
    pub fn some(self) -> Option<Self> {
        (self.arrival != 0).then_some(self)
    }
}
