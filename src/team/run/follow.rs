//! Follows the plan for a long payload.

use std::ops::Range;

use selvedge_core::memory::{Memory, Span};

use super::{Partner, Run, Stage};
use crate::Buffer;
use crate::team::plan::{Piece, Plan, Step};
use crate::team::{Call, Kind};
use crate::worker::Protocol;

impl Run {
    pub(super) fn open_plan(&mut self) {
        let (call, layout) = (&self.calls[0], &self.members.layout);
        if call.kind == Kind::AllToAll {
            let block = call.data.len() / layout.size();
            let [from, to] =
                [call.source, call.data].map(|all| all.part(layout.rank() * block, block));
            // SAFETY: the call owns both, the data is writable, and no transfer is under way.
            unsafe { to.as_ptr().copy_from(from.as_ptr(), block) };
        }
        (self.stage, self.next, self.batch) = (Stage::Following, 0, 0);
        self.steps.clear();
    }

    /// No transfer is under way.
    pub(super) fn follow(&mut self, protocol: &mut Protocol) {
        while self.next < self.steps.len() || self.next_batch() {
            match self.steps[self.next].clone() {
                Step::Send(rank, piece) => match (self.partner(rank), self.lend(piece)) {
                    // SAFETY: the call owns the bytes, and its plan waits before it changes them.
                    (to, bytes) if bytes.parts() == 1 => unsafe {
                        self.send(protocol, to, None, bytes.source(0));
                    },
                    (to, list) => self.start_send(protocol, to, None, list),
                },
                Step::Receive(rank, piece) => {
                    let buffer = self.lend(piece);
                    self.receive(protocol, self.partner(rank), buffer);
                }
                _ if !self.transfers.is_empty() => return,
                Step::Wait => {}
                // SAFETY: no transfer is under way, and only a reduction's plan combines.
                Step::Combine(bytes) => unsafe { self.calls[0].combine(bytes, &self.scratch) },
                Step::Reserve(len) if self.reserve(len) => {}
                Step::Reserve(_) => return self.starve(),
                Step::Pack { first, stride, count, to } => {
                    for run in 0..count {
                        let from = first.start + run * stride..first.end + run * stride;
                        self.scratch.copy_within(from, to + run * first.len());
                    }
                }
            }
            self.next += 1;
        }
        if self.transfers.is_empty() {
            self.finish(protocol, Ok(()));
        }
    }

    fn next_batch(&mut self) -> bool {
        let (call, layout, steps) = (&self.calls[0], &self.members.layout, &mut self.steps);
        let exists =
            Plan { layout, kind: call.kind, len: call.data.len(), steps }.write(self.batch);
        (self.next, self.batch) = (0, self.batch + usize::from(exists));
        exists
    }

    fn partner(&self, rank: u32) -> Partner {
        Partner { rank, peer: self.peers[&rank] }
    }

    /// A buffer for one transfer, which must be entered in `transfers`.
    fn lend(&mut self, piece: Piece) -> Buffer {
        let scratch = self.scratch(self.scratch.len());
        let (Call { data, source, .. }, layout) = (&self.calls[0], &self.members.layout);
        // SAFETY: the call and the scratch space stay until the transfers have ended, and a plan
        // never writes bytes that another of its transfers is using.
        let lend = |all: Span, bytes: Range<usize>| unsafe {
            Buffer::borrowed(all.part(bytes.start, bytes.len()))
        };
        let blocks = |all: Span, places: Range<usize>| {
            let block = all.len() / layout.size();
            let mut starts = places.map(|place| layout.rank_at(place) as usize * block).peekable();
            let adjoining = std::iter::from_fn(|| {
                let start = starts.next()?;
                let mut end = start + block;
                while starts.next_if_eq(&end).is_some() {
                    end += block;
                }
                Some(lend(all, start..end))
            });
            adjoining.collect()
        };
        match piece {
            Piece::Data(bytes) => lend(*data, bytes),
            Piece::Source(bytes) => lend(*source, bytes),
            Piece::Scratch(bytes) => lend(scratch, bytes),
            Piece::Blocks(places) => blocks(*data, places),
            Piece::SourceBlocks(places) => blocks(*source, places),
        }
    }
}
