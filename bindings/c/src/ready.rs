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
    entries: Mutex<VecDeque<Arc<Entry>>>,
    worker: selvedge::Waker,
}

struct Entry {
    token: AtomicU64,
    /// It is in the queue, or its owner has gone. It changes only under the queue's lock.
    is_barred: AtomicBool,
    queue: ReadyQueue,
}

impl ReadyQueue {
    pub fn new(worker: selvedge::Waker) -> Self {
        Self(Arc::new(Queue { entries: Mutex::default(), worker }))
    }

    fn entries(&self) -> MutexGuard<'_, VecDeque<Arc<Entry>>> {
        self.0.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A new stream or listener starts as ready, so that the program tries it.
    pub fn watch(&self, token: u64) -> Watch {
        let queue = self.clone();
        let entry = Arc::new(Entry { token: token.into(), is_barred: false.into(), queue });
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
            entries.push_back(self.clone());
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
            entries.retain(|entry| !Arc::ptr_eq(entry, &self.entry));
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
        let taken = tokens.len().min(entries.len());
        for (token, entry) in tokens.iter_mut().zip(entries.drain(..taken)) {
            entry.is_barred.store(false, Relaxed);
            *token = entry.token.load(Relaxed);
        }
        if !entries.is_empty() {
            // Those that are left are still news.
            state.ready.0.worker.wake();
        }
        Ok(taken)
    })
}
