//! Operations that all the ranks of a team take part in.

use selvedge_transports::Network;

use crate::team::{Call, Kind, Teams};
use crate::{Buffer, Error, Reduction, RegionOptions, Request, Scalar, Symmetric, Team, Worker};

impl Worker {
    /// Completes once every rank of the team has started it. It says nothing about messages and
    /// accesses that are under way: flush those first.
    ///
    /// What follows holds for every collective. It needs each rank's progress until it has ended
    /// there. Its buffer is not a list, and its length counts, not its capacity. If it has an input and an
    /// output, its completion has a list of the two, for [`Buffer::into_parts`]. Of its
    /// [`Status`](crate::Status), only `len` is set, to the output's. After a failure, the bytes that it would have
    /// written are unspecified. Cancelling it, or its deadline, breaks the [`Team`].
    #[inline]
    pub fn barrier(&mut self, team: &Team, token: u64) -> Request {
        self.collective(team, Call::bare(Kind::Barrier, None), token)
    }

    /// Fills every rank's buffer with the bytes of `root`'s, which has the same length.
    pub fn broadcast(
        &mut self,
        team: &Team,
        root: usize,
        buffer: impl Into<Buffer>,
        token: u64,
    ) -> Request {
        self.collective(team, Call::in_place(team, Kind::Broadcast { root }, buffer.into()), token)
    }

    /// Gives every rank the blocks of all. The buffer is one equal block for each rank, in their
    /// order, and the caller has filled in its own.
    pub fn all_gather(&mut self, team: &Team, buffer: impl Into<Buffer>, token: u64) -> Request {
        self.collective(team, Call::in_place(team, Kind::AllGather, buffer.into()), token)
    }

    /// Sends block `j` of each rank `i`'s input to block `i` of rank `j`'s output. Both are one
    /// equal block for each rank.
    pub fn all_to_all(
        &mut self,
        team: &Team,
        input: impl Into<Buffer>,
        output: impl Into<Buffer>,
        token: u64,
    ) -> Request {
        self.collective(
            team,
            Call::between(team, Kind::AllToAll, input.into(), output.into()),
            token,
        )
    }

    /// Replaces each number in the buffer with the reduction of all the ranks' numbers there.
    ///
    /// Every rank gets the same bits, and so does a later run with the same length, and the same
    /// ranks sharing hosts.
    ///
    /// Results do not depend on whether the processor has AVX2. Floats of 16 bits are rounded after
    /// each step. An average of `f16` is computed in `f32`, in temporary memory, so that it does
    /// not overflow.
    pub fn all_reduce(
        &mut self,
        team: &Team,
        reduction: Reduction,
        scalar: Scalar,
        buffer: impl Into<Buffer>,
        token: u64,
    ) -> Request {
        let kind = Kind::AllReduce(reduction, scalar);
        self.collective(team, Call::in_place(team, kind, buffer.into()), token)
    }

    /// Gives `root` each rank's input, in their order. The inputs have one length, and only the root's
    /// output is used.
    pub fn gather(
        &mut self,
        team: &Team,
        root: usize,
        input: impl Into<Buffer>,
        output: impl Into<Buffer>,
        token: u64,
    ) -> Request {
        self.collective(
            team,
            Call::between(team, Kind::Gather { root }, input.into(), output.into()),
            token,
        )
    }

    /// Gives rank `i` block `i` of `root`'s input. The outputs have one length, and only the root's
    /// input is used.
    pub fn scatter(
        &mut self,
        team: &Team,
        root: usize,
        input: impl Into<Buffer>,
        output: impl Into<Buffer>,
        token: u64,
    ) -> Request {
        self.collective(
            team,
            Call::between(team, Kind::Scatter { root }, input.into(), output.into()),
            token,
        )
    }

    /// Gives every rank each rank's input, in their order. The inputs have one length.
    pub fn all_gather_into(
        &mut self,
        team: &Team,
        input: impl Into<Buffer>,
        output: impl Into<Buffer>,
        token: u64,
    ) -> Request {
        self.collective(
            team,
            Call::between(team, Kind::AllGather, input.into(), output.into()),
            token,
        )
    }

