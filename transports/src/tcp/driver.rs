//! Decides who reads each TCP socket, and tells links when they have work.
//!
//! Most sockets are left to the kernel: to a multishot receive, or to epoll. One that is in a
//! long transfer, or that is the only one talking, is read by its link instead. That puts bulk
//! data straight into the program's buffer, and is the quickest way to hear an answer.
//!
//! The ring cannot wake a sleeper promptly, so a parked link's socket is in the epoll set as well.

use std::collections::HashSet;
use std::io;
use std::time::Instant;

use rustix::event::epoll::EventFlags;
use rustix::io::Errno;
use selvedge_core::memory::Memory;
use selvedge_core::{Peer, Protocol};

use super::link::{PATIENCE, Reader};
use super::moves::{KEEPS_MOVING, Moves};
use super::uring::{BUFFER_LEN, Completed, Job};
use super::{TcpLink, Uring};
use crate::path::TURNED_OFF;
use crate::poller::{Poller, Token};
use crate::roster::Roster;
use crate::stack::with_large_stack;
use crate::transport::{self, AnyLink, Kind, Links, Trimmed, Undelivered};
use crate::{Config, PassedOver, Path, Transport};

/// A link that is heard from this many times in a row, with no sleep between, is polled.
const STREAK: u32 = 4;
/// Each polled socket costs every progress call a system call.
const MAX_POLLED: usize = 2;
const EDGES: EventFlags =
    EventFlags::IN.union(EventFlags::OUT).union(EventFlags::RDHUP).union(EventFlags::ET);

pub(crate) struct Driver {
    poller: Poller,
    /// Made for the first link. The error is why epoll is used.
    uring: Option<Result<Uring, String>>,
    /// Counted only if the settings allow epoll.
    moves: Option<Moves>,
    links: usize,
    /// The keys of the links that are reading their own sockets.
    polled: Vec<u64>,
    last_heard: u64,
    streak: u32,
    /// The keys of parked links that wait for their peers' windows, and when to look at them again.
    stalled: HashSet<u64>,
    recheck_at: Option<Instant>,
}

fn find<'a, M: Memory>(
    protocol: &'a mut Protocol<AnyLink, M>,
    roster: &Roster,
    key: u64,
) -> Option<(Peer, &'a mut TcpLink)> {
    let peer = roster.peer_of(key)?;
    match &mut protocol.link_mut(peer)?.0 {
        Kind::Tcp(link) => Some((peer, link)),
        _ => None,
    }
}

