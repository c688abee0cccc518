//! A sleeping worker wakes for every message, and for nothing else.

use std::time::{Duration, Instant};

use selvedge::Transport;

use crate::node::Node;
use crate::process::{Process, eventually};

on_each! {
    no_wake_up_is_lost,
    a_message_wakes_a_worker_that_has_no_timer_left,
    a_sender_that_sleeps_on_a_full_link_is_woken,
    idle_peers_do_not_wake_a_worker
    => shm, uring, epoll
}

/// Varies the timing, so that messages land at every point of the other side's going to sleep.
fn dawdle(round: u64) {
    let until = Instant::now() + Duration::from_nanos(round * 7919 % 12_000);
    while Instant::now() < until {}
}

/// The worker's own timers can make good a lost wake-up after 200 ms, so those that are rare only
/// show in `a_message_wakes_a_worker_that_has_no_timer_left`.
pub fn ping_pong(a: &mut Process, b: &mut Process, rounds: u64) {
    b.set("rounds", rounds).begin(|me| {
        for round in 0..me.get("rounds") {
            me.receive(me.peer(), round, 8).unwrap();
            dawdle(round);
            me.send(me.peer(), round, 8).unwrap();
        }
    });
    a.set("rounds", rounds).run(|me| {
        for round in 0..me.get("rounds") {
            me.send(me.peer(), round, 8).unwrap();
            me.receive(me.peer(), round, 8).unwrap();
            dawdle(round / 3);
        }
    });
    b.finish();
}

fn no_wake_up_is_lost(transport: Transport) {
    for spins in [["0", "0"], ["0", "100us"], ["3us", "10us"]] {
        let [mut a, mut b] =
            spins.map(|spin| Process::new(&format!("transports={transport} spin={spin}")));
        a.link(&mut b);
        ping_pong(&mut a, &mut b, 15_000);
    }
}

fn a_message_wakes_a_worker_that_has_no_timer_left(transport: Transport) {
    let (mut a, mut b) = crate::process::pair(transport);
    for len in [8, 1 << 20] {
        b.set("len", len).begin(|me| {
            // A deadline would be a timer.
            let request = me.worker().receive_vec(selvedge::Selector::any(), 0);
            assert_eq!(me.worker().wait_for(request).result.unwrap().len, me.get::<usize>("len"));
        });
        await_stillness(&b);
        a.set("len", len).run(|me| me.send(me.peer(), 0, me.get("len")).unwrap());
        b.finish();
    }
}

fn a_sender_that_sleeps_on_a_full_link_is_woken(transport: Transport) {
    let settings = format!("transports={transport} spin=0 kernel_copy=off");
    let (mut a, mut b) = (Process::new(&settings), Process::new(&settings));
    a.link(&mut b);
    fn len(tag: u64) -> usize {
        if tag % 5000 == 4999 {
            16 << 20
        } else {
            (tag as usize * 37 % 4000) >> (tag / 5000 % 2 * 7)
        }
    }
    a.begin(|me| (0..30_000).for_each(|tag| me.send(me.peer(), tag, len(tag)).unwrap()));
    b.run(|me| {
        for tag in 0..30_000 {
            if tag % 1500 == 0 {
                std::thread::sleep(Duration::from_millis(5));
            }
            me.receive(me.peer(), tag, len(tag)).unwrap();
        }
    });
    a.finish();
}

fn idle_peers_do_not_wake_a_worker(transport: Transport) {
    let mut sleeper = Process::on(transport);
    let mut peers: Vec<_> = (0..6).map(|_| Process::on(transport)).collect();
    for peer in &mut peers {
        sleeper.link(peer);
        sleeper.talk(peer);
    }
    // One peer is off computing, and has yet to look at a message.
    peers[0].run(|me| me.busy = true);
    sleeper.run(|me| me.send(me.peers[0], 0, 8).unwrap());
    let port = sleeper.listen("127.0.0.1");
    let _silent = std::net::TcpStream::connect(("127.0.0.1", port)).unwrap();
    sleeper.begin(Node::answer);
    await_stillness(&sleeper);
    peers[5].run(Node::ask);
    sleeper.finish();
}

fn await_stillness(sleeper: &Process) {
    eventually("a second without a wake-up", || {
        let switches =
            || ["", "non"].map(|kind| sleeper.status(&format!("{kind}voluntary_ctxt_switches")));
        let before = switches();
        let mut looks = (0..10).map(|_| std::thread::sleep(Duration::from_millis(100)));
        looks.all(|()| switches() == before && sleeper.status("State").starts_with('S'))
    });
}
