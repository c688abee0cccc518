//! Work that Python holds: a coroutine for `asyncio`, with a future's calls for threads.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::task;
use std::time::{Duration, Instant};

use pyo3::exceptions::{PyBaseException, PyStopIteration};
use pyo3::prelude::*;
use pyo3::sync::{MutexExt, PyOnceLock};
use pyo3::types::{PyGenericAlias, PyType};
use pyo3::{PyTraverseError, PyVisit, intern};
use selvedge::ErrorKind;

use super::bell::{Bell, Ticket};
use super::{SLICE, Work, deadline};
use crate::host::detached;
use crate::memory::release_returned;
use crate::{Object, error};

/// An operation that is under way. Await it, or call `wait`.
///
/// It starts when the `_async` method is called, except that a stream's bytes move only while
/// something waits for the operation. If that method's `timeout` passes, it raises `TimedOut`.
///
/// Cancelling the task that awaits it cancels the operation and frees its buffers. A receive then
/// puts back any message that it had got.
///
/// If the object is dropped, a send, put, atomic, flush, close or collective continues, and any
/// other operation is cancelled.
#[pyclass(frozen, module = "selvedge")]
pub struct Operation {
    state: Mutex<State>,
    /// Asks a thread that waits, and so has the state, to cancel.
    is_cancelled: AtomicBool,
}

struct State {
    stage: Stage,
    task: Option<Task>,
}

enum Stage {
    Running(Box<dyn Work>),
    Returned(Py<PyAny>),
    Raised(Py<PyBaseException>),
}

impl Stage {
    fn ended(py: Python<'_>, result: Object) -> Self {
        result.map_or_else(|error| Self::Raised(error.into_value(py)), Self::Returned)
    }
}

/// The task that awaits the operation.
struct Task {
    bell: Py<Bell>,
    ticket: Ticket,
}

impl State {
    /// Makes an attempt without the interpreter's lock, and gives the result if there is one.
    fn attempt(
        &mut self,
        py: Python<'_>,
        attempt: impl FnOnce(&mut dyn Work) -> bool + Send,
    ) -> Option<Object> {
        if let Stage::Running(work) = &mut self.stage
            && (work.has_ended() || py.detach(|| attempt(work.as_mut())))
        {
            self.stage = Stage::ended(py, work.finish(py));
        }
        match &self.stage {
            Stage::Running(_) => None,
            Stage::Returned(value) => Some(Ok(value.clone_ref(py))),
            Stage::Raised(error) => Some(Err(PyErr::from_value(error.bind(py).clone().into_any()))),
        }
    }

    /// The same for anything but the awaiting task, whose waker the attempt may displace.
    fn intervene(
        &mut self,
        py: Python<'_>,
        attempt: impl FnOnce(&mut dyn Work) -> bool + Send,
    ) -> Option<Object> {
        let result = self.attempt(py, attempt);
        self.task.iter().for_each(|task| task.ticket.waker.wake_by_ref());
        result
    }

    fn abandon(&mut self, py: Python<'_>) {
        // Asking whether it has ended would take a message that has to be put back.
        if let Stage::Running(work) = &mut self.stage {
            py.detach(|| work.abandon());
            self.stage = Stage::ended(py, work.finish(py));
        }
        // The loop forgets a ticket when it rings.
        self.task.take().into_iter().for_each(|task| task.ticket.waker.wake());
    }

    /// Gives the result, or else the `asyncio` future that the task is to sleep on.
    fn step(&mut self, py: Python<'_>) -> PyResult<Result<Object, Py<PyAny>>> {
        static CURRENT: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let mut sleep = None;
        if let Stage::Running(work) = &mut self.stage
            && !work.has_ended()
        {
            let reactor = CURRENT.import(py, "selvedge._reactor", "current")?.call0()?;
            let bell = reactor.getattr(intern!(py, "bell"))?.cast_into::<Bell>()?;
            let task = self.task.take().filter(|task| task.bell.is(&bell));
            let task =
                task.unwrap_or_else(|| Task { ticket: bell.get().lend(), bell: bell.unbind() });
            let Ticket { waker, number } = &self.task.insert(task).ticket;
            if !py.detach(|| work.poll(&mut task::Context::from_waker(waker))) {
                let left = work.give_up().map(|it| it.saturating_duration_since(Instant::now()));
                let arguments = (number, left.as_ref().map(Duration::as_secs_f64));
                sleep = Some(reactor.call_method1(intern!(py, "suspend"), arguments)?);
            }
        }
        if let Some(sleep) = sleep {
            return Ok(Err(sleep.unbind()));
        }
        self.task.take().into_iter().for_each(|task| task.bell.get().take_back(task.ticket));
        Ok(Ok(self.attempt(py, |_| true).expect("it has ended")))
    }
}

