//! What wakes a thread that sleeps on workers' descriptors.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::Arc;
use std::time::Duration;

use selvedge::EventFd;

use crate::boundary::Result;

pub struct Bell(EventFd);

impl Bell {
    pub fn new() -> Result<Arc<Self>> {
        let descriptor = EventFd::new().map_err(|error| error.raw_os_error().unwrap_or(libc::EIO));
        Ok(Arc::new(Self(descriptor?)))
    }

    pub fn ring(&self) {
        self.0.ring();
    }

    pub fn silence(&self) {
        self.0.drain();
    }

    /// Sleeps until it rings, or one of `others` is readable, and gives those that are. It may return early.
    ///
    /// A worker that closes meanwhile has rung, so its stale descriptor does no harm.
    pub fn sleep(&self, others: &[RawFd], timeout: Option<Duration>) -> Vec<RawFd> {
        let watch = |&fd: &RawFd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 };
        let mut watched: Vec<_> =
            others.iter().chain([&self.as_fd().as_raw_fd()]).map(watch).collect();
        let time = |left: Duration| libc::timespec {
            tv_sec: left.as_secs() as _,
            tv_nsec: left.subsec_nanos().into(),
        };
        let timeout = timeout.map(time);
        let timeout = timeout.as_ref().map_or(std::ptr::null(), std::ptr::from_ref);
        // SAFETY: the list has that length, and the timeout is null or outlives the call.
        unsafe { libc::ppoll(watched.as_mut_ptr(), watched.len() as _, timeout, std::ptr::null()) };
        watched[..others.len()].iter().filter(|it| it.revents != 0).map(|it| it.fd).collect()
    }
}

impl AsFd for Bell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
