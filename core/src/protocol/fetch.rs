//! Takes a payload that comes in frames.

use super::ops::{Stage, Transfer};
use super::{Protocol, Violation};
use crate::frame::{Header, kind};
use crate::link::Link;
use crate::memory::{Memory, Span};

impl<L: Link, M: Memory> Protocol<L, M> {
    /// Asks for a payload in frames. An empty one is asked for too: since no receive completes
    /// without the sender's answer, a sender that cancels knows how far its message got.
    pub(super) fn fetch(&mut self, slot: u32, receive: u32) {
        let op = &mut self.ops[receive];
        op.stage = Stage::Fetching;
        let send = self.inbox[op.transfer.message].offer().send;
        let (header, wanted) = (Header::new(kind::FETCH, send, op.request.0), op.transfer.wanted);
        self.control(slot, header, Some(wanted as u64));
    }

    /// The receive or the get that a data frame is for, or `None` if it was cancelled.
    fn awaiting(&self, slot: u32, header: Header) -> Result<Option<u32>, Violation> {
        let named = |stage| self.ops.named_by(self.peers[slot].peer, header.a, stage);
        let receive = named(Stage::Fetching).or_else(|| named(Stage::Getting));
        let fits = |&op: &u32| {
            let Transfer { cursor, wanted, .. } = &self.ops[op].transfer;
            header.b == cursor.done as u64 && header.body_len() <= wanted - cursor.done
        };
        match receive {
            Some(op) if !fits(&op) => Err("it sent data that was not asked for"),
            receive => Ok(receive),
        }
    }

    pub(super) fn on_data(
        &mut self,
        slot: u32,
        header: Header,
        body: Span,
    ) -> Result<(), Violation> {
        if let Some(receive) = self.awaiting(slot, header)? {
            let op = &mut self.ops[receive];
            // SAFETY: the link keeps the body readable until it is consumed.
            unsafe { op.transfer.cursor.scatter(body, &mut op.memory) };
            self.finish_if_fetched(slot, receive);
        }
        Ok(())
    }

    /// Has the link read a data frame's body straight into its receive's buffer.
    pub(super) fn on_bulk(&mut self, slot: u32, header: Header) -> Result<bool, Violation> {
        let receive = self.awaiting(slot, header)?;
        let room = receive.map(|receive| {
            let op = &mut self.ops[receive];
            op.transfer.cursor.room(header.body_len(), &mut op.memory)
        });
        let Some(link) = &mut self.peers[slot].link else { return Ok(false) };
        // SAFETY: the receive owns the room.
        let count = unsafe { link.read_bulk(room) };
        if let Some(receive) = receive {
            self.ops[receive].transfer.cursor.advance(count);
            self.finish_if_fetched(slot, receive);
        }
        Ok(count > 0)
    }

    fn finish_if_fetched(&mut self, slot: u32, receive: u32) {
        let Transfer { cursor, wanted, message, .. } = self.ops[receive].transfer;
        if cursor.done == wanted && self.ops[receive].stage == Stage::Getting {
            self.end_access(slot, receive, Ok(()));
        } else if cursor.done == wanted {
            self.finish_offer(slot, message, 0);
            // SAFETY: the cursor has passed only bytes that were written.
            unsafe { self.finish_receive(receive, wanted) };
        }
    }
}
