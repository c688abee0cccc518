//! Accepts receives and probes, and pairs them with the messages that arrive.

use std::mem::ManuallyDrop;

use super::dispatch::Fate;
use super::ops::{Op, Owner, Shape, Stage};
use super::send::check_channel;
use super::{Protocol, Violation};
use crate::credit::cost;
use crate::envelope::{ACTIVE_CHANNEL, REPLY_CHANNEL};
use crate::frame::{Header, flag, kind};
use crate::handle::MessageId;
use crate::link::Link;
use crate::matching::{Content, Pattern, Posting};
use crate::memory::{Cursor, Memory, Span, copy};
use crate::{Claim, Error, ErrorKind, MAX_CHANNEL, Peer, Request, Selector, Status, error};

/// Where a receive puts its message.
pub enum Target<M> {
    Buffer(M),
    /// A new buffer of just the right length.
    Allocate,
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

impl<M: Memory> Op<M> {
    /// Notes the room in the buffer. False if some of it is read-only.
    fn measure_room(&mut self) -> bool {
        let parts = self.memory.parts();
        let room = if parts == 1 { self.memory.sink(0) } else { self.measure_list() };
        self.shape = if parts == 1 { Shape::Single } else { Shape::List };
        room.map(|span| self.span = span).is_some()
    }

    fn measure_list(&mut self) -> Option<Span> {
        let parts = self.memory.parts();
        let add = |sum: usize, i| Some(sum.saturating_add(self.memory.sink(i)?.len()));
        (0..parts).try_fold(0, add).map(|len| Span::new(Span::EMPTY.as_ptr(), len))
    }
}

impl<L: Link, M: Memory> Protocol<L, M> {
    #[inline(always)]
    pub fn receive(&mut self, selector: Selector, target: Target<M>, token: u64) -> Request {
        let Selector { pattern: Pattern { source, tag, ignore, channel }, deadline, claimed } =
            selector;
        let (memory, allocates) = target.into_parts();
        let mut memory = ManuallyDrop::new(memory);
        let pattern = Pattern { source, tag, ignore, channel };
        let plain = !allocates
            && deadline.is_none()
            && claimed.some().is_none()
            && channel <= MAX_CHANNEL.into();
        if plain
            && memory.single_sink().is_some()
            && self.can_wait_for(source)
            && (self.inbox.is_empty() || self.has_none_for(source, tag, ignore, channel))
        {
            return self.express.post(pattern, memory, token);
        }
        // The slow path takes single values, so that the usual one has nothing in memory.
        let (slot, op) = self.ops.start(token, ManuallyDrop::into_inner(memory));
        let request = op.request;
        op.allocates = allocates;
        self.match_or_post(slot, source, tag, ignore, channel, claimed);
        self.watch(request, deadline);
        request
    }

    #[inline(never)]
    fn has_none_for(&mut self, source: Peer, tag: u64, ignore: u64, channel: u64) -> bool {
        self.inbox.find(&Pattern { source, tag, ignore, channel }).is_none()
    }

    /// Whether a receive from `source` can simply wait. The last peer that could is remembered.
    #[inline(always)]
    fn can_wait_for(&mut self, source: Peer) -> bool {
        if source == self.last_awaited || source == Peer::NONE {
            return true;
        }
        let awaited = self.peers.get(source).is_some_and(|state| state.is_awaited);
        if awaited {
            self.last_awaited = source;
        }
        awaited
    }

    #[inline(never)]
    pub(super) fn match_or_post(
        &mut self,
        receive: u32,
        source: Peer,
        tag: u64,
        ignore: u64,
        channel: u64,
        claimed: MessageId,
    ) {
        let op = &mut self.ops[receive];
        (op.stage, op.shape) = (Stage::Posted, Shape::Unallocated);
        if !(op.allocates || op.measure_room()) {
            let text = "the receive was given a read-only buffer; give a Vec or a SharedBuffer";
            return self.ops.fail(receive, error::new(ErrorKind::InvalidInput, text));
        }
        let (pattern, owner) = (Pattern { source, tag, ignore, channel }, op.owner);
        let selector = Selector { pattern, deadline: None, claimed };
        let found = match owner {
            Owner::Team => self.search_queue(&pattern),
            _ => self.search(&selector),
        };
        // One that may come to wait needs its place behind the express receives.
        let is_at_hand = |&message: &u32| self.inbox[message].payload().is_some();
        if found.as_ref().is_ok_and(|found| !found.as_ref().is_some_and(is_at_hand)) {
            self.table_receives();
        }
        match found {
            Ok(None) => self.posted.push(pattern, receive),
            Ok(Some(message)) => {
                let posting =
                    claimed.some().is_none().then(|| self.posted.posting(pattern, receive));
                self.pair(receive, posting, message);
            }
            Err(error) => self.ops.fail(receive, error),
        }
    }

