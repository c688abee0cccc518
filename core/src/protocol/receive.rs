//! Accepts receives and probes, and pairs them with the messages that have arrived.

use super::Protocol;
use super::send::check_channel;
use crate::credit::cost;
use crate::envelope::pattern::Pattern;
use crate::envelope::{ACTIVE_CHANNEL, REPLY_CHANNEL};
use crate::frame::{Header, flag, kind};
use crate::handle::MessageId;
use crate::link::{Glance, Incoming, Link};
use crate::matching::{Content, Posted, Posting, Rts};
use crate::memory::{Memory, Span};
use crate::peer::PeerState;
use crate::port::Class;
use crate::rendezvous::{Returned, Stripes, parse_rts};
use crate::request::{Queue, Requests, Slot};
use crate::{
    Claim, Error, ErrorKind, MAX_CHANNEL, Peer, Request, Selector, Status, Violation, error,
    out_of_line,
};

/// Where a receive puts its message.
pub enum Target<M> {
    Buffer(M),
    /// A new buffer of just the right length.
    Allocate,
}

/// How a [`try_receive`](Protocol::try_receive) has gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Attempt {
    Received,
    /// It has not come, and another try would see it if it did.
    Nothing,
    /// Only a posted receive, and progress, can get the message.
    NeedsReceive,
}

impl<M: Memory> Target<M> {
    /// The buffer, and whether it is only a stand-in.
    #[inline(always)]
    pub fn into_parts(self) -> (M, bool) {
        match self {
            Self::Buffer(memory) => (memory, false),
            Self::Allocate => (M::default(), true),
        }
    }
}

impl<L: Link, M: Memory> Protocol<L, M> {
    #[inline(always)]
    pub fn receive(&mut self, selector: Selector, target: Target<M>, token: u64) -> Request {
        self.receive_on(Queue::PROGRAM, selector, target, token)
    }

    /// A receive that completes on `queue`. Any queue but the program's may use the library's channels.
    #[inline(always)]
    pub fn receive_on(
        &mut self,
        queue: Queue,
        selector: Selector,
        target: Target<M>,
        token: u64,
    ) -> Request {
        let Selector { pattern, deadline, claimed } = selector;
        let (mut memory, allocates) = target.into_parts();
        let has_only_to_wait = self.unexpected.is_empty()
            && claimed.some().is_none()
            && (pattern.channel <= MAX_CHANNEL.into() || queue != Queue::PROGRAM)
            && memory.single_sink().is_some()
            && (!pattern.is_directed()
                || self
                    .peers
                    .get(pattern.source)
                    .is_some_and(|state| state.lifecycle.may_deliver()));
        let start = move |requests: &mut Requests<M>| {
            let (receive, record) = requests.start(queue, token, memory);
            record.set_pattern(&pattern);
            record.allocates = allocates;
            (receive, record.request())
        };
        let request = if has_only_to_wait && self.requests.has_free() {
            let (receive, request) = start(&mut self.requests);
            self.posted.push(&mut self.requests, receive);
            request
        } else {
            let protocol = &mut *self;
            out_of_line(move || {
                let (receive, request) = start(&mut protocol.requests);
                protocol.match_or_post(receive, claimed);
                request
            })
        };
        self.set_deadline_if_any(request, deadline);
        request
    }

