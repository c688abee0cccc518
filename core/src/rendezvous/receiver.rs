//! The life of an RTS at its receiver, from its arrival to its FIN.
//!
//! The RTS keeps its entry in the unexpected queue until the FIN, hidden from matching, so that a
//! cancelled receive can put the message back.

use std::collections::VecDeque;

use foldhash::{HashMap, HashSet};

use super::pull::{Ending, Pulls};
use super::read::Reads;
use crate::copy::copy;
use crate::direct::Place;
use crate::frame::{Header, flag, kind, words};
use crate::handle::MessageId;
use crate::link::Link;
use crate::matching::{Content, Posting, Rts, Source, Unexpected};
use crate::memory::{Cursor, Memory, Span};
use crate::port::{Class, Port};
use crate::remote::RemotePlace;
use crate::request::{ReceiveState, Requests, Side, Slot, State};
use crate::{Error, ErrorKind, MAX_RENDEZVOUS, Status, Violation, error};

/// All that a receiver may touch besides itself.
pub(crate) struct Scope<'a, L, M> {
    pub port: &'a mut Port<L>,
    pub requests: &'a mut Requests<M>,
    pub unexpected: &'a mut Unexpected,
}

/// A receive whose message was withdrawn. The caller posts it again, or fails it.
pub(crate) struct Returned {
    pub receive: Slot,
    /// A claim's receive has none.
    pub posting: Option<Posting>,
}

struct Transfer {
    /// Its RTS in the unexpected queue, where it is set aside meanwhile.
    message: u32,
    posting: Option<Posting>,
    /// How much of the payload the receive has room for.
    wanted: usize,
    cursor: Cursor,
}

/// One peer's rendezvous messages.
#[derive(Default)]
pub(crate) struct Receiver {
    /// The unexpected queue's slots of the unfinished RTSs, by the sender's id.
    unfinished: HashMap<u64, u32>,
    stripes: HashMap<u64, Stripes>,
    transfers: Side<Transfer>,
    /// Those whose receives wait their turn to copy or read. An entry can outlast its receive.
    turns: VecDeque<MessageId>,
    pulls: Pulls,
    reads: Reads,
    /// The withdrawals so far that were also counted in the cancellation epoch.
    withdrawals_seen: u32,
    returned: VecDeque<Returned>,
}

/// What a link has added to an RTS of a payload that lies on several rails. Most have none.
pub(crate) type Stripes = Box<[u8]>;
const REMOTE_BODY: usize = 32;
const MAX_STRIPES: usize = 256;

/// An RTS, and the length of its payload.
///
/// # Safety
/// `body` must be valid for reading.
pub(crate) unsafe fn parse_rts(
    frame: Header,
    body: Span,
) -> Result<((Rts, Stripes), usize), Violation> {
    let mut stripes = Stripes::default();
    let (send, len, source) = if frame.has(flag::REMOTE) {
        // SAFETY: the caller vouches for `body`.
        let [send, len, address, key] = unsafe { words(body.part(0, REMOTE_BODY)) }?;
        let rest = body.part(REMOTE_BODY, MAX_STRIPES);
        stripes = vec![0; rest.len()].into();
        // SAFETY: as above, and the lengths are the same.
        unsafe { copy(rest.as_ptr(), stripes.as_mut_ptr(), rest.len()) };
        let place = RemotePlace { address, key: key as u32, generation: (key >> 32) as u32 };
        (send, len, Some(Source::Remote(place)))
    } else {
        // SAFETY: the caller vouches for `body`.
        let [send, len, place] = unsafe { words(body) }?;
        (send, len, Place::decode(&frame, place).map(Source::Direct))
    };
    let len =
        usize::try_from(len).map_err(|_| "it sent an RTS for more than an address can count")?;
    Ok(((Rts { send, source, taker: None }, stripes), len))
}

impl Receiver {
    pub fn has_unfinished(&self) -> bool {
        !self.unfinished.is_empty()
    }

    pub fn has_work(&self) -> bool {
        !(self.turns.is_empty() && self.pulls.is_empty() && self.reads.is_empty())
    }

    pub fn awaits_adapter(&self) -> bool {
        !self.reads.is_empty()
    }

    /// Whether the sender may be writing into a receive's buffer.
    pub fn awaits_sender(&self) -> bool {
        !self.pulls.is_empty()
    }

    /// The unexpected queue's slots of the unfinished RTSs, oldest first.
    pub fn in_order(&self, unexpected: &Unexpected) -> Vec<u32> {
        let mut messages: Vec<u32> = self.unfinished.values().copied().collect();
        messages.sort_unstable_by_key(|&message| unexpected[message].arrival);
        messages
    }

