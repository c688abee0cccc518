//! Where a worker leaves new streams for the program to take.

use std::collections::VecDeque;
use std::fmt;
use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};
use std::task::{self, Poll};
use std::time::{Duration, Instant};

use selvedge_core::error;
use selvedge_transports::fork::{Birth, lock};

use super::Stream;
use crate::parking::{Tasks, block_on};
use crate::polling::spin::Spin;
use crate::sharing::SharedWorker;
use crate::{Error, ErrorKind, Peer, Worker};

/// The most streams that may wait to be accepted.
const BACKLOG: usize = 1024;

pub(crate) struct Door {
    /// The streams, and why no more will come.
    queue: Mutex<(VecDeque<Stream>, Option<Error>)>,
    tasks: Tasks,
    birth: Birth,
    shared: Option<Arc<dyn SharedWorker>>,
    /// What a wait here is for, once the worker has said.
    purpose: OnceLock<(Option<Peer>, String)>,
}

impl Door {
    pub fn new(birth: Birth, shared: Option<Arc<dyn SharedWorker>>) -> Arc<Self> {
        Arc::new(Self {
            queue: Mutex::default(),
            tasks: Tasks::default(),
            birth,
            shared,
            purpose: OnceLock::new(),
        })
    }

    pub(super) fn describe(&self, peer: Option<Peer>, operation: String) {
        self.purpose.get_or_init(|| (peer, operation));
    }

    fn timed_out(&self) -> Result<Stream, Error> {
        let (peer, operation) = match self.purpose.get() {
            Some((peer, operation)) => (*peer, operation.as_str()),
            None => (None, "open of a stream, which its worker has not been driven to start"),
        };
        let text = format!("the timeout passed for the {operation}");
        Err(match peer {
            Some(peer) => error::about(peer, ErrorKind::TimedOut, text),
            None => error::new(ErrorKind::TimedOut, text),
        })
    }

    pub(super) fn is_closed(&self) -> bool {
        lock(&self.queue).1.is_some()
    }

    pub(super) fn is_full(&self) -> bool {
        lock(&self.queue).0.len() >= BACKLOG
    }

    /// If the door has closed meanwhile, the stream is reset.
    pub(super) fn admit(&self, stream: Stream) {
        let mut queue = lock(&self.queue);
        if queue.1.is_none() {
            queue.0.push_back(stream);
            drop(queue);
        } else {
            drop(queue);
            _ = stream.abort();
        }
        self.tasks.wake();
    }

    pub fn close(&self, error: Error) {
        if !self.birth.is_inherited() {
            lock(&self.queue).1.get_or_insert(error);
            self.tasks.wake();
        }
    }

    fn take(&self) -> Option<Result<Stream, Error>> {
        if let Err(error) = self.birth.check() {
            return Some(Err(error));
        }
        let (streams, error) = &mut *lock(&self.queue);
        let stream = streams.pop_front();
        stream.iter().for_each(|it| it.ends().has_more_to_write.store(false, Relaxed));
        stream.map(Ok).or_else(|| error.clone().map(Err))
    }

    fn is_ready(&self) -> bool {
        self.birth.is_inherited() || {
            let (streams, error) = &*lock(&self.queue);
            !streams.is_empty() || error.is_some()
        }
    }

    fn poll(&self, context: &task::Context<'_>) -> Poll<Result<Stream, Error>> {
        let taken = self.take().or_else(|| {
            self.tasks.add(context.waker());
            self.take()
        });
        taken.map_or(Poll::Pending, Poll::Ready)
    }
}

/// Accepts the streams that peers open to one of a worker's ports.
///
/// Up to 1,024 may wait to be accepted, and more are refused. Dropping it frees the port, and resets
/// those that wait.
pub struct Listener {
    pub(super) door: Arc<Door>,
    pub(super) port: u16,
}

impl Listener {
    /// The port that it is bound to.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// The next stream. It fails once the worker or the listener has been dropped.
    pub fn accept(&self) -> NewStream {
        NewStream::at(self.door.clone())
    }

    /// The same if one has come. If not, the task is woken when one may have.
    pub fn poll_accept(&self, context: &mut task::Context<'_>) -> Poll<Result<Stream, Error>> {
        self.door.poll(context)
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.door.close(error::new(ErrorKind::Closed, "the listener was dropped"));
        while let Some(Ok(stream)) = self.door.take() {
            _ = stream.abort();
        }
    }
}

impl fmt::Debug for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Listener(port {})", self.port)
    }
}

/// A stream that is being opened or accepted. Await it on any executor, or wait for it.
///
/// It is safe to drop at any moment. A dropped accept takes no stream, and a dropped open is closed.
#[must_use = "a stream that nobody waits for is closed, or left to the next accept"]
pub struct NewStream(Arc<Door>);

impl NewStream {
    pub(crate) fn at(door: Arc<Door>) -> Self {
        Self(door)
    }

    /// Blocks the calling thread. Something else must drive the worker.
    pub fn wait(mut self) -> Result<Stream, Error> {
        self.wait_timeout(Duration::MAX)
    }

    /// The same, and fails with [`TimedOut`](ErrorKind::TimedOut) after `timeout`. It can then be
    /// waited for again.
    pub fn wait_timeout(&mut self, timeout: Duration) -> Result<Stream, Error> {
        let give_up = Instant::now().checked_add(timeout);
        if let Some(worker) = &self.0.shared {
            let never = Spin::new(Some(Duration::ZERO));
            worker.poll_as_thread(&never, Some(timeout), &|| self.0.is_ready());
            worker.watch(give_up, &|waker| {
                waker.inspect(|waker| self.0.tasks.add(waker));
                self.0.is_ready()
            });
        }
        block_on(give_up, |context| self.0.poll(context)).unwrap_or_else(|| self.0.timed_out())
    }

    /// Drives the stream's own worker until it comes, or `timeout` passes.
    pub fn wait_on(
        &mut self,
        worker: &mut Worker,
        timeout: Option<Duration>,
    ) -> Result<Stream, Error> {
        let mut taken = self.0.take();
        worker.wait_until(timeout, |_| {
            taken = taken.take().or_else(|| self.0.take());
            taken.is_some()
        });
        taken.unwrap_or_else(|| self.0.timed_out())
    }
}

impl Future for NewStream {
    type Output = Result<Stream, Error>;

    fn poll(self: Pin<&mut Self>, context: &mut task::Context<'_>) -> Poll<Self::Output> {
        if let Some(worker) = &self.0.shared {
            worker.lead_as_task(context, &|| self.0.is_ready());
        }
        self.0.poll(context)
    }
}

impl fmt::Debug for NewStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NewStream").finish_non_exhaustive()
    }
}
