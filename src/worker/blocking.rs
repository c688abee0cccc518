//! Calls that drive the worker until one operation ends. Other completions wait their turn.

use std::time::Instant;

use selvedge_core::memory::Span;
use selvedge_core::{deadline_of, error};
use selvedge_transports::fork::Birth;

use crate::{Buffer, Completion, Envelope, Error, ErrorKind, Request, Selector, Status, Worker};

/// Ends an operation on borrowed memory if a fault in the library unwinds past it.
struct Loan<'a>(&'a mut Worker, Request);

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        self.0.cancel(self.1);
        drop(self.0.wait_for(self.1));
    }
}

impl Worker {
    /// Drives the worker until `request` ends, and takes its completion ahead of the others.
    ///
    /// ```
    /// # use selvedge::{Context, ErrorKind, Selector};
    /// # use std::time::{Duration, Instant};
    /// let mut worker = Context::new()?.worker()?;
    /// let request = worker.receive_vec(Selector::any(), 0);
    /// worker.set_deadline(request, Instant::now() + Duration::from_millis(5));
    /// assert_eq!(worker.wait_for(request).result.unwrap_err().kind(), ErrorKind::TimedOut);
    /// # Ok::<(), selvedge::Error>(())
    /// ```
    #[inline]
    pub fn wait_for(&mut self, request: Request) -> Completion {
        self.wait_until(None, |worker| !worker.network.protocol.is_pending(request));
        let finished = self.network.protocol.take_finished(request);
        finished.map_or_else(|| unknown(request, self.birth), Completion::new)
    }

    /// Sends borrowed bytes, and returns when [`send`](Self::send) would complete.
    ///
    /// The first send to a peer needs that peer's progress, to make the link, and so does one that
    /// has to ask for credit. A long message waits for its receive, and so does a short one once
    /// the peer's memory budget is spent: two peers must not both send such a message before they
    /// receive. Use [`Envelope::deadline`] to bound the wait.
    #[inline]
    pub fn send_blocking(&mut self, envelope: Envelope, bytes: &[u8]) -> Result<(), Error> {
        // SAFETY: the send only reads, and has ended before the borrow does.
        let request = self.send(envelope, unsafe { Buffer::borrowed(Span::of(bytes)) }, 0);
        self.see_out(request).map(drop)
    }

    /// Receives into a borrowed buffer. The message is the first [`Status::len`] bytes of it.
    ///
    /// Use [`Selector::deadline`] to bound the wait. For long messages on one host,
    /// [`receive`](Self::receive) is faster, since it lets the sender copy too.
    #[inline]
    pub fn receive_blocking(
        &mut self,
        selector: Selector,
        destination: &mut [u8],
    ) -> Result<Status, Error> {
        // SAFETY: the receive has ended before the borrow does, and no peer writes into it.
        let buffer =
            unsafe { Buffer::borrowed(Span::new(destination.as_mut_ptr(), destination.len())) };
        let request = self.receive(selector, buffer, 0);
        self.see_out(request)
    }

    /// Waits until [`probe`](Self::probe) finds a message, or the selector's deadline passes.
    pub fn probe_blocking(&mut self, selector: Selector) -> Result<Status, Error> {
        self.birth.check()?;
        let timeout =
            deadline_of(&selector).map(|when| when.saturating_duration_since(Instant::now()));
        let mut found = Ok(None);
        self.wait_until(timeout, |worker| {
            found = worker.network.protocol.probe(&selector);
            !matches!(found, Ok(None))
        });
        found?.ok_or_else(|| self.network.protocol.overdue_probe(&selector))
    }

    #[inline]
    pub(super) fn see_out(&mut self, request: Request) -> Result<Status, Error> {
        let loan = Loan(self, request);
        let completion = loan.0.wait_for(request);
        std::mem::forget(loan);
        completion.result
    }
}

#[cold]
fn unknown(request: Request, birth: Birth) -> Completion {
    let text = "that request's completion was taken already, or it is another worker's";
    let error = birth.check().err().unwrap_or_else(|| error::new(ErrorKind::InvalidInput, text));
    Completion::refused(Some(request), error, Buffer::default())
}
