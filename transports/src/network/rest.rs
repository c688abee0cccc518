//! Parks quiet links, gives back their memory, and puts the worker to sleep.
//!
//! After a flood of unexpected messages or requests, a quiet worker also calls `malloc_trim`. Off
//! the main thread, glibc may still keep some of that memory.

use std::time::{Duration, Instant};

use selvedge_core::Peer;
use selvedge_core::memory::Memory;

use super::Network;
use crate::driver::{Driver, Polled, Trimmed};

/// A few quiet links cost next to nothing to poll, and answer sooner for it.
const FEW: usize = 4;
/// When there are more, a link is parked after this much quiet.
const PARK_AFTER: Duration = Duration::from_millis(5);
/// A link gives back its memory after this much quiet, and is looked at this often.
const TRIM_AFTER: Duration = Duration::from_millis(400);
const SWEEP_EVERY: Duration = Duration::from_millis(200);

/// Unmatched messages and requests that took this much are worth asking the allocator to give back.
const FLOOD: usize = 1 << 20;

/// glibc keeps freed blocks resident, so one flood would cost the process its size for good.
fn return_free_pages() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it only releases memory that is free.
    unsafe {
        libc::malloc_trim(0);
    }
}

impl<M: Memory> Network<M> {
    /// How long nothing has moved on a peer's link, as far as these looks can tell.
    fn quiet_for(&mut self, peer: Peer, now: Instant) -> Duration {
        let traffic = self.protocol.traffic(peer);
        let Some(entry) = self.roster.get_mut(peer) else { return Duration::MAX };
        if std::mem::replace(&mut entry.traffic, traffic) != traffic {
            entry.stirred_at = now;
            if !std::mem::replace(&mut entry.warm, true) {
                self.warm.push(peer);
                self.sweep_at.get_or_insert(now + SWEEP_EVERY);
            }
        }
        now.saturating_duration_since(entry.stirred_at)
    }

    /// Says whether any of them turned out to have work.
    pub(super) fn park_quiet_links(&mut self, now: Instant) -> bool {
        let crowded = self.protocol.active_peers().count() > FEW;
        !self.park(if crowded { PARK_AFTER } else { TRIM_AFTER }, now)
    }

    /// Stops polling the links that have been quiet for `quiet`. False if any turned out busy.
    fn park(&mut self, quiet: Duration, now: Instant) -> bool {
        let mut peers = std::mem::take(&mut self.scratch);
        peers.clear();
        peers.extend(self.protocol.active_peers());
        peers.retain(|&peer| self.quiet_for(peer, now) >= quiet);
        for &peer in &peers {
            self.link(peer).into_iter().for_each(|(drivers, link)| drivers.watch(link));
        }
        self.connector.drivers.publish_watches();
        let busy = peers.iter().rev().filter(|&&peer| !self.park_one(peer)).count();
        self.scratch = peers;
        busy == 0
    }

    fn park_one(&mut self, peer: Peer) -> bool {
        let is_idle = self.protocol.try_park(peer);
        let (key, warm) = self.roster.get(peer).map_or((0, true), |entry| (entry.key, entry.warm));
        let Some((drivers, link)) = self.link(peer) else { return is_idle };
        if !is_idle {
            drivers.unpark(link);
            return false;
        }
        let is_parked = drivers.park(link, key, warm);
        if !is_parked {
            self.protocol.activate(peer);
        }
        is_parked
    }

    /// Says whether the link has nothing more to give back.
    fn trim_link(&mut self, peer: Peer) -> bool {
        let trimmed = self.link(peer).map(|(drivers, link)| drivers.trim_link(link));
        if trimmed == Some(Trimmed::AfterParking) {
            self.protocol.activate(peer);
        }
        trimmed != Some(Trimmed::Partly)
    }

    /// A burst of operations leaves memory behind even if no link has carried anything.
    fn plan_sweep(&mut self, now: Instant) {
        if self.protocol.has_surplus() {
            self.sweep_at.get_or_insert(now + SWEEP_EVERY);
        }
    }

    // Its large frame would otherwise lie under the handshakes that a timer also runs.
    #[inline(never)]
    pub(super) fn sweep(&mut self, now: Instant) {
        self.plan_sweep(now);
        if self.sweep_at.take_if(|at| *at <= now).is_none() {
            return;
        }
        let mut warm = std::mem::take(&mut self.warm);
        warm.retain(|&peer| {
            let trimmed = self.quiet_for(peer, now) >= TRIM_AFTER && self.trim_link(peer);
            self.roster.get_mut(peer).into_iter().for_each(|entry| entry.warm = !trimmed);
            !trimmed
        });
        self.warm = warm;
        if (self.warm.is_empty() || self.protocol.has_surplus()) && self.protocol.trim() >= FLOOD {
            return_free_pages();
        }
        if self.warm.is_empty() {
            self.connector.drivers.trim();
        } else {
            self.sweep_at = Some(now + SWEEP_EVERY);
        }
    }

    /// Makes the descriptor turn readable at the next news, or by `until`. False if there was
    /// work to do instead, in which case it may not.
    pub fn arm(&mut self, until: Option<Instant>) -> bool {
        let now = Instant::now();
        if self.progress() || self.protocol.expire(now) || !self.park(Duration::ZERO, now) {
            return false;
        }
        let (drivers, mut links) = self.drivers();
        if !drivers.arm(&mut links) {
            self.answer_drivers();
            return false;
        }
        if self.protocol.active_peers().next().is_some() || self.protocol.has_errands() {
            return false;
        }
        self.plan_sweep(now);
        if let Some(when) = self.next_timer(until).filter(|&when| !self.alarm.rings_by(when)) {
            self.alarm.ring_at(when, now);
        }
        self.protocol.note_time(now);
        self.waker.fall_asleep();
        self.armed = true;
        self.connector.drivers.fall_asleep() && !self.waker.is_woken()
    }

    pub(super) fn next_timer(&self, until: Option<Instant>) -> Option<Instant> {
        let timers = [
            until,
            self.protocol.earliest_deadline(),
            self.sweep_at,
            self.rota.next(),
            self.connector.next_timer(),
            self.connector.drivers.next_timer(),
        ];
        timers.into_iter().flatten().min()
    }

    /// Waits for the descriptor, after `arm` has said yes.
    pub fn sleep(&mut self) {
        self.poll_descriptors(true);
    }
}
