//! Takes pages of the library's buffers away from a peer that was stopped while writing them.
//!
//! Such a peer writes through its own mapping of the arena's file, and nothing can keep it from
//! going on when it resumes. So this side maps private pages at those addresses, and leaves the
//! file's to the peer. The file's pages are mapped again once the peer has finished, at a moment
//! when their contents do not matter: when they are freed, allocated, or about to be received into.

use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex};

use rustix::mm::{self, MapFlags, ProtFlags};
use selvedge_core::memory::Span;

use super::Arena;
use crate::fork::{self, Holding, Parental, lock};
use crate::verbs::Registrations;

const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

/// While it lives, a range of the arena keeps the pages that it has now.
pub struct Hold(Option<Arc<AtomicBool>>);

impl Hold {
    /// Has the range keep them for as long as the arena lives.
    pub(in crate::shm) fn keep(mut self) {
        self.0 = None;
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.0.iter().for_each(|is_held| is_held.store(false, Release));
    }
}

struct Exception {
    /// Offsets in the file.
    range: Range<usize>,
    is_held: Arc<AtomicBool>,
    /// Present if the range has private pages, and tells a forked child so. Otherwise an adapter
    /// may have pinned the range.
    replaced: Option<Parental<()>>,
}

impl Exception {
    fn overlaps(&self, range: &Range<usize>) -> bool {
        self.range.start < range.end && range.start < self.range.end
    }

    fn is_held(&self) -> bool {
        self.is_held.load(Acquire)
    }
}

/// The ranges whose pages have been replaced, or must not be. They may overlap.
#[derive(Default)]
pub(super) struct Exceptions {
    /// There are usually none, and then no lock is taken.
    has_any: AtomicBool,
    all: Mutex<Vec<Exception>>,
}

impl Exceptions {
    fn any(&self, holds: impl Fn(&Exception) -> bool) -> bool {
        self.has_any.load(Acquire) && lock(&self.all).iter().any(holds)
    }

    pub fn has_replaced(&self, range: &Range<usize>) -> bool {
        self.any(|it| it.overlaps(range) && it.replaced.is_some())
    }

    /// Changes the list, which then has no pin that has been let go.
    fn edit<T>(&self, change: impl FnOnce(&mut Vec<Exception>) -> T) -> T {
        let mut all = lock(&self.all);
        all.retain(|it| it.replaced.is_some() || it.is_held());
        let result = change(&mut all);
        self.has_any.store(!all.is_empty(), Release);
        result
    }
}

fn add(all: &mut Vec<Exception>, range: Range<usize>, replaced: Option<Parental<()>>) -> Hold {
    let is_held = Arc::new(AtomicBool::new(true));
    all.push(Exception { range, is_held: is_held.clone(), replaced });
    Hold(Some(is_held))
}

impl Arena {
    /// For bytes that an adapter may pin, and would then miss a change of their pages. `None` if
    /// they are not the arena's.
    pub fn hold_pages(&self, span: Span) -> Option<Hold> {
        let range = self.range_of(span)?;
        Some(self.exceptions.edit(|all| add(all, range, None)))
    }

    /// Where a peer may write `buffer` in the file, if `replace_pages` could shut it out again.
    ///
    /// # Safety
    /// The caller must own `buffer`, and not need its contents.
    pub(in crate::shm) unsafe fn offset_for_writer(&self, buffer: Span) -> Option<u64> {
        let range = self.range_of(buffer)?;
        // SAFETY: the caller does not need the buffer's contents.
        unsafe { self.restore_pages(range.clone()) };
        (!self.exceptions.any(|it| it.overlaps(&range))).then_some(range.start as u64)
    }

