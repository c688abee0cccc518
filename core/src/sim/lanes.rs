//! Simulated connections under a link of lanes. Each can be reset or silenced at any byte.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use fastrand::Rng;

use crate::frame_queue::FrameQueue;
use crate::lanes::{Connection, Lanes, PEER_LEFT, Sizes};
use crate::link::Incoming;
use crate::memory::Span;
use crate::segments::Batch;

const MOST_LANES: usize = 3;

struct Cord {
    /// What each end has yet to read.
    bytes: [VecDeque<u8>; 2],
    capacity: usize,
    /// It breaks once it has carried this many more bytes.
    life: usize,
    /// Each end's calls until it finds out that the cord has broken. Meanwhile its writes vanish.
    doubt: [u32; 2],
}

/// The connections between two ends.
pub(super) struct Bundle {
    rng: Rng,
    cords: Vec<Cord>,
    /// The cords that each end has yet to add as lanes.
    offered: [VecDeque<usize>; 2],
    /// A cord lives for up to this many bytes.
    longest_life: usize,
    wanted: usize,
    /// No more are made, since an end has gone or the link has been cut.
    is_over: bool,
    pub losses: usize,
    pub has_striped: bool,
}

#[derive(Clone)]
pub(super) struct Shared(Arc<Mutex<Bundle>>);

impl Shared {
    pub fn new(mut rng: Rng) -> Self {
        let longest_life = [2_000, 30_000, 300_000, usize::MAX][rng.usize(..4)];
        let (wanted, (cords, offered)) = (rng.usize(1..=MOST_LANES), Default::default());
        let (is_over, losses, has_striped) = Default::default();
        let bundle =
            Bundle { rng, cords, offered, longest_life, wanted, is_over, losses, has_striped };
        Self(Arc::new(Mutex::new(bundle)))
    }

    pub fn get(&self) -> MutexGuard<'_, Bundle> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Bundle {
    /// Breaks a cord. Each end may still read some of what was on its way.
    fn snap(&mut self, cord: usize) {
        let Self { cords, rng, .. } = self;
        cords[cord].life = 0;
        cords[cord].bytes.iter_mut().for_each(|bytes| bytes.truncate(rng.usize(..=bytes.len())));
        self.losses += 1;
        // Otherwise a long frame might never cross.
        self.longest_life = self.longest_life.saturating_add(self.longest_life / 8);
    }

    pub fn break_one(&mut self) {
        let whole: Vec<_> = (0..self.cords.len()).filter(|&at| self.cords[at].life > 0).collect();
        if !whole.is_empty() && !self.is_over {
            let cord = whole[self.rng.usize(..whole.len())];
            self.snap(cord);
        }
    }

    /// Ends every cord for good. What is on its way is lost if `loses`.
    pub fn end(&mut self, loses: bool) {
        self.is_over = true;
        for cord in &mut self.cords {
            cord.life = 0;
            cord.bytes.iter_mut().filter(|_| loses).for_each(VecDeque::clear);
        }
    }

    fn replenish(&mut self) {
        let whole = self.cords.iter().filter(|cord| cord.life > 0).count();
        for _ in whole..if self.is_over { 0 } else { self.wanted } {
            let rng = &mut self.rng;
            self.offered.iter_mut().for_each(|offered| offered.push_back(self.cords.len()));
            self.cords.push(Cord {
                bytes: Default::default(),
                capacity: 1 << rng.u32(8..18),
                life: rng.usize(1..=self.longest_life),
                doubt: [rng.u32(..8), rng.u32(..8)],
            });
        }
    }
}

pub(super) struct SimConnection {
    shared: Shared,
    cord: usize,
    end: usize,
    is_broken: bool,
    has_ended: bool,
}

impl SimConnection {
    /// Takes up to `most` bytes, or `None` if nothing has happened.
    fn take(&mut self, most: usize) -> Option<Vec<u8>> {
        let Bundle { cords, rng, .. } = &mut *self.shared.get();
        let Cord { bytes, life, doubt, .. } = &mut cords[self.cord];
        let (bytes, doubt) = (&mut bytes[self.end], &mut doubt[self.end]);
        if bytes.is_empty() && *life == 0 && !self.has_ended {
            *doubt = doubt.saturating_sub(1);
            self.has_ended = *doubt == 0;
            self.is_broken |= self.has_ended;
            return Some(Vec::new());
        }
        let most = most.min(bytes.len());
        (most > 0)
            .then(|| bytes.drain(..if rng.bool() { most } else { rng.usize(1..=most) }).collect())
    }
}

