//! The workers, their links, and the checks on each completion.

use std::collections::HashMap;
use std::time::Instant;

use fastrand::Rng;
use selvedge_core::link::{Incoming, Limits, Link};
use selvedge_core::sim::{self, Cable, Conditions, SimLink};
use selvedge_core::{Claim, Error, ErrorKind, Event, Finished, Outcome, Peer, Protocol, Request};

use crate::active::Chore;
use crate::active_ledger::ActiveLedger;
use crate::ledger::{Ledger, Wish, payload};

pub const NODES: usize = 3;
pub const CHANNELS: u16 = 2;

#[derive(Clone, Copy, Debug)]
pub enum Pending {
    Send(usize),
    Receive {
        wish: Wish,
        room: usize,
        claim: Option<Claim>,
    },
    Active(usize),
    /// The receive of a payload that a handler claimed.
    Payload(usize, Claim),
    /// `count` is that of the tagged messages so far, and of the active ones.
    Flush {
        to: usize,
        count: [usize; 2],
    },
    Close {
        to: usize,
        count: [usize; 2],
    },
    Connect,
}

pub struct Node {
    pub protocol: Protocol<SimLink, Vec<u8>>,
    /// By node. A node's entry for itself is never used.
    pub peers: [Peer; NODES],
    /// In the order of acceptance, so that a seed always picks the same one.
    pub pending: Vec<(Request, Pending)>,
    pub claims: Vec<(Claim, Wish)>,
    pub chores: Vec<Chore>,
    /// The peer and length of a refused try-send, which is tried again only on news.
    pub refused: Option<(usize, usize)>,
    /// For each parked link, whether it was full then.
    pub parked: [Option<bool>; NODES],
}

pub struct World {
    pub rng: Rng,
    pub nodes: Vec<Node>,
    pub ledger: Ledger,
    pub actives: ActiveLedger,
    pub now: Instant,
    pub cables: HashMap<[usize; 2], Cable>,
    /// Links that were cut, dropped or never made, and so may lose messages.
    pub broken: Vec<[usize; 2]>,
    pub puts_back: bool,
    /// Whether long payloads are read by RDMA, and never copied directly.
    pub has_rdma: bool,
}

pub fn edge(a: usize, b: usize) -> [usize; 2] {
    [a.min(b), a.max(b)]
}

pub fn others(node: usize) -> impl Iterator<Item = usize> {
    (0..NODES).filter(move |&other| other != node)
}

/// Offers a link's next frame to the first receive, as verbs does before it queues one.
fn pass_on(protocol: &mut Protocol<SimLink, Vec<u8>>, peer: Peer) -> bool {
    let is_active = protocol.active_peers().any(|active| active == peer);
    let next = protocol.link_mut(peer).filter(|_| is_active).map(Link::peek);
    let Some(Incoming::Frame(header, body)) = next else { return false };
    // SAFETY: the link keeps the body until it is consumed.
    let passed = unsafe { protocol.deliver_at_once(peer, (header, body), header.b % 2 == 0) };
    protocol.link_mut(peer).filter(|_| passed).map(|link| link.consume(header)).is_some()
}

impl World {
    pub fn new(seed: u64, has_rdma: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let node = |_| {
            let budget = [0, 40 << 10, 200 << 10, 1 << 20][rng.usize(..4)];
            let mut protocol = Protocol::new(budget, rng.u32(..));
            let peers = std::array::from_fn(|other| protocol.add_peer(format!("node {other}")));
            let (pending, claims, chores, refused, parked) = Default::default();
            Node { protocol, peers, pending, claims, chores, refused, parked }
        };
        let nodes = (0..NODES).map(node).collect();
        let (ledger, actives, cables, broken) = Default::default();
        let puts_back = rng.u8(..4) == 0;
        Self {
            rng,
            nodes,
            ledger,
            actives,
            now: Instant::now(),
            cables,
            broken,
            puts_back,
            has_rdma,
        }
    }

