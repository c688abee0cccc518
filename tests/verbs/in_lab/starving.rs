//! Peers behind a dead path, which keep all that a worker's links share.

use selvedge::{Access, Atomic, Envelope, Event, RegionOptions, RemoteKey, Rights};

use crate::holdings::completion_entries;
use crate::memlock::Limit;
use crate::node::{Node, deadline, payload};
use crate::process::{Process, context};
use crate::rig::{link_by_verbs, whole_lab};
use crate::wire::{BOTH_WAYS, Loss};

/// With 64 KiB of locked memory, three hold every send buffer, and some nine more every shared
/// entry.
const STALLED: usize = 14;
const EACH: u64 = 50;
const LEN: usize = 200;
const PATIENT: &str = "peer_timeout=30s";

fn key() -> RemoteKey {
    RemoteKey::from_bits(7)
}

#[test]
fn stalled_peers_hold_up_no_other_and_lose_nothing() {
    let Some(lab) = whole_lab() else { return };
    let mut hub = Process::under(&[]);
    hub.run(|_| std::mem::forget(Limit::new(64 << 10)));
    let mut hub = hub.with_worker(&lab.settings(0, PATIENT));
    let mut stalled: Vec<_> = (0..STALLED).map(|_| lab.start(1, PATIENT)).collect();
    stalled.iter_mut().for_each(|peer| link_by_verbs(&mut hub, peer));
    // Its packets stay within one adapter, and so off the wire.
    let mut healthy = lab.start(0, PATIENT);
    link_by_verbs(&mut hub, &mut healthy);
    healthy.run(|_| {
        let options = RegionOptions::from(Rights::ALL).key(key()).adapter_atomics();
        std::mem::forget(context().allocate_region(LEN, options).unwrap());
    });
    healthy.begin(|me| me.receive(me.peer(), 0, 2000).unwrap());

    let entries = completion_entries(&hub);
    let loss = Loss::total(BOTH_WAYS);
    hub.run(send_to_the_stalled);
    hub.run(use_the_healthy);
    loss.relent();
    assert_eq!(completion_entries(&hub), entries, "the completion queue was resized");
    healthy.finish();
    for peer in &mut stalled {
        peer.run(|me| (0..EACH).for_each(|tag| me.receive(me.peer(), tag, LEN).unwrap()));
    }
}

fn send_to_the_stalled(me: &mut Node) {
    for peer in me.peers.clone().into_iter().take(STALLED) {
        for tag in 0..EACH {
            me.worker().send(Envelope::new(peer, tag), payload(tag, LEN), 0);
            // Otherwise several messages could share a packet.
            me.worker().progress();
        }
    }
}

fn use_the_healthy(me: &mut Node) {
    let (at, mut room) = (Access::new(me.peer(), key(), 0).deadline(deadline()), [0; LEN]);
    me.send(me.peer(), 0, 2000).unwrap();
    let worker = me.worker();
    for count in 0..3 {
        assert_eq!(worker.fetch_blocking(at, Atomic::add(1_u64)).unwrap(), count);
    }
    worker.put_blocking(at, &payload(1, LEN)).unwrap();
    worker.fence(None);
    worker.get_blocking(at, &mut room).unwrap();
    assert!(room[..] == payload(1, LEN));
    // A peer that fails gives back what it held.
    while let Some(event) = worker.next_event() {
        assert!(matches!(event, Event::Arrived { .. }), "{event:?}");
    }
}
