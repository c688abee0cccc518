//! The end of a ring that writes.
//!
//! A store to a line that the consumer has read waits until that core has given it up, and holds up
//! all later stores. So lines are asked for a few frames ahead, or written with non-temporal stores.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use selvedge_core::body::Body;
use selvedge_core::caches::{LINE, prefetch_for_write, take_lines};
use selvedge_core::frame::{HEADER_LEN, Header};

use super::reply_slot::REPLY_INLINE;
use super::{AREA, INLINE, MAX_BODY, Position, ReplySlot, Ring, SLOT, SLOTS, header_at};
use crate::Bypass;

/// How far ahead lines are asked for. From further off, the consumer's own prefetching takes them
/// back before they are written.
const FRAMES_AHEAD: usize = 4;
const MOST_BYTES_AHEAD: usize = 512;
/// The stores of a longer body wait for their lines together anyway.
const MOST_PREFETCHED: usize = 2 << 10;
/// The longest body that the area is prepared for. A longer wait for lines would delay the answer.
const MOST_EXPECTED: usize = 32 << 10;
/// So many idle polls show that the program waits. One that only collects its sends polls less, and
/// would go over the lines twice.
const POLLS_BEFORE_PREPARING: u8 = 3;

pub(in crate::shm) struct Producer {
    /// Invariant: the slots from `next` up to `stop` are free, and in one lap.
    next: *mut u8,
    stop: *mut u8,
    /// That lap's stamp, in its place in a header.
    stamp: u64,
    ring: Ring,
    /// The count of slots at `stop`, and of bytes now.
    at: Position,
    /// The consumer's last report. A false one can only spoil that consumer's own frames.
    freed: Position,
    /// The count of bytes up to which the area's lines have been taken.
    taken: u32,
    /// The length of the last long body, until the area has been prepared for another.
    expected: u32,
    idle_polls: u8,
    bypass: Bypass,
}

// SAFETY: as for `Ring`.
unsafe impl Send for Producer {}

impl Producer {
    pub fn new(ring: Ring, bypass: Bypass) -> Self {
        let (next, stop, (at, freed)) = (ring.base, ring.base, Default::default());
        Self { next, stop, stamp: 0, ring, at, freed, taken: 0, expected: 0, idle_polls: 0, bypass }
    }

    fn read_report(&mut self) {
        self.freed = Position::unpack(self.ring.report().load(Acquire));
    }

    fn free_slots(&self) -> u32 {
        SLOTS.saturating_sub(self.at.slot.wrapping_sub(self.freed.slot))
    }

    /// Moves on to the next run of free slots, and says whether there is one.
    #[cold]
    #[inline(never)]
    fn find_slots(&mut self) -> bool {
        if self.free_slots() == 0 {
            self.read_report();
        }
        let run = self.free_slots().min(SLOTS - self.at.slot % SLOTS);
        (self.next, self.stamp) = (self.ring.slot(self.at.slot), self.at.stamp());
        self.stop = self.next.wrapping_add(run as usize * SLOT);
        self.at.slot = self.at.slot.wrapping_add(run);
        run > 0
    }

    #[inline(always)]
    fn has_slot(&mut self) -> bool {
        self.next != self.stop || self.find_slots()
    }

    fn is_free_to(&self, end: u32) -> bool {
        end.wrapping_sub(self.freed.byte) <= AREA
    }

    fn has_area_to(&mut self, end: u32) -> bool {
        self.is_free_to(end) || {
            self.read_report();
            self.is_free_to(end)
        }
    }

    /// False if there is no room.
    #[inline(always)]
    pub fn put(&mut self, header: Header, body: impl Body, reply_slot: &mut ReplySlot) -> bool {
        if !self.has_slot() {
            return false;
        }
        let (len, next) = (body.size(), self.next);
        if reply_slot.is_our_turn && len <= REPLY_INLINE {
            // SAFETY: it is this side's turn, and the slot has that much room after its header.
            unsafe {
                body.copy_to(reply_slot.slot.add(HEADER_LEN));
                publish(reply_slot.slot, header.with_body_len(len), reply_slot.stamp);
            }
            reply_slot.is_our_turn = false;
            self.blank_next();
        } else if len <= INLINE {
            prefetch_for_write(next.wrapping_add(FRAMES_AHEAD * SLOT));
            // SAFETY: the slot is free, and has that much room after its header.
            unsafe {
                body.copy_to(next.add(HEADER_LEN));
                publish(next, header.with_body_len(len), self.stamp);
            }
        } else {
            let [first, a, b] = header.words();
            return self.put_in_area(first, a, b, body);
        }
        self.next = next.wrapping_add(SLOT);
        true
    }

