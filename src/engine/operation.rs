//! The result of a call on a handle, to wait for or to await.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll};
use std::time::{Duration, Instant};

use super::cell::Cell;
use super::mailbox::Command;
use super::shared::Shared;
use crate::parking::block_on;
use crate::polling::budget::Limits;
use crate::polling::spin::Spin;
use crate::sharing::SharedWorker;
use crate::{Completion, Error};

/// Many threads may wait on one engine, so each that does not lead polls only for about a round trip
/// between hosts.
const LONGEST_SPIN: Duration = Duration::from_micros(50);

/// What to do with a cell when its operation is dropped.
pub(super) type Retire<T> = fn(&Shared, &Arc<Cell<T>>);

/// An operation through a [`Handle`](crate::Handle). It is under way whether or not it is polled.
///
/// Await it on any executor, or call [`wait`](Self::wait). It is safe to drop or forget at any
/// moment. A dropped send, flush or close goes on, and a dropped call or get is cancelled. A dropped
/// receive, claim or wait for an event
/// is undone: what it had got is put back in its place, so a `select!` loses nothing. Bytes that
/// a receive had already cut off stay lost, and the next receive reports the truncation. Dropping
/// the receive of a claimed message gives up the claim too, which for an active message declines
/// its payload.
#[must_use = "a dropped receive is cancelled, and a dropped send's result is lost"]
pub struct Operation<T = Completion> {
    pub(super) cell: Arc<Cell<T>>,
    pub(super) shared: Arc<Shared>,
    pub(super) retire: Retire<T>,
    /// Makes the result for a forked child, to which no other will come.
    pub(super) failed: fn(Error) -> T,
}

impl<T> Operation<Result<T, Error>> {
    pub(super) fn of_result(
        cell: Arc<Cell<Result<T, Error>>>,
        shared: &Arc<Shared>,
        retire: Retire<Result<T, Error>>,
    ) -> Self {
        Self { cell, shared: shared.clone(), retire, failed: Err }
    }
}

impl<T> Operation<T> {
    /// Blocks the calling thread until the operation ends. It must not be the thread that drives.
    pub fn wait(self) -> T {
        self.wait_for(None).expect("it has no time limit")
    }

    /// The same for up to `timeout`. `None` means that the operation goes on, and can be waited for
    /// again. Once it has given its result, it must not be.
    pub fn wait_timeout(&mut self, timeout: Duration) -> Option<T> {
        self.wait_for(Some(timeout))
    }

    fn wait_for(&self, timeout: Option<Duration>) -> Option<T> {
        let spin = Spin::new(Some(self.shared.mailbox.spin.longest(false).min(LONGEST_SPIN)));
        // Polling ends by itself, and a limit on it would cost each poll a look at the clock.
        let most = timeout.filter(|&it| it < Limits::of(&self.shared.mailbox.spin, false).trial);
        let is_done = self.shared.poll_as_thread(&spin, most, &|| self.is_done());
        let give_up = timeout.filter(|_| !is_done).and_then(|it| Instant::now().checked_add(it));
        if !is_done {
            self.shared.watch(give_up, &|waker| self.cell.is_filled_or_tells(waker));
        }
        block_on(give_up, |context| self.poll_cell(context))
    }

    fn poll_cell(&self, context: &task::Context<'_>) -> Poll<T> {
        match self.shared.mailbox.birth.check() {
            Err(error) => Poll::Ready(self.cell.close().unwrap_or_else(|| (self.failed)(error))),
            Ok(()) => self.cell.poll(context),
        }
    }

    /// Whether [`wait`](Self::wait) would return at once.
    pub fn is_done(&self) -> bool {
        self.cell.is_filled() || self.shared.mailbox.birth.is_inherited()
    }
}

impl Operation {
    /// As [`Worker::cancel`](crate::Worker::cancel). The result still has to be waited for.
    pub fn cancel(&self) {
        self.shared.submit(Command::Limit(self.cell.clone(), None));
    }

    /// As [`Worker::set_deadline`](crate::Worker::set_deadline).
    pub fn set_deadline(&self, when: Instant) {
        self.shared.submit(Command::Limit(self.cell.clone(), Some(when)));
    }
}

impl<T> Future for Operation<T> {
    type Output = T;

    fn poll(self: Pin<&mut Self>, context: &mut task::Context<'_>) -> Poll<T> {
        self.shared.lead_as_task(context, &|| self.is_done());
        self.poll_cell(context)
    }
}

impl<T> Drop for Operation<T> {
    fn drop(&mut self) {
        if !self.shared.mailbox.birth.is_inherited() {
            (self.retire)(&self.shared, &self.cell);
        }
    }
}

impl<T> fmt::Debug for Operation<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Operation").field("is_done", &self.is_done()).finish_non_exhaustive()
    }
}
