//! The buffer that a non-blocking operation owns.

use std::fmt;
use std::mem::ManuallyDrop;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::ptr::NonNull;

use bytes::Bytes;
use selvedge_core::memory::{Memory, Span};
use selvedge_transports::contain;

use crate::SharedBuffer;
use crate::reduce::Fold;
use crate::storage::{Heap, Storage};

pub(crate) type Protocol = selvedge_core::Protocol<selvedge_transports::AnyLink, Buffer>;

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
pub struct Buffer(ManuallyDrop<Repr>);

/// A buffer is moved twice for each message, so it is kept to five whole words.
#[repr(C, usize)]
enum Repr {
    Raw(Storage),
    /// A blocking call's, which cannot wait for a peer to finish writing.
    Borrowed(Storage),
    /// Raw memory, with what tells its owner that it is free.
    Guarded(Storage, #[expect(dead_code, reason = "it is only dropped")] Box<Box<dyn Send>>),
    Vec(Heap),
    Shared(SharedBuffer),
    Bytes(Bytes),
    /// None of its parts is a list, and there is not just one.
    List(Vec<Buffer>),
    /// A collective's, which reduces its message.
    Fold(Box<Fold>),
}

// SAFETY: a shared reference only reads, and the maker of a raw buffer allows that on any thread.
unsafe impl Sync for Buffer {}

// A guard is only ever dropped, so a panic cannot leave it half changed.
impl UnwindSafe for Buffer {}
impl RefUnwindSafe for Buffer {}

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
    pub unsafe fn from_raw(ptr: NonNull<u8>, len: usize) -> Self {
        Self::of(Repr::Raw(Storage::full(Span::new(ptr.as_ptr(), len))))
    }

    /// The same, with a `guard` that is dropped when the buffer is. That tells the memory's owner when it is free,
    /// even if nobody takes the completion, as after an [`Operation`](crate::Operation) has been dropped.
    ///
    /// # Safety
    /// As for [`from_raw`](Self::from_raw).
    pub unsafe fn from_raw_with_guard(
        ptr: NonNull<u8>,
        len: usize,
        guard: impl Send + 'static,
    ) -> Self {
        Self::of(Repr::Guarded(
            Storage::full(Span::new(ptr.as_ptr(), len)),
            Box::new(Box::new(guard)),
        ))
    }

    /// # Safety
    /// As for `from_raw`.
    #[inline]
    pub(crate) unsafe fn borrowed(span: Span) -> Self {
        Self::of(Repr::Borrowed(Storage::full(span)))
    }

    /// # Safety
    /// As for `from_raw`, for all of the fold's spans.
    pub(crate) unsafe fn folding(fold: Fold) -> Self {
        Self::of(Repr::Fold(Box::new(fold)))
    }

    /// The list of the two.
    #[inline]
    pub(crate) fn pair(first: Self, second: Self) -> Self {
        match first.parts() == 1 && second.parts() == 1 {
            true => Self::of(Repr::List(vec![first, second])),
            false => [first, second].into_iter().collect(),
        }
    }

    pub(crate) fn as_fold(&self) -> Option<&Fold> {
        if let Repr::Fold(fold) = &*self.0 { Some(fold) } else { None }
    }

    #[inline(always)]
    fn of(repr: Repr) -> Self {
        Self(ManuallyDrop::new(repr))
    }

