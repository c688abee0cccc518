//! Accepts one-sided operations, and does at once those that can be.

use std::mem::ManuallyDrop;

use super::Protocol;
use crate::copy::copy;
use crate::link::Link;
use crate::memory::{Memory, Span};
use crate::peer::PeerState;
use crate::piece::Checked;
use crate::request::{Purpose, Queue, RmaState, Slot, State};
use crate::rma::{Obstacle, RmaOp, Verb, revoked, unknown_tally};
use crate::{
    Access, Atomic, Error, ErrorKind, Notify, Outcome, Peer, RemoteKey, Request, Status, Tally,
    error, status_of,
};

impl Access {
    #[inline(always)]
    pub(super) fn op(&self, verb: Verb) -> RmaOp {
        let &Self { key, offset, immediate, is_acknowledged, .. } = self;
        RmaOp { key, offset, verb, immediate, is_acknowledged }
    }
}

impl<L: Link, M: Memory> Protocol<L, M> {
    /// Does the whole operation if nothing has to be waited for. It gives an atomic's old value.
    ///
    /// # Safety
    /// `local` must be valid for writing for a get. For a put it must be valid for reading, and not
    /// change meanwhile.
    #[inline(always)]
    unsafe fn act_now(
        &mut self,
        access: &Access,
        verb: Verb,
        local: Span,
        batch: bool,
    ) -> Option<u64> {
        let PeerState { port, initiator, .. } = self.peers.get_mut(access.peer)?;
        // SAFETY: the caller vouches for `local`.
        unsafe {
            (initiator.act_on_hot(port, &access.op(verb), local))
                .inspect(|_| access.op(verb).count(&mut port.counters, local.len(), false))
                .or_else(|| self.act_afresh(access.peer.slot(), &access.op(verb), local, batch))
        }
    }

    /// # Safety
    /// As for `act_now`.
    #[inline(never)]
    unsafe fn act_afresh(
        &mut self,
        slot: u32,
        op: &RmaOp,
        local: Span,
        batch: bool,
    ) -> Option<u64> {
        let PeerState { port, initiator, lifecycle, .. } = &mut self.peers[slot];
        if lifecycle.is_closing() {
            return None;
        }
        // SAFETY: the caller vouches for `local`.
        let (old, is_under_way) = unsafe { initiator.act(port, op, local, batch) }?;
        op.count(&mut port.counters, local.len(), false);
        if is_under_way {
            self.list_as_unsettled(slot);
        }
        Some(old)
    }

    #[inline(always)]
    pub fn try_put(&mut self, access: Access, bytes: &[u8]) -> Result<(), Error> {
        self.try_access(access, Verb::Put(access.signal), bytes)
    }

    #[inline(always)]
    pub fn try_atomic(&mut self, access: Access, atomic: Atomic) -> Result<(), Error> {
        self.try_access(access, Verb::Update(atomic), &[])
    }

    #[inline(always)]
    pub(super) fn try_access(
        &mut self,
        access: Access,
        verb: Verb,
        bytes: &[u8],
    ) -> Result<(), Error> {
        if bytes.len() <= crate::MAX_TRY_SEND {
            // SAFETY: neither verb writes the bytes.
            let done = unsafe { self.act_now(&access, verb, Span::of(bytes), access.more) };
            if done.is_some() {
                return Ok(());
            }
        }
        self.try_again(access.peer, &access.op(verb), bytes, access.more)
    }

    #[cold]
    fn try_again(
        &mut self,
        peer: Peer,
        op: &RmaOp,
        bytes: &[u8],
        batch: bool,
    ) -> Result<(), Error> {
        self.clear_for_try(peer, bytes.len())?;
        self.tend_accesses(peer.slot());
        // SAFETY: neither verb writes the bytes.
        if unsafe { self.act_afresh(peer.slot(), op, Span::of(bytes), batch) }.is_some() {
            return Ok(());
        }
        let PeerState { port, initiator, .. } = &mut self.peers[peer.slot()];
        if initiator.take_cut() {
            return Err(self.count_failure(peer, revoked(peer).with_outcome(Outcome::Unknown)));
        }
        match initiator.obstacle(port, peer, op, bytes.len()) {
            Obstacle::Denied(error) => return Err(self.count_failure(peer, error)),
            // The attach that found this out has been counted as the failure.
            Obstacle::UnknownKey => return Err(self.unknown_key(peer)),
            Obstacle::NeedsCopy => return self.post_access(peer, *op, copy_of(bytes)?),
            Obstacle::Unattached => {
                self.post_access(
                    peer,
                    RmaOp { offset: 0, verb: Verb::Attach, immediate: None, ..*op },
                    M::default(),
                )?;
            }
            Obstacle::NoRoom => {}
        }
        let state = &mut self.peers[peer.slot()];
        *if state.initiator.is_clear() { &mut state.awaits_room } else { &mut state.awaits_turn } =
            true;
        Err(error::plain(ErrorKind::WouldBlock))
    }

