//! Each thread's last error, which works until the thread's very end.
//!
//! A thread-local that has a destructor is gone before `atexit` handlers and the destructors of
//! pthread keys run, and leaks if one of the latter is the first to use it. So this one has none,
//! and is emptied by a pthread key's destructor, which the C library runs again if it is set again.

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char, c_void};
use std::fmt;
use std::mem::{ManuallyDrop, replace};
use std::ptr::without_provenance;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use selvedge::Error;

/// Text is made only when it is asked for, so that a call that would block allocates nothing.
pub(crate) enum Last {
    Fixed(&'static CStr),
    Text(CString),
    Unformatted(Error),
}

thread_local! {
    static LAST: RefCell<ManuallyDrop<Last>> =
        const { RefCell::new(ManuallyDrop::new(Last::Fixed(c""))) };
}

/// The pthread key, or one of two numbers that are too large to be one.
static KEY: AtomicU64 = AtomicU64::new(NOT_MADE);
const NOT_MADE: u64 = u64::MAX;
const DELETED: u64 = u64::MAX - 1;

/// The key's values. An error outlasts the first round of destructors, where the program's run.
const KEEP_FOR_A_ROUND: usize = 1;
const FREE: usize = 2;

pub(crate) fn c_string(text: impl fmt::Display) -> CString {
    CString::new(text.to_string().replace('\0', "\\0")).unwrap_or_default()
}

pub(crate) fn text() -> *const c_char {
    LAST.with_borrow_mut(|last| last.text())
}

/// Runs `body`, and then puts back the error that was the last before it.
#[cold]
pub(crate) fn preserve(body: impl FnOnce()) {
    let kept = LAST.with_borrow_mut(|last| replace(&mut **last, Last::Fixed(c"")));
    body();
    kept.record();
}

impl Last {
    fn text(&mut self) -> *const c_char {
        match self {
            Self::Fixed(text) => text.as_ptr(),
            Self::Text(text) => text.as_ptr(),
            Self::Unformatted(error) => {
                *self = Self::Text(c_string(error));
                self.text()
            }
        }
    }

    pub fn record(self) {
        let owns_memory = |last: &Self| !matches!(last, Self::Fixed(_));
        let needs_freeing = owns_memory(&self);
        let previous = LAST.with_borrow_mut(|last| replace(&mut **last, self));
        if needs_freeing && !owns_memory(&previous) {
            if KEY.load(Acquire) == NOT_MADE {
                make_key();
            }
            set_key(KEEP_FOR_A_ROUND);
        }
    }
}

/// It takes no lock, which a fork could leave held. If the process has no key left,
/// a thread's last text outlives it.
fn make_key() {
    let mut key = 0;
    // SAFETY: both functions may run on any thread. `atexit` also runs its handler at `dlclose`, so
    // the destructor is not called once its code is gone.
    unsafe {
        if libc::pthread_key_create(&mut key, Some(at_thread_exit)) == 0 {
            match KEY.compare_exchange(NOT_MADE, key.into(), AcqRel, Acquire) {
                Ok(_) => libc::atexit(delete_key),
                Err(_) => libc::pthread_key_delete(key),
            };
        }
    }
}

extern "C" fn delete_key() {
    if let Ok(key) = KEY.swap(DELETED, Acquire).try_into() {
        // SAFETY: the key is this library's, and `set_key` no longer finds it.
        unsafe { libc::pthread_key_delete(key) };
    }
}

fn set_key(value: usize) {
    if let Ok(key) = KEY.load(Acquire).try_into() {
        // SAFETY: the key is this library's, and its value is never dereferenced.
        unsafe { libc::pthread_setspecific(key, without_provenance(value)) };
    }
}

extern "C" fn at_thread_exit(value: *mut c_void) {
    match value.addr() {
        KEEP_FOR_A_ROUND => set_key(FREE),
        _ => Last::Fixed(c"").record(),
    }
}
