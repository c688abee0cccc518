//! Writes and atomics whose buffers are free, and which complete once they have taken effect.
//!
//! A run of them to one region shares a flush, which starts at the next progress.

use selvedge::{Error, Peer, RemoteKey, Status};
use slab::Slab;

use super::bindings::record;
use super::operations::LANDING;
use super::{SILENT, State};
use crate::abi::*;
use crate::completions::Failure;

/// A program that makes no progress of its own has it made once this many runs have no flush.
const MOST_OPEN: usize = 1024;

struct Run {
    target: (Peer, RemoteKey),
    /// The context and flags of each one but the injects.
    entries: Vec<(Context, u64)>,
    /// The count of those, and the last one's flags.
    injects: (u64, u64),
}

#[derive(Default)]
pub struct Landing {
    runs: Slab<Run>,
    /// Those that have no flush yet. The last one can grow.
    open: Vec<usize>,
    /// An ended run's entries, emptied.
    spare: Vec<(Context, u64)>,
}

impl Landing {
    #[inline(always)]
    pub fn is_overdue(&self) -> bool {
        self.open.len() >= MOST_OPEN
    }

    /// They are to end unreported.
    pub fn forget_all(&mut self) {
        self.runs.iter_mut().for_each(|(_, run)| (run.entries, run.injects) = Default::default());
    }
}

impl State {
    /// Completes a write that is complete locally, at once unless it `waits` to have landed.
    #[inline(always)]
    pub(super) fn see_landed(
        &mut self,
        target: (Peer, RemoteKey),
        (context, flags): (Context, u64),
        waits: bool,
    ) {
        if !waits {
            return self.bindings.complete(flags, record(context, flags, None));
        }
        let Landing { runs, open, .. } = &mut self.landing;
        let run = match open.last().map(|&slot| &mut runs[slot]) {
            Some(run) if run.target == target => run,
            _ => self.open_run(target),
        };
        match flags & SILENT {
            0 => run.entries.push((context, flags)),
            _ => run.injects = (run.injects.0 + 1, flags),
        }
    }

    #[inline(never)]
    fn open_run(&mut self, target: (Peer, RemoteKey)) -> &mut Run {
        let Landing { runs, open, spare } = &mut self.landing;
        let slot = runs.insert(Run { target, entries: std::mem::take(spare), injects: (0, 0) });
        open.push(slot);
        &mut runs[slot]
    }

    /// Says whether there were any.
    #[inline(always)]
    pub(super) fn flush_runs(&mut self) -> bool {
        !self.landing.open.is_empty() && self.flush_each_run()
    }

    #[inline(never)]
    fn flush_each_run(&mut self) -> bool {
        for slot in self.landing.open.drain(..) {
            let (peer, key) = self.landing.runs[slot].target;
            self.worker.flush_region(peer, key, slot as u64 | LANDING);
        }
        true
    }

    pub(super) fn end_run(&mut self, slot: usize, result: Result<Status, Error>) {
        let Run { mut entries, injects: (injects, flags), .. } = self.landing.runs.remove(slot);
        let failure = || result.as_ref().err().map(Failure::of_region);
        for (context, flags) in entries.drain(..) {
            self.bindings.complete(flags, record(context, flags, failure()));
        }
        self.landing.spare = entries;
        if injects > 0 {
            self.bindings.report(flags, record(0, flags, failure()));
            self.bindings
                .counters
                .of(flags)
                .inspect(|counter| counter.add(result.is_ok(), injects));
        }
    }
}
