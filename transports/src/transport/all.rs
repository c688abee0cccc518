//! All of a worker's drivers as one, which sends each call on to the transport that it is for.

use std::io;
use std::sync::Arc;
use std::time::Instant;

use rustix::event::epoll::EventFlags;
use selvedge_core::Peer;
use selvedge_core::memory::Memory;

use super::{AnyLink, Kind, in_process};
use crate::driver::{Driver, Links, Polled, Trimmed, Undelivered};
use crate::dual::{Beginning, DualLink};
use crate::identity::LinkKey;
use crate::path::Reasons;
use crate::poller::{Poller, Token};
use crate::rails::Upkeep;
use crate::shm::ShmLink;
use crate::tcp::{Handed, TcpLink};
use crate::{Host, Path, Transport, shm, tcp, verbs};

/// What a handshake has agreed will carry the frames.
pub(crate) enum Carrier {
    Shm(Box<ShmLink>),
    Verbs(Box<verbs::PendingQp>),
    /// The handshake's own connection.
    Tcp,
}

impl Carrier {
    /// If so, the network is left to try when it is refused.
    pub fn stays_in_host(&self) -> bool {
        matches!(self, Self::Shm(_))
    }
}

/// What a handshake hands over to make a link of.
pub(crate) struct LinkParts {
    pub carrier: Carrier,
    /// The handshake's own connection.
    pub control: Handed,
    /// What a link of lanes needs to make more of them.
    pub lanes: (LinkKey, Upkeep),
    /// Why better transports were passed over.
    pub reasons: Reasons,
    pub is_dialler: bool,
    /// Both sides allow it.
    pub has_tcp: bool,
}

pub(crate) struct Drivers {
    pub shm: shm::Driver,
    pub verbs: verbs::Driver,
    pub tcp: tcp::Driver,
    host: Arc<Host>,
    poller: Poller,
}

impl Drivers {
    /// Incoming rings are put on `numa_node`.
    pub fn new(host: Arc<Host>, poller: Poller, numa_node: Option<usize>) -> Self {
        Self {
            shm: shm::Driver::new(host.why_no_shm(), numa_node),
            verbs: verbs::Driver::new(host.rdma.clone(), poller.clone()),
            tcp: tcp::Driver::new(poller.clone(), &host.config),
            host,
            poller,
        }
    }

    /// Gives a new link to its driver. The error says why its descriptors are not watched.
    pub fn enlist(
        &mut self,
        parts: LinkParts,
        peer: Peer,
        key: u64,
        name: String,
    ) -> (AnyLink, Path, io::Result<()>) {
        let LinkParts { carrier, control, lanes: (link_key, upkeep), reasons, is_dialler, has_tcp } =
            parts;
        let pair = match carrier {
            Carrier::Shm(mut link) => {
                let watched = self.shm.enlist(&mut link, &self.poller, key);
                let (link, mut path) =
                    (AnyLink(Kind::Shm(*link)), Path::new(name, Transport::Shm, Vec::new()));
                self.describe(&link, &mut path);
                return (link, path, watched);
            }
            Carrier::Verbs(pending) => Ok(pending.enlist(peer)),
            Carrier::Tcp => Err(reasons.no_verbs.clone()),
        };
        let config = &self.host.config;
        let mut lanes = Box::new(TcpLink::new(link_key.id, upkeep, config));
        self.tcp.enlist(&mut lanes, control, key);
        self.tcp.set_standing_by(&mut lanes, pair.is_ok());
        if pair.is_err() && reasons.verbs_failed {
            self.verbs.note_fallback(&reasons.no_verbs);
        }
        // Adapters that have failed once may work later.
        let link = if pair.is_ok() || reasons.verbs_failed {
            let beginning =
                Beginning { pair, has_tcp, is_dialler, eager_max: verbs::eager_max(config) };
            Kind::Verbs(DualLink::new(lanes, beginning, self.tcp.alerts.clone(), key))
        } else {
            Kind::Tcp(lanes)
        };
        let mut path = Path::new(name, Transport::Uring, tcp::size_ranges(config))
            .passing_over([reasons.no_shm, reasons.no_verbs]);
        let link = AnyLink(link);
        self.describe(&link, &mut path);
        (link, path, Ok(()))
    }
}

