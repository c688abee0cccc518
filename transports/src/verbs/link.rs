//! Frames and RDMA reads over one queue pair.

use std::io;
use std::sync::Arc;

use selvedge_core::body::Body;
use selvedge_core::frame::{HEADER_LEN, Header, kind};
use selvedge_core::link::{Glance, Incoming, Limits, Link, Put, Take};
use selvedge_core::memory::Span;
use selvedge_core::remote::{Remote, RemotePlace};
use try_lock::Locked;

use super::interface::{Hardware, Interface};
use super::pinning::{Pin, REGISTER_FROM};
use super::queues::{Fault, MAX_BODY, QueueSet, Readable, Remains, enough_in_flight};
use super::sys::{self, Access};
use super::table::{Candidate, PortInfo};
use crate::{Config, Method, QueuePair, SizeRange};

/// The most of one link's sends that are registered at once. Further ones are streamed.
const MOST_EXPOSED: usize = 256;
const RETRIES_EXCEEDED: u32 = 12;

pub(crate) fn eager_max(config: &Config) -> usize {
    config.eager_max.verbs.unwrap_or(MAX_BODY).min(MAX_BODY)
}

pub(crate) fn size_ranges(config: &Config, may_register: bool) -> Vec<SizeRange> {
    let (eager_max, (eager, streamed)) = (eager_max(config), (Method::Eager, Method::Streamed));
    let read = if may_register { Method::RdmaRead } else { streamed };
    vec![
        SizeRange { from: 0, to: Some(eager_max), plain: eager, shared: eager },
        SizeRange {
            from: eager_max + 1,
            to: Some(REGISTER_FROM - 1),
            plain: streamed,
            shared: read,
        },
        SizeRange { from: REGISTER_FROM, to: None, plain: read, shared: read },
    ]
}

/// What only a path shows of a pair.
pub(super) struct Ends {
    pub own: Candidate,
    /// Known once it is connected.
    pub theirs: Option<PortInfo>,
    /// The bytes of this side's RDMA.
    pub written: u64,
    pub read: u64,
}

pub(crate) struct VerbsLink {
    pub(super) interface: Arc<Interface>,
    pub(super) index: u32,
    pub(super) readable: Readable,
    pub(super) ends: Box<Ends>,
    /// A number that its two ends agree on, and the slower one's speed.
    pub(super) name: u64,
    pub(super) gbps: u16,
    /// The longest packet.
    pub(super) packet: u32,
    /// The worker is going, and takes on no more frames or accesses.
    pub(super) is_sealed: bool,
}

