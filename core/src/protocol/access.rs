//! Accepts one-sided operations, and does at once those that can be.

use std::mem::ManuallyDrop;

use super::Protocol;
use crate::link::Link;
use crate::memory::{Memory, Span, copy};
use crate::peer::PeerState;
use crate::remote::RemoteRegion;
use crate::request::{Purpose, Queue, RmaState, Slot, State};
use crate::rma::{Obstacle, RmaOp, Verb, unknown_tally};
use crate::{
    Access, Atomic, Error, ErrorKind, Extent, Mapped, Notify, Peer, RemoteKey, Request, Rights,
    Status, Tally, Violation, error, status_of,
};

impl Access {
    #[inline(always)]
    fn op(&self, verb: Verb) -> RmaOp {
        RmaOp { key: self.key, offset: self.offset, verb }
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
    fn try_access(&mut self, access: Access, verb: Verb, bytes: &[u8]) -> Result<(), Error> {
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
        // SAFETY: neither verb writes the bytes.
        if unsafe { self.act_afresh(peer.slot(), op, Span::of(bytes), batch) }.is_some() {
            return Ok(());
        }
        let PeerState { port, initiator, .. } = &mut self.peers[peer.slot()];
        match initiator.obstacle(port, peer, op, bytes.len()) {
            Obstacle::Denied(error) => return Err(error),
            Obstacle::UnknownKey => return Err(self.unknown_key(peer)),
            Obstacle::NeedsCopy => return self.post_access(peer, *op, copy_of(bytes)?),
            Obstacle::Unattached => {
                self.post_access(
                    peer,
                    RmaOp { offset: 0, verb: Verb::Attach, ..*op },
                    M::default(),
                )?;
            }
            Obstacle::NoRoom => {}
        }
        let state = &mut self.peers[peer.slot()];
        *if state.backlog.has_aside() { &mut state.awaits_turn } else { &mut state.awaits_room } =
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
    fn start_access(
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

    #[inline(never)]
    fn start_slowly(&mut self, access: &Access, verb: Verb, memory: M, notify: Notify) -> Request {
        let status = &Status::of_peer(access.peer);
        let op = match notify {
            Notify::Token(token) => self.requests.start_with(Queue::PROGRAM, token, memory, status),
            Notify::Tally(tally) if self.tallies.has(tally) => {
                self.requests.start_for(Purpose::Tally, tally.0, memory, status)
            }
            Notify::Tally(tally) => return self.refuse(tally.0, memory, unknown_tally()),
        };
        let request = self.requests[op].request();
        self.queue_access(op, access.op(verb));
        self.set_deadline_if_any(request, access.deadline);
        request
    }

    fn queue_access(&mut self, access: Slot, op: RmaOp) {
        let record = &mut self.requests[access];
        record.len = record.memory.source_len();
        if matches!(op.verb, Verb::Get) && record.memory.single_sink().is_none() {
            let text = "a get needs one buffer that can be written; give a Vec or a SharedBuffer";
            return self.requests.fail(access, error::new(ErrorKind::InvalidInput, text));
        }
        let peer = record.peer;
        match self.admit(peer) {
            Ok(slot) => self.join_backlog(slot, access, Some(op)),
            Err(error) => self.requests.fail(access, error),
        }
    }

    /// Queues an access, or with no `op` a fence.
    pub(super) fn join_backlog(&mut self, slot: u32, access: Slot, op: Option<RmaOp>) {
        let PeerState { port, initiator, backlog, .. } = &mut self.peers[slot];
        initiator.accept(&mut self.requests[access], op, port.limits().turn());
        backlog.push(&mut self.requests, access);
        self.list_as_unsettled(slot);
        self.peers.schedule(slot);
        self.transmit(slot);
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

    #[cold]
    fn unknown_key(&self, peer: Peer) -> Error {
        let name = self.name(peer);
        let text = format!("{name} has no region with that key, or has revoked it; get a new key");
        error::about(peer, ErrorKind::Denied, text)
    }

    /// The key that the peer's next answer is about.
    pub fn key_asked_of(&self, peer: Peer) -> Result<RemoteKey, Violation> {
        let key = self.peers.get(peer).and_then(|state| state.initiator.key_asked_about());
        key.ok_or("it described a region that was not asked about")
    }

    /// Takes that answer.
    pub fn attached(&mut self, peer: Peer, answer: Option<(Extent, Option<Mapped>)>) {
        if let Some(access) = self.peers[peer.slot()].initiator.on_attached(&self.requests, answer)
        {
            self.abort_access(peer.slot(), access, &self.unknown_key(peer));
        }
        self.peers.schedule(peer.slot());
    }

    /// Says where the peer's adapter has a region that was just attached.
    pub fn reach_by_rdma(&mut self, peer: Peer, key: RemoteKey, region: RemoteRegion) {
        let PeerState { port, initiator, .. } = &mut self.peers[peer.slot()];
        initiator.reach_by_rdma(port, key, region);
    }

    /// Takes the key that one of the link's rails has for an attached region.
    pub fn add_rail_key(&mut self, peer: Peer, key: RemoteKey, word: u64) {
        self.peers[peer.slot()].initiator.add_rail_key(key, word);
        self.peers.schedule(peer.slot());
    }

    /// Stops using a region that its owner is revoking, and says so once nothing is in flight.
    pub fn detach(&mut self, peer: Peer, key: RemoteKey) -> Result<(), Violation> {
        let initiator = &mut self.peers[peer.slot()].initiator;
        initiator.detach(key)?;
        if let Some(access) = initiator.must_stop(&self.requests, key) {
            self.abort_access(peer.slot(), access, &self.unknown_key(peer));
        }
        self.queue_fence(peer.slot(), Purpose::Detach, key.0);
        Ok(())
    }

    /// # Safety
    /// `bytes` must be valid for all that `rights` allow, until the key is concealed.
    pub unsafe fn expose(&mut self, key: RemoteKey, bytes: Span, rights: Rights) {
        // SAFETY: the caller keeps `bytes` valid until `conceal` removes the key.
        unsafe { self.exposed.insert(key, bytes, rights) };
    }

    pub fn conceal(&mut self, key: RemoteKey) {
        self.exposed.remove(key);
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
