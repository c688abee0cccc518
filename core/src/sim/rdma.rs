//! The simulated link's one-sided accesses. They take every liberty that [`Rdma`] allows.

use std::collections::VecDeque;
use std::mem;
use std::ops::RangeInclusive;
use std::sync::{Arc, Weak};

use fastrand::Rng;

use super::SimLink;
use super::remote::RUBBISH;
use crate::Atomic;
use crate::copy::copy;
use crate::memory::Span;
use crate::remote::{Chain, Chained, Chunk, Pinned, Rdma, RemotePlace, Update, Usage, Way, WrIds};
use crate::segments::Segment;

enum Work {
    /// A put with no key, whose bytes were copied when it started.
    Write(Vec<u8>),
    Move(Chunk),
    Update {
        atomic: Atomic,
        fetches: bool,
    },
    /// A get whose bytes nobody wants any more.
    Released,
}

struct Posted {
    work: Work,
    remote: RemotePlace,
    is_done: bool,
    /// Otherwise only a later one's completion tells of it.
    is_signalled: bool,
    old: Option<u64>,
}

impl Posted {
    fn is_waiting_put(&self) -> bool {
        !self.is_done
            && matches!(self.work, Work::Write(_) | Work::Move(Chunk { way: Way::Put, .. }))
    }
}

#[derive(Default)]
pub(super) struct SendQueue {
    /// Those whose work-request ids have not ended.
    posted: VecDeque<Posted>,
    wr_ids: WrIds,
    olds: VecDeque<u64>,
    /// By key. Each lasts as long as its keeper.
    registrations: Vec<(Span, Weak<()>)>,
    has_completions: bool,
    /// Writes that the peer's adapter has taken, and that relaxed ordering keeps from its memory.
    unplaced: Vec<(RemotePlace, Vec<u8>)>,
    /// The work-request id that `hasten` wants visible.
    hastened: u64,
}

impl SendQueue {
    /// Whether a frame has to wait, so as not to pass a put.
    pub fn has_waiting_put(&self) -> bool {
        !self.unplaced.is_empty() || self.posted.iter().any(Posted::is_waiting_put)
    }

    pub fn is_busy(&self) -> bool {
        self.posted.iter().any(|it| !it.is_done || it.is_signalled)
            || !self.unplaced.is_empty()
            || self.wr_ids.visible < self.hastened
    }

    pub fn refers_to(&self, buffer: Span) -> bool {
        let start = buffer.as_ptr().addr();
        let is_inside =
            |local: Span| (start..start + buffer.len()).contains(&local.as_ptr().addr());
        self.posted.iter().any(|it| matches!(it.work, Work::Move(chunk) if is_inside(chunk.local)))
    }

    fn register(&mut self, bytes: Span, keeper: &Arc<()>) -> u32 {
        self.registrations.push((bytes, Arc::downgrade(keeper)));
        self.registrations.len() as u32 - 1
    }

    /// `None` once the key's keeper has gone.
    fn locate(&self, place: RemotePlace, len: usize) -> Option<*mut u8> {
        let (bytes, keeper) = &self.registrations[place.key as usize];
        let part = bytes.part(place.address as usize - bytes.as_ptr().addr(), len);
        assert_eq!(part.len(), len, "an access runs past its registration");
        (keeper.strong_count() > 0).then_some(part.as_ptr())
    }

    fn post(&mut self, work: Work, remote: RemotePlace, is_signalled: bool) -> u64 {
        self.posted.push_back(Posted { work, remote, is_done: false, is_signalled, old: None });
        self.wr_ids.ended + self.posted.len() as u64
    }

    fn signal_last(&mut self) {
        self.posted.back_mut().into_iter().for_each(|last| last.is_signalled = true);
    }

    /// `None` if the peer refused a request, which breaks the link.
    pub fn step(&mut self, peer: &Self, rng: &mut Rng) -> Option<()> {
        match rng.u8(..5) {
            0 | 1 => {
                let waiting = (0..self.posted.len()).filter(|&at| !self.posted[at].is_done);
                if let Some(at) = rng.choice(waiting.collect::<Vec<_>>()) {
                    self.perform(at, peer)?;
                }
            }
            2 => {
                for _ in 0..rng.usize(..=self.unplaced.len()) {
                    let (to, bytes) = self.unplaced.swap_remove(rng.usize(..self.unplaced.len()));
                    // SAFETY: a registration is valid while its keeper lives, and is that long.
                    unsafe { copy(bytes.as_ptr(), peer.locate(to, bytes.len())?, bytes.len()) };
                }
            }
            _ => self.complete(),
        }
        if self.unplaced.is_empty() && self.wr_ids.visible < self.hastened {
            self.has_completions |= self.wr_ids.visible < self.wr_ids.succeeded;
            self.wr_ids.visible = self.wr_ids.succeeded;
        }
        Some(())
    }

