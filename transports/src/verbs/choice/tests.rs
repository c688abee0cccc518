//! The choice, on tables shaped like those of real InfiniBand and RoCE hosts.

use std::collections::HashSet;
use std::net::{IpAddr, Ipv6Addr};

use super::*;
use crate::VerbsConfig;

fn port(device: &str, gbps: u16, gids: Vec<Gid>) -> Port {
    Port {
        device: device.into(),
        number: 1,
        is_active: true,
        is_ethernet: true,
        lid: 0,
        manager_lid: 0,
        needs_global: false,
        mtu: 1024,
        gbps,
        max_message: 1 << 30,
        traffic_class: 0,
        pkeys: vec![0xFFFF],
        gids,
        interfaces: Vec::new(),
    }
}

fn infiniband(device: &str, lid: u16, interface: &str) -> Port {
    let value = Ipv6Addr::new(0xFE80, 0, 0, 0, 0x0C42, 0xA103, 0, lid);
    let gid =
        Gid { index: 0, value, fabric: Fabric::InfiniBand, interface_index: 0, interface: None };
    let (pkeys, interfaces) = (vec![0xFFFF, 0x0002, 0x8002, 0x0003, 0, 0], vec![interface.into()]);
    let port = port(device, 200, vec![gid]);
    Port { is_ethernet: false, lid, manager_lid: 1, mtu: 4096, pkeys, interfaces, ..port }
}

/// As on a ConnectX: the link-local address first, and each address as v1 and then as v2. An
/// address is `interface address/prefix`, or `-` for a hole, and `?` is another namespace's.
pub fn roce(device: &str, gbps: u16, addresses: &[&str]) -> Port {
    let all = ["eth fe80::1/64"].iter().chain(addresses);
    let entries = (0..).step_by(2).zip(all).filter_map(|(index, text)| {
        let (interface, address) = text.split_once(' ')?;
        let (ip, prefix_len) = address.split_once('/')?;
        let value = match ip.parse().unwrap() {
            IpAddr::V4(ip) => ip.to_ipv6_mapped(),
            IpAddr::V6(ip) => ip,
        };
        let interface = (interface != "?").then(|| (interface.into(), prefix_len.parse().unwrap()));
        let v1 = Gid { index, value, fabric: Fabric::RoceV1, interface_index: 2, interface };
        Some([v1.clone(), Gid { index: index + 1, fabric: Fabric::RoceV2, ..v1 }])
    });
    port(device, gbps, entries.flatten().collect())
}

#[derive(Default)]
struct Side {
    ports: Vec<Port>,
    devices: &'static [&'static str],
    verbs: VerbsConfig,
    /// The adapters on the worker's own socket.
    near: &'static [&'static str],
    cpu: usize,
}

impl Side {
    fn with(ports: impl Into<Vec<Port>>) -> Self {
        Self { ports: ports.into(), ..Self::default() }
    }

    fn candidates(&self) -> Result<Vec<Candidate>, String> {
        let devices = self.devices.iter().map(|&name| name.into()).collect();
        let config = Config { devices, verbs: self.verbs, ..Config::default() };
        candidates(
            &self.ports,
            &config,
            |name| if self.near.contains(&name) { 0 } else { 2 },
            self.cpu,
        )
    }

    fn names(&self) -> Vec<String> {
        self.candidates().unwrap().iter().map(Candidate::to_string).collect()
    }
}

/// Goes through a handshake in which only pairs that `cross` work. Gives every pair that it tries.
fn tries(
    [one, other]: [&Side; 2],
    (host, experience): (u8, &mut Experience),
    is_routed: impl Fn(&Candidate, IpAddr) -> bool,
    cross: impl Fn(&Candidate, &Candidate) -> bool,
) -> Result<Vec<[Candidate; 2]>, String> {
    let theirs = other.candidates()?;
    let port_infos = theirs.iter().map(|one| one.port_info).collect();
    let mut pairing = Pairing::new([host; 8], one.candidates()?, port_infos, is_routed)?;
    let mut tried = Vec::new();
    while let Some((ours, choice)) = pairing.next(experience) {
        let has_crossed = cross(ours, &theirs[choice]);
        tried.push([ours.clone(), theirs[choice].clone()]);
        pairing.report(has_crossed, experience);
        if has_crossed {
            break;
        }
    }
    Ok(tried)
}

/// `routes` has each destination that is not on a local subnet, and a source that leads to it.
fn link(one: &Side, other: &Side, routes: &[(&str, &str)]) -> Result<[String; 2], String> {
    let is_routed = |from: &Candidate, to: IpAddr| {
        routes.contains(&(&to.to_string(), &from.port_info.ip().to_string()))
    };
    let tried = tries([one, other], (0, &mut Experience::default()), is_routed, |_, _| true)?;
    Ok(tried[0].each_ref().map(Candidate::to_string))
}

