//! Operations whose completions are not for the program.

use std::time::Instant;

use super::ops::Owner;
use super::{Finished, Protocol, Target};
use crate::link::{Link, Put};
use crate::list::Chained;
use crate::memory::Memory;
use crate::{Claim, Envelope, Error, Peer, Request, Selector, Status};

impl<L: Link, M: Memory> Protocol<L, M> {
    pub(super) fn start_for(&mut self, owner: Owner, token: u64, memory: M, status: Status) -> u32 {
        self.raising.is_in_use |= owner != Owner::Program;
        self.ops.start_for(owner, token, memory, status)
    }

    /// Accepts an operation, and fails it.
    pub fn refuse(&mut self, token: u64, memory: M, error: Error) -> Request {
        let op = self.start_for(Owner::Program, token, memory, Status::of_peer(Peer::NONE));
        self.ops.fail(op, error);
        self.ops[op].request
    }

    /// Puts a short message on its link if it can go now, for a sender that wants no completion.
    #[inline]
    pub fn put_now(&mut self, envelope: &Envelope, bytes: &[u8]) -> bool {
        self.send_if_clear(envelope, bytes, super::send::Mode::NonBlocking) != Put::Full
    }

    /// Sends with no completion.
    pub fn post(&mut self, envelope: Envelope, memory: M) -> Result<(), Error> {
        let send = self.start_for(Owner::Nobody, 0, memory, envelope.status(0));
        self.queue_send(send, envelope.synchronous);
        self.watch_posted(send, envelope.deadline)
    }

    /// Gives the error of a send with no completion that was refused outright.
    pub(super) fn watch_posted(
        &mut self,
        send: u32,
        deadline: Option<Instant>,
    ) -> Result<(), Error> {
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
        let (memory, allocates) = target.into_parts();
        let receive = self.start_for(Owner::Above, token, memory, Status::of_peer(Peer::NONE));
        self.ops[receive].allocates = allocates;
        match claim.map(Selector::claimed) {
            Ok(Selector { pattern: it, claimed, .. }) => {
                self.match_or_post(receive, it.source, it.tag, it.ignore, it.channel, claimed);
            }
            Err(error) => self.ops.fail(receive, error),
        }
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
            let (owner, finished) = (self.ops[slot].owner, self.ops.release(slot));
            if owner == Owner::Call {
                self.on_call_part(finished);
            }
        }
        true
    }
}
