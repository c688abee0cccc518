//! Accepts sends, and starts each as an eager message or an offer.

use super::Protocol;
use super::ops::{Shape, Stage, Transfer};
use super::peers::PeerState;
use crate::credit::{MAX_OFFERS, MAX_TRY_SEND, cost};
use crate::frame::{Header, encode_words, kind};
use crate::link::{Link, Place, Put};
use crate::memory::{Body, Gather, Memory, Span};
use crate::{Envelope, Error, ErrorKind, MAX_CHANNEL, Request, Status, error};

impl<L: Link> PeerState<L> {
    /// Puts an eager message on the link, if there is credit and room.
    #[inline(always)]
    fn put_eager(&mut self, status: &Status, body: impl Body, batch: bool) -> Put {
        let (Some(left), Some(link)) =
            (self.out.credit.checked_sub(cost(status.len)), &mut self.link)
        else {
            return Put::Full;
        };
        let put = link.put(Header::of_message(kind::EAGER, status), body, batch);
        if put != Put::Full {
            self.out.credit = left;
            self.count_sent(status.len, put);
        }
        put
    }

    #[inline(always)]
    fn count_sent(&mut self, len: usize, put: Put) {
        self.counters.messages_sent += 1;
        self.counters.bytes_sent = self.counters.bytes_sent.wrapping_add(len as u64);
        self.held |= put == Put::Held;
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
    /// Sends at once if a message can simply go to the link. `try_send` also tries the rest.
    #[inline(always)]
    fn send_if_clear(&mut self, envelope: &Envelope, bytes: &[u8]) -> bool {
        let Some(state) = self.peers.get_mut(envelope.peer) else { return false };
        state.clear
            && !envelope.synchronous
            && envelope.channel <= MAX_CHANNEL
            && bytes.len() <= MAX_TRY_SEND
            && state.put_eager(&envelope.status(bytes.len()), bytes, envelope.more) != Put::Full
    }

    #[inline(always)]
    pub fn try_send(&mut self, envelope: Envelope, bytes: &[u8]) -> Result<(), Error> {
        if self.send_if_clear(&envelope, bytes) {
            return Ok(());
        }
        self.try_send_again(envelope, bytes)
    }

    #[cold]
    fn try_send_again(&mut self, envelope: Envelope, bytes: &[u8]) -> Result<(), Error> {
        if envelope.synchronous || bytes.len() > MAX_TRY_SEND {
            let text = format!(
                "a try-send takes at most {MAX_TRY_SEND} bytes and cannot be synchronous; use \
                 send or send_blocking for this message of {}",
                bytes.len()
            );
            return Err(error::new(ErrorKind::InvalidInput, text));
        }
        let slot = self.admit(&envelope, bytes.len())?;
        self.transmit(slot);
        if self.send_if_clear(&envelope, bytes) {
            return Ok(());
        }
        let state = &mut self.peers[slot];
        let starved = state.out.credit < cost(bytes.len());
        if starved {
            state.ask_for_credit();
        }
        state.out.refused |= !(starved && state.out.asked);
        Err(error::plain(ErrorKind::WouldBlock))
    }

    /// Checks a send, and starts the link or looks for credit if it needs that.
    fn admit(&mut self, envelope: &Envelope, len: usize) -> Result<u32, Error> {
        check_channel(envelope.channel)?;
        let (state, slot) = (self.peers.require(envelope.peer)?, envelope.peer.slot());
        if len <= state.limits.eager_max.max(MAX_TRY_SEND) && state.out.credit < cost(len) {
            // A parked link would not report the frames that this reads.
            self.stir(slot);
            self.drain(slot);
        }
        if self.peers[slot].closing.begun {
            return Err(self.peers[slot].refusal());
        }
        self.want_link(slot);
        self.stir(slot);
        Ok(slot)
    }

    #[inline(always)]
    pub fn send(&mut self, envelope: Envelope, memory: M, token: u64) -> Request {
        let (slot, op) = self.ops.start(token, memory);
        let request = op.request;
        if op.memory.parts() == 1
            && let Some(state) = self.peers.get_mut(envelope.peer)
        {
            let span = op.memory.source(0);
            op.status = envelope.status(span.len());
            if state.clear
                && span.len() <= state.limits.eager_max
                && !envelope.synchronous
                && envelope.channel <= MAX_CHANNEL
            {
                // SAFETY: the operation owns the memory, which nothing changes during the put.
                let put = state.put_eager(&op.status, unsafe { span.as_slice() }, true);
                if put != Put::Full {
                    self.after_eager(slot, envelope.peer.slot(), put);
                    self.watch(request, envelope.deadline);
                    return request;
                }
            }
        }
        self.queue_send(slot, envelope);
        request
    }

    #[inline(always)]
    fn after_eager(&mut self, op: u32, slot: u32, put: Put) {
        if put == Put::Sent {
            return self.ops.succeed(op);
        }
        let (state, send) = (&mut self.peers[slot], &mut self.ops[op]);
        (send.stage, send.order) = (Stage::Batched, state.counters.messages_sent - 1);
        self.ops.chains.push_back(&mut state.out.batched, op);
    }

    #[inline(never)]
    fn queue_send(&mut self, send: u32, envelope: Envelope) {
        let op = &mut self.ops[send];
        let parts = op.memory.parts();
        let len = (0..parts).fold(0_usize, |sum, i| sum.saturating_add(op.memory.source(i).len()));
        (op.shape, op.span) = match parts {
            1 => (Shape::Single, op.memory.source(0)),
            _ => (Shape::List, Span::new(Span::EMPTY.as_ptr(), len)),
        };
        op.status = envelope.status(len);
        op.stage = Stage::SendQueued;
        op.transfer = Transfer { synchronous: envelope.synchronous, ..Transfer::default() };
        let request = op.request;
        match self.admit(&envelope, len) {
            Ok(slot) => {
                self.ops.chains.push_back(&mut self.peers[slot].out.backlog, send);
                self.transmit(slot);
                self.watch(request, envelope.deadline);
            }
            Err(error) => self.ops.fail(send, error),
        }
    }

    /// Starts the send at the head of a backlog. False if it has to wait.
    pub(super) fn launch(&mut self, slot: u32, send: u32) -> bool {
        let (state, op) = (&mut self.peers[slot], &mut self.ops[send]);
        let len = op.status.len;
        let short = len <= state.limits.eager_max && !op.transfer.synchronous;
        if short && state.out.credit >= cost(len) {
            let put = state.put_eager(&op.status, Gather { memory: &op.memory, len }, true);
            if put != Put::Full {
                self.ops.chains.remove(&mut state.out.backlog, send);
                self.after_eager(send, slot, put);
            }
            return put != Put::Full;
        }
        if short {
            state.ask_for_credit();
        }
        let Some(link) = state.link.as_mut().filter(|_| state.out.offered_count < MAX_OFFERS)
        else {
            return false;
        };
        let direct = link.direct().filter(|_| op.shape == Shape::Single);
        let source = direct.and_then(|direct| direct.expose(op.span));
        let (flags, place) = Place::encode(source);
        let header = Header::of_message(kind::OFFER, &op.status).with_flags(flags);
        let put = link.put(header, &encode_words([op.request.0, len as u64, place])[..], true);
        if put == Put::Full {
            return false;
        }
        (op.stage, op.order) = (Stage::Offered, state.counters.messages_sent);
        op.transfer.exposed = source.is_some();
        state.count_sent(len, put);
        state.counters.rendezvous_sent += 1;
        state.counters.sent_without_credit += u64::from(short);
        state.out.offered_count += 1;
        self.ops.chains.remove(&mut state.out.backlog, send);
        self.ops.chains.push_back(&mut state.out.offered, send);
        true
    }
}