    /// Shows `take` a peer's eager message where it lies, if it is unexpected or heads its link, and needs no
    /// record. It is for the library's channels: no receive that wants the message may be posted.
    /// The payload is readable during the call, though a peer may be changing it.
    #[inline(always)]
    pub fn try_receive(
        &mut self,
        selector: &Selector,
        take: impl FnOnce(&Status, Span),
    ) -> Attempt {
        let pattern = &selector.pattern;
        if !self.unexpected.is_empty()
            && let Some(message) = self.unexpected.find(pattern)
        {
            let kept = &self.unexpected[message];
            let Some(payload) = kept.payload() else { return Attempt::NeedsReceive };
            take(&kept.status, payload);
            self.note_match(message);
            self.release_message(message);
            return Attempt::Received;
        }
        let state = self.peers.get_mut(pattern.source).filter(|state| {
            state.is_active() && state.lifecycle.may_deliver() && !self.raising.is_lending()
        });
        let Some(PeerState { peer, port, window, last_matched, .. }) = state else {
            return Attempt::NeedsReceive;
        };
        let (header, payload) = match port.glance() {
            Glance::Nothing => return Attempt::Nothing,
            Glance::Frame => match port.peek() {
                Incoming::Frame(header, payload) => (header, payload),
                _ => return Attempt::NeedsReceive,
            },
            Glance::Raised | Glance::Unknown => return Attempt::NeedsReceive,
        };
        if header.kind() == kind::CREDIT {
            port.consume(header);
            self.on_credit(pattern.source.slot(), header);
            return Attempt::Nothing;
        }
        let (status, cost) = (header.status(*peer, payload.len()), cost(payload.len()));
        if header.kind() != kind::EAGER || !pattern.matches(&status) || !window.has(cost) {
            return Attempt::NeedsReceive;
        }
        take(&status, payload);
        port.consume(header);
        port.counters.count_received(Class::of_channel(status.channel), status.len);
        *last_matched = self.unexpected.next_arrival();
        self.unexpected.note_match(*last_matched);
        window.spend(cost);
        window.owe(cost);
        if window.is_due() {
            // The caller may make no progress before it next sends.
            self.work(pattern.source.slot());
        }
        Attempt::Received
    }

    #[inline(always)]
    pub fn has_unexpected(&self) -> bool {
        !self.unexpected.is_empty()
    }

    /// Checks a receive whose record has its pattern, and looks for its message.
    fn match_or_post(&mut self, receive: Slot, claimed: MessageId) {
        let record = &mut self.requests[receive];
        if record.capacity().is_none() {
            let text = "the receive was given a read-only buffer; give a Vec or a SharedBuffer";
            return self.requests.fail(receive, error::new(ErrorKind::InvalidInput, text));
        }
        let (pattern, queue) = (record.pattern(), record.queue());
        match self.search(queue, &pattern, claimed) {
            Ok(None) => self.posted.push(&mut self.requests, receive),
            Ok(Some(message)) => {
                let posting = claimed.some().is_none().then(|| self.posted.posting_for(pattern));
                self.start_matched(receive, posting, message);
            }
            Err(error) => self.requests.fail(receive, error),
        }
    }

    /// The unexpected message that is wanted, or an error if none can ever come.
    fn search(
        &mut self,
        queue: Queue,
        pattern: &Pattern,
        claimed: MessageId,
    ) -> Result<Option<u32>, Error> {
        if let Some(id) = claimed.some() {
            return self.find_claimed(pattern.source, id).map(Some);
        }
        if queue == Queue::PROGRAM {
            check_channel(pattern.channel as u16)?;
        }
        let found = self.unexpected.find(pattern);
        if found.is_none() {
            self.expect_more(pattern)?;
        }
        Ok(found)
    }

    fn find_claimed(&self, source: Peer, id: MessageId) -> Result<u32, Error> {
        // Another worker's claim may have the same id, but not the same peer.
        let is_it = |&slot: &u32| {
            self.unexpected[slot].status.peer == source && !self.unexpected[slot].is_being_taken()
        };
        if let Some(message) = self.unexpected.resolve(id).filter(is_it) {
            return Ok(message);
        }
        Err(self.peers.require(source)?.lifecycle.error().cloned().unwrap_or_else(|| {
            let text =
                "the claimed message is gone: its sender cancelled it, or another receive has it";
            error::about(source, ErrorKind::Withdrawn, text)
        }))
    }

