//! Several peers at once.

use std::time::{Duration, Instant};

use selvedge::{
    Access, Atomic, Envelope, ErrorKind, Event, RegionOptions, RemoteKey, Rights, Selector,
    Transport,
};

use crate::flows::{exchange_with, sleep_in_wait};
use crate::node::{Node, payload};
use crate::process::{Process, context};
use crate::rig::{LONG_STALL, adapters, link_by_verbs};

#[test]
fn all_send_to_all() {
    const SIZE: usize = 6;
    let Some(fabric) = adapters() else { return };
    let mut all: Vec<_> = (0..SIZE).map(|rank| fabric.start(rank, "")).collect();
    for _ in 0..SIZE {
        let (one, others) = all.split_first_mut().unwrap();
        others.iter().for_each(|other| _ = one.meet(other));
        all.rotate_left(1);
    }
    // No link is made beforehand, so the dials cross.
    for one in &mut all {
        one.begin(|me| {
            let peers = me.peers.clone();
            exchange_with(me.worker(), &peers, 10, sleep_in_wait);
            for peer in peers {
                assert_eq!(me.worker().path(peer).unwrap().transport, Transport::Verbs);
            }
            let events: Vec<_> = std::iter::from_fn(|| me.worker().next_event()).collect();
            let arrivals = events.iter().filter(|event| matches!(event, Event::Arrived { .. }));
            assert_eq!((events.len(), arrivals.count()), (SIZE - 1, SIZE - 1), "{events:?}");
        });
    }
    all.iter_mut().for_each(|one| _ = one.finish());
}

/// The queue has 512 buffers, and each peer may use 64. Meanwhile the last sender cancels a read,
/// and lets gets, a put and a fetch time out.
#[test]
fn senders_that_overfill_a_stopped_workers_receive_queue_lose_nothing() {
    const SENDERS: usize = 12;
    const EACH: u64 = 100;
    let Some(fabric) = adapters() else { return };
    let mut receiver = fabric.start(0, "peer_timeout=2s");
    let mut senders: Vec<_> = (0..SENDERS).map(|_| fabric.start(1, "peer_timeout=2s")).collect();
    senders.iter_mut().for_each(|sender| link_by_verbs(sender, &mut receiver));
    receiver.run(|me| {
        let to = Envelope::new(me.peer(), 0).channel(1);
        me.worker().send(to, payload(0, READ), 0);
        let options = RegionOptions::from(Rights::ALL).key(key()).adapter_atomics();
        std::mem::forget(context().allocate_region(READ, options).unwrap());
    });
    receiver.begin(|me| me.receive(me.peer(), 0, 8).unwrap());
    senders[SENDERS - 1].run(|me| {
        let peer = me.peer();
        me.worker().get_blocking(Access::new(peer, key(), 0), &mut [0; 8]).unwrap();
        me.send(peer, 0, 8).unwrap();
    });
    receiver.finish();
    senders[SENDERS - 1].run(|me| _ = me.worker().probe_blocking(offer()).unwrap());
    receiver.stop();
    let send_all = |sender: &mut Process| {
        let sent = sender.run(|me| {
            let peer = me.peer();
            for tag in 0..EACH {
                let request = me.worker().send(Envelope::new(peer, tag), payload(tag, 24), 0);
                me.pending.push(request);
                // Otherwise several messages could share a buffer.
                me.worker().progress();
            }
            let sent = me.worker().counters(peer).unwrap().messages_sent;
            me.say(sent);
            me.busy = true;
        });
        sent.parse::<u64>().unwrap()
    };
    let (last, others) = senders.split_last_mut().unwrap();
    let sent: u64 = others.iter_mut().map(send_all).sum();
    assert!(sent > 512, "{sent} messages do not overfill the queue");
    std::thread::sleep(LONG_STALL);
    last.run(|me| {
        let to = Envelope::new(me.peer(), EACH);
        me.worker().try_send(to, &payload(EACH, 24)).unwrap();
    });
    last.run(let_accesses_time_out);
    send_all(last);
    last.run(cancel_a_read);
    receiver.signal(libc::SIGCONT);
    senders[SENDERS - 1].run(read_again);
    for sender in &mut senders {
        sender.begin(|me| {
            for request in std::mem::take(&mut me.pending) {
                me.outcome(request).unwrap();
            }
        });
    }
    receiver.run(|me| {
        me.receive(me.peer(), EACH, 24).unwrap();
        for peer in me.peers.clone() {
            (0..EACH).for_each(|tag| me.receive(peer, tag, 24).unwrap());
        }
    });
    senders.iter_mut().for_each(|sender| _ = sender.finish());
}

#[test]
fn senders_that_leave_while_a_stopped_workers_receive_queue_is_full_lose_nothing() {
    const SENDERS: usize = 10;
    const EACH: u64 = 60;
    let Some(fabric) = adapters() else { return };
    let mut receiver = fabric.start(0, "");
    let start = |_| fabric.start(1, "linger=0 peer_timeout=2s");
    let mut senders: Vec<_> = (0..SENDERS).map(start).collect();
    senders.iter_mut().for_each(|sender| link_by_verbs(sender, &mut receiver));
    receiver.stop();
    for sender in &mut senders {
        sender.run(|me| (0..EACH).for_each(|tag| me.send(me.peer(), tag, 24).unwrap()));
        sender.begin(|me| me.worker.take().unwrap().finish().unwrap());
    }
    std::thread::sleep(LONG_STALL);
    receiver.signal(libc::SIGCONT);
    receiver.run(|me| {
        for peer in me.peers.clone() {
            (0..EACH).for_each(|tag| me.receive(peer, tag, 24).unwrap());
        }
    });
    senders.iter_mut().for_each(|sender| _ = sender.finish());
}

const READ: usize = 300_001;

fn offer() -> Selector {
    Selector::any().channel(1)
}

fn key() -> RemoteKey {
    RemoteKey::from_bits(7)
}

/// Each is behind a send that the peer has no room for.
fn let_accesses_time_out(me: &mut Node) {
    let (peer, worker) = (me.peer(), me.worker());
    let at = || Access::new(peer, key(), 0).deadline(Instant::now() + Duration::from_millis(50));
    let requests = [
        worker.get(at(), vec![0; 8], 0),
        worker.fetch(at(), Atomic::add(1_u64), 0),
        worker.get(at(), vec![0; READ], 0),
        worker.put(at(), vec![0; READ], 0),
    ];
    for request in requests {
        assert_eq!(worker.wait_for(request).result.unwrap_err().kind(), ErrorKind::TimedOut);
    }
}

fn cancel_a_read(me: &mut Node) {
    let receive = me.worker().receive(offer(), vec![0; READ], 0);
    me.worker().progress();
    me.worker().cancel(receive);
    assert_eq!(me.outcome(receive).unwrap_err().kind(), ErrorKind::Cancelled);
}

fn read_again(me: &mut Node) {
    let receive = me.worker().receive(offer(), vec![0; READ], 0);
    assert!(me.worker().wait_for(receive).buffer.into_vec() == payload(0, READ));
}
