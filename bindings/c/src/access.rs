//! Puts and gets, and the ways to order and complete them.

use std::ffi::{c_int, c_void};
use std::ptr::null;

use selvedge::{Access, Notify, Peer, RemoteKey, Worker};

use crate::arguments::{bytes, bytes_mut, lent};
use crate::boundary::specialized;
use crate::error::{Failed, Result};
use crate::growable::{Place, growable, read};
use crate::handles::{SELVEDGE_ANY_PEER, selvedge_peer_t, selvedge_request_t};
use crate::options::{
    Lists, SELVEDGE_FLAG_ACKNOWLEDGED, SELVEDGE_FLAG_IMMEDIATE, SELVEDGE_FLAG_MORE, check_reserved,
    deadline_if_set, immediate_if_set,
};
use crate::region::selvedge_remote_key_t;
use crate::status::{conclude_access, selvedge_status_t};
use crate::tally::{selvedge_tally_t, tally_of};
use crate::worker::{selvedge_worker_t, start, with};

/// How a put, a get or an atomic is done.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct selvedge_access_options_t {
    /// The size of this struct.
    size: usize,
    /// Any of SELVEDGE_FLAG_MORE, SELVEDGE_FLAG_IMMEDIATE, SELVEDGE_FLAG_ACKNOWLEDGED and, for
    /// selvedge_put, SELVEDGE_FLAG_LIST.
    flags: u32,
    /// It must be 0.
    reserved: u32,
    /// Unless it is 0, the access gives up after this long, with SELVEDGE_ERROR_TIMED_OUT.
    timeout_ns: i64,
    /// Unless it is 0, this tally counts the access, which then has no completion and ignores its
    /// token. Only selvedge_put, selvedge_get, their lists, selvedge_atomic and
    /// selvedge_array_atomic take one, and they fail if the
    /// worker has no such tally. The request then serves only to cancel the access or to limit its
    /// time: selvedge_wait_for gives SELVEDGE_ERROR_INVALID_INPUT for it.
    tally: selvedge_tally_t,
    /// Where a put's signal goes: an aligned uint64_t in the same region.
    signal_offset: u64,
    /// Unless it is 0, a put then adds this to that word, atomically, and wakes the peer if it
    /// watches the word. Whoever sees the sum sees the put's bytes. Other accesses ignore it.
    signal_add: u64,
    /// If it is not 0, or with SELVEDGE_FLAG_IMMEDIATE, the peer gets this from
    /// selvedge_next_accessed once the access has taken effect.
    immediate: u64,
}

growable!(selvedge_access_options_t: 6);

/// A place in a peer's region, with its checked options.
pub(crate) struct Target {
    pub access: Access,
    tally: selvedge_tally_t,
    is_list: bool,
}

impl Target {
    /// # Safety
    /// As for [`read`].
    #[inline(always)]
    pub unsafe fn new(
        (peer, key, offset): (selvedge_peer_t, selvedge_remote_key_t, u64),
        options: *const selvedge_access_options_t,
        lists: Lists,
    ) -> Result<Self> {
        let mut access = Access::new(Peer::from_bits(peer), RemoteKey::from_bits(key), offset);
        if options.is_null() {
            return Ok(Self { access, tally: 0, is_list: false });
        }
        // SAFETY: the caller keeps `options` null, or readable for the size that it states.
        let options = unsafe { read(options) }?;
        let is_list = lists.check(
            options.flags,
            SELVEDGE_FLAG_MORE | SELVEDGE_FLAG_IMMEDIATE | SELVEDGE_FLAG_ACKNOWLEDGED,
        )?;
        check_reserved(options.reserved)?;
        if options.signal_add != 0 {
            access = access.signal(options.signal_offset, options.signal_add);
        }
        if options.flags & SELVEDGE_FLAG_MORE != 0 {
            access = access.more();
        }
        if let Some(data) = immediate_if_set(options.flags, options.immediate) {
            access = access.immediate(data);
        }
        if options.flags & SELVEDGE_FLAG_ACKNOWLEDGED != 0 {
            access = access.acknowledged();
        }
        if let Some(when) = deadline_if_set(options.timeout_ns) {
            access = access.deadline(when);
        }
        Ok(Self { access, tally: options.tally, is_list })
    }

