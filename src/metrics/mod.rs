//! What a worker has done so far, as [`Worker::metrics`](crate::Worker::metrics) gives it.
//!
//! ```
//! use selvedge::{Context, Envelope};
//!
//! let mut worker = Context::new()?.worker()?;
//! let myself = worker.peer(&worker.address().clone());
//! worker.send_blocking(Envelope::new(myself, 7), b"hello")?;
//! let metrics = worker.metrics();
//! assert_eq!(metrics.total.tagged.bytes_sent, 5);
//! print!("{}", metrics.to_prometheus());
//! # Ok::<(), selvedge::Error>(())
//! ```

mod prometheus;

use std::time::Duration;

pub use prometheus::to_prometheus;
pub use selvedge_core::{Counts, Errors, Traffic};

use crate::Peer;

/// One worker's metrics at one moment. No count ever goes down.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Metrics {
    /// The identity by which its peers' errors name this worker.
    pub worker: String,
    /// The time since it was made. Divide by the change in this to get rates.
    pub uptime: Duration,
    /// The sums over every peer that it has had, and the errors that were about no peer.
    pub total: Counts,
    /// How many links have come up, whichever side dialled.
    pub peers_arrived: u64,
    /// How many peers have died or could not be reached.
    pub peers_failed: u64,
    /// How many collectives have succeeded on this rank.
    pub collectives_completed: u64,
    /// The peers that it has or wants a link with.
    pub peers: Vec<PeerMetrics>,
}

/// What a worker has done with one peer.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PeerMetrics {
    /// The worker's handle for it. A new link to the same worker has a new handle, and starts from zero.
    pub peer: Peer,
    /// Its identity, which is [`Metrics::worker`] on its own side.
    pub worker: String,
    /// As errors name it: its identity and, once it has had a link, its host and process.
    pub name: String,
    /// The counts.
    pub counts: Counts,
}

impl Metrics {
    /// Prometheus's text format. [`to_prometheus`] puts several workers on one page.
    pub fn to_prometheus(&self) -> String {
        to_prometheus(std::slice::from_ref(self))
    }
}
