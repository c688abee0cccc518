//! Receives that wait for a message.

use std::collections::VecDeque;

use foldhash::HashMap;

use super::{Classes, Index, Pattern};
use crate::{Peer, Status};

const GROUPS: usize = 8;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Posting {
    pub pattern: Pattern,
    order: u64,
    pub op: u32,
}

#[derive(Default)]
pub(crate) struct Posted {
    /// Younger than everything in the indexes.
    fresh: VecDeque<Posting>,
    /// By operation slot. An entry means something only while it is in the indexes.
    indexed: Vec<Posting>,
    by_pattern: Index<Pattern>,
    by_peer: Index<Peer>,
    classes: Classes,
    /// How many of the indexed are on each group of channels. Receives that stand on one channel then
    /// cost the messages of another no search.
    sizes: [usize; GROUPS],
    next_order: u64,
}

impl Posted {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.fresh.is_empty() && self.classes.is_empty()
    }

    /// Gives a receive its place in the order, without queueing it.
    #[inline]
    pub fn posting(&mut self, pattern: Pattern, op: u32) -> Posting {
        self.next_order += 1;
        Posting { pattern, order: self.next_order, op }
    }

    #[inline]
    pub fn push(&mut self, pattern: Pattern, op: u32) {
        let posting = self.posting(pattern, op);
        self.fresh.push_back(posting);
    }

    /// Puts a receive back where it was.
    pub fn restore(&mut self, posting: Posting) {
        self.index_fresh();
        self.index(posting);
    }

    /// Takes the oldest receive that matches `message`.
    #[inline(always)]
    pub fn take(&mut self, message: &Status) -> Option<Posting> {
        if self.fresh.is_empty() && self.sizes[usize::from(message.channel) % GROUPS] == 0 {
            return None;
        }
        self.search(message)
    }

    fn search(&mut self, message: &Status) -> Option<Posting> {
        let candidates = self.classes.iter().filter_map(|class| {
            self.by_pattern.oldest(&class.key(message)).map(|op| self.indexed[op as usize])
        });
        if let Some(posting) = candidates.min_by_key(|posting| posting.order) {
            self.unindex(posting);
            return Some(posting);
        }
        while let Some(posting) = self.fresh.pop_front() {
            if posting.pattern.matches(message) {
                return Some(posting);
            }
            self.index(posting);
        }
        None
    }

    pub fn remove(&mut self, op: u32) {
        self.index_fresh();
        self.unindex(self.indexed[op as usize]);
    }

    /// Takes the oldest receive that only `peer` could satisfy.
    pub fn take_directed_at(&mut self, peer: Peer) -> Option<u32> {
        self.index_fresh();
        let op = self.by_peer.oldest(&peer)?;
        self.unindex(self.indexed[op as usize]);
        Some(op)
    }

    /// By operation slot. Those of operations that are not posted mean nothing.
    pub fn patterns(&self) -> HashMap<u32, Pattern> {
        let indexed = (0..).zip(&self.indexed);
        let all = indexed.chain(self.fresh.iter().map(|posting| (posting.op, posting)));
        all.map(|(op, posting)| (op, posting.pattern)).collect()
    }

    fn index_fresh(&mut self) {
        while let Some(posting) = self.fresh.pop_front() {
            self.index(posting);
        }
    }

    fn index(&mut self, posting: Posting) {
        let Posting { pattern, op, .. } = posting;
        if self.indexed.len() <= op as usize {
            self.indexed.resize(op as usize + 1, posting);
        }
        self.indexed[op as usize] = posting;
        self.sizes[pattern.channel as usize % GROUPS] += 1;
        let rank = |op: u32| self.indexed[op as usize].order;
        self.by_pattern.insert(pattern.key(), op, rank);
        if pattern.is_directed() {
            self.by_peer.insert(pattern.source, op, rank);
        }
        self.classes.add(pattern.class());
    }

    fn unindex(&mut self, Posting { pattern, op, .. }: Posting) {
        self.by_pattern.remove(pattern.key(), op);
        self.sizes[pattern.channel as usize % GROUPS] -= 1;
        if pattern.is_directed() {
            self.by_peer.remove(pattern.source, op);
        }
        self.classes.remove(pattern.class());
    }
}
