//! Finds out whether two processes like this one could copy from each other.

use std::io;

use rustix::process::{DumpableBehavior, dumpable_behavior};
use selvedge_core::memory::Span;

use super::process::{Process, Vectors};
use crate::signals::deaf;

pub(crate) fn siblings_may_copy() -> bool {
    let (me, from, mut vectors) = (Process::this(), 1_u8, Vectors::for_one());
    let mut can_read_me = || {
        let mut into = 0_u8;
        // SAFETY: `into` is one byte of the caller's.
        unsafe { me.read(&mut vectors, [(&raw const from as u64, Span::new(&raw mut into, 1))]) }
            .is_ok()
    };
    // A process may always read itself, so that shows only what seccomp allows. A child that reads
    // its parent is judged as a sibling would be. Making one is dear, so it needs a cause.
    can_read_me() && (!may_need_leave() || holds_in_child(can_read_me))
}

/// Whether having this process's uid may not be enough to read it.
fn may_need_leave() -> bool {
    let yama = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope");
    yama.is_ok_and(|scope| scope.trim() != "0")
        || dumpable_behavior() != Ok(DumpableBehavior::Dumpable)
}

/// `check` must make only system calls. Unlike a fork, this runs none of the program's handlers,
/// and neither `SIGCHLD` nor the program's `wait` tells of the child.
fn holds_in_child(mut check: impl FnMut() -> bool) -> bool {
    let mut status = -1;
    // SAFETY: with no flags the child has its own copy of the memory, and it exits without using
    // the C library's state. The wait fills one integer.
    deaf(|| unsafe {
        match libc::syscall(libc::SYS_clone, 0_usize, 0_usize, 0_usize, 0_usize, 0_usize) {
            ..0 => {}
            0 => libc::_exit((!check()).into()),
            child => {
                while libc::waitpid(child as libc::pid_t, &mut status, libc::__WCLONE) < 0
                    && io::Error::last_os_error().kind() == io::ErrorKind::Interrupted
                {
                }
            }
        }
    });
    status == 0
}
