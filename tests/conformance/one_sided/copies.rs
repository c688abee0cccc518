//! Puts and gets move the right bytes, and only those.

use bytes::Bytes;

use super::*;
use crate::buffers::{Kind, WRITABLE, make, start_of};

fn lengths() -> impl Iterator<Item = usize> {
    let edges = [6, 12, 13, 14, 16, 18].into_iter().flat_map(|bits| {
        let edge = 1_usize << bits;
        [edge - 1, edge, edge + 1]
    });
    (0..=49).chain(edges).chain([LONG])
}

pub fn every_length_is_put_and_got_without_touching_its_neighbours(link: Link) {
    for mut s in link.sites(LONG + 16) {
        let at = s.places();
        for (seed, len) in (0..).zip(lengths()) {
            let (offset, mut expected) = (seed as usize % 9, pattern(!seed, len + 16));
            s.region.write(0, &expected).unwrap();
            check(s.p.run(|a| a.put(at(offset as u64), pattern(seed, len), 0)), seed, len);
            s.p.flush_memory();
            expected[offset..][..len].copy_from_slice(&pattern(seed, len));
            let mut found = vec![0; len + 16];
            s.region.read(0, &mut found).unwrap();
            assert!(found == expected, "{len} bytes at {offset}");
            let mut room = Vec::with_capacity(len + 5);
            room.resize(len, 0);
            check(s.p.run(|a| a.get(at(offset as u64), room, 0)), seed, len);
        }
    }
}

pub fn every_kind_of_buffer_is_put_and_got_and_comes_back_with_its_token(link: Link) {
    for mut s in link.sites(200_001) {
        let (at, context, mut seed) = (s.places(), s.p.contexts[0].clone(), 0);
        for len in [0, SHORT, 200_001] {
            for kind in WRITABLE.into_iter().chain([Kind::Bytes, Kind::SharedBytes]) {
                println!("{len} bytes in {kind:?}");
                seed += 1;
                let mut backing = Vec::new();
                let source = make(kind, &pattern(seed, len), &context, &mut backing);
                let start = start_of(&source);
                let put = s.p.run(|a| a.put(at(0), source, seed));
                assert_eq!((put.token, start_of(&put.buffer)), (seed, start));
                assert_eq!(check(put, seed, len).peer, s.p.a.other);
                s.p.flush_memory();
                assert!(contents(&s.region)[..len] == pattern(seed, len));

                let room = make(kind, &vec![0; len], &context, &mut backing);
                let start = start_of(&room);
                let got = s.p.run(|a| a.get(at(0), room, !seed));
                assert_eq!((got.token, start_of(&got.buffer)), (!seed, start));
                if let Kind::List | Kind::Bytes | Kind::SharedBytes = kind {
                    assert_eq!(got.buffer.len(), len);
                    assert_eq!(failure(got), (ErrorKind::InvalidInput, Outcome::NotDone));
                } else {
                    check(got, seed, len);
                }
            }
        }
    }
}

pub fn a_list_of_thousands_of_parts_is_put_in_order(link: Link) {
    for mut s in link.sites(100_000) {
        let (at, bytes) = (s.places(), Bytes::from(pattern(1, 100_000)));
        let list: Buffer = bytes.chunks(37).map(|part| bytes.slice_ref(part)).collect();
        assert_eq!(s.p.succeed(|a| a.put(at(0), list, 0)).len, bytes.len());
        s.p.flush_memory();
        assert!(contents(&s.region) == bytes);
    }
}

pub fn a_try_put_takes_every_length_up_to_its_limit(link: Link) {
    let least_eager = Site::new(link.pair_with(&[("eager_max", "0")]), Backing::Registered, LONG);
    for mut s in link.sites(MAX_TRY_SEND + 1).chain([least_eager]) {
        let at = s.places();
        for len in lengths().filter(|&len| len < MAX_TRY_SEND).chain([MAX_TRY_SEND]) {
            let bytes = pattern(len as u64, len);
            s.p.retry(|a| a.try_put(at(1), &bytes));
            s.p.flush_memory();
            assert!(contents(&s.region)[1..][..len] == bytes, "{len} bytes");
        }
        let too_long = s.p.a.try_put(at(0), &vec![0; MAX_TRY_SEND + 1]);
        assert_eq!(too_long.unwrap_err().kind(), ErrorKind::InvalidInput);
        assert_eq!(s.p.a.unclaimed_completions(), 0);
    }
}

pub fn tries_and_blocking_puts_need_no_further_progress_from_their_initiator(link: Link) {
    let mut s = link.framed_site(32);
    let at = s.places();
    s.p.a.try_put(at(0), &ONE).unwrap();
    s.p.b.step_until(|| word(&s.region, 0) == 1);
    s.p.a.try_atomic(at(0), increment()).unwrap();
    s.p.b.step_until(|| word(&s.region, 0) == 2);
    s.p.a.put_blocking(at(8).signal(0, 1), &ONE).unwrap();
    s.p.b.step_until(|| word(&s.region, 0) == 3);
}

