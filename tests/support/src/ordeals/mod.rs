//! What befalls real processes, written once for the tests of every transport.

mod arena;
mod flood;
mod leaving;
mod news;
mod operations;
mod restart;
mod stalling;

pub use arena::Arena;
pub use flood::flood;
pub use leaving::{leave, outrun};
pub use restart::restart;
pub use stalling::{close_the_window, stall};

use crate::process::Process;

/// Starts a process on the transport under test, with some more settings.
pub type Start<'a> = &'a dyn Fn(&str) -> Process;

/// A count that an environment variable can raise, for a longer run.
pub fn count_from(variable: &str, usual: usize) -> usize {
    let parse =
        |text: String| text.parse().unwrap_or_else(|_| panic!("set {variable} to a number"));
    std::env::var(variable).map_or(usual, parse)
}
