//! A worker's protocol together with everything that feeds it: sockets, doorbell, ring and clock.
//!
//! Besides its active links, a progress call tests about ten words, each owned by one part. A
//! single word for all of them would save some 20 instructions, but every part would have to write
//! to it.
//!
//! The epoll set is asked once in each kernel tick, and more often during a handshake or while
//! epoll carries a TCP link. That gap grows with the silence.

mod clock;
mod inspectors;
mod lanes;
mod leaving;
mod links;
mod pairs;
mod rest;
mod sharing;

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::epoll::EventFlags;
use selvedge_core::memory::Memory;
use selvedge_core::{Error, Peer, Protocol, cold};

use clock::{Alarm, Ticker};
use inspectors::Inspectors;
use lanes::Rota;
pub use sharing::Descriptor;

use crate::driver::{Driver, Links, Polled};
use crate::handshake::{Connector, Goal};
use crate::identity::random;
use crate::os_error::system_error;
use crate::poller::{EVENTS_PER_WAIT, Poller, Token};
use crate::roster::Roster;
use crate::transport::{AnyLink, Drivers};
use crate::{Address, Host, Waker};

/// A deadline is checked against the precise clock once it is this near. It is more than a tick.
const NEAR: Duration = Duration::from_millis(25);
/// While only epoll can bring news, it is asked at most this far apart.
const LONGEST_POLL_GAP: Duration = Duration::from_micros(200);
/// A handshake that has been silent for this long can wait for the next tick.
const HANDSHAKE_HOPE: Duration = Duration::from_millis(100);

pub struct Network<M: Memory> {
    pub protocol: Protocol<AnyLink, M>,
    ticker: Ticker,
    /// Deadlines after this cannot be due before the next tick.
    horizon: Instant,
    /// The descriptor was armed, so it may hold news that nothing else will announce.
    armed: bool,
    /// When the poller last had news, and when it is next worth asking.
    heard_at: Instant,
    ask_at: Instant,
    /// It has had news lately, so a handshake may be about to have more.
    hopeful: bool,
    roster: Roster,
    connector: Connector,
    rota: Rota,
    pub inspectors: Inspectors,
    poller: Poller,
    waker: Waker,
    alarm: Alarm,
    /// Links that may have memory to give back, and when to look at them next.
    warm: Vec<Peer>,
    sweep_at: Option<Instant>,
    /// Spare room for lists of peers, so that sleeping allocates nothing.
    scratch: Vec<Peer>,
    /// Once the worker is going, the peers whose links ended with completed sends undelivered.
    shorted: Option<Vec<Peer>>,
    host: Arc<Host>,
}

impl<M: Memory> Network<M> {
    /// `budget` bounds unmatched payload. Incoming rings are put on `numa_node`.
    pub fn new(host: Arc<Host>, budget: usize, numa_node: Option<usize>) -> Result<Self, Error> {
        let set_up = || {
            let (poller, waker, alarm) = (Poller::new()?, Waker::new()?, Alarm::new()?);
            poller.add(waker.descriptor(), Token::Waker)?;
            poller.add(&alarm, Token::Timer)?;
            std::io::Result::Ok((poller, waker, alarm, u32::from_ne_bytes(random()?)))
        };
        let (poller, waker, alarm, salt) =
            set_up().map_err(|e| system_error("make a worker", e))?;

        let drivers = Drivers::new(host.clone(), poller.clone(), numa_node);
        let connector = Connector::new(host.clone(), poller.clone(), drivers)?;
        let now = Instant::now();
        Ok(Self {
            protocol: Protocol::new(budget, salt),
            inspectors: Inspectors::new(connector.id, poller.clone()),
            connector,
            rota: Rota::default(),
            ticker: Ticker::default(),
            horizon: now + NEAR,
            armed: false,
            heard_at: now,
            ask_at: now,
            hopeful: false,
            roster: Roster::default(),
            poller,
            waker,
            alarm,
            warm: Vec::new(),
            sweep_at: None,
            scratch: Vec::new(),
            shorted: None,
            host,
        })
    }

    pub fn host(&self) -> &Arc<Host> {
        &self.host
    }

    pub fn address(&self) -> &Address {
        &self.connector.address
    }

    /// How errors name this worker.
    pub fn name(&self) -> String {
        self.connector.id.to_string()
    }

    /// Whether a link has used an RDMA adapter that is only the kernel's software.
    #[inline]
    pub fn has_software_adapter(&self) -> bool {
        self.connector.drivers.works_in_kernel_threads()
    }

    /// Lets a thread that is about to wait for this worker see whether they share a CPU.
    pub fn note_cpu(&self) {
        self.waker.note_cpu();
    }

    /// Whether such a thread waits now.
    #[inline]
    pub fn has_neighbours(&self) -> bool {
        self.waker.has_neighbours()
    }

    pub fn waker(&self) -> &Waker {
        &self.waker
    }

    /// Whether the waker has been used since the last time that this said so.
    #[inline]
    pub fn take_wake(&self) -> bool {
        self.waker.take()
    }

    /// Does a bounded amount of work, and says whether there was any.
    #[inline]
    pub fn progress(&mut self) -> bool {
        let worked = self.poll(false);
        if (!worked || self.ticker.is_due()) && self.ticker.has_ticked() {
            return self.poll_at_tick() | worked;
        }
        worked
    }

    #[cold]
    #[inline(never)]
    pub fn poll_at_tick(&mut self) -> bool {
        self.poll(true)
    }

    #[inline]
    pub fn has_ticked(&mut self) -> bool {
        self.ticker.has_ticked()
    }

