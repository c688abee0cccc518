//! Queue pairs that break under a link, which goes on by TCP or another port.

use std::time::Duration;

use selvedge::{
    Access, Atomic, Envelope, Error, ErrorKind, Event, Outcome, RegionOptions, RemoteKey, Rights,
    Selector, Transport,
};

use crate::endless::Endless;
use crate::fabric::Fabric;
use crate::flows::{TRANSFERS, Transfer, exchange};
use crate::holdings::Holdings;
use crate::node::{Node, deadline, payload};
use crate::ordeals::count_from;
use crate::process::{Process, assert_has, context, eventually};
use crate::rig::*;
use crate::wire::{BOTH_WAYS, Loss, Outage, Spare};

const WITH_TCP: &str = "transports=verbs,tcp spin=0";
/// More than a flow has in flight.
const ENOUGH: u64 = 8;

/// The wire falls silent both ways or one way, or a port goes down.
fn break_wire(kind: usize) -> Box<dyn Send> {
    match kind % 3 {
        0 => Box::new(Loss::total(BOTH_WAYS)),
        1 => Box::new(Outage::new()),
        _ => Box::new(Loss::total(&["lab1"])),
    }
}

/// `FAULTS` is their number in all.
#[test]
fn traffic_of_every_kind_moves_to_tcp_and_back() {
    let Some(lab) = whole_lab() else { return };
    let faults = count_from("FAULTS", 6) as usize;
    // The adapter's own atomics are the exception, and have a test of their own.
    let kinds: Vec<_> = TRANSFERS.into_iter().filter(|&it| it != Transfer::Atomics(true)).collect();
    let (each, mut slowest) = ((faults / kinds.len()).max(1), [Duration::ZERO; 3]);
    for (turn, start) in (0..faults).step_by(each).enumerate() {
        // The stride is coprime to their number, so a short run still takes unlike kinds.
        let mut traffic = Endless::begin(lab.pair(WITH_TCP), kinds[turn * 3 % kinds.len()].index());
        traffic.await_traffic(ENOUGH, |side| side.adapter.is_some());
        for fault in start..faults.min(start + each) {
            let (before, broken) = (traffic.reports()[0].failovers, break_wire(fault));
            let on_tcp = traffic.await_traffic(0, |side| side.adapter.is_none());
            slowest[fault % 3] = slowest[fault % 3].max(on_tcp);
            traffic.await_traffic(ENOUGH, |side| side.adapter.is_none() && side.failovers > before);
            drop(broken);
            traffic.await_traffic(ENOUGH, |side| side.adapter.is_some());
        }
    }
    println!(
        "traffic resumed within {slowest:.2?} of silence, a port going down and half a silence"
    );
}

/// The second side has both adapters, and prefers the one across the wire.
fn with_a_second_port(lab: &Fabric) -> (Process, Process) {
    let on_first_cpu = Process::under(&["taskset", "-c", "0"]);
    let second = on_first_cpu.with_worker("transports=verbs devices=lo,rxe1,rxe0 spin=0");
    (lab.start(0, "spin=0"), second)
}

#[test]
fn traffic_moves_to_another_port_with_no_tcp() {
    let Some(lab) = whole_lab() else { return };
    for transfer in [0, 5] {
        let (mut a, mut b) = with_a_second_port(&lab);
        link_by_verbs(&mut a, &mut b);
        assert_has(&b.run(say_adapter), &["rxe1"]);
        let mut traffic = Endless::begin((a, b), transfer);
        traffic.await_traffic(ENOUGH, |_| true);
        let _loss = Loss::total(BOTH_WAYS);
        traffic.await_traffic(ENOUGH, |side| side.adapter == Some(0) && side.failovers == 1);
    }
}

#[test]
fn a_new_link_tries_the_next_pair_of_ports() {
    let Some(lab) = whole_lab() else { return };
    let (mut a, mut b) = with_a_second_port(&lab);
    let loss = Loss::total(BOTH_WAYS);
    link_by_verbs(&mut a, &mut b);
    assert_has(&b.run(say_adapter), &["rxe0"]);
    assert!(loss.packets().dropped > 0);
    exchange(&mut a, &mut b, 5);
}

fn say_transport(me: &mut Node) {
    let transport = me.path().transport;
    me.say(transport);
}

fn talk_until_on(transport: Transport, a: &mut Process, b: &mut Process) {
    eventually("the link to change its transport", || {
        exchange(a, b, 2);
        [a.run(say_transport), b.run(say_transport)] == [(); 2].map(|()| transport.to_string())
    });
}

#[test]
fn a_link_that_began_on_tcp_gets_verbs_when_the_wire_works() {
    let Some(lab) = whole_lab() else { return };
    let (mut a, mut b) = lab.start_both(WITH_TCP);
    let loss = Loss::total(BOTH_WAYS);
    a.link(&mut b);
    assert_has(&a.run(say_why_tcp), &["cannot reach"]);
    drop(loss);
    talk_until_on(Transport::Verbs, &mut a, &mut b);
    exchange(&mut a, &mut b, 10);
    a.run(|me| assert!(reads(me) > 0));
}

#[test]
fn a_link_that_began_while_one_side_had_no_port_gets_verbs() {
    let Some(_lab) = whole_lab() else { return };
    for is_reversed in [false, true] {
        let spare = Spare::new();
        let [mut a, mut b] = ["rxe0,rxe2", "rxe2"].map(|devices| {
            Process::under(&[]).with_worker(&format!("{WITH_TCP} devices=lo,{devices}"))
        });
        if is_reversed {
            std::mem::swap(&mut a, &mut b);
        }
        a.link(&mut b);
        for side in [&mut a, &mut b] {
            assert_has(&side.run(say_why_tcp), &["is not active"]);
        }
        spare.plug_in();
        talk_until_on(Transport::Verbs, &mut a, &mut b);
    }
}

