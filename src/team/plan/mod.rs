//! The steps that move a long payload.
//!
//! A plan comes in batches, so that it stays short. Between two waits it sends at most one piece to
//! each rank, and receives one from each: the fragments of two would mix.

mod all_reduce;
mod all_to_all;
mod reduce_scatter;
mod rooted;

use std::ops::Range;

use super::layout::{Group, Layout, powers};
use super::{Call, Kind};

/// A reduction works on this much at a time, which bounds the scratch space.
const REDUCED_AT_ONCE: usize = 1 << 20;
/// The most ranks or hosts that are sent to at once, and received from.
const WINDOW: usize = 16;
/// Where all ranks send at once, longer pieces would push their rings out of the caches.
const LONGEST_IN_RING: usize = 256 << 10;
/// A broadcast passes on one piece of this length while it receives the next.
const RELAYED_AT_ONCE: usize = 256 << 10;

#[derive(Clone)]
pub(super) enum Piece {
    Data(Range<usize>),
    /// Of the input.
    Source(Range<usize>),
    Scratch(Range<usize>),
    /// The blocks of the ranks at these places in the order by host.
    Blocks(Range<usize>),
    SourceBlocks(Range<usize>),
}

#[derive(Clone)]
pub(super) enum Step {
    Send(u32, Piece),
    /// In one message, however long.
    SendWhole(u32, Piece),
    Receive(u32, Piece),
    /// Receives numbers, and leaves their reduction with `own` in `into`. They land in `room` if they
    /// cannot be read where they arrive, so that is not `own`. No piece is of blocks. It may follow a send
    /// of `into`, and is then the only one before the next wait.
    Fold {
        from: u32,
        own: Piece,
        into: Piece,
        room: Piece,
    },
    /// Copies what of this rank's input is for itself.
    KeepOwn,
    /// For all that has been started.
    Wait,
    /// Waits too, and then makes the scratch space at least this long.
    Reserve(usize),
    /// Waits too, and then copies `count` runs of the scratch space, `stride` apart, end to end.
    Pack {
        first: Range<usize>,
        stride: usize,
        count: usize,
        to: usize,
    },
}

pub(super) struct Plan<'a> {
    pub layout: &'a Layout,
    pub call: &'a Call,
    pub steps: &'a mut Vec<Step>,
}

