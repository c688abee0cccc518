//! The process at the other end of a Unix socket, and copies to and from its memory.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};

use rustix::process::{Pid, PidfdFlags, pidfd_open};
use selvedge_core::memory::Span;

use super::users::is_this_user;
use super::write_list::WriteList;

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
    let mut value = MaybeUninit::<T>::zeroed();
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

/// Unlike `pidfd_open`, it cannot name a later process with the same pid. It needs Linux 6.5.
fn peer_pidfd(socket: impl AsFd) -> io::Result<OwnedFd> {
    // SAFETY: the option is a new descriptor, which is ours to close.
    unsafe { socket_option(socket, SO_PEERPIDFD).map(|fd| OwnedFd::from_raw_fd(fd)) }
}

impl Process {
    pub fn this() -> Self {
        Self { pid: std::process::id() as libc::pid_t, same_user: true, is_root: false }
    }

    pub fn behind(socket: impl AsFd) -> io::Result<Self> {
        // SAFETY: that is the option's type, and it is plain numbers.
        let peer: libc::ucred = unsafe { socket_option(&socket, libc::SO_PEERCRED) }?;
        let same_user = is_this_user(peer, || peer_pidfd(socket).ok());
        Ok(Self { pid: peer.pid, same_user, is_root: peer.uid == 0 })
    }

    /// A descriptor that turns readable when the process exits.
    pub fn open(&self, socket: impl AsFd) -> io::Result<OwnedFd> {
        peer_pidfd(socket).or_else(|cause| {
            Ok(pidfd_open(Pid::from_raw(self.pid).ok_or(cause)?, PidfdFlags::empty())?)
        })
    }

    /// Reads from each address in the process into the span beside it.
    ///
    /// # Safety
    /// The spans must be valid for writing.
    pub unsafe fn read(
        &self,
        Vectors { ours, theirs }: &mut Vectors,
        pieces: impl IntoIterator<Item = (u64, Span)>,
    ) -> io::Result<()> {
        ours.clear();
        theirs.clear();
        for (address, span) in pieces {
            ours.push(span);
            theirs.push(Span::new(address as *mut u8, span.len()));
        }
        let (count, theirs) = (ours.len() as _, theirs.as_ptr().cast());
        // SAFETY: the caller keeps the spans writable, and both lists have `count` entries.
        check(ours, unsafe {
            libc::process_vm_readv(self.pid, ours.as_ptr().cast(), count, theirs, count, 0)
        })
    }

    /// Writes each span to the address beside it, unless the process has voided `list`.
    ///
    /// # Safety
    /// The spans must be valid for reading, and the process must have asked for the writes.
    pub unsafe fn write<const N: usize>(
        &self,
        (Vectors { ours, .. }, list): (&mut Vectors, &WriteList<N>),
        pieces: impl IntoIterator<Item = (u64, Span)>,
    ) -> io::Result<()> {
        ours.clear();
        let (theirs, entries) = list.fill(pieces.into_iter().map(|(address, span)| {
            ours.push(span);
            (address, span.len())
        }));
        let (all, count) = (ours.as_ptr().cast(), ours.len() as _);
        // SAFETY: the caller keeps the spans readable, and each list is as long as its count.
        check(ours, unsafe {
            libc::process_vm_writev(self.pid, all, count, theirs, entries as _, 0)
        })
    }
}

/// Room for the two sides' `iovec`s.
#[derive(Default)]
pub(super) struct Vectors {
    ours: Vec<Span>,
    theirs: Vec<Span>,
}

impl Vectors {
    /// A copy of one piece then allocates nothing.
    pub fn for_one() -> Self {
        Self { ours: Vec::with_capacity(1), theirs: Vec::with_capacity(1) }
    }
}

/// Copies are far below the kernel's limit for one call, so a short count means a fault.
fn check(spans: &[Span], copied: isize) -> io::Result<()> {
    match copied {
        ..0 => Err(io::Error::last_os_error()),
        _ if copied as usize == spans.iter().map(|span| span.len()).sum() => Ok(()),
        _ => Err(io::Error::from_raw_os_error(libc::EFAULT)),
    }
}
