//! Looking at a message before receiving it, and setting it aside.

use std::collections::HashMap;
use std::ffi::c_int;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use selvedge::{Claim, Selector};

use crate::arguments::required;
use crate::error::{Failed, Result};
use crate::growable::Place;
use crate::options::{Lists, Wanted, selvedge_receive_options_t};
use crate::peers::selvedge_peer_t;
use crate::status::{conclude, selvedge_status_t};
use crate::worker::{selvedge_worker_t, with};

/// Names a message that was set aside, for the options of one receive. It is never 0.
/// To discard the message, receive it into no room.
pub type selvedge_claim_t = u64;

/// A worker's claims that no receive has used yet. Its handlers share it.
#[derive(Clone, Default)]
pub(crate) struct Claims(Arc<Mutex<HashMap<selvedge_claim_t, Claim>>>);

impl Claims {
    pub fn add(&self, claim: Claim) -> selvedge_claim_t {
        // One count for the process, so that another worker's claim is never taken for this one's.
        static NEXT: AtomicU64 = AtomicU64::new(1);
        let name = NEXT.fetch_add(1, Ordering::Relaxed);
        self.0.lock().unwrap_or_else(PoisonError::into_inner).insert(name, claim);
        name
    }

    #[inline(never)]
    pub fn take(&self, name: selvedge_claim_t) -> Result<Claim> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).remove(&name).ok_or_else(|| {
            Failed::invalid("the claim is used up, or another worker's; give each to one receive")
        })
    }
}

/// What a probe looks for, and where it describes what it finds.
///
/// # Safety
/// As for [`Wanted::new`] and [`Place::optional`].
#[inline(always)]
unsafe fn decode(
    peer: selvedge_peer_t,
    tag: u64,
    options: *const selvedge_receive_options_t,
    status: *mut selvedge_status_t,
    status_size: usize,
) -> Result<(Selector, Option<Place<selvedge_status_t>>)> {
    // SAFETY: `status` is null, or aligned and writable for `status_size` while the place lives.
    let place = unsafe { Place::optional(status, status_size) }?;
    // SAFETY: the caller keeps `options` null, or readable for the size that it states.
    let wanted = unsafe { Wanted::new(peer, tag, options, Lists::Refused) }?;
    Ok((wanted.for_probe()?, place))
}

/// Makes progress once, and describes in the optional `status` the message that a receive would
/// get now. Returns 1, or 0 if there is none. It fails if none can come from the named peer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_probe(
    worker: Option<&selvedge_worker_t>,
    peer: selvedge_peer_t,
    tag: u64,
    options: *const selvedge_receive_options_t,
    status: *mut selvedge_status_t,
    status_size: usize,
) -> c_int {
    with(worker, |state| {
        // SAFETY: the header's conventions.
        let (selector, place) = unsafe { decode(peer, tag, options, status, status_size) }?;
        let Some(found) = state.worker.probe(selector)? else { return Ok(false) };
        conclude(Ok(found), place).map(|()| true)
    })
}

/// Drives the worker until selvedge_probe would find a message, or the options' time runs out.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_probe_blocking(
    worker: Option<&selvedge_worker_t>,
    peer: selvedge_peer_t,
    tag: u64,
    options: *const selvedge_receive_options_t,
    status: *mut selvedge_status_t,
    status_size: usize,
) -> c_int {
    with(worker, |state| {
        // SAFETY: the header's conventions.
        let (selector, place) = unsafe { decode(peer, tag, options, status, status_size) }?;
        conclude(state.worker.probe_blocking(selector), place)
    })
}

/// Like selvedge_probe, and sets the message aside: only a receive with `claim` can take it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_claim(
    worker: Option<&selvedge_worker_t>,
    peer: selvedge_peer_t,
    tag: u64,
    options: *const selvedge_receive_options_t,
    claim: Option<&mut selvedge_claim_t>,
    status: *mut selvedge_status_t,
    status_size: usize,
) -> c_int {
    with(worker, |state| {
        let claim = required(claim, "claim")?;
        // SAFETY: the header's conventions.
        let (selector, place) = unsafe { decode(peer, tag, options, status, status_size) }?;
        let Some(found) = state.worker.claim(selector)? else { return Ok(false) };
        *claim = state.claims.add(found);
        conclude(Ok(found.status()), place).map(|()| true)
    })
}
