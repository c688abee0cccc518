//! Frames over one or more TCP connections to a peer.
//!
//! A long body is padded so that it is aligned in the kernel's pages as it is in its own, which
//! some processors copy much faster.

use std::time::{Duration, Instant};

use rustix::mm::{Advice, madvise};
use selvedge_core::body::Body;
use selvedge_core::frame::Header;
use selvedge_core::frame_queue::FrameQueue;
use selvedge_core::lanes::{Lane, Lanes, MAX_WHOLE_BODY, Sizes};
use selvedge_core::link::{Incoming, Limits, Link, Put};
use selvedge_core::memory::Span;
use selvedge_core::segments::{Batch, Gathered};

use super::burst::Burst;
use super::connection::{Reader, Socket};
use super::promises::Promises;
use crate::path::PEER_LEFT;
use crate::poller::Watched;
use crate::rails::Upkeep;
use crate::socket::Ends;
use crate::{Config, Method, SizeRange, path};

const SIZES: Sizes = Sizes {
    // More than the two kernels buffer, so that it is they that limit a lane.
    window: 16 << 20,
    // Copying a shorter body into a batch costs less than a system call and a packet of its own.
    long: (32 << 10) + 1,
    block: 64 << 10,
    batch: 128 << 10,
};
/// The longest piece of a long payload on one lane, and where there are several.
const CHUNK: usize = 1 << 20;
const STRIPE: usize = 128 << 10;

fn eager_max(config: &Config) -> usize {
    config.eager_max.tcp.unwrap_or(256 << 10).min(MAX_WHOLE_BODY)
}

pub(crate) fn size_ranges(config: &Config) -> Vec<SizeRange> {
    path::size_ranges(eager_max(config), Method::Streamed, Method::Streamed)
}

/// Gives back the pages of memory that is about to be freed: the allocator would keep those resident.
///
/// # Safety
/// `spare` must be the caller's own, and its contents mean nothing.
unsafe fn release_pages(spare: Span) {
    let page = rustix::param::page_size();
    let pages =
        spare.part((spare.as_ptr().addr().wrapping_neg() % page).min(spare.len()), usize::MAX);
    let len = pages.len() / page * page;
    if len > 0 {
        // SAFETY: these whole pages lie within `spare`.
        _ = unsafe { madvise(pages.as_ptr().cast(), len, Advice::LinuxDontNeed) };
    }
}

fn give_back(queue: &mut FrameQueue) -> bool {
    if queue.is_empty() {
        // SAFETY: an empty queue's space holds nothing.
        unsafe { release_pages(queue.spare()) };
    }
    queue.trim()
}

pub(crate) struct TcpLink {
    pub(super) lanes: Lanes<Socket>,
    pub(super) promises: Promises,
    /// What a handshake for a further lane calls it.
    pub id: u64,
    pub upkeep: Upkeep,
    pub tend_at: Option<Instant>,
    burst: Burst,
    eager_max: usize,
    /// The bytes that it has sent in long frames.
    pub(super) long_bytes: u64,
    pub(super) lanes_made: u8,
    /// The lanes that had neither broken nor stalled at the last look.
    pub(super) sound: Vec<Ends>,
    /// A queue pair carries the link's frames.
    pub(super) is_standing_by: bool,
}

impl TcpLink {
    pub fn new(id: u64, upkeep: Upkeep, config: &Config) -> Self {
        Self {
            lanes: Lanes::new(SIZES),
            promises: Promises::new(),
            id,
            upkeep,
            tend_at: None,
            burst: Burst::default(),
            eager_max: eager_max(config),
            long_bytes: 0,
            lanes_made: 0,
            sound: Vec::new(),
            is_standing_by: false,
        }
    }

    pub(super) fn lane(&mut self, key: u64) -> Option<&mut Lane<Socket>> {
        self.lanes.all_mut().iter_mut().find(|lane| lane.connection.key == key)
    }

