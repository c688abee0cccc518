//! A process's end of the network.

use std::collections::BTreeMap;
use std::sync::Arc;

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyList, PyTuple};
use selvedge::Context;

use crate::host::{Host, Peer};
use crate::job::Job;
use crate::region::Region;
use crate::service::{Served, Service};
use crate::stream::Listener;
use crate::wait::{Awaited, Operation, Transfer, Work, block, deadline, on_thread, twins};
use crate::{Object, error};

/// One end of the network, with a progress thread of its own. Any thread or event loop can use it.
///
/// The keywords are the `SELVEDGE_*` settings without their prefix, and override the environment.
/// For example: `Worker(transports="tcp", key=secret)`. The progress thread is pinned only if `pin`
/// asks for that.
#[pyclass(frozen, weakref, module = "selvedge")]
pub struct Worker {
    pub host: Arc<Host>,
    served: Served,
}

/// A setting's value, as its variable would have it.
fn as_text(name: &str, value: &Bound<'_, PyAny>) -> PyResult<String> {
    if value.is_instance_of::<PyList>() || value.is_instance_of::<PyTuple>() {
        let items = value.try_iter()?.map(|item| as_text(name, &item?));
        return Ok(items.collect::<PyResult<Vec<_>>>()?.join(","));
    }
    match value.cast::<PyBytes>() {
        Ok(bytes) => String::from_utf8(bytes.as_bytes().to_vec()).map_err(|_| {
            let text = format!("`{name}` is not text; give a str, such as those bytes' hex()");
            error::new(selvedge::ErrorKind::InvalidSetting, text)
        }),
        Err(_) => value.str()?.extract(),
    }
}

impl Worker {
    pub fn source(&self) -> Option<selvedge::Peer> {
        None
    }

    /// After an exception, what a close may have lost would only hide that exception.
    fn closing(&self, reports: bool) -> PyResult<impl Work> {
        let (host, closer) = (self.host.clone(), self.host.clone());
        let closed = on_thread(move |_| closer.close())?;
        Ok(Awaited::new("the close", None, closed, move |py, result| match result {
            Err(cause) if reports && !host.is_inherited() => Err(error::plain(cause)),
            _ => Ok(py.None()),
        }))
    }
}

#[pymethods]
impl Worker {
    #[new]
    #[pyo3(signature = (**settings))]
    fn new(py: Python<'_>, settings: Option<&Bound<'_, PyDict>>) -> PyResult<Self> {
        // A Python program seldom has a core to spare for a progress thread.
        let mut builder = Context::builder().set("pin", "off").set("log", "warn");
        for (name, value) in settings.into_iter().flatten().filter(|(_, value)| !value.is_none()) {
            let name: String = name.extract()?;
            builder = builder.force(&name, as_text(&name, &value)?);
        }
        py.import("selvedge._exit")?.call_method0("close_workers_when_child_ends")?;
        Ok(Self { host: Host::start(py, builder)?, served: Served::default() })
    }

    /// Names this worker, and holds the secret that lets a peer in.
    #[getter]
    fn address(&self) -> String {
        self.host.handle.address().to_text()
    }

    /// Every setting's value, by its variable's name. Secrets are hidden.
    #[getter]
    fn settings(&self) -> BTreeMap<&str, &str> {
        self.host.context.settings().iter().map(|it| (it.name, it.value.as_str())).collect()
    }

    #[getter]
    fn closed(&self) -> bool {
        self.host.is_closed()
    }

    /// The worker that has this address.
    fn peer(&self, py: Python<'_>, address: &str) -> PyResult<Peer> {
        self.host.peer(py, &address.parse().map_err(error::plain)?)
    }

    /// Frees every port that `listen` took. Links stay.
    fn stop_listening(&self, py: Python<'_>) -> PyResult<()> {
        self.host.answer(py, self.host.handle.stop_listening())
    }

    /// Takes the calls that peers make with this `id`, from 0 to 65,535.
    fn serve(&self, py: Python<'_>, id: u16) -> PyResult<Service> {
        Service::start(py, &self.host, &self.served, id)
    }

    /// Takes the streams that peers open to a port. Ports are this worker's own, and not TCP's.
    #[pyo3(signature = (port=0))]
    fn bind(&self, py: Python<'_>, port: u16) -> PyResult<Listener> {
        Ok(Listener::new(&self.host, self.host.answer(py, self.host.handle.bind(port))?))
    }

    /// Makes a region of zeroed bytes, which peers on this host map.
    #[pyo3(signature = (size, rights="rwa"))]
    fn allocate_region(&self, py: Python<'_>, size: usize, rights: &str) -> PyResult<Region> {
        Region::allocate(py, &self.host, size, rights)
    }

    /// Makes a region of a buffer, and keeps that alive until the region is revoked.
    #[pyo3(signature = (buffer, rights="rwa"))]
    fn register_region(&self, buffer: &Bound<'_, PyAny>, rights: &str) -> PyResult<Region> {
        Region::register(&self.host, buffer, rights)
    }

