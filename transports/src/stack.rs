//! A larger stack for cold calls, since the caller may be a user-level thread with 16 KiB.
//!
//! It is for code whose frames are not ours to shrink (hwloc, libibverbs, PMIx, the resolver and
//! the loader), and for making or ending a worker or a link, which are moved by value.

use corosensei::stack::DefaultStack;

const SIZE: usize = 1 << 20;

/// Runs `call` on this thread, on a stack that is mapped for it. That costs some microseconds.
///
/// It always switches: nothing tells how much is left of a stack that the host made itself.
pub fn with_large_stack<T>(call: impl FnOnce() -> T) -> T {
    // Inlined below, its frame would be on the small stack too.
    #[inline(never)]
    fn apart<T>(call: impl FnOnce() -> T) -> T {
        call()
    }

    match DefaultStack::new(SIZE) {
        Ok(stack) => corosensei::on_stack(stack, || apart(call)),
        // With no memory to map, the call is likely to fail too, and can say so better.
        Err(_) => apart(call),
    }
}
