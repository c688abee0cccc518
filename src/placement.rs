//! Where a thread was put.

use selvedge_topology::host::Seat;
use selvedge_transports::fork::Parental;

/// Where a thread runs, and why. While it lives, no other thread of any process is placed on the
/// same core if a free one is left. Dropping it frees the core, and leaves the thread's binding.
#[derive(Debug)]
#[must_use = "the core is reserved only while this lives"]
pub struct Placement(pub(crate) Parental<Seat>);

impl Placement {
    /// The operating system's number for the CPU, or `None` if the thread is not pinned.
    pub fn cpu(&self) -> Option<usize> {
        self.0.cpu()
    }

    /// The NUMA node that the thread's memory comes from, if it is pinned.
    pub fn numa_node(&self) -> Option<usize> {
        self.0.numa_node()
    }

    /// Why there, or why it is not pinned and how to change that.
    pub fn reason(&self) -> &str {
        self.0.reason()
    }
}