    /// For a function that takes neither a list nor a tally.
    ///
    /// # Safety
    /// As for [`read`].
    #[inline(always)]
    pub unsafe fn plain(
        place: (selvedge_peer_t, selvedge_remote_key_t, u64),
        options: *const selvedge_access_options_t,
    ) -> Result<Access> {
        // SAFETY: the caller keeps `options` null, or readable for the size that it states.
        match unsafe { Self::new(place, options, Lists::Refused) }? {
            Self { access, tally: 0, .. } => Ok(access),
            _ => Err(Failed::invalid(
                "this function takes no tally; use selvedge_put, selvedge_get or selvedge_atomic",
            )),
        }
    }

    #[inline(always)]
    pub fn notify(&self, worker: &Worker, token: u64) -> Result<Notify> {
        match self.tally {
            0 => Ok(token.into()),
            tally if worker.has_tally(tally_of(tally)) => Ok(tally_of(tally).into()),
            _ => {
                Err(Failed::invalid("that tally was freed, or is another worker's; make a new one"))
            }
        }
    }
}

/// Learns a region's length, which is the completion's `len`, and maps the region if it can.
/// First use does the same. Either needs the progress of the peer's worker, once.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_attach(
    worker: Option<&selvedge_worker_t>,
    peer: selvedge_peer_t,
    key: selvedge_remote_key_t,
    token: u64,
    request: Option<&mut selvedge_request_t>,
) -> c_int {
    start(worker, request, |state| {
        Ok(state.worker.attach(Peer::from_bits(peer), RemoteKey::from_bits(key), token))
    })
}

/// Writes up to SELVEDGE_MAX_TRY_SEND bytes at `offset` in a peer's region, with no completion.
///
/// It gives SELVEDGE_ERROR_WOULD_BLOCK while the region is being attached, earlier accesses are
/// queued or the link is full; selvedge_wait returns when that may have changed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_try_put(
    worker: Option<&selvedge_worker_t>,
    peer: selvedge_peer_t,
    key: selvedge_remote_key_t,
    offset: u64,
    data: *const c_void,
    len: usize,
    options: *const selvedge_access_options_t,
) -> c_int {
    specialized!(
        options == null(),
        with(worker, |state| {
            // SAFETY: the header's conventions.
            let (data, access) =
                unsafe { (bytes(data, len)?, Target::plain((peer, key, offset), options)?) };
            Ok(state.worker.try_put(access, data)?)
        })
    )
}

/// Starts a write of any length.
///
/// Its end is local: `data` is free, and the bytes may still be on their way, or wait in a batch
/// until the next progress. selvedge_flush_memory tells when they have arrived. A bad key, range,
/// alignment or right gives SELVEDGE_ERROR_DENIED, and harms nothing else.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_put(
    worker: Option<&selvedge_worker_t>,
    peer: selvedge_peer_t,
    key: selvedge_remote_key_t,
    offset: u64,
    data: *const c_void,
    len: usize,
    options: *const selvedge_access_options_t,
    token: u64,
    request: Option<&mut selvedge_request_t>,
) -> c_int {
    start(worker, request, |state| {
        // SAFETY: the header's conventions.
        let target = unsafe { Target::new((peer, key, offset), options, Lists::Taken) }?;
        // SAFETY: the header's conventions.
        let buffer = unsafe { lent(data, len, target.is_list) }?;
        let notify = target.notify(&state.worker, token)?;
        Ok(state.worker.put(target.access, buffer, notify))
    })
}

