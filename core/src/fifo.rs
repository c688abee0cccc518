//! A growing ring that keeps its ends as pointers, so that no address has to be worked out.

use std::mem::MaybeUninit;
use std::ptr;

/// Invariant: `start..end` is a boxed slice that this owns, and `head` and `tail` lie in it. The
/// slots from `head` round to `tail` hold items, and the one at `tail` never does.
pub(crate) struct Fifo<T> {
    head: *mut T,
    tail: *mut T,
    start: *mut T,
    end: *mut T,
}

// SAFETY: it owns its items, as a vector does.
unsafe impl<T: Send> Send for Fifo<T> {}

impl<T> Default for Fifo<T> {
    fn default() -> Self {
        Self::with_slots(1)
    }
}

impl<T> Fifo<T> {
    fn with_slots(count: usize) -> Self {
        const { assert!(size_of::<T>() > 0) };
        let start = Box::into_raw(Box::<[T]>::new_uninit_slice(count)).cast::<T>();
        Self { head: start, tail: start, start, end: start.wrapping_add(count) }
    }

    #[inline(always)]
    fn between(from: *mut T, to: *mut T) -> usize {
        (to.addr() - from.addr()) / size_of::<T>()
    }

    /// The slot `count` after `slot`, which may be the end but not past it.
    #[inline(always)]
    fn after(&self, slot: *mut T, count: usize) -> *mut T {
        let next = slot.wrapping_add(count);
        if next == self.end { wrap(self.start) } else { next }
    }

    fn before(&self, slot: *mut T) -> *mut T {
        if slot == self.start { self.end } else { slot }.wrapping_sub(1)
    }

    pub fn len(&self) -> usize {
        if self.head <= self.tail {
            Self::between(self.head, self.tail)
        } else {
            Self::between(self.head, self.end) + Self::between(self.start, self.tail)
        }
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.head == self.tail
    }

    /// Makes room for one more item, and gives the slot after the one that it would take.
    #[inline(always)]
    fn reserve(&mut self) -> *mut T {
        loop {
            let next = self.after(self.tail, 1);
            if next != self.head {
                return next;
            }
            self.grow();
        }
    }

    #[cold]
    #[inline(never)]
    fn grow(&mut self) {
        let mut old = std::mem::replace(self, Self::with_slots((2 * self.len()).max(32)));
        while let Some(item) = old.pop_front() {
            self.push_back(|| item);
        }
    }

    /// The item is made once there is room, so that it can be written straight into place.
    #[inline(always)]
    pub fn push_back(&mut self, make: impl FnOnce() -> T) {
        let next = self.reserve();
        // SAFETY: the slot at `tail` is ours, and empty.
        unsafe { self.tail.write(make()) };
        self.tail = next;
    }

    pub fn push_front(&mut self, item: T) {
        self.reserve();
        self.head = self.before(self.head);
        // SAFETY: there was room, so this slot was empty, and is not the one at `tail`.
        unsafe { self.head.write(item) };
    }

    #[inline(always)]
    pub fn front(&self) -> Option<&T> {
        // SAFETY: the invariant.
        (!self.is_empty()).then(|| unsafe { &*self.head })
    }

    #[inline(always)]
    pub fn front_mut(&mut self) -> Option<&mut T> {
        // SAFETY: the invariant.
        (!self.is_empty()).then(|| unsafe { &mut *self.head })
    }

    pub fn get_mut(&mut self, index: usize) -> Option<&mut T> {
        let slot = (index < self.len()).then(|| self.slot_of(index))?;
        // SAFETY: the invariant.
        Some(unsafe { &mut *slot })
    }

    /// `index` must be less than the length.
    fn slot_of(&self, index: usize) -> *mut T {
        match index.checked_sub(Self::between(self.head, self.end)) {
            Some(wrapped) => self.start.wrapping_add(wrapped),
            None => self.head.wrapping_add(index),
        }
    }

    #[inline(always)]
    pub fn has_one(&self) -> bool {
        self.after(self.head, 1) == self.tail && !self.is_empty()
    }

    pub fn back(&self) -> Option<&T> {
        // SAFETY: the invariant.
        (!self.is_empty()).then(|| unsafe { &*self.before(self.tail) })
    }

    /// The items in order, in two pieces.
    pub fn as_slices(&self) -> [&[T]; 2] {
        let pieces = match self.head <= self.tail {
            true => [(self.head, self.tail), (self.start, self.start)],
            false => [(self.head, self.end), (self.start, self.tail)],
        };
        // SAFETY: the invariant.
        pieces
            .map(|(from, to)| unsafe { std::slice::from_raw_parts(from, Self::between(from, to)) })
    }

    /// Whether an item has this key. The items must be sorted by it.
    #[inline]
    pub fn has_sorted(&self, wanted: u64, key: impl Fn(&T) -> u64) -> bool {
        self.as_slices().iter().any(|run| run.binary_search_by_key(&wanted, &key).is_ok())
    }

