//! The initiator's side of the accesses that go in frames, which the target's worker carries out.

use super::{RmaOp, Verb};
use crate::frame::{Header, encode_words, flag, kind};
use crate::link::{Link, Put};
use crate::list::{Chained, List};
use crate::memory::{Cursor, Memory};
use crate::peer::Port;
use crate::request::{Record, Requests, RmaState, Slot, State};
use crate::{Atomic, Request};

/// The most gets and fetches that wait for one peer's answers. Further ones wait their turn.
pub(super) const MAX_ASKED: usize = 1 << 16;

#[derive(Default)]
pub(super) struct Framed {
    /// Gets and fetches that wait for their answers.
    asked: List,
    asked_count: usize,
    /// Counts of messages: up to the last write in a frame, and up to the last that a receipt was
    /// asked for.
    written: u64,
    receipt_asked_at: u64,
}

impl Framed {
    pub fn oldest_asked(&self) -> Option<Slot> {
        self.asked.front()
    }

    /// Whether every frame so far has taken effect, if the peer has `acknowledged` messages.
    #[inline(always)]
    pub fn has_landed(&self, acknowledged: u64) -> bool {
        acknowledged >= self.written && self.asked.is_empty()
    }

    /// Asks for the receipt that would show that, unless it has been asked for.
    pub fn ask_for_receipt<L: Link>(&mut self, port: &mut Port<L>, acknowledged: u64) {
        if self.written > self.receipt_asked_at.max(acknowledged)
            && port.put_frame(Header::new(kind::FLUSH, 0, 0), &[])
        {
            self.receipt_asked_at = port.counters.messages_sent;
        }
    }

    /// Sends a put's bytes from `done` on, and its signal after the last of them.
    #[inline(always)]
    pub fn put<L: Link>(
        &mut self,
        port: &mut Port<L>,
        op: &RmaOp,
        (done, bytes): (usize, &[u8]),
        is_last: bool,
        batch: bool,
    ) -> bool {
        let signals = is_last && matches!(op.verb, Verb::Put(Some(_)));
        let header = Header::new(kind::PUT, op.key.0, op.offset + done as u64);
        if port.put_message(header, bytes, bytes.len(), batch || signals) == Put::Full {
            return false;
        }
        self.note_put(port, op, signals, batch);
        true
    }

    #[inline(always)]
    fn note_put<L: Link>(&mut self, port: &mut Port<L>, op: &RmaOp, is_last: bool, batch: bool) {
        self.written = port.counters.messages_sent;
        if is_last {
            self.signal(port, op, batch);
        }
    }

    /// Sends a put from `cursor` on, and lends its long frames. False if the link filled up first, or its turn is over.
    pub fn put_rest<L: Link>(
        &mut self,
        port: &mut Port<L>,
        op: &RmaOp,
        put: &Record<impl Memory>,
        cursor: &mut Cursor,
    ) -> bool {
        let (memory, len) = (&put.memory, put.len);
        let turn_end = cursor.done + port.limits().turn();
        while cursor.done < turn_end {
            let (done, left) = (cursor.done, len - cursor.done);
            let longest = port.frame_room(left.min(port.limits().longest_frame()));
            let run = cursor.run(longest, |part| memory.source(part));
            if port.lends(run.len()) {
                let header = Header::new(kind::PUT, op.key.0, op.offset + done as u64);
                // SAFETY: the put owns the bytes, and they are taken back on every way to its end.
                if unsafe { port.lend_message(header, run, put.request()) } == Put::Full {
                    return false;
                }
                self.note_put(port, op, run.len() == left, true);
            } else {
                // SAFETY: `Memory` keeps a source valid and unchanged while it is borrowed.
                let bytes = unsafe { run.as_slice() };
                if !self.put(port, op, (done, bytes), run.len() == left, true) {
                    return false;
                }
            }
            cursor.advance(run.len());
            if run.len() == left {
                return true;
            }
        }
        false
    }

    /// Sends the signal of a put whose bytes have all been taken, if it has one. It cannot be
    /// refused, and nothing passes it.
    pub fn signal<L: Link>(&mut self, port: &mut Port<L>, op: &RmaOp, batch: bool) {
        if let Verb::Put(Some(signal)) = op.verb {
            port.put_or_queue(
                Header::new(kind::SIGNAL, op.key.0, signal.offset),
                signal.add,
                batch,
            );
            port.counters.count_sent(0);
            self.written = port.counters.messages_sent;
        }
    }

    /// With `fetch`, the old value is to come back for that request.
    pub fn atomic<L: Link>(
        &mut self,
        port: &mut Port<L>,
        op: &RmaOp,
        atomic: Atomic,
        fetch: Option<Request>,
        batch: bool,
    ) -> bool {
        let header =
            Header::new(kind::ATOMIC, op.key.0, op.offset).with_channel(atomic.code.into());
        let header = header.with_flags(if fetch.is_some() { flag::CALL } else { 0 });
        let body = encode_words([atomic.operand, atomic.expected, fetch.map_or(0, |it| it.0)]);
        let is_put = port.put_message(header, &body[..], 0, batch) != Put::Full;
        if is_put {
            self.written = port.counters.messages_sent;
        }
        is_put
    }

    /// Sends a get or a fetch, which then waits for its answer. False if it cannot go yet.
    pub fn ask<L: Link, M>(
        &mut self,
        port: &mut Port<L>,
        requests: &mut Requests<M>,
        slot: Slot,
        op: &RmaOp,
    ) -> bool {
        let (request, len) = (requests[slot].request(), requests[slot].len);
        let is_asked = self.asked_count < MAX_ASKED
            && match op.verb {
                Verb::Fetch(atomic) => self.atomic(port, op, atomic, Some(request), true),
                _ => {
                    let body = [request.0, len as u64].map(u64::to_le_bytes);
                    let header = Header::new(kind::GET, op.key.0, op.offset);
                    port.put_message(header, body.as_flattened(), 0, true) != Put::Full
                }
            };
        if is_asked {
            requests[slot].state = State::Rma(op.kind(), RmaState::Asked);
            requests.push_back(&mut self.asked, slot);
            self.asked_count += 1;
        }
        is_asked
    }

    pub fn remove_asked<M>(&mut self, requests: &mut Requests<M>, slot: Slot) {
        requests.unlink(&mut self.asked, slot);
        self.asked_count -= 1;
    }
}
