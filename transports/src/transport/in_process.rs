//! The drivers of links that never leave the process.

use selvedge_core::local::LocalLink;

use crate::driver::{Driver, Trimmed};

/// Of a worker's link to itself.
pub(crate) struct Local;

impl Driver for Local {
    type Link = LocalLink;

    fn trim_link(&mut self, link: &mut LocalLink) -> Trimmed {
        Trimmed::all_if(link.trim())
    }
}

#[cfg(feature = "simulation")]
pub(crate) struct Simulated;

#[cfg(feature = "simulation")]
impl Driver for Simulated {
    type Link = selvedge_core::sim::SimLink;

    /// Nothing would announce the link's next frame.
    fn park(&mut self, _: &mut Self::Link, _: u64, _: bool) -> bool {
        std::thread::yield_now();
        false
    }
}
