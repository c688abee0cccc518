//! Which receive gets which message.

use selvedge::*;

use crate::rig::*;

pub fn channels_never_match_each_other(link: Link) {
    let mut p = link.pair();
    let stranger = p.b.receive_vec(Selector::any().channel(2), 0);
    for (channel, len) in [(0, SHORT), (1, LONG), (MAX_CHANNEL, SHORT)] {
        p.a.worker.send(p.a.to(5).channel(channel), pattern(channel.into(), len), 0);
    }
    for (channel, len) in [(MAX_CHANNEL, SHORT), (1, LONG), (0, SHORT)] {
        let status = check(p.take(Selector::any().channel(channel)), channel.into(), len);
        assert_eq!((status.channel, status.tag), (channel, 5));
    }
    assert!(!p.b.has_ended(stranger));
}

pub fn reserved_channels_are_refused_by_every_call(link: Link) {
    let mut p = link.pair();
    for channel in [MAX_CHANNEL + 1, u16::MAX] {
        let (to, from) = (p.a.to(1).channel(channel), Selector::any().channel(channel));
        let (send, receive) = (p.a.send(to, vec![1], 0), p.b.receive_vec(from, 0));
        let errors = [
            p.on_a(send).result.err(),
            p.on_b(receive).result.err(),
            p.a.try_send(to, &[1]).err(),
            p.a.send_blocking(to, &[1]).err(),
            p.b.probe(from).err(),
            p.b.claim(from).err(),
            p.b.probe_blocking(from.deadline(far())).err(),
        ];
        assert_eq!(errors.map(|error| error.unwrap().kind()), [ErrorKind::InvalidInput; 7]);
    }
    assert_eq!(p.a.counts().messages_sent, 0);
}

pub fn another_workers_peer_is_refused(link: Link) {
    let mut p = link.pair();
    let foreign = p.b.other;
    let requests = [
        p.a.send(Envelope::new(foreign, 1), vec![1], 0),
        p.a.receive_vec(Selector::any().from(foreign), 0),
        p.a.connect(foreign, 0),
        p.a.flush(foreign, 0),
        p.a.close(foreign, 0),
    ];
    for request in requests {
        assert!(p.on_a(request).result.is_err());
    }
    assert_eq!(p.a.counts().messages_sent, 0);
}

pub fn ignored_bits_match_anything_and_are_reported_as_sent(link: Link) {
    let mut p = link.pair();
    let masked = Selector::tag(0xAB00_0000_0000_0077).ignore(0xFF);
    let early = p.b.receive_vec(masked, 0);
    let tags = [0x2B00_0000_0000_0001, 0xAB00_0000_0000_0002, 0xAB00_0000_0000_00FF, u64::MAX];
    tags.iter().for_each(|&tag| _ = p.a.put(tag, pattern(tag, SHORT)));
    p.settle();
    assert_eq!(check(p.on_b(early), tags[1], SHORT).tag, tags[1]);
    for (selector, at) in [(masked, 2), (Selector::tag(u64::MAX), 3), (Selector::any(), 0)] {
        assert_eq!(check(p.take(selector), tags[at], SHORT).tag, tags[at]);
    }
}

pub fn receives_match_in_the_order_posted_whatever_their_form(link: Link) {
    let mut p = link.pair();
    let (exact, any, from) = (Selector::tag(1), Selector::any(), p.b.other);
    let forms = [any, exact, exact.from(from), exact.ignore(6), any.from(from), exact, any];
    let receives = forms.map(|selector| p.b.receive_vec(selector, 0));
    (0..7).for_each(|seed| _ = p.a.put(1, pattern(seed, SHORT)));
    for (seed, receive) in (0..).zip(receives) {
        check(p.on_b(receive), seed, SHORT);
    }
}

pub fn a_directed_receive_passes_over_other_peers(link: Link) {
    let mut p = link.pair();
    let mut third = p.contexts[0].worker().unwrap();
    let (to_b, from_third, _) = link.join(&mut third, &mut p.b);
    let directed = p.b.receive_vec(Selector::tag(1).from(from_third), 0);
    p.a.put(1, pattern(1, SHORT));
    p.settle();
    assert!(!p.b.has_ended(directed));
    for seed in [2, 3] {
        third.send(Envelope::new(to_b, 1), pattern(seed, SHORT), 0);
    }
    p.until(|p| {
        third.progress();
        p.b.counters(from_third).unwrap().messages_received == 2
    });
    assert_eq!(check(p.on_b(directed), 2, SHORT).peer, from_third);
    assert_eq!(check(p.take(Selector::tag(1)), 1, SHORT).peer, p.b.other);
    assert_eq!(check(p.take(Selector::tag(1)), 3, SHORT).peer, from_third);
}

pub fn a_probe_and_a_receive_both_see_immediate_data(link: Link) {
    let mut p = link.pair();
    for len in [0, SHORT, LONG] {
        for immediate in [None, Some(0), Some(u64::MAX)] {
            let to = immediate.map_or(p.a.to(3), |data| p.a.to(3).immediate(data));
            p.a.send(to, pattern(1, len), 0);
            p.settle();
            let seen = p.b.probe(Selector::any()).unwrap().unwrap();
            assert_eq!((seen.peer, seen.tag, seen.immediate), (p.b.other, 3, immediate));
            assert_eq!(p.b.probe_blocking(Selector::tag(3).deadline(far())).unwrap(), seen);
            assert_eq!(check(p.take(Selector::any()), 1, len), seen);
        }
    }
    let error = p.b.probe_blocking(Selector::any().deadline(soon())).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TimedOut);
}

