//! What `/proc` shows of a peer's threads.

use std::fs;
use std::path::Path;

/// Where the kernel keeps a thread that a cgroup's freezer has caught on its way out of a call.
const FREEZERS: [&str; 3] = ["do_freezer_trap", "get_signal", "__refrigerator"];

/// Whether `/proc` is mounted, and numbers processes as this one's pid namespace does.
pub(super) fn is_proc_ours() -> bool {
    fs::read_link("/proc/self").is_ok_and(|me| me == Path::new(&std::process::id().to_string()))
}

#[derive(Clone, Copy)]
pub(super) struct Threads {
    pid: libc::pid_t,
}

impl Threads {
    /// `None` if they cannot be seen from here.
    pub fn of(pid: libc::pid_t) -> Option<Self> {
        (is_proc_ours() && Path::new(&format!("/proc/{pid}/task")).exists()).then_some(Self { pid })
    }

    /// Whether they are certain to have all ended. The first stays as a zombie until the others have.
    pub fn have_ended(self) -> bool {
        match fs::read_to_string(format!("/proc/{}/status", self.pid)) {
            Ok(status) => status.contains("\nState:\tZ") && status.contains("\nThreads:\t1\n"),
            Err(cause) => cause.kind() == std::io::ErrorKind::NotFound,
        }
    }

    /// Whether a thread is certain not to be inside `process_vm_writev` just now: it is stopped by
    /// a signal or a debugger, frozen, asleep somewhere else, as in a signal handler, or has ended.
    pub fn is_outside_write(self, thread: libc::pid_t) -> bool {
        let read = |file| {
            let bytes = fs::read(format!("/proc/{}/task/{thread}/{file}", self.pid));
            String::from_utf8_lossy(&bytes.unwrap_or_default()).into_owned()
        };
        // The state follows the thread's name, which may itself hold a parenthesis.
        let is_stopped = |stat: &str| {
            stat.rsplit_once(") ").is_some_and(|(_, rest)| rest.starts_with(['T', 't', 'Z', 'X']))
        };
        // This file says "running", or starts with the call's number, which is -1 for none.
        let is_elsewhere = |syscall: &str| {
            let number = syscall.split(' ').next().and_then(|it| it.parse::<libc::c_long>().ok());
            number.is_some_and(|number| number != libc::SYS_process_vm_writev)
        };
        let task = Path::new(&format!("/proc/{}/task/{thread}", self.pid)).try_exists();
        task.is_ok_and(|exists| !exists)
            || is_stopped(&read("stat"))
            || is_elsewhere(&read("syscall"))
            || FREEZERS.contains(&read("wchan").as_str())
    }
}
