//! What the layer above has of the protocol besides messages: operations that it carries out
//! itself, frames of its own, and holds on links.

use std::borrow::Cow;

use super::{Protocol, Target};
use crate::credit::{Charge, OPERATION_COST};
use crate::frame::Header;
use crate::link::Link;
use crate::memory::Memory;
use crate::request::{Finished, Queue, State};
use crate::{Claim, Envelope, Error, ErrorKind, Outcome, Parting, Peer, Request, Selector, Status};

impl<L: Link, M: Memory> Protocol<L, M> {
    /// Accepts an operation that the caller carries out. It can be cancelled like any other. `what`
    /// describes it, as in "dial to …".
    pub fn begin_external(&mut self, token: u64, what: Cow<'static, str>) -> Request {
        self.begin_described(token, State::External, what)
    }

    fn begin_described(&mut self, token: u64, state: State, what: Cow<'static, str>) -> Request {
        let op = self.requests.start_bare(Peer::NONE, token, state);
        self.requests[op].side = self.descriptions.insert(what);
        self.requests[op].request()
    }

    /// Accepts an operation that the layer above ends when it is served. If it is cancelled, it
    /// ends at once with `outcome`, and `next_cancelled` tells of that.
    pub fn begin_for_above(
        &mut self,
        token: u64,
        outcome: Outcome,
        what: Cow<'static, str>,
    ) -> Request {
        self.raising.use_above();
        self.begin_described(token, State::Above(outcome), what)
    }

    /// Ends an external operation, unless it was cancelled meanwhile.
    pub fn finish_external(&mut self, request: Request, result: Result<Peer, Error>) {
        let is_external =
            |&op: &_| matches!(self.requests[op].state, State::External | State::Above(_));
        if let Some(op) = self.requests.pending(request).filter(is_external) {
            self.descriptions.remove(self.requests[op].side);
            let result = result.map(|peer| self.requests[op].peer = peer);
            self.requests.finish(op, result);
        }
    }

    /// Accepts an operation, and fails it.
    pub fn refuse(&mut self, token: u64, memory: M, error: Error) -> Request {
        let op =
            self.requests.start_with(Queue::PROGRAM, token, memory, &Status::of_peer(Peer::NONE));
        self.requests.fail(op, error);
        self.requests[op].request()
    }

    /// Accepts an operation that only `finish_delegated` ends. `label` is for the caller to find it by.
    pub fn delegate(&mut self, token: u64, label: (u32, u64)) -> Request {
        let op = self.requests.start_bare(Peer::NONE, token, State::Delegated);
        self.raising.use_above();
        let record = &mut self.requests[op];
        (record.side, record.order) = label;
        record.request()
    }

    pub fn label_of_delegated(&self, request: Request) -> Option<(u32, u64)> {
        let record = &self.requests[self.requests.pending(request)?];
        (record.state == State::Delegated).then_some((record.side, record.order))
    }

    /// An operation of the layer above that has been cancelled, with the kind of its error.
    #[inline]
    pub fn next_cancelled(&mut self) -> Option<(Request, ErrorKind)> {
        self.notices.next_cancelled()
    }

    /// The completion of an operation that the layer above has carried out at once.
    #[inline(always)]
    pub fn succeed_at_once(&mut self, token: u64, memory: M, status: &Status) -> Request {
        self.requests.start_done(Queue::PROGRAM, token, memory, status)
    }

    pub fn finish_delegated(&mut self, request: Request, result: Result<Status, Error>, memory: M) {
        if let Some(op) = self.requests.named_by(Peer::NONE, request.0, State::Delegated) {
            let record = &mut self.requests[op];
            record.memory = memory;
            let result = result.map(|status| record.set_status(&status));
            self.requests.finish(op, result);
        }
    }

    /// Sends a short message on any channel, if it can leave now and wait in no batch.
    #[inline(always)]
    pub fn put_unbatched(&mut self, envelope: &Envelope, bytes: &[u8]) -> bool {
        let state = self.peers.get_mut(envelope.peer).filter(|state| !state.port.is_held());
        state.is_some_and(|state| state.put_whole(&envelope.status(bytes.len()), bytes, false))
    }

    /// The longest piece of a payload to send a peer eagerly, if its link is in shared memory and it can have credit.
    #[inline]
    pub fn eager_max_in_memory(&self, peer: Peer) -> Option<usize> {
        let state = self.peers.get(peer).filter(|state| !state.credit.is_denied())?;
        state.port.link_ref()?.is_shared_memory().then(|| state.port.copied_max())
    }

