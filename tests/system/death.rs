//! Peers that are killed, stopped, or in a hurry to leave.

use std::time::{Duration, Instant};

use selvedge::{Envelope, Error, ErrorKind, Event, Selector, Transport};

use crate::descriptors::count_holdings;
use crate::flows::TRANSFERS;
use crate::node::{Node, payload};
use crate::ordeals::{self, Arena, count_from};
use crate::process::{Process, assert_has, pair};

on_each! {
    an_idle_peer_is_killed,
    a_peer_is_killed_while_we_sleep,
    a_receiver_is_killed_in_a_blocking_send,
    a_peer_is_killed_with_our_sends_backed_up,
    what_a_killed_peer_had_sent_comes_before_its_death,
    peers_are_killed_at_random_moments_of_each_kind_of_transfer,
    what_is_in_flight_to_a_stopped_peer_can_be_given_up,
    a_peer_that_is_stopped_or_computing_is_not_dead,
    a_sender_that_leaves_at_once_is_still_heard
    => shm, uring, epoll
}

const LONG: usize = 32 << 20;
/// For tables that grow a step.
const HEAP_SLACK: usize = 16 << 10;

/// The survivor's first peer is a bystander, and its newest is the victim.
struct Scene {
    survivor: Process,
    bystander: Process,
    victim: Process,
}

impl Scene {
    fn new(transport: Transport) -> Self {
        let (mut survivor, mut bystander) = pair(transport);
        let mut victim = Process::on(transport);
        survivor.link(&mut victim);
        // This has to outlive the victim.
        survivor.run(|me| {
            let selector = Selector::tag(7).channel(1);
            let request = me.worker().receive_vec(selector, 0);
            me.pending.push(request);
        });
        bystander.run(|me| me.send(me.peer(), 1, 100).unwrap());
        Self { survivor, bystander, victim }
    }

    /// Kills the victim during the survivor's step, and checks that only the victim is lost.
    fn kill(mut self) {
        let killed_at = Instant::now();
        self.victim.signal(libc::SIGKILL);
        self.survivor.finish();
        println!("the survivor's step ended {:?} after the kill", killed_at.elapsed());
        self.bystander.run(|me| {
            let envelope = Envelope::new(me.peer(), 7).channel(1);
            me.worker().send_blocking(envelope, b"alive").unwrap();
        });
        self.survivor.run(|me| {
            let (peer, error) = me.event(|event| match event {
                Event::Failed { peer, error, .. } => Some((peer, error)),
                _ => None,
            });
            assert_eq!(peer, me.peer());
            assert_blames_victim(me, error);
            let error = me.send(peer, 0, 8).unwrap_err();
            assert_blames_victim(me, error);
            me.peers.pop();
            assert_eq!(me.outcome(me.pending[0]).unwrap().peer, me.peer());
            me.receive(me.peer(), 1, 100).unwrap();
        });
        self.survivor.talk(&mut self.bystander);
    }
}

#[track_caller]
fn assert_blames_victim(me: &Node, error: Error) {
    assert_eq!((error.kind(), error.peer()), (ErrorKind::PeerFailed, Some(me.peer())), "{error}");
    assert_has(&error.to_string(), &[&format!("pid {} ", me.get::<i32>("pid"))]);
}

fn an_idle_peer_is_killed(transport: Transport) {
    let mut scene = Scene::new(transport);
    scene.survivor.run(|me| me.busy = true);
    scene.victim.run(|me| (0..20).for_each(|tag| me.send(me.peer(), tag, 500).unwrap()));
    scene.victim.signal(libc::SIGKILL);
    scene.victim.await_death();
    // It only polls, so nothing wakes it to the news.
    scene.survivor.begin(|me| {
        let never = Selector::tag(99).from(me.peer());
        let error = std::iter::repeat_with(|| me.worker().probe(never)).find_map(Result::err);
        assert_blames_victim(me, error.unwrap());
        (0..20).for_each(|tag| me.receive(me.peer(), tag, 500).unwrap());
    });
    scene.kill();
}

fn a_peer_is_killed_while_we_sleep(transport: Transport) {
    let mut scene = Scene::new(transport);
    scene.survivor.begin(|me| {
        let error = me.receive(me.peer(), 0, 8).unwrap_err();
        assert_blames_victim(me, error);
    });
    // Long enough for the links to be trimmed, after which no timer is left.
    std::thread::sleep(Duration::from_secs(1));
    scene.survivor.await_state('S');
    scene.kill();
}

