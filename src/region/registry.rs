//! A context's regions, and which workers have let peers into each.
//!
//! Its locks are taken when a region is made, attached to or revoked, and never for an access.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release, SeqCst};
use std::sync::{Arc, Mutex};

use foldhash::HashMap;
use selvedge_core::memory::Span;
use selvedge_core::remote::RemoteRegion;
use selvedge_core::{Heir, error};
use selvedge_transports::fork::{Birth, lock};
use selvedge_transports::region_memory::RegionMemory;
use selvedge_transports::{AnyLink, RegionPins, Registration, random_key};

use super::users::{Identity, Obstacle, Reach, Remnant, UserId, Users};
use super::{Region, RegionOptions};
use crate::storage::Heap;
use crate::{Error, ErrorKind, RemoteKey, Request, Rights, Waker};

/// A region is here from its making until its revocation completes.
#[derive(Default)]
pub(crate) struct Registry(Mutex<HashMap<RemoteKey, Arc<Memory>>>);

pub(crate) enum Backing {
    File(RegionMemory),
    /// It is given back while workers that have let go may still have the `Memory`.
    Heap(Mutex<Heap>),
    Callers,
}

/// Tells a worker which of its regions have changed.
pub(super) struct Notice {
    is_due: AtomicBool,
    changes: Mutex<Vec<Change>>,
    waker: Waker,
}

pub(super) enum Change {
    /// A region that the worker holds is being revoked, from one peer or from all.
    Revoking(RemoteKey, Option<Identity>),
    /// Peers have to stop mapping such a region.
    Unmapping(RemoteKey),
    /// This revocation of the worker's may be able to complete.
    Released(Request),
}

#[derive(Default)]
struct State {
    is_revoking: bool,
    /// Peers get no time to answer that.
    is_abrupt: bool,
    /// The workers whose peers have it.
    holders: Vec<Arc<Notice>>,
    /// The workers that wait for its revocation, with their operations.
    waiters: Vec<(Arc<Notice>, Request)>,
    users: Users,
    /// Some of its pages are no longer its file's, or soon will not be.
    is_unmapped: bool,
    /// These go when the revocation completes, which shuts out even a peer that was lost.
    pins: RegionPins,
    registration: Option<Registration>,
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

/// How a peer's attach is answered.
pub(super) enum Admission {
    Refused,
    Later,
    Granted { may_map: bool },
}

impl Notice {
    /// Tells the worker from the context's others.
    pub fn name(self: &Arc<Self>) -> usize {
        Arc::as_ptr(self).addr()
    }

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

impl State {
    fn tell_waiters(&mut self) {
        self.waiters.drain(..).for_each(|(waiter, request)| waiter.give(Change::Released(request)));
    }
}

impl Registry {
    pub fn allocate(self: &Arc<Self>, len: usize, options: RegionOptions) -> Result<Region, Error> {
        let memory = RegionMemory::new(len).map_err(|cause| {
            let text = format!("cannot allocate a region of {len} bytes: {cause}");
            error::new(ErrorKind::OutOfMemory, text)
        })?;
        self.add(options, || (memory.bytes(), Backing::File(memory), None))
    }

