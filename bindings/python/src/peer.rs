//! What is sent to a remote worker.

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use selvedge::{Active, Envelope, RemoteKey};

use crate::host::Peer;
use crate::memory::{Loans, Use, View, to_bytes};
use crate::remote::RemoteRegion;
use crate::stream::Stream;
use crate::wait::{Transfer, WhenDropped, deadline, twins};

twins!(
    impl Peer {
        /// Makes the link now, and not on first use.
        #[twin(connect_async)]
        #[pyo3(signature = (*, timeout=None))]
        fn connect(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<impl Work> {
            let deadline = deadline(timeout)?;
            Ok(Transfer::bare(&self.host, self.host.handle.connect(self.id), deadline))
        }

        /// Sends a buffer, or a list of them as one message. It ends when they may be reused. A long
        /// or `synchronous` message waits for its receive.
        #[twin(send_async)]
        #[pyo3(signature = (data, tag=0, *, channel=0, immediate=None, synchronous=false, timeout=None))]
        fn send(
            &self,
            py: Python<'_>,
            data: &Bound<'_, PyAny>,
            tag: u64,
            channel: u16,
            immediate: Option<u64>,
            synchronous: bool,
            timeout: Option<f64>,
        ) -> PyResult<impl Work> {
            let mut envelope = Envelope::new(self.id, tag).channel(channel);
            envelope = immediate.map_or(envelope, |it| envelope.immediate(it));
            envelope = if synchronous { envelope.synchronous() } else { envelope };
            envelope = deadline(timeout)?.map_or(envelope, |when| envelope.deadline(when));
            let loans = Loans::of_parts(data, Use::Read)?;
            Ok(Transfer::unless_ended(&self.host, loans, |handle, data| {
                let is_sent = data.as_slice().is_some_and(|it| handle.send_now(envelope, it));
                if is_sent { Ok(None) } else { Err(handle.send(envelope, data)) }
            }))
        }

        /// Calls the peer's service of that `id`, and gives its reply.
        #[twin(call_async)]
        #[pyo3(signature = (id, data=None, *, header=None, timeout=None))]
        fn call(
            &self,
            py: Python<'_>,
            id: u16,
            data: Option<&Bound<'_, PyAny>>,
            header: Option<&Bound<'_, PyAny>>,
            timeout: Option<f64>,
        ) -> PyResult<impl Work> {
            let header = header.map(|it| View::of(it, Use::Read)).transpose()?;
            let active = Active::new(self.id, id).header(header.as_ref().map_or(&[], View::bytes));
            let active = deadline(timeout)?.map_or(active, |when| active.deadline(when));
            let loans = data.map(|it| Loans::of_parts(it, Use::Read)).transpose()?.unwrap_or_default();
            Ok(Transfer::new(&self.host, loans, |handle, data| handle.call(active, data))
                .when_dropped(WhenDropped::IsCancelled)
                .giving(|py, _, _, reply| to_bytes(py, &reply.into_vec())?.into_py_any(py)))
        }

        /// Opens a stream to a port that the peer has bound.
        #[twin(open_stream_async)]
        #[pyo3(signature = (port, *, timeout=None))]
        fn open_stream(&self, py: Python<'_>, port: u16, timeout: Option<f64>) -> PyResult<impl Work> {
            let deadline = deadline(timeout)?;
            let opening = self.host.handle.open_stream(self.id, port);
            Ok(Stream::coming(&self.host, "the open of a stream", deadline, opening))
        }

        /// Waits until the peer's worker has all that was sent to it.
        #[twin(flush_async)]
        #[pyo3(signature = (*, timeout=None))]
        fn flush(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<impl Work> {
            let deadline = deadline(timeout)?;
            Ok(Transfer::bare(&self.host, self.host.handle.flush(self.id), deadline))
        }

        /// Flushes, and ends the link.
        #[twin(close_async)]
        #[pyo3(signature = (*, timeout=None))]
        fn close(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<impl Work> {
            let deadline = deadline(timeout)?;
            Ok(Transfer::bare(&self.host, self.host.handle.close(self.id), deadline))
        }
    }
);

#[pymethods]
impl Peer {
    /// The peer's region that has this key.
    fn region(&self, key: u64) -> RemoteRegion {
        RemoteRegion::new(Self::new(&self.host, self.id), RemoteKey::from_bits(key))
    }

    /// How the link goes, or `None` if there is none.
    fn path(&self, py: Python<'_>) -> PyResult<Option<Path>> {
        Ok(self.host.answer(py, self.host.handle.path(self.id))?.map(Path))
    }

    fn __repr__(&self) -> String {
        format!("<selvedge.Peer {:#x}>", self.id.to_bits())
    }
}

/// A link's transport. Its text also says why each better one was passed over.
#[pyclass(frozen, module = "selvedge")]
pub struct Path(selvedge::Path);

#[pymethods]
impl Path {
    #[getter]
    fn transport(&self) -> &'static str {
        self.0.transport.name()
    }

    #[getter]
    fn peer_name(&self) -> &str {
        &self.0.peer_name
    }

    fn __repr__(&self) -> String {
        self.0.to_string()
    }
}
