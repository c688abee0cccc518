//! Collectives on borrowed memory, which drive the worker until they end.

use selvedge_core::memory::Span;

use crate::team::{Call, Kind};
use crate::{Buffer, Error, Number, Reduction, RegionOptions, Scalar, Symmetric, Team, Worker};

/// How long a blocking collective polls the links before it waits as usual: a microsecond or two.
const POLLS_FOR_PARTNER: u32 = 64;

impl Worker {
    /// Returns when a [`barrier`](Self::barrier) would complete.
    #[inline]
    pub fn barrier_blocking(&mut self, team: &Team) -> Result<(), Error> {
        self.collective_blocking(team, &mut Call::bare(Kind::Barrier, None))
    }

    /// A [`broadcast`](Self::broadcast) of borrowed bytes.
    pub fn broadcast_blocking(
        &mut self,
        team: &Team,
        root: usize,
        bytes: &mut [u8],
    ) -> Result<(), Error> {
        self.on_borrowed(team, Kind::Broadcast { root }, None, bytes)
    }

    /// An [`all_gather`](Self::all_gather) of borrowed bytes.
    pub fn all_gather_blocking(&mut self, team: &Team, blocks: &mut [u8]) -> Result<(), Error> {
        self.on_borrowed(team, Kind::AllGather, None, blocks)
    }

    /// An [`all_to_all`](Self::all_to_all) of borrowed bytes.
    pub fn all_to_all_blocking(
        &mut self,
        team: &Team,
        input: &[u8],
        output: &mut [u8],
    ) -> Result<(), Error> {
        self.on_borrowed(team, Kind::AllToAll, Some(input), output)
    }

    /// An [`all_reduce`](Self::all_reduce) of borrowed numbers.
    pub fn all_reduce_blocking<N: Number>(
        &mut self,
        team: &Team,
        reduction: Reduction,
        numbers: &mut [N],
    ) -> Result<(), Error> {
        self.all_reduce_bytes_blocking(team, (reduction, N::SCALAR), None, bytes_mut(numbers))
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
        self.on_borrowed(team, Kind::Gather { root }, Some(input), output)
    }

    /// A [`scatter`](Self::scatter) of borrowed bytes.
    pub fn scatter_blocking(
        &mut self,
        team: &Team,
        root: usize,
        input: &[u8],
        output: &mut [u8],
    ) -> Result<(), Error> {
        self.on_borrowed(team, Kind::Scatter { root }, Some(input), output)
    }

    /// An [`all_gather_into`](Self::all_gather_into) of borrowed bytes.
    pub fn all_gather_into_blocking(
        &mut self,
        team: &Team,
        input: &[u8],
        output: &mut [u8],
    ) -> Result<(), Error> {
        self.on_borrowed(team, Kind::AllGather, Some(input), output)
    }

