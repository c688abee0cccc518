//! Lists of puts or gets, and the messages that tell their targets of them.

use super::Protocol;
use crate::envelope::Level;
use crate::link::Link;
use crate::memory::Memory;
use crate::piece::Checked;
use crate::request::{Finished, Purpose, SendState, Slot, State};
use crate::rma::Verb;
use crate::{Access, Envelope, Error, ErrorKind, Notify, Outcome, Piece, Request, Status, error};

/// What a list has besides its buffer.
pub struct AccessList<M> {
    pub pieces: Vec<Piece>,
    /// The pieces' local places are addresses.
    pub is_raw: bool,
    pub notification: Option<(Envelope, M)>,
}

/// A list that has a notification is two operations of the protocol's own, one after the other.
pub(super) struct Notifying<M> {
    pub part: Request,
    /// Until the list has ended.
    message: Option<(Envelope, M)>,
}

fn check<M: Memory>(
    access: &Access,
    verb: Verb,
    memory: &mut M,
    list: &mut AccessList<M>,
) -> Result<Checked, Error> {
    let invalid = |text| Err(error::new(ErrorKind::InvalidInput, text));
    if matches!(verb, Verb::Get) && (0..memory.parts()).any(|part| memory.sink(part).is_none()) {
        return invalid("a get needs a buffer that can be written; give a Vec or a SharedBuffer");
    }
    if let Some((envelope, _)) = &list.notification {
        super::send::check_channel(envelope.channel)?;
        if envelope.peer != access.peer {
            return invalid(
                "a list's notification goes to the peer that it accesses; address it there",
            );
        }
    }
    let pieces = std::mem::take(&mut list.pieces);
    Checked::list(pieces, (!list.is_raw).then_some(&*memory), access.offset)
}

impl<L: Link, M: Memory> Protocol<L, M> {
    /// # Safety
    /// The pieces of a raw list must be valid for reading, and not change, until it has completed.
    pub unsafe fn put_list(
        &mut self,
        access: Access,
        memory: M,
        list: AccessList<M>,
        notify: Notify,
    ) -> Request {
        self.start_list(&access, Verb::Put(access.signal), (memory, list), notify)
    }

    /// # Safety
    /// The pieces of a raw list must be valid for writing until it has completed.
    pub unsafe fn get_list(
        &mut self,
        access: Access,
        memory: M,
        list: AccessList<M>,
        notify: Notify,
    ) -> Request {
        self.start_list(&access, Verb::Get, (memory, list), notify)
    }

    fn start_list(
        &mut self,
        access: &Access,
        verb: Verb,
        (mut memory, mut list): (M, AccessList<M>),
        notify: Notify,
    ) -> Request {
        let checked = check(access, verb, &mut memory, &mut list);
        let whole = match self.start_notified(access, memory, notify) {
            Ok(whole) => whole,
            Err(refused) => return refused,
        };
        let (request, mut op) = (self.requests[whole].request(), whole);
        let checked = match checked {
            Ok(checked) => checked,
            Err(error) => {
                self.requests.fail(whole, error);
                return request;
            }
        };
        if let message @ Some(_) = list.notification {
            let memory = std::mem::take(&mut self.requests[whole].memory);
            op = self.requests.start_for(
                Purpose::List,
                whole.into(),
                memory,
                &Status::of_peer(access.peer),
            );
            let side =
                self.notifying.insert(Notifying { part: self.requests[op].request(), message });
            let record = &mut self.requests[whole];
            (record.state, record.side, record.len) = (State::Notifying, side, checked.len);
        }
        self.queue_checked(op, (access.op(verb), checked, true));
        self.reap_internal();
        self.set_deadline_if_any(request, access.deadline);
        request
    }

    /// Whether a list of this peer's has just ended, and its notification has yet to be queued.
    pub(super) fn owes_notification(&mut self, slot: u32) -> bool {
        let peer = self.peers[slot].peer;
        self.notifying.iter_mut().any(|list| {
            list.message.as_ref().is_some_and(|(envelope, _)| envelope.peer == peer)
                && self.requests.pending(list.part).is_none()
        })
    }

    /// Its list was accepted before any close or flush that is waiting, so those cover it.
    fn queue_notification(&mut self, send: Slot, level: Level) {
        let record = &mut self.requests[send];
        (record.len, record.level) = (record.memory.source_len(), level);
        record.state = State::Send(SendState::Queued);
        let (peer, slot) = (record.peer, record.peer.slot());
        match self.peers.require(peer) {
            Ok(state) if !state.lifecycle.has_ended() => {
                self.peers[slot].backlog.push_before_flushes(&mut self.requests, send);
                self.peers.schedule(slot);
                self.transmit(slot);
            }
            state => self.requests.fail(send, state.map_or_else(|error| error, |it| it.refusal())),
        }
    }

    /// A message follows every put that has completed, so it can go as soon as the list has.
    pub(super) fn on_list_part(&mut self, part: Finished<M>) {
        let whole = part.token as Slot;
        let side = self.requests[whole].side;
        let result = match (self.notifying[side].message.take(), part.result) {
            (Some((envelope, message)), result) => {
                self.requests[whole].memory = part.memory;
                if result.is_ok() {
                    let send = self.requests.start_for(
                        Purpose::List,
                        part.token,
                        message,
                        &envelope.status(0),
                    );
                    self.notifying[side].part = self.requests[send].request();
                    self.queue_notification(send, envelope.level);
                    return self.set_deadline_if_any(self.notifying[side].part, envelope.deadline);
                }
                result
            }
            (None, result) => result.map_err(|error| error.with_outcome(Outcome::Unknown)),
        };
        self.notifying.remove(side);
        self.requests.finish(whole, result.map(drop));
    }
}