pub fn order_holds_across_eager_rendezvous_and_try_sends(link: Link) {
    let mut p = link.pair();
    let lengths = [200_000, 0, SHORT, p.eager_max() + 1, p.eager_max(), 1, 70_000];
    let messages = || (0..140).zip(lengths.into_iter().cycle());
    let early: Vec<_> = (0..70).map(|_| p.b.receive_vec(Selector::any(), 0)).collect();
    for (seed, len) in messages() {
        match len {
            0 => _ = p.a.worker.send(p.a.to(seed).synchronous(), Vec::new(), 0),
            1 => p.try_send(p.a.to(seed), &pattern(seed, len)),
            _ => _ = p.a.put(seed, pattern(seed, len)),
        }
    }
    for (seed, len) in messages() {
        let receive = early.get(seed as usize).copied();
        let receive = receive.unwrap_or_else(|| p.b.receive_vec(Selector::any(), 0));
        assert_eq!(check(p.on_b(receive), seed, len).tag, seed);
    }
}

pub fn a_synchronous_send_waits_for_its_receive_and_a_plain_one_does_not(link: Link) {
    let mut p = link.pair();
    for len in [0, SHORT, LONG] {
        let waits = p.a.worker.send(p.a.to(1).synchronous(), pattern(1, len), 0);
        let plain = p.a.put(2, pattern(2, SHORT));
        p.on_a(plain).result.unwrap();
        p.until(|p| p.b.probe(Selector::tag(1)).unwrap().is_some());
        p.settle();
        assert!(!p.a.has_ended(waits));
        check(p.take(Selector::tag(1)), 1, len);
        p.on_a(waits).result.unwrap();
    }
}

pub fn a_claimed_message_is_for_its_claim_alone(link: Link) {
    let mut p = link.pair();
    for len in [SHORT, LONG] {
        assert!(p.b.claim(Selector::any()).unwrap().is_none());
        let sends = [1, 2, 3].map(|seed| p.a.put(1, pattern(seed, len)));
        p.settle();
        let [first, second] = [(); 2].map(|()| p.b.claim(Selector::tag(1)).unwrap().unwrap());
        check(p.take(Selector::tag(1)), 3, len);
        assert_eq!(p.b.probe(Selector::any()).unwrap(), None);
        let discard = p.b.receive(Selector::claimed(second), Vec::new(), 0);
        assert_eq!(failure(p.on_b(discard)), (ErrorKind::Truncated, Outcome::Done));
        check(p.take(Selector::claimed(first)), 1, len);
        sends.into_iter().for_each(|send| _ = p.on_a(send).result.unwrap());
    }
}

pub fn counters_tell_what_crossed(link: Link) {
    let mut p = link.pair();
    let receive = p.b.get(1, SHORT);
    for (tag, len) in [(1, SHORT), (2, 0), (3, LONG)] {
        p.a.put(tag, pattern(tag, len));
    }
    check(p.on_b(receive), 1, SHORT);
    p.until(|p| p.b.probe(Selector::tag(3)).unwrap().is_some());
    let (a, b, bytes) = (p.a.counts(), p.b.counts(), (SHORT + LONG) as u64);
    assert_eq!((a.messages_sent, a.bytes_sent, a.rendezvous_sent), (3, bytes, 1));
    assert_eq!((b.messages_received, b.bytes_received, b.rendezvous_received), (3, bytes, 1));
    assert_eq!((b.arrived_unmatched, a.sent_without_credit), (2, 0));
    assert_eq!((a.messages_received, b.messages_sent), (0, 0));
}

/// The depths lie on both sides of the number of receives that are searched where they wait.
pub fn a_message_passes_receives_for_others_and_takes_the_oldest_of_its_own(link: Link) {
    let mut p = link.pair();
    for depth in [1, 30, 79, 80, 200] {
        let others: Vec<_> = (0..depth).map(|at| p.b.get(100 + at, SHORT)).collect();
        let [first, too_small, third] = [SHORT, 1, SHORT].map(|room| p.b.get(1, room));
        for (tag, seed) in [(2, 9), (1, 1), (1, 2), (1, 3)] {
            p.a.put(tag, pattern(seed, SHORT));
        }
        check(p.on_b(first), 1, SHORT);
        assert_eq!(failure(p.on_b(too_small)).0, ErrorKind::Truncated);
        check(p.on_b(third), 3, SHORT);
        let late = p.b.get(2, SHORT);
        check(p.on_b(late), 9, SHORT);
        for (at, &receive) in (0..depth).zip(&others).collect::<Vec<_>>().into_iter().rev() {
            assert!(!p.b.has_ended(receive));
            p.a.put(100 + at, pattern(at, SHORT));
            check(p.on_b(receive), at, SHORT);
        }
    }
}
