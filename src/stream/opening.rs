//! Ports, and the exchange that starts a stream.

use std::collections::VecDeque;
use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Instant;

use foldhash::HashMap;
use selvedge_core::frame::{Header, flag, kind};
use selvedge_core::pipe::Ending;
use selvedge_core::{Violation, error};
use selvedge_transports::stream_memory::StreamMemory;
use selvedge_transports::{Backoff, FILES_IN_FLIGHT, explain, note};

use super::ends::{Ends, Terms};
use super::pump::{Pump, farewell};
use super::table::Entry;
use super::{Door, Listener, Stream, Streams};
use crate::buffer::Protocol;
use crate::settings::STREAM_BUFFERS;
use crate::{Error, ErrorKind, Peer};

const MAX_STREAMS: usize = 1 << 16;

/// Why a stream is refused. The number goes on the wire.
#[derive(Clone, Copy)]
enum Refusal {
    Unbound = 1,
    Backlog = 2,
    Exhausted = 3,
}

impl Refusal {
    fn text(number: u64) -> &'static str {
        match number {
            _ if number == Self::Unbound as u64 => "nothing is bound to it; bind it there first",
            _ if number == Self::Backlog as u64 => "1024 streams wait to be accepted there",
            _ => "that worker has too many streams, or too little memory",
        }
    }
}

struct Opening {
    id: u64,
    port: u16,
    door: Weak<Door>,
    /// The file that the peer was offered.
    memory: Option<StreamMemory>,
}

/// A peer's unanswered opens, oldest first. The first `asked` have been sent.
#[derive(Default)]
struct Asking {
    queue: VecDeque<Opening>,
    asked: usize,
}

#[derive(Default)]
pub(super) struct Openings {
    ports: HashMap<u16, Arc<Door>>,
    last_port: u16,
    asking: HashMap<Peer, Asking>,
    count: usize,
    last_id: u64,
    /// Paces the opens whose files cannot be passed for now, if `is_held_back` says there are any.
    transit: Backoff,
    is_held_back: bool,
}

impl Openings {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    fn door(&self, port: u16) -> Option<&Arc<Door>> {
        self.ports.get(&port).filter(|door| !door.is_closed())
    }

    fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    pub fn fail(&mut self, protocol: &mut Protocol, peer: Peer, error: &Error) {
        for opening in self.asking.remove(&peer).into_iter().flat_map(|asking| asking.queue) {
            self.count -= 1;
            opening.fail(protocol, peer, error.clone());
        }
    }
}

impl Opening {
    fn fail(self, protocol: &mut Protocol, peer: Peer, error: Error) {
        self.door.upgrade().inspect(|door| door.close(error));
        protocol.let_go(peer);
    }
}

fn capacity_of(word: u64) -> Result<usize, Violation> {
    let is_valid = |size: &usize| size.is_power_of_two() && STREAM_BUFFERS.contains(size);
    usize::try_from(word).ok().filter(is_valid).ok_or("it named a stream buffer of no valid size")
}

fn note_unmapped(protocol: &Protocol, peer: Peer, cause: io::Error) {
    static COUNT: AtomicU64 = AtomicU64::new(1);
    if COUNT.fetch_add(1, Relaxed).is_power_of_two() {
        note!(
            Warn,
            "a stream with {} goes in frames, which is slower: {}",
            protocol.name(peer),
            explain(cause)
        );
    }
}

impl Streams {
    pub fn bind(&mut self, port: u16) -> Result<Listener, Error> {
        let openings = &mut self.openings;
        let is_free = |&port: &u16| port != 0 && openings.door(port).is_none();
        let found = match port {
            0 => (1..=u16::MAX).map(|step| openings.last_port.wrapping_sub(step)).find(is_free),
            _ => Some(port).filter(is_free),
        };
        let Some(bound) = found else {
            let text = format!(
                "cannot bind port {port}: it is in use; drop its listener, or take another"
            );
            return Err(error::new(ErrorKind::InvalidInput, text));
        };
        if port == 0 {
            openings.last_port = bound;
        }
        let door = Door::new(self.summons.birth, self.summons.shared.get().cloned());
        door.describe(None, format!("accept of a stream on port {bound}"));
        openings.ports.insert(bound, door.clone());
        Ok(Listener { door, port: bound })
    }

