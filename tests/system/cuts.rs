//! A network that falls silent between two hosts, and a host that starts a process again.

use std::time::Duration;

use selvedge::{Event, Transport};

use crate::flows::{assert_blames, hear, tell};
use crate::namespaces::{Hosts, settings_for};
use crate::node::Node;
use crate::ordeals::{self, close_the_window, count_from};
use crate::process::{Process, assert_has};
use crate::usage::clock;

on_each! {
    a_link_that_goes_down_fails_its_peers_in_time,
    a_silent_network_fails_its_peers_in_time,
    a_path_that_drops_only_long_packets_fails_its_peer_in_time,
    an_outage_shorter_than_the_timeout_fails_no_peer
    => uring, epoll
}

on_each!(a_restarted_peer_is_reached_by_nothing_old => shm, uring, epoll);

/// Only in a namespace is it certain which ports are free.
fn a_restarted_peer_is_reached_by_nothing_old(transport: Transport) {
    let Some(hosts) = Hosts::new() else { return };
    ordeals::restart(&|more| hosts.start(0, &format!("transports={transport} devices=lo {more}")));
}

fn a_link_that_goes_down_fails_its_peers_in_time(transport: Transport) {
    cut(transport, |hosts| _ = hosts.ip(1, "link set wire down"));
}

fn a_silent_network_fails_its_peers_in_time(transport: Transport) {
    cut(transport, |hosts| hosts.silence(0, true));
}

/// As a path does whose MTU is smaller than its ends think. New connections work, until they are used.
fn a_path_that_drops_only_long_packets_fails_its_peer_in_time(transport: Transport) {
    let Some(hosts) = Hosts::new() else { return };
    let settings = format!("peer_timeout=3s {}", settings_for(transport));
    let (mut a, mut b) = (hosts.start(0, &settings), hosts.start(1, &settings));
    a.link(&mut b);
    hosts.run(0, "tc qdisc add dev wire root tbf rate 1gbit burst 1000 limit 1mb");
    a.run(|me| me.send(me.peer(), 0, 9000).unwrap());
    a.set("cut_at", now().as_micros()).set("timeout", 3).run(learn_of_the_cut);
}

fn an_outage_shorter_than_the_timeout_fails_no_peer(transport: Transport) {
    let Some(hosts) = Hosts::new() else { return };
    let settings = format!("peer_timeout=5s {}", settings_for(transport));
    let mut pairs = STATES.map(|(_, set_up)| {
        let (mut a, mut b) = (hosts.start(0, &settings), hosts.start(1, &settings));
        a.link(&mut b);
        set_up(&mut a, &mut b);
        (a, b)
    });
    hosts.silence(0, true);
    let ends_at = std::time::Instant::now() + Duration::from_millis(4500);
    pairs
        .iter_mut()
        .for_each(|(a, b)| [a, b].into_iter().for_each(|it| _ = it.run(|me| me.busy = false)));
    std::thread::sleep(ends_at.saturating_duration_since(std::time::Instant::now()));
    hosts.silence(0, false);
    std::thread::sleep(Duration::from_secs(3));
    for (a, b) in &mut pairs {
        b.begin(|me| _ = hear(me.worker.as_mut().unwrap(), me.peers[0]));
        a.run(|me| tell(me.worker.as_mut().unwrap(), me.peers[0], 0));
        b.finish();
    }
}

/// Brings a linked pair into the state that the cut finds it in.
type Setup = fn(&mut Process, &mut Process);

const STATES: [(&str, Setup); 3] = [
    ("idle", |_, _| {}),
    ("with a closed window", close_the_window),
    ("in mid-transfer", |a, b| {
        close_the_window(a, b);
        // The window opens, and the sender goes on only after the cut.
        a.run(|me| me.busy = true);
        b.run(|me| (0..20).for_each(|_| _ = me.worker().wait(Some(Duration::from_millis(1)))));
    }),
];

fn now() -> Duration {
    clock(libc::CLOCK_MONOTONIC)
}

/// `CUT_SECONDS` is the peer timeout.
fn cut(transport: Transport, sever: fn(&Hosts)) {
    let Some(hosts) = Hosts::new() else { return };
    let timeout = count_from("CUT_SECONDS", 3);
    let settings = format!("peer_timeout={timeout}s {}", settings_for(transport));
    let mut sides = Vec::new();
    for (state, set_up) in STATES {
        let (mut a, mut b) = (hosts.start(0, &settings), hosts.start(1, &settings));
        a.link(&mut b);
        set_up(&mut a, &mut b);
        sides.extend([(state, a), (state, b)]);
    }
    sever(&hosts);
    let cut_at = now().as_micros();
    for (_, side) in &mut sides {
        side.set("cut_at", cut_at).set("timeout", timeout).begin(learn_of_the_cut);
    }
    for (state, side) in &mut sides {
        println!("{transport}, {state}: known after {} of {timeout} s", side.finish());
    }
}

/// The kernel's timers keep time under load. This process may not, so once the limit has passed
/// it gets a few more turns, however late.
fn learn_of_the_cut(me: &mut Node) {
    let cut_at = Duration::from_micros(me.get("cut_at"));
    let (due, mut late_turns) = (cut_at + Duration::from_secs(me.get("timeout")) * 3 / 2, 0);
    let error = loop {
        match me.worker().next_event() {
            Some(Event::Failed { error, .. }) => break error,
            Some(_) => continue,
            None => assert!(late_turns < 10, "the peer has not failed"),
        }
        let left = due.saturating_sub(now());
        late_turns += u32::from(left.is_zero());
        std::thread::sleep(Duration::from_millis(5));
        me.worker().wait(Some(left));
    };
    me.say(format!("{:.2?}", now() - cut_at));
    assert_has(
        &error.to_string(),
        &[&format!("pid {} ", me.get::<i32>("pid")), "SELVEDGE_PEER_TIMEOUT"],
    );
    assert_blames(&error, me.peer());
    for request in std::mem::take(&mut me.pending) {
        assert_blames(&me.outcome(request).unwrap_err(), me.peer());
    }
}
