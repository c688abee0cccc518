//! An object's bytes, by the buffer protocol or DLPack.

use std::ffi::CStr;
use std::ptr::NonNull;

use pyo3::exceptions::PyTypeError;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use selvedge::ErrorKind;

use super::{Element, dlpack};
use crate::error::{self, invalid};

#[derive(Clone, Copy, PartialEq)]
pub enum Use {
    /// What is strided is copied, in C's order.
    Read,
    /// Reading that has to be in place, since the bytes may change.
    Share,
    Write,
}

/// Bytes that stay in place for as long as this lives. Drop it only with the interpreter's lock.
pub struct View {
    pub start: NonNull<u8>,
    pub len: usize,
    pub element: Element,
    pub item_size: usize,
    _keeper: Keeper,
}

#[expect(dead_code, reason = "each is only dropped")]
enum Keeper {
    Export(Export),
    Object(Py<PyAny>),
    Copy(Vec<u8>),
}

struct Export(ffi::Py_buffer);

// SAFETY: an export belongs to no thread, and a shared view gives out only its address.
unsafe impl Send for View {}
// SAFETY: as above.
unsafe impl Sync for View {}

impl Drop for Export {
    fn drop(&mut self) {
        // SAFETY: it was filled once, and views are dropped with the interpreter's lock. The
        // protocol lets the structure have moved.
        unsafe { ffi::PyBuffer_Release(&mut self.0) };
    }
}

impl View {
    #[inline]
    pub fn of(object: &Bound<'_, PyAny>, purpose: Use) -> PyResult<Self> {
        // SAFETY: the object is live.
        if unsafe { ffi::PyObject_CheckBuffer(object.as_ptr()) } != 0 {
            Self::of_export(object, purpose)
        } else if object.hasattr("__dlpack__")? {
            Self::of_tensor(object, purpose)
        } else {
            Err(PyTypeError::new_err(format!(
                "a {} is not a buffer; give bytes, an array, or anything else that has the buffer \
                 protocol or DLPack",
                object.get_type().name()?
            )))
        }
    }

    fn of_export(object: &Bound<'_, PyAny>, purpose: Use) -> PyResult<Self> {
        let mut export = Export(ffi::Py_buffer::new());
        // SAFETY: the object is live. After a failure the structure has no object to release.
        if unsafe { ffi::PyObject_GetBuffer(object.as_ptr(), &mut export.0, ffi::PyBUF_FULL_RO) }
            != 0
        {
            return Err(PyErr::fetch(object.py()));
        }
        let raw = &export.0;
        let (len, item_size) = (raw.len.unsigned_abs(), raw.itemsize.unsigned_abs());
        // SAFETY: a format is a C string that lasts as long as the export.
        let format = (!raw.format.is_null()).then(|| unsafe { CStr::from_ptr(raw.format) });
        let element = Element::of_format(format.unwrap_or(c"B").to_bytes(), item_size);
        if element == Element::Object {
            return Err(invalid("the buffer holds Python objects; give numbers or bytes"));
        }
        if purpose == Use::Write && raw.readonly != 0 {
            return Err(read_only());
        }
        // SAFETY: the export is filled in, and has not moved.
        if unsafe { ffi::PyBuffer_IsContiguous(raw, b'C' as _) } != 0 {
            let start = start_at(raw.buf.cast(), len);
            return Ok(Self { start, len, element, item_size, _keeper: Keeper::Export(export) });
        }
        if purpose != Use::Read {
            return Err(strided());
        }
        let mut copy = room_for(len)?;
        // SAFETY: the vector has room for the export's length, all of which a success writes.
        unsafe {
            if ffi::PyBuffer_ToContiguous(copy.as_mut_ptr().cast(), raw, raw.len, b'C' as _) != 0 {
                return Err(PyErr::fetch(object.py()));
            }
            copy.set_len(len);
        }
        Ok(Self::of_copy(copy, element, item_size))
    }

    fn of_tensor(object: &Bound<'_, PyAny>, purpose: Use) -> PyResult<Self> {
        let dlpack::Tensor { keeper, start, len, element, item_size, is_contiguous, is_writable } =
            dlpack::Tensor::of(object)?;
        if !is_contiguous {
            return Err(strided());
        }
        if purpose == Use::Write && !is_writable {
            return Err(read_only());
        }
        Ok(Self {
            start: start_at(start, len),
            len,
            element,
            item_size,
            _keeper: Keeper::Object(keeper),
        })
    }

    /// The room in a `bytes` that Python has not seen yet.
    pub fn of_new_bytes(bytes: &Bound<'_, PyBytes>, len: usize) -> Self {
        let (start, _keeper) =
            (super::start_of(bytes), Keeper::Object(bytes.clone().into_any().unbind()));
        Self { start: start_at(start, len), len, element: Element::Opaque, item_size: 1, _keeper }
    }

    fn of_copy(mut copy: Vec<u8>, element: Element, item_size: usize) -> Self {
        let (start, len) = (start_at(copy.as_mut_ptr(), copy.len()), copy.len());
        Self { start, len, element, item_size, _keeper: Keeper::Copy(copy) }
    }

    pub fn copied(&self) -> PyResult<Self> {
        let mut copy = room_for(self.len)?;
        copy.extend_from_slice(self.bytes());
        Ok(Self::of_copy(copy, self.element, self.item_size))
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the keeper holds them in place. As with any I/O, the program does not change a
        // buffer that it has given to a call.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        let (own, others) = (self.start.addr().get(), other.start.addr().get());
        own < others + other.len && others < own + self.len
    }
}

/// An empty buffer's address may be null, or misaligned for its numbers.
fn start_at(start: *mut u8, len: usize) -> NonNull<u8> {
    NonNull::new(start).filter(|_| len > 0).unwrap_or(NonNull::<u128>::dangling().cast())
}

/// An empty vector with that capacity, or `OutOfMemory`.
pub fn room_for(len: usize) -> PyResult<Vec<u8>> {
    let mut room = Vec::new();
    room.try_reserve_exact(len).map_err(|_| {
        error::new(ErrorKind::OutOfMemory, format!("there is no memory for {len} more bytes"))
    })?;
    Ok(room)
}

fn read_only() -> PyErr {
    invalid("the buffer is read-only; give one that can be written, such as a bytearray")
}

fn strided() -> PyErr {
    invalid(
        "the buffer is not contiguous in C's order; use numpy.ascontiguousarray or a tensor's \
         contiguous(), and copy any result back",
    )
}
