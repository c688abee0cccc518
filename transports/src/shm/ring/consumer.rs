//! The end of a ring that reads. It trusts nothing that it finds there.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use selvedge_core::caches::{LINE, MESSAGE_BYPASS, prefetch, take_lines};
use selvedge_core::cold;
use selvedge_core::frame::{HEADER_LEN, Header};
use selvedge_core::link::Take;
use selvedge_core::memory::Span;

use super::reply_slot::REPLY_INLINE;
use super::{
    AREA, INLINE, MAX_BODY, Position, REPORT_BYTES, REPORT_SLOTS, ReplySlot, Ring, SLOT, header_at,
    stamp_of,
};

/// The longest body whose lines are polled. A longer one gains less than its producer loses.
const MOST_POLLED: usize = 256;

pub(in crate::shm) struct Consumer {
    /// Invariant: the slots from `next` up to `stop` are the ring's, and there is at least one.
    next: *mut u8,
    stop: *mut u8,
    /// The first of them that `foresee` has not shown, or an earlier one.
    foreseen: *mut u8,
    /// Their lap's stamp.
    stamp: u64,
    pub(super) ring: Ring,
    /// The count of slots at `stop`, and of bytes now.
    at: Position,
    reported: Position,
    /// The length of the last body in the area, and the slot that follows that body's.
    expected: usize,
    expected_at: *mut u8,
}

// SAFETY: as for `Ring`.
unsafe impl Send for Consumer {}

/// A header that no honest producer writes.
pub(in crate::shm) struct Oversize;

impl Consumer {
    pub fn new(ring: Ring) -> Self {
        let (next, stop, (at, reported)) = (ring.base, ring.base, Default::default());
        let mut consumer = Self {
            next,
            stop,
            foreseen: next,
            stamp: 0,
            ring,
            at,
            reported,
            expected: 0,
            expected_at: std::ptr::null_mut(),
        };
        consumer.open_run();
        consumer
    }

    /// Moves on to the slots up to the next report.
    #[cold]
    fn open_run(&mut self) {
        (self.next, self.stamp) = (self.ring.slot(self.at.slot), self.at.stamp());
        self.stop = self.next.wrapping_add(REPORT_SLOTS as usize * SLOT);
        (self.foreseen, self.at.slot) = (self.next, self.at.slot.wrapping_add(REPORT_SLOTS));
    }

    fn position(&self) -> Position {
        let left = (self.stop.addr() - self.next.addr()) / SLOT;
        Position { slot: self.at.slot.wrapping_sub(left as u32), ..self.at }
    }

    /// The first word of the ring's next slot, if that has a frame.
    #[inline(always)]
    fn arrival(&self) -> Option<u64> {
        // SAFETY: the type's invariant.
        let first = unsafe { header_at(self.next) }[0].load(Acquire);
        (stamp_of(first ^ self.stamp) == 0).then_some(first)
    }

    /// The first word of the next frame, and whether it is in the reply slot.
    #[inline(always)]
    pub fn locate(&self, reply_slot: &ReplySlot) -> Option<(u64, bool)> {
        if let Some(first) = self.arrival() {
            return Some((first, false));
        }
        let reply = reply_slot.arrival()?;
        // A frame in the reply slot comes after any that the ring has by the time that it is seen.
        if let Some(first) = self.arrival() {
            cold();
            return Some((first, false));
        }
        Some((reply, true))
    }

    /// Passes frames while `take` takes them, and stops early with true if it is time to `report`.
    #[inline(always)]
    pub fn take_while(
        &mut self,
        reply_slot: &mut ReplySlot,
        mut take: impl FnMut(Header, Span) -> Take,
    ) -> bool {
        loop {
            // SAFETY: the type's invariant.
            let words = unsafe { header_at(self.next) };
            let first = words[0].load(Acquire);
            // One test for both: another stamp makes this too large as well.
            let len = ((first ^ self.stamp) >> 32) as usize;
            // A frame that lies wholly in the ring's slot has its own copy of `take`, which knows that.
            let (taken, is_due) = if len <= INLINE {
                let header =
                    Header::from_words([first, words[1].load(Relaxed), words[2].load(Relaxed)]);
                match take(header, Span::new(self.next.wrapping_add(HEADER_LEN), len)) {
                    Take::No => return false,
                    taken => (taken, self.advance()),
                }
            } else {
                let Ok(Some((header, body))) = self.peek(reply_slot) else { return false };
                match take(header, body) {
                    Take::No => return false,
                    taken => (taken, self.consume(header, reply_slot)),
                }
            };
            if is_due || taken == Take::Last {
                return is_due;
            }
        }
    }

