//! Counters that stand in for completions, and the watches on them.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::memory::Memory;
use crate::request::{Requests, Slot, State};
use crate::{Error, ErrorKind, Notify, Request, Tally, error};

struct Count {
    /// Its slot, and a generation above it. A free slot has one that no handle has.
    name: Tally,
    ended: u64,
    failure: Option<Error>,
    /// By the count that they wait for. One that is cancelled leaves its entry behind.
    watches: BinaryHeap<Reverse<(u64, u64)>>,
    /// How many of those entries are known to be stale.
    stale: usize,
}

pub(crate) struct Tallies {
    counts: Vec<Count>,
    free: Vec<u32>,
    generation: u32,
}

#[cold]
pub(crate) fn unknown_tally() -> Error {
    error::new(
        ErrorKind::InvalidInput,
        "that tally was freed, or is another worker's; make a new one",
    )
}

impl Count {
    fn read(&self) -> Result<u64, Error> {
        self.failure.clone().map_or(Ok(self.ended), Err)
    }

    /// Ends the watches that wait for at most `reached`.
    #[inline(never)]
    fn end_watches<M: Memory>(
        &mut self,
        requests: &mut Requests<M>,
        reached: u64,
        result: &Result<u64, Error>,
    ) {
        while let Some(&Reverse((_, id))) = self.watches.peek().filter(|it| it.0.0 <= reached) {
            self.watches.pop();
            match requests.pending(Request(id)) {
                Some(watch) => requests.finish(watch, result.clone().map(drop)),
                None => self.stale = self.stale.saturating_sub(1),
            }
        }
    }
}

impl Tallies {
    pub fn new(generation: u32) -> Self {
        Self { counts: Vec::new(), free: Vec::new(), generation }
    }

    #[inline(always)]
    fn find(&mut self, tally: Tally) -> Option<&mut Count> {
        self.counts.get_mut(tally.0 as u32 as usize).filter(|count| count.name == tally)
    }

    #[inline(always)]
    pub fn has(&self, tally: Tally) -> bool {
        self.counts.get(tally.0 as u32 as usize).is_some_and(|count| count.name == tally)
    }

    #[inline(always)]
    pub fn knows(&self, notify: Notify) -> bool {
        match notify {
            Notify::Token(_) => true,
            Notify::Tally(tally) => self.has(tally),
        }
    }

    pub fn add(&mut self) -> Tally {
        self.generation = self.generation.wrapping_add(1);
        let slot = self.free.pop().unwrap_or(self.counts.len() as u32);
        let name = Tally(u64::from(self.generation) << 32 | u64::from(slot));
        let count = Count { name, ended: 0, failure: None, watches: BinaryHeap::new(), stale: 0 };
        match self.counts.get_mut(slot as usize) {
            Some(old) => *old = count,
            None => self.counts.push(count),
        }
        name
    }

    pub fn remove<M: Memory>(&mut self, requests: &mut Requests<M>, tally: Tally) {
        if let Some(count) = self.find(tally) {
            count.end_watches(requests, u64::MAX, &Err(unknown_tally()));
            count.name = Tally(u64::MAX);
            self.free.push(tally.0 as u32);
        }
    }

    #[inline(always)]
    pub fn count<M: Memory>(
        &mut self,
        requests: &mut Requests<M>,
        tally: Tally,
        result: Result<(), Error>,
    ) {
        let Some(count) = self.find(tally) else { return };
        count.ended += 1;
        if let Err(error) = result {
            count.failure.get_or_insert(error);
        }
        if count.watches.peek().is_some_and(|it| it.0.0 <= count.ended) {
            count.end_watches(requests, count.ended, &count.read());
        }
    }

    pub fn read(&mut self, tally: Tally) -> Result<u64, Error> {
        self.find(tally).ok_or_else(unknown_tally)?.read()
    }

    /// Has an operation end once `wanted` accesses have.
    pub fn watch<M: Memory>(
        &mut self,
        requests: &mut Requests<M>,
        watch: Slot,
        tally: Tally,
        wanted: u64,
    ) {
        (requests[watch].state, requests[watch].order) = (State::TallyWatch, tally.0);
        match self.find(tally) {
            Some(count) if count.ended < wanted => {
                count.watches.push(Reverse((wanted, requests[watch].request().0)))
            }
            _ => requests.finish(watch, self.read(tally).map(drop)),
        }
    }

    /// Notes that a watch on `tally` has been cancelled, and sweeps once half of them have.
    pub fn note_cancelled<M: Memory>(&mut self, requests: &Requests<M>, tally: Tally) {
        let Some(count) = self.find(tally) else { return };
        count.stale += 1;
        if count.stale > count.watches.len() / 2 {
            count.watches.retain(|it| requests.pending(Request(it.0.1)).is_some());
            count.stale = 0;
        }
    }
}
