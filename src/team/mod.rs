//! Teams of ranks, and the collectives that they run.

mod arguments;
mod call;
pub(crate) mod channel;
mod fault;
mod kind;
mod layout;
mod meeting;
mod plan;
mod run;
mod symmetric;
mod table;
mod widened;

use std::fmt;
use std::sync::{Arc, OnceLock};

pub(crate) use call::Call;
pub(crate) use kind::Kind;
use layout::Layout;
use selvedge_core::error;
use selvedge_transports::{Key, host_of, key_of};
pub use symmetric::Symmetric;
pub(crate) use table::Teams;

use crate::{Address, Error, ErrorKind, Job, Peer, Worker};

/// Ranks that run collectives together: a whole [`Job`], or some of it.
///
/// A team belongs to the worker that it was made with, and its collectives are that worker's
/// operations, such as [`Worker::barrier`]. Every member must start the same ones in the same
/// order. They run in that order, and one that has a root may end on a rank before others have
/// started it. Other teams' collectives go on meanwhile. A clone is the same team.
///
/// If ranks disagree about a collective that has no root, or one has a bad argument, it fails on
/// all of them, and the team can still be used. With a root, that *breaks* the team. So does a rank
/// that dies, leaves or cancels: every collective that needs it then fails with an error that names it.
///
/// ```
/// use selvedge::{Context, Job, Reduction, Team};
///
/// let mut worker = Context::new()?.worker()?;
/// let job = Job::from_env(&mut worker)?;
/// let team = Team::new(&mut worker, &job)?;
/// let mut count = [1_u64];
/// worker.all_reduce_blocking(&team, Reduction::Sum, &mut count)?;
/// assert_eq!(count[0], team.size() as u64);
/// # Ok::<(), selvedge::Error>(())
/// ```
///
/// # Resources for each rank
///
/// A team takes 8 bytes per rank and 4 per host. A subset adds 4 bytes per rank, and a peer's failure
/// adds 16. Scratch space is 8 KiB. It grows to 1 MiB after a long reduction, or to 2 MiB on a host's
/// lowest rank after an all-to-all. Single-buffer collectives allocate nothing in steady state,
/// except for `f16` averages.
///
/// Links are made on first use. Short collectives, long all-reduces and long all-gathers need a
/// logarithmic number. A long broadcast or reduce adds up to five per root. The root of a long gather
/// or scatter links to every rank, and a pairwise all-to-all links every pair.
#[derive(Clone)]
pub struct Team {
    members: Arc<Members>,
    /// Its place in its worker's table.
    slot: usize,
}

struct Members {
    job: Job,
    /// `None` if they are all of the job's, in its order.
    job_ranks: Option<Box<[u32]>>,
    layout: Layout,
    /// Known to the members without a word, and different for each team.
    secret: Key,
    broken_by: OnceLock<usize>,
}

impl Team {
    /// A team of all the job's ranks. `worker` must be the one that has this rank's address.
    ///
    /// Making a team sends nothing. Each call gives a new one, which is joined to the other ranks'
    /// by counting: teams with the same members must be made in the same order on each of them.
    pub fn new(worker: &mut Worker, job: &Job) -> Result<Self, Error> {
        if job.size() > fault::MAX_RANKS {
            return Err(invalid(format!("a team has at most {} ranks", fault::MAX_RANKS)));
        }
        Self::of(worker, job, None, job.rank())
    }

    /// A team of some of this one's ranks, in which `ranks[i]` has rank `i`.
    ///
    /// Only its members call this, each with the same list. It sends nothing, and works on a
    /// broken team too.
    pub fn subset(&self, worker: &mut Worker, ranks: &[usize]) -> Result<Self, Error> {
        let mut sorted = ranks.to_vec();
        sorted.sort_unstable();
        sorted.last().map_or(Ok(()), |&last| self.check(last))?;
        if let Some(pair) = sorted.windows(2).find(|pair| pair[0] == pair[1]) {
            return Err(invalid(format!("rank {} is in the subset twice; list it once", pair[0])));
        }
        let rank = ranks.iter().position(|&rank| rank == self.rank()).ok_or_else(|| {
            invalid(format!("rank {} is not in the subset; only members make one", self.rank()))
        })?;
        let job_ranks = ranks.iter().map(|&rank| self.members.job_rank(rank) as u32).collect();
        Self::of(worker, &self.members.job, Some(job_ranks), rank)
    }

