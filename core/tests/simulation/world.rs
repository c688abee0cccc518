//! The workers, their links, and a turn of each one's loop.

use std::time::Instant;

use fastrand::Rng;
use selvedge_core::link::{Incoming, Limits, Link};
use selvedge_core::sim::{self, Cable, Conditions, SimLink};
use selvedge_core::{Claim, ErrorKind, Peer, Protocol, Request};

use crate::access_ledger::AccessLedger;
use crate::accesses::Plan;
use crate::active::Chore;
use crate::active_ledger::ActiveLedger;
use crate::ledger::{Ledger, Wish};
use crate::sights::{Sight, Sights};
use crate::streams::Stream;

pub const MAX_NODES: usize = 8;
pub const CHANNELS: u16 = 2;

pub type Worker = Protocol<SimLink, Vec<u8>>;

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
    /// The access itself, or the wait for the tally that counts it.
    Access(usize),
    /// `count` is that of the tagged messages so far, of the active ones, and of the accesses.
    Flush {
        to: usize,
        count: [usize; 3],
    },
    Close {
        to: usize,
        count: [usize; 3],
    },
    FlushMemory {
        to: Option<usize>,
        count: usize,
    },
    Connect(usize),
}

pub struct Node {
    pub protocol: Worker,
    pub budget: usize,
    /// By node. A node's entry for itself is never used.
    pub peers: Vec<Peer>,
    /// In the order of acceptance, so that a seed always picks the same one.
    pub pending: Vec<(Request, Pending)>,
    pub cancelled: Vec<Request>,
    deadlines: Vec<(Request, Instant)>,
    /// Those whose deadlines have passed.
    pub overdue: Vec<Request>,
    pub claims: Vec<(Claim, Wish)>,
    pub chores: Vec<Chore>,
    /// The peer and length of a refused try-send, which is tried again only on news.
    pub refused: Option<(usize, usize)>,
    pub refused_access: Option<Plan>,
    /// For each parked link, whether it was full then.
    pub parked: [Option<bool>; MAX_NODES],
    /// The peers whose ends it has been told of.
    pub ended: Vec<Peer>,
    pub has_seen_failure: bool,
    /// By node: a flush of memory has told of its end, so later flushes of all need not.
    pub has_heard_of_loss: [bool; MAX_NODES],
    pub is_dead: bool,
}

/// What has been done to the links, which is all that may excuse an error.
#[derive(Default)]
pub struct Harm {
    /// Links that were cut, dropped or never made, and so may lose messages.
    broken: [[bool; MAX_NODES]; MAX_NODES],
    /// Who has begun to close, and with whom.
    pub closed: Vec<[usize; 2]>,
}

impl Harm {
    pub fn break_link(&mut self, a: usize, b: usize) {
        (self.broken[a][b], self.broken[b][a]) = (true, true);
    }

    pub fn is_broken(&self, a: usize, b: usize) -> bool {
        self.broken[a][b]
    }

    pub fn is_closed(&self, a: usize, b: usize) -> bool {
        self.closed.contains(&[a, b]) || self.closed.contains(&[b, a])
    }
}

pub struct World {
    pub rng: Rng,
    pub nodes: Vec<Node>,
    pub ledger: Ledger,
    pub actives: ActiveLedger,
    pub accesses: AccessLedger,
    pub streams: Vec<Stream>,
    pub now: Instant,
    pub cables: Vec<([usize; 2], Cable)>,
    pub harm: Harm,
    pub sights: Sights,
    /// Each completion's node, request and error.
    pub history: Vec<(usize, Request, Option<ErrorKind>)>,
    pub puts_back: bool,
    /// How many links in two have RDMA.
    rdma_share: u8,
}

pub fn edge(a: usize, b: usize) -> [usize; 2] {
    [a.min(b), a.max(b)]
}

impl Node {
    fn new(rng: &mut Rng, count: usize) -> Self {
        let budget = [0, 40 << 10, 200 << 10, 1 << 20, 2 << 20][rng.usize(..5)];
        let mut protocol = Protocol::new(budget, rng.u32(..));
        Self {
            peers: (0..count).map(|other| protocol.add_peer(format!("node {other}"))).collect(),
            protocol,
            budget,
            pending: Vec::new(),
            cancelled: Vec::new(),
            deadlines: Vec::new(),
            overdue: Vec::new(),
            claims: Vec::new(),
            chores: Vec::new(),
            refused: None,
            refused_access: None,
            parked: [None; MAX_NODES],
            ended: Vec::new(),
            has_seen_failure: false,
            has_heard_of_loss: [false; MAX_NODES],
            is_dead: false,
        }
    }

    /// A parked link wakes only for what a real one reports.
    fn attend_to_link(&mut self, other: usize) {
        let peer = self.peers[other];
        let Some(link) = self.protocol.link_mut(peer) else { return };
        let wakes = self.parked[other].is_some_and(|was_full| {
            link.poll()
                || link.can_flush_more()
                || !matches!(link.peek(), Incoming::Nothing)
                || (was_full && link.has_room())
        });
        if link.take_completions() || wakes {
            self.parked[other] = None;
            self.protocol.activate(peer);
        }
    }

    pub fn note_deadline(&mut self, request: Request, deadline: Option<Instant>) {
        if let Some(when) = deadline {
            self.deadlines.retain(|&(other, _)| other != request);
            self.deadlines.push((request, when));
        }
    }

