//! The address, capacity and length that describe every writable buffer.

use selvedge_core::memory::Span;

/// Each kind of buffer starts with this, so that reading it needs no branch on the kind.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Storage {
    pub whole: Span,
    pub len: usize,
}

impl Storage {
    #[inline(always)]
    pub fn full(whole: Span) -> Self {
        Self { whole, len: whole.len() }
    }

    #[inline(always)]
    pub fn filled(self) -> Span {
        Span::new(self.whole.as_ptr(), self.len)
    }
}

/// A `Vec<u8>`, taken apart. Invariant: the storage is exactly that vector's parts.
#[repr(transparent)]
pub(crate) struct Heap(pub Storage);

impl Heap {
    #[inline(always)]
    pub fn new(bytes: Vec<u8>) -> Self {
        let mut bytes = std::mem::ManuallyDrop::new(bytes);
        Self(Storage { whole: Span::new(bytes.as_mut_ptr(), bytes.capacity()), len: bytes.len() })
    }

    #[inline(always)]
    pub fn take(&mut self) -> Vec<u8> {
        let Storage { whole, len } = std::mem::replace(&mut self.0, Storage::full(Span::EMPTY));
        // SAFETY: the invariant, which the parts of an empty vector keep.
        unsafe { Vec::from_raw_parts(whole.as_ptr(), len, whole.len()) }
    }
}

impl Drop for Heap {
    #[inline]
    fn drop(&mut self) {
        self.take();
    }
}
