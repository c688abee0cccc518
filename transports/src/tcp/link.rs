//! Frames over a TCP socket, with a second, idle connection that tells whether the peer lives.
//!
//! Sends are direct system calls that never wait, so the kernel holds no buffer of the program's
//! between calls, and any operation can be cancelled at once.

use std::io::IoSlice;
use std::mem::MaybeUninit;
use std::time::Duration;

use rustix::io::Errno;
use rustix::mm::{Advice, madvise};
use rustix::net::{self, RecvFlags, SendAncillaryBuffer, SendFlags, Shutdown};
use selvedge_core::frame::{HEADER_LEN, Header, kind};
use selvedge_core::frame_queue::FrameQueue;
use selvedge_core::link::{Incoming, Limits, Link, Put};
use selvedge_core::memory::{Body, Span};

use super::burst::Burst;
use super::uring::BUFFER_LEN;
use super::window::PeerWindow;
use crate::path::PEER_LEFT;
use crate::poller::Watched;
use crate::socket::Parting;
use crate::{Config, Method, SizeRange, path, socket};

/// The longest frame that is not data. It has to fit in the receive buffer.
const MAX_EAGER: usize = 1 << 20;
/// Short frames are sent once this much has gathered.
const BATCH: usize = 128 << 10;
/// From this length, a body goes to the kernel from where it is. Copying a shorter one into a
/// batch costs less than a system call and a packet of its own.
const IN_PLACE_FROM: usize = (32 << 10) + 1;
/// Such a body is padded to lie in the kernel's pages as it does in its own. Some processors copy
/// at half speed when the two are a header's length apart.
const ALIGN: usize = 64;
const READ_LEN: usize = 128 << 10;
/// After a bulk frame comes, most likely, the header of another, whose body should not be copied.
const READ_LEN_AFTER_BULK: usize = 1 << 10;
const SEND: SendFlags = SendFlags::NOSIGNAL.union(SendFlags::DONTWAIT);
const NO_MEMORY: &str = "this side ran out of memory for its frames; raise `ulimit -v`";

fn limits(config: &Config) -> Limits {
    Limits { eager_max: config.eager_max.tcp.unwrap_or(256 << 10).min(MAX_EAGER), chunk: 1 << 20 }
}

pub(crate) fn size_ranges(config: &Config) -> Vec<SizeRange> {
    path::size_ranges(limits(config).eager_max, Method::Streamed, Method::Streamed)
}

/// Frees an empty queue's memory, pages first: the allocator would keep those resident.
fn give_back(queue: &mut FrameQueue) -> bool {
    if queue.is_empty() {
        let (spare, page) = (queue.spare(), rustix::param::page_size());
        let skipped = (spare.as_ptr().addr().wrapping_neg() % page).min(spare.len());
        let pages = spare.part(skipped, usize::MAX);
        let len = pages.len() / page * page;
        if len > 0 {
            // SAFETY: these whole pages are the queue's own, and their contents mean nothing.
            _ = unsafe { madvise(pages.as_ptr().cast(), len, Advice::LinuxDontNeed) };
        }
    }
    queue.trim()
}

/// Who reads the socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reader {
    /// Nobody, until the driver says that there is something to read.
    Idle,
    /// The link, at every poll, until this many more have found nothing. With zero, it stops as
    /// soon as the socket looks empty.
    Polling(u32),
    /// The kernel, into the ring's buffers.
    Ring,
    /// The same, but it has been asked to hand over.
    RingStopping,
}

/// Empty polls before a link stops reading its socket itself: about a millisecond's worth.
pub(super) const PATIENCE: u32 = 2000;

pub(crate) struct TcpLink {
    pub(super) data: Watched,
    pub(super) control: Watched,
    limits: Limits,
    peer_timeout: Duration,
    outgoing: FrameQueue,
    /// The rest of a body that is to follow `outgoing`, still in its sender's buffer.
    loan: Span,
    /// The socket took less than it was offered.
    pub(super) blocked: bool,
    window: PeerWindow,
    burst: Burst,
    incoming: FrameQueue,
    /// What is left of a data frame that has begun.
    bulk: Option<Header>,
    read_len: usize,
    pub(super) reader: Reader,
    /// The ring has been asked to say when the socket can be read, or written.
    pub(super) awaits: [bool; 2],
    /// The first thing that went wrong. What has come is still read.
    trouble: Option<String>,
    ended: bool,
}