    fn perform(&mut self, at: usize, peer: &Self) -> Option<()> {
        let Posted { work, remote, .. } = &self.posted[at];
        let old = match *work {
            Work::Released => None,
            Work::Write(ref bytes) => {
                self.unplaced.push((*remote, bytes.clone()));
                None
            }
            Work::Move(Chunk { way, local, key, .. }) => {
                let (near, len) = (local.as_ptr(), local.len());
                let pin = key.map(|key| RemotePlace::new(near.addr() as u64, key));
                assert!(pin.is_none_or(|pin| self.locate(pin, len).is_some()), "it was unpinned");
                let far = peer.locate(*remote, len)?;
                match way {
                    // SAFETY: the chunk's memory is valid until its work-request id ends.
                    Way::Put => self.unplaced.push((*remote, unsafe { local.as_slice() }.to_vec())),
                    // SAFETY: as above, and a registration is valid while its keeper lives.
                    Way::Get => unsafe { copy(far, near, len) },
                }
                None
            }
            Work::Update { atomic, fetches } => {
                // SAFETY: as above, and the protocol has checked the alignment.
                Some(unsafe { atomic.apply(peer.locate(*remote, 8)?) }).filter(|_| fetches)
            }
        };
        (self.posted[at].is_done, self.posted[at].old) = (true, old);
        Some(())
    }

    fn complete(&mut self) {
        let mut done = self.posted.iter().take_while(|it| it.is_done);
        let Some(last) = done.position(|it| it.is_signalled) else { return };
        self.olds.extend(self.posted.drain(..=last).filter_map(|it| it.old));
        self.wr_ids.ended += last as u64 + 1;
        (self.wr_ids.succeeded, self.has_completions) = (self.wr_ids.ended, true);
    }

    /// Ends every request as a failover would: writes take effect, and the last gets are lost.
    /// Atomics succeed, and so do the gets before them.
    pub fn end_all(&mut self, peer: &Self) -> Option<()> {
        let is_update = |it: &Posted| matches!(it.work, Work::Update { .. });
        let kept = self.posted.iter().rposition(is_update).map_or(0, |last| last + 1);
        for at in 0..self.posted.len() {
            match self.posted[at].work {
                Work::Move(Chunk { way: Way::Get, local, .. }) if at >= kept => {
                    // SAFETY: the chunk's memory is valid until its work-request id ends.
                    unsafe { local.as_ptr().write_bytes(RUBBISH, local.len()) };
                }
                _ if !self.posted[at].is_done => self.perform(at, peer)?,
                _ => {}
            }
        }
        for (to, bytes) in self.unplaced.drain(..) {
            // SAFETY: a registration is valid while its keeper lives, and is that long.
            unsafe { copy(bytes.as_ptr(), peer.locate(to, bytes.len())?, bytes.len()) };
        }
        self.wr_ids.succeeded = self.wr_ids.ended + kept as u64;
        self.wr_ids.ended += self.posted.len() as u64;
        self.olds.extend(self.posted.drain(..).filter_map(|it| it.old));
        Some(())
    }

    /// The peer has said that it has carried out the writes.
    pub fn settle_all(&mut self) {
        (self.wr_ids.visible, self.wr_ids.succeeded) = (self.wr_ids.ended, self.wr_ids.ended);
    }

    /// On a broken link, fails the oldest request now and then. False if there is none.
    pub fn flush(&mut self, rng: &mut Rng) -> bool {
        let any = !self.posted.is_empty();
        if any && rng.bool() {
            let work = self.posted.pop_front().map(|it| it.work);
            if let Some(Work::Move(Chunk { way: Way::Get, local, .. })) = work {
                // SAFETY: the chunk's memory is valid until its work-request id ends.
                unsafe { local.as_ptr().write_bytes(RUBBISH, local.len()) };
            }
            (self.wr_ids.ended, self.has_completions) = (self.wr_ids.ended + 1, true);
        }
        any
    }
}

impl SimLink {
    fn with_queue<T>(&self, act: impl FnOnce(&mut SendQueue) -> T) -> T {
        self.with_adapter(|adapter| act(&mut adapter.queue))
    }

