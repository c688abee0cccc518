//! The model as a queue set sees it, and the rules that each call must keep.

use selvedge_core::remote::{Chain, Way};

use super::super::{Action, Adapter, CHAIN, Done, POLL_BATCH, RECEIVE, STEP, Work};
use super::fabric::{Event, Fabric, Holder, Request, Shared, State};
use super::memory::place_of;
use crate::verbs::queues::LIST_CHAIN;

pub const POISON: u8 = 0xDD;

pub struct StrictAdapter {
    pub fabric: Shared,
    pub card: usize,
    pub polled: Vec<Done>,
}

pub struct Pair {
    pub fabric: Shared,
    pub number: usize,
}

/// The registration of a read's room.
pub struct Pin {
    pub fabric: Shared,
    pub pair: usize,
    pub key: u32,
}

impl Fabric {
    fn post(&mut self, number: usize, work: Work) {
        let pair = &mut self.pairs[number];
        let card = &mut self.cards[pair.card];
        assert!(pair.requests.len() < card.plan.depth as usize, "the send queue is full");
        if work.key.is_some_and(|key| self.lent.contains(&key)) && !self.has_forgeries {
            let mut waiting = pair.requests.iter().skip(pair.started.saturating_sub(pair.retired));
            let may_stall = waiting.any(|it| matches!(it.work.action, Action::Send { .. }));
            assert!(!may_stall, "the program's buffer is behind a send that may be refused");
        }
        let len = work.local.len();
        // Soft-RoCE would fail the next read that it has to answer again.
        assert!(len > 0 || matches!(work.action, Action::Send { .. }), "an RDMA request is empty");
        let bytes = match (work.key, work.action) {
            (None, Action::Read(_) | Action::Update(..)) => panic!("a read cannot be inline"),
            (None, _) => {
                assert!(len <= pair.inline, "{len} bytes do not fit inline");
                // SAFETY: the caller of `Adapter::post` keeps them valid for the call.
                unsafe { work.local.as_slice() }.to_vec()
            }
            (Some(_), Action::Read(_) | Action::Update(..)) => Vec::new(),
            (Some(key), _) => self.memory.bytes(place_of(work.local, key), len).to_vec(),
        };
        let is_staged =
            matches!(work.action, Action::Send { .. }) || work.key == Some(card.base.key);
        let (is_reading, is_writing, stopped_at) = Default::default();
        let request = Request { work, bytes, is_staged, is_reading, is_writing, stopped_at };
        if let Some(address) = request.send_buffer() {
            assert!(address >= card.place(card.plan.receives).address, "it is a receive buffer");
            assert!(card.sending.insert(address), "a send buffer was reused before its completion");
        }
        pair.requests.push_back(request);

        // Any request may fail at any time, and then it completes whether signalled or not.
        let card = pair.card;
        let pairs = self.pairs.iter().filter(|pair| pair.card == card);
        let owed: usize = pairs.clone().map(|pair| pair.posted() - pair.ended).sum();
        let own = pairs.filter(|pair| pair.state != State::Destroyed).count() * STEP as usize;
        let card = &self.cards[card];
        let waiting = card.completions.iter().filter(|entry| entry.ended.is_some()).count();
        assert!(
            owed + waiting <= card.plan.entries as usize + own,
            "a flush would overrun the queue"
        );
    }

    /// Frees the send queue's places up to a count.
    fn retire(&mut self, number: usize, ended: usize) {
        let pair = &mut self.pairs[number];
        while pair.retired < ended {
            let request = pair.requests.pop_front().unwrap();
            pair.retired += 1;
            if let Some(address) = request.send_buffer() {
                let now = self.memory.bytes(request.local().unwrap(), request.bytes.len());
                assert!(*now == request.bytes, "a send buffer changed before its completion");
                self.cards[pair.card].sending.remove(&address);
            }
        }
    }

