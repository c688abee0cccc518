//! The queue of a worker's streams and listeners that have turned ready.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{self, Poll, Wake};

use crate::error::{Failed, Result};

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

    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Fills `tokens` from the front of the queue, and gives how many there were.
    pub fn take(&self, tokens: &mut [u64]) -> usize {
        let mut entries = self.entries();
        let next_tokens = std::iter::from_fn(|| entries.next_token());
        let taken = tokens.iter_mut().zip(next_tokens).map(|(place, token)| *place = token).count();
        entries.sweep_if_due();
        if !entries.all.is_empty() {
            // Those that are left are still news.
            self.0.worker.wake();
        }
        taken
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
