//! A simulated link with seeded delay, back-pressure, batching and failure.

mod lanes;
mod rdma;
mod remote;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use fastrand::Rng;
use lanes::LanedEnd;

use crate::board::Board;
use crate::body::Body;
use crate::copy::copy;
use crate::direct::{Direct, Pieces, Place, Refusal};
use crate::frame::{Header, flag, kind};
use crate::gate::Gate;
use crate::link::{Incoming, Limits, Link, Put};
use crate::memory::Span;
use crate::remote::{Rdma, Remote};
use crate::segments::{Batch, Gathered, Segment};

/// How a simulated link behaves.
#[derive(Clone, Copy, Debug)]
pub struct Conditions {
    pub limits: Limits,
    /// Frames in flight before the link is full.
    pub capacity: usize,
    /// The most polls that a frame takes to arrive.
    pub delay: u32,
    /// Whether frames are held until a flush, as on a socket.
    pub batches: bool,
    /// The chunk for direct copies, if there are any. Both ends must then be on one thread.
    pub direct_chunk: Option<usize>,
    /// The chunk for RDMA, if there is any. No link has it and direct copies too.
    pub read_chunk: Option<usize>,
}

impl Conditions {
    /// Conditions that vary with the seed, without direct copies or RDMA.
    pub fn from_seed(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        Self {
            limits: Limits { eager_max: 1 << rng.u32(6..14), chunk: 1 << rng.u32(12..17) },
            capacity: 1 << rng.u32(0..8),
            delay: rng.u32(0..4),
            batches: rng.bool(),
            direct_chunk: None,
            read_chunk: None,
        }
    }
}

type Frame = (Header, Vec<u8>);

#[derive(Default)]
struct Wire {
    /// Each end's incoming frames.
    lanes: [VecDeque<Frame>; 2],
    dropped: [bool; 2],
    cut: bool,
    has_released_credit: bool,
    adapters: [remote::Adapter; 2],
    /// The lanes of an end that has been dropped.
    lingering: Option<LanedEnd>,
}

#[derive(Default)]
struct Shared {
    wire: Mutex<Wire>,
    boards: [Board; 2],
    gates: [Gate; 2],
}

impl Shared {
    fn wire(&self) -> MutexGuard<'_, Wire> {
        self.wire.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A hand on the cable between two ends.
pub struct Cable(Arc<Shared>, Option<lanes::Shared>);

impl Cable {
    /// Fails the link at both ends, and loses what is in flight.
    pub fn cut(&self) {
        let mut wire = self.0.wire();
        (wire.cut, wire.lanes) = (true, Default::default());
        self.1.iter().for_each(|bundle| bundle.get().end(true));
    }

    /// Breaks one lane, if the link has lanes. It is replaced.
    pub fn break_lane(&self) {
        self.1.iter().for_each(|bundle| bundle.get().break_one());
    }

    /// How many lanes have broken, and whether a frame had a choice of lanes.
    pub fn lane_history(&self) -> (usize, bool) {
        let bundle = self.1.as_ref().map(lanes::Shared::get);
        bundle.map_or((0, false), |bundle| (bundle.losses, bundle.has_striped))
    }

