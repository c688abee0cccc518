//! Active messages, and calls.

use crate::{Active, ActiveMessage, Buffer, Caller, Error, Payload, Request, Responder, Worker};

impl Worker {
    /// Has `handler` run for each active message sent to `id`, in place of any earlier handler.
    ///
    /// Handlers run inside whatever drives the worker, blocking calls included, in the order in
    /// which each peer sent. They should not block. A long payload that the handler neither
    /// receives nor claims is declined. A message with no handler, or whose handler panics, is
    /// dropped, counted and logged, and harms nothing else.
    ///
    /// ```
    /// use selvedge::{Active, Context};
    ///
    /// let mut worker = Context::new()?.worker()?;
    /// worker.set_handler(7, |responder, message| {
    ///     if let (Some(caller), Some(name)) = (message.promise_reply(), message.payload()) {
    ///         _ = responder.reply(caller, [message.header(), name].concat());
    ///     }
    /// });
    ///
    /// let myself = worker.peer(&worker.address().clone());
    /// let call = worker.call(Active::new(myself, 7).header(b"hello, "), b"world".to_vec(), 0);
    /// assert_eq!(worker.wait_for(call).buffer.into_vec(), b"hello, world");
    /// # Ok::<(), selvedge::Error>(())
    /// ```
    pub fn set_handler(
        &mut self,
        id: u16,
        handler: impl FnMut(&mut Responder<'_>, &ActiveMessage<'_>) + Send + 'static,
    ) {
        self.guests.handlers.set(id, Some(Box::new(handler)));
    }

    /// Drops the handler for `id`, if there is one.
    pub fn remove_handler(&mut self, id: u16) {
        self.guests.handlers.set(id, None);
    }

    /// As [`try_send`](Self::try_send). The limit is on the header and the payload together.
    #[inline(always)]
    pub fn try_send_active(&mut self, active: Active<'_>, payload: &[u8]) -> Result<(), Error> {
        self.birth.check()?;
        self.network.protocol.try_send_active(active, payload)
    }

    /// Starts an active message with a payload of any length.
    ///
    /// A short one completes as a short [`send`](Self::send) does, whatever its handler makes of
    /// it. A long one completes once the payload has been received, or fails with
    /// [`Declined`](crate::ErrorKind::Declined). A [`flush`](Self::flush) ends after the handlers
    /// of earlier messages have run.
    #[inline(always)]
    pub fn send_active(
        &mut self,
        active: Active<'_>,
        payload: impl Into<Buffer>,
        token: u64,
    ) -> Request {
        if self.birth.is_inherited() {
            return self.refuse(payload.into(), token);
        }
        self.network.protocol.send_active(active, payload.into(), token)
    }

    /// Sends an active message, and completes with its handler's reply.
    ///
    /// On success the completion's buffer is the reply, in a new vector, and the payload has been
    /// dropped. On failure it is the payload. [`Declined`](crate::ErrorKind::Declined) means that
    /// there was no handler, or that it panicked or gave no reply. A call can be cancelled or
    /// given a deadline; the handler is not told, and its reply is discarded.
    pub fn call(&mut self, active: Active<'_>, payload: impl Into<Buffer>, token: u64) -> Request {
        if self.birth.is_inherited() {
            return self.refuse(payload.into(), token);
        }
        self.network.protocol.call(active, payload.into(), token)
    }

    /// Answers a call after its handler has returned. See [`Responder::reply`].
    pub fn reply<'p>(
        &mut self,
        caller: Caller,
        payload: impl Into<Payload<'p>>,
    ) -> Result<(), Error> {
        self.birth.check()?;
        self.guests.handlers.responder(&mut self.network.protocol).reply(caller, payload)
    }

    /// Ends a call that was promised a reply, with [`Declined`](crate::ErrorKind::Declined).
    pub fn decline(&mut self, caller: Caller) {
        if !self.birth.is_inherited() {
            self.network.protocol.fail_call(caller, selvedge_core::NoReply::Silent);
        }
    }
}
