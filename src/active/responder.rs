//! The part of a worker that a handler may use.

use std::fmt;

use selvedge_core::{NoReply, Target, caller_of};
use slab::Slab;

use super::Payload;
use crate::buffer::Protocol;
use crate::{Active, ActiveMessage, Buffer, Caller, Claim, Completion, Envelope, Error, ErrorKind};

type Sequel = Box<dyn FnOnce(&mut Responder<'_>, Completion) + Send>;
/// What follows each unfinished receive, by its token, and the call that it is part of.
pub(super) type Sequels = Slab<(Sequel, Option<Caller>)>;

/// What a handler can do with its worker: send, reply, and take its message's payload.
///
/// Its sends take any length, never wait and have no completion. What the link cannot take yet is
/// queued, in order, and while much is queued for a peer, that peer's further handlers wait. A send
/// fails for bad input, for want of memory, for a peer that has gone, and, unless it is a reply, once
/// 256 MiB are queued for its peer. A later failure shows as the peer's [`Event`](crate::Event).
///
/// Each queued send counts as 1 KiB plus the memory that only it keeps alive. The worker defers the
/// handlers for a peer's messages in three cases.
///
/// First, the peer's load has reached `SELVEDGE_MEMORY_BUDGET`. The load is the sum of the replies
/// that the peer has not taken, the payloads that are being received for handlers, and the calls
/// that have no reply yet. Such a call counts as much as recent replies did.
///
/// Second, the peer's replies and payloads have reached 256 KiB, while those of all peers together
/// have reached twice the budget.
///
/// Third, the handlers' sends that the peer has not taken have reached 192 MiB. These stop counting
/// if the peer makes progress but takes none of them for a second.
///
/// A reply may depend on a later call, or may never come. So if the caller is making progress, its
/// unanswered calls stop counting after 50 ms, and the worker then accepts twice as many. The first
/// allowance is 128 calls.
pub struct Responder<'a> {
    pub(super) protocol: &'a mut Protocol,
    pub(super) sequels: &'a mut Sequels,
}

impl Responder<'_> {
    /// Sends a tagged message.
    #[inline]
    pub fn send<'p>(
        &mut self,
        envelope: Envelope,
        payload: impl Into<Payload<'p>>,
    ) -> Result<(), Error> {
        payload.into().send(
            self.protocol,
            |protocol, bytes| protocol.put_now(&envelope, bytes),
            |protocol, buffer| protocol.post(envelope, buffer),
        )
    }

    /// Sends an active message.
    #[inline]
    pub fn send_active<'p>(
        &mut self,
        active: Active<'_>,
        payload: impl Into<Payload<'p>>,
    ) -> Result<(), Error> {
        payload.into().send(
            self.protocol,
            |protocol, bytes| protocol.put_active_now(&active, bytes),
            |protocol, buffer| protocol.post_active(active, buffer),
        )
    }

    /// Answers a call. A second reply, or one to a call that was given up, is discarded. If there
    /// is no memory to copy the reply into, the call fails too.
    #[inline]
    pub fn reply<'p>(
        &mut self,
        caller: Caller,
        payload: impl Into<Payload<'p>>,
    ) -> Result<(), Error> {
        let sent = payload.into().send(
            self.protocol,
            |protocol, bytes| protocol.put_reply_now(caller, bytes),
            |protocol, buffer| protocol.post_reply(caller, buffer),
        );
        if sent.as_ref().is_err_and(|error| error.kind() == ErrorKind::OutOfMemory) {
            self.protocol.fail_call(caller, NoReply::OutOfMemory);
        }
        sent
    }

    /// Receives the payload, long or short, into the buffer's capacity.
    ///
    /// `then` runs exactly once, where handlers run, even if the peer fails or the worker is
    /// dropped. Later messages' handlers may run before it.
    pub fn receive(
        &mut self,
        message: &ActiveMessage<'_>,
        buffer: impl Into<Buffer>,
        then: impl FnOnce(&mut Responder<'_>, Completion) + Send + 'static,
    ) {
        self.start(message, Target::Buffer(buffer.into()), Box::new(then));
    }

    /// Like [`receive`](Self::receive), into a new vector.
    #[doc(alias = "receive_alloc")]
    pub fn receive_vec(
        &mut self,
        message: &ActiveMessage<'_>,
        then: impl FnOnce(&mut Responder<'_>, Completion) + Send + 'static,
    ) {
        self.start(message, Target::Allocate, Box::new(then));
    }

    fn start(&mut self, message: &ActiveMessage<'_>, target: Target<Buffer>, then: Sequel) {
        let (claim, token) = (self.claim(message), self.sequels.insert((then, caller_of(message))));
        self.protocol.receive_payload(super::PAYLOADS, claim, target, token as u64);
    }

    /// Sets the payload aside, to be received later with
    /// [`Selector::claimed`](crate::Selector::claimed), on the worker or through a handle.
    ///
    /// A long payload's sender waits until then. It fails if the payload is taken already. If the
    /// handler then panics, the claim is given up.
    pub fn claim(&mut self, message: &ActiveMessage<'_>) -> Result<Claim, Error> {
        self.protocol.claim_payload(message)
    }
}

impl fmt::Debug for Responder<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Responder").finish_non_exhaustive()
    }
}
