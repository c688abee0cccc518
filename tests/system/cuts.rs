//! A network that falls silent between two hosts, and a host that starts a process again.

use std::time::Duration;

use selvedge::{Event, Transport};

use crate::flows::assert_blames;
use crate::namespaces::{Hosts, IPS, settings_for};
use crate::node::Node;
use crate::ordeals::{self, close_the_window, count_from};
use crate::process::{Process, assert_has};
use crate::usage::clock;

on_each! {
    a_link_that_goes_down_fails_its_peers_within_the_timeout,
    a_silent_network_fails_its_peers_within_the_timeout
    => uring, epoll
}

on_each!(a_restarted_peer_is_reached_by_nothing_old => shm, uring, epoll);

/// Only in a namespace is it certain which ports are free.
fn a_restarted_peer_is_reached_by_nothing_old(transport: Transport) {
    let Some(hosts) = Hosts::new() else { return };
    ordeals::restart(&|more| hosts.start(0, &format!("transports={transport} devices=lo {more}")));
}

fn a_link_that_goes_down_fails_its_peers_within_the_timeout(transport: Transport) {
    cut(transport, |hosts| _ = hosts.ip(1, "link set wire down"));
}

fn a_silent_network_fails_its_peers_within_the_timeout(transport: Transport) {
    cut(transport, |hosts| {
        // Packets go out on the wire, where nobody takes them.
        let nobody = "lladdr 02:00:00:00:00:09 dev wire";
        hosts.ip(0, &format!("neighbour replace {} {nobody}", IPS[1]));
        hosts.ip(1, &format!("neighbour replace {} {nobody}", IPS[0]));
    });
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

/// The kernel's timers keep time under load. This process may not, so once the timeout has passed
/// it gets a few more turns, however late.
fn learn_of_the_cut(me: &mut Node) {
    let cut_at = Duration::from_micros(me.get("cut_at"));
    let (due, mut late_turns) = (cut_at + Duration::from_secs(me.get("timeout")), 0);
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
