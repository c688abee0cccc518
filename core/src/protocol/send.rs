//! Accepts sends, and starts each as an eager message or a rendezvous.

use std::mem::ManuallyDrop;
use std::time::Instant;

use super::Protocol;
use crate::body::{Body, Gather};
use crate::envelope::{ACTIVE_CHANNEL, Level};
use crate::frame::{Header, kind};
use crate::link::{Link, Put};
use crate::memory::{Memory, Span};
use crate::peer::PeerState;
use crate::port::{Class, Lack};
use crate::request::{Queue, SendState, Slot, State};
use crate::{
    Envelope, Error, ErrorKind, MAX_CHANNEL, MAX_TRY_SEND, Peer, Request, Status, cold, error,
};

/// How often a send that lacks credit reads its link, where a grant may be waiting.
const READS_FOR_CREDIT: u32 = 4;

impl<L: Link> PeerState<L> {
    /// Puts an eager message on the link, if there is credit and room.
    #[inline(always)]
    pub(super) fn put_eager(
        &mut self,
        kind: u8,
        status: &Status,
        body: impl Body,
        batch: bool,
    ) -> Put {
        if !self.credit.spend(status.len) {
            return Put::Full;
        }
        let counted = (Class::of_channel(status.channel), status.len);
        let put = self.port.put_message(Header::of_message(kind, status), body, counted, batch);
        if put == Put::Full {
            cold();
            self.credit.refund(status.len);
        }
        put
    }

    /// The same for a long one, which the link may read until it has no more use for it.
    ///
    /// # Safety
    /// As for [`Link::lend`].
    unsafe fn lend_eager(&mut self, kind: u8, status: &Status, body: Span, send: Request) -> Put {
        if !self.credit.spend(status.len) {
            return Put::Full;
        }
        let (header, class) = (Header::of_message(kind, status), Class::of_channel(status.channel));
        // SAFETY: the caller keeps `body` valid for the length of the loan.
        let put = unsafe { self.port.lend_message(header, body, class, send) };
        if put == Put::Full {
            self.credit.refund(status.len);
        }
        put
    }

    /// Sends an eager message that counts as done at once, if nothing stands in its way.
    #[inline]
    pub(super) fn put_whole(&mut self, status: &Status, bytes: &[u8], batch: bool) -> bool {
        self.port.is_clear()
            && self.port.is_eager(bytes.len(), Some(Span::of(bytes)))
            && self.port.frame_room(bytes.len()) == bytes.len()
            && self.put_eager(kind::EAGER, status, bytes, batch) != Put::Full
    }

    fn ask_for_credit(&mut self) {
        self.port.stall(Lack::Eager);
        self.credit.ask(|request| self.port.put_frame(request, &[]));
    }
}

pub(super) fn check_channel(channel: u16) -> Result<(), Error> {
    if channel <= MAX_CHANNEL {
        return Ok(());
    }
    let text = format!("channel {channel} is the library's own; use 0 to {MAX_CHANNEL}");
    Err(error::new(ErrorKind::InvalidInput, text))
}

impl<L: Link, M: Memory> Protocol<L, M> {
    #[inline(always)]
    fn try_eager(&mut self, envelope: &Envelope, bytes: &[u8]) -> bool {
        let is_plain = envelope.level == Level::Sent && envelope.channel <= MAX_CHANNEL;
        let Some(state) = self.peers.get_mut(envelope.peer) else { return false };
        let status = envelope.status(bytes.len());
        (state.port.is_clear() && is_plain && bytes.len() <= MAX_TRY_SEND)
            && state.put_eager(kind::EAGER, &status, bytes, envelope.more) != Put::Full
    }

    /// The slow paths take single values, so that an envelope never has to be in memory.
    #[inline(always)]
    pub fn try_send(&mut self, envelope: Envelope, bytes: &[u8]) -> Result<(), Error> {
        let Envelope { peer, channel, level, .. } = envelope;
        let mut has_cleared = false;
        while !self.try_eager(&envelope, bytes) {
            if std::mem::replace(&mut has_cleared, true) {
                return Err(self.refuse_try(peer.slot(), bytes.len()));
            }
            self.clear_for_try_send(peer, channel, level, bytes.len())?;
        }
        Ok(())
    }

