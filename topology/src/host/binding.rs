//! The system calls that tie the calling thread to CPUs and memory.

use std::{io, ptr};

use libc::{c_int, c_long, c_ulong};

use super::cpu_list::MAX_CPUS;

const WORD_BITS: usize = c_ulong::BITS as usize;

/// A set of CPUs or NUMA nodes. `cpu_set_t` stops at 1024, which the largest kernels refuse.
type Mask = [c_ulong; MAX_CPUS / WORD_BITS];

/// The CPUs that the calling thread may run on, ascending.
pub(super) fn affinity() -> io::Result<Vec<usize>> {
    let mut mask = mask_of(&[])?;
    // SAFETY: the kernel writes at most the given size, which is that of `mask`.
    let result = unsafe { libc::sched_getaffinity(0, size_of::<Mask>(), mask.as_mut_ptr().cast()) };
    check(result.into())?;
    Ok((0..MAX_CPUS).filter(|cpu| (mask[cpu / WORD_BITS] >> (cpu % WORD_BITS)) & 1 == 1).collect())
}

pub(super) fn set_affinity(cpus: &[usize]) -> io::Result<()> {
    let mask = mask_of(cpus)?;
    // SAFETY: the kernel reads at most the given size, which is that of `mask`.
    let result = unsafe { libc::sched_setaffinity(0, size_of::<Mask>(), mask.as_ptr().cast()) };
    check(result.into())
}

/// The calling thread's `MPOL_*` mode.
pub(super) fn memory_policy() -> io::Result<c_int> {
    let mut mode: c_int = 0;
    let (null, zero) = (ptr::null_mut::<c_ulong>(), 0 as c_ulong);
    // SAFETY: with no mask, address or flags, the kernel writes only one `int`, to `mode`.
    check(unsafe {
        libc::syscall(libc::SYS_get_mempolicy, &raw mut mode, null, zero, null, zero)
    })?;
    Ok(mode)
}

pub(super) fn has_memory_policy() -> bool {
    memory_policy().is_ok_and(|mode| mode != libc::MPOL_DEFAULT)
}

pub(super) fn prefer_memory_of(node: usize) -> io::Result<()> {
    set_memory_policy(libc::MPOL_PREFERRED, node)
}

pub(super) fn set_memory_policy(mode: c_int, node: usize) -> io::Result<()> {
    let mask = mask_of(&[node])?;
    let (mode, bits) = (c_long::from(mode), MAX_CPUS as c_ulong);
    // SAFETY: the kernel reads at most `bits` bits, which is the size of `mask`.
    check(unsafe { libc::syscall(libc::SYS_set_mempolicy, mode, mask.as_ptr(), bits) })
}

fn mask_of(members: &[usize]) -> io::Result<Mask> {
    let mut mask = [0; MAX_CPUS / WORD_BITS];
    for member in members {
        let word = mask.get_mut(member / WORD_BITS).ok_or(io::ErrorKind::InvalidInput)?;
        *word |= 1 << (member % WORD_BITS);
    }
    Ok(mask)
}

fn check(result: c_long) -> io::Result<()> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