fn two_socket_host(first_lid: u16, near: &'static [&'static str]) -> Side {
    let management = roce("mlx5_2", 25, &[&format!("eno1 10.0.0.{first_lid}/24")]);
    let ports =
        [infiniband("mlx5_0", first_lid, "ib0"), infiniband("mlx5_1", first_lid + 1, "ib1")];
    Side { near, ..Side::with([&ports[..], &[management]].concat()) }
}

#[test]
fn each_side_takes_the_infiniband_port_on_its_own_socket_and_not_the_slow_ethernet() {
    let (one, other) =
        (two_socket_host(10, &["mlx5_1", "mlx5_2"]), two_socket_host(20, &["mlx5_0"]));
    let expected = ["mlx5_1:1 (InfiniBand, LID 11, GID 0)", "mlx5_0:1 (InfiniBand, LID 20, GID 0)"];
    assert_eq!(link(&one, &other, &[]).unwrap(), expected);
}

#[test]
fn named_devices_override_speed_and_equal_ones_go_by_distance() {
    let other = two_socket_host(20, &[]);
    for (devices, expected) in [
        (&["MLX5_0"][..], "mlx5_0:1"),
        (&["ib0", "ib1"], "mlx5_1:1"),
        (&["mlx5_2:1", "mlx5_1"], "mlx5_2:1"),
        (&["lo", "eno1"], "mlx5_2:1"),
    ] {
        let one = Side { devices, ..two_socket_host(10, &["mlx5_1"]) };
        assert!(link(&one, &other, &[]).unwrap()[0].starts_with(expected), "{devices:?}");
    }
    let why = Side { devices: &["lo"], ..other }.candidates().unwrap_err();
    assert!(why.contains("SELVEDGE_DEVICES") && why.contains("mlx5_0:1, mlx5_1:1"), "{why}");
}

#[test]
fn separate_infiniband_subnets_are_never_crossed() {
    let (mut one, mut other) = (two_socket_host(10, &["mlx5_1"]), two_socket_host(20, &["mlx5_0"]));
    (one.ports[1].manager_lid, other.ports[1].manager_lid) = (7, 7);
    let [ours, theirs] = link(&one, &other, &[]).unwrap();
    assert_eq!(ours[..6], theirs[..6]);

    // With no subnet in common, the Ethernet is what is left.
    for port in &mut other.ports[..2] {
        port.gids[0].value = "fec0::1:2".parse().unwrap();
    }
    assert!(link(&one, &other, &[]).unwrap()[0].starts_with("mlx5_2:1 (RoCE v2, 10.0.0.10"));
}

#[test]
fn a_port_that_is_down_is_passed_over_and_explained() {
    let mut one = two_socket_host(10, &["mlx5_0"]);
    one.ports[0].is_active = false;
    assert!(link(&one, &two_socket_host(20, &[]), &[]).unwrap()[0].starts_with("mlx5_1:1"));
    let why = Side { devices: &["mlx5_0"], ..one }.candidates().unwrap_err();
    assert_eq!(why, "mlx5_0:1 is not active: check its cable and its subnet manager");
}

#[test]
fn a_partition_is_found_by_its_number_with_full_membership_first() {
    let in_partition = |pkey| Side {
        verbs: VerbsConfig { pkey: Some(pkey), ..VerbsConfig::default() },
        ..Side::with([infiniband("mlx5_0", 1, "ib0")])
    };
    let index = |pkey| in_partition(pkey).candidates().map(|all| all[0].pkey_index);
    assert_eq!([0x7FFF, 2, 0x8002, 0x8003].map(|pkey| index(pkey).unwrap()), [0, 2, 2, 3]);
    assert!(index(9).unwrap_err().ends_with("one of 0xffff, 0x0002, 0x8002, 0x0003"));
    assert!(link(&in_partition(2), &in_partition(2), &[]).is_ok());
    let why = link(&in_partition(2), &in_partition(0xFFFF), &[]).unwrap_err();
    assert!(why.contains("0x8002 and 0xffff; set SELVEDGE_VERBS_PKEY"), "{why}");
    assert!(link(&in_partition(3), &in_partition(3), &[]).is_err(), "two limited members");
}

#[test]
fn a_tenant_of_a_partitioned_fabric_uses_its_own_partition_with_no_setting() {
    let port = Port { pkeys: vec![0x7FFF, 0x8000, 0x8005, 0], ..infiniband("mlx5_0", 1, "ib0") };
    let tenant = Side::with([port]);
    assert_eq!(tenant.candidates().unwrap()[0].pkey_index, 2);
    assert!(link(&tenant, &tenant, &[]).is_ok());
}