    /// Whether either end has given credit back, for another peer's sake.
    pub fn has_released_credit(&self) -> bool {
        self.0.wire().has_released_credit
    }
}

pub struct SimLink {
    shared: Arc<Shared>,
    end: usize,
    conditions: Conditions,
    rng: Rng,
    held: Vec<Frame>,
    /// How many frames the wire takes. A flush leaves the rest held.
    wire_room: usize,
    arrived: VecDeque<Frame>,
    /// Polls until the next frames arrive.
    wait: u32,
    ended: bool,
    clock: u64,
    /// Carries the frames in place of the wire.
    laned: Option<LanedEnd>,
}

pub fn pair(conditions: Conditions, seed: u64) -> ([SimLink; 2], Cable) {
    let shared = Arc::<Shared>::default();
    let mut rng = Rng::with_seed(seed);
    let ends = std::array::from_fn(|end| SimLink {
        shared: shared.clone(),
        end,
        conditions,
        rng: rng.fork(),
        held: Vec::new(),
        wire_room: usize::MAX,
        arrived: VecDeque::new(),
        wait: 0,
        ended: false,
        clock: 0,
        laned: None,
    });
    (ends, Cable(shared, None))
}

/// A link whose frames cross lanes that keep breaking, and being replaced.
pub fn laned_pair(limits: Limits, seed: u64) -> ([SimLink; 2], Cable) {
    let (mut ends, cable) = pair(Conditions { limits, ..Conditions::from_seed(seed) }, seed);
    let bundle = lanes::Shared::new(Rng::with_seed(seed));
    [ends[0].laned, ends[1].laned] = LanedEnd::pair(&bundle).map(Some);
    (ends, Cable(cable.0, Some(bundle)))
}

/// Hands a call on to the link's lanes, if it has them.
macro_rules! if_laned {
    ($link:ident, $lanes:ident => $call:expr) => {
        if let Some(LanedEnd { lanes: $lanes, .. }) = &mut $link.laned {
            return $call;
        }
    };
}

// SAFETY: a body lives in its own vector, which stays until the frame is consumed.
unsafe impl Link for SimLink {
    fn limits(&self) -> Limits {
        self.conditions.limits
    }

    fn put(&mut self, header: Header, body: impl Body, batch: bool) -> Put {
        if_laned!(self, lanes => lanes.put(header, body, batch));
        if !self.has_room() {
            return Put::Full;
        }
        let mut bytes = vec![0; body.size()];
        // SAFETY: the vector is as long as the body.
        unsafe { body.copy_to(bytes.as_mut_ptr()) };
        self.held.push((header.with_body_len(bytes.len()), bytes));
        if header.kind() == kind::CREDIT_RETURN && header.a > 0 {
            self.shared.wire().has_released_credit = true;
        }
        if (batch && self.conditions.batches) || !self.flush() { Put::Held } else { Put::Sent }
    }

    unsafe fn lend(&mut self, header: Header, body: Span, lender: u64) -> Put {
        // SAFETY: the caller keeps the bytes until `reclaim`.
        if_laned!(self, lanes => unsafe { lanes.lend(header, body, lender) });
        // SAFETY: likewise.
        self.put(header, unsafe { body.as_slice() }, true)
    }

    unsafe fn lend_batch(&mut self, header: Header, body: Batch, lender: u64, _: bool) -> Put {
        // SAFETY: the caller keeps the bytes until `reclaim`.
        if_laned!(self, lanes => unsafe { lanes.lend_batch(header, body, lender) });
        // SAFETY: likewise.
        self.put(header, unsafe { Gathered::new(body) }, true)
    }

    fn reclaim(&mut self, lender: u64) {
        self.laned.iter_mut().for_each(|laned| laned.lanes.reclaim(lender));
    }

    fn settle(&mut self, lender: u64) {
        self.laned.iter_mut().for_each(|laned| laned.lanes.settle(lender));
    }

    fn lends_from(&self) -> usize {
        self.laned.as_ref().map_or(usize::MAX, |laned| laned.long)
    }

    fn has_room(&mut self) -> bool {
        if_laned!(self, lanes => lanes.has_room());
        let wire = self.shared.wire();
        let in_flight = wire.lanes[1 - self.end].len() + wire.adapters[self.end].fenced.len();
        in_flight + self.held.len() < self.conditions.capacity
    }

    fn flush(&mut self) -> bool {
        if_laned!(self, lanes => lanes.flush());
        let mut wire = self.shared.wire();
        if wire.cut || wire.dropped[self.end] {
            self.held.clear();
        }
        let adapter = &mut wire.adapters[self.end];
        if adapter.is_fencing() {
            adapter.fenced.append(&mut self.held);
        }
        let lane = &mut wire.lanes[1 - self.end];
        lane.extend(self.held.drain(..self.held.len().min(self.wire_room - lane.len())));
        self.held.is_empty()
    }

