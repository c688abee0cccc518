//! Completion queues.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::AcqRel, Ordering::Release};

use crate::abi::*;
use crate::boundary::{Result, checked, counted, ensure, guarded, write_text};
use crate::completions::{Completions, Reader};
use crate::domain::DomainHandle;
use crate::limits;
use crate::lock::Lock;
use crate::object::{Body, Object, Out, table};
use crate::waiting::Waitable;

pub struct Queue {
    pub domain: DomainHandle,
    pub waitable: Waitable,
    pub completions: Arc<Completions>,
    /// The last error's text, for a program that gave no buffer for it.
    text: Lock<[c_char; limits::ERROR_TEXT]>,
    is_signalled: AtomicBool,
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
    pub fn try_wait(&self) -> Result {
        self.waitable
            .try_wait(|| !self.completions.is_empty() || self.is_signalled.swap(false, AcqRel))
    }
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
        let queue = Queue {
            domain: Arc::clone(domain),
            waitable: Waitable::new(attr.wait_obj, domain.threading)?,
            completions: Arc::new(Completions::new(attr.format, domain.threading)),
            text: domain.threading.lock([0; limits::ERROR_TEXT]),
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
        // SAFETY: the program's buffers are that long.
        let mut reader = unsafe { Reader::new(&queue.completions, entries, sources, count) };
        if count == 0 || queue.completions.wants_progress() {
            queue.waitable.progress_for(Some(&mut reader));
        }
        reader.finish()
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
        if queue.completions.wants_progress() {
            queue.waitable.progress();
        }
        let found = queue.waitable.wait(timeout, || {
            // SAFETY: the program's buffers are that long.
            let taken =
                unsafe { Reader::new(&queue.completions, entries, sources, count) }.finish();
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
        let (entry, failure) = queue.completions.take_failure().ok_or(libc::EAGAIN)?;
        let own_text = &mut *queue.text.lock();
        // SAFETY: the program has set these.
        let (mut err_data, mut capacity) = unsafe { ((*out).err_data, (*out).err_data_size) };
        if capacity == 0 || err_data.is_null() {
            (err_data, capacity) = (own_text.as_mut_ptr(), own_text.len());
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
