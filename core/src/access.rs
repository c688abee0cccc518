//! What a one-sided operation names: a region, the rights to it, and a place in it.

use std::time::Instant;
use std::{fmt, ops};

use crate::Peer;

/// Names a region to its owner's workers, and is all that a peer needs in order to use it.
///
/// It is a secret of 64 bits, so `Debug` does not show it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct RemoteKey(pub(crate) u64);

impl RemoteKey {
    /// The key as a number.
    #[inline]
    pub fn to_bits(self) -> u64 {
        self.0
    }

    /// Undoes [`to_bits`](Self::to_bits), or makes a key of the program's own choosing.
    #[inline]
    pub fn from_bits(bits: u64) -> Self {
        Self(bits)
    }

    /// The same number, little-endian, for sending.
    pub fn to_bytes(self) -> [u8; 8] {
        self.0.to_le_bytes()
    }

    /// Undoes [`to_bytes`](Self::to_bytes).
    pub fn from_bytes(bytes: [u8; 8]) -> Self {
        Self(u64::from_le_bytes(bytes))
    }
}

impl fmt::Debug for RemoteKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("RemoteKey(..)")
    }
}

/// What peers may do to a region. Join them with `|`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Rights(pub(crate) u8);

impl Rights {
    /// Gets.
    pub const READ: Self = Self(1);
    /// Puts, with or without a signal.
    pub const WRITE: Self = Self(2);
    /// Atomics, fetching or not.
    pub const ATOMIC: Self = Self(4);
    /// These three. A right that a later release adds will not be among them.
    pub const ALL: Self = Self(7);
}

/// Whether `held` has all of `wanted`.
#[inline]
pub fn allows(held: Rights, wanted: Rights) -> bool {
    held.0 & wanted.0 == wanted.0
}

impl ops::BitOr for Rights {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl fmt::Debug for Rights {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let all = [(Self::READ, "READ"), (Self::WRITE, "WRITE"), (Self::ATOMIC, "ATOMIC")];
        let held = all.into_iter().filter_map(|(right, name)| allows(*self, right).then_some(name));
        f.write_str(&held.collect::<Vec<_>>().join(" | "))
    }
}

/// A place in a peer's region, and how it is reached.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Access {
    pub(crate) peer: Peer,
    pub(crate) key: RemoteKey,
    pub(crate) offset: u64,
    pub(crate) signal: Option<Signal>,
    pub(crate) immediate: Option<u64>,
    pub(crate) deadline: Option<Instant>,
    pub(crate) is_acknowledged: bool,
    pub(crate) more: bool,
}

#[inline(always)]
pub fn peer_of(access: &Access) -> Peer {
    access.peer
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Signal {
    pub offset: u64,
    pub add: u64,
}

impl Access {
    /// The bytes at `offset` in the region that `peer` knows by `key`.
    #[inline]
    pub fn new(peer: Peer, key: RemoteKey, offset: u64) -> Self {
        Self {
            peer,
            key,
            offset,
            signal: None,
            immediate: None,
            deadline: None,
            is_acknowledged: false,
            more: false,
        }
    }

    /// Has a put then add `add` to the `u64` at `offset` in the same region, atomically, and wake
    /// the peer if it watches that word. Whoever sees the sum sees the put's bytes. Other
    /// operations ignore it.
    #[inline]
    pub fn signal(self, offset: u64, add: u64) -> Self {
        Self { signal: Some(Signal { offset, add }), ..self }
    }

    /// Has the access reported to the peer's worker once it has taken effect, with this as its
    /// [`Accessed::immediate`](crate::Accessed::immediate).
    #[inline]
    pub fn immediate(self, data: u64) -> Self {
        Self { immediate: Some(data), ..self }
    }

    /// Says that a flush will follow this put or atomic. A peer's worker that carries it out then
    /// acknowledges it in the same progress, and need not be driven again for that flush.
    #[inline]
    pub fn acknowledged(self) -> Self {
        Self { is_acknowledged: true, ..self }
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
}

/// One of a worker's counters of finished one-sided operations.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tally(pub(crate) u64);

impl Tally {
    /// The handle as a number, for a binding to keep. It is never `u64::MAX`.
    #[inline]
    pub fn to_bits(self) -> u64 {
        self.0
    }

    /// Undoes [`to_bits`](Self::to_bits).
    #[inline]
    pub fn from_bits(bits: u64) -> Self {
        Self(bits)
    }
}

/// How a one-sided operation's end is made known. Make one with `into()`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Notify {
    /// By a completion with this token.
    Token(u64),
    /// By counting it. There is no completion, and the buffer is dropped.
    ///
    /// The request serves only to cancel the access or to give it a deadline: waiting for it gives
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput). If the worker has no such tally, there is
    /// a completion after all, with that error and with [`Tally::to_bits`] as its token.
    Tally(Tally),
}

impl From<u64> for Notify {
    #[inline]
    fn from(token: u64) -> Self {
        Self::Token(token)
    }
}

impl From<Tally> for Notify {
    #[inline]
    fn from(tally: Tally) -> Self {
        Self::Tally(tally)
    }
}
