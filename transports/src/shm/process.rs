//! The process at the other end of a Unix socket, and copies to and from its memory.

use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};

use rustix::process::{Pid, PidfdFlags, geteuid, pidfd_open};
use selvedge_core::link::Pieces;
use selvedge_core::memory::Span;

/// What the kernel shows for a user that this namespace has no name for.
const OVERFLOW_UID: libc::uid_t = 65534;
const SO_PEERPIDFD: libc::c_int = 77;

#[derive(Clone, Copy)]
pub(super) struct Process {
    /// Zero if the process is in a namespace that this one cannot see.
    pub pid: libc::pid_t,
    pub same_user: bool,
    is_root: bool,
}

/// # Safety
/// `T` must be the option's type, for which zeros are valid.
unsafe fn socket_option<T>(socket: impl AsFd, name: libc::c_int) -> io::Result<T> {
    let mut value = std::mem::MaybeUninit::<T>::zeroed();
    let (fd, mut len) = (socket.as_fd().as_raw_fd(), size_of::<T>() as libc::socklen_t);
    // SAFETY: the kernel writes at most `len` bytes, and the caller vouches for the type.
    unsafe {
        match libc::getsockopt(fd, libc::SOL_SOCKET, name, value.as_mut_ptr().cast(), &mut len) {
            0 => Ok(value.assume_init()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

/// Whether the process behind a socket is this user's, or root's.
pub(crate) fn is_ours_or_roots(socket: impl AsFd) -> bool {
    Process::behind(socket).is_ok_and(|process| process.same_user || process.is_root)
}

impl Process {
    pub fn behind(socket: impl AsFd) -> io::Result<Self> {
        // SAFETY: that is the option's type, and it is plain numbers.
        let peer: libc::ucred = unsafe { socket_option(socket, libc::SO_PEERCRED) }?;
        let same_user = peer.uid == geteuid().as_raw() && peer.uid != OVERFLOW_UID;
        Ok(Self { pid: peer.pid, same_user, is_root: peer.uid == 0 })
    }

    /// A descriptor that turns readable when the process exits.
    pub fn open(&self, socket: impl AsFd) -> io::Result<OwnedFd> {
        // SAFETY: the option is a new descriptor, which is ours to close.
        let exact =
            unsafe { socket_option(socket, SO_PEERPIDFD).map(|fd| OwnedFd::from_raw_fd(fd)) };
        exact.or_else(|cause| {
            Ok(pidfd_open(Pid::from_raw(self.pid).ok_or(cause)?, PidfdFlags::empty())?)
        })
    }

    /// Reads from each address in the process into the span beside it.
    ///
    /// # Safety
    /// The spans must be valid for writing.
    pub unsafe fn read(&self, pieces: impl IntoIterator<Item = (u64, Span)>) -> io::Result<()> {
        // SAFETY: the caller's promise. The kernel checks the other side.
        unsafe { self.copy(libc::process_vm_readv, pieces) }
    }

    /// # Safety
    /// The spans must be valid for reading, and the process must have asked for the writes.
    pub unsafe fn write(&self, pieces: impl IntoIterator<Item = (u64, Span)>) -> io::Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.copy(libc::process_vm_writev, pieces) }
    }

    /// Chunks are far below the kernel's limit for one call, so a short count means a fault.
    unsafe fn copy(
        &self,
        call: KernelCopy,
        pieces: impl IntoIterator<Item = (u64, Span)>,
    ) -> io::Result<()> {
        let vector = |address: *mut u8, iov_len| libc::iovec { iov_base: address.cast(), iov_len };
        let [mut ours, mut theirs] = [[vector(std::ptr::null_mut(), 0); Pieces::MOST]; 2];
        let (mut count, mut bytes) = (0, 0);
        for (address, span) in pieces {
            ours[count] = vector(span.as_ptr(), span.len());
            theirs[count] = vector(address as *mut u8, span.len());
            (count, bytes) = (count + 1, bytes + span.len());
        }
        // SAFETY: the caller vouches for the ranges, and both lists have `count` of them.
        match unsafe { call(self.pid, ours.as_ptr(), count as _, theirs.as_ptr(), count as _, 0) } {
            ..0 => Err(io::Error::last_os_error()),
            copied if copied as usize == bytes => Ok(()),
            _ => Err(io::Error::from_raw_os_error(libc::EFAULT)),
        }
    }
}

type KernelCopy = unsafe extern "C" fn(
    libc::pid_t,
    *const libc::iovec,
    libc::c_ulong,
    *const libc::iovec,
    libc::c_ulong,
    libc::c_ulong,
) -> isize;

/// Whether two processes like this one could copy from each other, as far as one alone can tell.
pub(crate) fn siblings_may_copy() -> bool {
    let myself =
        Process { pid: std::process::id() as libc::pid_t, same_user: true, is_root: false };
    let (from, mut into) = (1_u8, 0_u8);
    // SAFETY: `into` is one byte of ours.
    let allowed = unsafe { myself.read([(&raw const from as u64, Span::new(&raw mut into, 1))]) };
    let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    let scope: u8 = scope.trim().parse().unwrap_or(0);
    allowed.is_ok() && (scope == 0 || scope < 3 && geteuid().is_root())
}
