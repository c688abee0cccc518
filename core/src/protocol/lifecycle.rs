//! How peers come and go, and what the layer that makes links is told about it.

use std::mem;

use super::Protocol;
use crate::envelope::Level;
use crate::link::{EVERY_LENDER, Link};
use crate::list::Chained;
use crate::memory::Memory;
use crate::peer::{PeerState, Phase};
use crate::request::{LinkState, ReceiveState, RmaState, State};
use crate::{Error, ErrorKind, Event, Outcome, Parting, Peer, Request, Violation, error};

impl<L: Link, M: Memory> Protocol<L, M> {
    /// Makes a handle. `name` is how errors speak of the peer.
    pub fn add_peer(&mut self, name: String) -> Peer {
        let peer = self.peers.add(name);
        self.requests.failures.add_peer(peer);
        peer
    }

    /// Says which worker a peer is. Its handles from one link and the next have that in common.
    pub fn set_identity(&mut self, peer: Peer, identity: u128) {
        self.peers[peer.slot()].identity = identity;
    }

    pub fn identity(&self, peer: Peer) -> Result<u128, Error> {
        self.peers.require(peer).map(|state| state.identity)
    }

    pub fn name(&self, peer: Peer) -> &str {
        self.peers.name(peer)
    }

    /// The peers that have not ended.
    pub fn present_peers(&self) -> Vec<Peer> {
        let present = self.peers.iter().filter(|state| !state.lifecycle.has_ended());
        present.map(|state| state.peer).collect()
    }

    /// Why a peer has ended, if it has.
    pub fn ending(&self, peer: Peer) -> Option<&Error> {
        self.peers.get(peer)?.lifecycle.error()
    }

    /// Whether eager messages from the peer are waiting to be received.
    pub fn has_messages_from(&self, peer: Peer) -> bool {
        self.peers.get(peer).is_some_and(|state| state.window.kept() > 0)
    }

    /// Whether the peer is present and has no link yet.
    pub fn needs_link(&self, peer: Peer) -> bool {
        let phase = self.peers.get(peer).map(|state| state.lifecycle.phase());
        matches!(phase, Some(Phase::Unused | Phase::Connecting))
    }

    pub(super) fn want_link(&mut self, slot: u32) {
        let state = &mut self.peers[slot];
        if state.lifecycle.want_link() {
            self.notices.want_link(state.peer);
        }
    }

    /// Whether `take_wanted` or `take_ended` has anything.
    #[inline(always)]
    pub fn has_errands(&self) -> bool {
        self.notices.has_errands()
    }

    /// Peers that were just used for the first time, and so need links.
    pub fn take_wanted(&mut self) -> Vec<Peer> {
        self.notices.take_wanted()
    }

    /// Peers that have ended, with the links that they had.
    pub fn take_ended(&mut self) -> Vec<(Peer, Option<L>)> {
        self.notices.take_ended()
    }

    pub fn next_event(&mut self) -> Option<Event> {
        self.notices.next_event()
    }

    pub fn announce_failover(&mut self, peer: Peer, cause: String) {
        self.peers.get_mut(peer).into_iter().for_each(|state| state.port.counters.failovers += 1);
        self.notices.announce(Event::Failover { peer, cause });
    }

    /// Completes once there is a link to the peer.
    pub fn connect(&mut self, peer: Peer, token: u64) -> Request {
        let op = self.requests.start_bare(peer, token, State::Link(LinkState::Connecting));
        match self.peers.require(peer) {
            Err(error) => self.requests.fail(op, error),
            Ok(state) if state.lifecycle.is_closing() => self.requests.fail(op, state.refusal()),
            Ok(state) if state.lifecycle.is_open() => self.requests.succeed(op),
            Ok(_) => {
                self.requests.push_back(&mut self.peers[peer.slot()].waiters, op);
                self.want_link(peer.slot());
            }
        }
        self.requests[op].request()
    }

