//! Sends, tagged or not.

use std::time::{Duration, Instant};

use selvedge::{Buffer, Envelope, Error, ErrorKind, Status};

use super::bindings::record;
use super::operations::{Operation, Role};
use super::{Message, SILENT, State, TAGGED, UNTAGGED};
use crate::abi::*;
use crate::boundary::{Result, ensure, explained};
use crate::limits;
use crate::parts::Parts;
use crate::queue::Failure;

/// How long injects are refused before they are copied instead.
const PATIENCE: Duration = Duration::from_millis(100);
/// The same while there is no link. A peer that is starting up is slow to answer.
const PATIENCE_FOR_LINK: Duration = Duration::from_secs(1);
/// The most that a worker keeps of those copies.
const MOST_SPILLED: usize = 64 << 20;
/// What keeping one takes, beyond its bytes.
const SPILL_OVERHEAD: usize = 512;

impl State {
    #[inline(always)]
    pub fn send(&mut self, message: Message) -> Result {
        let Message { parts, flags, context, .. } = message;
        let len = parts.len();
        ensure(flags & FI_INJECT == 0 || len <= limits::INJECT, libc::EMSGSIZE)?;
        let route = self.peers.get(&mut self.worker, message.address)?;
        let channel = if flags & FI_TAGGED == 0 { UNTAGGED } else { TAGGED };
        let mut envelope = Envelope::new(route.peer, message.tag).channel(channel);
        if flags & FI_REMOTE_CQ_DATA != 0 {
            envelope = envelope.immediate(message.data);
        }
        if flags & FI_MATCH_COMPLETE != 0 {
            envelope = envelope.synchronous();
        } else if flags & FI_DELIVERY_COMPLETE != 0 {
            envelope = envelope.delivered();
        } else if flags & FI_TRANSMIT_COMPLETE != 0 {
            envelope = envelope.acknowledged();
        } else if flags & FI_INJECT != 0 {
            // Other sends do not go this way, since a try can succeed with bytes left for later.
            match self.worker.try_send(envelope, parts.bytes(&mut self.scratch)) {
                Ok(()) => {
                    route.refused_since = None;
                    self.bindings.complete(flags, record(context, flags, None));
                    return Ok(());
                }
                Err(error) => self.judge_refusal(message.address, flags, error)?,
            }
        }
        self.start_send(envelope, parts, context, flags);
        Ok(())
    }

    /// Succeeds if the inject should go on as a copy.
    ///
    /// It is best retried, since a copy would wait for this side's progress. But a receiver whose
    /// budget is spent may want a later message first, and would refuse for ever. And a program
    /// with two endpoints, as Open MPI has, may leave one undriven while it waits on the other.
    #[cold]
    pub(super) fn judge_refusal(&mut self, address: u64, flags: u64, error: Error) -> Result {
        if error.kind() != ErrorKind::WouldBlock {
            return if flags & SILENT == 0 { Ok(()) } else { Err(explained(error)) };
        }
        let route = self.peers.get(&mut self.worker, address)?;
        let waited = route.refused_since.get_or_insert_with(Instant::now).elapsed();
        let is_overdue = waited > PATIENCE
            && (waited > PATIENCE_FOR_LINK || self.worker.path(route.peer).is_some());
        if is_overdue && self.spilled < MOST_SPILLED {
            return Ok(());
        }
        self.refuse()
    }

    /// A copy, and what it adds to `spilled`, which counts those of injects.
    pub(super) fn spill(&mut self, parts: Parts, flags: u64) -> (Buffer, usize) {
        let cost = if flags & FI_INJECT == 0 { 0 } else { parts.len() + SPILL_OVERHEAD };
        self.spilled += cost;
        (parts.bytes(&mut self.scratch).to_vec().into(), cost)
    }

    #[inline(never)]
    fn start_send(&mut self, envelope: Envelope, parts: Parts, context: Context, flags: u64) {
        let (buffer, cost) =
            if flags & FI_INJECT == 0 { (parts.lend(), 0) } else { self.spill(parts, flags) };
        let begin = |token| Some(self.worker.send(envelope, buffer, token));
        self.operations.add((context, flags), (0, cost), Role::Send, begin);
    }

    #[inline(always)]
    pub(super) fn end_send(&mut self, slot: usize, result: std::result::Result<Status, Error>) {
        let Operation { context, flags, capacity: cost, .. } = self.operations.slots.remove(slot);
        self.spilled -= cost;
        let failure = result.err().map(|error| Failure::of(&error));
        self.bindings.complete(flags, record(context, flags, failure));
    }
}