fn cancel(work: &mut dyn Work) -> bool {
    work.cancel();
    true
}

impl Operation {
    pub fn new(py: Python<'_>, work: impl Work) -> Self {
        release_returned(py);
        Self::at(Stage::Running(Box::new(work)))
    }

    pub fn ended(result: Py<PyAny>) -> Self {
        Self::at(Stage::Returned(result))
    }

    fn at(stage: Stage) -> Self {
        Self {
            state: Mutex::new(State { stage, task: None }),
            is_cancelled: AtomicBool::new(false),
        }
    }

    fn state(&self, py: Python<'_>) -> MutexGuard<'_, State> {
        self.state.lock_py_attached(py).unwrap_or_else(PoisonError::into_inner)
    }
}

#[pymethods]
impl Operation {
    /// Blocks until the operation ends, and gives its result or raises its error.
    ///
    /// After a timeout here, or Ctrl-C, it goes on and can be waited for again.
    #[pyo3(signature = (timeout=None))]
    fn wait(&self, py: Python<'_>, timeout: Option<f64>) -> Object {
        let give_up = deadline(timeout)?;
        loop {
            let left = give_up.map_or(SLICE, |when| when.saturating_duration_since(Instant::now()));
            let is_cancelled = self.is_cancelled.load(Relaxed);
            let wait = |work: &mut dyn Work| {
                if is_cancelled { cancel(work) } else { work.wait(left.min(SLICE)) }
            };
            if let Some(result) = self.state(py).intervene(py, wait) {
                return result;
            }
            release_returned(py);
            py.check_signals()?;
            if left.is_zero() {
                let text = "the timeout of this wait passed; the operation goes on until cancelled";
                return Err(error::new(ErrorKind::TimedOut, text));
            }
        }
    }

    /// Whether `wait` would return at once.
    fn done(&self, py: Python<'_>) -> bool {
        // A thread that waits has the state, and lets go of it as soon as the operation ends.
        let Ok(mut state) = self.state.try_lock() else { return false };
        state.intervene(py, |work| work.wait(Duration::ZERO)).is_some()
    }

    /// Ends the operation now, and frees its buffers. `wait` then raises `Cancelled`, unless the
    /// operation had ended first.
    fn cancel(&self, py: Python<'_>) {
        self.is_cancelled.store(true, Relaxed);
        self.state(py).intervene(py, cancel);
    }

    fn __await__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __next__(&self, py: Python<'_>) -> Object {
        self.state(py).step(py)?.map_or_else(Ok, |result| Err(PyStopIteration::new_err((result?,))))
    }

    #[pyo3(signature = (_value, /))]
    fn send(&self, py: Python<'_>, _value: &Bound<'_, PyAny>) -> Object {
        self.__next__(py)
    }

    #[pyo3(signature = (error, value=None, _traceback=None, /))]
    fn throw(
        &self,
        error: Bound<'_, PyAny>,
        value: Option<Bound<'_, PyAny>>,
        _traceback: Option<Bound<'_, PyAny>>,
    ) -> Object {
        self.close(error.py());
        let value = value.filter(|value| value.is_instance_of::<PyBaseException>());
        Err(PyErr::from_value(value.unwrap_or(error)))
    }

    fn close(&self, py: Python<'_>) {
        self.state(py).abandon(py);
    }

    /// An error's traceback holds the frames that hold its operation. Exceptions can break that cycle.
    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        match self.state.try_lock().as_deref() {
            Ok(State { stage: Stage::Raised(error), .. }) => visit.call(error),
            _ => Ok(()),
        }
    }

    #[classmethod]
    #[pyo3(signature = (item, /))]
    fn __class_getitem__<'py>(
        class: &Bound<'py, PyType>,
        item: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyGenericAlias>> {
        PyGenericAlias::new(class.py(), class, item)
    }
}

impl Drop for Operation {
    fn drop(&mut self) {
        let state = self.state.get_mut().unwrap_or_else(PoisonError::into_inner);
        if let Stage::Running(work) = &mut state.stage {
            detached(|| work.let_go());
            Python::try_attach(|py| {
                state.stage = Stage::Returned(py.None());
                release_returned(py);
            });
        }
    }
}
