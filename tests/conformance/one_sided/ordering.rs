//! Fences, flushes and closes, and accesses among other traffic.

use super::*;

/// One more worker of `b`'s context, with `a`'s handle for it.
pub(super) fn another_target(link: Link, p: &mut Pair) -> (End, Peer) {
    let mut worker = p.contexts[1].worker().unwrap();
    let (to_worker, to_a, _) = link.join(&mut p.a, &mut worker);
    (End::new(worker, to_a), to_worker)
}

pub fn a_fence_keeps_a_store_behind_a_frame(link: Link) {
    let mut s = link.framed_site(LONG);
    let flag = Backing::Allocated.make(&s.p.contexts[1], 8, Rights::ALL);
    s.p.attach(&flag);
    let (data, flag_at) = (s.places()(0), s.p.places(&flag)(0));
    let peers = [Some(s.p.a.other), None];
    let cases = [SHORT, LONG].into_iter().flat_map(|len| peers.map(|peer| (len, peer)));
    for (round, (len, peer)) in (1..).zip(cases) {
        s.p.fetch(flag_at, Atomic::or(0_u64));
        s.p.a.worker.put(data, pattern(round, len), 0);
        s.p.a.fence(peer);
        s.p.a.atomic(flag_at, increment(), 0);
        s.p.a.step_alone();
        assert_eq!(word(&flag, 0), round - 1);
        s.p.until(|_| word(&flag, 0) == round);
        assert!(contents(&s.region)[..len] == pattern(round, len));
        s.p.flush_memory();
    }
}

pub fn a_flush_ends_only_once_the_target_has_applied_all_before_it(link: Link) {
    let flushes: [fn(&mut End) -> Request; 4] = [
        |a| a.worker.flush_memory(Some(a.other), 0),
        |a| a.flush_memory(None, 0),
        End::flush_other,
        End::close_other,
    ];
    let mut s = link.framed_site(16 + LONG);
    let at = s.places();
    for (round, flush) in (1..).zip(flushes) {
        s.region.write(8, &[round as u8; 8]).unwrap();
        s.p.a.try_atomic(at(0), increment()).unwrap();
        s.p.a.worker.put(at(16).signal(0, 1), pattern(round, LONG), 0);
        let get = s.p.a.worker.get(at(8), vec![0; 8], 0);
        let fetch = s.p.a.fetch(at(0), increment(), 0);
        let flush = flush(&mut s.p.a);
        s.p.a.step_alone();
        assert!(!s.p.a.has_ended(flush));
        s.p.on_a(flush).result.unwrap();
        assert!(s.p.a.has_ended(get) && s.p.a.has_ended(fetch));
        assert_eq!(s.p.on_a(get).buffer.into_vec(), [round as u8; 8]);
        s.p.on_a(fetch).result.unwrap();
        assert!(
            word(&s.region, 0) == 3 * round && contents(&s.region)[16..] == pattern(round, LONG)
        );
    }
}

pub fn a_close_by_either_end_delivers_accesses_that_have_yet_to_attach(link: Link) {
    for by_owner in [false, true] {
        for mut s in link.far_sites(LONG) {
            let at = s.places();
            let put = s.p.a.worker.put(at(0), pattern(1, LONG), 0);
            s.p.a.fence(None);
            let get = s.p.a.worker.get(at(0), vec![0; LONG], 0);
            if by_owner {
                let close = s.p.b.close_other();
                s.p.on_b(close).result.unwrap();
            } else {
                let close = s.p.a.close_other();
                s.p.on_a(close).result.unwrap();
            }
            check(s.p.on_a(put), 1, LONG);
            check(s.p.on_a(get), 1, LONG);
            let late = s.p.run(|a| a.put(at(0), vec![0; 8], 0));
            let kind = if by_owner { ErrorKind::PeerClosed } else { ErrorKind::Closed };
            assert_eq!(failure(late), (kind, Outcome::NotDone));
            assert_eq!(s.p.verdict(|a| a.try_put(at(0), &ONE)), Some(kind));
            assert!(contents(&s.region) == pattern(1, LONG));
        }
    }
}

pub fn a_flush_of_all_waits_for_each_peer_and_a_flush_of_one_for_that_one(link: Link) {
    let mut s = link.framed_site(8);
    let (mut c, to_c) = another_target(link, &mut s.p);
    s.p.succeed(|a| a.flush_memory(None, 0));
    for peer in [s.p.a.other, to_c] {
        s.p.a.atomic(Access::new(peer, s.region.key(), 0), increment(), 0);
    }
    let all = s.p.a.flush_memory(None, 7);
    s.p.flush_memory();
    assert!(word(&s.region, 0) == 1 && !s.p.a.has_ended(all));
    s.p.until(|p| {
        c.step();
        p.a.has_ended(all)
    });
    let done = s.p.on_a(all);
    assert!(done.result.is_ok() && done.token == 7 && word(&s.region, 0) == 2);
}

