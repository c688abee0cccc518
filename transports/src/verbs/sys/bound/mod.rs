//! libibverbs, through whichever binding the build has.
//!
//! The calls that may take one of its process-wide locks hold forks off: those that list devices,
//! and those that pin or unpin memory.

mod context;
mod device;
mod pair;
mod queues;

use std::ffi::{CStr, c_int};
use std::io;
use std::os::fd::BorrowedFd;
use std::ptr::NonNull;

#[cfg(not(feature = "rdma-sys"))]
use rdma_mummy_sys as ibv;
#[cfg(feature = "rdma-sys")]
use rdma_sys as ibv;

pub(crate) use device::{Device, Region};
pub(crate) use pair::{ChainRoom, QueuePair};
pub(crate) use queues::Queues;

/// For the calls that give null and set `errno`.
fn made<T>(object: *mut T) -> io::Result<NonNull<T>> {
    NonNull::new(object).ok_or_else(io::Error::last_os_error)
}

/// For the calls that give an error's number, or in some providers -1.
fn checked(result: c_int) -> io::Result<()> {
    match result {
        0 => Ok(()),
        -1 => Err(io::Error::last_os_error()),
        number => Err(io::Error::from_raw_os_error(number.abs())),
    }
}

/// # Safety
/// `T` must be one of the binding's structs of integers and pointers.
#[inline(always)]
unsafe fn blank<T>() -> T {
    // SAFETY: zero is a value of every integer and pointer.
    unsafe { std::mem::zeroed() }
}

fn never_block(descriptor: BorrowedFd<'_>) -> io::Result<()> {
    Ok(rustix::io::ioctl_fionbio(descriptor, true)?)
}

/// libibverbs' name for a completion's status.
pub(crate) fn status_text(status: u32) -> String {
    // SAFETY: there is a completion, so the library is loaded. It names any number, statically.
    unsafe { CStr::from_ptr(ibv::ibv_wc_status_str(status)) }.to_string_lossy().into_owned()
}
