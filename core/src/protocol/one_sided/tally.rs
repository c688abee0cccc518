//! Counters that stand in for completions.

use crate::link::Link;
use crate::memory::Memory;
use crate::protocol::Protocol;
use crate::{Error, ErrorKind, Notify, Peer, Request, Tally, error};

struct Count {
    /// Its slot, and a generation above it. A free slot has one that no handle has.
    name: Tally,
    ended: u64,
    failure: Option<Error>,
}

pub(in crate::protocol) struct Tallies {
    counts: Vec<Count>,
    free: Vec<u32>,
    generation: u32,
    waits: Vec<(Request, Tally, u64)>,
}

#[cold]
pub(super) fn unknown() -> Error {
    error::new(
        ErrorKind::InvalidInput,
        "that tally was freed, or is another worker's; make a new one",
    )
}

impl Tallies {
    pub fn is_awaited_by(&self, request: Request) -> bool {
        self.waits.iter().any(|&(wait, ..)| wait == request)
    }

    pub fn new(generation: u32) -> Self {
        Self { counts: Vec::new(), free: Vec::new(), generation, waits: Vec::new() }
    }

    #[inline(always)]
    fn find(&mut self, tally: Tally) -> Option<&mut Count> {
        self.counts.get_mut(tally.0 as u32 as usize).filter(|count| count.name == tally)
    }

    #[inline(always)]
    pub fn knows(&mut self, notify: Notify) -> bool {
        match notify {
            Notify::Token(_) => true,
            Notify::Tally(tally) => self.find(tally).is_some(),
        }
    }

    #[inline(always)]
    pub fn count(&mut self, tally: Tally, result: Result<(), Error>) {
        if let Some(count) = self.find(tally) {
            count.ended += 1;
            if let Err(error) = result {
                count.failure.get_or_insert(error);
            }
        }
    }

    fn read(&mut self, tally: Tally) -> Result<u64, Error> {
        let count = self.find(tally).ok_or_else(unknown)?;
        count.failure.clone().map_or(Ok(count.ended), Err)
    }
}

impl<L: Link, M: Memory> Protocol<L, M> {
    pub fn new_tally(&mut self) -> Tally {
        let Tallies { counts, free, generation, .. } = &mut self.tallies;
        *generation = generation.wrapping_add(1);
        let slot = free.pop().unwrap_or(counts.len() as u32);
        let name = Tally(u64::from(*generation) << 32 | u64::from(slot));
        let count = Count { name, ended: 0, failure: None };
        match counts.get_mut(slot as usize) {
            Some(old) => *old = count,
            None => counts.push(count),
        }
        name
    }

    pub fn free_tally(&mut self, tally: Tally) {
        if let Some(count) = self.tallies.find(tally) {
            count.name = Tally(u64::MAX);
            self.tallies.free.push(tally.0 as u32);
        }
    }

    #[inline(always)]
    pub fn has_tally(&self, tally: Tally) -> bool {
        self.tallies.counts.get(tally.0 as u32 as usize).is_some_and(|count| count.name == tally)
    }

    pub fn tally(&mut self, tally: Tally) -> Result<u64, Error> {
        self.settle_own();
        self.tallies.read(tally)
    }

    pub fn watch_tally(&mut self, tally: Tally, count: u64, token: u64) -> Request {
        let request = self.begin_for_above(token);
        self.tallies.waits.push((request, tally, count));
        self.settle_own();
        self.check_tallies();
        request
    }

    /// Ends the waits that are over, and says whether there were any.
    #[inline(always)]
    pub fn check_tallies(&mut self) -> bool {
        !self.tallies.waits.is_empty() && self.check_each_tally()
    }

    #[inline(never)]
    fn check_each_tally(&mut self) -> bool {
        let mut waits = std::mem::take(&mut self.tallies.waits);
        let before = waits.len();
        waits.retain(|&(request, tally, wanted)| {
            if self.tallies.find(tally).is_none_or(|count| count.ended >= wanted) {
                let result = self.tallies.read(tally);
                self.finish_external(request, result.map(|_| Peer::NONE));
            }
            self.is_pending(request)
        });
        self.tallies.waits = waits;
        self.tallies.waits.len() < before
    }
}
