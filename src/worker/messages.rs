//! Sends, receives and probes that do not wait.

use selvedge_core::Target;

use crate::{Buffer, Claim, Envelope, Error, Request, Selector, Status, Worker};

impl Worker {
    /// Copies a short message to the link at once, with no request and no completion.
    ///
    /// It takes up to [`MAX_TRY_SEND`](crate::MAX_TRY_SEND) bytes. It gives
    /// [`WouldBlock`](crate::ErrorKind::WouldBlock) while the link is still being made, is full or
    /// has no credit; [`wait`](Self::wait) returns when that may have changed. Between hosts,
    /// what the socket or the adapter does not take at once goes at a later progress.
    ///
    /// An accepted message needs no further progress on shared memory. It needs the sender's
    /// progress on TCP if the socket is full, on verbs if it is over 8 KiB and the send buffers run
    /// out, and on both if the envelope has `more` set.
    ///
    /// If unexpected messages from departed peers exceed the receiver's `SELVEDGE_MEMORY_BUDGET` by
    /// an eighth, new peers start with no credit. Their try-sends are refused until some of those
    /// messages have been received.
    #[inline(always)]
    pub fn try_send(&mut self, envelope: Envelope, bytes: &[u8]) -> Result<(), Error> {
        self.birth.check()?;
        self.network.protocol.try_send(envelope, bytes)
    }

    /// Starts a send of any length.
    ///
    /// A short message completes once the ring, the adapter or the kernel holds it, and may wait in
    /// a batch until the next progress. A long or synchronous one, or one past the receiver's
    /// budget, completes once a receive has it.
    ///
    /// A completed send reaches a live peer once this worker has been dropped, however long the
    /// receiver computes. A long message from a list of buffers, or to this worker itself, is
    /// always copied twice.
    #[inline(always)]
    pub fn send(&mut self, envelope: Envelope, buffer: impl Into<Buffer>, token: u64) -> Request {
        if self.birth.is_inherited() {
            return self.refuse(buffer.into(), token);
        }
        self.network.protocol.send(envelope, buffer.into(), token)
    }

    /// Starts a receive into the buffer's capacity.
    ///
    /// Receives match in the order in which they were posted. A message that does not fit fills
    /// the buffer and ends in [`Truncated`](crate::ErrorKind::Truncated).
    #[inline(always)]
    pub fn receive(
        &mut self,
        selector: Selector,
        buffer: impl Into<Buffer>,
        token: u64,
    ) -> Request {
        if self.birth.is_inherited() {
            return self.refuse(buffer.into(), token);
        }
        self.network.protocol.receive(selector, Target::Buffer(buffer.into()), token)
    }

    /// Starts a receive of unknown length. Its completion has a new vector with the whole message.
    #[doc(alias = "receive_alloc")]
    pub fn receive_vec(&mut self, selector: Selector, token: u64) -> Request {
        self.start(token, |network| network.protocol.receive(selector, Target::Allocate, token))
    }

    /// Makes progress once, and describes the message that a receive would get now.
    ///
    /// It fails if there is none, and the selector names a peer from which none can come.
    pub fn probe(&mut self, selector: Selector) -> Result<Option<Status>, Error> {
        self.birth.check()?;
        self.progress();
        self.network.protocol.probe(&selector)
    }

    /// Like [`probe`](Self::probe), and sets the message aside for [`Selector::claimed`].
    ///
    /// To discard a claimed message, receive it into an empty buffer.
    pub fn claim(&mut self, selector: Selector) -> Result<Option<Claim>, Error> {
        self.birth.check()?;
        self.progress();
        self.network.protocol.claim(&selector)
    }
}
