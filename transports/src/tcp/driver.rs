//! Decides who reads each TCP socket, and tells links when they have work.
//!
//! Most sockets are left to the kernel: to a multishot receive, or to epoll. One that is in a
//! long transfer, or that is the only one talking, is read by its link instead. That puts bulk
//! data straight into the program's buffer, and is the quickest way to hear an answer.
//!
//! The ring cannot wake a sleeper promptly, so a parked link's socket is in the epoll set as well.

use std::collections::HashSet;
use std::time::Instant;

use rustix::event::epoll::EventFlags;
use rustix::io::Errno;
use selvedge_core::lanes::{self, Connection, READ_LEN};
use selvedge_core::link::{Incoming, Link};
use selvedge_core::memory::Memory;
use selvedge_core::{Peer, Protocol};

use super::connection::{Handed, PATIENCE, Reader, Socket};
use super::moves::{IS_SHARED, KEEPS_MOVING, Moves};
use super::uring::{BUFFER_LEN, Completed, Job};
use super::{Alerts, TcpLink, Uring};
use crate::driver::{self, Links, Polled, Trimmed, Undelivered};
use crate::os_error::explain;
use crate::path::TURNED_OFF;
use crate::poller::{Poller, Token};
use crate::rails::Breakage;
use crate::roster::Roster;
use crate::stack::with_large_stack;
use crate::{Config, PassedOver, Path, Transport};

/// A link that is heard from this many times in a row, with no sleep between, is polled.
const STREAK: u32 = 4;
/// Each polled socket costs every progress call a system call.
const MAX_POLLED: usize = 2;
const EDGES: EventFlags =
    EventFlags::IN.union(EventFlags::OUT).union(EventFlags::RDHUP).union(EventFlags::ET);

type Lane = lanes::Lane<Socket>;

/// A link of any kind, as this driver sees it.
pub(crate) trait HasLanes: Link {
    /// Its TCP lanes, if it has any.
    fn lanes(&mut self) -> Option<&mut TcpLink>;
}

pub(crate) struct Driver {
    pub alerts: Alerts,
    poller: Poller,
    /// Made for the first link. The error is why epoll is used.
    uring: Option<Result<Uring, String>>,
    /// Counted only if the settings allow epoll.
    moves: Option<Moves>,
    links: usize,
    /// Those whose frames a queue pair carries. Their news can wait for a tick.
    standing_by: usize,
    lanes: usize,
    /// The keys of the lanes that their links are reading.
    polled: Vec<u64>,
    last_heard: u64,
    streak: u32,
    /// The keys of parked links that wait for their peers' windows, and when to look at them again.
    stalled: HashSet<u64>,
    recheck_at: Option<Instant>,
}

fn find<'a, M: Memory>(
    protocol: &'a mut Protocol<impl HasLanes, M>,
    roster: &Roster,
    key: u64,
) -> Option<(Peer, &'a mut TcpLink)> {
    let peer = roster.peer_of(key)?;
    Some((peer, protocol.link_mut(peer)?.lanes()?))
}

impl Driver {
    pub fn new(poller: Poller, config: &Config) -> Self {
        let uring = (!config.allows(Transport::Uring)).then(|| Err(TURNED_OFF.into()));
        let moves = config.allows(Transport::Epoll).then(Moves::default);
        Self {
            poller,
            uring,
            moves,
            alerts: Alerts::default(),
            links: 0,
            standing_by: 0,
            lanes: 0,
            polled: Vec::new(),
            last_heard: 0,
            streak: 0,
            stalled: HashSet::new(),
            recheck_at: None,
        }
    }

    /// Why this worker has no TCP, if it has none.
    pub fn why_none(&mut self, config: &Config) -> Option<String> {
        match config.allows(Transport::Epoll) {
            true => None,
            false if config.allows_tcp() => self.why_no_uring(),
            false => Some(TURNED_OFF.into()),
        }
    }

