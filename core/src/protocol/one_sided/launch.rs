//! Carries out the access at the head of a backlog, and takes the answers to those that read.

use super::direct::Hot;
use super::{Deed, Verb};
use crate::frame::{Header, encode_words, flag, kind};
use crate::link::{Link, Put};
use crate::list::Chained;
use crate::memory::{Body, Memory, Span};
use crate::protocol::Protocol;
use crate::protocol::ops::{Owner, Stage};
use crate::{Atomic, Error, Outcome, Request};

/// The most gets and fetches that wait for one peer's answers. Further ones wait their turn.
pub(super) const MAX_READING: usize = 1 << 16;

impl<L: Link, M: Memory> Protocol<L, M> {
    /// Puts a frame that a receipt counts on the link.
    #[inline(always)]
    fn put_counted(&mut self, slot: u32, header: Header, body: impl Body, batch: bool) -> bool {
        let state = &mut self.peers[slot];
        let put = state.link.as_mut().map_or(Put::Full, |link| link.put(header, body, batch));
        if put != Put::Full {
            state.count_sent(if header.kind() == kind::PUT { body.size() } else { 0 }, put);
            self.list_as_unsettled(slot);
        }
        put != Put::Full
    }

    fn note_written(&mut self, slot: u32) {
        let state = &mut self.peers[slot];
        state.reach.written = state.counters.messages_sent;
    }

    /// Sends a put's bytes from `done` on, and its signal after the last of them.
    ///
    /// # Safety
    /// `run` must be valid for reading, and not change meanwhile.
    #[inline(always)]
    pub(super) unsafe fn put_bytes(
        &mut self,
        slot: u32,
        deed: &Deed,
        (done, run): (usize, Span),
        is_last: bool,
        batch: bool,
    ) -> bool {
        let signals = is_last && matches!(deed.verb, Verb::Put(Some(_)));
        let header = Header::new(kind::PUT, deed.key.0, deed.offset + done as u64);
        // SAFETY: the caller's promise.
        if !self.put_counted(slot, header, unsafe { run.as_slice() }, batch || signals) {
            return false;
        }
        self.note_written(slot);
        if signals {
            self.send_signal(slot, deed, batch);
        }
        true
    }

    /// Sends the signal of a put whose bytes have all been taken, if it has one.
    pub(super) fn send_signal(&mut self, slot: u32, deed: &Deed, batch: bool) {
        if let Verb::Put(Some(signal)) = deed.verb {
            // It cannot be refused, and nothing passes a control frame.
            let header = Header::new(kind::SIGNAL, deed.key.0, signal.offset);
            self.peers[slot].count_sent(0, Put::Sent);
            self.control(slot, header, Some(signal.add));
            self.send_controls(slot, batch);
            self.note_written(slot);
        }
    }

    pub(super) fn put_atomic(
        &mut self,
        slot: u32,
        deed: &Deed,
        atomic: Atomic,
        fetch: Option<Request>,
        batch: bool,
    ) -> bool {
        let header =
            Header::new(kind::ATOMIC, deed.key.0, deed.offset).with_channel(atomic.code.into());
        let header = header.with_flags(if fetch.is_some() { flag::CALL } else { 0 });
        let body =
            encode_words([atomic.operand, atomic.expected, fetch.map_or(0, |fetch| fetch.0)]);
        let is_put = self.put_counted(slot, header, &body[..], batch);
        if is_put {
            self.note_written(slot);
        }
        is_put
    }

    /// False if it has to wait.
    pub(in crate::protocol) fn launch_access(&mut self, slot: u32, access: u32) -> bool {
        let (state, op) = (&mut self.peers[slot], &mut self.ops[access]);
        let (deed, len) = (op.deed, op.span.len());
        if op.owner == Owner::Nobody && matches!(deed.verb, Verb::Put(_)) {
            // This try has succeeded, so it cannot be denied. A revocation's answer is behind it.
            let region = state.reach.moves.region_of_try;
            return self.launch_move(slot, access, region);
        }
        let Some(attachment) = state.reach.attachments.get(&deed.key) else {
            self.ask_to_attach(slot, access);
            return false;
        };
        let extent = attachment.extent;
        let is_move = matches!(deed.verb, Verb::Put(_) | Verb::Get) && extent.allows(&deed, len);
        if let Some(region) = attachment.remote.filter(|_| is_move) {
            return self.launch_move(slot, access, region.start);
        }
        if let Some(update) = attachment.word_update(&deed) {
            return self.launch_update(slot, access, update);
        }
        let hot = attachment.mapped.as_ref().map(|mapped| Hot::new(deed.key, extent, mapped));
        let result = match (deed.verb, hot) {
            _ if !extent.allows(&deed, len) => Err(extent.denial(state.peer, &deed, len)),
            (Verb::Attach, _) => {
                op.status.len = usize::try_from(extent.size()).unwrap_or(usize::MAX);
                Ok(())
            }
            (_, Some(hot)) => {
                self.act_on_parts(slot, access, &hot);
                Ok(())
            }
            (Verb::Get | Verb::Fetch(_), None) => return self.ask_to_read(slot, access),
            (Verb::Update(atomic), None) if self.put_atomic(slot, &deed, atomic, None, true) => {
                Ok(())
            }
            (Verb::Put(_), None) if self.put_in_frames(slot, access) => Ok(()),
            (Verb::Update(_) | Verb::Put(_), None) => return false,
        };
        self.end_access(slot, access, result);
        true
    }

