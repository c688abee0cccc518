//! The shared words by which a region's owner shuts out a peer on its host, with no help from that peer.
//!
//! The initiator marks what it is about to touch, and then checks that it has heard of every revocation
//! that is counted here. The owner counts a revocation, makes a barrier, and then looks for a mark. So
//! either the access does not happen, or the owner knows what it still has to wait for.

pub(crate) mod claims;

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64, compiler_fence, fence};

use crate::RemoteKey;
use claims::Claims;

/// The most bytes that one marked store covers.
pub(crate) const LONGEST_STORE: usize = 1 << 20;

/// A mark has the store's length in its low bits, and above these the number of the block that it starts in.
const BLOCK: u64 = 4096;
const BLOCK_SHIFT: u32 = 24;
const IS_STORE: u64 = 1 << 23;
const HAS_SIGNAL: u64 = 1 << 22;
/// The mark of an access that goes by the kernel or in frames.
const BUSY: u64 = 1;
/// The owner has put this in place of a mark, and has taken those pages away.
const CUT: u64 = 2;

#[repr(C, align(128))]
#[derive(Default)]
struct OwnersWords {
    revocations: AtomicU32,
    /// The owner cannot make a barrier on the initiator's behalf.
    wants_fences: AtomicU32,
}

#[repr(C, align(128))]
#[derive(Default)]
struct InitiatorsWords {
    mark: AtomicU64,
    /// The region that stores go to, and the offset of the marked store's signal.
    key: AtomicU64,
    signal: AtomicU64,
}

/// One direction of a link. All zeros is the starting state.
#[repr(C)]
#[derive(Default)]
pub struct Gate {
    owner: OwnersWords,
    initiator: InitiatorsWords,
    pub(crate) claims: Claims,
}

/// What an initiator is in the middle of.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Touch {
    Nothing,
    /// An access by the kernel or in frames, to any region.
    Busy,
    Store(Store),
}

/// A store through a mapping.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Store {
    pub key: RemoteKey,
    /// Offsets that cover its bytes, and its signal. The second may be empty.
    pub ranges: [Range<u64>; 2],
    mark: u64,
}

impl Gate {
    /// Stops the initiator until it has read one more counted Revoke frame.
    pub fn close(&self) {
        self.owner.revocations.fetch_add(1, SeqCst);
    }

    /// Call it before the peer attaches to anything.
    pub fn ask_for_fences(&self) {
        self.owner.wants_fences.store(1, SeqCst);
    }

    /// It counts only after `close`, and a barrier that reaches the initiator.
    pub fn touch(&self) -> Touch {
        let InitiatorsWords { mark, key, signal } = &self.initiator;
        match mark.load(SeqCst) {
            BUSY => Touch::Busy,
            mark if mark & IS_STORE == 0 => Touch::Nothing,
            mark => {
                let (start, signal) = ((mark >> BLOCK_SHIFT) * BLOCK, signal.load(Relaxed));
                let signal_len = if mark & HAS_SIGNAL == 0 { 0 } else { 8 };
                let ranges = [
                    start..start + BLOCK + (mark & (HAS_SIGNAL - 1)),
                    signal..signal.saturating_add(signal_len),
                ];
                Touch::Store(Store { key: RemoteKey(key.load(Relaxed)), ranges, mark })
            }
        }
    }

    /// Has a store fail, since its pages are about to be taken away. False if it has ended meanwhile.
    pub fn cut(&self, store: &Store) -> bool {
        self.initiator.mark.compare_exchange(store.mark, CUT, SeqCst, SeqCst).is_ok()
    }
}

/// The initiator's view of a gate.
///
/// Invariant: the gate outlives every use of this.
#[derive(Clone, Copy)]
pub(crate) struct Pass {
    gate: *const Gate,
    /// The counted Revoke frames that have been read.
    pub revocations: u32,
    fences: bool,
}

// SAFETY: a gate is all atomics.
unsafe impl Send for Pass {}