    fn expire(&mut self, now: Instant) -> bool {
        let worked = self.protocol.expire(now);
        for (request, _) in self.deadlines.extract_if(.., |(_, when)| *when <= now) {
            let is_over = !self.protocol.is_pending(request) || self.protocol.awaits_adapter();
            assert!(is_over, "{request:?} outlived its deadline");
            self.overdue.push(request);
        }
        worked
    }

    fn is_connecting(&self, other: usize) -> bool {
        self.pending.iter().any(|(_, op)| matches!(*op, Pending::Connect(to) if to == other))
    }
}

impl World {
    pub fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let count = [2, 2, 3, 3, 3, 4, 5, MAX_NODES][rng.usize(..8)];
        Self {
            nodes: (0..count).map(|_| Node::new(&mut rng, count)).collect(),
            ledger: Ledger::default(),
            actives: ActiveLedger::default(),
            accesses: AccessLedger::new(&mut rng, count),
            streams: Vec::new(),
            now: Instant::now(),
            cables: Vec::new(),
            harm: Harm::default(),
            sights: Sights::default(),
            history: Vec::new(),
            puts_back: rng.u8(..4) == 0,
            rdma_share: rng.u8(..=2),
            rng,
        }
    }

    pub fn others(&self, node: usize) -> impl Iterator<Item = usize> + use<> {
        (0..self.nodes.len()).filter(move |&other| other != node)
    }

    fn conditions(&mut self) -> Conditions {
        let rng = &mut self.rng;
        let has_rdma = rng.u8(..2) < self.rdma_share;
        Conditions {
            limits: Limits { eager_max: 1 << rng.u32(5..16), chunk: 1 << rng.u32(8..15) },
            capacity: 1 << rng.u32(0..7),
            direct_chunk: (!has_rdma && rng.bool()).then(|| 1 << rng.u32(7..15)),
            read_chunk: has_rdma.then(|| 1 << rng.u32(10..17)),
            ..Conditions::from_seed(rng.u64(..))
        }
    }

    /// Makes the link between two nodes, or fails it if either has died or closed its handle.
    pub fn link(&mut self, a: usize, b: usize) {
        let needed = [(a, b), (b, a)].map(|(x, y)| {
            let node = &self.nodes[x];
            !node.is_dead && node.protocol.needs_link(node.peers[y])
        });
        if needed == [false; 2] {
            return;
        }
        let is_crossed = self.nodes[a].is_connecting(b) && self.nodes[b].is_connecting(a);
        self.sights.see_if(is_crossed, Sight::CrossedConnects);
        let conditions @ Conditions { batches, direct_chunk, read_chunk, .. } = self.conditions();
        let (has_only_frames, seed) = (direct_chunk.or(read_chunk).is_none(), self.rng.u64(..));
        let is_laned = has_only_frames && self.rng.u8(..3) > 0;
        let (mut links, cable) = match is_laned {
            true => sim::laned_pair(conditions.limits, seed),
            false => sim::pair(conditions, seed),
        };
        if batches && has_only_frames && !is_laned && self.rng.bool() {
            links.iter_mut().for_each(|link| link.narrow(self.rng.usize(1..4)));
        }
        self.cables.push((edge(a, b), cable));
        for (((x, y), link), is_needed) in [(a, b), (b, a)].into_iter().zip(links).zip(needed) {
            let Node { protocol, peers, .. } = &mut self.nodes[x];
            if needed == [true; 2] {
                protocol.attach(peers[y], link, format!("node {y}"));
            } else if is_needed {
                self.harm.break_link(a, b);
                protocol.fail_peer(peers[y], ErrorKind::Unreachable, "it has gone".into());
            }
        }
    }

    /// One turn of a worker's loop.
    pub fn progress(&mut self, at: usize) -> bool {
        let others = self.others(at);
        let node = &mut self.nodes[at];
        others.for_each(|other| node.attend_to_link(other));
        let mut worked = node.protocol.progress() | node.expire(self.now);
        worked |= !node.protocol.take_ended().is_empty();
        worked |= self.serve(at);
        if self.nodes[at].protocol.take_news() {
            worked |= self.try_again(at);
        }
        self.collect(at) | worked
    }

    fn try_again(&mut self, at: usize) -> bool {
        let (send, access) = (self.nodes[at].refused.take(), self.nodes[at].refused_access.take());
        if let Some((to, len)) = send {
            self.try_send(at, to, len);
            self.sights.see_if(self.nodes[at].refused.is_none(), Sight::TrySendResumed);
        }
        if let Some(plan) = access {
            self.try_access(plan);
            self.sights.see_if(self.nodes[at].refused_access.is_none(), Sight::TryAccessResumed);
        }
        send.is_some() || access.is_some()
    }

    pub fn park(&mut self, at: usize, other: usize) {
        let Node { protocol, peers, parked, .. } = &mut self.nodes[at];
        if protocol.active_peers().any(|peer| peer == peers[other])
            && protocol.try_park(peers[other])
        {
            parked[other] = protocol.link_mut(peers[other]).map(|link| !link.has_room());
            self.sights.see_if(parked[other] == Some(true), Sight::ParkedWhileFull);
        }
    }
}
