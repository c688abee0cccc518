//! Checks a collective's arguments, and finds where its bytes lie.
//!
//! A call whose arguments are bad is still made, with a refusal, so that the other ranks hear of it.

use selvedge_core::memory::{Memory, Span};

use super::call::Extras;
use super::widened::Widened;
use super::{Call, Kind, Team, invalid};
use crate::reduce::Reduction;
use crate::{Buffer, Error, Scalar};

impl Call {
    /// One whose buffer is both its input and its output.
    #[inline(always)]
    pub fn in_place(team: &Team, kind: Kind, mut buffer: Buffer) -> Self {
        let only_read = kind == Kind::Broadcast { root: team.rank() };
        let data = if only_read { readable(&buffer) } else { writable(&mut buffer) };
        Self::checked(kind, buffer, |call| call.set_in_place(team, data?))
    }

    /// One with an input and an output. Off its root, a rooted one ignores the buffer that only the
    /// root needs.
    #[inline(always)]
    pub fn between(team: &Team, kind: Kind, input: Buffer, mut output: Buffer) -> Self {
        let (has_input, has_output) = kind.buffers_of(team.rank());
        let source = if has_input { readable(&input) } else { Ok(Span::EMPTY) };
        let data = if has_output { writable(&mut output) } else { Ok(Span::EMPTY) };
        Self::checked(kind, Buffer::pair(input, output), |call| {
            call.set_between(team, source?, data?)
        })
    }

    /// Gives a bare call the bytes that a blocking caller has lent, in place if there is no `input`.
    ///
    /// # Safety
    /// The input must stay readable, and the output writable, until the call has ended.
    #[inline(always)]
    pub unsafe fn borrow(&mut self, team: &Team, input: Option<Span>, output: Span) {
        let (has_input, has_output) = self.kind.buffers_of(team.rank());
        let used = |span, is_used| if is_used { span } else { Span::EMPTY };
        let result = match input {
            Some(input) => self.set_between(team, used(input, has_input), used(output, has_output)),
            None => self.set_in_place(team, output),
        };
        if let Err(refusal) = result {
            self.refuse(refusal);
        }
    }

    #[inline(always)]
    fn set_in_place(&mut self, team: &Team, data: Span) -> Result<(), Error> {
        (self.data, self.len) = (data, data.len());
        if self.kind == Kind::AllGather {
            self.block_len = self.len / team.size();
        }
        self.settle(team)
    }

    #[inline(always)]
    fn set_between(&mut self, team: &Team, source: Span, data: Span) -> Result<(), Error> {
        let (input, output, size) = (source.len(), data.len(), team.size());
        let (len, block_len, other, rule) = match self.kind {
            Kind::Gather { .. } | Kind::AllGather => {
                (input.saturating_mul(size), input, output, "the output room for each rank's input")
            }
            Kind::Scatter { .. } | Kind::ReduceScatter(..) => (
                output.saturating_mul(size),
                output,
                input,
                "the input a block for each rank's output",
            ),
            Kind::AllToAll => (input, input / size, output, "both the same length"),
            _ => (input, 0, output, "both the same length"),
        };
        if len != other && self.kind.root().is_none_or(|root| root == team.rank()) {
            let name = self.kind.name();
            return Err(unequal(name, input, output, rule));
        }
        (self.source, self.data, self.len, self.block_len) = (source, data, len, block_len);
        self.settle(team)
    }

    pub fn all_gather_uneven(
        team: &Team,
        input: Buffer,
        mut output: Buffer,
        lens: &[usize],
    ) -> Self {
        let (source, data) = (readable(&input), writable(&mut output));
        Self::checked(Kind::AllGatherUneven, Buffer::pair(input, output), |call| {
            (call.source, call.data) = (source?, data?);
            call.len = call.data.len();
            let data_starts = starts(team, lens, call.len, "output")?;
            let (input, own) = (call.source.len(), lens[team.rank()]);
            if input != own {
                return Err(invalid(format!(
                    "the all-gather's input has {input} bytes, and this rank's block {own}; give \
                     both the same length"
                )));
            }
            call.extras = Some(Box::new(Extras { data_starts, ..Extras::default() }));
            Ok(())
        })
    }

