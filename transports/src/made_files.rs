//! Gives a test the files that are made for sharing, so that it can write them as a peer could.

use std::cell::RefCell;
use std::fs::File;
use std::mem::ManuallyDrop;
use std::os::fd::OwnedFd;

type Named = Vec<(String, File)>;

thread_local! {
    /// It has no destructor, which would leak if a thread first came here while it exits.
    static MADE: RefCell<ManuallyDrop<Option<Named>>> =
        const { RefCell::new(ManuallyDrop::new(None)) };
}

/// What `work` gives, and the files that this thread made meanwhile, oldest first.
pub fn during<T>(work: impl FnOnce() -> T) -> (T, Named) {
    MADE.with_borrow_mut(|made| **made = Some(Vec::new()));
    (work(), MADE.with_borrow_mut(|made| made.take()).unwrap_or_default())
}

pub(crate) fn note(name: &str, file: &OwnedFd) {
    MADE.with_borrow_mut(|made| {
        if let Some(made) = &mut **made {
            made.extend(file.try_clone().map(|file| (name.into(), file.into())));
        }
    });
}
