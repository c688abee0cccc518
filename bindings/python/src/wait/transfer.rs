//! An operation of the worker's, with the memory that it has borrowed.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll};
use std::time::{Duration, Instant};

use pyo3::prelude::*;
use selvedge::{Buffer, Completion, ErrorKind, Operation, Status};

use super::Work;
use crate::host::Host;
use crate::memory::{Loans, release_returned};
use crate::{Object, error};

#[derive(Clone, Copy, PartialEq)]
pub enum WhenDropped {
    GoesOn,
    IsCancelled,
    /// A receive, which puts its message back.
    IsUndone,
}

type Nothing = fn(Python<'_>, &Arc<Host>, Status, Buffer) -> Object;

pub struct Transfer<F = Nothing> {
    /// `None` once it has ended.
    operation: Option<Operation>,
    /// `None` also if it was undone.
    completion: Option<Completion>,
    loans: Loans,
    when_dropped: WhenDropped,
    host: Arc<Host>,
    /// Makes the result of a success.
    convert: Option<F>,
}

impl Transfer {
    /// One that goes on if it is dropped, and whose result is `None`.
    #[inline]
    pub fn new(host: &Arc<Host>, operation: Operation, loans: Loans) -> Self {
        Self {
            operation: Some(operation),
            completion: None,
            loans,
            when_dropped: WhenDropped::GoesOn,
            host: host.clone(),
            convert: Some(|py, _, _, _| Ok(py.None())),
        }
    }

    /// The same for one that borrows nothing, and has a deadline.
    pub fn bare(host: &Arc<Host>, operation: Operation, deadline: Option<Instant>) -> Self {
        Self::new(host, operation, Loans::default()).until(deadline)
    }

    #[inline]
    pub fn until(self, deadline: Option<Instant>) -> Self {
        if let (Some(operation), Some(when)) = (&self.operation, deadline) {
            operation.set_deadline(when);
        }
        self
    }

    #[inline]
    pub fn when_dropped(self, when_dropped: WhenDropped) -> Self {
        Self { when_dropped, ..self }
    }

    #[inline]
    pub fn giving<F>(self, convert: F) -> Transfer<F>
    where
        F: FnOnce(Python<'_>, &Arc<Host>, Status, Buffer) -> Object,
    {
        let Self { operation, completion, loans, when_dropped, host, .. } = self;
        Transfer { operation, completion, loans, when_dropped, host, convert: Some(convert) }
    }
}

impl<F> Transfer<F> {
    #[inline]
    fn try_end(&mut self, attempt: impl FnOnce(&mut Operation) -> Option<Completion>) -> bool {
        if let Some(completion) = self.operation.as_mut().and_then(attempt) {
            (self.operation, self.completion) = (None, Some(completion));
        }
        self.operation.is_none()
    }
}

impl<F> Work for Transfer<F>
where
    F: FnOnce(Python<'_>, &Arc<Host>, Status, Buffer) -> Object + Send + 'static,
{
    #[inline]
    fn has_ended(&mut self) -> bool {
        self.try_end(|it| it.is_done().then(|| it.wait_timeout(Duration::MAX))?)
    }

    fn poll(&mut self, context: &mut task::Context<'_>) -> bool {
        self.try_end(|operation| match Pin::new(operation).poll(context) {
            Poll::Ready(completion) => Some(completion),
            Poll::Pending => None,
        })
    }

    #[inline]
    fn wait(&mut self, most: Duration) -> bool {
        self.try_end(|operation| operation.wait_timeout(most))
    }

    fn give_up(&self) -> Option<Instant> {
        None
    }

    fn cancel(&mut self) {
        if let Some(operation) = self.operation.take() {
            operation.cancel();
            self.completion = Some(operation.wait());
        }
    }

    fn abandon(&mut self) {
        if self.when_dropped != WhenDropped::IsUndone {
            return self.cancel();
        }
        if self.operation.take().is_some() {
            // The worker copies a message that it puts back, before the program may change it.
            while !self.loans.are_back() && !self.host.is_inherited() {
                std::thread::sleep(Duration::from_micros(20));
            }
        }
    }

    fn let_go(&mut self) {
        if self.when_dropped != WhenDropped::GoesOn {
            self.abandon();
        }
    }

    #[inline]
    fn finish(&mut self, py: Python<'_>) -> Object {
        let result = match (self.completion.take(), self.convert.take()) {
            (Some(Completion { result: Ok(status), buffer, .. }), Some(convert)) => {
                convert(py, &self.host, status, buffer)
            }
            (Some(Completion { result: Err(cause), .. }), _) => {
                Err(error::of(py, &self.host, &cause))
            }
            _ => Err(error::new(ErrorKind::Cancelled, "the receive was cancelled")),
        };
        self.loans.end(py);
        release_returned(py);
        result
    }
}
