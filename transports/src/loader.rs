//! Keeps this code mapped when something may run it after the program's `dlclose`.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicBool, Ordering};

/// Makes the shared library that holds this code stay until the process ends. In a program that
/// links it statically, this does nothing.
pub fn stay_loaded() {
    // Threads that race both do it, which is harmless. A fork could leave a `Once` half done.
    static IS_DONE: AtomicBool = AtomicBool::new(false);
    if IS_DONE.load(Ordering::Acquire) {
        return;
    }
    let mut place = MaybeUninit::<libc::Dl_info>::uninit();
    // SAFETY: `dladdr` fills `place` when it succeeds, and `dlopen` is told to load nothing new.
    unsafe {
        if libc::dladdr(stay_loaded as *const c_void, place.as_mut_ptr()) != 0 {
            let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE;
            libc::dlopen(place.assume_init().dli_fname, flags);
        }
    }
    IS_DONE.store(true, Ordering::Release);
}
