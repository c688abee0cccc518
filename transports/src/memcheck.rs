//! Tells valgrind's memcheck of writes that it cannot see: those of peers and of adapters.
//!
//! A client request is a run of instructions that valgrind recognizes, and that otherwise does
//! nothing.

use selvedge_core::memory::Span;

/// `VG_USERREQ__MAKE_MEM_DEFINED_IF_ADDRESSABLE`, which leaves a bad pointer an error.
const MAKE_DEFINED: usize = u32::from_be_bytes([b'M', b'C', 0, 11]) as usize;

/// Has bytes count as initialized, since something outside this process is to fill them.
pub(crate) fn mark_defined(bytes: Span) {
    make_defined(bytes);
}

/// False under valgrind's other tools.
pub(crate) fn is_running() -> bool {
    make_defined(Span::EMPTY) != 0
}

/// Gives zero unless memcheck has answered.
fn make_defined(bytes: Span) -> usize {
    request(&[MAKE_DEFINED, bytes.as_ptr().addr(), bytes.len(), 0, 0, 0])
}

#[cfg(target_arch = "x86_64")]
fn request(words: &[usize; 6]) -> usize {
    let mut answer = 0;
    // SAFETY: the rotations add up to two whole turns, so only the flags change.
    unsafe {
        std::arch::asm!(
            "rol rdi, 3", "rol rdi, 13", "rol rdi, 61", "rol rdi, 51", "xchg rbx, rbx",
            in("rax") words, inout("rdx") answer, options(nostack),
        );
    }
    answer
}

#[cfg(target_arch = "aarch64")]
fn request(words: &[usize; 6]) -> usize {
    let mut answer = 0;
    // SAFETY: the rotations add up to two whole turns, so nothing changes.
    unsafe {
        std::arch::asm!(
            "ror x12, x12, #3", "ror x12, x12, #13", "ror x12, x12, #51", "ror x12, x12, #61",
            "orr x10, x10, x10",
            in("x4") words, inout("x3") answer, options(nostack),
        );
    }
    answer
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
fn request(_: &[usize; 6]) -> usize {
    0
}