    fn poll(&mut self) -> bool {
        if let Some(laned) = &mut self.laned {
            let has_lingered = self.shared.wire().lingering.as_mut().is_some_and(LanedEnd::linger);
            return has_lingered | laned.tend() | laned.lanes.poll();
        }
        let mut wire = self.shared.wire();
        let step = |chunk| wire.step_adapter(self.end, chunk, &mut self.rng);
        let is_reading = self.conditions.read_chunk.is_some_and(step);
        let gone = wire.cut || wire.dropped[1 - self.end];
        let lane = &mut wire.lanes[self.end];
        self.ended = gone && lane.is_empty();
        if lane.is_empty() || !self.arrived.is_empty() {
            return is_reading;
        }
        if self.wait > 0 {
            self.wait -= 1;
        } else {
            self.arrived.extend(lane.drain(..self.rng.usize(1..=lane.len())));
            self.wait = self.rng.u32(0..=self.conditions.delay);
        }
        true
    }

    fn peek(&mut self) -> Incoming {
        if_laned!(self, lanes => lanes.peek());
        match self.arrived.front() {
            Some((header, body))
                if header.kind() == kind::DATA
                    && !body.is_empty()
                    && self.conditions.batches
                    && !header.has(flag::COUNTED) =>
            {
                Incoming::Bulk(*header)
            }
            Some((header, body)) => Incoming::Frame(*header, Span::of(body)),
            None if self.ended => Incoming::Ended,
            None => Incoming::Nothing,
        }
    }

    fn consume(&mut self, header: Header) {
        if_laned!(self, lanes => lanes.consume(header));
        self.arrived.pop_front();
    }

    unsafe fn read_bulk(&mut self, room: Option<Batch>) -> Option<usize> {
        // SAFETY: the caller vouches for the room.
        if_laned!(self, lanes => unsafe { lanes.read_bulk(room) });
        let (header, body) = self.arrived.front_mut()?;
        let most = room.map_or(body.len(), |room| room.len().min(body.len()));
        let count = if self.rng.bool() { most } else { self.rng.usize(1..=most) };
        if let Some(room) = room {
            // SAFETY: the caller's room and the body both hold `count` bytes.
            unsafe { room.first(count).scatter(body.as_ptr()) };
        }
        *header = header.rest_of_data(count);
        body.drain(..count);
        if body.is_empty() {
            self.arrived.pop_front();
        }
        Some(count)
    }

    fn cause(&self) -> String {
        "its simulated link ended".into()
    }

    fn direct(&mut self) -> Option<&mut dyn Direct> {
        self.conditions.direct_chunk.map(|_| self as &mut dyn Direct)
    }

    fn remote(&mut self) -> Option<&mut dyn Remote> {
        self.conditions.read_chunk.map(|_| self as &mut dyn Remote)
    }

    fn rdma(&mut self) -> Option<&mut dyn Rdma> {
        self.conditions.read_chunk.map(|_| self as &mut dyn Rdma)
    }
}

impl SimLink {
    /// Has flushes fall short, as they do on a socket whose buffer takes only that many frames.
    pub fn narrow(&mut self, frames: usize) {
        assert!(self.conditions.batches && self.conditions.read_chunk.is_none());
        self.wire_room = frames;
    }

    /// Whether a flush would now send more, which would activate a real link.
    pub fn can_flush_more(&self) -> bool {
        !self.held.is_empty() && self.shared.wire().lanes[1 - self.end].len() < self.wire_room
    }

    /// Has the peer see what it would if this end's process were killed. What had been sent still
    /// arrives.
    pub fn die(&mut self) {
        self.shared.wire().dropped[self.end] = true;
        self.laned.iter().for_each(LanedEnd::die);
    }

