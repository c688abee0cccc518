//! The words in shared memory through which two sides agree on payloads that are copied directly.
//!
//! The peer can write anything here, so no value read from a board is used unchecked.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release, SeqCst};
use std::sync::atomic::fence;

/// How many payloads a link copies directly at once.
pub(crate) const CURSORS: usize = 16;
/// The most chunks that one payload is cut into.
pub(crate) const MAX_CHUNKS: usize = INDEX_MASK as usize;

/// All zeros is the starting state.
#[repr(C)]
#[derive(Default)]
pub struct Board {
    pub(crate) epoch: CancelEpoch,
    pub(crate) cursors: [ChunkCursor; CURSORS],
}

impl Board {
    /// Whether the sender holds a chunk under that chunk cursor.
    pub fn is_being_written(&self, cursor: usize) -> bool {
        self.cursors[cursor].chunk_in_hand().is_some()
    }
}

/// Orders a sender's cancellations against a receiver's completions.
///
/// A sender that cancels has its buffer back at once, so a copy in progress may read rubbish.
/// The receiver therefore completes only if it has seen every withdrawal counted here. The high
/// half counts withdrawals, and the low half completions.
#[repr(C, align(128))]
#[derive(Default)]
pub(crate) struct CancelEpoch(AtomicU64);

impl CancelEpoch {
    /// Counts a withdrawal, and gives the number of completions that came before it.
    pub fn withdraw(&self) -> u32 {
        self.0.fetch_add(1 << 32, SeqCst) as u32
    }

    pub fn is_open(&self, withdrawals_seen: u32) -> bool {
        (self.0.load(Acquire) >> 32) as u32 == withdrawals_seen
    }

    /// Counts a completion, unless a withdrawal is on its way.
    pub fn commit(&self, withdrawals_seen: u32) -> bool {
        // The copy's reads must not be satisfied after the check.
        fence(Acquire);
        let word = self.0.load(Acquire);
        let next = word & !0xFFFF_FFFF | u64::from((word as u32).wrapping_add(1));
        (word >> 32) as u32 == withdrawals_seen
            && self.0.compare_exchange(word, next, SeqCst, Acquire).is_ok()
    }
}

/// Shares out one payload's chunks: the receiver takes them from the front, and the sender from
/// the back. A sender that is busy elsewhere takes none, and is not waited for.
#[repr(C, align(128))]
#[derive(Default)]
pub(crate) struct ChunkCursor(AtomicU64);

const INDEX_BITS: u32 = 19;
const INDEX_MASK: u64 = (1 << INDEX_BITS) - 1;
const FRONT_STEP: u64 = 1 << INDEX_BITS;
const WRITING: u64 = 1 << 38;
const CLOSED: u64 = 1 << 39;
const SERIAL_SHIFT: u32 = 40;

fn back(word: u64) -> usize {
    (word & INDEX_MASK) as usize
}

fn front(word: u64) -> usize {
    back(word >> INDEX_BITS)
}

impl ChunkCursor {
    /// Starts a payload. `serial` tells it from earlier ones whose invitations are still unread.
    pub fn open(&self, serial: u32, chunks: usize) {
        self.0.store(u64::from(serial) << SERIAL_SHIFT | chunks as u64, Release);
    }

    /// The receiver takes chunk `next`, if the sender has not.
    pub fn take_front(&self, next: usize) -> bool {
        let take = |word| (front(word) == next && next < back(word)).then(|| word + FRONT_STEP);
        self.0.fetch_update(AcqRel, Acquire, take).is_ok()
    }

    /// Whether every chunk from `next` on has been written by the sender.
    pub fn is_written_from(&self, next: usize) -> bool {
        let word = self.0.load(Acquire);
        word & WRITING == 0 && back(word) <= next
    }

    /// Stops the sender from taking more, and says whether it is still writing a chunk.
    pub fn close(&self) -> bool {
        let word = self.0.load(Acquire);
        let word = if word & CLOSED == 0 { self.0.fetch_or(CLOSED, AcqRel) } else { word };
        word & WRITING != 0
    }

    /// The chunk that the sender has taken, and not yet put down.
    pub fn chunk_in_hand(&self) -> Option<usize> {
        let word = self.0.load(Acquire);
        (word & WRITING != 0).then(|| back(word))
    }

    /// The sender takes the last free chunk, and must then call `put_down`.
    pub fn take_back(&self, serial: u32) -> Option<usize> {
        let take = |word: u64| {
            let current = word >> SERIAL_SHIFT == u64::from(serial) & (u64::MAX >> SERIAL_SHIFT);
            let free = word & (WRITING | CLOSED) == 0 && front(word) < back(word);
            (current && free).then(|| (word - 1) | WRITING)
        };
        self.0.fetch_update(AcqRel, Acquire, take).ok().map(|word| back(word) - 1)
    }

    /// Ends the sender's write. A chunk that was not written is free again.
    pub fn put_down(&self, written: bool) {
        self.0.fetch_sub(WRITING - u64::from(!written), AcqRel);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_two_sides_share_out_every_chunk_once() {
        let cursor = ChunkCursor::default();
        cursor.open(5, 3);
        assert_eq!(cursor.take_back(4), None, "a stale invitation takes nothing");
        assert!(cursor.take_front(0));
        assert_eq!(cursor.take_back(5), Some(2));
        assert!(cursor.take_front(1));
        assert!(!cursor.take_front(2));
        assert!(!cursor.is_written_from(2));
        cursor.put_down(true);
        assert!(cursor.is_written_from(2));
        assert_eq!(cursor.take_back(5), None);
    }

    #[test]
    fn a_chunk_that_the_sender_could_not_write_goes_to_the_receiver() {
        let cursor = ChunkCursor::default();
        cursor.open(1, 1);
        assert_eq!(cursor.take_back(1), Some(0));
        cursor.put_down(false);
        assert!(!cursor.is_written_from(0));
        assert!(cursor.take_front(0));
    }

    #[test]
    fn closing_waits_for_the_chunk_in_hand_and_allows_no_other() {
        let cursor = ChunkCursor::default();
        cursor.open(1, 4);
        assert_eq!(cursor.take_back(1), Some(3));
        assert!(cursor.close());
        assert_eq!(cursor.chunk_in_hand(), Some(3));
        cursor.put_down(true);
        assert!(!cursor.close());
        assert_eq!(cursor.take_back(1), None);
    }

    #[test]
    fn an_unseen_withdrawal_holds_back_completions() {
        let epoch = CancelEpoch::default();
        assert!(epoch.commit(0));
        assert_eq!(epoch.withdraw(), 1);
        assert!(!epoch.commit(0));
        assert!(epoch.commit(1));
        assert_eq!(epoch.withdraw(), 2);
    }
}
