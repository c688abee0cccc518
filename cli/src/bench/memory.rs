//! The memory that messages are sent from and received into, and the bytes that go in it.

use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use anyhow::{Result, anyhow, bail};
use selvedge::{Buffer, Context};

use super::control::Pass;
use super::options::Buffers;

/// The alignment of buffers. Only speed depends on its being the kernel's page size.
pub const PAGE: usize = 4096;

/// Buffers for `count` messages, page-aligned as in the peers' benchmarks.
pub struct Slots {
    /// Keeps the view's memory alive.
    _owner: Buffer,
    view: View,
    pub count: usize,
    pub kind: Buffers,
}

/// Where the slots are. A handler keeps a copy, since it cannot borrow.
#[derive(Clone, Copy)]
pub struct View {
    base: *mut u8,
    stride: usize,
    pub size: usize,
}

// SAFETY: it is only an address, and whoever reaches the memory promises that nothing else does.
unsafe impl Send for View {}
// SAFETY: as above.
unsafe impl Sync for View {}

impl Slots {
    pub fn new(context: &Context, kind: Buffers, size: usize, count: usize) -> Result<Self> {
        let stride = size.next_multiple_of(if size < PAGE { 64 } else { PAGE });
        let len = stride * count + PAGE;
        let mut owner: Buffer = match kind {
            Buffers::Shared => context.allocate(len)?.into(),
            Buffers::Plain => {
                let mut bytes = Vec::new();
                bytes
                    .try_reserve_exact(len)
                    .map_err(|_| anyhow!("cannot allocate {len} bytes; choose a smaller size"))?;
                // Untouched pages would all be one page of zeros, which is too easy to copy.
                bytes.resize(len, 1);
                bytes.into()
            }
        };
        let start = owner.as_mut_slice().expect("both kinds can be written").as_mut_ptr();
        let base = start.wrapping_add(start.align_offset(PAGE));
        Ok(Self { _owner: owner, view: View { base, stride, size }, count, kind })
    }

    /// Makes them `count` slots for a pass, unless they are. No operation may be using them.
    pub fn fit(&mut self, context: &Context, pass: &Pass, count: usize) -> Result<()> {
        if (self.kind, self.size, self.count) != (pass.buffers, pass.size, count) {
            // The old memory goes first, since both might not fit.
            *self = Self::new(context, pass.buffers, 0, 0)?;
            *self = Self::new(context, pass.buffers, pass.size, count)?;
        }
        Ok(())
    }

    pub fn view(&self) -> View {
        self.view
    }
}

impl Deref for Slots {
    type Target = View;

    fn deref(&self) -> &View {
        &self.view
    }
}

impl DerefMut for Slots {
    fn deref_mut(&mut self) -> &mut View {
        &mut self.view
    }
}

impl View {
    #[inline]
    fn start(&self, slot: usize) -> *mut u8 {
        self.base.wrapping_add(slot * self.stride)
    }

    /// # Safety
    /// The slot must exist, outlive the operation, and not be read or written while it runs.
    #[inline]
    pub unsafe fn lend(&self, slot: usize) -> Buffer {
        // SAFETY: the slot is initialized, outlives the operation, and has no other user meanwhile.
        unsafe { Buffer::from_raw(NonNull::new_unchecked(self.start(slot)), self.size) }
    }

    /// # Safety
    /// The slot must exist, and no operation may be using it.
    #[inline]
    pub unsafe fn bytes(&mut self, slot: usize) -> &mut [u8] {
        // SAFETY: the slot is initialized memory of ours, and nothing else is using it.
        unsafe { std::slice::from_raw_parts_mut(self.start(slot), self.size) }
    }
}

/// The words of a message. Every byte differs from the same byte of the message before.
fn pattern(message: u64) -> impl Iterator<Item = [u8; 8]> {
    const EACH_BYTE: u64 = 0x0101_0101_0101_0101;
    let mask = (message % 256 * EACH_BYTE)
        ^ (message / 256 % (1 << 56)).wrapping_mul(EACH_BYTE << 1) & !EACH_BYTE;
    (0..).map(move |index: u64| (index.wrapping_mul(0x9E37_79B9_7F4A_7C15) ^ mask).to_le_bytes())
}

pub fn fill(bytes: &mut [u8], message: u64) {
    let (words, tail) = bytes.as_chunks_mut();
    let mut pattern = pattern(message);
    words.iter_mut().zip(&mut pattern).for_each(|(word, value)| *word = value);
    tail.iter_mut().zip(pattern.flatten()).for_each(|(byte, value)| *byte = value);
}

pub fn check(bytes: &[u8], message: u64) -> Result<()> {
    let (words, tail) = bytes.as_chunks();
    let mut rest = pattern(message);
    let differ = |sum, (&word, value)| sum | u64::from_le_bytes(word) ^ u64::from_le_bytes(value);
    if words.iter().zip(&mut rest).fold(0, differ) == 0
        && tail.iter().copied().eq(rest.flatten().take(tail.len()))
    {
        return Ok(());
    }
    let at = bytes
        .iter()
        .zip(pattern(message).flatten())
        .take_while(|&(&got, wanted)| got == wanted)
        .count();
    bail!("message {message} of {} bytes arrived damaged, from byte {at} on", bytes.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_changed_byte_is_found_and_named() {
        for len in [1, 7, 8, 9, 100] {
            let mut bytes = vec![0; len];
            fill(&mut bytes, 300);
            check(&bytes, 300).unwrap();
            for at in 0..len {
                bytes[at] ^= 0x10;
                let text = check(&bytes, 300).unwrap_err().to_string();
                assert!(text.ends_with(&format!("from byte {at} on")), "{text}");
                bytes[at] ^= 0x10;
            }
        }
    }

    #[test]
    fn every_byte_differs_from_one_message_to_the_next() {
        let (mut before, mut after) = ([0; 29], [0; 29]);
        for message in 0..70_000 {
            fill(&mut before, message);
            fill(&mut after, message + 1);
            assert!(before.iter().zip(after).all(|(&a, b)| a != b), "message {message}");
        }
        fill(&mut before, 256);
        assert!(check(&before, 0).is_err());
    }
}
