//! An adapter whose puts, gets and atomics end when the script says so.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::sync::Arc;

use selvedge_core::memory::Span;
use selvedge_core::remote::{Chunk, Pinned, Rdma, RemotePlace, Update, Usage, Way, WrIds};

use super::link::touch;

const DEPTH: usize = 4;
const LONGEST_COPY: usize = 100;

enum Work {
    Move(Chunk),
    Update { fetches: bool },
}

#[derive(Default)]
pub struct ScriptedRdma {
    in_flight: VecDeque<Work>,
    wr_ids: WrIds,
    olds: usize,
}

/// The place of a region of that size. Its key is the size, so that each piece can be checked.
pub fn start_of_region(size: u32) -> RemotePlace {
    RemotePlace::new(0, size)
}

fn check_range(place: RemotePlace, len: usize) {
    let end = place.address.checked_add(len as u64);
    assert!(end.is_some_and(|end| end <= place.key.into()), "an adapter was given a bad range");
}

impl ScriptedRdma {
    /// Touches memory only now, so that a buffer which was given back too soon is a bad access.
    pub fn end_oldest(&mut self, succeeds: bool) -> bool {
        let Some(work) = self.in_flight.pop_front() else { return false };
        let succeeds = succeeds && !self.has_failed();
        match work {
            // SAFETY: the memory is valid until its work-request id has ended.
            Work::Move(Chunk { way: Way::Get, local, .. }) => unsafe {
                local.as_ptr().write_bytes(1, local.len())
            },
            // SAFETY: as above.
            Work::Move(Chunk { key: Some(_), local, .. }) => unsafe { touch(local) },
            Work::Move(_) => {}
            Work::Update { fetches } => self.olds += usize::from(fetches && succeeds),
        }
        self.wr_ids.ended += 1;
        self.wr_ids.succeeded += u64::from(succeeds);
        self.wr_ids.visible = self.wr_ids.succeeded;
        true
    }

    /// Whether the adapter may yet touch the program's memory.
    pub fn holds_buffers(&self) -> bool {
        let holds = |piece: &Chunk| piece.way == Way::Get || piece.key.is_some();
        self.in_flight.iter().any(|work| matches!(work, Work::Move(piece) if holds(piece)))
    }

    pub fn has_failed(&self) -> bool {
        self.wr_ids.succeeded < self.wr_ids.ended
    }

    fn post(&mut self, work: Work) -> u64 {
        assert!(self.in_flight.len() < DEPTH, "a request came that had no room");
        self.in_flight.push_back(work);
        self.wr_ids.ended + self.in_flight.len() as u64
    }
}

// SAFETY: memory is touched only in `start`, and just before its work-request id ends if the trait allows.
unsafe impl Rdma for ScriptedRdma {
    fn pin(&mut self, local: Span, _: Usage) -> Option<Pinned> {
        (local.len() > 2 * LONGEST_COPY).then(|| Pinned {
            key: 1,
            covers: local,
            keeper: Arc::new(()),
        })
    }

    fn room(&mut self, _: Way, wanted: usize, is_pinned: bool) -> usize {
        let longest = if is_pinned { 10 * LONGEST_COPY } else { LONGEST_COPY };
        if self.in_flight.len() < DEPTH { wanted.min(longest) } else { 0 }
    }

    unsafe fn start(&mut self, piece: Chunk) -> u64 {
        check_range(piece.remote, piece.local.len());
        if piece.way == Way::Put {
            // SAFETY: the caller keeps a put's `piece.local` readable until this returns.
            unsafe { touch(piece.local) };
        }
        self.post(Work::Move(piece))
    }

    fn has_atomics(&self) -> bool {
        true
    }

    fn update(&mut self, word: RemotePlace, _: Update, fetches: bool) -> Option<u64> {
        check_range(word, 8);
        (self.in_flight.len() < DEPTH).then(|| self.post(Work::Update { fetches }))
    }

    fn next_old(&mut self) -> Option<u64> {
        self.olds = self.olds.checked_sub(1)?;
        Some(1)
    }

    fn wr_ids(&mut self) -> WrIds {
        self.wr_ids
    }

    fn hasten(&mut self) {}

    fn release(&mut self, wr_ids: RangeInclusive<u64>) -> Option<u64> {
        let mut last = None;
        for (wr_id, work) in (self.wr_ids.ended + 1..).zip(&mut self.in_flight) {
            match work {
                _ if !wr_ids.contains(&wr_id) => {}
                Work::Move(Chunk { key: Some(_), .. }) => last = Some(wr_id),
                _ => *work = Work::Update { fetches: false },
            }
        }
        last
    }
}