    fn destroy(&mut self, number: usize) {
        self.break_pair(number);
        let (card, posted) = (self.pairs[number].card, self.pairs[number].posted());
        if self.rng.bool() {
            self.cards[card].completions.retain(|entry| entry.done.pair_number as usize != number);
        } else {
            while self.flush_one(number) {}
        }
        self.retire(number, posted);
        let pair = &mut self.pairs[number];
        (pair.state, pair.ended, pair.started) = (State::Destroyed, posted, posted);
        let peer = &self.pairs[number ^ 1];
        self.cards[peer.card].events.extend(peer.id.map(|id| (id, Event::PeerLeft)));
    }
}

impl Adapter for StrictAdapter {
    type Pair = Pair;
    type Pin = Pin;

    unsafe fn post(&mut self, pair: &mut Pair, work: &[Work]) -> Result<(), i32> {
        assert!((1..=CHAIN).contains(&work.len()));
        let fabric = &mut *self.fabric.borrow_mut();
        let refuses = std::mem::take(&mut fabric.pairs[pair.number].refuses);
        let count = if refuses { fabric.rng.usize(..work.len()) } else { work.len() };
        work[..count].iter().for_each(|&work| fabric.post(pair.number, work));
        if refuses { Err(libc::ENOMEM) } else { Ok(()) }
    }

    unsafe fn post_chain(&mut self, pair: &mut Pair, first: u64, chain: &Chain) -> Result<(), i32> {
        assert!((1..=LIST_CHAIN).contains(&chain.segments.len()));
        chain.segments.iter().zip(0..).try_for_each(|(segment, at)| {
            let (id, place) = (
                first >> 32 << 32 | u64::from((first as u32).wrapping_add(at)),
                chain.region.plus(segment.offset as usize),
            );
            let action =
                if chain.way == Way::Put { Action::Write(place) } else { Action::Read(place) };
            let signalled = at as usize + 1 == chain.segments.len();
            // SAFETY: the caller keeps the segment's memory.
            unsafe {
                self.post(
                    pair,
                    &[Work { id, action, local: segment.local, key: Some(chain.key), signalled }],
                )
            }
        })
    }

    fn post_receives(&mut self, buffers: &[u32]) -> usize {
        let Fabric { rng, memory, cards, is_grudging, .. } = &mut *self.fabric.borrow_mut();
        let card = &mut cards[self.card];
        let count = if *is_grudging { rng.usize(1..=buffers.len()) } else { buffers.len() };
        for &number in &buffers[..count] {
            let place = card.place(number);
            let buffer = &mut card.buffers[number as usize];
            assert_eq!(buffer.holder, Holder::QueueSet, "a receive buffer was posted twice");
            (buffer.holder, buffer.times_posted) = (Holder::Adapter, buffer.times_posted + 1);
            // A queue set that goes on reading it then gives a damaged frame.
            memory.bytes(place, buffer.dirty).fill(POISON);
            card.receive_queue.push_back(number);
        }
        count
    }

    fn poll(&mut self) -> usize {
        let fabric = &mut *self.fabric.borrow_mut();
        self.polled.clear();
        while self.polled.len() < POLL_BATCH
            && let Some(entry) = fabric.cards[self.card].completions.pop_front()
        {
            match entry.ended {
                Some(ended) => fabric.retire(entry.done.pair_number as usize, ended),
                None => {
                    let number = (entry.done.id & !RECEIVE) as usize;
                    fabric.cards[self.card].buffers[number].holder = Holder::QueueSet;
                }
            }
            self.polled.push(entry.done);
        }
        self.polled.len()
    }

    fn done(&self, index: usize) -> Done {
        self.polled[index]
    }

    fn break_off(&mut self, pair: &mut Pair) {
        self.fabric.borrow_mut().break_pair(pair.number);
    }
}

impl Drop for Pair {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.fabric.borrow_mut().destroy(self.number);
        }
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        let is_in_use = self.fabric.borrow().refers_to(self.pair, self.key);
        assert!(!is_in_use || std::thread::panicking(), "a room was unpinned under its read");
    }
}
