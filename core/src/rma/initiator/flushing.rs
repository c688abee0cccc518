//! Sees each flush of one region through to its end.

use super::Initiator;
use crate::link::Link;
use crate::memory::Memory;
use crate::peer::Port;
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
        if self.doubt.is_some() && self.flushes.take_loss(key) {
            self.doubt
                .take_if(|doubt| doubt.kind() == ErrorKind::Denied && !self.flushes.has_losses());
            let error = revoked(requests[flush].peer).with_outcome(Outcome::Unknown);
            return requests.fail(flush, error);
        }
        self.flushes.add(requests, requests[flush].request(), key);
    }

    /// Whether there are flushes or reports that `advance_flushes` has to see to.
    #[inline]
    pub fn has_flushes(&self) -> bool {
        !self.flushes.is_empty() || self.owes_reports()
    }

    #[inline]
    pub fn owes_reports(&self) -> bool {
        self.pending.reporter.owes()
    }

    /// Ends the flushes whose writes have landed, and says whether there was work.
    pub fn advance_flushes<L: Link, M: Memory>(
        &mut self,
        port: &mut Port<L>,
        requests: &mut Requests<M>,
        acknowledged: u64,
    ) -> bool {
        let mut worked = self.owes_reports() && self.pending.reporter.repay(port);
        if self.flushes.is_empty() {
            return worked;
        }
        if !self.has_copied_try {
            self.flushes.mark(self.marks());
        }
        // A signal may be among the control frames, and the receipt has to count it.
        if !port.has_controls() {
            self.framed.ask_for_receipt(port, acknowledged);
        }
        let is_all_visible = self.outstanding.settle(port, (&mut self.pending, requests));
        let visible = match is_all_visible {
            true => u64::MAX,
            false => port.rdma().map_or(0, |rdma| rdma.wr_ids().visible),
        };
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

    /// The peer has ended.
    pub fn end_flushes<M: Memory>(
        &mut self,
        requests: &mut Requests<M>,
        delivery: &Result<(), Error>,
    ) {
        self.flushes.finish_all(requests, delivery);
        self.pending.reporter = Default::default();
    }
}
