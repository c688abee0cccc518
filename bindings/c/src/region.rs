//! This side's regions: making them, watching them, and shutting peers out.

use std::ffi::{c_int, c_void};

use selvedge::{Peer, Region, RegionOptions, RemoteKey, Rights, Symmetric};

use crate::arguments::{array, hand_over, required};
use crate::boundary::{answer, free};
use crate::context::selvedge_context_t;
use crate::error::{Failed, Result};
use crate::growable::{Place, growable, read};
use crate::handles::{selvedge_peer_t, selvedge_request_t};
use crate::options::{Lists, check_reserved};
use crate::worker::{selvedge_worker_t, start, with};

/// Names a region to its owner's workers, and is all that a peer needs in order to use it.
/// It is a secret. Send it as any other number.
pub type selvedge_remote_key_t = u64;

/// A right: peers may get.
pub const SELVEDGE_RIGHT_READ: u32 = 1;
/// A right: peers may put, with or without a signal.
pub const SELVEDGE_RIGHT_WRITE: u32 = 2;
/// A right: peers may use atomics, fetching or not.
pub const SELVEDGE_RIGHT_ATOMIC: u32 = 4;
/// These three rights. One that a later release adds will not be among them.
pub const SELVEDGE_RIGHT_ALL: u32 = 7;
/// A region's flag: the RDMA adapter performs the 64-bit adds and compare-and-swaps of peers on
/// verbs. Those are then atomic only with each other, so nothing else may update the same words
/// meanwhile.
pub const SELVEDGE_FLAG_ADAPTER_ATOMICS: u32 = 16;

/// Memory that peers may use through its key, by way of any of the context's workers.
///
/// A peer with the right may change it at any moment. The CPU's atomic operations on an aligned
/// word of it are atomic with those of peers, unless it has SELVEDGE_FLAG_ADAPTER_ATOMICS.
pub struct selvedge_region_t(pub(crate) Owner);

pub(crate) enum Owner {
    Alone(Region),
    Team(Symmetric),
}

/// How a region is made.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct selvedge_region_options_t {
    /// The size of this struct.
    size: usize,
    /// Unless it is 0, the region has this key and not a random one. Any peer that can guess it can
    /// use the region. In a symmetric allocation, rank `r` gets this number plus `r`.
    key: selvedge_remote_key_t,
    /// SELVEDGE_FLAG_ADAPTER_ATOMICS, or 0.
    flags: u32,
    /// It must be 0.
    reserved: u32,
}

/// Where a region is, and what peers know it by.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct selvedge_region_info_t {
    /// Its first byte. An allocated region is not mapped in a forked child.
    data: *mut c_void,
    /// Its length in bytes.
    len: usize,
    /// Its key.
    key: selvedge_remote_key_t,
}

growable!(selvedge_region_options_t: 3, selvedge_region_info_t: 3);

fn region_of(region: Option<&selvedge_region_t>) -> Result<&Region> {
    Ok(match &required(region, "region")?.0 {
        Owner::Alone(region) => region,
        Owner::Team(symmetric) => symmetric.region(),
    })
}

/// `name` is the argument's.
pub(crate) fn rights_of(bits: u32, name: &str) -> Result<Rights> {
    let each = [
        (SELVEDGE_RIGHT_READ, Rights::READ),
        (SELVEDGE_RIGHT_WRITE, Rights::WRITE),
        (SELVEDGE_RIGHT_ATOMIC, Rights::ATOMIC),
    ];
    let given = each.into_iter().filter_map(|(bit, right)| (bits & bit != 0).then_some(right));
    let joined = given.reduce(|all, right| all | right).filter(|_| bits <= SELVEDGE_RIGHT_ALL);
    joined.ok_or_else(|| {
        Failed::invalid(format_args!("`{name}` is {bits:#x}; give one or more SELVEDGE_RIGHT_*"))
    })
}

/// # Safety
/// As for [`read`].
pub(crate) unsafe fn region_options(
    rights: u32,
    options: *const selvedge_region_options_t,
) -> Result<RegionOptions> {
    let mut made = RegionOptions::from(rights_of(rights, "rights")?);
    // SAFETY: the caller keeps `options` null, or readable for the size that it states.
    let options = unsafe { read(options) }?;
    Lists::Refused.check(options.flags, SELVEDGE_FLAG_ADAPTER_ATOMICS)?;
    check_reserved(options.reserved)?;
    if options.flags & SELVEDGE_FLAG_ADAPTER_ATOMICS != 0 {
        made = made.adapter_atomics();
    }
    if options.key != 0 {
        made = made.key(RemoteKey::from_bits(options.key));
    }
    Ok(made)
}

