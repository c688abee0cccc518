//! A worker's handles for the entries of its address vector.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use foldhash::HashMap;
use selvedge::{Peer, Worker};

use super::State;
use super::order::Order;
use crate::abi::*;
use crate::boundary::{Result, ensure};
use crate::names::{Names, split};

#[derive(Clone)]
pub struct Route {
    pub peer: Peer,
    pub order: Order,
    /// How many denied accesses may yet be tried again. No other may pass them.
    pub rechecks: u32,
    /// Since when it has had no room for injects.
    pub refused_since: Option<Instant>,
}

#[derive(Default)]
pub struct Peers {
    vector: Option<Arc<Names>>,
    context_bits: u32,
    /// Each is made on first use. An entry's first context has its index for an address.
    first_contexts: Vec<Option<Route>>,
    other_contexts: HashMap<u64, Route>,
    most_contexts: usize,
    /// For `FI_SOURCE`. Only handles can be compared with a message's sender, so it has them all.
    sources: Option<BTreeSet<(Peer, u64)>>,
    last_source: Option<(Peer, u64)>,
}

impl Peers {
    pub fn new(names_sources: bool) -> Self {
        Self { sources: names_sources.then(BTreeSet::new), ..Self::default() }
    }

    pub fn has_vector(&self) -> bool {
        self.vector.is_some()
    }

    /// `None` if it has not been used, or has been removed.
    pub fn route(&mut self, address: u64) -> Option<&mut Route> {
        match self.first_contexts.get_mut(address as usize) {
            Some(route) => route.as_mut(),
            None => self.other_contexts.get_mut(&address),
        }
    }

    #[inline(always)]
    pub fn get(&mut self, worker: &mut Worker, address: u64) -> Result<&mut Route> {
        if self.first_contexts.get(address as usize).is_some_and(Option::is_some) {
            return self.first_contexts[address as usize].as_mut().ok_or(libc::EINVAL);
        }
        self.find_or_make(worker, address)
    }

    #[inline(never)]
    fn find_or_make(&mut self, worker: &mut Worker, address: u64) -> Result<&mut Route> {
        if self.route(address).is_none() {
            self.make(worker, address)?;
        }
        self.route(address).ok_or(libc::EINVAL)
    }

    #[cold]
    fn make(&mut self, worker: &mut Worker, address: u64) -> Result {
        let (index, context) = split(address, self.context_bits);
        let entries = self.vector.as_ref().ok_or(FI_EOPBADSTATE)?.entries();
        let name = entries.contexts.get(index).and_then(|contexts| contexts.get(context));
        let peer = worker.peer(name.ok_or(libc::EINVAL)?);
        let route = Route { peer, order: Order::default(), rechecks: 0, refused_since: None };
        if context == 0 {
            self.first_contexts.resize(self.first_contexts.len().max(index + 1), None);
            self.first_contexts[index] = Some(route);
        } else {
            self.other_contexts.insert(address, route);
        }
        self.most_contexts = self.most_contexts.max(context + 1);
        self.sources.iter_mut().for_each(|sources| _ = sources.insert((peer, address)));
        Ok(())
    }

    fn is_bound_to(&self, vector: &Arc<Names>) -> bool {
        self.vector.as_ref().is_some_and(|own| Arc::ptr_eq(own, vector))
    }

    fn address_of(&self, index: usize, context: usize) -> u64 {
        index as u64 | (context as u64).rotate_right(self.context_bits)
    }

    pub fn learn(&mut self, worker: &mut Worker, vector: &Arc<Names>, index: usize) {
        if self.sources.is_some() && self.is_bound_to(vector) {
            let count = vector.entries().contexts[index].len();
            for context in 0..count.min(1 << self.context_bits) {
                _ = self.get(worker, self.address_of(index, context));
            }
        }
    }

    pub fn forget(&mut self, vector: &Arc<Names>, index: usize) {
        if !self.is_bound_to(vector) {
            return;
        }
        self.last_source = None;
        for context in 0..self.most_contexts {
            let address = self.address_of(index, context);
            let route = match context {
                0 => self.first_contexts.get_mut(index).and_then(Option::take),
                _ => self.other_contexts.remove(&address),
            };
            if let (Some(route), Some(sources)) = (route, &mut self.sources) {
                sources.remove(&(route.peer, address));
            }
        }
    }

    /// What `fi_cq_readfrom` gives for a message of `peer`'s.
    #[inline(always)]
    pub fn source_of(&mut self, peer: Peer) -> u64 {
        let Some(sources) = &self.sources else { return FI_ADDR_NOTAVAIL };
        if self.last_source.is_none_or(|(last, _)| last != peer) {
            self.last_source = sources.range((peer, 0)..=(peer, u64::MAX)).next().copied();
        }
        self.last_source.map_or(FI_ADDR_NOTAVAIL, |(_, address)| address)
    }
}

impl State {
    pub fn bind_vector(&mut self, vector: &Arc<Names>) -> Result {
        let own = self.peers.vector.get_or_insert_with(|| vector.clone());
        ensure(Arc::ptr_eq(own, vector), libc::EINVAL)?;
        self.peers.context_bits = vector.context_bits;
        let count = vector.entries().contexts.len();
        (0..count).for_each(|index| self.peers.learn(&mut self.worker, vector, index));
        Ok(())
    }
}
