//! Accesses that are cancelled, run out of time, or lose their peer or their worker.

use super::ordering::another_target;
use super::*;

pub fn an_access_that_is_stopped_before_it_leaves_is_not_done(link: Link) {
    for mut s in link.far_sites(8) {
        let (at, a) = (s.places(), &mut s.p.a);
        let timed = at(0).deadline(soon());
        let cancelled = [
            a.worker.attach(a.other, s.region.key(), 0),
            a.worker.put(at(0), ONE.to_vec(), 0),
            a.fetch(at(0), increment(), 0),
        ];
        let late = [a.worker.get(timed, vec![0; 8], 0), a.atomic(timed, increment(), 0)];
        for request in cancelled {
            a.cancel(request);
            assert_eq!(failure(a.finish(request)), (ErrorKind::Cancelled, Outcome::NotDone));
        }
        for request in late {
            assert_eq!(failure(a.finish(request)), (ErrorKind::TimedOut, Outcome::NotDone));
        }
        assert_eq!(a.put_blocking(timed, &ONE).unwrap_err().kind(), ErrorKind::TimedOut);
        assert_eq!(s.p.fetch(at(0), increment()), 0);
        s.revoke();
    }
}

pub fn answers_that_come_too_late_go_to_no_other_operation(link: Link) {
    let mut s = link.framed_site(8 + LONG);
    s.region.write(8, &pattern(1, LONG)).unwrap();
    let (at, a) = (s.places(), &mut s.p.a);
    let error = a.fetch_blocking(at(0).deadline(soon()), increment()).unwrap_err();
    assert_eq!((error.kind(), error.outcome()), (ErrorKind::TimedOut, Outcome::Unknown));
    for peer in [Some(a.other), None] {
        let flush = a.flush_memory(peer, 0);
        a.set_deadline(flush, soon());
        assert_eq!(failure(a.finish(flush)).0, ErrorKind::TimedOut);
    }
    let mut room = vec![0; LONG];
    let error = a.get_blocking(at(0).deadline(soon()), &mut room).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TimedOut);
    room.fill(3);
    let [get, fetch] = [a.worker.get(at(8), vec![0; LONG], 0), a.fetch(at(0), increment(), 0)];
    check(s.p.on_a(get), 1, LONG);
    assert_eq!(s.p.on_a(fetch).result.unwrap().immediate, Some(1));
    assert!(room == vec![3; LONG]);
}

pub fn a_get_cancelled_at_any_stage_leaves_its_buffer_alone_afterwards(link: Link) {
    const LEN: usize = 4 << 20;
    for mut s in link.far_sites(LEN) {
        let at = s.places();
        s.region.write(0, &vec![1; LEN]).unwrap();
        for steps in [0, 1, 2, 3, 5, 9] {
            let get = s.p.a.worker.get(at(0), vec![0; LEN], 0);
            (0..steps).for_each(|_| s.p.step());
            s.p.a.step();
            s.p.a.cancel(get);
            let done = s.p.a.finish(get);
            let mut room = done.buffer.into_vec();
            match done.result {
                Ok(_) => assert!(room == vec![1; LEN]),
                Err(error) => assert_eq!((error.kind(), room.len()), (ErrorKind::Cancelled, LEN)),
            }
            room.fill(2);
            assert_eq!(s.p.run(|a| a.get(at(0), vec![0; 3], 0)).buffer.into_vec(), [1; 3]);
            assert!(room == vec![2; LEN], "after {steps} steps");
        }
    }
}

pub fn a_put_that_is_cancelled_halfway_says_so_and_does_not_signal(link: Link) {
    let mut s = link.framed_site(8 + FLOOD);
    let at = s.places();
    let put = s.p.a.worker.put(at(8).signal(0, 1), vec![1; FLOOD], 0);
    s.p.a.step();
    s.p.a.cancel(put);
    assert_eq!(failure(s.p.a.finish(put)), (ErrorKind::Cancelled, Outcome::Unknown));
    s.p.flush_memory();
    assert_eq!(
        [0, 8, FLOOD as u64].map(|offset| word(&s.region, offset) != 0),
        [false, true, false]
    );
}

