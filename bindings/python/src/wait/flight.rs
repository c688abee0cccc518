//! An operation of the worker's, and the memory that it has borrowed.
//!
//! The worker has only the memory's address. So the loans stay here until the operation has ended,
//! even if nothing waits for it any more.

use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{self, Wake, Waker};

use pyo3::prelude::*;
use selvedge::{Buffer, Completion, Handle, Operation, Selector};

use crate::host::lock;
use crate::memory::Loans;

pub struct Flight {
    /// `None` once the worker has let go of the memory.
    operation: Option<Operation>,
    loans: Loans,
}

impl Flight {
    /// `start` must give the buffer to its operation and to nothing else, and have it written only
    /// if the views are for that. It gives `Ok` if that has ended already.
    #[inline]
    pub fn start<T>(
        loans: Loans,
        start: impl FnOnce(Buffer) -> Result<T, Operation>,
    ) -> (Self, Option<T>) {
        // SAFETY: the loans last until the operation has ended.
        match start(unsafe { loans.buffer() }) {
            Ok(ended) => (Self { operation: None, loans }, Some(ended)),
            Err(operation) => (Self { operation: Some(operation), loans }, None),
        }
    }

    #[inline]
    pub fn operation(&self) -> Option<&Operation> {
        self.operation.as_ref()
    }

    /// Gives the completion, if the attempt gets it.
    #[inline]
    pub fn try_land(
        &mut self,
        attempt: impl FnOnce(&mut Operation) -> Option<Completion>,
    ) -> Option<Completion> {
        attempt(self.operation.as_mut()?).inspect(|_| self.operation = None)
    }

    /// Ends a receive, and puts back any message that it has got.
    pub fn undo(&mut self, handle: &Handle) {
        let Some(receive) = &self.operation else { return };
        receive.cancel();
        // The worker takes commands in order, so any answer shows that it has taken those before.
        let catch_up = || drop(handle.probe(Selector::any()).wait());
        while !receive.is_done() {
            catch_up();
        }
        self.operation = None;
        // Putting a message back copies it out of the buffer.
        if self.loans.len() > 0 {
            catch_up();
        }
    }

    #[inline]
    pub fn release(&mut self, py: Python<'_>) {
        if self.operation.is_none() {
            self.loans.end(py);
        }
    }
}

impl Drop for Flight {
    #[inline]
    fn drop(&mut self) {
        if let Some(operation) = self.operation.take().filter(|_| !self.loans.views().is_empty()) {
            Orphan::adopt(operation, std::mem::take(&mut self.loans));
        }
    }
}

/// The waker of an operation that goes on unwatched. The two keep each other until it ends.
struct Orphan(Mutex<Option<(Operation, Loans)>>);

impl Orphan {
    #[cold]
    fn adopt(mut operation: Operation, loans: Loans) {
        let orphan = Arc::new(Self(Mutex::new(None)));
        let waker = Waker::from(orphan.clone());
        if Pin::new(&mut operation).poll(&mut task::Context::from_waker(&waker)).is_pending() {
            *lock(&orphan.0) = Some((operation, loans));
            // It may have ended since the poll.
            waker.wake();
        }
    }
}

impl Wake for Orphan {
    fn wake(self: Arc<Self>) {
        let ended = lock(&self.0).take_if(|(operation, _)| operation.is_done());
        drop(ended);
    }
}
