//! Sees each flush of one region through to its end.

use super::Initiator;
use crate::link::Link;
use crate::memory::Memory;
use crate::port::Port;
use crate::request::{Requests, Slot};
use crate::rma::flushes::Marks;
use crate::rma::revoked;
use crate::{Error, ErrorKind, Outcome, Peer, RemoteKey};

impl Initiator {
    fn marks(&self) -> Marks {
        let (written, relayed) = (self.framed.written(), self.framed.relay.sent());
        Marks { written, relayed, wr_id: self.outstanding.posted() }
    }

    pub fn flush_region<M: Memory>(
        &mut self,
        requests: &mut Requests<M>,
        flush: Slot,
        key: RemoteKey,
    ) {
        if self.flushes.has_lost(key) {
            let error = revoked(requests[flush].peer).with_outcome(Outcome::Unknown);
            return requests.fail(flush, error);
        }
        self.flushes.add(requests, requests[flush].request(), key);
    }

    #[inline]
    pub fn has_flushes(&self) -> bool {
        !self.flushes.is_empty()
    }

    /// Ends the flushes whose writes have landed, and says whether there was work.
    pub fn advance_flushes<L: Link, M: Memory>(
        &mut self,
        port: &mut Port<L>,
        requests: &mut Requests<M>,
        acknowledged: u64,
    ) -> bool {
        if !self.has_copied_try {
            self.flushes.mark(self.marks());
        }
        // A signal or a report may be among them, and is part of its write.
        if port.has_controls() {
            return false;
        }
        self.framed.ask_for_receipt(port, acknowledged);
        let visible =
            self.outstanding.visible(port, self.flushes.oldest().map_or(0, |it| it.wr_id));
        self.finish_landed(requests, acknowledged, visible)
    }

    fn finish_landed<M: Memory>(
        &mut self,
        requests: &mut Requests<M>,
        acknowledged: u64,
        visible: u64,
    ) -> bool {
        let mut worked = false;
        let has_landed = |marks: Marks| {
            self.framed.has_landed_through(marks.written, marks.relayed, acknowledged)
                && marks.wr_id <= visible
        };
        while let Some(request) = self.flushes.take_landed(has_landed) {
            let Some(flush) = requests.pending(request) else { continue };
            // An adapter's atomic that was lost may have been for any region.
            let doubt = self.doubt.take_if(|doubt| doubt.kind() == ErrorKind::Reset);
            requests.finish(flush, doubt.map_or(Ok(()), Err));
            worked = true;
        }
        worked
    }

    /// Takes a Dropped frame.
    pub fn on_dropped<M: Memory>(
        &mut self,
        requests: &mut Requests<M>,
        peer: Peer,
        key: RemoteKey,
    ) {
        if self.doubt.is_none() {
            self.flushes.forget_losses();
        }
        let error = revoked(peer).with_outcome(Outcome::Unknown);
        if !self.flushes.fail_region(requests, (key, self.marks()), &error) {
            self.doubt = Some(error);
        }
    }

    /// The peer has ended. The flushes that its last receipt does not cover end with `delivery`.
    pub fn end_flushes<M: Memory>(
        &mut self,
        requests: &mut Requests<M>,
        acknowledged: u64,
        delivery: &Result<(), Error>,
    ) {
        let visible = if self.outstanding.has_landed() { u64::MAX } else { 0 };
        self.finish_landed(requests, acknowledged, visible);
        self.flushes.finish_all(requests, delivery);
    }
}
