//! The body of a frame that lists places in a region: an offset and a length for each.

use crate::Violation;
use crate::body::Body;
use crate::memory::Span;
use crate::segments::{Batch, MOST_PER_BATCH, Segment};

const ENTRY_LEN: usize = 16;
const HEAD_LEN: usize = 8;

/// It starts with the number of the access's bytes that come before these places.
#[derive(Clone, Copy)]
pub(super) struct Table<'a> {
    pub done: usize,
    pub batch: Batch<'a>,
}

impl Body for Table<'_> {
    #[inline]
    fn size(self) -> usize {
        HEAD_LEN + ENTRY_LEN * self.batch.count()
    }

    fn contiguous(&self) -> Option<&[u8]> {
        None
    }

    #[inline]
    unsafe fn copy_to(self, buffer: *mut u8) {
        let entries = self.batch.iter().flat_map(|it| [it.offset, it.local.len() as u64]);
        for (at, word) in std::iter::once(self.done as u64).chain(entries).enumerate() {
            // SAFETY: the caller's buffer holds the head and every entry.
            unsafe { buffer.cast::<[u8; 8]>().add(at).write(word.to_le_bytes()) };
        }
    }
}

/// Shows `each` the places of a table, within `region` if there is one. It gives the table's head, and
/// the sum of its lengths.
///
/// # Safety
/// `body` must be valid for reading. A peer may be changing it.
#[inline]
pub(super) unsafe fn read(
    body: Span,
    region: Option<Span>,
    mut each: impl FnMut(Segment),
) -> Result<(u64, usize), Violation> {
    let count = body.len() / ENTRY_LEN;
    if body.len() % ENTRY_LEN != HEAD_LEN || !(1..=MOST_PER_BATCH).contains(&count) {
        return Err("it sent a list of the wrong length");
    }
    // SAFETY: each index is that of a word of the body, which is read once.
    let word =
        |at| u64::from_le_bytes(unsafe { body.as_ptr().cast::<[u8; 8]>().add(at).read_volatile() });
    let (size, mut sum) = (region.map_or(u64::MAX, |it| it.len() as u64), 0_usize);
    for at in 0..count {
        let (offset, len) = (word(1 + 2 * at), word(2 + 2 * at));
        let is_inside = len > 0 && offset.checked_add(len).is_some_and(|end| end <= size);
        let next = sum.checked_add(len as usize).filter(|_| is_inside);
        sum = next.ok_or(super::grants::NOT_ALLOWED)?;
        region
            .inspect(|it| each(Segment { local: it.part(offset as usize, len as usize), offset }));
    }
    Ok((word(0), sum))
}