    fn expect_more(&mut self, pattern: &Pattern) -> Result<(), Error> {
        if pattern.is_directed() {
            let state = self.peers.require(pattern.source)?;
            if !state.lifecycle.may_send_more() {
                return Err(state.refusal());
            }
            self.want_link(pattern.source.slot());
        }
        Ok(())
    }

    pub fn probe(&mut self, selector: &Selector) -> Result<Option<Status>, Error> {
        self.probe_for(Queue::PROGRAM, selector)
    }

    /// The message that a receive on `queue` would get now.
    pub fn probe_for(
        &mut self,
        queue: Queue,
        selector: &Selector,
    ) -> Result<Option<Status>, Error> {
        let found = self.search(queue, &selector.pattern, selector.claimed)?;
        Ok(found.map(|message| self.unexpected[message].status))
    }

    pub fn claim(&mut self, selector: &Selector) -> Result<Option<Claim>, Error> {
        Ok(self.search(Queue::PROGRAM, &selector.pattern, selector.claimed)?.map(|message| {
            self.unexpected.set_aside(message);
            self.note_match(message);
            Claim { message: self.unexpected.id(message), status: self.unexpected[message].status }
        }))
    }

    /// Undoes a claim that nobody took.
    pub fn unclaim(&mut self, claim: Claim) {
        let message = self.unexpected.resolve(claim.message);
        if let Some(message) = message.filter(|&slot| self.unexpected[slot].is_claimed()) {
            self.restore_message(message);
        }
    }

    /// Undoes a completed receive whose result nobody took. `payload` is what it got.
    pub fn put_back(
        &mut self,
        status: Status,
        arrival: u64,
        payload: impl AsRef<[u8]> + Send + 'static,
    ) {
        let message = self.unexpected.add(status, arrival, Content::Returned(Box::new(payload)));
        self.restore_message(message);
    }

    /// # Safety
    /// `body` must be valid for reading.
    pub(super) unsafe fn on_rts(
        &mut self,
        slot: u32,
        header: Header,
        body: Span,
    ) -> Result<(), Violation> {
        // SAFETY: the caller vouches for `body`.
        let (rts, len) = unsafe { parse_rts(header, body) }?;
        let status = header.status(self.peers[slot].peer, len);
        let message = self.keep_rts(slot, (Class::of_channel(status.channel), status), rts)?;
        if !self.match_posted(message) {
            self.unexpected.queue(message);
            self.peers[slot].port.counters.arrived_unmatched += 1;
            self.notices.add_news(true);
            self.decline_if_closing(slot, message);
        }
        Ok(())
    }

    pub(super) fn keep_rts(
        &mut self,
        slot: u32,
        (class, status): (Class, Status),
        rts: (Rts, Stripes),
    ) -> Result<u32, Violation> {
        if !self.peers[slot].lifecycle.may_deliver() {
            return Err("it sent an RTS after closing");
        }
        let (receiver, mut scope) = self.receiver(slot);
        receiver.on_rts(&mut scope, (class, status), rts)
    }

    /// Turns down an RTS that is still here and that no receive has, if this side is done with the peer.
    pub(super) fn decline_if_closing(&mut self, slot: u32, message: u32) {
        let is_untaken =
            matches!(self.unexpected[message].content, Content::Rts(Rts { taker: None, .. }));
        if self.peers[slot].lifecycle.is_own_close() && is_untaken {
            self.release_message(message);
        }
    }

    /// Makes a message that was set aside available again, in its old place.
    pub(super) fn restore_message(&mut self, message: u32) {
        if !self.match_posted(message) {
            self.unexpected.restore(message);
            self.notices.add_news(true);
        }
    }

