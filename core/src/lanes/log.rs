//! The replay log: every frame that the peer has yet to acknowledge, by its offset in the link's bytes.
//!
//! A long body is lent to the log, and is copied only if its operation ends before the
//! acknowledgement comes.

use std::collections::VecDeque;
use std::ops::Range;

use crate::body::Body;
use crate::copy::copy_once;
use crate::frame::{HEADER_LEN, Header};
use crate::link::EVERY_LENDER;
use crate::memory::Span;
use crate::segments::Batch;

/// A long body is padded to a multiple of this from where it lies in memory.
pub(super) const ALIGN: usize = 64;

#[derive(Debug)]
pub(super) struct OutOfMemory;

enum Bytes {
    Own(Vec<u8>),
    /// Most bodies have no `more` parts.
    Lent {
        first: Span,
        more: Vec<Span>,
        len: usize,
        lender: u64,
    },
}

/// Whole frames: a block of short ones, or a single long one.
struct Run {
    start: u64,
    /// A long frame's header and padding. A block has none.
    head: [u8; HEADER_LEN + ALIGN],
    head_len: u8,
    bytes: Bytes,
}

impl Run {
    #[inline]
    fn body(&self) -> impl Iterator<Item = Span> {
        let (first, more) = match &self.bytes {
            Bytes::Own(bytes) => (Span::of(bytes), &[][..]),
            Bytes::Lent { first, more, .. } => (*first, &more[..]),
        };
        std::iter::once(first).chain(more.iter().copied())
    }

    #[inline]
    fn body_len(&self) -> usize {
        match &self.bytes {
            Bytes::Own(bytes) => bytes.len(),
            Bytes::Lent { len, .. } => *len,
        }
    }

    fn is_lent_by(&self, lender: u64) -> bool {
        matches!(self.bytes, Bytes::Lent { lender: owner, .. } if owner == lender || lender == EVERY_LENDER)
    }

    #[inline]
    fn end(&self) -> u64 {
        self.start + u64::from(self.head_len) + self.body_len() as u64
    }
}

pub(super) struct ReplayLog {
    runs: VecDeque<Run>,
    end: u64,
    spare: Spare,
}

/// Empty buffers, the warmest last. Their sizes are powers of two, so that few kinds are needed.
struct Spare {
    buffers: Vec<Vec<u8>>,
    least: usize,
    /// How many more bytes may be kept.
    allowance: usize,
}

impl Spare {
    fn take(&mut self, len: usize) -> Result<Vec<u8>, OutOfMemory> {
        let size = len.max(self.least).next_power_of_two();
        if let Some(at) = self.buffers.iter().rposition(|buffer| buffer.capacity() == size) {
            self.allowance += size;
            return Ok(self.buffers.remove(at));
        }
        let mut buffer = Vec::new();
        buffer.try_reserve_exact(size).map(|()| buffer).map_err(|_| OutOfMemory)
    }

    fn give(&mut self, mut buffer: Vec<u8>) {
        if let Some(left) = self.allowance.checked_sub(buffer.capacity()) {
            buffer.clear();
            self.buffers.push(buffer);
            self.allowance = left;
        }
    }
}

#[inline(always)]
fn append(buffer: &mut Vec<u8>, body: impl Body) {
    let room = &mut buffer.spare_capacity_mut()[..body.size()];
    // SAFETY: the room is as long as the body, which initializes all of it.
    unsafe {
        body.copy_to(room.as_mut_ptr().cast());
        buffer.set_len(buffer.len() + body.size());
    }
}

impl ReplayLog {
    /// Short frames share blocks of `block` bytes, and up to `spare` bytes are kept for reuse.
    pub fn new(block: usize, spare: usize) -> Self {
        let spare = Spare { buffers: Vec::new(), least: block, allowance: spare };
        Self { runs: VecDeque::new(), end: 0, spare }
    }

    /// The offset of the oldest frame that is kept.
    #[inline]
    pub fn start(&self) -> u64 {
        self.runs.front().map_or(self.end, |run| run.start)
    }

