//! A side table: what one part keeps for the operations that it has, under their records' `side`.

use std::ops::{Index, IndexMut};

use slab::Slab;

/// An empty table that has room for more than this gives its memory back.
const KEPT: usize = 1024;

pub(crate) struct Side<T>(Slab<T>);

impl<T> Default for Side<T> {
    fn default() -> Self {
        Self(Slab::new())
    }
}

impl<T> Side<T> {
    pub fn insert(&mut self, value: T) -> u32 {
        self.0.insert(value) as u32
    }

    pub fn remove(&mut self, key: u32) -> T {
        let value = self.0.remove(key as usize);
        if self.0.is_empty() && self.0.capacity() > KEPT {
            self.0 = Slab::new();
        }
        value
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.0.iter_mut().map(|(_, value)| value)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }
}

impl<T> Index<u32> for Side<T> {
    type Output = T;

    fn index(&self, key: u32) -> &T {
        &self.0[key as usize]
    }
}

impl<T> IndexMut<u32> for Side<T> {
    fn index_mut(&mut self, key: u32) -> &mut T {
        &mut self.0[key as usize]
    }
}
