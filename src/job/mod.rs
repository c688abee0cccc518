//! The ranks of a job, and their addresses.

use std::fmt;
use std::sync::Arc;

use selvedge_core::error;

use crate::{Address, Error, ErrorKind, Peer, Worker};

/// This process's rank, and the address of one worker for each rank.
///
/// Clones are cheap, and any thread can use one with its own worker.
#[derive(Clone)]
pub struct Job {
    rank: usize,
    addresses: Arc<[Address]>,
}

impl Job {
    /// Joins the job that started this process, with `worker` as this rank's.
    pub fn from_env(worker: &mut Worker) -> Result<Self, Error> {
        Self::new(0, vec![worker.address().clone()])
    }

    /// A job whose addresses the host has exchanged itself. They are in the order of the ranks.
    pub fn new(rank: usize, addresses: Vec<Address>) -> Result<Self, Error> {
        if rank >= addresses.len() {
            let text = format!(
                "rank {rank} is not among {} addresses; count ranks from 0, and give every \
                 rank's address, this one's too",
                addresses.len()
            );
            return Err(error::new(ErrorKind::InvalidInput, text));
        }
        Ok(Self { rank, addresses: addresses.into() })
    }

    /// This process's rank, from 0.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// How many ranks there are.
    pub fn size(&self) -> usize {
        self.addresses.len()
    }

    /// A rank's address, or `None` if the job has no such rank.
    pub fn address(&self, rank: usize) -> Option<&Address> {
        self.addresses.get(rank)
    }

    /// Any worker's handle for a rank, as [`Worker::peer`] gives it. The link is made on first use.
    pub fn peer(&self, worker: &mut Worker, rank: usize) -> Result<Peer, Error> {
        let address = self.address(rank).ok_or_else(|| {
            let text = format!("there is no rank {rank}; this job's are 0 to {}", self.size() - 1);
            error::new(ErrorKind::InvalidInput, text)
        })?;
        Ok(worker.peer(address))
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Job(rank {} of {})", self.rank, self.size())
    }
}
