//! Once a revocation completes, no peer touches the memory.

use super::denials::assert_unknown;
use super::ordering::another_target;
use super::*;

pub fn a_revoked_key_is_denied_and_the_bytes_come_back(link: Link) {
    for is_used in [false, true] {
        for mut s in link.sites(8) {
            let (at, start) = (s.places(), s.region.as_ptr());
            for _ in (0..2).filter(|_| is_used) {
                s.p.fetch(at(0), increment());
            }
            s.region = s.region.into_vec().unwrap_err();
            s.revoke();
            s.revoke();
            assert_unknown(&mut s.p, s.region.key());
            let bytes = s.region.into_vec().unwrap();
            assert_eq!(bytes, (2 * u64::from(is_used)).to_ne_bytes());
            assert!(s.backing == Backing::Allocated || bytes.as_ptr() == start);
            assert!(!s.p.a.has_seen_a_failure());
        }
    }
}

pub fn a_region_that_is_watched_stays_a_region(link: Link) {
    for mut s in link.sites(8) {
        let (owner, region) = s.owner();
        let watch = owner.watch(region, 0, 1, 0);
        s.revoke();
        s.region = s.region.into_vec().unwrap_err();
        s.owner().0.cancel(watch);
        assert_eq!(s.region.into_vec().unwrap(), [0; 8]);
    }
}

pub fn each_access_that_races_with_a_revocation_is_done_before_it_or_denied(link: Link) {
    const LEN: usize = 300_000;
    for delay in [0, 1, 2, 3, 6] {
        for mut s in link.sites(8 + LEN) {
            let (at, mut started, mut revoke, mut at_the_end) = (s.places(), vec![], None, None);
            let mut round = 0;
            while at_the_end.is_none() {
                let a = &mut s.p.a.worker;
                if round < 12 {
                    started.push((a.atomic(at(0), increment(), 0), 1));
                    started.push((a.put(at(8).signal(0, 1), vec![round as u8; LEN], 0), 1));
                    started.push((a.get(at(8), vec![0; LEN], 0), 0));
                    started.push((a.fetch(at(0), increment(), 0), 1));
                }
                let (owner, region) = s.owner();
                revoke = revoke.or_else(|| (round == delay).then(|| owner.revoke(region, 0)));
                s.p.step();
                let has_ended = revoke.is_some_and(|it| s.owner().0.has_ended(it));
                at_the_end = has_ended.then(|| contents(&s.region));
                round += 1;
                assert!(round < 1_u64 << 26, "the revocation never ended");
            }
            s.on_owner(revoke.unwrap()).result.unwrap();
            let done = started.into_iter().map(|(request, adds)| match s.p.on_a(request).result {
                Ok(_) => adds,
                Err(error) if error.kind() == ErrorKind::Denied => 0,
                Err(error) => panic!("{error}"),
            });
            assert_eq!(done.sum::<u64>(), word(&s.region, 0));
            s.p.flush_memory();
            assert!(Some(contents(&s.region)) == at_the_end);
        }
    }
}

pub fn a_revocation_waits_for_the_peers_of_every_worker_even_if_cancelled(link: Link) {
    for mut s in link.far_sites(8).map(Site::attached) {
        let (mut c, to_c) = another_target(link, &mut s.p);
        let through_c = Access::new(to_c, s.region.key(), 0);
        let run_with_c = |p: &mut Pair, c: &mut End| {
            let fetch = p.a.fetch(through_c, increment(), 0);
            p.until(|p| {
                c.step();
                p.a.has_ended(fetch)
            });
            p.on_a(fetch)
        };
        run_with_c(&mut s.p, &mut c).result.unwrap();
        let mut bystander = s.p.contexts[1].worker().unwrap();
        let [cancelled, revoke] = [(); 2].map(|()| bystander.revoke(&s.region, 0));
        bystander.cancel(cancelled);
        assert_eq!(failure(bystander.wait_for(cancelled)).0, ErrorKind::Cancelled);
        let at = s.places();
        spin_until(|| s.p.run(|a| a.fetch(at(0), Atomic::or(0_u64), 0)).result.is_err());
        s.p.settle();
        bystander.progress();
        assert!(bystander.next_completion().is_none());
        s.region = s.region.into_vec().unwrap_err();

        bystander.set_deadline(revoke, far());
        let sleeper = std::thread::spawn(move || bystander.wait_for(revoke).result);
        s.p.until(|_| {
            c.step();
            sleeper.is_finished()
        });
        sleeper.join().unwrap().unwrap();
        assert_eq!(failure(run_with_c(&mut s.p, &mut c)).0, ErrorKind::Denied);
        assert_eq!(s.region.into_vec().unwrap(), ONE);
    }
}

