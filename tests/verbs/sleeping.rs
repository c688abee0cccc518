//! With both sides asleep, the completion channel wakes each for every message and nothing else.

use std::time::{Duration, Instant};

use selvedge::{Envelope, Request, Selector, Worker};

use crate::flows::{exchange_with, sleep_in_own_poll, sleep_in_wait};
use crate::node::{Node, payload};
use crate::process::{Process, eventually};
use crate::rig::adapters;

const ROUNDS: u64 = 600;

/// Varies the timing, so that messages land at every point of the other side's going to sleep.
fn dawdle(round: u64) {
    let span = if round.is_multiple_of(2) { 12_000 } else { 600_000 };
    let until = Instant::now() + Duration::from_nanos(round * 7919 * 13 % span);
    while Instant::now() < until {}
}

fn finish(worker: &mut Worker, request: Request, sleep: fn(&mut Worker)) -> Vec<u8> {
    loop {
        if let Some(completion) = worker.next_completion() {
            assert_eq!(completion.request, request);
            completion.result.unwrap();
            return completion.buffer.into_vec();
        }
        sleep(worker);
    }
}

fn play(me: &mut Node, sleep: fn(&mut Worker)) {
    let (peer, turn): (_, u64) = (me.peer(), me.get("turn"));
    let worker = me.worker();
    for round in 0..2 * ROUNDS {
        let request = if round % 2 == turn {
            dawdle(round / 2);
            worker.send(Envelope::new(peer, round), payload(round, 8), 0)
        } else {
            worker.receive_vec(Selector::any(), 0)
        };
        assert_eq!(finish(worker, request, sleep), payload(round, 8));
    }
    exchange_with(worker, &[peer], 20, sleep);
}

fn play_asleep(step: fn(&mut Node)) {
    let Some(fabric) = adapters() else { return };
    let (mut a, mut b) = fabric.pair("spin=0");
    b.set("turn", 1).begin(step);
    a.set("turn", 0).run(step);
    b.finish();
}

#[test]
fn no_wake_up_is_lost_in_wait() {
    play_asleep(|me| play(me, sleep_in_wait));
}

#[test]
fn no_wake_up_is_lost_in_the_hosts_own_poll() {
    play_asleep(|me| play(me, sleep_in_own_poll));
}

/// The worker's own timers can make good a lost wake-up, but only until the link has gone quiet.
#[test]
fn an_idle_worker_stays_asleep_until_a_message_comes() {
    let Some(fabric) = adapters() else { return };
    let (mut sender, mut sleeper) = fabric.pair("spin=0");
    for len in [8, 100_000, 1 << 20] {
        sleeper.set("len", len).begin(|me| {
            // A deadline would be a timer.
            let request = me.worker().receive_vec(Selector::any(), 0);
            assert!(me.worker().wait_for(request).buffer.into_vec() == payload(0, me.get("len")));
        });
        await_stillness(&sleeper);
        sender.set("len", len).run(|me| me.send(me.peer(), 0, me.get("len")).unwrap());
        sleeper.finish();
    }
}

fn await_stillness(sleeper: &Process) {
    eventually("a second without a wake-up", || {
        let state = || ["voluntary_ctxt_switches", "State"].map(|field| sleeper.status(field));
        let before = state();
        std::thread::sleep(Duration::from_secs(1));
        before[1].starts_with('S') && state() == before
    });
}
