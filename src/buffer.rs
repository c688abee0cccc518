//! The buffer that a non-blocking operation owns.

use std::fmt;

use bytes::Bytes;
use selvedge_core::memory::{Memory, Span};

use crate::SharedBuffer;

/// What an operation sends from or receives into, and hands back in its completion.
///
/// Make one with `into()` from a `Vec<u8>`, a [`Bytes`] or a [`SharedBuffer`], or with `collect()`
/// from several, to gather or scatter. A send sends the buffer's length. A receive fills up to its
/// *capacity* and then sets the length, so the same buffer can be posted again as it is.
/// `Bytes` is read-only, and can only be sent.
///
/// ```
/// use selvedge::Buffer;
///
/// let list: Buffer = [Buffer::from(vec![1, 2]), bytes::Bytes::from_static(&[3]).into()]
///     .into_iter()
///     .collect();
/// assert_eq!(list.as_slice(), None);
/// assert_eq!(list.into_vec(), [1, 2, 3]);
/// ```
pub struct Buffer(Repr);

enum Repr {
    Vec(Vec<u8>),
    Bytes(Bytes),
    Shared(SharedBuffer),
    /// `borrowed` is a blocking call's, which cannot wait for a peer to finish writing.
    Raw {
        room: Span,
        len: usize,
        borrowed: bool,
    },
    /// None of its parts is a list, and there is not just one.
    List(Vec<Buffer>),
}

// SAFETY: a shared reference only reads, and the maker of a raw buffer allows that on any thread.
unsafe impl Sync for Buffer {}

impl Buffer {
    /// A buffer of `len` bytes of memory that the caller goes on owning. It is for bindings.
    ///
    /// # Safety
    /// Until the buffer is dropped, with its completion or its worker, the memory must be valid on
    /// any thread: initialized and unchanged for a send, and writable for a receive. A receive's
    /// memory may be written by another process, and must not be read or referred to before the
    /// completion. Receives may overlap each other, and then leave unspecified bytes. The accessors
    /// need the bytes to be initialized.
    #[inline]
    pub unsafe fn from_raw(ptr: *mut u8, len: usize) -> Self {
        let room = if len == 0 { Span::EMPTY } else { Span::new(ptr, len) };
        Self(Repr::Raw { room, len, borrowed: false })
    }

    /// # Safety
    /// As for `from_raw`.
    #[inline]
    pub(crate) unsafe fn borrowed(room: Span) -> Self {
        Self(Repr::Raw { room, len: room.len(), borrowed: true })
    }

    pub(crate) fn is_raw(&self) -> bool {
        matches!(self.0, Repr::Raw { .. })
    }

    /// The length, which for a list is that of all its parts.
    #[inline]
    pub fn len(&self) -> usize {
        (0..self.parts()).map(|part| self.source(part).len()).sum()
    }

    /// Whether the length is zero.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The bytes, or `None` for a list.
    #[inline]
    pub fn as_slice(&self) -> Option<&[u8]> {
        // SAFETY: the source is initialized, and stays as it is while `self` is borrowed.
        (self.parts() == 1).then(|| unsafe { self.source(0).as_slice() })
    }

    /// The bytes, or `None` for a list, a `Bytes` or a raw buffer.
    #[inline]
    pub fn as_mut_slice(&mut self) -> Option<&mut [u8]> {
        match &mut self.0 {
            Repr::Vec(bytes) => Some(bytes),
            Repr::Shared(bytes) => Some(bytes),
            _ => None,
        }
    }

    /// The vector that the buffer was made from, or else a copy of its bytes.
    #[inline]
    pub fn into_vec(self) -> Vec<u8> {
        match self.0 {
            Repr::Vec(bytes) => bytes,
            other => Self(other).copy(),
        }
    }

    fn copy(self) -> Vec<u8> {
        self.into_parts().iter().filter_map(Self::as_slice).collect::<Vec<_>>().concat()
    }

    /// The bytes, which are copied only from a list or a raw buffer.
    pub fn into_bytes(self) -> Bytes {
        match self.0 {
            Repr::Bytes(bytes) => bytes,
            Repr::Shared(bytes) => bytes.into(),
            other => Self(other).into_vec().into(),
        }
    }

