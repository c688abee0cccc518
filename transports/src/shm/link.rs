//! Two rings in one sealed file, and the socket that wakes the peer and tells of its death.

use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use rustix::event::epoll::EventFlags;
use rustix::io::Errno;
use rustix::net::{self, SendFlags};
use selvedge_core::board::Board;
use selvedge_core::body::Body;
use selvedge_core::caches::MESSAGE_BYPASS;
use selvedge_core::direct::Direct;
use selvedge_core::frame::{Header, kind};
use selvedge_core::link::{Glance, Incoming, Limits, Link, Put, Take};
use selvedge_core::memory::Span;

use super::arena::{Arena, View};
use super::direct::Access;
use super::entrance::Entrance;
use super::files::{self, Arrivals};
use super::process::Process;
use super::ring::{
    Consumer, MAX_BODY, Oversize, Producer, REPORT_SLOTS, RING_LEN, ReplySlot, Ring,
};
use super::signal::{ALWAYS_SET, FRAMES, ROOM, Wants};
use super::write_list::ChunkList;
use super::{Barrier, Doorbell};
use crate::atomics::{AtomicU32, AtomicU64};
use crate::mapping::{Mapping, create_file};
use crate::path::{PEER_LEFT, size_ranges};
use crate::poller::{Poller, Token, Watched};
use crate::trial::Trials;
use crate::{Config, Method, SizeRange, memcheck};

/// A multiple of every page size, so that a ring's pages are its own.
const CONTROL_LEN: usize = 64 << 10;
const FILE_LEN: usize = CONTROL_LEN + 2 * RING_LEN;
/// This many fences cost a producer about what one `membarrier` costs both sides.
const FRAMES_BEFORE_UNFENCING: u32 = 512;
/// The longest piece of a payload that is streamed through the ring.
const CHUNK: usize = 32 << 10;
/// More than empty a socket, unless its peer keeps filling it.
const READS_FOR_FILE: usize = 1024;

/// The longest eager messages from the program's own memory, and from the library's.
#[derive(Clone, Copy)]
pub(crate) struct EagerLimits {
    pub plain: usize,
    pub shared: usize,
}

impl EagerLimits {
    pub fn of(config: &Config) -> Self {
        // Two copies through the ring take less than one by the kernel, at any length that it holds. The
        // peer copies the library's memory itself, which wins once a message outgrows the nearest cache.
        let or_set = |usual| config.eager_max.shm.unwrap_or(usual).min(MAX_BODY);
        Self { plain: or_set(MAX_BODY), shared: or_set(CHUNK) }
    }

    pub fn size_ranges(self, plain: Method, shared: Method) -> Vec<SizeRange> {
        let mut ranges = size_ranges(self.plain, plain, shared);
        if self.shared < self.plain && shared == Method::MappedCopy {
            let between = SizeRange { from: self.shared + 1, shared, ..ranges[0] };
            ranges[0].to = Some(self.shared);
            ranges.insert(1, between);
        }
        ranges
    }
}

#[repr(C, align(128))]
pub(super) struct Line<T>(pub T);

/// What one side shares about itself and its incoming ring.
#[repr(C)]
pub(super) struct Side {
    pub wants: Line<Wants>,
    report: Line<AtomicU64>,
    /// Its bit on its doorbell.
    bell: AtomicU32,
    /// It runs under memcheck, which would take what the peer wrote in the reply slot for this side's
    /// own last frame, and so for uninitialized wherever that had padding.
    shuns_reply_slot: AtomicU32,
    /// The address that this field has in that side's process.
    pub own_address: AtomicU64,
    pub board: Board,
}

/// After the two sides, with no other word in its pair of lines.
const REPLY_SLOT_AT: usize = 2 * size_of::<Side>();
/// Each side's list for its writes into the other.
const WRITE_LISTS_AT: usize = REPLY_SLOT_AT + ReplySlot::LEN;
/// Each side's way into the other's regions.
const ENTRANCES_AT: usize = WRITE_LISTS_AT + 2 * size_of::<ChunkList>();
const _: () = assert!(ENTRANCES_AT + 2 * size_of::<Entrance>() <= CONTROL_LEN);

/// One side's mapping of a link's file, made before the peer's files have come.
pub(crate) struct Half {
    /// A region's owner may keep it after the link, to watch the peer's last access end.
    pub(super) mapping: Arc<Mapping>,
    /// 0 for the dialler.
    side: usize,
    process: Process,
}

impl Half {
    pub fn create(socket: impl AsFd) -> io::Result<(Self, OwnedFd)> {
        let file = create_file("selvedge-link", FILE_LEN as u64)?;
        Ok((Self::map(&file, socket, 0)?, file))
    }

