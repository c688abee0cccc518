//! Deals the replay log's frames out to the lanes, and goes back in it when one is lost.

use std::ops::Range;

use super::log::{ALIGN, ReplayLog};
use super::{Connection, Lane, Sizes};
use crate::Violation;
use crate::frame::{HEADER_LEN, Header, kind};
use crate::memory::Span;
use crate::segments::MOST_PER_BATCH;

/// Enough for a frame of any list, with its table and its headers.
const MOST_PARTS: usize = MOST_PER_BATCH + 8;

/// Frames that a lane has begun to take. No lane is given others until it has all of them.
struct Write {
    lane: usize,
    /// A sequence frame that goes first, and how much of it is left.
    sequence: [u8; ALIGN],
    sequence_left: Range<usize>,
    frames: Range<u64>,
}

pub(super) struct Outbound {
    pub log: ReplayLog,
    /// The offset of the next frame to give to a lane, and the highest that this has been.
    next: u64,
    furthest: u64,
    acknowledged: u64,
    write: Option<Write>,
    /// Room for the parts of one write.
    parts: Vec<Span>,
}

impl Outbound {
    pub fn new(sizes: &Sizes) -> Self {
        let log = ReplayLog::new(sizes.block, sizes.window);
        Self { log, next: 0, furthest: 0, acknowledged: 0, write: None, parts: Vec::new() }
    }

    /// Hands over the log's spare buffers.
    pub fn trim(&mut self) -> Vec<Vec<u8>> {
        self.parts = Vec::new();
        self.log.trim()
    }

    /// The bytes that no lane has been given.
    #[inline]
    pub fn undealt(&self) -> usize {
        (self.log.end() - self.next) as usize
    }

    /// Of those, the ones that go to one lane together if there are several.
    pub fn next_run(&self) -> usize {
        (self.log.end_of_run(self.next) - self.next) as usize
    }

    pub fn is_at_long_frame(&self) -> bool {
        self.log.is_long_at(self.next)
    }

    #[inline]
    pub fn unacknowledged(&self) -> usize {
        (self.log.end() - self.acknowledged) as usize
    }

    /// The lane that is in the middle of a write.
    #[inline]
    pub fn writer(&self) -> Option<usize> {
        self.write.as_ref().map(|write| write.lane)
    }

    /// Whether the lane's next frame would have another offset than the peer expects there.
    pub fn has_skipped<C>(&self, lane: &Lane<C>) -> bool {
        lane.dealt_to != self.next
    }

    /// A sequence frame that says where the next frames belong.
    pub fn sequence(&self, received: u64) -> Header {
        Header::new(kind::SEQUENCE, self.next, received)
    }

    /// Gives a lane the next `len` bytes, behind `sequence` if there is one.
    #[inline]
    pub fn deal<C>(
        &mut self,
        lanes: &mut [Lane<C>],
        lane: usize,
        len: usize,
        sequence: Option<Header>,
    ) {
        let frames = self.next..self.next + len as u64;
        (self.next, self.furthest) = (frames.end, frames.end.max(self.furthest));
        lanes[lane].dealt_to = frames.end;
        let mut write = Write { lane, sequence: [0; ALIGN], sequence_left: 0..0, frames };
        if let Some(header) = sequence {
            // A long body keeps the alignment that its padding was chosen for.
            let padding = if len > ALIGN * ALIGN { ALIGN - HEADER_LEN } else { 0 };
            let header = header.with_padding(padding as u8);
            write.sequence[..HEADER_LEN].copy_from_slice(&header.to_bytes());
            write.sequence_left = 0..header.frame_len();
        }
        self.write = Some(write);
    }

    /// Goes on with the write, if there is one, and says whether it has ended.
    #[inline]
    pub fn finish_write<C: Connection>(&mut self, lanes: &mut [Lane<C>]) -> bool {
        let Some(Write { lane, sequence, sequence_left, frames }) = &mut self.write else {
            return true;
        };
        let lane = &mut lanes[*lane];
        while !(Range::is_empty(sequence_left) && frames.is_empty()) {
            let parts = &mut self.parts;
            parts.clear();
            parts.extend(
                Some(Span::of(&sequence[sequence_left.clone()])).filter(|it| !it.is_empty()),
            );
            self.log.gather(frames.clone(), parts, MOST_PARTS);
            let offered: usize = parts.iter().map(|part| part.len()).sum();
            // SAFETY: the log's bytes are its own, or their lenders keep them valid.
            let taken = unsafe { lane.connection.write(parts) };
            let of_sequence = taken.min(sequence_left.len());
            sequence_left.start += of_sequence;
            frames.start += (taken - of_sequence) as u64;
            lane.traffic.sent += (taken - of_sequence) as u64;
            if taken < offered.max(1) {
                return false;
            }
        }
        let has_ended = lane.connection.flush();
        if has_ended {
            self.write = None;
            self.release();
        }
        has_ended
    }

    pub fn on_acknowledgement(&mut self, offset: u64) -> Result<(), Violation> {
        if offset > self.furthest {
            return Err("it acknowledged frames that were never sent");
        }
        self.acknowledged = self.acknowledged.max(offset);
        self.release();
        Ok(())
    }

    /// A frame that is being sent again has to be finished, even if the peer has it by now.
    #[inline]
    fn release(&mut self) {
        let in_use = self.write.as_ref().map_or(u64::MAX, |write| write.frames.start);
        self.log.release(self.acknowledged.min(in_use));
        self.next = self.next.max(self.log.start());
    }

    /// Has all that is unacknowledged sent again, if this lane may have lost any of it.
    pub fn on_loss<C>(&mut self, lanes: &[Lane<C>], lane: usize) {
        self.write.take_if(|write| write.lane == lane);
        self.release();
        if lanes[lane].dealt_to > self.acknowledged {
            self.next = self.log.start();
        }
    }

    /// The lane at this index is gone, and the later ones have moved down.
    pub fn on_removal(&mut self, lane: usize) {
        self.write.iter_mut().for_each(|write| write.lane -= usize::from(write.lane > lane));
    }
}
