//! The operations that a worker has accepted, until each has been reported.

use foldhash::HashMap;
use selvedge::{Claim, Completion, Request};

use super::State;
use super::bindings::record;
use super::slots::{Operation, Role, Slots};
use crate::abi::*;
use crate::completions::{Failure, Reader};

/// A token is an operation's slot, unless it has one of these. This is a slot among the accesses.
pub const ACCESS: u64 = 1 << 63;
/// This is a slot among the runs of writes that have yet to land.
pub const LANDING: u64 = 1 << 62;
/// Nothing waits for it.
pub const IGNORED: u64 = 1 << 61;
/// The token of a send or a receive that needs only to be reported has its direction, moved up so far.
const DIRECTION_SHIFT: u32 = 48;
const SLOT_MASK: u64 = (1 << DIRECTION_SHIFT) - 1;
const _: () = assert!((FI_SEND | FI_RECV) << DIRECTION_SHIFT < IGNORED);

#[derive(Default)]
pub struct Operations {
    pub slots: Slots,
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
        let is_plain = match role {
            Role::Send => flags & FI_INJECT == 0,
            _ => matches!(role, Role::Receive { .. }),
        };
        let direction = if is_plain { flags & (FI_SEND | FI_RECV) } else { 0 };
        let (slot, operation) = self.slots.add();
        // It is filled in place, since copying what has just been stored stalls the processor.
        (operation.context, operation.flags) = (context, flags);
        (operation.start, operation.capacity) = (start, capacity);
        operation.role = role;
        operation.request = begin(slot as u64 | direction << DIRECTION_SHIFT);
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
        self.worker.has_completion() && self.queue_completions()
    }

    /// Gives a reader the oldest completions, for as long as they are plain successes for its queue, and
    /// nothing waits there. Gives the flags of those that had entries.
    #[inline(always)]
    pub(super) fn hand_over(&mut self, reader: &mut Reader) -> u64 {
        if !(self.worker.has_completion() && reader.queue.is_empty()) {
            return 0;
        }
        let (sides, mut given) = (self.bindings.sides_of(reader.queue) << DIRECTION_SHIFT, 0);
        while reader.has_room()
            && let Some((_, token, status)) = self.worker.next_raw_completion(|it| it & sides != 0)
        {
            let Operation { context, flags, start, .. } =
                self.operations.slots.remove((token & SLOT_MASK) as usize);
            if self.bindings.has_entry(flags) {
                let record = match flags & FI_RECV {
                    0 => record(context, flags, None),
                    _ => self.record_of((context, flags), (start, usize::MAX), Ok(status)),
                };
                reader.give(&record.entry, record.source);
                given |= flags;
            }
            self.bindings.counters.of(flags).inspect(|counter| counter.add(true, 1));
        }
        given
    }

    #[inline(never)]
    fn queue_completions(&mut self) -> bool {
        while let Some(completion) = self.worker.next_completion() {
            let slot = (completion.token & SLOT_MASK) as usize;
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
                Role::Free => unreachable!("an operation keeps its slot until it has completed"),
            }
        }
        true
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
