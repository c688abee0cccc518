//! The memory behind the library's buffers: one sparse file that peers of the same user map.
//!
//! This side maps the file in segments that double in size, so that addresses never move and an
//! unused arena takes no address space. A peer maps one window from the start, and extends it.

mod replaced;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex, OnceLock};

use selvedge_core::memory::Span;

use self::replaced::Exceptions;
pub use self::replaced::Hold;
use crate::fork::{Parental, lock};
use crate::mapping::{Mapping, create_file, file_size_limit, sealed_len, too_long};
use crate::verbs::Registrations;

const FIRST_SEGMENT: usize = 64 << 20;
const SEGMENTS: usize = 15;
const ALIGN: usize = 64;
/// A free run this long gives its pages back. Shorter ones are kept, as they are soon reused.
const RETURN_PAGES_AT: usize = 8 << 20;

/// A sparse file of any length can be made, and the process would be killed for filling it.
pub(crate) fn check_fits_machine(len: usize) -> io::Result<()> {
    let machine = rustix::system::sysinfo();
    if len as u64 > machine.totalram as u64 * u64::from(machine.mem_unit) {
        return Err(io::Error::other("that is more than this machine's memory"));
    }
    Ok(())
}

fn segment_start(segment: usize) -> usize {
    FIRST_SEGMENT * ((1 << segment) - 1)
}

fn segment_of(offset: usize) -> usize {
    (offset / FIRST_SEGMENT + 1).ilog2() as usize
}

pub struct Arena {
    exceptions: Exceptions,
    /// They are dropped before the file.
    segments: [OnceLock<Parental<Mapping>>; SEGMENTS],
    file: Parental<OwnedFd>,
    free: Mutex<FreeRuns>,
    /// The blocks that are in use, by offset.
    blocks: Mutex<BTreeMap<usize, Arc<Registrations>>>,
}

/// Free runs of the file, none of which spans two segments.
#[derive(Default)]
struct FreeRuns {
    by_offset: BTreeMap<usize, Run>,
    by_len: BTreeSet<(usize, usize)>,
}

#[derive(Clone, Copy)]
struct Run {
    len: usize,
    /// How much of it may still hold pages.
    touched: usize,
}

impl FreeRuns {
    fn insert(&mut self, offset: usize, Run { len, touched }: Run) {
        if len > 0 {
            self.by_offset.insert(offset, Run { len, touched: touched.min(len) });
            self.by_len.insert((len, offset));
        }
    }

    fn remove(&mut self, offset: usize) -> Option<Run> {
        self.by_offset.remove(&offset).inspect(|run| _ = self.by_len.remove(&(run.len, offset)))
    }

    /// Cuts `len` bytes out of the shortest run that has them.
    fn take(&mut self, len: usize, align: usize) -> Option<usize> {
        let fits = |&&(run, at): &&(usize, usize)| at.next_multiple_of(align) + len <= at + run;
        let exact = self.by_len.range((len, 0)..).next().filter(fits);
        let &(_, at) = exact.or_else(|| self.by_len.range((len + align, 0)..).next())?;
        let (run, start) = (self.remove(at)?, at.next_multiple_of(align));
        let touched = run.touched.saturating_sub(len);
        self.insert(at, Run { len: start - at, touched });
        self.insert(start + len, Run { len: at + run.len - start - len, touched });
        Some(start)
    }

    /// Removes the runs on both sides of a freed block, and gives the run that they all make.
    fn merge(&mut self, mut offset: usize, len: usize) -> (usize, Run) {
        let (segment, end) = (segment_of(offset), offset + len);
        let before = self.by_offset.range(segment_start(segment)..offset).next_back();
        let before = before.filter(|&(at, run)| at + run.len == offset).map(|(&at, _)| at);
        let mut whole = Run { len, touched: len };
        for at in before.into_iter().chain((segment_of(end) == segment).then_some(end)) {
            if let Some(run) = self.remove(at) {
                offset = offset.min(at);
                whole = Run { len: whole.len + run.len, touched: whole.touched + run.touched };
            }
        }
        (offset, whole)
    }
}

/// An allocation, which keeps its arena alive.
pub struct Block {
    arena: Arc<Arena>,
    offset: usize,
    span: Span,
}

