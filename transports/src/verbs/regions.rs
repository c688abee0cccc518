//! One-sided accesses over a verbs link, and the registrations that let peers make theirs.
//!
//! A region is registered with an adapter, with only the rights that it grants, when the first peer
//! attaches through that adapter. It stays registered until its revocation completes. If it is
//! empty or exceeds the locked-memory limit, that peer's accesses go in frames. A list is a chain
//! of work requests, of which only the last is signalled.

use std::ops::RangeInclusive;
use std::sync::{Arc, Weak};

use selvedge_core::memory::Span;
use selvedge_core::remote::{
    Chain, Chained, Chunk, Pinned, Rdma, RemotePlace, RemoteRegion, Update, Usage, Way, WrIds,
};
use selvedge_core::{Rights, allows};

use super::interface::Interface;
use super::link::VerbsLink;
use super::pinning::{Pin, explain, pays_to_register};
use super::sys::{Access, Atomics};
use super::updater::Updater;
use crate::fork::Birth;

/// One region's registrations: one for each adapter that a peer has attached through. Once it is
/// dropped, no adapter touches the region.
pub struct RegionPins {
    pins: Vec<(Pin, RemoteRegion)>,
    updater: Updater,
    birth: Birth,
}

impl Default for RegionPins {
    fn default() -> Self {
        Self { pins: Vec::new(), updater: Updater::default(), birth: Birth::now() }
    }
}

impl RegionPins {
    /// # Safety
    /// As for `share`.
    pub(crate) unsafe fn share_on(
        &mut self,
        VerbsLink { interface, .. }: &VerbsLink,
        (bytes, rights): (Span, Rights),
        is_adapters: bool,
    ) -> Option<Result<RemoteRegion, String>> {
        let device = &interface.adapter.device;
        if let Some(&(_, region)) = self.pins.iter().find(|(pin, _)| pin.is_on(device)) {
            return Some(Ok(region));
        }
        let [read, write] = [Rights::READ, Rights::WRITE].map(|right| allows(rights, right));
        let update = allows(rights, Rights::ATOMIC)
            && self.updater.allows(&device.name, device.atomics, is_adapters);
        let shared = self.register(interface, bytes, [read, write, update]);
        self.updater.note(&device.name, device.atomics, update && matches!(shared, Some(Ok(_))));
        shared
    }

    /// Whether peers on that adapter must not make 64-bit adds and compare-and-swaps.
    pub(crate) fn refuses_updates_by(&self, pair: Option<&VerbsLink>) -> bool {
        self.updater.refuses(pair.map_or("", |pair| &pair.interface.adapter.device.name))
    }

    fn register(
        &mut self,
        interface: &Interface,
        bytes: Span,
        [read, write, update]: [bool; 3],
    ) -> Option<Result<RemoteRegion, String>> {
        if !(read || write || update) {
            return None;
        }
        if bytes.is_empty() {
            return Some(Err("it is empty".into()));
        }
        let pin =
            interface.register(bytes, Access::Region { read, write, update }).map_err(explain);
        Some(pin.map(|pin| {
            let region = RemoteRegion { start: pin.place_of(bytes), has_atomics: update };
            self.pins.push((pin, region));
            region
        }))
    }
}

impl Drop for RegionPins {
    fn drop(&mut self) {
        if self.birth.is_inherited() {
            std::mem::forget(std::mem::take(&mut self.pins));
        }
    }
}

/// The queue pairs through which a peer could use the keys that it was given.
#[derive(Default)]
pub struct PairsInUse(Vec<Weak<()>>);

impl PairsInUse {
    pub(crate) fn add_all<'a>(&mut self, pairs: impl Iterator<Item = &'a VerbsLink>) {
        self.0.retain(|life| life.strong_count() > 0);
        for pair in pairs {
            let life = pair.queue_set().pair(pair.index).map(|it| Arc::downgrade(&it.life));
            let is_new = |life: &Weak<()>| !self.0.iter().any(|other| other.ptr_eq(life));
            let life = life.filter(is_new);
            self.0.extend(life);
        }
    }

    /// Whether they have all been destroyed.
    pub fn are_gone(&self) -> bool {
        self.0.iter().all(|life| life.strong_count() == 0)
    }
}

fn pinned(pin: Arc<Pin>) -> Pinned {
    Pinned { key: pin.key(), covers: pin.span, keeper: pin }
}

impl VerbsLink {
    /// A registration that covers `local`, if it lies in memory that stays registered.
    pub(super) fn find_pin(&self, local: Span) -> Option<Pinned> {
        self.interface.lasting_pin(local).map(pinned)
    }
}

// SAFETY: a work-request id ends only when a completion at least as late has been polled, or the pair is
// destroyed. A put with no key is copied by the post, or into a send buffer before it.
// `release` leaves only the requests that refer to the memory itself.
unsafe impl Rdma for VerbsLink {
    fn pin(&mut self, local: Span, Usage { way, len, whole }: Usage) -> Option<Pinned> {
        // A short put that is copied completes at once, and a short buffer is not worth a registration.
        if len <= self.queue_set().plan().longest_copy() {
            return (way == Way::Get).then(|| self.interface.programs_pin(local).map(pinned))?;
        }
        let access = if way == Way::Put { Access::Outgoing } else { Access::Local };
        let whole =
            whole.filter(|whole| whole.contains(local) && pays_to_register(whole.len(), len));
        self.find_pin(local)
            .or_else(|| self.interface.pin_afresh(whole.unwrap_or(local), access).map(pinned))
    }

    unsafe fn start_chain(&mut self, chain: Chain, _: &[u64]) -> Chained {
        if self.is_sealed {
            return Chained::Full;
        }
        // SAFETY: the caller keeps the segments' memory valid and pinned while it is in use.
        let chained = unsafe { self.queue_set().start_chain(self.index, chain) };
        if let Chained::Posted { len, .. } = chained {
            *(if chain.way == Way::Put { &mut self.ends.written } else { &mut self.ends.read }) +=
                len as u64;
        }
        chained
    }

    fn room(&mut self, way: Way, wanted: usize, is_pinned: bool) -> usize {
        if self.is_sealed { 0 } else { self.queue_set().room(self.index, way, wanted, is_pinned) }
    }

    unsafe fn start(&mut self, piece: Chunk) -> u64 {
        let count =
            if piece.way == Way::Put { &mut self.ends.written } else { &mut self.ends.read };
        *count += piece.local.len() as u64;
        // SAFETY: the piece fits the queue, and its memory stays valid and pinned while in use.
        unsafe { self.queue_set().start_piece(self.index, piece) }
    }

    fn has_atomics(&self) -> bool {
        self.interface.adapter.device.atomics != Atomics::Absent
    }

    fn update(&mut self, word: RemotePlace, update: Update, fetches: bool) -> Option<u64> {
        (!self.is_sealed).then(|| self.queue_set().update(self.index, word, update, fetches))?
    }

    fn next_old(&mut self) -> Option<u64> {
        self.queue_set().next_old(self.index)
    }

    fn wr_ids(&mut self) -> WrIds {
        self.queue_set().wr_ids(self.index)
    }

    fn hasten(&mut self) {
        self.queue_set().hasten(self.index);
    }

    fn release(&mut self, wr_ids: RangeInclusive<u64>) -> Option<u64> {
        self.queue_set().release(self.index, wr_ids)
    }
}
