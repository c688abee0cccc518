//! One collective, as the program asked for it.

use std::ops::Range;

use selvedge_core::memory::{Memory, Span};

use super::fault::{Cause, Fault, IS_FAULT};
use super::{Reduction, Team, invalid};
use crate::Scalar;
use crate::{Buffer, Error, ErrorKind, RemoteKey, Request};

/// A payload of up to this length travels in the messages of the meeting.
const SHORT: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Barrier,
    Broadcast { root: usize },
    AllGather,
    AllToAll,
    AllReduce(Reduction, Scalar),
    Allocate { len: usize, key: Option<RemoteKey> },
}

impl Kind {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Barrier => "barrier",
            Self::Broadcast { .. } => "broadcast",
            Self::AllGather => "all-gather",
            Self::AllToAll => "all-to-all",
            Self::AllReduce(..) => "all-reduce",
            Self::Allocate { .. } => "symmetric allocation",
        }
    }
}

pub(crate) struct Call {
    /// `None` until it is an operation, and once it has been cancelled.
    pub(super) request: Option<Request>,
    pub(super) kind: Kind,
    /// Owns the bytes of the two spans.
    pub(super) buffer: Buffer,
    /// Writable, except at the root of a broadcast.
    pub(super) data: Span,
    /// An all-to-all's input.
    pub(super) source: Span,
    /// Why this rank cannot take part. It still goes to the meeting, to say so.
    pub(super) refusal: Option<Error>,
}

impl Call {
    /// One with no payload.
    #[inline]
    pub fn bare(kind: Kind, refusal: Option<Error>) -> Self {
        let (buffer, data, source) = (Buffer::default(), Span::EMPTY, Span::EMPTY);
        Self { request: None, kind, buffer, data, source, refusal }
    }

    pub fn in_place(team: &Team, kind: Kind, mut buffer: Buffer) -> Self {
        let only_read = kind == Kind::Broadcast { root: team.rank() };
        let data = if only_read { readable(&buffer) } else { writable(&mut buffer) };
        let checked = data.and_then(|data| check(team, kind, data.len()).map(|()| data));
        let data = *checked.as_ref().unwrap_or(&Span::EMPTY);
        Self { buffer, data, ..Self::bare(kind, checked.err()) }
    }

    pub fn all_to_all(team: &Team, input: Buffer, output: Buffer) -> Self {
        let mut call = Self::in_place(team, Kind::AllToAll, output);
        match readable(&input) {
            _ if call.refusal.is_some() => {}
            Ok(source) if source.len() == call.data.len() => call.source = source,
            Ok(source) => {
                let (input, output) = (source.len(), call.data.len());
                call.refusal = Some(invalid(format!(
                    "an all-to-all's input has {input} bytes and its output {output}; give both \
                     the same length"
                )));
            }
            Err(error) => call.refusal = Some(error),
        }
        call.buffer = [input, call.buffer].into_iter().collect();
        call
    }

    pub fn into_buffer(self) -> Buffer {
        self.buffer
    }

    /// Whether steps follow the meeting.
    #[inline]
    pub(super) fn has_plan(&self) -> bool {
        let most = if self.kind == Kind::AllToAll { 0 } else { SHORT };
        self.data.len() > most && self.refusal.is_none()
    }

    /// What this rank says at the meeting: a hash of all that the ranks must agree on, or a fault.
    #[inline]
    pub(super) fn signature(&self, rank: usize) -> u64 {
        let (code, detail) = match self.kind {
            _ if self.refusal.is_some() => return self.objection(rank).0,
            Kind::Barrier => return 0,
            Kind::Broadcast { root } => (1, root as u64),
            Kind::AllGather => (2, 0),
            Kind::AllToAll => (3, 0),
            Kind::AllReduce(reduction, scalar) => (4, (reduction as u64) << 8 | scalar as u64),
            Kind::Allocate { len, key } => {
                (5, stir(len as u64, key.map_or(0, |key| !key.to_bits())))
            }
        };
        [code, detail, self.data.len() as u64].into_iter().fold(0, stir) & !IS_FAULT
    }

    #[cold]
    fn objection(&self, rank: usize) -> Fault {
        let is_argument = self.refusal.as_ref().map(Error::kind) == Some(ErrorKind::InvalidInput);
        Fault::new(if is_argument { Cause::BadArgument } else { Cause::NoMemory }, rank)
    }

    /// Reduces the start of `other` into some of the data.
    ///
    /// # Safety
    /// The data must be writable, and no transfer may be using it.
    pub(super) unsafe fn combine(&mut self, bytes: Range<usize>, other: &[u8]) {
        let into = self.data.part(bytes.start, bytes.len());
        // SAFETY: the call owns these initialized bytes, they are writable, and no transfer uses them.
        let into = unsafe { std::slice::from_raw_parts_mut(into.as_ptr(), into.len()) };
        match self.kind {
            Kind::AllReduce(reduction, scalar) => reduction.combine(scalar, into, other),
            _ => Reduction::Or.combine(Scalar::U8, into, other),
        }
    }
}

fn stir(sum: u64, word: u64) -> u64 {
    (sum ^ word).wrapping_mul(0x9E37_79B9_7F4A_7C15).rotate_left(32)
}

fn check(team: &Team, kind: Kind, len: usize) -> Result<(), Error> {
    let size = team.size();
    match kind {
        Kind::Broadcast { root } => team.check(root),
        Kind::AllGather | Kind::AllToAll if !len.is_multiple_of(size) => Err(invalid(format!(
            "{len} bytes do not make {size} equal blocks; give one block for each rank"
        ))),
        Kind::AllReduce(reduction, scalar) if !reduction.applies_to(scalar) => Err(invalid(
            format!("{reduction:?} is not defined for {scalar:?}; use an integer type"),
        )),
        Kind::AllReduce(_, scalar) if !len.is_multiple_of(scalar.size()) => Err(invalid(format!(
            "{len} bytes are not a whole number of {scalar:?}; give a multiple of {}",
            scalar.size()
        ))),
        _ => Ok(()),
    }
}

fn readable(buffer: &Buffer) -> Result<Span, Error> {
    let text = "a collective was given a list of buffers; give it one";
    (buffer.parts() == 1).then(|| buffer.source(0)).ok_or_else(|| invalid(text))
}

fn writable(buffer: &mut Buffer) -> Result<Span, Error> {
    let text = "a collective was given a read-only buffer to fill; give a Vec or a SharedBuffer";
    let len = readable(buffer)?.len();
    buffer.single_sink().map(|destination| destination.part(0, len)).ok_or_else(|| invalid(text))
}
