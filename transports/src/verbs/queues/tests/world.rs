//! Workers, the connections between them, and the checks that they all come to rest.

use std::time::{Duration, Instant};

use fastrand::Rng;
use selvedge_core::Protocol;

use super::super::{Agreement, Owner, Plan, QueueSet};
use super::adapter::StrictAdapter;
use super::audit;
use super::end::End;
use super::fabric::{Fabric, QueuePair, Shared, State};
use super::memory::place_of;
use super::node::Node;
use crate::transport::AnyLink;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Weather {
    Fair,
    Failing,
    Hostile,
}

pub struct World {
    pub rng: Rng,
    pub weather: Weather,
    pub nodes: Vec<Node>,
    pub ends: Vec<End>,
    pub fabric: Shared,
    pub now: Instant,
    /// Only a protocol makes the handles that name owners.
    handles: Protocol<AnyLink, Vec<u8>>,
}

fn random_plan(rng: &mut Rng) -> Plan {
    let least = Plan::within(0);
    match rng.u8(..16) {
        0 => Plan::within(usize::MAX),
        1..5 => Plan::within(rng.usize(..400 << 10)),
        5..10 => least,
        // A few connections then exhaust the entries, as hundreds would in a real plan.
        _ => {
            let entries = rng.u32(12..48);
            let (depth, signal_every) = (entries / 3, entries / 12);
            Plan { entries, depth, signal_every, sends: rng.u32(2..12), ..least }
        }
    }
}

impl World {
    pub fn new(weather: Weather, seed: u64, plans: &[Plan]) -> Self {
        let mut rng = Rng::with_seed(seed);
        let fabric = Fabric::shared(rng.fork());
        let nodes = plans.iter().map(|&plan| Node::new(&fabric, plan)).collect();
        let (ends, now, handles) = (Vec::new(), Instant::now(), Protocol::new(0, 0));
        Self { rng, weather, nodes, ends, fabric, now, handles }
    }

    pub fn random(weather: Weather, seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let plans: Vec<_> = (0..rng.usize(2..5)).map(|_| random_plan(&mut rng)).collect();
        let mut world = Self::new(weather, rng.u64(..), &plans);
        world.fabric.borrow_mut().is_grudging = weather > Weather::Fair && rng.u8(..8) == 0;
        (0..1 << rng.u8(..5)).for_each(|_| world.connect_any());
        world
    }

    pub fn parts(&mut self, at: usize) -> (&mut End, &mut QueueSet<StrictAdapter>) {
        let end = &mut self.ends[at];
        let queue_set = &mut self.nodes[end.node].queue_set;
        (end, queue_set)
    }

    pub fn present_ends(&self) -> Vec<usize> {
        (0..self.ends.len()).filter(|&at| !self.ends[at].is_gone).collect()
    }

    /// Excuses a connection from delivering.
    pub fn harm(&mut self, at: usize) {
        [at, at ^ 1].into_iter().for_each(|at| self.ends[at].is_harmed = true);
    }

    pub fn stall(&mut self, at: usize, is_stalled: bool) {
        let pairs = &mut self.fabric.borrow_mut().pairs;
        [at, at ^ 1].into_iter().for_each(|at| pairs[at].is_stalled = is_stalled);
    }

    /// It does nothing if a queue set is full.
    pub fn connect_any(&mut self) {
        let (count, rng) = (self.nodes.len(), &mut self.rng);
        let one = rng.usize(..count);
        let nodes = [one, (one + rng.usize(1..count)) % count];
        let inline = [0; 2].map(|_| [0, 16, 24, 60, 220, 512][rng.usize(..6)]);
        let chunk = [1000, 4096, 1 << 20][rng.usize(..3)];
        if nodes.iter().all(|&node| self.nodes[node].queue_set.next_id().is_some()) {
            self.connect(nodes, inline, chunk);
        }
    }

    /// Gives the number of the first node's end.
    pub fn connect(&mut self, nodes: [usize; 2], inline: [usize; 2], chunk: usize) -> usize {
        let first = self.ends.len();
        let pairs = [0, 1].map(|side| QueuePair {
            card: self.nodes[nodes[side]].card,
            inline: inline[side],
            ..QueuePair::default()
        });
        self.fabric.borrow_mut().pairs.extend(pairs);
        let terms = nodes.map(|node| {
            let peer = self.handles.add_peer(String::new());
            let (index, epoch) = self.nodes[node].add(self.ends.len(), peer);
            self.nodes[node].is_asleep = false;
            self.ends.push(End { node, index, peer: Some(peer), ..End::default() });
            (index, epoch, self.nodes[node].queue_set.plan())
        });
        let packet = terms[0].2.buffer.min(terms[1].2.buffer);
        for side in [0, 1] {
            let ((index, epoch, Plan { window, .. }), inline) = (terms[1 - side], inline[side]);
            let card = self.nodes[nodes[1 - side]].card;
            let is_relaxed = self.fabric.borrow().cards[card].is_relaxed;
            let (end, queue_set) = self.parts(first + side);
            let agreement =
                Agreement { index, window, packet, gbps: 100, inline, chunk, epoch, is_relaxed };
            queue_set.agree(end.index, agreement);
            queue_set.set_parked(end.index, false);
            self.note_demand(nodes[side]);
        }
        first
    }

    /// Beside its window, a peer may have two packets of credit unpolled. And up to an eighth of
    /// the buffers wait to be posted together.
    fn note_demand(&mut self, node: usize) {
        let peers = self.ends.iter().filter(|end| end.node == node).count() as u32;
        let fabric = &mut *self.fabric.borrow_mut();
        let card = &mut fabric.cards[self.nodes[node].card];
        let Plan { window, receives, .. } = card.plan;
        card.may_run_dry |=
            fabric.is_grudging || peers * (window + 2) + receives / 8 > receives + 1;
    }

