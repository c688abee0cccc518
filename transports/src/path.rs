//! The answers to "why this path?".

use std::fmt;
use std::net::SocketAddr;

pub(crate) use selvedge_core::lanes::PEER_LEFT;

pub(crate) const TURNED_OFF: &str = "SELVEDGE_TRANSPORTS leaves it out; add it there to use it";

/// A way of carrying messages to a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Transport {
    /// Rings in memory that two workers on one host share.
    Shm,
    /// RDMA reliable connections.
    Verbs,
    /// TCP, driven by io_uring.
    Uring,
    /// TCP, driven by epoll.
    Epoll,
    /// A worker's own queue, for what it sends to itself.
    Local,
}

impl Transport {
    /// Those that `SELVEDGE_TRANSPORTS` chooses from, best first.
    pub const CHOICES: &[Self] = &[Self::Shm, Self::Verbs, Self::Uring, Self::Epoll];

    /// The name that settings and the command use.
    pub fn name(self) -> &'static str {
        match self {
            Self::Shm => "shm",
            Self::Verbs => "verbs",
            Self::Uring => "uring",
            Self::Epoll => "epoll",
            Self::Local => "local",
        }
    }
}

impl fmt::Display for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// How a payload travels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Method {
    /// With its header.
    Eager,
    /// Once matched, in frames over the link.
    Streamed,
    /// Once matched, copied by the kernel straight from one buffer to the other.
    KernelCopy,
    /// Once matched, copied by the CPU from a buffer that both sides map.
    MappedCopy,
    /// Once matched, read by the receiver's adapter straight from one buffer into the other.
    RdmaRead,
}

impl Method {
    /// The name that the command's JSON uses. `Display` is for people.
    pub fn name(self) -> &'static str {
        match self {
            Self::Eager => "eager",
            Self::Streamed => "streamed",
            Self::KernelCopy => "kernel_copy",
            Self::MappedCopy => "mapped_copy",
            Self::RdmaRead => "rdma_read",
        }
    }
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Eager => "eager",
            Self::Streamed => "rendezvous, streamed",
            Self::KernelCopy => "rendezvous, kernel copy",
            Self::MappedCopy => "rendezvous, mapped copy",
            Self::RdmaRead => "rendezvous, RDMA read",
        })
    }
}

/// How messages of some lengths travel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SizeRange {
    /// The shortest length, in bytes.
    pub from: usize,
    /// The longest, or `None` if there is no limit.
    pub to: Option<usize>,
    /// The method for a send from ordinary memory.
    pub plain: Method,
    /// The method for a send from the library's buffers.
    pub shared: Method,
}

pub(crate) fn size_ranges(eager_max: usize, plain: Method, shared: Method) -> Vec<SizeRange> {
    vec![
        SizeRange { from: 0, to: Some(eager_max), plain: Method::Eager, shared: Method::Eager },
        SizeRange { from: eager_max + 1, to: None, plain, shared },
    ]
}

/// Whether this process can use a transport.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Availability {
    /// The transport in question.
    pub transport: Transport,
    /// The reason and the remedy, if it is unusable.
    pub unusable: Option<String>,
    /// How messages would travel between two processes like this one. Empty if it is unusable.
    pub sizes: Vec<SizeRange>,
    /// For verbs, the ports and addresses that a link could use, best first.
    pub adapters: Vec<String>,
}

/// A better transport than the one in use, and why it is not used.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PassedOver {
    /// The transport that is not used.
    pub transport: Transport,
    /// The reason, and the remedy if there is one.
    pub reason: String,
}

/// One TCP connection of a link. `Display` gives it as one line.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Lane {
    /// This side's address.
    pub local: SocketAddr,
    /// The peer's, or that of a NAT or a proxy in between.
    pub remote: SocketAddr,
    /// Whether it has TLS.
    pub is_encrypted: bool,
    /// The bytes of the frames that were sent on it, with their headers. A replay counts again.
    pub bytes_sent: u64,
    /// The same for those that were taken from it.
    pub bytes_received: u64,
}

