//! A worker's teams and collectives, from any thread.

use std::sync::Arc;

use selvedge_core::error;

use super::cell::Cell;
use super::mailbox::Start;
use super::{Handle, Operation};
#[cfg(doc)]
use crate::Worker;
use crate::team::{Call, Kind};
use crate::{Buffer, Error, ErrorKind, Job, Reduction, RegionOptions, Scalar, Symmetric, Team};

/// A rank's part of an allocation. Its waiter gets an error if the allocation fails or never starts.
struct Promise(Arc<Cell<Result<Symmetric, Error>>>);

impl Promise {
    fn keep(self, made: Option<Symmetric>) {
        let text = "this rank's region was not allocated; the collective's error has the cause";
        drop(self.0.fill(made.ok_or_else(|| error::new(ErrorKind::InvalidInput, text))));
    }
}

impl Drop for Promise {
    fn drop(&mut self) {
        drop(self.0.fill(Err(super::mailbox::stopped())));
    }
}

impl Handle {
    /// See [`Team::new`]. The job's address for this rank must be this handle's.
    pub fn team(&self, job: &Job) -> Operation<Result<Team, Error>> {
        let job = job.clone();
        self.ask(move |worker| Team::new(worker, &job))
    }

    /// See [`Team::subset`].
    pub fn subset(&self, team: &Team, ranks: &[usize]) -> Operation<Result<Team, Error>> {
        let (team, ranks) = (team.clone(), ranks.to_vec());
        self.ask(move |worker| team.subset(worker, &ranks))
    }

    /// See [`Worker::barrier`]. Any collective goes on if it is dropped, since cancelling it would
    /// break its team.
    pub fn barrier(&self, team: &Team) -> Operation {
        self.collective(team, Call::bare(Kind::Barrier, None))
    }

    /// See [`Worker::broadcast`].
    pub fn broadcast(&self, team: &Team, root: usize, buffer: impl Into<Buffer>) -> Operation {
        self.collective(team, Call::in_place(team, Kind::Broadcast { root }, buffer.into()))
    }

    /// See [`Worker::all_gather`].
    pub fn all_gather(&self, team: &Team, buffer: impl Into<Buffer>) -> Operation {
        self.collective(team, Call::in_place(team, Kind::AllGather, buffer.into()))
    }

    /// See [`Worker::all_to_all`].
    pub fn all_to_all(
        &self,
        team: &Team,
        input: impl Into<Buffer>,
        output: impl Into<Buffer>,
    ) -> Operation {
        self.collective(team, Call::between(team, Kind::AllToAll, input.into(), output.into()))
    }

    /// See [`Worker::all_reduce`].
    pub fn all_reduce(
        &self,
        team: &Team,
        reduction: Reduction,
        scalar: Scalar,
        buffer: impl Into<Buffer>,
    ) -> Operation {
        self.collective(
            team,
            Call::in_place(team, Kind::AllReduce(reduction, scalar), buffer.into()),
        )
    }

    /// See [`Worker::gather`].
    pub fn gather(
        &self,
        team: &Team,
        root: usize,
        input: impl Into<Buffer>,
        output: impl Into<Buffer>,
    ) -> Operation {
        self.collective(
            team,
            Call::between(team, Kind::Gather { root }, input.into(), output.into()),
        )
    }

    /// See [`Worker::scatter`].
    pub fn scatter(
        &self,
        team: &Team,
        root: usize,
        input: impl Into<Buffer>,
        output: impl Into<Buffer>,
    ) -> Operation {
        self.collective(
            team,
            Call::between(team, Kind::Scatter { root }, input.into(), output.into()),
        )
    }

    /// See [`Worker::all_gather_into`].
    pub fn all_gather_into(
        &self,
        team: &Team,
        input: impl Into<Buffer>,
        output: impl Into<Buffer>,
    ) -> Operation {
        self.collective(team, Call::between(team, Kind::AllGather, input.into(), output.into()))
    }

    /// See [`Worker::all_gather_uneven`].
    pub fn all_gather_uneven(
        &self,
        team: &Team,
        input: impl Into<Buffer>,
        output: impl Into<Buffer>,
        lens: &[usize],
    ) -> Operation {
        self.collective(team, Call::all_gather_uneven(team, input.into(), output.into(), lens))
    }

    /// See [`Worker::all_to_all_uneven`].
    pub fn all_to_all_uneven(
        &self,
        team: &Team,
        input: impl Into<Buffer>,
        input_lens: &[usize],
        output: impl Into<Buffer>,
        output_lens: &[usize],
    ) -> Operation {
        self.collective(
            team,
            Call::all_to_all_uneven(team, (input.into(), input_lens), (output.into(), output_lens)),
        )
    }

    /// See [`Worker::reduce`].
    pub fn reduce(
        &self,
        team: &Team,
        root: usize,
        reduction: Reduction,
        scalar: Scalar,
        input: impl Into<Buffer>,
        output: impl Into<Buffer>,
    ) -> Operation {
        self.collective(
            team,
            Call::between(
                team,
                Kind::Reduce { root, how: (reduction, scalar) },
                input.into(),
                output.into(),
            ),
        )
    }

    /// See [`Worker::all_reduce_into`].
    pub fn all_reduce_into(
        &self,
        team: &Team,
        reduction: Reduction,
        scalar: Scalar,
        input: impl Into<Buffer>,
        output: impl Into<Buffer>,
    ) -> Operation {
        self.collective(
            team,
            Call::between(team, Kind::AllReduce(reduction, scalar), input.into(), output.into()),
        )
    }

    /// See [`Worker::reduce_scatter`].
    pub fn reduce_scatter(
        &self,
        team: &Team,
        reduction: Reduction,
        scalar: Scalar,
        input: impl Into<Buffer>,
        output: impl Into<Buffer>,
    ) -> Operation {
        self.collective(
            team,
            Call::between(
                team,
                Kind::ReduceScatter(reduction, scalar),
                input.into(),
                output.into(),
            ),
        )
    }

    /// See [`Worker::allocate_symmetric`]. The first operation gives this rank's part at once, and
    /// the second is the collective, after which the other ranks' parts can be used.
    pub fn allocate_symmetric(
        &self,
        team: &Team,
        len: usize,
        options: impl Into<RegionOptions>,
    ) -> (Operation<Result<Symmetric, Error>>, Operation) {
        let (team, options, cell) = (team.clone(), options.into(), Arc::<Cell<_>>::default());
        let part = Promise(cell.clone());
        let collective = self.start_with(move |worker, token| {
            let (made, request) = worker.allocate_symmetric(&team, len, options, token);
            part.keep(made);
            request
        });
        (Operation::of_result(cell, &self.0, |_, _| {}), collective)
    }

    /// See [`Worker::refuse_collective`].
    pub fn refuse_collective(&self, team: &Team) -> Operation<Result<(), Error>> {
        let team = team.clone();
        self.ask(move |worker| worker.refuse_collective(&team))
    }

    fn collective(&self, team: &Team, call: Call) -> Operation {
        self.start(Start::Collective(Box::new((team.clone(), call))))
    }
}
