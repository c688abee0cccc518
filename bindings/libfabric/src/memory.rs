//! Memory regions. One that peers may access is a region of the library's.

use std::ffi::{c_int, c_void};
use std::sync::Arc;

use libc::iovec;
use selvedge::{Region, Rights};

use crate::abi::*;
use crate::boundary::{Result, checked, ensure, explained, slice};
use crate::counter::CounterHandle;
use crate::domain::DomainHandle;
use crate::object::{Body, Object, Out, table};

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
        self.domain.regions.unbind_counter(region.key());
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
                self.domain.regions.bind_counter(region.key(), &counter.counts)?;
                self.domain.drive_all_from(&counter.waitable)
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
