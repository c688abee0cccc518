//! The usual case, kept out of the table of operations.
//!
//! Most receives take an eager message, and most short sends complete at once.
//! Such an operation needs no slot: it is one entry in a queue. If anything else happens to it,
//! it moves into the table, and keeps its request.
//!
//! A receive here is younger than every posted receive in the table.

use std::mem::{ManuallyDrop, MaybeUninit, offset_of};

use super::dispatch::BATCH;
use super::ops::{Shape, Stage};
use super::peers::PeerState;
use super::{Finished, Protocol};
use crate::credit::cost;
use crate::fifo::Fifo;
use crate::frame::{Header, kind};
use crate::link::{Incoming, Link};
use crate::matching::{Passed, Pattern, Place, Posting, Receive};
use crate::memory::{Memory, Span, copy};
use crate::{Peer, Request, Status};

/// So many receives are searched where they are, which is quicker than indexing them.
const SEARCHED: usize = 80;

/// It starts as a completion does, so that it becomes one by a plain copy.
#[repr(C)]
struct Waiting<M> {
    request: Request,
    token: u64,
    /// It is in one piece, and can be written.
    memory: M,
    pattern: Pattern,
}

impl<M> Receive for Waiting<M> {
    fn pattern(&self) -> &Pattern {
        &self.pattern
    }

    fn id(&self) -> u64 {
        self.request.0
    }
}

/// Where a message's receive is.
enum Found {
    Passed(Place),
    Waiting(usize),
}

pub(super) struct Express<M> {
    /// Older than those that wait.
    passed: Passed<Waiting<M>>,
    waiting: Fifo<Waiting<M>>,
    last: Request,
}

impl<M> Express<M> {
    pub fn new(salt: u32) -> Self {
        let (passed, waiting) = Default::default();
        Self { passed, waiting, last: Request::first_express(salt) }
    }

    #[inline(always)]
    pub fn next_request(&mut self) -> Request {
        self.last.0 += 1;
        self.last
    }

    /// The buffer is not dropped on a panic, since that would keep it out of registers.
    #[inline(always)]
    pub fn post(&mut self, pattern: Pattern, memory: ManuallyDrop<M>, token: u64) -> Request {
        let request = self.next_request();
        self.waiting.push_back(
            #[inline(always)]
            move || Waiting { request, token, memory: ManuallyDrop::into_inner(memory), pattern },
        );
        request
    }

    /// Puts a send's successful end in `queue`, under a new request.
    #[inline(always)]
    pub fn book(
        &mut self,
        queue: &mut Fifo<Finished<M>>,
        (token, memory): (u64, ManuallyDrop<M>),
        status: Status,
        arrival: u64,
    ) -> Request {
        let request = self.next_request();
        queue.push_back(
            #[inline(always)]
            move || {
                let memory = ManuallyDrop::into_inner(memory);
                Finished { request, token, memory, result: Ok(status), arrival }
            },
        );
        request
    }

    /// Requests count up, so the queue is sorted by them.
    #[inline]
    pub fn is_waiting(&self, request: Request) -> bool {
        self.waiting.back().is_some_and(|last| {
            last.request == request || self.waiting.has_sorted(request.0, |it| it.request.0)
        }) || !self.passed.is_empty() && self.passed.has(request.0)
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty() && self.passed.is_empty()
    }

    pub fn trim(&mut self) {
        self.waiting.trim();
        if self.passed.is_empty() {
            self.passed = Passed::default();
        }
    }

    /// The last request that was given out.
    pub fn count(&self) -> u64 {
        self.last.0
    }

    /// Each receive's request, token and pattern.
    pub fn receives(&self) -> impl Iterator<Item = (Request, u64, Pattern)> {
        let all = self.passed.iter().chain(self.waiting.as_slices().into_iter().flatten());
        all.map(|receive| (receive.request, receive.token, receive.pattern))
    }
}

impl<M: Memory> Express<M> {
    /// The oldest receive that matches.
    fn search(&mut self, message: &Status) -> Option<Found> {
        if !self.passed.is_empty()
            && let Some(place) = self.passed.find(message)
        {
            return Some(Found::Passed(place));
        }
        let all = self.waiting.as_slices().into_iter().flatten();
        let index = all.take(SEARCHED).position(|receive| receive.pattern.matches(message));
        if index.is_some() || self.waiting.len() <= SEARCHED {
            return index.map(Found::Waiting);
        }
        while !self.waiting.front()?.pattern.matches(message) {
            self.passed.push(self.waiting.pop_front()?);
        }
        Some(Found::Waiting(0))
    }