    /// Takes bytes that the ring received for a lane.
    pub(super) fn take_in(&mut self, key: u64, bytes: &[u8]) {
        if let Some((socket, queue)) = self.lane(key).map(Lane::inlet) {
            socket.take_in(bytes, queue);
        }
        self.burst.note_read(sockets(&self.lanes));
    }

    /// Adds a frame that cannot be refused. A worker that is going waits for it, as for a completed send.
    pub fn slip_in(&mut self, header: Header, body: impl Body) {
        self.lanes.slip_in(header, body);
        self.promises.note_promise(&self.lanes);
    }

    /// Whether nothing would tell of its next news, or of room for what it holds.
    pub fn needs_polling(&self) -> bool {
        let is_polled = |lane: &Lane<Socket>| matches!(lane.connection.reader, Reader::Polling(_));
        self.lanes.is_blocked() || self.lanes.all().iter().any(is_polled)
    }

    /// Ends the link at once.
    pub fn ruin(&mut self, cause: &str) {
        self.lanes.ruin(cause);
    }

    /// Whether it has ended, but for what is left to read.
    pub fn has_cause(&self) -> bool {
        self.lanes.cause().is_some()
    }

    pub fn has_peer_left(&self) -> bool {
        self.lanes.cause() == Some(PEER_LEFT)
    }

    /// Whether the peer's host has acknowledged everything, or the link has broken.
    pub fn is_delivered(&mut self) -> bool {
        let lanes = &mut self.lanes;
        lanes.cause().is_some()
            || lanes.unacknowledged() == 0
            || lanes.flush() && lanes.all().iter().all(|lane| lane.connection.has_delivered_all())
    }

    /// Takes no more messages, and gives the bytes of completed sends that are still on their way.
    pub fn drain(&mut self) -> u64 {
        self.promises.seal();
        let in_flight = self.promises.in_flight(&mut self.lanes);
        self.heed_window(in_flight == 0);
        if self.lanes.cause().is_some() { 0 } else { in_flight }
    }

    /// Whether closing now could keep a completed send from a peer that may be alive.
    pub fn could_lose(&mut self) -> bool {
        !self.has_peer_left() && self.promises.in_flight(&mut self.lanes) > 0
    }

    /// If something waits for the peer's window, has the peer say when it has read on, and gives
    /// the time after which to look again anyway.
    pub(super) fn await_window(&mut self) -> Option<Duration> {
        if self.lanes.is_blocked() || self.lanes.cause().is_some() || !self.promises.is_awaited() {
            return None;
        }
        self.lanes.ask_for_acknowledgement();
        self.promises.next_recheck(&self.lanes)
    }

    /// Passes on the window's verdict, and asks the peer at once if its kernel will not help.
    #[inline]
    fn heed_window(&mut self, is_open: bool) -> bool {
        if !is_open && Promises::is_narrow(&self.lanes) {
            self.lanes.ask_for_acknowledgement();
        }
        is_open
    }

    /// Has `put` give the lanes a frame with a body of `len` bytes, if the link takes it now.
    #[inline(always)]
    fn offer(
        &mut self,
        (header, len): (Header, usize),
        batch: bool,
        put: impl FnOnce(&mut Lanes<Socket>) -> Put,
    ) -> Put {
        if !self.lanes.has_room() {
            return Put::Full;
        }
        let is_admitted = self.promises.admits(&mut self.lanes, header, len);
        if !self.heed_window(is_admitted) {
            return Put::Full;
        }
        let is_long = len >= SIZES.long;
        self.long_bytes += if is_long { len as u64 } else { 0 };
        if let Some(news) = self.burst.before_frame(sockets(&self.lanes), batch || is_long) {
            self.lanes.slip_in(news, &[][..]);
        }
        let put = put(&mut self.lanes);
        if put != Put::Full {
            self.promises.note_put(&self.lanes, header);
        }
        if put == Put::Sent && !self.are_promises_covered() { Put::Held } else { put }
    }

    #[inline]
    fn are_promises_covered(&mut self) -> bool {
        let are_covered = self.promises.are_covered(&mut self.lanes);
        self.heed_window(are_covered)
    }

