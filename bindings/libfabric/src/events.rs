//! Event queues. Every control call finishes at once, so they hold only what the program writes.

use std::collections::VecDeque;
use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::sync::Mutex;

use crate::abi::*;
use crate::boundary::{Result, checked, counted, ensure, slice};
use crate::lock::{Threading, hold};
use crate::object::{Body, Object, Out, table};
use crate::queue::describe_error;
use crate::waiting::Waitable;

pub struct Events {
    events: Mutex<VecDeque<(u32, Vec<u8>)>>,
    waitable: Waitable,
}

impl Body for Events {
    type Head = *const c_void;

    unsafe fn control(&self, command: c_int, argument: *mut c_void) -> Result {
        // SAFETY: `argument` points to what `command` requires, as in `fi_control`.
        unsafe { self.waitable.control(command, argument) }
    }
}

table!(
    /// `fi_ops_eq`
    TABLE = [read, read_error, write, wait_and_read, describe_error]
);

pub extern "C" fn open(fabric: &Fid, attr: &EqAttr, out: Out<Events>, context: Context) -> c_int {
    checked(|| {
        ensure(attr.flags & !(FI_WRITE | FI_AFFINITY) == 0, FI_EBADFLAGS)?;
        let waitable = Waitable::new(attr.wait_obj, Threading::CONCURRENT)?;
        let events = Events { events: Mutex::default(), waitable };
        Object::open((out, Some(fabric)), FI_CLASS_EQ, context, TABLE.address(), events)
    })
}

impl Events {
    pub fn try_wait(&self) -> Result {
        self.waitable.try_wait(|| !hold(&self.events).is_empty())
    }
}

unsafe extern "C" fn read(
    queue: &Object<Events>,
    kind: &mut MaybeUninit<u32>,
    to: *mut u8,
    capacity: usize,
    flags: u64,
) -> isize {
    counted(|| {
        let mut events = hold(&queue.events);
        let (event, bytes) = events.front().ok_or(libc::EAGAIN)?;
        let len = bytes.len();
        ensure(len <= capacity, FI_ETOOSMALL)?;
        kind.write(*event);
        // SAFETY: the program's buffer is that long.
        unsafe { std::ptr::copy_nonoverlapping(bytes.as_ptr(), to, len) };
        if flags & FI_PEEK == 0 {
            events.pop_front();
        }
        Ok(len)
    })
}

extern "C" fn read_error() -> isize {
    -libc::EAGAIN as isize
}

unsafe extern "C" fn write(
    queue: &Object<Events>,
    kind: u32,
    from: *const u8,
    len: usize,
) -> isize {
    counted(|| {
        // SAFETY: the program gave that many bytes.
        hold(&queue.events).push_back((kind, unsafe { slice(from, len) }.to_vec()));
        queue.waitable.wake();
        Ok(len)
    })
}

unsafe extern "C" fn wait_and_read(
    queue: &Object<Events>,
    kind: &mut MaybeUninit<u32>,
    to: *mut u8,
    capacity: usize,
    timeout: c_int,
    flags: u64,
) -> isize {
    counted(|| {
        let found = queue.waitable.wait(timeout, || {
            // SAFETY: the two calls have the same contract.
            let read = unsafe { read(queue, kind, to, capacity, flags) };
            Some(usize::try_from(read).map_err(|_| -read as c_int))
                .filter(|it| *it != Err(libc::EAGAIN))
        });
        found?.unwrap_or(Err(libc::EAGAIN))
    })
}
