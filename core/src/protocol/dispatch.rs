//! Reads a link's frames, and hands each to the part for its kind.

use super::{BATCH, Protocol};
use crate::credit::cost;
use crate::frame::{Header, flag, kind, words};
use crate::gate::claims::Turn;
use crate::link::{Incoming, Link};
use crate::memory::{Memory, Span};
use crate::peer::PeerState;
use crate::port::Class;
use crate::request::{ReceiveState, State};
use crate::segments::{Batch, Segment};
use crate::{RemoteKey, Violation};

const STREAMING: State = State::Receive(ReceiveState::Streaming);
/// A long message counts as one frame of a batch for so many of its bytes. A quick sender would otherwise
/// have megabytes copied into the unexpected queue in one call, and keep the receiver behind for good.
const BYTES_PER_FRAME: usize = 1 << 10;

impl<L: Link, M: Memory> Protocol<L, M> {
    /// Polls a link and reads its frames, and says whether there were any.
    pub(super) fn drain(&mut self, slot: u32) -> bool {
        let (Some(link), false) = (self.peers[slot].port.link(), self.raising.is_lending()) else {
            return false;
        };
        let polled = link.poll();
        let read = self.read_frames(slot);
        let PeerState { port, target, .. } = &mut self.peers[slot];
        target.end_turn(port);
        match read {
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
                let before =
                    (state.port.counters.messages_received, state.port.counters.bytes_received);
                let has_matched = self.deliver(slot, header.kind());
                let counters = &self.peers[slot].port.counters;
                let delivered = counters.messages_received - before.0;
                let bytes = counters.bytes_received.wrapping_sub(before.1);
                if header.kind() == kind::EAGER_ACKED && delivered > 0 {
                    // The receipt goes at once, since the program may stop driving when it has the message.
                    self.on_flush(slot);
                    self.work(slot);
                }
                if has_matched || delivered == 0 {
                    return Ok(true);
                }
                count += delivered as usize + bytes as usize / BYTES_PER_FRAME;
            } else if header.is_raised() {
                self.raise(slot);
                return Ok(true);
            } else if header.kind() == kind::REPORT && self.reports.is_full() {
                break;
            } else {
                let [first, a, b] = header.words();
                match state.target.turn(&mut state.port, header) {
                    // SAFETY: the link keeps the body readable until it is consumed, below.
                    Turn::Perform => unsafe { self.on_frame(slot, first, a, b, body) }?,
                    Turn::Skip => state.target.skip(&mut state.port, header),
                    Turn::Wait => break,
                }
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
        let PeerState { peer, port, sender, initiator, target, lifecycle, .. } =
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
            kind::PAUSE if header.has(flag::LISTED) => target.on_pause(header.a),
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
            kind::PUT..=kind::GET | kind::PUT_LIST | kind::ARRAY_ATOMIC
                if !lifecycle.may_deliver() =>
            {
                return Err("it tried an access after closing");
            }
            kind::PUT..=kind::GET | kind::PUT_LIST | kind::ARRAY_ATOMIC => {
                // SAFETY: the caller vouches for `body`.
                unsafe { target.on_access(port, (header, body)) }?;
                if header.has(flag::ACKNOWLEDGED) {
                    self.on_flush(slot);
                }
            }
            kind::FETCHED => {
                // SAFETY: the caller vouches for `body`.
                let denied =
                    unsafe { initiator.on_fetched(port, (requests, peer), (header, body)) }?;
                denied
                    .into_iter()
                    .for_each(|(access, error)| self.abort_access(slot, access, &error));
            }
            kind::DROPPED => {
                initiator.on_dropped(requests, peer, RemoteKey(header.a));
                self.list_as_unsettled(slot);
            }
            kind::REPORT if target.has_lost_writes(RemoteKey(header.a)) => {}
            kind::REPORT => {
                // SAFETY: the caller vouches for `body`.
                let [word] = unsafe { words(body) }?;
                self.reports.add(peer, header, word);
                self.notices.add_news(true);
            }
            kind::NUDGE if header.has(flag::REMOTE) => {
                port.counters.count_received(Class::Access, 0)
            }
            kind::NUDGE => {}
            kind::FLUSH => self.on_flush(slot),
            kind::RECEIPT => self.on_receipt(slot, header.a)?,
            kind::CLOSE => self.on_close(slot, header.a)?,
            _ => return Err("it sent an unknown kind of frame"),
        }
        Ok(())
    }

    /// Has `write` put a data frame's bytes into the receive, the get or the list of puts that it is for,
    /// and ends that with its last byte. If nothing wants them, `write` is given no places.
    ///
    /// # Safety
    /// `write` must give the number of bytes that it has written, or with no places has dropped.
    unsafe fn take_data(
        &mut self,
        slot: u32,
        header: Header,
        mut write: impl FnMut(&mut L, Option<Batch>) -> usize,
    ) -> Result<(), Violation> {
        let PeerState { peer, port, receiver, initiator, target, .. } = &mut self.peers[slot];
        if header.has(flag::LISTED) {
            return target.land(port, header, write);
        }
        let Some(receive) = self.requests.named_by(*peer, header.a, STREAMING) else {
            return initiator.on_data(port, (&mut self.requests, *peer), header, write);
        };
        let Some(link) = port.link() else { return Ok(()) };
        let record = &mut self.requests[receive];
        let (cursor, wanted) = receiver.progress_of(record.side);
        if header.b != cursor.done as u64 || header.body_len() > wanted - cursor.done {
            return Err("it sent data that was not asked for");
        }
        let end = cursor.done + header.body_len();
        while cursor.done < end {
            let local = cursor.next_buffer(end - cursor.done, &mut record.memory);
            let count = write(link, Some(Batch::of(&Segment { local, offset: 0 })));
            cursor.advance(count);
            if count < local.len() {
                break;
            }
        }
        if cursor.done == wanted {
            let (receiver, mut scope) = self.receiver(slot);
            // SAFETY: the cursor has passed only bytes that were written.
            unsafe { receiver.complete(&mut scope, receive, 0) };
        }
        Ok(())
    }

    /// # Safety
    /// `body` must be valid for reading.
    unsafe fn on_data(
        &mut self,
        slot: u32,
        header: Header,
        mut body: Span,
    ) -> Result<(), Violation> {
        // SAFETY: the caller vouches for `body`, whose length the places never exceed. Their operation or
        // their grant keeps those writable.
        unsafe {
            self.take_data(slot, header, |_, places| {
                let len =
                    places.inspect(|it| it.scatter(body.as_ptr())).map_or(body.len(), Batch::len);
                body = body.part(len, usize::MAX);
                len
            })
        }
    }

    /// Has the link read a data frame's body straight into its places, and says whether anything came.
    fn on_bulk(&mut self, slot: u32, header: Header) -> Result<bool, Violation> {
        let mut any = false;
        // SAFETY: the places' operation or grant keeps them writable, and the count is the link's.
        unsafe {
            self.take_data(slot, header, |link, places| {
                link.read_bulk(places).inspect(|_| any = true).unwrap_or(0)
            })
        }?;
        Ok(any)
    }
}