    pub fn next_returned(&mut self) -> Option<Returned> {
        self.returned.pop_front()
    }

    /// Adds an RTS to the unexpected queue, where no pattern finds it yet.
    pub fn on_rts<L, M>(
        &mut self,
        scope: &mut Scope<L, M>,
        (class, status): (Class, Status),
        (rts, stripes): (Rts, Stripes),
    ) -> Result<u32, Violation> {
        if self.unfinished.len() >= MAX_RENDEZVOUS || self.unfinished.contains_key(&rts.send) {
            return Err("it sent too many RTSs, or the same one twice");
        }
        let arrival = scope.unexpected.next_arrival();
        let message = scope.unexpected.add(status, arrival, Content::Rts(rts));
        self.unfinished.insert(rts.send, message);
        if !stripes.is_empty() {
            self.stripes.insert(rts.send, stripes);
        }
        scope.port.counters.count_received(class, status.len);
        scope.port.counters.rendezvous_received += 1;
        Ok(message)
    }

    /// Gives the unexpected queue's slot of the RTS.
    fn forget(&mut self, send: u64) -> Option<u32> {
        if !self.stripes.is_empty() {
            self.stripes.remove(&send);
        }
        self.unfinished.remove(&send)
    }

    /// Forgets an RTS, and tells its sender that the buffer is no longer needed.
    pub fn put_fin<L: Link, M>(&mut self, scope: &mut Scope<L, M>, message: u32, flags: u8) {
        let send = scope.unexpected[message].rts().send;
        self.forget(send);
        scope.unexpected.remove(message);
        scope.port.control(Header::new(kind::FIN, send, 0).with_flags(flags), None);
    }

    /// Starts a receive that has the message's status, and room for `wanted` bytes of it.
    pub fn start<L: Link, M: Memory>(
        &mut self,
        scope: &mut Scope<L, M>,
        (receive, posting): (Slot, Option<Posting>),
        message: u32,
        wanted: usize,
    ) {
        scope.unexpected.set_aside(message);
        let (record, rts) = (&mut scope.requests[receive], scope.unexpected[message].rts());
        record.side =
            self.transfers.insert(Transfer { message, posting, wanted, cursor: Cursor::default() });
        rts.taker = Some(receive);
        let is_reachable = match rts.source {
            Some(Source::Direct(place)) => scope.port.direct().is_some_and(|it| it.reaches(place)),
            Some(Source::Remote(_)) => scope.port.remote().is_some(),
            None => false,
        };
        if !is_reachable || record.memory.single_sink().is_none() {
            return self.put_cts(scope, receive);
        }
        record.state = State::Receive(ReceiveState::Matched);
        // Withdrawals leave their entries behind, and copies that are held up remove none.
        if self.turns.len() > 2 * self.unfinished.len() + 32 {
            let mut seen = HashSet::default();
            self.turns.retain(|&id| scope.unexpected.resolve(id).is_some_and(|it| seen.insert(it)));
        }
        self.turns.push_back(scope.unexpected.id(message));
    }

    /// Asks for a payload in frames. An empty one is asked for too: since no receive completes
    /// without the sender's answer, a sender that cancels knows how far its message got.
    fn put_cts<L: Link, M>(&mut self, scope: &mut Scope<L, M>, receive: Slot) {
        let record = &mut scope.requests[receive];
        record.state = State::Receive(ReceiveState::Streaming);
        let Transfer { message, wanted, .. } = self.transfers[record.side];
        let send = scope.unexpected[message].rts().send;
        scope.port.control(Header::new(kind::CTS, send, record.request().0), Some(wanted as u64));
    }

    /// Where a streaming receive is in its buffer, and how much it wants in all.
    pub fn progress_of(&mut self, side: u32) -> (&mut Cursor, usize) {
        let transfer = &mut self.transfers[side];
        (&mut transfer.cursor, transfer.wanted)
    }

    /// Completes a receive, with a FIN that has `flags`.
    ///
    /// # Safety
    /// All that the receive wanted must have been written.
    pub unsafe fn complete<L: Link, M: Memory>(
        &mut self,
        scope: &mut Scope<L, M>,
        receive: Slot,
        flags: u8,
    ) {
        let Transfer { message, wanted, .. } = self.transfers.remove(scope.requests[receive].side);
        self.put_fin(scope, message, flags);
        scope.port.counters.received_directly += u64::from(flags == flag::COUNTED);
        // SAFETY: the caller says that this much was written.
        unsafe { scope.requests.finish_receive(receive, wanted) };
    }

