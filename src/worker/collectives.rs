//! Operations that all the ranks of a team take part in.

use selvedge_core::memory::Span;
use selvedge_transports::Network;

use crate::team::{Call, Kind, Teams};
use crate::{
    Buffer, Error, Number, Reduction, RegionOptions, Request, Scalar, Symmetric, Team, Worker,
};

/// How long a blocking collective polls the links before it waits as usual: a microsecond or two.
const POLLS_FOR_PARTNER: u32 = 64;

impl Worker {
    /// Completes once every rank of the team has started it. It says nothing about messages and
    /// accesses that are under way: flush those first.
    ///
    /// What follows holds for every collective. It needs each rank's progress until it has ended
    /// there. Its buffer is not a list, and its length counts, not its capacity. Of its
    /// [`Status`](crate::Status), only `len` is set. After a failure, the bytes that it would have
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
    ///
    /// The completion's buffer is a list of the input and the output, for [`Buffer::into_parts`].
    pub fn all_to_all(
        &mut self,
        team: &Team,
        input: impl Into<Buffer>,
        output: impl Into<Buffer>,
        token: u64,
    ) -> Request {
        self.collective(team, Call::all_to_all(team, input.into(), output.into()), token)
    }

    /// Replaces each number in the buffer with the reduction of all the ranks' numbers there.
    ///
    /// Every rank gets the same bits, and so does a later run with the same length, and the same
    /// ranks sharing hosts.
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
        let kind = Kind::Allocate { len, key: options.key };
        let call = Call::bare(kind, made.as_ref().err().cloned());
        (made.ok(), self.collective(team, call, token))
    }

    /// Returns when a [`barrier`](Self::barrier) would complete.
    #[inline]
    pub fn barrier_blocking(&mut self, team: &Team) -> Result<(), Error> {
        self.collective_blocking(team, Call::bare(Kind::Barrier, None))
    }

    /// A [`broadcast`](Self::broadcast) of borrowed bytes.
    pub fn broadcast_blocking(
        &mut self,
        team: &Team,
        root: usize,
        bytes: &mut [u8],
    ) -> Result<(), Error> {
        // SAFETY: the collective has ended before the borrow does.
        let call = Call::in_place(team, Kind::Broadcast { root }, unsafe { lend(bytes) });
        self.collective_blocking(team, call)
    }

    /// An [`all_gather`](Self::all_gather) of borrowed bytes.
    pub fn all_gather_blocking(&mut self, team: &Team, blocks: &mut [u8]) -> Result<(), Error> {
        // SAFETY: the collective has ended before the borrow does.
        let call = Call::in_place(team, Kind::AllGather, unsafe { lend(blocks) });
        self.collective_blocking(team, call)
    }

    /// An [`all_to_all`](Self::all_to_all) of borrowed bytes.
    pub fn all_to_all_blocking(
        &mut self,
        team: &Team,
        input: &[u8],
        output: &mut [u8],
    ) -> Result<(), Error> {
        // SAFETY: the collective only reads its input, and has ended before the borrows do.
        let (input, output) = unsafe { (Buffer::borrowed(Span::of(input)), lend(output)) };
        self.collective_blocking(team, Call::all_to_all(team, input, output))
    }

    /// An [`all_reduce`](Self::all_reduce) of borrowed numbers.
    pub fn all_reduce_blocking<N: Number>(
        &mut self,
        team: &Team,
        reduction: Reduction,
        numbers: &mut [N],
    ) -> Result<(), Error> {
        let kind = Kind::AllReduce(reduction, N::SCALAR);
        // SAFETY: the collective has ended before the borrow does.
        self.collective_blocking(team, Call::in_place(team, kind, unsafe { lend(numbers) }))
    }

    /// Returns when [`allocate_symmetric`](Self::allocate_symmetric) would complete.
    pub fn allocate_symmetric_blocking(
        &mut self,
        team: &Team,
        len: usize,
        options: impl Into<RegionOptions>,
    ) -> Result<Symmetric, Error> {
        let (made, request) = self.allocate_symmetric(team, len, options, 0);
        self.see_out(request)?;
        Ok(made.expect("a rank with no region fails the collective"))
    }

    #[inline]
    fn collective(&mut self, team: &Team, call: Call, token: u64) -> Request {
        if self.birth.is_inherited() {
            return self.refuse(call.into_buffer(), token);
        }
        self.guests.teams.start(&mut self.network, team, call, token)
    }

    #[inline(always)]
    fn collective_blocking(&mut self, team: &Team, call: Call) -> Result<(), Error> {
        self.birth.check()?;
        let polls = if self.spin.is_reduced() { 1 } else { POLLS_FOR_PARTNER };
        match self.guests.teams.start_blocking(&mut self.network, team, call, polls) {
            Some(request) => self.see_out(request).map(drop),
            None => {
                self.serve_at_tick();
                Ok(())
            }
        }
    }

    pub(crate) fn teams(&mut self) -> (&mut Teams, &mut Network<Buffer>) {
        (&mut self.guests.teams, &mut self.network)
    }
}

/// # Safety
/// The buffer must be dropped before the borrow ends.
unsafe fn lend<N: Number>(numbers: &mut [N]) -> Buffer {
    // SAFETY: the caller drops the buffer before the borrow ends, and any bytes make numbers.
    unsafe { Buffer::borrowed(Span::new(numbers.as_mut_ptr().cast(), size_of_val(numbers))) }
}