/// Starts a read of `len` bytes at `offset` in a peer's region. It ends when they are in `data`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_get(
    worker: Option<&selvedge_worker_t>,
    peer: selvedge_peer_t,
    key: selvedge_remote_key_t,
    offset: u64,
    data: *mut c_void,
    len: usize,
    options: *const selvedge_access_options_t,
    token: u64,
    request: Option<&mut selvedge_request_t>,
) -> c_int {
    start(worker, request, |state| {
        // SAFETY: the header's conventions.
        let target = unsafe { Target::new((peer, key, offset), options, Lists::Refused) }?;
        // SAFETY: the header's conventions.
        let buffer = unsafe { lent(data, len, false) }?;
        let notify = target.notify(&state.worker, token)?;
        Ok(state.worker.get(target.access, buffer, notify))
    })
}

/// Writes, and drives the worker until selvedge_put would complete. Other completions wait.
/// It fills the optional `status` whatever the result.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_put_blocking(
    worker: Option<&selvedge_worker_t>,
    peer: selvedge_peer_t,
    key: selvedge_remote_key_t,
    offset: u64,
    data: *const c_void,
    len: usize,
    options: *const selvedge_access_options_t,
    status: *mut selvedge_status_t,
    status_size: usize,
) -> c_int {
    specialized!(
        options == null(),
        with(worker, |state| {
            // SAFETY: the header's conventions.
            let (data, access) =
                unsafe { (bytes(data, len)?, Target::plain((peer, key, offset), options)?) };
            // SAFETY: the header's conventions.
            let place = unsafe { Place::optional(status, status_size) }?;
            conclude_access(
                state.worker.put_blocking(access, data).map(|()| None),
                (peer, len),
                place,
            )
        })
    )
}

/// Reads, and drives the worker until the bytes are in `data`. Other completions wait.
/// It fills the optional `status` whatever the result.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_get_blocking(
    worker: Option<&selvedge_worker_t>,
    peer: selvedge_peer_t,
    key: selvedge_remote_key_t,
    offset: u64,
    data: *mut c_void,
    len: usize,
    options: *const selvedge_access_options_t,
    status: *mut selvedge_status_t,
    status_size: usize,
) -> c_int {
    specialized!(
        options == null(),
        with(worker, |state| {
            // SAFETY: the header's conventions.
            let (buffer, access) =
                unsafe { (bytes_mut(data, len)?, Target::plain((peer, key, offset), options)?) };
            // SAFETY: the header's conventions.
            let place = unsafe { Place::optional(status, status_size) }?;
            conclude_access(
                state.worker.get_blocking(access, buffer).map(|()| None),
                (peer, len),
                place,
            )
        })
    )
}

/// `None` for all of them.
fn one_peer(peer: selvedge_peer_t) -> Option<Peer> {
    (peer != SELVEDGE_ANY_PEER).then(|| Peer::from_bits(peer))
}

/// Has the puts and atomics so far take effect at a peer before any later access to it does.
/// SELVEDGE_ANY_PEER does that for each peer. It does not wait.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_fence(
    worker: Option<&selvedge_worker_t>,
    peer: selvedge_peer_t,
) -> c_int {
    with(worker, |state| {
        state.worker.fence(one_peer(peer));
        Ok(())
    })
}

/// Completes once this worker's accesses so far have taken effect, at one peer or with
/// SELVEDGE_ANY_PEER at all. It does not wait for messages, and for mapped regions it needs nothing
/// of the peer. A flush of all fails as soon as one peer has, and reports each such failure once.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_flush_memory(
    worker: Option<&selvedge_worker_t>,
    peer: selvedge_peer_t,
    token: u64,
    request: Option<&mut selvedge_request_t>,
) -> c_int {
    start(worker, request, |state| Ok(state.worker.flush_memory(one_peer(peer), token)))
}

/// Completes once the puts and atomics to one region that have ended locally so far have taken
/// effect. It holds up nothing that comes after it, and another region's revocation does not fail it.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_flush_region(
    worker: Option<&selvedge_worker_t>,
    peer: selvedge_peer_t,
    key: selvedge_remote_key_t,
    token: u64,
    request: Option<&mut selvedge_request_t>,
) -> c_int {
    start(worker, request, |state| {
        Ok(state.worker.flush_region(Peer::from_bits(peer), RemoteKey::from_bits(key), token))
    })
}
