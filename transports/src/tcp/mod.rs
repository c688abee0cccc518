//! The link between hosts. io_uring and epoll differ only in how they learn that bytes have come.

mod alerts;
mod burst;
mod connection;
mod driver;
mod health;
mod info;
mod link;
mod moves;
mod promises;
mod rate;
mod tending;
mod uring;
mod window;

pub(crate) use alerts::Alerts;
pub(crate) use connection::Handed;
pub(crate) use driver::{Driver, HasLanes};
pub(crate) use info::Info;
pub(crate) use link::{TcpLink, size_ranges};
pub(crate) use uring::Uring;