// SAFETY: a block only hands out its span, whose every use is `unsafe`.
unsafe impl Sync for Block {}

impl Arena {
    pub(crate) fn new() -> io::Result<Self> {
        let len = (segment_start(SEGMENTS) as u64).min(file_size_limit());
        // A peer maps its first page at once.
        let len = len.max(rustix::param::page_size() as u64);
        let file = Parental::open(|| create_file("selvedge-buffers", len))?;
        Ok(Self {
            file,
            exceptions: Exceptions::default(),
            segments: Default::default(),
            free: Mutex::default(),
            blocks: Mutex::default(),
        })
    }

    /// Gives `len` zeroed bytes, aligned to a page if they fill one, and to 64 bytes otherwise.
    pub fn allocate(self: &Arc<Self>, len: usize) -> io::Result<Block> {
        check_fits_machine(len)?;
        let page = rustix::param::page_size();
        let (len, align) =
            (len.max(1).next_multiple_of(ALIGN), if len >= page { page } else { ALIGN });
        let mut free = lock(&self.free);
        let offset = loop {
            match free.take(len, align) {
                Some(offset) => break offset,
                None => self.map_segment(len, &mut free)?,
            }
        };
        drop(free);
        // SAFETY: the run was free, so nothing relies on its contents.
        unsafe { self.restore_pages(offset..offset + len) };
        let (mapping, within) = self.locate(offset);
        let span = Span::new(mapping.base().wrapping_add(within), len);
        // SAFETY: the run was free, so these mapped bytes are ours alone.
        unsafe { span.as_ptr().write_bytes(0, len) };
        lock(&self.blocks).insert(offset, Arc::new(Registrations::of(span)));
        Ok(Block { arena: self.clone(), offset, span })
    }

    fn map_segment(&self, len: usize, free: &mut FreeRuns) -> io::Result<()> {
        let suits = |&i: &usize| self.segments[i].get().is_none() && FIRST_SEGMENT << i >= len;
        let segment = (0..SEGMENTS).find(suits).ok_or(io::ErrorKind::OutOfMemory)?;
        let (start, len) = (segment_start(segment), FIRST_SEGMENT << segment);
        // The file was made as long as the limit on files allowed.
        if (start + len) as u64 > sealed_len(self.file())? {
            return Err(too_long((start + len) as u64));
        }
        // SAFETY: the arena drops its file after its segments.
        let mapping = unsafe { Mapping::for_program(self.file(), start as u64, len) }?;
        self.segments[segment].get_or_init(|| mapping);
        free.insert(start, Run { len, touched: 0 });
        Ok(())
    }

    fn locate(&self, offset: usize) -> (&Mapping, usize) {
        let segment = segment_of(offset);
        let mapping = self.segments[segment].get().expect("a run lies in a mapped segment");
        (mapping, offset - segment_start(segment))
    }

    /// Where a peer finds `span` in the file, if it does.
    pub(super) fn offset_of(&self, span: Span) -> Option<u64> {
        let range = self.range_of(span).filter(|range| !self.exceptions.has_replaced(range))?;
        Some(range.start as u64)
    }

    /// The part of the file that belongs at `span`'s addresses.
    fn range_of(&self, span: Span) -> Option<Range<usize>> {
        self.segments.iter().enumerate().find_map(|(segment, mapping)| {
            let mapping = mapping.get()?;
            let within = span.as_ptr().addr().checked_sub(mapping.base().addr())?;
            let inside = within < mapping.len() && span.len() <= mapping.len() - within;
            let start = inside.then(|| segment_start(segment) + within)?;
            Some(start..start + span.len())
        })
    }

    /// The registrations of the block that `span` lies in, if there is one.
    pub(crate) fn registrations_of(&self, span: Span) -> Option<Arc<Registrations>> {
        let offset = self.offset_of(span)? as usize;
        let blocks = lock(&self.blocks);
        let (start, found) = blocks.range(..=offset).next_back()?;
        (offset + span.len() <= start + found.block.len()).then(|| found.clone())
    }