    #[inline(always)]
    pub fn pop_front(&mut self) -> Option<T> {
        if self.is_empty() {
            return None;
        }
        // SAFETY: the slot holds an item, and leaves the range on the next line.
        let item = unsafe { self.head.read() };
        self.head = self.after(self.head, 1);
        Some(item)
    }

    /// Moves an item to the front, past those before it.
    pub fn promote(&mut self, index: usize) {
        assert!(index < self.len());
        let mut hole = self.slot_of(index);
        // SAFETY: each slot from `head` to there holds an item, and each has one again afterwards.
        unsafe {
            let item = hole.read();
            while hole != self.head {
                let before = self.before(hole);
                hole.copy_from_nonoverlapping(before, 1);
                hole = before;
            }
            hole.write(item);
        }
    }

    pub fn pop_back(&mut self) -> Option<T> {
        self.back()?;
        self.tail = self.before(self.tail);
        // SAFETY: the slot held an item, and is now outside the range.
        Some(unsafe { self.tail.read() })
    }

    /// The oldest items, as far as they lie in one piece.
    #[inline(always)]
    pub fn front_run(&mut self) -> &mut [T] {
        let stop = if self.head <= self.tail { self.tail } else { self.end };
        // SAFETY: the invariant.
        unsafe { std::slice::from_raw_parts_mut(self.head, Self::between(self.head, stop)) }
    }

    /// The first slot of `spare_run`.
    #[inline(always)]
    pub fn spare(&mut self) -> &mut MaybeUninit<T> {
        self.reserve();
        // SAFETY: the slot at `tail` is ours, and empty.
        unsafe { &mut *self.tail.cast() }
    }

    /// Room for at least one more item, as far as it lies in one piece.
    #[inline(always)]
    pub fn spare_run(&mut self) -> &mut [MaybeUninit<T>] {
        self.reserve();
        let last_free = self.before(self.head);
        let stop = if self.tail <= last_free { last_free } else { self.end };
        // SAFETY: these slots are ours and empty, and one more empty one is left for `tail`.
        unsafe { std::slice::from_raw_parts_mut(self.tail.cast(), Self::between(self.tail, stop)) }
    }

    /// # Safety
    /// The first `count` items of `front_run` must have been moved out.
    #[inline(always)]
    pub unsafe fn forget_front(&mut self, count: usize) {
        self.head = self.after(self.head, count);
    }

    /// # Safety
    /// The first `count` slots of `spare_run` must have been written.
    #[inline(always)]
    pub unsafe fn extend_back(&mut self, count: usize) {
        self.tail = self.after(self.tail, count);
    }

    /// Gives the memory back if there are no items.
    pub fn trim(&mut self) {
        if self.is_empty() {
            *self = Self::default();
        }
    }
}

/// Makes the wrap a branch, which is predicted, and not a select, which is waited for.
#[cold]
#[inline(always)]
fn wrap<T>(start: T) -> T {
    start
}

impl<T> Drop for Fifo<T> {
    fn drop(&mut self) {
        while self.pop_front().is_some() {}
        let slots = ptr::slice_from_raw_parts_mut(
            self.start.cast::<MaybeUninit<T>>(),
            Self::between(self.start, self.end),
        );
        // SAFETY: this is the box that `with_slots` made.
        drop(unsafe { Box::from_raw(slots) });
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
        let agrees = steps.into_iter().enumerate().all(|(serial, step)| {
            let item = (serial, alive.clone());
            match step % 8 {
                0 => {
                    model.push_front(serial);
                    fifo.push_front(item);
                }
                1..4 => {
                    model.push_back(serial);
                    fifo.push_back(|| item);
                }
                4 => assert_eq!(fifo.pop_front().map(|item| item.0), model.pop_front()),
                5 if step > 127 && !model.is_empty() => {
                    let index = usize::from(step) / 8 % model.len();
                    fifo.promote(index);
                    model.make_contiguous()[..=index].rotate_right(1);
                }
                5 => assert_eq!(fifo.pop_back().map(|item| item.0), model.pop_back()),
                6 => {
                    let run = fifo.spare_run();
                    let count = run.len().min(usize::from(step) / 8 + 1);
                    assert!(count > 0);
                    run[..count].iter_mut().for_each(|slot| _ = slot.write(item.clone()));
                    // SAFETY: they were just written.
                    unsafe { fifo.extend_back(count) };
                    model.extend(std::iter::repeat_n(serial, count));
                }
                _ => {
                    let run = fifo.front_run();
                    let count = run.len().min(usize::from(step) / 8);
                    // SAFETY: they are dropped, and then forgotten.
                    unsafe {
                        ptr::drop_in_place(&raw mut run[..count]);
                        fifo.forget_front(count);
                    }
                    model.drain(..count);
                }
            }
            let items = fifo.as_slices().into_iter().flatten().map(|item| &item.0);
            items.eq(&model) && fifo.len() == model.len()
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