    /// An old stamp that stayed in a slot would in time come round again.
    #[inline(always)]
    fn blank_next(&self) {
        // SAFETY: the type's invariant.
        let [first, ..] = unsafe { header_at(self.next) };
        // A needless store would take the line from the consumer, which is polling it.
        if first.load(Relaxed) != 0 {
            first.store(0, Relaxed);
        }
    }

    /// There must be a free slot. The header comes as single words, so that no caller has to store it.
    #[inline(never)]
    fn put_in_area(&mut self, first: u64, a: u64, b: u64, body: impl Body) -> bool {
        let len = body.size();
        assert!(len <= MAX_BODY && self.next != self.stop);
        let (start, end) = self.at.place(len);
        if !self.has_area_to(end) {
            self.expected = 0;
            return false;
        }
        prefetch_for_write(self.next.wrapping_add(FRAMES_AHEAD * SLOT));
        if len <= MOST_PREFETCHED {
            let ahead = self
                .ring
                .area(start.wrapping_add((len * FRAMES_AHEAD).min(MOST_BYTES_AHEAD) as u32));
            (0..len).step_by(LINE).for_each(|at| prefetch_for_write(ahead.wrapping_add(at)));
        }
        let to = self.ring.area(start);
        match self.bypass.applies_to(len) && !self.has_taken(end) {
            // SAFETY: `to` has room, as `place` never crosses the end of the area.
            true => self.bypass.copy(len, |is_non_temporal| unsafe {
                if is_non_temporal { body.copy_non_temporal_to(to) } else { body.copy_to(to) }
            }),
            // SAFETY: likewise.
            false => unsafe { body.copy_to(to) },
        }
        // SAFETY: the slot is free, as asserted above.
        unsafe {
            publish(self.next, Header::from_words([first, a, b]).with_body_len(len), self.stamp)
        };
        (self.next, self.at.byte) = (self.next.wrapping_add(SLOT), end);
        (self.expected, self.idle_polls) = (len.min(MOST_EXPECTED) as u32, 0);
        true
    }

    fn has_taken(&self, end: u32) -> bool {
        self.taken.wrapping_sub(end) <= AREA
    }

    /// Uses a moment of waiting to take the lines for a body as long as the last.
    #[inline(always)]
    pub fn idle(&mut self) {
        if self.expected != 0 {
            self.prepare();
        }
    }

    #[inline(never)]
    fn prepare(&mut self) {
        self.idle_polls += 1;
        if self.idle_polls < POLLS_BEFORE_PREPARING {
            return;
        }
        let (start, end) = self.at.place(std::mem::take(&mut self.expected) as usize);
        if !self.has_taken(end) && self.has_area_to(end) {
            // SAFETY: these lines are free, and within the area.
            unsafe { take_lines(self.ring.area(start), end.wrapping_sub(start) as usize / LINE) };
            self.taken = end;
        }
    }

    /// Keeps `idle` from touching pages that have been given back.
    pub fn expect_nothing(&mut self) {
        self.expected = 0;
    }

    /// Whether the next put succeeds, whatever its length.
    pub fn takes_any_frame(&mut self) -> bool {
        self.has_slot() && self.has_area_to(self.at.place(MAX_BODY).1)
    }

    /// How many frames have been put, as a count that wraps.
    pub fn count(&self) -> u32 {
        self.at.slot.wrapping_sub(((self.stop.addr() - self.next.addr()) / SLOT) as u32)
    }

    /// Whether the consumer has reported reading everything.
    pub fn is_drained(&self) -> bool {
        let at = Position { slot: self.count(), ..self.at };
        Position::unpack(self.ring.report().load(Acquire)) == at
    }
}

/// Writes a header, and last the stamp that shows the frame to the consumer.
///
/// # Safety
/// `slot` must be valid, and this side's to write.
#[inline(always)]
unsafe fn publish(slot: *mut u8, header: Header, stamp: u64) {
    let [first, a, b] = header.words();
    // SAFETY: the caller keeps the slot valid.
    let words = unsafe { header_at(slot) };
    words[1].store(a, Relaxed);
    words[2].store(b, Relaxed);
    words[0].store(first | stamp, Release);
}