impl Pass {
    /// For a link that has no gate. Nothing may enter it.
    pub fn none() -> Self {
        static UNUSED: Gate = Gate {
            owner: OwnersWords { revocations: AtomicU32::new(0), wants_fences: AtomicU32::new(0) },
            initiator: InitiatorsWords {
                mark: AtomicU64::new(0),
                key: AtomicU64::new(0),
                signal: AtomicU64::new(0),
            },
            claims: Claims::new(),
        };
        Self { gate: &UNUSED, revocations: 0, fences: false }
    }

    /// With `fences`, no barrier of the owner's reaches this process.
    ///
    /// # Safety
    /// `gate` must keep the invariant.
    pub unsafe fn new(gate: &Gate, fences: bool) -> Self {
        let fences = fences || gate.owner.wants_fences.load(SeqCst) != 0;
        Self { gate, revocations: 0, fences }
    }

    #[inline(always)]
    pub fn gate(&self) -> &Gate {
        // SAFETY: the type's invariant.
        unsafe { &*self.gate }
    }

    /// Says which region the next stores go to.
    pub fn aim_at(&self, key: RemoteKey) {
        self.gate().initiator.key.store(key.0, Relaxed);
    }

    #[inline(always)]
    pub fn is_open(&self) -> bool {
        self.gate().owner.revocations.load(Relaxed) == self.revocations
    }

    /// Whether the owner will see what has been written so far before it shuts this side out.
    pub fn is_still_open(&self) -> bool {
        fence(SeqCst);
        self.is_open()
    }

    /// Whether what has just been read was written before any revocation.
    #[inline(always)]
    pub fn vouches_for_loads(&self) -> bool {
        fence(Acquire);
        self.is_open()
    }

    #[inline(always)]
    fn enter(&self, mark: u64) -> bool {
        self.gate().initiator.mark.store(mark, Release);
        if self.fences {
            crate::cold();
            fence(SeqCst);
        }
        compiler_fence(SeqCst);
        let is_open = self.is_open();
        if !is_open {
            self.gate().initiator.mark.store(0, Relaxed);
        }
        is_open
    }

    /// After true, `leave` has to follow.
    #[inline(always)]
    pub fn enter_busy(&self) -> bool {
        self.enter(BUSY)
    }

    /// The same for a store of at most [`LONGEST_STORE`] bytes.
    #[inline(always)]
    pub fn enter_store(&self, offset: u64, len: usize, signal: Option<u64>) -> bool {
        signal.inspect(|&offset| self.gate().initiator.signal.store(offset, Relaxed));
        let flags = IS_STORE | if signal.is_some() { HAS_SIGNAL } else { 0 };
        self.enter((offset / BLOCK) << BLOCK_SHIFT | flags | len as u64)
    }

    /// False if the owner has cut the store off, so that it may not have landed.
    #[inline(always)]
    pub fn leave(&self) -> bool {
        let mark = &self.gate().initiator.mark;
        compiler_fence(SeqCst);
        let is_whole = mark.load(Relaxed) != CUT;
        mark.store(0, Release);
        is_whole
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_owner_sees_a_store_that_began_before_it_closed_the_gate_and_no_later_one_begins() {
        let gate = Gate::default();
        // SAFETY: the gate is declared first.
        let mut pass = unsafe { Pass::new(&gate, false) };
        pass.aim_at(RemoteKey(7));
        assert!(pass.enter_store(3 * BLOCK + 5, LONGEST_STORE, Some(16)));
        gate.close();
        let Touch::Store(store) = gate.touch() else { panic!("it is marked") };
        assert_eq!(store.key, RemoteKey(7));
        assert_eq!(store.ranges, [3 * BLOCK..4 * BLOCK + LONGEST_STORE as u64, 16..24]);
        assert!(gate.cut(&store) && !pass.leave());
        assert!(!pass.enter_busy() && !pass.vouches_for_loads());
        assert!(gate.touch() == Touch::Nothing && !gate.cut(&store));
        pass.revocations += 1;
        assert!(pass.enter_busy() && gate.touch() == Touch::Busy && pass.leave());
    }
}
