//! Packs one connection's frames into packets, and posts them while there is credit.
//!
//! A frame that fits no packet goes in fragments, which lets a low locked-memory limit shrink the
//! buffers. Credit returns in each packet's immediate data, or in an empty packet once half of the
//! window is owed.

use std::mem::{self, MaybeUninit};

use selvedge_core::MAX_TRY_SEND;
use selvedge_core::body::Body;
use selvedge_core::frame::{HEADER_LEN, Header, kind};
use selvedge_core::frame_queue::FrameQueue;
use selvedge_core::link::Put;
use selvedge_core::memory::Span;

use super::incoming::Label;
use super::send_queue::{Hold, SendQueue};
use super::shared::SharedQueues;
use super::{Action, Adapter, CHAIN, Work};

/// The longest body. A frame that is longer than a packet is copied twice more, and has to be kept
/// on both sides, so this bounds what a peer costs.
pub(crate) const MAX_BODY: usize = MAX_TRY_SEND;
/// The longest packet that is ever sent inline.
const MAX_INLINE: usize = 220;

/// A packet in a send buffer. It has its credit and its place, and is not yet posted.
#[derive(Clone, Copy, Default)]
struct Staged {
    buffer: u32,
    len: u32,
    is_fragment: bool,
}

#[derive(Default)]
pub(super) struct Outgoing {
    /// Packets that the peer has room for, out of `window`.
    credit: u32,
    window: u32,
    /// The credit that a new frame waits for, so that its last fragment needs no more.
    least_credit: u32,
    /// The peer's packets that have been consumed since it was last told.
    pub owed: u32,
    /// The connection's index on the other side.
    label: Label,
    /// The longest packet, and the longest that goes inline.
    packet: usize,
    pub inline: usize,
    /// Frames wait in `staged` or `overflow`.
    is_holding: bool,
    staged: [Staged; CHAIN],
    staged_count: usize,
    /// What is left of one frame that goes in fragments, after all that is staged.
    overflow: FrameQueue,
    /// Send buffers that are staged or in flight.
    pub buffers: usize,
    /// The round of the last message, and whether it was not the first in that round.
    round: u32,
    in_burst: bool,
}

/// # Safety
/// `room` must be valid for writing the header and the body.
#[inline(always)]
unsafe fn write_frame(room: *mut u8, header: Header, body: impl Body) {
    // SAFETY: the caller keeps `room` writable for the header and the body.
    unsafe {
        room.cast::<[u8; HEADER_LEN]>().write(header.with_body_len(body.size()).to_bytes());
        body.copy_to(room.add(HEADER_LEN));
    }
}

impl Outgoing {
    pub fn open(&mut self, label: Label, window: u32, packet: usize, inline: usize) {
        (self.label, self.credit, self.window) = (label, window, window);
        (self.packet, self.inline) = (packet, inline.min(MAX_INLINE).min(packet));
        // The peer may keep the credit of up to half a window for as long as it is idle.
        let fragments = (HEADER_LEN + MAX_BODY).div_ceil(packet) as u32;
        self.least_credit = if fragments <= window / 2 { fragments } else { 1 };
    }

    /// False if the peer gives back more than it was sent.
    #[inline(always)]
    pub fn add_credit(&mut self, packets: u32) -> bool {
        self.credit += packets;
        self.credit <= self.window
    }

    pub fn has_credit(&self) -> bool {
        self.credit > 0
    }

    /// Whether the peer has returned the credit of every packet that was posted.
    pub fn is_all_consumed(&self) -> bool {
        self.credit + self.staged_count as u32 == self.window
    }

    /// Every packet carries the credit that is owed.
    #[inline(always)]
    pub fn send_action(&mut self, is_fragment: bool) -> Action {
        Action::Send { immediate: self.label.with(mem::take(&mut self.owed), is_fragment).0 }
    }

    /// A message that may wait in a batch goes at once all the same if it is the first since the
    /// worker's last progress, unless the one before it was part of a burst. A lone message then
    /// has the least latency, and a stream the fewest packets.
    #[inline(always)]
    fn is_lone(&mut self, round: u32) -> bool {
        let is_first = mem::replace(&mut self.round, round) != round;
        is_first & !mem::replace(&mut self.in_burst, !is_first)
    }

    #[inline(always)]
    pub fn goes_at_once(&mut self, round: u32, header: Header, batch: bool) -> bool {
        !batch || (matches!(header.kind(), kind::EAGER | kind::RTS) && self.is_lone(round))
    }

