//! One direction of a link: a single-producer ring of slots, and an area for longer bodies.
//!
//! A slot is one cache line, with a header and a short body, and the consumer polls the slot
//! itself. Its first word carries a stamp for the lap. No body ever lies in that word, so an old
//! payload cannot pass for a header, and zeroed pages read as empty.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use selvedge_core::frame::{HEADER_LEN, Header};
use selvedge_core::memory::{Body, Span};

use crate::atomics::AtomicU64;

const SLOT: usize = 64;
const SLOTS: u32 = 1024;
const INLINE: usize = SLOT - HEADER_LEN;
const AREA: u32 = 512 << 10;
/// The memory that a ring takes when it is busy.
pub(super) const RING_LEN: usize = SLOTS as usize * SLOT + AREA as usize;
/// With this limit, a full ring always holds enough for the consumer to report.
pub(super) const MAX_BODY: usize = AREA as usize / 4;
/// The consumer reports its position after this many slots, or bytes of the area.
pub(super) const REPORT_SLOTS: u32 = SLOTS / 8;
const REPORT_BYTES: u32 = AREA / 8;
/// How far ahead of a stream the producer asks for slots.
const LOOKAHEAD: usize = 32;

/// Counts of slots and of bytes in the area, both of which wrap.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Position {
    slot: u32,
    byte: u32,
}

impl Position {
    fn pack(self) -> u64 {
        u64::from(self.byte) << 32 | u64::from(self.slot)
    }

    fn unpack(word: u64) -> Self {
        Self { slot: word as u32, byte: (word >> 32) as u32 }
    }

    #[inline(always)]
    fn stamp(self) -> u8 {
        (self.slot / SLOTS) as u8 | 0x80
    }

    /// Where a long body starts and ends. It is never split by the end of the area.
    #[inline(always)]
    fn place(self, len: usize) -> (u32, u32) {
        let size = len.next_multiple_of(SLOT) as u32;
        let left = AREA - self.byte % AREA;
        let start = if size <= left { self.byte } else { self.byte.wrapping_add(left) };
        (start, start.wrapping_add(size))
    }
}

/// Invariant: `base` starts `RING_LEN` mapped, page-aligned bytes, and `report` is valid, for as
/// long as this lives.
#[derive(Clone, Copy)]
pub(super) struct Ring {
    base: *mut u8,
    report: *const AtomicU64,
}

// SAFETY: the memory is shared between processes already, and belongs to no thread.
unsafe impl Send for Ring {}

impl Ring {
    /// # Safety
    /// The caller must keep the type's invariant.
    pub unsafe fn new(base: *mut u8, report: *const AtomicU64) -> Self {
        Self { base, report }
    }

    #[inline(always)]
    fn slot(&self, count: u32) -> *mut u8 {
        self.base.wrapping_add((count % SLOTS) as usize * SLOT)
    }

    #[inline(always)]
    fn header(&self, count: u32) -> &[AtomicU64; 3] {
        // SAFETY: it is a slot of this ring.
        unsafe { header_at(self.slot(count)) }
    }

    #[inline(always)]
    fn area(&self, count: u32) -> *mut u8 {
        self.base.wrapping_add(SLOTS as usize * SLOT + (count % AREA) as usize)
    }

    fn report(&self) -> &AtomicU64 {
        // SAFETY: the type's invariant.
        unsafe { &*self.report }
    }
}

pub(super) struct Producer {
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
}

// SAFETY: as for `Ring`.
unsafe impl Send for Producer {}

impl Producer {
    pub fn new(ring: Ring) -> Self {
        let (at, freed) = Default::default();
        Self { next: ring.base, stop: ring.base, stamp: 0, ring, at, freed }
    }

    fn read_report(&mut self) {
        self.freed = Position::unpack(self.ring.report().load(Acquire));
    }

