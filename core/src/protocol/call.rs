//! Request and reply.
//!
//! A call is one operation to the program, and has two of its own: the active message, and a
//! receive whose tag is the call's request. It ends when both have. A reply that finds no receive
//! is discarded, so a call can be given up at any moment.

use super::ops::{Owner, Shape, Stage};
use super::{Finished, Protocol};
use crate::active::Excuse;
use crate::envelope::REPLY_CHANNEL;
use crate::link::{Link, Put};
use crate::matching::Pattern;
use crate::memory::Memory;
use crate::{Active, Caller, Error, ErrorKind, Outcome, Request, Status, error};

pub(super) struct Call<M> {
    /// The parts that have not ended.
    question: Option<Request>,
    answer: Option<Request>,
    reply: Option<(Status, M)>,
    /// The first that either part ended with.
    error: Option<Error>,
    outcome: Outcome,
}

fn reply_status(caller: Caller, len: usize) -> Status {
    Status { peer: caller.peer, channel: REPLY_CHANNEL, tag: caller.call, immediate: None, len }
}

impl<L: Link, M: Memory> Protocol<L, M> {
    pub fn call(&mut self, active: Active<'_>, memory: M, token: u64) -> Request {
        let call = self.start_for(Owner::Program, token, M::default(), active.status(0));
        self.ops[call].stage = Stage::Calling;
        let request = self.ops[call].request;

        let answer = self.start_for(Owner::Call, call.into(), M::default(), active.status(0));
        let op = &mut self.ops[answer];
        (op.stage, op.shape, op.allocates) = (Stage::Posted, Shape::Unallocated, true);
        let channel = REPLY_CHANNEL.into();
        let pattern = Pattern { source: active.peer, tag: request.0, ignore: 0, channel };
        self.posted.push(pattern, answer);

        // It fails if the peer has gone, and that ends the receive too.
        let status = Status { immediate: Some(request.0), ..active.status(0) };
        let question = self.start_for(Owner::Call, call.into(), memory, status);
        let state = Call {
            question: Some(self.ops[question].request),
            answer: Some(self.ops[answer].request),
            reply: None,
            error: None,
            outcome: Outcome::Unknown,
        };
        self.calls.insert(call, state);
        self.queue_active(question, active.header);
        self.settle_own();
        self.watch(request, active.deadline);
        request
    }

    pub(super) fn cancel_call(&mut self, call: u32, kind: ErrorKind) {
        let parts = self.calls.get(&call).map(|state| [state.question, state.answer]);
        parts.into_iter().flatten().flatten().for_each(|part| self.cancel(part, kind));
        self.settle_own();
    }

    pub(super) fn on_call_part(&mut self, part: Finished<M>) {
        let call = part.token as u32;
        let Some(state) = self.calls.get_mut(&call) else { return };
        let mut failure = part.result.as_ref().err().cloned();
        if state.question.take_if(|question| *question == part.request).is_some() {
            self.ops[call].memory = part.memory;
            // A handler that leaves the payload may still reply, and its worker will if it does not.
            failure = failure.filter(|error| error.kind() != ErrorKind::Declined);
            state.outcome = failure.as_ref().map_or(Outcome::Unknown, Error::outcome);
        } else {
            (state.answer, state.reply) = (None, part.result.ok().map(|got| (got, part.memory)));
        }
        let has_failed = failure.is_some();
        state.error = state.error.take().or(failure);
        match state.question.or(state.answer) {
            Some(other) if has_failed => self.cancel(other, ErrorKind::Cancelled),
            Some(_) => {}
            None => self.finish_call(call),
        }
    }

    fn finish_call(&mut self, call: u32) {
        let Some(Call { reply, error, outcome, .. }) = self.calls.remove(&call) else { return };
        let op = &mut self.ops[call];
        let Status { peer, tag: id, .. } = op.status;
        let result = match reply {
            Some((Status { immediate: None, len, .. }, memory)) => {
                (op.status.len, op.memory) = (len, memory);
                Ok(())
            }
            Some((Status { immediate: Some(excuse), .. }, _)) => {
                let (name, why) = (self.name(peer), Excuse::text(excuse));
                let text = format!("a call to {name} failed: its handler {id} {why}");
                let has_run = excuse != Excuse::NoHandler as u64;
                let outcome = if has_run { Outcome::Unknown } else { Outcome::NotDone };
                Err(error::about(peer, ErrorKind::Declined, text).with_outcome(outcome))
            }
            None => Err(error.expect("a call with no reply has failed").with_outcome(outcome)),
        };
        self.ops.finish(call, result);
    }

    /// Puts a short reply on its link if it can go now.
    #[inline]
    pub fn put_reply_now(&mut self, caller: Caller, bytes: &[u8]) -> bool {
        let status = reply_status(caller, bytes.len());
        let Some(state) = self.peers.get_mut(caller.peer) else { return false };
        let is_put =
            state.takes_whole(bytes.len()) && state.put_eager(&status, bytes, true) != Put::Full;
        if is_put {
            state.load.note_reply(bytes.len());
            if state.is_overloaded {
                self.reconsider(caller.peer.slot());
            }
        }
        is_put
    }

    pub fn post_reply(&mut self, caller: Caller, memory: M) -> Result<(), Error> {
        self.post_on_own_channel(reply_status(caller, 0), memory)
    }

    /// Fails a call. If it has had its reply, the caller discards this one.
    pub fn excuse_call(&mut self, caller: Caller, excuse: Excuse) {
        let status = Status { immediate: Some(excuse as u64), ..reply_status(caller, 0) };
        // A caller that has gone needs no answer.
        _ = self.post_on_own_channel(status, M::default());
    }

    fn post_on_own_channel(&mut self, status: Status, memory: M) -> Result<(), Error> {
        self.post_by(status, None, memory, Self::queue_on_own_channel)
    }
}