    /// Tries a new connection as the handshake does.
    pub fn probe(&mut self, at: usize) {
        let [(page, key), (theirs, their_key)] =
            [0; 2].map(|_| self.fabric.borrow_mut().memory.allocate(1024));
        let (end, queue_set) = self.parts(at);
        // SAFETY: the queue set keeps the fabric, which never frees the page.
        unsafe { queue_set.probe(end.index, page, key, place_of(theirs, their_key)) };
        if queue_set.fault(end.index).is_some() {
            self.harm(at);
        }
    }

    pub fn set_parked(&mut self, at: usize, is_parked: bool) {
        let (end, queue_set) = self.parts(at);
        end.is_parked = is_parked;
        queue_set.set_parked(end.index, is_parked);
    }

    /// Polls a queue set, and notes which owners it woke.
    pub fn turn(&mut self, node: usize) -> bool {
        let worked = self.nodes[node].turn(self.now);
        let woken = std::mem::take(&mut self.nodes[node].queue_set.woken);
        for end in &mut self.ends {
            end.is_parked &= !woken.contains(&Owner::Peer(end.peer.unwrap()));
        }
        worked || !woken.is_empty()
    }

    /// One try at going to sleep: parks each idle owner, and then polls once more.
    pub fn try_to_sleep(&mut self, node: usize) {
        self.nodes[node].read_events();
        let mut worked = self.turn(node);
        for at in self.present_ends() {
            if self.ends[at].node == node && !self.ends[at].is_parked {
                self.set_parked(at, true);
                if self.serve(at) {
                    worked = true;
                    if !self.ends[at].is_gone {
                        self.set_parked(at, false);
                    }
                }
            }
        }
        self.nodes[node].is_asleep = !(worked || self.turn(node));
    }

    /// An adapter may never flush a pair's sends, but it does let go of a receive.
    pub fn pass_time(&mut self, until: Instant) {
        (0..self.ends.len()).for_each(|at| _ = self.fabric.borrow_mut().flush_receive(at));
        self.now = self.now.max(until);
    }

    /// Runs until nothing moves, and no timer is due within `patience`.
    pub fn run(&mut self, patience: Duration) {
        for _ in 0..1_000_000 {
            let mut moved = false;
            for at in 0..self.ends.len() {
                let (mut fabric, most) = (self.fabric.borrow_mut(), 1 << self.rng.u8(..7));
                moved |= (0..most).take_while(|_| fabric.step(at)).count() > 0;
            }
            for node in 0..self.nodes.len() {
                if self.nodes[node].has_cause_to_run(self.now) {
                    self.try_to_sleep(node);
                    moved = true;
                }
            }
            let timer = self.nodes.iter().filter_map(|node| node.queue_set.next_timer()).min();
            match timer.filter(|&when| when <= self.now + patience) {
                _ if moved => {}
                Some(when) => self.pass_time(when),
                None => return,
            }
        }
        panic!("the workers never came to rest");
    }

    /// At rest, every owner has all that it waited for, unless its own connection is stalled.
    pub fn check_rest(&mut self) {
        for at in self.present_ends() {
            let fabric = self.fabric.borrow();
            let (pair, end, other) = (&fabric.pairs[at], &self.ends[at], &self.ends[at ^ 1]);
            let is_stalled = pair.is_stalled;
            // Nothing may tell of an idle pair's failure, or of forged credit.
            let is_sound = [at, at ^ 1].iter().all(|&at| fabric.pairs[at].state == State::Ready);
            if is_sound && !(is_stalled || end.is_forged) {
                assert!(!end.is_busy(), "end {at} hangs");
                assert_eq!(end.received, other.sent.len(), "end {at} lacks frames");
            }
            drop(fabric);
            let (end, queue_set) = self.parts(at);
            assert!(queue_set.fault(end.index).is_none(), "end {at} never heard of its end");
            assert!(is_stalled || !self.serve(at), "end {at} was not woken");
        }
    }

    /// Each stalled connection may take half of the send buffers that are left. So an adapter that
    /// cannot send inline bears only a few.
    fn stalls_borne(&self) -> usize {
        if self.fabric.borrow().pairs.iter().all(|pair| pair.inline > 0) { usize::MAX } else { 1 }
    }

    /// Lets everything drain, ends every connection, and checks that the queue sets are as good as new.
    pub fn finish(&mut self) {
        let firsts = (0..self.ends.len()).step_by(2);
        let stalled: Vec<_> =
            firsts.filter(|&at| self.fabric.borrow().pairs[at].is_stalled).collect();
        let (kept, freed) = stalled.split_at(self.stalls_borne().min(stalled.len()));
        for round in [freed, kept] {
            round.iter().for_each(|&at| self.stall(at, false));
            self.run(Duration::from_secs(1));
            self.check_rest();
        }
        for at in self.present_ends() {
            // A peer that never answers must not keep a dropped link for good.
            if self.weather > Weather::Fair && self.rng.u8(..4) == 0 {
                self.stall(at, true);
            }
            self.nodes[self.ends[at].node].is_asleep = false;
            self.abandon(at);
        }
        self.run(Duration::from_secs(86_400));
        for node in &self.nodes {
            assert!(
                node.queue_set.is_unused() && !node.queue_set.is_lingering(),
                "a connection is left"
            );
        }
        let node = self.rng.usize(..self.nodes.len());
        audit::check_all_is_back(self, node);
    }
}