pub fn a_failed_target_fails_what_is_under_way_and_a_flush_of_all_once(link: Link) {
    let mut s = link.framed_site(FLOOD);
    let (at, peer) = (s.places(), s.p.a.other);
    let (mut c, to_c) = another_target(link, &mut s.p);
    let a = &mut s.p.a.worker;
    let tally = a.new_tally();
    let started = [
        (a.get(at(0), vec![0; 100_000], 0), Outcome::NotDone),
        (a.fetch(at(0), increment(), 0), Outcome::Unknown),
        (a.put(at(0), vec![0; FLOOD], 0), Outcome::Unknown),
        (a.flush_memory(Some(peer), 0), Outcome::Unknown),
        (a.atomic(at(0), increment(), 0), Outcome::NotDone),
        (a.flush_memory(None, 0), Outcome::Unknown),
    ];
    a.atomic(at(0), increment(), tally);
    a.fence(None);
    s.p.fail_b();
    for (request, outcome) in started {
        assert_eq!(failure(s.p.on_a(request)), (ErrorKind::PeerFailed, outcome));
    }
    assert_eq!(s.p.a.tally(tally).unwrap_err().kind(), ErrorKind::PeerFailed);
    assert_eq!(s.p.a.try_put(at(0), &ONE).unwrap_err().kind(), ErrorKind::PeerFailed);
    assert_eq!(failure(s.p.run(|a| a.flush_memory(Some(peer), 0))).0, ErrorKind::PeerFailed);

    s.p.a.atomic(Access::new(to_c, s.region.key(), 0), increment(), 0);
    let all = s.p.a.flush_memory(None, 0);
    s.p.until(|p| {
        c.step();
        p.a.has_ended(all)
    });
    s.p.on_a(all).result.unwrap();
}

pub fn a_flush_of_all_reports_a_put_that_was_lost_before_it_began(link: Link) {
    let mut s = link.framed_site(8);
    s.p.a.worker.try_put(s.places()(0), &ONE).unwrap();
    s.p.fail_b();
    s.p.until(|p| p.a.has_seen_a_failure());
    let first = s.p.run(|a| a.flush_memory(None, 0));
    assert_eq!(failure(first), (ErrorKind::PeerFailed, Outcome::Unknown));
    s.p.succeed(|a| a.flush_memory(None, 0));
}

pub fn a_mapped_region_of_a_failed_peer_is_refused(link: Link) {
    let mut s = Site::new(link.pair(), Backing::Allocated, 8).attached();
    let place = s.places()(0);
    s.p.a.try_put(place, &ONE).unwrap();
    s.p.fail_b();
    s.p.until(|p| p.a.has_seen_a_failure());
    assert_eq!(s.p.a.fetch_blocking(place, increment()).unwrap_err().kind(), ErrorKind::PeerFailed);
}

pub fn dropping_a_worker_delivers_its_puts_and_lets_go_of_the_region(link: Link) {
    for backing in BACKINGS {
        let s = Site::new(link.pair_with(&[("linger", "60s")]), backing, 8 + LONG);
        let (at, Pair { mut a, mut b, .. }) = (s.places(), s.p);
        let tally = a.new_tally();
        a.worker.put(at(8).signal(0, 1), pattern(1, LONG), 0);
        a.worker.get(at(0), vec![0; LONG], tally);
        a.fetch(at(0), increment(), 0);
        a.watch_tally(tally, 2, 0);
        a.watch(&s.region, 0, u64::MAX, 0);
        a.flush_memory(None, 0);
        b.step_until_finished(std::thread::spawn(|| drop(a)));
        let revoke = b.revoke(&s.region, 0);
        b.finish(revoke).result.unwrap();
        assert!(word(&s.region, 0) == 2 && !b.has_seen_a_failure());
        assert!(s.region.into_vec().unwrap()[8..] == pattern(1, LONG));
    }
}
