//! What the model's adapters do by themselves: one small step at a time, and as late as may be.

use selvedge_core::frame::HEADER_LEN;
use selvedge_core::remote::Update;

use super::super::{Action, Done, RECEIVE};
use super::adapter::POISON;
use super::fabric::{Completion, Event, Fabric, Request, State};

const LENGTH_ERROR: u32 = 1;
const FLUSHED: u32 = 5;
const RETRIES_EXCEEDED: u32 = 12;

impl Fabric {
    /// Takes one of the steps that a pair could take. False if there is none.
    pub fn step(&mut self, number: usize) -> bool {
        let pair = &self.pairs[number];
        match pair.state {
            State::Destroyed => false,
            State::Error => {
                self.rng.bool() && self.say_quiet(number)
                    || self.flush_one(number)
                    || self.say_quiet(number)
            }
            State::Ready if pair.is_stalled || pair.ended == pair.posted() => false,
            State::Ready if self.pairs[number ^ 1].state != State::Ready => {
                // The peer may well have all of it, and only the acknowledgement be lost.
                if self.rng.bool() || !self.acknowledge(number) {
                    self.fail_oldest(number);
                }
                true
            }
            State::Ready => {
                let steps = [Self::start, Self::acknowledge, Self::land, Self::write];
                let first = self.rng.usize(..steps.len());
                (first..first + steps.len()).any(|at| steps[at % steps.len()](self, number))
            }
        }
    }

    fn start(&mut self, number: usize) -> bool {
        let pair = &self.pairs[number];
        let at = pair.started;
        let Some(request) = pair.requests.get(at - pair.retired) else { return false };
        let (work, bytes) = (request.work, request.bytes.clone());
        let reading = || pair.unended().filter(|earlier| earlier.is_reading);
        if let Some(place) = request.local() {
            assert!(*self.memory.bytes(place, bytes.len()) == bytes, "it changed in flight");
        }
        match work.action {
            Action::Send { immediate } => {
                let overtakes = reading().any(|read| read.stopped_at.is_some_and(|by| by <= at));
                assert!(!overtakes, "a send overtook a stopped read");
                // A receive completes only after the writes that came before it.
                if pair.unended().any(|earlier| earlier.is_writing) {
                    return false;
                }
                self.place_writes(number, usize::MAX);
                let room = self.cards[self.pairs[number ^ 1].card].plan.buffer;
                assert!(bytes.len() <= room, "a packet is longer than the peer's buffers");
                if !self.deliver(number ^ 1, immediate, &bytes) {
                    return false;
                }
            }
            Action::Write(_) => self.pairs[number].request(at).is_writing = true,
            Action::Read(_) | Action::Update(..) => {
                self.pairs[number].request(at).is_reading = true
            }
        }
        self.pairs[number].started += 1;
        true
    }

    /// Has any one of the writes in the network arrive, as adaptive routing would.
    fn write(&mut self, number: usize) -> bool {
        let pair = &mut self.pairs[number];
        let writes: Vec<_> = pair.requests.iter_mut().filter(|it| it.is_writing).collect();
        let Some(write) = self.rng.choice(writes) else { return false };
        let Action::Write(to) = write.work.action else { unreachable!() };
        write.is_writing = false;
        pair.unplaced.push((to, write.bytes.clone()));
        let is_relaxed = self.cards[self.pairs[number ^ 1].card].is_relaxed;
        let most = if is_relaxed { self.rng.usize(..2) } else { 1 };
        self.place_writes(number, most);
        true
    }

    /// Has any `most` of the writes that wait in the peer's PCIe reach its memory.
    fn place_writes(&mut self, number: usize, most: usize) {
        let unplaced = &mut self.pairs[number].unplaced;
        for _ in 0..most.min(unplaced.len()) {
            let (to, bytes) = unplaced.swap_remove(self.rng.usize(..unplaced.len()));
            self.memory.bytes(to, bytes.len()).copy_from_slice(&bytes);
        }
    }

    /// Fetches the bytes of the oldest read, or performs the oldest atomic.
    fn land(&mut self, number: usize) -> bool {
        if self.pairs[number].requests.iter().any(|request| request.is_reading) {
            self.place_writes(number, usize::MAX);
        }
        let mut requests = self.pairs[number].requests.iter_mut();
        let Some(read) = requests.find(|request| request.is_reading) else { return false };
        let (Action::Read(from) | Action::Update(from, _)) = read.work.action else {
            unreachable!()
        };
        let remote = self.memory.bytes(from, read.work.local.len());
        let bytes = remote.to_vec();
        if let Action::Update(_, update) = read.work.action {
            let old = u64::from_ne_bytes(bytes[..].try_into().expect("an atomic is of one word"));
            let new = match update {
                Update::Add(amount) => old.wrapping_add(amount),
                Update::CompareSwap { expected, new } => {
                    if old == expected {
                        new
                    } else {
                        old
                    }
                }
            };
            remote.copy_from_slice(&new.to_ne_bytes());
        }
        self.memory.bytes(read.local().unwrap(), bytes.len()).copy_from_slice(&bytes);
        read.is_reading = false;
        true
    }