pub fn a_chosen_key_passes_to_a_new_region_only_after_its_revocation(link: Link) {
    for mut s in link.sites(8) {
        let key = RemoteKey::from_bits(0);
        let options = RegionOptions::from(Rights::ALL).key(key);
        assert_unknown(&mut s.p, key);
        let mut old = Vec::new();
        for len in [64, 8, 5000] {
            old.push(std::mem::replace(
                &mut s.region,
                s.backing.make(&s.p.contexts[1], len, options),
            ));
            let (last, twin) =
                (s.places()(len as u64 - 8), s.p.contexts[1].allocate_region(8, options));
            assert_eq!(twin.unwrap_err().kind(), ErrorKind::InvalidInput);
            let mut kept = vec![7];
            assert!(s.p.contexts[1].register_region(&mut kept, options).is_err() && kept == [7]);
            s.p.retry(|a| a.try_atomic(last, increment()));
            s.p.attach(&s.region);
            // Dropping the key's earlier regions does not take it from this one.
            old.clear();
            assert_eq!(s.p.fetch(last, increment()), 1);
            s.revoke();
            assert_eq!(word(&s.region, len as u64 - 8), 2);
        }
    }
}

pub fn dropping_a_region_revokes_it_through_a_worker_that_sleeps(link: Link) {
    for backing in BACKINGS {
        let Pair { mut a, b, contexts, .. } = link.pair_with(NO_SPIN);
        let options = RegionOptions::from(Rights::ALL).key(RemoteKey::from_bits(1));
        let place = Access::new(a.other, RemoteKey::from_bits(1), 0).deadline(far());
        let region = backing.make(&contexts[1], 8, options);
        serving([b], || {
            a.fetch_blocking(place, increment()).unwrap();
            drop(region);
            spin_until(|| {
                a.step();
                contexts[1].register_region(&mut Vec::new(), options).is_ok()
            });
            assert_eq!(a.fetch_blocking(place, increment()).unwrap_err().kind(), ErrorKind::Denied);
        });
    }
}

pub fn a_peer_that_loses_its_link_is_shut_out_before_it_knows(link: Link) {
    let page = rustix::param::page_size();
    let len = 3 * page + 8;
    for drops_the_worker in [false, true] {
        for mut s in link.far_sites(len).map(Site::attached) {
            let at = s.places();
            s.p.succeed(|a| a.put(at(0), pattern(1, page + 900), 0));
            s.p.flush_memory();
            let before = contents(&s.region);
            let mut revoker = s.p.contexts[1].worker().unwrap();
            let revoke = revoker.revoke(&s.region, 0);
            revoker.set_deadline(revoke, far());
            if drops_the_worker {
                s.p.b.worker = s.p.contexts[1].worker().unwrap();
            } else {
                s.p.fail_b();
                s.p.b.step_alone();
            }
            revoker.wait_for(revoke).result.unwrap();
            for offset in (0..len as u64).step_by(page) {
                _ = s.p.a.try_put(at(offset), &ONE);
            }
            (0..20).for_each(|_| s.p.step());
            assert!(s.region.into_vec().unwrap() == before);
        }
    }
}

pub fn a_revocation_outlasts_a_get_that_was_cancelled(link: Link) {
    let mut s = link.framed_site(FLOOD);
    let at = s.places();
    let get = s.p.a.worker.get(at(0), vec![0; FLOOD], 0);
    s.p.step();
    s.p.a.cancel(get);
    s.revoke();
    drop(s.region.into_vec().unwrap());
    s.p.settle();
    assert!(!s.p.a.has_seen_a_failure());
}

