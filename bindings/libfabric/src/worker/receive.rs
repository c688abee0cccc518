//! Receives, peeks and claims.

use selvedge::{Buffer, Claim, Error, ErrorKind, Peer, Selector, Status};

use super::bindings::record;
use super::operations::IGNORED;
use super::slots::{Operation, Role};
use super::{Message, State, TAGGED, UNTAGGED};
use crate::abi::*;
use crate::boundary::Result;
use crate::completions::{Failure, Record};

pub type Outcome = std::result::Result<Status, Error>;

#[inline(always)]
fn from(selector: Selector, source: Option<Peer>) -> Selector {
    if let Some(peer) = source { selector.from(peer) } else { selector }
}

pub fn untagged(source: Option<Peer>) -> Selector {
    from(Selector::tag(0).channel(UNTAGGED), source)
}

#[inline(always)]
fn tagged(message: &Message, source: Option<Peer>) -> Selector {
    from(Selector::tag(message.tag).ignore(message.ignore).channel(TAGGED), source)
}

/// A receive from a peer that left in good order stays posted, as on a network that would not know.
pub fn is_orderly(outcome: &Outcome) -> bool {
    outcome
        .as_ref()
        .is_err_and(|error| matches!(error.kind(), ErrorKind::Closed | ErrorKind::PeerClosed))
}

impl State {
    #[inline(always)]
    fn source(&mut self, address: u64) -> Result<Option<Peer>> {
        let is_directed = address != FI_ADDR_UNSPEC && self.caps & FI_DIRECTED_RECV != 0;
        Ok(if is_directed { Some(self.peers.get(&mut self.worker, address)?.peer) } else { None })
    }

    #[inline(always)]
    pub fn receive(&mut self, message: Message) -> Result {
        let source = self.source(message.address)?;
        let role = Role::Receive { is_directed: source.is_some() };
        if message.flags & FI_TAGGED != 0 {
            self.post(tagged(&message, source), &message, role);
        } else if message.flags & FI_MULTI_RECV != 0 || self.chains.has(source) {
            return self.chain(source, &message);
        } else {
            self.post(untagged(source), &message, role);
        }
        Ok(())
    }

    #[inline(always)]
    fn post(&mut self, selector: Selector, message: &Message, role: Role) {
        let &Message { parts, context, flags, .. } = message;
        self.operations.add(
            (context, flags),
            (parts.address(), parts.len()),
            role,
            #[inline(always)]
            |token| Some(self.worker.receive(selector, parts.lend(), token)),
        );
    }

    /// `FI_PEEK`, with or without `FI_CLAIM` or `FI_DISCARD`. It counts as no receive.
    pub fn peek(&mut self, message: Message) -> Result {
        let Message { context, flags, .. } = message;
        let selector = tagged(&message, self.source(message.address)?);
        let found = if flags & (FI_CLAIM | FI_DISCARD) == 0 {
            self.worker.probe(selector)
        } else {
            self.worker.claim(selector).map(|claim| claim.map(|it| self.keep(it, context, flags)))
        };
        self.settle();
        let record = match found.transpose().filter(|outcome| !is_orderly(outcome)) {
            Some(outcome) => self.record_of((context, flags), (0, usize::MAX), outcome),
            None => record(context, flags, Some(Failure::new(libc::ENOMSG, None))),
        };
        self.bindings.report(flags, record);
        Ok(())
    }

    fn keep(&mut self, claim: Claim, context: Context, flags: u64) -> Status {
        if flags & FI_DISCARD == 0 {
            self.operations.claims.insert(context, claim);
        } else {
            self.worker.receive(Selector::claimed(claim), Buffer::default(), IGNORED);
        }
        claim.status()
    }

    /// `FI_CLAIM`, with or without `FI_DISCARD`.
    pub fn receive_claimed(&mut self, mut message: Message) -> Result {
        let claim = self.operations.claims.remove(&message.context).ok_or(libc::EINVAL)?;
        let mut role = Role::Receive { is_directed: false };
        if message.flags & FI_DISCARD != 0 {
            (message.parts, role) = (crate::parts::Parts::NONE, Role::Discard);
        }
        self.post(Selector::claimed(claim), &message, role);
        Ok(())
    }

    #[inline(always)]
    pub(super) fn end_receive(&mut self, slot: usize, outcome: Outcome) {
        let Ok(status) = outcome else { return self.fail_receive(slot, outcome) };
        let Operation { context, flags, start, capacity, .. } = self.operations.slots.remove(slot);
        let record = self.record_of((context, flags), (start, capacity), Ok(status));
        self.bindings.complete(flags, record);
    }

    #[cold]
    fn fail_receive(&mut self, slot: usize, mut outcome: Outcome) {
        let operation = &mut self.operations.slots[slot];
        match operation.role {
            Role::Receive { is_directed: true } if is_orderly(&outcome) => {
                return operation.request = None;
            }
            Role::Discard => {
                outcome = outcome.or_else(|error| error.status().ok_or(error));
                operation.capacity = usize::MAX;
            }
            _ => {}
        }
        let Operation { context, flags, start, capacity, .. } = self.operations.slots.remove(slot);
        let record = self.record_of((context, flags), (start, capacity), outcome);
        self.bindings.complete(flags, record);
    }

    #[inline(always)]
    pub(super) fn record_of(
        &mut self,
        (context, flags): (Context, u64),
        (start, capacity): (usize, usize),
        outcome: Outcome,
    ) -> Record {
        let (status, failure) = match outcome {
            Ok(status) => (Some(status), None),
            Err(error) => (error.status(), Some(Failure::of(&error))),
        };
        let mut record = record(context, flags, failure);
        record.entry.buf = start;
        if let Some(Status { peer, tag, immediate, len, .. }) = status {
            let entry = &mut record.entry;
            (entry.len, entry.tag, entry.data) = (len.min(capacity), tag, immediate.unwrap_or(0));
            entry.flags |= immediate.map_or(0, |_| FI_REMOTE_CQ_DATA);
            record.failure.iter_mut().for_each(|it| it.overflow = len.saturating_sub(capacity));
            record.source = self.peers.source_of(peer);
        }
        record
    }
}
