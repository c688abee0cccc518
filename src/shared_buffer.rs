//! Buffers that stay registered: the library's own, and memory that the program has handed over.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::panic::RefUnwindSafe;
use std::sync::Arc;

use bytes::Bytes;
use selvedge_core::memory::Span;
use selvedge_transports::{Block, Registration};

use crate::storage::Storage;

/// Memory from [`Context::allocate`](crate::Context::allocate), which peers of the same user on
/// this host map. Long messages to and from it are copied once, with no system call. An RDMA
/// adapter registers it once, and then reads it with no copy at all.
///
/// [`Context::register`](crate::Context::register) makes one of the program's own memory, which an
/// adapter treats in the same way, and which peers do not map.
///
/// An allocated one starts zeroed and 64-byte aligned. It may outlive its context. Like a vector, it has a
/// length, which a send sends, and a capacity, which a receive may fill. Any slice of it is sent
/// in the same way, whether borrowed, split off, or made from its [`Bytes`].
///
/// A forked child may write, send and drop the buffers that it inherits, and the parent sees none
/// of that. They are no snapshot, though: a page that the child has not written yet follows the
/// parent's.
///
/// ```
/// let context = selvedge::Context::new()?;
/// let mut buffer = context.allocate(1 << 20)?;
/// buffer[..5].copy_from_slice(b"hello");
/// let back = buffer.split_off(4096);
/// assert_eq!((buffer.len(), back.len()), (4096, (1 << 20) - 4096));
/// assert_eq!(bytes::Bytes::from(buffer).slice(1..5), b"ello"[..]);
/// # Ok::<(), selvedge::Error>(())
/// ```
#[repr(C)]
pub struct SharedBuffer {
    /// Invariant: initialized bytes of `owner`'s that no other value refers to.
    pub(crate) storage: Storage,
    owner: Arc<Owner>,
}

/// It is only kept, and dropped in this order.
enum Owner {
    Library { _block: Block },
    Program { _registration: Registration, _memory: Arc<dyn Send> },
}

// SAFETY: it is never used but to be dropped, and the memory's `Arc` has no clone.
unsafe impl Send for Owner {}
// SAFETY: a shared reference gives access to nothing.
unsafe impl Sync for Owner {}
impl RefUnwindSafe for Owner {}

// SAFETY: a shared reference gives only shared access to bytes that this value alone owns.
unsafe impl Sync for SharedBuffer {}

impl SharedBuffer {
    pub(crate) fn new(block: Block, len: usize) -> Self {
        Self {
            storage: Storage::full(block.span().part(0, len)),
            owner: Arc::new(Owner::Library { _block: block }),
        }
    }

    pub(crate) fn adopt<T: AsMut<[u8]> + Send + 'static>(
        memory: T,
        register: impl FnOnce(Span) -> Registration,
    ) -> Self {
        // Unlike a box, it can move without ending the borrow of its contents.
        let mut memory = Arc::new(memory);
        let bytes = Arc::get_mut(&mut memory).expect("it is new").as_mut();
        let bytes = Span::new(bytes.as_mut_ptr(), bytes.len());
        let owner = Owner::Program { _registration: register(bytes), _memory: memory };
        Self { storage: Storage::full(bytes), owner: Arc::new(owner) }
    }

    /// The most that a receive can put in it.
    pub fn capacity(&self) -> usize {
        self.storage.whole.len()
    }

    /// Changes the length, and none of the bytes.
    ///
    /// # Panics
    /// If `len` is more than the capacity.
    pub fn set_len(&mut self, len: usize) {
        assert!(len <= self.capacity(), "{len} is more than the capacity, {}", self.capacity());
        self.storage.len = len;
    }

    /// Keeps the first `at` bytes of the capacity, and returns the rest as a buffer of its own.
    ///
    /// # Panics
    /// If `at` is more than the capacity.
    #[must_use = "to drop the rest, use set_len"]
    pub fn split_off(&mut self, at: usize) -> Self {
        assert!(at <= self.capacity(), "{at} is more than the capacity, {}", self.capacity());
        let Storage { whole, len } = self.storage;
        self.storage = Storage { whole: whole.part(0, at), len: len.min(at) };
        let storage = Storage { whole: whole.part(at, usize::MAX), len: len.saturating_sub(at) };
        Self { storage, owner: self.owner.clone() }
    }
}

impl Deref for SharedBuffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the invariant. A peer writes these bytes only while a receive owns the buffer.
        unsafe { std::slice::from_raw_parts(self.storage.whole.as_ptr(), self.storage.len) }
    }
}

impl DerefMut for SharedBuffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `deref`, and the borrow is exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.storage.whole.as_ptr(), self.storage.len) }
    }
}

impl AsRef<[u8]> for SharedBuffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl AsMut<[u8]> for SharedBuffer {
    fn as_mut(&mut self) -> &mut [u8] {
        self
    }
}

impl From<SharedBuffer> for Bytes {
    /// Freezes the buffer, without a copy.
    fn from(buffer: SharedBuffer) -> Self {
        Self::from_owner(buffer)
    }
}

impl fmt::Debug for SharedBuffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SharedBuffer({} of {} bytes)", self.len(), self.capacity())
    }
}
