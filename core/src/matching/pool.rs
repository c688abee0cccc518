//! Blocks for unmatched payloads, kept for reuse so that a steady stream allocates nothing.

/// Blocks come in powers of two, which is also how credit counts them.
pub(super) struct Pool {
    by_size: [Vec<Vec<u8>>; usize::BITS as usize],
    kept: usize,
    most: usize,
    /// Bytes given back to the allocator since the last trim.
    freed: usize,
}

impl Pool {
    pub fn new(most: usize) -> Self {
        Self { by_size: std::array::from_fn(|_| Vec::new()), kept: 0, most, freed: 0 }
    }

    /// Makes sure that `take` finds a block. False if there is no memory for one.
    pub fn reserve(&mut self, len: usize) -> bool {
        let size = len.next_power_of_two();
        let (blocks, mut block) = (&mut self.by_size[size.ilog2() as usize], Vec::new());
        if blocks.is_empty() && block.try_reserve_exact(size).is_ok() {
            blocks.push(block);
            self.kept += size;
        }
        !blocks.is_empty()
    }

    pub fn take(&mut self, len: usize) -> Vec<u8> {
        let size = len.next_power_of_two();
        match self.by_size[size.ilog2() as usize].pop() {
            Some(block) => {
                self.kept -= size;
                block
            }
            None => Vec::with_capacity(size),
        }
    }

    pub fn give(&mut self, mut block: Vec<u8>) {
        let size = block.capacity();
        if size.is_power_of_two() && self.kept + size <= self.most {
            block.clear();
            self.kept += size;
            self.by_size[size.ilog2() as usize].push(block);
        } else {
            self.freed = self.freed.saturating_add(size);
        }
    }

    /// Says how much has been freed since the last time.
    pub fn trim(&mut self) -> usize {
        let old = std::mem::replace(self, Self::new(self.most));
        old.freed.saturating_add(old.kept)
    }
}