    /// Moves on to the next run of free slots, and says whether there is one.
    #[cold]
    #[inline(never)]
    fn find_slots(&mut self) -> bool {
        self.read_report();
        let free = SLOTS.saturating_sub(self.at.slot.wrapping_sub(self.freed.slot));
        let run = free.min(SLOTS - self.at.slot % SLOTS);
        (self.next, self.stamp) = (self.ring.slot(self.at.slot), u64::from(self.at.stamp()) << 56);
        self.stop = self.next.wrapping_add(run as usize * SLOT);
        self.at.slot = self.at.slot.wrapping_add(run);
        run > 0
    }

    #[inline(always)]
    fn has_slot(&mut self) -> bool {
        self.next != self.stop || self.find_slots()
    }

    fn has_area_to(&mut self, end: u32) -> bool {
        let fits = |freed: Position| end.wrapping_sub(freed.byte) <= AREA;
        fits(self.freed) || {
            self.read_report();
            fits(self.freed)
        }
    }

    /// False if there is no room.
    #[inline(always)]
    pub fn put(&mut self, header: Header, body: impl Body) -> bool {
        if !self.has_slot() {
            return false;
        }
        let (slot, stamp, len) = (self.next, self.stamp, body.size());
        if len <= INLINE {
            // SAFETY: the slot is free, and has that much room after its header.
            unsafe { body.copy_to(slot.add(HEADER_LEN)) };
        } else if !self.put_in_area(body) {
            return false;
        }
        let [first, a, b] = header.with_body_len(len).words();
        // SAFETY: the type's invariant.
        let words = unsafe { header_at(slot) };
        words[1].store(a, Relaxed);
        words[2].store(b, Relaxed);
        words[0].store(first | stamp, Release);
        prefetch_for_write(slot.wrapping_add(LOOKAHEAD * SLOT));
        self.next = slot.wrapping_add(SLOT);
        true
    }

    #[inline(never)]
    fn put_in_area(&mut self, body: impl Body) -> bool {
        assert!(body.size() <= MAX_BODY);
        let (start, end) = self.at.place(body.size());
        let fits = self.has_area_to(end);
        if fits {
            // SAFETY: the room is within the area, as `place` never crosses its end.
            unsafe { body.copy_to(self.ring.area(start)) };
            self.at.byte = end;
        }
        fits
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
        self.has_slot() && self.has_area_to(self.at.place(MAX_BODY).1)
    }

    /// Whether the consumer has reported reading everything.
    pub fn is_drained(&self) -> bool {
        let unused = ((self.stop.addr() - self.next.addr()) / SLOT) as u32;
        let at = Position { slot: self.at.slot.wrapping_sub(unused), ..self.at };
        Position::unpack(self.ring.report().load(Acquire)) == at
    }
}

pub(super) struct Consumer {
    ring: Ring,
    at: Position,
    reported: Position,
}

/// A header that no honest producer writes.
pub(super) struct Oversize;

impl Consumer {
    pub fn new(ring: Ring) -> Self {
        Self { ring, at: Position::default(), reported: Position::default() }
    }

    /// The kind of the next frame, if there is one.
    #[inline(always)]
    pub fn next_kind(&self) -> Option<u8> {
        let first = self.ring.header(self.at.slot)[0].load(Relaxed);
        ((first >> 56) as u8 == self.at.stamp()).then_some(first as u8)
    }

    /// Passes up to `most` frames while `take` takes them, and stops early if it is time to
    /// `report`. Gives the count, and whether it is.
    #[inline(always)]
    pub fn take_while(
        &mut self,
        most: usize,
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
        // Longer bodies have a loop of their own, which keeps the one above free of calls.
        while count < most
            && !due
            && let Ok(Some((header, body))) = self.peek()
            && body.len() > INLINE
            && take(header, body)
        {
            due = self.consume(header);
            count += 1;
        }
        (count, due)
    }

