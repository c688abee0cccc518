//! The link between two workers on one host.

pub(crate) mod arena;
mod barrier;
mod direct;
mod doorbell;
mod driver;
mod entrance;
mod files;
mod link;
#[cfg(test)]
mod models;
mod process;
mod ring;
mod siblings;
mod signal;
mod threads;
mod users;
mod write_list;

use barrier::Barrier;
use doorbell::Doorbell;
pub(crate) use driver::Driver;
pub use entrance::Gatekeeper;
pub use files::FILES_IN_FLIGHT;
pub(crate) use link::{EagerLimits, Half, ShmLink};
pub(crate) use process::is_ours_or_roots;
pub(crate) use siblings::siblings_may_copy;
