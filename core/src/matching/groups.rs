//! Slots grouped by a key, each group oldest first.

use std::collections::hash_map::Entry;
use std::hash::Hash;

use foldhash::HashMap;

use crate::list::{Chains, Ranked};

pub(super) struct Groups<K> {
    groups: HashMap<K, Ranked>,
    chains: Chains,
}

impl<K> Default for Groups<K> {
    fn default() -> Self {
        Self { groups: HashMap::default(), chains: Chains::default() }
    }
}

impl<K: Hash + Eq> Groups<K> {
    pub fn insert(&mut self, key: K, slot: u32, rank: impl Fn(u32) -> u64) {
        self.groups.entry(key).or_default().insert(&mut self.chains, slot, rank);
    }

    pub fn remove(&mut self, key: K, slot: u32) {
        if let Entry::Occupied(mut group) = self.groups.entry(key) {
            group.get_mut().remove(&mut self.chains, slot);
            if group.get().list().is_empty() {
                group.remove();
            }
        }
    }

    pub fn oldest(&self, key: &K) -> Option<u32> {
        self.groups.get(key)?.list().front()
    }
}
