//! Request and reply.
//!
//! A call is one operation to the program, and has two of its own: the active message, and a
//! receive whose tag is the call's request. It ends when both have. A reply that finds no receive
//! is discarded, so a call can be given up at any moment.

use crate::active::NoReply;
use crate::memory::Memory;
use crate::request::{Finished, Requests, Side, Slot};
use crate::{Error, ErrorKind, Outcome, Request, Status, error};

struct Call<M> {
    /// The parts that have not ended.
    send: Option<Request>,
    receive: Option<Request>,
    reply: Option<(Status, M)>,
    /// The first that either part ended with.
    error: Option<Error>,
    outcome: Outcome,
}

pub(crate) struct Calls<M>(Side<Call<M>>);

impl<M: Memory> Calls<M> {
    pub fn new() -> Self {
        Self(Side::default())
    }

    /// Gives the call's key in the side table.
    pub fn add(&mut self, send: Request, receive: Request) -> u32 {
        let (send, receive, outcome) = (Some(send), Some(receive), Outcome::Unknown);
        self.0.insert(Call { send, receive, reply: None, error: None, outcome })
    }

    pub fn parts(&self, side: u32) -> [Option<Request>; 2] {
        [self.0[side].send, self.0[side].receive]
    }

    /// Takes the end of one part, and ends the call after both. It gives the other part, if that has
    /// to be cancelled. `name` is the callee's.
    pub fn on_part(
        &mut self,
        requests: &mut Requests<M>,
        part: Finished<M>,
        name: &str,
    ) -> Option<Request> {
        let slot = part.token as Slot;
        let call = &mut self.0[requests[slot].side];
        let mut failure = part.result.as_ref().err().cloned();
        if call.send.take_if(|send| *send == part.request).is_some() {
            requests[slot].memory = part.memory;
            // A handler that leaves the payload may still reply, and its worker will if it does not.
            failure = failure.filter(|error| error.kind() != ErrorKind::Declined);
            call.outcome = failure.as_ref().map_or(Outcome::Unknown, Error::outcome);
        } else {
            (call.receive, call.reply) = (None, part.result.ok().map(|got| (got, part.memory)));
        }
        let (has_failed, other) = (failure.is_some(), call.send.or(call.receive));
        call.error = call.error.take().or(failure);
        if other.is_none() {
            self.finish(requests, slot, name);
        }
        other.filter(|_| has_failed)
    }

    fn finish(&mut self, requests: &mut Requests<M>, slot: Slot, name: &str) {
        let record = &mut requests[slot];
        let Call { reply, error, outcome, .. } = self.0.remove(record.side);
        let result = match reply {
            Some((Status { immediate: None, len, .. }, memory)) => {
                (record.len, record.memory) = (len, memory);
                Ok(())
            }
            Some((Status { immediate: Some(reason), .. }, _)) => {
                let (id, why) = (record.tag, NoReply::text(reason));
                let text = format!("a call to {name} failed: its handler {id} {why}");
                let has_run = reason != NoReply::NoHandler as u64;
                let outcome = if has_run { Outcome::Unknown } else { Outcome::NotDone };
                Err(error::about(record.peer, ErrorKind::Declined, text).with_outcome(outcome))
            }
            None => Err(error.expect("a call with no reply has failed").with_outcome(outcome)),
        };
        requests.finish(slot, result);
    }
}
