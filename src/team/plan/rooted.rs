//! The plans of the collectives that have a root.

use super::{Piece, Plan, RELAYED_AT_ONCE, Step, WINDOW, relatives};
use crate::team::layout::Group;

impl Plan<'_> {
    /// This rank's parent and children in a binary tree on each host, under one of their leaders. The
    /// root stands in for its host's leader.
    fn tree(&self, root: usize) -> (Option<u32>, impl DoubleEndedIterator<Item = u32> + use<>) {
        let layout = self.layout;
        let (home, host) = (layout.host_of(root), layout.host_of(layout.rank()));
        let seat_on = |host| if host == home { layout.seat_of(root) } else { 0 };
        let rank = |host| layout.ranks_on(host)[seat_on(host)];
        let (mut parent, near) = relatives(&layout.neighbours(), seat_on(host));
        let mut far = [None; 2];
        if parent.is_none() {
            (parent, far) = relatives(&Group { len: layout.host_count(), me: host, rank }, home);
        }
        (parent, far.into_iter().chain(near).flatten())
    }

    pub(super) fn broadcast(&mut self, root: usize, batch: usize) {
        let (parent, children) = self.tree(root);
        self.relay(parent, children, batch);
    }

    /// Up the broadcast's tree, a piece at a time. The nearest children come first.
    pub(super) fn reduce_to(&mut self, root: usize, batch: usize) {
        let Some(bytes) = self.segment(RELAYED_AT_ONCE, batch) else { return };
        let ((parent, children), len) = (self.tree(root), bytes.len());
        let sum =
            if parent.is_none() { Piece::Data(bytes.clone()) } else { Piece::Scratch(0..len) };
        let (mut result, mut room) = (Piece::Source(bytes), sum.clone());
        for from in children.rev() {
            self.steps.extend([
                Step::Reserve(2 * len),
                Step::Fold { from, own: result, into: sum.clone(), room },
                Step::Wait,
            ]);
            (result, room) = (sum.clone(), Piece::Scratch(len..2 * len));
        }
        self.steps.extend(parent.map(|parent| Step::Send(parent, result)));
        self.steps.push(Step::Wait);
    }

    pub(super) fn gather(&mut self, root: usize, batch: usize) {
        let own = Step::Send(root as u32, Piece::Source(0..self.call.source.len()));
        self.with_each(root, batch, own, |rank, block| Step::Receive(rank, Piece::Data(block)));
    }

    pub(super) fn scatter(&mut self, root: usize, batch: usize) {
        let own = Step::Receive(root as u32, Piece::Data(0..self.call.data.len()));
        self.with_each(root, batch, own, |rank, block| Step::Send(rank, Piece::Source(block)));
    }

    /// The root takes a step with each other rank, a window at a time, and they each take one.
    fn with_each(
        &mut self,
        root: usize,
        batch: usize,
        off_root: Step,
        at_root: fn(u32, std::ops::Range<usize>) -> Step,
    ) {
        let (layout, size) = (self.layout, self.layout.size());
        if layout.rank() != root {
            return self.steps.extend((batch == 0).then_some(off_root));
        }
        for distance in 1 + batch * WINDOW..size.min(1 + (batch + 1) * WINDOW) {
            let rank = (root + distance) % size;
            self.steps.push(at_root(rank as u32, self.call.block(rank)));
        }
        self.steps.extend((batch == 0).then_some(Step::KeepOwn));
        self.steps.extend((!self.steps.is_empty()).then_some(Step::Wait));
    }
}
