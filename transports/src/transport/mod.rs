//! The transports as one: a link of any kind, and all of a worker's drivers.

mod all;
mod any_link;
mod in_process;
mod regions;

pub(crate) use all::{Carrier, Drivers, LinkParts};
pub use any_link::AnyLink;
pub(crate) use any_link::Kind;
