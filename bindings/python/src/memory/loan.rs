//! Keeps a view alive until both its operation and the worker have let go of it.
//!
//! Releasing a view needs the interpreter's lock, for which a progress thread must never wait. So a
//! view whose last holder may not have the lock is queued, and the next call from Python releases it.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::{Arc, Mutex};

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

/// A share of a view, which any thread may drop. It is `None` only once it has ended.
#[derive(Clone)]
pub struct Loan(Option<Arc<View>>);

impl Loan {
    pub fn new(view: View) -> Self {
        Self(Some(Arc::new(view)))
    }

    pub fn view(&self) -> &View {
        self.0.as_ref().expect("a loan that has ended is not used")
    }

    /// The bytes for the worker, which has a share until it drops them.
    pub fn buffer(&self) -> Buffer {
        // SAFETY: the share keeps the bytes in place, and a view that is written was made for that.
        unsafe { Buffer::from_raw_with(self.view().start, self.view().len, self.clone()) }
    }

    /// Drops it without the detour through the queue.
    pub fn end(mut self, _: Python<'_>) {
        drop(self.0.take().and_then(Arc::into_inner));
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        if let Some(view) = self.0.take().and_then(Arc::into_inner) {
            let mut returned = lock(&RETURNED);
            returned.push(view);
            HAS_RETURNED.store(true, Relaxed);
        }
    }
}

/// All that one operation has borrowed.
#[derive(Default)]
pub struct Loans(SmallVec<[Loan; 2]>);

impl Loans {
    pub fn of(view: View) -> Self {
        Self([Loan::new(view)].into_iter().collect())
    }

    /// Of one buffer, or of each in a list or a tuple.
    #[inline]
    pub fn of_parts(parts: &Bound<'_, PyAny>, purpose: Use) -> PyResult<Self> {
        let mut loans = Self::default();
        if parts.is_instance_of::<PyList>() || parts.is_instance_of::<PyTuple>() {
            for part in parts.try_iter()? {
                loans.0.push(Loan::new(View::of(&part?, purpose)?));
            }
        } else {
            loans.0.push(Loan::new(View::of(parts, purpose)?));
        }
        Ok(loans)
    }

    /// Borrows one more view, and gives its bytes for the worker.
    pub fn lend(&mut self, view: View) -> Buffer {
        let loan = Loan::new(view);
        let buffer = loan.buffer();
        self.0.push(loan);
        buffer
    }

    /// All the bytes, in order.
    #[inline]
    pub fn buffer(&self) -> Buffer {
        match self.0.as_slice() {
            [] => Buffer::default(),
            [only] => only.buffer(),
            parts => parts.iter().map(Loan::buffer).collect(),
        }
    }

    pub fn views(&self) -> impl Iterator<Item = &View> {
        self.0.iter().map(Loan::view)
    }

    pub fn len(&self) -> usize {
        self.views().map(|view| view.len).sum()
    }

    /// Whether the worker has dropped every buffer.
    pub fn are_back(&self) -> bool {
        let are_back = self.0.iter().flat_map(|loan| &loan.0).all(|it| Arc::strong_count(it) == 1);
        // The worker's last use of the bytes comes before the program's next.
        std::sync::atomic::fence(Acquire);
        are_back
    }

    #[inline]
    pub fn end(&mut self, py: Python<'_>) {
        self.0.drain(..).for_each(|loan| loan.end(py));
    }
}
