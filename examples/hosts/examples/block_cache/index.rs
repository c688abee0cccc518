//! Which block is in which slot of the pool, and who is using it.

use std::collections::HashMap;

use crate::wire::MISSING;

#[derive(Clone, Default)]
struct Slot {
    block: Option<u64>,
    /// A slot is evicted only with no lease on it.
    leases: usize,
    last_use: u64,
}

pub struct Index {
    slots: Vec<Slot>,
    places: HashMap<u64, usize>,
    clock: u64,
}

impl Index {
    pub fn new(slots: usize) -> Self {
        Self { slots: vec![Slot::default(); slots], places: HashMap::new(), clock: 0 }
    }

    fn pin(&mut self, slot: usize) -> u64 {
        self.clock += 1;
        self.slots[slot].leases += 1;
        self.slots[slot].last_use = self.clock;
        slot as u64
    }

    fn evict(&mut self, slot: usize) {
        self.slots[slot].block.take().inspect(|block| _ = self.places.remove(block));
    }

    /// Pins the blocks that are here.
    pub fn find(&mut self, blocks: &[u64]) -> Vec<u64> {
        let find = |block| self.places.get(block).copied().map_or(MISSING, |slot| self.pin(slot));
        blocks.iter().map(find).collect()
    }

    /// Empties and pins the slots that were used longest ago, unless too many are pinned.
    pub fn reserve(&mut self, count: usize) -> Option<Vec<u64>> {
        let mut free =
            Vec::from_iter((0..self.slots.len()).filter(|&at| self.slots[at].leases == 0));
        free.sort_by_key(|&at| (self.slots[at].block.is_some(), self.slots[at].last_use));
        let chosen = free.get(..count)?;
        chosen.iter().for_each(|&slot| self.evict(slot));
        Some(chosen.iter().map(|&slot| self.pin(slot)).collect())
    }

    /// Ends a lease. `written` has the blocks that its slots now hold, if any.
    pub fn release(&mut self, slots: &[u64], written: &[u64]) {
        for (&slot, &block) in slots.iter().zip(written) {
            self.places.get(&block).copied().inspect(|&older| self.evict(older));
            self.places.insert(block, slot as usize);
            self.slots[slot as usize].block = Some(block);
        }
        let pinned = slots.iter().filter(|&&slot| slot != MISSING);
        pinned.for_each(|&slot| self.slots[slot as usize].leases -= 1);
    }
}
