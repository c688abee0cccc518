//! The ranks of a job, and their addresses.

mod abort;
mod ancestors;
mod environment;
mod grid;
mod master;
mod patience;
mod pmi;
mod pmix;
mod session;
mod table;
mod tracer;

use std::fmt;
use std::sync::Arc;

use environment::Launcher;
use master::Meeting;
pub(crate) use patience::{Meanwhile, Patience};
use pmi::Pmi;
use pmix::Pmix;
use selvedge_core::error;
use selvedge_transports::Config;
pub(crate) use tracer::name_launcher_as_tracer;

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
    ///
    /// The launcher can be `selvedge run`, MPICH's `mpiexec`, Open MPI's `mpirun`, Slurm's `srun`,
    /// or anything that sets `RANK`, `WORLD_SIZE`, `MASTER_ADDR` and `MASTER_PORT`. With none, the
    /// process is a job of one.
    ///
    /// It drives the worker until every rank has made the call, for up to `SELVEDGE_JOIN_TIMEOUT`,
    /// and makes no link. All ranks may call it again, with the same workers or others. Under
    /// PMIx, that library starts a thread, which lasts until the process exits.
    ///
    /// Any thread may call it. The ranks' first calls form one job, their second calls the next,
    /// and so on. Joining leaves no message or event on the worker. The connection to the launcher
    /// lasts until the process exits.
    ///
    /// Of nested launchers it joins the innermost, which is the one whose variables the fewest of
    /// the process's ancestors also have. In a tie PMI comes first, then PMIx, and then `RANK`.
    ///
    /// With `RANK`, white space and quotes around a variable's value are ignored, and an empty
    /// value counts as unset. A `WORLD_SIZE` of 1 needs no other variable. `MASTER_ADDR` is written
    /// as for `Worker::dial`. The other ranks keep looking it up and dialling until rank 0 listens.
    /// Rank 0 listens only until all ranks have arrived, and on every interface unless
    /// `MASTER_ADDR` is loopback or `SELVEDGE_DEVICES` is `lo`.
    ///
    /// Every rank keeps every address. Under PMI-1 each rank puts its address, passes two barriers,
    /// and reads the table that rank 0 has packed: about 10 addresses in a request, or 450 under
    /// `selvedge run`. Under PMIx each rank puts its address, passes one fence, and reads the
    /// addresses on its own host. With `RANK`, each rank sends its address to rank 0, which sends
    /// the whole table back.
    ///
    /// ```
    /// # use selvedge::{Context, Job};
    /// let mut worker = Context::new()?.worker()?;
    /// let job = Job::from_env(&mut worker)?;
    /// let next = job.peer(&mut worker, (job.rank() + 1) % job.size())?;
    /// # Ok::<(), selvedge::Error>(())
    /// ```
    pub fn from_env(worker: &mut Worker) -> Result<Self, Error> {
        worker.birth.check()?;
        let (own, config) = (worker.address().clone(), worker.network.host().config.clone());
        let limit = worker.join_timeout;
        let mut drive = || if worker.progress() { Meanwhile::Busy } else { Meanwhile::Idle };
        Self::join(own, config, &mut Patience::new(&mut drive, limit))
    }

    pub(crate) fn join(
        own: Address,
        config: Config,
        patience: &mut Patience,
    ) -> Result<Self, Error> {
        let launcher = environment::launcher()?;
        if !matches!(launcher, Launcher::None) {
            session::check_owner()?;
        }
        match launcher {
            Launcher::None => Self::new(0, vec![own]),
            Launcher::PmiSocket { fd, seat } => {
                session::join(&own, patience, |patience| Pmi::inherit(fd, seat, patience))
            }
            Launcher::PmiPort { host_port, id } => {
                session::join(&own, patience, |patience| Pmi::dial(&host_port, id, patience))
            }
            Launcher::Pmix => {
                selvedge_transports::stdio::reserve();
                session::join(&own, patience, |_| Pmix::open())
            }
            Launcher::Master { host, port, seat } => {
                Meeting::new(config, (&host, port), seat, patience)?.hold(&own)
            }
        }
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
    ///
    /// If a link ends with accesses that may not have arrived, its handle is still given until a
    /// [`flush_memory`](Worker::flush_memory) has reported that.
    pub fn peer(&self, worker: &mut Worker, rank: usize) -> Result<Peer, Error> {
        let address = self.address(rank).ok_or_else(|| {
            let text = format!("there is no rank {rank}; this job's are 0 to {}", self.size() - 1);
            error::new(ErrorKind::InvalidInput, text)
        })?;
        worker.birth.check()?;
        let (teams, network) = worker.teams();
        Ok(teams.peer(network, address))
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Job(rank {} of {})", self.rank, self.size())
    }
}
