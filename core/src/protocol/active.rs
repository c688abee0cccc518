//! Sends active messages, and runs the handlers of those that arrive.
//!
//! One stays on the link until its handler has run, unless it is deferred. A long one is an RTS
//! that carries its header.

use std::cell::Cell;
use std::mem::ManuallyDrop;

use super::{Above, Protocol};
use crate::active::{NoReply, active_status, caller_of};
use crate::body::{Body, Gather, Joined};
use crate::credit::ActiveCredit;
use crate::envelope::Level;
use crate::frame::{Header, flag, kind};
use crate::handle::MessageId;
use crate::link::{Link, Put};
use crate::matching::Content;
use crate::memory::{Memory, Span, try_copy};
use crate::peer::PeerState;
use crate::port::{Class, Lack, Port};
use crate::rendezvous::parse_rts;
use crate::request::{Queue, Slot};
use crate::{
    Active, ActiveMessage, Claim, Error, ErrorKind, MAX_HEADER, MAX_TRY_SEND, Peer, Request,
    Status, Violation, error,
};

/// Puts an active message on the link with its payload, if there is credit and room.
#[inline(always)]
fn put_active<L: Link>(
    (port, credit): (&mut Port<L>, &mut ActiveCredit),
    status: &Status,
    header: &[u8],
    payload: impl Body,
    batch: bool,
) -> Put {
    if !credit.is_open() {
        return Put::Full;
    }
    let frame = Header::of_active(kind::ACTIVE, status, header.len());
    let counted = (Class::of_active(status.immediate.is_some()), status.len);
    let put = port.put_message(frame, Joined(header, payload), counted, batch);
    if put != Put::Full {
        credit.spend(header.len() + status.len);
    }
    put
}

fn check_header(header: &[u8]) -> Result<(), Error> {
    if header.len() <= MAX_HEADER {
        return Ok(());
    }
    let text = format!(
        "an active message's header has at most {MAX_HEADER} bytes, not {}; put the rest in its \
         payload",
        header.len()
    );
    Err(error::new(ErrorKind::InvalidInput, text))
}

impl<L: Link, M: Memory> Protocol<L, M> {
    /// Puts a short message on its link if nothing stands in its way.
    #[inline(always)]
    fn put_if_clear(&mut self, status: &Status, header: &[u8], payload: &[u8], batch: bool) -> Put {
        let is_short = header.len() <= MAX_HEADER && header.len() + payload.len() <= MAX_TRY_SEND;
        match self.peers.get_mut(status.peer) {
            Some(PeerState { port, active_credit, .. }) if port.is_clear() && is_short => {
                put_active((port, active_credit), status, header, payload, batch)
            }
            _ => Put::Full,
        }
    }

    #[inline(always)]
    pub fn try_send_active(&mut self, active: Active<'_>, payload: &[u8]) -> Result<(), Error> {
        let (status, mut has_cleared) = (active.status(payload.len()), false);
        while self.put_if_clear(&status, active.header, payload, active.more) == Put::Full {
            if std::mem::replace(&mut has_cleared, true) {
                // Credit is news by itself when it comes.
                let state = &mut self.peers[active.peer.slot()];
                state.awaits_room |= state.active_credit.is_open();
                return Err(error::plain(ErrorKind::WouldBlock));
            }
            check_header(active.header).map_err(|error| self.count_failure(active.peer, error))?;
            self.look_for_active_credit(active.peer);
            self.clear_for_try(active.peer, active.header.len() + payload.len())?;
        }
        Ok(())
    }

    /// Reads the link if there is no active credit, since a grant may be waiting there.
    #[cold]
    fn look_for_active_credit(&mut self, peer: Peer) {
        if let Some(state) = self.peers.get_mut(peer).filter(|it| !it.active_credit.is_open()) {
            state.port.stall(Lack::Active);
            // A parked link would not report the frames that this reads.
            self.peers.schedule(peer.slot());
            self.drain(peer.slot());
        }
    }

    #[inline(always)]
    pub fn send_active(&mut self, active: Active<'_>, memory: M, token: u64) -> Request {
        // If the put panics, the buffer leaks. Dropping it there would keep it out of registers.
        let (memory, mut status) = (ManuallyDrop::new(memory), active.status(0));
        let put = self.offer_active(&mut status, active.header, &memory);
        let memory = ManuallyDrop::into_inner(memory);
        if put == Put::Sent {
            return self.requests.start_done(Queue::PROGRAM, token, memory, &status);
        }
        let send = self.requests.start_with(Queue::PROGRAM, token, memory, &status);
        self.after_put(send, put, active.deadline, |protocol| {
            protocol.queue_active(send, active.header)
        })
    }

    /// Offers a message to its link, and notes its length in `status`.
    #[inline(always)]
    pub(super) fn offer_active(&mut self, status: &mut Status, header: &[u8], memory: &M) -> Put {
        if memory.parts() != 1 {
            return Put::Full;
        }
        // SAFETY: `Memory` keeps a source valid and unchanged while it is borrowed.
        let payload = unsafe { memory.source(0).as_slice() };
        status.len = payload.len();
        self.put_if_clear(status, header, payload, true)
    }

    /// Puts a short message on its link if it can go now, for a sender that wants no completion.
    #[inline(always)]
    pub fn put_active_now(&mut self, active: &Active<'_>, payload: &[u8]) -> bool {
        self.put_if_clear(&active.status(payload.len()), active.header, payload, true) != Put::Full
    }