    pub(crate) fn add(
        self: &Arc<Self>,
        options: RegionOptions,
        take: impl FnOnce() -> (Span, Backing, Option<Registration>),
    ) -> Result<Region, Error> {
        let key = options.key.map_or_else(random_key, Ok)?;
        let mut regions = lock(&self.0);
        if regions.contains_key(&key) {
            let text = "another region has that key; wait for its revocation, or choose another";
            return Err(error::new(ErrorKind::InvalidInput, text));
        }
        let (bytes, backing, registration) = take();
        let state = Mutex::new(State { registration, ..State::default() });
        let (rights, registry) = (options.rights, Arc::downgrade(self));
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

/// Whichever region has a key, as one peer may use it.
pub(super) struct Successor {
    pub registry: Arc<Registry>,
    pub key: RemoteKey,
    pub identity: Identity,
}

// SAFETY: a region's bytes are valid until its revocation completes, which cannot begin during a visit.
unsafe impl Heir for Successor {
    fn visit(&self, visit: &mut dyn FnMut(Span, Rights)) {
        let Some(memory) = lock(&self.registry.0).get(&self.key).cloned() else { return };
        let state = lock(&memory.state);
        if !(state.is_revoking || state.users.barred.contains(&self.identity)) {
            visit(memory.bytes, memory.rights);
        }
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

    /// Whether this peer, or with `None` every peer, has been or is being shut out.
    pub(super) fn is_revoking(&self, only: Option<Identity>) -> bool {
        let state = lock(&self.state);
        state.is_revoking || only.is_some_and(|identity| state.users.barred.contains(&identity))
    }

    /// Makes a holder's peer one of the users, if it may be. With `could_map`, it counts as mapping the
    /// region until `set_reach` says otherwise.
    pub(super) fn admit(
        &self,
        user: UserId,
        identity: Identity,
        could_map: Option<Reach>,
    ) -> Admission {
        let state = &mut *lock(&self.state);
        if state.is_revoking || state.users.barred.contains(&identity) {
            return Admission::Refused;
        }
        // The revocation that began this may have been given up.
        while let Some(barred) = state.users.next_to_sever() {
            if !matches!(self.shut_out(state, Some(barred)), Ok(None)) {
                return Admission::Later;
            }
        }
        let could_map = could_map.filter(|_| self.file().is_some() && !state.is_unmapped);
        let may_map = could_map.is_some();
        state.users.add(user, identity);
        state.users.set_reach(user, could_map.unwrap_or(Reach::Pins));
        Admission::Granted { may_map }
    }

    pub(super) fn set_reach(&self, user: UserId, reach: Reach) {
        lock(&self.state).users.set_reach(user, reach);
    }

    /// Its worker has done with a user.
    pub(super) fn dismiss(&self, user: UserId, remnant: Option<Remnant>) {
        let state = &mut *lock(&self.state);
        state.users.remove(user, remnant);
        if !state.is_revoking {
            state.tell_waiters();
        }
    }

    /// Starts to shut out one peer, or with `None` all for good.
    pub(super) fn begin_revoking(&self, only: Option<Identity>) {
        if self.birth.is_inherited() {
            return;
        }
        let mut state = lock(&self.state);
        let is_news = match only {
            Some(identity) => state.users.barred.insert(identity),
            None => !std::mem::replace(&mut state.is_revoking, true),
        };
        if is_news {
            state.holders.iter().for_each(|holder| holder.give(Change::Revoking(self.key, only)));
        }
        self.finish_if_free(&mut state);
    }

    pub(super) fn try_revoke(&self) -> Result<bool, Error> {
        self.birth.check()?;
        lock(&self.state).is_abrupt = true;
        self.begin_revoking(None);
        Ok(self.revocation(None, None)?.is_none())
    }

    pub(super) fn is_abrupt(&self) -> bool {
        lock(&self.state).is_abrupt
    }

    /// Lets a peer attach again.
    pub(crate) fn readmit(&self, identity: Identity) -> Result<(), Error> {
        self.birth.check()?;
        let mut state = lock(&self.state);
        let is_barred = state.users.barred.contains(&identity);
        if state.is_revoking || is_barred && self.shut_out(&mut state, Some(identity))?.is_some() {
            let text = "the region or this peer's access to it is being revoked; only a peer whose own \
                        revocation has completed can be let in again";
            return Err(error::new(ErrorKind::InvalidInput, text));
        }
        state.users.barred.remove(&identity);
        Ok(())
    }

    pub(super) fn release(&self, holder: &Arc<Notice>) {
        if self.birth.is_inherited() {
            return;
        }
        let mut state = lock(&self.state);
        state.holders.retain(|other| !Arc::ptr_eq(other, holder));
        self.finish_if_free(&mut state);
    }

    fn finish_if_free(&self, state: &mut State) {
        if !(state.is_revoking && state.holders.is_empty()) {
            return;
        }
        (state.pins, state.registration) = Default::default();
        if let Some(registry) = self.registry.upgrade() {
            // The key may be a later region's by now.
            let mut regions = lock(&registry.0);
            if regions.get(&self.key).is_some_and(|it| std::ptr::eq(&**it, self)) {
                regions.remove(&self.key);
            }
        }
        state.tell_waiters();
    }

    fn shut_out(
        &self,
        state: &mut State,
        only: Option<Identity>,
    ) -> Result<Option<Obstacle>, Error> {
        let only = only.filter(|_| !state.is_revoking);
        if only.is_none() && !(state.is_revoking && state.holders.is_empty()) {
            return Ok(Some(Obstacle::Users));
        }
        let State { users, pins, is_unmapped, holders, .. } = state;
        let mut severs = false;
        let obstacle =
            users.shut_out(only, self.file(), || (*pins, severs) = (RegionPins::default(), true));
        if (severs || matches!(obstacle, Ok(Some(Obstacle::Mappers))))
            && !std::mem::replace(is_unmapped, true)
        {
            holders.iter().for_each(|holder| holder.give(Change::Unmapping(self.key)));
        }
        obstacle.map_err(|cause| {
            error::system(
                cause.raw_os_error(),
                format!("cannot shut a stopped peer out of a region: {cause}"),
            )
        })
    }

    /// What keeps that peer, or with `None` all, from being shut out. If it is a worker that has yet to
    /// do its part, `waiter` is told when that may have changed.
    pub(super) fn revocation(
        &self,
        only: Option<Identity>,
        waiter: Option<(&Arc<Notice>, Request)>,
    ) -> Result<Option<Obstacle>, Error> {
        let mut state = lock(&self.state);
        let obstacle = self.shut_out(&mut state, only)?;
        let waiter = waiter.filter(|_| obstacle == Some(Obstacle::Users));
        state.waiters.extend(waiter.map(|(notice, request)| (notice.clone(), request)));
        Ok(obstacle)
    }

    /// The peers that a revocation has yet to shut out.
    pub(super) fn holding_up(&self, only: Option<Identity>) -> Vec<Identity> {
        // A fork may have left the lock held.
        if self.birth.is_inherited() {
            Vec::new()
        } else {
            lock(&self.state).users.holding_up(only)
        }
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
        self.birth
            .check()
            .and_then(|()| self.revocation(None, None))
            .ok()
            .filter(Option::is_none)?;
        let mut state = lock(&self.state);
        state.is_taken = state.watches == 0;
        state.is_taken.then(|| match &self.backing {
            Backing::Heap(heap) => lock(heap).take(),
            // SAFETY: nothing can change the bytes any more.
            _ => unsafe { self.bytes.as_slice() }.to_vec(),
        })
    }
}
