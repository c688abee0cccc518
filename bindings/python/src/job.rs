//! The ranks of a job.

use std::sync::Arc;
use std::time::Instant;

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;

use crate::error::invalid;
use crate::host::{Host, Peer};
use crate::wait::{Awaited, Work, on_thread};

/// Processes that know each other's addresses. `Worker.join` finds them through the launcher, and
/// the constructor takes them in the order of the ranks.
#[pyclass(frozen, module = "selvedge")]
#[derive(Clone)]
pub struct Job {
    pub host: Arc<Host>,
    pub job: selvedge::Job,
}

impl Job {
    pub fn join(host: &Arc<Host>, deadline: Option<Instant>) -> PyResult<impl Work + use<>> {
        let (host, handle) = (host.clone(), host.handle.clone());
        let joined = on_thread(move |is_wanted| selvedge::Job::from_env_on(&handle, is_wanted))?;
        Ok(Awaited::new("the wait for the other ranks to join", deadline, joined, |py, job| {
            let job = job.map_err(|cause| host.exception(py, &cause))?;
            Self { host, job }.into_py_any(py)
        }))
    }
}

#[pymethods]
impl Job {
    #[getter]
    fn rank(&self) -> usize {
        self.job.rank()
    }

    #[getter]
    fn size(&self) -> usize {
        self.job.size()
    }

    pub fn peer(&self, py: Python<'_>, rank: usize) -> PyResult<Peer> {
        let address = self.job.address(rank).ok_or_else(|| {
            invalid(format!("the job has no rank {rank}; use 0 to {}", self.size() - 1))
        })?;
        self.host.peer(py, address)
    }

    fn __repr__(&self) -> String {
        format!("<selvedge.Job: rank {} of {}>", self.rank(), self.size())
    }
}