    /// Makes the link between two nodes, or fails it if either has closed its handle.
    pub fn link(&mut self, a: usize, b: usize) {
        let rng = &mut self.rng;
        let mut conditions = Conditions {
            limits: Limits { eager_max: 1 << rng.u32(5..16), chunk: 1 << rng.u32(8..15) },
            capacity: 1 << rng.u32(0..7),
            direct_chunk: rng.bool().then(|| 1 << rng.u32(7..15)),
            ..Conditions::from_seed(rng.u64(..))
        };
        if self.has_rdma {
            (conditions.direct_chunk, conditions.read_chunk) = (None, Some(1 << rng.u32(10..17)));
        }
        let needed = [(a, b), (b, a)].map(|(x, y)| {
            let node = &self.nodes[x];
            node.protocol.needs_link(node.peers[y])
        });
        if needed == [false; 2] {
            return;
        }
        let (links, cable) = sim::pair(conditions, rng.u64(..));
        self.cables.insert(edge(a, b), cable);
        for ((x, y), link) in [(a, b), (b, a)].into_iter().zip(links) {
            let Node { protocol, peers, .. } = &mut self.nodes[x];
            if needed == [true; 2] {
                protocol.attach(peers[y], link, format!("node {y}"));
            } else {
                self.broken.push(edge(a, b));
                protocol.fail_peer(peers[y], ErrorKind::Unreachable, "it has gone".into());
            }
        }
    }

    /// One turn of a worker's loop. A parked link wakes only for what a real one reports.
    pub fn progress(&mut self, at: usize) -> bool {
        let Node { protocol, peers, parked, .. } = &mut self.nodes[at];
        for other in others(at) {
            if let (Some(was_full), Some(link)) = (parked[other], protocol.link_mut(peers[other]))
                && (link.poll()
                    || !matches!(link.peek(), Incoming::Nothing)
                    || (was_full && link.has_room()))
            {
                parked[other] = None;
                protocol.activate(peers[other]);
            }
        }
        let passed = self.has_rdma && others(at).any(|other| pass_on(protocol, peers[other]));
        let mut worked = passed | protocol.progress() | protocol.expire(self.now);
        worked |= !protocol.take_ended().is_empty();
        worked |= self.serve(at);
        if self.nodes[at].protocol.take_news()
            && let Some((to, len)) = self.nodes[at].refused.take()
        {
            self.try_send(at, to, len);
            worked = true;
        }
        self.collect(at) | worked
    }

    pub fn park(&mut self, at: usize, other: usize) {
        let Node { protocol, peers, parked, .. } = &mut self.nodes[at];
        if protocol.active_peers().any(|peer| peer == peers[other])
            && protocol.try_park(peers[other])
        {
            parked[other] = protocol.link_mut(peers[other]).map(|link| !link.has_room());
        }
    }

    /// Takes a node's events and completions, and says whether there were any completions.
    pub fn collect(&mut self, at: usize) -> bool {
        let mut any = false;
        while let Some(finished) = self.nodes[at].protocol.next_finished() {
            let pending = &mut self.nodes[at].pending;
            let place = pending.iter().position(|(request, _)| *request == finished.request);
            let (_, operation) = pending.remove(place.expect("an operation ends only once"));
            self.judge(at, operation, finished);
            any = true;
        }
        while let Some(event) = self.nodes[at].protocol.next_event() {
            if let Event::Failed(_, error) = event {
                self.check_error(at, &error);
            }
        }
        any
    }

    pub fn check_error(&self, at: usize, error: &Error) {
        assert!(!error.to_string().contains("broke the protocol"), "{error}");
        if error.kind() == ErrorKind::PeerFailed {
            let other = others(at).find(|&i| Some(self.nodes[at].peers[i]) == error.peer());
            assert!(self.broken.contains(&edge(at, other.unwrap())), "on a sound link: {error}");
        }
    }

