//! The serving side of calls.
//!
//! A handler must not wait, so it cannot take the interpreter's lock. It queues each call for Python.

use std::collections::HashSet;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use pyo3::IntoPyObjectExt;
use pyo3::exceptions::{PyStopAsyncIteration, PyStopIteration};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyTuple};
use selvedge::{ActiveMessage, Buffer, Caller, ErrorKind, Handle, Responder};

use crate::Object;
use crate::error::{self, invalid};
use crate::host::{Host, Peer, lock};
use crate::memory::{LONG_COPY, Loans, Use, View, new_bytes, room_for, to_bytes};
use crate::payload::{Payload, Reading};
use crate::wait::{Awaited, Operation, Work, block, deadline, twins};

/// What the calls that wait for one service may take. Further ones are declined.
const MOST_QUEUED: usize = 256 << 20;
/// What a call takes beside its bytes.
const OVERHEAD: usize = 256;

/// The ids that a worker's services have.
pub type Served = Arc<Mutex<HashSet<u16>>>;

/// A call that is owed an answer, and is declined if it is dropped without one.
struct Owed {
    handle: Handle,
    caller: Option<Caller>,
    /// `None` during a read, and after one that has succeeded.
    payload: Option<Payload>,
}

impl Owed {
    fn reply(mut self, reply: Buffer) {
        if let Some(caller) = self.caller.take() {
            self.handle.reply(caller, reply);
        }
    }
}

impl Drop for Owed {
    fn drop(&mut self) {
        self.caller.into_iter().for_each(|caller| self.handle.decline(caller));
        self.payload.take().into_iter().for_each(|payload| payload.discard(&self.handle));
    }
}

struct Arrival {
    peer: selvedge::Peer,
    header: Vec<u8>,
    size: usize,
    /// What it counts for, towards [`MOST_QUEUED`].
    weight: usize,
    owed: Owed,
}

/// The handler's end of a service's queue.
struct Intake {
    handle: Handle,
    arrivals: flume::Sender<Arrival>,
    queued: Arc<AtomicUsize>,
}

impl Intake {
    fn take(&self, responder: &mut Responder<'_>, message: &ActiveMessage<'_>) {
        let weight = OVERHEAD + message.header().len() + message.payload().map_or(0, <[u8]>::len);
        if self.queued.load(Relaxed) + weight > MOST_QUEUED {
            return;
        }
        let Ok(payload) = responder.claim(message) else { return };
        let (handle, caller) = (self.handle.clone(), message.promise_reply());
        self.queued.fetch_add(weight, Relaxed);
        _ = self.arrivals.send(Arrival {
            peer: message.peer(),
            header: message.header().to_vec(),
            size: message.len(),
            weight,
            owed: Owed { handle, caller, payload: Some(Payload::Claimed(payload)) },
        });
    }
}

/// The calls that peers make with one id. Iterate over it, with `for` or `async for`.
///
/// Once 256 MiB of calls are queued, counting 256 extra bytes for each, further calls are declined.
#[pyclass(frozen, module = "selvedge")]
pub struct Service {
    host: Arc<Host>,
    arrivals: flume::Receiver<Arrival>,
    queued: Arc<AtomicUsize>,
    /// Its id, and where that is noted. `None` once it is closed.
    place: Mutex<Option<(u16, Served)>>,
}

impl Service {
    pub fn start(py: Python<'_>, host: &Arc<Host>, served: &Served, id: u16) -> PyResult<Self> {
        if !lock(served).insert(id) {
            return Err(invalid(format!("id {id} is served already; close that service first")));
        }
        let ((sender, arrivals), queued) = (flume::unbounded(), Arc::<AtomicUsize>::default());
        let intake =
            Intake { handle: host.handle.clone(), arrivals: sender, queued: queued.clone() };
        let place = Mutex::new(Some((id, served.clone())));
        let service = Self { host: host.clone(), arrivals, queued, place };
        let handler = host.handle.set_handler(id, move |to, message| intake.take(to, message));
        host.answer(py, handler).map(|()| service)
    }

    /// `ended` makes the error for a service or a worker that has been closed.
    fn next(&self, deadline: Option<Instant>, ended: fn() -> PyErr) -> impl Work + use<> {
        let (host, queued) = (self.host.clone(), self.queued.clone());
        // A forked child has a copy of the queue, which nothing fills.
        let arrivals = (!host.is_inherited()).then(|| self.arrivals.clone());
        let arrival = async move { Some(arrivals?.into_recv_async().await.ok()) };
        Awaited::new("the wait for a call", deadline, arrival, move |py, arrival| {
            let arrival = arrival.ok_or_else(error::inherited)?;
            let Arrival { peer, header, size, weight, owed } = arrival.ok_or_else(ended)?;
            queued.fetch_sub(weight, Relaxed);
            let (header, owed) =
                (to_bytes(py, &header)?.unbind(), Arc::new(Mutex::new(Some(owed))));
            Call { host, peer, header, size, owed }.into_py_any(py)
        })
    }
}

