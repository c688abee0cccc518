//! A domain's regions: how their keys are chosen, and the counters that are bound to them.

use std::collections::hash_map::Entry;
use std::ffi::c_int;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, AtomicU16, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use foldhash::HashMap;
use libc::iovec;
use selvedge::{ErrorKind, Region, RegionOptions, RemoteKey, Rights};

use crate::abi::*;
use crate::boundary::{Result, complain, ensure, explained};
use crate::counts::Counts;
use crate::lock::hold;

/// Where peers give virtual addresses, these bits of a key are those of its region's start, and the rest
/// count registrations. So an initiator can work out the offset.
const ADDRESS_BITS: u32 = 48;
const ADDRESS_MASK: u64 = (1 << ADDRESS_BITS) - 1;

/// What a domain's regions have in common.
pub struct Regions {
    has_virtual_addresses: bool,
    chooses_keys: bool,
    keys_chosen: AtomicU16,
    counters: Mutex<HashMap<RemoteKey, Arc<Counts>>>,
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

    /// Has the writes to a region counted. It can have only one counter.
    pub fn bind_counter(&self, key: RemoteKey, counts: &Arc<Counts>) -> Result {
        match hold(&self.counters).entry(key) {
            Entry::Vacant(place) => place.insert(counts.clone()),
            Entry::Occupied(_) => return Err(libc::EBUSY),
        };
        self.has_had_counters.store(true, Relaxed);
        Ok(())
    }

    pub fn unbind_counter(&self, key: RemoteKey) {
        hold(&self.counters).remove(&key);
    }

    /// # Safety
    /// The memory must be valid for what `rights` allow, wherever peers touch it, until the region is revoked.
    pub unsafe fn add(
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
