//! The operating system's errors, in words that name a remedy.

use std::io;

use rustix::process::{Resource, getrlimit};
use selvedge_core::{Error, error};

pub(crate) fn system_error(doing: &str, cause: impl Into<io::Error>) -> Error {
    let cause = cause.into();
    error::system(cause.raw_os_error(), format!("cannot {doing}: {}", explain(cause)))
}

/// An operating system's error, with the remedy for those that have a usual one.
pub fn explain(cause: impl Into<io::Error>) -> String {
    let cause = cause.into();
    match cause.raw_os_error() {
        Some(libc::EMFILE) => format!("{cause}; raise the limit with `ulimit -n`"),
        Some(libc::ETOOMANYREFS) => {
            "this user has too many descriptors in transit; raise the limit with `ulimit -n`".into()
        }
        Some(libc::ENFILE) => format!("{cause}; raise the sysctl fs.file-max"),
        Some(libc::ENOMEM) if getrlimit(Resource::As).current.is_some() => {
            format!("{cause}; raise the limit on address space with `ulimit -v`")
        }
        _ => cause.to_string(),
    }
}

/// Whether something ran out, so that the same call may work later.
pub(crate) fn is_exhaustion(cause: &io::Error) -> bool {
    matches!(cause.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM | libc::ENOBUFS))
}
