//! One side of a link while the handshake connects it and tries it.

use std::io;
use std::time::{Duration, Instant};

use selvedge_core::Peer;
use selvedge_core::remote::RemotePlace;

use super::link::VerbsLink;
use super::pinning::explain;
use super::queues::{Agreement, Owner, Plan};
use super::sys::Route;
use super::table::{Fabric, PortInfo};

/// The longest read, unless an adapter allows less.
const CHUNK: u32 = 1 << 20;
const LEAST_PACKET: u32 = 1 << 10;
const PROBE_PATIENCE: Duration = Duration::from_secs(3);
/// Each may hold the worker for a second, while the kernel looks for the next hop.
const MOST_LOOKUPS: u8 = 3;
/// A packet is sent again after 4.096 µs times two to this power, and this often. A pair gives up
/// soon, since its link goes on by another path.
const RETRY_EXPONENT: u8 = 16;
const RETRIES: u8 = 4;
pub(crate) const RETRY_TIME: Duration =
    Duration::from_nanos((4096 << RETRY_EXPONENT) * (RETRIES as u64 + 1));

/// What a side tells the other about its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Terms {
    pub port_info: PortInfo,
    pub pair_number: u32,
    /// The number of its first packet.
    pub sequence: u32,
    /// What packets to it are to be labelled with.
    pub index: u32,
    /// The length of its receive buffers, and how many of them the other side may fill.
    pub buffer: u32,
    pub window: u8,
    /// How many reads it may start, and how many it serves at once.
    pub reads: [u8; 2],
    pub max_message: u32,
    pub epoch: RemotePlace,
    pub probe_page: RemotePlace,
    /// Its adapter takes only registrations with relaxed PCIe ordering.
    pub is_relaxed: bool,
}

impl Terms {
    fn is_sound(&self) -> bool {
        (1..=Plan::MOST_WINDOW).contains(&self.window.into())
            && self.buffer.min(self.max_message) >= LEAST_PACKET
            && !self.reads.contains(&0)
            && [self.pair_number, self.sequence, self.index].iter().all(|&number| number < 1 << 24)
    }
}

pub(crate) struct PendingQp {
    pub link: VerbsLink,
    pub terms: Terms,
    /// How often the next hop was not found in time.
    pub(super) lookups: u8,
}

impl PendingQp {
    pub fn enlist(self, peer: Peer) -> VerbsLink {
        self.link.queue_set().set_owner(self.link.index, Owner::Peer(peer));
        self.link
    }

    fn route(&self, theirs: &Terms) -> Route {
        let (config, ours) = (&self.link.interface.host.config, &self.terms);
        let is_global = ours.port_info.fabric != Fabric::InfiniBand
            || ours.port_info.needs_global
            || theirs.port_info.needs_global;
        Route {
            port: self.link.candidate().port,
            lid: theirs.port_info.lid,
            global: is_global.then_some((self.link.candidate().gid_index, theirs.port_info.gid)),
            mtu: ours.port_info.mtu.min(theirs.port_info.mtu),
            service_level: config.verbs.service_level,
            traffic_class: self.link.candidate().traffic_class,
            pair_number: theirs.pair_number,
            sequences: [ours.sequence, theirs.sequence],
            reads: [ours.reads[0].min(theirs.reads[1]), ours.reads[1]],
            timeout: RETRY_EXPONENT,
            retries: RETRIES,
        }
    }

    /// False if it is worth another call, once the worker has seen to its other work.
    pub fn connect(&mut self, theirs: &Terms) -> Result<bool, String> {
        if !theirs.is_sound() {
            return Err("the other side's queue pair has limits that make no sense".into());
        }
        let (route, ours) = (self.route(theirs), &self.terms);
        let max_message = ours.max_message.min(theirs.max_message);
        self.link.packet = ours.buffer.min(theirs.buffer).min(max_message);
        self.link.gbps = ours.port_info.gbps.min(theirs.port_info.gbps);
        self.link.ends.theirs = Some(theirs.port_info);
        self.link.name = u64::from(ours.sequence) + u64::from(theirs.sequence);
        let mut queue_set = self.link.queue_set();
        let pair = &mut queue_set.pair(self.link.index).ok_or("its adapter failed")?.queue_pair;
        if let Err(cause) = pair.connect(&route) {
            self.lookups += 1;
            return match cause.kind() == io::ErrorKind::TimedOut && self.lookups < MOST_LOOKUPS {
                true => Ok(false),
                false => Err(self.unreachable(theirs, &explain(cause))),
            };
        }
        let agreement = Agreement {
            index: theirs.index,
            window: theirs.window.into(),
            packet: self.link.packet as usize,
            gbps: self.link.gbps,
            inline: pair.inline,
            chunk: max_message.min(CHUNK) as usize,
            epoch: theirs.epoch,
            is_relaxed: theirs.is_relaxed,
        };
        queue_set.agree(self.link.index, agreement);
        Ok(true)
    }

    /// Both pairs must be connected. Gives the time by which the probe should have crossed.
    pub fn probe(&mut self, theirs: &Terms) -> Result<Instant, String> {
        let interface = &self.link.interface;
        let page = interface.adapter.probe_page().map_err(explain)?;
        let (span, key) = (page.span(), page.pin.key());
        // SAFETY: the interface keeps the adapter, and so its page.
        unsafe { self.link.queue_set().probe(self.link.index, span, key, theirs.probe_page) };
        Ok(Instant::now() + PROBE_PATIENCE)
    }

    /// Whether the probe has crossed. If it has not, the driver will say when to ask again.
    pub fn has_crossed(&mut self, theirs: &Terms, give_up: Instant) -> Result<bool, String> {
        let (is_late, index) = (Instant::now() >= give_up, self.link.index);
        let mut queue_set = self.link.queue_set();
        // This side may be the one that was busy.
        queue_set.drain();
        queue_set.set_parked(index, true);
        let (has_crossed, has_failed) =
            (queue_set.has_crossed(index), queue_set.fault(index).is_some());
        drop(queue_set);
        match has_failed {
            true => Err(self.unreachable(theirs, &selvedge_core::link::Link::cause(&self.link))),
            false if is_late && !has_crossed => Err(self.unreachable(theirs, "no answer came")),
            false => Ok(has_crossed),
        }
    }

    fn unreachable(&self, theirs: &Terms, why: &str) -> String {
        format!(
            "{} cannot reach the other port ({}): {why}; check the fabric and its MTU, or choose \
             ports with SELVEDGE_DEVICES",
            self.link.candidate(),
            theirs.port_info
        )
    }
}