#[test]
fn roce_takes_the_v2_entry_on_the_peers_subnet_whatever_holes_the_table_has() {
    let addresses =
        ["-", "? 10.9.0.1/24", "eth 10.1.0.5/24", "eth.7 10.7.0.5/24", "eth fd00::5/64"];
    let one = Side::with([roce("mlx5_0", 100, &addresses)]);
    let with = |address| link(&one, &Side::with([roce("bnxt_re0", 100, &[address])]), &[]);
    assert_eq!(with("eth 10.1.0.6/24").unwrap()[0], "mlx5_0:1 (RoCE v2, 10.1.0.5, GID 7)");
    assert_eq!(with("eth 10.7.0.6/24").unwrap()[0], "mlx5_0:1 (RoCE v2, 10.7.0.5, GID 9)");
    assert_eq!(with("eth fd00::6/64").unwrap()[0], "mlx5_0:1 (RoCE v2, fd00::5, GID 11)");
    assert!(with("eth 10.9.0.2/24").is_err(), "that address is another namespace's");
}

#[test]
fn routed_roce_follows_the_kernels_route_and_is_otherwise_tried_only_by_name() {
    let rails = |host: u8| {
        let rail = |n| roce(&format!("mlx5_{n}"), 400, &[&format!("rail{n} 10.{n}.{host}.1/31")]);
        Side::with([rail(0), rail(1)])
    };
    let found = link(&rails(1), &rails(2), &[("10.1.2.1", "10.1.1.1"), ("10.0.2.1", "192.0.2.9")]);
    let expected = ["mlx5_1:1 (RoCE v2, 10.1.1.1, GID 3)", "mlx5_1:1 (RoCE v2, 10.1.2.1, GID 3)"];
    assert_eq!(found.unwrap(), expected);
    assert!(link(&rails(1), &rails(2), &[]).unwrap_err().contains("SELVEDGE_DEVICES"));
    let named = Side { devices: &["rail1"], ..rails(1) };
    assert!(link(&named, &rails(2), &[]).unwrap()[0].starts_with("mlx5_1:1"));
}

#[test]
fn infiniband_never_pairs_with_roce_nor_ipv4_with_ipv6_even_by_name() {
    let named = |port| Side { devices: &["mlx5_0"], ..Side::with([port]) };
    let v4 = named(roce("mlx5_0", 100, &["eth 10.0.0.1/8"]));
    assert!(link(&v4, &named(infiniband("mlx5_0", 4, "ib0")), &[]).is_err());
    assert!(link(&v4, &named(roce("mlx5_0", 100, &["eth fd00::1/64"])), &[]).is_err());
}

#[test]
fn a_link_local_address_or_roce_v1_is_used_only_on_request() {
    let bare = Side::with([roce("mlx5_0", 100, &[])]);
    assert!(bare.candidates().unwrap_err().contains("give its interface an IP address"));
    assert_eq!(
        Side { devices: &["mlx5_0"], ..bare }.names(),
        ["mlx5_0:1 (RoCE v2, fe80::1, GID 1)"]
    );

    let at = |index| Side {
        verbs: VerbsConfig { gid_index: Some(index), ..VerbsConfig::default() },
        ..Side::with([roce("mlx5_0", 100, &["eth 10.0.0.1/8"])])
    };
    assert_eq!(link(&at(2), &at(2), &[]).unwrap()[0], "mlx5_0:1 (RoCE v1, 10.0.0.1, GID 2)");
    assert!(link(&at(2), &at(3), &[]).is_err());
    assert!(at(9).candidates().unwrap_err().ends_with("auto or one of 0, 1, 2, 3"));
}

#[test]
fn a_host_with_more_addresses_than_a_message_holds_still_offers_every_port() {
    let addresses: Vec<String> = (0..5).map(|vlan| format!("eth 10.{vlan}.0.1/24")).collect();
    let addresses: Vec<&str> = addresses.iter().map(String::as_str).collect();
    let ports: Vec<Port> = (0..12).map(|n| roce(&format!("mlx5_{n}"), 400, &addresses)).collect();
    let names = Side::with(ports).names();
    assert_eq!(names.len(), MAX_PORTS);
    assert!((0..12).all(|n| names.iter().any(|name| name.starts_with(&format!("mlx5_{n}:")))));
}

#[test]
fn the_sites_traffic_class_is_used_unless_one_is_set() {
    let site =
        || Side::with([Port { traffic_class: 106, ..roce("mlx5_0", 100, &["e 10.0.0.1/8"]) }]);
    let set = Side { verbs: VerbsConfig { traffic_class: Some(0), ..<_>::default() }, ..site() };
    assert_eq!([site(), set].map(|side| side.candidates().unwrap()[0].traffic_class), [106, 0]);
}

/// The compute adapters of a DGX H100, four on each socket. Its other four are for storage and management.
const COMPUTE: [&str; 8] =
    ["mlx5_0", "mlx5_3", "mlx5_4", "mlx5_5", "mlx5_6", "mlx5_9", "mlx5_10", "mlx5_11"];

