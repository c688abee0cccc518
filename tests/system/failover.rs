//! Two hosts with two networks between them, whose connections are reset, cut and flapped.

use std::path::Path;
use std::time::{Duration, Instant};

use selvedge::{Event, Transport};

use crate::flows::{self, TRANSFERS};
use crate::namespaces::{Hosts, SECOND_IPS, WIRES, settings_for};
use crate::node::Node;
use crate::ordeals::count_from;
use crate::process::{PATIENCE, Process, assert_has, eventually};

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

/// Runs a flow for ever, and keeps a file up to date with its rounds, successes and failovers.
fn flow_and_report(me: &mut Node) {
    let (peer, file, mut rounds) = (me.peer(), me.get::<String>("file"), 0_u64);
    let flow = TRANSFERS[me.get::<usize>("transfer")].flow(me, me.get("leads"));
    let (nap, mut reported) =
        (|worker: &mut _| _ = selvedge::Worker::wait(worker, Some(TICK)), Instant::now());
    flows::drive(me.worker(), &mut [flow], nap, |worker, flows| {
        assert!(flows[0].error.is_none(), "{:?}", flows[0].error);
        if reported.elapsed() >= TICK {
            (rounds, reported) = (rounds + 1, Instant::now());
            let failovers = worker.path(peer).unwrap().failovers;
            std::fs::write(
                format!("{file}.new"),
                format!("{rounds} {} {failovers}", flows[0].succeeded),
            )
            .unwrap();
            std::fs::rename(format!("{file}.new"), &file).unwrap();
        }
    });
}

const TICK: Duration = Duration::from_millis(2);

fn report(file: &Path) -> [u64; 3] {
    let text = std::fs::read_to_string(file).unwrap_or("0 0 0".into());
    text.split(' ').map(|word| word.parse().unwrap()).collect::<Vec<_>>().try_into().unwrap()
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
        let (folder, transfer) = (tempfile::tempdir().unwrap(), (first + turn) % TRANSFERS.len());
        let files = ["leader", "follower"].map(|name| folder.path().join(name));
        let (a, b) = linked(&hosts, settings_for(transport));
        let mut sides = [a, b];
        for ((side, file), leads) in sides.iter_mut().zip(&files).zip([true, false]) {
            side.set("file", file.display()).set("transfer", transfer).set("leads", leads);
            side.begin(flow_and_report);
        }
        let mut await_traffic = || {
            let (began, before) = (Instant::now(), files.each_ref().map(|file| report(file)));
            // More than had been under way.
            let has_moved = |at: usize| report(&files[at])[0] > before[at][0] + 1;
            while !(report(&files[0])[1] > before[0][1] + 100 && has_moved(0) && has_moved(1)) {
                if began.elapsed() > PATIENCE / 2 {
                    let stuck = usize::from(has_moved(0));
                    panic!("{:?} has stopped: {}", TRANSFERS[transfer], sides[stuck].finish());
                }
                std::thread::sleep(TICK);
            }
            began.elapsed()
        };
        await_traffic();
        for fault in start..faults.min(start + each) {
            let wire = fault / 3 % 2;
            match fault % 3 {
                0 => hosts.reset_connections(fault / 3 % 2),
                1 => hosts.silence(wire, true),
                _ => _ = hosts.ip(fault / 6 % 2, &format!("link set {} down", WIRES[wire])),
            }
            slowest[fault % 3] = slowest[fault % 3].max(await_traffic());
            match fault % 3 {
                0 => {}
                1 => hosts.silence(wire, false),
                _ => _ = hosts.ip(fault / 6 % 2, &format!("link set {} up", WIRES[wire])),
            }
        }
        eventually("a failover to be counted", || files.iter().any(|file| report(file)[2] > 0));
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
