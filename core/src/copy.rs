//! Copies that are quicker than a plain call to `memcpy`, for the lengths of frames.

use std::mem::MaybeUninit;
use std::ptr;

/// `copy_nonoverlapping`, without the call that would cost more than a short copy itself.
///
/// # Safety
/// As for [`ptr::copy_nonoverlapping`].
#[inline(always)]
pub unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: `from` and `to` are valid for `len` bytes and disjoint. Each arm stays within that.
    unsafe {
        if len.wrapping_sub(8) <= 8 {
            copy_ends::<8>(from, to, len);
        } else if len > PIECE {
            copy_long(from, to, len);
        } else if len > 128 {
            ptr::copy_nonoverlapping(from, to, len);
        } else if len > 64 {
            copy_ends::<64>(from, to, len);
        } else if len >= 32 {
            copy_ends::<32>(from, to, len);
        } else if len >= 16 {
            copy_ends::<16>(from, to, len);
        } else if len >= 4 {
            copy_ends::<4>(from, to, len);
        } else if len >= 2 {
            copy_ends::<2>(from, to, len);
        } else if len == 1 {
            copy_ends::<1>(from, to, len);
        }
    }
}

/// The C library copies so much with vector instructions, and more with the processor's string copy.
const PIECE: usize = 2 << 10;

/// On Zen 3 that is ten times slower if the destination lies just past the source within a page,
/// as it often does between two large allocations.
///
/// # Safety
/// As for [`copy`].
#[inline(never)]
unsafe fn copy_long(from: *const u8, to: *mut u8, len: usize) {
    let is_slow = (1..32).contains(&(to.addr().wrapping_sub(from.addr()) % 4096));
    let step = if is_slow { PIECE } else { len };
    for at in (0..len).step_by(step) {
        // SAFETY: each piece lies within the caller's ranges.
        unsafe { ptr::copy_nonoverlapping(from.add(at), to.add(at), step.min(len - at)) };
    }
}

/// Copies to or from a region. The two may overlap.
///
/// A word is moved by one load and one store. `copy` would store it twice, and so could undo a
/// change that the region's owner made on seeing the first.
///
/// # Safety
/// As for [`ptr::copy`].
#[inline(always)]
pub unsafe fn copy_once(from: *const u8, to: *mut u8, len: usize) {
    #[derive(Clone, Copy)]
    #[repr(C, packed)]
    struct Unaligned<T>(T);

    #[inline(always)]
    unsafe fn word<T: Copy>(from: *const u8, to: *mut u8) {
        // SAFETY: `from` is readable and `to` writable for a `T`, and neither need be aligned.
        unsafe {
            to.cast::<Unaligned<T>>().write_volatile(from.cast::<Unaligned<T>>().read_volatile())
        }
    }

    // SAFETY: `from` is readable and `to` writable for `len` bytes, and each arm moves just that.
    unsafe {
        match len {
            8 => word::<u64>(from, to),
            4 => word::<u32>(from, to),
            2 => word::<u16>(from, to),
            1 => word::<u8>(from, to),
            _ if len > PIECE && from.addr().abs_diff(to.addr()) >= len => copy_long(from, to, len),
            _ => ptr::copy(from, to, len),
        }
    }
}

/// Copies between `N` and `2 * N` bytes as two moves that may overlap.
///
/// # Safety
/// As for [`copy`], and `N <= len`.
#[inline(always)]
unsafe fn copy_ends<const N: usize>(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: `N <= len`, so both moves are within the caller's ranges.
    unsafe {
        let first = from.cast::<MaybeUninit<[u8; N]>>().read();
        let last = from.add(len - N).cast::<MaybeUninit<[u8; N]>>().read();
        to.cast::<MaybeUninit<[u8; N]>>().write(first);
        to.add(len - N).cast::<MaybeUninit<[u8; N]>>().write(last);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copy_moves_exactly_the_bytes_asked_for() {
        let from: Vec<u8> = (0..9000).map(|i| (i % 251 + 1) as u8).collect();
        for len in (0..1200).chain([4095, 4096, 4097, 8999]) {
            let mut to = vec![0; len + 2];
            // SAFETY: both vectors hold `len` bytes after their first.
            unsafe { copy(from[1..].as_ptr(), to[1..].as_mut_ptr(), len) };
            assert_eq!(to, [&[0], &from[1..=len], &[0]].concat(), "{len} bytes");
        }
    }
}
