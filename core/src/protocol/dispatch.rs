//! Reads a link's frames, and hands each to the part for its kind.

use super::{BATCH, Protocol};
use crate::Violation;
use crate::credit::cost;
use crate::frame::{Header, flag, kind, words};
use crate::link::{Incoming, Link};
use crate::memory::{Cursor, Memory, Span};
use crate::peer::PeerState;
use crate::request::{ReceiveState, RmaKind, RmaState, Slot, State};

const STREAMING: State = State::Receive(ReceiveState::Streaming);
const GETTING: State = State::Rma(RmaKind::Get, RmaState::Asked);
const FETCHING: State = State::Rma(RmaKind::Atomic, RmaState::Asked);

impl<L: Link, M: Memory> Protocol<L, M> {
    /// Polls a link and reads its frames, and says whether there were any.
    pub(super) fn drain(&mut self, slot: u32) -> bool {
        let (Some(link), false) = (self.peers[slot].port.link(), self.raising.is_lending()) else {
            return false;
        };
        let polled = link.poll();
        match self.read_frames(slot) {
            Ok(any) => any | polled,
            Err(violation) => self.expel(slot, violation),
        }
    }

    #[inline(always)]
    fn read_frames(&mut self, slot: u32) -> Result<bool, Violation> {
        let mut count = 0;
        while count < BATCH && self.peers[slot].lifecycle.is_open() {
            let state = &mut self.peers[slot];
            let (header, body) = match state.port.peek() {
                Incoming::Frame(header, body) => (header, body),
                Incoming::Nothing => break,
                Incoming::Bulk(header) => return Ok(self.on_bulk(slot, header)? || count > 0),
                Incoming::Ended => return Ok(self.on_link_ended(slot)),
            };
            if matches!(header.kind(), kind::EAGER | kind::EAGER_ACKED) {
                if !(state.window.has(cost(body.len())) && state.lifecycle.may_deliver()) {
                    return Err("it sent a message without credit, or after closing");
                }
                let before = state.port.counters.messages_received;
                let has_matched = self.deliver(slot, header.kind());
                let delivered = self.peers[slot].port.counters.messages_received - before;
                if header.kind() == kind::EAGER_ACKED && delivered > 0 {
                    // The receipt goes at once, since the program may stop driving when it has the message.
                    self.on_flush(slot);
                    self.work(slot);
                }
                if has_matched || delivered == 0 {
                    return Ok(true);
                }
                count += delivered as usize;
            } else if header.is_raised() {
                self.raise(slot);
                return Ok(true);
            } else {
                let [first, a, b] = header.words();
                // SAFETY: the link keeps the body readable until it is consumed, below.
                unsafe { self.on_frame(slot, first, a, b, body) }?;
                self.peers[slot].port.consume(header);
                count += 1;
            }
        }
        Ok(count > 0)
    }

