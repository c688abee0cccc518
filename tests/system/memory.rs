//! What a peer costs once it has gone quiet, and while it floods.

use std::time::{Duration, Instant};

use selvedge::{Envelope, Selector, Transport};

use crate::node::Node;
use crate::ordeals::flood;
use crate::process::{PATIENCE, Process};
use crate::usage::resident;

on_each! {
    a_quiet_peer_costs_at_most_64_kib,
    a_flood_takes_no_more_than_is_stated_and_arrives_in_order
    => shm, uring, epoll
}

const PEERS: usize = 48;
/// Enough to go round every slot and every byte of a ring.
const BURST: [(usize, usize); 3] = [(1500, 8), (80, 16_000), (1, 2 << 20)];
static BYTES: [u8; 2 << 20] = [0; 2 << 20];

/// A quiet link keeps a few pages, however large they are.
fn most() -> usize {
    (6 * rustix::param::page_size()).max(64 << 10)
}

/// The test allocates nothing for a message, so that what is measured is the library's.
fn send_burst(me: &mut Node, peer: usize) {
    let envelope = Envelope::new(me.peers[peer], 0);
    for (count, len) in BURST {
        (0..count).for_each(|_| me.worker().send_blocking(envelope, &BYTES[..len]).unwrap());
    }
}

fn receive_burst(me: &mut Node, peer: usize, room: &mut [u8]) {
    let selector = Selector::any().from(me.peers[peer]);
    for (count, len) in BURST {
        for _ in 0..count {
            assert_eq!(me.worker().receive_blocking(selector, room).unwrap().len, len);
        }
    }
}

fn a_quiet_peer_costs_at_most_64_kib(transport: Transport) {
    // The bursts arrive unmatched. What the budget lets them take is the worker's and not a
    // peer's, and how much of it the allocator keeps once it is freed varies from run to run.
    let mut hub = Process::new(&format!("transports={transport} memory_budget=0"));
    let mut peers: Vec<_> = (0..PEERS).map(|_| Process::on(transport)).collect();
    let before = hub.run(|me| me.say(resident()));
    for peer in &mut peers {
        hub.link(peer);
    }
    for peer in &mut peers {
        peer.begin(|me| {
            receive_burst(me, 0, &mut vec![0; BYTES.len()]);
            send_burst(me, 0);
        });
    }
    let figures = hub.set("before", before).run(|me| {
        let before: usize = me.get("before");
        let each = || resident().saturating_sub(before) / PEERS;
        (0..PEERS).for_each(|peer| send_burst(me, peer));
        let mut room = vec![0; BYTES.len()];
        (0..PEERS).for_each(|peer| receive_burst(me, peer, &mut room));
        drop(room);
        let (busy, give_up) = (each(), Instant::now() + PATIENCE / 4);
        loop {
            while me.worker().wait(Some(Duration::from_secs(1))) {}
            if each() <= most() {
                break;
            }
            assert!(Instant::now() < give_up, "a quiet peer costs {} bytes of {busy}", each());
        }
        me.say(format!("{} bytes for each quiet peer, and {busy} just after the traffic", each()));
    });
    println!("{figures}");
    peers.iter_mut().for_each(|peer| _ = peer.finish());
    // The links still work without their pages.
    hub.talk(&mut peers[PEERS - 1]);
}

fn a_flood_takes_no_more_than_is_stated_and_arrives_in_order(transport: Transport) {
    // In the first the payloads count most. The second has more headers than are kept.
    for count in [10_000, 280_000] {
        let start = |more: &str| Process::new(&format!("transports={transport} {more}"));
        println!("{transport}: {}", flood(&start, count));
    }
}
