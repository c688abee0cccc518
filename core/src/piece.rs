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

/// Merges the pieces that are adjacent on both sides, and drops empty ones. They must lie in a buffer.
fn merge(pieces: &mut Vec<Piece>) {
    pieces.retain(|piece| piece.len > 0);
    pieces.dedup_by(|next, last| {
        let is_adjacent = last.local + last.len == next.local
            && last.remote.checked_add(last.len as u64) == Some(next.remote);
        last.len += if is_adjacent { next.len } else { 0 };
        is_adjacent
    });
}

/// What one pass over a list finds.
#[derive(Default)]
struct Survey {
    len: usize,
    /// The piece that ends last in the region.
    furthest: Piece,
    /// `merge` may have something to do.
    is_loose: bool,
}

/// Checks that the pieces lie within `size` bytes.
#[inline(never)]
fn survey(pieces: &[Piece], size: usize) -> Result<Survey, &Piece> {
    let (mut found, mut end, mut previous) = (Survey::default(), 0, (usize::MAX, 0));
    for piece in pieces {
        if piece.len == 0 {
            found.is_loose = true;
            continue;
        }
        let local_end = piece.local.checked_add(piece.len).filter(|&it| it <= size).ok_or(piece)?;
        found.len = found.len.checked_add(piece.len).ok_or(piece)?;
        let remote_end = piece.remote.saturating_add(piece.len as u64);
        found.is_loose |= (piece.local, piece.remote) == previous;
        previous = (local_end, remote_end);
        if remote_end > end {
            (found.furthest, end) = (*piece, remote_end);
        }
    }
    Ok(found)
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
        let size = memory.map_or(usize::MAX, Memory::source_len);
        let check = |pieces: &[Piece]| survey(pieces, size).map_err(|piece| outside(piece, size));
        let mut found = check(&pieces)?;
        if found.is_loose {
            merge(&mut pieces);
            found = check(&pieces)?;
        }
        // If a place overflows, so does this one, and the list is denied before any is used.
        let furthest = (found.furthest.remote.saturating_add(offset), found.furthest.len);
        let len = found.len;
        let start = match memory {
            Some(memory) if memory.parts() != 1 => {
                return Ok(Self {
                    segments: split_among_parts(&pieces, memory, offset),
                    len,
                    furthest,
                });
            }
            Some(memory) => memory.source(0).as_ptr().expose_provenance(),
            None => 0,
        };
        let segment = |Piece { local, remote, len }| {
            let address = std::ptr::with_exposed_provenance_mut(start + local);
            Segment { local: Span::new(address, len), offset: remote.wrapping_add(offset) }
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
fn split_among_parts(pieces: &[Piece], memory: &impl Memory, offset: u64) -> Segments {
    let spans = (0..memory.parts()).map(|part| memory.source(part)).filter(|it| !it.is_empty());
    let start_of =
        |end: &mut usize, span: Span| Some((std::mem::replace(end, *end + span.len()), span));
    let parts: Vec<(usize, Span)> = spans.scan(0, start_of).collect();
    let mut segments = Segments::default();
    for &Piece { local, remote, len } in pieces {
        let (first, mut done) = (parts.partition_point(|&(start, _)| start <= local) - 1, 0);
        for &(start, span) in parts[first..].iter().take_while(|(start, _)| *start < local + len) {
            let local = span.part(local + done - start, len - done);
            segments.push(Segment {
                local,
                offset: remote.wrapping_add(offset).wrapping_add(done as u64),
            });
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
    fn the_furthest_piece_is_whole_once_merged() {
        let pieces = [(50, 0, 0), (0, 20, 4), (4, 24, 4), (9, 0, 10)];
        let pieces = pieces.map(|(local, remote, len)| Piece { local, remote, len });
        let checked = Checked::list(pieces.into(), Some(&vec![0_u8; 100]), 1000).unwrap();
        assert_eq!((checked.len, checked.furthest), (18, (1020, 8)));
    }

    #[test]
    fn a_place_that_overflows_lies_beyond_every_region() {
        let pieces = vec![Piece { local: 0, remote: u64::MAX - 999, len: 1 }, Piece::default()];
        let checked = Checked::list(pieces, Some(&vec![0_u8; 100]), 1000).unwrap();
        assert_eq!(checked.furthest, (u64::MAX, 1));
    }

    #[test]
    fn a_piece_outside_the_buffer_is_refused_however_its_numbers_wrap() {
        for piece in [(100, 0, 1), (1, 0, 100), (usize::MAX, 0, 2), (2, 0, usize::MAX)] {
            assert_eq!(check(&[(0, 5, 1), piece]).unwrap_err().kind(), ErrorKind::InvalidInput);
        }
    }
}