    /// The header comes as single words, so that it is not copied through memory.
    ///
    /// # Safety
    /// `body` must be valid for reading.
    #[inline(never)]
    unsafe fn on_frame(
        &mut self,
        slot: u32,
        first: u64,
        a: u64,
        b: u64,
        body: Span,
    ) -> Result<(), Violation> {
        let header = Header::from_words([first, a, b]);
        let PeerState { peer, port, sender, initiator, owed_gets, lifecycle, .. } =
            &mut self.peers[slot];
        let (peer, requests) = (*peer, &mut self.requests);
        port.check_controls()?;
        match header.kind() {
            // SAFETY: the caller vouches for `body`.
            kind::RTS => unsafe { self.on_rts(slot, header, body) }?,
            kind::CTS => {
                // SAFETY: the caller vouches for `body`.
                let [len] = unsafe { words(body) }?;
                sender.on_cts(requests, peer, header, len)?;
                port.set_busy(true);
            }
            kind::INVITE => {
                // SAFETY: the caller vouches for `body`.
                sender.on_invite(requests, peer, header, unsafe { words(body) }?)?;
                port.set_busy(true);
            }
            // SAFETY: the caller vouches for `body`.
            kind::DATA => unsafe { self.on_data(slot, header, body) }?,
            kind::PAUSE => sender.on_pause(requests, peer, header.a),
            kind::FIN => {
                if let Some(send) = sender.on_fin(port, requests, peer, header) {
                    self.finish_rendezvous(slot, send, header.has(flag::DECLINED));
                }
            }
            kind::WITHDRAW => self.on_withdraw(slot, header),
            kind::CREDIT => self.on_credit(slot, header),
            kind::CREDIT_REQUEST => self.on_credit_request(slot),
            kind::CREDIT_RECALL => self.on_credit_recall(slot),
            kind::CREDIT_RETURN => self.on_credit_return(slot, header)?,
            kind::ACTIVE_CREDIT => self.on_active_credit(slot, header),
            kind::PUT..=kind::GET if !lifecycle.may_deliver() => {
                return Err("it tried an access after closing");
            }
            kind::PUT..=kind::GET => {
                // SAFETY: the caller vouches for `body`.
                unsafe { self.exposed.on_access(port, owed_gets, (header, body)) }?
            }
            kind::FETCHED => {
                if let Some(fetch) = requests.named_by(peer, header.a, FETCHING) {
                    requests[fetch].set_immediate(Some(header.b));
                    initiator.finish_asked(requests, fetch, Ok(()));
                }
            }
            kind::NUDGE => {}
            kind::FLUSH => self.on_flush(slot),
            kind::RECEIPT => self.on_receipt(slot, header.a)?,
            kind::CLOSE => self.on_close(slot, header.a)?,
            _ => return Err("it sent an unknown kind of frame"),
        }
        Ok(())
    }

    /// Has `write` put a data frame's bytes into the receive or the get that it is for, and ends that
    /// with its last byte. If it has been cancelled, `write` is given no buffer.
    ///
    /// # Safety
    /// `write` must advance the cursor only past bytes that it has written.
    unsafe fn take_data(
        &mut self,
        slot: u32,
        header: Header,
        write: impl FnOnce(&mut L, Option<(&mut Cursor, &mut M)>),
    ) -> Result<(), Violation> {
        let PeerState { peer, port, receiver, initiator, .. } = &mut self.peers[slot];
        let named = |state| self.requests.named_by(*peer, header.a, state);
        let Some(link) = port.link() else { return Ok(()) };
        let Some(op): Option<Slot> = named(STREAMING).or_else(|| named(GETTING)) else {
            write(link, None);
            return Ok(());
        };
        let record = &mut self.requests[op];
        let (cursor, wanted) = match record.state {
            STREAMING => receiver.progress_of(record.side),
            _ => (initiator.cursor_of(record.side), record.len),
        };
        if header.b != cursor.done as u64 || header.body_len() > wanted - cursor.done {
            return Err("it sent data that was not asked for");
        }
        write(link, Some((cursor, &mut record.memory)));
        if cursor.done == wanted && record.state == GETTING {
            initiator.finish_asked(&mut self.requests, op, Ok(()));
        } else if cursor.done == wanted {
            let (receiver, mut scope) = self.receiver(slot);
            // SAFETY: the cursor has passed only bytes that were written.
            unsafe { receiver.complete(&mut scope, op, 0) };
        }
        Ok(())
    }

    /// # Safety
    /// `body` must be valid for reading.
    unsafe fn on_data(&mut self, slot: u32, header: Header, body: Span) -> Result<(), Violation> {
        // SAFETY: the caller vouches for `body`, and `scatter` passes only what it copies.
        unsafe {
            self.take_data(slot, header, |_, target| {
                target.into_iter().for_each(|(cursor, memory)| cursor.scatter(body, memory));
            })
        }
    }

    /// Has the link read a data frame's body straight into its buffer, and says whether any came.
    fn on_bulk(&mut self, slot: u32, header: Header) -> Result<bool, Violation> {
        let mut count = 0;
        // SAFETY: the operation owns the buffer, and the cursor passes only what the link has read.
        unsafe {
            self.take_data(slot, header, |link, target| match target {
                Some((cursor, memory)) => {
                    count = link.read_bulk(Some(cursor.next_buffer(header.body_len(), memory)));
                    cursor.advance(count);
                }
                None => count = link.read_bulk(None),
            })
        }?;
        Ok(count > 0)
    }
}