impl Plan<'_> {
    /// Every rank that the plan sends to or receives from. Some may come twice.
    pub fn partners(mut self, mut each: impl FnMut(u32)) {
        // The others repeat their first batch's pattern.
        let batches = match self.call.kind {
            Kind::AllToAll | Kind::AllToAllUneven | Kind::Gather { .. } | Kind::Scatter { .. } => {
                usize::MAX
            }
            _ => 1,
        };
        for batch in 0..batches {
            if !self.write(batch) {
                break;
            }
            for step in self.steps.iter() {
                if let Step::Send(rank, _)
                | Step::SendWhole(rank, _)
                | Step::Receive(rank, _)
                | Step::Fold { from: rank, .. } = step
                {
                    each(*rank);
                }
            }
        }
    }

    /// Replaces the steps with those of a batch. False if it is past the last.
    pub fn write(&mut self, batch: usize) -> bool {
        self.steps.clear();
        match self.call.kind {
            _ if self.layout.size() == 1 => {
                self.steps.extend((batch == 0).then_some(Step::KeepOwn))
            }
            Kind::Broadcast { root } => self.broadcast(root, batch),
            Kind::Gather { root } => self.gather(root, batch),
            Kind::Scatter { root } => self.scatter(root, batch),
            Kind::Reduce { root, .. } => self.reduce_to(root, batch),
            Kind::AllGather | Kind::AllGatherUneven => self.all_gather(batch),
            Kind::AllToAll | Kind::AllToAllUneven => self.all_to_all(batch),
            Kind::AllReduce(..) => self.all_reduce(batch),
            Kind::ReduceScatter(..) => self.reduce_scatter(batch),
            Kind::Barrier | Kind::Allocate { .. } => {}
        }
        !self.steps.is_empty()
    }

    fn segment(&self, most: usize, batch: usize) -> Option<Range<usize>> {
        Some(batch * most..self.call.len.min((batch + 1) * most)).filter(|bytes| !bytes.is_empty())
    }

    /// How to send `len` bytes that are only copied, while every other rank does so too.
    fn exchanging(&self, len: usize) -> fn(u32, Piece) -> Step {
        if self.layout.size() > 2 && len > LONGEST_IN_RING { Step::SendWhole } else { Step::Send }
    }

    fn relay(&mut self, parent: Option<u32>, children: impl Iterator<Item = u32>, batch: usize) {
        let Some(piece) = self.segment(RELAYED_AT_ONCE, batch).map(Piece::Data) else { return };
        self.steps.extend(parent.map(|parent| Step::Receive(parent, piece.clone())));
        self.steps.push(Step::Wait);
        self.steps.extend(children.map(|child| Step::Send(child, piece.clone())));
    }

    fn all_gather(&mut self, batch: usize) {
        let (layout, host) = (self.layout, self.layout.neighbours());
        self.steps.extend((batch == 0).then_some(Step::KeepOwn));
        if layout.host_count() == 1 {
            if batch == 0 {
                self.share_blocks(&host, |seats| seats);
            }
            return;
        }
        if batch == 0 {
            self.gather_blocks(&host, layout.places(0..layout.host_of(layout.rank())).end);
            if let Some(leaders) = layout.leaders() {
                self.share_blocks(&leaders, |hosts| layout.places(hosts));
            }
        }
        let (parent, children) = relatives(&host, 0);
        self.relay(parent, children.into_iter().flatten(), batch);
    }

    /// Up a binomial tree, to the member whose block is at place `first`.
    fn gather_blocks(&mut self, group: &Group<impl Fn(usize) -> u32>, first: usize) {
        for bit in powers(2, group.len) {
            let blocks =
                |from: usize| Piece::Blocks(first + from..first + group.len.min(from + bit));
            if group.me & bit != 0 {
                let send = Step::Send(group.at(group.me - bit), blocks(group.me));
                self.steps.extend([Step::Wait, send]);
                break;
            } else if group.me + bit < group.len {
                self.steps.push(Step::Receive(group.at(group.me + bit), blocks(group.me + bit)));
            }
        }
        self.steps.push(Step::Wait);
    }

    /// What each has doubles in every round, and no block comes twice. A power of two pair off, so that their
    /// pieces never wrap round. Other groups use Bruck's algorithm.
    fn share_blocks(
        &mut self,
        group: &Group<impl Fn(usize) -> u32>,
        places: impl Fn(Range<usize>) -> Range<usize>,
    ) {
        let Group { len, me, .. } = *group;
        for have in powers(2, len) {
            let blocks = |from: usize| Piece::Blocks(places(from..from + have.min(len - have)));
            let (from, to, theirs, ours) = match len.is_power_of_two() {
                true => (me ^ have, me ^ have, (me ^ have) / have * have, me / have * have),
                false => ((me + have) % len, (me + len - have) % len, (me + have) % len, me),
            };
            let send = self.exchanging(self.call.len / len * have);
            self.steps.extend([
                Step::Receive(group.at(from), blocks(theirs)),
                send(group.at(to), blocks(ours)),
                Step::Wait,
            ]);
        }
    }
}

/// This rank's parent and children in a binary tree whose root is the member at `root`.
fn relatives(group: &Group<impl Fn(usize) -> u32>, root: usize) -> (Option<u32>, [Option<u32>; 2]) {
    let node = (group.me + group.len - root) % group.len;
    let rank = |node: usize| (node < group.len).then(|| group.at((node + root) % group.len));
    (node.checked_sub(1).and_then(|node| rank(node / 2)), [2 * node + 1, 2 * node + 2].map(rank))
}
