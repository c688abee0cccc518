//! The initiator's side of the accesses that go in frames, which the target's worker carries out.

use super::pending::Pending;
use super::relay::Relay;
use super::table::Table;
use super::{RmaOp, Verb};
use crate::body::Joined;
use crate::frame::{Header, encode_words, flag, kind};
use crate::gate::Pass;
use crate::link::{Link, Put};
use crate::port::{Class, Port};
use crate::segments::{Batch, MOST_PER_BATCH, Segment};
use crate::{ArrayAtomic, Atomic, Request};

/// The most segments of gets, and fetches, that wait for one peer's answers. Further ones wait their turn.
pub(super) const MAX_ASKED: usize = 1 << 16;
/// What the fetch of an array counts for, so that the old values which wait at a target are bounded too.
pub(super) const ARRAY_WEIGHT: usize = 16;
/// One get asks for no more than this many turns ahead.
const TURNS_AHEAD: usize = 16;

/// The gate and the region's address, for a put that the kernel could carry out too.
pub(super) type Relayed<'a> = Option<(&'a Pass, u64)>;

#[derive(Default)]
pub(super) struct Framed {
    pub relay: Relay,
    /// How many segments of gets wait for their answers, with each fetch and each list of puts.
    pub asked: usize,
    /// Counts of messages: up to the last write in a frame, and up to the last that a receipt was
    /// asked for.
    written: u64,
    receipt_asked_at: u64,
    /// What `written` was when earlier writes of any kind last came to depend on a receipt.
    handed_over_at: u64,
    /// The last frame of an access was a table for these bytes of this list, which have yet to follow.
    table_for: Option<(Request, usize, usize)>,
}

#[inline(always)]
fn asking_if(wants_receipt: bool, header: Header) -> Header {
    header.with_flags(if wants_receipt { flag::ACKNOWLEDGED } else { 0 })
}

impl Framed {
    /// Whether every frame so far has taken effect, if the peer has `acknowledged` messages.
    #[inline(always)]
    pub fn has_landed(&self, acknowledged: u64) -> bool {
        acknowledged >= self.written && self.asked == 0 && self.relay.has_landed()
    }

    pub fn written(&self) -> u64 {
        self.written
    }

    /// The same for the writes up to these counts of messages and of relayed frames.
    pub fn has_landed_through(&self, written: u64, relayed: u64, acknowledged: u64) -> bool {
        acknowledged >= written.max(self.handed_over_at) && self.relay.first() >= relayed
    }

    /// Leaves the frames in the ring to the target.
    pub fn abandon_relay<L: Link>(&mut self, port: &Port<L>) {
        if self.relay.abandon() {
            self.note_written(port);
            self.handed_over_at = self.written;
        }
    }

    /// Only a receipt for all the frames so far will show that they have taken effect.
    #[inline(always)]
    pub fn note_written<L: Link>(&mut self, port: &Port<L>) {
        self.written = port.counters.messages_sent;
    }

    /// The same after a write's own frame, which may have asked for that receipt.
    #[inline(always)]
    fn note_frame<L: Link>(&mut self, port: &Port<L>, header: Header) {
        self.note_written(port);
        if header.has(flag::ACKNOWLEDGED) {
            self.receipt_asked_at = self.written;
        }
    }

    /// Asks for the receipt that would show that, unless it has been asked for.
    pub fn ask_for_receipt<L: Link>(&mut self, port: &mut Port<L>, acknowledged: u64) {
        if self.written > self.receipt_asked_at.max(acknowledged)
            && port.put_frame(Header::new(kind::FLUSH, 0, 0), &[])
        {
            self.receipt_asked_at = port.counters.messages_sent;
        }
    }