    fn fail<M: Memory>(&mut self, requests: &mut Requests<M>, receive: Slot, error: Error) {
        self.transfers.remove(requests[receive].side);
        requests.fail(receive, error);
    }

    fn hand_back<M>(&mut self, requests: &Requests<M>, receive: Slot) {
        let posting = self.transfers.remove(requests[receive].side).posting;
        self.returned.push_back(Returned { receive, posting });
    }

    /// Moves on the payloads that this side takes for itself, and says whether anything happened.
    pub fn advance<L: Link, M: Memory>(&mut self, scope: &mut Scope<L, M>) -> bool {
        if scope.port.remote().is_some() {
            return self.advance_reads(scope);
        }
        if !self.has_work() {
            return false;
        }
        let has_ended = self.end_pulls(scope);
        self.start_pulls(scope);
        // Once a receive is complete, the program hears of it before another copy starts.
        has_ended || {
            let seen = self.withdrawals_seen;
            scope.port.direct().is_some_and(|it| self.pulls.copy(it, seen)) | self.end_pulls(scope)
        }
    }

    /// The next receive whose turn it is, with its RTS and its buffer.
    fn next_turn<L, M: Memory>(&mut self, scope: &mut Scope<L, M>) -> Option<(Slot, Rts, Span)> {
        // By now an entry's message may be gone, or have been received and put back whole.
        std::iter::from_fn(|| self.turns.pop_front()).find_map(|id| {
            let message = scope.unexpected.resolve(id)?;
            let Content::Rts(rts) = scope.unexpected[message].content else { return None };
            let record = &mut scope.requests[rts.taker?];
            (record.state == State::Receive(ReceiveState::Matched)).then_some(())?;
            let buffer = record.memory.single_sink()?.part(0, self.transfers[record.side].wanted);
            record.state = State::Receive(ReceiveState::Taking);
            Some((rts.taker?, rts, buffer))
        })
    }

    fn start_pulls<L: Link, M: Memory>(&mut self, scope: &mut Scope<L, M>) {
        while self.pulls.has_room()
            && let Some((receive, Rts { send, source: Some(Source::Direct(from)), .. }, buffer)) =
                self.next_turn(scope)
        {
            let helper = scope.requests[receive].memory.peers_may_write().then_some(send);
            // SAFETY: the receive owns the buffer, and does not end before its pull has.
            unsafe { self.pulls.start(scope.port, receive, (from, buffer), helper) };
        }
    }

    fn end_pulls<L: Link, M: Memory>(&mut self, scope: &mut Scope<L, M>) -> bool {
        let mut any = false;
        while let Some(direct) = scope.port.direct()
            && let Some((receive, ending)) = self.pulls.next_ended(direct, self.withdrawals_seen)
        {
            match ending {
                Ending::Stopped(error) => self.fail(scope.requests, receive, error),
                Ending::Refused => self.put_cts(scope, receive),
                // SAFETY: every chunk was read by this side or written by the other.
                Ending::Copied => unsafe { self.complete(scope, receive, flag::COUNTED) },
            }
            any = true;
        }
        any
    }

    /// The adapter has finished with a receive's buffer.
    fn end_stopped<M: Memory>(&mut self, requests: &mut Requests<M>, receive: Slot, error: Error) {
        match requests[receive].state {
            State::Receive(ReceiveState::Returning) => self.hand_back(requests, receive),
            _ => self.fail(requests, receive, error),
        }
    }

    /// Asks in frames for all that the adapter had been reading, which it no longer is.
    pub fn restart_reads<L: Link, M: Memory>(&mut self, scope: &mut Scope<L, M>) {
        for (receive, stopped) in self.reads.take_all() {
            match stopped {
                Some(error) => self.end_stopped(scope.requests, receive, error),
                None => self.put_cts(scope, receive),
            }
        }
    }

    fn advance_reads<L: Link, M: Memory>(&mut self, scope: &mut Scope<L, M>) -> bool {
        let mut worked = false;
        while let Some(receive) = scope.port.remote().and_then(|remote| remote.next_landed()) {
            if let Some(error) = self.reads.on_landed(receive) {
                self.end_stopped(scope.requests, receive, error);
            }
            worked = true;
        }
        // The read of the cancellation epoch is posted before further payload reads, so as not to queue behind them.
        worked |= scope.port.remote().is_some_and(|remote| self.reads.consult_epoch(remote));
        while let Some(receive) = self.reads.next_good(self.withdrawals_seen) {
            // SAFETY: the adapter wrote all of it.
            unsafe { self.complete(scope, receive, flag::COUNTED) };
            worked = true;
        }
        while scope.port.remote().is_some_and(|remote| self.reads.has_room(remote))
            && let Some((receive, Rts { send, source: Some(Source::Remote(from)), .. }, buffer)) =
                self.next_turn(scope)
        {
            let stripes = self.stripes.get(&send).map_or(&[][..], |stripes| stripes);
            // Stripes are counted from the payload's end.
            let is_cut_short = !stripes.is_empty()
                && scope.unexpected[self.unfinished[&send]].status.len > buffer.len();
            // SAFETY: the receive owns the buffer, and does not end before its read has.
            let start =
                |remote| unsafe { self.reads.start(remote, receive, (from, stripes), buffer) };
            let has_started = !is_cut_short && scope.port.remote().is_some_and(start);
            if !has_started {
                self.put_cts(scope, receive);
            }
            worked = true;
        }
        worked
    }

