//! Flush, close, dropping a worker, and a peer that fails.

use selvedge::*;

use crate::rig::*;

const MIXED: [usize; 5] = [SHORT, LONG, 0, 20_000, SHORT];

pub fn a_flush_waits_until_the_peer_has_what_came_before_it(link: Link) {
    let mut p = link.pair();
    let idle = p.a.flush_other();
    assert_eq!(p.a.finish(idle).result.unwrap().peer, p.a.other);

    p.a.put(1, pattern(1, SHORT));
    let flush = p.a.flush_other();
    (0..100).for_each(|_| p.a.step());
    assert!(!p.a.has_ended(flush));
    p.on_a(flush).result.unwrap();
    assert_eq!(p.b.counts().messages_received, 1);

    p.a.put(2, pattern(2, LONG));
    let flush = p.a.flush_other();
    p.a.put(3, pattern(3, LONG));
    p.settle();
    assert!(!p.a.has_ended(flush));
    check(p.take(Selector::tag(2)), 2, LONG);
    p.on_a(flush).result.unwrap();
}

pub fn a_close_delivers_what_was_sent_and_refuses_the_rest(link: Link) {
    let mut p = link.pair();
    let sends = MIXED.map(|len| p.a.put(1, pattern(1, len)));
    p.a.put(2, pattern(2, SHORT));
    let unanswered = p.b.worker.receive_vec(Selector::tag(9).from(p.b.other), 0);
    let close = p.a.close_other();
    let late = p.a.put(3, vec![1]);
    MIXED.into_iter().for_each(|len| _ = check(p.take(Selector::tag(1)), 1, len));
    p.on_a(close).result.unwrap();
    sends.into_iter().for_each(|send| _ = p.on_a(send).result.unwrap());

    let reply = p.b.put(3, vec![1]);
    assert_eq!(failure(p.on_a(late)), (ErrorKind::Closed, Outcome::NotDone));
    for refused in [p.on_b(reply), p.on_b(unanswered)] {
        assert_eq!(failure(refused), (ErrorKind::PeerClosed, Outcome::NotDone));
    }
    assert_closed(&mut p);
    check(p.take(Selector::any().from(p.b.other)), 2, SHORT);
}

fn assert_closed(p: &mut Pair) {
    let mut events = [Vec::new(), Vec::new()];
    p.until(|p| {
        events[0].extend(p.a.events());
        events[1].extend(p.b.events());
        events.iter().all(|events| events.len() >= 2)
    });
    for (events, peer) in events.iter().zip([p.a.other, p.b.other]) {
        let ok = matches!(events[..], [Event::Arrived { peer: x, .. }, Event::Closed { peer: y, .. }] if [x, y] == [peer; 2]);
        assert!(ok, "{events:?}");
    }
}

pub fn a_close_declines_long_messages_that_nothing_matched(link: Link) {
    let mut p = link.pair();
    let (long, short) = (p.a.put(1, pattern(1, LONG)), p.a.put(1, pattern(2, SHORT)));
    p.settle();
    let close = p.b.close_other();
    p.on_b(close).result.unwrap();
    assert_eq!(failure(p.on_a(long)), (ErrorKind::PeerClosed, Outcome::NotDone));
    p.on_a(short).result.unwrap();
    check(p.take(Selector::any()), 2, SHORT);
}

pub fn crossed_closes_both_succeed_and_deliver(link: Link) {
    let mut p = link.pair();
    let receives = MIXED.map(|len| (p.a.get(1, len), p.b.get(1, len), len));
    for len in MIXED {
        p.a.put(1, pattern(1, len));
        p.b.put(1, pattern(2, len));
    }
    let closes = (p.a.close_other(), p.b.close_other());
    p.on_a(closes.0).result.unwrap();
    p.on_b(closes.1).result.unwrap();
    for (on_a, on_b, len) in receives {
        check(p.on_a(on_a), 2, len);
        check(p.on_b(on_b), 1, len);
    }
    assert_closed(&mut p);
}

