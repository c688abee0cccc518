//! How links come to be.

use selvedge::*;

use crate::rig::*;

pub fn crossed_connects_give_one_link_and_lose_nothing(link: Link) {
    // One side gets a growing head start, so that the dials cross at each step of the handshake.
    for lead in 0..24 {
        let mut p = link.strangers();
        let lengths = || (0..).zip([SHORT, 100_000, SHORT]);
        lengths().for_each(|(seed, len)| _ = p.a.put(1, pattern(seed, len)));
        (0..lead / 2).for_each(|_| p.step());
        lengths().for_each(|(seed, len)| _ = p.b.put(1, pattern(seed, len)));
        for (seed, len) in lengths() {
            let (on_a, on_b) = (p.a.get(1, len), p.b.get(1, len));
            assert_eq!(check(p.on_a(on_a), seed, len).peer, p.a.other);
            assert_eq!(check(p.on_b(on_b), seed, len).peer, p.b.other);
        }
        p.settle();
        for end in [&mut p.a, &mut p.b] {
            let events = end.events();
            assert!(
                matches!(events[..], [Event::Arrived { peer, .. }] if peer == end.other),
                "{events:?}"
            );
            assert_eq!(end.path(end.other).unwrap().transport, link.transport());
        }
    }
}

pub fn a_directed_receive_makes_the_link(link: Link) {
    let mut p = link.strangers();
    let receive = p.b.worker.receive_vec(Selector::any().from(p.b.other), 0);
    p.until(|p| p.a.path(p.a.other).is_some());
    p.a.put(1, pattern(1, SHORT));
    check(p.on_b(receive), 1, SHORT);
}

pub fn wait_returns_when_the_link_for_a_try_send_is_up(link: Link) {
    let Pair { mut a, mut b, .. } = link.strangers();
    let (to, bytes) = (a.to(1), pattern(1, SHORT));
    assert_eq!(a.try_send(to, &bytes).unwrap_err().kind(), ErrorKind::WouldBlock);
    let receiver = std::thread::spawn(move || {
        let receive = b.get(1, SHORT);
        check(b.finish(receive), 1, SHORT);
    });
    while a.try_send(to, &bytes).is_err() {
        assert!(a.wait(Some(PATIENCE)));
    }
    receiver.join().unwrap();
}

pub fn a_closed_peer_is_reached_again_by_a_new_handle(link: Link) {
    let mut p = link.pair();
    for seed in 0..5 {
        let (old, close) = (p.a.other, p.a.close_other());
        assert_eq!(p.a.peer(p.b.address()), old);
        p.on_a(close).result.unwrap();
        p.a.other = p.a.peer(p.b.address());
        assert_ne!(p.a.other, old);
        p.a.put(1, pattern(seed, LONG));
        check(p.take(Selector::any()), seed, LONG);
        assert!(p.a.try_send(Envelope::new(old, 1), &[]).is_err());
    }
}

pub fn a_close_before_there_is_a_link_still_delivers(link: Link) {
    let mut p = link.strangers();
    p.a.put(1, pattern(1, SHORT));
    let close = p.a.close_other();
    p.on_a(close).result.unwrap();
    check(p.take(Selector::any()), 1, SHORT);
}

pub fn a_peer_that_came_and_went_before_it_was_looked_up_is_still_heard(link: Link) {
    let [mut sender, mut receiver] = workers(&link.contexts(&[]));
    let (address, peer) = (sender.address().clone(), sender.peer(receiver.address()));
    sender.send(Envelope::new(peer, 1), pattern(1, 8), 0);
    sender.close(peer, 0);
    spin_until(|| {
        sender.progress();
        receiver.progress();
        matches!(receiver.next_event(), Some(Event::Closed { .. }))
    });
    drop(sender);
    let peer = receiver.peer(&address);
    let receive = receiver.receive_vec(Selector::tag(1).from(peer).deadline(far()), 0);
    check(receiver.wait_for(receive), 1, 8);
    assert_ne!(receiver.peer(&address), peer);
}

pub fn a_worker_whose_sends_never_wait_still_accepts_peers(link: Link) {
    let contexts = link.contexts(&[]);
    let [mut busy, mut sink, mut newcomer] = [0, 1, 1].map(|end| contexts[end].worker().unwrap());
    let (to_sink, ..) = link.join(&mut busy, &mut sink);
    let peer = newcomer.peer(busy.address());
    newcomer.connect(peer, 0);
    spin_until(|| {
        sink.receive(Selector::any(), Vec::new(), 0);
        busy.send_blocking(Envelope::new(to_sink, 0).deadline(far()), &[]).unwrap();
        sink.wait(Some(PATIENCE));
        while sink.next_completion().is_some() {}
        newcomer.progress();
        newcomer.next_completion().is_some_and(|connect| connect.result.is_ok())
    });
}
