//! Accepts sends, and starts each as an eager message or an offer.

use std::mem::ManuallyDrop;
use std::time::Instant;

use super::Protocol;
use super::ops::{Op, Shape, Stage, Transfer};
use super::peers::PeerState;
use crate::credit::{MAX_OFFERS, MAX_TRY_SEND, cost};
use crate::envelope::{ACTIVE_CHANNEL, Level};
use crate::frame::{Header, encode_words, flag, kind};
use crate::link::{Link, Place, Put};
use crate::list::Chained;
use crate::memory::{Body, Gather, Joined, Memory, Span};
use crate::{Envelope, Error, ErrorKind, MAX_CHANNEL, Peer, Request, Status, error};

/// How often a send that lacks credit reads its link, where a grant may be waiting.
const READS_FOR_CREDIT: u32 = 4;

#[derive(Clone, Copy)]
pub(super) enum Mode {
    Try,
    NonBlocking,
}

impl<L: Link> PeerState<L> {
    /// Puts an eager message on the link, if there is credit and room.
    #[inline(always)]
    pub(super) fn put_eager(&mut self, status: &Status, body: impl Body, batch: bool) -> Put {
        self.put_eager_as(kind::EAGER, status, body, batch)
    }

    #[inline(always)]
    fn put_eager_as(&mut self, kind: u8, status: &Status, body: impl Body, batch: bool) -> Put {
        let (Some(left), Some(link)) =
            (self.out.credit.checked_sub(cost(status.len)), &mut self.link)
        else {
            return Put::Full;
        };
        let put = link.put(Header::of_message(kind, status), body, batch);
        if put != Put::Full {
            self.out.credit = left;
            self.count_sent(status.len, put);
        }
        put
    }

    /// The longest body, up to `most`, of a frame that counts as done once the link takes it.
    #[inline]
    pub(super) fn frame_room(&mut self, most: usize) -> usize {
        match &mut self.link {
            Some(link) if most > MAX_TRY_SEND => link.frame_room(most).max(MAX_TRY_SEND),
            _ => most,
        }
    }

    /// Whether an eager message of this length could count as done once the link takes it.
    #[inline]
    pub(super) fn takes_whole(&mut self, len: usize) -> bool {
        self.clear && len <= self.limits.eager_max && self.frame_room(len) == len
    }

    #[inline(always)]
    pub(super) fn count_sent(&mut self, len: usize, put: Put) {
        self.counters.messages_sent += 1;
        self.counters.bytes_sent = self.counters.bytes_sent.wrapping_add(len as u64);
        if put == Put::Held {
            self.held = true;
        }
    }
}

/// Puts a send's offer on the link, and says whether it tells the receiver where the payload is.
fn put_offer<M>(link: &mut impl Link, send: &Op<M>) -> (Put, bool) {
    let (id, len) = (send.request.0, send.status.len as u64);
    let label = &send.header[..];
    let header = match send.status.channel {
        ACTIVE_CHANNEL => Header::of_active(kind::ACTIVE_OFFER, &send.status, label.len()),
        _ => Header::of_message(kind::OFFER, &send.status),
    };
    let whole = Some(send.span).filter(|_| send.shape == Shape::Single);
    if link.remote().is_some() && !link.has_room() {
        // Exposing may register the buffer, which is too costly to do for nothing.
        return (Put::Full, false);
    }
    if let Some(place) = link.remote().and_then(|remote| remote.expose(id, whole?)) {
        let body = [id, len, place.address, place.key.into()].map(u64::to_le_bytes);
        let put =
            link.put(header.with_flags(flag::REMOTE), Joined(label, body.as_flattened()), true);
        if let Some(remote) = link.remote().filter(|_| put == Put::Full) {
            remote.conceal(id);
        }
        return (put, true);
    }
    let source = link.direct().and_then(|direct| direct.expose(whole?));
    let (flags, place) = Place::encode(source);
    let body = encode_words([id, len, place]);
    (link.put(header.with_flags(flags), Joined(label, &body[..]), true), source.is_some())
}

pub(super) fn check_channel(channel: u16) -> Result<(), Error> {
    if channel <= MAX_CHANNEL {
        return Ok(());
    }
    let text = format!("channel {channel} is the library's own; use 0 to {MAX_CHANNEL}");
    Err(error::new(ErrorKind::InvalidInput, text))
}

