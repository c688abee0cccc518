//! A descriptor that one thread makes readable for another.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::event::{EventfdFlags, eventfd};

use crate::fork::Parental;

pub struct EventFd(Parental<OwnedFd>);

impl EventFd {
    pub fn new() -> io::Result<Self> {
        Ok(Self(Parental::open(|| eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK))?))
    }

    /// In a forked child it does nothing.
    pub fn ring(&self) {
        if !self.0.is_inherited() {
            // A full counter is readable already.
            _ = rustix::io::write(self, &1_u64.to_ne_bytes());
        }
    }

    pub fn drain(&self) {
        _ = rustix::io::read(self, &mut [0; 8]);
    }
}

impl AsFd for EventFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