    #[cold]
    fn clear_for_try_send(
        &mut self,
        peer: Peer,
        channel: u16,
        level: Level,
        len: usize,
    ) -> Result<(), Error> {
        check_channel(channel).map_err(|error| self.count_failure(peer, error))?;
        if level != Level::Sent {
            let text = "a try-send cannot be synchronous or acknowledged; use another kind of send";
            return Err(self.count_failure(peer, error::new(ErrorKind::InvalidInput, text)));
        }
        self.look_for_credit(peer, len);
        self.clear_for_try(peer, len)
    }

    /// Checks a try of any kind, and sends what is queued ahead of it.
    #[cold]
    pub(super) fn clear_for_try(&mut self, peer: Peer, len: usize) -> Result<(), Error> {
        if len > MAX_TRY_SEND {
            let text = format!(
                "a try-send takes at most {MAX_TRY_SEND} bytes; use another kind of send for this \
                 message of {len}"
            );
            return Err(self.count_failure(peer, error::new(ErrorKind::InvalidInput, text)));
        }
        let slot = self.admit(peer).map_err(|error| self.count_failure(peer, error))?;
        self.transmit(slot);
        Ok(())
    }

    #[cold]
    fn refuse_try(&mut self, slot: u32, len: usize) -> Error {
        let state = &mut self.peers[slot];
        let is_starved = !state.credit.covers(len);
        if is_starved {
            state.ask_for_credit();
        }
        state.awaits_room |= !(is_starved && state.credit.is_awaited());
        error::plain(ErrorKind::WouldBlock)
    }

    /// Reads the link if a short send lacks credit, since a grant may be waiting there.
    fn look_for_credit(&mut self, peer: Peer, len: usize) {
        let (Some(state), slot) = (self.peers.get(peer), peer.slot()) else { return };
        if len <= state.port.limits().longest_frame() && !state.credit.covers(len) {
            let mut reads = READS_FOR_CREDIT;
            // A parked link would not report the frames that this reads.
            self.peers.schedule(slot);
            while !self.peers[slot].credit.covers(len) && reads > 0 && self.drain(slot) {
                reads -= 1;
            }
        }
    }

    /// Checks that a peer can be sent to, and starts its link if it has none.
    pub(super) fn admit(&mut self, peer: Peer) -> Result<u32, Error> {
        let state = self.peers.require(peer)?;
        if state.lifecycle.is_closing() {
            return Err(state.refusal());
        }
        self.want_link(peer.slot());
        self.peers.schedule(peer.slot());
        Ok(peer.slot())
    }

    #[inline(always)]
    pub fn send(&mut self, envelope: Envelope, memory: M, token: u64) -> Request {
        self.send_on(Queue::PROGRAM, envelope, memory, token)
    }

    /// A send that completes on `queue`. Any queue but the program's may use the library's channels.
    #[inline(always)]
    pub fn send_on(&mut self, queue: Queue, envelope: Envelope, memory: M, token: u64) -> Request {
        // If the put panics, the buffer leaks. Dropping it there would keep it out of registers.
        let memory = ManuallyDrop::new(memory);
        let (mut put, mut status) = (Put::Full, envelope.status(0));
        let may_use_channel = envelope.channel <= MAX_CHANNEL || queue != Queue::PROGRAM;
        // The message leaves first, and its record is written while it is on its way.
        if memory.parts() == 1
            && let Some(state) = self.peers.get_mut(envelope.peer)
        {
            // SAFETY: this call owns the memory, which nothing changes during the put.
            let bytes = unsafe { memory.source(0).as_slice() };
            status.len = bytes.len();
            if state.port.is_clear()
                && may_use_channel
                && envelope.level <= state.level_when_sent
                && bytes.len() <= state.port.copied_max()
            {
                put = state.put_eager(kind::EAGER, &status, bytes, true);
            }
        }
        let memory = ManuallyDrop::into_inner(memory);
        if put == Put::Sent {
            return self.requests.start_done(queue, token, memory, &status);
        }
        let send = self.requests.start_with(queue, token, memory, &status);
        self.after_put(send, put, envelope.deadline, |protocol| {
            protocol.queue_tagged(send, envelope.level, may_use_channel);
        })
    }

    /// Goes on with a send that has been offered to its link. If that refused it, `queue` is run.
    #[inline(always)]
    pub(super) fn after_put(
        &mut self,
        send: Slot,
        put: Put,
        deadline: Option<Instant>,
        queue: impl FnOnce(&mut Self),
    ) -> Request {
        let request = self.requests[send].request();
        match put {
            Put::Sent => {
                self.requests.succeed(send);
                return request;
            }
            Put::Held => self.await_link(send, SendState::Batched),
            Put::Full => queue(self),
        }
        self.set_deadline_if_any(request, deadline);
        request
    }

