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
use crate::any_link::{AnyLink, Kind};
use crate::path::TURNED_OFF;
use crate::poller::{Poller, Token};
use crate::roster::Roster;
use crate::stack::with_large_stack;
use crate::{Config, Transport};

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

    /// Why io_uring is not used, if it is not.
    pub fn uring_excuse(&mut self) -> Option<String> {
        let poller = &self.poller;
        self.uring.get_or_insert_with(|| open_ring(poller)).as_ref().err().cloned()
    }

    /// Like `uring_excuse`, but it makes no ring to find out.
    pub fn known_uring_excuse(&self) -> Option<&String> {
        self.uring.as_ref()?.as_ref().err()
    }

    #[inline]
    pub fn has_links(&self) -> bool {
        self.links > 0
    }

    /// Whether some socket's news comes only through epoll.
    #[inline]
    pub fn relies_on_epoll(&self) -> bool {
        self.links > self.polled.len() && matches!(self.uring, Some(Err(_)))
    }

    pub fn enlist(&mut self, link: &mut TcpLink, key: u64) -> io::Result<()> {
        self.links += 1;
        link.control.watch(&self.poller, Token::Control(key), EventFlags::IN)?;
        self.adopt(link, key)
    }

    fn adopt(&mut self, link: &mut TcpLink, key: u64) -> io::Result<()> {
        if self.uring_excuse().is_some() {
            link.data.watch(&self.poller, Token::Data(key), EDGES)?;
        }
        // The ring may be another thread's just now. The next poll sorts that out first.
        link.reader = Reader::Polling(0);
        self.polled.push(key);
        Ok(())
    }

    pub fn dismiss(&mut self, link: &TcpLink, key: u64) {
        self.ring().into_iter().for_each(Uring::submit_or_retire);
        link.shut_down();
        self.polled.retain(|&other| other != key);
        self.links -= 1;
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

    pub fn on_epoll(&mut self, link: &mut TcpLink, key: u64, flags: EventFlags) {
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
    pub fn park(&mut self, link: &mut TcpLink, key: u64) {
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

    pub fn next_timer(&self) -> Option<Instant> {
        self.recheck_at
    }

    /// Has the links that wait for their peers' windows polled again, if it is time.
    pub fn run_timer<M: Memory>(
        &mut self,
        protocol: &mut Protocol<AnyLink, M>,
        roster: &Roster,
        now: Instant,
    ) {
        if self.recheck_at.take_if(|when| *when <= now).is_some() {
            let peers = self.stalled.drain().filter_map(|key| roster.peer_of(key));
            peers.for_each(|peer| protocol.activate(peer));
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
    pub fn poll<M: Memory>(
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
    pub fn run_ring<M: Memory>(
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

    /// Makes the poller hear of the ring's next work. False if it has some already.
    pub fn fall_asleep(&mut self) -> bool {
        self.ring().is_none_or(Uring::fall_asleep)
    }

    pub fn get_up(&mut self) {
        self.ring().into_iter().for_each(Uring::get_up);
    }

    fn ring(&mut self) -> Option<&mut Uring> {
        self.uring.as_mut()?.as_mut().ok()
    }

    pub fn trim(&mut self) {
        self.ring().into_iter().for_each(Uring::trim);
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