    pub fn all_to_all_uneven(
        team: &Team,
        (input, input_lens): (Buffer, &[usize]),
        (mut output, output_lens): (Buffer, &[usize]),
    ) -> Self {
        let (source, data) = (readable(&input), writable(&mut output));
        Self::checked(Kind::AllToAllUneven, Buffer::pair(input, output), |call| {
            (call.source, call.data) = (source?, data?);
            let source_starts = starts(team, input_lens, call.source.len(), "input")?;
            let data_starts = starts(team, output_lens, call.data.len(), "output")?;
            call.extras = Some(Box::new(Extras { data_starts, source_starts, widened: None }));
            Ok(())
        })
    }

    #[inline(always)]
    fn checked(
        kind: Kind,
        buffer: Buffer,
        fill: impl FnOnce(&mut Self) -> Result<(), Error>,
    ) -> Self {
        let mut call = Self::bare(kind, None);
        call.buffer = buffer;
        if let Err(refusal) = fill(&mut call) {
            call.refuse(refusal);
        }
        call
    }

    #[cold]
    fn refuse(&mut self, refusal: Error) {
        let buffer = std::mem::take(&mut self.buffer);
        *self = Self { buffer, ..Self::bare(self.kind, Some(refusal)) };
    }

    /// What every kind with equal blocks has to satisfy.
    #[inline(always)]
    fn settle(&mut self, team: &Team) -> Result<(), Error> {
        let (len, size) = (self.len, team.size());
        self.kind.root().map_or(Ok(()), |root| team.check(root))?;
        if matches!(self.kind, Kind::AllGather | Kind::AllToAll) && len != self.block_len * size {
            return Err(invalid(format!(
                "{len} bytes do not make {size} equal blocks; give one block for each rank"
            )));
        }
        let Some((reduction, scalar)) = self.kind.reduction() else { return Ok(()) };
        let unit = if let Kind::ReduceScatter(..) = self.kind { self.data.len() } else { len };
        if !reduction.applies_to(scalar) {
            let wanted = if reduction == Reduction::Average { "a float" } else { "an integer" };
            let text = format!("{reduction:?} is not defined for {scalar:?}; use {wanted} type");
            return Err(invalid(text));
        }
        if unit & (scalar.size() - 1) != 0 {
            return Err(invalid(format!(
                "{unit} bytes are not a whole number of {scalar:?}; give a multiple of {}",
                scalar.size()
            )));
        }
        if (reduction, scalar) == (Reduction::Average, Scalar::F16) {
            Widened::put_in(self)?;
        }
        Ok(())
    }
}

/// Where each rank's block starts, and then where the last one ends.
fn starts(team: &Team, lens: &[usize], total: usize, buffer: &str) -> Result<Vec<usize>, Error> {
    let size = team.size();
    if lens.len() != size {
        return Err(invalid(format!(
            "the {buffer} has {} lengths of blocks; give one for each of the {size} ranks",
            lens.len()
        )));
    }
    let mut starts = vec![0_usize];
    lens.iter().for_each(|&len| starts.push(len.saturating_add(starts[starts.len() - 1])));
    if starts[size] != total {
        return Err(invalid(format!(
            "the {buffer} has {total} bytes, and its blocks {} in all; make those the same",
            starts[size]
        )));
    }
    Ok(starts)
}

#[cold]
fn unequal(name: &str, input: usize, output: usize, rule: &str) -> Error {
    invalid(format!("the {name}'s input has {input} bytes and its output {output}; give {rule}"))
}

#[inline(always)]
fn readable(buffer: &Buffer) -> Result<Span, Error> {
    let text = "a collective was given a list of buffers; give it one";
    (buffer.parts() == 1).then(|| buffer.source(0)).ok_or_else(|| invalid(text))
}

#[inline(always)]
fn writable(buffer: &mut Buffer) -> Result<Span, Error> {
    let text = "a collective was given a read-only buffer to fill; give a Vec or a SharedBuffer";
    let len = readable(buffer)?.len();
    buffer.single_sink().map(|destination| destination.part(0, len)).ok_or_else(|| invalid(text))
}
