//! Memory that the library allocated and the program frees, and the program's own that it registers.

use std::ffi::{c_int, c_void};

use selvedge::{Buffer, Registration};

use crate::arguments::{array, hand_over, required};
use crate::boundary::{answer, free};
use crate::context::selvedge_context_t;
use crate::error::Failed;
use crate::worker::{selvedge_worker_t, state_of};

/// Owns memory that the library allocated. Any thread may free it, even after its context.
pub struct selvedge_buffer_t {
    _memory: Buffer,
}

/// Allocates `len` zeroed bytes, aligned to 64, and stores their address in `data`.
///
/// Any memory can be sent and received, but long messages are fastest in any part of this: peers
/// on this host map it, and an RDMA adapter registers it once. Allocating is slow, so reuse it.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_buffer_new(
    context: Option<&selvedge_context_t>,
    len: usize,
    buffer: Option<&mut *mut selvedge_buffer_t>,
    data: Option<&mut *mut c_void>,
) -> c_int {
    answer(|| {
        hand_over(buffer, "buffer", || {
            let data = required(data, "data")?;
            *data = std::ptr::null_mut();
            let mut memory = required(context, "context")?.context.allocate(len)?;
            *data = memory.as_mut_ptr().cast();
            Ok(selvedge_buffer_t { _memory: memory.into() })
        })
    })
}

/// Takes over a completion's `data`, with no copy, so that it lasts until `buffer` is freed.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_buffer_keep(
    worker: Option<&selvedge_worker_t>,
    data: *const c_void,
    buffer: Option<&mut *mut selvedge_buffer_t>,
) -> c_int {
    answer(|| {
        hand_over(buffer, "buffer", || {
            state_of(worker)?.enter(|state| {
                let kept = state.lent.batch.take(data).or_else(|| state.lent.awaited.take(data));
                kept.map(|memory| selvedge_buffer_t { _memory: memory.into() }).ok_or_else(|| {
                    Failed::invalid(
                        "`data` is not on loan from this worker; keep a completion's data once, \
                         before taking more completions",
                    )
                })
            })
        })
    })
}

/// Frees a buffer's memory. No operation may be using it.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_buffer_free(buffer: Option<Box<selvedge_buffer_t>>) -> c_int {
    free(buffer)
}

/// Keeps memory of the program's registered. Any thread may free it, even after its context.
pub struct selvedge_registration_t {
    _registration: Registration,
}

/// Registers the program's own memory. Each RDMA adapter then registers all of it once, at its first use,
/// and sends, receives and accesses use any part of it where it lies.
///
/// Nothing may free, unmap or remap the memory until selvedge_registration_free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_registration_new(
    context: Option<&selvedge_context_t>,
    data: *mut c_void,
    len: usize,
    registration: Option<&mut *mut selvedge_registration_t>,
) -> c_int {
    answer(|| {
        hand_over(registration, "registration", || {
            let (context, start) =
                (&required(context, "context")?.context, array(data.cast::<u8>(), len, "data")?);
            // SAFETY: this function's comment.
            let _registration = unsafe { context.register_raw(start.cast(), len) }?;
            Ok(selvedge_registration_t { _registration })
        })
    })
}

/// Ends a registration. Operations that are using its memory go on.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_registration_free(
    registration: Option<Box<selvedge_registration_t>>,
) -> c_int {
    free(registration)
}
