//! A snapshot says what is stuck, and on whom.

use std::time::{Duration, Instant};

use selvedge::*;

use crate::rig::*;

#[test]
fn a_snapshot_shows_both_sides_of_tags_that_do_not_match() {
    for link in [Link::Shm, Link::Epoll] {
        let mut p = link.pair();
        let (from_a, to_b) = (p.b.other, p.a.other);
        let express = p.b.get(1, 8);
        let masked = p.b.receive_vec(Selector::tag(0x20).ignore(0xF).channel(3), 77);
        let plain = p.b.get(2, 8);
        p.a.put(11, pattern(11, SHORT));
        let long = p.a.put(12, pattern(12, LONG));
        p.until(|p| p.b.counts().messages_received == 2);
        let young = p.b.get(4, 8);

        let b = p.b.snapshot();
        let label = |request| {
            let it = b.pending.iter().find(|it| it.request == Some(request)).unwrap();
            let label = it.label.unwrap();
            (it.kind, label.channel, label.tag, label.ignore)
        };
        assert_eq!(label(masked), ("receive", 3, 0x20, 0xF));
        assert_eq!([express, plain, young].map(|it| label(it).2), [1, 2, 4]);
        assert_eq!(b.pending_count, 4);
        let unmatched =
            b.unmatched.iter().map(|it| (it.status.tag, it.status.len, it.is_rendezvous));
        assert_eq!(unmatched.collect::<Vec<_>>(), [(11, SHORT, false), (12, LONG, true)]);
        let [peer] = &b.peers[..] else { panic!("{b}") };
        assert_eq!((peer.peer, peer.state, peer.counters), (from_a, "open", p.b.counts()));
        assert_eq!(peer.path.as_ref().unwrap().transport, link.transport());

        let a = p.a.snapshot();
        let [send] = &a.pending[..] else { panic!("{a}") };
        assert_eq!((send.request, send.peer, send.len), (Some(long), Some(to_b), LONG));
        assert_eq!(send.waits_for, "the peer to receive it");
        assert!(peer.credit.kept >= SHORT);
        assert_eq!(a.peers[0].credit.to_send, peer.credit.window - peer.credit.kept);
    }
}

#[test]
fn every_kind_of_waiting_operation_has_its_name() {
    let mut p = Link::Epoll.pair();
    let [own, theirs] = [0, 1].map(|end| p.contexts[end].allocate_region(8, Rights::ALL).unwrap());
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let stranger = p.contexts[1].worker().unwrap();
    let (b, a) = (p.a.other, &mut p.a.worker);
    let (at, tally, far) =
        (Access::new(b, theirs.key(), 0), a.new_tally(), a.peer(stranger.address()));
    let expected = [
        (a.dial(&silent.local_addr().unwrap().to_string(), 0), "dial"),
        (a.connect(far, 0), "connect"),
        (a.send(Envelope::new(far, 0), vec![1], 0), "send"),
        (a.call(Active::new(b, 1), vec![1], 0), "call"),
        (a.get(at, vec![0; 8], 0), "get"),
        (a.put(at, vec![0; 8], 0), "put"),
        (a.fetch(at, Atomic::add(1_u64), 0), "atomic"),
        (a.flush_memory(None, 0), "memory flush"),
        (a.flush(b, 0), "flush"),
        (a.watch(&own, 0, 1, 0), "watch"),
        (a.watch_tally(tally, 1, 0), "tally watch"),
        (a.close(b, 0), "close"),
    ];
    let snapshot = a.snapshot();
    assert_eq!(snapshot.pending_count, expected.len(), "{snapshot}");
    for (request, kind) in expected {
        let it = snapshot.pending.iter().find(|it| it.request == Some(request)).unwrap();
        assert!(it.kind == kind && !it.waits_for.is_empty(), "{it:?} for {kind}");
        a.cancel(request);
    }
    assert_eq!(a.snapshot().completion_count, expected.len());
}

#[test]
fn the_oldest_of_very_many_are_shown_with_ages_that_are_never_too_high() {
    let mut worker = Link::Shm.contexts(NO_SPIN)[0].worker().unwrap();
    let (start, pause) = (Instant::now(), Duration::from_millis(50));
    let old =
        [worker.receive_vec(Selector::tag(1), 0), worker.receive(Selector::tag(2), vec![0], 0)];
    worker.wait(Some(pause));
    let after = Instant::now();
    std::thread::sleep(pause);
    let later = Instant::now();
    (0..5000).for_each(|_| _ = worker.receive_vec(Selector::tag(3), 0));

    let least = after.elapsed();
    let snapshot = worker.snapshot();
    assert_eq!((snapshot.pending_count, snapshot.pending.len()), (5002, 1000));
    for it in &snapshot.pending[..2] {
        assert!(old.contains(&it.request.unwrap()) && (least..=start.elapsed()).contains(&it.age));
    }
    assert!(snapshot.pending[2].age <= later.elapsed());
}

#[test]
fn an_active_message_in_a_batch_is_not_shown_as_a_send() {
    let mut p = Link::Epoll.pair();
    p.settle();
    let (b, a) = (p.a.other, &mut p.a.worker);
    (0..3).for_each(|_| _ = a.send_active(Active::new(b, 7).more(), vec![1], 0));
    let snapshot = a.snapshot();
    assert!(!snapshot.pending.is_empty(), "{snapshot}");
    for it in &snapshot.pending {
        assert_eq!((it.kind, it.label), ("active message", None));
    }
}
