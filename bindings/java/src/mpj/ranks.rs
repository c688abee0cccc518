//! The job's ranks, as one worker's peers.

use foldhash::HashMap;
use selvedge::{Job, Method, Peer, Worker};

use crate::boundary::{Fault, Result};

pub struct Ranks {
    pub own: usize,
    peers: Vec<Peer>,
    by_peer: HashMap<Peer, i32>,
    /// Known once a rank has a link.
    eager_limits: HashMap<Peer, usize>,
}

impl Ranks {
    pub fn join(worker: &mut Worker) -> Result<Self> {
        let job = Job::from_env(worker)?;
        let peers = (0..job.size()).map(|rank| job.peer(worker, rank));
        let peers = peers.collect::<std::result::Result<Vec<_>, _>>()?;
        let by_peer = peers.iter().copied().zip(0..).collect();
        Ok(Self { own: job.rank(), peers, by_peer, eager_limits: HashMap::default() })
    }

    pub fn count(&self) -> usize {
        self.peers.len()
    }

    pub fn peer(&self, rank: i32) -> Result<Peer> {
        let none = || Fault::invalid(format!("a job of {} has no rank {rank}", self.count()));
        self.peers.get(rank as usize).copied().ok_or_else(none)
    }

    pub fn rank(&self, peer: Peer) -> Option<i32> {
        self.by_peer.get(&peer).copied()
    }

    /// Whether a message this long leaves without waiting for its receive.
    pub fn is_eager(&mut self, worker: &Worker, peer: Peer, len: usize) -> bool {
        if let Some(&limit) = self.eager_limits.get(&peer) {
            return len <= limit;
        }
        let Some(path) = worker.path(peer) else { return false };
        let eager = path.sizes.iter().filter(|range| range.plain == Method::Eager);
        let limit = eager.map(|range| range.to.unwrap_or(usize::MAX)).max().unwrap_or(0);
        self.eager_limits.insert(peer, limit);
        len <= limit
    }
}
