//! Folds like operations or messages together, so that a flood of one kind does not hide the others.

use std::cmp::Reverse;
use std::hash::Hash;
use std::ops::RangeInclusive;
use std::time::Duration;

use foldhash::HashMap;

use super::{Pending, Unmatched};
use crate::{Peer, RemoteKey};

/// Up to this many like things are shown one by one.
const FEW: usize = 3;
/// Things of any further sort are left out.
const MOST_GROUPS: usize = 4096;

pub(crate) trait Member: Clone {
    /// What the members of a group have in common.
    type Key: Hash + Eq;

    fn key(&self) -> Self::Key;
    /// Its tag or its offset, in which members may differ.
    fn number(&self) -> u64;
    fn bytes(&self) -> usize;
    fn age(&self) -> Duration;
}

impl Member for Pending {
    type Key = ([&'static str; 2], Option<Peer>, Option<(u16, u64)>, Option<RemoteKey>);

    fn key(&self) -> Self::Key {
        let label = self.label.map(|it| (it.channel, it.ignore));
        ([self.kind, self.waits_for], self.peer, label, self.region)
    }

    fn number(&self) -> u64 {
        self.label.map(|label| label.tag).or(self.offset).unwrap_or(0)
    }

    fn bytes(&self) -> usize {
        self.len
    }

    fn age(&self) -> Duration {
        self.age
    }
}

impl Member for Unmatched {
    type Key = (Peer, u16, bool, bool);

    fn key(&self) -> Self::Key {
        (self.status.peer, self.status.channel, self.is_rendezvous, self.is_claimed)
    }

    fn number(&self) -> u64 {
        self.status.tag
    }

    fn bytes(&self) -> usize {
        self.status.len
    }

    fn age(&self) -> Duration {
        self.age
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Group<T> {
    pub oldest: T,
    pub count: usize,
    pub bytes: usize,
    pub numbers: RangeInclusive<u64>,
}

impl<T: Member> Group<T> {
    fn of(item: &T) -> Self {
        let numbers = item.number()..=item.number();
        Self { oldest: item.clone(), count: 1, bytes: item.bytes(), numbers }
    }

    fn add(&mut self, item: &T) {
        (self.count, self.bytes) = (self.count + 1, self.bytes.saturating_add(item.bytes()));
        self.numbers =
            item.number().min(*self.numbers.start())..=item.number().max(*self.numbers.end());
        if item.age() > self.oldest.age() {
            self.oldest = item.clone();
        }
    }
}

pub(crate) struct Groups<T: Member> {
    places: HashMap<T::Key, usize>,
    /// Each with its first few members.
    all: Vec<(Group<T>, Vec<T>)>,
}

impl<T: Member> Groups<T> {
    pub fn new() -> Self {
        Self { places: HashMap::default(), all: Vec::new() }
    }

    pub fn offer(&mut self, item: &T) {
        if let Some((group, first)) = self.places.get(&item.key()).map(|&at| &mut self.all[at]) {
            group.add(item);
            first.extend((first.len() < FEW).then(|| item.clone()));
        } else if self.all.len() < MOST_GROUPS {
            self.places.insert(item.key(), self.all.len());
            self.all.push((Group::of(item), vec![item.clone()]));
        }
    }

    /// The oldest first.
    pub fn finish(self) -> Vec<Group<T>> {
        let mut groups = Vec::new();
        for (group, first) in self.all {
            match group.count {
                ..=FEW => groups.extend(first.iter().map(Group::of)),
                _ => groups.push(group),
            }
        }
        groups.sort_by_key(|group| Reverse(group.oldest.age()));
        groups
    }
}
