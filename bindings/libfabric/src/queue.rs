//! Completion queues.

use std::collections::VecDeque;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::offset_of;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::AcqRel, Ordering::Release};

use crate::abi::*;
use crate::boundary::{Result, checked, counted, ensure, guarded, number_of, write_text};
use crate::domain::DomainHandle;
use crate::limits;
use crate::lock::Lock;
use crate::object::{Body, Object, Out, table};
use crate::waiting::Waitable;

/// A read that finds entries waiting makes progress only this seldom, so the queue grows no faster
/// than it is read.
const READS_PER_PROGRESS: u32 = 64;

pub struct Failure {
    number: c_int,
    /// How much of a message did not fit.
    pub overflow: usize,
    text: Option<String>,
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

pub struct Queue {
    pub domain: DomainHandle,
    pub waitable: Waitable,
    contents: Lock<Contents>,
    format: c_int,
    is_signalled: AtomicBool,
}

struct Contents {
    records: VecDeque<Record>,
    reads: u32,
    /// The last error's text, for a program that gave no buffer for it.
    text: [c_char; limits::ERROR_TEXT],
}

pub type QueueHandle = Arc<Queue>;

impl Body for QueueHandle {
    type Head = *const c_void;

    unsafe fn control(&self, command: c_int, argument: *mut c_void) -> Result {
        // SAFETY: `argument` points to what `command` requires, as in `fi_control`.
        unsafe { self.waitable.control(command, argument) }
    }
}

impl Queue {
    #[inline(always)]
    pub fn push(&self, record: Record) {
        self.contents.lock().records.push_back(record);
    }

    pub fn try_wait(&self) -> Result {
        self.waitable.try_wait(|| {
            !self.contents.lock().records.is_empty() || self.is_signalled.swap(false, AcqRel)
        })
    }

    #[inline(always)]
    fn wants_progress(&self) -> bool {
        let mut contents = self.contents.lock();
        contents.reads = contents.reads.wrapping_add(1);
        contents.records.is_empty() || contents.reads.is_multiple_of(READS_PER_PROGRESS)
    }