    fn copy_region(
        &mut self,
        base: u64,
        batch: Batch,
        copy: impl Fn(*mut u8, Span),
    ) -> Result<(), Refusal> {
        let is_cut = self.shared.wire().cut;
        match self.rng.u8(..64) {
            _ if is_cut || self.peer_is_gone() => return Err(Refusal::Lasting),
            0 => return Err(Refusal::Lasting),
            1 => return Err(Refusal::Passing),
            _ => {}
        }
        for Segment { local, offset } in batch.iter() {
            copy(std::ptr::with_exposed_provenance_mut((base + offset) as usize), local);
        }
        Ok(())
    }

    /// Now and then a copy fails, as the kernel's can.
    fn pointer(&mut self, place: Place) -> Option<*mut u8> {
        let (Place::Private(address) | Place::Mapped(address)) = place;
        (self.rng.u8(..32) != 0).then(|| std::ptr::with_exposed_provenance_mut(address as usize))
    }
}

impl Direct for SimLink {
    fn expose(&self, span: Span) -> Option<Place> {
        Some(Place::Private(span.as_ptr().expose_provenance() as u64))
    }

    /// Half the time it keeps some edges back, as a link does that admits only whole pages.
    unsafe fn admit(&mut self, room: Span) -> Option<(Range<usize>, Place)> {
        let most = if self.rng.bool() { room.len() / 8 } else { 0 };
        let part = self.rng.usize(..=most)..room.len() - self.rng.usize(..=most);
        Some((part.clone(), Direct::expose(self, room.part(part.start, part.len()))?))
    }

    fn reaches(&self, _: Place) -> bool {
        true
    }

    fn chunk(&self, len: usize) -> usize {
        self.conditions.direct_chunk.unwrap_or(len)
    }

    unsafe fn read(&mut self, pieces: &Pieces) -> bool {
        pieces.as_slice().iter().all(|&(from, into)| {
            // SAFETY: on one thread, an open cancellation epoch means that the sender's buffer is still there.
            self.pointer(from)
                .map(|from| unsafe { copy(from, into.as_ptr(), into.len()) })
                .is_some()
        })
    }

    unsafe fn write(&mut self, pieces: &Pieces) -> bool {
        pieces.as_slice().iter().all(|&(to, from)| {
            // SAFETY: the receiver keeps its buffer while the caller holds the chunk cursor.
            self.pointer(to).map(|to| unsafe { copy(from.as_ptr(), to, from.len()) }).is_some()
        })
    }

    fn inbound(&self) -> &Board {
        &self.shared.boards[self.end]
    }

    fn outbound(&self) -> &Board {
        &self.shared.boards[1 - self.end]
    }

    fn inbound_gate(&self) -> &Gate {
        &self.shared.gates[self.end]
    }

    fn outbound_gate(&self) -> &Gate {
        &self.shared.gates[1 - self.end]
    }

    fn copies_regions(&self) -> bool {
        true
    }

    unsafe fn read_region(&mut self, base: u64, batch: Batch) -> Result<(), Refusal> {
        // SAFETY: the caller vouches for the segments, and a simulated region lasts as long as its world.
        self.copy_region(base, batch, |theirs, ours| unsafe {
            copy(theirs, ours.as_ptr(), ours.len())
        })
    }

    unsafe fn write_region(&mut self, base: u64, batch: Batch) -> Result<(), Refusal> {
        // SAFETY: the caller vouches for the segments, and for their places.
        self.copy_region(base, batch, |theirs, ours| unsafe {
            copy(ours.as_ptr(), theirs, ours.len())
        })
    }

    fn nanoseconds(&mut self) -> u64 {
        self.clock += self.rng.u64(..10_000);
        self.clock
    }

    fn nudge(&mut self) {}

    fn peer_is_gone(&self) -> bool {
        self.shared.wire().dropped[1 - self.end]
    }
}

impl Drop for SimLink {
    fn drop(&mut self) {
        self.shared.wire().lingering = self.laned.take();
        self.die();
    }
}
