//! Byte streams, and their listeners.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::net::Shutdown;
use std::sync::{Arc, Mutex};
use std::task::{self, Poll, ready};
use std::time::Instant;

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use selvedge::{ErrorKind, NewStream};

use crate::error;
use crate::host::{Host, Peer, lock};
use crate::memory::{Loans, Use, View, to_bytes};
use crate::wait::{Awaited, Work, deadline, twins};

/// No more than this is asked of a stream at once, so a read's memory follows what really comes.
const CHUNK: usize = 256 << 10;

/// Takes the streams that peers open to one port.
#[pyclass(frozen, module = "selvedge")]
pub struct Listener {
    host: Arc<Host>,
    #[pyo3(get)]
    port: u16,
    listener: Mutex<Option<selvedge::Listener>>,
}

impl Listener {
    pub fn new(host: &Arc<Host>, listener: selvedge::Listener) -> Self {
        Self { host: host.clone(), port: listener.port(), listener: Mutex::new(Some(listener)) }
    }
}

twins!(
    impl Listener {
        /// Waits for the next stream.
        #[twin(accept_async)]
        #[pyo3(signature = (*, timeout=None))]
        fn accept(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<impl Work> {
            let accept = lock(&self.listener).as_ref().map(selvedge::Listener::accept);
            let accept = accept.ok_or_else(|| error::new(ErrorKind::Closed, "the listener has been closed"))?;
            Ok(Stream::coming(&self.host, "the wait for a stream", deadline(timeout)?, accept))
        }
    }
);

#[pymethods]
impl Listener {
    /// Frees the port, and resets the streams that have not been accepted.
    fn close(&self) {
        lock(&self.listener).take();
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (*_details))]
    fn __exit__(&self, _details: &Bound<'_, PyTuple>) {
        self.close();
    }
}

/// A stream, with the bytes that an exact read has taken from it and not yet given out. They stay
/// here so that a timeout or a cancellation loses none.
struct Buffered {
    stream: selvedge::Stream,
    unread: Mutex<VecDeque<u8>>,
}

impl Buffered {
    fn poll_read(
        &self,
        context: &mut task::Context<'_>,
        room: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        let mut unread = lock(&self.unread);
        if unread.is_empty() {
            self.stream.poll_read(context, room)
        } else {
            Poll::Ready(io::Read::read(&mut *unread, room))
        }
    }

    /// Gives `most` bytes. Unless it `is_exact`, any fewer will do, and none means the end.
    fn poll_take(
        &self,
        context: &mut task::Context<'_>,
        is_exact: bool,
        most: usize,
    ) -> Poll<io::Result<Vec<u8>>> {
        let mut unread = lock(&self.unread);
        while unread.len() < if is_exact { most } else { most.min(1) } {
            let mut chunk =
                vec![0; (most - unread.len()).min(self.stream.available().clamp(4096, CHUNK))];
            unread.try_reserve(chunk.len())?;
            match ready!(self.stream.poll_read(context, &mut chunk))? {
                0 if is_exact => return Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into())),
                0 => break,
                len => unread.extend(&chunk[..len]),
            }
        }
        Poll::Ready(Ok(match unread.len() <= most {
            true => std::mem::take(&mut *unread).into(),
            false => unread.drain(..most).collect(),
        }))
    }
}

/// An ordered stream of bytes each way, like a socket. Bytes move only while a call is waited for.
#[pyclass(frozen, module = "selvedge")]
pub struct Stream {
    host: Arc<Host>,
    peer: selvedge::Peer,
    #[pyo3(get)]
    port: u16,
    /// `None` once it is closed, which frees its buffers.
    open: Mutex<Option<Arc<Buffered>>>,
}

fn failure(py: Python<'_>, host: &Arc<Host>, cause: io::Error) -> PyErr {
    match cause.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(inner) => host.exception(py, inner),
        None if cause.kind() == io::ErrorKind::UnexpectedEof => {
            pyo3::exceptions::PyEOFError::new_err("the stream ended early; `read` gives what came")
        }
        None => cause.into(),
    }
}

impl Stream {
    pub fn coming(
        host: &Arc<Host>,
        name: &'static str,
        deadline: Option<Instant>,
        stream: NewStream,
    ) -> impl Work + use<> {
        let host = host.clone();
        Awaited::new(name, deadline, stream, |py, stream| {
            let stream = stream.map_err(|cause| host.exception(py, &cause))?;
            let (peer, port) = (stream.peer(), stream.port());
            let open = Mutex::new(Some(Arc::new(Buffered { stream, unread: Mutex::default() })));
            Self { host, peer, port, open }.into_py_any(py)
        })
    }

    fn open(&self) -> PyResult<Arc<Buffered>> {
        let open = lock(&self.open).clone();
        open.ok_or_else(|| error::new(ErrorKind::Closed, "the stream has been closed"))
    }

