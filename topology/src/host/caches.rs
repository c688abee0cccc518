//! Cache sizes, for defaults that must not wait for hwloc to load.

use std::path::Path;
use std::sync::OnceLock;

use super::sysfs;

/// The size in bytes of each data cache that one CPU uses. Zero where unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Caches {
    pub l1d: usize,
    pub l2: usize,
    pub l3: usize,
}

impl Caches {
    /// The caches of CPU 0. The first call reads a few sysfs files, and later calls nothing.
    pub fn detect() -> Caches {
        static DETECTED: OnceLock<Caches> = OnceLock::new();
        *DETECTED.get_or_init(|| sysfs::caches(Path::new("/sys"), 0))
    }
}
