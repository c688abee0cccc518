//! How peers come and go, and what the layer that makes links is told about it.

use std::mem;

use super::ops::Stage;
use super::peers::Phase;
use super::{Parting, Protocol, Violation};
use crate::envelope::Level;
use crate::link::Link;
use crate::list::Chained;
use crate::memory::Memory;
use crate::{Error, ErrorKind, Outcome, Peer, Request, error};

/// The most events that a worker keeps. Past it, the oldest unread one is dropped.
pub const MAX_EVENTS: usize = 1 << 16;

/// A change in a peer's state.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// A link to the peer is up, whichever side dialled.
    #[non_exhaustive]
    Arrived {
        /// Who has arrived.
        peer: Peer,
    },
    /// The link was closed in good order. Messages that had arrived can still be received.
    #[non_exhaustive]
    Closed {
        /// Whose link it was.
        peer: Peer,
    },
    /// The peer died or could not be reached. Messages that had arrived can still be received.
    #[non_exhaustive]
    Failed {
        /// Who has failed.
        peer: Peer,
        /// The cause.
        error: Error,
    },
}

impl<L: Link, M: Memory> Protocol<L, M> {
    /// Makes a handle. `name` is how errors speak of the peer.
    pub fn add_peer(&mut self, name: String) -> Peer {
        self.peers.add(name)
    }

    pub fn name(&self, peer: Peer) -> &str {
        self.peers.get(peer).map_or("an ended peer", |state| &state.name)
    }

    /// The peers that have not ended.
    pub fn present_peers(&self) -> Vec<Peer> {
        self.peers.iter().filter(|s| s.phase != Phase::Ended).map(|state| state.peer).collect()
    }

    /// Whether messages from the peer are waiting to be received.
    pub fn has_messages_from(&self, peer: Peer) -> bool {
        self.peers.get(peer).is_some_and(|state| state.inb.kept > 0)
    }

    /// Whether the peer is present and has no link yet.
    pub fn needs_link(&self, peer: Peer) -> bool {
        self.peers.get(peer).is_some_and(|s| matches!(s.phase, Phase::Unused | Phase::Connecting))
    }

    pub(super) fn want_link(&mut self, slot: u32) {
        let state = &mut self.peers[slot];
        if state.phase == Phase::Unused {
            state.phase = Phase::Connecting;
            self.wanted.push(state.peer);
        }
    }

    /// Whether `take_wanted` or `take_ended` has anything.
    #[inline]
    pub fn has_errands(&self) -> bool {
        !(self.wanted.is_empty() && self.ended.is_empty())
    }

    /// Peers that were just used for the first time, and so need links.
    pub fn take_wanted(&mut self) -> Vec<Peer> {
        mem::take(&mut self.wanted)
    }

    /// Peers that have ended, with the links that they had.
    pub fn take_ended(&mut self) -> Vec<(Peer, Option<L>)> {
        mem::take(&mut self.ended)
    }

    /// Completes once there is a link to the peer.
    pub fn connect(&mut self, peer: Peer, token: u64) -> Request {
        let op = self.ops.start_bare(peer, token, Stage::Connecting);
        match self.peers.require(peer) {
            Err(error) => self.ops.fail(op, error),
            Ok(state) if state.closing.begun => self.ops.fail(op, state.refusal()),
            Ok(state) if state.phase == Phase::Open => self.ops.succeed(op),
            Ok(_) => {
                self.ops.slots.push_back(&mut self.peers[peer.slot()].waiters, op);
                self.want_link(peer.slot());
            }
        }
        self.ops[op].request
    }

    /// Gives a link to a peer that needs one.
    pub fn attach(&mut self, peer: Peer, link: L, name: String) {
        assert!(self.needs_link(peer));
        let state = &mut self.peers[peer.slot()];
        (state.phase, state.limits, state.name) = (Phase::Open, link.limits(), name);
        if link.is_shared_memory() {
            state.level_when_sent = Level::Acknowledged;
        }
        state.link = Some(link);
        let mut waiters = mem::take(&mut state.waiters);
        while let Some(op) = self.ops.slots.pop_front(&mut waiters) {
            match self.ops[op].stage {
                Stage::Connecting => self.ops.succeed(op),
                _ => self.ops.slots.push_back(&mut state.waiters, op),
            }
        }
        self.stir(peer.slot());
        self.announce(Event::Arrived { peer });
    }

    /// Ends a peer, unless it has ended already. `text` is the whole message.
    pub fn fail_peer(&mut self, peer: Peer, kind: ErrorKind, text: String) {
        if self.peers.get(peer).is_some_and(|state| state.phase != Phase::Ended) {
            self.end(peer.slot(), error::about(peer, kind, text));
        }
    }

    /// Ends a peer's link at once, whatever is still under way.
    pub fn abandon(&mut self, peer: Peer) {
        if let Some(state) = self.peers.get_mut(peer) {
            state.closing.lost |= state.phase != Phase::Ended;
            let text = format!("the link to {} was dropped before its close finished", state.name);
            self.fail_peer(peer, ErrorKind::Closed, text);
        }
    }

    pub fn abandon_all(&mut self) {
        for peer in self.present_peers() {
            self.abandon(peer);
        }
    }

    pub(super) fn blame(&self, slot: u32, violation: Violation) -> Error {
        let state = &self.peers[slot];
        let text = format!("{} broke the protocol, so its link was ended: {violation}", state.name);
        error::about(state.peer, ErrorKind::PeerFailed, text)
    }

