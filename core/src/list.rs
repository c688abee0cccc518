//! Doubly linked lists of slot numbers, so that anything can leave a queue in constant time.

const END: u32 = u32::MAX;

/// The head's `before` and the tail's `after` are stale, which saves a store at each end.
#[derive(Clone, Copy)]
pub(crate) struct List {
    head: u32,
    tail: u32,
    /// The slot that was last put in by rank, while it is still here.
    ranked: u32,
}

impl Default for List {
    fn default() -> Self {
        Self { head: END, tail: END, ranked: END }
    }
}

impl List {
    #[inline(always)]
    fn forget(&mut self, slot: u32) {
        if self.ranked == slot {
            self.ranked = END;
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.head == END
    }

    #[inline]
    pub fn front(&self) -> Option<u32> {
        (self.head != END).then_some(self.head)
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Node {
    before: u32,
    after: u32,
}

/// A table with a node for each slot. A slot is in at most one of its lists at a time.
pub(crate) trait Chained {
    fn node(&self, slot: u32) -> &Node;
    fn node_mut(&mut self, slot: u32) -> &mut Node;

    #[inline(always)]
    fn push_back(&mut self, list: &mut List, slot: u32) {
        self.node_mut(slot).before = list.tail;
        if list.is_empty() {
            list.head = slot;
        } else {
            self.node_mut(list.tail).after = slot;
        }
        list.tail = slot;
    }

    fn push_front(&mut self, list: &mut List, slot: u32) {
        self.node_mut(slot).after = list.head;
        if list.is_empty() {
            list.tail = slot;
        } else {
            self.node_mut(list.head).before = slot;
        }
        list.head = slot;
    }

    /// Keeps the list in order of `rank`. Quick at either end, and just after the last one put in.
    fn insert_ranked(&mut self, list: &mut List, slot: u32, rank: impl Fn(u32) -> u64) {
        let later = |other: &u32| rank(*other) > rank(slot);
        if list.is_empty() || !later(&list.tail) {
            return self.push_back(list, slot);
        }
        let start = Some(list.ranked).filter(|last| *last != END && !later(last));
        let rest = List { head: start.unwrap_or(list.head), ..*list };
        let after = self.walk(&rest).find(later).unwrap_or(list.tail);
        list.ranked = slot;
        let before = std::mem::replace(&mut self.node_mut(after).before, slot);
        *self.node_mut(slot) = Node { before, after };
        if after == list.head {
            list.head = slot;
        } else {
            self.node_mut(before).after = slot;
        }
    }

    #[inline]
    fn unlink(&mut self, list: &mut List, slot: u32) {
        let Node { before, after } = *self.node(slot);
        list.forget(slot);
        if slot == list.head {
            self.pop_front(list);
        } else if slot == list.tail {
            list.tail = before;
        } else {
            self.node_mut(before).after = after;
            self.node_mut(after).before = before;
        }
    }

    #[inline(always)]
    fn pop_front(&mut self, list: &mut List) -> Option<u32> {
        let slot = list.front()?;
        let after = self.node(slot).after;
        list.forget(slot);
        list.head = if slot == list.tail { END } else { after };
        Some(slot)
    }

    fn walk(&self, list: &List) -> impl Iterator<Item = u32> {
        let tail = list.tail;
        let next = move |&slot: &u32| (slot != tail).then(|| self.node(slot).after);
        std::iter::successors(list.front(), next)
    }
}

/// Nodes that are kept apart from what they link.
#[derive(Default)]
pub(crate) struct Chains(Vec<Node>);

impl Chained for Chains {
    fn node(&self, slot: u32) -> &Node {
        &self.0[slot as usize]
    }

    fn node_mut(&mut self, slot: u32) -> &mut Node {
        self.0.resize(self.0.len().max(slot as usize + 1), Node::default());
        &mut self.0[slot as usize]
    }
}
