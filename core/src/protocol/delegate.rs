//! Operations that the layer above carries out, and the messages that its collectives are made of.

use super::ops::{Owner, Stage};
use super::{Finished, Protocol, Target};
use crate::envelope::TEAM_CHANNEL;
use crate::handle::MessageId;
use crate::link::Link;
use crate::list::Chained;
use crate::memory::Memory;
use crate::{Error, ErrorKind, Peer, Request, Status};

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

    /// Puts a short message on its link if it can go now.
    #[inline]
    pub fn put_for_team_now(
        &mut self,
        peer: Peer,
        tag: u64,
        immediate: Option<u64>,
        bytes: &[u8],
    ) -> bool {
        self.put_on_own_channel(&team_status(peer, tag, immediate, bytes.len()), bytes)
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
        self.prepare_send(send, false);
        self.enqueue(send);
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
        let (memory, allocates) = target.into_parts();
        let receive = self.start_for(Owner::Team, token, memory, Status::of_peer(Peer::NONE));
        self.ops[receive].allocates = allocates;
        self.match_or_post(receive, peer, tag, ignore, TEAM_CHANNEL.into(), MessageId::NONE);
        self.ops[receive].request
    }

    #[inline(always)]
    pub fn next_for_team(&mut self) -> Option<Finished<M>> {
        let slot = self.ops.slots.pop_front(&mut self.ops.done_for_team)?;
        Some(self.ops.release(slot))
    }
}
