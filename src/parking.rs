//! Waits for what would otherwise be awaited.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::task::{self, Poll, Wake};
use std::thread::Thread;
use std::time::Instant;

use selvedge_transports::contain;
use selvedge_transports::fork::lock;

struct Unpark(Thread);

impl Unpark {
    fn this_thread() -> task::Waker {
        Arc::new(Self(std::thread::current())).into()
    }
}

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Parks the thread between polls. `None` if `give_up` comes first.
pub(crate) fn block_on<T>(
    give_up: Option<Instant>,
    mut poll: impl FnMut(&mut task::Context<'_>) -> Poll<T>,
) -> Option<T> {
    thread_local!(static UNPARK: task::Waker = Unpark::this_thread());
    let mut poll = |waker: &task::Waker| poll(&mut task::Context::from_waker(waker));
    loop {
        // The thread's own waker is gone if this is called by a thread-local's destructor.
        let polled = UNPARK.try_with(&mut poll).unwrap_or_else(|_| poll(&Unpark::this_thread()));
        match (polled, give_up) {
            (Poll::Ready(value), _) => return Some(value),
            (_, Some(when)) => {
                std::thread::park_timeout(when.checked_duration_since(Instant::now())?)
            }
            (_, None) => std::thread::park(),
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
