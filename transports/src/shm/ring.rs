//! One direction of a link: a single-producer ring of slots, and an area for longer bodies.
//!
//! A slot is one cache line, with a header and a short body, and the consumer polls the slot
//! itself. Its first word carries a stamp for the lap. No body ever lies in that word, so an old
//! payload cannot pass for a header, and zeroed pages read as empty.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use selvedge_core::frame::{HEADER_LEN, Header};
use selvedge_core::memory::{Body, Span};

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
const LOOKAHEAD: u32 = 16;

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
        // SAFETY: the slot is mapped and aligned, and these words are only used as atomics.
        unsafe { &*self.slot(count).cast() }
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
    ring: Ring,
    at: Position,
    /// The consumer's last report. A false one can only spoil that consumer's own frames.
    freed: Position,
}

impl Producer {
    pub fn new(ring: Ring) -> Self {
        Self { ring, at: Position::default(), freed: Position::default() }
    }

    #[inline(always)]
    fn fits(&self, end: u32) -> bool {
        self.at.slot.wrapping_sub(self.freed.slot) < SLOTS
            && end.wrapping_sub(self.freed.byte) <= AREA
    }

    #[inline(always)]
    fn has_room(&mut self, end: u32) -> bool {
        self.fits(end) || {
            self.freed = Position::unpack(self.ring.report().load(Acquire));
            self.fits(end)
        }
    }

    /// False if there is no room.
    #[inline(always)]
    pub fn put(&mut self, header: Header, body: impl Body) -> bool {
        let len = body.size();
        let (room, end) = if len <= INLINE {
            (self.ring.slot(self.at.slot).wrapping_add(HEADER_LEN), self.at.byte)
        } else {
            assert!(len <= MAX_BODY);
            let (start, end) = self.at.place(len);
            (self.ring.area(start), end)
        };
        if !self.has_room(end) {
            return false;
        }
        // SAFETY: the room is within the slot, or within the area as `place` never crosses its end.
        unsafe { body.copy_to(room) };
        let [first, a, b] = header.with_body_len(len).words();
        let words = self.ring.header(self.at.slot);
        words[1].store(a, Relaxed);
        words[2].store(b, Relaxed);
        words[0].store(first | u64::from(self.at.stamp()) << 56, Release);
        prefetch_for_write(self.ring.slot(self.at.slot.wrapping_add(LOOKAHEAD)));
        self.at = Position { slot: self.at.slot.wrapping_add(1), byte: end };
        true
    }

    /// Whether the next put succeeds, whatever its length.
    pub fn takes_any_frame(&mut self) -> bool {
        self.has_room(self.at.place(MAX_BODY).1)
    }

    /// Whether the consumer has reported reading everything.
    pub fn is_drained(&self) -> bool {
        Position::unpack(self.ring.report().load(Acquire)) == self.at
    }
}

#[derive(Clone, Copy)]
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

    #[inline(always)]
    pub fn has_frame(&self) -> bool {
        (self.ring.header(self.at.slot)[0].load(Relaxed) >> 56) as u8 == self.at.stamp()
    }

    /// Passes up to `most` frames while `take` takes them, and stops early if it is time to
    /// `report`. Gives the count, and whether it is.
    #[inline(always)]
    pub fn take_while(
        &mut self,
        most: usize,
        mut take: impl FnMut(Header, Span) -> bool,
    ) -> (usize, bool) {
        // A copy can stay in registers, whatever `take` writes.
        let (mut ahead, mut count, mut due) = (*self, 0, false);
        while count < most
            && !due
            && let Ok(Some((header, body))) = ahead.peek()
            && take(header, body)
        {
            due = ahead.consume(header);
            count += 1;
        }
        self.at = ahead.at;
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