    fn post_access(&mut self, peer: Peer, op: RmaOp, memory: M) -> Result<(), Error> {
        self.post_by(Status::of_peer(peer), None, memory, |protocol, it| {
            protocol.queue_access(it, op)
        })
    }

    /// A fetch that needs no operation, as on a mapped region.
    #[inline(always)]
    pub fn fetch_now(&mut self, access: &Access, atomic: Atomic) -> Option<u64> {
        // SAFETY: it has no bytes.
        unsafe { self.act_now(access, Verb::Fetch(atomic), Span::EMPTY, false) }
    }

    /// The same for a get.
    #[inline(always)]
    pub fn get_now(&mut self, access: &Access, room: &mut [u8]) -> bool {
        let room = Span::new(room.as_mut_ptr(), room.len());
        // SAFETY: it is a slice.
        unsafe { self.act_now(access, Verb::Get, room, false) }.is_some()
    }

    /// The same for a put, which is sent now and not left in a batch.
    #[inline(always)]
    pub fn put_bytes_now(&mut self, access: &Access, bytes: &[u8]) -> bool {
        // SAFETY: it is a slice.
        unsafe { self.act_now(access, Verb::Put(access.signal), Span::of(bytes), access.more) }
            .is_some()
    }

    pub fn attach_region(&mut self, peer: Peer, key: RemoteKey, token: u64) -> Request {
        self.start_slowly(&Access::new(peer, key, 0), Verb::Attach, M::default(), token.into())
    }

    #[inline(always)]
    pub fn put(&mut self, access: Access, memory: M, notify: Notify) -> Request {
        let local = (memory.parts() == 1).then(|| memory.source(0));
        self.start_access(access, Verb::Put(access.signal), (memory, local), notify)
    }

    #[inline(always)]
    pub fn get(&mut self, access: Access, mut memory: M, notify: Notify) -> Request {
        let local = memory.single_sink().map(|_| memory.source(0));
        self.start_access(access, Verb::Get, (memory, local), notify)
    }

    #[inline(always)]
    pub fn atomic(&mut self, access: Access, atomic: Atomic, notify: Notify) -> Request {
        self.start_access(access, Verb::Update(atomic), (M::default(), Some(Span::EMPTY)), notify)
    }

    #[inline(always)]
    pub fn fetch_atomic(&mut self, access: Access, atomic: Atomic, token: u64) -> Request {
        self.start_access(
            access,
            Verb::Fetch(atomic),
            (M::default(), Some(Span::EMPTY)),
            token.into(),
        )
    }

    /// `local` is the memory's bytes, if they are in one piece that suits the verb.
    #[inline(always)]
    pub(super) fn start_access(
        &mut self,
        access: Access,
        verb: Verb,
        (memory, local): (M, Option<Span>),
        notify: Notify,
    ) -> Request {
        // Dropping it on a panic would keep it out of registers.
        let memory = ManuallyDrop::new(memory);
        let local = local.filter(|_| self.tallies.knows(notify));
        // SAFETY: this call owns the memory.
        let done = local.and_then(|local| unsafe { self.act_now(&access, verb, local, true) });
        let memory = ManuallyDrop::into_inner(memory);
        let (Some(local), Some(old)) = (local, done) else {
            return self.start_slowly(&access, verb, memory, notify);
        };
        match notify {
            Notify::Token(token) => {
                let immediate = matches!(verb, Verb::Fetch(_)).then_some(old);
                self.requests.start_done(
                    Queue::PROGRAM,
                    token,
                    memory,
                    &Status { immediate, ..status_of(access.peer, local.len()) },
                )
            }
            Notify::Tally(tally) => {
                self.tallies.count(&mut self.requests, tally, Ok(()));
                self.requests.spent_request()
            }
        }
    }

    /// Takes a record that ends as `notify` says. The error is the request of one that has failed instead.
    pub(super) fn start_notified(
        &mut self,
        access: &Access,
        memory: M,
        notify: Notify,
    ) -> Result<Slot, Request> {
        let status = &Status::of_peer(access.peer);
        match notify {
            Notify::Token(token) => {
                Ok(self.requests.start_with(Queue::PROGRAM, token, memory, status))
            }
            Notify::Tally(tally) if self.tallies.has(tally) => {
                Ok(self.requests.start_for(Purpose::Tally, tally.0, memory, status))
            }
            Notify::Tally(tally) => Err(self.refuse(tally.0, memory, unknown_tally())),
        }
    }

