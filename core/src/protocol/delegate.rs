//! Operations that the layer above carries out, and the messages that its collectives are made of.

use super::ops::{Owner, Stage};
use super::{Finished, Protocol, Target};
use crate::envelope::TEAM_CHANNEL;
use crate::handle::MessageId;
use crate::link::{Link, Put};
use crate::list::Chained;
use crate::matching::Pattern;
use crate::memory::Memory;
use crate::{Error, ErrorKind, Outcome, Peer, Request, Status};

/// Names no peer. As a receive's source it stands for any.
pub const NOBODY: Peer = Peer::NONE;

/// The same error, for an operation that may have had some effect.
pub fn partly_done(error: &Error) -> Error {
    error.with_outcome(Outcome::Unknown)
}

/// The status of an operation that is about no one message.
pub fn status_of(peer: Peer, len: usize) -> Status {
    Status { len, ..Status::of_peer(peer) }
}

fn team_status(peer: Peer, tag: u64, immediate: Option<u64>, len: usize) -> Status {
    Status { peer, channel: TEAM_CHANNEL, tag, immediate, len }
}

impl<L: Link, M: Memory> Protocol<L, M> {
    /// Accepts an operation that only `finish_delegated` ends.
    pub fn delegate(&mut self, token: u64) -> Request {
        let op = self.ops.start_bare(Peer::NONE, token, Stage::Delegated);
        self.raising.is_in_use = true;
        self.ops[op].request
    }

    /// A delegated operation that is to end early, with an error of that kind.
    #[inline]
    pub fn next_cancelled(&mut self) -> Option<(Request, ErrorKind)> {
        self.cancelled.pop_front()
    }

    pub fn finish_delegated(&mut self, request: Request, result: Result<Status, Error>, memory: M) {
        if let Some(op) = self.ops.named_by(Peer::NONE, request.0, Stage::Delegated) {
            self.ops[op].memory = memory;
            let result = result.map(|status| self.ops[op].status = status);
            self.ops.finish(op, result);
        }
    }

    /// Sends a short message if it can go now. It waits in no batch.
    #[inline]
    pub fn put_for_team_now(
        &mut self,
        peer: Peer,
        tag: u64,
        immediate: Option<u64>,
        bytes: &[u8],
    ) -> bool {
        let status = team_status(peer, tag, immediate, bytes.len());
        let state = self.peers.get_mut(peer).filter(|state| state.clear && !state.held);
        let state = state.filter(|state| bytes.len() <= state.limits.eager_max);
        state.is_some_and(|state| state.put_eager(&status, bytes, false) != Put::Full)
    }

    pub fn send_for_team(
        &mut self,
        peer: Peer,
        tag: u64,
        immediate: Option<u64>,
        memory: M,
        token: u64,
    ) -> Request {
        let send = self.start_for(Owner::Team, token, memory, team_status(peer, tag, immediate, 0));
        self.queue_on_own_channel(send);
        self.ops[send].request
    }

    pub fn receive_for_team(
        &mut self,
        peer: Peer,
        tag: u64,
        ignore: u64,
        target: Target<M>,
        token: u64,
    ) -> Request {
        let receive = self.start_receive_for(Owner::Team, target, token);
        self.match_or_post(receive, peer, tag, ignore, TEAM_CHANNEL.into(), MessageId::NONE);
        self.ops[receive].request
    }

    /// The oldest such message that no receive has taken, from any peer.
    pub fn probe_for_team(&mut self, tag: u64, ignore: u64) -> Option<Status> {
        let pattern = Pattern { source: Peer::NONE, tag, ignore, channel: TEAM_CHANNEL.into() };
        self.inbox.find(&pattern).map(|slot| self.inbox[slot].status)
    }

    /// Receives all such messages into no room.
    pub fn discard_for_team(&mut self, tag: u64, ignore: u64, token: u64) {
        while self.probe_for_team(tag, ignore).is_some() {
            self.receive_for_team(Peer::NONE, tag, ignore, Target::Buffer(M::default()), token);
        }
    }

    #[inline(always)]
    pub fn has_ended_for_team(&self) -> bool {
        !self.ops.done_for_team.is_empty()
    }

    #[inline(always)]
    pub fn next_for_team(&mut self) -> Option<Finished<M>> {
        let slot = self.ops.slots.pop_front(&mut self.ops.done_for_team)?;
        Some(self.ops.release(slot))
    }
}