    /// The worker is going, and takes no more streams.
    pub fn unbind_all(&mut self) {
        let error = error::new(ErrorKind::Closed, "the listener's worker was dropped");
        self.openings.ports.drain().for_each(|(_, door)| door.close(error.clone()));
    }

    fn count(&self) -> usize {
        self.entries.len() + self.openings.count
    }

    pub fn open(&mut self, protocol: &mut Protocol, door: &Arc<Door>, peer: Peer, port: u16) {
        if self.count() >= MAX_STREAMS {
            let text = format!("a worker has at most {MAX_STREAMS} streams; close some first");
            return door.close(error::new(ErrorKind::OutOfMemory, text));
        }
        if let Err(error) = protocol.hold(peer) {
            return door.close(error);
        }
        door.describe(
            Some(peer),
            format!("open of a stream to port {port} of {}", protocol.name(peer)),
        );
        let (id, door) = (self.openings.next_id(), Arc::downgrade(door));
        let queue = &mut self.openings.asking.entry(peer).or_default().queue;
        queue.push_back(Opening { id, port, door, memory: None });
        self.openings.count += 1;
    }

    /// When an open that is held back is next to be tried, or spare memory to be dropped.
    pub fn next_timer(&self) -> Option<Instant> {
        let Openings { transit, is_held_back, count, .. } = &self.openings;
        let retry = (*is_held_back && *count > 0).then(|| transit.due());
        [retry, self.spares.expiry()].into_iter().flatten().min()
    }

    /// Says whether it sent any.
    pub(super) fn send_opens(&mut self, protocol: &mut Protocol) -> bool {
        let mut worked = false;
        let Openings { asking, transit, is_held_back, .. } = &mut self.openings;
        *is_held_back = false;
        for (&peer, Asking { queue, asked }) in asking {
            while let Some(opening) = queue.get_mut(*asked).filter(|_| *asked < FILES_IN_FLIGHT)
                && protocol.can_carry(peer)
            {
                let reused = self.spares.claim_file(peer);
                let flags = if reused.is_some() { flag::REUSED } else { 0 };
                let share =
                    || StreamMemory::share(protocol.link_mut(peer)?, self.capacity, transit);
                opening.memory = match reused.map(Ok).or_else(share) {
                    Some(Err(cause)) if cause.kind() == io::ErrorKind::WouldBlock => {
                        *is_held_back = true;
                        break;
                    }
                    shared => shared.and_then(|it| {
                        it.map_err(|cause| note_unmapped(protocol, peer, cause)).ok()
                    }),
                };
                let file = opening.memory.as_ref().and_then(StreamMemory::file);
                let (flags, file) = file.map_or((0, 0), |file| (flags | flag::MAPPED, file));
                let header = Header::new(kind::OPEN, opening.id, file).with_channel(opening.port);
                protocol.tell(peer, header.with_flags(flags), Some(self.capacity as u64));
                (*asked, worked) = (*asked + 1, true);
            }
        }
        worked
    }

    pub(super) fn on_greeting(
        &mut self,
        protocol: &mut Protocol,
        peer: Peer,
        header: Header,
        word: u64,
    ) -> Result<(), Violation> {
        protocol.make_news();
        if header.kind() == kind::OPEN {
            if let Err(refusal) = self.on_open(protocol, peer, header, capacity_of(word)?) {
                protocol.tell(peer, Header::new(kind::REFUSE, header.a, 0), Some(refusal as u64));
            }
            return Ok(());
        }
        // Opens are answered in order. One that a close has failed is no longer here.
        let Some(Asking { queue, asked: asked @ 1.. }) = self.openings.asking.get_mut(&peer) else {
            return Ok(());
        };
        let was_offered = queue[0].memory.is_some();
        if queue[0].id != header.a || header.has(flag::MAPPED) && !was_offered {
            return Err("it answered for a stream that was not asked for");
        }
        let capacity = (header.kind() == kind::ACCEPT).then(|| capacity_of(word)).transpose()?;
        let opening = queue.pop_front().expect("it was just looked at");
        (*asked, self.openings.count) = (*asked - 1, self.openings.count - 1);
        if queue.is_empty() {
            self.openings.asking.remove(&peer);
        }
        match capacity {
            Some(capacity) => self.on_accept(protocol, peer, opening, header, capacity),
            None => {
                let (name, port, why) = (protocol.name(peer), opening.port, Refusal::text(word));
                let text = format!("cannot open a stream to port {port} of {name}: {why}");
                opening.fail(protocol, peer, error::about(peer, ErrorKind::Unreachable, text));
            }
        }
        Ok(())
    }

