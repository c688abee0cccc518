//! The pieces of a list of accesses as a program gives them, and their check.

use crate::memory::{Memory, Span};
use crate::segments::{Segment, Segments};
use crate::{Error, ErrorKind, error};

/// The most pieces in one list.
pub const MAX_PIECES: usize = 1 << 20;

/// One run of bytes in a list of puts or gets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Piece {
    /// Where it starts in the list's buffer. In a buffer of several parts, those lie end to end.
    pub local: usize,
    /// Where it starts in the region, counted from the access's offset.
    pub remote: u64,
    /// Its length in bytes.
    pub len: usize,
}

/// A list's segments, with what is checked of them later.
#[derive(Default)]
pub(crate) struct Checked {
    pub segments: Segments,
    pub len: usize,
    /// The offset and length of the segment that ends last in the region.
    pub furthest: (u64, usize),
}

#[cold]
fn invalid(text: String) -> Error {
    error::new(ErrorKind::InvalidInput, text)
}

/// Merges the pieces that are adjacent on both sides, and drops empty ones.
fn merge(pieces: &mut Vec<Piece>) {
    pieces.retain(|piece| piece.len > 0);
    pieces.dedup_by(|next, last| {
        let is_adjacent = last.local.checked_add(last.len) == Some(next.local)
            && last.remote.checked_add(last.len as u64) == Some(next.remote)
            && last.len.checked_add(next.len).is_some();
        last.len += if is_adjacent { next.len } else { 0 };
        is_adjacent
    });
}

impl Checked {
    /// All of a buffer, for the region's bytes from `offset` on.
    #[inline]
    pub fn whole(memory: &impl Memory, offset: u64) -> Self {
        let (mut segments, mut len) = (Segments::one(Span::EMPTY, offset), 0_usize);
        for local in (0..memory.parts()).map(|part| memory.source(part)) {
            if !local.is_empty() {
                segments.push(Segment { local, offset: offset.wrapping_add(len as u64) });
                len = len.saturating_add(local.len());
            }
        }
        Self { segments, len, furthest: (offset, len) }
    }

    /// Pieces of a buffer, or with none, pieces whose local places are addresses.
    pub fn list(
        mut pieces: Vec<Piece>,
        memory: Option<&impl Memory>,
        offset: u64,
    ) -> Result<Self, Error> {
        if pieces.len() > MAX_PIECES {
            let count = pieces.len();
            return Err(invalid(format!(
                "a list has at most {MAX_PIECES} pieces; split these {count}"
            )));
        }
        merge(&mut pieces);
        let size = memory.map_or(usize::MAX, Memory::source_len);
        let (mut len, mut furthest, mut end) = (0_usize, (offset, 0), 0);
        for piece in &mut pieces {
            let sum = len
                .checked_add(piece.len)
                .filter(|_| piece.len <= size.saturating_sub(piece.local));
            len = sum.ok_or_else(|| outside(piece, size))?;
            piece.remote = piece.remote.saturating_add(offset);
            if piece.remote.saturating_add(piece.len as u64) > end {
                furthest = (piece.remote, piece.len);
                end = piece.remote.saturating_add(piece.len as u64);
            }
        }
        let start = match memory {
            Some(memory) if memory.parts() != 1 => {
                return Ok(Self { segments: split_among_parts(&pieces, memory), len, furthest });
            }
            Some(memory) => memory.source(0).as_ptr().expose_provenance(),
            None => 0,
        };
        let segment = |Piece { local, remote, len }| {
            let address = std::ptr::with_exposed_provenance_mut(start + local);
            Segment { local: Span::new(address, len), offset: remote }
        };
        Ok(Self {
            segments: Segments::of(pieces.into_iter().map(segment).collect()),
            len,
            furthest,
        })
    }
}

#[cold]
fn outside(&Piece { local, len, .. }: &Piece, size: usize) -> Error {
    invalid(format!(
        "a list's {len} bytes at local offset {local} do not lie in its buffer, whose length is {size}"
    ))
}

/// The pieces must lie in the buffer.
fn split_among_parts(pieces: &[Piece], memory: &impl Memory) -> Segments {
    let spans = (0..memory.parts()).map(|part| memory.source(part)).filter(|it| !it.is_empty());
    let start_of =
        |end: &mut usize, span: Span| Some((std::mem::replace(end, *end + span.len()), span));
    let parts: Vec<(usize, Span)> = spans.scan(0, start_of).collect();
    let mut segments = Segments::default();
    for &Piece { local, remote, len } in pieces {
        let (first, mut done) = (parts.partition_point(|&(start, _)| start <= local) - 1, 0);
        for &(start, span) in parts[first..].iter().take_while(|(start, _)| *start < local + len) {
            let local = span.part(local + done - start, len - done);
            segments.push(Segment { local, offset: remote.saturating_add(done as u64) });
            done += local.len();
        }
    }
    segments
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(pieces: &[(usize, u64, usize)]) -> Result<Vec<(usize, u64, usize)>, Error> {
        let buffer = vec![0_u8; 100];
        let pieces = pieces.iter().map(|&(local, remote, len)| Piece { local, remote, len });
        let Checked { segments, .. } = Checked::list(pieces.collect(), Some(&buffer), 1000)?;
        let back = |it: &Segment| {
            (it.local.as_ptr().addr() - buffer.as_ptr().addr(), it.offset, it.local.len())
        };
        Ok(segments.iter().map(back).collect())
    }

    #[test]
    fn pieces_merge_only_where_they_are_adjacent_on_both_sides() {
        let pieces = [(0, 0, 4), (50, 9, 0), (4, 4, 4), (8, 9, 1), (10, 10, 90)];
        assert_eq!(check(&pieces).unwrap(), [(0, 1000, 8), (8, 1009, 1), (10, 1010, 90)]);
    }

    #[test]
    fn a_piece_outside_the_buffer_is_refused_however_its_numbers_wrap() {
        for piece in [(100, 0, 1), (1, 0, 100), (usize::MAX, 0, 2), (2, 0, usize::MAX)] {
            assert_eq!(check(&[(0, 5, 1), piece]).unwrap_err().kind(), ErrorKind::InvalidInput);
        }
    }
}
