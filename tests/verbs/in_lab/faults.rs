//! A wire that loses packets, falls silent or goes down under a link.

use std::time::{Duration, Instant};

use selvedge::{Envelope, ErrorKind, Event, Selector};

use crate::flows::*;
use crate::holdings::Holdings;
use crate::node::{Node, payload};
use crate::ordeals::restart;
use crate::process::{assert_has, eventually};
use crate::rig::{link_by_verbs, whole_lab};
use crate::wire::{BOTH_WAYS, Loss, Outage};

const SHORT_TIMEOUT: &str = "peer_timeout=4s";

#[test]
fn one_packet_in_a_hundred_is_lost_and_no_byte_is() {
    let Some(lab) = whole_lab() else { return };
    let loss = Loss::one_percent();
    let (mut a, mut b) = lab.pair("spin=0");
    exchange(&mut a, &mut b, 150);
    let packets = loss.packets();
    assert!((5..packets.passed / 20).contains(&packets.dropped), "{packets:?}");
}

fn run_transfer(me: &mut Node) {
    let mut flow = [TRANSFERS[me.get::<usize>("transfer")].flow(me, me.get("leads"))];
    flow[0].count = me.get("count");
    drive(me.worker(), &mut flow, sleep_in_wait, |_, _| {});
    flow[0].assert_whole();
    // An owner's region has to outlast the step.
    std::mem::forget(flow);
}

#[test]
fn accesses_and_collectives_lose_nothing_with_their_packets() {
    let Some(lab) = whole_lab() else { return };
    let loss = Loss::one_percent();
    let (mut a, mut b) = lab.pair("spin=0");
    a.set("loses_packets", true);
    let accesses = [true, false].map(|direct| {
        [
            (Transfer::Puts(direct), 12),
            (Transfer::Gets(direct), 6),
            (Transfer::Atomics(direct), 200),
        ]
    });
    let accesses = accesses.into_iter().flatten().map(|(transfer, count)| (transfer, count, 1));
    for (transfer, count, theirs) in accesses.chain([(Transfer::Collectives, 6, 6)]) {
        b.set("transfer", transfer.index()).set("leads", false).set("count", theirs);
        b.begin(run_transfer);
        a.set("transfer", transfer.index())
            .set("leads", true)
            .set("count", count)
            .run(run_transfer);
        b.finish();
    }
    let packets = loss.packets();
    println!("{packets:?}");
    assert!(packets.dropped >= 5, "{packets:?}");
}

/// Only in the lab is it certain which ports are free.
#[test]
fn a_restarted_peer_is_reached_by_nothing_old() {
    let Some(lab) = whole_lab() else { return };
    restart(&|more| lab.start(0, more));
}

#[test]
fn a_read_on_a_silent_path_times_out_and_its_message_comes_later() {
    const LEN: usize = 300_001;
    let Some(lab) = whole_lab() else { return };
    let (mut sender, mut receiver) = lab.pair("peer_timeout=60s");
    sender.run(|me| {
        let to = Envelope::new(me.peer(), 0);
        me.worker().send(to, payload(0, LEN), 0);
    });
    receiver.run(|me| {
        me.worker().probe_blocking(Selector::tag(0)).unwrap();
        // Until its own packets are acknowledged, it would not give the adapter the buffer.
        while me.worker().wait(Some(Duration::from_secs(1))) {}
    });
    let loss = Loss::total(BOTH_WAYS);
    receiver.run(|me| {
        let soon = Selector::tag(0).deadline(Instant::now() + Duration::from_millis(500));
        let receive = me.worker().receive(soon, vec![0; LEN], 0);
        assert_eq!(me.worker().wait_for(receive).result.unwrap_err().kind(), ErrorKind::TimedOut);
    });
    drop(loss);
    receiver.run(|me| me.receive(me.peer(), 0, LEN).unwrap());
}

fn bytes_on_the_wire() -> u64 {
    let count = std::fs::read_to_string("/sys/class/net/lab0/statistics/tx_bytes").unwrap();
    count.trim().parse().unwrap()
}

#[test]
fn a_silence_shorter_than_the_peer_timeout_loses_nothing() {
    let Some(lab) = whole_lab() else { return };
    let (mut a, mut b) = lab.pair("peer_timeout=30s");
    let loss = Loss::total(BOTH_WAYS);
    a.set("count", 10).begin(exchange_with_newest);
    b.set("count", 10).begin(exchange_with_newest);
    eventually("a packet to be lost", || loss.packets().dropped > 0);
    // Longer than a queue pair lasts.
    std::thread::sleep(Duration::from_secs(3));
    loss.relent();
    a.finish();
    b.finish();
}

fn stream_until_the_peer_fails(me: &mut Node) {
    let mut flows = Flow::both_ways(me.peer(), u64::MAX);
    drive(me.worker(), &mut flows, sleep_in_wait, |_, _| {});
    assert!(flows.iter().all(|flow| flow.succeeded > 0 && flow.error.is_some()));
    assert_no_more_completions(me.worker());
    let events: Vec<_> = std::iter::from_fn(|| me.worker().next_event()).collect();
    let failed = matches!(events[..], [Event::Arrived { .. }, .., Event::Failed { peer, .. }] if peer == me.peer());
    assert!(failed, "{events:?}");
}

/// TCP goes on working, but is not allowed to carry the link.
fn ends_the_link_and_allows_a_new_one<Fault>(make_fault: impl FnOnce() -> Fault) {
    let Some(lab) = whole_lab() else { return };
    let (mut a, mut b) = lab.pair(SHORT_TIMEOUT);
    exchange(&mut a, &mut b, 20);
    let before = [&mut a, &mut b].map(|side| {
        side.run(|me| assert_no_more_completions(me.worker()));
        Holdings::of(side)
    });
    let idle = bytes_on_the_wire();
    a.begin(stream_until_the_peer_fails);
    b.begin(stream_until_the_peer_fails);
    eventually("the traffic to flow", || bytes_on_the_wire() > idle + (2 << 20));
    let fault = make_fault();
    for side in [&mut a, &mut b] {
        side.finish();
        eventually("the queue pair to go", || Holdings::of(side).queue_pairs == 0);
    }
    drop(fault);
    link_by_verbs(&mut a, &mut b);
    exchange(&mut a, &mut b, 10);
    before[0].await_return(&a);
    before[1].await_return(&b);
}

#[test]
fn a_port_that_goes_down_ends_each_operation_once_and_works_again_when_it_is_up() {
    ends_the_link_and_allows_a_new_one(Outage::new);
}

#[test]
fn a_lasting_silence_ends_each_operation_once_and_a_new_link_works_after_it() {
    ends_the_link_and_allows_a_new_one(|| Loss::total(BOTH_WAYS));
}

#[test]
fn a_port_that_goes_down_fails_a_peer_that_was_idle_until_then() {
    let Some(lab) = whole_lab() else { return };
    let (mut a, mut b) = lab.pair(SHORT_TIMEOUT);
    b.begin(|me| {
        // If the adapter took the message before the port's event came, TCP retransmits it.
        let ended = me.receive(me.peer(), 0, 8).and_then(|()| me.receive(me.peer(), 0, 8));
        me.say(format!("{:?}", ended.unwrap_err()));
    });
    std::thread::sleep(Duration::from_secs(1));
    let _outage = Outage::new();
    a.run(|me| _ = me.send(me.peer(), 0, 8));
    assert_has(&b.finish(), &["PeerFailed"]);
}
