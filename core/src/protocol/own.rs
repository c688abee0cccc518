//! Operations whose completions are not for the program.

use std::time::Instant;

use super::ops::Owner;
use super::{Finished, Protocol, Target};
use crate::backpressure::{Charge, OPERATION_COST};
use crate::envelope::{Level, REPLY_CHANNEL};
use crate::frame::{Header, kind};
use crate::link::{Link, Put};
use crate::list::Chained;
use crate::memory::Memory;
use crate::{Claim, Envelope, Error, ErrorKind, Peer, Selector, Status, Tally, error};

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
        self.peers.get_mut(envelope.peer).is_some_and(|state| state.takes_whole(bytes.len()))
            && self.send_if_clear(envelope, bytes, super::send::Mode::NonBlocking) != Put::Full
    }

    /// Queues a send that has not been put, on one of the library's channels.
    pub(super) fn queue_on_own_channel(&mut self, send: u32) {
        self.prepare_send(send, Level::Sent);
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
            protocol.queue_send(send, envelope.level);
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
        let is_reply = status.channel == REPLY_CHANNEL;
        if !is_reply && state.load.refuses_sends() {
            let text = format!(
                "256 MiB of handlers' sends are queued for {}; it has to make progress, and \
                 receive what it is sent",
                state.name
            );
            return Err(error::about(status.peer, ErrorKind::OutOfMemory, text));
        }
        let footprint = memory.footprint();
        let send = self.start_for(Owner::Nobody, 0, memory, status);
        queue(self, send);
        let charge = if is_reply {
            // Even a shared payload counts, since its owner may be keeping it only for this.
            let len = footprint.max(self.ops[send].span.len());
            self.peers[status.peer.slot()].load.note_reply(len);
            Charge::Transfer(OPERATION_COST + len)
        } else {
            Charge::Send(OPERATION_COST + footprint)
        };
        self.charge(send, status.peer, charge);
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
        if !self.ops[receive].stage.has_ended() {
            let len = self.ops[receive].memory.footprint().max(self.ops[receive].transfer.wanted);
            self.charge(receive, claim.status.peer, Charge::Transfer(OPERATION_COST + len));
        }
        // If the receive has failed, nobody has the claim.
        self.unclaim(claim);
    }

    #[inline(always)]
    pub fn next_for_above(&mut self) -> Option<Finished<M>> {
        let slot = self.ops.slots.pop_front(&mut self.ops.done_for_above)?;
        self.discharge(slot);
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
            self.discharge(slot);
            let (owner, peer) = (self.ops[slot].owner, self.ops[slot].status.peer);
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
                Owner::Patience => self.on_patience_timer(peer),
                _ => {}
            }
        }
        true
    }
}
