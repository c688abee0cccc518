//! What the simulated programs do.

use std::time::{Duration, Instant};

use fastrand::Rng;
use selvedge_core::link::Link;
use selvedge_core::{Claim, Envelope, ErrorKind, MAX_TRY_SEND, Outcome, Selector, Target};

use crate::access_ledger::Verb;
use crate::ledger::{Message, Wish, payload};
use crate::sights::Sight;
use crate::world::{CHANNELS, MAX_NODES, Node, Pending, World, edge};

const TAGS: u64 = 4;

/// Takes the node that acts, and one of its peers.
type Action = fn(&mut World, usize, usize);

/// Each action with its greatest weight.
const ACTIONS: [(Action, u32); 22] = [
    (|world, at, _| _ = world.progress(at), 300),
    (World::converse, 100),
    (World::send, 120),
    (World::try_any_length, 60),
    (World::receive, 120),
    (World::probe, 10),
    (World::claim, 20),
    (World::use_claim, 20),
    (World::cancel, 40),
    (World::flush, 10),
    (World::connect, 10),
    (World::set_deadline, 10),
    (World::link, 40),
    (World::park, 40),
    (|world, _, _| world.now += Duration::from_secs(1), 20),
    (|world, at, _| _ = world.nodes[at].protocol.trim(), 4),
    (|world, at, _| world.swamp(at), 3),
    (World::close, 3),
    (World::cut, 2),
    (World::break_lane, 30),
    (World::change_adapters, 20),
    (|world, at, _| world.kill(at), 1),
];

const ACTIVE_ACTIONS: [(Action, u32); 4] = [
    (World::send_active, 120),
    (World::try_send_active, 40),
    (World::call, 160),
    (|world, at, _| _ = world.do_chore(at), 80),
];

const ACCESS_ACTIONS: [(Action, u32); 9] = [
    (|world, at, to| world.access(at, to, Verb::Put), 120),
    (|world, at, to| world.access(at, to, Verb::Get), 60),
    (|world, at, to| world.access(at, to, Verb::Update), 40),
    (|world, at, to| world.access(at, to, Verb::Fetch), 40),
    (|world, at, to| world.access(at, to, Verb::Attach), 10),
    (World::try_any_access, 60),
    (World::fence, 60),
    (World::flush_memory, 30),
    (|world, at, _| world.revoke_or_register(at), 15),
];

const STREAM_ACTIONS: [(Action, u32); 1] = [(World::open_stream, 20)];

pub fn length(rng: &mut Rng) -> usize {
    let most = [0, 50, 50, 1000, 1000, MAX_TRY_SEND, 40_000][rng.usize(..7)];
    rng.usize(..=most)
}

/// Each case leaves some actions out, which reaches states that an even mix never would.
pub fn weights(rng: &mut Rng) -> Vec<Action> {
    let mut bag = vec![ACTIONS[0].0];
    let extras = [&ACTIVE_ACTIONS[..], &ACCESS_ACTIONS, &STREAM_ACTIONS];
    let extras = extras.map(|family| if rng.bool() { family } else { &[] });
    for &(action, most) in ACTIONS.iter().chain(extras.into_iter().flatten()) {
        let weight = if rng.u8(..5) == 0 { 0 } else { rng.u32(1..=most) };
        bag.extend((0..weight).map(|_| action));
    }
    bag
}

impl World {
    pub fn act(&mut self, bag: &[Action]) {
        // Three nodes do most, so that some links are busy however many there are.
        let count = self.nodes.len().min(if self.rng.u8(..4) == 0 { usize::MAX } else { 3 });
        let at = self.rng.usize(..count);
        let other = (at + self.rng.usize(1..count)) % count;
        if !self.nodes[at].is_dead {
            bag[self.rng.usize(..bag.len())](self, at, other);
            self.collect(at);
        }
    }

    /// Both ends of a link take a few turns, which gets a transfer under way.
    fn converse(&mut self, at: usize, other: usize) {
        self.link(at, other);
        for turn in 0..self.rng.usize(2..10) {
            let node = [at, other][turn % 2];
            _ = self.nodes[node].is_dead || self.progress(node);
        }
    }

    /// Every peer wants all the credit that it can get. It takes many to exhaust a budget.
    fn swamp(&mut self, at: usize) {
        if self.nodes.len() < MAX_NODES || self.nodes[at].budget < 1 << 20 {
            return;
        }
        for other in self.others(at) {
            for _ in 0..if self.nodes[other].is_dead { 0 } else { 12 } {
                self.try_send(other, at, MAX_TRY_SEND);
                self.converse(at, other);
            }
        }
    }

    fn channel(&mut self) -> u16 {
        if self.rng.u8(..4) == 0 { self.rng.u16(..CHANNELS) } else { 0 }
    }

    pub fn deadline(&mut self) -> Option<Instant> {
        (self.rng.u8(..8) == 0).then(|| self.now + Duration::from_secs(self.rng.u64(..4)))
    }

