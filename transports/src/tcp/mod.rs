//! The link between hosts. io_uring and epoll differ only in how they learn that bytes have come.

mod burst;
mod driver;
mod link;
mod moves;
mod uring;
mod window;

pub(crate) use driver::Driver;
pub(crate) use link::{TcpLink, size_ranges};
pub(crate) use uring::Uring;
