//! Frames laid end to end in a growing byte buffer, as stream links send and receive them.

use crate::body::Body;
use crate::frame::{HEADER_LEN, Header};
use crate::memory::Span;

#[derive(Default)]
pub struct FrameQueue {
    bytes: Vec<u8>,
    start: usize,
}

impl FrameQueue {
    #[inline]
    pub fn len(&self) -> usize {
        self.bytes.len() - self.start
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.bytes[self.start..]
    }

    #[inline]
    pub fn push(&mut self, header: Header, body: impl Body) {
        let len = body.size();
        let room = self.room(HEADER_LEN + len).as_ptr();
        // SAFETY: `room` has space for both parts, and the two writes initialize all of it.
        unsafe {
            room.cast::<[u8; HEADER_LEN]>().write(header.with_body_len(len).to_bytes());
            body.copy_to(room.add(HEADER_LEN));
            self.grow(HEADER_LEN + len);
        }
    }

    pub fn push_bytes(&mut self, bytes: &[u8]) {
        let room = self.room(bytes.len()).as_ptr();
        // SAFETY: `room` has space for the bytes, which initialize all of it.
        unsafe {
            bytes.copy_to(room);
            self.grow(bytes.len());
        }
    }

    /// Space for `len` bytes after the end. It may move what is queued.
    #[inline]
    pub fn room(&mut self, len: usize) -> Span {
        if self.bytes.capacity() - self.bytes.len() < len {
            self.compact();
            self.bytes.reserve(len.max(self.len()));
        }
        Span::new(self.bytes.spare_capacity_mut().as_mut_ptr().cast(), len)
    }

    /// Makes sure that `len` more bytes need no allocation. False if there is no memory for them.
    #[inline]
    #[must_use]
    pub fn try_room(&mut self, len: usize) -> bool {
        self.bytes.capacity() - self.bytes.len() >= len || {
            self.compact();
            // With less to spare, a long queue would be moved for every read.
            self.bytes.try_reserve(len.max(self.len())).is_ok()
        }
    }

    /// All the space after the end, without growing.
    pub fn spare(&mut self) -> Span {
        self.room(self.bytes.capacity() - self.bytes.len())
    }

    #[cold]
    fn compact(&mut self) {
        self.bytes.drain(..self.start);
        self.start = 0;
    }

    /// # Safety
    /// The first `len` bytes of the last [`room`](Self::room) must have been written.
    #[inline]
    pub unsafe fn grow(&mut self, len: usize) {
        // SAFETY: the caller initialized these bytes, which are within the capacity.
        unsafe { self.bytes.set_len(self.bytes.len() + len) }
    }

    /// The first header, and as much of its body as is here.
    #[inline]
    pub fn front(&self) -> Option<(Header, &[u8])> {
        let header = Header::from_bytes(self.bytes().first_chunk()?);
        let rest = self.bytes().get(header.body_offset()..)?;
        Some((header, &rest[..rest.len().min(header.body_len())]))
    }

    #[inline]
    pub fn advance(&mut self, len: usize) {
        assert!(len <= self.len());
        self.start += len;
        if self.is_empty() {
            self.bytes.clear();
            self.start = 0;
        }
    }

    /// Gives the memory back if nothing is queued, and says whether it did.
    pub fn trim(&mut self) -> bool {
        if self.is_empty() {
            *self = Self::default();
        }
        self.is_empty()
    }
}
