//! One of every operation that needs something of its peer.

use selvedge::{Access, Active, Atomic, Envelope, Peer, RemoteKey, Request, Selector, Worker};

use crate::node::payload;

const CHANNEL: u16 = 2;
const LONG: usize = 2 << 20;

/// `key` is one that has not been attached to, or that is of no use any more.
pub fn start_every_operation(
    worker: &mut Worker,
    peer: Peer,
    key: RemoteKey,
) -> Vec<(&'static str, Request)> {
    let (to, at) = (Envelope::new(peer, 0).channel(CHANNEL), Access::new(peer, key, 0));
    let (active, from) = (Active::new(peer, 0), Selector::any().from(peer).channel(CHANNEL));
    vec![
        ("receive", worker.receive(from, vec![0; 8], 0)),
        ("receive_vec", worker.receive_vec(from, 0)),
        ("long send", worker.send(to, payload(0, LONG), 0)),
        ("synchronous send", worker.send(to.synchronous(), vec![1], 0)),
        ("long active message", worker.send_active(active, payload(0, LONG), 0)),
        ("call", worker.call(active, vec![1], 0)),
        ("long call", worker.call(active, payload(0, LONG), 0)),
        ("attach", worker.attach(peer, key, 0)),
        ("put", worker.put(at, vec![1; 8], 0)),
        ("get", worker.get(at, vec![0; 8], 0)),
        ("atomic", worker.atomic(at, Atomic::add(1_u64), 0)),
        ("fetch", worker.fetch(at, Atomic::add(1_u64), 0)),
        ("flush_memory", worker.flush_memory(Some(peer), 0)),
        ("flush", worker.flush(peer, 0)),
    ]
}
