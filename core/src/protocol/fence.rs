//! Fences and flushes of memory. Each stays at the head of its backlog until all before it is done.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::fence;

use super::Protocol;
use crate::link::Link;
use crate::memory::Memory;
use crate::peer::PeerState;
use crate::request::{Finished, Purpose, Queue, Slot, State};
use crate::{Error, Peer, RemoteKey, Request, Status};

impl<L: Link> PeerState<L> {
    /// Whether every access has taken effect, so that no later one could overtake it.
    #[inline(always)]
    fn is_settled(&self) -> bool {
        self.initiator.is_settled(self.receipts.acknowledged()) && !self.lifecycle.has_ended()
    }
}

impl<L: Link, M: Memory> Protocol<L, M> {
    #[inline(always)]
    pub(super) fn list_as_unsettled(&mut self, slot: u32) {
        let state = &mut self.peers[slot];
        if !state.initiator.set_listed(true) {
            self.unsettled.push(state.peer);
        }
    }

    pub(super) fn unlist_settled(&mut self, slot: u32) {
        let state = &mut self.peers[slot];
        if state.initiator.set_listed(false) {
            self.unsettled.retain(|&peer| peer != state.peer);
        }
    }

    fn forget_settled(&mut self) {
        self.unsettled.retain(|&peer| match self.peers.get_mut(peer) {
            Some(state) if state.is_settled() => {
                state.initiator.set_listed(false);
                false
            }
            _ => true,
        });
    }

    pub(super) fn queue_fence(&mut self, slot: u32, purpose: Purpose, token: u64) {
        let status = Status::of_peer(self.peers[slot].peer);
        let op = self.requests.start_for(purpose, token, M::default(), &status);
        self.join_backlog(slot, op, None);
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
    /// RDMA can overtake RDMA. Any access can overtake a long put.
    #[inline]
    fn fence_one(&mut self, peer: Peer) {
        let Some(state) = self.peers.get_mut(peer).filter(|state| !state.is_settled()) else {
            return;
        };
        let has_only_frames =
            state.port.link().is_some_and(|link| !link.may_map() && link.rdma().is_none());
        if !state.lifecycle.has_ended() && (!has_only_frames || state.initiator.has_long_put()) {
            self.queue_fence(peer.slot(), Purpose::Flush, Request::NONE.0);
        }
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
        self.requests.start_done(Queue::PROGRAM, token, M::default(), &status)
    }

    /// Completes once the writes to one region that have completed so far have taken effect.
    pub fn flush_region(&mut self, peer: Peer, key: RemoteKey, token: u64) -> Request {
        let flush = self.requests.start_bare(peer, token, State::RegionFlush);
        let request = self.requests[flush].request();
        match self.verdict(peer) {
            Some(verdict) => self.requests.finish(flush, verdict),
            None => {
                self.peers[peer.slot()].initiator.flush_region(&mut self.requests, flush, key);
                self.advance_flushes(peer.slot());
                if self.peers[peer.slot()].initiator.has_flushes() {
                    self.peers.schedule(peer.slot());
                }
            }
        }
        request
    }

    #[inline(never)]
    pub(super) fn advance_flushes(&mut self, slot: u32) -> bool {
        let PeerState { port, initiator, receipts, .. } = &mut self.peers[slot];
        initiator.advance_flushes(port, &mut self.requests, receipts.acknowledged())
    }

    /// Whether the peer has ended with accesses that may not have arrived, and no flush has said so.
    pub fn has_lost_accesses(&self, peer: Peer) -> bool {
        self.peers.get(peer).is_some_and(|state| state.lifecycle.has_ended())
            && self.unsettled.contains(&peer)
    }

    /// Whether an RDMA access to the peer is not yet known to have taken effect.
    pub fn has_accesses_in_flight(&self, peer: Peer) -> bool {
        self.peers.get(peer).is_some_and(|state| state.initiator.has_accesses_in_flight())
    }

    /// What a flush comes to, if the peer has ended.
    fn verdict(&self, peer: Peer) -> Option<Result<(), Error>> {
        match self.peers.require(peer) {
            Ok(state) if !state.lifecycle.has_ended() => None,
            state => Some(state.and_then(PeerState::delivery)),
        }
    }

    #[inline(never)]
    fn flush_slowly(&mut self, peer: Option<Peer>, token: u64) -> Request {
        let status = Status::of_peer(peer.unwrap_or(Peer::NONE));
        let flush = self.requests.start_with(Queue::PROGRAM, token, M::default(), &status);
        let request = self.requests[flush].request();
        match peer {
            Some(peer) => match self.verdict(peer) {
                Some(verdict) => self.report_ended(flush, peer, verdict),
                None => self.join_backlog(peer.slot(), flush, None),
            },
            None => self.flush_all(flush),
        }
        request
    }

    /// Each peer's end is reported once, so that later flushes of all can succeed.
    fn report_ended(&mut self, flush: Slot, peer: Peer, verdict: Result<(), Error>) {
        self.unsettled.retain(|&other| other != peer);
        self.requests.finish(flush, verdict);
    }

    fn flush_all(&mut self, flush: Slot) {
        let failure = self.unsettled.iter().find_map(|&it| Some((it, self.verdict(it)?.err()?)));
        if let Some((peer, error)) = failure {
            // An error names one peer, so any other that has failed stays for the next flush of all.
            return self.report_ended(flush, peer, Err(error));
        }
        let mut unsettled = std::mem::take(&mut self.unsettled);
        unsettled.retain(|&peer| self.verdict(peer).is_none());
        self.unsettled = unsettled;
        let (request, parts) = (self.requests[flush].request(), self.unsettled.len());
        if parts == 0 {
            return self.requests.succeed(flush);
        }
        (self.requests[flush].state, self.requests[flush].order) =
            (State::FlushOfAll, parts as u64);
        for at in 0..parts {
            self.queue_fence(self.unsettled[at].slot(), Purpose::Flush, request.0);
        }
        self.reap_internal();
    }

    /// A flush of all ends with its last part, or its first failure.
    pub(super) fn on_flush_part(&mut self, peer: Peer, part: Finished<M>) {
        let Some(flush) = self.requests.named_by(Peer::NONE, part.token, State::FlushOfAll) else {
            return;
        };
        self.requests[flush].order -= 1;
        if part.result.is_err() && !self.is_open(peer) {
            self.unsettled.retain(|&other| other != peer);
        } else if part.result.is_err() {
            *self.peers[peer.slot()].initiator.doubt() = None;
        }
        if part.result.is_err() || self.requests[flush].order == 0 {
            self.requests.finish(flush, part.result.map(drop));
        }
    }
}
