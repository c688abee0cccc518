//! The state of the model's adapters and queue pairs.

use std::cell::RefCell;
use std::collections::{HashSet, VecDeque};
use std::rc::Rc;

use fastrand::Rng;
use selvedge_core::remote::RemotePlace;

use super::super::{ConnectionId, Done, Plan, Work};
use super::memory::{Registry, place_of};

pub type Shared = Rc<RefCell<Fabric>>;

pub struct Fabric {
    pub rng: Rng,
    pub memory: Registry,
    pub cards: Vec<Card>,
    /// By number. Each is connected to the one whose number differs in the lowest bit.
    pub pairs: Vec<QueuePair>,
    /// Whether receives are sometimes taken only in part.
    pub is_grudging: bool,
    /// The keys of the program's own buffers.
    pub lent: HashSet<u32>,
    /// A peer may have returned credit for packets that it never had.
    pub has_forgeries: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holder {
    QueueSet,
    Adapter,
}

#[derive(Clone, Copy)]
pub struct ReceiveBuffer {
    pub holder: Holder,
    /// How much of it is poisoned when it is posted.
    pub dirty: usize,
    pub times_posted: u32,
}

#[derive(Clone, Copy)]
pub enum Event {
    /// The last receive for the pair has completed.
    Quiet,
    /// The idle connection beside the pair has closed.
    PeerLeft,
}

pub struct Completion {
    pub done: Done,
    /// For a send queue's, how many of that queue's requests it shows to have ended.
    pub ended: Option<usize>,
}

/// One adapter, with one shared receive queue and one completion queue.
pub struct Card {
    pub plan: Plan,
    pub base: RemotePlace,
    pub buffers: Vec<ReceiveBuffer>,
    pub receive_queue: VecDeque<u32>,
    pub completions: VecDeque<Completion>,
    pub events: VecDeque<(ConnectionId, Event)>,
    /// The addresses of the send buffers that are in flight.
    pub sending: HashSet<u64>,
    /// Whether its peers can send more than its receive queue holds.
    pub may_run_dry: bool,
    /// Its registrations have relaxed ordering.
    pub is_relaxed: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum State {
    #[default]
    Ready,
    Error,
    Destroyed,
}

pub struct Request {
    pub work: Work,
    /// What a send or a write held when it was posted.
    pub bytes: Vec<u8>,
    /// It uses one of the card's buffers, as every send must that is not inline.
    pub is_staged: bool,
    /// A read that has started, and has yet to fetch its bytes.
    pub is_reading: bool,
    /// A write that has started, and is still in the network, where later requests can pass it.
    pub is_writing: bool,
    /// A read that was stopped when the pair had been given this many requests.
    pub stopped_at: Option<usize>,
}

#[derive(Default)]
pub struct QueuePair {
    pub card: usize,
    pub id: Option<ConnectionId>,
    pub inline: usize,
    pub state: State,
    /// The requests that occupy the send queue. The first has the number `retired`.
    pub requests: VecDeque<Request>,
    /// Counts of requests: those whose end was polled, that have ended, and that have started.
    pub retired: usize,
    pub ended: usize,
    pub started: usize,
    /// Writes that the peer's adapter has taken, and that relaxed ordering keeps from its memory.
    pub unplaced: Vec<(RemotePlace, Vec<u8>)>,
    /// A receive that the error caught half filled, and that is yet to be flushed.
    pub torn_receive: Option<u32>,
    pub owes_quiet_event: bool,
    pub is_stalled: bool,
    /// The next post is refused, after part of it.
    pub refuses: bool,
}

impl Request {
    pub fn local(&self) -> Option<RemotePlace> {
        self.work.key.map(|key| place_of(self.work.local, key))
    }

    /// The address of the send buffer that it keeps busy.
    pub fn send_buffer(&self) -> Option<u64> {
        self.local().filter(|_| self.is_staged).map(|place| place.address)
    }
}

impl QueuePair {
    pub fn posted(&self) -> usize {
        self.retired + self.requests.len()
    }

    pub fn request(&mut self, number: usize) -> &mut Request {
        &mut self.requests[number - self.retired]
    }

    pub fn unended(&self) -> impl Iterator<Item = &Request> {
        self.requests.iter().skip(self.ended - self.retired)
    }
}

impl Card {
    pub fn new(plan: Plan, base: RemotePlace, is_relaxed: bool) -> Self {
        let buffer = ReceiveBuffer { holder: Holder::QueueSet, dirty: 32, times_posted: 0 };
        let buffers = vec![buffer; plan.receives as usize];
        let (receive_queue, completions, events, sending, may_run_dry) = Default::default();
        Self {
            plan,
            base,
            buffers,
            receive_queue,
            completions,
            events,
            sending,
            may_run_dry,
            is_relaxed,
        }
    }

    pub fn place(&self, buffer: u32) -> RemotePlace {
        self.base.plus(buffer as usize * self.plan.buffer)
    }

    pub fn complete(&mut self, completion: Completion) {
        let capacity = self.plan.completions() as usize;
        assert!(self.completions.len() < capacity, "the completion queue overran");
        self.completions.push_back(completion);
    }
}

impl Fabric {
    pub fn shared(rng: Rng) -> Shared {
        let (memory, cards, pairs, is_grudging, lent, has_forgeries) = Default::default();
        Rc::new(RefCell::new(Self { rng, memory, cards, pairs, is_grudging, lent, has_forgeries }))
    }

    /// Whether the pair may yet touch the memory under `key`.
    pub fn refers_to(&self, pair: usize, key: u32) -> bool {
        self.pairs[pair].unended().any(|request| request.work.key == Some(key))
    }

    /// No send that is posted from now on may overtake the reads into this room.
    pub fn note_stop(&mut self, pair: usize, key: u32) {
        let pair = &mut self.pairs[pair];
        let posted = pair.posted();
        let reads = pair.requests.iter_mut().filter(|request| request.work.key == Some(key));
        reads.for_each(|read| _ = read.stopped_at.get_or_insert(posted));
    }
}
