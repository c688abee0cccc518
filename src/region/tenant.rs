//! One peer's use of one region through this worker, and how it is ended without the peer's help.

use std::time::{Duration, Instant};

use selvedge_core::gate::Touch;
use selvedge_transports::{Gatekeeper, PairsInUse};

use super::users::{Identity, Remnant};
use crate::RemoteKey;

/// How long a peer has to answer a revocation. Meanwhile its accesses that were on their way are served.
const GRACE: Duration = Duration::from_millis(100);
/// The gap between looks at something that does not announce its end.
pub(super) const RECHECK: Duration = Duration::from_millis(1);

/// A worker may not have been driven for all the grace. This many polls read a whole ring.
const FEWEST_LOOKS: u32 = 16;

pub(super) struct Tenant {
    pub identity: Identity,
    /// Present on one host, for the same user.
    pub keeper: Option<Gatekeeper>,
    pub maps: bool,
    /// It may have the kernel write the region.
    pub writes_by_kernel: bool,
    pub pairs: PairsInUse,
    /// It is this worker, which always answers.
    pub is_local: bool,
    /// Until when it may answer, once it has been told to go. With no link it cannot.
    pub leaving: Option<Instant>,
    /// How often it has been found with unread frames since then.
    looks: u32,
}

pub(super) enum Verdict {
    Out(Option<Remnant>),
    LookAgain(Instant),
}

impl Tenant {
    pub fn new(identity: Identity, keeper: Option<Gatekeeper>, is_local: bool) -> Self {
        let (maps, writes_by_kernel, pairs, leaving, looks) = Default::default();
        Self { identity, keeper, maps, writes_by_kernel, pairs, is_local, leaving, looks }
    }

    /// Stops its accesses on this host. Says whether its gate counted that.
    pub fn close_gate(&self) -> bool {
        self.keeper.as_ref().inspect(|keeper| keeper.close()).is_some()
    }

    /// With `is_abrupt` only an access on this host that has begun is waited for, and queue pairs are left alone.
    pub fn give_notice(&mut self, now: Instant, is_abrupt: bool) {
        if is_abrupt {
            self.pairs = PairsInUse::default();
        }
        self.leaving = Some(if is_abrupt && self.keeper.is_none() { now } else { now + GRACE });
    }

    /// Whether a tenant that is leaving can be shut out now. `has_frames` says whether its link has any
    /// that are unread.
    pub fn judge(
        &mut self,
        key: RemoteKey,
        now: Instant,
        has_frames: impl FnOnce() -> bool,
    ) -> Verdict {
        let until = self.leaving.unwrap_or(now);
        let is_late = now >= until;
        let Some(keeper) = &self.keeper else {
            if !is_late {
                return Verdict::LookAgain(until);
            }
            return Verdict::Out(
                (!self.pairs.are_gone()).then(|| Remnant::Pairs(std::mem::take(&mut self.pairs))),
            );
        };
        let is_out = match keeper.gate().touch() {
            Touch::Store(store) if store.key == key && is_late => {
                return Verdict::Out(Some(Remnant::Store(keeper.clone(), store)));
            }
            Touch::Store(store) if store.key == key => false,
            Touch::Busy => is_late && (!self.writes_by_kernel || keeper.stops_writes()),
            // Whatever it sent before its gate closed is in the ring by now, and it sends no more.
            Touch::Store(_) | Touch::Nothing => {
                self.looks = self.looks.saturating_add(1);
                is_late && self.looks > FEWEST_LOOKS || !has_frames()
            }
        };
        if is_out { Verdict::Out(None) } else { Verdict::LookAgain(now + RECHECK) }
    }
}
