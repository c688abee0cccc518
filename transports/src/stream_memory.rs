//! The memory of a stream's two pipes: this process's own, or a file that the peer maps too.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::time::Duration;

use rustix::mm::{self, Advice};
use rustix::thread::futex;
use selvedge_core::memory::Span;
use selvedge_core::pipe::{Bell, Pipe, WORDS_LEN};

use crate::AnyLink;
use crate::Backoff;
use crate::mapping::{Mapping, create_file};
use crate::transport::Kind;

/// Each takes one of the process's mappings, of which Linux allows about 65,000.
const MAX_SHARED: usize = 1 << 14;
static SHARED: AtomicUsize = AtomicUsize::new(0);

/// The values of a file's reuse word. Only the acceptor offers, and only the opener claims.
const IN_USE: u32 = 0;
const OFFERED: u32 = 1;
const CLAIMED: u32 = 2;

pub struct StreamMemory {
    mapping: Mapping,
    capacity: usize,
    /// The number by which the two sides know the file.
    file: Option<u64>,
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
        Ok(Self { mapping, capacity, file: None })
    }

    /// Makes a file and passes it to the peer, which can then `adopt` it. `None` on a link that
    /// passes no files. `WouldBlock` means that `backoff` wants another try.
    pub fn share(
        link: &mut AnyLink,
        capacity: usize,
        backoff: &mut Backoff,
    ) -> Option<io::Result<Self>> {
        let Kind::Shm(link) = &mut link.0 else { return None };
        let pass = |file: OwnedFd| {
            let mut memory = Self::of_file(&file, 0, capacity)?;
            memory.file = Some(link.pass_file(&file)?);
            Ok(memory)
        };
        Some(
            backoff
                .pass(|| create_file("selvedge-stream", len_for(capacity) as u64).and_then(pass)),
        )
    }

    pub fn adopt(link: &mut AnyLink, number: u64, capacity: usize) -> io::Result<Self> {
        Self::of_file(link.take_file(number)?, number, capacity)
    }

    fn of_file(file: impl AsFd, number: u64, capacity: usize) -> io::Result<Self> {
        if SHARED.load(Relaxed) >= MAX_SHARED {
            return Err(io::Error::other(format!("this process has mapped {MAX_SHARED} already")));
        }
        let mapping = Mapping::of_file(file, 0, len_for(capacity))?;
        SHARED.fetch_add(1, Relaxed);
        Ok(Self { mapping, capacity, file: Some(number) })
    }

    /// The file's number, if the peer maps it too.
    pub fn file(&self) -> Option<u64> {
        self.file
    }

    /// For an opener, whose acceptor has smaller buffers.
    pub fn narrowed(mut self, capacity: usize) -> Self {
        self.capacity = self.capacity.min(capacity);
        self
    }

    /// Empties the pipes, which nobody may be using.
    pub fn cleared(self) -> Self {
        // SAFETY: they go before this does, and get no reader or writer.
        unsafe { self.pipes() }.iter().for_each(Pipe::clear);
        self
    }

    fn with_reuse_word<T>(&self, work: impl FnOnce(&AtomicU32) -> T) -> T {
        // SAFETY: it goes before this does, and gets no reader or writer.
        let [pipe, _] = unsafe { self.pipes() };
        work(pipe.reuse_word())
    }

    /// Says that the acceptor has let go of the pipes, and keeps the file for another stream.
    pub fn offer(&self) {
        self.with_reuse_word(|word| word.store(OFFERED, Release));
    }

    /// The acceptor takes up a file that the opener has claimed.
    pub fn taken_up(self) -> Self {
        self.with_reuse_word(|word| word.store(IN_USE, Release));
        self
    }

    /// Whether it may be dropped, since the opener has not claimed it. After this it cannot.
    pub fn withdraw(&self) -> bool {
        self.with_reuse_word(|word| word.compare_exchange(OFFERED, IN_USE, AcqRel, Acquire))
            != Err(CLAIMED)
    }

    /// Whether the opener may use the file for another stream.
    pub fn claim(&self) -> bool {
        self.file.is_some()
            && self
                .with_reuse_word(|it| it.compare_exchange(OFFERED, CLAIMED, AcqRel, Acquire))
                .is_ok()
    }

    /// The pipe that the opener writes, and the one that it reads.
    ///
    /// # Safety
    /// They must not outlive this, and each may have one reader and one writer at a time.
    pub unsafe fn pipes(&self) -> [Pipe; 2] {
        let capacity = self.capacity;
        let at = |offset| self.mapping.base().wrapping_add(offset);
        let bytes = |pipe: usize| Span::new(at(2 * WORDS_LEN + pipe * capacity), capacity);
        // SAFETY: all four parts are apart, aligned, and in the mapping that the caller keeps.
        [0, 1].map(|pipe| unsafe { Pipe::new(at(pipe * WORDS_LEN), bytes(pipe)) })
    }
}

impl Drop for StreamMemory {
    fn drop(&mut self) {
        SHARED.fetch_sub(self.file.is_some().into(), Relaxed);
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
