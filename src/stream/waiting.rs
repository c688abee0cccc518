//! The ways to wait for a stream: as a thread, as a task, or by driving its worker.

use std::io::{self, IoSlice, IoSliceMut};
use std::iter;
use std::marker::PhantomData;
use std::sync::Mutex;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::task::{self, Poll};
use std::time::{Duration, Instant};

use selvedge_core::error;
use selvedge_core::memory::Span;
use selvedge_core::pipe::Bell;
use selvedge_transports::Neighbour;
use selvedge_transports::fork::lock;
use selvedge_transports::stream_memory::{sleep_on, wake_sleepers};

use super::ends::Ends;
use crate::parking::Tasks;
use crate::worker::spin::Spin;
use crate::{Error, ErrorKind, Worker};

/// Those on this side who wait for one direction.
pub(super) struct Waiters {
    pub tasks: Tasks,
    /// Threads that sleep on the bell. The bell says so too, but a peer can change that.
    sleepers: AtomicU32,
    patience: Mutex<(Spin, Option<Duration>)>,
}

impl Waiters {
    pub fn new(spin: Option<Duration>) -> Self {
        let (tasks, sleepers) = Default::default();
        Self { tasks, sleepers, patience: Mutex::new((Spin::new(spin), None)) }
    }

    /// Wakes those who listen to the bell, and says whether the worker was among them.
    pub fn ring(&self, bell: &Bell, is_worth_it: impl FnOnce() -> bool) -> bool {
        let waiters = bell.ring(is_worth_it);
        if waiters & Bell::THREAD != 0 {
            wake_sleepers(bell);
        }
        if waiters & Bell::WORKER != 0 {
            self.tasks.wake();
        }
        waiters & Bell::WORKER != 0
    }

    /// Look at the pipe again afterwards.
    pub fn wake_at_ring(&self, bell: &Bell, waker: &task::Waker) {
        self.tasks.add(waker);
        bell.listen(Bell::WORKER);
    }

    pub fn wake_all(&self, bell: &Bell) {
        bell.listen(Bell::THREAD | Bell::WORKER);
        bell.ring(|| true);
        if self.sleepers.load(SeqCst) > 0 {
            wake_sleepers(bell);
        }
        self.tasks.wake();
    }

    fn sleep(&self, bell: &Bell, timeout: Option<Duration>, is_ready: impl Fn() -> bool) {
        // Either `wake_all` sees the count, or the look after the bell's fence sees its news.
        self.sleepers.fetch_add(1, SeqCst);
        let word = bell.listen(Bell::THREAD);
        if !is_ready() {
            sleep_on(bell, word, timeout);
        }
        self.sleepers.fetch_sub(1, Relaxed);
    }
}

/// Something to do to a stream, that may have to wait.
pub(super) trait Attempt {
    /// For errors, before "the stream".
    const VERB: &'static str;

    /// `None` if it has to wait.
    fn make(&mut self, ends: &Ends) -> Option<Result<usize, Error>>;
    /// Whether `make` is worth another try. It takes no lock and writes nothing.
    fn is_ready(ends: &Ends) -> bool;
    fn place(ends: &Ends) -> (&Waiters, &Bell) {
        (&ends.writing, ends.outgoing.writers_bell())
    }
    /// The program is told that it did not happen.
    fn give_up(&self, _: &Ends) {}
}

/// Invariant: the span is borrowed exclusively for `'a`.
pub(super) struct Read<'a>(Span, PhantomData<&'a mut [u8]>);
pub(super) struct ReadVectored<'a, 'b>(pub &'a mut [IoSliceMut<'b>]);
pub(super) struct Write<'a>(pub &'a [IoSlice<'a>]);
pub(super) struct Flush;

impl<'a> Read<'a> {
    #[inline]
    pub fn into(buffer: &'a mut [u8]) -> Self {
        Self(Span::new(buffer.as_mut_ptr(), buffer.len()), PhantomData)
    }

    #[cfg(feature = "tokio")]
    pub fn into_unfilled(buffer: &'a mut [std::mem::MaybeUninit<u8>]) -> Self {
        Self(Span::new(buffer.as_mut_ptr().cast(), buffer.len()), PhantomData)
    }
}

impl Attempt for Read<'_> {
    const VERB: &'static str = "read from";

    #[inline]
    fn make(&mut self, ends: &Ends) -> Option<Result<usize, Error>> {
        // SAFETY: the type's invariant.
        unsafe { ends.try_read(iter::once(self.0)) }
    }

    #[inline]
    fn is_ready(ends: &Ends) -> bool {
        ends.is_readable()
    }

    fn place(ends: &Ends) -> (&Waiters, &Bell) {
        (&ends.reading, ends.incoming.readers_bell())
    }
}

impl Attempt for ReadVectored<'_, '_> {
    const VERB: &'static str = "read from";

    fn make(&mut self, ends: &Ends) -> Option<Result<usize, Error>> {
        let buffers = self.0.iter_mut().map(|buffer| Span::new(buffer.as_mut_ptr(), buffer.len()));
        // SAFETY: they are borrowed exclusively.
        unsafe { ends.try_read(buffers) }
    }