    /// An [`all_gather_uneven`](Self::all_gather_uneven) of borrowed bytes.
    pub fn all_gather_uneven_blocking(
        &mut self,
        team: &Team,
        input: &[u8],
        output: &mut [u8],
        lens: &[usize],
    ) -> Result<(), Error> {
        self.uneven_blocking(team, input, output, |input, output| {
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
        self.uneven_blocking(team, input, output, |input, output| {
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
        self.reduce_bytes_blocking(
            team,
            root,
            (reduction, N::SCALAR),
            bytes(input),
            bytes_mut(output),
        )
    }

    /// An [`all_reduce_into`](Self::all_reduce_into) of borrowed numbers.
    pub fn all_reduce_into_blocking<N: Number>(
        &mut self,
        team: &Team,
        reduction: Reduction,
        input: &[N],
        output: &mut [N],
    ) -> Result<(), Error> {
        let how = (reduction, N::SCALAR);
        self.all_reduce_bytes_blocking(team, how, Some(bytes(input)), bytes_mut(output))
    }

    /// A [`reduce_scatter`](Self::reduce_scatter) of borrowed numbers.
    pub fn reduce_scatter_blocking<N: Number>(
        &mut self,
        team: &Team,
        reduction: Reduction,
        input: &[N],
        output: &mut [N],
    ) -> Result<(), Error> {
        let how = (reduction, N::SCALAR);
        self.reduce_scatter_bytes_blocking(team, how, bytes(input), bytes_mut(output))
    }

    /// For bindings, whose numbers have a type only at run time, and no alignment. With no `input` it works in place.
    #[doc(hidden)]
    pub fn all_reduce_bytes_blocking(
        &mut self,
        team: &Team,
        (reduction, scalar): (Reduction, Scalar),
        input: Option<&[u8]>,
        output: &mut [u8],
    ) -> Result<(), Error> {
        self.on_borrowed(team, Kind::AllReduce(reduction, scalar), input, output)
    }

    /// For bindings, likewise.
    #[doc(hidden)]
    pub fn reduce_bytes_blocking(
        &mut self,
        team: &Team,
        root: usize,
        how: (Reduction, Scalar),
        input: &[u8],
        output: &mut [u8],
    ) -> Result<(), Error> {
        self.on_borrowed(team, Kind::Reduce { root, how }, Some(input), output)
    }

    /// For bindings, likewise.
    #[doc(hidden)]
    pub fn reduce_scatter_bytes_blocking(
        &mut self,
        team: &Team,
        (reduction, scalar): (Reduction, Scalar),
        input: &[u8],
        output: &mut [u8],
    ) -> Result<(), Error> {
        self.on_borrowed(team, Kind::ReduceScatter(reduction, scalar), Some(input), output)
    }

    /// Does [`refuse_collective`](Self::refuse_collective), and returns once the other ranks need
    /// no more of this one for it, or the team is broken.
    pub fn refuse_collective_blocking(&mut self, team: &Team) -> Result<(), Error> {
        self.birth.check()?;
        self.guests.teams.check(team)?;
        // A refused collective always ends in an error.
        _ = self.collective_blocking(team, &mut Call::refused());
        Ok(())
    }

    #[inline(always)]
    fn on_borrowed(
        &mut self,
        team: &Team,
        kind: Kind,
        input: Option<&[u8]>,
        output: &mut [u8],
    ) -> Result<(), Error> {
        let (mut call, output) =
            (Call::bare(kind, None), Span::new(output.as_mut_ptr(), output.len()));
        // SAFETY: the collective has ended before the borrows do.
        unsafe { call.borrow(team, input.map(Span::of), output) };
        self.collective_blocking(team, &mut call)
    }

    fn uneven_blocking(
        &mut self,
        team: &Team,
        input: &[u8],
        output: &mut [u8],
        call: impl FnOnce(Buffer, Buffer) -> Call,
    ) -> Result<(), Error> {
        let spans = [Span::of(input), Span::new(output.as_mut_ptr(), output.len())];
        // SAFETY: the collective only reads its input, and has ended before the borrows do.
        let [input, output] = spans.map(|span| unsafe { Buffer::borrowed(span) });
        self.collective_blocking(team, &mut call(input, output))
    }

    /// The call is passed by reference, since moving it would take as long as a short meeting.
    #[inline(always)]
    fn collective_blocking(&mut self, team: &Team, call: &mut Call) -> Result<(), Error> {
        self.birth.check()?;
        self.network.protocol.flush_batches();
        let is_crowded = self.spin.is_reduced() || self.network.has_neighbours();
        let polls = if is_crowded { 1 } else { POLLS_FOR_PARTNER };
        if self.guests.teams.run_now(&mut self.network, team, call, polls) {
            self.serve_at_tick();
            return Ok(());
        }
        self.see_collective_out(team, call, polls)
    }

    #[inline(never)]
    fn see_collective_out(
        &mut self,
        team: &Team,
        call: &mut Call,
        polls: u32,
    ) -> Result<(), Error> {
        let call = std::mem::replace(call, Call::bare(Kind::Barrier, None));
        let request = self.guests.teams.queue(&mut self.network, team, call, (0, polls));
        self.see_out(request).map(drop)
    }
}

fn bytes<N: Number>(numbers: &[N]) -> &[u8] {
    // SAFETY: a number has no padding.
    unsafe { std::slice::from_raw_parts(numbers.as_ptr().cast(), size_of_val(numbers)) }
}

fn bytes_mut<N: Number>(numbers: &mut [N]) -> &mut [u8] {
    // SAFETY: a number has no padding, and any bytes make one.
    unsafe { std::slice::from_raw_parts_mut(numbers.as_mut_ptr().cast(), size_of_val(numbers)) }
}
