//! A job's ranks as a grid.

use foldhash::HashMap;
use selvedge_core::error;
use selvedge_topology::fabric::grid;
use selvedge_transports::host_of;

use crate::fabric::{self, Partition};
use crate::{Error, ErrorKind, Grid, Job};

impl Job {
    /// Gives each rank a point of a grid, keeping neighbours on one host where it can.
    ///
    /// The extents' product is the job's size. An extent of 0 is chosen, so that the grid is as
    /// square as it can be. It sends nothing, and every rank gets the same answer.
    ///
    /// ```
    /// # use selvedge::{Context, Job, fabric::Form};
    /// # let mut worker = Context::new()?.worker()?;
    /// let job = Job::from_env(&mut worker)?;
    /// let grid = job.grid(&[0, 0])?;
    /// if let Some(east) = grid.neighbour(1, 1, Form::Mesh) {
    ///     let peer = job.peer(&mut worker, east)?;
    /// }
    /// # Ok::<(), selvedge::Error>(())
    /// ```
    pub fn grid(&self, extents: &[usize]) -> Result<Grid, Error> {
        grid::on_hosts(extents, self.rank, self.hosts()).map_err(invalid)
    }

    /// As [`grid`](Self::grid), but neighbours are on one unit of a partition, or on units that are
    /// wired to each other.
    ///
    /// `units` has the unit of each of the job's hosts, in the order of their lowest ranks, which
    /// is that of a launcher's host list. Every unit has equally many ranks. Each extent is 0, or a
    /// multiple of the partition's.
    pub fn grid_on(
        &self,
        extents: &[usize],
        partition: &Partition,
        units: &[usize],
    ) -> Result<Grid, Error> {
        grid::on_partition(extents, self.rank, self.hosts(), (partition, units)).map_err(invalid)
    }

    /// Each rank's host, numbered as they first appear. A rank whose host is unknown is alone.
    fn hosts(&self) -> Vec<usize> {
        let mut numbers = HashMap::default();
        let number = |(rank, address)| {
            let next = numbers.len();
            *numbers.entry(host_of(address).ok_or(rank)).or_insert(next)
        };
        self.addresses.iter().enumerate().map(number).collect()
    }
}

fn invalid(cause: fabric::Error) -> Error {
    error::new(ErrorKind::InvalidInput, cause.to_string())
}
