//! What the owners, the network and hostile peers do.

use std::time::Duration;

use selvedge_core::frame::{HEADER_LEN, Header, kind};
use selvedge_core::remote::Way;

use super::super::{Fault, MAX_BODY};
use super::fabric::State;
use super::world::Weather::{self, Failing, Fair, Hostile};
use super::world::World;

/// Takes an end that is present.
type Action = fn(&mut World, usize);

const MOST_ENDS: usize = 48;

/// Each action with its greatest weight, and the least weather that has it.
const ACTIONS: [(Action, u32, Weather); 26] = [
    (World::send, 200, Fair),
    (World::move_wire, 200, Fair),
    (|world, at| _ = world.turn(world.ends[at].node), 100, Fair),
    (|world, at| world.try_to_sleep(world.ends[at].node), 40, Fair),
    (|world, at| world.nodes[world.ends[at].node].read_events(), 20, Fair),
    (|world, at| _ = world.serve(at), 60, Fair),
    (|world, at| _ = world.flush(at), 40, Fair),
    (|world, at| _ = world.take_frames(at, 1), 40, Fair),
    (World::read, 60, Fair),
    (World::access, 100, Fair),
    (World::update, 60, Fair),
    (World::stop_any_read, 30, Fair),
    (World::cancel_any_access, 30, Fair),
    (World::cancel_any_fetch, 10, Fair),
    (World::ask_epoch, 60, Fair),
    (World::withdraw, 60, Fair),
    (World::trim, 10, Fair),
    (World::stall_or_resume, 6, Fair),
    (World::add_connection, 4, Fair),
    (|world, at| world.ends[at].is_closing = true, 3, Fair),
    (|world, _| world.pass_time(world.now + Duration::from_millis(300)), 10, Fair),
    (World::abandon, 6, Failing),
    (World::abort, 4, Failing),
    (World::lose_path, 4, Failing),
    (World::refuse_post, 6, Failing),
    (World::forge, 20, Hostile),
];

/// Each case leaves some actions out, which reaches states that an even mix never would.
pub fn bag(world: &mut World) -> Vec<Action> {
    let mut bag = vec![ACTIONS[0].0];
    for (action, most, weather) in ACTIONS {
        if weather <= world.weather && world.rng.u8(..5) != 0 {
            bag.extend((0..world.rng.u32(1..=most)).map(|_| action));
        }
    }
    bag
}

impl World {
    pub fn act(&mut self, bag: &[Action]) {
        let Some(at) = self.rng.choice(self.present_ends()) else { return self.connect_any() };
        self.nodes[self.ends[at].node].is_asleep = false;
        self.set_parked(at, false);
        bag[self.rng.usize(..bag.len())](self, at);
    }

    fn send(&mut self, at: usize) {
        let packet = self.parts(at).1.plan().buffer - HEADER_LEN;
        let rng = &mut self.rng;
        let (count, batch) = ([1, 1, 1, 3, 20][rng.usize(..5)], rng.bool());
        for _ in 0..count {
            let len = match rng.u8(..64) {
                0 => MAX_BODY,
                1 => rng.usize(..=MAX_BODY),
                2..6 => rng.usize(packet - 1..=packet + 1),
                6..16 => rng.usize(..1000),
                16..32 => rng.usize(..250),
                _ => rng.usize(..2) * 8,
            };
            self.ends[at].backlog.push_back((len, batch));
        }
        self.put_backlog(at);
    }

    fn move_wire(&mut self, _: usize) {
        let (number, most) = (self.rng.usize(..self.ends.len()), 1 << self.rng.u8(..8));
        (0..most).find(|_| !self.fabric.borrow_mut().step(number));
    }

    fn read(&mut self, at: usize) {
        let len = [1, 1000, 4096, self.rng.usize(1..20_000)][self.rng.usize(..4)];
        self.start_read(at, len);
    }

    fn access(&mut self, at: usize) {
        let way = if self.rng.bool() { Way::Put } else { Way::Get };
        for _ in 0..[1, 1, 3, 40][self.rng.usize(..4)] {
            let len =
                [8, 8, self.rng.usize(1..300), self.rng.usize(1..10_000)][self.rng.usize(..4)];
            let is_pinned = self.rng.u8(..4) == 0;
            self.queue_access(at, way, len, is_pinned);
        }
        self.start_pieces(at);
    }

