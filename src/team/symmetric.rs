//! A region of the same length on every rank of a team.

use super::Team;
use crate::{Access, Error, Region, RegionOptions, RemoteKey, Worker};

/// This rank's part of a symmetric allocation, and the way to every other's.
///
/// Any thread can use it with its own worker. Its size does not depend on the team's. Dropping it
/// revokes this rank's region, so pass a barrier first if others may still be using that.
///
/// ```
/// use selvedge::{Context, Job, Rights, Team};
///
/// let mut worker = Context::new()?.worker()?;
/// let job = Job::from_env(&mut worker)?;
/// let team = Team::new(&mut worker, &job)?;
/// let heap = worker.allocate_symmetric_blocking(&team, 4096, Rights::ALL)?;
///
/// let next = heap.access(&mut worker, (team.rank() + 1) % team.size(), 0)?;
/// worker.put_blocking(next, b"hello")?;
/// let flush = worker.flush_memory(None, 0);
/// worker.wait_for(flush).result?;
/// worker.barrier_blocking(&team)?;
///
/// let mut greeting = [0; 5];
/// heap.region().read(0, &mut greeting)?;
/// assert_eq!(&greeting, b"hello");
/// # Ok::<(), selvedge::Error>(())
/// ```
#[derive(Debug)]
pub struct Symmetric {
    team: Team,
    region: Region,
    /// Rank 0's. The others count up from it.
    first_key: RemoteKey,
}

impl Symmetric {
    /// This rank's part of what the team's next collective allocates.
    pub(crate) fn new(
        worker: &mut Worker,
        team: &Team,
        len: usize,
        options: RegionOptions,
    ) -> Result<Self, Error> {
        worker.birth.check()?;
        let (teams, _) = worker.teams();
        let secret = teams.secret_of_next(team)?;
        let first_key = options.key.unwrap_or(RemoteKey::from_bits(secret));
        let region = teams.regions.allocate(len, options.key(key_at(first_key, team.rank())))?;
        Ok(Self { team: team.clone(), region, first_key })
    }

    /// This rank's region.
    pub fn region(&self) -> &Region {
        &self.region
    }

    /// The key of the region of the team's `rank`, or `None` if it has no such rank.
    #[inline]
    pub fn key(&self, rank: usize) -> Option<RemoteKey> {
        (rank < self.team.size()).then(|| key_at(self.first_key, rank))
    }

    /// The place at `offset` in the region of the team's `rank`, for `worker`'s operations.
    ///
    /// It looks the peer up in a hash table. The tightest loops can keep [`Team::peer`] and
    /// [`key`](Self::key) instead.
    #[inline]
    pub fn access(&self, worker: &mut Worker, rank: usize, offset: u64) -> Result<Access, Error> {
        Ok(Access::new(self.team.peer(worker, rank)?, key_at(self.first_key, rank), offset))
    }
}

#[inline]
fn key_at(first: RemoteKey, rank: usize) -> RemoteKey {
    RemoteKey::from_bits(first.to_bits().wrapping_add(rank as u64))
}
