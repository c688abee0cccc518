//! The ways to wait for a stream: as a thread, as a task, or by driving its worker.

use std::io;
use std::sync::Mutex;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::task::{self, Poll};
use std::time::{Duration, Instant};

use selvedge_core::error;
use selvedge_core::pipe::Bell;
use selvedge_transports::Neighbour;
use selvedge_transports::fork::lock;
use selvedge_transports::stream_memory::{sleep_on, wake_sleepers};

use super::attempt::Attempt;
use super::ends::Ends;
use crate::parking::Tasks;
use crate::polling::spin::Spin;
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
                if let Some(worker) = shared {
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