    fn stop_any_read(&mut self, at: usize) {
        if let Some(which) = self.rng.choice(0..self.ends[at].reads.len()) {
            self.stop_read(at, which);
        }
    }

    pub fn ask_epoch(&mut self, at: usize) {
        let withdrawals = self.ends[at ^ 1].withdrawals.len() as u32;
        let (end, queue_set) = self.parts(at);
        if end.question.is_none() {
            (end.question, end.asked) = (Some(withdrawals), end.asked + 1);
            queue_set.ask_epoch(end.index, end.asked);
        }
    }

    pub fn withdraw(&mut self, at: usize) {
        let possible = self.ends[at ^ 1].answered..=self.ends[at ^ 1].asked;
        let (end, queue_set) = self.parts(at);
        let commits = queue_set.withdraw(end.index);
        end.withdrawals.push(commits);
        assert!(possible.contains(&commits), "the epoch missed a commit");
    }

    fn cancel_any_access(&mut self, at: usize) {
        if let Some(which) = self.rng.choice(0..self.ends[at].accesses.len()) {
            self.cancel_access(at, which);
        }
    }

    fn trim(&mut self, at: usize) {
        let (end, queue_set) = self.parts(at);
        queue_set.trim(end.index);
    }

    fn stall_or_resume(&mut self, at: usize) {
        let is_stalled = self.fabric.borrow().pairs[at].is_stalled;
        self.stall(at, !is_stalled);
    }

    fn add_connection(&mut self, _: usize) {
        let first = self.ends.len();
        if first < MOST_ENDS {
            self.connect_any();
            (first..self.ends.len()).for_each(|at| self.probe(at));
        }
    }

    fn abort(&mut self, at: usize) {
        self.harm(at);
        let (end, queue_set) = self.parts(at);
        queue_set.fail(end.index, Fault::Other("aborted".into()));
    }

    fn lose_path(&mut self, at: usize) {
        self.harm(at);
        self.fabric.borrow_mut().fail_oldest(at);
    }

    fn refuse_post(&mut self, at: usize) {
        self.harm(at);
        self.fabric.borrow_mut().pairs[at].refuses = true;
    }

    /// Has a packet arrive that the other end's queue set never sent.
    pub fn inject(&mut self, at: usize, immediate: u32, bytes: &[u8]) {
        self.harm(at);
        [at, at ^ 1].into_iter().for_each(|at| self.ends[at].is_forged = true);
        let fabric = &mut *self.fabric.borrow_mut();
        fabric.has_forgeries = true;
        // The credit that it earns or grants lets the other end overrun its window too.
        [at, at ^ 1]
            .into_iter()
            .for_each(|at| fabric.cards[fabric.pairs[at].card].may_run_dry = true);
        if fabric.pairs[at].state == State::Ready {
            fabric.deliver(at, immediate, bytes);
        }
    }

    fn forge(&mut self, at: usize) {
        let (own, buffer) = (self.ends[at].index, self.parts(at).1.plan().buffer);
        for _ in 0..1 << self.rng.u8(..5) {
            let rng = &mut self.rng;
            let index = [rng.u32(..8), rng.u32(..1 << 24)].get(rng.usize(..16)).map_or(own, |&i| i);
            let credit = [1, rng.u32(..128)].get(rng.usize(..16)).map_or(0, |&credit| credit);
            let immediate = index << 8 | rng.u32(..2) << 7 | credit;
            let mut bytes = Vec::new();
            for _ in 0..rng.u8(..4) {
                let len = rng.usize(..300);
                let lies = [len + 1, MAX_BODY, MAX_BODY + 1, (1 << 24) - 1];
                let claimed = lies.get(rng.usize(..12)).map_or(len, |&lie| lie);
                bytes.extend(Header::new(kind::EAGER, 0, 0).with_body_len(claimed).to_bytes());
                bytes.resize(bytes.len() + len, rng.u8(..2) * rng.u8(..));
            }
            let lens = [rng.usize(..HEADER_LEN), buffer, buffer, buffer + 1];
            bytes.resize(lens.get(rng.usize(..16)).map_or(bytes.len(), |&len| len), 0);
            self.inject(at, immediate, &bytes);
        }
    }
}