    /// The counts of traffic and errors, in Prometheus's text format.
    fn metrics_to_prometheus(&self, py: Python<'_>) -> PyResult<String> {
        Ok(self.host.answer(py, self.host.handle.metrics())?.to_prometheus())
    }

    /// Says what is under way, and what each thing waits for.
    fn snapshot(&self, py: Python<'_>) -> PyResult<String> {
        Ok(self.host.answer(py, self.host.handle.snapshot())?.to_string())
    }

    /// Delivers what was sent, ends every link and stops the thread. It raises if anything may have
    /// been lost.
    fn close(&self, py: Python<'_>) -> Object {
        block(py, self.closing(true)?)
    }

    /// The same, with an `Operation` to await. The close goes on if that is cancelled.
    fn close_async(&self, py: Python<'_>) -> PyResult<Operation> {
        Ok(Operation::new(py, self.closing(true)?))
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (kind, _error, _traceback, /))]
    fn __exit__(
        &self,
        kind: &Bound<'_, PyAny>,
        _error: Py<PyAny>,
        _traceback: Py<PyAny>,
    ) -> Object {
        block(kind.py(), self.closing(kind.is_none())?)
    }

    fn __aenter__(this: Py<Self>) -> Operation {
        Operation::ended(this.into_any())
    }

    #[pyo3(signature = (kind, _error, _traceback, /))]
    fn __aexit__(
        &self,
        kind: &Bound<'_, PyAny>,
        _error: Py<PyAny>,
        _traceback: Py<PyAny>,
    ) -> PyResult<Operation> {
        Ok(Operation::new(kind.py(), self.closing(kind.is_none())?))
    }
}

twins!(
    impl Worker {
        /// Listens on `host:port`, and gives the host and the port that it got. Beyond loopback,
        /// both sides need the same `key`.
        #[twin(listen_async)]
        #[pyo3(signature = (host_port, *, timeout=None))]
        fn listen(&self, py: Python<'_>, host_port: &str, timeout: Option<f64>) -> PyResult<impl Work> {
            let (host, deadline) = (self.host.clone(), deadline(timeout)?);
            let bound = host.handle.listen(host_port);
            Ok(Awaited::new("the lookup of the name", deadline, bound, move |py, bound| {
                let bound = bound.map_err(|cause| host.exception(py, &cause))?;
                (bound.ip().to_string(), bound.port()).into_py_any(py)
            }))
        }

        /// Connects to the worker that listens on `host:port`.
        #[twin(dial_async)]
        #[pyo3(signature = (host_port, *, timeout=None))]
        fn dial(&self, py: Python<'_>, host_port: &str, timeout: Option<f64>) -> PyResult<impl Work> {
            let deadline = deadline(timeout)?;
            Ok(Transfer::bare(&self.host, self.host.handle.dial(host_port), deadline)
                .giving(|py, host, status, _| Peer::new(host, status.peer).into_py_any(py)))
        }

        /// Joins the job that started this process, once every rank has called. With no launcher,
        /// the process is a job of one.
        #[twin(join_async)]
        #[pyo3(signature = (*, timeout=None))]
        fn join(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<impl Work> {
            Job::join(&self.host, deadline(timeout)?)
        }

        /// Waits until a peer arrives, closes, fails, or goes on by another path.
        #[twin(next_event_async)]
        #[pyo3(signature = (*, timeout=None))]
        fn next_event(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<impl Work> {
            let (host, deadline) = (self.host.clone(), deadline(timeout)?);
            let event = host.handle.next_event();
            Ok(Awaited::new("the wait for an event", deadline, event, move |py, event| {
                let event = event.map_err(|cause| host.exception(py, &cause))?;
                Event::of(py, &host, &event)?.into_py_any(py)
            }))
        }
    }
);

#[pymethods]
impl Job {
    #[new]
    fn new(worker: &Worker, rank: usize, addresses: Vec<String>) -> PyResult<Self> {
        let addresses = addresses.iter().map(|text| text.parse()).collect::<Result<_, _>>();
        let job = addresses.and_then(|addresses| selvedge::Job::new(rank, addresses));
        Ok(Self { host: worker.host.clone(), job: job.map_err(error::plain)? })
    }
}

/// News of a peer.
#[pyclass(frozen, get_all, module = "selvedge")]
pub struct Event {
    kind: &'static str,
    peer: Py<Peer>,
    /// Why it failed.
    error: Option<Py<PyAny>>,
}

impl Event {
    fn of(py: Python<'_>, host: &Arc<Host>, event: &selvedge::Event) -> PyResult<Self> {
        use selvedge::Event::{Arrived, Closed, Failed, Failover};
        let (kind, peer, cause) = match event {
            Arrived { peer, .. } => ("arrived", peer, None),
            Closed { peer, .. } => ("closed", peer, None),
            Failed { peer, error, .. } => ("failed", peer, Some(error)),
            Failover { peer, .. } => ("failover", peer, None),
            other => unreachable!("the binding is built with its library, and lacks {other:?}"),
        };
        let error = cause.map(|cause| host.exception(py, cause).into_value(py).into_any());
        Ok(Self { kind, peer: Py::new(py, Peer::new(host, *peer))?, error })
    }
}