    /// Puts a frame if that is only a matter of adding it to a packet, or of one inline send.
    #[inline(always)]
    pub fn put_quickly<A: Adapter>(
        &mut self,
        queue: &mut SendQueue<A>,
        shared: &mut SharedQueues<A>,
        (header, body): (Header, impl Body),
        at_once: bool,
    ) -> Option<Put> {
        if !at_once {
            return self.append(shared, header, body).then_some(Put::Held);
        }
        let len = HEADER_LEN + body.size();
        if len > self.inline || self.is_holding || self.credit == 0 || !queue.has_place(shared) {
            return None;
        }
        let mut packet = MaybeUninit::<[u8; MAX_INLINE]>::uninit();
        let packet = Span::new(packet.as_mut_ptr().cast(), len);
        // SAFETY: `inline` is at most the array's length.
        unsafe { write_frame(packet.as_ptr(), header, body) };
        self.credit -= 1;
        queue.reserve(shared);
        let work = queue.request(shared, self.send_action(false), (packet, None), false);
        // SAFETY: it has no key, so the packet is needed only for the call.
        if !unsafe { queue.post(shared, &[work]) } {
            return Some(Put::Full);
        }
        // SAFETY: it was just written. The copy is made while the packet is on its way.
        unsafe { queue.record_packet((packet, None)) };
        Some(Put::Sent)
    }

    /// Adds a frame to the last staged packet, if it fits.
    #[inline(always)]
    fn append<A: Adapter>(
        &mut self,
        shared: &SharedQueues<A>,
        header: Header,
        body: impl Body,
    ) -> bool {
        let len = HEADER_LEN + body.size();
        let last = self.staged.get_mut(self.staged_count.wrapping_sub(1));
        let Some(last) = last.filter(|last| last.len as usize + len <= self.packet) else {
            return false;
        };
        let room = shared.buffer(last.buffer, 0).as_ptr().wrapping_add(last.len as usize);
        last.len += len as u32;
        // SAFETY: the buffer is this packet's, and the frame fits in what was left of it.
        unsafe { write_frame(room, header, body) };
        true
    }

    pub fn put<A: Adapter>(
        &mut self,
        queue: &mut SendQueue<A>,
        shared: &mut SharedQueues<A>,
        (header, body): (Header, impl Body),
        at_once: bool,
    ) -> Put {
        assert!(body.size() <= MAX_BODY);
        if !self.append(shared, header, body) {
            if self.staged_count == CHAIN {
                self.flush(queue, shared);
            }
            if !self.has_room(queue, shared) {
                return Put::Full;
            }
            self.is_holding = true;
            let fits = HEADER_LEN + body.size() <= self.packet;
            let Some(buffer) = fits.then(|| self.take_buffer(shared)).flatten() else {
                self.begin_fragments(queue, shared, header, body);
                return if self.flush(queue, shared) { Put::Sent } else { Put::Held };
            };
            self.credit -= 1;
            queue.reserve(shared);
            self.staged[self.staged_count] = Staged { buffer, len: 0, is_fragment: false };
            self.staged_count += 1;
            self.append(shared, header, body);
        }
        if at_once && self.flush(queue, shared) { Put::Sent } else { Put::Held }
    }

    /// The first fragment goes straight from the body if it can, so that less has to be kept.
    fn begin_fragments<A: Adapter>(
        &mut self,
        queue: &mut SendQueue<A>,
        shared: &mut SharedQueues<A>,
        header: Header,
        body: impl Body,
    ) {
        let split =
            body.contiguous().and_then(|all| all.split_at_checked(self.packet - HEADER_LEN));
        let Some(((first, rest), buffer)) =
            split.and_then(|it| Some((it, self.take_buffer(shared)?)))
        else {
            return self.overflow.push(header, body);
        };
        let room = shared.buffer(buffer, self.packet);
        // SAFETY: the buffer is ours, and the two parts make one packet.
        unsafe {
            let head = header.with_body_len(body.size()).to_bytes();
            room.as_ptr().cast::<[u8; HEADER_LEN]>().write(head);
            first.copy_to(room.as_ptr().add(HEADER_LEN));
        }
        self.credit -= 1;
        queue.reserve(shared);
        self.staged[self.staged_count] =
            Staged { buffer, len: self.packet as u32, is_fragment: true };
        self.staged_count += 1;
        self.overflow.push_bytes(rest);
    }

    pub fn may_take_buffer<A>(&self, shared: &SharedQueues<A>) -> bool {
        self.buffers < shared.free_sends.len()
    }

    pub fn take_buffer<A>(&mut self, shared: &mut SharedQueues<A>) -> Option<u32> {
        let buffer = self.may_take_buffer(shared).then(|| shared.free_sends.pop())??;
        self.buffers += 1;
        Some(buffer)
    }

    /// Whether it is the other connections that keep this one from sending. One that has no buffer
    /// and can get none sends inline fragments, slowly, so that it depends on nobody.
    pub fn lacks_buffers<A>(&self, shared: &SharedQueues<A>) -> bool {
        !self.may_take_buffer(shared) && (self.buffers > 0 || self.inline == 0)
    }

