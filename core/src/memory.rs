//! Payload memory as the protocol sees it: spans that it may copy from and to.

use std::ptr;

use crate::copy::copy;
use crate::{Error, ErrorKind, error};

/// A range of bytes that someone else owns. Whoever hands one over says how long it is valid.
///
/// It is not a slice, because a peer may be changing the bytes, or they may be uninitialized. It is laid out as an `iovec`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Span {
    ptr: *mut u8,
    len: usize,
}

// SAFETY: a span is only an address and a length. Every access is `unsafe` and states its right.
unsafe impl Send for Span {}

impl Span {
    pub const EMPTY: Self = Self { ptr: ptr::dangling_mut(), len: 0 };

    #[inline]
    pub fn new(ptr: *mut u8, len: usize) -> Self {
        Self { ptr, len }
    }

    /// A span that may only be read.
    #[inline]
    pub fn of(bytes: &[u8]) -> Self {
        Self::new(bytes.as_ptr().cast_mut(), bytes.len())
    }

    #[inline]
    pub fn as_ptr(self) -> *mut u8 {
        self.ptr
    }

    #[inline]
    pub fn len(self) -> usize {
        self.len
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.len == 0
    }

    #[inline]
    pub fn contains(self, other: Self) -> bool {
        let within = other.ptr.addr().wrapping_sub(self.ptr.addr());
        within <= self.len && other.len <= self.len - within
    }

    /// At most `len` bytes from `offset` on.
    #[inline]
    pub fn part(self, offset: usize, len: usize) -> Self {
        assert!(offset <= self.len);
        Self::new(self.ptr.wrapping_add(offset), len.min(self.len - offset))
    }

    /// # Safety
    /// The bytes must be initialized, and stay valid and unchanged for `'a`.
    #[inline]
    pub unsafe fn as_slice<'a>(self) -> &'a [u8] {
        // SAFETY: the caller keeps the bytes initialized, valid and unchanged for `'a`.
        unsafe { std::slice::from_raw_parts(self.ptr, self.len) }
    }
}

/// The buffer that an operation owns until it completes.
///
/// # Safety
/// Spans must stay valid while the value lives, even if it moves. Nothing else may write them,
/// or read a sink. A source must be initialized, and be the start of its part's sink if there is
/// one, since a get writes through it. `allocate` must give one part that holds `len` bytes.
pub unsafe trait Memory: Default {
    /// The number of parts, which is 1 unless this is a list.
    fn parts(&self) -> usize;
    /// The bytes of one part, for a send.
    fn source(&self, part: usize) -> Span;
    /// The buffer in one part, for a receive, or `None` if it is read-only.
    fn sink(&mut self, part: usize) -> Option<Span>;
    /// The buffer, if there is one part and it can be written.
    #[inline(always)]
    fn single_sink(&mut self) -> Option<Span> {
        if self.parts() == 1 { self.sink(0) } else { None }
    }
    /// Offers a buffer that has no `single_sink` a whole payload where it lies. True if it has made
    /// use of that, so that the receive succeeds with no copy.
    ///
    /// # Safety
    /// `payload` must be valid for reading, and apart from the buffer. A peer may be changing it.
    unsafe fn absorb(&mut self, _immediate: Option<u64>, _payload: Span) -> bool {
        false
    }
    /// The length of all the bytes to send.
    fn source_len(&self) -> usize {
        (0..self.parts()).fold(0, |sum, part| self.source(part).len().saturating_add(sum))
    }
    /// The bytes that dropping it would free.
    fn footprint(&self) -> usize {
        self.source_len()
    }
    /// Whether its maker goes on owning the bytes, so that dropping it would do nothing.
    fn is_raw(&self) -> bool {
        false
    }
    /// Whether the call that lent it can wait for a peer to finish writing.
    fn peers_may_write(&self) -> bool;
    /// # Safety
    /// The first `len` bytes of the sinks must have been written.
    unsafe fn set_filled(&mut self, len: usize);
    /// Like `set_filled`, but ahead of the copy, so that the caller has nothing to do after that.
    ///
    /// # Safety
    /// `single_sink` must have given a buffer, whose first `len` bytes are written before anything reads them.
    unsafe fn set_single_filled(&mut self, len: usize);
    fn allocate(len: usize) -> Option<Self>;
}

/// Copies a payload, and fails where `to_vec` would abort the process.
pub fn try_copy(bytes: &[u8]) -> Result<Vec<u8>, Error> {
    let mut copy = Vec::allocate(bytes.len()).ok_or_else(|| {
        let text =
            format!("cannot allocate {} bytes; free memory, or raise `ulimit -v`", bytes.len());
        error::new(ErrorKind::OutOfMemory, text)
    })?;
    copy.extend_from_slice(bytes);
    Ok(copy)
}

// SAFETY: the heap block neither moves nor is shared while the vector is left alone.
unsafe impl Memory for Vec<u8> {
    #[inline]
    fn parts(&self) -> usize {
        1
    }

    #[inline]
    fn source(&self, _: usize) -> Span {
        Span::new(self.as_ptr().cast_mut(), self.len())
    }

    #[inline]
    fn sink(&mut self, _: usize) -> Option<Span> {
        Some(Span::new(self.as_mut_ptr(), self.capacity()))
    }

    fn peers_may_write(&self) -> bool {
        true
    }

    #[inline]
    unsafe fn set_filled(&mut self, len: usize) {
        // SAFETY: the caller wrote these bytes, within the capacity.
        unsafe { self.set_len(len) }
    }

    /// A vector may never hold bytes that are not initialized.
    unsafe fn set_single_filled(&mut self, len: usize) {
        self.resize(len, 0);
    }

    fn allocate(len: usize) -> Option<Self> {
        let mut bytes = Self::new();
        bytes.try_reserve_exact(len).ok().map(|()| bytes)
    }
}

/// A position in a buffer of one or more parts.
#[derive(Clone, Copy, Default)]
pub(crate) struct Cursor {
    part: usize,
    within: usize,
    /// Bytes passed so far.
    pub done: usize,
}

impl Cursor {
    /// The next run of at most `most` bytes. The buffer must have that many left.
    pub fn run(&mut self, most: usize, mut part: impl FnMut(usize) -> Span) -> Span {
        if most == 0 {
            return Span::EMPTY;
        }
        loop {
            let span = part(self.part);
            if self.within < span.len {
                return span.part(self.within, most);
            }
            (self.part, self.within) = (self.part + 1, 0);
        }
    }

    /// Passes `len` bytes of the last run.
    pub fn advance(&mut self, len: usize) {
        self.within += len;
        self.done += len;
    }

    /// The next run of room in a buffer that is known to be writable.
    pub fn next_buffer(&mut self, most: usize, memory: &mut impl Memory) -> Span {
        self.run(most, |part| memory.sink(part).unwrap_or(Span::EMPTY))
    }

    /// # Safety
    /// `from` must be valid for reading, and apart from `memory`.
    pub unsafe fn scatter(&mut self, mut from: Span, memory: &mut impl Memory) {
        while !from.is_empty() {
            let buffer = self.next_buffer(from.len, memory);
            // SAFETY: the caller vouches for `from`, and `Memory` for `buffer`, which is no longer.
            unsafe { copy(from.ptr, buffer.ptr, buffer.len) };
            self.advance(buffer.len);
            from = from.part(buffer.len, usize::MAX);
        }
    }
}
