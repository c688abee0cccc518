//! The fabric, and the tables through which it and its domains open every other object.

use std::ffi::{c_int, c_void};
use std::sync::Arc;

use crate::abi::*;
use crate::boundary::{checked, ensure, slice};
use crate::counter::CounterHandle;
use crate::domain::{Domain, DomainHandle};
use crate::events::Events;
use crate::object::{Body, Object, Out, table, unsupported};
use crate::queue::QueueHandle;
use crate::{addresses, counter, endpoint, events, getinfo, memory, queue};

pub struct Fabric;

#[repr(C)]
pub struct Head {
    table: *const c_void,
    /// libfabric fills it in.
    api_version: u32,
}

impl Body for Fabric {
    type Head = Head;
}

table!(
    /// `fi_ops_fabric`, without passive endpoints and wait sets.
    TABLE = [open_domain, unsupported, events::open, unsupported, try_wait]
);

table!(
    /// `fi_ops_domain`, without poll sets, shared contexts and collectives.
    DOMAIN_TABLE = [
        addresses::open,
        queue::open,
        endpoint::open,
        endpoint::open_scalable,
        counter::open,
        unsupported,
        unsupported,
        unsupported,
        endpoint::query_atomic,
        unsupported,
    ]
);

pub unsafe extern "C" fn open(attr: &FabricAttr, out: Out<Fabric>, context: Context) -> c_int {
    checked(|| {
        // SAFETY: the contract of `fi_fabric`.
        ensure(unsafe { getinfo::is_ours(attr.name) }, libc::ENODATA)?;
        let head = Head { table: TABLE.address(), api_version: 0 };
        Object::open((out, None), FI_CLASS_FABRIC, context, head, Fabric)
    })
}

unsafe extern "C" fn open_domain(
    _: &Object<Fabric>,
    info: &Info,
    out: Out<DomainHandle>,
    context: Context,
) -> c_int {
    checked(|| {
        // SAFETY: the contract of `fi_domain`.
        let attr = unsafe { getinfo::Attributes::of(info) }.domain;
        // SAFETY: the same.
        ensure(unsafe { getinfo::is_ours(attr.name) }, libc::EINVAL)?;
        let domain = Domain::new(&attr)?;
        let head = [DOMAIN_TABLE.address(), memory::TABLE.address()];
        // Open MPI 5 closes the fabric while its two components still share the domain, which needs nothing of it.
        Object::open((out, None), FI_CLASS_DOMAIN, context, head, Arc::new(domain))
    })
}

unsafe extern "C" fn try_wait(_: &Object<Fabric>, fids: *const *const Fid, count: c_int) -> c_int {
    checked(|| {
        let count = usize::try_from(count).map_err(|_| libc::EINVAL)?;
        // SAFETY: the list has that many open objects, and a class says which type each is.
        unsafe {
            slice(fids, count).iter().try_for_each(|&fid| match (*fid).fclass {
                FI_CLASS_CQ => Object::<QueueHandle>::body_of(fid).try_wait(),
                FI_CLASS_CNTR => Object::<CounterHandle>::body_of(fid).try_wait(),
                FI_CLASS_EQ => Object::<Events>::body_of(fid).try_wait(),
                _ => Err(libc::EINVAL),
            })
        }
    })
}