    #[inline(never)]
    fn start_slowly(&mut self, access: &Access, verb: Verb, memory: M, notify: Notify) -> Request {
        let op = match self.start_notified(access, memory, notify) {
            Ok(op) => op,
            Err(refused) => return refused,
        };
        let request = self.requests[op].request();
        self.queue_access(op, access.op(verb));
        self.set_deadline_if_any(request, access.deadline);
        request
    }

    fn queue_access(&mut self, access: Slot, op: RmaOp) {
        let record = &mut self.requests[access];
        if matches!(op.verb, Verb::Get) && record.memory.single_sink().is_none() {
            let text = "a get needs one buffer that can be written; give a Vec or a SharedBuffer";
            return self.requests.fail(access, error::new(ErrorKind::InvalidInput, text));
        }
        let checked = Checked::whole(&record.memory, op.offset);
        self.queue_checked(access, (op, checked, false));
    }

    /// The flag says whether it is a list.
    pub(super) fn queue_checked(&mut self, access: Slot, checked: (RmaOp, Checked, bool)) {
        let peer = self.requests[access].peer;
        match self.admit(peer) {
            Ok(slot) if self.peers[slot].initiator.take_cut() => {
                self.requests.fail(access, revoked(peer).with_outcome(Outcome::Unknown));
            }
            Ok(slot) => self.join_backlog(slot, access, Some(checked)),
            Err(error) => self.requests.fail(access, error),
        }
    }

    /// Queues an access, or with none a fence.
    pub(super) fn join_backlog(
        &mut self,
        slot: u32,
        op: Slot,
        access: Option<(RmaOp, Checked, bool)>,
    ) {
        let PeerState { port, initiator, backlog, .. } = &mut self.peers[slot];
        initiator.accept((&mut self.requests[op], op), access, port.limits().turn());
        backlog.push(&mut self.requests, op);
        self.list_as_unsettled(slot);
        self.peers.schedule(slot);
        self.transmit(slot);
    }

    /// Carries out what a target on this host has left undone, and says whether there was work.
    #[inline]
    pub(super) fn tend_accesses(&mut self, slot: u32) -> bool {
        let PeerState { port, initiator, backlog, .. } = &mut self.peers[slot];
        initiator.awaits_target() && {
            let mut again = Vec::new();
            let worked = initiator.tend(port, &mut self.requests, &mut again);
            // They go before any fence that was waiting for them.
            again.into_iter().for_each(|get| backlog.put_first(&mut self.requests, get));
            worked
        }
    }

    /// Ends an access or a fence early, wherever it waits.
    pub(super) fn abort_access(&mut self, slot: u32, access: Slot, error: &Error) {
        let PeerState { port, initiator, backlog, receipts, .. } = &mut self.peers[slot];
        match self.requests[access].state {
            State::Rma(_, RmaState::Queued) => backlog.remove(&mut self.requests, access),
            State::Rma(_, RmaState::Batched) => receipts.remove(port, &mut self.requests, access),
            _ => {}
        }
        initiator.abort(port, &mut self.requests, access, error);
        self.peers.schedule(slot);
    }

    pub fn new_tally(&mut self) -> Tally {
        self.tallies.add()
    }

    pub fn free_tally(&mut self, tally: Tally) {
        self.tallies.remove(&mut self.requests, tally);
    }

    #[inline(always)]
    pub fn has_tally(&self, tally: Tally) -> bool {
        self.tallies.has(tally)
    }

    pub fn tally(&mut self, tally: Tally) -> Result<u64, Error> {
        self.reap_internal();
        self.tallies.read(tally)
    }

    pub fn watch_tally(&mut self, tally: Tally, count: u64, token: u64) -> Request {
        self.reap_internal();
        let watch = self.requests.start_bare(Peer::NONE, token, State::TallyWatch);
        self.tallies.watch(&mut self.requests, watch, tally, count);
        self.requests[watch].request()
    }
}

fn copy_of<M: Memory>(bytes: &[u8]) -> Result<M, Error> {
    let mut memory = M::allocate(bytes.len()).ok_or(error::plain(ErrorKind::OutOfMemory))?;
    let room = memory.single_sink().expect("new memory is in one part");
    // SAFETY: it was allocated to hold that many bytes, which are then written.
    unsafe {
        memory.set_single_filled(bytes.len());
        copy(bytes.as_ptr(), room.as_ptr(), bytes.len());
    }
    Ok(memory)
}
