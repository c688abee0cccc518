//! Telling the program which streams and listeners to try again.

use std::collections::VecDeque;
use std::ffi::c_int;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{self, Poll, Wake};
use std::time::Duration;

use selvedge::Worker;

use crate::arguments::{array, time_limit};
use crate::boundary::MAX_COUNT;
use crate::error::{Failed, Result};
use crate::worker::{selvedge_worker_t, state_of, with};

/// A worker's streams and listeners that have turned ready, each at most once.
#[derive(Clone)]
pub(crate) struct ReadyQueue(Arc<Queue>);

struct Queue {
    entries: Mutex<Entries>,
    worker: selvedge::Waker,
}

#[derive(Default)]
struct Entries {
    all: VecDeque<Arc<Entry>>,
    /// How many of them have no owner. Each keeps the queue alive, so they are never most of it.
    orphans: usize,
}

impl Entries {
    fn sweep_if_due(&mut self) {
        if 2 * self.orphans > self.all.len() {
            self.all.retain(|entry| !entry.is_orphan.load(Relaxed));
            self.orphans = 0;
        }
    }

    fn next_token(&mut self) -> Option<u64> {
        loop {
            let entry = self.all.pop_front()?;
            if !entry.is_orphan.load(Relaxed) {
                entry.is_barred.store(false, Relaxed);
                return Some(entry.token.load(Relaxed));
            }
            self.orphans -= 1;
        }
    }
}

struct Entry {
    token: AtomicU64,
    is_orphan: AtomicBool,
    /// It is in the queue, or its owner has gone. It changes only under the queue's lock.
    is_barred: AtomicBool,
    queue: ReadyQueue,
}

impl ReadyQueue {
    pub fn new(worker: selvedge::Waker) -> Self {
        Self(Arc::new(Queue { entries: Mutex::default(), worker }))
    }

    fn entries(&self) -> MutexGuard<'_, Entries> {
        self.0.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A new stream or listener starts as ready, so that the program tries it.
    pub fn watch(&self, token: u64) -> Watch {
        let queue = self.clone();
        let (is_orphan, is_barred) = Default::default();
        let entry = Arc::new(Entry { token: token.into(), is_orphan, is_barred, queue });
        entry.wake_by_ref();
        Watch { waker: entry.clone().into(), entry }
    }
}

impl Wake for Entry {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let mut entries = self.queue.entries();
        if !self.is_barred.swap(true, Relaxed) {
            entries.all.push_back(self.clone());
            self.queue.0.worker.wake();
        }
    }
}

/// One stream's or listener's way into the queue. Dropping it takes its token out for good.
pub(crate) struct Watch {
    entry: Arc<Entry>,
    waker: task::Waker,
}

impl Watch {
    pub fn queue(&self) -> &ReadyQueue {
        &self.entry.queue
    }

    pub fn set_token(&self, token: u64) {
        self.entry.token.store(token, Relaxed);
    }

    /// Tries once. If that would block, the token is queued when it is worth trying again.
    pub fn attempt<T>(&self, poll: impl FnOnce(&mut task::Context<'_>) -> Poll<T>) -> Result<T> {
        match poll(&mut task::Context::from_waker(&self.waker)) {
            Poll::Ready(value) => Ok(value),
            Poll::Pending => Err(Failed::would_block()),
        }
    }

    /// Runs `body` with the way of waiting that a call's `worker` and `timeout_ns` ask for.
    pub fn waiting<T>(
        &self,
        worker: Option<&selvedge_worker_t>,
        timeout_ns: i64,
        body: impl FnOnce(Wait<'_>) -> Result<T>,
    ) -> Result<T> {
        if timeout_ns == 0 {
            return body(Wait::Never);
        }
        if worker.is_none() {
            return body(Wait::Asleep(time_limit(timeout_ns)));
        }
        state_of(worker)?.enter(|state| {
            if !Arc::ptr_eq(&state.ready.0, &self.queue().0) {
                let text = "the stream or listener is another worker's; give the one that made it";
                return Err(Failed::invalid(text));
            }
            body(Wait::Driving(&mut state.worker, time_limit(timeout_ns)))
        })
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let mut entries = self.queue().entries();
        if self.entry.is_barred.swap(true, Relaxed) {
            self.entry.is_orphan.store(true, Relaxed);
            entries.orphans += 1;
            entries.sweep_if_due();
        }
    }
}

/// How a call on a stream or listener waits, and for how long at most.
pub(crate) enum Wait<'a> {
    Never,
    /// Another thread drives the worker.
    Asleep(Option<Duration>),
    Driving(&'a mut Worker, Option<Duration>),
}

/// Takes the tokens of up to `count` streams and listeners that are worth trying, and returns how
/// many. It makes no progress.
///
/// A token comes once when its owner is made, and once when a call that gave
/// SELVEDGE_ERROR_WOULD_BLOCK may now get further. So, as with edge-triggered epoll, repeat a call
/// until it would block. A token may come for no reason, but never once its owner has been freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_next_ready(
    worker: Option<&selvedge_worker_t>,
    count: usize,
    tokens: *mut u64,
) -> c_int {
    with(worker, |state| {
        // SAFETY: the header's conventions.
        let tokens = unsafe { array(tokens, count.min(MAX_COUNT), "tokens")?.as_mut() };
        let mut entries = state.ready.entries();
        let next_tokens = std::iter::from_fn(|| entries.next_token());
        let taken = tokens.iter_mut().zip(next_tokens).map(|(place, token)| *place = token).count();
        entries.sweep_if_due();
        if !entries.all.is_empty() {
            // Those that are left are still news.
            state.ready.0.worker.wake();
        }
        Ok(taken)
    })
}