impl VerbsLink {
    #[inline(always)]
    pub(super) fn queue_set(&self) -> Locked<'_, QueueSet<Hardware>> {
        self.interface.queue_set()
    }

    pub fn candidate(&self) -> &Candidate {
        &self.ends.own
    }

    pub fn gbps(&self) -> u16 {
        self.gbps
    }

    pub fn describe(&self) -> QueuePair {
        let ([sent, received], ends) = (self.queue_set().traffic(self.index), &self.ends);
        QueuePair {
            local: ends.own.to_string(),
            remote: ends.theirs.iter().map(PortInfo::to_string).collect(),
            bytes_sent: sent + ends.written,
            bytes_received: received + ends.read,
        }
    }

    /// A frame on another adapter could overtake its writes on the way into the peer's memory.
    pub(super) fn become_rail(&mut self, is_sealed: bool) {
        self.queue_set().distrust_acknowledgements(self.index);
        self.is_sealed = is_sealed;
    }

    /// Has its requests so far end soon. False if they may be behind a send that the peer has no room for.
    pub(super) fn hurry_earlier(&mut self) -> bool {
        let mut queue_set = self.queue_set();
        queue_set.settle(self.index);
        !queue_set.may_be_refused(self.index)
    }

    pub(super) fn pin_for_read(&self, buffer: Span) -> Option<Arc<Pin>> {
        (!buffer.is_empty()).then(|| self.interface.pin(buffer, Access::Local))?
    }

    /// # Safety
    /// As for [`Remote::start_read`], and `pin` must cover the buffer.
    pub(super) unsafe fn start_pinned_read(
        &mut self,
        read: (u32, RemotePlace),
        buffer: Span,
        pin: Arc<Pin>,
    ) {
        self.ends.read += buffer.len() as u64;
        // SAFETY: the pin covers the buffer, for which the caller vouches.
        unsafe { self.queue_set().start_read(self.index, read, (buffer, pin.key()), pin) };
    }

    /// How many bytes of messages its reads have brought.
    pub(super) fn bytes_landed(&self) -> u64 {
        self.queue_set().bytes_landed(self.index)
    }

    pub fn name(&self) -> u64 {
        self.name
    }

    /// Takes an earlier pair's place, with its cancellation epoch.
    pub fn continue_from(&mut self, epoch: [u32; 2], is_sealed: bool) {
        self.queue_set().set_epoch(self.index, epoch);
        self.is_sealed = is_sealed;
    }

    /// Breaks it, unless it has broken already. What has arrived can still be read.
    pub fn fail(&self, why: &str) {
        self.queue_set().fail(self.index, Fault::Other(why.into()));
    }

    pub fn has_fault(&self) -> bool {
        self.queue_set().fault(self.index).is_some()
    }

    /// Whether it has broken, and nothing more can come by it.
    pub fn is_destroyed(&self) -> bool {
        self.queue_set().pair(self.index).is_none()
    }

    /// Whether the peer has broken the rules.
    pub fn is_breached(&self) -> bool {
        self.queue_set().is_breached(self.index)
    }

    /// It must be destroyed. `None` if it turns out to be breached.
    pub fn remains(&mut self) -> Option<Remains> {
        self.queue_set().remains(self.index)
    }

    /// Drops `kept` only when the pair is destroyed, which may be after the link is dropped.
    pub fn keep_to_the_end(&mut self, kept: Box<dyn Send>) {
        if let Some(pair) = self.queue_set().pair(self.index) {
            pair.kept = Some(kept);
        }
    }

    /// Has the driver report the link's next news, or not.
    pub fn set_parked(&mut self, parked: bool) {
        self.queue_set().set_parked(self.index, parked);
    }

    /// Whether the peer's adapter has acknowledged everything, so that closing can lose nothing.
    pub fn is_delivered(&mut self) -> bool {
        self.queue_set().settle(self.index)
    }

    /// Takes no more frames, and says whether a completed send or put is still on its way. That
    /// ends when the peer's adapter has room for it, or the link fails.
    pub fn drain(&mut self) -> bool {
        self.is_sealed = true;
        self.queue_set().is_delivering(self.index)
    }

    /// Whether ending now could keep a completed send or put from the peer.
    pub fn could_lose(&self) -> bool {
        self.queue_set().could_lose(self.index)
    }

    pub fn trim(&mut self) -> bool {
        let mut queue_set = self.queue_set();
        queue_set.pair(self.index).into_iter().for_each(|pair| pair.exposed.shrink_to_fit());
        queue_set.trim(self.index)
    }

    /// How messages travel, and why long ones are streamed if they are.
    pub fn methods(&self) -> (Vec<SizeRange>, Option<String>) {
        let why_streamed = self.interface.why_streamed();
        (size_ranges(&self.interface.host.config, why_streamed.is_none()), why_streamed)
    }

    /// The header comes as single words, so that it never has to be in the caller's memory.
    #[inline(never)]
    fn put_words(&mut self, first: u64, a: u64, b: u64, body: impl Body, batch: bool) -> Put {
        self.queue_set().put(self.index, Header::from_words([first, a, b]), body, batch)
    }
}

// SAFETY: a body lies in a receive buffer or in the connection's assembly, which only `consume`
// gives back, and the queue set checks its length before showing it.
unsafe impl Link for VerbsLink {
    fn limits(&self) -> Limits {
        // Whole kibibytes, so that a data frame ends where a packet on the wire does.
        let chunk = (self.packet as usize & !1023) - HEADER_LEN;
        Limits { eager_max: eager_max(&self.interface.host.config), chunk: chunk.min(MAX_BODY) }
    }