impl TcpLink {
    pub fn new(data: Watched, control: Watched, config: &Config) -> Self {
        Self {
            data,
            control,
            limits: limits(config),
            peer_timeout: config.peer_timeout,
            outgoing: FrameQueue::default(),
            loan: Span::EMPTY,
            blocked: false,
            window: PeerWindow::new(),
            burst: Burst::default(),
            incoming: FrameQueue::default(),
            bulk: None,
            read_len: READ_LEN,
            reader: Reader::Idle,
            awaits: [false; 2],
            trouble: None,
            ended: false,
        }
    }

    pub fn read_control(&mut self) {
        match socket::read_idle(&mut self.control, self.peer_timeout) {
            // Its last frames may still be on their way.
            Some(Parting::Left) => _ = socket::watch_liveness(&self.data, self.peer_timeout),
            Some(Parting::Failed(why)) => self.fail(why),
            None => {}
        }
    }

    fn describe(&self, cause: Errno) -> String {
        socket::describe_failure(cause, self.peer_timeout)
    }

    /// Stops sending. Reading then ends by itself, after what the kernel already has.
    pub(super) fn fail(&mut self, cause: String) {
        self.trouble.get_or_insert(cause);
        self.shut_down();
    }

    /// Also ends the ring's requests, which closing the socket would not.
    pub fn shut_down(&self) {
        _ = net::shutdown(&self.data, Shutdown::Both);
    }

    /// Notes that the socket has no more to give.
    pub(super) fn end(&mut self, cause: Option<Errno>) {
        let cause = cause.map_or(PEER_LEFT.into(), |cause| self.describe(cause));
        self.trouble.get_or_insert(cause);
        (self.ended, self.reader) = (true, Reader::Idle);
    }

    pub fn has_ended(&self) -> bool {
        self.ended
    }

    /// Takes bytes that the ring received, and says whether the link is now in a long transfer.
    pub(super) fn take_in(&mut self, bytes: &[u8]) -> bool {
        // Growing by steps would leave a trail of resident pages with the allocator.
        let len = if self.incoming.is_empty() { READ_LEN + BUFFER_LEN } else { bytes.len() };
        // Nothing may follow bytes that there was no memory for.
        let has_memory = self.trouble.as_deref() != Some(NO_MEMORY) && self.incoming.try_room(len);
        if !self.require(has_memory) {
            return false;
        }
        self.incoming.push_bytes(bytes);
        self.burst.note_read(&self.data);
        self.is_in_bulk() || self.incoming.len() > READ_LEN
    }

    pub(super) fn is_in_bulk(&self) -> bool {
        self.bulk.is_some()
    }

    /// Whether the peer's host has acknowledged everything, or the link has broken.
    pub fn is_delivered(&self) -> bool {
        self.trouble.is_some() || self.window.has_delivered_all(&self.data)
    }

    /// Takes no more messages, and gives the bytes of completed sends that are still on their way.
    pub fn drain(&mut self) -> u64 {
        self.window.seal();
        if self.window.is_narrow() {
            self.ask_for_receipt();
        }
        if self.trouble.is_some() { 0 } else { self.window.in_flight(&self.data) }
    }

    /// Whether closing now could keep a completed send from a peer that may be alive.
    pub fn could_lose(&self) -> bool {
        self.trouble.as_deref() != Some(PEER_LEFT) && self.window.in_flight(&self.data) > 0
    }

    /// If something waits for the peer's window, has the peer say when it has read on, and gives
    /// the time after which to look again anyway.
    pub(super) fn await_window(&mut self) -> Option<Duration> {
        if self.blocked || self.ended || !self.window.is_awaited() {
            return None;
        }
        self.ask_for_receipt();
        self.window.next_recheck()
    }

    #[cold]
    fn ask_for_receipt(&mut self) {
        if !self.blocked
            && let Some(question) = self.window.question(self.outgoing.len())
        {
            self.outgoing.push(question, &[][..]);
            self.write();
        }
    }

    /// Passes on the window's verdict, and asks the peer at once if its kernel will not help.
    #[inline]
    fn heed_window(&mut self, is_open: bool) -> bool {
        if !is_open && self.window.is_narrow() {
            self.ask_for_receipt();
        }
        is_open
    }

    /// Whether the link takes this frame now. An unfinished write has to go first.
    #[inline]
    fn admits(&mut self, header: Header, len: usize) -> bool {
        (!self.blocked || self.write()) && {
            let is_open = self.window.admits(&self.data, header, len, self.outgoing.len());
            self.heed_window(is_open)
        }
    }

