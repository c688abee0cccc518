//! Has Slurm end the job step when this rank exits with a failure.
//!
//! Other launchers do that unasked. Slurm leaves the other ranks waiting unless `KillOnBadExit` is
//! set, and answers an abort with SIGKILL for every rank, this one too. So the abort is sent as
//! late as possible: after the program's exit handlers, and with its output written.

use std::ffi::c_int;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

/// Sends the launcher an abort with this exit status.
pub(super) type Abort = Box<dyn Fn(c_int) + Send + Sync>;

/// Kept apart from the session, whose lock another thread may hold at exit.
static ABORT: OnceLock<Abort> = OnceLock::new();
static STATUS: AtomicI32 = AtomicI32::new(0);

/// The C library runs these after the handlers of `atexit` and C++'s static destructors.
#[used]
#[unsafe(link_section = ".fini_array")]
static AFTER_EXIT_HANDLERS: extern "C" fn() = send_if_failed;

pub(super) fn register(abort: Abort) {
    _ = ABORT.set(abort);
}

/// Notes the status that the rank is exiting with.
pub(super) fn note_exit(status: c_int) {
    STATUS.store(status, Relaxed);
}

extern "C" fn send_if_failed() {
    let status = STATUS.load(Relaxed);
    if let Some(abort) = ABORT.get().filter(|_| status != 0) {
        flush_stdio();
        abort(status);
    }
}

/// `fflush(NULL)` would wait for a thread that is blocked reading standard input.
fn flush_stdio() {
    #[cfg(target_env = "gnu")]
    {
        unsafe extern "C" {
            fn fcloseall() -> c_int;
        }
        // SAFETY: in glibc this is the routine that `exit` itself is about to run. It flushes
        // every stream and leaves it usable, so later destructors can still print.
        unsafe { fcloseall() };
    }
}
