//! Fences and flushes of memory. Each stays at the head of its backlog until all before it is done.

use std::mem::ManuallyDrop;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::fence;

use crate::frame::{Header, kind};
use crate::link::Link;
use crate::memory::Memory;
use crate::protocol::ops::{Owner, Stage};
use crate::protocol::peers::{PeerState, Phase};
use crate::protocol::{Finished, Protocol};
use crate::{Error, Peer, Request, Status};

impl<L> PeerState<L> {
    /// Whether every access that has left the backlog in frames has taken effect.
    #[inline(always)]
    fn have_frames_landed(&self) -> bool {
        self.out.acknowledged >= self.reach.written && !self.reach.is_reading()
    }

    /// Whether every access has taken effect, so that no later one could overtake it.
    #[inline(always)]
    fn is_settled(&self) -> bool {
        self.reach.queued == 0
            && self.reach.moves.have_landed()
            && self.have_frames_landed()
            && self.phase != Phase::Ended
    }
}

impl<L: Link, M: Memory> Protocol<L, M> {
    #[inline(always)]
    pub(super) fn list_as_unsettled(&mut self, slot: u32) {
        let state = &mut self.peers[slot];
        if !std::mem::replace(&mut state.reach.is_listed, true) {
            self.unsettled.push(state.peer);
        }
    }

    /// A flush of all has nothing to say about a peer that ends after its accesses took effect.
    pub(super) fn unlist_if_nothing_is_lost(&mut self, slot: u32) {
        let state = &self.peers[slot];
        let has_landed = state.have_frames_landed() && state.reach.moves.have_landed();
        if state.reach.is_listed && state.reach.queued == 0 && has_landed {
            self.unsettled.retain(|&peer| peer != state.peer);
        }
    }

    pub(super) fn queue_settling(&mut self, slot: u32, owner: Owner, token: u64) -> Request {
        let op = self.start_for(owner, token, M::default(), Status::of_peer(self.peers[slot].peer));
        self.ops[op].stage = Stage::Settling;
        self.join_backlog(slot, op);
        self.ops[op].request
    }

    /// False if it has to wait.
    pub(in crate::protocol) fn launch_settling(&mut self, slot: u32, op: u32) -> bool {
        let state = &mut self.peers[slot];
        let is_unasked = state.reach.written > state.reach.asked_after.max(state.out.acknowledged);
        if is_unasked && state.put(Header::new(kind::FLUSH, 0, 0), &[]) {
            state.reach.asked_after = state.counters.messages_sent;
        }
        let has_landed = state.have_frames_landed() & self.settle_moves(slot);
        if has_landed {
            fence(SeqCst);
            self.end_access(slot, op, Ok(()));
        }
        has_landed
    }

    /// Has the writes so far take effect before later accesses, with one peer or with each.
    #[inline]
    pub fn fence(&mut self, peer: Option<Peer>) {
        // A later access may be a get, and any weaker fence lets its load pass a store.
        fence(SeqCst);
        match peer {
            Some(peer) => self.fence_one(peer),
            None => {
                self.forget_settled();
                (0..self.unsettled.len()).for_each(|at| self.fence_one(self.unsettled[at]));
            }
        }
    }

    /// The backlog and the link keep their order. But a store or RDMA can overtake a frame, and
    /// RDMA can overtake RDMA.
    #[inline]
    fn fence_one(&mut self, peer: Peer) {
        let Some(state) = self.peers.get_mut(peer).filter(|state| !state.is_settled()) else {
            return;
        };
        let has_only_frames =
            state.link.as_mut().is_some_and(|link| !link.may_map() && link.rdma().is_none());
        if state.phase != Phase::Ended && !has_only_frames {
            self.queue_settling(peer.slot(), Owner::Group, Request::NONE.0);
        }
    }

    fn forget_settled(&mut self) {
        self.unsettled.retain(|&peer| match self.peers.get_mut(peer) {
            Some(state) if state.is_settled() => {
                state.reach.is_listed = false;
                false
            }
            _ => true,
        });
    }

    /// Completes once the accesses so far have taken effect, with one peer or with all.
    #[inline]
    pub fn flush_memory(&mut self, peer: Option<Peer>, token: u64) -> Request {
        let is_settled = match peer {
            Some(peer) => self.peers.get(peer).is_some_and(PeerState::is_settled),
            None => {
                self.forget_settled();
                self.unsettled.is_empty()
            }
        };
        if !is_settled {
            return self.flush_slowly(peer, token);
        }
        fence(SeqCst);
        let status = Status::of_peer(peer.unwrap_or(Peer::NONE));
        self.succeed_at_once(token, ManuallyDrop::default(), status)
    }

    /// Whether the peer has ended with accesses that may not have arrived, and no flush has said so.
    pub fn has_lost_accesses(&self, peer: Peer) -> bool {
        self.peers.get(peer).is_some_and(|state| state.phase == Phase::Ended)
            && self.unsettled.contains(&peer)
    }

    /// What a flush comes to, if the peer has ended.
    fn verdict(&self, peer: Peer) -> Option<Result<(), Error>> {
        match self.peers.require(peer) {
            Ok(state) if state.phase != Phase::Ended => None,
            state => Some(state.and_then(PeerState::delivery)),
        }
    }

    #[inline(never)]
    fn flush_slowly(&mut self, peer: Option<Peer>, token: u64) -> Request {
        if let Some(peer) = peer.filter(|&peer| self.verdict(peer).is_none()) {
            return self.queue_settling(peer.slot(), Owner::Program, token);
        }
        let peers = if peer.is_some() { peer.as_slice() } else { &self.unsettled };
        let failure = peers.iter().find_map(|&peer| self.verdict(peer)?.err());
        // A failure is reported once, so that later flushes of all can succeed.
        let mut unsettled = std::mem::take(&mut self.unsettled);
        let is_reported = |it| peer.is_none_or(|peer| peer == it) && self.verdict(it).is_some();
        unsettled.retain(|&it| !is_reported(it));
        let parts = if peer.is_some() { 0 } else { unsettled.len() };
        self.unsettled = unsettled;

        let group = self.ops.start_bare(peer.unwrap_or(Peer::NONE), token, Stage::External);
        let request = self.ops[group].request;
        self.ops[group].order = parts as u64;
        if failure.is_some() || parts == 0 {
            self.ops.finish(group, failure.map_or(Ok(()), Err));
        } else {
            for at in 0..parts {
                self.queue_settling(self.unsettled[at].slot(), Owner::Group, request.0);
            }
            self.settle_own();
        }
        request
    }

    /// A flush of all ends with its last part, or its first failure.
    pub(in crate::protocol) fn on_group_part(&mut self, peer: Peer, part: Finished<M>) {
        let Some(group) = self.ops.named_by(Peer::NONE, part.token, Stage::External) else {
            return;
        };
        self.ops[group].order -= 1;
        if part.result.is_err() {
            self.unsettled.retain(|&other| other != peer);
        }
        if part.result.is_err() || self.ops[group].order == 0 {
            self.ops.finish(group, part.result.map(drop));
        }
    }
}
