//! A page on which peers mark the links that want to be polled again.
//!
//! It only makes the news quick. A peer that rings also writes to its own socket, so one that
//! scribbles on the page can delay another's message, but not lose it.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::atomics::AtomicU64;
use crate::mapping::{Mapping, create_file};

#[repr(C)]
struct Page {
    /// Which words have a bit set.
    summary: AtomicU64,
    words: [AtomicU64; 64],
}

pub(crate) struct Doorbell(Mapping);

impl Doorbell {
    /// Links whose numbers differ by this much share a bit.
    pub const BITS: usize = 64 * 64;

    pub fn create() -> io::Result<(Self, OwnedFd)> {
        let file = create_file("selvedge-doorbell", size_of::<Page>() as u64)?;
        Ok((Self::open(&file)?, file))
    }

    pub fn open(file: impl AsFd) -> io::Result<Self> {
        Mapping::of_file(file, 0, size_of::<Page>()).map(Self)
    }

    #[inline]
    fn page(&self) -> &Page {
        // SAFETY: the mapping holds a page-aligned `Page`, of atomics for which any bits are valid.
        unsafe { &*self.0.base().cast() }
    }

    pub fn ring(&self, number: usize) {
        let (word, bit) = (number / 64 % 64, number % 64);
        self.page().words[word].fetch_or(1 << bit, Release);
        self.page().summary.fetch_or(1 << word, Release);
    }

    #[inline]
    pub fn is_rung(&self) -> bool {
        self.page().summary.load(Relaxed) != 0
    }

    /// Clears the page, and calls `answer` with each bit that was set.
    pub fn answer(&self, mut answer: impl FnMut(usize)) {
        for word in set_bits(self.page().summary.swap(0, Acquire)) {
            set_bits(self.page().words[word].swap(0, Acquire))
                .for_each(|bit| answer(word * 64 + bit));
        }
    }
}

fn set_bits(word: u64) -> impl Iterator<Item = usize> {
    let nonzero = |word: u64| (word != 0).then_some(word);
    std::iter::successors(nonzero(word), move |&word| nonzero(word & (word - 1)))
        .map(|word| word.trailing_zeros() as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_ring_is_answered_once() {
        let (owner, file) = Doorbell::create().unwrap();
        let peer = Doorbell::open(&file).unwrap();
        [700, 3, 3, Doorbell::BITS + 64].into_iter().for_each(|number| peer.ring(number));
        let mut answered = Vec::new();
        assert!(owner.is_rung());
        owner.answer(|bit| answered.push(bit));
        assert_eq!((answered, owner.is_rung()), (vec![3, 64, 700], false));
    }
}