    fn judge(&mut self, at: usize, operation: Pending, finished: Finished<Vec<u8>>) {
        let Finished { result, memory, arrival, .. } = &finished;
        self.cables.values().for_each(|cable| cable.reuse(memory.as_ptr()));
        let kind = result.as_ref().err().map(Error::kind);
        let given_up = matches!(kind, Some(ErrorKind::Cancelled | ErrorKind::TimedOut));
        if let Pending::Close { to, .. } = operation
            && given_up
        {
            self.broken.push(edge(at, to));
        }
        if let Err(error) = result {
            self.check_error(at, error);
        }
        match operation {
            Pending::Active(id) => self.judge_active(id, finished),
            Pending::Payload(id, claim) if given_up => {
                self.nodes[at].chores.push(Chore::Receive(id, claim));
            }
            Pending::Payload(id, _) => self.judge_payload(id, &finished),
            Pending::Send(id) => {
                let message = &mut self.ledger.messages[id];
                assert!(*memory == payload(id, message.len), "a send's buffer was changed");
                message.outcome =
                    Some(result.as_ref().map_or_else(|e| e.outcome(), |_| Outcome::Done));
            }
            Pending::Receive { wish, room, claim } => {
                let Some(status) =
                    result.as_ref().map_or_else(Error::status, |status| Some(*status))
                else {
                    match claim {
                        Some(claim) if given_up => self.nodes[at].claims.push((claim, wish)),
                        None if given_up => self.ledger.give_up(wish),
                        _ => {}
                    }
                    return;
                };
                let id = self.ledger.identify(&wish, &status);
                assert_eq!(status.peer, self.nodes[at].peers[self.ledger.messages[id].from]);
                assert_eq!(kind, (status.len > room).then_some(ErrorKind::Truncated));
                assert!(*memory == payload(id, status.len.min(room)), "message {id} is damaged");
                if self.puts_back && kind.is_none() && self.rng.u8(..4) == 0 {
                    self.ledger.give_up(wish);
                    self.nodes[at].protocol.put_back(status, *arrival, finished.memory);
                } else {
                    self.ledger.messages[id].taker = Some(wish);
                }
            }
            Pending::Flush { to, count } | Pending::Close { to, count } => match result {
                Ok(_) => {
                    self.ledger.promise(at, to, count[0]);
                    self.actives.promise(at, to, count[1]);
                }
                Err(error) => {
                    assert!(given_up || self.broken.contains(&edge(at, to)), "{error}");
                }
            },
            Pending::Connect => {}
        }
    }

    /// Runs until nothing moves, with `also` as each node's program. Idle links are parked.
    fn settle(&mut self, also: impl Fn(&mut Self, usize) -> bool) {
        let mut idle_rounds = 0;
        for _ in 0..1_000_000 {
            let moved = (0..NODES).filter(|&at| self.progress(at) | also(self, at)).count();
            idle_rounds = if moved == 0 { idle_rounds + 1 } else { 0 };
            match idle_rounds {
                0 => {}
                // Parking may do work of its own, which the next rounds follow up.
                1 => (0..NODES).for_each(|at| others(at).for_each(|other| self.park(at, other))),
                2 => {}
                _ => return,
            }
        }
        panic!("the workers never came to rest");
    }

    /// Receives everything, closes everything, and checks the whole history.
    pub fn finish(&mut self) {
        self.puts_back = false;
        (0..NODES).for_each(|a| (0..a).for_each(|b| self.link(a, b)));
        self.settle(Self::receive_what_waits);
        for (at, node) in self.nodes.iter().enumerate() {
            let waits = |(_, op): &&_| !matches!(op, Pending::Receive { claim: None, .. });
            let stuck: Vec<_> = node.pending.iter().filter(waits).collect();
            assert!(stuck.is_empty(), "node {at} hangs on {stuck:?}");
            assert_eq!(node.refused, None, "node {at} never heard of room for its try-send");
            let keeps = node.peers.iter().any(|&peer| node.protocol.has_messages_from(peer));
            assert!(!keeps, "node {at} keeps a message that nothing can receive");
        }
        self.actives.check(&self.broken);
        for (edge, cable) in &self.cables {
            assert_eq!(cable.exposures(), 0, "sends between {edge:?} were never concealed");
        }
        for at in 0..NODES {
            others(at)
                .filter(|&to| (at + to) % 2 == 0 || at < to)
                .for_each(|to| self.close(at, to));
        }
        self.settle(Self::receive_what_waits);
        for at in 0..NODES {
            let node = &mut self.nodes[at];
            assert_eq!(node.protocol.present_peers(), [node.peers[at]]);
            for (_, op) in &node.pending {
                let open = matches!(op, Pending::Receive { wish, .. } if wish.from.is_none());
                assert!(open, "node {at} hangs on {op:?}");
            }
        }
        self.ledger.check_delivery(|a, b| self.broken.contains(&edge(a, b)));
        self.ledger.check_order();
        for at in 0..NODES {
            self.nodes[at].protocol.cancel_receives();
            self.collect(at);
            assert!(self.nodes[at].pending.is_empty());
        }
    }
}
