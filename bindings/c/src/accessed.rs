//! What a region's owner learns of its peers' accesses.

use std::ffi::c_int;

use crate::growable::{Place, growable};
use crate::handles::selvedge_peer_t;
use crate::options::SELVEDGE_FLAG_IMMEDIATE;
use crate::region::{
    SELVEDGE_RIGHT_ATOMIC, SELVEDGE_RIGHT_READ, SELVEDGE_RIGHT_WRITE, rights_of,
    selvedge_remote_key_t,
};
use crate::worker::{selvedge_worker_t, with};

/// One or more like accesses of a peer's, which have taken effect on a region here.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct selvedge_accessed_t {
    /// Whose they were.
    peer: selvedge_peer_t,
    /// That of the region, which may have been revoked since.
    key: selvedge_remote_key_t,
    /// What they did, as SELVEDGE_RIGHT_* joined with `|`.
    effects: u32,
    /// SELVEDGE_FLAG_IMMEDIATE if it is one access with immediate data, and otherwise 0.
    flags: u32,
    /// How many they were. A list counts as one.
    count: u64,
    /// The sum of their lengths in the region.
    len: u64,
    /// The immediate data, or 0.
    immediate: u64,
}

growable!(selvedge_accessed_t: 6);

/// Has the peers that attach through this worker from now on report their accesses: with
/// SELVEDGE_RIGHT_READ those that read, with SELVEDGE_RIGHT_WRITE those that write, and with
/// SELVEDGE_RIGHT_ATOMIC the atomics that no adapter performs. It adds to earlier calls.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_report_accesses(
    worker: Option<&selvedge_worker_t>,
    effects: u32,
) -> c_int {
    with(worker, |state| {
        rights_of(effects, "effects").map(|effects| state.worker.report_accesses(effects))
    })
}

/// Takes the oldest report. Returns 1, or 0 if there is none. An access with immediate data is
/// always reported. While 65,536 are unread, nothing more is read from a peer that sends another.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_next_accessed(
    worker: Option<&selvedge_worker_t>,
    accessed: *mut selvedge_accessed_t,
    accessed_size: usize,
) -> c_int {
    with(worker, |state| {
        // SAFETY: the header's conventions.
        let place = unsafe { Place::new(accessed, accessed_size, "accessed") }?;
        let bit = |is_set: bool, bit: u32| if is_set { bit } else { 0 };
        let accessed = state.worker.next_accessed().map(|report| selvedge_accessed_t {
            peer: report.peer.to_bits(),
            key: report.key.to_bits(),
            effects: bit(report.reads, SELVEDGE_RIGHT_READ)
                | bit(report.writes, SELVEDGE_RIGHT_WRITE)
                | bit(report.is_atomic, SELVEDGE_RIGHT_ATOMIC),
            flags: bit(report.immediate.is_some(), SELVEDGE_FLAG_IMMEDIATE),
            count: report.count,
            len: report.len,
            immediate: report.immediate.unwrap_or(0),
        });
        Ok(place.fill_if(accessed))
    })
}
