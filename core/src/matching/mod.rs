//! Pairs messages with receives, oldest first on both sides.
//!
//! Both queues are indexed lazily. Traffic that arrives in the order in which it is wanted only
//! ever looks at the head of a plain queue. An entry that is passed over moves into hash indexes,
//! once, so any order costs constant time for each message.

mod inbox;
mod passed;
mod pool;
mod posted;
#[cfg(test)]
mod tests;

use std::collections::hash_map::Entry;
use std::hash::Hash;

use foldhash::HashMap;

pub(crate) use inbox::{Content, Inbox, Offer, Source};
pub(crate) use passed::{Passed, Place, Receive};
pub(crate) use posted::{Posted, Posting};

use crate::list::{Chained, Chains, List};
use crate::{Peer, Status};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Pattern {
    /// [`Peer::NONE`] for any.
    pub source: Peer,
    pub tag: u64,
    pub ignore: u64,
    /// A whole word, since padding would have a pattern copied in pieces.
    pub channel: u64,
}

impl Pattern {
    #[inline]
    pub fn is_directed(&self) -> bool {
        self.source != Peer::NONE
    }

    #[inline]
    pub fn matches(&self, message: &Status) -> bool {
        (self.tag ^ message.tag) & !self.ignore == 0
            && self.channel == u64::from(message.channel)
            && (self.source == message.peer || !self.is_directed())
    }

    fn class(&self) -> Class {
        Class { ignore: self.ignore, directed: self.is_directed() }
    }

    /// The same for all patterns that match the same messages.
    fn key(&self) -> Self {
        Self { tag: self.tag & !self.ignore, ..*self }
    }
}

/// Patterns that look at the same parts of a message.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Class {
    ignore: u64,
    directed: bool,
}

impl Class {
    /// The key of this class's one pattern that matches `message`.
    fn key(self, message: &Status) -> Pattern {
        let source = if self.directed { message.peer } else { Peer::NONE };
        Pattern { source, tag: message.tag, ignore: self.ignore, channel: message.channel.into() }
            .key()
    }
}

/// The classes that some receives have, with their sizes. Programs use a handful.
#[derive(Default)]
struct Classes(Vec<(Class, usize)>);

impl Classes {
    #[inline]
    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn iter(&self) -> impl Iterator<Item = Class> {
        self.0.iter().map(|&(class, _)| class)
    }

    fn add(&mut self, class: Class) {
        match self.0.iter_mut().find(|(other, _)| *other == class) {
            Some((_, size)) => *size += 1,
            None => self.0.push((class, 1)),
        }
    }

    fn remove(&mut self, class: Class) {
        self.0.retain_mut(|(other, size)| {
            *size -= usize::from(*other == class);
            *size > 0
        });
    }
}

/// Slots grouped by key, each group oldest first.
struct Index<K> {
    groups: HashMap<K, List>,
    chains: Chains,
}

impl<K> Default for Index<K> {
    fn default() -> Self {
        Self { groups: HashMap::default(), chains: Chains::default() }
    }
}

impl<K: Hash + Eq> Index<K> {
    fn insert(&mut self, key: K, slot: u32, rank: impl Fn(u32) -> u64) {
        self.chains.insert_ranked(self.groups.entry(key).or_default(), slot, rank);
    }

    fn remove(&mut self, key: K, slot: u32) {
        if let Entry::Occupied(mut group) = self.groups.entry(key) {
            self.chains.unlink(group.get_mut(), slot);
            if group.get().is_empty() {
                group.remove();
            }
        }
    }

    fn oldest(&self, key: &K) -> Option<u32> {
        self.groups.get(key)?.front()
    }
}
