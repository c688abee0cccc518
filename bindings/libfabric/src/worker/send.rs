//! Sends, tagged or not.

use std::time::{Duration, Instant};

use selvedge::{Buffer, Envelope, Error, ErrorKind, Peer, Status};

use super::bindings::{REMOTE_LEVELS, record};
use super::slots::{Operation, Role};
use super::{Message, SILENT, State, TAGGED, UNTAGGED};
use crate::abi::*;
use crate::boundary::{Result, ensure, explained};
use crate::completions::Failure;
use crate::limits;
use crate::parts::Parts;

/// How long injects are refused before they are copied instead.
const PATIENCE: Duration = Duration::from_millis(100);
/// The same while there is no link. A peer that is starting up is slow to answer.
const PATIENCE_FOR_LINK: Duration = Duration::from_secs(1);
/// The most that a worker keeps of those copies.
const MOST_SPILLED: usize = 64 << 20;
/// What keeping one takes, beyond its bytes.
const SPILL_OVERHEAD: usize = 512;

#[inline(always)]
fn envelope(peer: Peer, (tag, data): (u64, u64), flags: u64) -> Envelope {
    let channel = if flags & FI_TAGGED == 0 { UNTAGGED } else { TAGGED };
    let mut envelope = Envelope::new(peer, tag).channel(channel);
    if flags & FI_REMOTE_CQ_DATA != 0 {
        envelope = envelope.immediate(data);
    }
    match flags & REMOTE_LEVELS {
        0 => envelope,
        _ if flags & FI_MATCH_COMPLETE != 0 => envelope.synchronous(),
        _ if flags & FI_DELIVERY_COMPLETE != 0 => envelope.delivered(),
        _ => envelope.acknowledged(),
    }
}

impl State {
    #[inline(always)]
    pub fn send(&mut self, message: Message) -> Result {
        let Message { parts, tag, data, flags, context, .. } = message;
        let len = parts.len();
        ensure(flags & FI_INJECT == 0 || len <= limits::INJECT, libc::EMSGSIZE)?;
        let route = self.peers.get(&mut self.worker, message.address)?;
        let peer = route.peer;
        // Other sends do not go this way, since a try can succeed with bytes left for later.
        if flags & (FI_INJECT | REMOTE_LEVELS) == FI_INJECT {
            match self
                .worker
                .try_send(envelope(peer, (tag, data), flags), parts.bytes(&mut self.scratch))
            {
                Ok(()) => {
                    route.refused_since = None;
                    self.bindings.complete(flags, record(context, flags, None));
                    return Ok(());
                }
                Err(error) => self.judge_refusal(message.address, flags, error)?,
            }
        }
        // Its parts go singly, so that the message never has to be in memory for an inject.
        self.start_send(peer, (tag, data), parts, context, flags);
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
    fn start_send(
        &mut self,
        peer: Peer,
        words: (u64, u64),
        parts: Parts,
        context: Context,
        flags: u64,
    ) {
        let (buffer, cost) =
            if flags & FI_INJECT == 0 { (parts.lend(), 0) } else { self.spill(parts, flags) };
        let begin = |token| Some(self.worker.send(envelope(peer, words, flags), buffer, token));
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
