//! Which device, port and GID a link uses. Pure: no system calls and no state.

use std::cmp::Reverse;
use std::net::IpAddr;

use super::table::{Candidate, Fabric, Gid, Port, PortInfo};
use crate::Config;

/// As many as one handshake message holds.
pub const MAX_PORTS: usize = 16;
const FULL_MEMBER: u16 = 0x8000;

/// Whether `name` is `mlx5_0` or `mlx5_0:1`, for the port `mlx5_0:1`.
pub(crate) fn names_port(name: &str, port: &str) -> bool {
    let device = port.rsplit_once(':').map_or(port, |(device, _)| device);
    name.eq_ignore_ascii_case(device) || name.eq_ignore_ascii_case(port)
}

/// The ways out of this host, best first, or why there is none.
pub(crate) fn candidates(
    ports: &[Port],
    config: &Config,
    distance: impl Fn(&str) -> u8,
) -> Result<Vec<Candidate>, String> {
    let (mut all, mut reasons) = (Vec::new(), Vec::new());
    for port in ports {
        match candidates_of(port, config, &distance) {
            Ok(found) => all.extend(found.into_iter().enumerate()),
            Err(why) => reasons.push(format!("{} {why}", port.name())),
        }
    }
    // Every port has its best address on the list before any has its second.
    all.sort_by_key(|(nth, Candidate { port_info, .. })| {
        (*nth, port_info.rank, Reverse(port_info.gbps), port_info.distance)
    });
    match (all.is_empty(), reasons.is_empty()) {
        (false, _) => Ok(all.into_iter().take(MAX_PORTS).map(|(_, one)| one).collect()),
        (true, false) => Err(reasons.join("; ")),
        (true, true) => {
            let names: Vec<String> = ports.iter().map(Port::name).collect();
            let names = names.join(", ");
            Err(format!("SELVEDGE_DEVICES names no RDMA port; add one of {names} to use it"))
        }
    }
}

/// Empty if the settings leave the port out.
fn candidates_of(
    port: &Port,
    config: &Config,
    distance: impl Fn(&str) -> u8,
) -> Result<Vec<Candidate>, String> {
    let rank_of = |gid: Option<&Gid>| {
        let own = gid.and_then(|gid| Some(&gid.interface.as_ref()?.0));
        let interfaces = port.interfaces.iter().chain(own);
        let is_it = |name: &String| {
            names_port(name, &port.name())
                || interfaces.clone().any(|it| it.eq_ignore_ascii_case(name))
        };
        let rank = config.devices.iter().position(is_it);
        if config.devices.is_empty() { Some(0) } else { rank.map(|rank| rank.min(255) as u8) }
    };
    if rank_of(None).is_none() && port.gids.iter().all(|gid| rank_of(Some(gid)).is_none()) {
        return Ok(Vec::new());
    }
    if !port.is_active {
        let remedy = if port.is_ethernet { "interface" } else { "subnet manager" };
        return Err(format!("is not active: check its cable and its {remedy}"));
    }
    let (pkey_index, pkey) = choose_pkey(port, config.verbs.pkey)?;
    let mut gids = usable_gids(port, config.verbs.gid_index)?;
    gids.retain(|gid| rank_of(Some(gid)).is_some());
    let is_named = !config.devices.is_empty() || config.verbs.gid_index.is_some();
    let needs_global =
        port.needs_global || config.verbs.gid_index.is_some() || config.verbs.traffic_class != 0;
    let distance = distance(&port.device);
    let describe = |gid: &Gid| Candidate {
        port_info: PortInfo {
            fabric: gid.fabric,
            gid: gid.value,
            prefix_len: gid.interface.as_ref().map_or(128, |(_, prefix_len)| *prefix_len),
            lid: port.lid,
            manager_lid: port.manager_lid,
            pkey,
            mtu: port.mtu,
            gbps: port.gbps,
            needs_global,
            is_named,
            rank: rank_of(Some(gid)).unwrap_or(u8::MAX),
            distance,
        },
        device: port.device.clone(),
        port: port.number,
        gid_index: gid.index,
        pkey_index,
        max_message: port.max_message,
    };
    // A link-local address proves nothing about who can be reached, so it is the last resort.
    let is_routable = |gid: &&Gid| !(port.is_ethernet && gid.value.is_unicast_link_local());
    match gids.iter().any(is_routable) {
        true => gids.retain(is_routable),
        false if is_named && !gids.is_empty() => {}
        false => {
            return Err("has no RoCE v2 address in this network namespace: give its interface an \
                        IP address, or set SELVEDGE_VERBS_GID_INDEX"
                .into());
        }
    }
    gids.sort_by_key(|gid| (gid.value.to_ipv4_mapped().is_none(), gid.index));
    Ok(gids.into_iter().map(describe).collect())
}