    /// Why io_uring is not used, if it is not.
    fn why_no_uring(&mut self) -> Option<String> {
        let poller = &self.poller;
        self.uring.get_or_insert_with(|| open_ring(poller)).as_ref().err().cloned()
    }

    pub fn enlist(&mut self, link: &mut TcpLink, first: Handed, key: u64) {
        self.links += 1;
        self.add_lane(link, first, key);
    }

    pub fn set_standing_by(&mut self, link: &mut TcpLink, is_standing_by: bool) {
        self.standing_by += usize::from(is_standing_by);
        self.standing_by -=
            usize::from(std::mem::replace(&mut link.is_standing_by, is_standing_by));
    }

    pub fn add_lane(&mut self, link: &mut TcpLink, handed: Handed, link_key: u64) {
        self.lanes += 1;
        let key = link.add_lane(handed, link_key, self.alerts.clone());
        link.lane(key).into_iter().for_each(|lane| self.adopt(&mut lane.connection));
    }

    fn adopt(&mut self, socket: &mut Socket) {
        socket.awaits = [false; 2];
        if self.why_no_uring().is_some() {
            self.watch(socket);
        }
        // The ring may be another thread's just now. The next poll sorts that out first.
        self.start_polling(socket, 0);
    }

    /// Puts a socket in the epoll set.
    fn watch(&mut self, socket: &mut Socket) {
        if !socket.fd.is_watched()
            && !socket.has_ended()
            && let Err(cause) = socket.fd.watch(&self.poller, Token::Data(socket.key), EDGES)
            // The ring's bell would still wake the worker.
            && self.ring().is_none()
        {
            let why = explain(cause);
            socket
                .end(Breakage::Other(format!("its socket cannot be watched on this side: {why}")));
        }
    }

    /// See `Network::suit_any_thread`.
    #[inline]
    pub fn suit_any_thread<M: Memory>(&mut self, links: &mut Links<impl HasLanes, M>) -> bool {
        if !matches!(self.uring, Some(Err(_))) && self.moves.is_some() {
            self.replace_ring(links.protocol, links.roster, Err(IS_SHARED.into()));
        }
        matches!(self.uring, Some(Err(_)))
    }

    /// Closes the lanes that have ended, and says whether the link has to be polled.
    pub fn shed_lanes(&mut self, link: &mut TcpLink) -> bool {
        let has_broken = link.lanes.all().iter().any(|lane| lane.connection.is_broken());
        while let Some(socket) = link.remove_ended() {
            self.release(&socket);
        }
        has_broken || link.lanes.cause().is_some()
    }

    fn release(&mut self, socket: &Socket) {
        self.ring().into_iter().for_each(Uring::submit_or_retire);
        self.polled.retain(|&other| other != socket.key);
        self.lanes -= 1;
    }

    /// Whether a link that has just been heard from should read its own socket for a while.
    fn deserves_polling(&mut self, key: u64) -> bool {
        self.streak = if self.last_heard == key { self.streak.saturating_add(1) } else { 1 };
        self.last_heard = key;
        self.streak >= STREAK && self.polled.len() < MAX_POLLED
    }

    fn start_polling(&mut self, socket: &mut Socket, patience: u32) {
        if socket.has_ended() {
            return;
        }
        socket.reader = Reader::Polling(patience);
        if patience > 0 && self.ring().is_some() {
            // Being in the set would slow the arrival of every message.
            socket.fd.unwatch();
        }
        if !self.polled.contains(&socket.key) {
            self.polled.push(socket.key);
        }
    }

    fn on_epoll(&mut self, lane: &mut Lane, flags: EventFlags) {
        let ending = flags.intersects(EventFlags::RDHUP | EventFlags::HUP | EventFlags::ERR);
        let (is_in_bulk, socket) = (lane.is_in_bulk(), &mut lane.connection);
        if self.ring().is_some()
            || socket.has_ended()
            || !(ending || flags.contains(EventFlags::IN))
        {
            return;
        }
        let is_steady = self.deserves_polling(socket.key);
        if is_steady {
            // Each message would wake whoever sleeps on the set. Only a streak takes a socket out,
            // since putting it back gives a new edge for whatever is still unread.
            socket.fd.unwatch();
        }
        // An edge comes once, so the end of the stream has to be read for now.
        if ending || is_in_bulk || is_steady {
            self.start_polling(socket, PATIENCE);
        } else if socket.reader == Reader::Idle {
            socket.reader = Reader::Polling(0);
        }
    }

