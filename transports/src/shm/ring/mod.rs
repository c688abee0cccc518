//! One direction of a link: a single-producer ring of slots, and an area for longer bodies.
//!
//! A slot is one cache line, with a header and a short body, and the consumer polls the slot
//! itself. Its first word carries a stamp for the lap. No body ever lies in that word, so an old
//! payload cannot pass for a header, and zeroed pages read as empty.
//!
//! These lessen the cost of moving lines between the cores:
//!
//! - A short answer overwrites its question, in the reply slot.
//! - The producer asks for lines ahead, so that its stalls overlap.
//! - The consumer writes to the lines that it frees, since exclusive lines are quicker to take.
//! - Runs of long bodies use non-temporal stores, which do not wait for the reader.
//! - A waiting consumer also polls the lines of the next likely short body.
//! - A wait delays its first poll if answers have been coming just after it, since an early poll
//!   takes the line from the peer that is about to write it.
//!
//! Staying away from the ring between polls, taking lines in batches and scrambling the order of
//! slots do not help. The size of a line affects only speed.

mod consumer;
mod producer;
mod reply_slot;
#[cfg(test)]
mod tests;

pub(super) use consumer::{Consumer, Oversize};
pub(super) use producer::Producer;
pub(super) use reply_slot::ReplySlot;
use selvedge_core::frame::HEADER_LEN;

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
/// Every lap's stamp has this bit, and the reply slot's have not.
const LAP: u8 = 0x80;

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

    /// The lap's stamp, in its place in a header.
    fn stamp(self) -> u64 {
        u64::from((self.slot / SLOTS) as u8 | LAP) << 56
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
    fn area(&self, count: u32) -> *mut u8 {
        self.base.wrapping_add(SLOTS as usize * SLOT + (count % AREA) as usize)
    }

    fn report(&self) -> &AtomicU64 {
        // SAFETY: the type's invariant.
        unsafe { &*self.report }
    }
}

#[inline(always)]
fn stamp_of(first: u64) -> u8 {
    (first >> 56) as u8
}

/// # Safety
/// `slot` must be a slot that lives for `'a`.
#[inline(always)]
unsafe fn header_at<'a>(slot: *mut u8) -> &'a [AtomicU64; 3] {
    // SAFETY: a slot is mapped and aligned, and these words are only used as atomics.
    unsafe { &*slot.cast() }
}
