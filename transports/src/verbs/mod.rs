//! The link over RDMA reliable connections, on InfiniBand and RoCE.

// Without a binding no device opens, so much of this is never reached.
#![cfg_attr(not(any(feature = "verbs", feature = "rdma-sys")), allow(dead_code, unused_imports))]

mod adapters;
pub(crate) mod bundle;
mod choice;
mod driver;
mod events;
mod host;
mod interface;
mod link;
mod pending_qp;
mod pinning;
mod queues;
mod regions;
mod registered;
mod routing;
mod sys;
mod sysfs;
mod table;
mod updater;

pub(crate) use bundle::Bundle;
pub use choice::MAX_PORTS;
pub(crate) use choice::{Occupied, Pairing};
pub(crate) use driver::{Driver, HasPair};
pub(crate) use host::{Distance, RdmaHost};
pub(crate) use link::{VerbsLink, eager_max, size_ranges};
pub use pending_qp::Terms;
pub(crate) use pending_qp::{PendingQp, RETRY_TIME};
pub(crate) use pinning::{Registrations, may_register};
pub use queues::Arrived;
pub(crate) use queues::{LostWrite, Unsent};
pub use regions::{PairsInUse, RegionPins};
pub use registered::Registration;
pub(crate) use table::Candidate;
pub use table::{Fabric, PortInfo};