    #[inline(always)]
    fn into_repr(self) -> Repr {
        // SAFETY: the buffer is not dropped, so its contents are taken only here.
        unsafe { ManuallyDrop::take(&mut ManuallyDrop::new(self).0) }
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

    /// Whether dropping it may run the program's code.
    pub(crate) fn has_owner(&self) -> bool {
        matches!(*self.0, Repr::Guarded(..) | Repr::Bytes(_) | Repr::List(_))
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
        let Storage { whole, len } = self.storage().filter(|storage| {
            !matches!(*self.0, Repr::Raw(_) | Repr::Guarded(..)) || storage.len == 0
        })?;
        // SAFETY: the buffer owns these initialized bytes, and is borrowed exclusively.
        Some(unsafe { std::slice::from_raw_parts_mut(whole.as_ptr(), len) })
    }

    /// The vector that the buffer was made from, or else a copy of its bytes.
    #[inline]
    pub fn into_vec(self) -> Vec<u8> {
        match self.into_repr() {
            Repr::Vec(mut bytes) => bytes.take(),
            other => Self::of(other).copy(),
        }
    }

    fn copy(self) -> Vec<u8> {
        self.into_parts().iter().filter_map(Self::as_slice).collect::<Vec<_>>().concat()
    }

    /// The bytes, which are copied only from a list or a raw buffer.
    pub fn into_bytes(self) -> Bytes {
        match self.into_repr() {
            Repr::Bytes(bytes) => bytes,
            Repr::Shared(bytes) => bytes.into(),
            other => Self::of(other).into_vec().into(),
        }
    }

    /// The shared buffer that this was made from, or else the buffer itself.
    pub fn into_shared(self) -> Result<SharedBuffer, Self> {
        match self.into_repr() {
            Repr::Shared(bytes) => Ok(bytes),
            other => Err(Self::of(other)),
        }
    }

    /// A list's parts, or any other buffer as the only one.
    pub fn into_parts(self) -> Vec<Self> {
        match self.into_repr() {
            Repr::List(parts) => parts,
            other => vec![Self::of(other)],
        }
    }

    /// `None` for a list, and for what is read-only.
    #[inline(always)]
    fn storage(&self) -> Option<Storage> {
        match &*self.0 {
            Repr::Raw(storage) | Repr::Borrowed(storage) | Repr::Guarded(storage, _) => {
                Some(*storage)
            }
            Repr::Vec(Heap(storage)) | Repr::Shared(SharedBuffer { storage, .. }) => Some(*storage),
            Repr::Bytes(_) | Repr::List(_) | Repr::Fold(_) => None,
        }
    }

    #[inline(always)]
    fn storage_mut(&mut self) -> Option<&mut Storage> {
        match &mut *self.0 {
            Repr::Raw(storage) | Repr::Borrowed(storage) | Repr::Guarded(storage, _) => {
                Some(storage)
            }
            Repr::Vec(Heap(storage)) | Repr::Shared(SharedBuffer { storage, .. }) => Some(storage),
            Repr::Bytes(_) | Repr::List(_) | Repr::Fold(_) => None,
        }
    }

    #[inline(always)]
    fn part(&self, part: usize) -> &Self {
        if let Repr::List(parts) = &*self.0 { &parts[part] } else { self }
    }

    /// # Safety
    /// As for [`Memory::set_filled`].
    #[cold]
    #[inline(never)]
    unsafe fn fill_list(&mut self, mut left: usize) {
        let Repr::List(parts) = &mut *self.0 else { return };
        for part in parts {
            let len = part.storage().map_or(0, |storage| storage.whole.len()).min(left);
            // SAFETY: parts are filled in order, so this much of this one was written.
            unsafe { part.set_filled(len) };
            left -= len;
        }
    }
}

// SAFETY: each kind keeps its bytes outside the value, and owns them or has its maker's promise.
#[doc(hidden)]
unsafe impl Memory for Buffer {
    #[inline(always)]
    fn parts(&self) -> usize {
        if let Repr::List(parts) = &*self.0 { parts.len() } else { 1 }
    }

    #[inline(always)]
    fn source(&self, part: usize) -> Span {
        let own = |buffer: &Self| match &*buffer.0 {
            Repr::Bytes(bytes) => Some(Span::of(bytes)),
            _ => buffer.storage().map(Storage::filled),
        };
        own(self).or_else(|| own(self.part(part))).unwrap_or(Span::EMPTY)
    }

    #[inline(always)]
    fn sink(&mut self, part: usize) -> Option<Span> {
        let storage = self.storage().or_else(|| self.part(part).storage());
        storage.map(|storage| storage.whole).or_else(|| self.as_fold().map(Fold::room))
    }