    /// Leaves a link that is no longer polled to the kernel.
    fn leave_to_kernel(&mut self, link: &mut TcpLink, key: u64) {
        self.streak = 0;
        if let Some(when) = link.await_window().map(|wait| Instant::now() + wait) {
            self.stalled.insert(key);
            self.recheck_at = Some(self.recheck_at.map_or(when, |other| other.min(when)));
        }
        let blocker = link.lanes.blocker();
        // Reading stops while a frame waits to be taken, and epoll will not tell again of what is left.
        let is_unread = self.ring().is_none() && matches!(link.lanes.peek(), Incoming::Frame(..));
        for (at, lane) in link.lanes.all_mut().iter_mut().enumerate() {
            let socket = &mut lane.connection;
            self.polled.retain(|&other| other != socket.key);
            if matches!(socket.reader, Reader::Polling(_)) {
                socket.reader = if is_unread { Reader::Polling(0) } else { Reader::Idle };
            }
            self.watch(socket);
            if blocker == Some(at) && !socket.is_broken() {
                self.await_ready(socket, Job::Writable);
            }
            self.listen(lane);
        }
    }

    fn listen(&mut self, lane: &mut Lane) {
        let (is_in_bulk, socket) = (lane.is_in_bulk(), &mut lane.connection);
        if socket.reader != Reader::Idle || socket.has_ended() {
            return;
        }
        if self.ring().is_none() {
            self.watch(socket);
        } else if is_in_bulk {
            self.await_ready(socket, Job::Readable);
        } else if self.request(socket, Job::Receive) && !socket.has_ended() {
            socket.reader = Reader::Ring;
        }
    }

    fn await_ready(&mut self, socket: &mut Socket, job: Job) {
        socket.awaits[job as usize] = socket.awaits[job as usize] || self.request(socket, job);
    }

    fn request(&mut self, socket: &mut Socket, job: Job) -> bool {
        let Some(Ok(uring)) = &mut self.uring else { return false };
        // A ring that the worker has left behind is replaced at the next poll, requests and all.
        if uring.is_on_its_thread()
            && let Err(cause) = uring.request(&socket.fd, socket.key, job)
        {
            socket.end(Breakage::Other(format!("io_uring stopped working on this side ({cause})")));
        }
        true
    }

    /// Hands what the ring has received to the links, and says whether there was any.
    #[inline(never)]
    fn poll_ring<M: Memory>(
        &mut self,
        protocol: &mut Protocol<impl HasLanes, M>,
        roster: &Roster,
    ) -> bool {
        if matches!(&self.uring, Some(Ok(uring)) if !uring.is_on_its_thread()) {
            let next = self.ring_for_new_thread();
            self.replace_ring(protocol, roster, next);
        }
        let mut at = 0;
        while let Some(&key) = self.polled.get(at) {
            match find(protocol, roster, key).and_then(|(_, link)| link.lane(key)) {
                Some(lane) if lane.connection.reader == Reader::Idle => {
                    self.polled.swap_remove(at);
                    self.listen(lane);
                }
                _ => at += 1,
            }
        }
        self.run_ring(protocol, roster) | self.alerts.is_raised()
    }

    /// Submits and reaps, also for links that are gone.
    fn run_ring<M: Memory>(
        &mut self,
        protocol: &mut Protocol<impl HasLanes, M>,
        roster: &Roster,
    ) -> bool {
        let Some(uring) = self.ring() else { return false };
        if !uring.has_work() {
            return false;
        }
        let entered = if uring.needs_enter() { uring.enter() } else { Ok(()) };
        if let Err(cause) = entered {
            let next = match cause.raw_os_error() {
                Some(libc::EEXIST) => self.ring_for_new_thread(),
                _ => Err(format!("io_uring stopped working ({cause})")),
            };
            self.replace_ring(protocol, roster, next);
            return true;
        }
        uring.clear_stale_flag();
        self.reap(protocol, roster)
    }