    /// Ends the link for want of memory, unless its queue could be given the room.
    #[inline]
    fn require(&mut self, has_memory: bool) -> bool {
        if !has_memory {
            self.trouble = Some(NO_MEMORY.into());
            self.shut_down();
            self.end(None);
        }
        has_memory
    }

    /// Offers the socket all that is queued, and says whether it took it.
    fn write(&mut self) -> bool {
        // SAFETY: the lender keeps the bytes valid until they are sent or reclaimed.
        let (queued, loan) = (self.outgoing.bytes(), unsafe { self.loan.as_slice() });
        let sent = match (queued, loan) {
            ([], []) => Ok(0),
            _ if self.trouble.is_some() => Err(Errno::AGAIN),
            (bytes, []) | ([], bytes) => net::send(&self.data, bytes, SEND),
            _ => {
                let parts = [IoSlice::new(queued), IoSlice::new(loan)];
                net::sendmsg(&self.data, &parts, &mut SendAncillaryBuffer::default(), SEND)
            }
        };
        match sent {
            Ok(count) => {
                let from_queue = count.min(self.outgoing.len());
                self.outgoing.advance(from_queue);
                self.loan = self.loan.part(count - from_queue, usize::MAX);
                self.window.note_written(count);
            }
            Err(Errno::AGAIN | Errno::INTR) => {}
            Err(cause) => self.fail(self.describe(cause)),
        }
        self.blocked = !(self.outgoing.is_empty() && self.loan.is_empty());
        !self.blocked
    }

    pub fn trim(&mut self) -> bool {
        give_back(&mut self.outgoing) & give_back(&mut self.incoming)
    }

    /// # Safety
    /// `room` must be valid for writing.
    unsafe fn read(&mut self, room: Span) -> usize {
        let Reader::Polling(patience) = self.reader else { return 0 };
        // SAFETY: the caller keeps `room` writable, and its bytes need not be initialized.
        let room = unsafe {
            std::slice::from_raw_parts_mut(room.as_ptr().cast::<MaybeUninit<u8>>(), room.len())
        };
        let wanted = room.len();
        match net::recv(&self.data, room, RecvFlags::DONTWAIT).map(|(_, count)| count) {
            Ok(0) => self.end(None),
            Ok(count) => {
                let done = patience == 0 && count < wanted;
                self.reader = if done { Reader::Idle } else { Reader::Polling(PATIENCE) };
                self.burst.note_read(&self.data);
                return count;
            }
            Err(Errno::INTR) => {}
            Err(Errno::AGAIN) => {
                self.reader = patience.checked_sub(1).map_or(Reader::Idle, Reader::Polling);
            }
            Err(cause) => self.end(Some(cause)),
        }
        0
    }

    fn sent_or_held(&mut self) -> Put {
        if self.flush() { Put::Sent } else { Put::Held }
    }

    fn pass_bulk(&mut self, header: Header, count: usize) {
        self.bulk = Some(header.rest_of_data(count)).filter(|rest| rest.body_len() > 0);
    }
}

// SAFETY: a body lies in `incoming`, which no send touches. Of the link's own calls only `consume`
// changes it while it has a frame, and the driver does not run while a frame is being looked at.
unsafe impl Link for TcpLink {
    fn limits(&self) -> Limits {
        self.limits
    }

    #[inline]
    fn put(&mut self, header: Header, body: impl Body, batch: bool) -> Put {
        if body.size() >= IN_PLACE_FROM
            && let Some(bytes) = body.contiguous()
        {
            // SAFETY: the loan ends before the borrow does.
            let put = unsafe { self.lend(header, Span::of(bytes)) };
            if put == Put::Held {
                self.reclaim();
            }
            return put;
        }
        if !self.admits(header, body.size()) {
            return Put::Full;
        }
        self.burst.before_frame(&self.data, &mut self.outgoing, batch);
        let has_memory = self.outgoing.try_room(HEADER_LEN + body.size());
        if !self.require(has_memory) {
            return Put::Full;
        }
        self.outgoing.push(header, body);
        self.window.note_queued(header, self.outgoing.len());
        if batch && self.outgoing.len() < BATCH { Put::Held } else { self.sent_or_held() }
    }