impl Driver {
    pub fn new(poller: Poller, config: &Config) -> Self {
        let uring = (!config.allows(Transport::Uring)).then(|| Err(TURNED_OFF.into()));
        let moves = config.allows(Transport::Epoll).then(Moves::default);
        Self {
            poller,
            uring,
            moves,
            links: 0,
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

    pub fn enlist(&mut self, link: &mut TcpLink, key: u64) -> io::Result<()> {
        self.links += 1;
        // The path has to say whether there is a ring, even if the link cannot be watched.
        self.why_no_uring();
        link.control.watch(&self.poller, Token::Control(key), EventFlags::IN)?;
        self.adopt(link, key)
    }

    fn adopt(&mut self, link: &mut TcpLink, key: u64) -> io::Result<()> {
        if self.why_no_uring().is_some() {
            link.data.watch(&self.poller, Token::Data(key), EDGES)?;
        }
        // The ring may be another thread's just now. The next poll sorts that out first.
        link.reader = Reader::Polling(0);
        self.polled.push(key);
        Ok(())
    }

    /// Whether a link that has just been heard from should read its own socket for a while.
    fn deserves_polling(&mut self, key: u64) -> bool {
        self.streak = if self.last_heard == key { self.streak.saturating_add(1) } else { 1 };
        self.last_heard = key;
        self.streak >= STREAK && self.polled.len() < MAX_POLLED
    }

    fn start_polling(&mut self, link: &mut TcpLink, key: u64, patience: u32) {
        link.reader = Reader::Polling(patience);
        if patience > 0 && self.ring().is_some() {
            // Being in the set would slow the arrival of every message.
            link.data.unwatch();
        }
        if !self.polled.contains(&key) {
            self.polled.push(key);
        }
    }

    fn on_epoll(&mut self, link: &mut TcpLink, key: u64, flags: EventFlags) {
        let ending = flags.intersects(EventFlags::RDHUP | EventFlags::HUP | EventFlags::ERR);
        if self.ring().is_some() || link.has_ended() || !(ending || flags.contains(EventFlags::IN))
        {
            return;
        }
        // An edge comes once, so the end of the stream has to be read for now.
        if ending || link.is_in_bulk() || self.deserves_polling(key) {
            self.start_polling(link, key, PATIENCE);
        } else if link.reader == Reader::Idle {
            link.reader = Reader::Polling(0);
        }
    }

    /// Leaves a link that is no longer polled to the kernel.
    fn leave_to_kernel(&mut self, link: &mut TcpLink, key: u64) {
        self.streak = 0;
        self.polled.retain(|&other| other != key);
        if matches!(link.reader, Reader::Polling(_)) {
            link.reader = Reader::Idle;
        }
        self.listen(link, key);
        if !link.data.is_watched() {
            // Without it the ring's bell still wakes the worker.
            _ = link.data.watch(&self.poller, Token::Data(key), EDGES);
        }
        if let Some(when) = link.await_window().map(|wait| Instant::now() + wait) {
            self.stalled.insert(key);
            self.recheck_at = Some(self.recheck_at.map_or(when, |other| other.min(when)));
        }
        if link.blocked && !link.has_ended() {
            self.await_ready(link, key, Job::Writable);
        }
    }

    fn listen(&mut self, link: &mut TcpLink, key: u64) {
        if link.reader != Reader::Idle || link.has_ended() {
            return;
        }
        if link.is_in_bulk() {
            self.await_ready(link, key, Job::Readable);
        } else if self.request(link, key, Job::Receive) {
            link.reader = Reader::Ring;
        }
    }

    fn await_ready(&mut self, link: &mut TcpLink, key: u64, job: Job) {
        link.awaits[job as usize] = link.awaits[job as usize] || self.request(link, key, job);
    }

    fn request(&mut self, link: &mut TcpLink, key: u64, job: Job) -> bool {
        let Some(Ok(uring)) = &mut self.uring else { return false };
        // A ring that the worker has left behind is replaced at the next poll, requests and all.
        if uring.is_on_its_thread()
            && let Err(cause) = uring.request(&link.data, key, job)
        {
            link.fail(format!("io_uring stopped working on this side ({cause})"));
            link.end(None);
        }
        true
    }

    /// Hands what the ring has received to the links, and says whether there was any.
    #[inline(never)]
    fn poll_ring<M: Memory>(
        &mut self,
        protocol: &mut Protocol<AnyLink, M>,
        roster: &Roster,
    ) -> bool {
        if matches!(&self.uring, Some(Ok(uring)) if !uring.is_on_its_thread()) {
            let next = self.ring_for_new_thread();
            self.replace_ring(protocol, roster, next);
        }
        let mut at = 0;
        while let Some(&key) = self.polled.get(at) {
            match find(protocol, roster, key) {
                Some((_, link)) if link.reader == Reader::Idle => {
                    self.polled.swap_remove(at);
                    self.listen(link, key);
                }
                _ => at += 1,
            }
        }
        self.run_ring(protocol, roster)
    }

    /// Submits and reaps, also for links that are gone.
    fn run_ring<M: Memory>(
        &mut self,
        protocol: &mut Protocol<AnyLink, M>,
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

    fn reap<M: Memory>(&mut self, protocol: &mut Protocol<AnyLink, M>, roster: &Roster) -> bool {
        let mut any = false;
        while let Some(Ok(uring)) = &mut self.uring
            && let Some(completed) = uring.next()
        {
            let mut found = find(protocol, roster, completed.key);
            let mut long = false;
            if let Some(buffer) = completed.buffer {
                let bytes = uring.received(buffer, completed.result.max(0) as usize);
                long = found.as_mut().is_some_and(|(_, link)| link.take_in(bytes));
                long |= bytes.len() == BUFFER_LEN;
                uring.offer(buffer);
            }
            if let Some((peer, link)) = found {
                self.on_completed(link, &completed, long);
                protocol.activate(peer);
                any = true;
            }
        }
        any
    }

    fn on_completed(&mut self, link: &mut TcpLink, completed: &Completed, long: bool) {
        let &Completed { key, job, result, more, .. } = completed;
        match job {
            Job::Cancel => {}
            Job::Writable => link.awaits[job as usize] = false,
            Job::Readable => {
                link.awaits[job as usize] = false;
                if link.reader == Reader::Idle && !link.has_ended() {
                    self.start_polling(link, key, PATIENCE);
                }
            }
            Job::Receive if more => {
                if link.reader == Reader::Ring && (long || self.deserves_polling(key)) {
                    link.reader = Reader::RingStopping;
                    self.request(link, key, Job::Cancel);
                }
            }
            Job::Receive => match -result {
                0 => link.end(None),
                // Whatever stopped the receive, the link reads for itself until the socket is dry.
                ..0 | libc::ENOBUFS | libc::ECANCELED | libc::EINTR => {
                    let wanted = long || link.reader == Reader::RingStopping;
                    self.start_polling(link, key, if wanted { PATIENCE } else { 0 });
                }
                cause => link.end(Some(Errno::from_raw_os_error(cause))),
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
        protocol: &mut Protocol<AnyLink, M>,
        roster: &Roster,
        next: Result<Uring, String>,
    ) {
        for key in roster.keys() {
            // This keeps `reap` from asking anything more of the old ring.
            find(protocol, roster, key)
                .into_iter()
                .for_each(|(_, link)| link.reader = Reader::RingStopping);
        }
        self.reap(protocol, roster);
        if let Some(Ok(old)) = self.uring.replace(next) {
            self.poller.remove(old.bell());
        }
        self.polled.clear();
        for key in roster.keys() {
            if let Some((peer, link)) = find(protocol, roster, key) {
                link.awaits = [false; 2];
                if let Err(cause) = self.adopt(link, key) {
                    link.fail(format!("its socket cannot be watched on this side ({cause})"));
                    link.end(None);
                }
                protocol.activate(peer);
            }
        }
    }

    fn ring(&mut self) -> Option<&mut Uring> {
        self.uring.as_mut()?.as_mut().ok()
    }
}

impl transport::Driver for Driver {
    type Link = TcpLink;

    #[inline(always)]
    fn poll<M: Memory>(&mut self, links: &mut Links<M>) -> bool {
        self.links > 0 && self.poll_ring(links.protocol, links.roster)
    }

    #[inline(always)]
    fn relies_on_poller(&self) -> bool {
        matches!(self.uring, Some(Err(_))) && self.links > self.polled.len()
    }

    fn on_event<M: Memory>(&mut self, token: Token, links: &mut Links<M>) {
        if token == Token::Uring {
            self.poll_ring(links.protocol, links.roster);
        }
    }

    fn on_link_event(&mut self, link: &mut TcpLink, token: Token, flags: EventFlags) {
        match token {
            Token::Data(key) => self.on_epoll(link, key, flags),
            _ => link.read_control(),
        }
    }

    /// The ring may have been given up since the link was made.
    fn describe(&self, _: &TcpLink, path: &mut Path) {
        if let (Transport::Uring, Some(Err(why))) = (path.transport, &self.uring) {
            path.passed_over.push(PassedOver { transport: path.transport, reason: why.clone() });
            path.transport = Transport::Epoll;
        }
    }

    fn park(&mut self, link: &mut TcpLink, key: u64, _: bool) -> bool {
        self.leave_to_kernel(link, key);
        !link.has_ended()
    }

    fn trim_link(&mut self, link: &mut TcpLink) -> Trimmed {
        Trimmed::all_if(link.trim())
    }

    fn trim(&mut self) {
        self.ring().into_iter().for_each(Uring::trim);
    }

    /// Submits the requests that parking made.
    fn arm<M: Memory>(&mut self, links: &mut Links<M>) -> bool {
        self.run_ring(links.protocol, links.roster);
        true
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

    /// Has the links that wait for their peers' windows polled again.
    fn run_timers<M: Memory>(&mut self, now: Instant, links: &mut Links<M>) {
        if self.recheck_at.take_if(|when| *when <= now).is_some() {
            let peers = self.stalled.drain().filter_map(|key| links.roster.peer_of(key));
            peers.for_each(|peer| links.protocol.activate(peer));
        }
    }

    fn is_delivered(&mut self, link: &mut TcpLink) -> bool {
        link.is_delivered()
    }

    fn drain(&mut self, link: &mut TcpLink) -> Undelivered {
        Undelivered::Bytes(link.drain())
    }

    fn could_lose(&self, link: &TcpLink) -> bool {
        link.could_lose()
    }

    fn dismiss(&mut self, link: &mut TcpLink, key: u64) {
        self.ring().into_iter().for_each(Uring::submit_or_retire);
        link.shut_down();
        self.polled.retain(|&other| other != key);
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
