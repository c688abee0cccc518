//! Tagged messages, active messages and streams between processes, over shared memory within a
//! host and RDMA or TCP between hosts, for runtimes to embed.
//!
//! A [`Context`] holds the settings and makes workers. A [`Worker`] belongs to one thread, which
//! drives it. An [`Engine`] runs workers on pinned threads of its own, for any thread to use, and a
//! [`Driver`] gives the same futures from the host's own reactor.
//!
//! ```
//! use selvedge::{Context, Envelope, Selector};
//!
//! let context = Context::new()?;
//! let mut receiver = context.worker()?;
//! // Between processes, pass this out of band, as bytes or as text.
//! let address = receiver.address().clone();
//!
//! let sender = std::thread::spawn(move || {
//!     let mut worker = context.worker()?;
//!     let peer = worker.peer(&address);
//!     worker.send_blocking(Envelope::new(peer, 7), b"hello")
//! });
//!
//! let mut buffer = [0; 64];
//! let status = receiver.receive_blocking(Selector::tag(7), &mut buffer)?;
//! assert_eq!(&buffer[..status.len], b"hello");
//! sender.join().unwrap()?;
//! # Ok::<(), selvedge::Error>(())
//! ```
//!
//! # What is promised
//!
//! - Every accepted operation ends exactly once, in a [`Completion`] that hands its buffer back.
//! - Messages from one peer match in the order in which they were sent.
//! - A peer's death fails that peer's operations, and no others.
//! - The library starts no thread unless asked, and installs no signal handler.
//!
//! Peers authenticate. TCP between hosts is encrypted, and shared memory and RDMA are not.
//!
//! # Features
//!
//! - `hwloc`, on by default, places progress threads by hwloc. Without it the topology is read
//!   from sysfs.
//! - `verbs`, on by default, uses RDMA adapters through a libibverbs that is loaded at run time, if
//!   there is one.
//! - `rdma-sys` does the same, but links the system's libibverbs.
//! - `tokio` and `futures-io` give [`Stream`] those crates' `AsyncRead` and `AsyncWrite`.
//! - `tonic` lets a [`Listener`] serve tonic's services, and adds the `Connector` that reaches them.
//!
//! With none of them the crate builds with Rust alone.
//!
//! The cargo feature `simulation` is for this project's own tests. Nothing that it adds is promised.

#![warn(missing_docs, missing_debug_implementations)]

mod access_list;
mod active;
mod buffer;
mod completion;
mod context;
mod engine;
pub mod fabric;
#[cfg(feature = "tonic")]
mod grpc;
mod job;
pub mod metrics;
mod parking;
mod placement;
mod polling;
mod reduce;
mod region;
mod registration;
mod settings;
mod shared_buffer;
mod sharing;
pub mod snapshot;
mod storage;
mod stream;
mod team;
mod watch;
mod worker;

pub use access_list::AccessList;
pub use active::{Payload, Responder};
pub use buffer::Buffer;
pub use completion::Completion;
pub use context::{Builder, Context};
pub use engine::{Driver, Engine, Handle, Operation};
#[cfg(feature = "tonic")]
pub use grpc::Connector;
pub use job::Job;
pub use placement::Placement;
pub use reduce::{Number, Reduction};
pub use region::{Region, RegionOptions};
pub use registration::Registration;
pub use selvedge_core::{
    Access, Accessed, Active, ActiveMessage, ArrayAtomic, ArrayOp, Atomic, Caller, Claim, Counters,
    Envelope, Error, ErrorKind, Event, MAX_ARRAY_BYTES, MAX_CHANNEL, MAX_HEADER, MAX_PIECES,
    MAX_TRY_SEND, Notify, Outcome, Peer, Piece, RemoteKey, Request, Rights, Scalar, Selector,
    Status, Tally, Word,
};
pub use selvedge_topology::fabric::grid::Grid;
pub use selvedge_topology::host::Topology;
pub use selvedge_transports::{
    Address, Availability, Lane, Method, PassedOver, Path, QueuePair, SizeRange, Transport, Waker,
};
pub use settings::{Origin, Setting};
pub use shared_buffer::SharedBuffer;
pub use stream::{Interest, Listener, NewStream, Stream, StreamSet};
pub use team::{Symmetric, Team};
pub use worker::Worker;

/// For the descriptors that this project's bindings open. It is not promised.
#[doc(hidden)]
pub use selvedge_transports::{EventFd, stdio};

#[cfg(feature = "simulation")]
#[doc(hidden)]
pub use selvedge_core::sim;

/// Runs the manual's examples as tests.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/guide.md")]
#[doc = include_str!("../docs/embedding.md")]
#[doc = include_str!("../docs/metrics.md")]
#[doc = include_str!("../docs/teams.md")]
#[doc = include_str!("../docs/one-sided.md")]
#[doc = include_str!("../docs/launching.md")]
#[doc = include_str!("../docs/torus.md")]
struct Manual;
