//! Which adapter, address and class of service a link gets.

use selvedge::{Context, Transport};

use super::capture::{Packet, packets_during};
use crate::flows::exchange;
use crate::process::{Process, assert_has};
use crate::rig::*;
use crate::wire::{NoIpv4, gid_index, ipv4_gid, ipv6_gid};

const IPV4: [&str; 2] = ["10.77.0.1", "10.77.0.2"];
const IPV6: [&str; 2] = ["fd77::1", "fd77::2"];

#[track_caller]
fn assert_sends(a: &mut Process, b: &mut Process, sources: [&str; 2], traffic_class: u8) {
    let expected = sources.map(|ip| Packet { source: ip.parse().unwrap(), traffic_class });
    assert_eq!(packets_during(|| exchange(a, b, 5)), expected);
    for (end, side) in [a, b].into_iter().enumerate() {
        assert_has(&side.run(say_adapter), &[&format!("rxe{end}:1 (RoCE v2, {}, ", sources[end])]);
    }
}

/// A process that takes this machine for another, so that it cannot share memory with the rest.
fn on_another_host() -> Process {
    let boot_id = "/proc/sys/kernel/random/boot_id";
    let script = format!(
        r#"id=$(mktemp) && cat /proc/sys/kernel/random/uuid >"$id" &&
           mount --bind "$id" {boot_id} && exec "$@""#
    );
    Process::under(&["unshare", "--mount", "sh", "-c", &script, "sh"])
}

#[test]
fn between_hosts_verbs_needs_no_setting() {
    let Some(_lab) = whole_lab() else { return };
    let [mut a, mut b] = [Process::under(&[]), on_another_host()].map(|one| one.with_worker(""));
    link_by_verbs(&mut a, &mut b);
    exchange(&mut a, &mut b, 5);
    a.run(|me| assert!(me.path().passed_over.iter().map(|one| one.transport).eq([Transport::Shm])));

    let mut neighbour = Process::under(&[]).with_worker("");
    a.link(&mut neighbour);
    a.run(|me| assert_eq!(me.path().transport, Transport::Shm));
}

#[test]
fn devices_are_named_by_adapter_port_or_interface() {
    let Some(_lab) = whole_lab() else { return };
    for (devices, expected) in [
        ("auto", &["rxe0:1", "rxe1:1"][..]),
        ("rxe1", &["rxe1:1"]),
        ("RXE1:1", &["rxe1:1"]),
        ("lab1", &["rxe1:1"]),
        ("lo,rxe0", &["rxe0:1"]),
        ("rxe1,rxe0", &["rxe1:1", "rxe0:1"]),
        ("lo", &[]),
    ] {
        let all = Context::builder().force("devices", devices).build().unwrap().transports();
        let verbs = all.iter().find(|one| one.transport == Transport::Verbs).unwrap();
        // A port is listed once for each of its addresses.
        let by_ipv4 = verbs.adapters.iter().filter(|adapter| adapter.contains("10.77.0."));
        let ports: Vec<_> = by_ipv4.filter_map(|adapter| adapter.split(' ').next()).collect();
        assert_eq!((&ports[..], verbs.unusable.is_some()), (expected, expected.is_empty()));
    }
}

#[test]
fn an_interface_or_an_adapter_alone_is_enough_to_link_by_ipv4() {
    let Some(lab) = whole_lab() else { return };
    let (mut a, mut b) = (lab.start(0, "devices=lab0"), lab.start(1, "devices=rxe1"));
    link_by_verbs(&mut a, &mut b);
    assert_sends(&mut a, &mut b, IPV4, 0);
}

#[test]
fn adapters_that_have_only_ipv6_need_no_setting() {
    let Some(lab) = whole_lab() else { return };
    let _no_ipv4 = NoIpv4::new();
    let (mut a, mut b) = lab.pair("");
    assert_sends(&mut a, &mut b, IPV6, 0);
}

#[test]
fn the_gid_index_and_the_traffic_class_show_on_the_wire() {
    let Some(lab) = whole_lab() else { return };
    for (gid, sources) in [(ipv4_gid as fn(_) -> _, IPV4), (ipv6_gid, IPV6)] {
        let [mut a, mut b] = [0, 1].map(|end| {
            let index = gid_index(end, &gid(end)).unwrap();
            // Soft-RoCE has one partition and no service levels, so those need only do no harm.
            let more = "verbs_traffic_class=104 verbs_service_level=3 verbs_pkey=0xffff";
            lab.start(end, &format!("verbs_gid_index={index} {more}"))
        });
        link_by_verbs(&mut a, &mut b);
        assert_sends(&mut a, &mut b, sources, 104);
    }
}

#[test]
fn a_side_that_is_held_to_ipv6_has_the_other_follow() {
    let Some(lab) = whole_lab() else { return };
    let index = gid_index(1, &ipv6_gid(1)).unwrap();
    let (mut a, mut b) = (lab.start(0, ""), lab.start(1, &format!("verbs_gid_index={index}")));
    link_by_verbs(&mut a, &mut b);
    assert_sends(&mut a, &mut b, IPV6, 0);
}
