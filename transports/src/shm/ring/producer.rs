//! The end of a ring that writes. It takes lines from the consumer ahead of time and many at once,
//! or else writes with non-temporal stores.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use selvedge_core::caches::{LINE, copy_past_caches, prefetch_for_write, take_lines};
use selvedge_core::frame::{HEADER_LEN, Header};
use selvedge_core::memory::Body;

use super::{AREA, INLINE, MAX_BODY, Position, ReplySlot, Ring, SLOT, SLOTS, header_at};

/// How many lines are taken at once. About as many stores can wait without stalling the processor.
const RUN: u32 = 32;
/// The stores of a body this long wait for their lines together anyway.
const OVERLAPS_FROM: usize = 512;
/// The longest body that room is prepared for. A longer wait for lines would delay the answer.
const MOST_EXPECTED: usize = 32 << 10;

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
    /// The length of the last long body, until room has been prepared for another.
    expected: u32,
    bypass_from: usize,
}

// SAFETY: as for `Ring`.
unsafe impl Send for Producer {}

impl Producer {
    /// Bodies of `bypass_from` bytes or more may be written with non-temporal stores.
    pub fn new(ring: Ring, bypass_from: usize) -> Self {
        let (next, stop, (at, freed)) = (ring.base, ring.base, Default::default());
        Self { next, stop, stamp: 0, ring, at, freed, taken: 0, expected: 0, bypass_from }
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
    fn find_slots(&mut self, will_write: bool) -> bool {
        if self.free_slots() == 0 {
            self.read_report();
        }
        let run = self.free_slots().min(RUN - self.at.slot % RUN);
        (self.next, self.stamp) = (self.ring.slot(self.at.slot), u64::from(self.at.stamp()) << 56);
        self.stop = self.next.wrapping_add(run as usize * SLOT);
        self.at.slot = self.at.slot.wrapping_add(run);
        if will_write {
            // SAFETY: the slots are free.
            unsafe { take_lines(self.next, run as usize * SLOT / LINE) };
        }
        run > 0
    }

    #[inline(always)]
    fn has_slot(&mut self, will_write: bool) -> bool {
        self.next != self.stop || self.find_slots(will_write)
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

    /// False if there is no room. `may_use_reply_slot` is asked if the frame could go that way.
    #[inline(always)]
    pub fn put(
        &mut self,
        header: Header,
        body: impl Body,
        reply_slot: &mut ReplySlot,
        may_use_reply_slot: impl FnOnce() -> bool,
    ) -> bool {
        let len = body.size();
        let reply_slots = reply_slot.is_our_turn && len <= INLINE && may_use_reply_slot();
        if !self.has_slot(!reply_slots) {
            return false;
        }
        let next = self.next;
        let (slot, stamp) = match reply_slots {
            true => (reply_slot.slot, u64::from(reply_slot.stamp) << 56),
            false => (next, self.stamp),
        };
        if len <= INLINE {
            // SAFETY: the slot is free, and has that much room after its header.
            unsafe { body.copy_to(slot.add(HEADER_LEN)) };
        } else if !self.put_in_area(body) {
            return false;
        }
        let [first, a, b] = header.with_body_len(len).words();
        // SAFETY: the invariant of one type or the other.
        let words = unsafe { header_at(slot) };
        words[1].store(a, Relaxed);
        words[2].store(b, Relaxed);
        words[0].store(first | stamp, Release);
        if reply_slots {
            reply_slot.is_our_turn = false;
            self.blank_next();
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

    #[inline(never)]
    fn put_in_area(&mut self, body: impl Body) -> bool {
        let len = body.size();
        assert!(len <= MAX_BODY);
        let (start, end) = self.at.place(len);
        if !self.has_area_to(end) {
            self.expected = 0;
            return false;
        }
        let (room, is_taken) = (self.ring.area(start), self.has_taken(end));
        match body.contiguous().filter(|_| len >= self.bypass_from && !is_taken) {
            // SAFETY: the room is within the area, as `place` never crosses its end.
            Some(bytes) => unsafe { copy_past_caches(bytes.as_ptr(), room, len) },
            None => {
                if !is_taken && len < OVERLAPS_FROM {
                    self.take_area(RUN as usize * LINE);
                }
                // SAFETY: as above.
                unsafe { body.copy_to(room) };
            }
        }
        self.at.byte = end;
        self.expected = len.min(MOST_EXPECTED) as u32;
        true
    }

    fn has_taken(&self, end: u32) -> bool {
        self.taken.wrapping_sub(end) <= AREA
    }

    /// Takes the lines that a next body of this length would have, if they are free.
    fn take_area(&mut self, len: usize) {
        let (start, end) = self.at.place(len);
        if self.is_free_to(end) {
            // SAFETY: the room is free, and within the area.
            unsafe { take_lines(self.ring.area(start), end.wrapping_sub(start) as usize / LINE) };
            self.taken = end;
        }
    }

    /// Uses a moment of waiting to prepare for a body as long as the last.
    #[inline(always)]
    pub fn idle(&mut self) {
        if self.expected != 0 {
            self.prepare();
        }
    }

    #[inline(never)]
    fn prepare(&mut self) {
        let len = std::mem::take(&mut self.expected) as usize;
        let end = self.at.place(len).1;
        if !self.has_taken(end) && self.has_area_to(end) {
            self.take_area(len);
        }
    }

    /// Keeps `idle` from touching pages that have been given back.
    pub fn expect_nothing(&mut self) {
        self.expected = 0;
    }

    /// A number that changes with each put.
    pub fn mark(&self) -> usize {
        self.next.addr()
    }

    /// Starts to fetch the next slot, so that an answer's store need not wait for it.
    #[inline(always)]
    pub fn expect_to_put(&self) {
        prefetch_for_write(self.next);
    }

    /// Whether the next put succeeds, whatever its length.
    pub fn takes_any_frame(&mut self) -> bool {
        self.has_slot(false) && self.has_area_to(self.at.place(MAX_BODY).1)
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