    fn acknowledge(&mut self, number: usize) -> bool {
        let pair = &mut self.pairs[number];
        let is_done = |request: &Request| !(request.is_reading || request.is_writing);
        let is_over = pair.ended < pair.started && is_done(pair.request(pair.ended));
        if is_over {
            self.end_oldest(number, 0);
        }
        is_over
    }

    /// A completion in which only the id, the status and the pair's number mean anything.
    fn bare(&mut self, number: usize, id: u64, status: u32) -> Done {
        // Rubbish that names a connection is more dangerous than rubbish that does not.
        let immediate = self.rng.u32(..) >> if self.rng.bool() { 22 } else { 0 };
        Done { id, status, pair_number: number as u32, len: self.rng.u32(..), immediate }
    }

    fn end_oldest(&mut self, number: usize, status: u32) {
        let pair = &mut self.pairs[number];
        let request = pair.request(pair.ended);
        let work = request.work;
        request.is_writing = false;
        if std::mem::take(&mut request.is_reading) {
            self.memory.bytes(request.local().unwrap(), work.local.len()).fill(POISON);
        }
        pair.ended += 1;
        let (card, ended) = (pair.card, Some(pair.ended));
        if work.signalled || status != 0 {
            let done = self.bare(number, work.id, status);
            self.cards[card].complete(Completion { done, ended });
        }
    }

    /// Fails the pair, as a lost path would.
    pub fn fail_oldest(&mut self, number: usize) {
        let pair = &self.pairs[number];
        if pair.state == State::Ready && pair.ended < pair.posted() {
            self.end_oldest(number, RETRIES_EXCEEDED);
            self.break_pair(number);
        }
    }

    /// Puts a packet in a receive buffer. False if the receiver is not ready.
    pub fn deliver(&mut self, to: usize, immediate: u32, bytes: &[u8]) -> bool {
        let card = &mut self.cards[self.pairs[to].card];
        let Some(buffer) = card.receive_queue.pop_front() else {
            assert!(card.may_run_dry, "the receiver is not ready, though its windows fit");
            return false;
        };
        if bytes.len() > card.plan.buffer {
            self.fail_receive(to, buffer, LENGTH_ERROR);
            self.break_pair(to);
            return true;
        }
        let (place, dirty) = (card.place(buffer), &mut card.buffers[buffer as usize].dirty);
        let is_untouched = *self.memory.bytes(place, *dirty) == vec![POISON; *dirty];
        assert!(is_untouched, "a receive buffer was written while it was posted");
        *dirty = bytes.len().max(*dirty);
        self.memory.bytes(place, bytes.len()).copy_from_slice(bytes);
        let (id, len) = (RECEIVE | u64::from(buffer), bytes.len() as u32);
        let done = Done { id, status: 0, pair_number: to as u32, len, immediate };
        card.complete(Completion { done, ended: None });
        true
    }

    fn fail_receive(&mut self, number: usize, buffer: u32, status: u32) {
        let mut done = self.bare(number, RECEIVE | u64::from(buffer), status);
        let pair = &self.pairs[number];
        let card = &mut self.cards[pair.card];
        // The worst rubbish looks like a sound packet.
        if let Some(id) = pair.id.filter(|_| self.rng.bool()) {
            (done.len, done.immediate) = (HEADER_LEN as u32, id.index << 8);
            self.memory.bytes(card.place(buffer), HEADER_LEN).fill(0);
        }
        card.complete(Completion { done, ended: None });
    }

    /// Puts a pair in the error state.
    pub fn break_pair(&mut self, number: usize) {
        self.place_writes(number, usize::MAX);
        let peer = &self.pairs[number ^ 1];
        let is_receiving = peer.started < peer.posted() && self.rng.bool();
        let pair = &mut self.pairs[number];
        if pair.state == State::Ready {
            (pair.state, pair.owes_quiet_event) = (State::Error, self.rng.u8(..4) != 0);
            let card = &mut self.cards[pair.card];
            pair.torn_receive = is_receiving.then(|| card.receive_queue.pop_front()).flatten();
        }
    }

    pub fn flush_receive(&mut self, number: usize) -> bool {
        let buffer = self.pairs[number].torn_receive.take();
        buffer.map(|buffer| self.fail_receive(number, buffer, FLUSHED)).is_some()
    }

    pub fn flush_one(&mut self, number: usize) -> bool {
        let pair = &self.pairs[number];
        let any = pair.ended < pair.posted();
        if any {
            self.end_oldest(number, FLUSHED);
        }
        any
    }

    /// The event follows the last receive, but may come before the send queue is flushed.
    fn say_quiet(&mut self, number: usize) -> bool {
        if self.flush_receive(number) {
            return true;
        }
        let pair = &mut self.pairs[number];
        let id = pair.id.filter(|_| std::mem::take(&mut pair.owes_quiet_event));
        self.cards[pair.card].events.extend(id.map(|id| (id, Event::Quiet)));
        id.is_some()
    }
}
