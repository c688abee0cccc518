//! What this process uses of the machine.

use std::time::Duration;

/// The process's private memory, and every page that exists of its links' files, mapped or not.
pub fn resident() -> usize {
    let rollup = std::fs::read_to_string("/proc/self/smaps_rollup").unwrap();
    let private = rollup.lines().find_map(|line| line.strip_prefix("Anonymous:")).unwrap();
    let private: usize = private.trim_end_matches("kB").trim().parse().unwrap();
    // SAFETY: the call only reads a constant.
    let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let shared = maps.lines().filter(|line| line.contains("memfd:selvedge-")).map(|line| {
        let mut bounds = line.split(['-', ' ']).map(|hex| usize::from_str_radix(hex, 16).unwrap());
        let (start, end) = (bounds.next().unwrap(), bounds.next().unwrap());
        let mut pages = vec![0_u8; (end - start) / page];
        // SAFETY: the vector has a byte for each page.
        assert_eq!(unsafe { libc::mincore(start as _, end - start, pages.as_mut_ptr()) }, 0);
        pages.iter().filter(|&state| state & 1 != 0).count() * page
    });
    (private << 10) + shared.sum::<usize>()
}

/// The bytes that are allocated. Unlike resident memory, that falls with every free.
pub fn heap() -> usize {
    // SAFETY: the call has no arguments and cannot fail.
    let info = unsafe { libc::mallinfo2() };
    info.uordblks + info.hblkhd
}

/// Reads one of the kernel's clocks. A clock of CPU time stands still while others have the core.
pub fn clock(id: libc::clockid_t) -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call writes one `timespec`.
    assert_eq!(unsafe { libc::clock_gettime(id, &mut time) }, 0);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}
