//! A growing ring whose ends cost a mask, where `VecDeque`'s cost a comparison and a select.

use std::mem::MaybeUninit;

/// Invariant: `slots` has a power of two of them, and those from `head` to `tail` hold items.
pub(crate) struct Fifo<T> {
    slots: Box<[MaybeUninit<T>]>,
    head: usize,
    tail: usize,
}

impl<T> Default for Fifo<T> {
    fn default() -> Self {
        Self { slots: Box::new_uninit_slice(1), head: 0, tail: 0 }
    }
}

impl<T> Fifo<T> {
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.tail.wrapping_sub(self.head)
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.head == self.tail
    }

    #[inline(always)]
    fn slot(&mut self, count: usize) -> &mut MaybeUninit<T> {
        let index = count & (self.slots.len() - 1);
        // SAFETY: the mask keeps it below the length, which is never zero.
        unsafe { self.slots.get_unchecked_mut(index) }
    }

    /// Makes room for `more` items.
    #[inline(always)]
    fn reserve(&mut self, more: usize) {
        if self.slots.len() - self.len() < more {
            self.grow(more);
        }
    }

    #[cold]
    #[inline(never)]
    fn grow(&mut self, more: usize) {
        let slots = Box::new_uninit_slice((self.len() + more).next_power_of_two());
        let mut old = std::mem::replace(self, Self { slots, head: 0, tail: 0 });
        while let Some(item) = old.pop_front() {
            self.push_back(|| item);
        }
    }

    /// The item is made once there is room, so that it can be written straight into place.
    #[inline(always)]
    pub fn push_back(&mut self, make: impl FnOnce() -> T) {
        self.reserve(1);
        let tail = self.tail;
        self.slot(tail).write(make());
        self.tail = tail.wrapping_add(1);
    }

    pub fn push_front(&mut self, item: T) {
        self.reserve(1);
        self.head = self.head.wrapping_sub(1);
        self.slot(self.head).write(item);
    }

    #[inline(always)]
    pub fn get(&mut self, index: usize) -> Option<&mut T> {
        // SAFETY: the invariant.
        (index < self.len())
            .then(|| unsafe { self.slot(self.head.wrapping_add(index)).assume_init_mut() })
    }

    #[inline(always)]
    pub fn pop_front(&mut self) -> Option<T> {
        if self.is_empty() {
            return None;
        }
        let head = self.head;
        self.head = head.wrapping_add(1);
        // SAFETY: the slot held an item, and is now outside the range.
        Some(unsafe { self.slot(head).assume_init_read() })
    }

    #[inline(always)]
    pub fn back(&mut self) -> Option<&mut T> {
        self.get(self.len().wrapping_sub(1))
    }

    #[inline(always)]
    pub fn pop_back(&mut self) -> Option<T> {
        self.back()?;
        self.tail = self.tail.wrapping_sub(1);
        // SAFETY: the slot held an item, and is now outside the range.
        Some(unsafe { self.slot(self.tail).assume_init_read() })
    }

    /// The oldest items, as far as they lie in one piece.
    #[inline(always)]
    pub fn front_run(&mut self) -> &mut [T] {
        let (start, len) = (self.head & (self.slots.len() - 1), self.len());
        let run = self.run(start, len);
        // SAFETY: the invariant.
        unsafe { std::slice::from_raw_parts_mut(run.as_mut_ptr().cast(), run.len()) }
    }

    /// Room for up to `most` more items, as far as it lies in one piece.
    #[inline(always)]
    pub fn spare_run(&mut self, most: usize) -> &mut [MaybeUninit<T>] {
        self.reserve(most);
        self.run(self.tail & (self.slots.len() - 1), most)
    }

    #[inline(always)]
    fn run(&mut self, start: usize, most: usize) -> &mut [MaybeUninit<T>] {
        let rest = &mut self.slots[start..];
        let len = rest.len().min(most);
        &mut rest[..len]
    }

    /// # Safety
    /// The first `count` items of `front_run` must have been moved out.
    #[inline(always)]
    pub unsafe fn forget_front(&mut self, count: usize) {
        self.head = self.head.wrapping_add(count);
    }

    /// # Safety
    /// The first `count` slots of `spare_run` must have been written.
    #[inline(always)]
    pub unsafe fn extend_back(&mut self, count: usize) {
        self.tail = self.tail.wrapping_add(count);
    }

    /// Gives the memory back if there are no items.
    pub fn trim(&mut self) {
        if self.is_empty() {
            *self = Self::default();
        }
    }
}

impl<T> Drop for Fifo<T> {
    fn drop(&mut self) {
        while self.pop_front().is_some() {}
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;
    use std::rc::Rc;

    use quickcheck::{Gen, QuickCheck};

    use super::*;

    fn behaves_as_a_deque(steps: Vec<u8>) -> bool {
        let (mut fifo, mut model, alive) = (Fifo::default(), VecDeque::new(), Rc::new(()));
        let agrees = steps.into_iter().enumerate().all(|(serial, step)| match step % 6 {
            0 => {
                model.push_front(serial);
                fifo.push_front((serial, alive.clone()));
                fifo.len() == model.len()
            }
            1..3 => {
                model.push_back(serial);
                fifo.push_back(|| (serial, alive.clone()));
                fifo.len() == model.len()
            }
            3 => fifo.pop_front().map(|item| item.0) == model.pop_front(),
            4 => fifo.pop_back().map(|item| item.0) == model.pop_back(),
            _ => {
                fifo.get(step as usize / 6).map(|item| item.0)
                    == model.get(step as usize / 6).copied()
            }
        });
        drop(fifo);
        agrees && Rc::strong_count(&alive) == 1
    }

    #[test]
    fn it_behaves_as_a_deque_and_drops_each_item_once() {
        let mut check = QuickCheck::new().rng(Gen::from_size_and_seed(400, 1));
        check.quickcheck(behaves_as_a_deque as fn(_) -> bool);
    }
}