    /// Stops whatever is filling a receive's buffer. False if a chunk is still being written: the
    /// receive then fails with `error` when that ends.
    fn stop<L: Link, M: Memory>(
        &mut self,
        scope: &mut Scope<L, M>,
        receive: Slot,
        error: &Error,
    ) -> bool {
        let port = &mut *scope.port;
        let is_secured = port.direct().is_none_or(|direct| self.pulls.stop(direct, receive, error))
            && port.remote().is_none_or(|remote| self.reads.stop(remote, receive, error));
        if !is_secured {
            scope.requests[receive].state = State::Receive(ReceiveState::Stopping);
            schedule_eviction(scope, receive);
        }
        is_secured
    }

    /// Tries to take a stopping receive's buffer back from a sender that has not ended its chunk.
    pub fn evict_sender<L: Link, M: Memory>(&mut self, scope: &mut Scope<L, M>, receive: Slot) {
        scope.port.direct().into_iter().for_each(|direct| self.pulls.evict(direct, receive));
        schedule_eviction(scope, receive);
    }

    pub fn on_withdraw<L: Link, M: Memory>(&mut self, scope: &mut Scope<L, M>, frame: Header) {
        self.withdrawals_seen = self.withdrawals_seen.wrapping_add(frame.has(flag::COUNTED).into());
        let Some(message) = self.forget(frame.a) else { return };
        let Rts { send, source, taker } = *scope.unexpected[message].rts();
        scope.unexpected.remove(message);
        let is_remote = matches!(source, Some(Source::Remote(_)));
        if is_remote {
            // A read of memory that is no longer registered would break the link, so the sender
            // waits for this before it deregisters.
            scope.port.control(Header::new(kind::FIN, send, 0).with_flags(flag::DECLINED), None);
        }
        let Some(receive) = taker else { return };
        if self.stop(scope, receive, &error::plain(ErrorKind::Withdrawn)) {
            self.hand_back(scope.requests, receive);
        } else if is_remote {
            scope.requests[receive].state = State::Receive(ReceiveState::Returning);
        }
    }

    /// Ends a receive early. It gives the message that it had, if any, and whether that had been
    /// matched and not claimed. The caller then lets another receive take it.
    pub fn cancel<L: Link, M: Memory>(
        &mut self,
        scope: &mut Scope<L, M>,
        receive: Slot,
        error: Error,
    ) -> Option<(u32, bool)> {
        let (state, side) = (scope.requests[receive].state, scope.requests[receive].side);
        let Transfer { message, posting, .. } = self.transfers[side];
        let has_message = state != State::Receive(ReceiveState::Returning);
        if has_message {
            let rts = scope.unexpected[message].rts();
            rts.taker = None;
            if state == State::Receive(ReceiveState::Streaming) {
                scope.port.control(Header::new(kind::PAUSE, rts.send, 0), None);
            }
        }
        if self.stop(scope, receive, &error) {
            self.fail(scope.requests, receive, error);
        }
        has_message.then_some((message, posting.is_some()))
    }

    /// Drops an ended peer's RTSs, and fails the receives that had them.
    pub fn fail_all<L: Link, M: Memory>(&mut self, scope: &mut Scope<L, M>, error: &Error) {
        for message in self.in_order(scope.unexpected) {
            if let Some(receive) = scope.unexpected[message].rts().taker
                && self.stop(scope, receive, error)
            {
                self.fail(scope.requests, receive, error.clone());
            }
            scope.unexpected.remove(message);
        }
        (self.unfinished, self.stripes, self.turns) = Default::default();
    }
}

/// A sender that has been stopped sends no wake-up, so the receive's deadline is the timer.
fn schedule_eviction<L: Link, M: Memory>(scope: &mut Scope<L, M>, receive: Slot) {
    if let Some(when) = scope.port.direct().and_then(|direct| direct.eviction_time()) {
        scope.requests.set_deadline(receive, when);
    }
}
