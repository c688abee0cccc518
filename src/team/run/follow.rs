//! Follows the plan for a long payload.

use selvedge_core::memory::{Memory, Span};

use super::{Partner, Run, Stage};
use crate::Buffer;
use crate::team::call::within;
use crate::team::plan::{Piece, Plan, Step};
use crate::worker::Protocol;

impl Run {
    pub(super) fn open_plan(&mut self) {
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
                Step::Combine { into, from } => {
                    let (into, from) = (self.span(&into), self.span(&from));
                    // SAFETY: no transfer is under way, and a plan combines pieces that are apart.
                    unsafe { self.calls[0].combine(into, from) };
                }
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
        let exists = Plan { layout, call, steps }.write(self.batch);
        (self.next, self.batch) = (0, self.batch + usize::from(exists));
        exists
    }

    fn partner(&self, rank: u32) -> Partner {
        Partner { rank, peer: self.peers[&rank] }
    }

    /// A piece's bytes. For blocks, it is all of those that they lie among.
    fn span(&mut self, piece: &Piece) -> Span {
        match piece.clone() {
            Piece::Data(bytes) => within(self.calls[0].data, bytes),
            Piece::Source(bytes) => within(self.calls[0].source, bytes),
            Piece::Scratch(bytes) => within(self.scratch(self.scratch.len()), bytes),
            Piece::Blocks(_) => self.calls[0].data,
            Piece::SourceBlocks(_) => self.calls[0].source,
        }
    }

    /// A buffer for one transfer, which must be entered in `transfers`.
    fn lend(&mut self, piece: Piece) -> Buffer {
        // SAFETY: the call and the scratch space stay until the transfers have ended, and a plan
        // never writes bytes that another of its transfers is using.
        let (all, lend) = (self.span(&piece), |bytes| unsafe { Buffer::borrowed(bytes) });
        let (Piece::Blocks(places) | Piece::SourceBlocks(places)) = piece else { return lend(all) };
        let (call, layout) = (&self.calls[0], &self.members.layout);
        let block = |place| call.block(layout, layout.rank_at(place) as usize);
        let mut blocks = places.map(block).peekable();
        let adjoining = std::iter::from_fn(|| {
            let mut bytes = blocks.next()?;
            while let Some(next) = blocks.next_if(|next| next.start == bytes.end) {
                bytes.end = next.end;
            }
            Some(lend(within(all, bytes)))
        });
        adjoining.collect()
    }
}
