//! The simulated programs' active messages and calls, and their handlers.

use fastrand::Rng;
use selvedge_core::{
    Active, ActiveMessage, Caller, Claim, ErrorKind, Finished, MAX_HEADER, MAX_TRY_SEND, NoReply,
    Queue, Selector, Target,
};

use crate::above::Guests;
use crate::actions::length;
use crate::active_ledger::{ActiveLedger, Record, Replying, Taking};
use crate::ledger::payload;
use crate::sights::Sight;
use crate::world::{Node, Pending, Worker, World};

/// What a handler has left for its program to do.
#[derive(Clone, Copy)]
pub enum Chore {
    Receive(usize, Claim),
    Reply(usize, Caller),
}

/// Records a new message, and gives its index, its header and its payload.
fn compose(rng: &mut Rng, ledger: &mut ActiveLedger, [from, to]: [usize; 2]) -> Letter {
    let (id, header_len) = (ledger.records.len(), [8, 8, 41, MAX_HEADER][rng.usize(..4)]);
    let len = if rng.bool() { rng.usize(MAX_TRY_SEND..40_000) } else { length(rng) };
    let taking = [Taking::Leaves, Taking::Receives, Taking::Claims][rng.usize(..3)];
    let (panics, forwards) = (rng.u8(..8) == 0, rng.u8(..4) == 0);
    let (replying, result, has_completion, was_in_place, has_landed) = Default::default();
    ledger.records.push(Record {
        from,
        to,
        header_len,
        len,
        taking,
        replying,
        panics,
        forwards,
        result,
        has_completion,
        was_in_place,
        has_landed,
    });
    Letter { id, header: header_of(id, header_len), payload: payload(id, len).to_vec() }
}

struct Letter {
    id: usize,
    header: Vec<u8>,
    payload: Vec<u8>,
}

fn header_of(id: usize, len: usize) -> Vec<u8> {
    [&id.to_le_bytes()[..], payload(id + 1, len - 8)].concat()
}

fn reply_to(id: usize, record: &Record) -> &'static [u8] {
    payload(id + 2, record.replying.unwrap().1)
}

/// Replies as a worker does: at once if the link takes it, and otherwise in turn.
fn reply(protocol: &mut Worker, caller: Caller, bytes: &[u8]) {
    if !protocol.put_reply_now(caller, bytes) {
        // If the caller has gone, the ledger finds that it heard so.
        _ = protocol.post_reply(caller, bytes.to_vec());
    }
}

impl Guests<'_> {
    fn forward(&mut self, protocol: &mut Worker) {
        let to = (self.at + self.rng.usize(1..self.peers.len())) % self.peers.len();
        let Letter { id, header, payload } = compose(self.rng, self.actives, [self.at, to]);
        let active = Active::new(self.peers[to], id as u16).header(&header);
        let is_put = protocol.put_active_now(&active, &payload);
        let result = if is_put { Ok(()) } else { protocol.post_active(active, payload) };
        self.actives.records[id].result = Some(result);
    }

    pub fn run_handler(
        &mut self,
        protocol: &mut Worker,
        message: &ActiveMessage<'_>,
    ) -> Option<NoReply> {
        let id = usize::from_le_bytes(*message.header().first_chunk().unwrap());
        self.actives.note_run(id, message.payload().is_some());
        if self.actives.records[id].forwards {
            self.forward(protocol);
        }
        let record = &self.actives.records[id];
        match record.taking {
            Taking::Leaves => {}
            Taking::Receives => {
                let claim = protocol.claim_payload(message);
                protocol.receive_payload(Queue::above(0), claim, Target::Allocate, id as u64);
            }
            Taking::Claims => {
                self.chores.push(Chore::Receive(id, protocol.claim_payload(message).unwrap()));
            }
        }
        let mut answer = || reply(protocol, message.promise_reply().unwrap(), reply_to(id, record));
        match record.replying.map(|(replying, _)| replying) {
            None => assert_eq!(message.promise_reply(), None),
            Some(Replying::Never) => {}
            Some(Replying::AtOnce) => answer(),
            Some(Replying::Twice) => (0..2).for_each(|_| answer()),
            Some(Replying::Later) => {
                self.chores.push(Chore::Reply(id, message.promise_reply().unwrap()))
            }
        }
        // Last, since what was sent meanwhile must not have disturbed the bytes.
        assert_eq!((record.to, self.peers[record.from]), (self.at, message.peer()));
        assert_eq!((message.id(), message.len()), (id as u16, record.len));
        assert!(message.header() == header_of(id, record.header_len), "{id} is damaged");
        match message.payload() {
            Some(bytes) => assert!(bytes == payload(id, record.len), "{id} is damaged"),
            None => assert!(record.header_len + record.len > MAX_TRY_SEND),
        }
        record.panics.then_some(NoReply::Panicked)
    }
}