    /// Gives every rank each rank's input, end to end. `lens` has the length of each, in bytes, and is
    /// the same on all ranks.
    pub fn all_gather_uneven(
        &mut self,
        team: &Team,
        input: impl Into<Buffer>,
        output: impl Into<Buffer>,
        lens: &[usize],
        token: u64,
    ) -> Request {
        self.collective(
            team,
            Call::all_gather_uneven(team, input.into(), output.into(), lens),
            token,
        )
    }

    /// Sends block `j` of each rank `i`'s input to block `i` of rank `j`'s output. The blocks lie end to
    /// end, and the lists have their lengths in bytes, one for each rank.
    pub fn all_to_all_uneven(
        &mut self,
        team: &Team,
        input: impl Into<Buffer>,
        input_lens: &[usize],
        output: impl Into<Buffer>,
        output_lens: &[usize],
        token: u64,
    ) -> Request {
        self.collective(
            team,
            Call::all_to_all_uneven(team, (input.into(), input_lens), (output.into(), output_lens)),
            token,
        )
    }

    /// Gives `root` the reduction of all the ranks' inputs. Only the root's output is used.
    #[allow(clippy::too_many_arguments, reason = "they are those of `MPI_Reduce`, with a token")]
    pub fn reduce(
        &mut self,
        team: &Team,
        root: usize,
        reduction: Reduction,
        scalar: Scalar,
        input: impl Into<Buffer>,
        output: impl Into<Buffer>,
        token: u64,
    ) -> Request {
        self.collective(
            team,
            Call::between(
                team,
                Kind::Reduce { root, how: (reduction, scalar) },
                input.into(),
                output.into(),
            ),
            token,
        )
    }

    /// Gives every rank the reduction of all the ranks' inputs, which stay as they are.
    pub fn all_reduce_into(
        &mut self,
        team: &Team,
        reduction: Reduction,
        scalar: Scalar,
        input: impl Into<Buffer>,
        output: impl Into<Buffer>,
        token: u64,
    ) -> Request {
        self.collective(
            team,
            Call::between(team, Kind::AllReduce(reduction, scalar), input.into(), output.into()),
            token,
        )
    }

    /// Gives rank `i` the reduction of block `i` of all the ranks' inputs. The outputs have one length.
    pub fn reduce_scatter(
        &mut self,
        team: &Team,
        reduction: Reduction,
        scalar: Scalar,
        input: impl Into<Buffer>,
        output: impl Into<Buffer>,
        token: u64,
    ) -> Request {
        self.collective(
            team,
            Call::between(
                team,
                Kind::ReduceScatter(reduction, scalar),
                input.into(),
                output.into(),
            ),
            token,
        )
    }

    /// Allocates a region of `len` bytes on every rank, as
    /// [`Context::allocate_region`](crate::Context::allocate_region) does.
    ///
    /// The result may be used once the operation has succeeded. It is `None` if this rank has
    /// failed already, and the completion then says why. A failure on one rank is one on all.
    ///
    /// The team chooses the keys. If `options` has one, rank `r` gets that number plus `r`.
    #[must_use = "dropping the result revokes the region"]
    pub fn allocate_symmetric(
        &mut self,
        team: &Team,
        len: usize,
        options: impl Into<RegionOptions>,
        token: u64,
    ) -> (Option<Symmetric>, Request) {
        let options = options.into();
        let made = Symmetric::new(self, team, len, options);
        let kind = Kind::allocation(len, options.key);
        let call = Call::bare(kind, made.as_ref().err().cloned());
        (made.ok(), self.collective(team, call, token))
    }

    /// Takes the place of a collective that this rank cannot start, as when a layer above has found
    /// a bad argument. The other ranks' calls fail as they do for any bad argument, with
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput), and are not paired with this rank's next.
    ///
    /// It has no completion, but needs this rank's progress like any collective. It fails only if
    /// the team is another worker's, or in a forked child.
    pub fn refuse_collective(&mut self, team: &Team) -> Result<(), Error> {
        self.birth.check()?;
        self.guests.teams.refuse(&mut self.network, team)
    }

    #[inline(always)]
    pub(crate) fn collective(&mut self, team: &Team, call: Call, token: u64) -> Request {
        if self.birth.is_inherited() {
            return self.refuse(call.into_buffer(), token);
        }
        self.guests.teams.start(&mut self.network, team, call, token)
    }

    pub(crate) fn teams(&mut self) -> (&mut Teams, &mut Network<Buffer>) {
        (&mut self.guests.teams, &mut self.network)
    }
}