    fn reap<M: Memory>(
        &mut self,
        protocol: &mut Protocol<impl HasLanes, M>,
        roster: &Roster,
    ) -> bool {
        let mut any = false;
        while let Some(Ok(uring)) = &mut self.uring
            && let Some(completed) = uring.next()
        {
            let mut found = find(protocol, roster, completed.key);
            let mut long = false;
            if let Some(buffer) = completed.buffer {
                let bytes = uring.received(buffer, completed.result.max(0) as usize);
                found.iter_mut().for_each(|(_, link)| link.take_in(completed.key, bytes));
                long = bytes.len() == BUFFER_LEN;
                uring.offer(buffer);
            }
            if let Some((peer, link)) = found
                && let Some(lane) = link.lane(completed.key)
            {
                long |= completed.buffer.is_some()
                    && (lane.is_in_bulk() || lane.inlet().1.len() > READ_LEN);
                self.on_completed(&mut lane.connection, &completed, long);
                protocol.activate(peer);
                any = true;
            }
        }
        any
    }

    fn on_completed(&mut self, socket: &mut Socket, completed: &Completed, long: bool) {
        let &Completed { key, job, result, more, .. } = completed;
        match job {
            Job::Cancel => {}
            Job::Writable => socket.awaits[job as usize] = false,
            Job::Readable => {
                socket.awaits[job as usize] = false;
                if socket.reader == Reader::Idle {
                    self.start_polling(socket, PATIENCE);
                }
            }
            Job::Receive if more => {
                if socket.reader == Reader::Ring && (long || self.deserves_polling(key)) {
                    socket.reader = Reader::RingStopping;
                    self.request(socket, Job::Cancel);
                }
            }
            Job::Receive => match -result {
                0 => socket.end(Breakage::Closed),
                // Whatever stopped the receive, the link reads for itself until the socket is dry.
                ..0 | libc::ENOBUFS | libc::ECANCELED | libc::EINTR => {
                    let wanted = long || socket.reader == Reader::RingStopping;
                    self.start_polling(socket, if wanted { PATIENCE } else { 0 });
                }
                cause => socket.end(Breakage::Failed(Errno::from_raw_os_error(cause))),
            },
        }
    }

    #[cold]
    fn ring_for_new_thread(&mut self) -> Result<Uring, String> {
        if self.moves.as_mut().is_some_and(|moves| moves.count(Instant::now())) {
            crate::note!(Info, "TCP uses epoll: {KEEPS_MOVING}");
            return Err(KEEPS_MOVING.into());
        }
        open_ring(&self.poller)
    }

    /// Moves every link to another ring, or to epoll. The old ring's finished receives are kept,
    /// and its others never take a byte.
    #[cold]
    fn replace_ring<M: Memory>(
        &mut self,
        protocol: &mut Protocol<impl HasLanes, M>,
        roster: &Roster,
        next: Result<Uring, String>,
    ) {
        for key in roster.keys() {
            // This keeps `reap` from asking anything more of the old ring.
            let lanes =
                find(protocol, roster, key).into_iter().flat_map(|(_, it)| it.lanes.all_mut());
            let reading = lanes.filter(|lane| !lane.connection.has_ended());
            reading.for_each(|lane| lane.connection.reader = Reader::RingStopping);
        }
        self.reap(protocol, roster);
        if let Some(Ok(old)) = self.uring.replace(next) {
            self.poller.remove(old.bell());
        }
        self.polled.clear();
        for key in roster.keys() {
            if let Some((peer, link)) = find(protocol, roster, key) {
                link.lanes.all_mut().iter_mut().for_each(|lane| self.adopt(&mut lane.connection));
                protocol.activate(peer);
            }
        }
    }