    fn address(&mut self, from: usize, to: usize, len: usize) -> (usize, Envelope) {
        let (id, channel, tag) = (self.ledger.messages.len(), self.channel(), self.rng.u64(..TAGS));
        let (promised, outcome, taker) = Default::default();
        let message = Message { from, to, channel, tag, len, promised, outcome, taker };
        self.ledger.messages.push(message);
        (id, Envelope::new(self.nodes[from].peers[to], tag).channel(channel).immediate(id as u64))
    }

    fn send(&mut self, at: usize, to: usize) {
        let len = length(&mut self.rng);
        let (id, mut envelope) = self.address(at, to, len);
        if self.rng.u8(..5) == 0 {
            envelope = envelope.synchronous();
            self.ledger.messages[id].promised = true;
        }
        let deadline = self.deadline();
        let envelope = deadline.map_or(envelope, |when| envelope.deadline(when));
        let request = self.nodes[at].protocol.send(envelope, payload(id, len).to_vec(), 0);
        self.nodes[at].note_deadline(request, deadline);
        self.nodes[at].pending.push((request, Pending::Send(id)));
    }

    fn try_any_length(&mut self, at: usize, to: usize) {
        let len = length(&mut self.rng).min(MAX_TRY_SEND);
        self.try_send(at, to, len);
    }

    pub fn try_send(&mut self, at: usize, to: usize, len: usize) {
        let (id, envelope) = self.address(at, to, len);
        let envelope = if self.rng.bool() { envelope.more() } else { envelope };
        let result = self.nodes[at].protocol.try_send(envelope, payload(id, len));
        let outcome = if result.is_ok() { Outcome::Done } else { Outcome::NotDone };
        self.ledger.messages[id].outcome = Some(outcome);
        match result {
            Err(e) if e.kind() == ErrorKind::WouldBlock => self.nodes[at].refused = Some((to, len)),
            Err(error) => self.check_error(at, Some(to), &error),
            Ok(()) => {}
        }
    }

    fn wish(&mut self, node: usize, other: usize) -> Wish {
        // There are more masks than the unexpected queue keeps indexes for.
        let ignore = [0, 0, 1, 2, 3, 6, u64::MAX, u64::MAX][self.rng.usize(..8)];
        let (from, tag) = (self.rng.bool().then_some(other), self.rng.u64(..TAGS));
        Wish { node, from, channel: self.channel(), tag, ignore, made_at: self.ledger.tick() }
    }

    fn selector(&self, wish: &Wish) -> Selector {
        let selector = Selector::tag(wish.tag).ignore(wish.ignore).channel(wish.channel);
        wish.from.map_or(selector, |from| selector.from(self.nodes[wish.node].peers[from]))
    }

    fn post(&mut self, wish: Wish, claim: Option<Claim>) {
        let selector = claim.map_or(self.selector(&wish), Selector::claimed);
        let deadline = self.deadline();
        let selector = deadline.map_or(selector, |when| selector.deadline(when));
        let (target, room) = match self.rng.u8(..3) {
            0 => (Target::Allocate, usize::MAX),
            choice => {
                let buffer =
                    Vec::with_capacity(if choice == 1 { length(&mut self.rng) } else { 40_000 });
                let room = buffer.capacity();
                (Target::Buffer(buffer), room)
            }
        };
        let node = &mut self.nodes[wish.node];
        let request = node.protocol.receive(selector, target, 0);
        node.note_deadline(request, deadline);
        node.pending.push((request, Pending::Receive { wish, room, claim }));
    }

    fn receive(&mut self, at: usize, other: usize) {
        let wish = self.wish(at, other);
        self.post(wish, None);
    }

    /// Starts a receive for each claim, and for a message that waits. False if there was none.
    pub fn receive_what_waits(&mut self, node: usize) -> bool {
        let claims = std::mem::take(&mut self.nodes[node].claims);
        let mut any = !claims.is_empty() | self.do_chore(node);
        claims.into_iter().for_each(|(claim, wish)| self.post(wish, Some(claim)));
        for channel in 0..CHANNELS {
            let made_at = self.ledger.tick();
            let wish = Wish { node, from: None, channel, tag: 0, ignore: u64::MAX, made_at };
            let selector = self.selector(&wish);
            if self.nodes[node].protocol.probe(&selector).unwrap().is_some() {
                self.post(wish, None);
                any = true;
            }
        }
        any
    }

    fn probe(&mut self, at: usize, other: usize) {
        let wish = self.wish(at, other);
        let selector = self.selector(&wish);
        match self.nodes[at].protocol.probe(&selector) {
            Ok(None) => {}
            Ok(Some(status)) => {
                self.ledger.identify(&wish, &status);
                self.sights.see(Sight::MessageProbed);
            }
            Err(error) => self.check_error(at, wish.from, &error),
        }
    }

    fn claim(&mut self, at: usize, other: usize) {
        let wish = self.wish(at, other);
        let selector = self.selector(&wish);
        let Node { protocol, claims, .. } = &mut self.nodes[at];
        let probed = protocol.probe(&selector).ok().flatten();
        let claim = protocol.claim(&selector).ok().flatten();
        assert_eq!(claim.map(|claim| claim.status()), probed);
        claims.extend(claim.map(|claim| (claim, wish)));
    }