    #[inline(always)]
    fn put(&mut self, header: Header, body: impl Body, batch: bool) -> Put {
        let [first, a, b] = header.words();
        match header.kind() {
            _ if self.is_sealed => Put::Full,
            kind::CLOSE => self.queue_set().put_close(self.index, header),
            _ => self.put_words(first, a, b, body, batch),
        }
    }

    fn has_room(&mut self) -> bool {
        !self.is_sealed && self.queue_set().has_room(self.index)
    }

    fn flush(&mut self) -> bool {
        self.queue_set().flush(self.index)
    }

    fn poll(&mut self) -> bool {
        !self.readable.get() && self.queue_set().poll() > 0
    }

    #[inline(always)]
    fn peek(&mut self) -> Incoming {
        if self.readable.get() { self.queue_set().peek(self.index) } else { Incoming::Nothing }
    }

    #[inline(always)]
    fn consume(&mut self, _: Header) {
        self.queue_set().consume(self.index);
    }

    #[inline(always)]
    fn take_while(&mut self, most: usize, take: impl FnMut(Header, Span) -> Take) {
        self.queue_set().take_while(self.index, most, take);
    }

    #[inline(always)]
    fn glance(&mut self) -> Glance {
        if self.readable.get() { Glance::Frame } else { Glance::Nothing }
    }

    fn has_steady_frames(&self) -> bool {
        true
    }

    fn cause(&self) -> String {
        let (mut queue_set, device) = (self.queue_set(), &self.interface.adapter.device);
        match queue_set.fault(self.index) {
            Some(Fault::Status(_)) if !device.is_active(self.ends.own.port) => {
                format!("port {}:{} is down", device.name, self.ends.own.port)
            }
            Some(Fault::Status(RETRIES_EXCEEDED)) => "its adapter stopped answering".into(),
            Some(&Fault::Status(status)) => {
                format!("its queue pair failed ({})", sys::status_text(status))
            }
            Some(&Fault::Refused(cause)) => {
                format!("the adapter refused a request ({})", io::Error::from_raw_os_error(cause))
            }
            Some(Fault::Other(why)) => why.clone(),
            None => String::new(),
        }
    }
}

// SAFETY: the queue set names a read only when its last request has completed, or its pair is destroyed.
unsafe impl Remote for VerbsLink {
    fn expose(&mut self, send: u64, bytes: Span) -> Option<RemotePlace> {
        let is_long = bytes.len() > eager_max(&self.interface.host.config);
        let mut queue_set = self.queue_set();
        let exposed = &mut queue_set.pair(self.index)?.exposed;
        let pin = (is_long && exposed.len() < MOST_EXPOSED)
            .then(|| self.interface.pin(bytes, Access::Source))??;
        let place = pin.place_of(bytes);
        exposed.insert(send, pin);
        Some(place)
    }

    fn conceal(&mut self, send: u64) {
        self.queue_set().pair(self.index).and_then(|pair| pair.exposed.remove(&send));
    }

    fn withdraw(&mut self) -> u32 {
        self.queue_set().withdraw(self.index)
    }

    unsafe fn start_read(&mut self, id: u32, from: RemotePlace, buffer: Span) -> bool {
        let pin = self.pin_for_read(buffer);
        // SAFETY: the pin covers the buffer, for which the caller vouches.
        pin.map(|pin| unsafe { self.start_pinned_read((id, from), buffer, pin) }).is_some()
    }

    fn in_flight(&self) -> usize {
        enough_in_flight(self.gbps)
    }

    fn stop_read(&mut self, id: u32) -> bool {
        self.queue_set().stop_read(self.index, id)
    }

    fn next_landed(&mut self) -> Option<u32> {
        self.queue_set().next_landed(self.index)
    }

    fn ask_epoch(&mut self, commits: u32) {
        self.queue_set().ask_epoch(self.index, commits);
    }

    fn epoch_answer(&mut self) -> Option<u32> {
        self.queue_set().epoch_answer(self.index)
    }

    fn abort(&mut self) {
        self.fail("it was dropped");
    }
}

impl Drop for VerbsLink {
    fn drop(&mut self) {
        self.queue_set().abandon(self.index);
    }
}