    fn ring(&mut self) -> Option<&mut Uring> {
        self.uring.as_mut()?.as_mut().ok()
    }
}

impl<L: HasLanes> Polled<L> for Driver {
    #[inline(always)]
    fn poll<M: Memory>(&mut self, links: &mut Links<L, M>) -> bool {
        self.links > 0 && self.poll_ring(links.protocol, links.roster)
    }

    fn on_event<M: Memory>(&mut self, token: Token, links: &mut Links<L, M>) {
        if token == Token::Uring {
            self.poll_ring(links.protocol, links.roster);
        }
    }

    /// Submits the requests that parking made.
    fn arm<M: Memory>(&mut self, links: &mut Links<L, M>) -> bool {
        self.run_ring(links.protocol, links.roster);
        !self.alerts.is_raised()
    }

    /// Has the links that wait for their peers' windows polled again.
    fn run_timers<M: Memory>(&mut self, now: Instant, links: &mut Links<L, M>) {
        if self.recheck_at.take_if(|when| *when <= now).is_some() {
            let peers = self.stalled.drain().filter_map(|key| links.roster.peer_of(key));
            peers.for_each(|peer| links.protocol.activate(peer));
        }
    }
}

impl driver::Driver for Driver {
    type Link = TcpLink;

    #[inline(always)]
    fn relies_on_poller(&self) -> bool {
        self.links > self.standing_by
            && matches!(self.uring, Some(Err(_)))
            && self.lanes > self.polled.len()
    }

    fn on_link_event(&mut self, link: &mut TcpLink, token: Token, flags: EventFlags) {
        if let Token::Data(key) = token {
            link.lane(key).into_iter().for_each(|lane| self.on_epoll(lane, flags));
        }
    }

    fn describe(&self, link: &TcpLink, path: &mut Path) {
        let (count, recent) = link.upkeep.failovers();
        (path.lanes, path.failovers, path.recent_failovers) =
            (link.describe_lanes(), count, recent.into());
        // The ring may have been given up since the link was made.
        if let (Transport::Uring, Some(Err(why))) = (path.transport, &self.uring) {
            path.passed_over.push(PassedOver { transport: path.transport, reason: why.clone() });
            path.transport = Transport::Epoll;
        }
    }

    fn park(&mut self, link: &mut TcpLink, key: u64, _: bool) -> bool {
        self.leave_to_kernel(link, key);
        true
    }

    fn trim_link(&mut self, link: &mut TcpLink) -> Trimmed {
        Trimmed::all_if(link.trim())
    }

    fn trim(&mut self) {
        self.ring().into_iter().for_each(Uring::trim);
    }

    fn fall_asleep(&mut self) -> bool {
        self.ring().is_none_or(Uring::fall_asleep)
    }

    fn get_up(&mut self) {
        self.ring().into_iter().for_each(Uring::get_up);
    }

    fn next_timer(&self) -> Option<Instant> {
        self.recheck_at
    }

    fn is_delivered(&mut self, link: &mut TcpLink) -> bool {
        link.is_delivered()
    }

    fn drain(&mut self, link: &mut TcpLink) -> Undelivered {
        Undelivered::Bytes(link.drain())
    }

    fn could_lose(&mut self, link: &mut TcpLink) -> bool {
        link.could_lose()
    }

    fn dismiss(&mut self, link: &mut TcpLink, _: u64) {
        link.lanes.all().iter().for_each(|lane| self.release(&lane.connection));
        self.set_standing_by(link, false);
        self.links -= 1;
    }
}

fn open_ring(poller: &Poller) -> Result<Uring, String> {
    let uring = with_large_stack(Uring::new)
        .inspect_err(|why| crate::note!(Info, "TCP uses epoll: {why}"))?;
    poller
        .add_edges(uring.bell(), Token::Uring)
        .map_err(|cause| format!("cannot watch the ring ({cause})"))?;
    Ok(uring)
}
