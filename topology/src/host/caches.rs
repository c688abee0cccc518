//! Cache sizes, for defaults that must not wait for hwloc to load.

use std::path::Path;

use super::sysfs;

/// The size in bytes of each data cache that one CPU uses. Zero where unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Caches {
    pub l1d: usize,
    pub l2: usize,
    pub l3: usize,
}

impl Caches {
    /// The caches of CPU 0. It reads a few sysfs files.
    pub fn detect() -> Caches {
        sysfs::caches(Path::new("/sys"), 0)
    }
}
