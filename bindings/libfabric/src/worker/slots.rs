//! A worker's sends and receives, by slot.
//!
//! Unlike a `Slab`'s, a slot is filled and emptied in place, and has no tag to test.

use std::ops::{Index, IndexMut};

use selvedge::{Peer, Request};

use crate::abi::Context;

#[derive(Clone, Copy)]
pub struct Operation {
    pub context: Context,
    pub flags: u64,
    /// `None` while the worker does not have it.
    pub request: Option<Request>,
    /// What is left of a receive's buffer. For a send, `capacity` is the memory that its copy takes.
    pub start: usize,
    pub capacity: usize,
    pub role: Role,
}

#[derive(Clone, Copy)]
pub enum Role {
    Free,
    Send,
    Receive {
        is_directed: bool,
    },
    /// A multi-receive, or a receive that is queued behind one.
    Chained {
        source: Option<Peer>,
    },
    Discard,
}

#[derive(Default)]
pub struct Slots {
    all: Vec<Operation>,
    /// The first free slot, or the count of all. A free slot has the next as its `start`.
    free: usize,
}

impl Slots {
    /// Takes a slot, for the caller to fill.
    #[inline(always)]
    pub fn add(&mut self) -> (usize, &mut Operation) {
        let slot = self.free;
        while slot >= self.all.len() {
            self.grow();
        }
        let operation = &mut self.all[slot];
        self.free = operation.start;
        (slot, operation)
    }

    #[cold]
    fn grow(&mut self) {
        let (start, role) = (self.all.len() + 1, Role::Free);
        self.all.push(Operation { context: 0, flags: 0, request: None, start, capacity: 0, role });
    }

    #[inline(always)]
    pub fn remove(&mut self, slot: usize) -> Operation {
        let place = &mut self.all[slot];
        let operation = *place;
        (place.role, place.start) = (Role::Free, std::mem::replace(&mut self.free, slot));
        operation
    }

    pub fn get(&self, slot: usize) -> Option<&Operation> {
        self.all.get(slot).filter(|it| !matches!(it.role, Role::Free))
    }

    pub fn iter(&self) -> impl Iterator<Item = (usize, &Operation)> {
        (0..self.all.len()).filter_map(|slot| Some((slot, self.get(slot)?)))
    }
}

impl Index<usize> for Slots {
    type Output = Operation;

    #[inline(always)]
    fn index(&self, slot: usize) -> &Operation {
        &self.all[slot]
    }
}

impl IndexMut<usize> for Slots {
    #[inline(always)]
    fn index_mut(&mut self, slot: usize) -> &mut Operation {
        &mut self.all[slot]
    }
}
