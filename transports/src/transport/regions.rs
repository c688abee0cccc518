//! Takes a region's owner from a link of any kind to what its transport keeps for the region.

use selvedge_core::Rights;
use selvedge_core::memory::Span;
use selvedge_core::remote::RemoteRegion;

use super::{AnyLink, Kind};
use crate::shm::Gatekeeper;
use crate::verbs::{PairsInUse, RegionPins, VerbsLink};

impl Gatekeeper {
    /// `None` unless the peer is a process of this user's on this host.
    pub fn of(link: &AnyLink) -> Option<Self> {
        if let Kind::Shm(link) = &link.0 { Self::of_shm(link) } else { None }
    }
}

impl RegionPins {
    /// How the link's peer names the region, or why it cannot. `None` if RDMA has no use here.
    /// `is_adapters` is the owner's leave for atomics that race with a processor's.
    ///
    /// # Safety
    /// The bytes must stay valid for what `rights` allow until this is dropped, and both must be
    /// the same in each call.
    pub unsafe fn share(
        &mut self,
        link: &AnyLink,
        region: (Span, Rights),
        is_adapters: bool,
    ) -> Option<Result<RemoteRegion, String>> {
        let Kind::Verbs(link) = &link.0 else { return None };
        // SAFETY: the caller vouches for the bytes.
        unsafe { self.share_on(&link.pair()?.main, region, is_adapters) }
    }

    /// The same for the link's rails. Each word has a rail's name in its low half, and its key in the high.
    ///
    /// # Safety
    /// As for `share`, which must have been called for the link.
    pub unsafe fn share_on_rails(
        &mut self,
        link: &AnyLink,
        region: (Span, Rights),
        is_adapters: bool,
    ) -> Vec<u64> {
        let Kind::Verbs(link) = &link.0 else { return Vec::new() };
        let word = |rail: &VerbsLink| {
            // SAFETY: the caller vouches for the bytes.
            let key = unsafe { self.share_on(rail, region, is_adapters) }?.ok()?.start.key;
            Some(rail.name() | u64::from(key) << 32)
        };
        link.pair().into_iter().flat_map(|bundle| bundle.all().skip(1)).filter_map(word).collect()
    }

    /// Whether the link's peer must not make 64-bit adds and compare-and-swaps, because another
    /// adapter performs them. Call it after `share`.
    pub fn refuses_updates(&self, link: &AnyLink) -> bool {
        let Kind::Verbs(link) = &link.0 else { return false };
        // A link that has lost its pair would leave them to the owner's processor.
        link.has_had_a_pair() && self.refuses_updates_by(link.pair().map(|pair| &pair.main))
    }
}

impl PairsInUse {
    /// Adds those that the link has now.
    pub fn add(&mut self, link: &AnyLink) {
        if let Kind::Verbs(link) = &link.0 {
            self.add_all(link.pair().into_iter().flat_map(|bundle| bundle.all()));
        }
    }

    /// Breaks them, which the link survives.
    pub fn cut(&self, link: &mut AnyLink) {
        if let Some(bundle) = link.dual().and_then(|link| link.pair()).filter(|_| !self.are_gone())
        {
            bundle.fail("the peer did not answer a revocation");
        }
    }
}