pub fn a_refused_try_is_told_when_to_try_again(link: Link) {
    for backing in BACKINGS {
        let s = Site::new(link.pair_with(NO_SPIN), backing, MAX_TRY_SEND + 8);
        let (at, Pair { mut a, b, .. }) = (s.places(), s.p);
        let bytes = vec![1; MAX_TRY_SEND];
        assert_eq!(a.try_put(at(8), &bytes).unwrap_err().kind(), ErrorKind::WouldBlock);
        let count = (FLOOD / MAX_TRY_SEND) as u64;
        serving([b], || {
            for _ in 0..count {
                while let Err(error) = a.try_put(at(8).signal(0, 1), &bytes) {
                    assert_eq!(error.kind(), ErrorKind::WouldBlock);
                    assert!(a.wait(Some(PATIENCE)), "no news came");
                }
            }
            let flush = a.flush_memory(None, 0);
            a.finish(flush).result.unwrap();
        });
        assert_eq!(word(&s.region, 0), count);
    }
}

pub fn blocking_calls_move_every_length(link: Link) {
    for s in link.sites(LONG) {
        let (at, Pair { mut a, b, .. }) = (s.places(), s.p);
        serving([b], || {
            for (seed, len) in (0..).zip(lengths()) {
                let (place, mut room) = (at((LONG - len) as u64).deadline(far()), vec![0; len]);
                a.put_blocking(place, &pattern(seed, len)).unwrap();
                a.fence(None);
                a.get_blocking(place, &mut room).unwrap();
                assert!(room == pattern(seed, len), "{len} bytes");
            }
            a.put_blocking(at(0), &ONE).unwrap();
            a.fence(None);
            assert_eq!(a.fetch_blocking(at(0).deadline(far()), increment()).unwrap(), 1);
        });
    }
}

pub fn both_ends_put_and_get_more_than_the_link_holds_at_once(link: Link) {
    const LEN: usize = FLOOD / 3;
    let mut p = link.pair();
    let regions = [0, 1]
        .map(|end| p.contexts[end].register_region(&mut vec![7; 2 * LEN], Rights::ALL).unwrap());
    let bytes = Bytes::from(pattern(1, LEN));
    let [of_a, of_b] = [(&mut p.a, &regions[1]), (&mut p.b, &regions[0])].map(|(end, region)| {
        let at = |offset| Access::new(end.other, region.key(), offset as u64);
        let (front, back) = (at(0), at(LEN));
        end.worker.put(front, bytes.clone(), 0);
        (end.worker.get(back, vec![0; LEN], 0), end.flush_memory(None, 0))
    });
    p.on_a(of_a.1).result.unwrap();
    p.on_b(of_b.1).result.unwrap();
    assert!(p.a.has_ended(of_a.0) && p.b.has_ended(of_b.0), "a flush passed a get");
    for (got, region) in [p.on_a(of_a.0), p.on_b(of_b.0)].into_iter().zip(&regions) {
        assert!(got.buffer.into_vec() == vec![7; LEN] && contents(region)[..LEN] == bytes);
    }
}

pub fn a_mapped_region_needs_nothing_of_its_owner(link: Link) {
    let mut s = Site::new(link.pair(), Backing::Allocated, LONG + 8).attached();
    let (at, a) = (s.places(), &mut s.p.a);
    let before = a.counts().messages_sent;
    a.put_blocking(at(8).signal(0, 5), &pattern(1, LONG)).unwrap();
    a.fence(None);
    a.try_atomic(at(0), increment()).unwrap();
    assert_eq!(a.fetch_blocking(at(0).deadline(far()), increment()).unwrap(), 6);
    let get = a.worker.get(at(8), vec![0; LONG], 0);
    check(a.finish(get), 1, LONG);
    for peer in [Some(a.other), None] {
        let flush = a.flush_memory(peer, 0);
        a.finish(flush).result.unwrap();
    }
    assert_eq!((word(&s.region, 0), a.counts().messages_sent), (7, before));
}

pub fn an_access_makes_the_link(link: Link) {
    for backing in BACKINGS {
        let mut s = Site::new(link.strangers(), backing, 16);
        let at = s.places();
        s.p.a.worker.put(at(0), ONE.to_vec(), 0);
        s.p.a.fence(None);
        assert_eq!(s.p.fetch(at(0), increment()), 1);

        let mut s = Site::new(link.strangers(), backing, 16);
        let at = s.places();
        s.p.retry(|a| a.try_atomic(at(0), increment()));
        s.p.until(|_| word(&s.region, 0) == 1);
    }
}
