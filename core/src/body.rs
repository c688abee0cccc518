//! The sources of a frame's body.

use crate::caches::copy_non_temporal;
use crate::copy::copy;
use crate::memory::Memory;

/// A frame's body, which the link has written straight into the buffer that it reserved.
pub trait Body: Copy {
    fn size(self) -> usize;
    /// The bytes, if they are in one piece.
    fn contiguous(&self) -> Option<&[u8]>;
    /// # Safety
    /// `buffer` must be valid for writing `size()` bytes, and apart from the body.
    unsafe fn copy_to(self, buffer: *mut u8);
    /// The same with non-temporal stores, as far as it can.
    ///
    /// # Safety
    /// As for `copy_to`.
    #[inline(always)]
    unsafe fn copy_non_temporal_to(self, buffer: *mut u8) {
        // SAFETY: the caller vouches for the buffer.
        unsafe {
            match self.contiguous() {
                Some(bytes) => copy_non_temporal(bytes.as_ptr(), buffer, bytes.len()),
                None => self.copy_to(buffer),
            }
        }
    }
}

impl Body for &[u8] {
    #[inline]
    fn size(self) -> usize {
        self.len()
    }

    #[inline]
    fn contiguous(&self) -> Option<&[u8]> {
        Some(self)
    }

    #[inline(always)]
    unsafe fn copy_to(self, buffer: *mut u8) {
        // SAFETY: the caller keeps `buffer` writable for the slice's length, and apart from it.
        unsafe { copy(self.as_ptr(), buffer, self.len()) }
    }
}

/// An active message's header, and the rest of its frame's body.
#[derive(Clone, Copy)]
pub struct Joined<'a, B>(pub &'a [u8], pub B);

impl<B: Body> Body for Joined<'_, B> {
    #[inline(always)]
    fn size(self) -> usize {
        self.0.len() + self.1.size()
    }

    #[inline(always)]
    fn contiguous(&self) -> Option<&[u8]> {
        self.1.contiguous().filter(|_| self.0.is_empty())
    }

    #[inline(always)]
    unsafe fn copy_to(self, buffer: *mut u8) {
        // SAFETY: the caller gave room for both.
        unsafe {
            if !self.0.is_empty() {
                self.0.copy_to(buffer);
            }
            self.1.copy_to(buffer.add(self.0.len()));
        }
    }
}

/// All the parts of a buffer, as one body.
pub(crate) struct Gather<'a, M> {
    pub memory: &'a M,
    /// The sum of the parts' lengths.
    pub len: usize,
}

impl<M> Copy for Gather<'_, M> {}
impl<M> Clone for Gather<'_, M> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<M: Memory> Body for Gather<'_, M> {
    fn size(self) -> usize {
        self.len
    }

    fn contiguous(&self) -> Option<&[u8]> {
        // SAFETY: `Memory` keeps a source valid and unchanged while it is borrowed.
        (self.memory.parts() == 1).then(|| unsafe { self.memory.source(0).as_slice() })
    }

    unsafe fn copy_to(self, mut buffer: *mut u8) {
        for part in 0..self.memory.parts() {
            let span = self.memory.source(part);
            // SAFETY: the parts add up to `len`, for which the caller gave room.
            unsafe { copy(span.as_ptr(), buffer, span.len()) };
            buffer = buffer.wrapping_add(span.len());
        }
    }
}