    #[inline]
    pub fn end(&self) -> u64 {
        self.end
    }

    #[inline(always)]
    pub fn push_short(&mut self, header: Header, body: impl Body) -> Result<(), OutOfMemory> {
        let len = HEADER_LEN + body.size();
        loop {
            if let Some(Run { head_len: 0, bytes: Bytes::Own(block), .. }) = self.runs.back_mut()
                && block.capacity() - block.len() >= len
            {
                block.extend_from_slice(&header.with_body_len(body.size()).to_bytes());
                append(block, body);
                self.end += len as u64;
                return Ok(());
            }
            self.add_block(len)?;
        }
    }

    #[inline(never)]
    fn add_block(&mut self, len: usize) -> Result<(), OutOfMemory> {
        let bytes = Bytes::Own(self.spare.take(len)?);
        self.runs.push_back(Run {
            start: self.end,
            head: [0; HEADER_LEN + ALIGN],
            head_len: 0,
            bytes,
        });
        Ok(())
    }

    pub fn push_long(&mut self, header: Header, body: impl Body) -> Result<(), OutOfMemory> {
        let mut copy = self.spare.take(body.size())?;
        append(&mut copy, body);
        self.add_long(header.with_body_len(copy.len()), Bytes::Own(copy));
        Ok(())
    }

    /// # Safety
    /// `body` must stay valid until `reclaim` is called for `lender`, or the log is dropped.
    pub unsafe fn push_lent(&mut self, header: Header, body: Batch, lender: u64) {
        let (mut parts, len) = (body.iter().map(|segment| segment.local), body.len());
        let first = parts.next().unwrap_or(Span::EMPTY);
        self.add_long(
            header.with_body_len(len),
            Bytes::Lent { first, more: parts.collect(), len, lender },
        );
    }

    fn add_long(&mut self, header: Header, bytes: Bytes) {
        let mut run = Run { start: self.end, head: [0; HEADER_LEN + ALIGN], head_len: 0, bytes };
        run.head[..HEADER_LEN].copy_from_slice(&header.to_bytes());
        run.head_len = header.body_offset() as u8;
        self.end = run.end();
        self.runs.push_back(run);
    }

    pub fn has_loans_of(&self, lender: u64) -> bool {
        self.runs.iter().any(|run| run.is_lent_by(lender))
    }

    /// Copies what is kept of a lender's bodies. After an error the log is empty.
    pub fn reclaim(&mut self, lender: u64) -> Result<(), OutOfMemory> {
        for run in &mut self.runs {
            if run.is_lent_by(lender) {
                let Ok(mut copy) = self.spare.take(run.body_len()) else {
                    self.runs.clear();
                    return Err(OutOfMemory);
                };
                for part in run.body() {
                    // SAFETY: the lender keeps the parts valid, and the copy has room for them all.
                    unsafe {
                        copy_once(part.as_ptr(), copy.as_mut_ptr().add(copy.len()), part.len());
                        copy.set_len(copy.len() + part.len());
                    }
                }
                run.bytes = Bytes::Own(copy);
            }
        }
        Ok(())
    }

    /// Forgets the runs that end by `offset`.
    #[inline]
    pub fn release(&mut self, offset: u64) {
        while self.runs.front().is_some_and(|run| run.end() <= offset) {
            if let Some(Run { bytes: Bytes::Own(buffer), .. }) = self.runs.pop_front() {
                self.spare.give(buffer);
            }
        }
    }

    fn runs_from(&self, offset: u64) -> impl Iterator<Item = &Run> {
        self.runs.range(self.runs.partition_point(|run| run.start <= offset).saturating_sub(1)..)
    }

    /// The end of the run that has this offset, which is also the end of a frame.
    pub fn end_of_run(&self, offset: u64) -> u64 {
        self.runs_from(offset).next().map_or(self.end, Run::end)
    }

