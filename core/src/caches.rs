//! Writing memory that another core has read, which is far slower than reading what it wrote.
//!
//! Each such store waits until the reader has given up its line, and later stores queue behind it.

use crate::copy::copy;

/// Only speed depends on this being the processor's own.
pub const LINE: usize = 64;

/// From this length `copy_non_temporal` can be the quickest way for a message.
pub const MESSAGE_BYPASS: usize = 8 << 10;
/// The same for a stream, whose reader does not hand its lines back.
pub const STREAM_BYPASS: usize = 2 << 10;

/// Asks for a line that is about to be read.
#[inline(always)]
pub fn prefetch(line: *const u8) {
    // SAFETY: a prefetch changes no state and never faults.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!("prefetcht0 [{}]", in(reg) line, options(nostack, preserves_flags, readonly));
    }
    // SAFETY: as above.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) line, options(nostack, preserves_flags, readonly));
    }
    let _ = line;
}

/// Asks for a line that is about to be written.
#[inline(always)]
pub fn prefetch_for_write(line: *mut u8) {
    // SAFETY: a prefetch changes no state and never faults.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) line, options(nostack, preserves_flags, readonly));
    }
    // SAFETY: as above.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("prfm pstl1keep, [{}]", in(reg) line, options(nostack, preserves_flags, readonly));
    }
    let _ = line;
}

/// Takes lines from their readers all at once, by writing the last byte of each. A prefetch would
/// not do: some processors ignore one for a line that they share.
///
/// # Safety
/// `count` lines from `first` must be valid for writing, and their contents must mean nothing.
#[inline(always)]
pub unsafe fn take_lines(first: *mut u8, count: usize) {
    for line in 1..=count {
        // SAFETY: the byte is in one of the `count` writable lines, whose contents mean nothing.
        unsafe { first.add(line * LINE - 1).write_volatile(0) };
    }
}

/// Like [`copy`], but whole lines go straight to memory, and so wait for no reader.
///
/// # Safety
/// As for [`copy`].
#[cfg(target_arch = "x86_64")]
pub unsafe fn copy_non_temporal(from: *const u8, to: *mut u8, len: usize) {
    let head = to.align_offset(LINE).min(len);
    let tail = head + (len - head) / LINE * LINE;
    // SAFETY: `from` and `to` are disjoint and valid for `len` bytes, which hold both parts.
    unsafe {
        copy(from, to, head);
        copy(from.add(tail), to.add(tail), len - tail);
    }
    for at in (head..tail).step_by(LINE) {
        // SAFETY: the line is within `len`, and aligned where it is stored. It is assembly
        // because the bytes may be uninitialized.
        unsafe {
            std::arch::asm!(
                "movups {a}, [{from}]", "movups {b}, [{from} + 16]",
                "movups {c}, [{from} + 32]", "movups {d}, [{from} + 48]",
                "movntps [{to}], {a}", "movntps [{to} + 16], {b}",
                "movntps [{to} + 32], {c}", "movntps [{to} + 48], {d}",
                from = in(reg) from.add(at), to = in(reg) to.add(at),
                a = out(xmm_reg) _, b = out(xmm_reg) _, c = out(xmm_reg) _, d = out(xmm_reg) _,
                options(nostack, preserves_flags),
            );
        }
    }
    // SAFETY: it only orders those stores before later ones, as a release store would not.
    unsafe { std::arch::x86_64::_mm_sfence() };
}

/// # Safety
/// As for [`copy`].
#[cfg(not(target_arch = "x86_64"))]
pub unsafe fn copy_non_temporal(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: `from` is readable and `to` writable for `len` bytes, and they do not overlap.
    unsafe { copy(from, to, len) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_non_temporal_copy_moves_exactly_the_bytes_asked_for_at_any_alignment() {
        let from: Vec<u8> = (0..400).map(|i| (i % 251 + 1) as u8).collect();
        for (offset, len) in (0..LINE).flat_map(|offset| (0..300).map(move |len| (offset, len))) {
            let mut to = vec![0; offset + len + LINE];
            // SAFETY: both vectors hold `len` bytes from there.
            unsafe { copy_non_temporal(from[3..].as_ptr(), to[offset..].as_mut_ptr(), len) };
            assert_eq!(to, [&[0; LINE][..offset], &from[3..3 + len], &[0; LINE]].concat());
        }
    }
}
