//! Python objects' memory, lent to operations.

mod dlpack;
mod element;
mod integers;
mod loan;
mod view;

pub use element::Element;
pub use integers::integers;
pub use loan::{Loans, release_returned};
use pyo3::prelude::*;
use pyo3::types::PyBytes;
pub use view::{Use, View, room_for};

/// Copies below this length are over sooner than the interpreter's lock could change hands.
pub const LONG_COPY: usize = 256 << 10;

/// Unlike `PyBytes::new`, it raises `MemoryError` when there is no room.
pub fn to_bytes<'py>(py: Python<'py>, bytes: &[u8]) -> PyResult<Bound<'py, PyBytes>> {
    let made = new_bytes(py, bytes.len())?;
    // SAFETY: nothing else has the new object yet, and it has that many bytes.
    let room = unsafe { std::slice::from_raw_parts_mut(start_of(&made).cast(), bytes.len()) };
    let mut copy = || {
        let room: &mut [std::mem::MaybeUninit<u8>] = room;
        // SAFETY: both have that length, and they are different allocations.
        unsafe { bytes.as_ptr().copy_to_nonoverlapping(room.as_mut_ptr().cast(), bytes.len()) };
    };
    if bytes.len() < LONG_COPY {
        copy()
    } else {
        py.detach(copy)
    }
    Ok(made)
}

/// A `bytes` that is not filled in. Python must not see it until it is.
pub fn new_bytes(py: Python<'_>, len: usize) -> PyResult<Bound<'_, PyBytes>> {
    // SAFETY: with no source, the call only allocates. It gives a new reference or sets an error.
    let made = unsafe {
        let made = pyo3::ffi::PyBytes_FromStringAndSize(std::ptr::null(), len.try_into()?);
        Bound::from_owned_ptr_or_err(py, made)
    };
    Ok(made?.cast_into()?)
}

fn start_of(bytes: &Bound<'_, PyBytes>) -> *mut u8 {
    // SAFETY: it is a live `bytes`.
    unsafe { pyo3::ffi::PyBytes_AsString(bytes.as_ptr()).cast() }
}
