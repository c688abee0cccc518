//! The plans of an all-to-all.

use std::ops::Range;

use super::{Piece, Plan, Step, WINDOW};

/// Longer blocks gain nothing from sharing a message, and would be copied four more times.
const LONGEST_POOLED: usize = 4096;
/// The most that a leader collects at once. Its scratch space is twice this.
const POOL: usize = 1 << 20;

impl Plan<'_> {
    pub(super) fn all_to_all(&mut self, batch: usize) {
        let layout = self.layout;
        let block = self.call.block_len;
        // Uneven blocks have no common length, and a leader does not know the others' lengths.
        let window = POOL.checked_div(block.saturating_mul(layout.widest.pow(2))).unwrap_or(0);
        if layout.host_count() > 1 && layout.widest > 1 && block <= LONGEST_POOLED && window > 0 {
            let window = window.min(WINDOW);
            self.through_leaders(
                block,
                batch * window..layout.host_count().min((batch + 1) * window),
            );
        } else {
            self.directly(1 + batch * WINDOW..layout.size().min(1 + (batch + 1) * WINDOW));
            self.steps.extend((batch == 0).then_some(Step::KeepOwn));
        }
        self.steps.extend((!self.steps.is_empty()).then_some(Step::Wait));
    }

    fn directly(&mut self, distances: Range<usize>) {
        let (layout, call) = (self.layout, self.call);
        let (size, me) = (layout.size(), layout.rank());
        for distance in distances {
            let (to, from) = ((me + distance) % size, (me + size - distance) % size);
            self.steps.push(Step::Receive(from as u32, Piece::Data(call.block(from))));
            let block = call.source_block(to);
            self.steps.push(self.exchanging(block.len())(to as u32, Piece::Source(block)));
        }
    }

    /// Sends to the hosts that are these distances ahead, and receives from those as far behind.
    /// A leader's own blocks take the same way as the others, over its link to itself.
    fn through_leaders(&mut self, block: usize, distances: Range<usize>) {
        if distances.is_empty() {
            return;
        }
        let layout = self.layout;
        let (count, host) = (layout.host_count(), layout.host_of(layout.rank()));
        let ahead = host + distances.start..host + distances.end;
        let behind = host + count + 1 - distances.end..host + count + 1 - distances.start;
        let leader = layout.ranks_on(host)[0];
        let result = Step::Receive(leader, Piece::Blocks(layout.places(behind.clone())));
        let offer = Step::Send(leader, Piece::SourceBlocks(layout.places(ahead.clone())));
        if leader as usize == layout.rank() {
            self.lead(block, (ahead, behind), offer);
        } else {
            self.steps.push(offer);
        }
        self.steps.push(result);
    }

    /// Messages come into the first half of the scratch space, and are packed into the second.
    fn lead(&mut self, block: usize, (ahead, behind): (Range<usize>, Range<usize>), offer: Step) {
        let layout = self.layout;
        let ranks = layout.ranks_on(layout.host_of(layout.rank()));
        let seats = ranks.len();
        // The length of one rank's blocks for some hosts, and where one host's lie among those.
        let row = |hosts: &Range<usize>| layout.places(hosts.clone()).len() * block;
        let part =
            |hosts: &Range<usize>, host| row(&(hosts.start..host))..row(&(hosts.start..host + 1));
        let times_seats =
            |at: usize, bytes: Range<usize>| at + bytes.start * seats..at + bytes.end * seats;
        let nth = |at: usize, len: usize, nth: usize| at + nth * len..at + (nth + 1) * len;
        let leader = |host: usize| layout.ranks_on(host % layout.host_count())[0];
        let (out, back) = (row(&ahead), row(&behind));
        let half = seats * out.max(back);
        let steps = &mut *self.steps;

        steps.extend([Step::Reserve(2 * half), offer]);
        for (seat, &rank) in ranks.iter().enumerate() {
            steps.push(Step::Receive(rank, Piece::Scratch(nth(0, out, seat))));
        }
        for first in ahead.clone().map(|host| part(&ahead, host)) {
            steps.push(Step::Pack {
                to: half + first.start * seats,
                first,
                stride: out,
                count: seats,
            });
        }
        for (to, from) in ahead.clone().zip(behind.clone().rev()) {
            steps.push(Step::Receive(
                leader(from),
                Piece::Scratch(times_seats(0, part(&behind, from))),
            ));
            steps.push(Step::Send(leader(to), Piece::Scratch(times_seats(half, part(&ahead, to)))));
        }
        for seat in 0..seats {
            let (first, to) = (nth(0, block, seat), half + seat * back);
            steps.push(Step::Pack { first, stride: seats * block, count: back / block, to });
        }
        for (seat, &rank) in ranks.iter().enumerate() {
            steps.push(Step::Send(rank, Piece::Scratch(nth(half, back, seat))));
        }
    }
}
