//! The values by which C names peers, requests, addresses and claims.

use std::collections::HashMap;
use std::ffi::{c_char, c_void};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use selvedge::{Address, Claim};

use crate::error::{Failed, Result};
use crate::growable::growable;

/// A worker's handle for one remote worker, whichever of the two dialled. It needs no freeing, and
/// means nothing to another worker. Once the peer has ended, it gives errors for good.
pub type selvedge_peer_t = u64;

/// Names an operation until its completion has been taken. It needs no freeing.
pub type selvedge_request_t = u64;

/// No real peer. In a receive or a probe it stands for any, and in a status for none.
pub const SELVEDGE_ANY_PEER: selvedge_peer_t = u64::MAX;
/// No real request.
pub const SELVEDGE_NO_REQUEST: selvedge_request_t = u64::MAX;
/// The length of an address's `short_bytes`.
pub const SELVEDGE_SHORT_ADDRESS_LEN: usize = 64;
const _: () = assert!(SELVEDGE_SHORT_ADDRESS_LEN == Address::SHORT_LEN);

/// What a peer needs in order to reach a worker, in three forms, which last as long as the worker.
/// Treat it as a password: whoever has it can connect to every worker of the same context.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct selvedge_address_t {
    /// The whole address.
    pub(crate) bytes: *const c_void,
    /// Its length, which varies.
    pub(crate) len: usize,
    /// The address in SELVEDGE_SHORT_ADDRESS_LEN bytes, with the best IP addresses that fit.
    pub(crate) short_bytes: *const c_void,
    /// The whole address as one word of text.
    pub(crate) text: *const c_char,
}

growable!(selvedge_address_t: 4);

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
