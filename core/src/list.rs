//! Doubly linked lists of slot numbers, so that anything can leave a queue in constant time.

const END: u32 = u32::MAX;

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
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.head == END
    }

    #[inline]
    pub fn front(&self) -> Option<u32> {
        (self.head != END).then_some(self.head)
    }
}

#[derive(Clone, Copy)]
struct Node {
    before: u32,
    after: u32,
}

/// The links of a family of lists. A slot is in at most one of them at a time.
#[derive(Default)]
pub(crate) struct Chains(Vec<Node>);

impl Chains {
    #[inline]
    pub fn push_back(&mut self, list: &mut List, slot: u32) {
        self.link(list, slot, Node { before: list.tail, after: END });
    }

    /// Keeps the list in order of `rank`. Quick at either end, which is where slots belong.
    pub fn insert_ranked(&mut self, list: &mut List, slot: u32, rank: impl Fn(u32) -> u64) {
        let later = |other: &u32| rank(*other) > rank(slot);
        if list.is_empty() || !later(&list.tail) {
            return self.push_back(list, slot);
        }
        let after = self.iter(list).find(later).unwrap_or(list.tail);
        self.link(list, slot, Node { before: self.0[after as usize].before, after });
    }

    #[inline]
    fn link(&mut self, list: &mut List, slot: u32, node: Node) {
        match self.0.get_mut(slot as usize) {
            Some(place) => *place = node,
            None => self.0.resize(slot as usize + 1, node),
        }
        *self.after_mut(list, node.before) = slot;
        *self.before_mut(list, node.after) = slot;
    }

    #[inline]
    pub fn remove(&mut self, list: &mut List, slot: u32) {
        let Node { before, after } = self.0[slot as usize];
        *self.after_mut(list, before) = after;
        *self.before_mut(list, after) = before;
    }

    #[inline]
    pub fn pop_front(&mut self, list: &mut List) -> Option<u32> {
        let slot = list.front()?;
        self.remove(list, slot);
        Some(slot)
    }

    pub fn iter(&self, list: &List) -> impl Iterator<Item = u32> {
        std::iter::successors(list.front(), |&slot| {
            Some(self.0[slot as usize].after).filter(|&after| after != END)
        })
    }

    #[inline]
    fn after_mut<'a>(&'a mut self, list: &'a mut List, slot: u32) -> &'a mut u32 {
        self.0.get_mut(slot as usize).map_or(&mut list.head, |node| &mut node.after)
    }

    #[inline]
    fn before_mut<'a>(&'a mut self, list: &'a mut List, slot: u32) -> &'a mut u32 {
        self.0.get_mut(slot as usize).map_or(&mut list.tail, |node| &mut node.before)
    }
}