    /// Gives a link to a peer that needs one.
    pub fn attach(&mut self, peer: Peer, link: L, name: String) {
        assert!(self.needs_link(peer));
        let state = &mut self.peers[peer.slot()];
        if link.is_shared_memory() {
            state.level_when_sent = Level::Acknowledged;
        }
        state.lifecycle.open(name);
        state.port.attach(link);
        let mut waiters = mem::take(&mut state.waiters);
        while let Some(op) = self.requests.pop_front(&mut waiters) {
            match self.requests[op].state {
                State::Link(LinkState::Connecting) => self.requests.succeed(op),
                _ => self.requests.push_back(&mut state.waiters, op),
            }
        }
        self.peers.schedule(peer.slot());
        self.notices.announce(Event::Arrived { peer });
    }

    /// Ends a peer, unless it has ended already. `text` is the whole message.
    pub fn fail_peer(&mut self, peer: Peer, kind: ErrorKind, text: String) {
        if self.peers.get(peer).is_some_and(|state| !state.lifecycle.has_ended()) {
            self.end(peer.slot(), error::about(peer, kind, text));
            self.reap_internal();
        }
    }

    /// Ends a peer's link at once, whatever is still under way.
    pub fn abandon(&mut self, peer: Peer) {
        if let Some(PeerState { lifecycle, .. }) = self.peers.get_mut(peer) {
            lifecycle.note_lost_sends(!lifecycle.has_ended());
            let text =
                format!("the link to {} was dropped before its close finished", lifecycle.name());
            self.fail_peer(peer, ErrorKind::Closed, text);
        }
    }

    pub fn abandon_all(&mut self) {
        for peer in self.present_peers() {
            self.abandon(peer);
        }
    }

    /// Ends a peer that has broken the protocol. It gives true, since that is work.
    #[cold]
    pub(super) fn expel(&mut self, slot: u32, violation: Violation) -> bool {
        let (peer, name) = (self.peers[slot].peer, self.peers[slot].lifecycle.name());
        let text = format!("{name} broke the protocol, so its link was ended: {violation}");
        self.end(slot, error::about(peer, ErrorKind::PeerFailed, text));
        true
    }

    #[cold]
    pub(super) fn on_link_ended(&mut self, slot: u32) -> bool {
        self.take_close(slot);
        let state = &mut self.peers[slot];
        let error = if state.lifecycle.has_peer_closed() && !state.receiver.has_unfinished() {
            state.refusal()
        } else {
            let cause = state.port.link().map(|link| link.cause()).unwrap_or_default();
            let text = format!("{} failed: {cause}", state.lifecycle.name());
            error::about(state.peer, ErrorKind::PeerFailed, text)
        };
        self.end(slot, error);
        true
    }

    /// Ends everything that depends on a peer. Its eager messages in the unexpected queue stay.
    pub(super) fn end(&mut self, slot: u32, error: Error) {
        let has_unsent = self.has_unsent(&self.peers[slot]);
        let state = &mut self.peers[slot];
        let (peer, acknowledged) = (state.peer, state.receipts.acknowledged());
        if state.initiator.is_settled(acknowledged) {
            // A flush of all has nothing to say about a peer whose accesses took effect.
            self.unlist_settled(slot);
        }
        let PeerState { lifecycle, port, initiator, window, .. } = &mut self.peers[slot];
        initiator.advance(port, &mut self.requests);
        lifecycle.end(error.clone(), port.direct().is_some_and(|direct| direct.peer_is_gone()));
        lifecycle.note_lost_sends(has_unsent || initiator.would_lose(acknowledged));
        port.shut();
        window.wind_down(&mut self.budget);
        self.budget.forget(peer);
        if lifecycle.is_followed() {
            self.notices.part(peer, Parting::Ended(error.clone()));
        }
        self.feed_starved();
        self.reconsider(slot);

        self.fail_outgoing(slot, &error);
        // Regions may go from now on, while the link still has answers from them to deliver.
        let PeerState { port, target, .. } = &mut self.peers[slot];
        port.link().into_iter().for_each(|link| link.reclaim(EVERY_LENDER));
        target.end_turn(port);
        *target = Default::default();
        let (receiver, mut scope) = self.receiver(slot);
        receiver.fail_all(&mut scope, &error);
        let state = &mut self.peers[slot];
        if state.awaits_adapter() {
            // So that its work requests end soon, whatever the network does.
            state.port.remote().into_iter().for_each(|remote| remote.abort());
        }
        self.fail_directed(slot, &error);
        while let Some(op) = self.requests.pop_front(&mut self.peers[slot].waiters) {
            match self.requests[op].state {
                State::Link(LinkState::Closing) => {
                    self.requests.finish(op, self.peers[slot].delivery())
                }
                _ => self.requests.fail(op, error.clone()),
            }
        }
        self.notices.announce(match error::is_close(&error) {
            true => Event::Closed { peer },
            false => Event::Failed { peer, error },
        });
        if !self.release_link(slot) {
            self.peers.schedule(slot);
        }
    }

