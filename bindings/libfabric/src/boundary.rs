//! What crosses back into C: error numbers and texts, and never a panic.

use std::ffi::{c_char, c_int};
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use rustix::io::retry_on_intr;
use selvedge::{Error, ErrorKind};

use crate::abi::{FI_EOTHER, FI_ETRUNC};
use crate::signals::without_sigpipe;

/// The error is a positive `FI_E*` number.
pub type Result<T = ()> = std::result::Result<T, c_int>;

/// A call has panicked, so any object may be half changed.
static HAS_FAILED: AtomicBool = AtomicBool::new(false);

/// Runs a call that returns a count, or a negative error.
#[inline(always)]
pub fn counted(call: impl FnOnce() -> Result<usize>) -> isize {
    if HAS_FAILED.load(Relaxed) {
        return -FI_EOTHER as isize;
    }
    // One word comes back. A `Result` would be stored in parts and loaded whole, and such a load
    // waits for every earlier store, the one to the peer's ring too.
    let call = AssertUnwindSafe(
        #[inline(always)]
        || match call() {
            Ok(count) => count as isize,
            Err(number) => -number as isize,
        },
    );
    catch_unwind(call).unwrap_or_else(|_| {
        HAS_FAILED.store(true, Relaxed);
        -FI_EOTHER as isize
    })
}

/// Runs a call that returns an `ssize_t` of zero, or a negative error.
#[inline(always)]
pub fn posted(call: impl FnOnce() -> Result) -> isize {
    counted(
        #[inline(always)]
        || call().map(|()| 0),
    )
}

/// The same for an `int`.
pub fn checked(call: impl FnOnce() -> Result) -> c_int {
    posted(call) as c_int
}

/// The same for a call that has no error of its own.
pub fn guarded(call: impl FnOnce()) -> c_int {
    checked(|| {
        call();
        Ok(())
    })
}

#[inline(always)]
pub fn ensure(condition: bool, otherwise: c_int) -> Result {
    if condition { Ok(()) } else { Err(otherwise) }
}

pub fn number_of(error: &Error) -> c_int {
    match error.kind() {
        ErrorKind::WouldBlock => libc::EAGAIN,
        ErrorKind::Truncated => FI_ETRUNC,
        ErrorKind::Cancelled => libc::ECANCELED,
        ErrorKind::TimedOut => libc::ETIMEDOUT,
        ErrorKind::Withdrawn => libc::ECONNABORTED,
        ErrorKind::Declined | ErrorKind::Denied => libc::EACCES,
        ErrorKind::Closed | ErrorKind::PeerClosed => libc::ESHUTDOWN,
        ErrorKind::PeerFailed => libc::ECONNRESET,
        ErrorKind::Unreachable => libc::EHOSTUNREACH,
        ErrorKind::Refused => libc::ECONNREFUSED,
        ErrorKind::InvalidInput | ErrorKind::InvalidSetting => libc::EINVAL,
        ErrorKind::OutOfMemory => libc::ENOMEM,
        _ => libc::EIO,
    }
}

/// For an error that a call returns, which has no other way to show its text. A program may repeat
/// that call without end, so errors of one kind are shown ever more seldom.
#[cold]
pub fn explained(error: Error) -> c_int {
    /// By error number.
    static COUNTS: [AtomicU64; 256] = [const { AtomicU64::new(0) }; 256];
    match COUNTS[number_of(&error) as usize % COUNTS.len()].fetch_add(1, Relaxed) + 1 {
        ..=4 => complain(&error),
        count if count.is_power_of_two() => {
            complain(format_args!("{error} ({count} of its kind so far)"))
        }
        _ => {}
    }
    number_of(&error)
}

#[cold]
pub fn complain(text: impl Display) {
    let (line, stderr) = (format!("selvedge: {text}\n"), std::io::stderr());
    // It goes past the standard library's lock, which a fork can leave held.
    without_sigpipe(|| retry_on_intr(|| rustix::io::write(&stderr, line.as_bytes())).map(drop));
}

pub fn of_system(error: rustix::io::Errno) -> c_int {
    error.raw_os_error()
}

/// Copies as much of `text` as fits with a terminator, and gives the number of bytes written.
///
/// # Safety
/// `to` must be null, or have `capacity` writable bytes.
pub unsafe fn write_text(text: &[u8], to: *mut c_char, capacity: usize) -> usize {
    let Some(capacity) = capacity.checked_sub(1).filter(|_| !to.is_null()) else { return 0 };
    let len = text.len().min(capacity);
    // SAFETY: `len` is less than the capacity.
    unsafe {
        std::ptr::copy(text.as_ptr().cast(), to, len);
        to.add(len).write(0);
    }
    len + 1
}

/// Gives out a name as `fi_getname` does: what fits of it, and its whole length.
///
/// # Safety
/// `to` must be null, or have `*len` writable bytes.
pub unsafe fn write_name(name: &[u8], to: *mut u8, len: &mut usize) -> bool {
    let capacity = if to.is_null() { 0 } else { *len };
    // SAFETY: `to` has `capacity` writable bytes, and no more than that are copied.
    unsafe { std::ptr::copy_nonoverlapping(name.as_ptr(), to, name.len().min(capacity)) };
    *len = name.len();
    capacity >= name.len()
}

/// # Safety
/// Unless `len` is zero, `start` must point to that many values, which stay as they are.
#[inline(always)]
pub unsafe fn slice<'a, T>(start: *const T, len: usize) -> &'a [T] {
    // SAFETY: `len` is not zero, so the caller keeps that many values at `start` unchanged.
    if len == 0 { &[] } else { unsafe { std::slice::from_raw_parts(start, len) } }
}
