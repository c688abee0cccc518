//! The pattern of messages with which every collective starts.
//!
//! It depends on the team alone, so ranks that disagree about a collective still meet, and find
//! that out. Word goes up a tree on each host, is exchanged among the roots, and comes down again.

use super::layout::{Group, Layout, powers};

/// A wide tree has few ranks that must wake twice.
const RADIX: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Move {
    /// Adds what the other has gathered.
    Take,
    /// Each adds what the other has.
    Swap,
    /// Sends what this rank has, and gets the result.
    Ask,
    /// Sends the result.
    Give,
}

/// This rank's moves, each with the rank that it is made with.
pub(super) fn moves(layout: &Layout) -> Vec<(Move, u32)> {
    let host = layout.neighbours();
    if layout.host_count() > 1 || host.len == 1 {
        return climb(&host, layout.leaders().map(|leaders| exchange(&leaders)));
    }
    // Two halves that swap save a round, so two ranks need just one.
    let half = host.len.div_ceil(2);
    let (first, len, other) =
        if host.me < half { (0, half, half) } else { (half, host.len - half, 0) };
    let side = Group { len, me: host.me - first, rank: |index| host.at(first + index) };
    climb(&side, Some(vec![(Move::Swap, host.at(other))]))
}

/// Up a tree and down again. Its root makes the moves `at_top` in between.
fn climb(
    group: &Group<impl Fn(usize) -> u32>,
    at_top: Option<Vec<(Move, u32)>>,
) -> Vec<(Move, u32)> {
    let (mut children, mut middle) = (Vec::new(), at_top.unwrap_or_default());
    for stride in powers(RADIX, group.len) {
        let past_parent = group.me % (stride * RADIX);
        if past_parent != 0 {
            middle = vec![(Move::Ask, group.at(group.me - past_parent))];
            break;
        }
        let below = (1..RADIX).map(|nth| group.me + nth * stride);
        children.extend(below.filter(|&child| child < group.len).map(|child| group.at(child)));
    }
    around(&children, middle)
}

/// Recursive doubling.
fn exchange(group: &Group<impl Fn(usize) -> u32>) -> Vec<(Move, u32)> {
    match group.companion() {
        Some(companion) if group.me >= group.core() => vec![(Move::Ask, companion)],
        companion => {
            let swaps = powers(2, group.core()).map(|bit| (Move::Swap, group.at(group.me ^ bit)));
            around(companion.as_slice(), swaps.collect())
        }
    }
}

fn around(askers: &[u32], middle: Vec<(Move, u32)>) -> Vec<(Move, u32)> {
    let takes = askers.iter().map(|&rank| (Move::Take, rank));
    takes.chain(middle).chain(askers.iter().rev().map(|&rank| (Move::Give, rank))).collect()
}
