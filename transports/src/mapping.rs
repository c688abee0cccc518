//! Sealed memory files, and mappings of them.

use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::ptr::{self, NonNull};

use rustix::fs::{self, MemfdFlags, SealFlags, SeekFrom};
use rustix::mm::{self, Advice, MapFlags, MremapFlags, ProtFlags};
use rustix::process::{Resource, getrlimit};

use crate::fork::{self, Birth, Holding, Parental};
use crate::stdio;

const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

/// The longest file that this process may make. Asking for more would raise a signal.
pub(crate) fn file_size_limit() -> u64 {
    getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX)
}

pub(crate) fn too_long(len: u64) -> io::Error {
    io::Error::other(format!("no file of {len} bytes is allowed; raise the limit with `ulimit -f`"))
}

/// A file of zeros that takes memory only where it is touched, and that nobody can shrink.
pub(crate) fn create_file(name: &str, len: u64) -> io::Result<OwnedFd> {
    if len > file_size_limit() {
        return Err(too_long(len));
    }
    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    let file = stdio::open(|| fs::memfd_create(name, flags))?;
    fs::ftruncate(&file, len)?;
    fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
    // A peer may receive it as 0, 1 or 2 before moving it. The position travels with it, and at the
    // end of a file that cannot grow, a stray `printf` fails.
    fs::seek(&file, SeekFrom::Start(len))?;
    #[cfg(feature = "simulation")]
    crate::made_files::note(name, &file);
    Ok(file)
}

/// The length of a peer's file, which can be relied on only because it is sealed.
pub(crate) fn sealed_len(file: impl AsFd) -> io::Result<u64> {
    // A file of huge pages can be sealed too, but touching one can fail with a signal.
    let ordinary = fs::fstatfs(&file)?.f_type as u64 == libc::TMPFS_MAGIC as u64;
    if !(ordinary && fs::fcntl_get_seals(&file)?.contains(SealFlags::SHRINK)) {
        return Err(io::Error::other("the peer's memory is not sealed against shrinking"));
    }
    Ok(fs::fstat(&file)?.st_size as u64)
}

/// Invariant: `len` bytes at `base` are mapped for reading and writing until drop, in the process
/// that made it.
pub(crate) struct Mapping {
    base: NonNull<u8>,
    len: usize,
    birth: Birth,
}

