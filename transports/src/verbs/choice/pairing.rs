//! The order in which one handshake tries pairs of ports.
//!
//! Pairs that have not failed with the peer's host come first, and after a failure those on one
//! rail: ports with the same position among their hosts' ports of that kind and speed. Then come
//! ports that are known to reach each other, the order of `SELVEDGE_DEVICES` (in which adapters of
//! one kind and speed are equal), the higher speed, the adapters nearer to the workers' CPUs, and
//! one subnet before a route. Ties go by each side's own order, which prefers IPv4 and spreads
//! workers over equal adapters by CPU number.

use std::cmp::Reverse;
use std::net::IpAddr;

use super::experience::{Experience, HostId};
use crate::verbs::table::{Candidate, FULL_MEMBER, Fabric, PortInfo};

/// Each may take seconds, and TCP waits meanwhile.
const MOST_TRIES: usize = 4;

/// How sure it is that two ports reach each other, the surest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reach {
    SameSubnet,
    Routed,
    Untold,
}

fn share_subnet(one: &PortInfo, other: &PortInfo) -> bool {
    let differing = one.gid.to_bits() ^ other.gid.to_bits();
    let mapped_bits = if one.ip().is_ipv4() { 96 } else { 0 };
    differing.leading_zeros() >= (mapped_bits + u32::from(one.prefix_len)).min(128)
}

fn speak_alike(one: &PortInfo, other: &PortInfo) -> bool {
    let family = |it: &PortInfo| (it.ip().is_ipv4(), it.gid.is_unicast_link_local());
    one.fabric == other.fabric && (one.fabric == Fabric::InfiniBand || family(one) == family(other))
}

/// Two limited members of a partition cannot talk.
fn share_partition(one: &PortInfo, other: &PortInfo) -> bool {
    (one.pkey ^ other.pkey) & !FULL_MEMBER == 0 && (one.pkey | other.pkey) & FULL_MEMBER != 0
}

fn reach(ours: &PortInfo, theirs: &PortInfo, is_routed: impl Fn(IpAddr) -> bool) -> Option<Reach> {
    if !(speak_alike(ours, theirs) && share_partition(ours, theirs)) {
        return None;
    }
    let untold = (ours.is_named || theirs.is_named).then_some(Reach::Untold);
    if ours.fabric == Fabric::InfiniBand {
        // Separate subnets often keep the default prefix, but one subnet has one manager.
        let same_prefix = ours.gid.segments()[..4] == theirs.gid.segments()[..4];
        let same_subnet = same_prefix && ours.manager_lid == theirs.manager_lid;
        return same_subnet.then_some(Reach::SameSubnet).or(untold);
    }
    if ours.gid.is_unicast_link_local() {
        untold
    } else if share_subnet(ours, theirs) {
        Some(Reach::SameSubnet)
    } else {
        is_routed(theirs.ip()).then_some(Reach::Routed).or(untold)
    }
}

#[derive(Clone, Copy)]
struct Pair {
    ours: usize,
    theirs: usize,
    reach: Reach,
}

pub(crate) struct Pairing {
    host: HostId,
    ours: Vec<Candidate>,
    theirs: Vec<PortInfo>,
    untried: Vec<Pair>,
    tried: Vec<Pair>,
}

impl Pairing {
    /// `is_routed` says whether this host has a route from a port to an address.
    pub fn new(
        host: HostId,
        ours: Vec<Candidate>,
        theirs: Vec<PortInfo>,
        is_routed: impl Fn(&Candidate, IpAddr) -> bool,
    ) -> Result<Self, String> {
        let all = (0..ours.len()).flat_map(|i| (0..theirs.len()).map(move |j| (i, j)));
        let possible = |(i, j): (usize, usize)| {
            let reach = reach(&ours[i].port_info, &theirs[j], |to| is_routed(&ours[i], to))?;
            Some(Pair { ours: i, theirs: j, reach })
        };
        let untried: Vec<Pair> = all.filter_map(possible).collect();
        match untried.is_empty() {
            true => Err(explain_mismatch(&ours, &theirs)),
            false => Ok(Self { host, ours, theirs, untried, tried: Vec::new() }),
        }
    }

    fn ports(&self, pair: Pair) -> [&PortInfo; 2] {
        [&self.ours[pair.ours].port_info, &self.theirs[pair.theirs]]
    }

    /// This side's port for the next try, and the position of the other side's.
    pub fn next(&mut self, experience: &Experience) -> Option<(&Candidate, usize)> {
        let order = |&pair: &Pair| {
            let ports @ [one, other] = self.ports(pair);
            let sum = |field: fn(&PortInfo) -> u8| u16::from(field(one)) + u16::from(field(other));
            (
                experience.has_failed(self.host, ports),
                one.rail != other.rail && experience.prefers_one_rail(self.host),
                pair.reach == Reach::Untold,
                sum(|port_info| port_info.rank),
                Reverse(one.gbps.min(other.gbps)),
                sum(|port_info| port_info.distance),
                pair.reach,
                pair.ours + pair.theirs,
            )
        };
        let best = self.untried.iter().copied().min_by_key(order);
        let best = best.filter(|_| self.tried.len() < MOST_TRIES)?;
        // Other addresses of the same two ports lead over the same cables.
        let (ours, theirs) = (&self.ours, &self.theirs);
        let cables = |pair: &Pair| {
            let (own, other) = (&ours[pair.ours], &theirs[pair.theirs]);
            (&own.device, own.port, other.fabric, other.gbps, other.rail)
        };
        self.untried.retain(|pair| cables(pair) != cables(&best));
        self.tried.push(best);
        Some((&self.ours[best.ours], best.theirs))
    }

    /// Records how the last try ended.
    pub fn report(&self, has_crossed: bool, experience: &mut Experience) {
        let Some((&last, earlier)) = self.tried.split_last() else { return };
        let is_across = |&pair: &Pair| self.ports(pair)[0].rail != self.ports(pair)[1].rail;
        match has_crossed {
            true => {
                experience.note_success(self.host, self.ports(last), earlier.iter().any(is_across));
            }
            false => experience.note_failure(self.host, self.ports(last)),
        }
    }
}

/// Tells of the pair that comes nearest to working.
fn explain_mismatch(ours: &[Candidate], theirs: &[PortInfo]) -> String {
    let ours = ours.iter().map(|candidate| &candidate.port_info);
    let pairs = ours.flat_map(|one| theirs.iter().map(move |other| (one, other)));
    let nearest =
        pairs.min_by_key(|(one, other)| (!speak_alike(one, other), !share_partition(one, other)));
    let Some((one, other)) = nearest else { return "one side lists no port".into() };
    let why = match (speak_alike(one, other), share_partition(one, other)) {
        (false, _) => "differ in fabric or kind of address".into(),
        (true, false) => format!(
            "have partition keys {:#06x} and {:#06x}; set SELVEDGE_VERBS_PKEY to a partition that \
             both are in, one as a full member",
            one.pkey, other.pkey
        ),
        _ => "share no subnet or route; name them in SELVEDGE_DEVICES to try anyway".into(),
    };
    format!("the two sides' ports ({one}; {other}) {why}")
}
