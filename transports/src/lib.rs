//! Selvedge's links (shared memory, verbs, and TCP on io_uring or epoll), the handshake that sets
//! them up, and the loop that watches them.
//!
//! **This crate is internal.** Its interface changes between releases; depend on `selvedge`.

mod address;
mod atomics;
mod backoff;
mod bypass;
mod config;
mod driver;
mod dual;
mod event_fd;
pub mod fork;
pub mod handshake;
mod host;
mod identity;
mod interfaces;
mod liveness;
mod loader;
pub mod logging;
#[cfg(feature = "simulation")]
#[doc(hidden)]
pub mod made_files;
mod mapping;
mod memcheck;
pub mod names;
mod network;
mod os_error;
mod panics;
mod path;
mod poller;
mod rails;
pub mod region_memory;
mod rights;
mod roster;
mod seal;
mod shm;
pub mod signals;
mod socket;
pub mod stack;
pub mod stdio;
pub mod stream_memory;
mod tcp;
mod tls;
mod transport;
mod trial;
mod verbs;
mod waker;

pub use address::{Address, host_of, id_of, identity_of, key_of};
pub use backoff::Backoff;
pub use bypass::Bypass;
pub use config::{Config, EagerMax, Encryption, VerbsConfig};
pub use driver::Undelivered;
pub use event_fd::EventFd;
pub use host::{Host, random_key};
pub use identity::{Key, WorkerId};
pub use loader::stay_loaded;
pub use network::{Descriptor, Network};
pub use os_error::explain;
pub use panics::contain;
pub use path::{Availability, Lane, Method, PassedOver, Path, QueuePair, SizeRange, Transport};
pub use shm::arena::{Arena, Block, Hold};
pub use shm::{FILES_IN_FLIGHT, Gatekeeper};
pub use transport::AnyLink;
pub use verbs::{PairsInUse, RegionPins, Registration};
pub use waker::{Neighbour, Waker};

/// For the fuzz targets: what reads a peer's bytes on verbs, which they cannot reach through a worker.
#[cfg(feature = "simulation")]
#[doc(hidden)]
pub mod verbs_parsers {
    pub use crate::dual::replay::Replay;
    pub use crate::verbs::Arrived;
    pub use crate::verbs::bundle::stripes::read_stripes;
}
