//! The views that an operation has borrowed, which any thread may drop.
//!
//! Releasing a view needs the interpreter's lock, for which a progress thread must never wait. So
//! views that are dropped are queued, and the next call from Python releases them.

use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple};
use selvedge::Buffer;
use smallvec::SmallVec;

use super::{Use, View};
use crate::host::lock;

static RETURNED: Mutex<Vec<View>> = Mutex::new(Vec::new());
static HAS_RETURNED: AtomicBool = AtomicBool::new(false);

#[inline]
pub fn release_returned(_: Python<'_>) {
    // A forked child may find the lock held for good, so it is only tried.
    if HAS_RETURNED.load(Relaxed)
        && let Ok(mut returned) = RETURNED.try_lock()
    {
        HAS_RETURNED.store(false, Relaxed);
        let views = std::mem::take(&mut *returned);
        // A release can run any Python code, which may return more.
        drop(returned);
        drop(views);
    }
}

#[derive(Default)]
pub struct Loans(SmallVec<[View; 1]>);

impl Loans {
    #[inline]
    pub fn of(view: View) -> Self {
        Self(SmallVec::from_buf([view]))
    }

    /// Of one buffer, or of each in a list or a tuple.
    #[inline]
    pub fn of_parts(parts: &Bound<'_, PyAny>, purpose: Use) -> PyResult<Self> {
        if !parts.is_exact_instance_of::<PyList>() && !parts.is_exact_instance_of::<PyTuple>() {
            return Ok(Self::of(View::of(parts, purpose)?));
        }
        let views = parts.try_iter()?.map(|part| View::of(&part?, purpose));
        Ok(Self(views.collect::<PyResult<_>>()?))
    }

    pub fn of_all(views: impl IntoIterator<Item = View>) -> Self {
        Self(views.into_iter().collect())
    }

    /// All the bytes, in order.
    ///
    /// # Safety
    /// The loans must outlast the worker's use of it, which may write only views that are for that.
    #[inline]
    pub unsafe fn buffer(&self) -> Buffer {
        // SAFETY: the caller keeps these loans, and so the bytes, for long enough.
        let bytes = |view: &View| unsafe { Buffer::from_raw(view.start, view.len) };
        match self.views() {
            [] => Buffer::default(),
            [only] => bytes(only),
            parts => parts.iter().map(bytes).collect(),
        }
    }

    #[inline]
    pub fn views(&self) -> &[View] {
        &self.0
    }

    pub fn len(&self) -> usize {
        self.views().iter().map(|view| view.len).sum()
    }

    /// Releases them now, without the detour through the queue.
    #[inline]
    pub fn end(&mut self, _: Python<'_>) {
        self.0.clear();
    }
}

impl Drop for Loans {
    #[inline]
    fn drop(&mut self) {
        if !self.0.is_empty() {
            let mut returned = lock(&RETURNED);
            returned.extend(self.0.drain(..));
            HAS_RETURNED.store(true, Relaxed);
        }
    }
}
