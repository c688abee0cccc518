//! Keeps the library's descriptors off 0, 1 and 2 in a program that has closed those.
//!
//! Whatever the program prints goes to those numbers, and would land in a socket or a shared file.
//! A closed one is therefore filled before any descriptor is opened. The filler stays, since taking
//! it away could close what another thread has just put there with `dup2`.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};

use rustix::io::{Errno, fcntl_dupfd_cloexec};
use rustix::pipe::{PipeFlags, pipe_with};

pub(crate) const FIRST_FREE: RawFd = 3;

fn is_standard(fd: impl AsFd) -> bool {
    fd.as_fd().as_raw_fd() < FIRST_FREE
}

fn is_any_closed() -> bool {
    let mut all = [0, 1, 2].map(|fd| libc::pollfd { fd, events: 0, revents: 0 });
    // SAFETY: the array has that length, and a closed number is only reported.
    unsafe { libc::poll(all.as_mut_ptr(), all.len() as _, 0) };
    all.iter().any(|one| one.revents & libc::POLLNVAL != 0)
}

/// Fills those that are closed. Call it before another library opens descriptors out of sight.
///
/// The filler is the reading end of a pipe with no writer, which needs no file system. A write
/// fails with `EBADF` as it did while the number was closed, and after an `exec` it is closed again.
pub fn reserve() {
    while is_any_closed()
        && let Ok((reader, _)) = pipe_with(PipeFlags::CLOEXEC)
        && is_standard(&reader)
    {
        std::mem::forget(reader);
    }
}

/// Makes a value that owns the descriptors which `list` gives, all numbered 3 or more.
pub(crate) fn avoid<T, E>(
    mut make: impl FnMut() -> Result<T, E>,
    list: impl Fn(&T) -> Vec<BorrowedFd<'_>>,
) -> Result<T, E> {
    reserve();
    // A number is still free if no pipe could be made, or another thread has just closed it. A
    // value that takes it is never used, and blocks the number until the next has been made.
    let mut rejects = Vec::new();
    loop {
        let value = make()?;
        if !list(&value).into_iter().any(is_standard) {
            return Ok(value);
        }
        rejects.push(value);
    }
}

/// Opens a descriptor whose number is 3 or more.
pub fn open<T: AsFd, E>(make: impl FnMut() -> Result<T, E>) -> Result<T, E> {
    avoid(make, |value| vec![value.as_fd()])
}

/// Moves a descriptor that a peer passed, and that cannot be asked for again.
pub(crate) fn lift(fd: OwnedFd) -> Result<OwnedFd, Errno> {
    if is_standard(&fd) { fcntl_dupfd_cloexec(&fd, FIRST_FREE) } else { Ok(fd) }
}
