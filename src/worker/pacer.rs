//! Keeps a loop of accesses that never wait in touch with its peers.
//!
//! An access to a mapped region is a load or a store, and needs no progress. But only progress
//! hears of the owner's death, and answers its revocation. So one such call in many looks at the
//! kernel's tick, and drives the worker if it has moved.

use selvedge_core::error;
use selvedge_core::link::Link;
use selvedge_transports::fork::Countdown;

use super::guests::AllButHandlers;
use crate::{Error, ErrorKind, Peer, Worker};

/// A look costs as much as several puts.
const MOST_SKIPS: u32 = 255;

#[derive(Default)]
pub(super) struct Pacer {
    countdown: Countdown,
    /// Never more calls than have just come within one tick, so a slow loop misses no tick.
    skips: u32,
}

impl Pacer {
    /// Counts a call. It is always due in a forked child.
    #[inline(always)]
    pub fn is_due(&self) -> bool {
        self.countdown.has_run_out()
    }
}

impl Worker {
    /// Says whether the kernel has ticked, and sets the next look. It fails in a forked child.
    fn look_at_tick(&mut self) -> Result<bool, Error> {
        self.pacer.countdown.set(0);
        self.birth.check()?;
        let (has_ticked, pacer) = (self.network.has_ticked(), &mut self.pacer);
        pacer.skips = if has_ticked { 0 } else { (2 * pacer.skips + 1).min(MOST_SKIPS) };
        pacer.countdown.set(pacer.skips);
        Ok(has_ticked)
    }

    /// It leaves the links alone between ticks, so that a run of puts stays one batch.
    #[cold]
    #[inline(never)]
    pub(super) fn look_before_write(&mut self) -> Result<(), Error> {
        if self.look_at_tick()? {
            self.network.poll_at_tick();
            self.serve_guests(false);
        }
        Ok(())
    }

    /// A loop that reads a mapped word may be waiting for a peer that needs this worker.
    #[cold]
    #[inline(never)]
    pub(super) fn look_before_read(&mut self) -> Result<(), Error> {
        let has_ticked = self.look_at_tick()?;
        self.network.poll(has_ticked);
        self.serve_guests(false);
        Ok(())
    }

    /// A try runs no handler, since its caller may hold a lock that one would take.
    #[cold]
    #[inline(never)]
    pub(super) fn look_before_try(&mut self, peer: Peer) -> Result<(), Error> {
        if self.look_at_tick()? {
            self.network.poll_at_tick();
            let protocol = &mut self.network.protocol;
            if protocol.serve_raised(false, &mut AllButHandlers(&mut self.guests)) {
                protocol.flush_batches();
            }
        }
        // A link ends only after its last active message, and that waits for the program.
        let direct = self.network.protocol.link_mut(peer).and_then(Link::direct);
        if direct.is_some_and(|direct| direct.peer_is_gone()) {
            self.pacer.countdown.set(0);
            self.network.protocol.make_news();
            return Err(error::plain(ErrorKind::WouldBlock));
        }
        Ok(())
    }
}
