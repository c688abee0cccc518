//! Many more processes than cores.

use selvedge::{Envelope, Event, Transport};

use crate::node::{LENGTHS, Node, payload};
use crate::process::Process;

on_each!(a_token_goes_round_a_ring, all_send_to_all => shm, uring, epoll);

const SIZE: usize = 16;

/// Runs a step in every process. Each knows all by rank, and no link is made beforehand.
fn run_everywhere(transport: Transport, step: fn(&mut Node)) {
    let mut all: Vec<_> = (0..SIZE).map(|_| Process::on(transport)).collect();
    let addresses = all.iter().map(|one| one.address.clone()).collect::<Vec<_>>().join(" ");
    for (rank, one) in all.iter_mut().enumerate() {
        one.set("rank", rank).set("addresses", &addresses).run(|me| {
            for address in me.get::<String>("addresses").split(' ') {
                let peer = me.worker().peer(&address.parse().unwrap());
                me.peers.push(peer);
            }
        });
    }
    all.iter_mut().for_each(|one| one.begin(step));
    all.iter_mut().for_each(|one| _ = one.finish());
}

fn a_token_goes_round_a_ring(transport: Transport) {
    run_everywhere(transport, |me| {
        let rank: usize = me.get("rank");
        let (from, to) = (me.peers[(rank + SIZE - 1) % SIZE], me.peers[(rank + 1) % SIZE]);
        for hop in (rank as u64..).step_by(SIZE).take(300) {
            if hop > 0 {
                me.receive(from, hop, 64).unwrap();
            }
            me.send(to, hop + 1, 64).unwrap();
        }
    });
}

fn all_send_to_all(transport: Transport) {
    run_everywhere(transport, |me| {
        let rank: usize = me.get("rank");
        let tag = |round, from, to| ((round * SIZE + from) * SIZE + to) as u64;
        for round in 0..20 {
            let len = LENGTHS[round % 5];
            for (to, peer) in me.peers.clone().into_iter().enumerate() {
                let tag = tag(round, rank, to);
                let request = me.worker().send(Envelope::new(peer, tag), payload(tag, len), 0);
                me.pending.push(request);
            }
            for from in 0..SIZE {
                me.receive(me.peers[from], tag(round, from, rank), len).unwrap();
            }
            while let Some(request) = me.pending.pop() {
                me.outcome(request).unwrap();
            }
        }
        let events: Vec<_> = std::iter::from_fn(|| me.worker().next_event()).collect();
        let arrivals = events.iter().filter(|event| matches!(event, Event::Arrived { .. })).count();
        assert_eq!((events.len(), arrivals), (SIZE, SIZE), "{events:?}");
    });
}