    /// Shows `see` the headers up to the next report that it has not been shown.
    pub fn foresee(&mut self, mut see: impl FnMut(Header)) {
        self.foreseen = self.foreseen.max(self.next);
        while self.foreseen < self.stop {
            // SAFETY: it is one of the slots from `next` up to `stop`.
            let [first, a, _] = unsafe { header_at(self.foreseen) };
            let first = first.load(Relaxed);
            if stamp_of(first ^ self.stamp) != 0 {
                return;
            }
            see(Header::from_words([first, a.load(Relaxed), 0]));
            self.foreseen = self.foreseen.wrapping_add(SLOT);
        }
    }

    /// Moves to the next slot. True if it is time to `report`.
    #[inline(always)]
    fn advance(&mut self) -> bool {
        self.next = self.next.wrapping_add(SLOT);
        let is_due = self.next == self.stop;
        if is_due {
            self.open_run();
        }
        is_due
    }

    #[inline(always)]
    pub fn peek(&self, reply_slot: &ReplySlot) -> Result<Option<(Header, Span)>, Oversize> {
        let Some((first, is_reply)) = self.locate(reply_slot) else { return Ok(None) };
        let slot = if is_reply { reply_slot.slot } else { self.next };
        // SAFETY: the invariant of one type or the other.
        let words = unsafe { header_at(slot) };
        let header = Header::from_words([first, words[1].load(Relaxed), words[2].load(Relaxed)]);
        let body = match (header.body_len(), is_reply) {
            (..=INLINE, false) | (..=REPLY_INLINE, true) => slot.wrapping_add(HEADER_LEN),
            (len @ ..=MAX_BODY, false) => self.ring.area(self.at.place(len).0),
            _ => return Err(Oversize),
        };
        Ok(Some((header, Span::new(body, header.body_len()))))
    }

    /// Passes the frame that `peek` gave. True if it is time to `report`.
    #[inline(always)]
    pub fn consume(&mut self, header: Header, reply_slot: &mut ReplySlot) -> bool {
        let mut is_due = self.advance();
        if ReplySlot::carried(header) {
            reply_slot.is_our_turn = true;
        } else if header.body_len() > INLINE {
            (self.expected, self.expected_at) = (header.body_len(), self.next);
            self.at.byte = self.at.place(header.body_len()).1;
            is_due |= self.at.byte.wrapping_sub(self.reported.byte) >= REPORT_BYTES;
        }
        is_due
    }

    /// Polls the lines that a body like the last would have, so that they come with their slot.
    #[inline(always)]
    pub fn idle(&self) {
        if self.expected_at == self.next && self.expected <= MOST_POLLED {
            for offset in (0..self.expected).step_by(LINE) {
                prefetch(self.ring.area(self.at.byte.wrapping_add(offset as u32)));
            }
        }
    }

    /// Writes to the area's lines that `report` is about to free, so that they are no longer shared
    /// when the producer comes to take them, if it `pays_for` so many bytes. Long bodies may have
    /// non-temporal stores instead.
    ///
    /// It does nothing if this side has meanwhile sent `answers` to most frames: in an exchange it
    /// would hold up one answer, and spare the others nothing.
    pub fn unshare(&self, answers: u32, pays_for: impl FnOnce(usize) -> bool) {
        let (at, Position { slot, byte }) = (self.position(), self.reported);
        let (slots, bytes) = (at.slot.wrapping_sub(slot), at.byte.wrapping_sub(byte).min(AREA));
        let is_fit =
            answers < slots / 2 && (1..slots as usize * MESSAGE_BYPASS).contains(&(bytes as usize));
        if is_fit && pays_for(bytes as usize) {
            let to_end = bytes.min(AREA - byte % AREA);
            for (start, len) in [(byte, to_end), (0, bytes - to_end)] {
                // SAFETY: these lie in the area, have been consumed, and are this side's until the report.
                unsafe { take_lines(self.ring.area(start), len as usize / LINE) };
            }
        }
    }

    /// Frees what has been consumed, and says whether there was any.
    pub fn report(&mut self) -> bool {
        let at = self.position();
        let moved = self.reported != at;
        if moved {
            self.reported = at;
            self.ring.report().store(at.pack(), Release);
        }
        moved
    }
}
