//! Payload memory as the protocol sees it: spans that it may copy from and to.

use std::mem::MaybeUninit;
use std::ptr;

use crate::caches::copy_non_temporal;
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
            unsafe { copy(span.ptr, buffer, span.len) };
            buffer = buffer.wrapping_add(span.len);
        }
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

/// `copy_nonoverlapping`, without the call that would cost more than a short copy itself.
///
/// # Safety
/// As for [`ptr::copy_nonoverlapping`].
#[inline(always)]
pub unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: `from` and `to` are valid for `len` bytes and disjoint. Each arm stays within that.
    unsafe {
        if len.wrapping_sub(8) <= 8 {
            copy_ends::<8>(from, to, len);
        } else if len > PIECE {
            copy_long(from, to, len);
        } else if len > 128 {
            ptr::copy_nonoverlapping(from, to, len);
        } else if len > 64 {
            copy_ends::<64>(from, to, len);
        } else if len >= 32 {
            copy_ends::<32>(from, to, len);
        } else if len >= 16 {
            copy_ends::<16>(from, to, len);
        } else if len >= 4 {
            copy_ends::<4>(from, to, len);
        } else if len >= 2 {
            copy_ends::<2>(from, to, len);
        } else if len == 1 {
            copy_ends::<1>(from, to, len);
        }
    }
}

/// The C library copies so much with vector instructions, and more with the processor's string copy.
const PIECE: usize = 2 << 10;

/// On Zen 3 that is ten times slower if the destination lies just past the source within a page,
/// as it often does between two large allocations.
///
/// # Safety
/// As for [`copy`].
#[inline(never)]
unsafe fn copy_long(from: *const u8, to: *mut u8, len: usize) {
    let is_slow = (1..32).contains(&(to.addr().wrapping_sub(from.addr()) % 4096));
    let step = if is_slow { PIECE } else { len };
    for at in (0..len).step_by(step) {
        // SAFETY: each piece lies within the caller's ranges.
        unsafe { ptr::copy_nonoverlapping(from.add(at), to.add(at), step.min(len - at)) };
    }
}

/// Copies to or from a region. The two may overlap.
///
/// A word is moved by one load and one store. `copy` would store it twice, and so could undo a
/// change that the region's owner made on seeing the first.
///
/// # Safety
/// As for [`ptr::copy`].
#[inline(always)]
pub unsafe fn copy_once(from: *const u8, to: *mut u8, len: usize) {
    #[derive(Clone, Copy)]
    #[repr(C, packed)]
    struct Unaligned<T>(T);

    #[inline(always)]
    unsafe fn word<T: Copy>(from: *const u8, to: *mut u8) {
        // SAFETY: `from` is readable and `to` writable for a `T`, and neither need be aligned.
        unsafe {
            to.cast::<Unaligned<T>>().write_volatile(from.cast::<Unaligned<T>>().read_volatile())
        }
    }

    // SAFETY: `from` is readable and `to` writable for `len` bytes, and each arm moves just that.
    unsafe {
        match len {
            8 => word::<u64>(from, to),
            4 => word::<u32>(from, to),
            2 => word::<u16>(from, to),
            1 => word::<u8>(from, to),
            _ if len > PIECE && from.addr().abs_diff(to.addr()) >= len => copy_long(from, to, len),
            _ => ptr::copy(from, to, len),
        }
    }
}

/// Copies between `N` and `2 * N` bytes as two moves that may overlap.
///
/// # Safety
/// As for [`copy`], and `N <= len`.
#[inline(always)]
unsafe fn copy_ends<const N: usize>(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: `N <= len`, so both moves are within the caller's ranges.
    unsafe {
        let first = from.cast::<MaybeUninit<[u8; N]>>().read();
        let last = from.add(len - N).cast::<MaybeUninit<[u8; N]>>().read();
        to.cast::<MaybeUninit<[u8; N]>>().write(first);
        to.add(len - N).cast::<MaybeUninit<[u8; N]>>().write(last);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copy_moves_exactly_the_bytes_asked_for() {
        let from: Vec<u8> = (0..9000).map(|i| (i % 251 + 1) as u8).collect();
        for len in (0..1200).chain([4095, 4096, 4097, 8999]) {
            let mut to = vec![0; len + 2];
            // SAFETY: both vectors hold `len` bytes after their first.
            unsafe { copy(from[1..].as_ptr(), to[1..].as_mut_ptr(), len) };
            assert_eq!(to, [&[0], &from[1..=len], &[0]].concat(), "{len} bytes");
        }
    }
}
