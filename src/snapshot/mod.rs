//! What a worker is doing and waiting for, as [`Worker::snapshot`](crate::Worker::snapshot) gives
//! it and `selvedge inspect` shows it.
//!
//! ```
//! use selvedge::{Context, Selector};
//!
//! let mut worker = Context::new()?.worker()?;
//! worker.receive_vec(Selector::tag(7), 0);
//! let snapshot = worker.snapshot();
//! assert_eq!(snapshot.pending[0].label.map(|label| label.tag), Some(7));
//! eprintln!("{snapshot}");
//! # Ok::<(), selvedge::Error>(())
//! ```

mod groups;
mod json;
mod oldest;
mod text;

use groups::Group;
pub(crate) use groups::Groups;
pub(crate) use oldest::Oldest;
pub use selvedge_core::{Credit, Label, Pending, Unmatched};
use selvedge_transports::Key;

use crate::metrics::Metrics;
use crate::{Counters, Error, Path, Peer, RemoteKey, Request};

/// How snapshots and errors speak of a region, on every side. It is a short hash, which does not give the key away.
pub fn region_name(key: RemoteKey) -> String {
    let [a, b, c] = Key::new(&key.to_bytes()).derive(&[b"selvedge region name"]);
    format!("{a:02x}{b:02x}{c:02x}")
}

/// One worker's state at one moment. `Display` gives it as text for people.
///
/// Ages cost nothing to keep, so they are rough: never too high, and low by at most a fifth, not
/// counting the time until the worker was next driven.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Snapshot {
    /// The identity by which its peers' errors name this worker.
    pub worker: String,
    /// The peers that it has or wants a link with, and those that ended lately.
    pub peers: Vec<PeerState>,
    /// Its 1,000 oldest operations that have not ended, oldest first.
    pub pending: Vec<Pending>,
    /// How many there are in all.
    pub pending_count: usize,
    /// Its 1,000 oldest messages that no receive has taken, oldest first.
    pub unmatched: Vec<Unmatched>,
    /// How many there are in all.
    pub unmatched_count: usize,
    /// Completions that the program has not taken.
    pub completion_count: usize,
    /// Its teams.
    pub teams: Vec<TeamState>,
    /// Its open streams.
    pub streams: Vec<StreamState>,
    /// What it has done so far.
    pub metrics: Metrics,
    /// For the text. Unlike the lists, these cover more than the oldest.
    pub(crate) pending_groups: Vec<Group<Pending>>,
    pub(crate) unmatched_groups: Vec<Group<Unmatched>>,
}

/// How things stand with one peer.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PeerState {
    /// The worker's handle for it.
    pub peer: Peer,
    /// As errors name it: its identity and, once it has had a link, its host and process.
    pub name: String,
    /// `connecting`, `open`, `closing` or `ended`. Later releases may add others.
    pub state: &'static str,
    /// Why it ended.
    pub error: Option<Error>,
    /// How it is reached and why, once it has had a link.
    pub path: Option<Path>,
    /// The messages that have crossed its link.
    pub counters: Counters,
    /// What may cross it eagerly.
    pub credit: Credit,
}

/// How far one team has got on this rank.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TeamState {
    /// This rank's number in the team.
    pub rank: usize,
    /// How many ranks the team has.
    pub size: usize,
    /// How many of its collectives have ended here. A rank with fewer is behind.
    pub ended: u64,
    /// Those that have not. The first is under way.
    pub collectives: Vec<Collective>,
    /// The ranks that the first is waiting for. They may be waiting for others.
    pub waits_for: Vec<AwaitedRank>,
    /// The rank that broke the team.
    pub broken_by: Option<usize>,
}

/// A collective that has not ended on this rank.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Collective {
    /// What the call gave.
    pub request: Request,
    /// Such as `barrier`.
    pub kind: &'static str,
}

/// A rank that a collective is waiting for.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct AwaitedRank {
    /// Its number in the team.
    pub rank: usize,
    /// The worker's handle for it.
    pub peer: Peer,
}

/// What one stream holds.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StreamState {
    /// The other end.
    pub peer: Peer,
    /// The port that it was opened to.
    pub port: u16,
    /// Bytes that have come, and that the program has not read.
    pub available: usize,
    /// Bytes that the program has written, and that wait on this side.
    pub queued: usize,
    /// How many can wait before a write does.
    pub capacity: usize,
}