    pub(super) fn file(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

impl Block {
    /// The block's bytes, which may be more than were asked for.
    #[inline]
    pub fn span(&self) -> Span {
        self.span
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        if self.arena.file.is_inherited() {
            // The pages and registrations are the parent's, and its locks may be held for good.
            return std::mem::forget(self.arena.clone());
        }
        // Deregistering is slow, so it happens after the lock is released.
        let registrations = lock(&self.arena.blocks).remove(&self.offset);
        drop(registrations);
        let mut free = lock(&self.arena.free);
        let (offset, mut run) = free.merge(self.offset, self.span.len());
        // SAFETY: the run is free, and the lock keeps it so.
        unsafe { self.arena.restore_pages(offset..offset + run.len) };
        if run.touched >= RETURN_PAGES_AT {
            let (mapping, within) = self.arena.locate(offset);
            // SAFETY: the run is free, and the lock keeps it so.
            unsafe { mapping.free_pages(within..within + run.len) };
            run.touched = 0;
        }
        free.insert(offset, run);
    }
}

/// This side's window on a peer's arena.
pub(super) struct View {
    mapping: Mapping,
    file_len: u64,
}

impl View {
    pub fn open(file: impl AsFd) -> io::Result<Self> {
        let mapping = Mapping::of_file(&file, 0, rustix::param::page_size())?;
        Ok(Self { mapping, file_len: sealed_len(&file)? })
    }

    /// The address of `len` bytes at `offset`, valid until the next call.
    pub fn reach(&mut self, offset: u64, len: usize) -> Option<*mut u8> {
        let end = offset.checked_add(len as u64).filter(|&end| end <= self.file_len)?;
        if end > self.mapping.len() as u64 {
            let len = end.next_multiple_of(FIRST_SEGMENT as u64).min(self.file_len);
            // SAFETY: the sealed file is that long, and earlier addresses have lapsed.
            unsafe { self.mapping.extend(len as usize) }.ok()?;
        }
        Some(self.mapping.base().wrapping_add(offset as usize))
    }

    pub fn let_go(&self) {
        // SAFETY: the mapping is of a file.
        unsafe { self.mapping.let_go(0..usize::MAX) }
    }
}

#[cfg(test)]
mod tests {
    use quickcheck::{Gen, QuickCheck};

    use super::*;

    fn blocks_are_apart_and_all_come_back(steps: Vec<(bool, u8, u32)>) -> bool {
        let arena = Arc::new(Arena::new().unwrap());
        let mut blocks: Vec<Block> = Vec::new();
        for (frees, scale, number) in steps {
            if frees && !blocks.is_empty() {
                blocks.swap_remove(number as usize % blocks.len());
                continue;
            }
            let len = (number as usize % (1 << 22)) >> (scale % 22);
            let block = arena.allocate(len).unwrap();
            let (start, end) = (block.offset, block.offset + block.span.len());
            assert!(block.span.len() >= len && block.span.as_ptr().addr().is_multiple_of(ALIGN));
            assert!(blocks.iter().all(|b| b.offset >= end || b.offset + b.span.len() <= start));
            assert_eq!(arena.offset_of(block.span), Some(start as u64));
            blocks.push(block);
        }
        blocks.clear();
        let mapped = arena.segments.iter().filter(|segment| segment.get().is_some()).count();
        arena.free.lock().unwrap().by_offset.len() == mapped
    }

    #[test]
    fn the_allocator_neither_overlaps_nor_leaks() {
        let mut check = QuickCheck::new().rng(Gen::from_size_and_seed(100, 1)).tests(30);
        check.quickcheck(blocks_are_apart_and_all_come_back as fn(_) -> bool);
    }

    #[test]
    fn a_peer_sees_a_block_in_any_segment_and_its_pages_are_freed_with_it() {
        let arena = Arc::new(Arena::new().unwrap());
        let mut view = View::open(arena.file()).unwrap();
        let block = arena.allocate(FIRST_SEGMENT + 1).unwrap();
        let last = block.span.part(FIRST_SEGMENT, 1);
        let seen = view.reach(arena.offset_of(last).unwrap(), 1).unwrap();
        // SAFETY: both are the same mapped byte.
        unsafe {
            last.as_ptr().write_volatile(7);
            assert_eq!(seen.read_volatile(), 7);
        }
        assert!(view.reach(u64::MAX, 2).is_none() && view.reach(view.file_len, 1).is_none());
        drop(block);
        assert_eq!(rustix::fs::fstat(arena.file()).unwrap().st_blocks, 0);
    }
}