    fn is_ready(ends: &Ends) -> bool {
        Read::is_ready(ends)
    }

    fn place(ends: &Ends) -> (&Waiters, &Bell) {
        Read::place(ends)
    }
}

impl Attempt for Write<'_> {
    const VERB: &'static str = "write to";

    #[inline]
    fn make(&mut self, ends: &Ends) -> Option<Result<usize, Error>> {
        ends.try_write(self.0)
    }

    #[inline]
    fn is_ready(ends: &Ends) -> bool {
        ends.is_writable()
    }

    fn give_up(&self, ends: &Ends) {
        ends.has_more_to_write.store(false, Relaxed);
    }
}

impl Attempt for Flush {
    const VERB: &'static str = "flush of";

    fn make(&mut self, ends: &Ends) -> Option<Result<usize, Error>> {
        // The other way round, a reader that took the last bytes and left in between would fail it.
        let is_cut_off = ends.is_cut_off();
        if ends.is_flushed() { Some(Ok(0)) } else { is_cut_off.then(|| Err(ends.broken())) }
    }

    fn is_ready(ends: &Ends) -> bool {
        ends.is_flushed() || ends.is_cut_off()
    }
}

#[cold]
fn timed_out(ends: &Ends, verb: &str) -> io::Error {
    let Ends { peer, peer_name, port, .. } = ends;
    let text =
        format!("the timeout passed for the {verb} the stream with {peer_name}, port {port}");
    error::about(*peer, ErrorKind::TimedOut, text).into()
}

impl Ends {
    pub fn set_timeout(&self, waiters: &Waiters, timeout: Option<Duration>) {
        if !self.birth.is_inherited() {
            lock(&waiters.patience).1 = timeout;
        }
    }

    pub fn poll<A: Attempt>(
        &self,
        context: &task::Context<'_>,
        mut attempt: A,
    ) -> Poll<io::Result<usize>> {
        self.birth.check()?;
        let result = attempt.make(self).or_else(|| {
            self.summons.shared.get()?.lead_as_task(context, &|| A::is_ready(self));
            A::is_ready(self).then(|| attempt.make(self))?
        });
        let result = result.or_else(|| {
            let (waiters, bell) = A::place(self);
            waiters.wake_at_ring(bell, context.waker());
            attempt.make(self)
        });
        result.map_or(Poll::Pending, |result| Poll::Ready(Ok(result?)))
    }

    /// Blocks as the stream's settings say. With a worker, it drives that instead of sleeping.
    #[inline]
    pub fn block<A: Attempt>(
        &self,
        worker: Option<&mut Worker>,
        mut attempt: A,
    ) -> io::Result<usize> {
        self.birth.check()?;
        match attempt.make(self) {
            Some(result) => Ok(result?),
            None if self.is_nonblocking.load(Relaxed) => {
                A::place(self).1.listen(Bell::WORKER);
                let result = attempt.make(self).ok_or(io::ErrorKind::WouldBlock);
                Ok(result.inspect_err(|_| attempt.give_up(self))??)
            }
            None => {
                let timeout = lock(&A::place(self).0.patience).1;
                let result = self.wait_to(worker, attempt, timeout);
                Ok(result.ok_or_else(|| timed_out(self, A::VERB))??)
            }
        }
    }

    /// `None` if the timeout passes.
    pub fn wait_to<A: Attempt>(
        &self,
        mut worker: Option<&mut Worker>,
        mut attempt: A,
        timeout: Option<Duration>,
    ) -> Option<Result<usize, Error>> {
        let (waiters, bell) = A::place(self);
        let spin = lock(&waiters.patience).0;
        let give_up = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        let left = || give_up.map(|when| when.saturating_duration_since(Instant::now()));
        let is_ready = || A::is_ready(self);
        let needs_worker = !self.is_mapped && worker.is_none();
        let shared = self.summons.shared.get().filter(|_| needs_worker);
        let poll = || match shared {
            Some(worker) => worker.poll_as_thread(&spin, left(), &is_ready),
            None => {
                let neighbour = needs_worker.then(|| Neighbour::of(&self.summons.waker)).flatten();
                spin.poll_until(left(), neighbour.is_some(), is_ready)
            }
        };
        loop {
            if let Some(worker) = &mut worker {
                let asks_worker = || {
                    bell.listen(Bell::WORKER);
                    is_ready()
                };
                worker.wait_until(left(), |_| is_ready() || asks_worker());
                if let Err(error) = worker.birth.check() {
                    return Some(Err(error));
                }
            } else if !poll() {
                lock(&waiters.patience).0.slept();
                if let Some(worker) = shared.filter(|_| timeout != Some(Duration::ZERO)) {
                    worker.watch(give_up, &|waker| {
                        waker.inspect(|waker| waiters.wake_at_ring(bell, waker));
                        is_ready()
                    });
                }
                if !is_ready() {
                    waiters.sleep(bell, left(), is_ready);
                }
            } else if spin.is_reduced() {
                lock(&waiters.patience).0.paid();
            }
            if let Some(result) = attempt.make(self) {
                return Some(result);
            }
            if left() == Some(Duration::ZERO) {
                attempt.give_up(self);
                return None;
            }
        }
    }
}
