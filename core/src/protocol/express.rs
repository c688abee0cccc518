//! The usual case, kept out of the table of operations.
//!
//! Most receives wait their turn and take an eager message, and most short sends complete at once.
//! Such an operation needs no slot: it is one entry in a queue. If anything else happens to it,
//! it moves into the table, and keeps its request.
//!
//! A receive here is younger than every posted receive in the table.

use std::mem::ManuallyDrop;

use super::ops::{Shape, Stage};
use super::{Finished, Protocol};
use crate::credit::cost;
use crate::fifo::Fifo;
use crate::frame::kind;
use crate::link::Link;
use crate::matching::{Pattern, Posting};
use crate::memory::{Memory, Span, copy};
use crate::{Request, Status};

/// It starts as a completion does, so that it becomes one by a plain copy.
#[repr(C)]
struct Waiting<M> {
    request: Request,
    token: u64,
    /// It is in one piece, and can be written.
    memory: M,
    pattern: Pattern,
}

pub(super) struct Express<M> {
    waiting: Fifo<Waiting<M>>,
    last: Request,
}

impl<M> Express<M> {
    pub fn new(salt: u32) -> Self {
        Self { waiting: Fifo::default(), last: Request::first_express(salt) }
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

    /// Requests count up, so the queue is sorted by them.
    #[inline]
    pub fn is_waiting(&mut self, request: Request) -> bool {
        let (mut low, mut high) = (0, self.waiting.len());
        while low < high {
            let middle = low.midpoint(high);
            match self.waiting.get(middle).map(|waiting| waiting.request.0) {
                Some(found) if found == request.0 => return true,
                Some(found) if found < request.0 => low = middle + 1,
                _ => high = middle,
            }
        }
        false
    }

    pub fn trim(&mut self) {
        self.waiting.trim();
    }
}

impl<L: Link, M: Memory> Protocol<L, M> {
    /// Gives a run of at most `most` eager messages to the receives at the head of the queue, and
    /// keeps the accounts once at the end. No receive in the table may match them.
    #[inline(never)]
    pub(super) fn deliver_express(&mut self, slot: u32, most: usize) -> usize {
        let state = &mut self.peers[slot];
        let (Some(link), true) = (&mut state.link, state.may_send_more) else { return 0 };
        let (waiting, ready) = (&mut self.express.waiting, self.finished.tail(&mut self.ops));
        let receives = waiting.front_run();
        let places = ready.spare_run(most.min(receives.len()));
        let (peer, mut arrival, mut bytes, mut extra) = (state.peer, self.arrivals, 0, 0);
        let (most, mut pairs) = (places.len(), receives.iter_mut().zip(places));

        let count = link.take_while(
            most,
            #[inline(always)]
            |header, payload| {
                let Some((receive, place)) = pairs.next() else { return false };
                let status = header.status(peer, payload.len());
                let Some(room) = receive.memory.single_sink() else { return false };
                if header.kind() != kind::EAGER
                    || !receive.pattern.matches(&status)
                    || status.len > room.len()
                {
                    return false;
                }
                arrival += 1;
                (bytes, extra) = (bytes + status.len, extra + cost(status.len) - cost(0));
                // SAFETY: this receive is one of the `count` that are forgotten below.
                let Waiting { request, token, memory, .. } = unsafe { std::ptr::read(receive) };
                let finished =
                    place.write(Finished { request, token, memory, result: Ok(status), arrival });
                // SAFETY: the link keeps the payload readable, and the receive owns enough room.
                unsafe {
                    finished.memory.set_filled(status.len);
                    copy(payload.as_ptr(), room.as_ptr(), status.len);
                }
                true
            },
        );
        if count == 0 {
            return 0;
        }
        // SAFETY: that many receives were moved, each into its place.
        unsafe {
            waiting.forget_front(count);
            ready.extend_back(count);
        }

        (self.arrivals, self.last_matched, state.inb.last_matched) = (arrival, arrival, arrival);
        state.counters.messages_received += count as u64;
        state.counters.bytes_received = state.counters.bytes_received.wrapping_add(bytes as u64);
        let credit = count * cost(0) + extra;
        if state.inb.window.spend(credit) {
            state.busy |= state.inb.window.refund(credit);
        } else {
            self.expel(slot, "it sent a message without credit");
        }
        count
    }

    /// Moves the oldest express receive into the table, if there is one.
    fn table_one(&mut self) -> bool {
        let Some(Waiting { request, token, memory, pattern }) = self.express.waiting.pop_front()
        else {
            return false;
        };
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
        loop {
            let found = self.posted.take(message);
            if found.is_some() || !self.table_one() {
                return found;
            }
        }
    }
}
