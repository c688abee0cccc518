//! Accesses to a region on this host that the kernel could copy, and that go in frames while the
//! target is being driven, since that is faster.
//!
//! Nothing says when a target stops being driven. So the initiator keeps track of its frames in the
//! ring, and carries them out itself once it has waited about as long as that takes.
//!
//! After taking over, the initiator uses only the kernel until the target has read past those
//! frames.

use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::fence;

use crate::body::Body;
use crate::direct::Refusal;
use crate::frame::{Header, flag, kind};
use crate::gate::Pass;
use crate::gate::claims::Takeover;
use crate::link::{Link, Put};
use crate::memory::Span;
use crate::port::{Class, Port};
use crate::segments::{Batch, Gathered, MOST_PER_BATCH, Segment};

/// How many nanoseconds a target has to show that it is driven, and one more for each two bytes of a frame.
const PATIENCE: u64 = 5000;
const LONGEST_AWAITED: usize = 64 << 10;
/// Waking a target costs about as much as this many short copies by the kernel.
const COPIES_PER_WAKING: u8 = 8;
/// More than a ring holds, so that a look at the target's count always lets some go.
const MOST_FRAMES: usize = 2048;

/// A body that notes where the link has put it.
#[derive(Clone, Copy)]
struct Placed<'a>(Gathered<'a>, &'a Cell<*mut u8>);

impl Body for Placed<'_> {
    #[inline(always)]
    fn size(self) -> usize {
        self.0.size()
    }

    fn contiguous(&self) -> Option<&[u8]> {
        None
    }

    #[inline(always)]
    unsafe fn copy_to(self, buffer: *mut u8) {
        self.1.set(buffer);
        // SAFETY: the caller vouches for the buffer.
        unsafe { self.0.copy_to(buffer) }
    }

    unsafe fn copy_non_temporal_to(self, buffer: *mut u8) {
        self.1.set(buffer);
        // SAFETY: the caller vouches for the buffer.
        unsafe { self.0.copy_non_temporal_to(buffer) }
    }
}

/// What a look at the frames in the ring has found.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Finding {
    Nothing,
    /// Something has moved, or soon will.
    Work,
    /// The target is not being driven, so the gets that it has been asked for have to go by the kernel.
    Absence,
    /// Only the target can carry the frames out, so only its receipt can tell of them.
    Helplessness,
}

#[derive(Default)]
pub(super) struct Relay {
    /// The bytes in the ring that may not have landed, each with its address in the target. The target
    /// leaves them as they are until it has the lock.
    places: VecDeque<Segment>,
    /// How many of those each frame has.
    frames: VecDeque<u16>,
    /// The count of all frames so far, and of those that the target has to pass to count as driven.
    sent: u64,
    probe: u64,
    last_len: usize,
    /// Short accesses that have let the target sleep, since the last that woke it.
    spared: u8,
    /// Counts the answers to gets.
    heard: u64,
    /// What was last seen of the target, and since when.
    watch: Option<((u64, u64), u64)>,
}

/// Has the kernel write a batch, at offsets from `base`. The caller must have entered the gate.
///
/// # Safety
/// The batch must be valid for reading, and lie in a region that is attached.
pub(super) unsafe fn write<L: Link>(
    port: &mut Port<L>,
    pass: &Pass,
    base: u64,
    batch: Batch,
) -> Result<(), Refusal> {
    let direct = port.direct().ok_or(Refusal::Lasting)?;
    direct.prepare_region_write();
    // The owner voids the kernel's list only after it has closed the gate.
    fence(SeqCst);
    if !pass.is_open() {
        return Err(Refusal::Passing);
    }
    // SAFETY: the caller vouches for the batch, and the owner has not revoked its region.
    unsafe { direct.write_region(base, batch) }.inspect(|()| port.note_step())
}

/// The same for a read.
///
/// # Safety
/// The batch must be valid for writing.
pub(super) unsafe fn read<L: Link>(
    port: &mut Port<L>,
    pass: &Pass,
    base: u64,
    batch: Batch,
) -> Result<(), Refusal> {
    // SAFETY: the caller vouches for the batch.
    let result = unsafe { port.direct().ok_or(Refusal::Lasting)?.read_region(base, batch) };
    if pass.vouches_for_loads() {
        result.inspect(|()| port.note_step())
    } else {
        Err(Refusal::Passing)
    }
}

impl Relay {
    #[inline(always)]
    pub fn has_landed(&self) -> bool {
        self.frames.is_empty()
    }

    #[inline]
    pub fn is_target_driven(&mut self, pass: &Pass) -> bool {
        if self.probe != 0 && pass.gate().claims.passed() >= self.probe {
            self.probe = 0;
        }
        self.probe == 0
    }

    /// Whether the kernel should copy a short access. A target that sleeps is woken only for a run of them.
    #[inline]
    pub fn prefers_kernel<L: Link>(&mut self, port: &mut Port<L>, pass: &Pass) -> bool {
        if !self.is_target_driven(pass) {
            return true;
        }
        self.has_landed() && port.direct().is_some_and(|direct| direct.peer_sleeps()) && {
            self.spared = (self.spared + 1) % COPIES_PER_WAKING;
            self.spared != 0
        }
    }