pub fn a_flush_of_memory_does_not_wait_for_a_message_to_be_received(link: Link) {
    for mut s in link.far_sites(8) {
        let (send, at) = (s.p.a.put(1, pattern(1, LONG)), s.places());
        s.p.a.atomic(at(0), increment(), 0);
        s.p.flush_memory();
        assert!(word(&s.region, 0) == 1 && !s.p.a.has_ended(send));
        check(s.p.take(Selector::any()), 1, LONG);
    }
}

pub fn a_flush_of_all_takes_no_offence_at_a_peer_that_ended_with_nothing_owed(link: Link) {
    for is_orderly in [true, false] {
        for mut s in link.far_sites(8) {
            let (at, peer) = (s.places(), s.p.a.other);
            s.p.a.atomic(at(0), increment(), 0);
            s.p.flush_memory();
            if is_orderly {
                s.p.succeed(|a| a.close(peer, 0));
            } else {
                s.p.fail_b();
                s.p.until(|p| p.a.has_seen_a_failure());
            }
            s.p.succeed(|a| a.flush_memory(None, 0));
        }
    }
}

pub fn accesses_share_a_link_with_messages_calls_and_streams(link: Link) {
    const ROUNDS: u64 = 60;
    let length = |round| if round % 20 == 7 { 300_000 } else { SHORT };
    for mut s in link.far_sites(8 + 300_000) {
        let (at, (near, far)) = (s.places(), s.p.stream());
        s.p.b.set_handler(1, |responder, message| {
            let caller = message.promise_reply().unwrap();
            responder.reply(caller, message.header()).unwrap();
        });
        let (mut started, mut streamed) = (Vec::new(), Vec::new());
        for round in 0..ROUNDS {
            let (a, bytes) = (&mut s.p.a, pattern(round, length(round)));
            a.worker.put(at(8).signal(0, 1), bytes.clone(), 0);
            let send = a.put(round, bytes);
            a.fence(None);
            let get = a.worker.get(at(8), vec![0; length(round)], 0);
            let call =
                a.worker.call(Active::new(a.other, 1).header(&pattern(round, 9)), Vec::new(), 0);
            a.flush_memory(None, 0);
            assert_eq!(crate::streams::write_some(&near, &[round as u8]), 1);
            started.push((send, get, call));
            (0..round % 3).for_each(|_| s.p.step());
        }
        for (round, (send, get, call)) in (0..).zip(started) {
            assert_eq!(check(s.p.take(Selector::any()), round, length(round)).tag, round);
            assert!(word(&s.region, 0) > round, "a message passed a put");
            s.p.on_a(send).result.unwrap();
            check(s.p.on_a(get), round, length(round));
            check(s.p.on_a(call), round, 9);
        }
        s.p.until(|_| {
            crate::streams::read_some(&far, &mut streamed);
            streamed.iter().copied().eq(0..ROUNDS as u8)
        });
    }
}

pub fn a_flush_of_a_region_ends_once_its_writes_have_landed(link: Link) {
    for mut s in link.sites(8 + LONG) {
        let (at, peer, key) = (s.places(), s.p.a.other, s.region.key());
        for (round, len) in (1..).zip([SHORT, MAX_TRY_SEND, LONG]) {
            let bytes = pattern(round, len);
            match len {
                LONG => _ = s.p.succeed(|a| a.put(at(8).signal(0, 1), bytes.clone(), 0)),
                _ => assert_eq!(s.p.verdict(|a| a.try_put(at(8).signal(0, 1), &bytes)), None),
            }
            s.p.succeed(|a| a.flush_region(peer, key, 0));
            assert!(contents(&s.region)[8..][..len] == bytes && word(&s.region, 0) == round);
        }
    }
}

pub fn a_flush_of_a_region_holds_nothing_up_and_needs_one_progress_of_the_owner(link: Link) {
    let mut s = link.framed_site(8);
    let (at, peer, key) = (s.places()(0).acknowledged(), s.p.a.other, s.region.key());
    let add = ArrayAtomic::new(ArrayOp::Sum, Scalar::U64).unwrap();
    s.p.a.try_array_atomic(at, add, &ONE).unwrap();
    let (first, cancelled) = (s.p.a.flush_region(peer, key, 0), s.p.a.flush_region(peer, key, 0));
    s.p.a.cancel(cancelled);
    assert_eq!(failure(s.p.a.finish(cancelled)), (ErrorKind::Cancelled, Outcome::Unknown));
    s.p.a.step_alone();
    assert!(!s.p.a.has_ended(first));
    s.p.a.try_array_atomic(at, add, &ONE).unwrap();
    s.p.b.step_until(|| word(&s.region, 0) == 2);
    let second = s.p.a.flush_region(peer, key, 0);
    for flush in [first, second] {
        s.p.a.finish(flush).result.unwrap();
    }
}
