//! A lock that costs nothing where the program has promised to serialize its calls.

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Whether a domain's objects can be in use on two threads at once.
#[derive(Clone, Copy)]
pub struct Threading {
    is_serial: bool,
}

impl Threading {
    pub const CONCURRENT: Self = Self { is_serial: false };

    /// # Safety
    /// The locks made with this must never be taken on two threads at once, nor twice on one.
    pub unsafe fn serial() -> Self {
        Self { is_serial: true }
    }

    pub fn lock<T>(self, value: T) -> Lock<T> {
        Lock { mutex: (!self.is_serial).then(Mutex::default), value: value.into() }
    }
}

/// Aligned so that two contexts' locks never share a cache line.
#[repr(align(128))]
pub struct Lock<T> {
    mutex: Option<Mutex<()>>,
    value: UnsafeCell<T>,
}

// SAFETY: the mutex, or else the promise behind `Threading::serial`, makes each use exclusive.
unsafe impl<T: Send> Sync for Lock<T> {}

pub struct Guard<'a, T> {
    value: &'a UnsafeCell<T>,
    _held: Option<MutexGuard<'a, ()>>,
}

impl<T> Lock<T> {
    #[inline(always)]
    pub fn lock(&self) -> Guard<'_, T> {
        Guard { _held: self.mutex.as_ref().map(hold), value: &self.value }
    }

    /// `None` if another thread has it.
    #[inline(always)]
    pub fn try_lock(&self) -> Option<Guard<'_, T>> {
        let held = self.mutex.as_ref().map(Mutex::try_lock).transpose().ok()?;
        Some(Guard { _held: held, value: &self.value })
    }
}

/// Poison means nothing here, since no call gets in after a panic.
#[inline]
pub fn hold<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: this is the lock's only guard.
        unsafe { &*self.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this is the lock's only guard.
        unsafe { &mut *self.value.get() }
    }
}