/// Makes a region of `len` zeroed bytes, aligned to a page. Peers of the same user on this host map
/// it, and then need nothing more of this process. It takes a descriptor.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_region_allocate(
    context: Option<&selvedge_context_t>,
    len: usize,
    rights: u32,
    options: *const selvedge_region_options_t,
    region: Option<&mut *mut selvedge_region_t>,
) -> c_int {
    answer(|| {
        hand_over(region, "region", || {
            // SAFETY: the header's conventions.
            let options = unsafe { region_options(rights, options) }?;
            let made = required(context, "context")?.context.allocate_region(len, options)?;
            Ok(selvedge_region_t(Owner::Alone(made)))
        })
    })
}

/// Makes a region of the program's own memory. Puts and gets on this host need no progress from this side,
/// wherever the kernel lets one process copy to another. Until it is revoked, the memory also counts as
/// registered by selvedge_registration_new.
///
/// The memory must stay valid until a selvedge_revoke has succeeded and every watch has ended.
/// It need be writable only if peers may write it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_region_register(
    context: Option<&selvedge_context_t>,
    data: *mut c_void,
    len: usize,
    rights: u32,
    options: *const selvedge_region_options_t,
    region: Option<&mut *mut selvedge_region_t>,
) -> c_int {
    answer(|| {
        hand_over(region, "region", || {
            let context = &required(context, "context")?.context;
            let start = array(data.cast::<u8>(), len, "data")?.cast();
            // SAFETY: the header's conventions, and this function's comment.
            let made = unsafe {
                context.register_region_raw(start, len, region_options(rights, options)?)
            };
            Ok(selvedge_region_t(Owner::Alone(made?)))
        })
    })
}

/// Gives a region's address, length and key.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_region_info(
    region: Option<&selvedge_region_t>,
    info: *mut selvedge_region_info_t,
    info_size: usize,
) -> c_int {
    answer(|| {
        let region = region_of(region)?;
        let (data, len, key) = (region.as_ptr().cast(), region.len(), region.key().to_bits());
        // SAFETY: the header's conventions.
        let place = unsafe { Place::new(info, info_size, "info") }?;
        place.fill(selvedge_region_info_t { data, len, key });
        Ok(())
    })
}

/// Frees the handle, and starts the region's revocation without waiting for it. Allocated memory
/// must not be used again. Peers may still be using registered memory: see selvedge_revoke.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_region_free(region: Option<Box<selvedge_region_t>>) -> c_int {
    free(region)
}

/// Completes when the aligned uint64_t at `offset` in a region of this side's is `at_least` that.
/// A worker that polls sees any change. One that sleeps is woken by a put's signal to it.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_watch(
    worker: Option<&selvedge_worker_t>,
    region: Option<&selvedge_region_t>,
    offset: u64,
    at_least: u64,
    token: u64,
    request: Option<&mut selvedge_request_t>,
) -> c_int {
    start(worker, request, |state| {
        Ok(state.worker.watch(region_of(region)?, offset, at_least, token))
    })
}

/// Shuts peers out of a region. Once it succeeds, none can touch the memory, and the key gives
/// SELVEDGE_ERROR_DENIED. The memory is still there for this side.
///
/// It needs the progress of the workers here that peers attached through, and nothing of the peers. One that
/// does not answer is shut out after 0.1 s at most. Cancelled, the revocation goes on.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_revoke(
    worker: Option<&selvedge_worker_t>,
    region: Option<&selvedge_region_t>,
    token: u64,
    request: Option<&mut selvedge_request_t>,
) -> c_int {
    start(worker, request, |state| Ok(state.worker.revoke(region_of(region)?, token)))
}

/// The same for one peer. The others go on using the region. That peer's worker stays shut out until
/// selvedge_readmit, through every worker of this context, and also if it connects again.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_revoke_peer(
    worker: Option<&selvedge_worker_t>,
    region: Option<&selvedge_region_t>,
    peer: selvedge_peer_t,
    token: u64,
    request: Option<&mut selvedge_request_t>,
) -> c_int {
    start(worker, request, |state| {
        Ok(state.worker.revoke_peer(region_of(region)?, Peer::from_bits(peer), token))
    })
}

/// Lets a peer use a region again, once selvedge_revoke_peer has completed.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_readmit(
    worker: Option<&selvedge_worker_t>,
    region: Option<&selvedge_region_t>,
    peer: selvedge_peer_t,
) -> c_int {
    with(worker, |state| Ok(state.worker.readmit(region_of(region)?, Peer::from_bits(peer))?))
}
