//! A killed peer takes only its own operations with it, and leaves nothing behind.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use selvedge::{Envelope, ErrorKind, Event, Selector};

use crate::holdings::Holdings;
use crate::node::{Node, payload};
use crate::process::{Process, assert_has};
use crate::rig::{adapters, link_by_verbs};
use crate::streams::*;

/// The stream between the survivor and the victim.
fn doomed_stream(me: &Node) -> Stream {
    Stream::new(me.peer(), me.get("is_sending"), &[KINDS[me.get::<usize>("kind")]], u64::MAX)
}

fn stream_until_killed(me: &mut Node) {
    let stream = doomed_stream(me);
    drive(me.worker(), &mut [stream], sleep_in_wait, |_| {});
}

/// Starts the clock for the kill once the victim's stream flows. Meanwhile the bystander's flows
/// too, and it goes on for a message of each kind afterwards.
fn kill_and_survive(me: &mut Node) {
    let (pid, delay) = (me.get("pid"), Duration::from_micros(me.get("delay")));
    let [sends, receives] = Stream::both_ways(me.peers[0], u64::MAX);
    let mut streams = [doomed_stream(me), sends, receives];
    let mut killer = None;
    drive(me.worker(), &mut streams, sleep_in_wait, |streams| {
        let [doomed, sends, receives] = streams else { unreachable!() };
        if doomed.succeeded > 0 && killer.is_none() {
            killer = Some(std::thread::spawn(move || {
                std::thread::sleep(delay);
                // SAFETY: no memory is involved, and the test has not reaped the victim.
                assert_eq!(unsafe { libc::kill(pid, libc::SIGKILL) }, 0);
            }));
        }
        if doomed.has_ended() && sends.count == u64::MAX {
            let count = sends.started.max(receives.started) + KINDS.len() as u64;
            (sends.count, receives.count) = (count, count);
        }
    });
    let [doomed, sends, receives] = streams;
    let error = doomed.error.unwrap();
    killer.unwrap_or_else(|| panic!("it failed before the kill: {error}")).join().unwrap();
    assert_has(&error.to_string(), &[&format!("pid {pid} ")]);
    sends.assert_whole();
    receives.assert_whole();
    assert_victim_failed(me);
}

fn assert_victim_failed(me: &mut Node) {
    let failed = me.event(|event| match event {
        Event::Failed(peer, _) => Some(peer),
        _ => None,
    });
    assert_eq!(Some(failed), me.peers.pop());
    assert_no_more_completions(me.worker());
}

/// Sends every message back, for as long as the process lives.
fn echo(me: &mut Node) {
    loop {
        let receive = me.worker().receive_vec(Selector::any().channel(CHANNEL), 0);
        let message = me.worker().wait_for(receive);
        let Ok(status) = message.result else { return };
        let back = Envelope::new(status.peer, status.tag).channel(CHANNEL);
        let send = me.worker().send(back, message.buffer, 0);
        _ = me.worker().wait_for(send);
    }
}

fn kill_peers_during(kind: Kind) {
    let Some(fabric) = adapters() else { return };
    let (mut survivor, mut bystander) = fabric.pair("");
    bystander.begin(echo);
    // What is registered once and kept has to be registered by now.
    survivor.set("count", 4 * KINDS.len()).run(exchange_with_newest);
    let before = settled_holdings(&mut survivor);
    let kind = KINDS.iter().position(|&one| one == kind).unwrap();
    for round in 0..4 {
        let (is_sending, delay) = (round % 2 == 0, RandomState::new().hash_one(round) % 100_000);
        println!("killing after {delay} µs; the victim sends: {is_sending}");
        let mut victim = fabric.start(1, "");
        link_by_verbs(&mut survivor, &mut victim);
        victim.set("kind", kind).set("is_sending", is_sending).begin(stream_until_killed);
        survivor.set("kind", kind).set("is_sending", !is_sending).set("delay", delay);
        survivor.run(kill_and_survive);
    }
    before.await_return(&survivor);
}

/// For a worker that has one link, and nothing in flight.
fn settled_holdings(process: &mut Process) -> Holdings {
    process.run(|me| assert_no_more_completions(me.worker()));
    let holdings = Holdings::of(process);
    assert!(holdings.queue_pairs == 1 && holdings.pinned_bytes > 0, "{holdings:?}");
    holdings
}

#[test]
fn in_a_stream_of_inline_messages() {
    kill_peers_during(Kind::Inline);
}

#[test]
fn in_a_stream_of_eager_messages() {
    kill_peers_during(Kind::Eager);
}

#[test]
fn in_a_streamed_rendezvous() {
    kill_peers_during(Kind::Streamed);
}

#[test]
fn in_a_read_of_plain_memory() {
    kill_peers_during(Kind::ReadPlain);
}

#[test]
fn in_a_read_of_the_librarys_buffers() {
    kill_peers_during(Kind::ReadShared);
}

/// An idle queue pair never notices that its peer has gone.
#[test]
fn while_we_sleep_with_long_sends_on_offer() {
    let Some(fabric) = adapters() else { return };
    let (mut survivor, mut bystander) = fabric.pair("");
    survivor.talk(&mut bystander);
    let before = settled_holdings(&mut survivor);
    let mut victim = fabric.start(1, "");
    link_by_verbs(&mut survivor, &mut victim);
    survivor.begin(|me| {
        let to = Envelope::new(me.peer(), 0);
        let sends = [(); 3].map(|()| me.worker().send(to, payload(0, 1 << 20), 0));
        for send in sends {
            // A deadline would be a timer.
            let error = me.worker().wait_for(send).result.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::PeerFailed, "{error}");
        }
        assert_victim_failed(me);
    });
    std::thread::sleep(Duration::from_secs(1));
    survivor.await_state('S');
    victim.signal(libc::SIGKILL);
    survivor.finish();
    before.await_return(&survivor);
    survivor.talk(&mut bystander);
}
