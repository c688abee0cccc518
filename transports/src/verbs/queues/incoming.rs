//! One connection's packets that have arrived, read as frames where they lie.

use std::collections::VecDeque;

use selvedge_core::frame::{HEADER_LEN, Header};
use selvedge_core::frame_queue::FrameQueue;
use selvedge_core::memory::Span;

use super::shared::SharedQueues;
use super::{Adapter, MAX_BODY};

pub(super) type Violation = &'static str;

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

pub(super) struct Incoming {
    /// The unread frames in `source`. Invariant: if it is empty, so is `waiting`, and otherwise it
    /// starts with a whole frame.
    rest: Span,
    source: u32,
    waiting: VecDeque<Packet>,
    /// The fragments of one frame.
    assembly: FrameQueue,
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

const CUT_SHORT: Violation = "it sent a packet that ends inside a frame";

impl Incoming {
    pub fn new() -> Self {
        let (waiting, assembly) = Default::default();
        Self { rest: Span::EMPTY, source: ASSEMBLED, waiting, assembly }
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

    /// Each buffer that is given back, here and in `consume`, is counted in `owed`.
    #[inline(always)]
    pub fn arrive<A: Adapter>(
        &mut self,
        shared: &mut SharedQueues<A>,
        packet: Packet,
        owed: &mut u32,
    ) -> Result<(), Violation> {
        let bytes = shared.buffer(packet.buffer, packet.len as usize);
        if self.is_empty() && !packet.is_fragment && starts_whole(bytes) {
            self.open(shared, bytes, packet.buffer);
            return Ok(());
        }
        self.queue(shared, packet, owed)
    }

    #[inline(never)]
    fn queue<A: Adapter>(
        &mut self,
        shared: &mut SharedQueues<A>,
        packet: Packet,
        owed: &mut u32,
    ) -> Result<(), Violation> {
        self.waiting.push_back(packet);
        self.open_next(shared, owed)
    }

    #[inline(always)]
    pub fn peek(&self) -> Option<(Header, Span)> {
        (!self.is_empty()).then(|| {
            // SAFETY: the invariant.
            let header = Header::from_bytes(unsafe { &*self.rest.as_ptr().cast() });
            (header, Span::new(self.rest.as_ptr().wrapping_add(HEADER_LEN), header.body_len()))
        })
    }

    /// Drops the frame that `peek` gave. After an error, call `discard`.
    #[inline(always)]
    pub fn consume<A: Adapter>(
        &mut self,
        shared: &mut SharedQueues<A>,
        header: Header,
        owed: &mut u32,
    ) -> Result<(), Violation> {
        let len = HEADER_LEN + header.body_len();
        if len < self.rest.len() {
            self.rest = self.rest.part(len, usize::MAX);
            return if starts_whole(self.rest) { Ok(()) } else { Err(CUT_SHORT) };
        }
        self.close_source(shared, owed);
        if self.waiting.is_empty() { Ok(()) } else { self.open_next(shared, owed) }
    }

    #[inline(always)]
    fn open<A>(&mut self, shared: &mut SharedQueues<A>, frames: Span, source: u32) {
        (self.rest, self.source) = (frames, source);
        shared.unread += 1;
    }

    #[inline(always)]
    fn close_source<A: Adapter>(&mut self, shared: &mut SharedQueues<A>, owed: &mut u32) {
        shared.unread -= 1;
        self.rest = Span::new(self.rest.as_ptr(), 0);
        if self.source == ASSEMBLED {
            self.assembly.advance(self.assembly.len());
        } else {
            shared.give_back(self.source);
            *owed += 1;
        }
    }

    #[inline(never)]
    fn open_next<A: Adapter>(
        &mut self,
        shared: &mut SharedQueues<A>,
        owed: &mut u32,
    ) -> Result<(), Violation> {
        while self.is_empty()
            && let Some(Packet { buffer, len, is_fragment }) = self.waiting.pop_front()
        {
            let bytes = shared.buffer(buffer, len as usize);
            if !is_fragment {
                self.open(shared, bytes, buffer);
                return if starts_whole(bytes) { Ok(()) } else { Err(CUT_SHORT) };
            }
            let fits = self.assembly.len() + bytes.len() <= HEADER_LEN + MAX_BODY;
            if fits {
                // Growing by steps could take twice as much.
                self.assembly.room(HEADER_LEN + MAX_BODY - self.assembly.len());
                // SAFETY: the adapter has written these bytes, and the buffer is ours until below.
                self.assembly.push_bytes(unsafe { bytes.as_slice() });
            }
            shared.give_back(buffer);
            *owed += 1;
            if !fits {
                return Err("it sent a frame longer than any verbs link carries");
            }
            let gathered = Span::of(self.assembly.bytes());
            if starts_whole(gathered) {
                self.open(shared, gathered, ASSEMBLED);
            }
        }
        Ok(())
    }

    /// Gives back every buffer unread.
    pub fn discard<A: Adapter>(&mut self, shared: &mut SharedQueues<A>) {
        if !self.is_empty() {
            self.close_source(shared, &mut 0);
        }
        self.waiting.drain(..).for_each(|packet| shared.give_back(packet.buffer));
        self.assembly = FrameQueue::default();
    }

    pub fn trim(&mut self) -> bool {
        self.waiting.shrink_to_fit();
        self.assembly.trim()
    }
}