    #[inline(always)]
    pub fn peek(&self) -> Result<Option<(Header, Span)>, Oversize> {
        let words = self.ring.header(self.at.slot);
        let first = words[0].load(Acquire);
        if (first >> 56) as u8 != self.at.stamp() {
            return Ok(None);
        }
        let header = Header::from_words([first, words[1].load(Relaxed), words[2].load(Relaxed)]);
        let body = match header.body_len() {
            ..=INLINE => self.ring.slot(self.at.slot).wrapping_add(HEADER_LEN),
            len @ ..=MAX_BODY => self.ring.area(self.at.place(len).0),
            _ => return Err(Oversize),
        };
        Ok(Some((header, Span::new(body, header.body_len()))))
    }

    /// Passes the frame that `peek` gave. True if it is time to `report`.
    #[inline(always)]
    pub fn consume(&mut self, header: Header) -> bool {
        self.at.slot = self.at.slot.wrapping_add(1);
        if header.body_len() > INLINE {
            self.at.byte = self.at.place(header.body_len()).1;
            if self.at.byte.wrapping_sub(self.reported.byte) >= REPORT_BYTES {
                return true;
            }
        }
        self.at.slot.is_multiple_of(REPORT_SLOTS)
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

/// # Safety
/// `slot` must be a slot of a ring that lives for `'a`.
#[inline(always)]
unsafe fn header_at<'a>(slot: *mut u8) -> &'a [AtomicU64; 3] {
    // SAFETY: a slot is mapped and aligned, and these words are only used as atomics.
    unsafe { &*slot.cast() }
}

/// Takes a line from the consumer's cache ahead of time, so that the store does not wait for it.
#[inline(always)]
fn prefetch_for_write(line: *mut u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch changes no state and never faults.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) line, options(nostack, preserves_flags, readonly));
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = line;
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use quickcheck::{Gen, QuickCheck};

    use super::super::Mapping;
    use super::*;

    fn with_ring<T>(test: impl FnOnce(Ring) -> T) -> T {
        let (memory, report) = (Mapping::private(RING_LEN).unwrap(), AtomicU64::new(0));
        // SAFETY: both outlive the test.
        test(unsafe { Ring::new(memory.base(), &report) })
    }

    /// Bodies are full of stamps, and runs are long enough to lap the ring many times.
    fn behaves_as_a_queue(steps: Vec<(bool, u8, u32, u16)>) -> bool {
        with_ring(|ring| {
            let (mut producer, mut consumer) = (Producer::new(ring), Consumer::new(ring));
            let (mut model, mut serial) = (VecDeque::new(), 0);
            for (puts, scale, len, count) in steps {
                let len = (len as usize % (MAX_BODY + 1)) >> (scale % 18);
                for _ in 0..count % 1500 {
                    if puts {
                        let promised = producer.takes_any_frame();
                        let body = vec![0x80 | (serial / 1000) as u8; len];
                        if !producer.put(Header::new(1, serial, 0), &body[..]) {
                            assert!(!promised && !model.is_empty(), "a ring that has room is full");
                            break;
                        }
                        model.push_back((serial, body));
                        serial += 1;
                    } else {
                        let frame = consumer.peek().ok().unwrap();
                        // SAFETY: nothing writes the ring meanwhile.
                        let got = frame.map(|(h, body)| (h.a, unsafe { body.as_slice() }.to_vec()));
                        assert_eq!(got, model.pop_front());
                        if frame.is_some_and(|(header, _)| consumer.consume(header)) {
                            consumer.report();
                        }
                    }
                }
            }
            consumer.report();
            producer.is_drained() == model.is_empty()
        })
    }

    #[test]
    fn the_ring_behaves_as_a_queue() {
        let mut check = QuickCheck::new().rng(Gen::from_size_and_seed(120, 1)).tests(60);
        check.quickcheck(behaves_as_a_queue as fn(_) -> bool);
    }

    #[test]
    fn a_length_past_the_area_is_refused() {
        with_ring(|ring| {
            let first = Header::new(1, 0, 0).with_body_len(MAX_BODY + 1).words()[0];
            ring.header(0)[0].store(first | 0x80 << 56, Release);
            assert!(Consumer::new(ring).peek().is_err());
        });
    }
}