    /// Moves the receive for an eager message to the front, if it is found and has the room. The
    /// queue is then out of order until that receive has been completed.
    fn promote(&mut self, message: &Status) -> bool {
        let has_room = |receive: &mut Waiting<M>| {
            receive.memory.single_sink().is_some_and(|room| message.len <= room.len())
        };
        match self.search(message) {
            Some(Found::Passed(place)) => {
                let Some(receive) = self.passed.take_if(place, has_room) else { return false };
                self.waiting.push_front(receive);
            }
            Some(Found::Waiting(index)) if self.waiting.get_mut(index).is_some_and(has_room) => {
                self.waiting.promote(index);
            }
            _ => return false,
        }
        true
    }

    /// Moves the oldest receive to `ready`, if the frame completes it.
    ///
    /// # Safety
    /// The frame's payload must be valid for reading.
    #[inline(always)]
    unsafe fn complete_oldest(
        &mut self,
        ready: &mut Fifo<Finished<M>>,
        frame: (Header, Span),
        peer: Peer,
        arrival: u64,
    ) -> bool {
        let Some(receive) = self.waiting.front_mut() else { return false };
        // SAFETY: the caller vouches for the payload, and the receive moves into its place.
        unsafe {
            if !receive.complete(ready.spare(), frame, peer, arrival) {
                return false;
            }
            self.waiting.forget_front(1);
            ready.extend_back(1);
        }
        true
    }
}

impl<M: Memory> Waiting<M> {
    /// If the frame is an eager message for this receive, and fits, moves the receive into `place`
    /// as its completion.
    ///
    /// # Safety
    /// `payload` must be valid for reading. After success, `self` must be forgotten.
    #[inline(always)]
    unsafe fn complete(
        &mut self,
        place: &mut MaybeUninit<Finished<M>>,
        frame: (Header, Span),
        peer: Peer,
        arrival: u64,
    ) -> bool {
        const { assert!(offset_of!(Self, pattern) <= offset_of!(Finished<M>, result)) };
        let ((header, payload), place) = (frame, place.as_mut_ptr());
        let status = header.status(peer, payload.len());
        let Some(room) = self.memory.single_sink() else { return false };
        if header.kind() != kind::EAGER || !self.pattern.matches(&status) || status.len > room.len()
        {
            return false;
        }
        // SAFETY: the two types start with the same fields, and the other two are written. The
        // caller vouches for the payload, and the receive owns enough room.
        unsafe {
            place
                .cast::<u8>()
                .copy_from_nonoverlapping((&raw const *self).cast(), offset_of!(Self, pattern));
            (&raw mut (*place).result).write(Ok(status));
            (&raw mut (*place).arrival).write(arrival);
            (*place).memory.set_single_filled(status.len);
            copy(payload.as_ptr(), room.as_ptr(), status.len);
        }
        true
    }
}

impl<L> PeerState<L> {
    /// Counts eager messages that went straight to their receives. False if they had no credit.
    #[inline(always)]
    fn note_delivered(
        &mut self,
        arrival: u64,
        messages: usize,
        bytes: usize,
        credit: usize,
    ) -> bool {
        self.inb.last_matched = arrival;
        self.counters.messages_received += messages as u64;
        self.counters.bytes_received = self.counters.bytes_received.wrapping_add(bytes as u64);
        let had_credit = self.inb.window.spend(credit);
        if had_credit && self.inb.window.refund(credit) {
            self.busy = true;
        }
        had_credit
    }
}

impl<L: Link, M: Memory> Protocol<L, M> {
    /// Whether no receive is older than the head of the queue.
    #[inline(always)]
    pub(super) fn is_in_turn(&self) -> bool {
        self.posted.is_empty() && self.express.passed.is_empty()
    }

    /// Gives eager messages to the receives at the head of the queue, which must be in turn, and
    /// says whether there were any.
    #[inline(always)]
    pub(super) fn deliver_express(&mut self, slot: u32) -> bool {
        if self.express.waiting.has_one() { self.deliver_one(slot) } else { self.deliver_run(slot) }
    }

    /// Delivers one message, with none of a run's setting up.
    #[inline(always)]
    fn deliver_one(&mut self, slot: u32) -> bool {
        let state = &mut self.peers[slot];
        let (ready, arrival) = (self.finished.tail(&mut self.ops), self.arrivals + 1);
        let is_plain = state.may_send_more && !self.express.waiting.is_empty();
        let (Some(link), true) = (&mut state.link, is_plain) else { return false };
        let Incoming::Frame(header, payload) = link.peek() else { return false };
        // SAFETY: the link keeps the payload readable.
        if !unsafe { self.express.complete_oldest(ready, (header, payload), state.peer, arrival) } {
            return false;
        }
        link.consume(header);
        self.account(slot, 1, payload.len(), cost(payload.len()));
        true
    }