    pub fn open(file: impl AsFd, socket: impl AsFd) -> io::Result<Self> {
        Self::map(file, socket, 1)
    }

    fn map(file: impl AsFd, socket: impl AsFd, side: usize) -> io::Result<Self> {
        let (mapping, process) = (Mapping::of_file(file, 0, FILE_LEN)?, Process::behind(socket)?);
        let half = Self { mapping: Arc::new(mapping), side, process };
        // Before the peer can send: this side may turn out to have no `membarrier`.
        half.side(side).wants.0.disarm(true);
        half.side(side).shuns_reply_slot.store(memcheck::is_running().into(), Release);
        if process.same_user {
            let field = &half.side(side).own_address;
            field.store(field.as_ptr().expose_provenance() as u64, Release);
        }
        Ok(half)
    }

    /// The files for the peer: the doorbell, and for the same user the arena.
    pub fn files<'a>(&self, doorbell: &'a OwnedFd, arena: &'a Arena) -> Vec<BorrowedFd<'a>> {
        [doorbell.as_fd()].into_iter().chain(self.process.same_user.then(|| arena.file())).collect()
    }

    fn side(&self, side: usize) -> &Side {
        // SAFETY: the mapping starts with two aligned `Side`s, all atomics that take any bits.
        unsafe { &*self.mapping.base().cast::<Side>().add(side) }
    }

    /// The list for this side's writes, and the one for the peer's.
    pub(super) fn write_lists(&self) -> [&ChunkList; 2] {
        let first = self.mapping.base().wrapping_add(WRITE_LISTS_AT).cast::<ChunkList>();
        // SAFETY: both lie aligned in the mapping, and are all atomics that take any bits.
        [self.side, 1 - self.side].map(|side| unsafe { &*first.add(side) })
    }

    /// This side's way into the peer's regions, and the peer's into this side's.
    pub(super) fn entrances(&self) -> [&Entrance; 2] {
        let first = self.mapping.base().wrapping_add(ENTRANCES_AT).cast::<Entrance>();
        // SAFETY: both lie aligned in the mapping, and are all atomics that take any bits.
        [self.side, 1 - self.side].map(|side| unsafe { &*first.add(side) })
    }

    /// The board for payloads that come to this side.
    pub(super) fn board(&self) -> &Board {
        &self.side(self.side).board
    }

    /// The bytes of the ring that `side` reads.
    fn ring_range(side: usize) -> Range<usize> {
        CONTROL_LEN + side * RING_LEN..CONTROL_LEN + (side + 1) * RING_LEN
    }

    /// # Safety
    /// The ring must not outlive this.
    unsafe fn ring(&self, side: usize) -> Ring {
        let base = self.mapping.base().wrapping_add(Self::ring_range(side).start);
        // SAFETY: both lie in the mapping, which the caller keeps.
        unsafe { Ring::new(base, &self.side(side).report.0) }
    }
}

pub(crate) struct ShmLink {
    producer: Producer,
    consumer: Consumer,
    reply_slot: ReplySlot,
    /// The peer's side, in the mapping that `rest` keeps.
    theirs: *const Side,
    /// The peer's wants, or if this side always fences, a word that is always set.
    watched: *const Wants,
    /// This process is out of reach of `membarrier`, so it fences whatever the peer says.
    pub(super) always_fence: bool,
    ended: Option<&'static str>,
    pub(super) rest: Box<Rest>,
}

// SAFETY: the pointer is into shared memory that the link owns.
unsafe impl Send for ShmLink {}

/// What sending and receiving a short message do not need.
pub(super) struct Rest {
    pub half: Half,
    pub socket: Watched,
    pub exit: Option<Watched>,
    doorbell: Doorbell,
    pub access: Option<Access>,
    arrivals: Arrivals,
    pub eager: EagerLimits,
    frames_since_armed: u32,
    sent_at_report: u32,
    unsharing: Trials,
    /// The outgoing ring is to give back its pages once the peer has read it.
    trim_waits: bool,
    pub gone: bool,
}

