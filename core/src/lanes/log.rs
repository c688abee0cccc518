//! The replay log: every frame that the peer has yet to acknowledge, by its offset in the link's bytes.

use std::collections::VecDeque;
use std::io::IoSlice;
use std::ops::Range;

use crate::frame::{HEADER_LEN, Header};
use crate::memory::{Body, Span};

/// A long body is padded to a multiple of this from where it lies in memory.
pub(super) const ALIGN: usize = 64;

#[derive(Debug)]
pub(super) struct OutOfMemory;

enum Bytes {
    Own(Vec<u8>),
    Lent { body: Span, lender: u64 },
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
    fn parts(&self) -> [&[u8]; 2] {
        let bytes = match &self.bytes {
            Bytes::Own(bytes) => bytes,
            // SAFETY: the lender keeps the body valid and unchanged for as long as it is in the log.
            Bytes::Lent { body, .. } => unsafe { body.as_slice() },
        };
        [&self.head[..self.head_len.into()], bytes]
    }

    fn is_lent_by(&self, lender: u64) -> bool {
        matches!(self.bytes, Bytes::Lent { lender: owner, .. } if owner == lender)
    }

    fn end(&self) -> u64 {
        self.start + self.parts().iter().map(|part| part.len() as u64).sum::<u64>()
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
    /// `body` must stay valid and unchanged until `reclaim` is called for `lender`, or the log is dropped.
    pub unsafe fn push_lent(&mut self, header: Header, body: Span, lender: u64) {
        self.add_long(header.with_body_len(body.len()), Bytes::Lent { body, lender });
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
                let [_, body] = run.parts();
                let Ok(mut copy) = self.spare.take(body.len()) else {
                    self.runs.clear();
                    return Err(OutOfMemory);
                };
                append(&mut copy, body);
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
        let (mut start, [head, mut frames]) = (run.start, run.parts());
        while let Some(len) = frames.first_chunk().map(|it| Header::from_bytes(it).frame_len())
            && head.is_empty()
            && start + len as u64 <= offset
        {
            (start, frames) = (start + len as u64, &frames[len..]);
        }
        start
    }

    pub fn is_long_at(&self, offset: u64) -> bool {
        self.runs_from(offset).next().is_some_and(|run| run.head_len > 0)
    }

    /// Fills `parts` with the first bytes of `range`, and says how many parts that took.
    #[inline]
    pub fn gather<'a>(&'a self, mut range: Range<u64>, parts: &mut [IoSlice<'a>]) -> usize {
        let mut count = 0;
        for run in self.runs_from(range.start) {
            let mut at = run.start;
            for part in run.parts() {
                let end = at + part.len() as u64;
                if range.is_empty() || count == parts.len() {
                    return count;
                }
                if range.start < end {
                    let [from, to] = [range.start, range.end.min(end)].map(|it| (it - at) as usize);
                    parts[count] = IoSlice::new(&part[from..to]);
                    (count, range.start) = (count + 1, end);
                }
                at = end;
            }
        }
        count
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

    fn bytes_of(log: &ReplayLog, range: Range<u64>) -> Vec<u8> {
        let mut parts = [IoSlice::new(&[]); 16];
        let count = log.gather(range, &mut parts);
        parts[..count].iter().flat_map(|part| part.to_vec()).collect()
    }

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
                1 => unsafe { log.push_lent(header, Span::of(&lent), 5) },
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
            assert_eq!(bytes_of(&log, start as u64..log.end()), expected[start..]);
            assert_eq!(bytes_of(&log, offset as u64..offset as u64 + 1), [expected[offset]]);
        }
    }
}