/// Calls a method on the driver of a link.
macro_rules! its_driver {
    ($drivers:ident, $link:expr, $method:ident $(, $argument:expr)*) => {
        match $link {
            Kind::Shm(link) => $drivers.shm.$method(link $(, $argument)*),
            Kind::Verbs(link) => link.$method(&mut $drivers.tcp $(, $argument)*),
            Kind::Tcp(link) => $drivers.tcp.$method(link $(, $argument)*),
            Kind::Local(link) => in_process::Local.$method(link $(, $argument)*),
            #[cfg(feature = "simulation")]
            Kind::Simulated(link) => in_process::Simulated.$method(link $(, $argument)*),
        }
    };
}

/// Calls a method on every driver that has state, and gives the results.
macro_rules! every_driver {
    ($drivers:ident . $method:ident ($($argument:expr),*)) => {
        [
            $drivers.shm.$method($($argument),*),
            $drivers.tcp.$method($($argument),*),
            $drivers.verbs.$method($($argument),*),
        ]
    };
}

impl Polled<AnyLink> for Drivers {
    #[inline(always)]
    fn poll<M: Memory>(&mut self, links: &mut Links<AnyLink, M>) -> bool {
        every_driver!(self.poll(links)) != [false; 3]
    }

    fn on_event<M: Memory>(&mut self, token: Token, links: &mut Links<AnyLink, M>) {
        every_driver!(self.on_event(token, links));
    }

    fn arm<M: Memory>(&mut self, links: &mut Links<AnyLink, M>) -> bool {
        every_driver!(self.arm(links)) == [true; 3]
    }

    fn run_timers<M: Memory>(&mut self, now: Instant, links: &mut Links<AnyLink, M>) {
        every_driver!(self.run_timers(now, links));
    }
}

impl Driver for Drivers {
    type Link = AnyLink;

    #[inline(always)]
    fn relies_on_poller(&self) -> bool {
        every_driver!(self.relies_on_poller()) != [false; 3]
    }

    #[inline(always)]
    fn works_in_kernel_threads(&self) -> bool {
        every_driver!(self.works_in_kernel_threads()) != [false; 3]
    }

    #[inline(always)]
    fn next_woken_handshake(&mut self) -> Option<u64> {
        (self.shm.next_woken_handshake())
            .or_else(|| self.tcp.next_woken_handshake())
            .or_else(|| self.verbs.next_woken_handshake())
    }

    fn on_link_event(&mut self, link: &mut AnyLink, token: Token, flags: EventFlags) {
        its_driver!(self, &mut link.0, on_link_event, token, flags);
    }

    fn describe(&self, link: &AnyLink, path: &mut Path) {
        match &link.0 {
            Kind::Shm(link) => self.shm.describe(link, path),
            Kind::Verbs(link) => link.describe(&self.tcp, path),
            Kind::Tcp(link) => self.tcp.describe(link, path),
            _ => {}
        }
    }

    fn watch(&mut self, link: &mut AnyLink) {
        its_driver!(self, &mut link.0, watch);
    }

    fn publish_watches(&mut self) {
        every_driver!(self.publish_watches());
    }

    fn park(&mut self, link: &mut AnyLink, key: u64, is_warm: bool) -> bool {
        its_driver!(self, &mut link.0, park, key, is_warm)
    }

    fn unpark(&mut self, link: &mut AnyLink) {
        its_driver!(self, &mut link.0, unpark);
    }

    fn trim_link(&mut self, link: &mut AnyLink) -> Trimmed {
        its_driver!(self, &mut link.0, trim_link)
    }

    fn trim(&mut self) {
        every_driver!(self.trim());
    }

    fn fall_asleep(&mut self) -> bool {
        every_driver!(self.fall_asleep()) == [true; 3]
    }

    fn get_up(&mut self) {
        every_driver!(self.get_up());
    }

    fn next_timer(&self) -> Option<Instant> {
        every_driver!(self.next_timer()).into_iter().flatten().min()
    }

    fn is_delivered(&mut self, link: &mut AnyLink) -> bool {
        its_driver!(self, &mut link.0, is_delivered)
    }

    fn drain(&mut self, link: &mut AnyLink) -> Undelivered {
        its_driver!(self, &mut link.0, drain)
    }

    fn could_lose(&mut self, link: &mut AnyLink) -> bool {
        its_driver!(self, &mut link.0, could_lose)
    }

    fn dismiss(&mut self, link: &mut AnyLink, key: u64) {
        its_driver!(self, &mut link.0, dismiss, key);
    }

    fn is_lingering(&self) -> bool {
        every_driver!(self.is_lingering()) != [false; 3]
    }
}
