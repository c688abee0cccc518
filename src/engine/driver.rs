//! The owner of a worker that has handles: a task, a host's loop, or an engine's thread.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::Arc;
use std::task::{self, Poll, ready};
use std::{fmt, io};

use selvedge_transports::Descriptor;

use super::shared::Shared;
use super::turns::Next;
use super::{Handle, mailbox};
use crate::watch::SleepSet;
use crate::{Error, Worker};

/// Gives a worker [`Handle`]s and futures with no thread of its own: the host's event loop drives it.
///
/// An async host spawns [`run`](Self::run), and any other calls [`turn`](Self::turn). The thread
/// that drives must not block on an [`Operation`](crate::Operation) or a stream. Dropping a driver is
/// like dropping an [`Engine`](crate::Engine), and may wait up to `SELVEDGE_LINGER`.
///
/// An executor that never drops its tasks, such as smol's global one, never drops the driver. Peers
/// then see a failure instead of a close when the process exits.
///
/// As a task, the driver lets other tasks run between any two of its turns. One poll lasts at most
/// `SELVEDGE_SPIN`, by default 100 µs, and each sleep that polling avoids earns half of that as
/// further polling time. So a service whose messages are more than about 50 µs apart sleeps between
/// them, as it would on sockets. When sleeps are short, the driver occasionally polls for up to 500
/// µs, to detect a peer that would answer sooner if both sides polled.
///
/// ```
/// use selvedge::{Context, Driver};
///
/// let mut driver = Driver::new(Context::new()?.worker()?);
/// let handle = driver.handle();
/// let myself = handle.peer(handle.address());
/// while !driver.turn() {}
/// // A host would now wait until `driver.as_fd()` is readable.
/// assert!(myself.is_done());
/// # Ok::<(), selvedge::Error>(())
/// ```
pub struct Driver {
    shared: Arc<Shared>,
    descriptor: Descriptor,
}

impl Driver {
    /// Takes over a worker, with its peers, handlers and streams. The completions of operations that
    /// it has under way are dropped.
    pub fn new(worker: Worker) -> Self {
        Self::on(worker, None)
    }

    pub(super) fn on(worker: Worker, sleep_set: Option<&Arc<SleepSet>>) -> Self {
        let descriptor = worker.network.descriptor();
        Self { shared: Shared::new(worker, sleep_set), descriptor }
    }

    /// A handle for the worker.
    pub fn handle(&self) -> Handle {
        Handle(self.shared.clone())
    }

    /// Does a bounded amount of work, and never waits.
    ///
    /// True means that there is no more: call again when the descriptor is readable, which a
    /// handle's or a stream's call also makes it. False means call again soon.
    ///
    /// It does not busy-poll. When a driver is run this way, every call on a handle is carried out
    /// in a turn.
    #[must_use = "sleeping is safe only if this gives true"]
    pub fn turn(&mut self) -> bool {
        self.shared.own().is_none_or(|mut state| state.turn_alone(&self.shared))
    }

    /// Drives the worker as a task, until that is dropped or `poll_readable` fails. In dense traffic
    /// it polls before it sleeps. While it sleeps, callers do their short operations themselves.
    ///
    /// `poll_readable` asks the host's reactor whether the descriptor has turned readable since it
    /// last said so. On smol that is:
    ///
    /// ```text
    /// let descriptor = Async::new(driver.as_fd().try_clone_to_owned()?)?;
    /// future::or(work, driver.run(|context| descriptor.poll_readable(context))).await
    /// ```
    pub fn run(
        self,
        poll_readable: impl FnMut(&mut task::Context<'_>) -> Poll<io::Result<()>>,
    ) -> impl Future<Output = io::Result<()>> {
        self.run_with(poll_readable, |context| {
            context.waker().wake_by_ref();
            Ok(())
        })
    }

    /// `pause` has the task polled again, after the others that are ready.
    fn run_with(
        self,
        poll_readable: impl FnMut(&mut task::Context<'_>) -> Poll<io::Result<()>>,
        mut pause: impl FnMut(&mut task::Context<'_>) -> io::Result<()>,
    ) -> impl Future<Output = io::Result<()>> {
        // In this order, the reactor lets go of the descriptor before it is closed.
        let mut state = (poll_readable, self);
        std::future::poll_fn(move |context| {
            let whole = &mut state;
            let (poll_readable, Self { shared, .. }) = whole;
            shared.mailbox.birth.check().map_err(io::Error::from)?;
            let is_readable = poll_readable(context)?.is_ready();
            if shared.turn(is_readable) != Next::Sleep {
                pause(context)?;
            }
            if is_readable {
                ready!(poll_readable(context))?;
                context.waker().wake_by_ref();
            }
            Poll::Pending
        })
    }

    /// [`run`](Self::run), in the reactor of the tokio runtime that polls it.
    ///
    /// # Panics
    /// As tokio's own sockets do, if that runtime has no I/O driver.
    #[cfg(feature = "tokio")]
    pub async fn run_on_tokio(self) -> io::Result<()> {
        use selvedge_transports::EventFd;
        use tokio::io::{Interest, unix::AsyncFd};

        // Through a duplicate, a forked child could take the parent's out of the reactor.
        // SAFETY: the worker's descriptor stays the same for life, and `run` drops this first.
        let descriptor =
            unsafe { AsyncFd::register_with_interest(self.as_raw_fd(), Interest::READABLE) }?;
        let poll_readable = move |context: &mut task::Context<'_>| {
            descriptor.poll_read_ready(context).map_ok(|mut it| it.clear_ready())
        };
        // A task that yields makes tokio wake an idle thread, to come and steal it. One that waits for
        // a descriptor does not, and runs as soon as a thread has nothing else to do.
        let bell = EventFd::new()?;
        // SAFETY: the descriptor is declared first, and so outlives its registration.
        let rung = unsafe {
            AsyncFd::register_with_interest(bell.as_fd().as_raw_fd(), Interest::READABLE)
        }?;
        let pause = |context: &mut task::Context<'_>| {
            while let Poll::Ready(ready) = rung.poll_read_ready(context) {
                ready?.clear_ready();
            }
            bell.ring();
            Ok(())
        };
        self.run_with(poll_readable, pause).await
    }

    /// Drops the driver, and says what [`Worker::finish`] does.
    pub fn finish(self) -> Result<(), Error> {
        self.shared.wind_down()
    }

    /// The loop of a progress thread.
    pub(super) fn run_thread(self, sleep_set: &SleepSet) -> Result<(), Error> {
        mailbox::IS_DRIVING.set(true);
        let mut next = Next::Sleep;
        while !self.shared.mailbox.is_stopping() {
            next = self.shared.turn(next == Next::Sleep);
            // The turn may have taken the wake-up that asked it to stop.
            if next == Next::Sleep && !self.shared.mailbox.is_stopping() {
                sleep_set.wait();
            }
        }
        self.finish()
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        _ = self.shared.wind_down();
    }
}

impl AsFd for Driver {
    /// The worker's one descriptor.
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}

impl AsRawFd for Driver {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}

impl fmt::Debug for Driver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Driver").field(&self.shared.mailbox.address).finish()
    }
}
