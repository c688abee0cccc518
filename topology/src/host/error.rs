//! Why a thread could not be pinned as it was told to be.

use std::{fmt, io};

use super::cpu_list;

/// A policy that insists on pinning cannot be followed.
#[derive(Debug)]
pub struct PlaceError(Cause);

#[derive(Debug)]
pub(super) enum Cause {
    NotAllowed { cpu: usize, allowed: Vec<usize> },
    NoCpus,
    CannotClaim(io::Error),
    CannotBind { cpu: usize, error: io::Error },
}

impl From<Cause> for PlaceError {
    fn from(cause: Cause) -> PlaceError {
        PlaceError(cause)
    }
}

impl fmt::Display for PlaceError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Cause::NotAllowed { cpu, allowed } => write!(
                f,
                "cannot pin to CPU {cpu}: this process may only use {}; list those in \
                 SELVEDGE_PIN, or widen the CPU set given by taskset, the launcher or the container",
                cpu_list::format(allowed)
            ),
            Cause::NoCpus => f.write_str(
                "cannot pin to an empty list of CPUs; name one in SELVEDGE_PIN, or set it to auto",
            ),
            Cause::CannotBind { cpu, error } => write!(
                f,
                "cannot pin to CPU {cpu}: sched_setaffinity failed: {error}; check that the \
                 sandbox allows that call and the process's set still has the CPU, or set \
                 SELVEDGE_PIN to auto or off"
            ),
            Cause::CannotClaim(error) => write!(
                f,
                "cannot open the Unix socket that claims a CPU: {error}; check `ulimit -n` and \
                 the sandbox's rules, or set SELVEDGE_PIN to auto or off"
            ),
        }
    }
}

impl PlaceError {
    /// Whether the kernel refused the binding, and not the policy's choice of CPUs.
    pub fn is_refusal(&self) -> bool {
        matches!(self.0, Cause::CannotBind { .. })
    }
}

impl std::error::Error for PlaceError {}
