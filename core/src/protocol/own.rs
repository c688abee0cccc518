//! Operations whose completions are not for the program.

use std::time::Instant;

use super::ops::Owner;
use super::{Finished, Protocol, Target};
use crate::envelope::REPLY_CHANNEL;
use crate::frame::{Header, kind};
use crate::link::{Link, Put};
use crate::list::Chained;
use crate::memory::Memory;
use crate::{
    Claim, Envelope, Error, ErrorKind, MAX_TRY_SEND, Peer, Selector, Status, Tally, error,
};

/// The most that one peer's unfinished sends with no completion may weigh. Nothing else would stop a
/// peer that sends to a handler, and never reads its answers, from using up this side's memory.
const MAX_POSTED: usize = 256 << 20;

/// A long payload is the program's own buffer, and thousands may rightly wait to be fetched.
fn weight(len: usize) -> usize {
    1024 + if len <= MAX_TRY_SEND { len } else { 0 }
}

impl<L: Link, M: Memory> Protocol<L, M> {
    pub(super) fn start_for(&mut self, owner: Owner, token: u64, memory: M, status: Status) -> u32 {
        if owner != Owner::Program {
            self.raising.use_above();
        }
        self.ops.start_for(owner, token, memory, status)
    }

    /// Puts a short message on its link if it can go now, for a sender that wants no completion.
    #[inline]
    pub fn put_now(&mut self, envelope: &Envelope, bytes: &[u8]) -> bool {
        self.send_if_clear(envelope, bytes, super::send::Mode::NonBlocking) != Put::Full
    }

    /// Queues a send that has not been put, on one of the library's channels.
    pub(super) fn queue_on_own_channel(&mut self, send: u32) {
        self.prepare_send(send, false);
        self.enqueue(send);
    }

    /// Takes a slot for a receive, which the caller then matches or posts.
    #[inline]
    pub(super) fn start_receive_for(&mut self, owner: Owner, target: Target<M>, token: u64) -> u32 {
        let (memory, allocates) = target.into_parts();
        let receive = self.start_for(owner, token, memory, Status::of_peer(Peer::NONE));
        self.ops[receive].allocates = allocates;
        receive
    }

    /// Sends with no completion.
    pub fn post(&mut self, envelope: Envelope, memory: M) -> Result<(), Error> {
        self.post_by(envelope.status(0), envelope.deadline, memory, |protocol, send| {
            protocol.queue_send(send, envelope.synchronous);
        })
    }

    /// Has `queue` start a send with no completion. It fails only if that refuses it outright.
    pub(super) fn post_by(
        &mut self,
        status: Status,
        deadline: Option<Instant>,
        memory: M,
        queue: impl FnOnce(&mut Self, u32),
    ) -> Result<(), Error> {
        let state = self.peers.require(status.peer)?;
        if state.out.posted >= MAX_POSTED {
            let text = format!(
                "256 MiB of replies and handlers' sends are queued for {}; it has to make \
                 progress, and receive what it is sent",
                state.name
            );
            if status.channel == REPLY_CHANNEL {
                // Its call would never end.
                self.peers[status.peer.slot()].out.is_overrun = true;
                self.stir(status.peer.slot());
            }
            return Err(error::about(status.peer, ErrorKind::OutOfMemory, text));
        }
        let send = self.start_for(Owner::Nobody, 0, memory, status);
        queue(self, send);
        self.peers[status.peer.slot()].out.posted += weight(self.ops[send].span.len());
        self.watch(self.ops[send].request, deadline);
        let error = self.ops[send].error.clone();
        self.settle_own();
        error.map_or(Ok(()), Err)
    }

    /// Receives a claimed payload. It ends in [`next_for_above`](Self::next_for_above).
    pub fn receive_for_above(
        &mut self,
        claim: Result<Claim, Error>,
        target: Target<M>,
        token: u64,
    ) {
        let receive = self.start_receive_for(Owner::Above, target, token);
        let claim = match claim {
            Ok(claim) => claim,
            Err(error) => return self.ops.fail(receive, error),
        };
        let Selector { pattern: it, claimed, .. } = Selector::claimed(claim);
        self.match_or_post(receive, it.source, it.tag, it.ignore, it.channel, claimed);
        // If the receive has failed, nobody has the claim.
        self.unclaim(claim);
    }

    #[inline(always)]
    pub fn next_for_above(&mut self) -> Option<Finished<M>> {
        let slot = self.ops.slots.pop_front(&mut self.ops.done_for_above)?;
        Some(self.ops.release(slot))
    }

    /// Deals with those that were the protocol's alone, and says whether any had ended.
    #[inline(always)]
    pub fn settle_own(&mut self) -> bool {
        !self.ops.done_own.is_empty() && self.settle_each()
    }

    #[inline(never)]
    fn settle_each(&mut self) -> bool {
        while let Some(slot) = self.ops.slots.pop_front(&mut self.ops.done_own) {
            let op = &self.ops[slot];
            let (owner, peer, len) = (op.owner, op.status.peer, op.span.len());
            let finished = self.ops.release(slot);
            match owner {
                Owner::Call => self.on_call_part(finished),
                Owner::Tally => {
                    self.tallies.count(Tally(finished.token), finished.result.map(drop))
                }
                Owner::Group => self.on_group_part(peer, finished),
                Owner::Detach => {
                    self.tell(peer, Header::new(kind::DETACHED, finished.token, 0), None)
                }
                _ => self
                    .peers
                    .get_mut(peer)
                    .into_iter()
                    .for_each(|state| state.out.posted -= weight(len)),
            }
        }
        true
    }
}
