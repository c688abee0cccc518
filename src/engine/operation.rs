//! The result of a call on a handle, to wait for or to await.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll, Wake};
use std::thread::Thread;
use std::time::{Duration, Instant};

use super::cell::Cell;
use super::mailbox::{Command, Mailbox};
use crate::Completion;

/// A waiting thread may share its core with the progress thread, so it polls only briefly.
const LONGEST_SPIN: Duration = Duration::from_micros(20);

/// What to do with a cell when its operation is dropped.
pub(super) type Retire<T> = fn(&Mailbox, &Arc<Cell<T>>);

/// An operation on an [`Engine`](crate::Engine). It is under way whether or not it is polled.
///
/// Await it on any executor, or call [`wait`](Self::wait). It is safe to drop or forget at any
/// moment. A dropped send, flush or close goes on. A dropped receive, claim or wait for an event
/// is undone: what it had got is put back in its place, so a `select!` loses nothing. Bytes that
/// a receive had already cut off stay lost, and the next receive reports the truncation. Dropping
/// the receive of a claimed message gives up the claim too.
#[must_use = "a dropped receive is cancelled, and a dropped send's result is lost"]
pub struct Operation<T = Completion> {
    pub(super) cell: Arc<Cell<T>>,
    pub(super) mailbox: Arc<Mailbox>,
    pub(super) retire: Retire<T>,
}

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

impl<T> Operation<T> {
    /// Blocks the calling thread until the operation ends.
    pub fn wait(self) -> T {
        thread_local!(static UNPARK: task::Waker = Unpark::this_thread());
        let give_up = Instant::now() + self.mailbox.spin.min(LONGEST_SPIN);
        while !self.is_done() && Instant::now() < give_up {
            std::hint::spin_loop();
        }
        let poll = |waker: &task::Waker| self.cell.poll(&task::Context::from_waker(waker));
        loop {
            // The thread's own waker is gone if this is called by a thread-local's destructor.
            match UNPARK.try_with(poll).unwrap_or_else(|_| poll(&Unpark::this_thread())) {
                Poll::Ready(value) => return value,
                Poll::Pending => std::thread::park(),
            }
        }
    }

    /// Whether [`wait`](Self::wait) would return at once.
    pub fn is_done(&self) -> bool {
        self.cell.is_filled()
    }
}

impl Operation {
    /// As [`Worker::cancel`](crate::Worker::cancel). The result still has to be waited for.
    pub fn cancel(&self) {
        self.mailbox.submit(Command::Limit(self.cell.clone(), None));
    }

    /// As [`Worker::set_deadline`](crate::Worker::set_deadline).
    pub fn set_deadline(&self, when: Instant) {
        self.mailbox.submit(Command::Limit(self.cell.clone(), Some(when)));
    }
}

impl<T> Future for Operation<T> {
    type Output = T;

    fn poll(self: Pin<&mut Self>, context: &mut task::Context<'_>) -> Poll<T> {
        self.cell.poll(context)
    }
}

impl<T> Drop for Operation<T> {
    fn drop(&mut self) {
        (self.retire)(&self.mailbox, &self.cell);
    }
}

impl<T> fmt::Debug for Operation<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Operation").field("is_done", &self.is_done()).finish_non_exhaustive()
    }
}
