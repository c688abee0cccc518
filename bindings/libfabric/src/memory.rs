//! Memory regions. One that peers may access is a region of the library's.

use std::collections::hash_map::Entry;
use std::ffi::{c_int, c_void};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, AtomicU16, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use foldhash::HashMap;
use libc::iovec;
use selvedge::{ErrorKind, Region, RegionOptions, RemoteKey, Rights};

use crate::abi::*;
use crate::boundary::{Result, checked, complain, ensure, explained, slice};
use crate::counter::CounterHandle;
use crate::domain::DomainHandle;
use crate::lock::hold;
use crate::object::{Body, Object, Out, table};

/// Where peers give virtual addresses, these bits of a key are those of its region's start, and the rest
/// count registrations. So an initiator can work out the offset.
const ADDRESS_BITS: u32 = 48;
const ADDRESS_MASK: u64 = (1 << ADDRESS_BITS) - 1;

/// What a domain's regions have in common.
pub struct Regions {
    has_virtual_addresses: bool,
    chooses_keys: bool,
    keys_chosen: AtomicU16,
    counters: Mutex<HashMap<RemoteKey, CounterHandle>>,
    has_had_counters: AtomicBool,
}

impl Regions {
    pub fn new(mode: c_int) -> Result<Self> {
        let has_virtual_addresses = mode & (FI_MR_BASIC | FI_MR_VIRT_ADDR) != 0;
        let chooses_keys = mode & (FI_MR_BASIC | FI_MR_PROV_KEY) != 0;
        if has_virtual_addresses && !chooses_keys {
            complain("FI_MR_VIRT_ADDR needs FI_MR_PROV_KEY; pass the mr_mode that fi_getinfo gave");
            return Err(libc::EINVAL);
        }
        let (keys_chosen, counters, has_had_counters) = Default::default();
        Ok(Self { has_virtual_addresses, chooses_keys, keys_chosen, counters, has_had_counters })
    }

    /// Where a place lies in a peer's region.
    #[inline(always)]
    pub fn offset_of(&self, &RmaIov { addr, key, .. }: &RmaIov) -> u64 {
        if self.has_virtual_addresses { addr.wrapping_sub(key) & ADDRESS_MASK } else { addr }
    }

    #[inline]
    pub fn count_writes(&self, key: RemoteKey, count: u64) {
        if self.has_had_counters.load(Relaxed) {
            hold(&self.counters).get(&key).inspect(|counter| counter.add(true, count));
        }
    }

    /// # Safety
    /// The memory must be valid for what `rights` allow, wherever peers touch it, until the region is revoked.
    unsafe fn add(
        &self,
        context: &selvedge::Context,
        memory: iovec,
        rights: Rights,
        key: u64,
    ) -> Result<Region> {
        let start = memory.iov_base.cast::<u8>();
        for _ in 0..=u16::MAX {
            let mut options = RegionOptions::from(rights);
            if self.has_virtual_addresses {
                let count = u64::from(self.keys_chosen.fetch_add(1, Relaxed));
                options = options.key(RemoteKey::from_bits(
                    count << ADDRESS_BITS | start.addr() as u64 & ADDRESS_MASK,
                ));
            } else if !self.chooses_keys {
                options = options.key(RemoteKey::from_bits(key));
            }
            // SAFETY: the caller vouches for the memory.
            let added = unsafe {
                match NonNull::new(start) {
                    Some(start) => context.register_region_raw(start, memory.iov_len, options),
                    None => context.register_address_space(memory.iov_len, options),
                }
            };
            match added {
                Err(error) if error.kind() == ErrorKind::InvalidInput => {
                    ensure(self.chooses_keys, FI_ENOKEY)?
                }
                added => return added.map_err(explained),
            }
        }
        Err(FI_ENOKEY)
    }
}

pub struct Registration {
    domain: DomainHandle,
    /// Memory that is only used locally needs none.
    region: Option<Region>,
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
        // It goes first, since the key is free for another thread as soon as the region is revoked.
        hold(&self.domain.regions.counters).remove(&region.key());
        while !region.try_revoke().map_err(explained)? {
            self.domain.workers().iter().for_each(|worker| worker.progress());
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
                match hold(&self.domain.regions.counters).entry(region.key()) {
                    Entry::Vacant(place) => place.insert(counter.clone()),
                    Entry::Occupied(_) => return Err(libc::EBUSY),
                };
                self.domain.regions.has_had_counters.store(true, Relaxed);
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
        let rights =
            [(FI_REMOTE_READ, Rights::READ), (FI_REMOTE_WRITE, Rights::WRITE | Rights::ATOMIC)];
        let rights = rights
            .into_iter()
            .filter_map(|(flag, right)| (attr.access & flag != 0).then_some(right));
        // SAFETY: the program keeps the memory until it closes the region, which revokes it.
        let add = |rights| unsafe {
            domain.regions.add(&domain.context, part, rights, attr.requested_key)
        };
        let region = rights.reduce(|all, right| all | right).map(add).transpose()?;
        let key = region.as_ref().map_or(attr.requested_key, |region| region.key().to_bits());
        let registration = Registration { domain: Arc::clone(domain), region };
        let head = Head { descriptor: std::ptr::null_mut(), key };
        Object::open((out, domain.fid()), FI_CLASS_MR, attr.context, head, registration)
    })
}
