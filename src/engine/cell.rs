//! Carries one result from a progress thread to whoever waits for it, without a lock.

use std::cell::UnsafeCell;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};
use std::task::{Context, Poll, Waker};

use atomic_waker::AtomicWaker;
use selvedge_transports::contain;

use crate::{Claim, Request};

const EMPTY: u8 = 0;
const FILLING: u8 = 1;
const FILLED: u8 = 2;
/// The waiter has taken the result, or has gone without it.
const CLOSED: u8 = 4;

pub(super) struct Cell<T> {
    /// Invariant: `value` is for whoever set `FILLING` until it sets `FILLED`, and then for
    /// whoever sets the second of `FILLED` and `CLOSED`.
    state: AtomicU8,
    value: UnsafeCell<Option<T>>,
    waker: AtomicWaker,
    /// The worker's name for the operation, once it has started.
    pub request: OnceLock<Request>,
    /// The claim that a receive is for, to be given up if the receive is dropped.
    pub claim: OnceLock<Claim>,
    claim_taken: AtomicBool,
    /// An event's place among all of the worker's, for putting it back.
    pub place: AtomicU64,
}

// SAFETY: the invariant gives the value to one thread at a time.
unsafe impl<T: Send> Sync for Cell<T> {}

impl<T> Default for Cell<T> {
    fn default() -> Self {
        let (value, waker, request, claim, claim_taken, place) = Default::default();
        Self { state: AtomicU8::new(EMPTY), value, waker, request, claim, claim_taken, place }
    }
}

impl<T> Cell<T> {
    /// Gives the value back if nobody waits for it.
    pub fn fill(&self, value: T) -> Option<T> {
        if self.state.fetch_or(FILLING, AcqRel) != EMPTY {
            return Some(value);
        }
        // SAFETY: this call set `FILLING`.
        unsafe { *self.value.get() = Some(value) };
        if self.state.fetch_or(FILLED, AcqRel) & CLOSED != 0 {
            // SAFETY: this call set the second of the two.
            return unsafe { (*self.value.get()).take() };
        }
        // The thread may be a caller's, which is in the middle of a turn.
        contain(|| self.waker.wake());
        None
    }

    /// Gives the claim only once: after it is given up, its message may be someone else's claim.
    pub fn take_claim(&self) -> Option<Claim> {
        self.claim.get().copied().filter(|_| !self.claim_taken.swap(true, AcqRel))
    }

    pub fn is_filled(&self) -> bool {
        self.state.load(Acquire) & FILLED != 0
    }

    pub fn is_closed(&self) -> bool {
        self.state.load(Acquire) & CLOSED != 0
    }

    /// Stops waiting, and takes the value if it has come.
    pub fn close(&self) -> Option<T> {
        if self.is_closed() {
            return None;
        }
        let is_ours = self.state.fetch_or(CLOSED, AcqRel) & (FILLED | CLOSED) == FILLED;
        if !is_ours {
            self.waker.take();
        }
        // SAFETY: this call set the second of the two.
        is_ours.then(|| unsafe { (*self.value.get()).take() })?
    }

    /// Whether it is filled. If not, it will wake `waker`.
    #[inline]
    pub fn is_filled_or_tells(&self, waker: Option<&Waker>) -> bool {
        self.is_filled() || {
            waker.inspect(|waker| self.waker.register(waker));
            self.is_filled()
        }
    }

    pub fn poll(&self, context: &Context<'_>) -> Poll<T> {
        if !self.is_filled_or_tells(Some(context.waker())) {
            return Poll::Pending;
        }
        Poll::Ready(self.close().expect("an operation was polled after it had ended"))
    }
}