    /// Lets the peer's adapter use a region while `keeper` lives. Using it later breaks the link.
    ///
    /// # Safety
    /// The bytes must be valid for reading and writing for that long.
    pub unsafe fn register(&mut self, bytes: Span, keeper: &Arc<()>) -> RemotePlace {
        let key = self.with_queue(|queue| queue.register(bytes, keeper));
        RemotePlace::new(bytes.as_ptr().addr() as u64, key)
    }

    /// Whether any access has completed since the last call, which would activate a real link.
    pub fn take_completions(&mut self) -> bool {
        self.conditions.read_chunk.is_some()
            && self.with_queue(|queue| mem::take(&mut queue.has_completions))
    }
}

// SAFETY: only a request in `posted` touches memory, and it leaves as its work-request id ends.
unsafe impl Rdma for SimLink {
    fn pin(&mut self, local: Span, usage: Usage) -> Option<Pinned> {
        let local = usage.whole.filter(|_| self.rng.bool()).unwrap_or(local);
        let keeper = (self.can_register(local) && self.rng.bool()).then(Arc::default)?;
        Some(Pinned {
            key: self.with_queue(|queue| queue.register(local, &keeper)),
            covers: local,
            keeper,
        })
    }

    fn room(&mut self, _: Way, wanted: usize, _: bool) -> usize {
        let Self { conditions, .. } = *self;
        self.with_queue(|queue| {
            if queue.posted.len() < conditions.capacity {
                return wanted.min(conditions.read_chunk.unwrap_or(0));
            }
            queue.signal_last();
            0
        })
    }

    unsafe fn start(&mut self, chunk: Chunk) -> u64 {
        let is_copied = chunk.way == Way::Put && chunk.key.is_none();
        // SAFETY: the caller keeps a put's `chunk.local` readable until this returns.
        let bytes = is_copied.then(|| unsafe { chunk.local.as_slice() }.to_vec());
        let is_signalled = !is_copied || self.rng.u8(..4) == 0;
        let work = bytes.map_or(Work::Move(chunk), Work::Write);
        self.with_queue(|queue| queue.post(work, chunk.remote, is_signalled))
    }

    unsafe fn start_chain(&mut self, chain: Chain, _: &[u64]) -> Chained {
        let (Chain { way, key, covers, region, name, .. }, mut chained) =
            (chain, Chained::Declined);
        let (most, mut len) = (self.rng.usize(..8), 0);
        for (count, &Segment { local, offset }) in (1..=most).zip(chain.segments) {
            if !covers.contains(local) || self.room(way, local.len(), true) < local.len() {
                break;
            }
            let (remote, target) = (region.plus(offset as usize), (name, offset));
            // SAFETY: there is room, and the caller keeps the memory.
            let wr_id = unsafe { self.start(Chunk { way, local, key: Some(key), remote, target }) };
            len += local.len();
            chained = Chained::Posted { count, len, wr_id };
        }
        chained
    }

    fn has_atomics(&self) -> bool {
        true
    }

    fn update(&mut self, word: RemotePlace, update: Update, fetches: bool) -> Option<u64> {
        let atomic = match update {
            Update::Add(operand) => Atomic::add(operand),
            Update::CompareSwap { expected, new } => Atomic::compare_swap(expected, new),
        };
        (self.room(Way::Get, 8, false) > 0).then(|| {
            self.with_queue(|queue| queue.post(Work::Update { atomic, fetches }, word, true))
        })
    }

    fn next_old(&mut self) -> Option<u64> {
        self.with_queue(|queue| queue.olds.pop_front())
    }

    fn wr_ids(&mut self) -> WrIds {
        self.with_queue(|queue| queue.wr_ids)
    }

    fn hasten(&mut self) {
        self.with_queue(|queue| {
            queue.signal_last();
            queue.hastened = queue.wr_ids.ended + queue.posted.len() as u64;
        });
    }

    fn release(&mut self, wr_ids: RangeInclusive<u64>) -> Option<u64> {
        self.with_queue(|queue| {
            let mut last = None;
            for (wr_id, posted) in (queue.wr_ids.ended + 1..).zip(&mut queue.posted) {
                match &mut posted.work {
                    _ if !wr_ids.contains(&wr_id) => {}
                    Work::Move(Chunk { key: Some(_), .. }) => last = Some(wr_id),
                    Work::Move(_) => posted.work = Work::Released,
                    Work::Update { fetches, .. } => (*fetches, posted.old) = (false, None),
                    Work::Write(_) | Work::Released => {}
                }
            }
            last
        })
    }
}
