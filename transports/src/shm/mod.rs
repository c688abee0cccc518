//! The link between two workers on one host.

pub(crate) mod arena;
mod barrier;
mod direct;
mod doorbell;
mod link;
mod mapping;
mod pace;
mod process;
mod ring;
mod signal;

pub(crate) use barrier::Barrier;
pub(crate) use doorbell::Doorbell;
pub(crate) use link::{Half, ShmLink, limits};
pub(crate) use mapping::Mapping;
pub(crate) use process::siblings_may_copy;
