//! Starts calls, and sends their replies.

use super::Protocol;
use crate::active::NoReply;
use crate::envelope::pattern::Pattern;
use crate::envelope::{Level, REPLY_CHANNEL};
use crate::link::Link;
use crate::memory::Memory;
use crate::request::{Purpose, Queue, State};
use crate::{Active, Caller, Error, Request, Status};

fn reply_status(caller: Caller, len: usize) -> Status {
    Status { peer: caller.peer, channel: REPLY_CHANNEL, tag: caller.call, immediate: None, len }
}

impl<L: Link, M: Memory> Protocol<L, M> {
    pub fn call(&mut self, active: Active<'_>, memory: M, token: u64) -> Request {
        let call = self.requests.start_with(Queue::PROGRAM, token, M::default(), &active.status(0));
        let request = self.requests[call].request();
        let mut status = Status { immediate: Some(request.0), ..active.status(0) };
        let put = self.offer_active(&mut status, active.header, &memory);

        let receive = self.requests.start_for(Purpose::Call, call.into(), M::default(), &status);
        let channel = REPLY_CHANNEL.into();
        let record = &mut self.requests[receive];
        record.set_pattern(&Pattern { source: active.peer, tag: request.0, ignore: 0, channel });
        record.allocates = true;
        self.posted.push(&mut self.requests, receive);

        // It fails if the peer has gone, and that ends the receive too.
        let send = self.requests.start_for(Purpose::Call, call.into(), memory, &status);
        let side = self.calls.add(self.requests[send].request(), self.requests[receive].request());
        (self.requests[call].state, self.requests[call].side) = (State::Call, side);
        self.after_put(send, put, None, |protocol| protocol.queue_active(send, active.header));
        self.reap_internal();
        self.set_deadline_if_any(request, active.deadline);
        request
    }

    /// Puts a short reply on its link if it can go now.
    #[inline]
    pub fn put_reply_now(&mut self, caller: Caller, bytes: &[u8]) -> bool {
        let Some(state) = self.peers.get_mut(caller.peer) else { return false };
        let is_put = state.put_whole(&reply_status(caller, bytes.len()), bytes, true);
        if is_put {
            state.load.note_reply(bytes.len());
            if state.is_overloaded {
                self.reconsider(caller.peer.slot());
            }
        }
        is_put
    }

    pub fn post_reply(&mut self, caller: Caller, memory: M) -> Result<(), Error> {
        self.post_answer(reply_status(caller, 0), memory)
    }

    /// Fails a call. If it has had its reply, the caller discards this one.
    pub fn fail_call(&mut self, caller: Caller, reason: NoReply) {
        let status = Status { immediate: Some(reason as u64), ..reply_status(caller, 0) };
        // A caller that has gone needs no answer.
        _ = self.post_answer(status, M::default());
    }

    fn post_answer(&mut self, status: Status, memory: M) -> Result<(), Error> {
        self.post_by(status, None, memory, |protocol, send| {
            protocol.queue_send(send, Level::Sent, &[])
        })
    }
}
