//! The engine behind a worker, and its handle for a peer. Whatever was made from that worker
//! keeps the engine running.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use pyo3::prelude::*;
use selvedge::{Address, Context, Engine, Error, ErrorKind, Handle, Operation, Outcome};

use crate::error;
use crate::memory::release_returned;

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
        answer.map_err(|cause| self.exception(py, &cause))
    }

    /// For an error that this worker has had a part in.
    #[cold]
    pub fn exception(self: &Arc<Self>, py: Python<'_>, error: &Error) -> PyErr {
        let text = match error.kind() {
            // The library would speak of an engine.
            ErrorKind::Closed if self.is_closed() => "the worker has been closed".into(),
            _ => error.to_string(),
        };
        let described = error::instance_for(py, error, text).and_then(|exception| {
            exception.setattr("peer", error.peer().map(|id| Peer::new(self, id)))?;
            let outcome = match error.outcome() {
                Outcome::Done => "done",
                Outcome::NotDone => "not done",
                _ => "unknown",
            };
            exception.setattr("outcome", outcome)?;
            if let Some(status) = error.status() {
                exception.setattr("size", status.len)?;
            }
            Ok(exception)
        });
        described.map_or_else(|it| it, PyErr::from_value)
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

/// Another worker, as this one knows it. The link is made on first use.
#[pyclass(frozen, eq, hash, module = "selvedge")]
pub struct Peer {
    pub host: Arc<Host>,
    pub id: selvedge::Peer,
}

impl Peer {
    pub fn new(host: &Arc<Host>, id: selvedge::Peer) -> Self {
        Self { host: host.clone(), id }
    }

    pub fn source(&self) -> Option<selvedge::Peer> {
        Some(self.id)
    }
}

impl PartialEq for Peer {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.host, &other.host) && self.id == other.id
    }
}

impl std::hash::Hash for Peer {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.id.hash(state);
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