#[test]
fn a_failover_is_told_and_leaves_nothing_behind() {
    let Some(lab) = whole_lab() else { return };
    let (mut a, mut b) = lab.pair("transports=verbs,epoll");
    exchange(&mut a, &mut b, 10);
    let before = [Holdings::of(&a), Holdings::of(&b)];
    let loss = Loss::total(BOTH_WAYS);
    talk_until_on(Transport::Epoll, &mut a, &mut b);
    for side in [&mut a, &mut b] {
        assert_has(&side.run(say_why_tcp), &["the queue pair on rxe", "was lost"]);
        side.run(|me| {
            let events: Vec<_> = std::iter::from_fn(|| me.worker().next_event()).collect();
            assert!(
                matches!(events[..], [Event::Arrived { .. }, Event::Failover { .. }]),
                "{events:?}"
            );
            assert_eq!((me.path().failovers, me.path().lanes.len()), (1, 1));
        });
    }
    drop(loss);
    talk_until_on(Transport::Verbs, &mut a, &mut b);
    before[0].await_return(&a);
    before[1].await_return(&b);
}

const LONG: usize = 300_001;

#[test]
fn a_message_that_waited_through_a_failover_is_not_read_with_its_old_key() {
    let Some(lab) = whole_lab() else { return };
    let (mut a, mut b) = lab.pair("transports=verbs,epoll");
    a.run(|me| {
        let to = Envelope::new(me.peer(), 77).channel(9);
        me.worker().send(to, payload(77, LONG), 0);
    });
    b.run(|me| _ = me.worker().probe_blocking(Selector::tag(77).channel(9)).unwrap());
    let ping_until_on = |transport: Transport, a: &mut Process, b: &mut Process| {
        eventually("the link to change its transport", || {
            b.begin(|me| me.receive(me.peer(), 0, 8).unwrap());
            a.run(|me| me.send(me.peer(), 0, 8).unwrap());
            b.finish();
            [a.run(say_transport), b.run(say_transport)] == [(); 2].map(|()| transport.to_string())
        });
    };
    let loss = Loss::total(BOTH_WAYS);
    ping_until_on(Transport::Epoll, &mut a, &mut b);
    drop(loss);
    ping_until_on(Transport::Verbs, &mut a, &mut b);
    b.run(|me| {
        let receive = me.worker().receive(Selector::tag(77).channel(9), vec![0; LONG], 0);
        assert!(me.worker().wait_for(receive).buffer.into_vec() == payload(77, LONG));
        assert_eq!((reads(me), me.path().failovers), (0, 1));
    });
}

#[test]
fn a_sender_that_leaves_behind_a_silent_wire_still_delivers() {
    let Some(lab) = whole_lab() else { return };
    let (mut a, mut b) = lab.pair(WITH_TCP);
    b.begin(|me| (0..10).for_each(|tag| me.receive(me.peer(), tag, 1000).unwrap()));
    let _loss = Loss::total(BOTH_WAYS);
    a.run(|me| {
        (0..10).for_each(|tag| me.send(me.peer(), tag, 1000).unwrap());
        me.worker.take().unwrap().finish().unwrap();
    });
    b.finish();
}

#[test]
fn an_adapters_atomics_that_were_in_flight_end_as_unknown_and_the_link_goes_on() {
    fn word(me: &Node) -> Access {
        Access::new(me.peer(), RemoteKey::from_bits(7), 0).deadline(deadline())
    }
    fn add(me: &mut Node) -> Result<u64, Error> {
        let word = word(me);
        me.worker().fetch_blocking(word, Atomic::add(1_u64))
    }
    let Some(lab) = whole_lab() else { return };
    let (mut a, mut b) = lab.pair("transports=verbs,epoll");
    b.run(|_| {
        let options =
            RegionOptions::from(Rights::ATOMIC).key(RemoteKey::from_bits(7)).adapter_atomics();
        std::mem::forget(context().register_region(&mut vec![0; 8], options).unwrap());
    });
    a.run(|me| assert_eq!(add(me).unwrap(), 0));
    let loss = Loss::total(BOTH_WAYS);
    a.run(|me| {
        let word = word(me);
        me.worker().try_atomic(word, Atomic::add(1_u64)).unwrap();
        let fetched = add(me).map(drop);
        let [first, second] = [(); 2].map(|()| {
            let flush = me.worker().flush_memory(None, 0);
            me.outcome(flush).map(drop)
        });
        for error in [fetched.unwrap_err(), first.unwrap_err()] {
            assert_eq!((error.kind(), error.outcome()), (ErrorKind::Reset, Outcome::Unknown));
        }
        second.unwrap();
        // The owner's processor would race with its adapter.
        assert_eq!(add(me).unwrap_err().kind(), ErrorKind::Denied);
    });
    drop(loss);
    talk_until_on(Transport::Verbs, &mut a, &mut b);
    a.run(|me| assert_eq!(add(me).unwrap(), 1));
}

#[test]
fn a_close_whose_answer_is_lost_with_the_wire_ends_in_good_order() {
    let Some(lab) = whole_lab() else { return };
    let (mut a, mut b) = lab.pair(WITH_TCP);
    exchange(&mut a, &mut b, 2);
    b.stop();
    a.begin(|me| {
        let peer = me.peer();
        let close = me.worker().close(peer, 0);
        me.outcome(close).unwrap();
    });
    // Its adapter takes the Close frame meanwhile.
    std::thread::sleep(Duration::from_secs(1));
    let _loss = Loss::total(BOTH_WAYS);
    b.signal(libc::SIGCONT);
    a.finish();
    b.run(|me| me.event(|event| matches!(event, Event::Closed { .. }).then_some(())));
}