// SAFETY: `read` copies as many bytes as it says.
unsafe impl Connection for SimConnection {
    unsafe fn write(&mut self, parts: &[Span]) -> usize {
        let mut bundle = self.shared.get();
        let Cord { bytes, capacity, life, doubt } = &mut bundle.cords[self.cord];
        let offered: usize = parts.iter().map(|part| part.len()).sum();
        if *life == 0 {
            self.is_broken |= doubt[self.end] == 0;
            return if self.is_broken { 0 } else { offered };
        }
        let bytes = &mut bytes[1 - self.end];
        let count = offered.min(*capacity - bytes.len()).min(*life);
        let mut left = count;
        for part in parts {
            // SAFETY: the caller keeps the parts readable, and on one thread nothing changes them now.
            bytes.extend(unsafe { part.part(0, left).as_slice() });
            left = left.saturating_sub(part.len());
        }
        *life -= count;
        if *life == 0 {
            bundle.snap(self.cord);
        }
        count
    }

    fn flush(&mut self) -> bool {
        true
    }

    fn fill(&mut self, queue: &mut FrameQueue, most: usize) -> bool {
        self.take(most).map(|bytes| queue.push_bytes(&bytes)).is_some()
    }

    unsafe fn read(&mut self, room: Batch, queue: &mut FrameQueue) -> usize {
        let extra = self.shared.get().rng.usize(..2) * 100;
        let bytes = self.take(room.len() + extra).unwrap_or_default();
        let (wanted, beyond) = bytes.split_at(bytes.len().min(room.len()));
        // SAFETY: the caller's room holds that many.
        unsafe { room.first(wanted.len()).scatter(wanted.as_ptr()) };
        queue.push_bytes(beyond);
        wanted.len()
    }

    fn is_broken(&self) -> bool {
        self.is_broken
    }

    fn has_ended(&self) -> bool {
        self.has_ended
    }

    fn delay(&mut self, _: usize) -> u64 {
        let mut bundle = self.shared.get();
        bundle.has_striped = true;
        bundle.rng.u64(..)
    }
}

/// One end of a link of lanes, with what stands in for the dialling of new ones.
pub(super) struct LanedEnd {
    pub lanes: Lanes<SimConnection>,
    pub long: usize,
    shared: Shared,
    end: usize,
    /// How many lanes had been lost when it last said goodbye.
    left_at: Option<usize>,
}

impl LanedEnd {
    pub fn pair(shared: &Shared) -> [Self; 2] {
        let rng = &mut shared.get().rng.fork();
        let sizes = Sizes {
            window: 1 << rng.u32(10..20),
            long: 1 << rng.u32(7..15),
            block: 1 << rng.u32(6..14),
            batch: 1 << rng.u32(6..14),
        };
        [0, 1].map(|end| Self {
            lanes: Lanes::new(sizes),
            long: sizes.long,
            shared: shared.clone(),
            end,
            left_at: None,
        })
    }

    /// Does what is left to do for a link that has been dropped: its last frames may have been lost.
    pub fn linger(&mut self) -> bool {
        let worked = self.tend() | self.lanes.poll() | !self.lanes.flush();
        loop {
            match self.lanes.peek() {
                Incoming::Frame(header, _) => self.lanes.consume(header),
                // SAFETY: there is no room to write.
                Incoming::Bulk(_) if unsafe { self.lanes.read_bulk(None) }.is_some() => {}
                _ => break,
            }
        }
        let Bundle { losses, is_over, .. } = *self.shared.get();
        if !worked && self.left_at.replace(losses) != Some(losses) {
            self.lanes.say_goodbye();
            return true;
        }
        worked && !is_over
    }

    pub fn die(&self) {
        self.shared.get().end(false);
    }

    /// Does what a driver would, and says whether a real link would have been activated.
    pub fn tend(&mut self) -> bool {
        let mut worked = std::iter::from_fn(|| self.lanes.remove_ended(false)).count() > 0;
        let mut bundle = self.shared.get();
        bundle.replenish();
        if !bundle.offered[self.end].is_empty() {
            worked = true;
            if let Some(cord) =
                bundle.rng.bool().then(|| bundle.offered[self.end].pop_front()).flatten()
            {
                let (shared, end) = (self.shared.clone(), self.end);
                let connection =
                    SimConnection { shared, cord, end, is_broken: false, has_ended: false };
                self.lanes.add(connection, bundle.rng.u32(..3));
            }
        } else if bundle.is_over && self.lanes.cause().is_none() {
            self.lanes.give_up(PEER_LEFT.into());
            worked = true;
        }
        let is_stirring = |connection: &SimConnection| {
            let cord = &bundle.cords[connection.cord];
            !connection.has_ended && (cord.life == 0 || !cord.bytes[self.end].is_empty())
        };
        let is_writable = |at: usize| {
            let cord = &bundle.cords[self.lanes.all()[at].connection.cord];
            cord.bytes[1 - self.end].len() < cord.capacity && self.lanes.cause().is_none()
        };
        worked
            || self.lanes.all().iter().any(|lane| is_stirring(&lane.connection))
            || self.lanes.blocker().is_some_and(is_writable)
    }
}