// SAFETY: a mapping belongs to the process, and this type gives out only raw pointers.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Maps part of a sealed file, after checking that the file has it. A forked child has nothing
    /// at these addresses, so it can neither write there nor keep the memory alive.
    pub fn of_file(file: impl AsFd, offset: u64, len: usize) -> io::Result<Self> {
        fork::hold_off(|| {
            let mapping = Self::shared(file, offset, len)?;
            mapping.keep_from_children();
            Ok(mapping)
        })
    }

    fn keep_from_children(&self) {
        // SAFETY: it changes nothing in this process. A child checks its birth before any use.
        _ = unsafe { mm::madvise(self.base().cast(), self.len, Advice::LinuxDontFork) };
    }

    /// Swaps whole pages of it for private ones, which follow the file only until they are written.
    ///
    /// # Safety
    /// It must have been made by `of_file`, from the start of `file`, and these pages must still be shared.
    pub unsafe fn unshare(&self, file: BorrowedFd<'_>, pages: Range<usize>) -> io::Result<()> {
        let (start, len, offset) =
            (self.base().wrapping_add(pages.start).cast(), pages.len(), pages.start as u64);
        // SAFETY: the range is ours, and has the same contents afterwards.
        let map =
            |flags| unsafe { mm::mmap(start, len, READ_WRITE, flags, file, offset) }.map(drop);
        fork::hold_off(|| {
            let swapped = map(MapFlags::PRIVATE | MapFlags::FIXED);
            if swapped.is_err() {
                // Where overcommit is off, older kernels unmap the range before they refuse.
                _ = map(MapFlags::SHARED | MapFlags::FIXED_NOREPLACE);
            }
            self.keep_from_children();
            Ok(swapped?)
        })
    }

    /// Like `of_file`, for memory that the program points into. A forked child keeps it, and its
    /// writes stay its own.
    ///
    /// # Safety
    /// `file` must outlive the mapping.
    pub(crate) unsafe fn for_program(
        file: BorrowedFd<'_>,
        offset: u64,
        len: usize,
    ) -> io::Result<Parental<Self>> {
        let pages = |mapping: &Self| {
            let address = mapping.base().expose_provenance();
            vec![Holding::Pages { address, len, file: file.as_raw_fd(), offset }]
        };
        // SAFETY: the pages are the mapping's, and the caller keeps the file.
        unsafe { Parental::holding(|| Self::shared(file, offset, len), pages) }
    }

    fn shared(file: impl AsFd, offset: u64, len: usize) -> io::Result<Self> {
        if sealed_len(&file)? < offset + len as u64 {
            return Err(io::Error::other("the shared memory is too short"));
        }
        // SAFETY: the kernel chooses the address, so nothing is replaced.
        let base =
            unsafe { mm::mmap(ptr::null_mut(), len, READ_WRITE, MapFlags::SHARED, file, offset) };
        Self::at(base?, len)
    }

    pub fn private(len: usize) -> io::Result<Self> {
        // SAFETY: the kernel chooses the address, so nothing is replaced.
        let base =
            unsafe { mm::mmap_anonymous(ptr::null_mut(), len, READ_WRITE, MapFlags::PRIVATE) };
        Self::at(base?, len)
    }

    fn at(base: *mut std::ffi::c_void, len: usize) -> io::Result<Self> {
        let base = NonNull::new(base.cast()).ok_or(io::ErrorKind::OutOfMemory)?;
        Ok(Self { base, len, birth: Birth::now() })
    }

    #[inline]
    pub fn base(&self) -> *mut u8 {
        self.base.as_ptr()
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// Maps more of the same file, perhaps at another address.
    ///
    /// # Safety
    /// The file must be that long, and no pointer into the old mapping may be used again.
    pub unsafe fn extend(&mut self, len: usize) -> io::Result<()> {
        // SAFETY: the range is ours, and the caller has given up its pointers into it.
        let base = unsafe { mm::mremap(self.base().cast(), self.len, len, MremapFlags::MAYMOVE) }?;
        std::mem::forget(std::mem::replace(self, Self::at(base, len)?));
        Ok(())
    }

    /// Frees the whole pages in `range` for all who map them. They then read as zeros.
    ///
    /// # Safety
    /// Nothing may rely on their contents.
    pub unsafe fn free_pages(&self, range: Range<usize>) {
        // SAFETY: nothing relies on the contents of these pages, which become zeros.
        unsafe { self.advise(range, Advice::LinuxRemove) }
    }

    /// Drops this process's hold on the whole pages in `range`. A file keeps its contents.
    ///
    /// # Safety
    /// If the mapping is private, nothing may rely on their contents.
    pub unsafe fn let_go(&self, range: Range<usize>) {
        // SAFETY: a file keeps its contents, and nothing relies on those of a private mapping.
        unsafe { self.advise(range, Advice::LinuxDontNeed) }
    }

    unsafe fn advise(&self, range: Range<usize>, advice: Advice) {
        let page = rustix::param::page_size();
        let (start, end) =
            (range.start.next_multiple_of(page), range.end.min(self.len) / page * page);
        if start < end {
            // SAFETY: the pages are ours, and the caller allows the effect. Failure only keeps them.
            _ = unsafe { mm::madvise(self.base().add(start).cast(), end - start, advice) };
        }
    }

    /// Asks that the pages in `range` come from a NUMA node, whoever touches them first.
    pub fn prefer_node(&self, range: Range<usize>, node: usize) {
        const MPOL_PREFERRED: usize = 1;
        let bits = libc::c_ulong::BITS as usize;
        let mut mask = vec![0 as libc::c_ulong; node / bits + 2];
        mask[node / bits] = 1 << (node % bits);
        let (start, nodes) = (self.base().wrapping_add(range.start), mask.len() * bits);
        // SAFETY: this only sets a policy, and the mask has `nodes` bits. Containers may refuse it.
        unsafe {
            libc::syscall(
                libc::SYS_mbind,
                start,
                range.len(),
                MPOL_PREFERRED,
                mask.as_ptr(),
                nodes,
                0,
            )
        };
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // A child may have something else at these addresses.
        if !self.birth.is_inherited() {
            // SAFETY: the range is ours, and pointers into it live no longer than its owner.
            _ = unsafe { mm::munmap(self.base().cast(), self.len) };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_that_could_raise_a_signal_is_not_mapped() {
        let unsealed = fs::memfd_create("test", MemfdFlags::CLOEXEC).unwrap();
        fs::ftruncate(&unsealed, 1 << 16).unwrap();
        assert!(Mapping::of_file(&unsealed, 0, 1 << 16).is_err());
        let short = create_file("test", 1 << 16).unwrap();
        assert!(Mapping::of_file(&short, 0, 1 << 17).is_err());
        assert!(Mapping::of_file(&short, 0, 1 << 16).is_ok());
    }

    #[test]
    fn an_unshared_mapping_is_still_kept_from_children() {
        let file = create_file("test", 1 << 16).unwrap();
        let mapping = Mapping::of_file(&file, 0, 1 << 16).unwrap();
        // SAFETY: it is that file's mapping.
        unsafe { mapping.unshare(file.as_fd(), 0..1 << 16) }.unwrap();
        let all = std::fs::read_to_string("/proc/self/smaps").unwrap();
        let start = format!("{:x}-", mapping.base().addr());
        let mut lines = all.lines().skip_while(|line| !line.starts_with(&start));
        let flags = lines.find(|line| line.starts_with("VmFlags:")).unwrap();
        assert!(flags.contains(" dc") && !flags.contains(" sh"), "{flags}");
    }
}
