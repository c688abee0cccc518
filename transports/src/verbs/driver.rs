//! A worker's interfaces: makes them as links need them, polls them and puts them to sleep.

use std::cell::OnceCell;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use selvedge_core::link::Link;
use selvedge_core::memory::Memory;

use super::RdmaHost;
use super::choice::{HostId, Pairing};
use super::interface::Interface;
use super::link::{Ends, VerbsLink};
use super::pending_qp::{PendingQp, Terms};
use super::pinning::explain;
use super::queues::Owner;
use super::routing::Routes;
use super::table::{Candidate, PortInfo};
use crate::driver::{self, Links, Polled};
use crate::identity::random;
use crate::poller::{Poller, Token};

struct Listing {
    interface: Arc<Interface>,
    /// Names it in the poller.
    number: u32,
    /// The next completion will make the descriptor readable.
    is_armed: bool,
    is_broken: bool,
}

/// A link of any kind, as this driver sees it.
pub(crate) trait HasPair: Link {
    /// Tells it that its queue pair has news.
    fn look_at_pair(&mut self);
}

pub(crate) struct Driver {
    interfaces: Vec<Listing>,
    last_number: u32,
    has_software_adapter: bool,
    /// Where the worker ran at its first handshake. Keeping to that keeps it to few adapters.
    cpu: OnceCell<usize>,
    /// The numbers of the handshakes whose probes have news.
    woken_handshakes: Vec<u64>,
    host: Arc<RdmaHost>,
    poller: Poller,
}

impl Driver {
    pub fn new(host: Arc<RdmaHost>, poller: Poller) -> Self {
        Self {
            interfaces: Vec::new(),
            last_number: 0,
            has_software_adapter: false,
            cpu: OnceCell::new(),
            woken_handshakes: Vec::new(),
            host,
            poller,
        }
    }

    /// The ports that this worker could use, best first, or why it can use none.
    pub fn candidates(&self) -> Result<Vec<Candidate>, String> {
        self.host.candidates(*self.cpu.get_or_init(rustix::thread::sched_getcpu))
    }

    pub fn pair(
        host: HostId,
        ours: Vec<Candidate>,
        theirs: Vec<PortInfo>,
    ) -> Result<Pairing, String> {
        let routes = OnceCell::new();
        Pairing::new(host, ours, theirs, |from, to| {
            routes.get_or_init(Routes::open).lead(from.port_info.ip(), from.interface_index, to)
        })
    }

    /// Makes this side's end of a link for the handshake with this number.
    pub fn open(&mut self, candidate: &Candidate, attempt: u64) -> Result<PendingQp, String> {
        let mut open = || {
            let sequence = u32::from_ne_bytes(random()?) & 0xFF_FFFF;
            let interface = self.interface_for(candidate)?.interface.clone();
            let page = interface.adapter.probe_page()?;
            let (probe_page, reads) =
                (page.pin.place_of(page.span()), interface.adapter.device.reads);
            let (index, epoch) = interface.add(candidate, Owner::Handshake(attempt))?;
            let readable = interface.queue_set().readable(index);
            let link = VerbsLink {
                interface,
                index,
                readable,
                ends: Box::new(Ends { own: candidate.clone(), theirs: None, written: 0, read: 0 }),
                name: 0,
                gbps: 0,
                packet: 0,
                is_sealed: false,
            };
            let mut queue_set = link.queue_set();
            let terms = Terms {
                port_info: candidate.port_info,
                pair_number: queue_set.pair(index).map_or(0, |pair| pair.queue_pair.number),
                sequence,
                index,
                buffer: queue_set.plan().buffer as u32,
                window: queue_set.plan().window as u8,
                reads,
                max_message: candidate.max_message,
                epoch,
                probe_page,
                is_relaxed: link.interface.adapter.device.ordering.is_relaxed(),
            };
            drop(queue_set);
            Ok(PendingQp { link, terms, lookups: 0 })
        };
        open().map_err(|cause| format!("cannot set up {}: {}", candidate.device, explain(cause)))
    }

    /// An interface on the port's device that can take another connection. One that is full gets a neighbour.
    fn interface_for(&mut self, candidate: &Candidate) -> std::io::Result<&Listing> {
        let (device, gbps) = (&candidate.device, candidate.port_info.gbps);
        self.drop_broken();
        let adapter = self.host.adapters.named(device).ok_or(std::io::ErrorKind::NotFound)?;
        let is_it = |Listing { interface, is_broken, .. }: &Listing| {
            let has_room = interface.queue_set().next_id().is_some();
            !is_broken && has_room && Arc::ptr_eq(&interface.adapter, &adapter)
        };
        if let Some(at) = self.interfaces.iter().position(is_it) {
            return Ok(&self.interfaces[at]);
        }
        let interface = Arc::new(Interface::new(self.host.clone(), adapter, gbps)?);
        self.last_number += 1;
        let number = u64::from(self.last_number);
        let watch = || {
            let mut queue_set = interface.queue_set();
            self.poller.add(&queue_set.adapter().queues, Token::Completions(number))?;
            self.poller.add(&interface.mailbox, Token::Adapter(number))?;
            self.watch_device(&interface, number)
        };
        watch().inspect_err(|_| self.unwatch(&interface))?;
        self.has_software_adapter |= interface.is_software;
        let number = self.last_number;
        self.interfaces.push(Listing { interface, number, is_armed: false, is_broken: false });
        Ok(&self.interfaces[self.interfaces.len() - 1])
    }

