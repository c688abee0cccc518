//! The end of a ring that reads. It trusts nothing that it finds there.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use selvedge_core::caches::{LINE, MESSAGE_BYPASS, prefetch, take_lines};
use selvedge_core::frame::{HEADER_LEN, Header};
use selvedge_core::memory::Span;

use super::{
    AREA, INLINE, MAX_BODY, Position, REPORT_BYTES, REPORT_SLOTS, ReplySlot, Ring, SLOT, SLOTS,
    header_at, stamp_of,
};

/// The longest body whose lines are polled. A longer one gains less than its producer loses.
const MOST_POLLED: usize = 256;

pub(in crate::shm) struct Consumer {
    ring: Ring,
    at: Position,
    reported: Position,
    /// The length of the last body in the area, if that was short and no other frame has come since.
    expected: usize,
}

/// A header that no honest producer writes.
pub(in crate::shm) struct Oversize;

impl Consumer {
    pub fn new(ring: Ring) -> Self {
        Self { ring, at: Position::default(), reported: Position::default(), expected: 0 }
    }

    /// The slot that has the next frame, and its first word.
    #[inline(always)]
    fn locate(&self, reply_slot: &ReplySlot) -> Option<(*mut u8, u64)> {
        // A frame in the reply slot comes after any that the ring has by the time that it is seen.
        let in_reply_slot = reply_slot.arrival();
        let first = self.ring.header(self.at.slot)[0].load(Acquire);
        if stamp_of(first) == self.at.stamp() {
            return Some((self.ring.slot(self.at.slot), first));
        }
        in_reply_slot.map(|first| (reply_slot.slot, first))
    }

    /// The kind of the next frame, if there is one, and whether it is in the reply slot.
    #[inline(always)]
    pub fn next_kind(&self, reply_slot: &ReplySlot) -> Option<(u8, bool)> {
        self.locate(reply_slot).map(|(slot, first)| (first as u8, slot == reply_slot.slot))
    }

    /// Passes up to `most` frames while `take` takes them, and stops early if it is time to
    /// `report`. Gives the count, and whether it is.
    #[inline(always)]
    pub fn take_while(
        &mut self,
        most: usize,
        reply_slot: &mut ReplySlot,
        mut take: impl FnMut(Header, Span) -> bool,
    ) -> (usize, bool) {
        // Up to the next report the slots are in a row, and have one stamp.
        let run = most.min((REPORT_SLOTS - self.at.slot % REPORT_SLOTS) as usize);
        let (start, stamp) = (self.ring.slot(self.at.slot), u64::from(self.at.stamp()) << 56);
        let (mut slot, stop) = (start, start.wrapping_add(run * SLOT));
        while slot != stop {
            // SAFETY: the run does not cross the end of the slots.
            let words = unsafe { header_at(slot) };
            let first = words[0].load(Acquire);
            // One test for both: another stamp makes this too large as well.
            let len = ((first ^ stamp) >> 32) as usize;
            if len > INLINE {
                break;
            }
            let header =
                Header::from_words([first, words[1].load(Relaxed), words[2].load(Relaxed)]);
            if !take(header, Span::new(slot.wrapping_add(HEADER_LEN), len)) {
                break;
            }
            slot = slot.wrapping_add(SLOT);
        }
        let mut count = (slot.addr() - start.addr()) / SLOT;
        self.at.slot = self.at.slot.wrapping_add(count as u32);
        let mut due = count > 0 && self.at.slot.is_multiple_of(REPORT_SLOTS);
        // Other frames have a loop of their own, which keeps the one above free of calls.
        while count < most
            && !due
            && let Ok(Some((header, body))) = self.peek(reply_slot)
            && (body.len() > INLINE || ReplySlot::carried(header))
            && take(header, body)
        {
            due = self.consume(header, reply_slot);
            count += 1;
        }
        (count, due)
    }

    #[inline(always)]
    pub fn peek(&self, reply_slot: &ReplySlot) -> Result<Option<(Header, Span)>, Oversize> {
        let Some((slot, first)) = self.locate(reply_slot) else { return Ok(None) };
        // SAFETY: it is a slot of this ring, or the reply slot's.
        let words = unsafe { header_at(slot) };
        let header = Header::from_words([first, words[1].load(Relaxed), words[2].load(Relaxed)]);
        let body = match header.body_len() {
            ..=INLINE => slot.wrapping_add(HEADER_LEN),
            len @ ..=MAX_BODY => self.ring.area(self.at.place(len).0),
            _ => return Err(Oversize),
        };
        Ok(Some((header, Span::new(body, header.body_len()))))
    }

    /// Passes the frame that `peek` gave. True if it is time to `report`.
    #[inline(always)]
    pub fn consume(&mut self, header: Header, reply_slot: &mut ReplySlot) -> bool {
        reply_slot.is_our_turn |= ReplySlot::carried(header);
        self.at.slot = self.at.slot.wrapping_add(1);
        self.expected = 0;
        if header.body_len() > INLINE {
            if header.body_len() <= MOST_POLLED {
                self.expected = header.body_len();
            }
            self.at.byte = self.at.place(header.body_len()).1;
            if self.at.byte.wrapping_sub(self.reported.byte) >= REPORT_BYTES {
                return true;
            }
        }
        self.at.slot.is_multiple_of(REPORT_SLOTS)
    }

    /// Polls the lines that a body like the last would have, so that they come with their slot.
    #[inline(always)]
    pub fn idle(&self) {
        for offset in (0..self.expected).step_by(LINE) {
            prefetch(self.ring.area(self.at.byte.wrapping_add(offset as u32)));
        }
    }

    /// Writes to the lines that `report` is about to free, so that they are no longer shared when
    /// the producer comes to take them. Long bodies are written with non-temporal stores instead.
    ///
    /// It does nothing if this side has meanwhile sent `answers` to most frames: in an exchange it
    /// would hold up one answer, and spare the others nothing.
    pub fn hand_back(&self, answers: u32) {
        let Position { slot, byte } = self.reported;
        let (slots, bytes) = (self.at.slot.wrapping_sub(slot), self.at.byte.wrapping_sub(byte));
        if answers >= slots / 2 {
            return;
        }
        // SAFETY: these have been consumed, and are this side's until the report.
        unsafe { take_round(self.ring.slot(0), SLOTS, slot, slots) };
        if (bytes as usize) < slots as usize * MESSAGE_BYPASS {
            let [size, first, count] = [AREA, byte, bytes].map(|len| len / SLOT as u32);
            // SAFETY: likewise.
            unsafe { take_round(self.ring.area(0), size, first, count) };
        }
    }

    /// Frees what has been consumed, and says whether there was any.
    pub fn report(&mut self) -> bool {
        let moved = self.reported != self.at;
        if moved {
            self.reported = self.at;
            self.ring.report().store(self.at.pack(), Release);
        }
        moved
    }
}

/// Takes `count` slots' worth of lines from the count `first`, in a ring of `size` at `base`.
///
/// # Safety
/// As for [`take_lines`].
unsafe fn take_round(base: *mut u8, size: u32, first: u32, count: u32) {
    let (first, count) = ((first % size) as usize, count.min(size) as usize);
    let to_end = count.min(size as usize - first);
    // SAFETY: the caller's promise, and both runs lie within the ring.
    unsafe {
        take_lines(base.add(first * SLOT), to_end * SLOT / LINE);
        take_lines(base, (count - to_end) * SLOT / LINE);
    }
}
