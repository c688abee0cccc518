//! Descriptors and mappings are given back, and do not leak into other programs.

use std::os::fd::BorrowedFd;

use rustix::net::{getpeername, sockopt};
use rustix::process::Resource;
use selvedge::{Engine, Transport};

use crate::limits::limit;
use crate::namespaces::Hosts;
use crate::node::Node;
use crate::process::{Process, assert_has, eventually};
use crate::shortage::ALLOWED;

on_each! {
    many_links_leave_nothing_behind,
    all_close_on_exec
    => shm, uring, epoll
}

/// Few enough for a loaded machine to finish within a step's time limit.
const ROUNDS_PER_STEP: u64 = 300;

pub fn open_descriptors() -> Vec<i32> {
    // SAFETY: this only reads a descriptor's flags.
    (0..1024).filter(|&fd| unsafe { libc::fcntl(fd, libc::F_GETFD) } >= 0).collect()
}

pub fn count_holdings(me: &mut Node) {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let mappings = maps.matches("selvedge-").count() + maps.matches("io_uring").count();
    me.say(format!("{} descriptors and {mappings} mappings", open_descriptors().len()));
}

/// `CONNECT_ROUNDS=10000` is the long version.
fn many_links_leave_nothing_behind(transport: Transport) {
    let rounds = std::env::var("CONNECT_ROUNDS").map_or(300_u64, |text| text.parse().unwrap());
    // Closed connections keep their ports for a minute, which would starve other tests.
    let Some(hosts) = Hosts::new() else { return };
    let [mut server, mut first, mut client] = [(); 3].map(|()| {
        let mut process = hosts.start(0, &format!("devices=lo spin=0 transports={transport}"));
        process.run(|_| limit(Resource::Nofile, ALLOWED));
        process
    });
    // The first link makes the io_uring, which stays.
    server.link(&mut first);
    let port = server.listen("127.0.0.1");
    // The process keeps its first context, so the client starts as each of its rounds will end.
    client.run(|me| me.worker = Some(me.context().worker().unwrap()));
    let before = [server.run(count_holdings), client.run(count_holdings)];
    client.set("target", format!("127.0.0.1:{port}"));
    let some_rounds = |me: &mut Node| {
        for round in 0..ROUNDS_PER_STEP {
            let peer = me.dial().unwrap();
            me.send(peer, round, 8).unwrap();
            let request = me.worker().close(peer, 0);
            // A close that is cancelled drops the link, so both ways to end one are covered.
            if round % 3 == 0 {
                me.worker().cancel(request);
            }
            assert_eq!(me.outcome(request).is_ok(), round % 3 != 0);
            if round % 30 == 29 {
                me.worker = Some(me.context().worker().unwrap());
            }
        }
    };
    (0..rounds.div_ceil(ROUNDS_PER_STEP)).for_each(|_| _ = client.run(some_rounds));
    let mut last = before.clone();
    eventually(&format!("the counts to return to {before:?}"), || {
        let now = [server.run(count_holdings), client.run(count_holdings)];
        if now != std::mem::replace(&mut last, now.clone()) {
            println!("{now:?}");
        }
        now == before
    });
}

fn all_close_on_exec(transport: Transport) {
    let inheritable = |me: &mut Node| {
        let mut open = open_descriptors();
        // SAFETY: this only reads a descriptor's flags.
        open.retain(|&fd| unsafe { libc::fcntl(fd, libc::F_GETFD) } & libc::FD_CLOEXEC == 0);
        me.say(format!("{open:?}"));
    };
    let [(mut a, before_a), (mut b, before_b)] = [(); 2].map(|()| {
        let mut process = Process::under(&[]);
        let before = process.run(inheritable);
        (process.with_worker(&format!("devices=lo transports={transport}")), before)
    });
    a.listen("127.0.0.1");
    a.link(&mut b);
    a.talk(&mut b);
    a.run(|me| {
        let engine = Engine::with_threads(&me.context(), 2).unwrap();
        let [one, other] = engine.handles() else { unreachable!() };
        let (peer, listener) = (one.peer(other.address()).wait(), other.bind(1).wait());
        let stream = one.open_stream(peer.unwrap(), 1).wait().unwrap();
        // Their descriptors, and those of the claims on CPUs, have to be there for the count.
        std::mem::forget((engine, listener, stream));
    });
    assert_eq!([a.run(inheritable), b.run(inheritable)], [before_a, before_b]);
}

/// With it, a handshake's second message in a row waits 40 ms for a delayed acknowledgement.
#[test]
fn no_tcp_socket_has_nagles_algorithm_on() {
    let [mut server, mut by_address, mut by_port] = [(); 3].map(|()| Process::on(Transport::Epoll));
    by_address.link(&mut server);
    assert_has(&by_port.dial("127.0.0.1", server.listen("127.0.0.1")), &[" by epoll"]);
    for side in [&mut server, &mut by_address, &mut by_port] {
        side.run(|_| {
            // SAFETY: this thread closes none of them meanwhile, and no other runs.
            let all =
                open_descriptors().into_iter().map(|fd| unsafe { BorrowedFd::borrow_raw(fd) });
            let connected = all.filter(|fd| getpeername(fd).is_ok());
            let are_prompt: Vec<bool> = connected.flat_map(sockopt::tcp_nodelay).collect();
            assert!(!are_prompt.is_empty() && !are_prompt.contains(&false), "{are_prompt:?}");
        });
    }
}