    /// Where the frame starts that has this offset.
    pub fn frame_at(&self, offset: u64) -> u64 {
        let Some(run) = self.runs_from(offset).next() else { return self.end };
        let Run { mut start, head_len: 0, bytes: Bytes::Own(ref block), .. } = *run else {
            return run.start;
        };
        let mut frames = &block[..];
        while let Some(len) = frames.first_chunk().map(|it| Header::from_bytes(it).frame_len())
            && start + len as u64 <= offset
        {
            (start, frames) = (start + len as u64, &frames[len..]);
        }
        start
    }

    pub fn is_long_at(&self, offset: u64) -> bool {
        self.runs_from(offset).next().is_some_and(|run| run.head_len > 0)
    }

    /// Adds the first bytes of `range` to `parts`, until it has `most`.
    #[inline]
    pub fn gather(&self, mut range: Range<u64>, parts: &mut Vec<Span>, most: usize) {
        for run in self.runs_from(range.start) {
            let mut at = run.start;
            for part in
                std::iter::once(Span::of(&run.head[..run.head_len.into()])).chain(run.body())
            {
                let end = at + part.len() as u64;
                if range.is_empty() || parts.len() == most {
                    return;
                }
                if range.start < end {
                    parts.push(
                        part.part((range.start - at) as usize, (range.end - range.start) as usize),
                    );
                    range.start = end;
                }
                at = end;
            }
        }
    }

    /// A copy of the bytes in `range`.
    pub fn copy_of(&self, range: Range<u64>) -> Vec<u8> {
        let (mut parts, mut bytes) = (Vec::new(), vec![0; (range.end - range.start) as usize]);
        self.gather(range, &mut parts, usize::MAX);
        let mut to = bytes.as_mut_ptr();
        for part in parts {
            // SAFETY: the parts are the log's or their lenders', and add up to no more than the range.
            unsafe { copy_once(part.as_ptr(), to, part.len()) };
            to = to.wrapping_add(part.len());
        }
        bytes
    }

    /// Hands over the spare buffers, and cuts the last block down to what it holds.
    pub fn trim(&mut self) -> Vec<Vec<u8>> {
        let mut buffers = std::mem::take(&mut self.spare.buffers);
        self.spare.allowance += buffers.iter().map(Vec::capacity).sum::<usize>();
        if let Some(Run { head_len: 0, bytes: Bytes::Own(block), .. }) = self.runs.back_mut()
            && block.len() < block.capacity() / 2
        {
            buffers.push(std::mem::replace(block, block.clone()));
        }
        self.runs.shrink_to_fit();
        buffers
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::segments::Segment;

    #[test]
    fn any_range_reads_back_until_it_is_released_even_after_its_lender_has_gone() {
        let (mut log, mut expected) = (ReplayLog::new(64, 1000), Vec::new());
        let mut lent = vec![7; 100];
        for (kind, len) in [(0, 3), (0, 9), (1, 100), (0, 0), (2, 70), (0, 50)] {
            let (header, own) = (Header::new(1, len as u64, kind), vec![len as u8; len]);
            let header = header.with_body_len(len);
            match kind {
                0 => log.push_short(header, &own[..]).unwrap(),
                // SAFETY: it is reclaimed before it changes.
                1 => unsafe {
                    let halves = [&lent[..30], &lent[30..]];
                    let segments = halves.map(|it| Segment { local: Span::of(it), offset: 0 });
                    log.push_lent(header, Batch::of_all(&segments), 5);
                },
                _ => log.push_long(header, &own[..]).unwrap(),
            }
            expected.extend(header.to_bytes());
            expected.extend(if kind == 1 { &lent } else { &own });
        }
        log.reclaim(5).unwrap();
        lent.fill(0);
        for offset in 0..expected.len() {
            log.release(offset as u64);
            let start = log.start() as usize;
            assert!(start <= offset && offset < log.end_of_run(start as u64) as usize);
            assert_eq!(log.copy_of(start as u64..log.end()), expected[start..]);
            assert_eq!(log.copy_of(offset as u64..offset as u64 + 1), [expected[offset]]);
        }
    }
}