    /// Receives a payload that a handler has claimed. It adds to its sender's load until
    /// [`next_payload`](Self::next_payload) takes it from `queue`.
    pub fn receive_payload(
        &mut self,
        queue: Queue,
        claim: Result<Claim, Error>,
        target: Target<M>,
        token: u64,
    ) {
        let claim = match claim {
            Ok(claim) => claim,
            Err(error) => {
                let status = Status::of_peer(Peer::NONE);
                let receive =
                    self.requests.start_with(queue, token, target.into_parts().0, &status);
                return self.requests.fail(receive, error);
            }
        };
        let request = self.receive_on(queue, Selector::claimed(claim), target, token);
        if let Some(receive) = self.requests.pending(request) {
            let record = &mut self.requests[receive];
            let bytes = OPERATION_COST + record.capacity().unwrap_or(0);
            self.payload_charges.insert(request, (claim.status.peer, bytes));
            self.charge(claim.status.peer, Charge::Transfer(bytes));
        }
        // If the receive has failed, nobody has the claim.
        self.unclaim(claim);
    }

    #[inline(always)]
    pub fn next_payload(&mut self, queue: Queue) -> Option<Finished<M>> {
        let peer = self.requests.oldest(queue)?.peer;
        let finished = self.requests.next(queue)?;
        if let Err(error) = &finished.result {
            self.requests.failures.count(peer, error);
        }
        if let Some((peer, bytes)) = self.payload_charges.remove(&finished.request) {
            self.discharge(peer, Charge::Transfer(bytes));
        }
        Some(finished)
    }

    /// Keeps this side's close of a link waiting until `let_go`, and starts the link if there is none.
    pub fn hold(&mut self, peer: Peer) -> Result<(), Error> {
        let slot = self.admit(peer)?;
        self.peers[slot].lifecycle.hold();
        self.raising.use_above();
        Ok(())
    }

    pub fn let_go(&mut self, peer: Peer) {
        if let Some(state) = self.peers.get_mut(peer).filter(|state| !state.lifecycle.has_ended()) {
            state.lifecycle.let_go();
            self.peers.schedule(peer.slot());
        }
    }

    /// Whether the layer above has something for the peer that the link has yet to deliver.
    pub fn is_held(&self, peer: Peer) -> bool {
        let state = self.peers.get(peer).filter(|state| !state.lifecycle.has_ended());
        state.is_some_and(|state| state.lifecycle.is_held() || state.load.is_charged())
    }

    /// Whether the peer has died, or could not be reached.
    pub fn has_failed(&self, peer: Peer) -> bool {
        let error = self.peers.get(peer).and_then(|state| state.lifecycle.error());
        error.is_some_and(|it| matches!(it.kind(), ErrorKind::PeerFailed | ErrorKind::Unreachable))
    }

    /// Has a peer's end reported by `next_parting`, as it is for one that has been held.
    pub fn follow(&mut self, peer: Peer) {
        self.peers.get_mut(peer).into_iter().for_each(|state| state.lifecycle.follow());
    }

    #[inline(always)]
    pub fn has_parting(&self) -> bool {
        self.notices.has_parting()
    }

    pub fn next_parting(&mut self) -> Option<(Peer, Parting)> {
        self.notices.next_parting()
    }

    /// Sends a frame that has no payload, ahead of any that `carry` takes later.
    pub fn tell(&mut self, peer: Peer, header: Header, word: Option<u64>) {
        if let Some(state) = self.peers.get_mut(peer).filter(|state| state.lifecycle.is_open()) {
            state.port.control(header, word);
            self.peers.schedule(peer.slot());
            self.transmit(peer.slot());
        }
    }

    /// Whether the link has sent all that it was given, and has room. If not, the worker does not
    /// sleep past the moment when it has.
    pub fn can_carry(&mut self, peer: Peer) -> bool {
        if self.peers.get(peer).is_none_or(|state| state.lifecycle.has_ended()) {
            return false;
        }
        self.flush_link(peer.slot());
        let can = self.peers[peer.slot()].can_carry();
        if !can {
            self.await_room(peer.slot());
        }
        can
    }

    /// The longest body of up to `most` bytes to offer `carry`. Asking about more than there is to
    /// send can cost a system call.
    pub fn room_to_carry(&mut self, peer: Peer, most: usize) -> usize {
        let port = self.peers.get_mut(peer).map(|state| &mut state.port);
        port.map_or(0, |port| port.frame_room(most.min(port.limits().longest_frame())))
    }

    fn await_room(&mut self, slot: u32) {
        // A link that is parked has been set to report its room.
        if !std::mem::replace(&mut self.peers[slot].above_awaits_room, true) {
            self.peers.schedule(slot);
        }
    }

    /// Puts a frame whose flow control is the caller's own. False if the link is full.
    pub fn carry(&mut self, peer: Peer, header: Header, body: &[u8]) -> bool {
        let Some(port) = self.peers.get_mut(peer).map(|state| &mut state.port) else {
            return false;
        };
        let is_put = !port.has_controls() && port.put_frame(header, body);
        if is_put {
            port.note_step();
            self.peers.schedule(peer.slot());
        } else {
            self.await_room(peer.slot());
        }
        is_put
    }
}