    fn of(
        worker: &mut Worker,
        job: &Job,
        job_ranks: Option<Box<[u32]>>,
        rank: usize,
    ) -> Result<Self, Error> {
        worker.birth.check()?;
        if address_in(job, job.rank()) != worker.address() {
            let text = "a team needs the worker whose address is this rank's; use the one that \
                        the job was made with";
            return Err(invalid(text));
        }
        let size = job_ranks.as_ref().map_or(job.size(), |ranks| ranks.len());
        let job_rank = |rank: usize| job_ranks.as_ref().map_or(rank, |ranks| ranks[rank] as usize);
        let addresses = (0..size).map(|rank| address_in(job, job_rank(rank)));
        let layout = Layout::new(addresses.clone().map(host_of), rank);
        let (teams, network) = worker.teams();
        let secret = teams.next_secret(&key_of(addresses));
        let broken_by = OnceLock::new();
        let members = Arc::new(Members { job: job.clone(), job_ranks, layout, secret, broken_by });
        Ok(Self { slot: teams.add(members.clone(), network), members })
    }

    /// This rank's number in the team.
    #[inline]
    pub fn rank(&self) -> usize {
        self.members.layout.rank()
    }

    /// How many ranks the team has.
    #[inline]
    pub fn size(&self) -> usize {
        self.members.layout.size()
    }

    /// The number in the job of the team's `rank`, or `None` if it has no such rank.
    pub fn job_rank(&self, rank: usize) -> Option<usize> {
        (rank < self.size()).then(|| self.members.job_rank(rank))
    }

    /// Any worker's handle for the team's `rank`, as [`Job::peer`] gives it.
    #[inline]
    pub fn peer(&self, worker: &mut Worker, rank: usize) -> Result<Peer, Error> {
        self.check(rank)?;
        worker.birth.check()?;
        let (teams, network) = worker.teams();
        Ok(teams.peer(network, self.members.address(rank as u32)))
    }

    /// The rank that broke the team, once a collective has failed here for that reason.
    ///
    /// A rank that finds the team broken notifies every rank that could be waiting for it, and
    /// those ranks do the same. So ranks that never talk to the failed rank learn its name too.
    /// Notifying a rank with which there is no link yet needs that rank's progress. An error is
    /// delayed by up to 2 s for this, and a cancellation not at all. Remaining notices go at a
    /// later progress, or when the worker is dropped.
    ///
    /// A survivor is not blamed for cancelling, closing links, dropping its worker or exiting after
    /// it has learned of a failure. Before its program sees the failure, it names the failed rank
    /// to every member that it has a link with, ahead of all queued messages. A rank that this
    /// never reaches, for lack of a link or of space on the link, may name a survivor that has
    /// since gone too. If two ranks fail independently, survivors may name either.
    pub fn broken_by(&self) -> Option<usize> {
        self.members.broken_by.get().copied()
    }

    #[inline]
    fn check(&self, rank: usize) -> Result<(), Error> {
        if rank < self.size() {
            return Ok(());
        }
        Err(invalid(format!("the team has no rank {rank}; use 0 to {}", self.size() - 1)))
    }
}

impl Members {
    fn job_rank(&self, rank: usize) -> usize {
        self.job_ranks.as_ref().map_or(rank, |ranks| ranks[rank] as usize)
    }

    fn address(&self, rank: u32) -> &Address {
        address_in(&self.job, self.job_rank(rank as usize))
    }

    /// How errors speak of a rank.
    fn name(&self, rank: usize) -> String {
        match self.job_ranks.as_ref().and_then(|ranks| ranks.get(rank)) {
            Some(in_job) => format!("rank {rank} of the team (the job's {in_job})"),
            None => format!("rank {rank}"),
        }
    }
}

fn address_in(job: &Job, rank: usize) -> &Address {
    job.address(rank).expect("a team's ranks are its job's")
}

#[cold]
fn invalid(text: impl Into<String>) -> Error {
    error::new(ErrorKind::InvalidInput, text)
}

impl fmt::Debug for Team {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Team(rank {} of {})", self.rank(), self.size())
    }
}
