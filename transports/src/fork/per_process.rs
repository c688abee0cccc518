//! A value that each process makes for itself, when it first needs it.

use std::convert::Infallible;
use std::marker::PhantomData;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use super::Birth;

/// Like a `OnceLock` that is empty again after a fork. It has no lock for a child to find held:
/// threads that race each make a value, and one is kept.
///
/// A child leaks its parent's value, which another thread may have been changing.
pub struct PerProcess<T> {
    /// Invariant: null, or a box that is freed only when this is dropped.
    current: AtomicPtr<(Birth, T)>,
    owns: PhantomData<std::sync::OnceLock<T>>,
}

impl<T> PerProcess<T> {
    pub const fn new() -> Self {
        Self { current: AtomicPtr::new(std::ptr::null_mut()), owns: PhantomData }
    }

    pub fn get_or_init(&self, make: impl FnOnce() -> T) -> &T {
        let Ok(value) = self.get_or_try_init(|| Ok::<_, Infallible>(make()));
        value
    }

    pub fn get_or_try_init<E>(&self, make: impl FnOnce() -> Result<T, E>) -> Result<&T, E> {
        let mut current = self.current.load(Acquire);
        // SAFETY: the invariant.
        if unsafe { current.as_ref() }.is_none_or(|(birth, _)| birth.is_inherited()) {
            let made = Box::into_raw(Box::new((Birth::now(), make()?)));
            current = match self.current.compare_exchange(current, made, AcqRel, Acquire) {
                Ok(_) => made,
                Err(rival) => {
                    // SAFETY: the box was never shared.
                    drop(unsafe { Box::from_raw(made) });
                    rival
                }
            };
        }
        // SAFETY: the invariant, and it is not null.
        Ok(unsafe { &(*current).1 })
    }
}

impl<T> Default for PerProcess<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Drop for PerProcess<T> {
    fn drop(&mut self) {
        let current = *self.current.get_mut();
        // SAFETY: the invariant, and no borrow of the value is left.
        unsafe {
            if current.as_ref().is_some_and(|(birth, _)| !birth.is_inherited()) {
                drop(Box::from_raw(current));
            }
        }
    }
}