    /// The access has been checked against the region that `hot` was just made from.
    fn act_on_parts(&mut self, slot: u32, access: u32, hot: &Hot) {
        let (state, op) = (&mut self.peers[slot], &mut self.ops[access]);
        let (mut deed, mut last) = (op.deed, Span::EMPTY);
        for part in 0..op.memory.parts() {
            if part > 0 {
                // SAFETY: the operation owns its memory, and only a put has several parts.
                unsafe { state.act(hot, &Deed { verb: Verb::Put(None), ..deed }, last) };
                deed.offset += last.len() as u64;
            }
            last = op.memory.source(part);
        }
        // SAFETY: the operation owns its memory, and a get's can be written.
        let old = unsafe { state.act(hot, &deed, last) };
        op.status.immediate = old.filter(|_| matches!(deed.verb, Verb::Fetch(_)));
    }

    /// False if the link filled up first.
    fn put_in_frames(&mut self, slot: u32, put: u32) -> bool {
        loop {
            let (state, op) = (&mut self.peers[slot], &mut self.ops[put]);
            let (deed, done, memory) = (op.deed, op.transfer.cursor.done, &op.memory);
            let left = op.span.len() - done;
            let longest = state.frame_room(left.min(state.limits.longest_frame()));
            let run = op.transfer.cursor.run(longest, |part| memory.source(part));
            // SAFETY: the operation owns the bytes.
            if !unsafe { self.put_bytes(slot, &deed, (done, run), run.len() == left, true) } {
                return false;
            }
            self.ops[put].transfer.cursor.advance(run.len());
            if run.len() == left {
                return true;
            }
        }
    }

    fn ask_to_read(&mut self, slot: u32, read: u32) -> bool {
        let op = &mut self.ops[read];
        let (deed, request, len) = (op.deed, op.request, op.span.len());
        op.transfer.wanted = len;
        let is_asked = self.peers[slot].reach.reading_count < MAX_READING
            && match deed.verb {
                Verb::Fetch(atomic) => self.put_atomic(slot, &deed, atomic, Some(request), true),
                _ => {
                    let body = [request.0, len as u64].map(u64::to_le_bytes);
                    let header = Header::new(kind::GET, deed.key.0, deed.offset);
                    self.put_counted(slot, header, body.as_flattened(), true)
                }
            };
        if is_asked {
            self.unlist_access(slot, read);
            let reach = &mut self.peers[slot].reach;
            self.ops[read].stage =
                if let Verb::Get = deed.verb { Stage::Getting } else { Stage::Updating };
            self.ops.slots.push_back(&mut reach.reading, read);
            reach.reading_count += 1;
        }
        is_asked
    }

    /// Takes an operation out of the backlog, or out of those that read.
    pub(super) fn unlist_access(&mut self, slot: u32, op: u32) {
        let state = &mut self.peers[slot];
        if let Stage::Accessing | Stage::Settling = self.ops[op].stage {
            self.ops.slots.unlink(&mut state.out.backlog, op);
            state.reach.queued -= 1;
        } else {
            self.ops.slots.unlink(&mut state.reach.reading, op);
            state.reach.reading_count -= 1;
        }
    }

    /// Ends an access, a fence or a flush of memory, wherever it waits.
    pub(in crate::protocol) fn end_access(
        &mut self,
        slot: u32,
        op: u32,
        result: Result<(), Error>,
    ) {
        if result.as_ref().is_err_and(|error| self.stop_move(slot, op, error)) {
            return;
        }
        self.unlist_access(slot, op);
        let has_begun = match self.ops[op].stage {
            Stage::Accessing => self.ops[op].transfer.cursor.done > 0,
            stage => stage != Stage::Getting,
        };
        let outcome = if has_begun { Outcome::Unknown } else { Outcome::NotDone };
        self.ops.finish(op, result.map_err(|error| error.with_outcome(outcome)));
    }

    pub(in crate::protocol) fn on_fetched(&mut self, slot: u32, header: Header) {
        if let Some(fetch) = self.ops.named_by(self.peers[slot].peer, header.a, Stage::Updating) {
            self.ops[fetch].status.immediate = Some(header.b);
            self.end_access(slot, fetch, Ok(()));
        }
    }

    /// Fails what was under way with a peer that has ended, and unmaps its regions.
    pub(in crate::protocol) fn fail_accesses(&mut self, slot: u32, error: &Error) {
        self.unlist_if_nothing_is_lost(slot);
        self.fail_moves(slot, error);
        let state = &self.peers[slot];
        let is_ours = |&op: &u32| matches!(self.ops[op].stage, Stage::Accessing | Stage::Settling);
        let queued = self.ops.slots.walk(&state.out.backlog).filter(is_ours);
        let ops: Vec<u32> = self.ops.slots.walk(&state.reach.reading).chain(queued).collect();
        self.peers[slot].closing.lost |=
            ops.iter().any(|&op| self.ops[op].stage == Stage::Accessing);
        ops.into_iter().for_each(|op| self.end_access(slot, op, Err(error.clone())));
        let reach = &mut self.peers[slot].reach;
        reach.moves = std::mem::take(reach).moves;
    }
}