fn send_long_messages(me: &mut Node) {
    let (envelope, bytes) = (Envelope::new(me.peer(), 0), payload(0, LONG));
    let sends = std::iter::repeat_with(|| me.worker().send_blocking(envelope, &bytes));
    let error = sends.filter_map(Result::err).next().unwrap();
    assert_blames_victim(me, error);
}

fn a_receiver_is_killed_in_a_blocking_send(transport: Transport) {
    let mut scene = Scene::new(transport);
    scene.survivor.begin(send_long_messages);
    scene.victim.run(|me| me.receive(me.peer(), 0, LONG).unwrap());
    scene.victim.begin(|me| (0..u64::MAX).for_each(|_| me.receive(me.peer(), 0, LONG).unwrap()));
    std::thread::sleep(Duration::from_millis(3));
    scene.kill();
}

fn a_peer_is_killed_with_our_sends_backed_up(transport: Transport) {
    let mut scene = Scene::new(transport);
    scene.victim.stop();
    scene.survivor.run(|me| {
        let peer = me.peer();
        for tag in 0..5000 {
            let request = me.worker().send(Envelope::new(peer, tag).synchronous(), vec![1; 64], 0);
            me.pending.push(request);
        }
        let ends = [me.worker().flush(peer, 0), me.worker().close(peer, 0)];
        me.pending.extend(ends);
    });
    scene.survivor.begin(|me| {
        for request in me.pending.split_off(1) {
            let error = me.outcome(request).unwrap_err();
            assert_blames_victim(me, error);
        }
    });
    scene.kill();
}

fn what_a_killed_peer_had_sent_comes_before_its_death(transport: Transport) {
    // They fit in the credit that a link starts with.
    const COUNT: u64 = 80;
    let (mut survivor, mut victim) = pair(transport);
    survivor.stop();
    victim.run(|me| (0..COUNT).for_each(|tag| me.send(me.peer(), tag, 8).unwrap()));
    victim.signal(libc::SIGKILL);
    victim.await_death();
    survivor.signal(libc::SIGCONT);
    survivor.run(|me| {
        (0..COUNT).for_each(|tag| me.receive(me.peer(), tag, 8).unwrap());
        assert_eq!(me.receive(me.peer(), 0, 8).unwrap_err().kind(), ErrorKind::PeerFailed);
    });
}

fn peers_are_killed_at_random_moments_of_each_kind_of_transfer(transport: Transport) {
    let start = || Process::on(transport);
    // What a thread's cache holds would count as allocated.
    let survivor = Process::under(&["env", "GLIBC_TUNABLES=glibc.malloc.tcache_count=0"]);
    let survivor = survivor.with_worker(&format!("devices=lo transports={transport}"));
    let mut arena = Arena::new(survivor, &start);
    let holdings = arena.survivor.run(count_holdings);
    // The worker's tables have their sizes after these.
    arena.kill(2 * TRANSFERS.len());
    let heap = arena.quiet_heap(usize::MAX);
    let news = arena.kill(count_from("KILLS", 200));
    println!("{transport}: {news}");
    assert!(news.most_work().max(news.median_delay()) < Duration::from_millis(100), "{news}");
    let after = arena.quiet_heap(heap + HEAP_SLACK);
    println!("{transport}: the heap went from {heap} to {after} bytes, with {holdings}");
    assert_eq!(arena.survivor.run(count_holdings), holdings);
}

fn what_is_in_flight_to_a_stopped_peer_can_be_given_up(transport: Transport) {
    let start = || Process::on(transport);
    Arena::new(start(), &start).stop(count_from("KILLS", 4 * TRANSFERS.len()));
}

fn starter(transport: Transport) -> impl Fn(&str) -> Process {
    move |more| Process::new(&format!("transports={transport} {more}"))
}

fn a_peer_that_is_stopped_or_computing_is_not_dead(transport: Transport) {
    ordeals::stall(&starter(transport));
}

fn a_sender_that_leaves_at_once_is_still_heard(transport: Transport) {
    ordeals::leave(&starter(transport));
}