impl fmt::Display for Lane {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { local, remote, bytes_sent, bytes_received, .. } = self;
        let how = if self.is_encrypted { "encrypted" } else { "plain" };
        write!(f, "{local} to {remote}, {how}, {bytes_sent} B out, {bytes_received} B in")
    }
}

/// One RDMA queue pair of a link. RDMA is never encrypted. `Display` gives it as one line.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueuePair {
    /// This side's port and address.
    pub local: String,
    /// The peer's address.
    pub remote: String,
    /// The bytes of its frames, and of this side's RDMA writes.
    pub bytes_sent: u64,
    /// The bytes of the peer's frames, and of this side's RDMA reads. What the peer's adapter reads or writes counts there.
    pub bytes_received: u64,
}

impl fmt::Display for QueuePair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { local, remote, bytes_sent, bytes_received } = self;
        write!(f, "{local} to ({remote}), {bytes_sent} B out, {bytes_received} B in")
    }
}

/// How a worker reaches one peer, and why. `Display` gives it as one line.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Path {
    /// The peer as errors name it: its identity, host and process.
    pub peer_name: String,
    /// The transport in use on this side.
    pub transport: Transport,
    /// On verbs, this side's port and address.
    pub adapter: Option<String>,
    /// Each better transport, best first.
    pub passed_over: Vec<PassedOver>,
    /// How messages of each length travel.
    pub sizes: Vec<SizeRange>,
    /// On shared memory or verbs, why long messages are streamed instead of taken directly.
    pub why_streamed: Option<String>,
    /// On TCP, the connections that work now. The first carries the short messages.
    pub lanes: Vec<Lane>,
    /// On verbs, its queue pairs. The first carries the frames, and the others share long RDMA.
    pub queue_pairs: Vec<QueuePair>,
    /// How many times the link has gone on after losing a lane or a queue pair.
    pub failovers: u64,
    /// Which lane was lost and why, for the last eight of those, oldest first.
    pub recent_failovers: Vec<String>,
}

impl Path {
    pub(crate) fn new(peer_name: String, transport: Transport, sizes: Vec<SizeRange>) -> Self {
        Self {
            peer_name,
            transport,
            adapter: None,
            passed_over: Vec::new(),
            sizes,
            why_streamed: None,
            lanes: Vec::new(),
            queue_pairs: Vec::new(),
            failovers: 0,
            recent_failovers: Vec::new(),
        }
    }

    /// Adds the reasons for the better transports, in the order of [`Transport::CHOICES`].
    pub(crate) fn passing_over(self, reasons: impl IntoIterator<Item = String>) -> Self {
        let passed_over = Transport::CHOICES.iter().zip(reasons);
        let passed_over = passed_over.map(|(&transport, reason)| PassedOver { transport, reason });
        Self { passed_over: passed_over.collect(), ..self }
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} by {}", self.peer_name, self.transport)?;
        self.adapter.iter().try_for_each(|adapter| write!(f, " on {adapter}"))?;
        for PassedOver { transport, reason } in &self.passed_over {
            write!(f, " (not {transport}: {reason})")?;
        }
        self.lanes.iter().try_for_each(|lane| write!(f, " (lane {lane})"))?;
        self.queue_pairs.iter().try_for_each(|pair| write!(f, " (queue pair {pair})"))?;
        if let Some(last) = self.recent_failovers.last() {
            write!(f, " (failover {}: {last})", self.failovers)?;
        }
        self.why_streamed
            .iter()
            .try_for_each(|why| write!(f, " (long messages are streamed: {why})"))
    }
}

/// Why a link does not take the better transports.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reasons {
    pub no_shm: String,
    pub no_verbs: String,
    /// Both sides have adapters, so this deserves a warning.
    pub verbs_failed: bool,
}
