//! Workers on progress threads of the library's own.

mod callers;
mod cell;
mod collectives;
mod dispatcher;
mod driver;
mod handle;
mod lead;
mod mailbox;
mod metrics;
mod one_sided;
mod operation;
mod shared;
mod turns;

use std::io;
use std::os::unix::thread::{JoinHandleExt, RawPthread};
use std::sync::mpsc;
use std::thread::JoinHandle;

pub use driver::Driver;
pub use handle::Handle;
pub use operation::Operation;
use selvedge_core::error;
use selvedge_transports::{explain, signals};

use crate::watch::SleepSet;
use crate::{Context, Error, ErrorKind, Placement};

const MAX_THREADS: usize = 1024;

/// Workers that run on pinned progress threads, so that transfers go on while the program
/// computes. Any thread uses them through a [`Handle`].
///
/// ```
/// use selvedge::{Context, Engine, Envelope, Selector};
///
/// let engine = Engine::with_threads(&Context::new()?, 2)?;
/// let [one, other] = engine.handles() else { unreachable!() };
/// let peer = one.peer(other.address()).wait()?;
///
/// let receive = other.receive_vec(Selector::tag(7));
/// one.send(Envelope::new(peer, 7), vec![1; 1 << 20]).wait().result?;
/// // In async code, this is `receive.await`.
/// assert_eq!(receive.wait().buffer.len(), 1 << 20);
/// # Ok::<(), selvedge::Error>(())
/// ```
///
/// The threads block asynchronous signals, so the program's own threads get them all.
///
/// Dropping the engine drops its workers, with their bounded wait, and joins the threads.
/// Operations that are left, or started later, end with [`ErrorKind::Closed`], unless their peer
/// had closed or failed by then.
#[derive(Debug)]
pub struct Engine {
    handles: Vec<Handle>,
    placements: Vec<Placement>,
    threads: Vec<JoinHandle<Result<(), Error>>>,
}

impl Engine {
    /// Starts one progress thread.
    pub fn new(context: &Context) -> Result<Self, Error> {
        Self::with_threads(context, 1)
    }

    /// Starts `count` progress threads, each with a worker and an address of its own.
    pub fn with_threads(context: &Context, count: usize) -> Result<Self, Error> {
        if !(1..=MAX_THREADS).contains(&count) {
            let text = format!("an engine has 1 to {MAX_THREADS} threads, not {count}");
            return Err(error::new(ErrorKind::InvalidInput, text));
        }
        let mut engine = Self { handles: Vec::new(), placements: Vec::new(), threads: Vec::new() };
        for index in 0..count {
            engine.start_thread(context.clone(), index)?;
        }
        Ok(engine)
    }

    fn start_thread(&mut self, context: Context, index: usize) -> Result<(), Error> {
        let failed = |cause: io::Error| {
            let os_error = cause.raw_os_error();
            error::system(os_error, format!("cannot start a progress thread: {}", explain(cause)))
        };
        let (report, started) = mpsc::sync_channel(1);
        let body = move || {
            // The worker is made here, after pinning, so that its memory is local.
            let made = context.pin_thread().and_then(|placement| {
                let worker = context.worker_on(placement.numa_node())?;
                let sleep_set = SleepSet::new(worker.network.descriptor()).map_err(failed)?;
                Ok((Driver::on(worker, Some(&sleep_set)), sleep_set, placement))
            });
            match made {
                Ok((driver, sleep_set, placement)) => {
                    _ = report.send(Ok((driver.handle(), placement)));
                    driver.run_thread(&sleep_set)
                }
                Err(error) => {
                    _ = report.send(Err(error));
                    Ok(())
                }
            }
        };
        let builder = std::thread::Builder::new().name(format!("selvedge-{index}"));
        self.threads.push(signals::deaf(|| builder.spawn(body)).map_err(failed)?);
        let (handle, placement) =
            started.recv().map_err(|cause| failed(io::Error::other(cause)))??;
        self.handles.push(handle);
        self.placements.push(placement);
        Ok(())
    }

    /// A handle for the first worker.
    pub fn handle(&self) -> Handle {
        self.handles[0].clone()
    }

    /// One handle for each worker.
    pub fn handles(&self) -> &[Handle] {
        &self.handles
    }

    /// Where each worker's thread runs, and why.
    pub fn placements(&self) -> &[Placement] {
        &self.placements
    }

    /// Drops the engine, and says what [`Worker::finish`](crate::Worker::finish) does of the first
    /// of its workers that fails.
    pub fn finish(mut self) -> Result<(), Error> {
        self.stop()
    }

    fn stop(&mut self) -> Result<(), Error> {
        if self.handles.first().is_some_and(|handle| handle.0.mailbox.birth.is_inherited()) {
            // A forked child has none of the threads.
            std::mem::forget(std::mem::take(&mut self.threads));
            return Ok(());
        }
        self.handles.iter().for_each(|handle| handle.0.ask_to_stop());
        let mut result = Ok(());
        for (at, thread) in self.threads.drain(..).enumerate() {
            // SAFETY: it only gives a number. Unlike `thread::current`, it works in any destructor.
            let is_this = thread.as_pthread_t() == unsafe { libc::pthread_self() } as RawPthread;
            // A future's waker may drop the engine on whichever thread is driving a worker.
            if !is_this && !self.handles.get(at).is_some_and(|it| it.0.is_visited_by_this_thread())
            {
                let panicked = |_| Err(error::new(ErrorKind::System, "a progress thread panicked"));
                result = result.and(thread.join().unwrap_or_else(panicked));
            }
        }
        result
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        _ = self.stop();
    }
}