pub fn dropping_a_worker_delivers_its_sends_and_closes(link: Link) {
    let Pair { mut a, mut b, .. } = link.pair_with(&[("linger", "60s")]);
    let lengths = || MIXED.into_iter().chain([SHORT; 500]);
    lengths().for_each(|len| _ = a.put(1, pattern(1, len)));
    let dropper = std::thread::spawn(move || drop(a));
    for len in lengths() {
        let receive = b.get(1, len);
        check(b.finish(receive), 1, len);
    }
    let more = b.worker.receive_vec(Selector::any().from(b.other), 0);
    assert_eq!(failure(b.finish(more)).0, ErrorKind::PeerClosed);
    dropper.join().unwrap();
}

pub fn dropping_a_worker_gives_up_on_a_peer_that_never_receives(link: Link) {
    let mut p = link.pair_with(&[("linger", "30ms")]);
    p.a.put(1, pattern(1, LONG));
    p.settle();
    let Pair { a, mut b, .. } = p;
    drop(a);
    let receive = b.worker.receive_vec(Selector::tag(1).from(b.other), 0);
    let (kind, outcome) = failure(b.finish(receive));
    assert!(matches!(kind, ErrorKind::PeerFailed | ErrorKind::PeerClosed), "{kind:?}");
    assert_eq!(outcome, Outcome::NotDone);
}

pub fn a_failed_peer_fails_its_own_operations_by_name_and_no_others(link: Link) {
    let mut p = link.pair();
    let mut third = p.contexts[0].worker().unwrap();
    let (to_b, from_third, _) = link.join(&mut third, &mut p.b);
    let (dead, name) = (p.b.other, p.b.path(p.b.other).unwrap().peer_name);
    p.a.put(1, pattern(1, SHORT));
    let doomed = [
        p.b.put(2, pattern(2, LONG)),
        p.b.flush_other(),
        p.b.receive_vec(Selector::tag(3).from(dead), 0),
    ];
    let spared =
        [Selector::tag(3), Selector::tag(3).from(from_third)].map(|s| p.b.receive_vec(s, 0));
    p.settle();
    p.b.events();

    p.fail_a();
    let mut errors = Vec::from(doomed.map(|request| p.on_b(request).result.unwrap_err()));
    let later = [p.b.put(2, vec![1]), p.b.connect(dead, 0), p.b.close_other()];
    errors.extend(later.map(|request| p.on_b(request).result.unwrap_err()));
    errors.push(p.b.try_send(Envelope::new(dead, 2), &[1]).unwrap_err());
    errors.push(p.b.probe(Selector::tag(3).from(dead)).unwrap_err());
    match &p.b.events()[..] {
        [Event::Failed { peer, error, .. }] if *peer == dead => errors.push(error.clone()),
        events => panic!("{events:?}"),
    }
    for error in errors {
        assert_eq!((error.kind(), error.peer()), (ErrorKind::PeerFailed, Some(dead)), "{error}");
        assert!(error.to_string().contains(&name), "{error}");
    }

    check(p.take(Selector::tag(1).from(dead)), 1, SHORT);
    for receive in spared {
        third.send(Envelope::new(to_b, 3), pattern(3, LONG), 0);
        p.until(|p| {
            third.progress();
            p.b.has_ended(receive)
        });
        check(p.on_b(receive), 3, LONG);
    }
}

pub fn an_acknowledged_send_waits_for_the_peers_worker_and_for_no_receive(link: Link) {
    let mut p = link.pair();
    let unwanted = p.a.put(0, pattern(0, LONG));
    let sends =
        [1, 2].map(|tag| p.a.worker.send(p.a.to(tag).acknowledged(), pattern(tag, SHORT), 0));
    (0..1000).for_each(|_| p.a.step());
    assert_eq!(sends.map(|send| p.a.has_ended(send)), [link.transport() == Transport::Shm; 2]);

    let receive = p.b.get(2, SHORT);
    check(p.on_b(receive), 2, SHORT);
    for send in sends {
        // The progress that completed the receive has sent the receipt, if the link had room.
        if p.cable.is_some() { p.on_a(send) } else { p.a.finish(send) }.result.unwrap();
    }
    assert!(!p.a.has_ended(unwanted));
    check(p.take(Selector::tag(1)), 1, SHORT);
    let refused = p.a.worker.try_send(p.a.to(3).acknowledged(), b"").unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::InvalidInput);
}