    /// The shared buffer that this was made from, or else the buffer itself.
    pub fn into_shared(self) -> Result<SharedBuffer, Self> {
        match self.0 {
            Repr::Shared(bytes) => Ok(bytes),
            other => Err(Self(other)),
        }
    }

    /// A list's parts, or any other buffer as the only one.
    pub fn into_parts(self) -> Vec<Self> {
        match self.0 {
            Repr::List(parts) => parts,
            other => vec![Self(other)],
        }
    }

    #[inline(always)]
    fn own_source(&self) -> Span {
        match &self.0 {
            Repr::Vec(bytes) => bytes.source(0),
            Repr::Bytes(bytes) => Span::of(bytes),
            Repr::Shared(bytes) => bytes.room().part(0, bytes.len()),
            Repr::Raw { room, len, .. } => Span::new(room.as_ptr(), *len),
            Repr::List(_) => Span::EMPTY,
        }
    }

    #[inline(always)]
    fn own_sink(&mut self) -> Option<Span> {
        match &mut self.0 {
            Repr::Vec(bytes) => bytes.sink(0),
            Repr::Shared(bytes) => Some(bytes.room()),
            Repr::Raw { room, .. } => Some(*room),
            Repr::Bytes(_) | Repr::List(_) => None,
        }
    }

    /// # Safety
    /// As for [`Memory::set_filled`].
    #[cold]
    unsafe fn fill_list(parts: &mut [Self], mut left: usize) {
        for part in parts {
            let len = part.own_sink().map_or(0, Span::len).min(left);
            // SAFETY: parts are filled in order, so this much of this one was written.
            unsafe { part.set_filled(len) };
            left -= len;
        }
    }
}

// SAFETY: each kind keeps its bytes outside the value, and owns them or has its maker's promise.
unsafe impl Memory for Buffer {
    #[inline(always)]
    fn parts(&self) -> usize {
        if let Repr::List(parts) = &self.0 { parts.len() } else { 1 }
    }

    #[inline(always)]
    fn source(&self, part: usize) -> Span {
        if let Repr::List(parts) = &self.0 { &parts[part] } else { self }.own_source()
    }

    #[inline(always)]
    fn sink(&mut self, part: usize) -> Option<Span> {
        match &mut self.0 {
            Repr::List(parts) => parts[part].own_sink(),
            _ => self.own_sink(),
        }
    }

    fn peers_may_write(&self) -> bool {
        !matches!(self.0, Repr::Raw { borrowed: true, .. })
    }

    #[inline(always)]
    unsafe fn set_filled(&mut self, filled: usize) {
        match &mut self.0 {
            // SAFETY: the caller's promise.
            Repr::Vec(bytes) => unsafe { bytes.set_filled(filled) },
            Repr::Shared(bytes) => bytes.set_len(filled),
            Repr::Raw { len, .. } => *len = filled,
            // SAFETY: the caller's promise.
            Repr::List(parts) => unsafe { Self::fill_list(parts, filled) },
            Repr::Bytes(_) => {}
        }
    }

    fn allocate(len: usize) -> Option<Self> {
        Vec::allocate(len).map(Self::from)
    }
}

impl Default for Buffer {
    /// An empty vector.
    #[inline]
    fn default() -> Self {
        Vec::new().into()
    }
}

impl From<Vec<u8>> for Buffer {
    #[inline]
    fn from(bytes: Vec<u8>) -> Self {
        Self(Repr::Vec(bytes))
    }
}

impl From<Bytes> for Buffer {
    #[inline]
    fn from(bytes: Bytes) -> Self {
        Self(Repr::Bytes(bytes))
    }
}

impl From<SharedBuffer> for Buffer {
    #[inline]
    fn from(bytes: SharedBuffer) -> Self {
        Self(Repr::Shared(bytes))
    }
}

impl<B: Into<Buffer>> FromIterator<B> for Buffer {
    /// A list, to gather from or scatter into. Lists within it are flattened.
    fn from_iter<I: IntoIterator<Item = B>>(items: I) -> Self {
        let mut parts = Vec::new();
        for item in items {
            match item.into().0 {
                Repr::List(inner) => parts.extend(inner),
                other => parts.push(Self(other)),
            }
        }
        if parts.len() == 1 { parts.remove(0) } else { Self(Repr::List(parts)) }
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer({} bytes in {} parts)", self.len(), self.parts())
    }
}
