//! What a fork does to the library: the child shares nothing with its parent that it could harm or
//! keep alive, and finds no lock held that it needs.

mod countdown;
mod gate;
mod parental;
mod per_process;

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Mutex, MutexGuard, PoisonError};

pub use countdown::Countdown;
pub(crate) use gate::hold_off;
pub(crate) use parental::Holding;
pub use parental::Parental;
pub use per_process::PerProcess;
use selvedge_core::{Error, ErrorKind, error};

/// How many forks lie between the first user of the library and this process.
static FORKS: AtomicU32 = AtomicU32::new(0);

/// It has normally been done at load. If not, threads that race here register the handlers twice,
/// which does no harm. A `Once` could be left half done by a fork.
fn watch() {
    static IS_WATCHING: AtomicBool = AtomicBool::new(false);
    if !IS_WATCHING.load(Acquire) {
        // SAFETY: the child's handler is safe to run in a child of a process with threads.
        let failure =
            unsafe { libc::pthread_atfork(Some(gate::shut), Some(gate::open), Some(in_child)) };
        IS_WATCHING.store(failure == 0, Release);
    }
}

/// A fork prepares the latest handlers first. It has to take the host's locks, under which the host
/// may call this library, then the gate, and then the allocator's, which a step may need.
#[used]
#[unsafe(link_section = ".init_array")]
static AT_LOAD: extern "C" fn() = {
    extern "C" fn at_load() {
        // An allocator registers its handlers when it is first used.
        drop(std::hint::black_box(Box::new(0_u8)));
        watch();
    }
    at_load
};

extern "C" fn in_child() {
    FORKS.fetch_add(1, Relaxed);
    parental::give_up_all();
    gate::open();
}

/// Takes a lock even if a panic has poisoned it. In a child an inherited lock may be held for good,
/// so check the owner's [`Birth`] first.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The process in which an object was made. Asking costs one load, unlike `getpid`.
#[derive(Clone, Copy, Debug)]
pub struct Birth(u32);

impl Birth {
    pub fn now() -> Self {
        watch();
        Self(FORKS.load(Relaxed))
    }

    #[inline(always)]
    pub fn is_inherited(self) -> bool {
        FORKS.load(Relaxed) != self.0
    }

    #[inline(always)]
    pub fn check(self) -> Result<(), Error> {
        if self.is_inherited() { Err(inherited()) } else { Ok(()) }
    }
}

/// What every use of an inherited object gives.
#[cold]
pub fn inherited() -> Error {
    let text = "this was inherited across a fork, and belongs to the parent; make a new worker";
    error::new(ErrorKind::InvalidInput, text)
}
