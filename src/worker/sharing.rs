//! What a driver needs of a worker that it shares with callers on other threads.

use std::sync::Arc;
use std::time::Instant;

use crate::Worker;
use crate::active::Handlers;
use crate::sharing::SharedWorker;

impl Worker {
    pub(crate) fn share_streams(&mut self, shared: Arc<dyn SharedWorker>) {
        self.guests.streams.share(shared);
    }

    /// While they are held, an active message stays on its link, with all that is behind it.
    #[inline]
    pub(crate) fn hold_handlers(&mut self, holds: bool) {
        self.guests.holds_handlers = holds;
    }

    /// Whether holding them has kept anything waiting.
    #[inline]
    pub(crate) fn has_work_for_handlers(&mut self) -> bool {
        let protocol = &mut self.network.protocol;
        self.guests.holds_handlers
            && protocol.take_work_for_handlers() | Handlers::has_sequels(protocol)
    }

    /// Sends batches and streams' bytes, and reads nothing.
    #[inline]
    pub(crate) fn send_what_waits(&mut self) {
        self.guests.streams.serve(&mut self.network.protocol);
        self.network.protocol.flush_batches();
    }

    /// Makes the descriptor turn readable at `when`, or at an earlier timer of the worker's.
    pub(crate) fn set_alarm(&mut self, when: Instant, now: Instant) {
        self.network.set_alarm(self.guests.wake_by(Some(when)), now);
    }
}
