//! Multi-receive buffers.
//!
//! The worker has one receive at a time for each source, for all that is left of the oldest buffer.
//! Later untagged receives from that source wait in a chain behind it.

use std::collections::VecDeque;

use foldhash::HashMap;
use selvedge::{Buffer, ErrorKind, Peer};

use super::receive::{Outcome, is_orderly, untagged};
use super::slots::{Operation, Role};
use super::{Message, State};
use crate::abi::*;
use crate::boundary::{Result, ensure};
use crate::parts::{Parts, raw_buffer};

const DEFAULT_MIN_MULTI_RECV: usize = 16 << 10;

pub struct Chains {
    /// A source is here for as long as the worker has a receive of its chain.
    waiting: HashMap<Option<Peer>, VecDeque<(usize, Buffer)>>,
    /// `FI_OPT_MIN_MULTI_RECV`
    min_multi_recv: usize,
}

impl Default for Chains {
    fn default() -> Self {
        Self { waiting: HashMap::default(), min_multi_recv: DEFAULT_MIN_MULTI_RECV }
    }
}

impl Chains {
    #[inline]
    pub fn has(&self, source: Option<Peer>) -> bool {
        !self.waiting.is_empty() && self.waiting.contains_key(&source)
    }

    pub fn withdraw(&mut self, source: Option<Peer>, slot: usize) {
        self.waiting.entry(source).and_modify(|chain| chain.retain(|(other, _)| *other != slot));
    }
}

impl State {
    pub fn min_multi_recv(&mut self) -> &mut usize {
        &mut self.chains.min_multi_recv
    }

    pub(super) fn chain(&mut self, source: Option<Peer>, message: &Message) -> Result {
        let &Message { parts, context, flags, .. } = message;
        ensure(flags & FI_MULTI_RECV == 0 || matches!(parts, Parts::One(_)), libc::EINVAL)?;
        let (capacity, role) = ((parts.address(), parts.len()), Role::Chained { source });
        let slot = self.operations.add((context, flags), capacity, role, |_| None);
        let is_first = !self.chains.has(source);
        self.chains.waiting.entry(source).or_default().push_back((slot, parts.lend()));
        if is_first {
            self.post_next(source);
        }
        Ok(())
    }

    fn post_next(&mut self, source: Option<Peer>) {
        match self.chains.waiting.get_mut(&source).and_then(VecDeque::pop_front) {
            Some((slot, buffer)) => self.post_link(slot, source, buffer),
            None => _ = self.chains.waiting.remove(&source),
        }
    }

    fn post_link(&mut self, slot: usize, source: Option<Peer>, buffer: Buffer) {
        let request = self.worker.receive(untagged(source), buffer, slot as u64);
        self.operations.slots[slot].request = Some(request);
    }

    pub(super) fn advance_chain(&mut self, slot: usize, source: Option<Peer>, outcome: Outcome) {
        let Operation { context, flags, start, capacity, .. } = self.operations.slots[slot];
        if flags & FI_MULTI_RECV == 0 || source.is_some() && is_orderly(&outcome) {
            self.operations.slots[slot].role = Role::Receive { is_directed: source.is_some() };
            self.end_receive(slot, outcome);
            return self.post_next(source);
        }
        let error = outcome.as_ref().err().map(|error| error.kind());
        // One sender's failure halfway leaves the buffer to the others.
        let is_ended = error.is_some_and(|kind| match kind {
            ErrorKind::PeerFailed
            | ErrorKind::Closed
            | ErrorKind::PeerClosed
            | ErrorKind::Withdrawn => source.is_some(),
            _ => true,
        });
        let mut record = self.record_of((context, flags), (start, capacity), outcome);
        let (start, capacity) = (start + record.entry.len, capacity - record.entry.len);
        if is_ended || capacity < self.chains.min_multi_recv.max(1) {
            self.operations.slots.remove(slot);
            record.entry.flags |= FI_MULTI_RECV;
            self.bindings.complete(flags | FI_COMPLETION, record);
            return self.post_next(source);
        }
        self.bindings.complete(flags, record);
        let operation = &mut self.operations.slots[slot];
        (operation.start, operation.capacity) = (start, capacity);
        // SAFETY: this is the part of the program's buffer that has not been given back.
        let rest = unsafe { raw_buffer(std::ptr::with_exposed_provenance_mut(start), capacity) };
        self.post_link(slot, source, rest);
    }
}