    /// # Safety
    /// `entries`, and `sources` unless it is null, must have room for `count`.
    #[inline(always)]
    unsafe fn take(&self, entries: *mut u8, count: usize, sources: *mut u64) -> Result<usize> {
        let records = &mut self.contents.lock().records;
        ensure(records.front().ok_or(libc::EAGAIN)?.failure.is_none(), FI_EAVAIL)?;
        // SAFETY: `entries`, and `sources` unless it is null, are writable for `count` items. Each
        // format is the start of the next longer one.
        Ok(unsafe {
            match self.format {
                FI_CQ_FORMAT_TAGGED => {
                    copy::<{ size_of::<Entry>() }>(records, entries, count, sources)
                }
                FI_CQ_FORMAT_DATA => {
                    copy::<{ offset_of!(Entry, tag) }>(records, entries, count, sources)
                }
                FI_CQ_FORMAT_MSG => {
                    copy::<{ offset_of!(Entry, buf) }>(records, entries, count, sources)
                }
                _ => copy::<{ offset_of!(Entry, flags) }>(records, entries, count, sources),
            }
        })
    }
}

/// Moves out the first `LEN` bytes of each entry, up to the first error.
///
/// # Safety
/// As for `Queue::take`.
#[inline(always)]
unsafe fn copy<const LEN: usize>(
    records: &mut VecDeque<Record>,
    entries: *mut u8,
    count: usize,
    sources: *mut u64,
) -> usize {
    for at in 0..count {
        let Some(record) = records.front().filter(|it| it.failure.is_none()) else { return at };
        // SAFETY: `entries`, and `sources` unless it is null, hold `count` items, and `at` is less.
        unsafe {
            entries.add(at * LEN).copy_from_nonoverlapping((&raw const record.entry).cast(), LEN);
            if !sources.is_null() {
                sources.add(at).write(record.source);
            }
        }
        // It owns nothing.
        std::mem::forget(records.pop_front());
    }
    count
}

table!(
    /// `fi_ops_cq`
    TABLE = [read, read_from, read_error, wait_and_read, wait_and_read_from, signal, describe_error]
);

pub extern "C" fn open(
    domain: &Object<DomainHandle>,
    attr: &mut CqAttr,
    out: Out<QueueHandle>,
    context: Context,
) -> c_int {
    checked(|| {
        ensure((0..=FI_CQ_FORMAT_TAGGED).contains(&attr.format), libc::ENOSYS)?;
        ensure((0..=FI_CQ_COND_THRESHOLD).contains(&attr.wait_cond), libc::ENOSYS)?;
        ensure(attr.flags & !FI_AFFINITY == 0, FI_EBADFLAGS)?;
        attr.format = attr.format.max(FI_CQ_FORMAT_CONTEXT);
        let contents =
            Contents { records: VecDeque::new(), reads: 0, text: [0; limits::ERROR_TEXT] };
        let queue = Queue {
            domain: Arc::clone(domain),
            waitable: Waitable::new(attr.wait_obj, domain.threading)?,
            contents: domain.threading.lock(contents),
            format: attr.format,
            is_signalled: false.into(),
        };
        Object::open((out, domain.fid()), FI_CLASS_CQ, context, TABLE.address(), Arc::new(queue))
    })
}

unsafe extern "C" fn read(queue: &Object<QueueHandle>, entries: *mut u8, count: usize) -> isize {
    // SAFETY: the two calls have the same contract.
    unsafe { read_from(queue, entries, count, std::ptr::null_mut()) }
}

unsafe extern "C" fn read_from(
    queue: &Object<QueueHandle>,
    entries: *mut u8,
    count: usize,
    sources: *mut u64,
) -> isize {
    counted(|| {
        if count == 0 || queue.wants_progress() {
            queue.waitable.progress();
        }
        // SAFETY: the program's buffer is that long.
        unsafe { queue.take(entries, count, sources) }
    })
}

unsafe extern "C" fn wait_and_read(
    queue: &Object<QueueHandle>,
    entries: *mut u8,
    count: usize,
    condition: *const c_void,
    timeout: c_int,
) -> isize {
    // SAFETY: the two calls have the same contract.
    unsafe { wait_and_read_from(queue, entries, count, std::ptr::null_mut(), condition, timeout) }
}

/// A threshold is only a hint, so it returns with the first entry.
unsafe extern "C" fn wait_and_read_from(
    queue: &Object<QueueHandle>,
    entries: *mut u8,
    count: usize,
    sources: *mut u64,
    _threshold: *const c_void,
    timeout: c_int,
) -> isize {
    counted(|| {
        if queue.wants_progress() {
            queue.waitable.progress();
        }
        let found = queue.waitable.wait(timeout, || {
            // SAFETY: the program's buffer is that long.
            let taken = unsafe { queue.take(entries, count, sources) };
            (taken != Err(libc::EAGAIN) || queue.is_signalled.swap(false, AcqRel)).then_some(taken)
        });
        found?.unwrap_or(Err(libc::EAGAIN))
    })
}

extern "C" fn signal(queue: &Object<QueueHandle>) -> c_int {
    queue.is_signalled.store(true, Release);
    guarded(|| queue.waitable.wake())
}

/// `out` may be uninitialized, but for its last two fields.
unsafe extern "C" fn read_error(queue: &Object<QueueHandle>, out: *mut ErrorEntry) -> isize {
    counted(|| {
        let contents = &mut *queue.contents.lock();
        let at = contents.records.iter().position(|record| record.failure.is_some());
        let Some(Record { entry, failure: Some(failure), .. }) =
            at.and_then(|at| contents.records.remove(at))
        else {
            return Err(libc::EAGAIN);
        };
        // SAFETY: the program has set these.
        let (mut err_data, mut capacity) = unsafe { ((*out).err_data, (*out).err_data_size) };
        if capacity == 0 || err_data.is_null() {
            (err_data, capacity) = (contents.text.as_mut_ptr(), contents.text.len());
        }
        let text = failure.text.unwrap_or_default();
        let Entry { op_context, flags, len, buf, data, tag } = entry;
        let (olen, err) = (failure.overflow, failure.number);
        // SAFETY: the buffer is the program's or the queue's, and the entry is at least this long.
        unsafe {
            let err_data_size = write_text(text.as_bytes(), err_data, capacity);
            #[rustfmt::skip]
            out.write(ErrorEntry {
                op_context, flags, len, buf, data, tag, olen, err, prov_errno: err, err_data, err_data_size,
            });
        }
        Ok(1)
    })
}

/// `fi_cq_strerror` and `fi_eq_strerror`. An entry's `err_data` is its text.
pub unsafe extern "C" fn describe_error(
    _: *const Fid,
    number: c_int,
    data: *const c_char,
    to: *mut c_char,
    capacity: usize,
) -> *const c_char {
    // SAFETY: `data` is null or an entry's, and so a C string. So is what `strerror` gives.
    let text = unsafe {
        CStr::from_ptr(if data.is_null() || *data == 0 { libc::strerror(number) } else { data })
    };
    // SAFETY: the program's buffer is that long.
    if unsafe { write_text(text.to_bytes(), to, capacity) } > 0 { to } else { text.as_ptr() }
}