    /// Delivers the eager frame that `peek` gave, though older receives wait for other messages.
    /// No receive in the table may match it.
    ///
    /// # Safety
    /// `payload` must be valid for reading.
    pub(super) unsafe fn deliver_passing(&mut self, slot: u32, frame: (Header, Span)) -> bool {
        let (state, (header, payload)) = (&mut self.peers[slot], frame);
        let (Some(link), true) = (&mut state.link, state.may_send_more) else { return false };
        let ready = self.finished.tail(&mut self.ops);
        if !self.express.promote(&header.status(state.peer, payload.len())) {
            return false;
        }
        // SAFETY: the caller's promise.
        let is_done =
            unsafe { self.express.complete_oldest(ready, frame, state.peer, self.arrivals + 1) };
        assert!(is_done, "a promoted receive takes its message");
        link.consume(header);
        self.account(slot, 1, payload.len(), cost(payload.len()));
        true
    }

    /// Delivers a frame that its link has not queued, if it is for the receive at the head of the
    /// queue. It does not touch the link, which must have no earlier frame.
    ///
    /// Unless `is_last`, the last receive is left to `progress`, which then leaves the frames after
    /// it on their links for the receives that are about to be posted.
    ///
    /// # Safety
    /// `payload` must be valid for reading.
    #[inline(always)]
    pub unsafe fn deliver_at_once(
        &mut self,
        peer: Peer,
        frame @ (_, payload): (Header, Span),
        is_last: bool,
    ) -> bool {
        let is_in_turn = self.is_in_turn();
        let ready = self.finished.tail(&mut self.ops);
        let Some(state) = self.peers.get_mut(peer) else { return false };
        let (credit, arrival) = (cost(payload.len()), self.arrivals + 1);
        let is_plain = state.may_send_more && is_in_turn && state.inb.window.has(credit);
        if !(is_plain && (is_last || !self.express.waiting.has_one())) {
            return false;
        }
        // SAFETY: the caller's promise.
        if !unsafe { self.express.complete_oldest(ready, frame, peer, arrival) } {
            return false;
        }
        (self.arrivals, self.last_matched) = (arrival, arrival);
        state.note_delivered(arrival, 1, payload.len(), credit)
    }

    #[inline(never)]
    fn deliver_run(&mut self, slot: u32) -> bool {
        let state = &mut self.peers[slot];
        let (Some(link), true) = (&mut state.link, state.may_send_more) else { return false };
        let (waiting, ready) = (&mut self.express.waiting, self.finished.tail(&mut self.ops));
        let (receives, places) = (waiting.front_run(), ready.spare_run());
        let (peer, mut arrival, mut bytes, mut extra) = (state.peer, self.arrivals, 0, 0);
        let most = BATCH.min(receives.len()).min(places.len());
        let (mut receive, mut place) = (receives.as_mut_ptr(), places.as_mut_ptr());

        let count = link.take_while(
            most,
            #[inline(always)]
            |header, payload| {
                // SAFETY: the link calls this at most `most` times, so both are within their runs.
                // It keeps the payload readable, and the receive is forgotten below.
                let done = unsafe {
                    (*receive).complete(&mut *place, (header, payload), peer, arrival + 1)
                };
                if done {
                    (receive, place) = (receive.wrapping_add(1), place.wrapping_add(1));
                    (arrival, bytes) = (arrival + 1, bytes + payload.len());
                    extra += cost(payload.len()) - cost(0);
                }
                done
            },
        );
        if count > 0 {
            // SAFETY: that many receives were moved, each into its place.
            unsafe {
                waiting.forget_front(count);
                ready.extend_back(count);
            }
            self.account(slot, count, bytes, count * cost(0) + extra);
        }
        count > 0
    }

    #[inline(always)]
    pub(super) fn account(&mut self, slot: u32, messages: usize, bytes: usize, credit: usize) {
        self.arrivals += messages as u64;
        self.last_matched = self.arrivals;
        if !self.peers[slot].note_delivered(self.arrivals, messages, bytes, credit) {
            self.expel(slot, "it sent a message without credit");
        }
    }

    /// Moves the oldest express receive into the table, if there is one.
    fn table_one(&mut self) -> bool {
        let oldest = self.express.passed.take_oldest().or_else(|| self.express.waiting.pop_front());
        let Some(Waiting { request, token, memory, pattern }) = oldest else { return false };
        let (slot, op) = self.ops.adopt(request, token, memory);
        (op.stage, op.shape, op.allocates) = (Stage::Posted, Shape::Single, false);
        op.span = op.memory.single_sink().unwrap_or(Span::EMPTY);
        self.posted.push(pattern, slot);
        true
    }

    /// Moves every express receive into the table.
    pub(super) fn table_receives(&mut self) {
        while self.table_one() {}
    }

    /// Takes the oldest receive that matches, wherever it waits.
    pub(super) fn take_posted(&mut self, message: &Status) -> Option<Posting> {
        let mut found = self.posted.take(message);
        if found.is_none() && self.express.search(message).is_none() {
            return None;
        }
        while found.is_none() && self.table_one() {
            found = self.posted.take(message);
        }
        found
    }
}
