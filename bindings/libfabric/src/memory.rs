//! Memory regions.
//!
//! These are not Selvedge's own. libfabric closes a region at once, whatever its peers are doing,
//! and has its owner count and report accesses. So the owner checks and performs every access.

use std::collections::hash_map::Entry as Place;
use std::ffi::{c_int, c_void};
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use foldhash::HashMap;
use libc::iovec;

use crate::abi::*;
use crate::boundary::{Result, checked, ensure, slice};
use crate::counter::CounterHandle;
use crate::domain::DomainHandle;
use crate::lock::hold;
use crate::object::{Body, Object, Out, table};

/// Invariant: until it has been closed, its bytes are valid for the accesses that it allows.
pub struct Region {
    start: usize,
    len: usize,
    /// What peers call its first byte.
    origin: u64,
    access: u64,
    pub counter: OnceLock<CounterHandle>,
    /// A worker has looked it up. It is set under the table's lock.
    is_known: AtomicBool,
    /// A worker sees this at the latest when the closer has held the worker's lock.
    is_closed: AtomicBool,
}

impl Region {
    #[inline]
    pub fn is_open(&self) -> bool {
        !self.is_closed.load(Relaxed)
    }

    /// Where a peer's access starts, if the region allows it.
    #[inline]
    pub fn locate(&self, address: u64, len: usize, access: u64) -> Result<*mut u8> {
        let offset = address.checked_sub(self.origin).and_then(|it| usize::try_from(it).ok());
        let offset = offset.filter(|&offset| offset <= self.len && len <= self.len - offset);
        let offset = offset.filter(|_| access & !self.access == 0).ok_or(libc::EACCES)?;
        Ok(std::ptr::with_exposed_provenance_mut(self.start.wrapping_add(offset)))
    }
}

/// A domain's regions that peers may access.
pub struct Regions {
    by_key: Mutex<HashMap<u64, Arc<Region>>>,
    has_virtual_addresses: bool,
    /// Present if the provider chooses keys. It makes them hard to guess.
    scrambler: Option<RandomState>,
    keys_chosen: AtomicU64,
}

impl Regions {
    pub fn new(mode: c_int) -> Self {
        Self {
            by_key: Mutex::default(),
            has_virtual_addresses: mode & (FI_MR_BASIC | FI_MR_VIRT_ADDR) != 0,
            scrambler: (mode & (FI_MR_BASIC | FI_MR_PROV_KEY) != 0).then(RandomState::new),
            keys_chosen: AtomicU64::new(0),
        }
    }

    pub fn find(&self, key: u64) -> Option<Arc<Region>> {
        hold(&self.by_key).get(&key).inspect(|it| it.is_known.store(true, Relaxed)).cloned()
    }
}

pub struct Registration {
    domain: DomainHandle,
    key: u64,
    /// Memory that is only used locally needs none.
    region: Option<Arc<Region>>,
}

#[repr(C)]
pub struct Head {
    descriptor: *mut c_void,
    key: u64,
}

impl Body for Registration {
    type Head = Head;

    fn close(self) -> Result {
        let Some(region) = self.region else { return Ok(()) };
        hold(&self.domain.regions.by_key).remove(&self.key);
        region.is_closed.store(true, Relaxed);
        if region.is_known.load(Relaxed) {
            self.domain.workers().iter().for_each(|worker| worker.release_region(&region));
        }
        Ok(())
    }

    unsafe fn bind(&self, other: *const Fid, flags: u64) -> Result {
        // SAFETY: `other` is an open object of this provider's, so it starts with a `Fid`.
        match unsafe { (*other).fclass } {
            FI_CLASS_EP | FI_CLASS_SEP | FI_CLASS_RX_CTX => Ok(()),
            FI_CLASS_CNTR => {
                ensure(flags == FI_REMOTE_WRITE, FI_EBADFLAGS)?;
                // SAFETY: its class says so.
                let counter = unsafe { Object::<CounterHandle>::body_of(other) };
                ensure(Arc::ptr_eq(&counter.domain, &self.domain), FI_EDOMAIN)?;
                let Some(region) = &self.region else { return Ok(()) };
                region.counter.set(counter.clone()).map_err(|_| libc::EBUSY)?;
                self.domain.drive_all_from(counter)
            }
            _ => Err(libc::EINVAL),
        }
    }

    unsafe fn control(&self, command: c_int, _: *mut c_void) -> Result {
        ensure(command == FI_ENABLE, libc::ENOSYS)
    }
}

table!(
    /// `fi_ops_mr`
    pub TABLE = [register, register_list, register_with]
);

unsafe extern "C" fn register(
    domain: &Object<DomainHandle>,
    start: *mut c_void,
    len: usize,
    access: u64,
    offset: u64,
    key: u64,
    flags: u64,
    out: Out<Registration>,
    context: Context,
) -> c_int {
    let part = iovec { iov_base: start, iov_len: len };
    // SAFETY: the two calls have the same contract.
    unsafe { register_list(domain, &part, 1, access, offset, key, flags, out, context) }
}

unsafe extern "C" fn register_list(
    domain: &Object<DomainHandle>,
    mr_iov: *const iovec,
    iov_count: usize,
    access: u64,
    offset: u64,
    requested_key: u64,
    flags: u64,
    out: Out<Registration>,
    context: Context,
) -> c_int {
    let attr = MrAttr { mr_iov, iov_count, access, offset, requested_key, context };
    // SAFETY: the two calls have the same contract.
    unsafe { register_with(domain, &attr, flags, out) }
}

unsafe extern "C" fn register_with(
    domain: &Object<DomainHandle>,
    attr: &MrAttr,
    flags: u64,
    out: Out<Registration>,
) -> c_int {
    checked(|| {
        ensure(flags & !FI_RMA_EVENT == 0, FI_EBADFLAGS)?;
        ensure(attr.iov_count == 1 && attr.offset == 0, libc::EINVAL)?;
        // SAFETY: the list has one part.
        let part = unsafe { slice(attr.mr_iov, 1) }[0];
        let (regions, start) = (&domain.regions, part.iov_base.expose_provenance());
        let key = regions.scrambler.as_ref().map_or(attr.requested_key, |scrambler| {
            scrambler.hash_one(regions.keys_chosen.fetch_add(1, Relaxed))
        });
        let mut region = None;
        if attr.access & (FI_REMOTE_READ | FI_REMOTE_WRITE) != 0 {
            let mut by_key = hold(&regions.by_key);
            let Place::Vacant(place) = by_key.entry(key) else { return Err(FI_ENOKEY) };
            let new = place.insert(Arc::new(Region {
                start,
                len: part.iov_len,
                origin: if regions.has_virtual_addresses { start as u64 } else { 0 },
                access: attr.access,
                counter: OnceLock::new(),
                is_known: false.into(),
                is_closed: false.into(),
            }));
            region = Some(new.clone());
        }
        let registration = Registration { domain: Arc::clone(domain), key, region };
        let head = Head { descriptor: std::ptr::null_mut(), key };
        Object::open((out, domain.fid()), FI_CLASS_MR, attr.context, head, registration)
    })
}
