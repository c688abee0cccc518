//! Two hosts with two networks between them, whose connections are reset, cut and flapped.

use std::time::Duration;

use selvedge::{Event, Transport};

use crate::endless::Endless;
use crate::flows::TRANSFERS;
use crate::namespaces::{Hosts, SECOND_IPS, WIRES, settings_for};
use crate::ordeals::count_from;
use crate::process::{Process, assert_has, eventually};

on_each! {
    traffic_of_every_kind_goes_on_through_resets_cuts_and_flaps,
    long_messages_take_both_rails_and_short_ones_only_one,
    a_stopped_peer_whose_connection_is_reset_is_not_dead,
    a_killed_peer_is_no_failover
    => uring, epoll
}

fn linked(hosts: &Hosts, settings: &str) -> (Process, Process) {
    let (mut a, mut b) = (hosts.start(0, settings), hosts.start(1, settings));
    a.link(&mut b);
    (a, b)
}

/// `FAULTS` is their number in all.
fn traffic_of_every_kind_goes_on_through_resets_cuts_and_flaps(transport: Transport) {
    let Some(hosts) = Hosts::with_two_wires() else { return };
    // By default the two transports share the kinds of traffic between them.
    let faults = count_from("FAULTS", 27) as usize;
    let first = if transport == Transport::Uring { 0 } else { 8 };
    let each = (faults / TRANSFERS.len()).max(3);
    let mut slowest = [Duration::ZERO; 3];
    for (turn, start) in (0..faults).step_by(each).enumerate() {
        let transfer = (first + turn) % TRANSFERS.len();
        let mut traffic = Endless::begin(linked(&hosts, settings_for(transport)), transfer);
        traffic.await_traffic(100, |_| true);
        for fault in start..faults.min(start + each) {
            let wire = fault / 3 % 2;
            match fault % 3 {
                0 => hosts.reset_connections(fault / 3 % 2),
                1 => hosts.silence(wire, true),
                _ => _ = hosts.ip(fault / 6 % 2, &format!("link set {} down", WIRES[wire])),
            }
            slowest[fault % 3] = slowest[fault % 3].max(traffic.await_traffic(100, |_| true));
            match fault % 3 {
                0 => {}
                1 => hosts.silence(wire, false),
                _ => _ = hosts.ip(fault / 6 % 2, &format!("link set {} up", WIRES[wire])),
            }
        }
        eventually("a failover to be counted", || {
            traffic.reports().iter().any(|side| side.failovers > 0)
        });
    }
    println!(
        "{transport}: 100 more operations took at most {slowest:.2?} after a reset, a cut and a flap"
    );
}

fn long_messages_take_both_rails_and_short_ones_only_one(transport: Transport) {
    let Some(hosts) = Hosts::with_two_wires() else { return };
    for wire in WIRES {
        hosts.run(
            0,
            &format!("tc qdisc add dev {wire} root tbf rate 200mbit burst 64kb latency 5ms"),
        );
    }
    let (mut a, mut b) = linked(&hosts, settings_for(transport));
    b.begin(|me| (0..1000).for_each(|tag| me.receive(me.peer(), tag, 1000).unwrap()));
    a.run(|me| {
        (0..1000).for_each(|tag| me.send(me.peer(), tag, 1000).unwrap());
        assert_eq!(me.path().lanes.len(), 1);
    });
    b.finish();
    b.begin(|me| (0..4).for_each(|tag| me.receive(me.peer(), tag, 8 << 20).unwrap()));
    a.run(|me| {
        (0..4).for_each(|tag| me.send(me.peer(), tag, 8 << 20).unwrap());
        let path = me.path();
        assert!(path.lanes.len() == 2 && path.failovers == 0, "{path}");
        assert!(
            path.lanes.iter().all(|lane| lane.bytes_sent > 8 << 20 && lane.is_encrypted),
            "{path}"
        );
    });
    b.finish();
}

#[test]
fn named_devices_confine_the_lanes() {
    let Some(hosts) = Hosts::with_two_wires() else { return };
    for confined in [0, 1] {
        let start = |host| hosts.start(host, if host == confined { "devices=wire" } else { "" });
        let (mut a, mut b) = (start(0), start(1));
        a.link(&mut b);
        (0..3).for_each(|_| a.talk(&mut b));
        a.run(|me| assert_eq!(me.path().lanes.len(), 1, "{}", me.path()));
    }
}

#[test]
fn a_link_moves_back_when_its_better_rail_returns() {
    let Some(hosts) = Hosts::with_two_wires() else { return };
    let (mut a, mut b) = linked(&hosts, "");
    for (is_silent, rail) in [(true, SECOND_IPS[1]), (false, crate::namespaces::IPS[1])] {
        hosts.silence(0, is_silent);
        eventually("the short messages to change rails", || {
            b.begin(|me| me.receive(me.peer(), 0, 8).unwrap());
            a.run(|me| me.send(me.peer(), 0, 8).unwrap());
            b.finish();
            a.run(|me| {
                let first = me.path().lanes[0].remote.ip();
                me.say(first);
            }) == rail
        });
    }
}

#[test]
fn a_new_dial_gives_a_stalled_link_its_path() {
    let Some(hosts) = Hosts::with_two_wires() else { return };
    let settings = "key=k devices=wire peer_timeout=1h";
    let (mut client, mut server) = (hosts.start(0, settings), hosts.start(1, settings));
    let port = server.listen("0.0.0.0");
    client.link(&mut server);
    hosts.silence(0, true);
    server.begin(|me| me.receive(me.peer(), 0, 8).unwrap());
    client.run(|me| me.send(me.peer(), 0, 8).unwrap());
    client.dial(SECOND_IPS[1], port);
    server.finish();
    client.run(|me| assert_eq!(me.peers[0], me.peers[1]));
}

fn a_stopped_peer_whose_connection_is_reset_is_not_dead(transport: Transport) {
    let Some(hosts) = Hosts::new() else { return };
    let settings = format!("peer_timeout=2s {}", settings_for(transport));
    let (mut pairs, stopped) = ([(); 2].map(|()| linked(&hosts, &settings)), libc::SIGCONT);
    pairs[0].0.stop();
    pairs[1].1.stop();
    hosts.reset_connections(0);
    std::thread::sleep(Duration::from_secs(4));
    for (a, b) in &mut pairs {
        a.signal(stopped);
        b.signal(stopped);
        a.talk(b);
        a.run(|me| {
            let cause = me.event(|event| match event {
                Event::Failover { cause, .. } => Some(cause),
                _ => None,
            });
            assert_has(&cause, &["192.0.2.1", "reset"]);
        });
    }
}

fn a_killed_peer_is_no_failover(transport: Transport) {
    let Some(hosts) = Hosts::with_two_wires() else { return };
    for kills_dialler in [false, true] {
        // With this timeout, only the refusal of a new lane can end the test.
        let (mut a, mut b) =
            linked(&hosts, &format!("peer_timeout=1h {}", settings_for(transport)));
        a.talk(&mut b);
        let (victim, mut survivor) = if kills_dialler { (a, b) } else { (b, a) };
        survivor.run(|me| while me.worker().next_event().is_some() {});
        victim.signal(libc::SIGKILL);
        survivor.run(|me| match me.event(Some) {
            Event::Failed { error, .. } => assert_has(&error.to_string(), &["its process ended"]),
            event => panic!("{event:?}"),
        });
    }
}