    /// Work that polls the stream until it gives a result.
    fn doing<T, P, C>(
        &self,
        name: &'static str,
        timeout: Option<f64>,
        mut poll: P,
        convert: C,
    ) -> PyResult<impl Work + use<T, P, C>>
    where
        T: Send + 'static,
        P: FnMut(&Buffered, &mut task::Context<'_>) -> Poll<io::Result<T>> + Send + 'static,
        C: FnOnce(Python<'_>, T) -> crate::Object + Send + 'static,
    {
        let (host, open) = (self.host.clone(), self.open()?);
        let future = poll_fn(move |context| poll(&open, context));
        Ok(Awaited::new(name, deadline(timeout)?, future, move |py, result| {
            convert(py, result.map_err(|cause| failure(py, &host, cause))?)
        }))
    }

    fn taking(
        &self,
        is_exact: bool,
        most: usize,
        timeout: Option<f64>,
    ) -> PyResult<impl Work + use<>> {
        let take = move |open: &Buffered, context: &mut task::Context<'_>| {
            open.poll_take(context, is_exact, most)
        };
        self.doing("the read from a stream", timeout, take, |py, bytes| {
            to_bytes(py, &bytes)?.into_py_any(py)
        })
    }

    fn end(&self, end: impl FnOnce(&selvedge::Stream) -> io::Result<()>) {
        if let Some(open) = lock(&self.open).take() {
            // One that has failed has nothing left to end.
            _ = end(&open.stream);
        }
    }
}

twins!(
    impl Stream {
        /// Gives up to `size` bytes, as soon as there are any. No bytes means the end.
        #[twin(read_async)]
        #[pyo3(signature = (size=65536, *, timeout=None))]
        fn read(&self, py: Python<'_>, size: usize, timeout: Option<f64>) -> PyResult<impl Work> {
            self.taking(false, size, timeout)
        }

        /// Gives `size` bytes, or raises `EOFError`. After any error, what came can still be read.
        #[twin(readexactly_async)]
        #[pyo3(signature = (size, *, timeout=None))]
        fn readexactly(&self, py: Python<'_>, size: usize, timeout: Option<f64>) -> PyResult<impl Work> {
            self.taking(true, size, timeout)
        }

        /// Reads in place, and gives how many bytes came. 0 means the end.
        #[twin(read_into_async)]
        #[pyo3(signature = (buffer, *, timeout=None))]
        fn read_into(
            &self,
            py: Python<'_>,
            buffer: &Bound<'_, PyAny>,
            timeout: Option<f64>,
        ) -> PyResult<impl Work> {
            let loan = Loans::of(View::of(buffer, Use::Write)?);
            let read = move |open: &Buffered, context: &mut task::Context<'_>| {
                let View { start, len, .. } = &loan.views()[0];
                // SAFETY: the view is writable, and the program leaves it alone until the read ends.
                open.poll_read(context, unsafe { std::slice::from_raw_parts_mut(start.as_ptr(), *len) })
            };
            self.doing("the read from a stream", timeout, read, |py, len| len.into_py_any(py))
        }

        /// Queues all of a buffer, or of a list of them. After a timeout or a cancellation, a part
        /// may have gone.
        #[twin(write_async)]
        #[pyo3(signature = (data, *, timeout=None))]
        fn write(&self, py: Python<'_>, data: &Bound<'_, PyAny>, timeout: Option<f64>) -> PyResult<impl Work> {
            let (loans, mut written) = (Loans::of_parts(data, Use::Read)?, 0);
            let write = move |open: &Buffered, context: &mut task::Context<'_>| {
                let mut parts: Vec<_> = loans.views().iter().map(|it| IoSlice::new(it.bytes())).collect();
                let mut left = parts.as_mut_slice();
                IoSlice::advance_slices(&mut left, written);
                while !left.is_empty() {
                    let len = ready!(open.stream.poll_write_vectored(context, left))?;
                    IoSlice::advance_slices(&mut left, len);
                    written += len;
                }
                Poll::Ready(Ok(()))
            };
            self.doing("the write to a stream", timeout, write, |py, ()| Ok(py.None()))
        }

        /// Waits until the link has taken all that was written.
        #[twin(flush_async)]
        #[pyo3(signature = (*, timeout=None))]
        fn flush(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<impl Work> {
            let flush = |open: &Buffered, context: &mut task::Context<'_>| open.stream.poll_flush(context);
            self.doing("the flush of a stream", timeout, flush, |py, ()| Ok(py.None()))
        }
    }
);

#[pymethods]
impl Stream {
    #[getter]
    fn peer(&self) -> Peer {
        Peer::new(&self.host, self.peer)
    }

    /// Has the peer read the end, after what was written. This side can still read.
    fn write_eof(&self, py: Python<'_>) -> PyResult<()> {
        self.open()?.stream.shutdown(Shutdown::Write).map_err(|it| failure(py, &self.host, it))
    }

    /// Ends both directions, and the calls that wait. What was written still goes.
    fn close(&self) {
        self.end(|stream| stream.shutdown(Shutdown::Both));
    }

    /// Ends both directions at once. The peer gets `Reset`.
    fn abort(&self) {
        self.end(selvedge::Stream::abort);
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (*_details))]
    fn __exit__(&self, _details: &Bound<'_, PyTuple>) {
        self.close();
    }
}
