//! The pattern of messages that every collective has.
//!
//! It depends on the team alone, so ranks that disagree about a collective still meet, and find
//! that out. Word goes up a tree on each host, is exchanged among the tops, and comes down again.
//!
//! A short collective that has a root sends every message too, but waits only for those on the way
//! from its root, or to it. So a rank that waits is never left without word by one that has ended.

use super::layout::{Group, Layout, powers};

/// A wide tree has few ranks that must wake twice.
const RADIX: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Move {
    /// Adds what the other has gathered.
    Take,
    /// Each adds what the other has. Their numbers among the tops differ in this bit.
    Swap(u32),
    /// Sends what this rank has, and gets the result.
    Ask,
    /// Sends the result.
    Give,
}

/// Who needs the two messages of a move.
#[derive(Clone, Copy)]
pub(super) struct Needs {
    /// The partner needs the payload that this rank has.
    pub theirs: bool,
    /// This rank needs the partner's.
    pub ours: bool,
}

impl Needs {
    pub const BOTH: Self = Self { theirs: true, ours: true };
}

/// This rank's moves, each with the rank that it is made with.
pub(super) fn moves(layout: &Layout) -> Vec<(Move, u32)> {
    let (tree, me) = tree_of(layout, layout.rank());
    let at_top = match layout.leaders() {
        _ if me != 0 => vec![(Move::Ask, tree[parent_of(me)])],
        Some(leaders) if !is_halved(layout) => exchange(&leaders),
        _ => vec![(Move::Swap(1), if tree[0] == 0 { tree.len() as u32 } else { 0 })],
    };
    let strides = powers(RADIX, tree.len()).take_while(|stride| me % (stride * RADIX) == 0);
    let below = strides.flat_map(|stride| (1..RADIX).map(move |nth| me + nth * stride));
    let children: Vec<_> = below.filter_map(|child| tree.get(child).copied()).collect();
    around(&children, at_top)
}

/// On a single host, two half trees that swap save a round, so two ranks need just one.
fn is_halved(layout: &Layout) -> bool {
    layout.host_count() == 1 && layout.size() > 1
}

/// The ranks of the tree that `rank` is in, and its index among them.
fn tree_of(layout: &Layout, rank: usize) -> (&[u32], usize) {
    let (ranks, seat) = (layout.ranks_on(layout.host_of(rank)), layout.seat_of(rank));
    let half = if is_halved(layout) { ranks.len().div_ceil(2) } else { ranks.len() };
    if seat < half { (&ranks[..half], seat) } else { (&ranks[half..], seat - half) }
}

/// Clears the lowest digit that is not zero.
fn parent_of(index: usize) -> usize {
    index - index % RADIX.pow(index.trailing_zeros() / RADIX.ilog2() + 1)
}

/// Recursive doubling.
fn exchange(group: &Group<impl Fn(usize) -> u32>) -> Vec<(Move, u32)> {
    match group.companion() {
        Some(companion) if group.me >= group.core() => vec![(Move::Ask, companion)],
        companion => {
            let swap = |bit| (Move::Swap(bit as u32), group.at(group.me ^ bit));
            around(companion.as_slice(), powers(2, group.core()).map(swap).collect())
        }
    }
}

/// The number of the top that `rank` is under, among those that swap.
fn top_of(layout: &Layout, rank: usize) -> usize {
    match is_halved(layout) {
        true => usize::from(rank >= layout.size().div_ceil(2)),
        false => layout.host_of(rank) % (1 << layout.host_count().ilog2()),
    }
}

/// Whether word from `root` goes up through `rank`.
fn is_above(layout: &Layout, rank: usize, root: usize) -> bool {
    let (tree, index) = tree_of(layout, root);
    let mut way = std::iter::successors(Some(index), |&at| (at > 0).then(|| parent_of(at)));
    way.any(|at| tree[at] as usize == rank)
        || !is_halved(layout) && layout.ranks_on(top_of(layout, root))[0] as usize == rank
}

/// Who needs a move's messages, if the payload comes only from `root`, or else goes only to it.
pub(super) fn needs(
    layout: &Layout,
    (what, partner): (Move, u32),
    root: usize,
    is_from_root: bool,
) -> Needs {
    let me = layout.rank();
    let (theirs, ours) = match what {
        Move::Swap(bit) => {
            let (apart, bit) = (top_of(layout, me) ^ top_of(layout, root), bit as usize);
            match is_from_root {
                true => (apart < bit, apart ^ bit < bit),
                false => (apart % (2 * bit) == bit, apart % (2 * bit) == 0),
            }
        }
        Move::Ask => {
            let has_root = is_above(layout, me, root);
            (has_root || !is_from_root, has_root != is_from_root)
        }
        Move::Take | Move::Give => {
            let has_root = is_above(layout, partner as usize, root);
            (has_root != is_from_root, has_root || !is_from_root)
        }
    };
    Needs { theirs, ours }
}

fn around(askers: &[u32], middle: Vec<(Move, u32)>) -> Vec<(Move, u32)> {
    let takes = askers.iter().map(|&rank| (Move::Take, rank));
    takes.chain(middle).chain(askers.iter().rev().map(|&rank| (Move::Give, rank))).collect()
}
