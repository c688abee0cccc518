//! The fabric, which only opens other objects.

use std::ffi::{c_int, c_void};

use crate::abi::*;
use crate::boundary::{checked, ensure, slice};
use crate::counter::CounterHandle;
use crate::events::Events;
use crate::object::{Body, Object, Out, table, unsupported};
use crate::queue::QueueHandle;
use crate::{domain, events, getinfo};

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
    TABLE = [domain::open, unsupported, events::open, unsupported, try_wait]
);

pub unsafe extern "C" fn open(attr: &FabricAttr, out: Out<Fabric>, context: Context) -> c_int {
    checked(|| {
        // SAFETY: the contract of `fi_fabric`.
        ensure(unsafe { getinfo::is_ours(attr.name) }, libc::ENODATA)?;
        let head = Head { table: TABLE.address(), api_version: 0 };
        Object::open((out, None), FI_CLASS_FABRIC, context, head, Fabric)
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
