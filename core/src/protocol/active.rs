//! Sends active messages, and opens those that arrive.
//!
//! One stays on the link until its handler has run, unless it is deferred. A long one is an offer
//! that carries its header.

use std::cell::Cell;
use std::mem::ManuallyDrop;

use super::dispatch::parse_offer;
use super::peers::PeerState;
use super::{Above, Protocol, Violation};
use crate::active::{Excuse, active_status, caller_of};
use crate::backpressure::active_cost;
use crate::envelope::Level;
use crate::frame::{Header, flag, kind};
use crate::handle::MessageId;
use crate::link::{Link, Put};
use crate::list::Chained;
use crate::matching::Content;
use crate::memory::{Body, Gather, Joined, Memory, Span, try_copy};
use crate::{
    Active, ActiveMessage, Claim, Error, ErrorKind, MAX_HEADER, MAX_TRY_SEND, Peer, Request,
    Status, error,
};

impl<L: Link> PeerState<L> {
    #[inline(always)]
    fn put_active(&mut self, status: &Status, header: &[u8], body: impl Body, batch: bool) -> Put {
        let (Some(link), 1..) = (&mut self.link, self.out.active_credit) else { return Put::Full };
        let frame = Header::of_active(kind::ACTIVE, status, header.len());
        let put = link.put(frame, Joined(header, body), batch);
        if put != Put::Full {
            self.out.active_credit -= active_cost(header.len() + status.len) as isize;
            self.count_sent(status.len, put);
        }
        put
    }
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
    #[inline(always)]
    fn active_if_clear(&mut self, active: &Active<'_>, payload: &[u8], batch: bool) -> Put {
        let is_short = active.header.len() <= MAX_HEADER
            && active.header.len() + payload.len() <= MAX_TRY_SEND;
        match self.peers.get_mut(active.peer) {
            Some(state) if state.clear && is_short => {
                state.put_active(&active.status(payload.len()), active.header, payload, batch)
            }
            _ => Put::Full,
        }
    }

    #[inline(always)]
    pub fn try_send_active(&mut self, active: Active<'_>, payload: &[u8]) -> Result<(), Error> {
        let mut cleared = false;
        while self.active_if_clear(&active, payload, active.more) == Put::Full {
            if std::mem::replace(&mut cleared, true) {
                // Credit is news by itself when it comes.
                let out = &mut self.peers[active.peer.slot()].out;
                out.refused |= out.active_credit > 0;
                return Err(error::plain(ErrorKind::WouldBlock));
            }
            check_header(active.header)?;
            self.look_for_active_credit(active.peer);
            self.clear_for_try(active.peer, Level::Sent, active.header.len() + payload.len())?;
        }
        Ok(())
    }

    /// Reads the link if there is no active credit, since a grant may be waiting there.
    #[cold]
    fn look_for_active_credit(&mut self, peer: Peer) {
        if self.peers.get(peer).is_some_and(|state| state.out.active_credit <= 0) {
            // A parked link would not report the frames that this reads.
            self.stir(peer.slot());
            self.drain(peer.slot());
        }
    }

    #[inline(always)]
    pub fn send_active(&mut self, active: Active<'_>, memory: M, token: u64) -> Request {
        let memory = ManuallyDrop::new(memory);
        let (mut put, mut status) = (Put::Full, active.status(0));
        if memory.parts() == 1 {
            // SAFETY: this call owns the memory, which nothing changes during the put.
            let bytes = unsafe { memory.source(0).as_slice() };
            (put, status.len) = (self.active_if_clear(&active, bytes, true), bytes.len());
        }
        self.book_send((put, status), active.deadline, memory, token, |protocol, send| {
            protocol.queue_active(send, active.header);
        })
    }

    /// Puts a short message on its link if it can go now, for a sender that wants no completion.
    #[inline(always)]
    pub fn put_active_now(&mut self, active: &Active<'_>, payload: &[u8]) -> bool {
        self.active_if_clear(active, payload, true) != Put::Full
    }

    /// Sends with no completion.
    pub fn post_active(&mut self, active: Active<'_>, memory: M) -> Result<(), Error> {
        self.post_by(active.status(0), active.deadline, memory, |protocol, send| {
            protocol.queue_active(send, active.header);
        })
    }

    #[inline(never)]
    pub(super) fn queue_active(&mut self, send: u32, header: &[u8]) {
        if let Err(error) = check_header(header) {
            return self.ops.fail(send, error);
        }
        self.prepare_send(send, Level::Sent);
        self.ops[send].header.extend_from_slice(header);
        self.enqueue(send);
    }

