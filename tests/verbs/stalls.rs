//! A peer that is busy or stopped is no reason to fall back, or to fail.

use std::time::{Duration, Instant};

use selvedge::{Context, Envelope, Event, Peer, Selector, Transport, Worker};

use crate::fabric::devices_setting;
use crate::flows::{Kind, Transfer, exchange, exchange_with_newest};
use crate::ordeals::{self, Arena, count_from};
use crate::process::eventually;
use crate::rig::{LONG_STALL, adapters, assert_on_verbs};

const MAY_FALL_BACK: &str = "transports=verbs,tcp peer_timeout=2s";

/// Two workers of this process, of which the first has dialled.
struct Handshake([(Worker, Peer); 2]);

impl Handshake {
    /// Has the sides take so many turns between them, each of which hears what the last one said.
    fn after(turns: usize, contexts: &[Context; 2]) -> Self {
        let [mut a, mut b] = contexts.each_ref().map(|context| context.worker().unwrap());
        let (to_b, to_a) = (a.peer(b.address()), b.peer(a.address()));
        a.send(Envelope::new(to_b, 1), b"hello".to_vec(), 0);
        let mut sides = [(a, to_b), (b, to_a)];
        for turn in 0..turns {
            std::thread::sleep(Duration::from_millis(10));
            sides[turn % 2].0.progress();
        }
        Self(sides)
    }

    fn is_over(&self) -> bool {
        self.0.iter().all(|(worker, peer)| worker.path(*peer).is_some())
    }

    fn assert_ends_on_verbs(mut self, case: &str) {
        eventually(&format!("the message, {case}"), || {
            for (worker, _) in &mut self.0 {
                worker.progress();
                let event = worker.next_event();
                assert!(matches!(event, None | Some(Event::Arrived { .. })), "{case}: {event:?}");
            }
            self.is_over() && self.0[1].0.probe(Selector::tag(1)).unwrap().is_some()
        });
        for (worker, peer) in &self.0 {
            let path = worker.path(*peer).unwrap();
            assert_eq!(path.transport, Transport::Verbs, "{case}: {path}");
        }
    }
}

fn context(end: usize) -> Context {
    let builder = Context::builder().force("devices", devices_setting(end)).force("linger", "0");
    builder.force("transports", "verbs,tcp").force("peer_timeout", "2s").build().unwrap()
}

#[test]
fn at_any_point_of_the_handshake() {
    let Some(_fabric) = adapters() else { return };
    let contexts = [0, 1].map(context);
    // All the cases stall side by side, so that the time is spent once.
    let mut cases = Vec::new();
    for turns in 0.. {
        assert!(turns < 100, "the handshake never ends");
        let three =
            [Some(0), Some(1), None].map(|side| (turns, side, Handshake::after(turns, &contexts)));
        if three.iter().all(|(.., handshake)| handshake.is_over()) {
            break;
        }
        cases.extend(three);
    }
    let until = Instant::now() + LONG_STALL;
    while Instant::now() < until {
        for (_, driven, handshake) in &mut cases {
            driven.inspect(|&side| _ = handshake.0[side].0.progress());
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    for (turns, driven, handshake) in cases {
        handshake.assert_ends_on_verbs(&format!("after {turns} turns, with {driven:?} driven"));
    }
}

#[test]
fn stopped_when_it_is_dialled() {
    let Some(fabric) = adapters() else { return };
    let (mut a, mut b) = fabric.start_both(MAY_FALL_BACK);
    b.meet(&a).stop();
    a.meet(&b).begin(|me| me.connect().unwrap());
    std::thread::sleep(LONG_STALL);
    b.signal(libc::SIGCONT);
    a.finish();
    exchange(&mut a, &mut b, 5);
    a.run(assert_on_verbs);
    b.run(assert_on_verbs);
}

#[test]
fn stopped_in_the_middle_of_traffic() {
    let Some(fabric) = adapters() else { return };
    let (mut a, mut b) = fabric.pair(MAY_FALL_BACK);
    for side in [&mut a, &mut b] {
        side.set("count", 40).begin(exchange_with_newest);
    }
    std::thread::sleep(Duration::from_millis(5));
    b.stop();
    std::thread::sleep(LONG_STALL);
    b.signal(libc::SIGCONT);
    for side in [&mut a, &mut b] {
        side.finish();
        side.run(assert_on_verbs);
    }
}

#[test]
fn stopped_or_computing_with_every_kind_of_operation_waiting() {
    let Some(fabric) = adapters() else { return };
    ordeals::stall(&|more| fabric.start(0, more));
}

#[test]
fn what_is_in_flight_to_a_stopped_peer_can_be_given_up() {
    let Some(fabric) = adapters() else { return };
    let start_victim = || fabric.start(1, "");
    // Those that the adapter takes part in.
    let transfers = [Transfer::Messages(Kind::ReadPlain), Transfer::Gets(true)];
    let mut arena = Arena::new(fabric.start(0, ""), &start_victim).among(&transfers);
    arena.stop(count_from("KILLS", 2 * transfers.len()));
}

#[test]
fn a_sender_that_leaves_at_once_is_still_heard() {
    let Some(fabric) = adapters() else { return };
    ordeals::leave(&|more| fabric.start(0, more));
}

#[test]
fn a_flood_takes_no_more_than_is_stated_and_arrives_in_order() {
    let Some(fabric) = adapters() else { return };
    println!("{}", ordeals::flood(&|more| fabric.start(0, more), count_from("FLOOD", 4000) as u64));
}
