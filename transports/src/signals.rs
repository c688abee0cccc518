//! Keeps the host's signals off the library's threads, and the library's writes from raising any.

use std::mem::MaybeUninit;
use std::ptr::null_mut;

use libc::{c_int, sigset_t};

/// A thread's own faults, and a profiler's samples of it, mean nothing on another thread.
const OF_THE_THREAD: [c_int; 7] = [
    libc::SIGBUS,
    libc::SIGFPE,
    libc::SIGILL,
    libc::SIGPROF,
    libc::SIGSEGV,
    libc::SIGSYS,
    libc::SIGTRAP,
];

fn set_from(fill: impl FnOnce(*mut sigset_t)) -> sigset_t {
    let mut set = MaybeUninit::zeroed();
    fill(set.as_mut_ptr());
    // SAFETY: a set is plain bits, and with none set it is empty.
    unsafe { set.assume_init() }
}

/// Holds the calling thread's mask as it was, and puts it back on drop.
struct Blocked(sigset_t);

impl Blocked {
    fn new(signals: &sigset_t) -> Self {
        // SAFETY: both sets are valid.
        Self(set_from(|old| _ = unsafe { libc::pthread_sigmask(libc::SIG_BLOCK, signals, old) }))
    }
}

impl Drop for Blocked {
    fn drop(&mut self) {
        // SAFETY: the set is valid.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.0, null_mut()) };
    }
}

/// A thread that `spawn` starts has asynchronous signals blocked from its first instruction.
pub fn deaf<T>(spawn: impl FnOnce() -> T) -> T {
    // SAFETY: the set is valid.
    let _blocked = Blocked::new(&set_from(|set| unsafe {
        libc::sigfillset(set);
        OF_THE_THREAD.into_iter().for_each(|signal| _ = libc::sigdelset(set, signal));
    }));
    spawn()
}

/// Discards the SIGPIPE that `write` raises if its pipe has no reader.
pub fn without_sigpipe(write: impl FnOnce() -> rustix::io::Result<()>) {
    // SAFETY: the set is valid.
    let sigpipe = set_from(|set| _ = unsafe { libc::sigaddset(set, libc::SIGPIPE) });
    let _blocked = Blocked::new(&sigpipe);
    // SAFETY: the sets and the timeout are valid.
    unsafe {
        // One that is pending already is the host's, and a second would merge with it.
        let pending = set_from(|set| _ = libc::sigpending(set));
        if write() == Err(rustix::io::Errno::PIPE)
            && libc::sigismember(&pending, libc::SIGPIPE) == 0
        {
            libc::sigtimedwait(&sigpipe, null_mut(), &libc::timespec { tv_sec: 0, tv_nsec: 0 });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_deaf_thread_still_takes_its_own_faults() {
        let thread = deaf(|| std::thread::spawn(|| Blocked::new(&set_from(|_| ())).0));
        let mask = thread.join().unwrap();
        // SAFETY: the set is valid.
        let is_blocked = |signal| unsafe { libc::sigismember(&mask, signal) == 1 };
        assert!(is_blocked(libc::SIGINT) && !OF_THE_THREAD.into_iter().any(is_blocked));
    }
}