twins!(
    impl Service {
        /// Waits for the next call.
        #[twin(accept_async)]
        #[pyo3(signature = (*, timeout=None))]
        fn accept(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<impl Work> {
            let closed = || error::new(ErrorKind::Closed, "the service or its worker has been closed");
            Ok(self.next(deadline(timeout)?, closed))
        }
    }
);

#[pymethods]
impl Service {
    /// Declines the calls that wait and all later ones, and ends the loops over the service.
    fn close(&self) {
        let Some((id, served)) = lock(&self.place).take() else { return };
        lock(&served).remove(&id);
        if !self.host.is_inherited() {
            let removed = self.host.handle.remove_handler(id);
            crate::host::detached(|| {
                _ = removed.wait();
                self.arrivals.drain().for_each(drop);
            });
        }
    }

    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __next__(&self, py: Python<'_>) -> Object {
        block(py, self.next(None, || PyStopIteration::new_err(())))
    }

    fn __aiter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __anext__(&self, py: Python<'_>) -> Operation {
        Operation::new(py, self.next(None, || PyStopAsyncIteration::new_err(())))
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (*_details))]
    fn __exit__(&self, _details: &Bound<'_, PyTuple>) {
        self.close();
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.close();
    }
}

/// A call from a peer. If it is dropped with no reply, or its `with` ends, it is declined.
#[pyclass(frozen, module = "selvedge")]
pub struct Call {
    host: Arc<Host>,
    peer: selvedge::Peer,
    #[pyo3(get)]
    header: Py<PyBytes>,
    /// The payload's length in bytes.
    #[pyo3(get)]
    size: usize,
    owed: Arc<Mutex<Option<Owed>>>,
}

impl Call {
    /// Moves the payload into memory that has room for it, and then gives `result`.
    fn read_to(
        &self,
        loans: Loans,
        deadline: Option<Instant>,
        result: Py<PyAny>,
    ) -> PyResult<impl Work + use<>> {
        let payload = lock(&self.owed).as_mut().and_then(|owed| owed.payload.take());
        let payload = payload
            .ok_or_else(|| invalid("the call's payload is gone; read it once, before replying"))?;
        let (owed, handle) = (self.owed.clone(), self.host.handle.clone());
        let put_back = move |payload: Payload| match lock(&owed).as_mut() {
            Some(owed) => owed.payload = Some(payload),
            None => payload.discard(&handle),
        };
        Ok(Reading::start(&self.host, payload, loans, deadline, result, put_back))
    }
}

twins!(
    impl Call {
        /// Gives the payload. A long one moves only now. After a timeout or a cancellation, it can
        /// be read again.
        #[twin(read_async)]
        #[pyo3(signature = (*, timeout=None))]
        fn read(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<impl Work> {
            let (bytes, deadline) = (new_bytes(py, self.size)?, deadline(timeout)?);
            self.read_to(Loans::of(View::of_new_bytes(&bytes, self.size)), deadline, bytes.into_any().unbind())
        }

        /// Reads the payload in place, and gives its length.
        #[twin(read_into_async)]
        #[pyo3(signature = (buffer, *, timeout=None))]
        fn read_into(
            &self,
            py: Python<'_>,
            buffer: &Bound<'_, PyAny>,
            timeout: Option<f64>,
        ) -> PyResult<impl Work> {
            let (loans, size) = (Loans::of_parts(buffer, Use::Write)?, self.size);
            if loans.len() < size {
                let room = loans.len();
                return Err(invalid(format!("the payload has {size} bytes; give more than {room}")));
            }
            self.read_to(loans, deadline(timeout)?, size.into_py_any(py)?)
        }
    }
);

#[pymethods]
impl Call {
    #[getter]
    fn peer(&self) -> Peer {
        Peer::new(&self.host, self.peer)
    }

    /// Answers the call. It never waits, so it copies anything but `bytes`.
    #[pyo3(signature = (data=None))]
    fn reply(&self, py: Python<'_>, data: Option<&Bound<'_, PyAny>>) -> PyResult<()> {
        let mut loans =
            data.map(|it| Loans::of_parts(it, Use::Read)).transpose()?.unwrap_or_default();
        let is_long = loans.len() >= LONG_COPY;
        let reply = if is_long && data.is_some_and(|it| it.is_exact_instance_of::<PyBytes>()) {
            let (start, len) = (loans.views()[0].start, loans.len());
            // SAFETY: a `bytes` never changes, and the buffer keeps it.
            unsafe { Buffer::from_raw_with_guard(start, len, std::mem::take(&mut loans)) }
        } else {
            let mut copy = room_for(loans.len())?;
            let mut gather =
                || loans.views().iter().for_each(|view| copy.extend_from_slice(view.bytes()));
            if is_long {
                py.detach(gather)
            } else {
                gather()
            }
            copy.into()
        };
        loans.end(py);
        let owed = lock(&self.owed).take();
        owed.ok_or_else(|| invalid("the call has been answered already; reply once"))?.reply(reply);
        Ok(())
    }

    /// Has the caller raise `Declined`, unless it has had its reply.
    fn decline(&self) {
        let owed = lock(&self.owed).take();
        drop(owed);
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (*_details))]
    fn __exit__(&self, _details: &Bound<'_, PyTuple>) {
        self.decline();
    }
}
