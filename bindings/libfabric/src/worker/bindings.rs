//! The queues and counters that a worker reports to.

use std::sync::Arc;

use super::{SILENT, State};
use crate::abi::*;
use crate::boundary::{Result, ensure};
use crate::completions::{Completions, Failure, Record};
use crate::counts::Counts;

/// Six adjacent bits. Every completion has exactly one of them.
const DIRECTIONS: u64 = FI_READ | FI_WRITE | FI_RECV | FI_SEND | FI_REMOTE_READ | FI_REMOTE_WRITE;
const OUTGOING: u64 = FI_READ | FI_WRITE | FI_SEND;
pub const REMOTE_LEVELS: u64 = FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE;
const KINDS: u64 = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC;

/// One for each direction.
#[derive(Default)]
pub struct Counters([Option<Arc<Counts>>; 6]);

impl Counters {
    #[inline(always)]
    pub fn of(&self, flags: u64) -> Option<&Arc<Counts>> {
        self.0.get((flags / FI_READ).trailing_zeros() as usize)?.as_ref()
    }

    fn places(&mut self, directions: u64) -> impl Iterator<Item = &mut Option<Arc<Counts>>> {
        let places = self.0.iter_mut().enumerate();
        places.filter(move |(at, _)| directions & FI_READ << at != 0).map(|(_, place)| place)
    }
}

#[derive(Default)]
struct Side {
    queue: Option<Arc<Completions>>,
    /// `FI_COMPLETION`, unless completions are selective.
    implied: u64,
}

#[derive(Default)]
pub struct Bindings {
    transmit: Side,
    receive: Side,
    pub counters: Counters,
}

/// The start of the record of an operation that was given `flags`.
#[inline(always)]
pub fn record(context: Context, flags: u64, failure: Option<Box<Failure>>) -> Record {
    Record::new(context, flags & (KINDS | DIRECTIONS), failure)
}

impl Bindings {
    /// Whether the program will take the end of a write with these flags to mean that it has landed. Programs
    /// take a count of injects so.
    #[inline(always)]
    pub fn awaits_landing(&self, flags: u64) -> bool {
        let is_local = flags & (FI_INJECT_COMPLETE | REMOTE_LEVELS) == FI_INJECT_COMPLETE;
        !is_local && (self.has_entry(flags) || self.counters.of(flags).is_some())
    }

    /// Reports and counts the end of an operation that was given `flags`.
    #[inline(always)]
    pub fn complete(&self, flags: u64, record: Record) {
        let succeeded = record.failure.is_none();
        self.report(flags, record);
        self.counters.of(flags).inspect(|counter| counter.add(succeeded, 1));
    }

    /// Those of `FI_SEND` and `FI_RECV` whose completions go to `queue`.
    #[inline(always)]
    pub fn sides_of(&self, queue: &Completions) -> u64 {
        let is_its = |side: &Side| side.queue.as_deref().is_some_and(|it| std::ptr::eq(it, queue));
        (u64::from(is_its(&self.transmit)) * FI_SEND) | (u64::from(is_its(&self.receive)) * FI_RECV)
    }

    #[inline(always)]
    fn side_of(&self, flags: u64) -> &Side {
        if flags & OUTGOING != 0 { &self.transmit } else { &self.receive }
    }

    /// Whether the success of an operation that was given `flags` has an entry.
    #[inline(always)]
    pub fn has_entry(&self, flags: u64) -> bool {
        (flags | self.side_of(flags).implied) & (FI_COMPLETION | SILENT) == FI_COMPLETION
    }

    #[inline(always)]
    pub fn report(&self, flags: u64, record: Record) {
        let (side, is_wanted) = (self.side_of(flags), self.has_entry(flags));
        if let Some(queue) = side.queue.as_ref().filter(|_| is_wanted || record.failure.is_some()) {
            queue.push(record);
        }
    }
}

/// The directions of a transmit context, a receive context, or both.
fn directions_of(sides: u64) -> u64 {
    let of = |side, directions| if sides & side == 0 { 0 } else { directions };
    of(FI_SEND, OUTGOING) | of(FI_RECV, DIRECTIONS & !OUTGOING)
}

impl State {
    /// `sides` has `FI_SEND` or `FI_RECV`, for those that the endpoint has.
    pub fn bind_queue(&mut self, queue: &Arc<Completions>, flags: u64, sides: u64) -> Result {
        ensure(flags & !(DIRECTIONS | FI_SELECTIVE_COMPLETION) == 0, FI_EBADFLAGS)?;
        ensure(flags & sides != 0, FI_EBADFLAGS)?;
        let Bindings { transmit, receive, .. } = &mut self.bindings;
        let chosen = [(FI_SEND, transmit), (FI_RECV, receive)];
        let chosen: Vec<_> = chosen.into_iter().filter(|(it, _)| flags & sides & it != 0).collect();
        ensure(chosen.iter().all(|(_, side)| side.queue.is_none()), libc::EINVAL)?;
        let implied = if flags & FI_SELECTIVE_COMPLETION == 0 { FI_COMPLETION } else { 0 };
        chosen
            .into_iter()
            .for_each(|(_, side)| *side = Side { queue: Some(queue.clone()), implied });
        Ok(())
    }

    pub fn bind_counter(&mut self, counter: &Arc<Counts>, flags: u64, sides: u64) -> Result {
        ensure(flags & !DIRECTIONS == 0, FI_EBADFLAGS)?;
        let (counters, directions) = (&mut self.bindings.counters, flags & directions_of(sides));
        ensure(counters.places(directions).all(|place| place.is_none()), libc::EINVAL)?;
        counters.places(directions).for_each(|place| *place = Some(counter.clone()));
        self.ask_for_reports(directions);
        Ok(())
    }

    /// Closes a transmit or a receive context: its operations end unreported.
    pub fn close_side(&mut self, side: u64) {
        let Bindings { transmit, receive, counters } = &mut self.bindings;
        *(if side == FI_SEND { transmit } else { receive }) = Side::default();
        counters.places(directions_of(side)).for_each(|place| *place = None);
        self.abandon(directions_of(side));
    }

    /// `fi_enable`
    pub fn check_bindings(&self, needs_reports: bool) -> Result {
        let Bindings { transmit, receive, counters } = &self.bindings;
        let has_queue = transmit.queue.is_some() || receive.queue.is_some();
        ensure(self.peers.has_vector(), FI_ENOAV)?;
        ensure(!needs_reports || has_queue || counters.0.iter().any(Option::is_some), FI_ENOCQ)
    }
}