    /// Sends one run of a put's bytes, and its signal after the last of them.
    ///
    /// # Safety
    /// The run must be valid for reading, and not change meanwhile.
    #[inline(always)]
    pub unsafe fn put<L: Link>(
        &mut self,
        port: &mut Port<L>,
        (op, run): (&RmaOp, Segment),
        relayed: Relayed,
        (is_last, batch): (bool, bool),
    ) -> bool {
        let signals = is_last && matches!(op.verb, Verb::Put(Some(_)));
        let header = Header::new(kind::PUT, op.key.0, run.offset);
        let is_put = match relayed {
            // SAFETY: the caller keeps the run readable.
            Some((pass, base)) => unsafe {
                self.relay.put(port, pass, (header, Batch::of(&run)), base)
            },
            None => {
                // SAFETY: the caller keeps the run readable and unchanged.
                let bytes = unsafe { run.local.as_slice() };
                let header = asking_if(is_last && op.is_acknowledged, header);
                let is_put =
                    port.put_message(header, bytes, (Class::Access, bytes.len()), batch || signals)
                        != Put::Full;
                if is_put {
                    self.note_frame(port, header);
                }
                is_put
            }
        };
        if is_put && signals {
            self.signal(port, op, batch);
        }
        is_put
    }

    /// Sends a put from where it is, and lends its long frames. False if the link filled up first, or its turn is over.
    pub fn put_rest<L: Link>(
        &mut self,
        port: &mut Port<L>,
        (put, request): (&mut Pending, Request),
        relayed: Relayed,
    ) -> bool {
        let (turn_end, last_segment) =
            (put.sent.done + port.limits().turn(), put.sent.at + MOST_PER_BATCH);
        while put.sent.done < turn_end && put.sent.at < last_segment {
            let len = match put.is_list && put.len > 0 {
                true => self.put_batch(port, (put, request), relayed),
                false => self.put_run(port, (put, request), relayed),
            };
            let Some(len) = len else { return false };
            put.advance(len);
            put.is_in_frames = true;
            if put.is_all_sent() {
                self.signal(port, &put.op, true);
                return true;
            }
        }
        false
    }

    /// Gives the length of what the link took.
    fn put_run<L: Link>(
        &mut self,
        port: &mut Port<L>,
        (put, request): (&Pending, Request),
        relayed: Relayed,
    ) -> Option<usize> {
        let most = port.limits().always_eager().max(crate::MAX_TRY_SEND);
        let longest = port.frame_room((put.len - put.sent.done).min(most));
        let run = put.sent.run(&put.segments, longest);
        let is_last = put.sent.done + run.local.len() == put.len;
        if port.lends(run.local.len()) {
            let header = Header::new(kind::PUT, put.op.key.0, run.offset);
            let header = asking_if(is_last && put.op.is_acknowledged, header);
            // SAFETY: the put owns the bytes, and they are taken back on every way to its end.
            (unsafe { port.lend_message(header, run.local, Class::Access, request) } != Put::Full)
                .then_some(())?;
            self.note_frame(port, header);
        } else {
            // The caller sends any signal.
            let op = RmaOp { verb: Verb::Put(None), ..put.op };
            // SAFETY: the put owns the bytes.
            unsafe { self.put(port, (&op, run), relayed, (is_last, true)) }.then_some(())?;
        }
        Some(run.local.len())
    }

    /// The same for a list, as a table of places and then their bytes. The target answers the last table,
    /// unless that is relayed.
    fn put_batch<L: Link>(
        &mut self,
        port: &mut Port<L>,
        (put, request): (&Pending, Request),
        relayed: Relayed,
    ) -> Option<usize> {
        let (done, batch) = (put.sent.done, put.sent.batch(&put.segments, port.chunk()));
        if self.table_for != Some((request, done, batch.len())) {
            let is_answered = relayed.is_none() && done + batch.len() == put.len;
            let header = Header::new(kind::PUT_LIST, put.op.key.0, request.0);
            let header = header.with_flags(if is_answered { flag::CALL } else { 0 });
            (port.has_room() && port.put(header, Table { done, batch }, true) != Put::Full)
                .then_some(())?;
            self.table_for = Some((request, done, batch.len()));
        }
        let header = Header::new(kind::DATA, 0, 0).with_flags(flag::LISTED);
        // SAFETY: the put owns the bytes, and they are taken back on every way to its end.
        unsafe {
            if let Some((pass, base)) = relayed {
                self.relay.put(port, pass, (header, batch), base).then_some(())?;
            } else {
                port.lend_batch(header, batch, request.0, false).then_some(())?;
                port.counters.count_sent(Class::Access, batch.len());
                self.note_written(port);
            }
        }
        self.table_for = None;
        Some(batch.len())
    }

    pub fn owes_bytes_of(&self, list: Request) -> bool {
        self.table_for.is_some_and(|(request, ..)| request == list)
    }

