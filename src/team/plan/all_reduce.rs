//! The plan of an all-reduce.

use std::ops::Range;

use super::{Piece, Plan, REDUCED_AT_ONCE, Step, relatives};
use crate::team::layout::Group;

/// The last partners trade up to this much whole, and both reduce it. That saves a round, and fits a ring.
const LONGEST_TRADED: usize = 256 << 10;
/// Between hosts, a longer send is not over at once, and the reduction would have to wait for it.
const LONGEST_TRADED_ABROAD: usize = 32 << 10;

/// Which members of a group need the result of its reduction.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Wanted {
    ByAll,
    ByFirst,
}

/// Where this rank's numbers are: in its input, until it has reduced them into its output.
type Terms = fn(Range<usize>) -> Piece;

impl Plan<'_> {
    pub(super) fn all_reduce(&mut self, batch: usize) {
        let Some(bytes) = self.segment(REDUCED_AT_ONCE, batch) else { return };
        let (layout, host) = (self.layout, self.layout.neighbours());
        let terms: Terms = if self.call.source.is_empty() { Piece::Data } else { Piece::Source };
        if layout.host_count() == 1 {
            return self.reduce(&host, bytes, terms, Wanted::ByAll);
        }
        self.reduce(&host, bytes.clone(), terms, Wanted::ByFirst);
        if let Some(leaders) = layout.leaders() {
            let terms = if host.len == 1 { terms } else { Piece::Data };
            self.reduce(&leaders, bytes.clone(), terms, Wanted::ByAll);
        }
        let (parent, children) = relatives(&host, 0);
        let piece = Piece::Data(bytes);
        self.steps.extend(parent.map(|parent| Step::Receive(parent, piece.clone())));
        self.steps.push(Step::Wait);
        self.steps.extend(children.iter().flatten().map(|&child| Step::Send(child, piece.clone())));
        self.steps.push(Step::Wait);
    }

    fn reduce(
        &mut self,
        group: &Group<impl Fn(usize) -> u32>,
        bytes: Range<usize>,
        mut terms: Terms,
        wanted: Wanted,
    ) {
        let (companion, whole) = (group.companion(), Piece::Data(bytes.clone()));
        let served = companion.filter(|_| wanted == Wanted::ByAll);
        if group.me >= group.core() {
            self.steps.extend(companion.map(|rank| Step::Send(rank, terms(bytes))));
            self.steps.push(Step::Wait);
            self.steps.extend(served.map(|rank| Step::Receive(rank, whole)));
        } else {
            if let Some(rank) = companion {
                self.fold(rank, bytes.clone(), terms, None);
                terms = Piece::Data;
            }
            self.halve(group, 1, bytes, terms, wanted);
            self.steps.extend(served.map(|rank| Step::Send(rank, whole)));
        }
        self.steps.push(Step::Wait);
    }

    /// Reduces a partner's `bytes` into this rank's, and meanwhile sends it any that are `given`.
    fn fold(&mut self, from: u32, bytes: Range<usize>, terms: Terms, given: Option<Range<usize>>) {
        let (own, into) = (terms(bytes.clone()), Piece::Data(bytes.clone()));
        let room = match own {
            Piece::Source(_) => into.clone(),
            _ => {
                self.steps.push(Step::Reserve(bytes.len()));
                Piece::Scratch(0..bytes.len())
            }
        };
        self.steps.extend(given.map(|bytes| Step::Send(from, terms(bytes))));
        self.steps.extend([Step::Fold { from, own, into, room }, Step::Wait]);
    }

    /// Rabenseifner's algorithm: partners each reduce half, and later trade the results.
    fn halve(
        &mut self,
        group: &Group<impl Fn(usize) -> u32>,
        bit: usize,
        bytes: Range<usize>,
        terms: Terms,
        wanted: Wanted,
    ) {
        if bit == group.core() {
            return;
        }
        let (partner, is_low) = (group.at(group.me ^ bit), group.me & bit == 0);
        let most =
            if self.layout.host_count() == 1 { LONGEST_TRADED } else { LONGEST_TRADED_ABROAD };
        if 2 * bit == group.core() && wanted == Wanted::ByAll && bytes.len() <= most {
            return self.fold(partner, bytes.clone(), terms, Some(bytes));
        }
        let width = self.call.arithmetic().1.size();
        let middle = bytes.start + bytes.len() / width / 2 * width;
        let (low, high) = (bytes.start..middle, middle..bytes.end);
        let (mine, theirs) = if is_low { (low, high) } else { (high, low) };
        self.fold(partner, mine.clone(), terms, Some(theirs.clone()));
        self.halve(group, 2 * bit, mine.clone(), Piece::Data, wanted);
        if wanted == Wanted::ByAll || group.me < bit {
            self.steps.push(Step::Receive(partner, Piece::Data(theirs)));
        }
        if wanted == Wanted::ByAll || group.me ^ bit < bit {
            self.steps.push(Step::Send(partner, Piece::Data(mine)));
        }
        self.steps.push(Step::Wait);
    }
}
