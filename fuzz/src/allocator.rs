//! An allocator that refuses long blocks, as a machine that is short of memory would.
//!
//! A peer can announce any length. So an allocation of that length which cannot fail is a crash.

use std::alloc::{GlobalAlloc, Layout, System};

const LONGEST: usize = 16 << 20;

struct Frugal;

#[global_allocator]
static FRUGAL: Frugal = Frugal;

// SAFETY: every block is the system allocator's.
unsafe impl GlobalAlloc for Frugal {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // A backtrace takes more than that.
        if layout.size() > LONGEST && !std::thread::panicking() {
            return std::ptr::null_mut();
        }
        // SAFETY: `layout` has a non-zero size, as `GlobalAlloc` requires of the caller.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: `block` came from this allocator, and so from `System`, with this `layout`.
        unsafe { System.dealloc(block, layout) }
    }
}
