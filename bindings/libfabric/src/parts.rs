//! The program's buffers for one operation.

use std::ffi::c_void;
use std::ptr::NonNull;

use libc::iovec;
use selvedge::Buffer;

use crate::boundary::{Result, ensure, slice};
use crate::limits;

/// Invariant: each part stays valid, and the provider's alone, until its operation ends.
#[derive(Clone, Copy)]
pub enum Parts<'a> {
    One(iovec),
    Many(&'a [iovec]),
}

/// The same with its own list, for after the call has returned.
pub enum KeptParts {
    One(iovec),
    Many(Vec<iovec>),
}

// SAFETY: the program lends its buffers to whichever thread makes progress.
unsafe impl Send for KeptParts {}

impl KeptParts {
    pub const NONE: Self = Self::Many(Vec::new());

    pub fn parts(&self) -> Parts<'_> {
        match self {
            Self::One(part) => Parts::One(*part),
            Self::Many(parts) => Parts::Many(parts),
        }
    }
}

impl<'a> Parts<'a> {
    pub const NONE: Self = Self::Many(&[]);

    /// # Safety
    /// The buffer must keep the invariant.
    #[inline(always)]
    pub unsafe fn one(start: *mut c_void, len: usize) -> Self {
        Self::One(iovec { iov_base: start, iov_len: len })
    }

    /// # Safety
    /// The list must be valid during the call, and its buffers must keep the invariant.
    #[inline(always)]
    pub unsafe fn list(list: *const iovec, count: usize) -> Result<Self> {
        ensure(count <= limits::PARTS, libc::EINVAL)?;
        // SAFETY: the caller keeps `count` entries at `list` readable until this returns.
        Ok(match unsafe { slice(list, count) } {
            [one] => Self::One(*one),
            many => Self::Many(many),
        })
    }

    #[inline(always)]
    pub fn len(self) -> usize {
        match self {
            Self::One(part) => part.iov_len,
            Self::Many(parts) => parts.iter().map(|part| part.iov_len).sum(),
        }
    }

    /// Where the first starts.
    #[inline(always)]
    pub fn address(self) -> usize {
        match self {
            Self::One(part) | Self::Many(&[part, ..]) => part.iov_base.expose_provenance(),
            Self::Many([]) => 0,
        }
    }

    #[inline(always)]
    pub fn lend(self) -> Buffer {
        match self {
            // SAFETY: the invariant.
            Self::One(part) => unsafe { raw_buffer(part.iov_base.cast(), part.iov_len) },
            Self::Many([]) => Buffer::default(),
            Self::Many(parts) => parts.iter().map(|&part| Self::One(part).lend()).collect(),
        }
    }

    /// The bytes of a source, which are gathered into `scratch` unless they are in one piece.
    #[inline(always)]
    pub fn bytes<'s>(self, scratch: &'s mut Vec<u8>) -> &'s [u8]
    where
        'a: 's,
    {
        match self {
            // SAFETY: the invariant.
            Self::One(part) => unsafe { slice(part.iov_base.cast(), part.iov_len) },
            Self::Many(_) => {
                scratch.clear();
                self.append_to(scratch);
                scratch
            }
        }
    }

    fn each(&self) -> &[iovec] {
        match self {
            Self::One(part) => std::slice::from_ref(part),
            Self::Many(parts) => parts,
        }
    }

    pub fn keep(self) -> KeptParts {
        match self {
            Self::One(part) => KeptParts::One(part),
            Self::Many(parts) => KeptParts::Many(parts.to_vec()),
        }
    }

    /// Scatters `bytes` over the start of a result.
    pub fn fill(self, mut bytes: &[u8]) {
        for part in self.each() {
            let (now, rest) = bytes.split_at(part.iov_len.min(bytes.len()));
            if !now.is_empty() {
                // SAFETY: the invariant.
                unsafe {
                    part.iov_base.cast::<u8>().copy_from_nonoverlapping(now.as_ptr(), now.len())
                };
            }
            bytes = rest;
        }
    }

    pub fn append_to(self, bytes: &mut Vec<u8>) {
        for part in self.each() {
            // SAFETY: the invariant.
            bytes.extend_from_slice(unsafe { slice(part.iov_base.cast(), part.iov_len) });
        }
    }
}

/// # Safety
/// As for `Buffer::from_raw`, but an empty one may be null.
#[inline(always)]
pub unsafe fn raw_buffer(start: *mut u8, len: usize) -> Buffer {
    // SAFETY: the caller keeps `len` bytes at `start` valid until the buffer is dropped.
    unsafe { Buffer::from_raw(NonNull::new(start).unwrap_or(NonNull::dangling()), len) }
}
