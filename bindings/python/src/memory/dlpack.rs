//! Reads a DLPack capsule.
//!
//! The capsule is kept and never marked as consumed, so dropping it runs its maker's deleter.

use std::ffi::{CStr, c_void};

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::IntoPyDict;
use pyo3::{IntoPyObjectExt, ffi, intern};
use selvedge::Scalar;

use super::Element;
use crate::error::invalid;

/// The processor's memory, and the kinds that CUDA and ROCm have pinned.
const HOST_DEVICES: [i32; 3] = [1, 3, 11];
const READ_ONLY: u64 = 1;
const IS_COPIED: u64 = 2;

#[repr(C)]
struct DLTensor {
    data: *mut u8,
    device_type: i32,
    device_id: i32,
    ndim: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

#[repr(C)]
struct DLManagedTensorVersioned {
    major: u32,
    minor: u32,
    manager_ctx: *mut c_void,
    deleter: *mut c_void,
    flags: u64,
    dl_tensor: DLTensor,
}

pub struct Tensor {
    /// Keeps the memory alive.
    pub keeper: Py<PyAny>,
    pub start: *mut u8,
    pub len: usize,
    pub element: Element,
    pub item_size: usize,
    pub is_contiguous: bool,
    pub is_writable: bool,
}

impl Tensor {
    pub fn of(object: &Bound<'_, PyAny>) -> PyResult<Self> {
        let (py, method) = (object.py(), intern!(object.py(), "__dlpack__"));
        let version = [(intern!(py, "max_version"), (1, 0))].into_py_dict(py)?;
        let capsule = object.call_method(method, (), Some(&version)).or_else(|error| {
            // The protocol's way to say that a producer predates versions.
            if error.is_instance_of::<PyTypeError>(py) {
                object.call_method0(method)
            } else {
                Err(error)
            }
        })?;
        let (tensor, flags) = contents(&capsule)?;
        if !HOST_DEVICES.contains(&tensor.device_type) {
            return Err(invalid(format!(
                "the buffer is on a device (DLPack's type {}); copy it to the CPU first",
                tensor.device_type
            )));
        }
        let bits = usize::from(tensor.bits) * usize::from(tensor.lanes);
        if !bits.is_multiple_of(8) {
            return Err(invalid("the buffer's items are not whole bytes; view it as bytes first"));
        }
        let (count, is_contiguous) = tensor.layout();
        let len = count.checked_mul(bits / 8).filter(|&len| len == 0 || !tensor.data.is_null());
        Ok(Self {
            start: tensor.data.wrapping_add(tensor.byte_offset as usize),
            len: len.ok_or_else(|| invalid("the tensor has no memory; give one that has"))?,
            element: tensor.element(),
            item_size: bits / 8,
            is_contiguous,
            is_writable: flags & (READ_ONLY | IS_COPIED) == 0,
            keeper: keeper(object, &capsule)?,
        })
    }
}

/// The capsule, and for a PyTorch tensor what that leaves out. It holds only the tensor, whose
/// storage an assignment to `data` would free, and it drops a lazy negation.
fn keeper(object: &Bound<'_, PyAny>, capsule: &Bound<'_, PyAny>) -> PyResult<Py<PyAny>> {
    let py = object.py();
    let Some(storage) = object.getattr_opt(intern!(py, "untyped_storage"))? else {
        return Ok(capsule.clone().unbind());
    };
    if object.call_method0(intern!(py, "is_neg"))?.is_truthy()? {
        return Err(invalid("the tensor's memory has the opposite sign; use its resolve_neg()"));
    }
    (capsule, storage.call0()?).into_py_any(py)
}

/// The tensor, and its flags.
fn contents<'a>(capsule: &'a Bound<'_, PyAny>) -> PyResult<(&'a DLTensor, u64)> {
    // SAFETY: the object is live, and a valid capsule of that name has a pointer.
    let named = |name: &CStr| unsafe {
        let is_it = ffi::PyCapsule_IsValid(capsule.as_ptr(), name.as_ptr()) != 0;
        is_it.then(|| ffi::PyCapsule_GetPointer(capsule.as_ptr(), name.as_ptr()))
    };
    if let Some(pointer) = named(c"dltensor") {
        // SAFETY: that name promises a structure that starts with a tensor, for the capsule's life.
        return Ok((unsafe { &*pointer.cast() }, 0));
    }
    // SAFETY: every version of this structure starts with its major number.
    let pointer = named(c"dltensor_versioned").filter(|it| unsafe { *it.cast::<u32>() } == 1);
    let pointer = pointer.ok_or_else(|| invalid("__dlpack__ gave no capsule of DLPack 0 or 1"))?;
    // SAFETY: the name and the version promise this structure, for the capsule's life.
    let managed = unsafe { &*pointer.cast::<DLManagedTensorVersioned>() };
    Ok((&managed.dl_tensor, managed.flags))
}

impl DLTensor {
    /// The count of items, and whether they lie side by side in C's order.
    fn layout(&self) -> (usize, bool) {
        let (mut count, mut is_contiguous) = (1_i64, true);
        for axis in (0..self.ndim.max(0) as usize).rev() {
            // SAFETY: the shape has a number for each axis, and so have the strides, if any.
            let (extent, stride) = unsafe {
                (*self.shape.add(axis), (!self.strides.is_null()).then(|| *self.strides.add(axis)))
            };
            is_contiguous &= extent == 1 || stride.is_none_or(|stride| stride == count);
            count = count.saturating_mul(extent);
        }
        (count as usize, is_contiguous || count == 0)
    }

    fn element(&self) -> Element {
        let size = usize::from(self.bits / 8);
        match (self.code, self.lanes) {
            (0, 1) => Element::signed(size),
            (1, 1) => Element::unsigned(size),
            (2, 1) => Element::float(size),
            (4, 1) if size == 2 => Element::Number(Scalar::BF16),
            (5, 1) => Element::complex(size),
            (6, 1) if size == 1 => Element::Bool,
            _ => Element::Opaque,
        }
    }
}
