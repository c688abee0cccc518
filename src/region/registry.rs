//! A context's regions, and which workers have let peers into each.
//!
//! Its locks are taken when a region is made, attached to or revoked, and never for an access.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release, SeqCst};
use std::sync::{Arc, Mutex};

use foldhash::HashMap;
use selvedge_core::error;
use selvedge_core::memory::Span;
use selvedge_core::remote::RemoteRegion;
use selvedge_transports::fork::{Birth, lock};
use selvedge_transports::region_memory::RegionMemory;
use selvedge_transports::{AnyLink, Hold, RegionPins, random_key};

use super::{Region, RegionOptions};
use crate::storage::Heap;
use crate::{Error, ErrorKind, RemoteKey, Request, Rights, Waker};

/// A region is here from its making until its revocation completes.
#[derive(Default)]
pub(crate) struct Registry(Mutex<HashMap<RemoteKey, Arc<Memory>>>);

pub(super) enum Backing {
    File(RegionMemory),
    /// It is given back while workers that have let go may still have the `Memory`.
    Heap(Mutex<Heap>),
    Callers {
        _pages: Option<Hold>,
    },
}

/// Tells a worker which of its regions have changed.
pub(super) struct Notice {
    is_due: AtomicBool,
    changes: Mutex<Vec<Change>>,
    waker: Waker,
}

pub(super) enum Change {
    /// A region that the worker holds is being revoked.
    Revoking(RemoteKey),
    /// Nobody holds the region that this operation of the worker's revokes.
    Revoked(Request),
}

#[derive(Default)]
struct State {
    is_revoking: bool,
    /// The workers whose peers have it.
    holders: Vec<Arc<Notice>>,
    /// The workers that wait for its revocation, with their operations.
    waiters: Vec<(Arc<Notice>, Request)>,
    /// A peer that mapped it lost its link without letting go, and may still be alive.
    is_exposed: bool,
    /// They go when the revocation completes, which shuts out even a peer that was lost.
    pins: RegionPins,
    watches: usize,
    /// The bytes have been given back, and are no longer valid.
    is_taken: bool,
}

pub(crate) struct Memory {
    pub(super) key: RemoteKey,
    pub(super) bytes: Span,
    pub(super) rights: Rights,
    adapter_atomics: bool,
    pub(super) backing: Backing,
    state: Mutex<State>,
    registry: std::sync::Weak<Registry>,
    birth: Birth,
}

// SAFETY: the bytes are only ever copied, or used as atomics.
unsafe impl Sync for Memory {}

impl Notice {
    pub fn new(waker: Waker) -> Self {
        Self { is_due: AtomicBool::new(false), changes: Mutex::default(), waker }
    }

    /// Whether there may be changes since the last call.
    #[inline(always)]
    pub fn take_due(&self) -> bool {
        self.is_due.load(Acquire) && self.is_due.swap(false, AcqRel)
    }

    pub fn take_changes(&self) -> Vec<Change> {
        std::mem::take(&mut lock(&self.changes))
    }

    fn give(&self, change: Change) {
        lock(&self.changes).push(change);
        self.is_due.store(true, Release);
        self.waker.wake();
    }
}

impl Registry {
    pub fn allocate(self: &Arc<Self>, len: usize, options: RegionOptions) -> Result<Region, Error> {
        let memory = RegionMemory::new(len).map_err(|cause| {
            let text = format!("cannot allocate a region of {len} bytes: {cause}");
            error::new(ErrorKind::OutOfMemory, text)
        })?;
        self.add(options, || (memory.bytes(), Backing::File(memory)))
    }

    pub(super) fn add(
        self: &Arc<Self>,
        options: RegionOptions,
        take: impl FnOnce() -> (Span, Backing),
    ) -> Result<Region, Error> {
        let key = options.key.map_or_else(random_key, Ok)?;
        let mut regions = lock(&self.0);
        if regions.contains_key(&key) {
            let text = "another region has that key; wait for its revocation, or choose another";
            return Err(error::new(ErrorKind::InvalidInput, text));
        }
        let (bytes, backing) = take();
        let (rights, state, registry) = (options.rights, Mutex::default(), Arc::downgrade(self));
        let memory = Arc::new(Memory {
            key,
            bytes,
            rights,
            adapter_atomics: options.adapter_atomics,
            backing,
            state,
            registry,
            birth: Birth::now(),
        });
        regions.insert(key, memory.clone());
        Ok(Region(memory))
    }

    /// Makes a worker one of a region's holders, unless it is being revoked.
    pub(super) fn hold(&self, key: RemoteKey, notice: &Arc<Notice>) -> Option<Arc<Memory>> {
        let memory = lock(&self.0).get(&key)?.clone();
        let mut state = lock(&memory.state);
        (!state.is_revoking).then(|| state.holders.push(notice.clone()))?;
        drop(state);
        Some(memory)
    }
}