    fn use_claim(&mut self, at: usize, _: usize) {
        let Some((claim, wish)) = self.nodes[at].claims.pop() else { return };
        if self.rng.u8(..4) == 0 {
            self.ledger.give_up(wish);
            self.nodes[at].protocol.unclaim(claim);
        } else {
            self.post(wish, Some(claim));
        }
    }

    fn cancel(&mut self, at: usize, _: usize) {
        let Node { pending, cancelled, .. } = &mut self.nodes[at];
        // Giving up a receive excuses some disorder, so sends are picked more often.
        let sends_only = self.rng.bool();
        let fits = |(_, op): &&_| {
            !sends_only || matches!(op, Pending::Send(_) | Pending::Active(_) | Pending::Access(_))
        };
        let choices: Vec<_> = pending.iter().filter(fits).collect();
        if let Some(&(request, operation)) = self.rng.choice(choices) {
            cancelled.push(request);
            let request = self.own_request(request, operation);
            let protocol = &mut self.nodes[at].protocol;
            protocol.cancel(request, ErrorKind::Cancelled);
            let lends = matches!(
                operation,
                Pending::Receive { .. } | Pending::Payload(..) | Pending::Access(_)
            ) || matches!(operation, Pending::Active(id) if self.actives.records[id].replying.is_some());
            let awaits_adapter = lends && protocol.awaits_adapter();
            self.sights.see_if(protocol.is_pending(request), Sight::CancelAwaitedAdapter);
            assert!(awaits_adapter || !protocol.is_pending(request));
        }
    }

    fn set_deadline(&mut self, at: usize, _: usize) {
        let Node { protocol, pending, .. } = &mut self.nodes[at];
        let Some(&(request, operation)) = self.rng.choice(&*pending) else { return };
        // The wait for a counter would end, and leave its access with no outcome.
        if !matches!(operation, Pending::Access(id) if self.accesses.records[id].counted.is_some())
        {
            let when = self.now + Duration::from_secs(self.rng.u64(..3));
            protocol.set_deadline(request, when);
            self.nodes[at].note_deadline(request, Some(when));
        }
    }

    fn count(&self) -> [usize; 3] {
        [self.ledger.messages.len(), self.actives.records.len(), self.accesses.records.len()]
    }

    fn flush(&mut self, at: usize, to: usize) {
        let count = self.count();
        let Node { protocol, peers, pending, .. } = &mut self.nodes[at];
        pending.push((protocol.flush(peers[to], 0), Pending::Flush { to, count }));
    }

    fn connect(&mut self, at: usize, to: usize) {
        let Node { protocol, peers, pending, .. } = &mut self.nodes[at];
        pending.push((protocol.connect(peers[to], 0), Pending::Connect(to)));
    }

    pub fn close(&mut self, at: usize, to: usize) {
        let count = self.count();
        let Node { protocol, peers, pending, .. } = &mut self.nodes[at];
        let crosses = self.harm.closed.contains(&[to, at]) && !protocol.has_stopped(peers[to]);
        self.sights.see_if(crosses && protocol.link_mut(peers[to]).is_some(), Sight::CrossedCloses);
        self.harm.closed.push([at, to]);
        pending.push((protocol.close(peers[to], 0), Pending::Close { to, count }));
    }

    /// It does no harm that could excuse an error.
    fn break_lane(&mut self, a: usize, b: usize) {
        let cables = self.cables.iter().filter(|(ends, _)| *ends == edge(a, b));
        cables.for_each(|(_, cable)| cable.break_lane());
    }

    /// Nor does this.
    fn change_adapters(&mut self, a: usize, b: usize) {
        let has_rdma = |node: &mut Node, other: usize| {
            let peer = node.peers[other];
            node.protocol.is_open(peer)
                && node.protocol.link_mut(peer).is_some_and(|link| link.rdma().is_some())
        };
        let is_dead = [a, b].iter().any(|&at| self.nodes[at].is_dead);
        if is_dead || !(has_rdma(&mut self.nodes[a], b) && has_rdma(&mut self.nodes[b], a)) {
            return;
        }
        let Some((_, cable)) = self.cables.iter().rfind(|(ends, _)| *ends == edge(a, b)) else {
            return;
        };
        cable.change_adapters(|was_busy| {
            self.sights.see_if(was_busy, Sight::SurvivedLostAdapter);
            for (at, other) in [(a, b), (b, a)] {
                let Node { protocol, peers, .. } = &mut self.nodes[at];
                protocol.change_adapter(peers[other]);
            }
        });
    }

    fn cut(&mut self, a: usize, b: usize) {
        if let Some((_, cable)) = self.cables.iter().find(|(ends, _)| *ends == edge(a, b)) {
            cable.cut();
            self.harm.break_link(a, b);
        }
    }

    /// The node does nothing more, and its memory stays as it is.
    fn kill(&mut self, at: usize) {
        for other in self.others(at) {
            let Node { protocol, peers, .. } = &mut self.nodes[at];
            protocol.link_mut(peers[other]).into_iter().for_each(|link| link.die());
            self.harm.break_link(at, other);
        }
        self.nodes[at].protocol.take_ended();
        self.nodes[at].is_dead = true;
    }
}