    fn on_open(
        &mut self,
        protocol: &mut Protocol,
        peer: Peer,
        header: Header,
        theirs: usize,
    ) -> Result<(), Refusal> {
        // The file is taken whatever comes of it, so that its descriptor is closed.
        let link = protocol.link_mut(peer).filter(|_| header.has(flag::MAPPED));
        let mapped = link.map(|link| match header.has(flag::REUSED) {
            true => {
                self.spares.take_file(peer, header.b).ok_or_else(|| io::ErrorKind::NotFound.into())
            }
            false => StreamMemory::adopt(link, header.b, theirs.min(self.capacity)),
        });
        let door = self.openings.door(header.channel()).ok_or(Refusal::Unbound)?.clone();
        if door.is_full() {
            return Err(Refusal::Backlog);
        }
        if self.count() >= MAX_STREAMS {
            return Err(Refusal::Exhausted);
        }
        let mapped =
            mapped.and_then(|it| it.map_err(|cause| note_unmapped(protocol, peer, cause)).ok());
        let (id, flags) =
            (self.openings.next_id(), if mapped.is_some() { flag::MAPPED } else { 0 });
        protocol.hold(peer).map_err(|_| Refusal::Unbound)?;
        let terms = Terms {
            id,
            peer,
            peer_name: protocol.name(peer).into(),
            port: header.channel(),
            is_opener: false,
        };
        let Ok(stream) = self.start(terms, (header.a, theirs), mapped) else {
            protocol.let_go(peer);
            return Err(Refusal::Exhausted);
        };
        let accept = Header::new(kind::ACCEPT, header.a, id).with_flags(flags);
        // As on TCP, once the open has ended the stream is there to be accepted.
        door.admit(stream);
        protocol.tell(peer, accept, Some(self.capacity as u64));
        Ok(())
    }

    fn on_accept(
        &mut self,
        protocol: &mut Protocol,
        peer: Peer,
        mut opening: Opening,
        header: Header,
        theirs: usize,
    ) {
        let mapped = opening.memory.take().filter(|_| header.has(flag::MAPPED));
        let terms = Terms {
            id: opening.id,
            peer,
            peer_name: protocol.name(peer).into(),
            port: opening.port,
            is_opener: true,
        };
        match self.start(terms, (header.b, theirs), mapped) {
            Ok(stream) => _ = opening.door.upgrade().map(|door| door.admit(stream)),
            Err(cause) => {
                for kind in [kind::STOP, kind::END] {
                    protocol.tell(peer, farewell(kind, header.b, Ending::Reset), None);
                }
                let cause = explain(cause);
                let text = format!(
                    "cannot make a stream's buffers ({cause}); lower SELVEDGE_STREAM_BUFFER"
                );
                opening.fail(protocol, peer, error::new(ErrorKind::OutOfMemory, text));
            }
        }
    }

    /// `remote` is the peer's name for the stream, and `theirs` its buffer's size.
    fn start(
        &mut self,
        terms: Terms,
        (remote, theirs): (u64, usize),
        mapped: Option<StreamMemory>,
    ) -> io::Result<Stream> {
        let is_mapped = mapped.is_some();
        let memory = mapped.map(|it| it.narrowed(theirs)).or_else(|| self.spares.take_private());
        let memory = memory.map_or_else(|| StreamMemory::private(self.capacity), Ok)?;
        let sums = [self.peer_sums.entry(terms.peer).or_default().clone(), self.sum.clone()];
        let key = (terms.peer, terms.id);
        let ends = Arc::new(Ends::new(terms, memory, self.summons.clone(), sums));
        let pump = (!is_mapped).then(|| Pump::new(&ends, remote, theirs));
        self.entries.insert(key, Entry { ends: ends.clone(), remote, pump, is_in_line: false });
        Ok(Stream::new(ends))
    }
}
