//! Tells a forked child from the process that made an object.

use std::sync::Once;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use selvedge_core::{Error, ErrorKind, error};

/// How many forks lie between the first user of the library and this process.
static FORKS: AtomicU32 = AtomicU32::new(0);

extern "C" fn in_child() {
    FORKS.fetch_add(1, Relaxed);
}

/// The process in which an object was made. Asking costs one load, unlike `getpid`.
#[derive(Clone, Copy, Debug)]
pub struct Birth(u32);

impl Birth {
    pub fn now() -> Self {
        static WATCH: Once = Once::new();
        // SAFETY: the handler is safe to run in a child of a process with threads.
        WATCH.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(in_child)) });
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

/// Takes a lock whose data a panic cannot leave half changed.
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
