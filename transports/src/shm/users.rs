//! Whether a peer that shows this process's uid really has it.
//!
//! A user namespace shows every user that it has no name for as the *overflow* uid. That is also a
//! real user, `nobody`, as whom many containers run.

use std::fs;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::geteuid;

use super::threads::is_proc_ours;

const USUAL_OVERFLOW_UID: libc::uid_t = 65534;

/// `pidfd` must give the very process that `peer` describes, and not a later one with its pid.
pub(super) fn is_this_user(peer: libc::ucred, pidfd: impl FnOnce() -> Option<OwnedFd>) -> bool {
    peer.uid == geteuid().as_raw()
        && (peer.uid != overflow_uid()
            || maps_every_user()
            || shares_user_namespace(peer.pid) && pidfd().is_some_and(is_alive))
}

fn overflow_uid() -> libc::uid_t {
    let setting = fs::read_to_string("/proc/sys/kernel/overflowuid").unwrap_or_default();
    setting.trim().parse().unwrap_or(USUAL_OVERFLOW_UID)
}

fn maps_every_user() -> bool {
    let Ok(map) = fs::read_to_string("/proc/self/uid_map") else {
        // A kernel without user namespaces has no such file.
        return Path::new("/proc/self/status").exists()
            && !Path::new("/proc/self/uid_map").exists();
    };
    let counts = map.split_whitespace().skip(2).step_by(3);
    counts.filter_map(|count| count.parse::<u64>().ok()).sum::<u64>() == u64::from(u32::MAX)
}

/// The kernel shows a process's namespaces only to its own user, or to one that may trace it.
fn shares_user_namespace(pid: libc::pid_t) -> bool {
    let of = |process: &str| fs::read_link(format!("/proc/{process}/ns/user")).ok();
    is_proc_ours() && of(&pid.to_string()).is_some_and(|theirs| Some(theirs) == of("self"))
}

fn is_alive(pidfd: OwnedFd) -> bool {
    poll(&mut [PollFd::new(&pidfd, PollFlags::IN)], Some(&Timespec::default())) == Ok(0)
}