impl ShmLink {
    /// `files` are those that the peer's [`Half::files`] gave.
    pub fn new(
        half: Half,
        socket: Watched,
        files: &[OwnedFd],
        arena: &Arc<Arena>,
        config: &Config,
    ) -> io::Result<Self> {
        let doorbell = Doorbell::open(files.first().ok_or(io::ErrorKind::InvalidData)?)?;
        let exit = Watched::open(|| half.process.open(&socket));
        let theirs = half.side(1 - half.side);
        let access = match files.get(1).filter(|_| half.process.same_user) {
            Some(file) => {
                let refusal = Access::probe(&half.process, exit.as_ref().err(), theirs, config);
                Some(Access::new(half.process, arena.clone(), View::open(file)?, refusal))
            }
            None => None,
        };
        // SAFETY: the link keeps `half` for as long as the rings.
        let (outgoing, incoming) = unsafe { (half.ring(1 - half.side), half.ring(half.side)) };
        // SAFETY: likewise, and the place is a multiple of a slot's length.
        let mut reply_slot =
            unsafe { ReplySlot::new(half.mapping.base().add(REPLY_SLOT_AT), half.side) };
        if [0, 1].iter().any(|&side| half.side(side).shuns_reply_slot.load(Acquire) != 0) {
            reply_slot.forgo();
        }
        let theirs = &raw const *theirs;
        let rest = Rest {
            half,
            socket,
            exit: exit.ok(),
            doorbell,
            access,
            arrivals: Arrivals::default(),
            eager: EagerLimits::of(config),
            frames_since_armed: 0,
            sent_at_report: 0,
            unsharing: Trials::NEW,
            trim_waits: false,
            gone: false,
        };
        Ok(Self {
            producer: Producer::new(outgoing, config.bypass(MESSAGE_BYPASS)),
            consumer: Consumer::new(incoming),
            reply_slot,
            theirs,
            watched: &ALWAYS_SET,
            always_fence: true,
            ended: None,
            rest: Box::new(rest),
        })
    }

    /// Makes the link part of a worker. `key` is its number there.
    pub(super) fn enlist(
        &mut self,
        poller: &Poller,
        key: u64,
        barrier: Barrier,
        node: Option<usize>,
    ) -> io::Result<()> {
        self.always_fence = !barrier.available;
        self.ours().bell.store(key as u32, Relaxed);
        match self.always_fence {
            true => self.rest.half.entrances()[1].gate.ask_for_fences(),
            false => self.watched = &self.theirs().wants.0,
        }
        let Rest { half, socket, exit, .. } = &mut *self.rest;
        node.inspect(|&node| half.mapping.prefer_node(Half::ring_range(half.side), node));
        socket.watch(poller, Token::Control(key), EventFlags::IN)?;
        exit.iter_mut().try_for_each(|exit| exit.watch(poller, Token::Process(key), EventFlags::IN))
    }

    pub(super) fn ours(&self) -> &Side {
        self.rest.half.side(self.rest.half.side)
    }

    #[inline(always)]
    pub(super) fn theirs(&self) -> &Side {
        // SAFETY: it lies in the mapping that `rest` keeps.
        unsafe { &*self.theirs }
    }

    /// Call after publishing something that the peer may be waiting for.
    #[inline(always)]
    pub(super) fn notify(&self, reason: u32) {
        // SAFETY: it is a static, or lies in the mapping that `rest` keeps.
        if unsafe { &*self.watched }.is_set() {
            self.wake_peer(reason);
        }
    }

    #[cold]
    fn wake_peer(&self, reason: u32) {
        if self.theirs().wants.0.claim(reason) {
            self.rest.doorbell.ring(self.theirs().bell.load(Acquire) as usize);
            // A full socket is readable already, and a closed one is noticed when it is read.
            _ = net::send(&self.rest.socket, &[0], SendFlags::NOSIGNAL | SendFlags::DONTWAIT);
        }
    }

    #[inline(never)]
    fn report(&mut self) {
        let sent = self.producer.count();
        let before = std::mem::replace(&mut self.rest.sent_at_report, sent);
        self.consumer.unshare(sent.wrapping_sub(before), |len| self.rest.unsharing.choose_for(len));
        self.consumer.report();
        self.notify(ROOM);
        let frames = &mut self.rest.frames_since_armed;
        let before = std::mem::replace(frames, frames.saturating_add(REPORT_SLOTS));
        if before == FRAMES_BEFORE_UNFENCING {
            self.ours().wants.0.disarm(self.always_fence);
        }
    }

    /// Asks the peer for a wake-up. True if that takes effect only after a `membarrier`.
    pub fn arm(&mut self) -> bool {
        if self.consumer.report() {
            self.notify(ROOM);
        }
        self.rest.frames_since_armed = 0;
        let room = if self.producer.takes_any_frame() && !self.rest.trim_waits { 0 } else { ROOM };
        self.ours().wants.0.arm(FRAMES | room) && !self.always_fence
    }

    pub fn disarm(&mut self) {
        self.ours().wants.0.disarm(true);
    }