    /// Puts private pages of zeros at `pages`. Keep the hold while a peer may write the old ones.
    ///
    /// # Safety
    /// `pages` must be whole pages that the caller owns, and whose contents it does not need.
    pub(in crate::shm) unsafe fn replace_pages(&self, pages: Span) -> Option<Hold> {
        let range = self.range_of(pages)?;
        let (start, len) = (pages.as_ptr(), pages.len());
        let flags = MapFlags::PRIVATE | MapFlags::FIXED;
        // SAFETY: the caller owns these pages of the arena's mapping, and gives up their contents.
        let replace =
            || unsafe { mm::mmap_anonymous(start.cast(), len, READ_WRITE, flags) }.map(drop);
        let list = |_: &()| vec![Holding::Replaced { address: start.addr(), len }];
        self.exceptions.edit(|all| {
            if all.iter().any(|it| it.overlaps(&range) && it.replaced.is_none()) {
                return None;
            }
            // SAFETY: the pages stay private for as long as the exception is listed.
            let replaced = unsafe { Parental::holding(replace, list) }.ok()?;
            Some(add(all, range, Some(replaced)))
        })
    }

    /// Maps the file's own pages throughout `range` again, unless a peer or an adapter may be using
    /// some, or a replaced run reaches outside it.
    ///
    /// # Safety
    /// Nothing may rely on the range's contents.
    pub(super) unsafe fn restore_pages(&self, range: Range<usize>) {
        if !self.exceptions.has_any.load(Acquire) {
            return;
        }
        let restored = self.exceptions.edit(|all| {
            let mut found = all.iter().filter(|it| it.overlaps(&range));
            let is_inside =
                |part: &Range<usize>| range.start <= part.start && part.end <= range.end;
            if found.clone().any(|it| it.is_held() || !is_inside(&it.range)) {
                return false;
            }
            let Some(first) = found.next() else { return false };
            let hull = found.fold(first.range.clone(), |hull, it| {
                hull.start.min(it.range.start)..hull.end.max(it.range.end)
            });
            // A child that was forked between the two steps would share the pages with its parent.
            fork::hold_off(|| {
                // SAFETY: the hull lies in `range`, whose contents nothing relies on.
                let is_mapped = unsafe { self.map_again(hull) };
                all.retain(|it| !(is_mapped && it.overlaps(&range)));
                is_mapped
            })
        });
        // The block may have been registered with an adapter while it had the private pages.
        if restored
            && let Some((_, found)) = lock(&self.blocks).range_mut(..=range.start).next_back()
        {
            *found = Arc::new(Registrations::of(found.block));
        }
    }

    /// # Safety
    /// `range` must be whole pages of one segment, and nothing may rely on their contents.
    unsafe fn map_again(&self, range: Range<usize>) -> bool {
        let (mapping, within) = self.locate(range.start);
        let (start, flags) =
            (mapping.base().wrapping_add(within), MapFlags::SHARED | MapFlags::FIXED);
        let (len, offset) = (range.len(), range.start as u64);
        // SAFETY: these addresses are the arena's, and this part of the file belongs there.
        unsafe { mm::mmap(start.cast(), len, READ_WRITE, flags, self.file(), offset) }.is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_that_an_adapter_may_have_pinned_are_neither_lent_to_a_writer_nor_replaced() {
        let arena = Arc::new(Arena::new().unwrap());
        let block = arena.allocate(1 << 20).unwrap();
        let (span, pin) = (block.span(), arena.hold_pages(block.span().part(100, 1)));
        // SAFETY: the block is whole pages, which nothing else uses.
        unsafe {
            assert!(arena.offset_for_writer(span).is_none() && arena.replace_pages(span).is_none());
            assert!(arena.offset_of(span).is_some());
            drop(pin);
            assert!(arena.offset_for_writer(span).is_some());
        }
    }

    #[test]
    fn replaced_pages_come_back_only_when_every_writer_has_finished() {
        let arena = Arc::new(Arena::new().unwrap());
        let block = arena.allocate(1 << 20).unwrap();
        let span = block.span();
        let registered = arena.registrations_of(span).unwrap();
        // SAFETY: the parts are whole pages, which nothing else uses.
        unsafe {
            let holds = [0, 64 << 10].map(|at| arena.replace_pages(span.part(at, 128 << 10)));
            for hold in holds {
                assert!(arena.offset_for_writer(span).is_none());
                assert!(arena.registrations_of(span).is_none());
                drop(hold.unwrap());
            }
            assert!(arena.offset_for_writer(span).is_some());
        }
        assert!(!Arc::ptr_eq(&registered, &arena.registrations_of(span).unwrap()));
    }
}
