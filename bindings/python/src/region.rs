//! Memory of this process that peers use one-sidedly.

use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use selvedge::Rights;

use crate::Object;
use crate::error::{self, invalid};
use crate::host::{Host, Peer, detached};
use crate::memory::{Loans, Use, View};
use crate::wait::{Transfer, WhenDropped, Work, block, deadline, twins};

pub fn parse_rights(letters: &str) -> PyResult<Rights> {
    let right = |letter| match letter {
        'r' => Some(Rights::READ),
        'w' => Some(Rights::WRITE),
        'a' => Some(Rights::ATOMIC),
        _ => None,
    };
    letters.chars().map(right).reduce(|all, one| Some(all? | one?)).flatten().ok_or_else(|| {
        invalid(format!(
            "the rights are {letters:?}; give letters of r (get), w (put) and a (atomic)"
        ))
    })
}

enum Backing {
    Allocated(selvedge::Region),
    Symmetric(Arc<selvedge::Symmetric>),
    Registered(selvedge::Region, Loans),
}

/// A region, and whatever keeps its bytes. Operations on it have a share.
struct Memory {
    host: Arc<Host>,
    backing: Backing,
    is_read_only: bool,
    is_revoked: AtomicBool,
}

impl Memory {
    fn region(&self) -> &selvedge::Region {
        match &self.backing {
            Backing::Allocated(region) | Backing::Registered(region, _) => region,
            Backing::Symmetric(symmetric) => symmetric.region(),
        }
    }
}

impl Drop for Memory {
    /// Python gets its buffer back only once no peer can write it.
    fn drop(&mut self) {
        let Backing::Registered(region, loan) = &mut self.backing else { return };
        let mut is_safe = self.is_revoked.load(Relaxed) || self.host.is_inherited();
        if !is_safe {
            detached(|| {
                is_safe = self.host.handle.revoke(region).wait().result.is_ok() || {
                    // The worker is closing, and takes its peers off the region as it ends.
                    _ = self.host.is_closed().then(|| self.host.close());
                    region.try_revoke().unwrap_or(false)
                };
            });
        }
        if is_safe {
            Python::try_attach(|py| loan.end(py));
        } else {
            std::mem::forget(std::mem::take(loan));
        }
    }
}

/// Memory that peers read, write and update by its `key`. It is a buffer itself, so
/// `numpy.frombuffer` gives an array on it. Dropping it, or leaving its `with`, revokes it.
#[pyclass(frozen, module = "selvedge")]
pub struct Region(Arc<Memory>);

impl Region {
    fn new(host: &Arc<Host>, backing: Backing, is_read_only: bool) -> Self {
        Self(Arc::new(Memory {
            host: host.clone(),
            backing,
            is_read_only,
            is_revoked: false.into(),
        }))
    }

    pub fn allocate(py: Python<'_>, host: &Arc<Host>, len: usize, rights: &str) -> PyResult<Self> {
        let rights = parse_rights(rights)?;
        let region =
            py.detach(|| host.context.allocate_region(len, rights)).map_err(error::plain)?;
        Ok(Self::new(host, Backing::Allocated(region), false))
    }

    pub fn register(host: &Arc<Host>, buffer: &Bound<'_, PyAny>, rights: &str) -> PyResult<Self> {
        let rights = parse_rights(rights)?;
        let is_read_only = rights == Rights::READ;
        let view = View::of(buffer, if is_read_only { Use::Share } else { Use::Write })?;
        // SAFETY: the loan lasts until a revocation has completed, and each watch has a share of it.
        // Peers may write only a view that was made for writing.
        let region = unsafe { host.context.register_region_raw(view.start, view.len, rights) };
        let backing = Backing::Registered(region.map_err(error::plain)?, Loans::of(view));
        Ok(Self::new(host, backing, is_read_only))
    }

    pub fn of_symmetric(host: &Arc<Host>, symmetric: Arc<selvedge::Symmetric>) -> Self {
        Self::new(host, Backing::Symmetric(symmetric), false)
    }

    fn revoking(
        &self,
        peer: Option<&Peer>,
        deadline: Option<Instant>,
    ) -> PyResult<impl Work + use<>> {
        let (memory, host, is_whole) = (self.0.clone(), &self.0.host, peer.is_none());
        let revoke = match peer {
            None => host.handle.revoke(memory.region()),
            Some(peer) if Arc::ptr_eq(&peer.host, host) => {
                host.handle.revoke_peer(memory.region(), peer.id)
            }
            Some(_) => {
                return Err(invalid("the peer is another worker's; give one of the region's"));
            }
        };
        Ok(Transfer::bare(host, revoke, deadline).giving(move |py, _, _, _| {
            memory.is_revoked.fetch_or(is_whole, Relaxed);
            Ok(py.None())
        }))
    }
}

twins!(
    impl Region {
        /// Waits until puts' signals have brought the 64-bit word at `offset` to `at_least`.
        #[twin(watch_async)]
        #[pyo3(signature = (offset, at_least, *, timeout=None))]
        fn watch(&self, py: Python<'_>, offset: u64, at_least: u64, timeout: Option<f64>) -> PyResult<impl Work> {
            let (memory, host, deadline) = (self.0.clone(), &self.0.host, deadline(timeout)?);
            let watch = host.handle.watch(memory.region(), offset, at_least);
            Ok(Transfer::bare(host, watch, deadline).when_dropped(WhenDropped::IsCancelled).giving(
                move |py, _, _, _| {
                    drop(memory);
                    Ok(py.None())
                },
            ))
        }

        /// Shuts out every peer, or only one. Afterwards they change no byte, and raise `Denied`.
        #[twin(revoke_async)]
        #[pyo3(signature = (peer=None, *, timeout=None))]
        fn revoke(&self, py: Python<'_>, peer: Option<&Peer>, timeout: Option<f64>) -> PyResult<impl Work> {
            self.revoking(peer, deadline(timeout)?)
        }
    }
);

#[pymethods]
impl Region {
    /// What a peer needs in order to use it.
    #[getter]
    fn key(&self) -> u64 {
        self.0.region().key().to_bits()
    }

    fn __len__(&self) -> usize {
        self.0.region().len()
    }

    unsafe fn __getbuffer__(
        this: &Bound<'_, Self>,
        view: *mut ffi::Py_buffer,
        flags: c_int,
    ) -> PyResult<()> {
        let memory = &this.get().0;
        if memory.host.is_inherited() {
            return Err(error::inherited());
        }
        let (start, len) = (memory.region().as_ptr().cast(), memory.region().len().try_into()?);
        let is_read_only = memory.is_read_only.into();
        // SAFETY: Python gave the structure. It will refer to this object, which keeps the bytes.
        match unsafe {
            ffi::PyBuffer_FillInfo(view, this.as_ptr(), start, len, is_read_only, flags)
        } {
            0 => Ok(()),
            _ => Err(PyErr::fetch(this.py())),
        }
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (*_details))]
    fn __exit__(&self, py: Python<'_>, _details: &Bound<'_, PyTuple>) -> Object {
        if self.0.host.is_closed() { Ok(py.None()) } else { block(py, self.revoking(None, None)?) }
    }
}
