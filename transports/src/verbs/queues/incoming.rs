//! One connection's packets that have arrived, read as frames where they lie.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use selvedge_core::frame::{HEADER_LEN, Header};
use selvedge_core::frame_queue::FrameQueue;
use selvedge_core::link::Take;
use selvedge_core::memory::Span;

use super::shared::SharedQueues;
use super::{Adapter, MAX_BODY};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Violation {
    CutShort,
    TooLong,
}

impl Violation {
    pub fn text(self) -> &'static str {
        match self {
            Self::CutShort => "it sent a packet that ends inside a frame",
            Self::TooLong => "it sent a frame longer than any verbs link carries",
        }
    }
}

/// A packet's immediate data: the receiver's index for the connection, whether the packet is a
/// fragment of one frame, and the credit that it returns.
#[derive(Clone, Copy, Default)]
pub(super) struct Label(pub u32);

impl Label {
    const FRAGMENT: u32 = 1 << 7;

    pub fn of(index: u32) -> Self {
        Self(index << 8)
    }

    #[inline(always)]
    pub fn with(self, credit: u32, is_fragment: bool) -> Self {
        debug_assert!(credit < Self::FRAGMENT);
        Self(self.0 | credit | if is_fragment { Self::FRAGMENT } else { 0 })
    }

    #[inline(always)]
    pub fn index(self) -> usize {
        (self.0 >> 8) as usize
    }

    #[inline(always)]
    pub fn credit(self) -> u32 {
        self.0 & (Self::FRAGMENT - 1)
    }

    #[inline(always)]
    pub fn is_fragment(self) -> bool {
        self.0 & Self::FRAGMENT != 0
    }
}

#[derive(Clone, Copy)]
pub(super) struct Packet {
    pub buffer: u32,
    pub len: u32,
    pub is_fragment: bool,
}

/// Stands for `assembly` where a buffer's number is expected.
const ASSEMBLED: u32 = u32::MAX;

/// Whether a connection has a frame, or its end, to show. Its link reads this without the queue set.
#[derive(Clone, Default)]
pub(crate) struct Readable(Arc<AtomicBool>);

impl Readable {
    #[inline(always)]
    pub fn get(&self) -> bool {
        self.0.load(Relaxed)
    }

    #[inline(always)]
    fn set(&self, is_readable: bool) {
        self.0.store(is_readable, Relaxed);
    }
}

pub(super) struct Incoming {
    /// The unread frames in `source`. Invariant: if it is empty, so is `waiting`, and otherwise it
    /// starts with a whole frame.
    rest: Span,
    source: u32,
    waiting: VecDeque<Packet>,
    /// The fragments of one frame.
    assembly: FrameQueue,
    pub readable: Readable,
    has_ended: bool,
    /// The bytes of all its packets.
    received: u64,
}

/// What a broken pair had brought.
pub struct Arrived {
    /// Those that have not been read.
    pub frames: FrameQueue,
    /// The start of the next.
    pub partial: Vec<u8>,
    /// The bytes of all its packets.
    pub received: u64,
}

/// Whether the bytes start with a whole frame.
#[inline(always)]
fn starts_whole(bytes: Span) -> bool {
    // SAFETY: callers pass bytes that the adapter has finished writing, or the assembly's.
    let bytes = unsafe { bytes.as_slice() };
    bytes
        .split_first_chunk()
        .is_some_and(|(head, rest)| Header::from_bytes(head).body_len() <= rest.len())
}

/// # Safety
/// `bytes` must start with a whole frame.
#[inline(always)]
unsafe fn first_frame(bytes: Span) -> (Header, Span) {
    // SAFETY: a whole frame has a header.
    let header = Header::from_bytes(unsafe { &*bytes.as_ptr().cast() });
    (header, Span::new(bytes.as_ptr().wrapping_add(HEADER_LEN), header.body_len()))
}

impl Incoming {
    pub fn new() -> Self {
        let (waiting, assembly, readable, has_ended, received) = Default::default();
        Self {
            rest: Span::EMPTY,
            source: ASSEMBLED,
            waiting,
            assembly,
            readable,
            has_ended,
            received,
        }
    }

    pub fn received(&self) -> u64 {
        self.received
    }

    /// `frames` are all that were left to read.
    pub fn arrived(&self, frames: FrameQueue) -> Arrived {
        Arrived { frames, partial: self.assembly.bytes().into(), received: self.received }
    }

    /// The pair is destroyed, so there is always something to show.
    pub fn note_end(&mut self) {
        self.has_ended = true;
        self.readable.set(true);
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.rest.is_empty()
    }

    /// The packets that are here, all of which used credit.
    #[inline(always)]
    pub fn held(&self) -> usize {
        if self.is_empty() { 0 } else { self.waiting.len() + usize::from(self.source != ASSEMBLED) }
    }