    /// Starts the active message at the head of a backlog. False if it has to wait.
    pub(super) fn launch_active(&mut self, slot: u32, send: u32) -> bool {
        let (state, op) = (&mut self.peers[slot], &self.ops[send]);
        let (header, len) = (&op.header, op.status.len);
        if len.saturating_add(header.len()) > state.limits.longest_frame() {
            let cost = active_cost(header.len()) as isize;
            let is_offered = state.out.active_credit > 0 && self.launch_offer(slot, send);
            self.peers[slot].out.active_credit -= if is_offered { cost } else { 0 };
            return is_offered;
        }
        let put = state.put_active(&op.status, header, Gather { memory: &op.memory, len }, true);
        if put != Put::Full {
            self.ops.slots.unlink(&mut state.out.backlog, send);
            self.after_eager(send, slot, put);
        }
        put != Put::Full
    }

    /// Checks and counts an active message that has arrived, and gives the offer of a long one.
    #[inline(always)]
    pub(super) fn accept_active(
        &mut self,
        slot: u32,
        (frame, body): (Header, &[u8]),
    ) -> Result<Option<Claim>, Violation> {
        let state = &mut self.peers[slot];
        let rest = body.get(frame.b as usize..).filter(|_| state.may_send_more);
        let rest = rest.ok_or("it sent an active message with half a header, or after closing")?;
        if frame.kind() != kind::ACTIVE {
            return self.on_active_offer(slot, frame, rest).map(Some);
        }
        state.count_received(rest.len());
        Ok(None)
    }

    /// Shows a message that has been accepted to its handler.
    #[inline(always)]
    pub(super) fn run_handler(
        &mut self,
        slot: u32,
        (frame, body): (Header, &[u8]),
        offer: Option<&Claim>,
        above: &mut impl Above<L, M>,
    ) {
        let state = &mut self.peers[slot];
        let (header, rest) = body.split_at(frame.b as usize);
        let (peer, id, payload) = (state.peer, frame.channel(), offer.map_or(Ok(rest), Err));
        let call = frame.has(flag::CALL).then_some(frame.a);
        if call.is_some() {
            state.load.note_call();
        }
        state.busy |= state.inb.active.refund(header.len() + payload.map_or(0, <[u8]>::len));
        let (claimed, is_reply_promised) = (Cell::new(MessageId::NONE), Cell::new(false));
        let message = ActiveMessage { peer, id, call, header, payload, claimed, is_reply_promised };
        let excuse = above.on_active(self, &message);
        if excuse.is_some() || message.call.is_some() || message.payload.is_err() {
            self.conclude(slot, &message, excuse);
        }
    }

    #[inline(never)]
    fn on_active_offer(
        &mut self,
        slot: u32,
        frame: Header,
        rest: &[u8],
    ) -> Result<Claim, Violation> {
        let (offer, len) = parse_offer(frame, Span::of(rest))?;
        let status = active_status(self.peers[slot].peer, frame.channel(), len);
        let message = self.keep_offer(slot, status, offer)?;
        Ok(Claim { message: self.inbox.id(message), status })
    }

    /// Leaves no sender waiting for what a handler has not undertaken to do.
    #[inline(never)]
    fn conclude(&mut self, slot: u32, message: &ActiveMessage<'_>, excuse: Option<Excuse>) {
        self.peers[slot].counters.unhandled += u64::from(excuse.is_some());
        let (claimed, offer) = (message.claimed.get().some(), message.payload.err());
        let is_declined =
            offer.is_some() && (claimed.is_none() || self.peers[slot].closing.declines);
        let kept = claimed.or(offer.map(|offer| offer.message));
        if let Some(id) = kept.filter(|_| is_declined || excuse.is_some()) {
            self.unclaim(Claim { message: id, status: Status::of_peer(message.peer) });
        }
        let excuse = excuse.or((!message.is_reply_promised.get()).then_some(Excuse::Silent));
        if let (Some(caller), Some(excuse)) = (caller_of(message), excuse) {
            self.excuse_call(caller, excuse);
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
            Err(offer) => *offer,
            Ok(bytes) => {
                let status = active_status(message.peer, message.id, bytes.len());
                let content = Content::Returned(try_copy(bytes)?);
                self.arrivals += 1;
                let kept = self.inbox.add(status, self.arrivals, content);
                Claim { message: self.inbox.id(kept), status }
            }
        };
        message.claimed.set(claim.message);
        Ok(claim)
    }
}
