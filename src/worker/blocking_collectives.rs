//! Collectives on borrowed memory, which drive the worker until they end.

use selvedge_core::memory::Span;

use crate::team::{Call, Kind};
use crate::{Buffer, Error, Number, Reduction, RegionOptions, Symmetric, Team, Worker};

/// How long a blocking collective polls the links before it waits as usual: a microsecond or two.
const POLLS_FOR_PARTNER: u32 = 64;

impl Worker {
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
        self.between_blocking(team, input, output, |input, output| {
            Call::between(team, Kind::AllToAll, input, output)
        })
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

    /// A [`gather`](Self::gather) of borrowed bytes.
    pub fn gather_blocking(
        &mut self,
        team: &Team,
        root: usize,
        input: &[u8],
        output: &mut [u8],
    ) -> Result<(), Error> {
        self.between_blocking(team, input, output, |input, output| {
            Call::between(team, Kind::Gather { root }, input, output)
        })
    }

    /// A [`scatter`](Self::scatter) of borrowed bytes.
    pub fn scatter_blocking(
        &mut self,
        team: &Team,
        root: usize,
        input: &[u8],
        output: &mut [u8],
    ) -> Result<(), Error> {
        self.between_blocking(team, input, output, |input, output| {
            Call::between(team, Kind::Scatter { root }, input, output)
        })
    }

    /// An [`all_gather_into`](Self::all_gather_into) of borrowed bytes.
    pub fn all_gather_into_blocking(
        &mut self,
        team: &Team,
        input: &[u8],
        output: &mut [u8],
    ) -> Result<(), Error> {
        self.between_blocking(team, input, output, |input, output| {
            Call::between(team, Kind::AllGather, input, output)
        })
    }

    /// An [`all_gather_uneven`](Self::all_gather_uneven) of borrowed bytes.
    pub fn all_gather_uneven_blocking(
        &mut self,
        team: &Team,
        input: &[u8],
        output: &mut [u8],
        lens: &[usize],
    ) -> Result<(), Error> {
        self.between_blocking(team, input, output, |input, output| {
            Call::all_gather_uneven(team, input, output, lens)
        })
    }

    /// An [`all_to_all_uneven`](Self::all_to_all_uneven) of borrowed bytes.
    pub fn all_to_all_uneven_blocking(
        &mut self,
        team: &Team,
        input: &[u8],
        input_lens: &[usize],
        output: &mut [u8],
        output_lens: &[usize],
    ) -> Result<(), Error> {
        self.between_blocking(team, input, output, |input, output| {
            Call::all_to_all_uneven(team, (input, input_lens), (output, output_lens))
        })
    }

    /// A [`reduce`](Self::reduce) of borrowed numbers.
    pub fn reduce_blocking<N: Number>(
        &mut self,
        team: &Team,
        root: usize,
        reduction: Reduction,
        input: &[N],
        output: &mut [N],
    ) -> Result<(), Error> {
        self.between_blocking(team, input, output, |input, output| {
            Call::between(team, Kind::Reduce { root, how: (reduction, N::SCALAR) }, input, output)
        })
    }

    /// An [`all_reduce_into`](Self::all_reduce_into) of borrowed numbers.
    pub fn all_reduce_into_blocking<N: Number>(
        &mut self,
        team: &Team,
        reduction: Reduction,
        input: &[N],
        output: &mut [N],
    ) -> Result<(), Error> {
        self.between_blocking(team, input, output, |input, output| {
            Call::between(team, Kind::AllReduce(reduction, N::SCALAR), input, output)
        })
    }

    /// A [`reduce_scatter`](Self::reduce_scatter) of borrowed numbers.
    pub fn reduce_scatter_blocking<N: Number>(
        &mut self,
        team: &Team,
        reduction: Reduction,
        input: &[N],
        output: &mut [N],
    ) -> Result<(), Error> {
        self.between_blocking(team, input, output, |input, output| {
            Call::between(team, Kind::ReduceScatter(reduction, N::SCALAR), input, output)
        })
    }

    fn between_blocking<N: Number>(
        &mut self,
        team: &Team,
        input: &[N],
        output: &mut [N],
        call: impl FnOnce(Buffer, Buffer) -> Call,
    ) -> Result<(), Error> {
        let input = Span::new(input.as_ptr().cast_mut().cast(), size_of_val(input));
        // SAFETY: the collective only reads its input, and has ended before the borrows do.
        let (input, output) = unsafe { (Buffer::borrowed(input), lend(output)) };
        self.collective_blocking(team, call(input, output))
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
}

/// # Safety
/// The buffer must be dropped before the borrow ends.
unsafe fn lend<N: Number>(numbers: &mut [N]) -> Buffer {
    // SAFETY: the caller drops the buffer before the borrow ends, and any bytes make numbers.
    unsafe { Buffer::borrowed(Span::new(numbers.as_mut_ptr().cast(), size_of_val(numbers))) }
}
