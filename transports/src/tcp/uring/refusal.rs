//! Says which call refused a ring. One error has many causes, so a remedy is given only for a
//! cause that is seen to be there.

use std::fs::read_to_string;
use std::io;

use rustix::process::{Resource, getrlimit};

use crate::os_error::explain;

/// The first with `IORING_SETUP_DEFER_TASKRUN`.
const OLDEST_KERNEL: (u32, u32) = (6, 1);

/// Turns the error of `call` into a reason.
pub(super) fn by<E: Into<io::Error>>(call: &'static str) -> impl Fn(E) -> String {
    move |cause| {
        let cause = cause.into();
        let remedy = remedy(call, &cause).map_or(String::new(), |remedy| format!("; {remedy}"));
        format!("io_uring is refused ({call}: {}){remedy}", explain(cause))
    }
}

fn remedy(call: &str, cause: &io::Error) -> Option<String> {
    match cause.raw_os_error()? {
        libc::EPERM if call == "io_uring_setup" => sysctl().or_else(|| seccomp(call)),
        libc::EPERM | libc::EACCES => seccomp(call),
        libc::ENOSYS => old_kernel().or_else(|| seccomp(call)),
        libc::EINVAL => old_kernel(),
        libc::ENOMEM if call.starts_with("io_uring") => {
            let limit = getrlimit(Resource::Memlock).current?;
            Some(format!("rings count against `ulimit -l`, which is {} KiB", limit >> 10))
        }
        _ => None,
    }
}

fn sysctl() -> Option<String> {
    let value = read_to_string("/proc/sys/kernel/io_uring_disabled").ok()?;
    let value = value.trim();
    (value != "0").then(|| format!("kernel.io_uring_disabled is {value}, so set it to 0"))
}

fn seccomp(call: &str) -> Option<String> {
    let status = read_to_string("/proc/thread-self/status").ok()?;
    let has_filter = status.lines().any(|line| line == "Seccomp:\t2");
    has_filter.then(|| format!("this process has a seccomp filter, which has to allow {call}"))
}

fn old_kernel() -> Option<String> {
    let system = rustix::system::uname();
    let release = system.release().to_string_lossy();
    let mut numbers = release.split(|letter: char| !letter.is_ascii_digit()).map(str::parse);
    let version = (numbers.next()?.ok()?, numbers.next()?.ok()?);
    let (major, minor) = OLDEST_KERNEL;
    (version < OLDEST_KERNEL)
        .then(|| format!("it needs Linux {major}.{minor} or later, and this is {release}"))
}
