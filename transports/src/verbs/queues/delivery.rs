//! Tells a worker that is going away whether the peer's adapter has its last message.
//!
//! A send completes when it is posted, and a peer whose shared receive queue is full refuses it
//! until that peer's worker is driven. Destroying the queue pair before then would lose it.
//!
//! Completing each send on its acknowledgement instead would cost a round trip and would not cover
//! try-sends. Reserving receives for each peer would make memory grow with the number of peers.

use selvedge_core::frame::Header;
use selvedge_core::link::Put;

use super::Adapter;
use super::connection::Connection;
use super::shared::SharedQueues;

impl<A: Adapter> Connection<A> {
    /// Asks for a completion that tells of every frame so far, once all of them are posted.
    fn mark_last_message(&mut self, shared: &mut SharedQueues<A>) {
        if self.outgoing.flush(&mut self.queue, shared) {
            self.last_message = Some(self.queue.last_wr_id());
        }
        self.settle(shared);
    }

    /// Puts the frame that no message follows. It gets a packet of its own, so that a peer with no
    /// room for it alone is not waited for.
    pub fn put_close(&mut self, shared: &mut SharedQueues<A>, header: Header) -> Put {
        self.mark_last_message(shared);
        let put = self.outgoing.put(&mut self.queue, shared, (header, &[][..]), true);
        self.last_message.take_if(|_| put == Put::Full);
        put
    }

    /// Whether a message is still on its way. No other may be put after this call.
    ///
    /// Fragments that lack credit do not count: their send has usually not completed.
    pub fn is_delivering(&mut self, shared: &mut SharedQueues<A>) -> bool {
        if self.last_message.is_none() {
            self.mark_last_message(shared);
        }
        let is_moving = match self.last_message {
            Some(wr_id) => self.queue.succeeded < wr_id,
            None => self.outgoing.has_credit() || self.may_be_refused(),
        };
        is_moving && self.queue.fault.is_none()
    }

    /// Whether ending now could lose a frame that was put before the close.
    pub fn could_lose(&self) -> bool {
        match self.last_message {
            Some(wr_id) => self.queue.succeeded < wr_id,
            None => self.outgoing.is_holding() || self.queue.succeeded < self.queue.last_wr_id(),
        }
    }
}
