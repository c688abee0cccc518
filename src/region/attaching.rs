//! What this side makes of a peer's description of one of its regions.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use selvedge_core::frame::{Header, flag};
use selvedge_core::remote::{RemotePlace, RemoteRegion};
use selvedge_core::{Extent, Mapped, Route};
use selvedge_transports::region_memory::RegionMemory;
use selvedge_transports::{explain, note};

use super::Memory;
use crate::Peer;
use crate::buffer::Protocol;

pub(super) fn note_unmapped(protocol: &Protocol, peer: Peer, cause: std::io::Error) {
    let name = protocol.name(peer);
    note!(Warn, "a region is not mapped with {name}, which is slower: {}", explain(cause));
}

/// Takes an Attached frame and its body. `own` is the region that has its key here, if this worker holds one.
pub(super) fn on_attached(
    protocol: &mut Protocol,
    peer: Peer,
    (header, word): (Header, Option<u64>),
    own: Option<&Arc<Memory>>,
) {
    /// This worker looks at its own watches before it sleeps.
    static NO_WATCHES: AtomicU32 = AtomicU32::new(0);

    let extent = Extent::from_header(header);
    let route = match (protocol.link_mut(peer), word, own) {
        (Some(link), _, Some(memory)) if link.is_local() => {
            // SAFETY: the keeper is the region's memory, which is held until this side detaches.
            Route::Mapped(unsafe {
                Mapped::new(memory.bytes, &NO_WATCHES, Box::new(memory.clone()))
            })
        }
        (Some(link), Some(file), _) if header.has(flag::MAPPED) => {
            match RegionMemory::adopt(link, file, extent.size()) {
                // SAFETY: both lie in the keeper's mapping.
                Ok(memory) => Route::Mapped(unsafe {
                    Mapped::new(memory.bytes(), memory.watches(), Box::new(memory))
                }),
                Err(cause) => {
                    note_unmapped(protocol, peer, cause);
                    Route::Frames
                }
            }
        }
        (_, Some(address), _) if header.has(flag::REMOTE) => {
            let start = RemotePlace::new(address, header.a as u32);
            Route::Adapter(RemoteRegion { start, has_atomics: header.has(flag::CALL) })
        }
        (_, Some(address), _) if header.has(flag::PRIVATE) => {
            Route::Process { address, takes_writes: header.has(flag::CALL) }
        }
        _ => Route::Frames,
    };
    protocol.attached(peer, (!header.has(flag::DECLINED)).then_some((extent, route)));
}