    unsafe fn absorb(&mut self, immediate: Option<u64>, payload: Span) -> bool {
        let Repr::Fold(fold) = &mut *self.0 else { return false };
        // SAFETY: the caller vouches for the payload, and the buffer's maker for the fold's spans.
        unsafe { fold.absorb(immediate, payload) }
    }

    #[inline(always)]
    fn single_sink(&mut self) -> Option<Span> {
        self.storage().map(|storage| storage.whole)
    }

    #[inline(always)]
    fn is_raw(&self) -> bool {
        matches!(*self.0, Repr::Raw(_))
    }

    fn peers_may_write(&self) -> bool {
        !matches!(*self.0, Repr::Borrowed(_))
    }

    #[inline(always)]
    unsafe fn set_filled(&mut self, len: usize) {
        match self.storage_mut() {
            // The first `len` bytes have been written, so a vector's invariant holds.
            Some(storage) => storage.len = len,
            // SAFETY: the first `len` bytes of the list's parts have been written.
            None => unsafe { self.fill_list(len) },
        }
    }

    #[inline(always)]
    unsafe fn set_single_filled(&mut self, len: usize) {
        // SAFETY: the caller has seen that the buffer has a `Storage`.
        unsafe { self.storage_mut().unwrap_unchecked() }.len = len;
    }

    fn footprint(&self) -> usize {
        match &*self.0 {
            Repr::Raw(_) | Repr::Borrowed(_) | Repr::Guarded(..) | Repr::Fold(_) => 0,
            Repr::Vec(Heap(storage)) | Repr::Shared(SharedBuffer { storage, .. }) => {
                storage.whole.len()
            }
            Repr::Bytes(bytes) => {
                if bytes.is_unique() {
                    bytes.len()
                } else {
                    0
                }
            }
            Repr::List(parts) => parts.iter().map(Self::footprint).sum(),
        }
    }

    fn allocate(len: usize) -> Option<Self> {
        Vec::allocate(len).map(Self::from)
    }
}

impl Drop for Buffer {
    /// The contents leave by value, so that a buffer's address is never needed.
    #[inline(always)]
    fn drop(&mut self) {
        /// The owner of a `Bytes` is the program's, and may panic.
        #[inline(never)]
        fn free(repr: Repr) {
            contain(|| drop(repr));
        }

        if !matches!(*self.0, Repr::Raw(_) | Repr::Borrowed(_)) {
            // SAFETY: the field is not used again.
            free(unsafe { ManuallyDrop::take(&mut self.0) });
        }
    }
}

impl Default for Buffer {
    /// A buffer with no bytes and no capacity.
    #[inline(always)]
    fn default() -> Self {
        Self::of(Repr::Raw(Storage::full(Span::EMPTY)))
    }
}

impl From<Vec<u8>> for Buffer {
    #[inline]
    fn from(bytes: Vec<u8>) -> Self {
        Self::of(Repr::Vec(Heap::new(bytes)))
    }
}

impl From<Bytes> for Buffer {
    #[inline]
    fn from(bytes: Bytes) -> Self {
        Self::of(Repr::Bytes(bytes))
    }
}

impl From<SharedBuffer> for Buffer {
    #[inline]
    fn from(bytes: SharedBuffer) -> Self {
        Self::of(Repr::Shared(bytes))
    }
}

impl<B: Into<Buffer>> FromIterator<B> for Buffer {
    /// A list, to gather from or scatter into. Lists within it are flattened.
    fn from_iter<I: IntoIterator<Item = B>>(items: I) -> Self {
        let mut parts = Vec::new();
        for item in items {
            match item.into().into_repr() {
                Repr::List(inner) => parts.extend(inner),
                other => parts.push(Self::of(other)),
            }
        }
        if parts.len() == 1 { parts.remove(0) } else { Self::of(Repr::List(parts)) }
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer({} bytes in {} parts)", self.len(), self.parts())
    }
}
