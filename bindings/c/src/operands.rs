//! Checks that a collective's input and output are apart.

use std::ffi::c_void;

use selvedge::Buffer;

use crate::arguments::{array, bytes, bytes_mut, lent};
use crate::error::{Failed, Result};

#[inline]
fn check_apart(input: (*const c_void, usize), output: (*mut c_void, usize)) -> Result<()> {
    array(input.0.cast::<u8>(), input.1, "input")?;
    array(output.0.cast::<u8>(), output.1, "output")?;
    let (from, to) = (input.0.addr(), output.0.addr());
    if from.max(to) < from.saturating_add(input.1).min(to.saturating_add(output.1)) {
        return Err(Failed::invalid("`input` and `output` overlap; give separate memory"));
    }
    Ok(())
}

/// # Safety
/// As for [`lent`].
#[inline]
pub(crate) unsafe fn apart(
    input: (*const c_void, usize),
    output: (*mut c_void, usize),
) -> Result<(Buffer, Buffer)> {
    check_apart(input, output)?;
    // SAFETY: the caller keeps both valid until the buffers are dropped.
    unsafe { Ok((lent(input.0, input.1, false)?, lent(output.0, output.1, false)?)) }
}

/// # Safety
/// As for [`bytes`] and [`bytes_mut`].
#[inline]
pub(crate) unsafe fn borrowed<'a>(
    input: (*const c_void, usize),
    output: (*mut c_void, usize),
) -> Result<(&'a [u8], &'a mut [u8])> {
    check_apart(input, output)?;
    // SAFETY: the caller keeps both valid for `'a`, and they are apart.
    unsafe { Ok((bytes(input.0, input.1)?, bytes_mut(output.0, output.1)?)) }
}