    /// Each buffer that is given back, here and in `take_packet`, is counted in `owed`.
    #[inline(always)]
    pub fn arrive<A: Adapter>(
        &mut self,
        shared: &mut SharedQueues<A>,
        packet: Packet,
        owed: &mut u32,
    ) -> Result<(), Violation> {
        self.received += u64::from(packet.len);
        if self.is_empty() && !packet.is_fragment {
            self.readable.set(true);
            return self.open(shared, packet);
        }
        self.waiting.push_back(packet);
        if self.is_empty() { self.open_next(shared, owed) } else { Ok(()) }
    }

    #[inline(always)]
    pub fn peek(&self) -> Option<(Header, Span)> {
        // SAFETY: the invariant.
        (!self.is_empty()).then(|| unsafe { first_frame(self.rest) })
    }

    /// Shows `take` the frames of one packet, and says whether it would take more. After an error,
    /// call `discard`.
    #[inline(always)]
    pub fn take_packet<A: Adapter>(
        &mut self,
        shared: &mut SharedQueues<A>,
        owed: &mut u32,
        mut take: impl FnMut(Header, Span) -> Take,
    ) -> Result<bool, Violation> {
        let mut rest = self.rest;
        while !rest.is_empty() {
            // SAFETY: the invariant, which the check below keeps.
            let (header, body) = unsafe { first_frame(rest) };
            let taken = take(header, body);
            if taken == Take::No {
                break;
            }
            let len = HEADER_LEN + body.len();
            if len == rest.len() {
                return self.finish_packet(shared, owed).map(|()| taken == Take::Yes);
            }
            rest = Span::new(rest.as_ptr().wrapping_add(len), rest.len() - len);
            if !starts_whole(rest) {
                return Err(Violation::CutShort);
            }
            if taken == Take::Last {
                break;
            }
        }
        self.rest = rest;
        Ok(false)
    }

    #[inline(always)]
    fn open<A: Adapter>(
        &mut self,
        shared: &SharedQueues<A>,
        packet: Packet,
    ) -> Result<(), Violation> {
        let bytes = shared.buffer(packet.buffer, packet.len as usize);
        (self.rest, self.source) = (bytes, packet.buffer);
        if starts_whole(bytes) { Ok(()) } else { Err(Violation::CutShort) }
    }

    #[inline(always)]
    fn finish_packet<A: Adapter>(
        &mut self,
        shared: &mut SharedQueues<A>,
        owed: &mut u32,
    ) -> Result<(), Violation> {
        self.close_source(shared, owed);
        if self.waiting.is_empty() {
            self.readable.set(self.has_ended);
            return Ok(());
        }
        self.open_next(shared, owed)
    }

    #[inline(always)]
    fn close_source<A: Adapter>(&mut self, shared: &mut SharedQueues<A>, owed: &mut u32) {
        self.rest = Span::new(self.rest.as_ptr(), 0);
        if self.source == ASSEMBLED {
            self.assembly.advance(self.assembly.len());
        } else {
            shared.give_back(self.source);
            *owed += 1;
        }
    }

    /// No packet is open, and one waits.
    #[inline(always)]
    fn open_next<A: Adapter>(
        &mut self,
        shared: &mut SharedQueues<A>,
        owed: &mut u32,
    ) -> Result<(), Violation> {
        match self.waiting.front() {
            Some(&packet) if !packet.is_fragment => {
                self.waiting.pop_front();
                self.open(shared, packet)
            }
            _ => self.assemble(shared, owed),
        }
    }

    #[inline(never)]
    fn assemble<A: Adapter>(
        &mut self,
        shared: &mut SharedQueues<A>,
        owed: &mut u32,
    ) -> Result<(), Violation> {
        while self.is_empty()
            && let Some(packet) = self.waiting.pop_front()
        {
            if !packet.is_fragment {
                self.open(shared, packet)?;
                break;
            }
            let bytes = shared.buffer(packet.buffer, packet.len as usize);
            let fits = self.assembly.len() + bytes.len() <= HEADER_LEN + MAX_BODY;
            if fits {
                // Growing by steps could take twice as much.
                self.assembly.room(HEADER_LEN + MAX_BODY - self.assembly.len());
                // SAFETY: the adapter has written these bytes, and the buffer is ours until below.
                self.assembly.push_bytes(unsafe { bytes.as_slice() });
            }
            shared.give_back(packet.buffer);
            *owed += 1;
            if !fits {
                return Err(Violation::TooLong);
            }
            let gathered = Span::of(self.assembly.bytes());
            if starts_whole(gathered) {
                (self.rest, self.source) = (gathered, ASSEMBLED);
            }
        }
        self.readable.set(self.has_ended || !self.is_empty());
        Ok(())
    }

    /// Gives back every buffer unread.
    pub fn discard<A: Adapter>(&mut self, shared: &mut SharedQueues<A>) {
        if !self.is_empty() {
            self.close_source(shared, &mut 0);
        }
        self.waiting.drain(..).for_each(|packet| shared.give_back(packet.buffer));
        self.assembly = FrameQueue::default();
        self.readable.set(self.has_ended);
    }

    pub fn trim(&mut self) -> bool {
        self.waiting.shrink_to_fit();
        self.assembly.trim()
    }
}
