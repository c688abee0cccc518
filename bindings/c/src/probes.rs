//! Looking at a message before receiving it, and setting it aside.

use std::ffi::c_int;

use selvedge::Selector;

use crate::arguments::required;
use crate::error::Result;
use crate::growable::Place;
use crate::handles::{selvedge_claim_t, selvedge_peer_t};
use crate::options::{Lists, Wanted, selvedge_receive_options_t};
use crate::status::{conclude, selvedge_status_t};
use crate::worker::{selvedge_worker_t, with};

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
