//! How a worker ends: it closes its links, and sees its completed sends to their peers' hosts.

use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::{Duration, Instant};

use selvedge_core::error;
use selvedge_core::memory::Memory;
use selvedge_transports::{Undelivered, note};

use crate::{Error, ErrorKind, Peer, Worker};

/// How often a worker that is going away asks whether its last bytes have been acknowledged.
const SETTLE_POLL: Duration = Duration::from_millis(1);
/// Even with no time to linger, what an adapter has been given gets this long to arrive.
const LAST_FRAMES: Duration = Duration::from_millis(250);
const LOST: &str = "the network stopped delivering, or that peer left a stream or a reply unread \
                    for SELVEDGE_LINGER";
const UNFINISHED: &str = "sends were still unfinished after SELVEDGE_LINGER";

impl Worker {
    /// Drops the worker, and says whether all that it was given has reached its peers' hosts.
    ///
    /// A completed send or try-send is waited for as long as the network delivers, whatever the
    /// receiving program is doing. On verbs, a receiver that many senders have filled up is waited
    /// for until it is driven. A peer that has gone is no failure.
    ///
    /// | Error | Meaning |
    /// | --- | --- |
    /// | [`TimedOut`](ErrorKind::TimedOut) | Something that counted as sent may be lost. The network stopped for `SELVEDGE_PEER_TIMEOUT`, or `SELVEDGE_LINGER` passed while a stream's bytes or a handler's send waited for their reader. |
    /// | [`Closed`](ErrorKind::Closed) | `SELVEDGE_LINGER` passed with sends that had not completed. |
    pub fn finish(mut self) -> Result<(), Error> {
        self.finish_in_place()
    }

    /// For the C library, whose caller's stack may have no room for a worker. Drop it afterwards.
    #[doc(hidden)]
    pub fn finish_in_place(&mut self) -> Result<(), Error> {
        if self.birth.is_inherited() { Ok(()) } else { self.wind_down() }
    }

    /// Ends every operation and link. Only completions are left afterwards.
    pub(crate) fn wind_down(&mut self) -> Result<(), Error> {
        self.network.begin_leaving();
        self.network.stop_listening();
        self.guests.handlers.close();
        self.network.protocol.close_reports();
        self.guests.streams.unbind_all();
        self.network.protocol.cancel_receives(ErrorKind::Closed);
        // Teams have to say that they are broken before the links close.
        self.guests.teams.serve(&mut self.network);
        self.guests.end_cancelled(&mut self.network);

        let linger = std::mem::take(&mut self.linger);
        let give_up = Instant::now() + linger;
        // A peer that has its end of a link already would take silence for a failure.
        self.wait_until(Some(linger), |worker| !worker.network.awaits_go());
        let mut unsettled = self.close_links(give_up);
        self.drain_links(&unsettled);
        self.drain_adapters(&unsettled);
        for &peer in &unsettled {
            let name = self.network.protocol.name(peer);
            note!(
                Warn,
                "a worker ended with messages to {name} undelivered; close the link first, or raise SELVEDGE_LINGER"
            );
        }
        let protocol = &mut self.network.protocol;
        let unfinished =
            unsettled.iter().copied().find(|&peer| protocol.has_unfinished_sends(peer));
        unsettled.retain(|&peer| protocol.is_held(peer));
        self.network.protocol.abandon_all();
        // An owned buffer can be leaked if its writer is never evicted, but a raw one goes back to the program.
        self.wait_until(None, |worker| {
            let protocol = &mut worker.network.protocol;
            !(protocol.awaits_writer(Memory::is_raw) || protocol.awaits_adapter())
        });
        let left = give_up.saturating_duration_since(Instant::now()).max(LAST_FRAMES);
        self.wait_until(Some(left), |worker| {
            !(worker.network.is_lingering() || worker.network.protocol.awaits_writer(|_| true))
        });
        self.serve_guests(false);

        unsettled.extend(self.network.take_shorted());
        match (unsettled.first(), unfinished) {
            (Some(&peer), _) => Err(self.shortfall(peer, ErrorKind::TimedOut, LOST)),
            (None, Some(peer)) => Err(self.shortfall(peer, ErrorKind::Closed, UNFINISHED)),
            (None, None) => Ok(()),
        }
    }

    /// Closes every link, and gives the peers that still had something coming at `give_up`.
    fn close_links(&mut self, give_up: Instant) -> Vec<Peer> {
        let mut unsettled = self.network.protocol.present_peers();
        self.network.protocol.close_all();
        loop {
            self.progress();
            unsettled.retain(|&peer| !self.network.is_settled(peer));
            if unsettled.is_empty() || Instant::now() >= give_up {
                return unsettled;
            }
            self.wait_until(Some(SETTLE_POLL), |worker| worker.network.is_settled(unsettled[0]));
        }
    }

    /// Waits for the completed sends that are on their way, for as long as they keep arriving.
    fn drain_links(&mut self, peers: &[Peer]) {
        let patience = self.network.host().config.peer_timeout;
        let (mut last, mut moved_at) = (0, Instant::now());
        loop {
            let bytes = |&peer| match self.network.drain(peer) {
                Undelivered::Bytes(count) => count,
                Undelivered::Nothing | Undelivered::AwaitingRoom => 0,
            };
            let in_flight: u64 = peers.iter().map(bytes).sum();
            if std::mem::replace(&mut last, in_flight) != in_flight {
                moved_at = Instant::now();
            }
            if in_flight == 0 || moved_at.elapsed() >= patience {
                return;
            }
            self.wait_until(Some(SETTLE_POLL), |_| false);
        }
    }

    /// Waits for the completed sends that verbs peers have had no room for, while those peers live.
    fn drain_adapters(&mut self, peers: &[Peer]) {
        let awaited = |worker: &mut Self| {
            peers
                .iter()
                .copied()
                .find(|&peer| worker.network.drain(peer) == Undelivered::AwaitingRoom)
        };
        let patience = self.network.host().config.peer_timeout;
        self.wait_until(Some(patience), |worker| awaited(worker).is_none());
        if let Some(peer) = awaited(self) {
            let name = self.network.protocol.name(peer);
            note!(
                Warn,
                "a worker cannot end until {name} is driven, since its receive queue is full"
            );
            self.wait_until(None, |worker| awaited(worker).is_none());
        }
    }

    fn shortfall(&self, peer: Peer, kind: ErrorKind, cause: &str) -> Error {
        let text = format!(
            "the worker ended before {} had all that was sent to it: {cause}; close the link \
             first to wait for that peer",
            self.network.protocol.name(peer)
        );
        error::partly_done(&error::about(peer, kind, text))
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // A forked child shares the links with its parent, and must leave them alone.
        if !self.birth.is_inherited() {
            // Even after a panic the links go before the guests, whose memory they may be using.
            let wound_down = catch_unwind(AssertUnwindSafe(|| _ = self.wind_down()));
            // SAFETY: the field is not used again.
            unsafe { ManuallyDrop::drop(&mut self.network) };
            wound_down.unwrap_or_else(|panic| resume_unwind(panic));
        }
    }
}
