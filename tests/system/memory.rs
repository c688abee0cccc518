//! What a peer costs once it has gone quiet.

use std::time::{Duration, Instant};

use selvedge::{Envelope, Selector, Transport};

use crate::node::Node;
use crate::process::{PATIENCE, Process};

on_each!(a_quiet_peer_costs_at_most_64_kib => shm, uring, epoll);

const PEERS: usize = 48;
const MOST: usize = 64 << 10;
/// Enough to go round every slot and every byte of a ring.
const BURST: [(usize, usize); 3] = [(1500, 8), (80, 16_000), (1, 2 << 20)];
static BYTES: [u8; 2 << 20] = [0; 2 << 20];

/// The process's private memory, and every page that exists of its links' files, mapped or not.
fn resident() -> usize {
    let rollup = std::fs::read_to_string("/proc/self/smaps_rollup").unwrap();
    let private = rollup.lines().find_map(|line| line.strip_prefix("Anonymous:")).unwrap();
    let private: usize = private.trim_end_matches("kB").trim().parse().unwrap();
    // SAFETY: the call only reads a constant.
    let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let shared = maps.lines().filter(|line| line.contains("memfd:selvedge-")).map(|line| {
        let mut bounds = line.split(['-', ' ']).map(|hex| usize::from_str_radix(hex, 16).unwrap());
        let (start, end) = (bounds.next().unwrap(), bounds.next().unwrap());
        let mut pages = vec![0_u8; (end - start) / page];
        // SAFETY: the vector has a byte for each page.
        assert_eq!(unsafe { libc::mincore(start as _, end - start, pages.as_mut_ptr()) }, 0);
        pages.iter().filter(|&state| state & 1 != 0).count() * page
    });
    (private << 10) + shared.sum::<usize>()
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
            if each() <= MOST {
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