impl World {
    fn start_active(&mut self, at: usize, to: usize, replying: Option<(Replying, usize)>) {
        let Letter { id, header, payload } = compose(&mut self.rng, &mut self.actives, [at, to]);
        let active = Active::new(self.nodes[at].peers[to], id as u16).header(&header);
        let deadline = self.deadline();
        let active = deadline.map_or(active, |when| active.deadline(when));
        let (record, node) = (&mut self.actives.records[id], &mut self.nodes[at]);
        (record.replying, record.has_completion) = (replying, true);
        let request = match replying {
            Some(_) => node.protocol.call(active, payload, 0),
            None => node.protocol.send_active(active, payload, 0),
        };
        node.note_deadline(request, deadline);
        node.pending.push((request, Pending::Active(id)));
    }

    pub fn send_active(&mut self, at: usize, to: usize) {
        self.start_active(at, to, None);
    }

    pub fn call(&mut self, at: usize, to: usize) {
        let ways = [Replying::Never, Replying::AtOnce, Replying::Twice, Replying::Later];
        let replying = (ways[self.rng.usize(..4)], length(&mut self.rng));
        self.start_active(at, to, Some(replying));
    }

    pub fn try_send_active(&mut self, at: usize, to: usize) {
        let Letter { id, header, mut payload } =
            compose(&mut self.rng, &mut self.actives, [at, to]);
        payload.truncate(MAX_TRY_SEND - header.len());
        let active = Active::new(self.nodes[at].peers[to], id as u16).header(&header);
        let active = if self.rng.bool() { active.more() } else { active };
        let result = self.nodes[at].protocol.try_send_active(active, &payload);
        let record = &mut self.actives.records[id];
        (record.len, record.result) = (payload.len(), Some(result));
    }

    /// Does one thing that a handler put off. False if there was none.
    pub fn do_chore(&mut self, at: usize) -> bool {
        let Node { protocol, pending, chores, .. } = &mut self.nodes[at];
        let Some(pick) = self.rng.choice(0..chores.len()) else { return false };
        match chores.swap_remove(pick) {
            Chore::Reply(id, caller) => {
                reply(protocol, caller, reply_to(id, &self.actives.records[id]))
            }
            Chore::Receive(id, claim) => {
                let request = protocol.receive(Selector::claimed(claim), Target::Allocate, 0);
                pending.push((request, Pending::Payload(id, claim)));
            }
        }
        true
    }

    pub fn judge_payload(&mut self, id: usize, finished: &Finished<Vec<u8>>) {
        let record = &mut self.actives.records[id];
        match &finished.result {
            Ok(_) => {
                assert!(finished.memory == payload(id, record.len), "{id} is damaged");
                assert!(!std::mem::replace(&mut record.has_landed, true), "{id} landed twice");
                self.sights.see(Sight::ActivePayloadLanded);
            }
            Err(error) => {
                let is_cancelled = error.kind() == ErrorKind::Cancelled;
                let is_given_up = record.panics && matches!(record.taking, Taking::Claims);
                let may_fail = is_cancelled || is_given_up || record.was_in_place == Some(false);
                assert!(may_fail, "{record:?}: {error}");
            }
        }
    }

    pub fn judge_active(&mut self, id: usize, Finished { result, memory, .. }: Finished<Vec<u8>>) {
        let record = &mut self.actives.records[id];
        let is_reply = result.is_ok() && record.replying.is_some();
        self.sights.see_if(is_reply, Sight::CallAnswered);
        let expected = if is_reply { reply_to(id, record) } else { payload(id, record.len) };
        assert!(memory == expected, "{record:?} ended in {result:?} with the wrong buffer");
        record.result = Some(result.map(|status| assert_eq!(status.len, expected.len())));
    }
}
