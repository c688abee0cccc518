//! Lets any thread end a worker's sleep.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::{fmt, io};

use rustix::event::{EventfdFlags, eventfd};

use crate::fork::Parental;

const WOKEN: u8 = 1;
const ASLEEP: u8 = 2;

/// Wakes one worker from any thread. It makes a system call only if the worker is asleep.
#[derive(Clone)]
pub struct Waker(Arc<Shared>);

struct Shared {
    state: AtomicU8,
    event: Parental<OwnedFd>,
}

impl Waker {
    pub(crate) fn new() -> io::Result<Self> {
        let event = Parental::open(|| eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK))?;
        Ok(Self(Arc::new(Shared { state: AtomicU8::new(0), event })))
    }

    /// Ends the worker's current wait, or its next one. What this thread did before the call is
    /// visible to the worker's thread afterwards. In a forked child it does nothing.
    pub fn wake(&self) {
        if self.0.state.swap(WOKEN, AcqRel) & ASLEEP != 0 && !self.0.event.is_inherited() {
            // A full counter is readable already.
            _ = rustix::io::write(&self.0.event, &1_u64.to_ne_bytes());
        }
    }

    /// Whether `wake` was called since the last time that this said so.
    #[inline]
    pub(crate) fn take(&self) -> bool {
        self.is_woken() && self.0.state.swap(0, AcqRel) & WOKEN != 0
    }

    #[inline]
    pub(crate) fn is_woken(&self) -> bool {
        self.0.state.load(Relaxed) & WOKEN != 0
    }

    /// From now on `wake` makes the descriptor readable.
    pub(crate) fn fall_asleep(&self) {
        self.0.state.fetch_or(ASLEEP, AcqRel);
    }

    pub(crate) fn get_up(&self) {
        self.0.state.fetch_and(!ASLEEP, AcqRel);
    }

    pub(crate) fn drain(&self) {
        _ = rustix::io::read(&self.0.event, &mut [0; 8]);
    }

    pub(crate) fn descriptor(&self) -> BorrowedFd<'_> {
        self.0.event.as_fd()
    }
}

impl fmt::Debug for Waker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Waker").finish_non_exhaustive()
    }
}