    pub fn trim(&mut self) -> bool {
        for mut buffer in self.lanes.trim() {
            // SAFETY: the buffer is freed next.
            unsafe { release_pages(Span::new(buffer.as_mut_ptr(), buffer.capacity())) };
        }
        let inlets = self.lanes.all_mut().iter_mut().map(Lane::inlet);
        inlets.fold(true, |all, (socket, queue)| {
            all & give_back(&mut socket.records) & give_back(queue)
        })
    }
}

fn sockets(lanes: &Lanes<Socket>) -> impl Iterator<Item = &Watched> {
    lanes.all().iter().map(|lane| &lane.connection.fd)
}

// SAFETY: a body lies in a lane's queue, which no send touches. Of the link's own calls only `consume`
// changes it while it has a frame, and the driver does not run while a frame is being looked at.
unsafe impl Link for TcpLink {
    fn limits(&self) -> Limits {
        Limits {
            eager_max: self.eager_max,
            chunk: if self.lanes.is_striping() { STRIPE } else { CHUNK },
        }
    }

    #[inline]
    fn put(&mut self, header: Header, body: impl Body, batch: bool) -> Put {
        self.offer((header, body.size()), batch, |lanes| lanes.put(header, body, batch))
    }

    #[inline]
    fn has_room(&mut self) -> bool {
        self.lanes.has_room() && {
            let is_open = self.promises.admits_any(&mut self.lanes);
            self.heed_window(is_open)
        }
    }

    fn frame_room(&mut self, most: usize) -> usize {
        let most = most.min(self.limits().chunk);
        // A lane that was chosen now might no longer be the quickest when there is room.
        if self.lanes.has_room() { Promises::frame_room(&mut self.lanes, most) } else { 0 }
    }

    unsafe fn lend(&mut self, header: Header, body: Span, lender: u64) -> Put {
        // SAFETY: the caller keeps the bytes until `reclaim`.
        self.offer((header, body.len()), true, |lanes| unsafe { lanes.lend(header, body, lender) })
    }

    unsafe fn lend_batch(
        &mut self,
        header: Header,
        body: Batch,
        lender: u64,
        may_change: bool,
    ) -> Put {
        // TLS takes slices, and none may be made of bytes that are changing.
        let copies = may_change && self.lanes.all().iter().any(|it| it.connection.is_encrypted());
        // SAFETY: the caller keeps the bytes until `reclaim`.
        self.offer((header, body.len()), true, |lanes| unsafe {
            match copies {
                true => lanes.put(header, Gathered::new(body), true),
                false => lanes.lend_batch(header, body, lender),
            }
        })
    }

    fn reclaim(&mut self, lender: u64) {
        self.lanes.reclaim(lender);
    }

    fn settle(&mut self, lender: u64) {
        self.lanes.settle(lender);
    }

    fn lends_from(&self) -> usize {
        SIZES.long
    }

    fn flush(&mut self) -> bool {
        self.lanes.flush() && self.are_promises_covered()
    }

    fn poll(&mut self) -> bool {
        self.burst.end(sockets(&self.lanes));
        let worked = self.lanes.poll();
        if worked {
            self.burst.note_read(sockets(&self.lanes));
        }
        worked
    }

    #[inline]
    fn peek(&mut self) -> Incoming {
        self.lanes.peek()
    }

    #[inline]
    fn consume(&mut self, header: Header) {
        self.burst.note_frame(sockets(&self.lanes), header);
        self.lanes.consume(header);
    }

    unsafe fn read_bulk(&mut self, room: Option<Batch>) -> Option<usize> {
        // SAFETY: the caller vouches for the room.
        let count = unsafe { self.lanes.read_bulk(room) };
        if count.is_some() {
            self.burst.note_read(sockets(&self.lanes));
        }
        count
    }

    fn has_steady_frames(&self) -> bool {
        true
    }

    fn cause(&self) -> String {
        self.lanes.cause().unwrap_or_default().into()
    }
}
