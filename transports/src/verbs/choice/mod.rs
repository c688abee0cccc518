//! Which device, port and GID a link uses. It makes no system calls. This file lists one side's ports.

mod experience;
mod occupied;
mod pairing;

use std::cmp::Reverse;

pub(crate) use experience::{Experience, HostId};
pub(crate) use occupied::Occupied;
pub(crate) use pairing::Pairing;

use super::table::{Candidate, FULL_MEMBER, Fabric, Gid, Port, PortInfo};
use crate::Config;
use crate::interfaces::names_port;

/// As many as one handshake message holds.
pub const MAX_PORTS: usize = 16;

/// The ways out of this host, best first, or why there is none. Among equals, `cpu` decides.
pub(crate) fn candidates(
    ports: &[Port],
    config: &Config,
    distance: impl Fn(&str) -> u8,
    cpu: usize,
) -> Result<Vec<Candidate>, String> {
    let (mut all, mut reasons) = (Vec::new(), Vec::new());
    for port in ports {
        match candidates_of(port, rail_of(port, ports), config, &distance) {
            Ok(found) => all.extend(found.into_iter().enumerate()),
            Err(why) => reasons.push(format!("{} {why}", port.name())),
        }
    }
    all.sort_by_key(|(_, candidate)| candidate.port_info.rank);
    share_ranks(&mut all);
    // Every port has its best address on the list before any has its second.
    let order = |(nth, Candidate { port_info, .. }): &(usize, Candidate)| {
        (*nth, port_info.rank, Reverse(port_info.gbps), port_info.distance)
    };
    all.sort_by_key(order);
    for equals in all.chunk_by_mut(|one, other| order(one) == order(other)) {
        equals.rotate_left(spread(cpu, equals.len()));
    }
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

/// A port's place among the host's ports of its kind and speed. Hosts of one make agree on it.
fn rail_of(port: &Port, all: &[Port]) -> u8 {
    // A port that is down reports no true speed.
    let is_alike = |other: &&Port| {
        other.is_ethernet == port.is_ethernet && (other.gbps == port.gbps || !other.is_active)
    };
    // The length puts `mlx5_9` before `mlx5_10`.
    let place = |it: &Port| (it.device.len(), it.name());
    all.iter().filter(is_alike).filter(|other| place(other) < place(port)).count().min(255) as u8
}

/// Gives ports of one kind and speed the place of the first, so that a list of them is used evenly.
fn share_ranks(by_rank: &mut [(usize, Candidate)]) {
    let kind = |it: &Candidate| (it.port_info.fabric, it.port_info.gbps);
    for at in 0..by_rank.len() {
        let (earlier, [(_, this), ..]) = by_rank.split_at_mut(at) else { break };
        let first =
            earlier.iter().find(|(_, it)| kind(it) == kind(this) && it.device != this.device);
        if let Some((_, first)) = first {
            this.port_info.rank = first.port_info.rank;
        }
    }
}

/// One of `count`. The sum of the digits differs between neighbours, and also between CPUs that are
/// `count` apart.
fn spread(cpu: usize, count: usize) -> usize {
    let rests = std::iter::successors(Some(cpu), |rest| (count > 1).then(|| rest / count));
    rests.take_while(|&rest| rest > 0).sum::<usize>() % count
}

/// The place in `SELVEDGE_DEVICES` of a port, or of one of its addresses.
fn rank_of(port: &Port, gid: Option<&Gid>, config: &Config) -> Option<u8> {
    let own = gid.and_then(|gid| Some(&gid.interface.as_ref()?.0));
    let interfaces = port.interfaces.iter().chain(own);
    let is_it = |name: &String| {
        names_port(name, &port.name()) || interfaces.clone().any(|it| it.eq_ignore_ascii_case(name))
    };
    let rank = config.devices.iter().position(is_it);
    if config.devices.is_empty() { Some(0) } else { rank.map(|rank| rank.min(255) as u8) }
}

/// Whether the settings let a port be used.
pub(crate) fn is_allowed(port: &Port, config: &Config) -> bool {
    let mut names = port.gids.iter().map(Some).chain([None]);
    names.any(|gid| rank_of(port, gid, config).is_some())
}

/// Empty if the settings leave the port out.
fn candidates_of(
    port: &Port,
    rail: u8,
    config: &Config,
    distance: impl Fn(&str) -> u8,
) -> Result<Vec<Candidate>, String> {
    let rank_of = |gid: Option<&Gid>| rank_of(port, gid, config);
    if !is_allowed(port, config) {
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
    let traffic_class = config.verbs.traffic_class.unwrap_or(port.traffic_class);
    let needs_global = port.needs_global || config.verbs.gid_index.is_some() || traffic_class != 0;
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
            rail,
        },
        device: port.device.clone(),
        port: port.number,
        gid_index: gid.index,
        interface_index: gid.interface_index,
        pkey_index,
        traffic_class,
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

#[cfg(test)]
pub(super) mod tests;