    /// The next batch of a list may go another way than the last table said.
    pub fn forget_table(&mut self) {
        self.table_for = None;
    }

    /// Sends the signal of a put whose bytes have all been taken, if it has one. It cannot be
    /// refused, and nothing passes it.
    pub fn signal<L: Link>(&mut self, port: &mut Port<L>, op: &RmaOp, batch: bool) {
        if let Verb::Put(Some(signal)) = op.verb {
            let header = Header::new(kind::SIGNAL, op.key.0, signal.offset);
            port.put_or_queue(header, signal.add, batch);
            port.counters.count_sent(Class::Access, 0);
            self.note_written(port);
        }
    }

    /// Has the next fence wait until the target has had its say about all that came before.
    pub fn await_verdict<L: Link>(&mut self, port: &mut Port<L>) {
        port.control(Header::new(kind::NUDGE, 0, 0).with_flags(flag::REMOTE), None);
        port.counters.count_sent(Class::Access, 0);
        self.note_written(port);
        self.handed_over_at = self.written;
    }

    /// With `fetch`, the old values are to come back for that request.
    pub fn array_atomic<L: Link>(
        &mut self,
        port: &mut Port<L>,
        (op, atomic): (&RmaOp, ArrayAtomic),
        (operands, fetch): (&[u8], Option<Request>),
        batch: bool,
    ) -> bool {
        let header =
            Header::new(kind::ARRAY_ATOMIC, op.key.0, op.offset).with_channel(atomic.encode());
        let header = asking_if(op.is_acknowledged && fetch.is_none(), header);
        let put = match fetch {
            Some(fetch) => {
                let body = Joined(operands, &fetch.0.to_le_bytes()[..]);
                port.put_message(header.with_flags(flag::CALL), body, (Class::Access, 0), batch)
            }
            None => port.put_message(header, operands, (Class::Access, 0), batch),
        };
        if put != Put::Full && fetch.is_none() {
            self.note_frame(port, header);
        }
        put != Put::Full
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
        let header = asking_if(op.is_acknowledged, header);
        let body = encode_words([atomic.operand, atomic.expected, fetch.map_or(0, |it| it.0)]);
        let is_put = port.put_message(header, &body[..], (Class::Access, 0), batch) != Put::Full;
        if is_put {
            self.note_frame(port, header);
        }
        is_put
    }

    /// Asks for more of a get, and says whether it has now asked for all.
    pub fn ask<L: Link>(
        &mut self,
        port: &mut Port<L>,
        get: &mut Pending,
        request: Request,
    ) -> bool {
        let turn = port.limits().turn();
        while !get.is_all_sent() {
            let is_far_ahead = get.sent.done - get.filled.done >= TURNS_AHEAD * turn
                || get.asked() >= TURNS_AHEAD * MOST_PER_BATCH;
            if is_far_ahead || self.asked >= MAX_ASKED {
                return false;
            }
            let table = Table { done: get.sent.done, batch: get.sent.batch(&get.segments, turn) };
            let header = Header::new(kind::GET, get.op.key.0, request.0).with_channel(get.round);
            if port.put_message(header, table, (Class::Access, 0), true) == Put::Full {
                return false;
            }
            let (len, before) = (table.batch.len(), get.asked());
            get.sent.advance(&get.segments, len);
            get.is_in_frames = true;
            self.asked += get.asked() - before;
            self.relay.note_asked(len);
        }
        true
    }

    /// Gives up on what a get has asked for and not had. The target is told if that is worth a frame. A frame
    /// that waits for room holds up the backlog, so a get that `goes_on` by the kernel queues none.
    pub fn withdraw<L: Link>(
        &mut self,
        port: &mut Port<L>,
        (get, request): (&mut Pending, Request),
        goes_on: bool,
    ) {
        let pause = Header::new(kind::PAUSE, request.0, 0).with_flags(flag::LISTED);
        match get.asked() > 1 || get.sent.done - get.filled.done > port.limits().chunk {
            true if goes_on => _ = port.put_frame(pause, &[]),
            true => port.control(pause, None),
            false => {}
        }
        self.asked -= get.asked();
        (get.sent, get.round) = (get.filled, get.round.wrapping_add(1));
    }
}
