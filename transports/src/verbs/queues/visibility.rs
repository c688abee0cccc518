//! Finds out when acknowledged writes are in the peer's memory.
//!
//! An adapter acknowledges a write once it has passed it to PCIe. With strict ordering no later
//! write overtakes it there, so that is enough. With relaxed ordering one can, but a read cannot:
//! the writes are in place once a read that was posted after their acknowledgement has ended.

use selvedge_core::remote::WrIds;

use super::connection::Connection;
use super::send_queue::Hold;
use super::shared::SharedQueues;
use super::{Action, Adapter};

#[derive(Default)]
pub(super) struct Visibility {
    /// The peer's registrations have relaxed ordering. Otherwise the rest is unused.
    pub is_relaxed: bool,
    /// The work-request id whose acknowledgement a read is to follow.
    wanted: Option<u64>,
    /// The last work-request id that such a read has covered.
    pub reached: u64,
}

impl<A: Adapter> Connection<A> {
    pub fn wr_ids(&self) -> WrIds {
        let (succeeded, ended) = (self.queue.succeeded, self.queue.ended);
        // After a fault there is no later write to overtake the others.
        let may_be_overtaken = self.visibility.is_relaxed && self.queue.fault.is_none();
        let visible = if may_be_overtaken { self.visibility.reached } else { succeeded };
        WrIds { visible, succeeded, ended }
    }

    /// Has every work-request id so far end, and become visible.
    pub fn hasten(&mut self, shared: &mut SharedQueues<A>) {
        self.visibility.wanted = self.visibility.is_relaxed.then(|| self.queue.last_wr_id());
        self.settle(shared);
    }

    /// Says whether the read is due, and lacks a place.
    pub fn post_flushing_read(&mut self, shared: &mut SharedQueues<A>) -> bool {
        let acknowledged = self.queue.succeeded;
        let is_due = self.visibility.wanted.is_some_and(|wr_id| wr_id <= acknowledged);
        if !(is_due && self.queue.has_place(shared)) {
            return is_due;
        }
        self.visibility.wanted = None;
        let ((buffer, from), hold) = (self.reads.epoch.any_read(), Hold::Visible(acknowledged));
        // SAFETY: the cancellation epoch outlives the pair.
        unsafe { self.queue.post_one(shared, Action::Read(from), buffer, Some(hold)) };
        false
    }
}
