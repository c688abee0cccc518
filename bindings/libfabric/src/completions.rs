//! A queue's completions, from the workers that report them to the program's buffer.

use std::collections::VecDeque;
use std::ffi::c_int;
use std::mem::offset_of;

use crate::abi::*;
use crate::boundary::{Result, ensure, number_of};
use crate::lock::{Lock, Threading};

/// Has reads that find entries waiting make progress only once in each kernel tick. Messages then stay
/// on their links until their receives are posted, and are not copied twice.
#[derive(Default)]
pub struct Pace {
    tick: i64,
}

impl Pace {
    #[inline]
    pub fn is_due(&mut self) -> bool {
        let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: the call writes one `timespec`.
        unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC_COARSE, &mut now) };
        let tick = now.tv_sec << 30 ^ now.tv_nsec;
        std::mem::replace(&mut self.tick, tick) != tick
    }
}

pub struct Failure {
    pub number: c_int,
    /// How much of a message did not fit.
    pub overflow: usize,
    pub text: Option<String>,
}

impl Failure {
    pub fn new(number: c_int, text: Option<String>) -> Box<Self> {
        Box::new(Self { number, overflow: 0, text })
    }

    #[cold]
    pub fn of(error: &selvedge::Error) -> Box<Self> {
        Self::new(number_of(error), Some(error.to_string()))
    }

    /// The same where a denial means that the target has no such region.
    #[cold]
    pub fn of_region(error: &selvedge::Error) -> Box<Self> {
        let is_denied = error.kind() == selvedge::ErrorKind::Denied;
        Self::new(
            if is_denied { libc::EKEYREJECTED } else { number_of(error) },
            Some(error.to_string()),
        )
    }
}

pub struct Record {
    pub entry: Entry,
    pub source: u64,
    pub failure: Option<Box<Failure>>,
}

impl Record {
    #[inline(always)]
    pub fn new(op_context: Context, flags: u64, failure: Option<Box<Failure>>) -> Self {
        let entry = Entry { op_context, flags, ..Entry::default() };
        Self { entry, source: FI_ADDR_NOTAVAIL, failure }
    }
}

pub struct Completions {
    unread: Lock<Unread>,
    /// Each format's entry is the start of the next longer one's.
    entry_len: usize,
}

#[derive(Default)]
struct Unread {
    records: VecDeque<Record>,
    pace: Pace,
}

impl Completions {
    pub fn new(format: c_int, threading: Threading) -> Self {
        let entry_len = match format {
            FI_CQ_FORMAT_TAGGED => size_of::<Entry>(),
            FI_CQ_FORMAT_DATA => offset_of!(Entry, tag),
            FI_CQ_FORMAT_MSG => offset_of!(Entry, buf),
            _ => offset_of!(Entry, flags),
        };
        Self { unread: threading.lock(Unread::default()), entry_len }
    }

    #[inline(always)]
    pub fn push(&self, record: Record) {
        self.unread.lock().records.push_back(record);
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.unread.lock().records.is_empty()
    }

    #[inline(always)]
    pub fn wants_progress(&self) -> bool {
        let unread = &mut *self.unread.lock();
        unread.records.is_empty() || unread.pace.is_due()
    }

    /// The oldest error, wherever it stands.
    pub fn take_failure(&self) -> Option<(Entry, Box<Failure>)> {
        let records = &mut self.unread.lock().records;
        let record = records.remove(records.iter().position(|it| it.failure.is_some())?)?;
        Some((record.entry, record.failure?))
    }
}

/// One call that reads a queue.
///
/// Invariant: `entries`, and `sources` unless it is null, are writable for `capacity` items.
pub struct Reader<'a> {
    pub queue: &'a Completions,
    entries: *mut u8,
    sources: *mut u64,
    capacity: usize,
    count: usize,
}

impl<'a> Reader<'a> {
    /// # Safety
    /// The caller must keep the type's invariant.
    #[inline(always)]
    pub unsafe fn new(
        queue: &'a Completions,
        entries: *mut u8,
        sources: *mut u64,
        capacity: usize,
    ) -> Self {
        Self { queue, entries, sources, capacity, count: 0 }
    }

    #[inline(always)]
    pub fn has_room(&self) -> bool {
        self.count < self.capacity
    }

    /// Gives the program a success. There must be room.
    #[inline(always)]
    pub fn give(&mut self, entry: &Entry, source: u64) {
        assert!(self.has_room());
        let len = self.queue.entry_len;
        let to = self.entries.wrapping_add(self.count * len).cast::<Entry>();
        // SAFETY: the item is within the capacity, and only the fields of its format are written.
        unsafe {
            (&raw mut (*to).op_context).write_unaligned(entry.op_context);
            if len > offset_of!(Entry, flags) {
                (&raw mut (*to).flags).write_unaligned(entry.flags);
                (&raw mut (*to).len).write_unaligned(entry.len);
            }
            if len > offset_of!(Entry, buf) {
                (&raw mut (*to).buf).write_unaligned(entry.buf);
                (&raw mut (*to).data).write_unaligned(entry.data);
            }
            if len > offset_of!(Entry, tag) {
                (&raw mut (*to).tag).write_unaligned(entry.tag);
            }
            if !self.sources.is_null() {
                self.sources.add(self.count).write(source);
            }
        }
        self.count += 1;
    }

    /// The count of entries that have been given. If none has, those that wait are, up to the first error.
    #[inline(always)]
    pub fn finish(&mut self) -> Result<usize> {
        if self.count == 0 {
            let records = &mut self.queue.unread.lock().records;
            ensure(records.front().ok_or(libc::EAGAIN)?.failure.is_none(), FI_EAVAIL)?;
            while self.has_room()
                && let Some(Record { entry, source, failure: None }) = records.front()
            {
                self.give(entry, *source);
                // It owns nothing.
                std::mem::forget(records.pop_front());
            }
        }
        Ok(self.count)
    }
}
