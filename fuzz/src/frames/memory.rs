//! A vector that refuses long allocations, as a machine that is short of memory would.

use selvedge_core::memory::{Memory, Span};

const MOST: usize = 1 << 16;

#[derive(Default)]
pub struct Capped(pub Vec<u8>);

// SAFETY: every span is the vector's own.
unsafe impl Memory for Capped {
    fn parts(&self) -> usize {
        1
    }

    fn source(&self, part: usize) -> Span {
        self.0.source(part)
    }

    fn sink(&mut self, part: usize) -> Option<Span> {
        self.0.sink(part)
    }

    fn peers_may_write(&self) -> bool {
        true
    }

    unsafe fn set_filled(&mut self, len: usize) {
        assert!(len <= self.0.capacity());
        // SAFETY: the first `len` bytes of the sink have been written.
        unsafe { self.0.set_filled(len) }
    }

    unsafe fn set_single_filled(&mut self, len: usize) {
        assert!(len <= self.0.capacity());
        self.0.resize(len, 0);
    }

    fn allocate(len: usize) -> Option<Self> {
        // Zeroed, since the script can claim to have written chunks that it has not.
        (len <= MOST).then(|| Self(vec![0; len]))
    }
}
