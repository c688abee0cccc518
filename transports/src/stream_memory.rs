//! The memory of a stream's two pipes: this process's own, or a file that the peer maps too.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rustix::mm::{self, Advice};
use rustix::thread::futex;
use selvedge_core::memory::Span;
use selvedge_core::pipe::{Bell, Pipe, WORDS_LEN};

use crate::AnyLink;
use crate::Backoff;
use crate::shm::{Mapping, create_file};
use crate::transport::Kind;

/// Each takes one of the process's mappings, of which Linux allows about 65,000.
const MAX_SHARED: usize = 1 << 14;
static SHARED: AtomicUsize = AtomicUsize::new(0);

pub struct StreamMemory {
    mapping: Mapping,
    is_shared: bool,
}

fn len_for(capacity: usize) -> usize {
    2 * (WORDS_LEN + capacity)
}

impl StreamMemory {
    pub fn private(capacity: usize) -> io::Result<Self> {
        let mapping = Mapping::private(len_for(capacity))?;
        // One huge page would make a whole quiet stream resident.
        // SAFETY: it only sets a policy.
        _ = unsafe { mm::madvise(mapping.base().cast(), mapping.len(), Advice::LinuxNoHugepage) };
        Ok(Self { mapping, is_shared: false })
    }

    /// Makes a file and passes it to the peer. Gives the number by which the peer can `adopt` it,
    /// or `None` on a link that passes no files. `WouldBlock` means that `backoff` wants another try.
    pub fn share(
        link: &mut AnyLink,
        capacity: usize,
        backoff: &mut Backoff,
    ) -> Option<io::Result<(Self, u64)>> {
        let Kind::Shm(link) = &mut link.0 else { return None };
        let pass = |file: OwnedFd| Ok((Self::of_file(&file, capacity)?, link.pass_file(&file)?));
        Some(
            backoff
                .pass(|| create_file("selvedge-stream", len_for(capacity) as u64).and_then(pass)),
        )
    }

    pub fn adopt(link: &mut AnyLink, number: u64, capacity: usize) -> io::Result<Self> {
        Self::of_file(link.take_file(number)?, capacity)
    }

    fn of_file(file: impl AsFd, capacity: usize) -> io::Result<Self> {
        if SHARED.load(Relaxed) >= MAX_SHARED {
            return Err(io::Error::other(format!("this process has mapped {MAX_SHARED} already")));
        }
        let mapping = Mapping::of_file(file, 0, len_for(capacity))?;
        SHARED.fetch_add(1, Relaxed);
        Ok(Self { mapping, is_shared: true })
    }

    pub fn is_shared(&self) -> bool {
        self.is_shared
    }

    /// The pipe that the opener writes, and the one that it reads.
    ///
    /// # Safety
    /// They must not outlive this, and be asked for once. `capacity` must be a power of two.
    pub unsafe fn pipes(&self, capacity: usize) -> [Pipe; 2] {
        assert!(len_for(capacity) <= self.mapping.len());
        let at = |offset| self.mapping.base().wrapping_add(offset);
        let bytes = |pipe: usize| Span::new(at(2 * WORDS_LEN + pipe * capacity), capacity);
        // SAFETY: all four parts are apart, aligned, and in the mapping that the caller keeps.
        [0, 1].map(|pipe| unsafe { Pipe::new(at(pipe * WORDS_LEN), bytes(pipe)) })
    }
}

impl Drop for StreamMemory {
    fn drop(&mut self) {
        SHARED.fetch_sub(self.is_shared.into(), Relaxed);
    }
}

/// Sleeps until the bell is rung, unless it has been since it was `word`. It may return early.
pub fn sleep_on(bell: &Bell, word: u32, timeout: Option<Duration>) {
    let timeout = timeout.and_then(|timeout| timeout.try_into().ok());
    _ = futex::wait(&bell.0, futex::Flags::empty(), word, timeout.as_ref());
}

/// Wakes the threads, of any process, that sleep on the bell.
pub fn wake_sleepers(bell: &Bell) {
    _ = futex::wake(&bell.0, futex::Flags::empty(), i32::MAX as u32);
}
