//! Accepts one-sided operations, and does at once those that can be.

use std::mem::ManuallyDrop;

use super::direct::Hot;
use super::{Deed, Verb};
use crate::envelope::Level;
use crate::link::Link;
use crate::list::Chained;
use crate::memory::{Memory, Span};
use crate::protocol::Protocol;
use crate::protocol::ops::{Owner, Stage};
use crate::remote::Way;
use crate::{
    Access, Atomic, Error, ErrorKind, Notify, Peer, RemoteKey, Request, Status, error, status_of,
};

impl Access {
    #[inline(always)]
    fn deed(&self, verb: Verb) -> Deed {
        Deed { key: self.key, offset: self.offset, verb }
    }
}

impl<L: Link, M: Memory> Protocol<L, M> {
    /// Does the whole deed if nothing has to be waited for. It gives an atomic's old value.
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
        let state = self.peers.get_mut(access.peer)?;
        let hot = state.reach.hot;
        // SAFETY: the caller's promise, and the peer's own `Hot` keeps its invariant.
        let done = unsafe { state.act(&hot, &access.deed(verb), local) };
        // SAFETY: the caller's promise.
        done.or_else(|| unsafe {
            self.act_afresh(access.peer.slot(), &access.deed(verb), local, batch)
        })
    }

    /// # Safety
    /// As for `act_now`.
    #[inline(never)]
    unsafe fn act_afresh(
        &mut self,
        slot: u32,
        deed: &Deed,
        local: Span,
        batch: bool,
    ) -> Option<u64> {
        let state = &mut self.peers[slot];
        let is_free = state.reach.queued == 0 && !state.closing.begun;
        let attachment = state.reach.attachments.get(&deed.key).filter(|_| is_free)?;
        if let Some(mapped) = &attachment.mapped {
            let hot = Hot::new(deed.key, attachment.extent, mapped);
            state.reach.hot = hot;
            // SAFETY: the caller's promise, and it was just made.
            return unsafe { state.act(&hot, deed, local) };
        }
        let fits = state.clear && local.len() <= state.limits.longest_frame();
        if !(fits && attachment.extent.allows(deed, local.len())) {
            return None;
        }
        let (region, update) = (attachment.remote, attachment.word_update(deed));
        let is_put = match deed.verb {
            // SAFETY: the caller's promise.
            Verb::Put(_) => unsafe {
                match region {
                    Some(region) => self.write_now(slot, deed, (local, region.start), batch),
                    None => self.put_bytes(slot, deed, (0, local), true, batch),
                }
            },
            Verb::Update(atomic) => match update {
                Some(update) => self.start_update(slot, update).is_some(),
                None => self.put_atomic(slot, deed, atomic, None, batch),
            },
            Verb::Attach | Verb::Get | Verb::Fetch(_) => false,
        };
        is_put.then_some(0)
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
        self.try_again(access.peer, &access.deed(verb), bytes, access.more)
    }

    #[cold]
    fn try_again(
        &mut self,
        peer: Peer,
        deed: &Deed,
        bytes: &[u8],
        batch: bool,
    ) -> Result<(), Error> {
        self.clear_for_try(peer, Level::Sent, bytes.len())?;
        // SAFETY: neither verb writes the bytes.
        if unsafe { self.act_afresh(peer.slot(), deed, Span::of(bytes), batch) }.is_some() {
            return Ok(());
        }
        let reach = &mut self.peers[peer.slot()].reach;
        match reach.attachments.get(&deed.key).map(|it| (it.extent, it.remote)) {
            Some((extent, _)) if !extent.allows(deed, bytes.len()) => {
                return Err(extent.denial(peer, deed, bytes.len()));
            }
            Some((_, Some(region))) if matches!(deed.verb, Verb::Put(_)) => {
                return self.write_copy(peer, deed, (bytes, region.start));
            }
            Some(_) if reach.attachments[&deed.key].word_update(deed).is_some() => {
                reach.moves.refused = Some((Way::Get, 8));
            }
            None if reach.unknown.remove(&deed.key) => {
                return Err(self.unknown_key(peer));
            }
            None if reach.queued == 0 => {
                let attach = Deed { key: deed.key, ..Deed::NONE };
                self.post_by(Status::of_peer(peer), None, M::default(), |protocol, op| {
                    protocol.queue_access(op, attach);
                })?;
            }
            _ => {}
        }
        self.peers[peer.slot()].out.refused = true;
        Err(error::plain(ErrorKind::WouldBlock))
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
        let (Some(local), Some(old)) = (local, done) else {
            return self.start_slowly(&access, verb, ManuallyDrop::into_inner(memory), notify);
        };
        match notify {
            Notify::Token(token) => {
                let immediate = matches!(verb, Verb::Fetch(_)).then_some(old);
                let status = Status { immediate, ..status_of(access.peer, local.len()) };
                self.succeed_at_once(token, memory, status)
            }
            Notify::Tally(tally) => {
                self.tallies.count(tally, Ok(()));
                drop(ManuallyDrop::into_inner(memory));
                self.express.next_request()
            }
        }
    }

    #[inline(never)]
    fn start_slowly(&mut self, access: &Access, verb: Verb, memory: M, notify: Notify) -> Request {
        let (owner, token) = match notify {
            Notify::Token(token) => (Owner::Program, token),
            Notify::Tally(tally) => (Owner::Tally, tally.0),
        };
        if !self.tallies.knows(notify) {
            return self.refuse(token, memory, super::tally::unknown());
        }
        let op = self.start_for(owner, token, memory, Status::of_peer(access.peer));
        let request = self.ops[op].request;
        self.queue_access(op, access.deed(verb));
        self.watch(request, access.deadline);
        request
    }

    pub(super) fn queue_access(&mut self, access: u32, deed: Deed) {
        self.prepare_send(access, Level::Sent);
        let op = &mut self.ops[access];
        (op.stage, op.deed) = (Stage::Accessing, deed);
        if matches!(deed.verb, Verb::Get) && op.memory.single_sink().is_none() {
            let text = "a get needs one buffer that can be written; give a Vec or a SharedBuffer";
            return self.ops.fail(access, error::new(ErrorKind::InvalidInput, text));
        }
        let peer = op.status.peer;
        match self.admit(peer) {
            Ok(slot) => self.join_backlog(slot, access),
            Err(error) => self.ops.fail(access, error),
        }
    }

    pub(super) fn join_backlog(&mut self, slot: u32, op: u32) {
        let state = &mut self.peers[slot];
        state.reach.cool();
        state.reach.queued += 1;
        self.ops.slots.push_back(&mut state.out.backlog, op);
        self.list_as_unsettled(slot);
        self.stir(slot);
        self.transmit(slot);
    }
}
