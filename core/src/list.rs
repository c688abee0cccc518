//! Doubly linked lists of slot numbers, so that anything can leave a queue in constant time.

const END: u32 = u32::MAX;

/// The head's `before` and the tail's `after` are stale, which saves a store at each end.
#[derive(Clone, Copy)]
pub(crate) struct List {
    head: u32,
    tail: u32,
}

impl Default for List {
    fn default() -> Self {
        Self { head: END, tail: END }
    }
}

impl List {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.head == END
    }

    #[inline(always)]
    pub fn front(&self) -> Option<u32> {
        (self.head != END).then_some(self.head)
    }

    /// The first slot, which for an empty list is past the end of any table.
    #[inline(always)]
    pub fn head(&self) -> u32 {
        self.head
    }

    #[inline(always)]
    pub fn back(&self) -> Option<u32> {
        (self.head != END).then_some(self.tail)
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

    /// Puts `slot` before `next`, or at the end if there is none.
    fn insert_before(&mut self, list: &mut List, slot: u32, next: Option<u32>) {
        match next {
            None => self.push_back(list, slot),
            Some(after) if after == list.head => self.push_front(list, slot),
            Some(after) => {
                let before = std::mem::replace(&mut self.node_mut(after).before, slot);
                *self.node_mut(slot) = Node { before, after };
                self.node_mut(before).after = slot;
            }
        }
    }

    #[inline(always)]
    fn unlink(&mut self, list: &mut List, slot: u32) {
        let Node { before, after } = *self.node(slot);
        if slot == list.head {
            list.head = if slot == list.tail { END } else { after };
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
        self.pop_head(list);
        Some(slot)
    }

    /// Drops the head of a list that has one, and says whether that has emptied it.
    #[inline(always)]
    fn pop_head(&mut self, list: &mut List) -> bool {
        let was_last = list.head == list.tail;
        list.head = if was_last { END } else { self.node(list.head).after };
        was_last
    }

    #[inline(always)]
    fn after(&self, list: &List, slot: u32) -> Option<u32> {
        (slot != list.tail).then(|| self.node(slot).after)
    }

    #[inline(always)]
    fn walk(&self, list: &List) -> impl Iterator<Item = u32> + use<'_, Self> {
        let (mut next, tail) = (list.head, list.tail);
        std::iter::from_fn(move || {
            let slot = (next != END).then_some(next)?;
            next = if slot == tail { END } else { self.node(slot).after };
            Some(slot)
        })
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

/// A list in order of rank. Insertion is quick at either end, and on either side of the last one put in.
#[derive(Clone, Copy, Default)]
pub(crate) struct Ranked {
    list: List,
    /// The slot that was last put in before the end, while it is still here.
    hint: Option<u32>,
}

impl Ranked {
    #[inline]
    pub fn list(&self) -> &List {
        &self.list
    }

    pub fn insert(&mut self, chains: &mut Chains, slot: u32, rank: impl Fn(u32) -> u64) {
        let is_later = |other: &u32| rank(*other) > rank(slot);
        let mut next = None;
        if !self.list.is_empty() && is_later(&self.list.tail) {
            let head = self.list.head;
            let mut at = self.hint.replace(slot).filter(|_| !is_later(&head)).unwrap_or(head);
            while at != head && is_later(&at) {
                at = chains.node(at).before;
            }
            next = chains.walk(&List { head: at, ..self.list }).find(is_later);
        }
        chains.insert_before(&mut self.list, slot, next);
    }

    pub fn remove(&mut self, chains: &mut Chains, slot: u32) {
        self.hint.take_if(|hint| *hint == slot);
        chains.unlink(&mut self.list, slot);
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn putting_back_a_run_of_entries_in_either_order_takes_a_few_steps_for_each() {
        for run in [Vec::from_iter(1000..2000), Vec::from_iter((1000..2000).rev())] {
            let (mut chains, mut ranked, steps) =
                (Chains::default(), Ranked::default(), Cell::new(0));
            let rank = |slot: u32| {
                steps.set(steps.get() + 1);
                u64::from(slot)
            };
            (0..1000)
                .chain([2000])
                .chain(run)
                .for_each(|slot| ranked.insert(&mut chains, slot, rank));
            assert!(chains.walk(ranked.list()).eq(0..=2000));
            assert!(steps.get() < 20 * 1000, "{} steps", steps.get());
        }
    }
}