    /// Progress for a loop that looks at the clock only now and then.
    #[inline(always)]
    pub fn poll(&mut self, ticked: bool) -> bool {
        let mut worked = false;
        if ticked
            || self.armed
            || self.connector.drivers.relies_on_poller()
            || self.hopeful && self.connector.is_busy()
        {
            worked = self.attend(ticked);
        }
        let (drivers, mut links) = self.drivers();
        if drivers.poll(&mut links) {
            worked = true;
            self.answer_drivers();
        }
        worked |= self.protocol.progress();
        if let Some(when) = self.protocol.earliest_deadline() {
            // The horizon moves only at a tick, so none may be missed.
            self.ticker.skips = 0;
            worked |= when <= self.horizon && self.protocol.expire(Instant::now());
        }
        if self.protocol.has_errands() {
            self.run_errands();
            worked = true;
        }
        worked
    }

    #[inline(always)]
    fn drivers(&mut self) -> (&mut Drivers, Links<'_, AnyLink, M>) {
        (&mut self.connector.drivers, Links { protocol: &mut self.protocol, roster: &self.roster })
    }

    /// A peer's link, with the drivers.
    fn link(&mut self, peer: Peer) -> Option<(&mut Drivers, &mut AnyLink)> {
        Some((&mut self.connector.drivers, self.protocol.link_mut(peer)?))
    }

    #[inline(always)]
    fn answer_drivers(&mut self) {
        if self.connector.drivers.tcp.alerts.is_raised() {
            self.answer_alerts();
        }
        while let Some(id) = self.connector.drivers.next_woken_handshake() {
            cold();
            self.connector.advance(id, &self.roster);
            self.apply_outcomes();
            self.expect_news();
        }
    }

    /// Asks the poller: at every tick, and more often while news is expected from it. The gap
    /// grows with the silence, so waiting adds little to a delay and an idle worker asks rarely.
    #[inline(never)]
    fn attend(&mut self, ticked: bool) -> bool {
        let now = Instant::now();
        if !(ticked || self.armed || now >= self.ask_at) {
            return false;
        }
        let mut worked = self.poll_descriptors(false);
        let silence = now.saturating_duration_since(self.heard_at);
        self.ask_at = now + (silence / 32).min(LONGEST_POLL_GAP);
        self.hopeful = silence < HANDSHAKE_HOPE;
        if ticked {
            self.horizon = now + NEAR;
            self.protocol.note_time(now);
            worked |= self.run_timers(now);
            worked |= self.park_quiet_links(now);
        }
        worked
    }

    /// Says whether a dial ended.
    fn run_timers(&mut self, now: Instant) -> bool {
        self.drop_needless_dials();
        self.connector.run_timers(now, &self.roster);
        self.tend_due(now);
        let ended = !self.connector.outcomes.is_empty();
        self.apply_outcomes();
        let (drivers, mut links) = self.drivers();
        drivers.run_timers(now, &mut links);
        self.sweep(now);
        ended
    }

    fn drop_needless_dials(&mut self) {
        self.connector.retain_dials(|goal| match goal {
            Goal::Peer(peer) => self.protocol.needs_link(peer),
            Goal::Named(request) => self.protocol.is_pending(request),
            Goal::Lane(peer) | Goal::Pair(peer) => self.protocol.link(peer).is_some(),
        });
    }

    fn poll_descriptors(&mut self, block: bool) -> bool {
        let mut space = [const { std::mem::MaybeUninit::uninit() }; EVENTS_PER_WAIT];
        let events = self.poller.wait(&mut space, block);
        if std::mem::take(&mut self.armed) {
            self.waker.get_up();
            self.connector.drivers.get_up();
        }
        self.connector.is_full = !self.protocol.has_credit_for_new_peers();
        let (mut heard, mut is_from_outside) = (false, false);
        for (token, flags) in events {
            // The worker's own alarm gives no hope that a silent connection will speak.
            is_from_outside |= !matches!(token, Token::Timer);
            self.on_event(token, flags);
            heard = true;
        }
        if is_from_outside {
            self.expect_news();
        }
        heard
    }

    /// Makes sure that arming sees the poller empty. A host whose `epoll` is edge-triggered is not told
    /// again of what is left there, and may have taken an edge while the worker was awake. An armed
    /// worker's next poll asks anyway. True if it had news.
    pub fn poll_leftovers(&mut self) -> bool {
        !self.armed && self.poll_descriptors(false)
    }

    /// Has the poller asked at every call for a while.
    fn expect_news(&mut self) {
        self.heard_at = Instant::now();
        (self.ask_at, self.hopeful) = (self.heard_at, true);
    }

    fn on_event(&mut self, token: Token, flags: EventFlags) {
        let key = match token {
            Token::Waker => return self.waker.drain(),
            Token::Timer => {
                self.alarm.silence();
                self.run_timers(Instant::now());
                return;
            }
            Token::Inspector => {
                if self.inspectors.attend() {
                    self.protocol.summon_above();
                }
                return;
            }
            Token::Listener(number) => {
                self.connector.accept(number, &self.roster);
                return self.apply_outcomes();
            }
            Token::Attempt(id) => {
                self.connector.advance(id, &self.roster);
                return self.apply_outcomes();
            }
            Token::Control(key) | Token::Data(key) | Token::Process(key) => key,
            _ => {
                let (drivers, mut links) = self.drivers();
                return drivers.on_event(token, &mut links);
            }
        };
        let Some(peer) = self.roster.peer_of(key) else { return };
        if let Some((drivers, link)) = self.link(peer) {
            drivers.on_link_event(link, token, flags);
        }
        self.protocol.activate(peer);
    }
}

impl<M: Memory> AsFd for Network<M> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.poller.as_fd()
    }
}