    /// Ends an ended peer's accesses, sends and flushes, oldest first.
    fn fail_outgoing(&mut self, slot: u32, error: &Error) {
        let (delivery, requests) = (self.peers[slot].delivery(), &mut self.requests);
        let PeerState { port, initiator, sender, receipts, backlog, .. } = &mut self.peers[slot];
        initiator.end_flushes(requests, receipts.acknowledged(), &delivery);
        initiator.fail_all(port, requests, error);
        while let Some(send) = sender.oldest() {
            let (outcome, _) = sender.withdraw(port, requests, send);
            requests.fail(send, error.with_outcome(outcome));
        }
        sender.clear();
        receipts.fail_all(port, requests, error, &delivery);
        while let Some(op) = backlog.pop_aside(requests).or_else(|| backlog.pop(requests)) {
            match requests[op].state {
                State::Rma(..) => initiator.abort(port, requests, op, error),
                State::Link(_) => requests.finish(op, delivery.clone()),
                _ => {
                    backlog.drop_header(requests[op].side);
                    requests.fail(op, error.with_outcome(Outcome::NotDone));
                }
            }
        }
        initiator.advance(port, requests);
    }

    /// No more messages will come from a peer, so no receive may wait for one.
    pub(super) fn fail_directed(&mut self, slot: u32, error: &Error) {
        let peer = self.peers[slot].peer;
        while let Some(receive) = self.posted.take_directed_at(&mut self.requests, peer) {
            self.requests.fail(receive, error.clone());
        }
    }

    /// Lets go of an ended peer's link, unless a buffer is still being written through it.
    pub(super) fn release_link(&mut self, slot: u32) -> bool {
        let state = &mut self.peers[slot];
        if state.receiver.awaits_sender() || state.awaits_adapter() || !state.lifecycle.release() {
            return false;
        }
        state.receiver = Default::default();
        self.notices.hand_back(state.peer, state.port.take_link());
        self.peers.deactivate(slot);
        self.peers.retire_if_spent(slot);
        true
    }

    /// Whether an adapter is still using any operation's buffer.
    pub fn awaits_adapter(&self) -> bool {
        self.peers.iter().any(PeerState::awaits_adapter)
    }

    /// Whether a peer is still writing into a buffer that `chosen` picks, though its receive
    /// has been stopped.
    pub fn awaits_writer(&self, chosen: impl Fn(&M) -> bool) -> bool {
        let stopping = State::Receive(ReceiveState::Stopping);
        self.requests.all_pending().any(|record| record.state == stopping && chosen(&record.memory))
    }
}

impl<L: Link, M: Memory> Drop for Protocol<L, M> {
    fn drop(&mut self) {
        // Peers must learn that the buffers which they may be reading are going away.
        self.abandon_all();
        // A buffer that a stopped peer or an adapter may yet write into must never be reused.
        self.requests.leak_buffers(|state| {
            matches!(
                state,
                State::Receive(ReceiveState::Stopping | ReceiveState::Returning)
                    | State::Rma(_, RmaState::Stopping)
            )
        });
    }
}
