//! Keeps the program's panics out of the library, which may be in the middle of a frame, or have
//! borrowed memory in its tables.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// Runs code of the program's. False if it panicked, which the panic hook has then reported.
#[inline(always)]
pub fn contain(code: impl FnOnce()) -> bool {
    catch_unwind(AssertUnwindSafe(code)).map_err(discard).is_ok()
}

/// What a panic carries is the program's too, and may panic when it is dropped.
#[cold]
fn discard(panic: Box<dyn Any + Send>) {
    std::mem::forget(catch_unwind(AssertUnwindSafe(|| drop(panic))));
}
