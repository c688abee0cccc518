//! The views that an operation has borrowed, which any thread may drop.
//!
//! Releasing a view needs the interpreter's lock, for which a progress thread must never wait. So
//! views that are dropped are queued, and the next call from Python releases them.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crossbeam_utils::atomic::AtomicCell;
use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple};
use selvedge::Buffer;
use smallvec::SmallVec;

use super::{Use, View};

/// It is only ever swapped, since a forked child could find a lock held for good.
#[expect(clippy::box_collection, reason = "one word can be swapped without a lock")]
static RETURNED: AtomicCell<Option<Box<Vec<View>>>> = AtomicCell::new(None);
static HAS_RETURNED: AtomicBool = AtomicBool::new(false);

#[inline]
pub fn release_returned(_: Python<'_>) {
    if HAS_RETURNED.load(Relaxed) && HAS_RETURNED.swap(false, Acquire) {
        drop(RETURNED.take());
    }
}

#[cold]
fn give_back(mut views: Vec<View>) {
    loop {
        let mut all = RETURNED.take().unwrap_or_default();
        all.append(&mut views);
        // Another thread may have put some there meanwhile.
        let Some(displaced) = RETURNED.swap(Some(all)) else { break };
        views = *displaced;
    }
    HAS_RETURNED.store(true, Release);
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
            give_back(self.0.drain(..).collect());
        }
    }
}
