//! Puts and gets over a verbs link, and the registrations that let peers make theirs.

use std::sync::Arc;

use selvedge_core::Rights;
use selvedge_core::memory::Span;
use selvedge_core::remote::{Piece, Pinned, Rdma, RemotePlace, Tickets, Way};

use super::link::VerbsLink;
use super::pinning::{Pin, explain};
use super::sys::Access;
use crate::AnyLink;
use crate::any_link::Kind;
use crate::fork::Birth;

/// One region's registrations: one for each adapter that a peer has attached through. Once it is
/// dropped, no adapter touches the region.
pub struct RegionPins {
    pins: Vec<Pin>,
    birth: Birth,
}

impl Default for RegionPins {
    fn default() -> Self {
        Self { pins: Vec::new(), birth: Birth::now() }
    }
}

impl RegionPins {
    /// How the link's peer names the region, or why it cannot. `None` if RDMA has no use here.
    ///
    /// # Safety
    /// The bytes must stay valid for what `rights` allow until this is dropped, and both must be
    /// the same in each call.
    pub unsafe fn share(
        &mut self,
        link: &AnyLink,
        bytes: Span,
        rights: Rights,
    ) -> Option<Result<RemotePlace, String>> {
        let Kind::Verbs(VerbsLink { station, .. }) = &link.0 else { return None };
        let [read, write] = [Rights::READ, Rights::WRITE].map(|right| rights.contains(right));
        if !(read || write) {
            return None;
        }
        if let Some(pin) = self.pins.iter().find(|pin| pin.is_on(&station.adapter.device)) {
            return Some(Ok(pin.place_of(bytes)));
        }
        if bytes.is_empty() {
            return Some(Err("it is empty".into()));
        }
        let pin = station.register(bytes, Access::Region { read, write }).map_err(explain);
        Some(pin.map(|pin| {
            let place = pin.place_of(bytes);
            self.pins.push(pin);
            place
        }))
    }
}

impl Drop for RegionPins {
    fn drop(&mut self) {
        if self.birth.is_inherited() {
            std::mem::forget(std::mem::take(&mut self.pins));
        }
    }
}

// SAFETY: a ticket ends only when a completion at least as late has been polled, or the pair is
// destroyed. A put with no key is copied by the post, or into a send buffer before it.
unsafe impl Rdma for VerbsLink {
    fn pin(&mut self, way: Way, local: Span) -> Option<Pinned> {
        let access = if way == Way::Put { Access::Outgoing } else { Access::Local };
        let is_long = local.len() > self.hub().plan().longest_copy();
        let pin: Arc<Pin> = is_long.then(|| self.station.pin(local, access))??;
        Some(Pinned { key: pin.key(), keeper: pin })
    }

    fn room(&mut self, way: Way, wanted: usize, is_pinned: bool) -> usize {
        self.hub().room(self.index, way, wanted, is_pinned)
    }

    unsafe fn start(&mut self, piece: Piece) -> u64 {
        // SAFETY: the caller's promise.
        unsafe { self.hub().start_piece(self.index, piece) }
    }

    fn tickets(&mut self) -> Tickets {
        self.hub().tickets(self.index)
    }

    fn hasten(&mut self) {
        self.hub().settle(self.index);
    }
}
