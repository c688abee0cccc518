//! A station's handles for the entries of its address vector.

use std::sync::Arc;

use foldhash::HashMap;
use selvedge::{Peer, Worker};

use super::State;
use crate::abi::*;
use crate::addresses::{VectorHandle, split};
use crate::boundary::{Result, ensure};

#[derive(Default)]
pub struct Peers {
    vector: Option<VectorHandle>,
    context_bits: u32,
    /// By context, and then by index. Each is made on first use.
    handles: Vec<Vec<Option<Peer>>>,
    /// For `FI_SOURCE`.
    sources: HashMap<Peer, u64>,
    last_source: Option<(Peer, u64)>,
    /// The vector's version when `sources` was last whole.
    surveyed: u64,
}

impl Peers {
    pub fn has_vector(&self) -> bool {
        self.vector.is_some()
    }

    #[inline(always)]
    pub fn get(&mut self, worker: &mut Worker, address: u64) -> Result<Peer> {
        let (index, context) = split(address, self.context_bits);
        match self.handles.get(context).and_then(|handles| handles.get(index)) {
            Some(&Some(peer)) => Ok(peer),
            _ => self.make(worker, index, context),
        }
    }

    #[cold]
    fn make(&mut self, worker: &mut Worker, index: usize, context: usize) -> Result<Peer> {
        let entries = self.vector.as_ref().ok_or(FI_EOPBADSTATE)?.entries();
        let address = entries.names.get(index).and_then(|contexts| contexts.get(context));
        let peer = worker.peer(address.ok_or(libc::EINVAL)?);
        self.handles.resize_with(self.handles.len().max(context + 1), Vec::new);
        let handles = &mut self.handles[context];
        handles.resize(handles.len().max(index + 1), None);
        Ok(*handles[index].insert(peer))
    }

    pub fn forget(&mut self, vector: &VectorHandle, index: usize) {
        if self.vector.as_ref().is_some_and(|own| Arc::ptr_eq(own, vector)) {
            self.handles.iter_mut().filter_map(|it| it.get_mut(index)).for_each(|it| *it = None);
            (self.sources, self.last_source, self.surveyed) = Default::default();
        }
    }

    #[inline(always)]
    fn source(&mut self, worker: &mut Worker, peer: Peer) -> u64 {
        match self.last_source {
            Some((last, address)) if last == peer => address,
            _ => self.look_up(worker, peer),
        }
    }

    fn look_up(&mut self, worker: &mut Worker, peer: Peer) -> u64 {
        if !self.sources.contains_key(&peer) {
            self.survey(worker);
        }
        self.last_source = self.sources.get(&peer).map(|&address| (peer, address));
        self.last_source.map_or(FI_ADDR_NOTAVAIL, |(_, address)| address)
    }

    /// Only handles can be compared with a message's sender, so it makes them all.
    fn survey(&mut self, worker: &mut Worker) {
        let Some(entries) = self.vector.as_ref().map(|vector| vector.entries()) else { return };
        if std::mem::replace(&mut self.surveyed, entries.version) == entries.version {
            return;
        }
        let counts: Vec<_> = entries.names.iter().map(|contexts| contexts.len() as u64).collect();
        drop(entries);
        for (index, count) in (0..).zip(counts) {
            for context in 0..count.min(1 << self.context_bits) {
                let address = index | context.rotate_right(self.context_bits);
                if let Ok(peer) = self.get(worker, address) {
                    self.sources.entry(peer).or_insert(address);
                }
            }
        }
    }
}

impl State {
    pub fn bind_vector(&mut self, vector: &VectorHandle) -> Result {
        let own = self.peers.vector.get_or_insert_with(|| vector.clone());
        self.peers.context_bits = own.context_bits;
        ensure(Arc::ptr_eq(own, vector), libc::EINVAL)
    }

    /// What `fi_cq_readfrom` gives for a message of `peer`'s.
    #[inline(always)]
    pub(super) fn source_of(&mut self, peer: Peer) -> u64 {
        if self.caps & FI_SOURCE == 0 {
            FI_ADDR_NOTAVAIL
        } else {
            self.peers.source(&mut self.worker, peer)
        }
    }
}