impl<L: Link, M: Memory> Protocol<L, M> {
    /// Puts an eager message on the link if nothing stands in its way.
    #[inline(always)]
    pub(super) fn send_if_clear(&mut self, envelope: &Envelope, bytes: &[u8], mode: Mode) -> Put {
        let Some(state) = self.peers.get_mut(envelope.peer) else { return Put::Full };
        let (longest, batch, level) = match mode {
            Mode::Try => (MAX_TRY_SEND, envelope.more, Level::Sent),
            Mode::NonBlocking => (state.limits.eager_max, true, state.level_when_sent),
        };
        let plain = envelope.level <= level && envelope.channel <= MAX_CHANNEL;
        if !(state.clear && plain && bytes.len() <= longest) {
            return Put::Full;
        }
        state.put_eager(&envelope.status(bytes.len()), bytes, batch)
    }

    /// The slow paths take single values, so that an envelope never has to be in memory.
    #[inline(always)]
    pub fn try_send(&mut self, envelope: Envelope, bytes: &[u8]) -> Result<(), Error> {
        let Envelope { peer, channel, level, .. } = envelope;
        let mut cleared = false;
        while self.send_if_clear(&envelope, bytes, Mode::Try) == Put::Full {
            if std::mem::replace(&mut cleared, true) {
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
        check_channel(channel)?;
        self.look_for_credit(peer, len);
        self.clear_for_try(peer, level, len)
    }

    #[cold]
    pub(super) fn clear_for_try(
        &mut self,
        peer: Peer,
        level: Level,
        len: usize,
    ) -> Result<(), Error> {
        if level != Level::Sent || len > MAX_TRY_SEND {
            let text = format!(
                "a try-send takes at most {MAX_TRY_SEND} bytes and cannot be synchronous or \
                 acknowledged; use another kind of send for this message of {len}"
            );
            return Err(error::new(ErrorKind::InvalidInput, text));
        }
        let slot = self.admit(peer)?;
        self.transmit(slot);
        Ok(())
    }

    #[cold]
    fn refuse_try(&mut self, slot: u32, len: usize) -> Error {
        let state = &mut self.peers[slot];
        let starved = state.out.credit < cost(len);
        if starved {
            state.ask_for_credit();
        }
        state.out.refused |= !(starved && state.out.awaits_credit());
        error::plain(ErrorKind::WouldBlock)
    }

    /// Reads the link if a short send lacks credit, since a grant may be waiting there.
    fn look_for_credit(&mut self, peer: Peer, len: usize) {
        let (Some(state), slot) = (self.peers.get(peer), peer.slot()) else { return };
        if len <= state.limits.longest_frame() && state.out.credit < cost(len) {
            let mut reads = READS_FOR_CREDIT;
            // A parked link would not report the frames that this reads.
            self.stir(slot);
            while self.peers[slot].out.credit < cost(len) && reads > 0 && self.drain(slot) {
                reads -= 1;
            }
        }
    }

    /// Checks that a peer can be sent to, and starts its link if it has none.
    pub(super) fn admit(&mut self, peer: Peer) -> Result<u32, Error> {
        let slot = self.peers.require(peer)?.peer.slot();
        if self.peers[slot].closing.begun {
            return Err(self.peers[slot].refusal());
        }
        self.want_link(slot);
        self.stir(slot);
        Ok(slot)
    }

    #[inline(always)]
    pub fn send(&mut self, envelope: Envelope, memory: M, token: u64) -> Request {
        // If the put panics, the buffer leaks. Dropping it there would keep it out of registers.
        let memory = ManuallyDrop::new(memory);
        let (mut put, mut status) = (Put::Full, envelope.status(0));
        // The message leaves first, and the books are kept while it is on its way.
        if memory.parts() == 1 {
            // SAFETY: this call owns the memory, which nothing changes during the put.
            let bytes = unsafe { memory.source(0).as_slice() };
            (put, status.len) =
                (self.send_if_clear(&envelope, bytes, Mode::NonBlocking), bytes.len());
        }
        self.book_send((put, status), envelope.deadline, memory, token, |protocol, send| {
            protocol.queue_send(send, envelope.level);
        })
    }

    /// Keeps the books for a send. If its link did not take it, `queue` gets its slot.
    #[inline(always)]
    pub(super) fn book_send(
        &mut self,
        (put, status): (Put, Status),
        deadline: Option<Instant>,
        memory: ManuallyDrop<M>,
        token: u64,
        queue: impl FnOnce(&mut Self, u32),
    ) -> Request {
        let express = match put {
            Put::Sent => Some((self.finished.tail(&mut self.ops), 0)),
            Put::Held if deadline.is_none() => {
                let order = self.peers[status.peer.slot()].counters.messages_sent - 1;
                self.batch.tail(status.peer).map(|queue| (queue, order))
            }
            _ => None,
        };
        if let Some((queue, arrival)) = express {
            return self.express.book(queue, (token, memory), status, arrival);
        }
        let (slot, op) = self.ops.start(token, ManuallyDrop::into_inner(memory));
        let request = op.request;
        op.status = status;
        match put {
            Put::Full => queue(self, slot),
            _ => self.after_eager(slot, status.peer.slot(), put),
        }
        self.watch(request, deadline);
        request
    }

    #[inline(never)]
    pub(super) fn after_eager(&mut self, op: u32, slot: u32, put: Put) {
        if put == Put::Sent {
            return self.ops.succeed(op);
        }
        self.table_batch_of(slot);
        let (state, send) = (&mut self.peers[slot], &mut self.ops[op]);
        (send.stage, send.order) = (Stage::Batched, state.counters.messages_sent - 1);
        self.ops.slots.push_back(&mut state.out.batched, op);
    }

    #[inline(never)]
    pub(super) fn queue_send(&mut self, send: u32, level: Level) {
        self.prepare_send(send, level);
        let Status { peer, channel, len, .. } = self.ops[send].status;
        if let Err(error) = check_channel(channel) {
            return self.ops.fail(send, error);
        }
        self.look_for_credit(peer, len);
        self.enqueue(send);
    }

    pub(super) fn prepare_send(&mut self, send: u32, level: Level) {
        let op = &mut self.ops[send];
        let parts = op.memory.parts();
        let len = (0..parts).fold(0_usize, |sum, i| sum.saturating_add(op.memory.source(i).len()));
        (op.shape, op.span) = match parts {
            1 => (Shape::Single, op.memory.source(0)),
            _ => (Shape::List, Span::new(Span::EMPTY.as_ptr(), len)),
        };
        (op.status.len, op.stage) = (len, Stage::SendQueued);
        op.transfer = Transfer { level, ..Transfer::default() };
        op.header.clear();
    }

    pub(super) fn enqueue(&mut self, send: u32) {
        match self.admit(self.ops[send].status.peer) {
            Ok(slot) => {
                self.join_sends(slot, send);
                self.transmit(slot);
            }
            Err(error) => self.ops.fail(send, error),
        }
    }

    /// Starts the send at the head of a backlog. False if it has to wait.
    pub(super) fn launch(&mut self, slot: u32, send: u32) -> bool {
        let (state, op) = (&mut self.peers[slot], &mut self.ops[send]);
        if op.status.channel == ACTIVE_CHANNEL {
            return self.launch_active(slot, send);
        }
        let len = op.status.len;
        let short = len <= state.limits.eager_max && op.transfer.level != Level::Received;
        if short && state.out.credit >= cost(len) {
            let needs_receipt = op.transfer.level > state.level_when_sent;
            let kind = if needs_receipt { kind::EAGER_ACKED } else { kind::EAGER };
            let put =
                state.put_eager_as(kind, &op.status, Gather { memory: &op.memory, len }, true);
            if put == Put::Full {
                return false;
            }
            (op.stage, op.order) = (Stage::Unacknowledged, state.counters.messages_sent - 1);
            self.ops.slots.unlink(&mut state.out.backlog, send);
            match needs_receipt {
                true => self.ops.slots.push_back(&mut state.out.unacknowledged, send),
                false => self.after_eager(send, slot, put),
            }
            return true;
        }
        // An offer would wait for a receive, which a program need not post while there is budget.
        if short && !state.out.denied {
            state.ask_for_credit();
            return false;
        }
        let is_offered = self.launch_offer(slot, send);
        self.peers[slot].counters.sent_without_credit += u64::from(short && is_offered);
        is_offered
    }

    pub(super) fn launch_offer(&mut self, slot: u32, send: u32) -> bool {
        let (state, op) = (&mut self.peers[slot], &mut self.ops[send]);
        let Some(link) = state.link.as_mut().filter(|_| state.out.offered_count < MAX_OFFERS)
        else {
            return false;
        };
        let (put, exposed) = put_offer(link, op);
        if put == Put::Full {
            return false;
        }
        (op.stage, op.order) = (Stage::Offered, state.counters.messages_sent);
        op.transfer.exposed = exposed;
        state.count_sent(op.status.len, put);
        state.counters.rendezvous_sent += 1;
        state.out.offered_count += 1;
        self.ops.slots.unlink(&mut state.out.backlog, send);
        self.ops.slots.push_back(&mut state.out.offered, send);
        true
    }
}
