//! Waits for what would otherwise be awaited.

use std::cell::Cell;
use std::collections::VecDeque;
use std::ptr;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::task::{self, Poll, RawWaker, RawWakerVTable};
use std::time::{Duration, Instant};

use rustix::thread::futex::{self, Flags, Timespec};
use selvedge_transports::contain;
use selvedge_transports::fork::lock;

/// A futex word that threads sleep on: a count of wake-ups, above the bit [`Parker::SLEEPING`].
///
/// The standard library's parking needs a thread-local with a destructor, which panics or leaks
/// in the destructor of a pthread key. These are static, so a waker owns nothing. Threads that
/// share one only wake each other needlessly.
#[repr(align(64))]
struct Parker(AtomicU32);

static PARKERS: [Parker; 1024] = [const { Parker(AtomicU32::new(0)) }; 1024];

static WAKER: RawWakerVTable = RawWakerVTable::new(
    |parker| RawWaker::new(parker, &WAKER),
    Parker::wake_at,
    Parker::wake_at,
    |_| {},
);

impl Parker {
    const SLEEPING: u32 = 1;

    fn of_this_thread() -> &'static Self {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static OWN: Cell<Option<&'static Parker>> = const { Cell::new(None) });
        let next = || &PARKERS[NEXT.fetch_add(1, Relaxed) % PARKERS.len()];
        let own = OWN.get().unwrap_or_else(next);
        OWN.set(Some(own));
        own
    }

    fn waker(&'static self) -> task::Waker {
        // SAFETY: the functions take the pointer for a `Parker`, which is static and `Sync`.
        unsafe { task::Waker::new(ptr::from_ref(self).cast(), &WAKER) }
    }

    /// # Safety
    /// `parker` points to one of [`PARKERS`].
    unsafe fn wake_at(parker: *const ()) {
        // SAFETY: those are static.
        let Self(word) = unsafe { &*parker.cast::<Self>() };
        let count = |word: u32| Some((word | Self::SLEEPING).wrapping_add(1));
        if word.fetch_update(AcqRel, Relaxed, count).is_ok_and(|old| old & Self::SLEEPING != 0) {
            _ = futex::wake(word, Flags::PRIVATE, i32::MAX as u32);
        }
    }

    /// Sleeps, unless there has been a wake-up since the word was `seen`.
    fn park(&self, seen: u32, timeout: Option<Duration>) {
        let asleep = seen | Self::SLEEPING;
        // Another sleeper may have set the bit already.
        if self.0.compare_exchange(seen, asleep, Relaxed, Relaxed).is_err_and(|now| now != asleep) {
            return;
        }
        let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        _ = futex::wait(&self.0, Flags::PRIVATE, asleep, timeout.as_ref());
    }
}

#[inline]
pub(crate) fn waker_of_this_thread() -> task::Waker {
    Parker::of_this_thread().waker()
}

/// Whether the address of a waker's data is that of one from [`waker_of_this_thread`].
#[inline]
pub(crate) fn names_a_thread(address: usize) -> bool {
    address.wrapping_sub(PARKERS.as_ptr().addr()) < size_of_val(&PARKERS)
}

/// Parks the thread between polls. `None` if `give_up` comes first.
pub(crate) fn block_on<T>(
    give_up: Option<Instant>,
    mut poll: impl FnMut(&mut task::Context<'_>) -> Poll<T>,
) -> Option<T> {
    let parker = Parker::of_this_thread();
    let waker = parker.waker();
    loop {
        let seen = parker.0.load(Acquire);
        match (poll(&mut task::Context::from_waker(&waker)), give_up) {
            (Poll::Ready(value), _) => return Some(value),
            (_, Some(when)) => {
                parker.park(seen, Some(when.checked_duration_since(Instant::now())?))
            }
            (_, None) => parker.park(seen, None),
        }
    }
}

/// The tasks that wait for one thing. All are woken, and look again.
#[derive(Default)]
pub(crate) struct Tasks(Mutex<VecDeque<task::Waker>>);

impl Tasks {
    /// Tasks that have stopped waiting leave no word, so at this many all are asked again.
    const MOST: usize = 4096;

    pub fn add(&self, waker: &task::Waker) {
        let mut wakers = lock(&self.0);
        if !wakers.iter().any(|other| other.will_wake(waker)) {
            wakers.push_back(waker.clone());
        }
        if wakers.len() >= Self::MOST {
            drop(wakers);
            self.wake();
        }
    }

    pub fn wake(&self) {
        let count = lock(&self.0).len();
        // A waker may run any code, so the lock is not held for it. Those added since may stay.
        for waker in (0..count).map_while(|_| lock(&self.0).pop_front()) {
            // The worker may be in the middle of a frame, which it must not see twice.
            contain(|| waker.wake());
        }
    }
}
