//! A worker that changes threads for every message, as on a work-stealing executor.

use selvedge::Transport;

use crate::descriptors::count_holdings;
use crate::needs;
use crate::node::{LENGTHS, Node};
use crate::process::{Process, assert_has};

const MOVES: u64 = 60;

fn length(tag: u64) -> usize {
    LENGTHS[tag as usize % 5]
}

/// Each message is asked for on one thread, and is on its way while the worker moves to the next.
fn ask_from_ever_new_threads(me: &mut Node) {
    me.send(me.peer(), 0, length(0)).unwrap();
    for tag in 0..MOVES {
        let turn = || {
            me.receive(me.peer(), tag, length(tag)).unwrap();
            me.send(me.peer(), tag + 1, length(tag + 1)).unwrap();
            _ = me.worker().arm();
        };
        std::thread::scope(|scope| scope.spawn(turn).join().unwrap());
    }
}

fn answer(me: &mut Node) {
    for tag in 0..MOVES {
        me.receive(me.peer(), tag, length(tag)).unwrap();
        me.send(me.peer(), tag, length(tag)).unwrap();
    }
    me.receive(me.peer(), MOVES, length(MOVES)).unwrap();
}

/// Gives the mover's path, and what it held before and after.
fn keep_moving(transports: &str) -> (String, [String; 2]) {
    let mut mover = Process::new(&format!("transports={transports}"));
    let mut peer = Process::on(Transport::Epoll);
    mover.link(&mut peer);
    mover.run(|me| assert_eq!(me.path().transport, Transport::Uring));
    let before = mover.run(count_holdings);
    peer.begin(answer);
    mover.run(ask_from_ever_new_threads);
    peer.finish();
    mover.talk(&mut peer);
    let path = mover.run(|me| me.said = me.path().to_string());
    (path, [before, mover.run(count_holdings)])
}

#[test]
fn a_worker_that_keeps_moving_settles_on_epoll_and_says_so() {
    if needs::transport(Transport::Uring) {
        let (path, [_, held]) = keep_moving("tcp");
        assert_has(&path, &["by epoll", "not uring: this worker keeps changing threads"]);
        assert_eq!(held, crate::process::pair(Transport::Epoll).0.run(count_holdings));
    }
}

#[test]
fn one_that_may_not_use_epoll_holds_only_its_newest_ring() {
    if needs::transport(Transport::Uring) {
        let (path, [before, after]) = keep_moving("uring");
        assert_has(&path, &["by uring"]);
        assert_eq!(after, before);
    }
}