pub fn a_revocation_does_not_wait_for_unmatched_messages(link: Link) {
    for backing in BACKINGS {
        let pair = link.pair_with(&[("memory_budget", "1MiB")]);
        let mut s = Site::new(pair, backing, 8).attached();
        let last = (0..5000).map(|_| s.p.a.put(1, vec![0; 200])).last().unwrap();
        (0..200).for_each(|_| s.p.step());
        assert!(!s.p.a.has_ended(last));
        s.revoke();
    }
}

pub fn one_peer_is_shut_out_until_it_is_let_in_again(link: Link) {
    for mut s in link.far_sites(8).map(Site::attached) {
        let mut c = s.p.contexts[0].worker().unwrap();
        let (from_c, _, _cable) = link.join(&mut c, &mut s.p.b);
        let (at, key, shut_out) = (s.places(), s.region.key(), s.p.b.other);
        let mut fetch_by_c = |p: &mut Pair| {
            c.fetch(Access::new(from_c, key, 0), increment(), 0);
            p.until_some(|_| (c.progress(), c.next_completion()).1).result.unwrap().immediate
        };
        assert_eq!(fetch_by_c(&mut s.p), Some(0));
        let revoke = s.p.b.revoke_peer(&s.region, shut_out, 0);
        s.p.on_b(revoke).result.unwrap();
        let denied = s.p.run(|a| a.fetch(at(0), increment(), 0));
        assert_eq!(failure(denied), (ErrorKind::Denied, Outcome::NotDone));
        assert_eq!(fetch_by_c(&mut s.p), Some(1));
        s.p.b.readmit(&s.region, shut_out).unwrap();
        assert_eq!(s.p.fetch(at(0), increment()), 2);
    }
}

/// Only the owner is driven.
fn revoke_abruptly(owner: &mut End, region: &Region) {
    owner.step_until(|| region.try_revoke().unwrap());
}

pub fn a_key_that_is_revoked_abruptly_passes_on_at_once(link: Link) {
    for mut s in link.far_sites(8) {
        let (at, key) = (s.places()(0), s.region.key());
        s.p.attach(&s.region);
        revoke_abruptly(&mut s.p.b, &s.region);
        let heir = s.another(8, RegionOptions::from(Rights::ALL).key(key));
        // The peer has not heard of the revocation.
        assert_eq!(s.p.fetch(at, Atomic::max(5_u64)), 0);
        assert_eq!([word(&s.region, 0), word(&heir, 0)], [0, 5]);
        assert!(!s.p.a.events().iter().any(|event| matches!(event, Event::Failover { .. })));
    }
}

pub fn a_dropped_write_fails_the_flush_of_its_own_region_alone(link: Link) {
    let mut s = link.framed_site(8);
    let (other, peer) = (s.another(8, Rights::ALL), s.p.a.other);
    s.p.attach(&other);
    revoke_abruptly(&mut s.p.b, &s.region);
    let add = ArrayAtomic::new(ArrayOp::Sum, Scalar::U64).unwrap();
    let [lost, kept] = [&s.region, &other].map(|region| {
        let at = s.p.places(region)(0);
        let update = s.p.a.array_atomic(at, add, ONE.to_vec(), 0);
        (update, s.p.a.flush_region(peer, region.key(), 0))
    });
    // On one host the initiator knows at once, and sends nothing.
    let errors = [lost.0, lost.1].map(|it| s.p.on_a(it).result.err().map(|error| error.kind()));
    assert_eq!(Vec::from_iter(errors.into_iter().flatten()), [ErrorKind::Denied]);
    assert!([kept.0, kept.1].into_iter().all(|it| s.p.on_a(it).result.is_ok()));
    s.p.succeed(|a| a.flush_region(peer, other.key(), 0));
    assert_eq!([word(&s.region, 0), word(&other, 0)], [0, 1]);
    let (key, at) = (s.region.key(), s.places()(0));
    let _later = s.another(8, RegionOptions::from(Rights::ALL).key(key));
    s.p.succeed(|a| a.array_atomic(at, add, ONE.to_vec(), 0));
    s.p.succeed(|a| a.flush_region(peer, key, 0));
}