    /// Gives back the rings' pages. False if the peer has yet to read some, which leaves the
    /// rest to `finish_trim`.
    pub fn trim(&mut self) -> bool {
        self.producer.expect_nothing();
        self.rest.forget_finished_writes();
        let Rest { half, access, .. } = &mut *self.rest;
        let drained = self.producer.is_drained();
        // SAFETY: the mapping is of a file. Only this side writes its outgoing ring, and zeros
        // are an empty one.
        unsafe {
            half.mapping.let_go(CONTROL_LEN..FILE_LEN);
            if drained {
                half.mapping.free_pages(Half::ring_range(1 - half.side));
            }
        }
        access.iter_mut().for_each(Access::let_go);
        self.rest.trim_waits = !drained;
        drained
    }

    /// For a link that has just been parked. One that has been `used` since starts afresh.
    pub fn finish_trim(&mut self, used: bool) {
        self.rest.trim_waits &= !used;
        if self.rest.trim_waits && self.producer.is_drained() {
            self.trim();
        }
    }

    /// Takes wake-ups and files off the socket, and notices if it has closed. False if it had none.
    pub fn read_socket(&mut self) -> bool {
        let Rest { arrivals, socket, .. } = &mut *self.rest;
        match arrivals.read(socket) {
            Ok(1..) => return true,
            Err(Errno::AGAIN | Errno::INTR) => {}
            _ => self.on_exit(),
        }
        false
    }

    /// Gives the number by which a frame can name the file.
    pub fn pass_file(&self, file: &OwnedFd) -> io::Result<u64> {
        files::pass(&self.rest.socket, file)
    }

    /// A file is passed before the frame that names it, so it has come by now or never will.
    pub fn take_file(&mut self, number: u64) -> io::Result<OwnedFd> {
        let mut reads = 0..READS_FOR_FILE;
        loop {
            let file = self.rest.arrivals.take(number);
            if file.is_some() || reads.next().is_none() || !self.read_socket() {
                return file.ok_or_else(|| self.rest.arrivals.loss.into());
            }
        }
    }

    /// Notes that the peer is gone. The frames that it left in the ring are still read.
    pub fn on_exit(&mut self) {
        self.ended.get_or_insert(PEER_LEFT);
        self.rest.gone = true;
        self.rest.socket.unwatch();
        self.rest.exit.iter_mut().for_each(Watched::unwatch);
    }
}

// SAFETY: the consumer checks each length, and its bodies lie in the mapping.
unsafe impl Link for ShmLink {
    fn limits(&self) -> Limits {
        Limits { eager_max: self.rest.eager.plain, chunk: CHUNK }
    }

    #[inline(always)]
    fn put(&mut self, header: Header, body: impl Body, _: bool) -> Put {
        if !self.producer.put(header, body, &mut self.reply_slot) {
            return Put::Full;
        }
        self.notify(FRAMES);
        Put::Sent
    }

    fn has_room(&mut self) -> bool {
        self.producer.takes_any_frame()
    }

    #[inline(always)]
    fn peek(&mut self) -> Incoming {
        match self.consumer.peek(&self.reply_slot) {
            Ok(Some((header, body))) => Incoming::Frame(header, body),
            Ok(None) if self.ended.is_none() => Incoming::Nothing,
            Ok(None) => Incoming::Ended,
            Err(Oversize) => {
                self.ended = Some("it wrote a frame longer than the ring allows");
                Incoming::Ended
            }
        }
    }

    #[inline(always)]
    fn consume(&mut self, header: Header) {
        if self.consumer.consume(header, &mut self.reply_slot) {
            self.report();
        }
    }

    #[inline(always)]
    fn take_while(&mut self, _: usize, take: impl FnMut(Header, Span) -> Take) {
        if self.consumer.take_while(&mut self.reply_slot, take) {
            self.report();
        }
    }

    fn foresee(&mut self, see: impl FnMut(Header)) {
        self.consumer.foresee(see);
    }

    /// A peer of the same user could change any of this process's memory, and is trusted not to.
    #[inline(always)]
    fn has_steady_frames(&self) -> bool {
        self.rest.access.is_some()
    }

    #[inline(always)]
    fn glance(&mut self) -> Glance {
        if let Some((first, is_in_reply_slot)) = self.consumer.locate(&self.reply_slot) {
            if is_in_reply_slot {
                self.reply_slot.expect_to_put(first);
            }
            return if first as u8 & kind::RAISED == 0 { Glance::Frame } else { Glance::Raised };
        }
        self.producer.idle();
        self.consumer.idle();
        if self.ended.is_some() { Glance::Unknown } else { Glance::Nothing }
    }

    fn cause(&self) -> String {
        self.ended.unwrap_or_default().into()
    }

    fn direct(&mut self) -> Option<&mut dyn Direct> {
        self.rest.access.is_some().then_some(self as &mut dyn Direct)
    }
}
