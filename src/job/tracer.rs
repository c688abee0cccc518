//! Lets the ranks of a job copy from each other where Yama would forbid it.
//!
//! Yama's usual setting lets a process reach only its descendants, and ranks are siblings. A
//! process may name a *tracer*, though, and then that one's descendants of the same user reach it.

use super::environment;

/// It does nothing in a process that no launcher has started, or on a kernel without Yama.
pub(crate) fn name_launcher_as_tracer() {
    if let Some(launcher) = environment::launchers_pid() {
        // SAFETY: no memory is involved. If it fails, each link's probe finds what is allowed.
        unsafe {
            libc::prctl(
                libc::PR_SET_PTRACER,
                libc::c_ulong::from(launcher),
                0_usize,
                0_usize,
                0_usize,
            )
        };
    }
}