    #[cold]
    pub(super) fn expel(&mut self, slot: u32, violation: Violation) -> bool {
        self.end(slot, self.blame(slot, violation));
        true
    }

    #[cold]
    pub(super) fn on_link_ended(&mut self, slot: u32) -> bool {
        self.take_deferred_close(slot);
        let state = &self.peers[slot];
        let error = if state.closing.received && state.inb.offers.is_empty() {
            state.refusal()
        } else {
            let cause = state.link.as_ref().map(L::cause).unwrap_or_default();
            let text = format!("{} failed: {cause}", state.name);
            error::about(state.peer, ErrorKind::PeerFailed, text)
        };
        self.end(slot, error);
        true
    }

    /// Ends everything that depends on a peer. Its messages in the inbox stay.
    pub(super) fn end(&mut self, slot: u32, error: Error) {
        let state = &mut self.peers[slot];
        let peer = state.peer;
        (state.phase, state.error) = (Phase::Ended, Some(error.clone()));
        (state.clear, state.closing.begun) = (false, true);
        let direct = state.link.as_mut().and_then(L::direct);
        state.closing.is_gone = direct.is_some_and(|direct| direct.peer_is_gone());
        while let Some(reply) = self.ops.slots.pop_front(&mut state.out.passing) {
            self.ops.slots.push_back(&mut state.out.backlog, reply);
        }
        let is_send = |op| self.ops[op].stage == Stage::SendQueued;
        state.closing.lost |=
            !state.out.offered.is_empty() || self.ops.slots.walk(&state.out.backlog).any(is_send);
        state.inb.window.wind_down(&mut self.budget);
        (state.held, state.inb.receipt_due) = (false, false);
        self.grown.retain(|&other| other != peer);
        self.starved.retain(|&other| other != peer);
        if state.was_held {
            self.partings.push_back((peer, Parting::Ended(error.clone())));
        }

        self.feed_starved();
        self.reconsider(slot);
        self.fail_accesses(slot, &error);
        self.fail_sends(slot, &error);
        self.drop_offers(slot, &error);
        self.abort_reads(slot);
        self.fail_directed(slot, &error);
        while let Some(op) = self.ops.slots.pop_front(&mut self.peers[slot].waiters) {
            match self.ops[op].stage {
                Stage::Closing => self.ops.finish(op, self.peers[slot].delivery()),
                _ => self.ops.fail(op, error.clone()),
            }
        }
        self.announce(match error::is_close(&error) {
            true => Event::Closed { peer },
            false => Event::Failed { peer, error },
        });
        self.release_link(slot);
    }

    fn fail_sends(&mut self, slot: u32, error: &Error) {
        self.table_batch_of(slot);
        while let Some(send) = self.peers[slot].out.offered.front() {
            let outcome = self.revoke(slot, send);
            self.ops.fail(send, error.with_outcome(outcome));
        }
        let delivery = self.peers[slot].delivery();
        let out = &mut self.peers[slot].out;
        for list in [&mut out.batched, &mut out.unacknowledged, &mut out.flushes, &mut out.backlog]
        {
            while let Some(op) = self.ops.slots.pop_front(list) {
                match self.ops[op].stage {
                    Stage::SendQueued => self.ops.fail(op, error.with_outcome(Outcome::NotDone)),
                    Stage::Batched | Stage::Unacknowledged => {
                        self.ops.fail(op, error.with_outcome(Outcome::Unknown))
                    }
                    _ => self.ops.finish(op, delivery.clone()),
                }
            }
        }
        (out.control, out.streams, out.invitations) = Default::default();
    }

    /// No more messages will come from a peer, so no receive may wait for one.
    pub(super) fn fail_directed(&mut self, slot: u32, error: &Error) {
        let state = &mut self.peers[slot];
        (state.may_send_more, state.is_awaited, self.last_awaited) = (false, false, Peer::NONE);
        self.table_receives();
        while let Some(receive) = self.posted.take_directed_at(self.peers[slot].peer) {
            self.ops.fail(receive, error.clone());
        }
    }

    /// Lets go of an ended peer's link, unless a buffer is still being written through it.
    pub(super) fn release_link(&mut self, slot: u32) -> bool {
        let state = &mut self.peers[slot];
        let is_writing = !state.inb.pulls.is_empty() || state.awaits_adapter();
        if is_writing || mem::replace(&mut state.closing.released, true) {
            return false;
        }
        (state.inb.pulls, state.inb.reads) = Default::default();
        self.ended.push((state.peer, state.link.take()));
        self.deactivate(slot);
        self.peers.retire_if_spent(slot);
        true
    }

    fn announce(&mut self, event: Event) {
        if self.events.len() == MAX_EVENTS {
            self.events.pop_front();
        }
        self.events.push_back(event);
        self.news = true;
    }

    pub fn next_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }
}

impl<L: Link, M: Memory> Drop for Protocol<L, M> {
    fn drop(&mut self) {
        // Peers must learn that the buffers which they may be reading are going away.
        self.abandon_all();
        // A buffer that a stopped peer may yet write into must never be reused.
        let is_written = |stage| matches!(stage, Stage::Stopping | Stage::Returning);
        for op in self.ops.iter_mut().filter(|op| is_written(op.stage)) {
            mem::forget(mem::take(&mut op.memory));
        }
    }
}