    /// Gives a message that is in no queue to a posted receive, and says whether it has gone.
    fn match_posted(&mut self, message: u32) -> bool {
        let status = self.unexpected[message].status;
        while let Some(receive) = self.posted.take(&mut self.requests, &status) {
            if self.start_matched(
                receive,
                Some(Posted::posting_of(&self.requests, receive)),
                message,
            ) {
                return true;
            }
        }
        // No receive is ever posted for a reply, or an active message, after it has come.
        let is_orphaned = matches!(status.channel, ACTIVE_CHANNEL | REPLY_CHANNEL);
        if is_orphaned {
            self.release_message(message);
        }
        is_orphaned
    }

    /// Takes a message out of the unexpected queue. An eager one's credit goes back, and a
    /// rendezvous is declined.
    fn release_message(&mut self, message: u32) {
        let Status { peer, len, .. } = self.unexpected[message].status;
        match self.unexpected[message].content {
            Content::Rts(_) => {
                let (receiver, mut scope) = self.receiver(peer.slot());
                receiver.put_fin(&mut scope, message, flag::DECLINED);
                return self.peers.schedule(peer.slot());
            }
            Content::Returned(_) => {}
            Content::Inline(_) | Content::Stored(_) => self.refund_kept(peer.slot(), cost(len)),
        }
        self.unexpected.remove(message);
    }

    /// Starts or completes a receive with a message from the unexpected queue. False if the receive
    /// failed for want of memory, which leaves the message as it was.
    fn start_matched(&mut self, receive: Slot, posting: Option<Posting>, message: u32) -> bool {
        let (status, arrival) = (self.unexpected[message].status, self.unexpected[message].arrival);
        if let Some(payload) = self.unexpected[message].payload() {
            // SAFETY: the unexpected queue holds the payload until it is discarded below.
            let is_filled =
                unsafe { self.requests.fill(receive, (&status, arrival), payload, || {}) };
            if is_filled {
                self.note_match(message);
                self.release_message(message);
            }
            return is_filled;
        }
        self.requests[receive].set_status(&status);
        self.requests[receive].order = arrival;
        let Some(wanted) = self.requests.make_room(receive) else { return false };
        self.note_match(message);
        let (receiver, mut scope) = self.receiver(status.peer.slot());
        receiver.start(&mut scope, (receive, posting), message, wanted);
        self.peers.schedule(status.peer.slot());
        true
    }

    fn note_match(&mut self, message: u32) {
        let (peer, arrival) =
            (self.unexpected[message].status.peer, self.unexpected[message].arrival);
        self.unexpected.note_match(arrival);
        self.peers.get_mut(peer).into_iter().for_each(|state| state.last_matched = arrival);
    }

    pub(super) fn on_withdraw(&mut self, slot: u32, header: Header) {
        let (receiver, mut scope) = self.receiver(slot);
        receiver.on_withdraw(&mut scope, header);
        self.peers.schedule(slot);
        self.repost_returned(slot);
    }

    /// Posts the receives whose messages were withdrawn again, each in its old place. One fails
    /// instead if another message has been matched since: from that peer if the receive is directed,
    /// or else from any.
    pub(super) fn repost_returned(&mut self, slot: u32) {
        while let Some(Returned { receive, posting }) = self.peers[slot].receiver.next_returned() {
            let is_in_order = |posting: &Posting| {
                let last_matched = match posting.pattern.is_directed() {
                    true => self.peers[slot].last_matched,
                    false => self.unexpected.last_matched(),
                };
                self.requests[receive].order == last_matched
            };
            let Some(posting) = posting.filter(is_in_order) else {
                self.requests.fail(receive, error::plain(ErrorKind::Withdrawn));
                continue;
            };
            let record = &mut self.requests[receive];
            if record.allocates {
                // Its buffer was made for the withdrawn message.
                record.memory = M::default();
            }
            if let Some(message) = self.unexpected.find(&posting.pattern) {
                self.start_matched(receive, Some(posting), message);
            } else if let Err(error) = self.expect_more(&posting.pattern) {
                self.requests.fail(receive, error);
            } else {
                self.posted.restore(&mut self.requests, receive, posting);
            }
        }
    }
}