/// On RoCE each rail is a /31 to its own switch.
fn eight_rails(host: u8, is_ethernet: bool, cpu: usize) -> Side {
    let compute = (0_u8..).zip(COMPUTE).map(|(rail, name)| match is_ethernet {
        true => roce(name, 400, &[&format!("rail{rail} 10.{rail}.{host}.1/31")]),
        false => Port { gbps: 400, ..infiniband(name, u16::from(host * 8 + rail), "ib") },
    });
    let others =
        [1, 2, 7, 8].map(|n| roce(&format!("mlx5_{n}"), 200, &[&format!("e 10.9{n}.0.{host}/24")]));
    let mut ports: Vec<Port> = compute.chain(others).collect();
    ports.sort_by_key(Port::name);
    Side { near: COMPUTE.chunks(4).nth(cpu / 56).unwrap(), cpu, ..Side::with(ports) }
}

fn same_name(one: &Candidate, other: &Candidate) -> bool {
    one.device == other.device
}

#[test]
fn eight_ranks_spread_over_eight_adapters_each_on_its_own_socket() {
    for devices in [&[][..], &COMPUTE] {
        for cpus in [[0, 1, 2, 3, 56, 57, 58, 59], [0, 4, 8, 12, 64, 68, 72, 76]] {
            let first = |cpu| {
                let side = Side { devices, ..eight_rails(1, false, cpu) };
                let [ours, _] = link(&side, &eight_rails(2, false, 0), &[]).unwrap();
                assert!(side.near.iter().any(|name| ours.starts_with(&format!("{name}:"))));
                ours
            };
            assert_eq!(HashSet::from(cpus.map(first)).len(), 8, "{cpus:?}");
        }
    }
}

#[test]
fn isolated_rails_cost_one_miss_and_are_then_remembered() {
    for is_ethernet in [false, true] {
        let (mut experience, own) = (Experience::default(), eight_rails(1, is_ethernet, 1));
        for (host, cpu, expected) in [(2, 60, 2), (2, 61, 1), (3, 60, 1)] {
            let sides = [&own, &eight_rails(host, is_ethernet, cpu)];
            let tried = tries(sides, (host, &mut experience), |_, _| true, same_name).unwrap();
            let [ours, theirs] = tried.last().unwrap();
            assert!(same_name(ours, theirs) && ours.port_info.gbps == 400, "{tried:?}");
            assert_eq!(tried.len(), expected);
        }
    }
}

#[test]
fn a_table_for_each_rail_leads_to_the_right_pair_at_once() {
    let rail = |ip: IpAddr| ip.to_string().split('.').nth(1).map(str::to_owned);
    let is_routed = |from: &Candidate, to| rail(from.port_info.ip()) == rail(to);
    let sides = [&eight_rails(1, true, 2), &eight_rails(2, true, 57)];
    let tried = tries(sides, (2, &mut Experience::default()), is_routed, same_name).unwrap();
    assert!(matches!(&tried[..], [[ours, _]] if ours.port_info.gbps == 400), "{tried:?}");
}

#[test]
fn a_dead_rail_is_tried_once_for_a_host_and_a_dead_fabric_only_a_few_times() {
    let sides = [&eight_rails(1, false, 0), &eight_rails(2, false, 0)];
    let mut experience = Experience::default();
    let mut count = |cross: fn(&Candidate, &Candidate) -> bool| {
        tries(sides, (2, &mut experience), |_, _| true, cross).unwrap().len()
    };
    let avoids_the_first = |_: &Candidate, theirs: &Candidate| theirs.device != "mlx5_0";
    assert_eq!([count(avoids_the_first), count(avoids_the_first), count(|_, _| false)], [2, 1, 4]);
}

#[test]
fn rails_are_the_other_ports_of_the_best_kind_and_a_fast_port_takes_two() {
    let further = |side: Side, first: &str| {
        let all = side.candidates().unwrap();
        let mut used = vec![all.iter().find(|it| it.device == first).unwrap().clone()];
        while let Ok(left) = Occupied::by(used.clone()).leaves(all.clone()) {
            used.push(left[0].clone());
        }
        used.into_iter().skip(1).map(|it| it.device).collect::<Vec<_>>()
    };
    assert_eq!(further(two_socket_host(10, &[]), "mlx5_0"), ["mlx5_1"]);
    assert_eq!(further(two_socket_host(10, &[]), "mlx5_2"), ["mlx5_0", "mlx5_1"], "faster ones");
    let rails = further(eight_rails(1, false, 0), "mlx5_0");
    assert!(
        rails.len() == 15 && rails.iter().all(|name| COMPUTE.contains(&&name[..])),
        "{rails:?}"
    );
}