/// A key matches whatever its membership bit, and full membership is preferred.
fn choose_pkey(port: &Port, wanted: Option<u16>) -> Result<(u16, u16), String> {
    let mut pkeys = (0..).zip(port.pkeys.iter().copied());
    let Some(wanted) = wanted else {
        // On a partitioned fabric, hosts are often only limited members of the default partition.
        let full = pkeys.clone().find(|&(_, pkey)| pkey > FULL_MEMBER);
        return Ok(full.or(pkeys.next()).unwrap_or((0, u16::MAX)));
    };
    let matching = pkeys.filter(|(_, pkey)| pkey | FULL_MEMBER == wanted | FULL_MEMBER);
    matching.min_by_key(|&(_, pkey)| Reverse(pkey)).ok_or_else(|| {
        let valid = port.pkeys.iter().filter(|&pkey| pkey & !FULL_MEMBER != 0);
        let valid: Vec<String> = valid.map(|pkey| format!("{pkey:#06x}")).collect();
        let valid = valid.join(", ");
        format!("is not in partition {wanted:#06x}: set SELVEDGE_VERBS_PKEY to one of {valid}")
    })
}

fn usable_gids(port: &Port, wanted: Option<u8>) -> Result<Vec<&Gid>, String> {
    let gids = port.gids.iter();
    match wanted {
        Some(wanted) => {
            let found = gids.clone().find(|gid| gid.index == wanted);
            found.map(|gid| vec![gid]).ok_or_else(|| {
                let valid = gids.map(|gid| gid.index.to_string()).collect::<Vec<_>>().join(", ");
                format!(
                    "has no GID {wanted}: set SELVEDGE_VERBS_GID_INDEX to auto or one of {valid}"
                )
            })
        }
        None if port.is_ethernet => {
            let is_ours = |gid: &Gid| gid.interface.is_some() || gid.value.is_unicast_link_local();
            Ok(gids.filter(|gid| gid.fabric == Fabric::RoceV2 && is_ours(gid)).collect())
        }
        None => Ok(gids.take(1).collect()),
    }
}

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

fn reach(
    ours: &PortInfo,
    theirs: &PortInfo,
    source_for: impl Fn(IpAddr) -> Option<IpAddr>,
) -> Option<Reach> {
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
        (source_for(theirs.ip()) == Some(ours.ip())).then_some(Reach::Routed).or(untold)
    }
}

/// The positions of the best pair. `source_for` gives the address from which this host's routes
/// would send to another.
pub(crate) fn choose(
    ours: &[PortInfo],
    theirs: &[PortInfo],
    source_for: impl Fn(IpAddr) -> Option<IpAddr>,
) -> Result<(usize, usize), String> {
    let pairs = (0..ours.len()).flat_map(|i| (0..theirs.len()).map(move |j| (i, j)));
    let ranked = pairs.filter_map(|(i, j)| {
        let (one, other) = (&ours[i], &theirs[j]);
        let reach = reach(one, other, &source_for)?;
        let sum = |field: fn(&PortInfo) -> u8| u16::from(field(one)) + u16::from(field(other));
        let order = (
            reach == Reach::Untold,
            sum(|port_info| port_info.rank),
            Reverse(one.gbps.min(other.gbps)),
            sum(|port_info| port_info.distance),
            reach,
        );
        Some((order, i + j, (i, j)))
    });
    ranked.min().map(|(_, _, pair)| pair).ok_or_else(|| explain_mismatch(ours, theirs))
}

/// Tells of the pair that comes nearest to working.
fn explain_mismatch(ours: &[PortInfo], theirs: &[PortInfo]) -> String {
    let pairs = ours.iter().flat_map(|one| theirs.iter().map(move |other| (one, other)));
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

#[cfg(test)]
mod tests;
