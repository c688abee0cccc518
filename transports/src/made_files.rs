//! Gives a test the files that are made for sharing, so that it can write them as a peer could.

use std::cell::RefCell;
use std::fs::File;
use std::os::fd::OwnedFd;

type Named = Vec<(String, File)>;

thread_local! {
    static MADE: RefCell<Option<Named>> = const { RefCell::new(None) };
}

/// What `work` gives, and the files that this thread made meanwhile, oldest first.
pub fn during<T>(work: impl FnOnce() -> T) -> (T, Named) {
    MADE.set(Some(Vec::new()));
    (work(), MADE.take().unwrap_or_default())
}

pub(crate) fn note(name: &str, file: &OwnedFd) {
    _ = MADE.try_with(|made| {
        if let Some(made) = &mut *made.borrow_mut() {
            made.extend(file.try_clone().map(|file| (name.into(), file.into())));
        }
    });
}