    /// Has the send whose message was the last to be put wait in `state`.
    #[inline]
    fn await_link(&mut self, send: Slot, state: SendState) {
        let PeerState { receipts, port, .. } = &mut self.peers[self.requests[send].peer.slot()];
        receipts.push(&mut self.requests, send, State::Send(state), port.counters.messages_sent);
    }

    #[inline(never)]
    pub(super) fn queue_tagged(&mut self, send: Slot, level: Level, may_use_channel: bool) {
        let record = &self.requests[send];
        if let (Err(error), false) = (check_channel(record.channel), may_use_channel) {
            return self.requests.fail(send, error);
        }
        self.look_for_credit(record.peer, record.memory.source_len());
        self.queue_send(send, level, &[]);
    }

    /// Puts a send in its peer's backlog, with its header if it is an active message.
    pub(super) fn queue_send(&mut self, send: Slot, level: Level, header: &[u8]) {
        let record = &mut self.requests[send];
        (record.len, record.level) = (record.memory.source_len(), level);
        record.state = State::Send(SendState::Queued);
        let peer = record.peer;
        match self.admit(peer) {
            Ok(slot) => {
                let PeerState { backlog, active_credit, .. } = &mut self.peers[slot];
                backlog.push_send(&mut self.requests, send, header, active_credit.is_deferred());
                self.transmit(slot);
            }
            Err(error) => self.requests.fail(send, error),
        }
    }

    /// Starts the send that was at the head of a backlog. False if it has to wait.
    pub(super) fn launch_send(&mut self, slot: u32, send: Slot) -> bool {
        let side = self.requests[send].side;
        let has_started = match self.requests[send].channel {
            ACTIVE_CHANNEL => self.launch_active(slot, send),
            _ => self.launch_tagged(slot, send),
        };
        if has_started {
            self.peers[slot].backlog.drop_header(side);
        }
        has_started
    }

    fn launch_tagged(&mut self, slot: u32, send: Slot) -> bool {
        let (state, record) = (&mut self.peers[slot], &self.requests[send]);
        let (len, needs_receipt) = (record.len, record.level > state.level_when_sent);
        let is_short = state.port.is_eager(len, record.whole()) && record.level != Level::Received;
        if is_short && state.credit.covers(len) {
            let kind = if needs_receipt { kind::EAGER_ACKED } else { kind::EAGER };
            let put = match record.whole().filter(|_| state.port.lends(len)) {
                // SAFETY: the send owns the bytes, and the receipts take them back before it ends.
                Some(bytes) => unsafe {
                    state.lend_eager(kind, &record.status(), bytes, record.request())
                },
                None => state.put_eager(
                    kind,
                    &record.status(),
                    Gather { memory: &record.memory, len },
                    true,
                ),
            };
            return self.after_launch(send, put, needs_receipt);
        }
        // A rendezvous would wait for a receive, which a program need not post while there is budget.
        if is_short && !state.credit.is_denied() {
            state.ask_for_credit();
            return false;
        }
        let has_started = state.sender.start(&mut state.port, &mut self.requests, send, &[]);
        state.port.counters.sent_without_credit += u64::from(is_short && has_started);
        has_started
    }

    /// Goes on with a queued eager send that has been offered to its link. False if that refused it.
    pub(super) fn after_launch(&mut self, send: Slot, put: Put, needs_receipt: bool) -> bool {
        match put {
            Put::Full => return false,
            _ if needs_receipt => self.await_link(send, SendState::Unacknowledged),
            Put::Held => self.await_link(send, SendState::Batched),
            Put::Sent => self.requests.succeed(send),
        }
        true
    }

    /// Completes a rendezvous send whose FIN has come.
    pub(super) fn finish_rendezvous(&mut self, slot: u32, send: Slot, is_declined: bool) {
        let (record, name) = (&self.requests[send], self.peers[slot].lifecycle.name());
        let result = match record.channel {
            _ if !is_declined => Ok(()),
            ACTIVE_CHANNEL => {
                let id = record.tag;
                let text = format!(
                    "{name} did not take this payload: its handler {id} left it or is not set, or it is closing"
                );
                Err(error::about(record.peer, ErrorKind::Declined, text))
            }
            _ => {
                let text = format!("{name} closed the link without receiving this message");
                Err(error::about(record.peer, ErrorKind::PeerClosed, text))
            }
        };
        self.requests.finish(send, result);
        self.finish_flushes(slot);
    }
}