    /// Sends with no completion.
    pub fn post_active(&mut self, active: Active<'_>, memory: M) -> Result<(), Error> {
        self.post_by(active.status(0), active.deadline, memory, |protocol, send| {
            protocol.queue_active(send, active.header);
        })
    }

    #[inline(never)]
    pub(super) fn queue_active(&mut self, send: Slot, header: &[u8]) {
        match check_header(header) {
            Ok(()) => self.queue_send(send, Level::Sent, header),
            Err(error) => self.requests.fail(send, error),
        }
    }

    /// Starts the active message that was at the head of a backlog. False if it has to wait.
    pub(super) fn launch_active(&mut self, slot: u32, send: Slot) -> bool {
        let PeerState { port, active_credit, backlog, sender, .. } = &mut self.peers[slot];
        let record = &self.requests[send];
        let (header, len) = (backlog.header(record.side), record.len);
        if !active_credit.is_open() {
            port.stall(Lack::Active);
            return false;
        }
        if len.saturating_add(header.len()) <= port.limits().longest_frame() {
            let payload = Gather { memory: &record.memory, len };
            let put = put_active((port, active_credit), &record.status(), header, payload, true);
            return self.after_launch(send, put, false);
        }
        let has_started = sender.start(port, &mut self.requests, send, header);
        if has_started {
            active_credit.spend(header.len());
        }
        has_started
    }

    /// Checks and counts an active message that has arrived, and gives the RTS of a long one.
    #[inline(always)]
    pub(super) fn accept_active(
        &mut self,
        slot: u32,
        (frame, body): (Header, &[u8]),
    ) -> Result<Option<Claim>, Violation> {
        let state = &mut self.peers[slot];
        let rest = body.get(frame.b as usize..).filter(|_| state.lifecycle.may_deliver());
        let rest = rest.ok_or("it sent an active message with half a header, or after closing")?;
        if frame.kind() != kind::ACTIVE {
            return self.on_active_rts(slot, frame, rest).map(Some);
        }
        state.port.counters.count_received(Class::of_active(frame.has(flag::CALL)), rest.len());
        Ok(None)
    }

    #[inline(never)]
    fn on_active_rts(&mut self, slot: u32, frame: Header, rest: &[u8]) -> Result<Claim, Violation> {
        // SAFETY: it is a slice.
        let (rts, len) = unsafe { parse_rts(frame, Span::of(rest)) }?;
        let status = active_status(self.peers[slot].peer, frame.channel(), len);
        let message =
            self.keep_rts(slot, (Class::of_active(frame.has(flag::CALL)), status), rts)?;
        Ok(Claim { message: self.unexpected.id(message), status })
    }

    /// Shows a message that has been accepted to its handler.
    #[inline(always)]
    pub(super) fn run_handler(
        &mut self,
        slot: u32,
        (frame, body): (Header, &[u8]),
        rts: Option<&Claim>,
        above: &mut impl Above<L, M>,
    ) {
        let state = &mut self.peers[slot];
        let (header, rest) = body.split_at(frame.b as usize);
        let (peer, id, payload) = (state.peer, frame.channel(), rts.map_or(Ok(rest), Err));
        let call = frame.has(flag::CALL).then_some(frame.a);
        if call.is_some() {
            state.load.note_call();
        }
        if state.active_window.owe(header.len() + payload.map_or(0, <[u8]>::len)) {
            state.port.set_busy(true);
        }
        let (claimed, is_reply_promised) = (Cell::new(MessageId::NONE), Cell::new(false));
        let message = ActiveMessage { peer, id, call, header, payload, claimed, is_reply_promised };
        let failure = above.on_active(self, &message);
        if failure.is_some() || message.call.is_some() || message.payload.is_err() {
            self.conclude(slot, &message, failure);
        }
    }

    /// Leaves no sender waiting for what a handler has not undertaken to do.
    #[inline(never)]
    fn conclude(&mut self, slot: u32, message: &ActiveMessage<'_>, failure: Option<NoReply>) {
        self.peers[slot].port.counters.unhandled += u64::from(failure.is_some());
        let (claimed, rts) = (message.claimed.get().some(), message.payload.err());
        let is_declined =
            rts.is_some() && (claimed.is_none() || self.peers[slot].lifecycle.is_own_close());
        let kept = claimed.or(rts.map(|rts| rts.message));
        if let Some(id) = kept.filter(|_| is_declined || failure.is_some()) {
            self.unclaim(Claim { message: id, status: Status::of_peer(message.peer) });
        }
        let failure = failure.or((!message.is_reply_promised.get()).then_some(NoReply::Silent));
        if let (Some(caller), Some(reason)) = (caller_of(message), failure) {
            self.fail_call(caller, reason);
        }
        self.reconsider(slot);
    }

    /// Sets a message's payload aside for a receive. A short one is copied.
    pub fn claim_payload(&mut self, message: &ActiveMessage<'_>) -> Result<Claim, Error> {
        if message.claimed.get().some().is_some() {
            let text = "that active message's payload has been received or claimed already";
            return Err(error::new(ErrorKind::InvalidInput, text));
        }
        let claim = match message.payload {
            Err(rts) => *rts,
            Ok(bytes) => {
                let status = active_status(message.peer, message.id, bytes.len());
                let (content, arrival) =
                    (Content::Returned(Box::new(try_copy(bytes)?)), self.unexpected.next_arrival());
                let kept = self.unexpected.add(status, arrival, content);
                Claim { message: self.unexpected.id(kept), status }
            }
        };
        message.claimed.set(claim.message);
        Ok(claim)
    }
}
