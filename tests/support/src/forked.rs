//! Processes that a step forks, and that go on without `exec`.

use std::io::{PipeReader, Read, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::process::{PATIENCE, text_of};

#[must_use]
pub struct Forked {
    pid: i32,
    complaint: PipeReader,
}

/// Runs `body` in a child. The parent keeps what it captures, since it is only borrowed.
pub fn fork(body: &mut dyn FnMut()) -> Forked {
    let (complaint, mut writer) = std::io::pipe().unwrap();
    // SAFETY: the child uses only the allocator and the library, which both allow for a fork.
    unsafe {
        let pid = libc::fork();
        assert!(pid >= 0);
        if pid == 0 {
            // A child that hangs is ended by the signal.
            libc::alarm(PATIENCE.as_secs() as u32);
            let outcome = catch_unwind(AssertUnwindSafe(body));
            let failed = outcome.map_err(|panic| write!(writer, "{}", text_of(&*panic))).is_err();
            libc::_exit(failed.into());
        }
        Forked { pid, complaint }
    }
}

impl Forked {
    /// Waits for the child, and fails if it did.
    #[track_caller]
    pub fn join(mut self) {
        let (mut status, mut complaint) = (-1, String::new());
        // SAFETY: the call fills one valid integer.
        assert_eq!(unsafe { libc::waitpid(self.pid, &mut status, 0) }, self.pid);
        if status != 0 {
            self.complaint.read_to_string(&mut complaint).unwrap();
            panic!("a forked child ended with status {status}: {complaint}");
        }
    }
}

/// Leaves a child that does nothing until the test is over, even if its parent dies.
pub fn leave_idle_child() {
    let (mut started, writer) = std::io::pipe().unwrap();
    let mut writer = Some(writer);
    drop(fork(&mut || {
        writer = None;
        // Standard input is the socket to the test.
        let mut test = libc::pollfd { fd: 0, events: libc::POLLRDHUP, revents: 0 };
        // SAFETY: the call is given one valid entry. The test's own limit is the one to fail it.
        unsafe {
            libc::alarm(0);
            libc::poll(&mut test, 1, -1);
        }
    }));
    drop(writer);
    assert_eq!(started.read(&mut [0]).unwrap(), 0);
}
