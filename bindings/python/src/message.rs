//! Receiving tagged messages, from one peer or from any.

use std::sync::Arc;

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use selvedge::Selector;

use crate::host::{Host, Peer};
use crate::memory::{Loans, Use, to_bytes};
use crate::wait::{Transfer, WhenDropped, Work, deadline, twins};
use crate::worker::Worker;

/// What is known of a message, apart from its bytes.
#[pyclass(frozen, module = "selvedge")]
pub struct Status {
    host: Arc<Host>,
    status: selvedge::Status,
}

#[pymethods]
impl Status {
    #[getter]
    fn peer(&self) -> Peer {
        Peer::new(&self.host, self.status.peer)
    }

    #[getter]
    fn tag(&self) -> u64 {
        self.status.tag
    }

    /// Its length in bytes.
    #[getter]
    fn size(&self) -> usize {
        self.status.len
    }

    #[getter]
    fn immediate(&self) -> Option<u64> {
        self.status.immediate
    }

    fn __repr__(&self) -> String {
        format!("<selvedge.Status of {} bytes with tag {}>", self.size(), self.tag())
    }
}

/// A message that has been received.
#[pyclass(frozen, module = "selvedge")]
pub struct Message {
    status: Status,
    #[pyo3(get)]
    data: Py<PyBytes>,
}

#[pymethods]
impl Message {
    #[getter]
    fn peer(&self) -> Peer {
        self.status.peer()
    }

    #[getter]
    fn tag(&self) -> u64 {
        self.status.tag()
    }

    #[getter]
    fn immediate(&self) -> Option<u64> {
        self.status.immediate()
    }

    fn __repr__(&self) -> String {
        format!("<selvedge.Message of {} bytes with tag {}>", self.status.size(), self.tag())
    }
}

/// Which messages a receive takes.
struct Wanted {
    source: Option<selvedge::Peer>,
    tag: Option<u64>,
    ignore: u64,
    channel: u16,
}

impl Wanted {
    #[inline]
    fn until(self, timeout: Option<f64>) -> PyResult<Selector> {
        let selector =
            self.tag.map_or(Selector::any(), |tag| Selector::tag(tag).ignore(self.ignore));
        let selector =
            self.source.map_or(selector, |peer| selector.from(peer)).channel(self.channel);
        Ok(deadline(timeout)?.map_or(selector, |when| selector.deadline(when)))
    }
}

/// With no loans, it receives into a new vector.
#[inline]
fn start(host: &Arc<Host>, selector: Selector, loans: Option<Loans>, blocks: bool) -> Transfer {
    let is_in_place = loans.is_some();
    let transfer = Transfer::unless_ended(host, loans.unwrap_or_default(), |handle, room| {
        match is_in_place.then_some(room) {
            // It keeps the interpreter's lock, but polls only for about as long as that takes to change hands.
            room if blocks => handle.receive_now(selector, room).map(Some),
            Some(room) => Err(handle.receive(selector, room)),
            None => Err(handle.receive_vec(selector)),
        }
    });
    transfer.when_dropped(WhenDropped::IsUndone)
}

fn receive(host: &Arc<Host>, selector: Selector, blocks: bool) -> impl Work {
    start(host, selector, None, blocks).giving(|py, host, status, buffer| {
        let data = to_bytes(py, &buffer.into_vec())?.unbind();
        Message { status: Status { host: host.clone(), status }, data }.into_py_any(py)
    })
}

#[inline]
fn receive_into(host: &Arc<Host>, selector: Selector, loans: Loans, blocks: bool) -> impl Work {
    start(host, selector, Some(loans), blocks)
        .giving(|py, host, status, _| Status { host: host.clone(), status }.into_py_any(py))
}

/// Gives the calls that receive to a class that has a `host` and a `source`.
macro_rules! receiving {
    ($class:ident) => {
        twins!(
            impl $class {
                /// Receives a message of any length. With no tag it takes any. Bits that are set in
                /// `ignore` need not match.
                #[twin(receive_async)]
                #[pyo3(signature = (tag=None, *, ignore=0, channel=0, timeout=None))]
                fn receive(
                    &self,
                    py: Python<'_>,
                    tag: Option<u64>,
                    ignore: u64,
                    channel: u16,
                    timeout: Option<f64>,
                ) -> PyResult<impl Work> {
                    let wanted = Wanted { source: self.source(), tag, ignore, channel };
                    Ok(receive(&self.host, wanted.until(timeout)?, BLOCKS))
                }

                /// Receives in place, into a buffer or a list of them. A longer message raises
                /// `Truncated`.
                #[twin(receive_into_async)]
                #[pyo3(signature = (buffer, tag=None, *, ignore=0, channel=0, timeout=None))]
                fn receive_into(
                    &self,
                    py: Python<'_>,
                    buffer: &Bound<'_, PyAny>,
                    tag: Option<u64>,
                    ignore: u64,
                    channel: u16,
                    timeout: Option<f64>,
                ) -> PyResult<impl Work> {
                    let wanted = Wanted { source: self.source(), tag, ignore, channel };
                    let selector = wanted.until(timeout)?;
                    let loans = Loans::of_parts(buffer, Use::Write)?;
                    Ok(receive_into(&self.host, selector, loans, BLOCKS))
                }
            }
        );

        #[pymethods]
        impl $class {
            /// The message that such a receive would get, if it has come.
            #[pyo3(signature = (tag=None, *, ignore=0, channel=0))]
            fn probe(
                &self,
                py: Python<'_>,
                tag: Option<u64>,
                ignore: u64,
                channel: u16,
            ) -> PyResult<Option<Status>> {
                let selector = Wanted { source: self.source(), tag, ignore, channel }.until(None)?;
                let found = self.host.answer(py, self.host.handle.probe(selector))?;
                Ok(found.map(|status| Status { host: self.host.clone(), status }))
            }
        }
    };
}

receiving!(Worker);
receiving!(Peer);
