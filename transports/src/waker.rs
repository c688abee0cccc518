//! Lets any thread end a worker's sleep.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::atomic::{AtomicI32, AtomicU32};
use std::{fmt, io};

use crate::EventFd;
use crate::atomics::AtomicU8;

const WOKEN: u8 = 1;
const ASLEEP: u8 = 2;

/// Wakes one worker from any thread. It makes a system call only if the worker is asleep.
#[derive(Clone)]
pub struct Waker(Arc<Shared>);

struct Shared {
    state: AtomicU8,
    /// Where the worker last waited, and how many threads wait for it on that CPU.
    cpu: AtomicI32,
    neighbours: AtomicU32,
    event: EventFd,
}

impl Waker {
    pub(crate) fn new() -> io::Result<Self> {
        let event = EventFd::new()?;
        let (state, neighbours) = Default::default();
        Ok(Self(Arc::new(Shared { state, cpu: AtomicI32::new(-1), neighbours, event })))
    }

    /// Ends the worker's current wait, or its next one. What this thread did before the call is
    /// visible to the worker's thread afterwards. In a forked child it does nothing.
    pub fn wake(&self) {
        if self.0.state.swap(WOKEN, AcqRel) & ASLEEP != 0 {
            self.ring();
        }
    }

    pub(crate) fn ring(&self) {
        self.0.event.ring();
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

    pub(crate) fn note_cpu(&self) {
        let cpu = current_cpu();
        if self.0.cpu.load(Relaxed) != cpu {
            self.0.cpu.store(cpu, Relaxed);
        }
    }

    #[inline]
    pub(crate) fn has_neighbours(&self) -> bool {
        self.0.neighbours.load(Relaxed) > 0
    }

    /// From now on `wake` makes the descriptor readable.
    pub(crate) fn fall_asleep(&self) {
        self.0.state.fetch_or(ASLEEP, AcqRel);
    }

    pub(crate) fn get_up(&self) {
        self.0.state.fetch_and(!ASLEEP, AcqRel);
    }

    pub(crate) fn drain(&self) {
        self.0.event.drain();
    }

    pub(crate) fn descriptor(&self) -> BorrowedFd<'_> {
        self.0.event.as_fd()
    }
}

fn current_cpu() -> i32 {
    // SAFETY: it takes nothing, and changes nothing.
    unsafe { libc::sched_getcpu() }
}

/// A thread that waits for a worker on that worker's own CPU. Each then has to yield as it polls,
/// or it would keep the other from bringing what it waits for.
pub struct Neighbour<'a>(&'a Waker);

impl<'a> Neighbour<'a> {
    pub fn of(waker: &'a Waker) -> Option<Self> {
        (waker.0.cpu.load(Relaxed) == current_cpu()).then(|| {
            waker.0.neighbours.fetch_add(1, Relaxed);
            Self(waker)
        })
    }
}

impl Drop for Neighbour<'_> {
    fn drop(&mut self) {
        self.0.0.neighbours.fetch_sub(1, Relaxed);
    }
}

impl fmt::Debug for Waker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Waker").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::atomics::model::{check, race};

    /// Two threads' news would look the same to the worker, so one wakes it twice.
    #[test]
    fn loom_finds_no_wake_that_is_lost_or_overtakes_its_news() {
        let needs = [("waker.rs", "swap(WOKEN, AcqRel)"), ("waker.rs", "swap(0, AcqRel)")];
        check(&needs, || {
            let (waker, news) = (Waker::new().unwrap(), Arc::new(AtomicU8::new(0)));
            let (remote, sent) = (waker.clone(), news.clone());
            let tell = move || {
                for count in [1, 2] {
                    sent.store(count, Relaxed);
                    remote.wake();
                }
            };
            let wait = || {
                let mut seen = 0;
                loop {
                    waker.fall_asleep();
                    if !waker.is_woken() {
                        return seen;
                    }
                    waker.get_up();
                    assert!(waker.take());
                    seen = news.load(Relaxed);
                }
            };
            let ((), seen) = race(tell, wait);
            let is_readable = rustix::io::read(waker.descriptor(), &mut [0; 8]).is_ok();
            assert!(seen == 2 || (is_readable && waker.take()), "it sleeps on, having seen {seen}");
        });
    }
}
