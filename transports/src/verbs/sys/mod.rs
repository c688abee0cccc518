//! The only module that names a verbs binding. It gives the rest owned objects and plain data.

#[cfg(not(any(feature = "verbs", feature = "rdma-sys")))]
mod absent;
#[cfg(any(feature = "verbs", feature = "rdma-sys"))]
mod bound;
mod ordering;

#[cfg(not(any(feature = "verbs", feature = "rdma-sys")))]
pub(super) use absent::*;
#[cfg(any(feature = "verbs", feature = "rdma-sys"))]
pub(super) use bound::*;
pub(super) use ordering::WriteOrdering;

/// What registered memory is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Access {
    /// This side sends from it, and receives or reads into it.
    Local,
    /// Peers read it.
    Source,
    /// Both.
    Library,
    /// Peers read and write it, with strict ordering if the adapter has that.
    Words,
    /// This side only sends from it, so it need not be writable.
    Outgoing,
    /// Peers have these rights, with strict ordering if the adapter has that.
    Region { read: bool, write: bool, update: bool },
}

/// Whose atomics an adapter's own are atomic with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Atomics {
    /// It has none.
    Absent,
    Own,
    /// Processors' and other adapters' too.
    Global,
}

/// Something that an adapter reports by itself. `tag` is what the queue or pair was made with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Event {
    PairFailed {
        tag: u64,
    },
    /// A pair in error takes no more receives from the shared queue.
    PairQuiet {
        tag: u64,
    },
    QueueFailed {
        tag: u64,
    },
    /// A port went down or came up, or its addresses or keys changed. Whether a pair on it lasts is
    /// for its retransmissions to decide.
    TableChanged,
    DeviceFailed,
    Other,
}

/// All that a queue pair needs in order to reach its peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Route {
    pub port: u8,
    pub lid: u16,
    /// This side's GID index and the peer's GID, where packets carry a global header.
    pub global: Option<(u8, std::net::Ipv6Addr)>,
    pub mtu: u16,
    pub service_level: u8,
    pub traffic_class: u8,
    pub pair_number: u32,
    /// The first packet numbers: this side's, and the peer's.
    pub sequences: [u32; 2],
    /// How many reads may be under way: this side's, and the peer's.
    pub reads: [u8; 2],
    /// A packet is sent again after 4.096 µs times two to this power.
    pub timeout: u8,
    /// Seven is allowed, but Soft-RoCE takes that to mean for ever.
    pub retries: u8,
}