    /// The inbox slot of the message that `selector` wants, or an error if none can ever come.
    fn search(&mut self, selector: &Selector) -> Result<Option<u32>, Error> {
        let Selector { pattern, claimed, .. } = selector;
        if let Some(id) = claimed.some() {
            // Another worker's claim may have the same id, but not the same peer.
            let is_it = |&slot: &u32| self.inbox[slot].status.peer == pattern.source;
            return match self.inbox.resolve(id).filter(is_it) {
                Some(slot) if !self.inbox[slot].is_being_fetched() => Ok(Some(slot)),
                _ => Err(self.peers.require(pattern.source)?.error.clone().unwrap_or_else(|| {
                    let text = "the claimed message is gone: its sender cancelled it, or another \
                                receive has it";
                    error::about(pattern.source, ErrorKind::Withdrawn, text)
                })),
            };
        }
        check_channel(pattern.channel as u16)?;
        self.search_queue(pattern)
    }

    fn search_queue(&mut self, pattern: &Pattern) -> Result<Option<u32>, Error> {
        let found = self.inbox.find(pattern);
        if found.is_none() {
            self.expect_more(pattern)?;
        }
        Ok(found)
    }

    fn expect_more(&mut self, pattern: &Pattern) -> Result<(), Error> {
        if pattern.is_directed() {
            let state = self.peers.require(pattern.source)?;
            if !state.may_send_more {
                return Err(state.refusal());
            }
            self.want_link(pattern.source.slot());
            self.peers[pattern.source.slot()].is_awaited = true;
        }
        Ok(())
    }

    pub fn probe(&mut self, selector: &Selector) -> Result<Option<Status>, Error> {
        Ok(self.search(selector)?.map(|slot| self.inbox[slot].status))
    }

    pub fn claim(&mut self, selector: &Selector) -> Result<Option<Claim>, Error> {
        Ok(self.search(selector)?.map(|slot| {
            self.inbox.set_aside(slot);
            self.note_match(slot);
            Claim { message: self.inbox.id(slot), status: self.inbox[slot].status }
        }))
    }

    /// Undoes a claim that nobody took.
    pub fn unclaim(&mut self, claim: Claim) {
        let message = self.inbox.resolve(claim.message);
        if let Some(message) = message.filter(|&slot| self.inbox[slot].is_claimed()) {
            self.restore_message(message);
        }
    }

    #[inline(always)]
    pub(super) fn on_eager(
        &mut self,
        slot: u32,
        header: Header,
        payload: Span,
        may_leave: bool,
    ) -> Result<Fate, Violation> {
        let status = header.status(self.peers[slot].peer, payload.len());
        let mut taker = self.posted.take(&status);
        let needs_receipt = header.kind() == kind::EAGER_ACKED;
        let may_pass = taker.is_none() && !needs_receipt;
        // SAFETY: the link keeps the payload readable until it is consumed.
        if may_pass && unsafe { self.deliver_passing(slot, (header, payload)) } {
            return Ok(Fate::Consumed);
        }
        taker = taker.or_else(|| self.take_posted(&status));
        // A receive that has no memory for the message fails, and leaves it to the next one.
        let taker = taker.map(|posting| posting.op).filter(|&op| self.allocate(op, status.len));
        if taker.is_none() && (may_leave || !self.inbox.reserve(status.len)) {
            return Ok(Fate::Left);
        }
        if needs_receipt {
            self.on_flush(slot, 0);
        }
        let state = &mut self.peers[slot];
        let cost = cost(status.len);
        if !(state.inb.window.spend(cost) && state.may_send_more) {
            return Err(self.reject_eager(slot, taker));
        }
        self.arrivals += 1;
        state.count_received(status.len);
        if let Some(receive) = taker {
            // SAFETY: the link keeps the payload readable until it is consumed.
            unsafe { self.fill(receive, &status, self.arrivals, payload) };
            let state = &mut self.peers[slot];
            (state.inb.last_matched, self.last_matched) = (self.arrivals, self.arrivals);
            state.busy |= state.inb.window.refund(cost);
            return Ok(Fate::Delivered);
        }
        // SAFETY: the link keeps the payload readable until it is consumed.
        unsafe { self.keep_eager(slot, &status, payload) };
        Ok(Fate::Handled)
    }

    #[cold]
    fn reject_eager(&mut self, slot: u32, taker: Option<u32>) -> Violation {
        let violation = "it sent a message without credit, or after closing";
        if let Some(op) = taker {
            self.ops.fail(op, self.blame(slot, violation));
        }
        violation
    }

    /// # Safety
    /// `payload` must be valid for reading.
    #[inline(never)]
    unsafe fn keep_eager(&mut self, slot: u32, status: &Status, payload: Span) {
        // SAFETY: the caller's promise.
        let content = unsafe { self.inbox.keep(payload) };
        let message = self.inbox.add(*status, self.arrivals, content);
        self.peers[slot].inb.kept += 1;
        self.place_new(slot, message);
    }

    /// Gives a message that has just arrived to a receive, or queues it.
    pub(super) fn place_new(&mut self, slot: u32, message: u32) {
        if !(self.give_to_posted(message) || self.discard_if_orphaned(message)) {
            self.inbox.queue(message);
            self.peers[slot].counters.arrived_unmatched += 1;
            self.news = true;
        }
    }