    fn may_start_packet<A: Adapter>(
        &self,
        queue: &mut SendQueue<A>,
        shared: &mut SharedQueues<A>,
    ) -> bool {
        if self.credit > 0 && (queue.lacks_entries(shared) || self.lacks_buffers(shared)) {
            queue.watch(shared);
            return false;
        }
        self.credit > 0 && queue.has_place(shared)
    }

    pub fn has_room<A: Adapter>(
        &mut self,
        queue: &mut SendQueue<A>,
        shared: &mut SharedQueues<A>,
    ) -> bool {
        (self.overflow.is_empty() || self.flush(queue, shared))
            && self.credit >= self.least_credit
            && self.may_start_packet(queue, shared)
    }

    /// Says whether the adapter has every frame that was put.
    pub fn flush<A: Adapter>(
        &mut self,
        queue: &mut SendQueue<A>,
        shared: &mut SharedQueues<A>,
    ) -> bool {
        if self.is_holding && queue.fault.is_none() {
            self.post_staged(queue, shared);
            while !self.overflow.is_empty() && self.may_start_packet(queue, shared) {
                self.post_fragment(queue, shared);
            }
            self.is_holding = !self.overflow.is_empty() || queue.fault.is_some();
        }
        !self.is_holding
    }

    pub fn post_staged<A: Adapter>(
        &mut self,
        queue: &mut SendQueue<A>,
        shared: &mut SharedQueues<A>,
    ) {
        let count = mem::take(&mut self.staged_count);
        if count == 0 {
            return;
        }
        let mut chain = [MaybeUninit::<Work>::uninit(); CHAIN];
        let mut keeps_buffers = false;
        for (at, work) in chain.iter_mut().enumerate().take(count) {
            let Staged { buffer, len, is_fragment } = self.staged[at];
            let key = (len as usize > self.inline).then_some(shared.buffers.key);
            keeps_buffers |= key.is_some();
            let local = (shared.buffer(buffer, len as usize), key);
            let awaited = keeps_buffers && at == count - 1;
            work.write(queue.request(shared, self.send_action(is_fragment), local, awaited));
            // SAFETY: the buffer is this packet's, and is held below if it has a key.
            unsafe { queue.record_packet(local) };
            if key.is_some() {
                queue.hold(Hold::Buffer(buffer));
            } else {
                // Nothing can take it before the post below has copied it.
                self.free_buffer(shared, buffer);
            }
        }
        // SAFETY: the loop wrote that many, and the holds keep their buffers.
        unsafe { queue.post(shared, std::slice::from_raw_parts(chain.as_ptr().cast(), count)) };
    }

    fn post_fragment<A: Adapter>(
        &mut self,
        queue: &mut SendQueue<A>,
        shared: &mut SharedQueues<A>,
    ) {
        let is_long = self.overflow.len() > self.inline;
        let buffer = is_long.then(|| self.take_buffer(shared)).flatten();
        let most = if buffer.is_some() { self.packet } else { self.inline };
        let piece = Span::of(self.overflow.bytes()).part(0, most);
        let local = buffer.map_or((piece, None), |buffer| {
            let room = shared.buffer(buffer, piece.len());
            // SAFETY: the buffer is ours, and no packet is longer than one.
            unsafe { piece.as_ptr().copy_to_nonoverlapping(room.as_ptr(), piece.len()) };
            (room, Some(shared.buffers.key))
        });
        self.credit -= 1;
        let action = self.send_action(true);
        // SAFETY: the hold keeps the buffer, and a piece without one is copied in the call.
        unsafe {
            queue.post_one(shared, action, local, buffer.map(Hold::Buffer));
            queue.record_packet(local);
        }
        self.overflow.advance(piece.len());
    }

    pub fn free_buffer<A>(&mut self, shared: &mut SharedQueues<A>, buffer: u32) {
        shared.free_sends.push(buffer);
        self.buffers -= 1;
    }

    /// Adds the frames that are not posted to `frames`.
    pub fn copy_unposted<A: Adapter>(&self, shared: &SharedQueues<A>, frames: &mut Vec<u8>) {
        for staged in &self.staged[..self.staged_count] {
            // SAFETY: a staged packet's buffer is ours, and that much of it has been written.
            frames.extend(unsafe { shared.buffer(staged.buffer, staged.len as usize).as_slice() });
        }
        frames.extend(self.overflow.bytes());
    }

    /// Forgets the frames that are not posted. Their places stay reserved until the pair's end.
    pub fn discard<A>(&mut self, shared: &mut SharedQueues<A>) {
        for at in 0..mem::take(&mut self.staged_count) {
            self.free_buffer(shared, self.staged[at].buffer);
        }
        (self.overflow, self.credit) = (FrameQueue::default(), 0);
    }

    pub fn is_holding(&self) -> bool {
        self.is_holding
    }

    pub fn trim(&mut self) -> bool {
        self.overflow.trim()
    }
}
