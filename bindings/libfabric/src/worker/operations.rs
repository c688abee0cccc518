//! The operations that a worker has accepted, until each has been reported.

use foldhash::HashMap;
use selvedge::{Claim, Completion, Peer, Request};
use slab::Slab;

use super::State;
use super::bindings::record;
use crate::abi::*;
use crate::queue::Failure;

/// A token is an operation's slot, unless it has one of these. This is a slot among the accesses.
pub const ACCESS: u64 = 1 << 63;
/// This is a slot among the runs of writes that have yet to land.
pub const LANDING: u64 = 1 << 62;
/// Nothing waits for it.
pub const IGNORED: u64 = 1 << 61;

pub struct Operation {
    pub context: Context,
    pub flags: u64,
    /// `None` while the worker does not have it.
    pub request: Option<Request>,
    /// What is left of a receive's buffer. For a send, `capacity` is the memory that its copy takes.
    pub start: usize,
    pub capacity: usize,
    pub role: Role,
}

impl Operation {
    const BLANK: Self =
        Self { context: 0, flags: 0, request: None, start: 0, capacity: 0, role: Role::Send };
}

pub enum Role {
    Send,
    Receive {
        is_directed: bool,
    },
    /// A multi-receive, or a receive that is queued behind one.
    Chained {
        source: Option<Peer>,
    },
    Discard,
}

#[derive(Default)]
pub struct Operations {
    pub slots: Slab<Operation>,
    /// Where receives were when one was last looked for in vain. It spares posting an index.
    by_context: HashMap<Context, usize>,
    /// The messages that peeks have set aside.
    pub claims: HashMap<Context, Claim>,
}

impl Operations {
    /// `begin` is given the token.
    #[inline(always)]
    pub fn add(
        &mut self,
        (context, flags): (Context, u64),
        (start, capacity): (usize, usize),
        role: Role,
        begin: impl FnOnce(u64) -> Option<Request>,
    ) -> usize {
        // It is filled in place, since copying what has just been stored stalls the processor.
        let slot = self.slots.insert(Operation::BLANK);
        let operation = &mut self.slots[slot];
        (operation.context, operation.flags) = (context, flags);
        (operation.start, operation.capacity) = (start, capacity);
        operation.role = role;
        operation.request = begin(slot as u64);
        slot
    }

    fn find_receive(&mut self, context: Context) -> Option<usize> {
        let is_receive = |operation: &Operation| operation.flags & FI_RECV != 0;
        let slots = &self.slots;
        let is_it = |slot: &usize| {
            slots.get(*slot).is_some_and(|it| it.context == context && is_receive(it))
        };
        self.by_context.remove(&context).filter(is_it).or_else(|| {
            let receives = slots.iter().filter(|(_, operation)| is_receive(operation));
            self.by_context = receives.map(|(slot, operation)| (operation.context, slot)).collect();
            self.by_context.remove(&context)
        })
    }
}

impl State {
    /// Says whether there were any.
    #[inline(always)]
    pub(super) fn take_completions(&mut self) -> bool {
        let mut any = false;
        while let Some(completion) = self.worker.next_completion() {
            any = true;
            let slot = (completion.token & (IGNORED - 1)) as usize;
            if completion.token & ACCESS != 0 {
                self.advance_access(slot, completion);
                continue;
            }
            let Completion { token, result, .. } = completion;
            if token & (LANDING | IGNORED) != 0 {
                if token & LANDING != 0 {
                    self.end_run(slot, result);
                }
                continue;
            }
            match self.operations.slots[slot].role {
                Role::Receive { .. } | Role::Discard => self.end_receive(slot, result),
                Role::Send => self.end_send(slot, result),
                Role::Chained { source } => self.advance_chain(slot, source, result),
            }
        }
        any
    }

    /// Cancels a receive that has no message yet. A send could end with its arrival unknown.
    pub fn cancel(&mut self, context: Context) {
        self.take_completions();
        if let Some(slot) = self.operations.find_receive(context) {
            match self.operations.slots[slot] {
                Operation { request: Some(request), flags, .. } if flags & FI_MULTI_RECV == 0 => {
                    _ = self.worker.cancel_unmatched(request);
                }
                _ => self.cancel_slot(slot),
            }
        }
        self.settle();
    }

    fn cancel_slot(&mut self, slot: usize) {
        let operation = &self.operations.slots[slot];
        match (operation.request, &operation.role) {
            (Some(request), _) => self.worker.cancel(request),
            (None, role) => {
                if let &Role::Chained { source } = role {
                    self.chains.withdraw(source, slot);
                }
                let Operation { context, flags, start, .. } = self.operations.slots.remove(slot);
                let mut record = record(context, flags, Some(Failure::new(libc::ECANCELED, None)));
                (record.entry.flags, record.entry.buf) =
                    (record.entry.flags | flags & FI_MULTI_RECV, start);
                self.bindings.complete(flags, record);
            }
        }
    }

    /// Closing discards them. Injects are left to the worker's linger, since they count as done.
    pub(super) fn discard_outgoing(&mut self) {
        self.progress();
        let slots = self.operations.slots.iter();
        let slots = slots.filter(|(_, it)| it.flags & (FI_RECV | FI_INJECT) == 0);
        Vec::from_iter(slots.map(|(slot, _)| slot)).into_iter().for_each(|it| self.cancel_slot(it));
        self.accesses
            .requests(FI_READ | FI_WRITE, FI_INJECT)
            .into_iter()
            .for_each(|it| self.worker.cancel(it));
    }

    /// Returns once no operation in these directions is left.
    pub(super) fn abandon(&mut self, directions: u64) {
        loop {
            let slots = self.operations.slots.iter().filter(|(_, it)| it.flags & directions != 0);
            let slots: Vec<_> = slots.map(|(slot, _)| slot).collect();
            let accesses = self.accesses.requests(directions, 0);
            if slots.is_empty() && accesses.is_empty() {
                break;
            }
            accesses.into_iter().for_each(|request| self.worker.cancel(request));
            slots.into_iter().for_each(|slot| self.cancel_slot(slot));
            self.await_work();
        }
        if directions & FI_WRITE != 0 {
            self.landing.forget_all();
        }
    }

    /// For what a peer is still writing, which ends with that chunk or that peer.
    fn await_work(&mut self) {
        if !self.settle() && !self.progress() {
            self.worker.wait(Some(std::time::Duration::from_millis(1)));
            self.settle();
        }
    }
}
