//! Operations that have no completion for anyone, and what the protocol does when they end.

use std::time::Instant;

use super::Protocol;
use crate::credit::{Charge, OPERATION_COST};
use crate::envelope::REPLY_CHANNEL;
use crate::link::Link;
use crate::memory::Memory;
use crate::request::{Purpose, Queue, Slot};
use crate::{Envelope, Error, ErrorKind, MAX_CHANNEL, Status, Tally, error};

impl<L: Link, M: Memory> Protocol<L, M> {
    /// Puts a short message on its link if it can go now, for a sender that wants no completion.
    #[inline]
    pub fn put_now(&mut self, envelope: &Envelope, bytes: &[u8]) -> bool {
        self.peers.get_mut(envelope.peer).is_some_and(|state| {
            let is_plain =
                envelope.level <= state.level_when_sent && envelope.channel <= MAX_CHANNEL;
            is_plain && state.put_whole(&envelope.status(bytes.len()), bytes, true)
        })
    }

    /// Sends with no completion.
    pub fn post(&mut self, envelope: Envelope, memory: M) -> Result<(), Error> {
        super::send::check_channel(envelope.channel)
            .map_err(|error| self.count_failure(envelope.peer, error))?;
        self.post_by(envelope.status(0), envelope.deadline, memory, |protocol, send| {
            protocol.queue_tagged(send, envelope.level, true);
        })
    }

    /// Has `queue` start an operation with no completion. It fails only if that refuses it outright.
    pub(super) fn post_by(
        &mut self,
        status: Status,
        deadline: Option<Instant>,
        memory: M,
        queue: impl FnOnce(&mut Self, Slot),
    ) -> Result<(), Error> {
        if let Err(error) = self.peers.require(status.peer) {
            return Err(self.count_failure(status.peer, error));
        }
        let state = &mut self.peers[status.peer.slot()];
        let (purpose, charge) = if status.channel == REPLY_CHANNEL {
            // Even a shared payload counts, since its owner may be keeping it only for this.
            let len = memory.footprint().max(memory.source_len());
            state.load.note_reply(len);
            (Purpose::Reply, Charge::Transfer(OPERATION_COST + len))
        } else if state.load.refuses_sends() {
            let text = format!(
                "256 MiB of handlers' sends are queued for {}; it has to make progress, and \
                 receive what it is sent",
                state.lifecycle.name()
            );
            let error = error::about(status.peer, ErrorKind::OutOfMemory, text);
            return Err(self.count_failure(status.peer, error));
        } else {
            (Purpose::Unreported, Charge::Send(OPERATION_COST + memory.footprint()))
        };
        self.charge(status.peer, charge);
        let op = self.requests.start_for(purpose, charge.bytes() as u64, memory, &status);
        queue(self, op);
        self.set_deadline_if_any(self.requests[op].request(), deadline);
        let error = self.requests.error(op).cloned();
        self.reap_internal();
        error.map_or(Ok(()), Err)
    }

    /// Deals with the protocol's own operations that have ended, and says whether any had.
    #[inline(always)]
    pub(super) fn reap_internal(&mut self) -> bool {
        self.requests.has_completed(Queue::INTERNAL) && self.reap_each_internal()
    }

    #[inline(never)]
    fn reap_each_internal(&mut self) -> bool {
        while let Some(record) = self.requests.oldest(Queue::INTERNAL)
            && let (Some(purpose), peer) = (record.purpose(), record.peer)
            && let Some(ended) = self.requests.next(Queue::INTERNAL)
        {
            match purpose {
                Purpose::Reply => self.discharge(peer, Charge::Transfer(ended.token as usize)),
                Purpose::Unreported => self.discharge(peer, Charge::Send(ended.token as usize)),
                Purpose::Call => {
                    if let Some(other) =
                        self.calls.on_part(&mut self.requests, ended, self.peers.name(peer))
                    {
                        self.cancel(other, ErrorKind::Cancelled);
                    }
                }
                Purpose::Tally => self.tallies.count(
                    &mut self.requests,
                    Tally(ended.token),
                    ended.result.map(drop),
                ),
                Purpose::Flush => self.on_flush_part(peer, ended),
                Purpose::Detach => {}
                Purpose::List => self.on_list_part(ended),
                Purpose::Review => self.on_review_timer(peer),
            }
        }
        true
    }
}
