//! Takes a cancelled operation's buffer back from the adapter.
//!
//! A posted request cannot be cancelled. One that goes through a send buffer is simply left to run.
//! One that refers to the program's memory ends as soon as the network allows, since it is never
//! behind a refused send. If the network is silent, only breaking the queue pair frees the buffer.

use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use super::Adapter;
use super::connection::Connection;
use super::send_queue::Hold;
use super::shared::SharedQueues;

#[derive(Default)]
pub(super) struct Recall {
    /// The last work-request id that refers to a cancelled put's or get's buffer.
    wr_id: u64,
    /// When to give up, unless the count of ended requests has changed from this by then.
    timer: Option<(Instant, u64)>,
}

impl Recall {
    pub fn deadline(&self) -> Option<Instant> {
        self.timer.map(|(deadline, _)| deadline)
    }
}

impl<A: Adapter> Connection<A> {
    /// False if part is still in flight.
    pub fn stop_read(&mut self, shared: &mut SharedQueues<A>, id: u32) -> bool {
        let is_over = self.reads.stop(id);
        if is_over {
            // Sends may have been paused for this read's sake.
            self.resume(shared);
        } else {
            // A later frame could overtake the read, and have the peer deregister what that still
            // refers to. So none may be posted, or join a packet that has its place already.
            self.queue.pause();
            self.outgoing.flush(&mut self.queue, shared);
            self.queue.watch(shared);
        }
        is_over
    }

    /// As [`Rdma::release`](selvedge_core::remote::Rdma::release).
    pub fn release(
        &mut self,
        shared: &mut SharedQueues<A>,
        wr_ids: RangeInclusive<u64>,
    ) -> Option<u64> {
        let mut last = None;
        for (wr_id, hold) in self.queue.holds_of(wr_ids) {
            match *hold {
                Hold::Got(buffer, _) | Hold::Fetched(buffer) => *hold = Hold::Buffer(buffer),
                Hold::Pinned(_) => last = Some(wr_id),
                _ => {}
            }
        }
        self.recall.wr_id = self.recall.wr_id.max(last?);
        self.queue.watch(shared);
        last
    }

    /// Whether a cancelled operation has waited for `patience`, and no request has ended meanwhile.
    /// While one waits, `recall` has a deadline.
    pub fn is_recall_overdue(&mut self, now: impl Fn() -> Instant, patience: Duration) -> bool {
        let ended = self.queue.ended;
        let waits = self.recall.wr_id > ended || self.reads.has_stopped();
        if !waits || self.queue.fault.is_some() {
            self.recall.timer = None;
            return false;
        }
        self.recall.timer.take_if(|&mut (_, then)| then != ended);
        let now = now();
        now >= self.recall.timer.get_or_insert((now + patience, ended)).0
    }
}
