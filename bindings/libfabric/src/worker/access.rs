//! The initiator's side of reads, writes and atomics.

use selvedge::{Active, ErrorKind, Request, Selector};

use super::bindings::record;
use super::operations::{Operation, PAYLOAD, Role};
use super::peers::Route;
use super::receive::Outcome;
use super::rma_header::{HANDLER, Opcode, RmaHeader};
use super::{REPLIES, SILENT, State};
use crate::abi::*;
use crate::boundary::{Result, ensure, explained};
use crate::limits;
use crate::parts::Parts;
use crate::queue::Failure;

const REMOTE_LEVELS: u64 = FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE;
/// A target drops answers once too many wait for credit, so no more than this is asked of one.
const MOST_AWAITED: usize = 16 << 20;
/// What a target counts for an answer that waits, beyond its bytes.
const ANSWER_OVERHEAD: usize = 1 << 10;

/// One of them, as the program gave it.
#[derive(Clone, Copy)]
pub struct Access<'a> {
    pub opcode: Opcode,
    pub peer: u64,
    pub remote: RmaIov,
    pub source: Parts<'a>,
    pub compared: Parts<'a>,
    pub result: Parts<'a>,
    pub data: u64,
    pub context: Context,
    pub flags: u64,
}

impl State {
    #[inline(always)]
    pub fn access(&mut self, access: Access) -> Result {
        let Access { opcode, remote, source, compared, result, context, .. } = access;
        let flags = access.flags | opcode.kind() | if opcode.reads() { FI_READ } else { FI_WRITE };
        let is_short = source.len() <= limits::INJECT;
        ensure(is_short || flags & FI_INJECT == 0, libc::EMSGSIZE)?;
        let &mut Route { peer, awaited, .. } = self.peers.get(&mut self.worker, access.peer)?;
        if awaited >= MOST_AWAITED {
            return self.refuse();
        }

        // Programs take a count of injects to mean that they have landed.
        let is_unanswered = is_short
            && !opcode.reads()
            && match flags & SILENT {
                0 => flags & (FI_INJECT_COMPLETE | REMOTE_LEVELS) == FI_INJECT_COMPLETE,
                _ => self.bindings.counters.of(flags).is_none(),
            };
        self.last_reply_tag += 1;
        let reply_tag = if is_unanswered { 0 } else { self.last_reply_tag };
        let data = (flags & FI_REMOTE_CQ_DATA != 0).then_some(access.data);
        let RmaIov { addr: address, len, key } = remote;
        let mut words = Default::default();
        let header = RmaHeader { opcode, key, address, reply_tag, len, data }.encode(&mut words);
        let mut active = Active::new(peer, HANDLER).header(header);
        // One that counts as done may not wait for a progress.
        if flags & FI_MORE != 0 && !is_unanswered {
            active = active.more();
        }

        let mut payload = None;
        if is_short {
            let bytes = if compared.len() == 0 {
                source.bytes(&mut self.scratch)
            } else {
                self.scratch.clear();
                [source, compared].into_iter().for_each(|it| it.append_to(&mut self.scratch));
                &self.scratch
            };
            match self.worker.try_send_active(active, bytes) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => return self.refuse(),
                Err(error) if flags & SILENT != 0 => return Err(explained(error)),
                Ok(()) if !is_unanswered => {}
                sent => {
                    let failure = sent.err().map(|error| Failure::of(&error));
                    self.bindings.complete(flags, record(context, flags, failure));
                    return Ok(());
                }
            }
        } else {
            let token = self.operations.slots.vacant_key() as u64 | PAYLOAD;
            payload = Some(self.worker.send_active(active, source.lend(), token));
        }
        let cost = ANSWER_OVERHEAD + result.len().min(limits::INJECT);
        self.peers.route(access.peer).into_iter().for_each(|route| route.awaited += cost);
        let reply = Selector::tag(reply_tag).channel(REPLIES).from(peer);
        let begin = |token| Some(self.worker.receive(reply, result.lend(), token));
        self.operations.add(
            (context, flags),
            (access.peer as usize, cost),
            Role::Access { payload, failure: None },
            begin,
        );
        Ok(())
    }

    /// It ends once both its payload has been sent and its reply has come, in either order.
    #[inline]
    pub(super) fn advance_access(&mut self, slot: usize, is_payload: bool, outcome: Outcome) {
        let Operation { request: reply, role: Role::Access { payload, failure }, .. } =
            &mut self.operations.slots[slot]
        else {
            return;
        };
        *(if is_payload { &mut *payload } else { &mut *reply }) = None::<Request>;
        let failed = match outcome {
            Ok(status) => status.immediate.map(denial),
            // The reply says why.
            Err(error) if error.kind() == ErrorKind::Declined => None,
            Err(error) => Some(Failure::of(&error)),
        };
        if let Some(failed) = failed {
            failure.get_or_insert(failed);
            reply.iter().chain(&*payload).for_each(|&other| self.worker.cancel(other));
        }
        if reply.is_none() && payload.is_none() {
            let failure = failure.take();
            let Operation { context, flags, start: address, capacity: cost, .. } =
                self.operations.slots.remove(slot);
            if let Some(route) = self.peers.route(address as u64) {
                route.awaited = route.awaited.saturating_sub(cost);
            }
            self.bindings.complete(flags, record(context, flags, failure));
        }
    }
}

#[cold]
fn denial(number: u64) -> Box<Failure> {
    let number = i32::try_from(number).ok().filter(|&it| it > 0).unwrap_or(libc::EIO);
    Failure::new(number, Some(super::target::cause_of(number).into()))
}