    #[inline]
    fn has_room(&mut self) -> bool {
        (!self.blocked || self.write()) && {
            let is_open = self.window.admits_any(&self.data, self.outgoing.len());
            self.heed_window(is_open)
        }
    }

    fn frame_room(&mut self, most: usize) -> usize {
        self.window.room(&self.data, most, self.outgoing.len() + self.loan.len())
    }

    unsafe fn lend(&mut self, header: Header, body: Span) -> Put {
        if body.len() < IN_PLACE_FROM {
            // SAFETY: the caller keeps the bytes valid.
            return self.put(header, unsafe { body.as_slice() }, true);
        }
        if !self.admits(header, body.len()) {
            return Put::Full;
        }
        self.burst.before_frame(&self.data, &mut self.outgoing, true);
        let padding = body.as_ptr().addr().wrapping_sub(self.outgoing.len() + HEADER_LEN) % ALIGN;
        let header = header.with_body_len(body.len()).with_padding(padding as u8);
        self.outgoing.push_bytes(&header.to_bytes());
        self.outgoing.push_bytes(&[0; ALIGN][..padding]);
        self.loan = body;
        self.window.note_queued(header, self.outgoing.len() + body.len());
        self.sent_or_held()
    }

    fn reclaim(&mut self) {
        let loan = std::mem::replace(&mut self.loan, Span::EMPTY);
        let has_memory = self.outgoing.try_room(loan.len());
        if self.require(has_memory) {
            // SAFETY: the lender keeps the bytes valid until this call.
            self.outgoing.push_bytes(unsafe { loan.as_slice() });
        }
    }

    fn flush(&mut self) -> bool {
        self.write() && {
            let is_covered = self.window.covers_promises(&self.data);
            self.heed_window(is_covered)
        }
    }

    fn poll(&mut self) -> bool {
        self.burst.end(&self.data);
        if !matches!(self.reader, Reader::Polling(_)) || !matches!(self.peek(), Incoming::Nothing) {
            return false;
        }
        let has_memory = self.incoming.try_room(self.read_len);
        if !self.require(has_memory) {
            return true;
        }
        let room = self.incoming.room(self.read_len);
        // SAFETY: the room is the queue's, and the read initializes as much as it says.
        unsafe {
            let count = self.read(room);
            self.incoming.grow(count);
            if count > 0 {
                self.read_len = READ_LEN;
            }
            count > 0
        }
    }

    #[inline]
    fn peek(&mut self) -> Incoming {
        if self.bulk.is_none() {
            match self.incoming.front() {
                Some((header, body)) if body.len() == header.body_len() => {
                    return Incoming::Frame(header, Span::of(body));
                }
                Some((header, _)) if header.kind() == kind::DATA => {
                    self.incoming.advance(header.body_offset());
                    self.bulk = Some(header);
                }
                Some((header, _)) if header.body_len() > MAX_EAGER => {
                    self.fail("it sent a frame longer than any link carries".into());
                    return Incoming::Ended;
                }
                _ => {}
            }
        }
        match self.bulk {
            Some(header) if !self.incoming.is_empty() => {
                let body = Span::of(self.incoming.bytes()).part(0, header.body_len());
                Incoming::Frame(header.with_body_len(body.len()), body)
            }
            _ if self.ended => Incoming::Ended,
            Some(header) => Incoming::Bulk(header),
            None => Incoming::Nothing,
        }
    }

    #[inline]
    fn consume(&mut self, header: Header) {
        let Some(whole) = self.bulk else {
            self.burst.note_frame(&self.data, header);
            self.window.note_frame(header);
            return self.incoming.advance(header.body_offset() + header.body_len());
        };
        self.incoming.advance(header.body_len());
        self.pass_bulk(whole, header.body_len());
    }

    unsafe fn read_bulk(&mut self, room: Option<Span>) -> usize {
        let Some(header) = self.bulk else { return 0 };
        let has_memory = room.is_some() || self.incoming.try_room(READ_LEN);
        if !self.require(has_memory) {
            return 0;
        }
        let room = room.unwrap_or_else(|| self.incoming.room(READ_LEN));
        // SAFETY: the room is the caller's, or the queue's spare space.
        let count = unsafe { self.read(room.part(0, header.body_len())) };
        self.pass_bulk(header, count);
        self.read_len = READ_LEN_AFTER_BULK;
        count
    }

    fn has_steady_frames(&self) -> bool {
        true
    }

    fn cause(&self) -> String {
        self.trouble.clone().unwrap_or_default()
    }
}
