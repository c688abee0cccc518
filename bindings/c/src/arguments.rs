//! Checks what C passes, and turns it into Rust values.

use std::ffi::{CStr, c_char, c_void};
use std::ptr::NonNull;
use std::time::Duration;

use selvedge::Buffer;

use crate::error::{Failed, Result};
use crate::stack::with_large_stack;

/// A time that sets no limit.
pub const SELVEDGE_FOREVER: i64 = i64::MAX;

#[inline(always)]
pub(crate) fn required<T>(argument: Option<T>, name: &'static str) -> Result<T> {
    argument.ok_or_else(|| missing(name))
}

#[cold]
#[inline(never)]
fn missing(name: &'static str) -> Failed {
    Failed::invalid(format_args!("`{name}` is NULL; give a valid pointer"))
}

#[inline(always)]
pub(crate) fn store<T>(optional: Option<&mut T>, value: T) {
    if let Some(place) = optional {
        *place = value;
    }
}

/// Gives C a new object, or NULL if it cannot be made.
pub(crate) fn hand_over<T>(
    place: Option<&mut *mut T>,
    name: &'static str,
    make: impl FnOnce() -> Result<T>,
) -> Result<()> {
    let place = required(place, name)?;
    *place = std::ptr::null_mut();
    let boxed = || make().map(Box::new);
    // Each frame on its way has a copy or two, and the caller may have only 16 KiB of stack.
    let object = if size_of::<T>() > 1024 { with_large_stack(boxed) } else { boxed() };
    *place = Box::into_raw(object?);
    Ok(())
}

/// `None` for no limit. A negative time has run out.
#[inline(always)]
pub(crate) fn time_limit(nanoseconds: i64) -> Option<Duration> {
    (nanoseconds != SELVEDGE_FOREVER).then(|| Duration::from_nanos(nanoseconds.max(0) as u64))
}

/// # Safety
/// `text` must be null, or end in a zero byte and stay as it is for `'a`.
pub(crate) unsafe fn text<'a>(text: *const c_char, name: &'static str) -> Result<&'a str> {
    let start = required(NonNull::new(text.cast_mut()), name)?;
    // SAFETY: `start` is not null, and the caller keeps it zero-terminated and unchanged for `'a`.
    let text = unsafe { CStr::from_ptr(start.as_ptr()) }.to_str();
    text.map_err(|_| Failed::invalid(format_args!("`{name}` is not UTF-8; give it as UTF-8 text")))
}

/// An array that may be null if it is empty.
#[inline(always)]
pub(crate) fn array<T>(start: *const T, len: usize, name: &'static str) -> Result<NonNull<[T]>> {
    match NonNull::new(start.cast_mut()) {
        Some(start) if len <= isize::MAX as usize / size_of::<T>() => {
            Ok(NonNull::slice_from_raw_parts(start, len))
        }
        Some(_) => Err(too_long(name)),
        None if len == 0 => Ok(NonNull::slice_from_raw_parts(NonNull::dangling(), 0)),
        None => Err(missing(name)),
    }
}

#[cold]
#[inline(never)]
fn too_long(name: &'static str) -> Failed {
    Failed::invalid(format_args!("`{name}` is longer than any memory; is its length negative?"))
}

/// # Safety
/// Unless it is null, `data` must have `len` bytes that stay as they are for `'a`.
#[inline(always)]
pub(crate) unsafe fn bytes<'a>(data: *const c_void, len: usize) -> Result<&'a [u8]> {
    // SAFETY: the caller keeps `len` bytes at `data` readable and unchanged for `'a`.
    array(data.cast(), len, "data").map(|data| unsafe { data.as_ref() })
}

/// # Safety
/// Unless it is null, `data` must have `len` writable bytes that nothing else uses for `'a`.
#[inline(always)]
pub(crate) unsafe fn bytes_mut<'a>(data: *mut c_void, len: usize) -> Result<&'a mut [u8]> {
    // SAFETY: the caller keeps `len` bytes at `data` writable and otherwise unused for `'a`.
    array(data.cast(), len, "data").map(|mut data| unsafe { data.as_mut() })
}

/// The memory that an operation borrows: `len` bytes, or a list of `len` parts.
///
/// # Safety
/// As for [`Buffer::from_raw`], for each part. The list itself must be readable during the call.
#[inline(always)]
pub(crate) unsafe fn lent(data: *const c_void, len: usize, is_list: bool) -> Result<Buffer> {
    if is_list {
        // SAFETY: the caller keeps the list readable now, and its parts valid for the buffer's life.
        return unsafe { lent_list(data.cast(), len) };
    }
    let start = array(data.cast::<u8>(), len, "data")?.cast();
    // SAFETY: the caller keeps `len` bytes at `data` valid until the buffer is dropped.
    Ok(unsafe { Buffer::from_raw(start, len) })
}

/// # Safety
/// As for [`lent`].
#[inline(never)]
unsafe fn lent_list(parts: *const libc::iovec, count: usize) -> Result<Buffer> {
    // SAFETY: the caller keeps `count` entries at `parts` readable until this returns.
    let parts = unsafe { array(parts, count, "data")?.as_ref() };
    let total = parts.iter().try_fold(0_isize, |sum, part| sum.checked_add_unsigned(part.iov_len));
    total.ok_or_else(|| too_long("data"))?;
    let lend = |part: &libc::iovec| {
        let start = array(part.iov_base.cast::<u8>(), part.iov_len, "iov_base")?.cast();
        // SAFETY: the caller keeps each part's bytes valid until the buffer is dropped.
        Ok(unsafe { Buffer::from_raw(start, part.iov_len) })
    };
    parts.iter().map(lend).collect()
}
