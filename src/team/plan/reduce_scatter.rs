//! The plan of a reduce-scatter: each block's sum goes once round a ring, and ends at its owner.
//!
//! The ring is in the order by host, so it enters each host once.

use super::{Piece, Plan, REDUCED_AT_ONCE, Step};

/// The scratch space has the sum that is being sent, and the one that is being received.
const AT_ONCE: usize = REDUCED_AT_ONCE / 2;

impl Plan<'_> {
    /// A batch is one round, for one segment of each block.
    pub(super) fn reduce_scatter(&mut self, batch: usize) {
        let (layout, size) = (self.layout, self.layout.size());
        let segment = batch / (size - 1);
        let bytes = segment * AT_ONCE..self.call.data.len().min((segment + 1) * AT_ONCE);
        if bytes.is_empty() {
            return;
        }
        let (round, len, me) = (batch % (size - 1), bytes.len(), layout.rank());
        let place = layout.places(0..layout.host_of(me)).end + layout.seat_of(me);
        let behind = |steps: usize| layout.rank_at(place + size - steps);
        let term = |owner: u32| {
            let start = self.call.block(owner as usize).start;
            Piece::Source(start + bytes.start..start + bytes.end)
        };
        let half = |round: usize| Piece::Scratch(round % 2 * len..(round % 2 + 1) * len);
        let sent = if round == 0 { term(behind(1)) } else { half(round - 1) };
        let sum = if round == size - 2 { Piece::Data(bytes.clone()) } else { half(round) };
        let own = term(behind(round + 2));
        self.steps.extend([
            Step::Reserve(len * (size - 2).min(2)),
            Step::Fold { from: behind(1), own, into: sum.clone(), room: sum },
            Step::Send(layout.rank_at(place + 1), sent),
            Step::Wait,
        ]);
    }
}
