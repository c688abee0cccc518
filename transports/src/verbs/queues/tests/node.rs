//! One worker: a queue set on a model adapter, driven as the interface and the driver drive it.

use std::cell::Cell;
use std::time::{Duration, Instant};

use selvedge_core::Peer;
use selvedge_core::remote::RemotePlace;

use super::super::{Buffers, CancelEpoch, Fault, Owner, Patience, Plan, QueueSet};
use super::adapter::{Pair, StrictAdapter};
use super::fabric::{Card, Event, Shared};
use super::memory::place_of;

/// Longer than all the time that passes before a case's end.
pub const PATIENCE: Duration = Duration::from_secs(3600);

pub struct Node {
    pub queue_set: QueueSet<StrictAdapter>,
    fabric: Shared,
    pub card: usize,
    /// It is polled again only after a completion, an event or its timer.
    pub is_asleep: bool,
    /// Its process does not run, though its adapter does.
    pub is_stopped: bool,
}

impl Node {
    pub fn new(fabric: &Shared, plan: Plan) -> Self {
        let (span, key) = fabric.borrow_mut().memory.allocate(plan.bytes());
        let card = fabric.borrow().cards.len();
        let is_relaxed = fabric.borrow_mut().rng.bool();
        fabric.borrow_mut().cards.push(Card::new(plan, place_of(span, key), is_relaxed));
        let patience = Patience { linger: PATIENCE, recall: PATIENCE };
        let adapter = StrictAdapter { fabric: fabric.clone(), card, polled: Vec::new() };
        // SAFETY: the adapter keeps the fabric, which never frees these bytes.
        let queue_set = unsafe { QueueSet::new(adapter, plan, Buffers { span, key }, patience) };
        Self { queue_set, fabric: fabric.clone(), card, is_asleep: false, is_stopped: false }
    }

    /// Adds a connection over a pair, and gives its index and its cancellation epoch's place.
    pub fn add(&mut self, number: usize, peer: Peer) -> (u32, RemotePlace) {
        let (span, key) = self.fabric.borrow_mut().memory.allocate(CancelEpoch::LEN);
        self.fabric.borrow_mut().pairs[number].id = self.queue_set.next_id();
        // SAFETY: as above, and they were made for this cancellation epoch.
        let epoch = unsafe { CancelEpoch::new(span, key) };
        let pair = Pair { fabric: self.fabric.clone(), number };
        (self.queue_set.add(pair, number as u32, epoch, Owner::Peer(peer)), place_of(span, key))
    }

    pub fn read_events(&mut self) {
        let events = std::mem::take(&mut self.fabric.borrow_mut().cards[self.card].events);
        for (id, event) in events {
            match (self.queue_set.find(id), event) {
                (Some(index), Event::Quiet) => self.queue_set.on_quiet(index),
                (Some(index), Event::PeerLeft) => {
                    self.queue_set.fail(index, Fault::Other("left".into()))
                }
                (None, _) => {}
            }
        }
    }

    pub fn turn(&mut self, now: Instant) -> bool {
        let looks = Cell::new(0);
        let clock = || {
            assert!(looks.replace(looks.get() + 1) < 10_000, "a turn never ends");
            now
        };
        self.queue_set.turn(clock)
    }

    pub fn has_cause_to_run(&self, now: Instant) -> bool {
        let card = &self.fabric.borrow().cards[self.card];
        let is_idle = self.is_asleep && card.completions.is_empty() && card.events.is_empty();
        !self.is_stopped
            && (!is_idle || self.queue_set.next_timer().is_some_and(|when| when <= now))
    }
}
