//! The engine behind a worker. Whatever was made from that worker keeps it running.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use pyo3::prelude::*;
use selvedge::{Address, Context, Engine, Error, Handle, Operation};

use crate::error;
use crate::memory::release_returned;
use crate::peer::Peer;

/// Only the holder of the interpreter's lock takes this one, so no fork finds it held.
static HOSTS: Mutex<Vec<Weak<Host>>> = Mutex::new(Vec::new());

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Does what may block from a destructor, which can run with the interpreter's lock or without.
pub fn detached(work: impl FnOnce() + Send) {
    let mut work = Some(work);
    Python::try_attach(|py| py.detach(|| work.take().map(|work| work())));
    work.into_iter().for_each(|work| work());
}

pub struct Host {
    pub context: Context,
    pub handle: Handle,
    engine: Mutex<Option<Engine>>,
    is_closed: AtomicBool,
    process: u32,
}

impl Host {
    pub fn start(py: Python<'_>, builder: selvedge::Builder) -> PyResult<Arc<Self>> {
        let started = py.detach(|| {
            let context = builder.build()?;
            Ok((Engine::new(&context)?, context))
        });
        let (engine, context) = started.map_err(error::plain)?;
        let host = Arc::new(Self {
            context,
            handle: engine.handle(),
            engine: Mutex::new(Some(engine)),
            is_closed: AtomicBool::new(false),
            process: std::process::id(),
        });
        let mut hosts = lock(&HOSTS);
        hosts.retain(|host| host.strong_count() > 0);
        hosts.push(Arc::downgrade(&host));
        Ok(host)
    }

    /// Whether this process is a forked child, which has the memory but not the thread.
    pub fn is_inherited(&self) -> bool {
        self.process != std::process::id()
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed.load(Relaxed)
    }

    /// Blocks until the links are closed, even if another thread began that.
    pub fn close(&self) -> Result<(), Error> {
        self.is_closed.store(true, Relaxed);
        if self.is_inherited() {
            Ok(())
        } else {
            lock(&self.engine).take().map_or(Ok(()), Engine::finish)
        }
    }

    /// Waits for an answer that needs only this worker, and so comes soon.
    pub fn answer<T: Send>(
        self: &Arc<Self>,
        py: Python<'_>,
        question: Operation<Result<T, Error>>,
    ) -> PyResult<T> {
        let answer = py.detach(|| question.wait());
        release_returned(py);
        answer.map_err(|cause| error::of(py, self, &cause))
    }

    pub fn peer(self: &Arc<Self>, py: Python<'_>, address: &Address) -> PyResult<Peer> {
        Ok(Peer::new(self, self.answer(py, self.handle.peer(address))?))
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        detached(|| _ = self.close());
    }
}

fn all() -> Vec<Arc<Host>> {
    lock(&HOSTS).iter().filter_map(Weak::upgrade).collect()
}

/// Closes every worker, for a process that is about to end without shutting its interpreter down.
#[pyfunction]
pub fn _close_workers(py: Python<'_>) {
    let hosts = all();
    py.detach(|| hosts.iter().for_each(|host| _ = host.close()));
}

/// Has what was sent delivered at exit. It comes after Python's own exit handlers, which may still send.
pub fn close_at_exit() {
    extern "C" fn close() {
        all().iter().for_each(|host| _ = host.close());
    }
    // SAFETY: the function uses nothing of the interpreter, and the module is never unloaded.
    unsafe { pyo3::ffi::Py_AtExit(Some(close)) };
}