    /// Puts a frame whose bytes belong at offsets from `base`, and says whether the link took it.
    ///
    /// # Safety
    /// The batch must be valid for reading.
    #[inline]
    pub unsafe fn put<L: Link>(
        &mut self,
        port: &mut Port<L>,
        pass: &Pass,
        (header, batch): (Header, Batch),
        base: u64,
    ) -> bool {
        let place = Cell::new(std::ptr::null_mut());
        // SAFETY: the caller keeps the batch readable.
        let body = Placed(unsafe { Gathered::new(batch) }, &place);
        if port.put_message(
            header.with_flags(flag::COUNTED),
            body,
            (Class::Access, batch.len()),
            false,
        ) == Put::Full
        {
            return false;
        }
        if self.frames.len() >= MOST_FRAMES {
            self.forget_through(pass.gate().claims.done());
        }
        let mut at = place.get();
        for Segment { local, offset } in batch.iter() {
            let local = Span::new(at, local.len());
            self.places.push_back(Segment { local, offset: base.wrapping_add(offset) });
            at = at.wrapping_add(local.len());
        }
        self.frames.push_back(batch.count() as u16);
        (self.sent, self.last_len) = (self.sent + 1, batch.len());
        port.set_busy(true);
        true
    }

    /// Has the target count as driven.
    pub fn forget_probe(&mut self) {
        self.probe = 0;
    }

    pub fn note_asked(&mut self, len: usize) {
        self.last_len = len;
    }

    pub fn note_answer(&mut self) {
        self.heard += 1;
    }

    /// Leaves the frames in the ring to the target, and says whether there were any.
    pub fn abandon(&mut self) -> bool {
        self.forget_through(self.sent)
    }

    pub fn sent(&self) -> u64 {
        self.sent
    }

    /// The count of the frames before the oldest that is kept.
    pub fn first(&self) -> u64 {
        self.sent - self.frames.len() as u64
    }

    fn forget_through(&mut self, done: u64) -> bool {
        let count = done.min(self.sent).saturating_sub(self.first()) as usize;
        let places: usize = self.frames.drain(..count).map(usize::from).sum();
        self.places.drain(..places);
        count > 0
    }

    /// Call it while frames have yet to land, or with `has_gets` to be answered.
    pub fn tend<L: Link>(&mut self, port: &mut Port<L>, pass: &Pass, has_gets: bool) -> Finding {
        let done = pass.gate().claims.done();
        // The target may have passed frames only to drop them. Its Revoke frame is on its way.
        if !pass.is_open() {
            return Finding::Nothing;
        }
        self.forget_through(done);
        if self.has_landed() && !has_gets {
            self.watch = None;
            return Finding::Work;
        }
        let (sight, now) = ((done, self.heard), port.direct().map_or(0, |it| it.nanoseconds()));
        self.watch.take_if(|(seen, _)| *seen != sight);
        let (_, since) = *self.watch.get_or_insert((sight, now));
        if now - since < PATIENCE + self.last_len.min(LONGEST_AWAITED) as u64 / 2 {
            return Finding::Work;
        }
        if self.has_landed() {
            self.watch = None;
            self.send_probe(port);
            return Finding::Absence;
        }
        match pass.gate().claims.take_over(self.first()) {
            Takeover::Locked => self.take_over(port, pass),
            Takeover::Busy => Finding::Nothing,
            Takeover::Moved if done < self.first() => Finding::Helplessness,
            Takeover::Moved => Finding::Work,
        }
    }

    /// The target shows that it is back by passing this frame.
    fn send_probe<L: Link>(&mut self, port: &mut Port<L>) {
        let probe = Header::new(kind::NUDGE, 0, 0).with_flags(flag::COUNTED);
        if self.probe == 0 && port.put_frame(probe, &[]) {
            self.frames.push_back(0);
            (self.sent, self.probe) = (self.sent + 1, self.sent + 1);
        }
    }

    /// It has the lock.
    fn take_over<L: Link>(&mut self, port: &mut Port<L>, pass: &Pass) -> Finding {
        let mut result = Err(Refusal::Passing);
        if pass.enter_busy() {
            result = self.write_all(port, pass);
            pass.leave();
        }
        pass.gate().claims.hand_back(self.first());
        port.direct().into_iter().for_each(|direct| direct.nudge());
        (self.probe, self.watch) = (self.first(), None);
        match result {
            Ok(()) => Finding::Absence,
            Err(Refusal::Passing) if pass.is_open() => Finding::Work,
            Err(_) => Finding::Helplessness,
        }
    }

    fn write_all<L: Link>(&mut self, port: &mut Port<L>, pass: &Pass) -> Result<(), Refusal> {
        while !self.has_landed() {
            let sums = self.frames.iter().scan(0, |sum, &count| {
                *sum += usize::from(count);
                Some(*sum).filter(|&sum| sum <= MOST_PER_BATCH)
            });
            let (frames, places) = (1..).zip(sums).last().expect("one frame is one batch");
            if places > 0 {
                let batch = Batch::of_all(&self.places.make_contiguous()[..places]);
                // SAFETY: the lock keeps the bytes in the ring, and a revocation abandons them.
                unsafe { write(port, pass, 0, batch) }?;
            }
            self.forget_through(self.first() + frames);
        }
        Ok(())
    }

    pub fn trim(&mut self) {
        self.places.shrink_to_fit();
        self.frames.shrink_to_fit();
    }
}