    /// Makes a message that was set aside available again, in its old place.
    pub(super) fn restore_message(&mut self, message: u32) {
        if !(self.give_to_posted(message) || self.discard_if_orphaned(message)) {
            self.inbox.restore(message);
            self.news = true;
        }
    }

    /// No receive is ever posted for a reply, or an active message, after it has come.
    fn discard_if_orphaned(&mut self, message: u32) -> bool {
        let Status { peer, channel, .. } = self.inbox[message].status;
        let is_orphaned = matches!(channel, ACTIVE_CHANNEL | REPLY_CHANNEL);
        match self.inbox[message].content {
            Content::Offer(_) if is_orphaned => {
                self.finish_offer(peer.slot(), message, flag::DECLINED)
            }
            _ if is_orphaned => self.remove_eager(message),
            _ => {}
        }
        is_orphaned
    }

    fn remove_eager(&mut self, message: u32) {
        let Status { peer, len, .. } = self.inbox[message].status;
        if !matches!(self.inbox[message].content, Content::Returned(_)) {
            self.refund_kept(peer.slot(), cost(len));
        }
        self.inbox.remove(message);
    }

    fn give_to_posted(&mut self, message: u32) -> bool {
        let status = self.inbox[message].status;
        while let Some(posting) = self.take_posted(&status) {
            if self.pair(posting.op, Some(posting), message) {
                return true;
            }
        }
        false
    }

    /// Undoes a completed receive whose result nobody took. `payload` is what it got.
    pub fn put_back(&mut self, status: Status, arrival: u64, payload: Vec<u8>) {
        let message = self.inbox.add(status, arrival, Content::Returned(payload));
        self.restore_message(message);
    }

    /// Starts or completes a receive with a message from the inbox.
    /// False if the receive failed for want of memory, which leaves the message as it was.
    pub(super) fn pair(&mut self, op: u32, posting: Option<Posting>, message: u32) -> bool {
        let (status, arrival) = (self.inbox[message].status, self.inbox[message].arrival);
        if !self.allocate(op, status.len) {
            return false;
        }
        self.note_match(message);
        let Some(payload) = self.inbox[message].payload() else {
            self.begin_rendezvous(op, posting, message);
            return true;
        };
        // SAFETY: the inbox holds the payload until it is removed below.
        unsafe { self.fill(op, &status, arrival, payload) };
        self.remove_eager(message);
        true
    }

    fn note_match(&mut self, message: u32) {
        let entry = &self.inbox[message];
        self.last_matched = entry.arrival;
        if let Some(state) = self.peers.get_mut(entry.status.peer) {
            state.inb.last_matched = entry.arrival;
        }
    }

    #[inline(always)]
    fn allocate(&mut self, op: u32, len: usize) -> bool {
        self.ops[op].shape != Shape::Unallocated || self.allocate_now(op, len)
    }

    #[inline(never)]
    fn allocate_now(&mut self, op: u32, len: usize) -> bool {
        let Some(memory) = M::allocate(len) else {
            let text = format!(
                "cannot allocate {len} bytes for a message; it is still queued, and a receive \
                 with a shorter buffer will truncate it"
            );
            self.ops.fail(op, error::new(ErrorKind::OutOfMemory, text));
            return false;
        };
        self.ops[op].memory = memory;
        self.ops[op].measure_room()
    }

    /// Completes a receive with a payload that is at hand. The receive has its buffer by now.
    ///
    /// # Safety
    /// `payload` must be valid for reading.
    #[inline(always)]
    unsafe fn fill(&mut self, receive: u32, status: &Status, arrival: u64, payload: Span) {
        let op = &mut self.ops[receive];
        let payload = payload.part(0, op.span.len());
        // SAFETY: the operation owns at least this much room, apart from the caller's payload.
        unsafe {
            if op.shape == Shape::Single {
                copy(payload.as_ptr(), op.span.as_ptr(), payload.len());
            } else {
                Cursor::default().scatter(payload, &mut op.memory);
            }
        }
        (op.status, op.order) = (*status, arrival);
        // SAFETY: that much was just written.
        unsafe { self.finish_receive(receive, payload.len()) };
    }

    /// # Safety
    /// The first `len` bytes of the receive's buffer must have been written.
    #[inline(always)]
    pub(super) unsafe fn finish_receive(&mut self, receive: u32, len: usize) {
        let op = &mut self.ops[receive];
        // SAFETY: the caller's promise.
        unsafe { op.memory.set_filled(len) };
        let result =
            if len < op.status.len { Err(error::truncated(op.status, len)) } else { Ok(()) };
        self.ops.finish(receive, result);
    }

    /// Lets a receive whose message was withdrawn wait again, in its old place.
    pub(super) fn repost(&mut self, posting: Posting) {
        let op = &mut self.ops[posting.op];
        op.stage = Stage::Posted;
        if op.allocates {
            op.shape = Shape::Unallocated;
        }
        if let Some(message) = self.inbox.find(&posting.pattern) {
            self.pair(posting.op, Some(posting), message);
        } else if let Err(error) = self.expect_more(&posting.pattern) {
            self.ops.fail(posting.op, error);
        } else {
            self.posted.restore(posting);
        }
    }
}
