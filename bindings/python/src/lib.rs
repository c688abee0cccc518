//! `selvedge._native`. A Python worker is an engine, whose thread never takes the interpreter's lock.

mod error;
mod host;
mod job;
mod memory;
mod message;
mod payload;
mod peer;
mod region;
mod remote;
mod service;
mod stream;
mod team;
mod wait;
mod worker;

use pyo3::prelude::*;

/// What a call gives to Python.
type Object = PyResult<Py<PyAny>>;

#[pymodule(gil_used = true)]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        host::{_close_workers, Peer},
        job::Job,
        message::{Message, Status},
        peer::Path,
        region::Region,
        remote::RemoteRegion,
        service::{Call, Service},
        stream::{Listener, Stream},
        team::{Symmetric, Team},
        wait::{Bell, Operation},
        worker::{Event, Worker},
    };

    #[pymodule_init]
    fn init(_module: &Bound<'_, PyModule>) -> PyResult<()> {
        crate::host::close_at_exit();
        Ok(())
    }
}
