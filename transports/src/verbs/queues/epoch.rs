//! The registered words through which a connection's two sides agree on cancelled sends.
//!
//! Once a payload has landed, the receiver writes its count of completions into one of the sender's
//! words, and then reads the sender's count of withdrawals from the other. A sender that cancels
//! does the opposite, so at least one side sees the other. Several payloads share that round trip.
//! A read can overtake a write, so it fetches both words, and is repeated until it shows the write.
//!
//! A compare-and-swap, as on shared memory, would be simpler, but some adapters lack atomics.
//!
//! A read of deregistered memory would break the queue pair. So a cancelled send stays registered
//! until the receiver answers the withdrawal, which the receiver does only after its reads have
//! ended.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

use selvedge_core::memory::Span;
use selvedge_core::remote::RemotePlace;

/// Offsets of little-endian words. The peer writes the second, and reads both in one aligned load.
const WITHDRAWALS: usize = 0;
const COMMITS: usize = 4;
/// This side's ends of its own requests to the peer's cancellation epoch. The answer is a copy of the two above.
const IGNORED: usize = 8;
const ANSWER: usize = 16;
const QUESTION: usize = 24;
/// Stays zero, as the source of writes whose bytes do not matter.
const ZERO: usize = 28;
/// The rest is where a get or an atomic lands when other connections have all the send buffers.
pub(super) const SPARE_LEN: usize = 32;

/// Invariant: `span` is [`CancelEpoch::LEN`] aligned bytes, registered under `key`, that outlive this.
pub(crate) struct CancelEpoch {
    span: Span,
    key: u32,
    pub(super) theirs: RemotePlace,
    /// Kept here too, since any peer could write the word.
    withdrawals: u32,
}

impl CancelEpoch {
    pub const LEN: usize = 64;

    /// # Safety
    /// The arguments must keep the type's invariant, and no other cancellation epoch may use the bytes.
    pub unsafe fn new(span: Span, key: u32) -> Self {
        let epoch = Self { span, key, theirs: RemotePlace::default(), withdrawals: 0 };
        [WITHDRAWALS, COMMITS, ZERO].into_iter().for_each(|at| epoch.word(at).store(0, SeqCst));
        epoch
    }

    fn word(&self, at: usize) -> &AtomicU32 {
        // SAFETY: the invariant. Only atomics and the adapter touch these bytes.
        unsafe { AtomicU32::from_ptr(self.span.part(at, 4).as_ptr().cast()) }
    }

    /// Counts a withdrawal, and then gives the peer's commits.
    pub fn withdraw(&mut self) -> u32 {
        self.withdrawals = self.withdrawals.wrapping_add(1);
        self.word(WITHDRAWALS).store(self.withdrawals.to_le(), SeqCst);
        u32::from_le(self.word(COMMITS).load(SeqCst))
    }

    /// The withdrawals and the peer's commits.
    pub(super) fn counts(&self) -> [u32; 2] {
        [self.withdrawals, u32::from_le(self.word(COMMITS).load(SeqCst))]
    }

    /// Goes on from an earlier pair's counts, before any payload is exposed on this one.
    pub(super) fn set_counts(&mut self, [withdrawals, commits]: [u32; 2]) {
        self.withdrawals = withdrawals;
        self.word(WITHDRAWALS).store(withdrawals.to_le(), SeqCst);
        self.word(COMMITS).store(commits.to_le(), SeqCst);
    }

    /// The two ends of the write that tells the peer of `commits`.
    pub(super) fn question(&self, commits: u32) -> ((Span, Option<u32>), RemotePlace) {
        self.word(QUESTION).store(commits.to_le(), SeqCst);
        ((self.span.part(QUESTION, 4), Some(self.key)), self.theirs.plus(COMMITS))
    }

    /// The two ends of the read that fetches the peer's two words.
    pub(super) fn reply(&self) -> ((Span, Option<u32>), RemotePlace) {
        ((self.span.part(ANSWER, 8), Some(self.key)), self.theirs)
    }

    /// The two ends of a read whose bytes do not matter.
    pub(super) fn any_read(&self) -> ((Span, Option<u32>), RemotePlace) {
        ((self.span.part(IGNORED, 8), Some(self.key)), self.theirs)
    }

    /// The two ends of a write whose bytes do not matter. It is not empty, because Soft-RoCE breaks
    /// the queue pair if it has to answer a read again after an empty write.
    pub(super) fn any_write(&self) -> ((Span, Option<u32>), RemotePlace) {
        ((self.span.part(ZERO, 4), Some(self.key)), self.theirs.plus(IGNORED))
    }

    pub(super) fn spare(&self, len: usize) -> (Span, Option<u32>) {
        (self.span.part(Self::LEN - SPARE_LEN, len), Some(self.key))
    }

    /// The withdrawals and the commits that the last `reply` found in the peer's cancellation epoch.
    pub(super) fn answer(&self) -> [u32; 2] {
        [WITHDRAWALS, COMMITS].map(|at| u32::from_le(self.word(ANSWER + at).load(SeqCst)))
    }
}
