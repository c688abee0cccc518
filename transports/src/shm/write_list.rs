//! The remote `iovec`s of a `process_vm_writev`, kept where the process that is written to can void them.
//!
//! The kernel reads the list as the call begins, and refuses all of it if a length is negative.
//! A stop takes effect only between system calls. So a thread that is seen stopped after its list
//! was voided writes nothing more: its call has either ended, or will fail.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicI32, AtomicUsize};

use selvedge_core::direct::Pieces;
use selvedge_core::segments::MOST_PER_BATCH;

use crate::fork::Birth;

/// An `iovec`.
#[repr(C)]
struct Entry {
    address: AtomicUsize,
    len: AtomicUsize,
}

/// All zeros is the starting state. The writer's taking of a chunk cursor, or its fence, publishes its stores here.
#[repr(C, align(128))]
pub(super) struct WriteList<const N: usize> {
    /// The first is the receiver's to void, and is otherwise empty.
    entries: [Entry; N],
    /// The thread that makes the call.
    writer: AtomicI32,
}

/// For the chunks of messages, and for puts.
pub(super) type ChunkList = WriteList<{ 1 + Pieces::MOST_CHUNKS }>;
pub(super) type PutList = WriteList<{ 1 + MOST_PER_BATCH }>;

/// `gettid`, without a system call each time.
fn this_thread() -> libc::pid_t {
    thread_local!(static KNOWN: Cell<Option<(Birth, libc::pid_t)>> = const { Cell::new(None) });
    let known = KNOWN.get().filter(|(birth, _)| !birth.is_inherited());
    let known = known.unwrap_or_else(|| (Birth::now(), rustix::thread::gettid().as_raw_pid()));
    KNOWN.set(Some(known));
    known.1
}

impl<const N: usize> WriteList<N> {
    /// Makes the list valid for the calling thread, which must not yet have leave to write.
    pub fn renew(&self) {
        self.entries[0].len.store(0, Relaxed);
        self.writer.store(this_thread(), Relaxed);
    }

    /// Lists each address with its length, and gives the kernel's array and its count.
    pub fn fill(&self, pieces: impl Iterator<Item = (u64, usize)>) -> (*const libc::iovec, usize) {
        let mut count = 1;
        for (address, len) in pieces {
            self.entries[count].address.store(address as usize, Relaxed);
            self.entries[count].len.store(len, Relaxed);
            count += 1;
        }
        (self.entries.as_ptr().cast(), count)
    }

    /// Fails the writer's call unless it has begun, and gives the writer's thread.
    pub fn void(&self) -> libc::pid_t {
        self.entries[0].len.store(isize::MIN as usize, SeqCst);
        self.writer.load(SeqCst)
    }

    pub fn is_void(&self) -> bool {
        self.entries[0].len.load(Relaxed) != 0
    }
}
