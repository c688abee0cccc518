//! Endpoints' names, and an address vector's table of them.
//!
//! A name is a worker's 64-byte address. One with several contexts is a zero, their number, and the
//! address of each.

use std::collections::BTreeSet;
use std::sync::{RwLock, RwLockReadGuard};

use selvedge::Address;

use crate::boundary::{Result, ensure, slice};

const SEVERAL: u8 = 0;

pub fn name_len(contexts: usize) -> usize {
    contexts * Address::SHORT_LEN + if contexts > 1 { 2 } else { 0 }
}

pub fn name_of<'a>(contexts: impl ExactSizeIterator<Item = &'a Address>) -> Vec<u8> {
    let mut name =
        if contexts.len() > 1 { vec![SEVERAL, contexts.len() as u8] } else { Vec::new() };
    name.extend(contexts.flat_map(Address::to_short_bytes));
    name
}

/// Reads a name, and moves past it.
///
/// # Safety
/// `name` must point to a whole one.
pub unsafe fn take_name(
    name: &mut *const u8,
) -> std::result::Result<Box<[Address]>, selvedge::Error> {
    // SAFETY: every name is longer than this.
    let (skipped, count) = match unsafe { slice(*name, 2) } {
        &[SEVERAL, count] if count > 1 => (2, usize::from(count)),
        _ => (0, 1),
    };
    // SAFETY: the name says that it is this long.
    let bytes = unsafe { slice(name.add(skipped), count * Address::SHORT_LEN) };
    *name = bytes.as_ptr_range().end;
    bytes.chunks(Address::SHORT_LEN).map(Address::from_bytes).collect()
}

pub struct Names {
    /// How many of an `fi_addr_t`'s top bits choose a context.
    pub context_bits: u32,
    entries: RwLock<Entries>,
}

#[derive(Default)]
pub struct Entries {
    /// The contexts at each index, of which a removed entry has none.
    pub contexts: Vec<Box<[Address]>>,
    free: BTreeSet<usize>,
}

impl Names {
    pub fn new(context_bits: u32) -> Self {
        Self { context_bits, entries: RwLock::default() }
    }

    pub fn entries(&self) -> RwLockReadGuard<'_, Entries> {
        self.entries.read().expect("no call gets in after a panic")
    }

    pub fn change<T>(&self, change: impl FnOnce(&mut Entries) -> T) -> T {
        change(&mut self.entries.write().expect("no call gets in after a panic"))
    }
}

/// The index and the context that an `fi_addr_t` names.
#[inline(always)]
pub fn split(address: u64, context_bits: u32) -> (usize, usize) {
    let index = address & (u64::MAX >> context_bits);
    (index as usize, (address ^ index).rotate_left(context_bits) as usize)
}

impl Entries {
    pub fn insert(&mut self, name: Box<[Address]>) -> u64 {
        let index = self.free.pop_first().unwrap_or(self.contexts.len());
        self.contexts.resize_with(self.contexts.len().max(index + 1), Box::default);
        self.contexts[index] = name;
        index as u64
    }

    pub fn erase(&mut self, index: usize) -> Result {
        let name = self.contexts.get_mut(index).map(std::mem::take);
        ensure(name.is_some_and(|contexts| !contexts.is_empty()), libc::EINVAL)
    }

    /// Lets the index of an erased entry be given out again.
    pub fn free(&mut self, index: usize) {
        self.free.insert(index);
    }
}