    /// An interface whose device or queues have failed goes once its last link has.
    fn drop_broken(&mut self) {
        self.interfaces
            .retain(|listing| !(listing.is_broken && listing.interface.queue_set().is_unused()));
    }

    fn position(&self, number: u64) -> Option<usize> {
        self.interfaces.iter().position(|listing| u64::from(listing.number) == number)
    }

    /// One interface reads a device's events for all that share it, and the newest takes that over.
    fn watch_device(&self, interface: &Interface, number: u64) -> std::io::Result<()> {
        self.poller.remove(&interface.adapter.device);
        self.poller.add(&interface.adapter.device, Token::Adapter(number))
    }

    fn unwatch(&self, interface: &Arc<Interface>) {
        self.poller.remove(&interface.queue_set().adapter().queues);
        self.poller.remove(&interface.mailbox);
        self.poller.remove(&interface.adapter.device);
        let is_heir = |listing: &&Listing| {
            let is_other = !(listing.is_broken || Arc::ptr_eq(&listing.interface, interface));
            is_other && Arc::ptr_eq(&listing.interface.adapter, &interface.adapter)
        };
        if let Some(heir) = self.interfaces.iter().find(is_heir) {
            // The place in the epoll set has just been freed.
            _ = self.watch_device(&heir.interface, heir.number.into());
        }
    }

    /// Warns the first time that adapters which seemed fit could not be used.
    pub fn note_fallback(&self, why: &str) {
        if self.host.adapters.warned_of_fallback.swap(true, Relaxed) {
            crate::note!(Debug, "a link uses TCP instead of RDMA: {why}");
        } else {
            crate::note!(Warn, "a link uses TCP instead of RDMA, and others may too: {why}");
        }
    }

    /// Takes completions, and says whether there were any.
    #[inline(never)]
    fn poll_queues<M: Memory>(&mut self, links: &mut Links<impl HasPair, M>) -> bool {
        let (mut worked, mut has_woken) = (false, false);
        for listing in &self.interfaces {
            let mut queue_set = listing.interface.queue_set();
            worked |= queue_set.turn(Instant::now);
            has_woken |= !queue_set.woken.is_empty();
        }
        if has_woken {
            self.wake_owners(links);
        }
        worked | has_woken
    }

    #[inline(never)]
    fn wake_owners<M: Memory>(&mut self, links: &mut Links<impl HasPair, M>) {
        while let Some(owner) =
            self.interfaces.iter().find_map(|listing| listing.interface.queue_set().woken.pop())
        {
            match owner {
                Owner::Peer(peer) => {
                    links.protocol.link_mut(peer).into_iter().for_each(HasPair::look_at_pair);
                    links.protocol.activate(peer);
                }
                Owner::Handshake(id) => self.woken_handshakes.push(id),
                Owner::Nobody => {}
            }
        }
    }

    /// Has the next completion wake the worker. False if it has to go on polling.
    fn arm_queues(&mut self) -> bool {
        self.drop_broken();
        self.interfaces.iter_mut().filter(|listing| !(listing.is_armed || listing.is_broken)).all(
            |listing| {
                let mut queue_set = listing.interface.queue_set();
                listing.is_armed =
                    !queue_set.is_unused() && queue_set.adapter().queues.arm().is_ok();
                listing.is_armed || queue_set.is_unused()
            },
        )
    }

    fn on_completions(&mut self, number: u64) {
        let Some(listing) = self.position(number).map(|at| &mut self.interfaces[at]) else {
            return;
        };
        listing.interface.queue_set().adapter().queues.take_notices();
        listing.is_armed = false;
    }

    fn on_adapter(&mut self, number: u64) {
        let Some(at) = self.position(number) else { return };
        let Listing { interface, is_broken, .. } = &self.interfaces[at];
        if !(*is_broken || interface.read_events()) {
            // A device that has gone leaves its descriptors readable for good.
            self.unwatch(interface);
            self.interfaces[at].is_broken = true;
        }
    }
}

impl<L: HasPair> Polled<L> for Driver {
    #[inline(always)]
    fn poll<M: Memory>(&mut self, links: &mut Links<L, M>) -> bool {
        !self.interfaces.is_empty() && self.poll_queues(links)
    }

    fn on_event<M: Memory>(&mut self, token: Token, _: &mut Links<L, M>) {
        match token {
            Token::Completions(number) => self.on_completions(number),
            Token::Adapter(number) => self.on_adapter(number),
            _ => {}
        }
    }

    /// A completion that came just before the CQ was armed wakes nobody, so a poll follows.
    fn arm<M: Memory>(&mut self, links: &mut Links<L, M>) -> bool {
        self.arm_queues() && !self.poll(links)
    }
}

impl driver::Driver for Driver {
    type Link = VerbsLink;

    #[inline(always)]
    fn works_in_kernel_threads(&self) -> bool {
        self.has_software_adapter
    }

    #[inline(always)]
    fn next_woken_handshake(&mut self) -> Option<u64> {
        self.woken_handshakes.pop()
    }

    fn next_timer(&self) -> Option<Instant> {
        self.interfaces
            .iter()
            .filter_map(|listing| listing.interface.queue_set().next_timer())
            .min()
    }

    fn is_lingering(&self) -> bool {
        self.interfaces.iter().any(|listing| listing.interface.queue_set().is_lingering())
    }
}
