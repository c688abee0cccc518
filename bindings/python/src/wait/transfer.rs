//! Work that is an operation of the worker's, and what it gives to Python.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll};
use std::time::{Duration, Instant};

use pyo3::prelude::*;
use selvedge::{Buffer, Completion, ErrorKind, Handle, Operation, Status};

use super::Work;
use super::flight::Flight;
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
    flight: Flight,
    end: End,
    when_dropped: WhenDropped,
    host: Arc<Host>,
    /// Makes the result of a success, which is otherwise `None`.
    convert: Option<F>,
}

enum End {
    /// Nothing to tell: it has not ended yet, or it was over at once.
    Blank,
    Completed(Completion),
    Undone,
}

impl Transfer {
    /// One that goes on if it is dropped. `start` gets the loans' bytes, as [`Flight::start`] says.
    #[inline]
    pub fn new(
        host: &Arc<Host>,
        loans: Loans,
        start: impl FnOnce(&Handle, Buffer) -> Operation,
    ) -> Self {
        Self::unless_ended(host, loans, |handle, buffer| Err(start(handle, buffer)))
    }

    /// The same for one that borrows nothing, and has a deadline.
    pub fn bare(host: &Arc<Host>, operation: Operation, deadline: Option<Instant>) -> Self {
        Self::new(host, Loans::default(), |_, _| operation).until(deadline)
    }

    /// The same for one that may be over at once, with a completion or without.
    #[inline]
    pub fn unless_ended(
        host: &Arc<Host>,
        loans: Loans,
        start: impl FnOnce(&Handle, Buffer) -> Result<Option<Completion>, Operation>,
    ) -> Self {
        let (flight, ended) = Flight::start(loans, |buffer| start(&host.handle, buffer));
        let (end, when_dropped) =
            (ended.flatten().map_or(End::Blank, End::Completed), WhenDropped::GoesOn);
        Self { flight, end, when_dropped, host: host.clone(), convert: None }
    }

    #[inline]
    pub fn until(self, deadline: Option<Instant>) -> Self {
        if let (Some(operation), Some(when)) = (self.flight.operation(), deadline) {
            operation.set_deadline(when);
        }
        self
    }

    #[inline]
    pub fn when_dropped(mut self, when_dropped: WhenDropped) -> Self {
        self.when_dropped = when_dropped;
        self
    }

    #[inline]
    pub fn giving<F>(self, convert: F) -> Transfer<F>
    where
        F: FnOnce(Python<'_>, &Arc<Host>, Status, Buffer) -> Object,
    {
        let Self { flight, end, when_dropped, host, .. } = self;
        Transfer { flight, end, when_dropped, host, convert: Some(convert) }
    }
}

impl<F> Transfer<F> {
    /// Makes one that has ended raise `Cancelled`, and gives its buffer if it had succeeded.
    /// That may borrow the loans, which last until `finish`.
    pub fn disown(&mut self) -> Option<Buffer> {
        match std::mem::replace(&mut self.end, End::Undone) {
            End::Completed(Completion { result: Ok(_), buffer, .. }) => Some(buffer),
            _ => None,
        }
    }

    #[inline]
    fn try_end(&mut self, attempt: impl FnOnce(&mut Operation) -> Option<Completion>) -> bool {
        if let Some(completion) = self.flight.try_land(attempt) {
            self.end = End::Completed(completion);
        }
        self.flight.operation().is_none()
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
        self.try_end(|operation| {
            operation.cancel();
            operation.wait_timeout(Duration::MAX)
        });
    }

    fn abandon(&mut self) {
        if self.when_dropped == WhenDropped::IsUndone {
            self.flight.undo(&self.host.handle);
            self.end = End::Undone;
        } else {
            self.cancel();
        }
    }

    fn let_go(&mut self) {
        if self.when_dropped != WhenDropped::GoesOn {
            self.abandon();
        }
    }

    #[inline]
    fn finish(&mut self, py: Python<'_>) -> Object {
        let result = match (std::mem::replace(&mut self.end, End::Blank), self.convert.take()) {
            (End::Completed(Completion { result: Ok(status), buffer, .. }), Some(convert)) => {
                convert(py, &self.host, status, buffer)
            }
            (End::Completed(Completion { result: Err(cause), .. }), _) => {
                Err(self.host.exception(py, &cause))
            }
            (End::Undone, _) => Err(error::new(ErrorKind::Cancelled, "the receive was cancelled")),
            _ => Ok(py.None()),
        };
        self.flight.release(py);
        release_returned(py);
        result
    }
}