impl Memory {
    /// The address of `len` bytes at `offset`.
    #[inline]
    pub(super) fn place(&self, offset: u64, len: usize, align: usize) -> Result<*mut u8, Error> {
        self.birth.check()?;
        let is_inside =
            offset.checked_add(len as u64).is_some_and(|end| end <= self.bytes.len() as u64);
        let place = self.bytes.as_ptr().wrapping_add(offset as usize);
        if is_inside && place.addr().is_multiple_of(align) {
            return Ok(place);
        }
        let fault = if is_inside { "are not aligned" } else { "do not lie" };
        let text = format!(
            "{len} bytes at offset {offset} {fault} in the region, which has {}",
            self.bytes.len()
        );
        Err(error::new(ErrorKind::InvalidInput, text))
    }

    pub(super) fn file(&self) -> Option<&RegionMemory> {
        if let Backing::File(file) = &self.backing { Some(file) } else { None }
    }

    /// Lets a link's peer use RDMA. Only a holder may call it. See [`RegionPins::share`].
    pub(super) fn pin_for(&self, link: &AnyLink) -> Option<Result<RemoteRegion, String>> {
        // SAFETY: the bytes are valid until the last holder has let go of a revoked region, and
        // `finish_if_free` drops the pins then.
        unsafe {
            lock(&self.state).pins.share(link, (self.bytes, self.rights), self.adapter_atomics)
        }
    }

    /// See [`RegionPins::share_on_rails`].
    pub(super) fn pin_for_rails(&self, link: &AnyLink) -> Vec<u64> {
        let (region, state) = ((self.bytes, self.rights), &mut *lock(&self.state));
        // SAFETY: as for `pin_for`.
        unsafe { state.pins.share_on_rails(link, region, self.adapter_atomics) }
    }

    /// See [`RegionPins::refuses_updates`].
    pub(super) fn refuses_updates(&self, link: &AnyLink) -> bool {
        lock(&self.state).pins.refuses_updates(link)
    }

    pub(super) fn is_revoking(&self) -> bool {
        lock(&self.state).is_revoking
    }

    pub(super) fn begin_revoking(&self, waiter: Option<(Arc<Notice>, Request)>) {
        if self.birth.is_inherited() {
            return;
        }
        let mut state = lock(&self.state);
        state.waiters.extend(waiter);
        if !std::mem::replace(&mut state.is_revoking, true) {
            state.holders.iter().for_each(|holder| holder.give(Change::Revoking(self.key)));
        }
        self.finish_if_free(&mut state);
    }

    pub(super) fn release(&self, holder: &Arc<Notice>, is_exposed: bool) {
        if self.birth.is_inherited() {
            return;
        }
        let mut state = lock(&self.state);
        state.holders.retain(|other| !Arc::ptr_eq(other, holder));
        state.is_exposed |= is_exposed;
        self.finish_if_free(&mut state);
    }

    fn finish_if_free(&self, state: &mut State) {
        if !(state.is_revoking && state.holders.is_empty()) {
            return;
        }
        state.pins = RegionPins::default();
        if let Some(registry) = self.registry.upgrade() {
            // The key may be a later region's by now.
            let mut regions = lock(&registry.0);
            if regions.get(&self.key).is_some_and(|it| std::ptr::eq(&**it, self)) {
                regions.remove(&self.key);
            }
        }
        state.waiters.drain(..).for_each(|(waiter, request)| waiter.give(Change::Revoked(request)));
    }

    /// `None` until no peer can touch the memory.
    pub(super) fn revocation(&self) -> Option<Result<(), Error>> {
        let mut state = lock(&self.state);
        (state.is_revoking && state.holders.is_empty()).then(|| {
            if let Some(file) = self.file().filter(|_| state.is_exposed) {
                file.sever().map_err(|cause| {
                    error::new(
                        ErrorKind::System,
                        format!("cannot shut a lost peer out of a region: {cause}"),
                    )
                })?;
            }
            state.is_exposed = false;
            Ok(())
        })
    }

    /// Counts a watch, which may then read the bytes until `unwatch`.
    pub(super) fn watch(&self) -> Result<(), Error> {
        let mut state = lock(&self.state);
        if state.is_taken {
            return Err(error::new(ErrorKind::Cancelled, "the region was turned into a vector"));
        }
        state.watches += 1;
        self.file().inspect(|file| _ = file.watches().fetch_add(1, SeqCst));
        Ok(())
    }

    pub(super) fn unwatch(&self) {
        if !self.birth.is_inherited() {
            lock(&self.state).watches -= 1;
            self.file().inspect(|file| _ = file.watches().fetch_sub(1, SeqCst));
        }
    }

    /// Only the region's last use may call it.
    pub(super) fn take_vec(&self) -> Option<Vec<u8>> {
        self.birth.check().ok().and_then(|()| self.revocation()?.ok())?;
        let mut state = lock(&self.state);
        state.is_taken = state.watches == 0;
        state.is_taken.then(|| match &self.backing {
            Backing::Heap(heap) => lock(heap).take(),
            // SAFETY: nothing can change the bytes any more.
            _ => unsafe { self.bytes.as_slice() }.to_vec(),
        })
    }
}
