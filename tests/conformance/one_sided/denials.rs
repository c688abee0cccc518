//! A bad key, range, alignment or right fails that one operation.

use super::*;

const LEN: u64 = 64;

#[derive(Clone, Copy, Debug)]
pub(super) enum Attempt {
    Put(usize),
    Get(usize),
    Atomic(Atomic),
}

/// Tries each form of the operation, and checks that the errors say `why`.
#[track_caller]
pub(super) fn assert_denied(p: &mut Pair, access: Access, attempt: Attempt, why: &str) {
    println!("{attempt:?} at {access:?}");
    let denied = Some(ErrorKind::Denied);
    let (ended, len) = match attempt {
        Attempt::Put(len) => {
            assert_eq!(p.verdict(|a| a.try_put(access, &vec![9; len])), denied);
            (vec![p.run(|a| a.put(access, vec![9; len], 0))], len)
        }
        Attempt::Get(len) => (vec![p.run(|a| a.get(access, vec![9; len], 0))], len),
        Attempt::Atomic(it) => {
            assert_eq!(p.verdict(|a| a.try_atomic(access, it)), denied);
            (vec![p.run(|a| a.atomic(access, it, 0)), p.run(|a| a.fetch(access, it, 0))], 0)
        }
    };
    for done in ended {
        let error = done.result.unwrap_err();
        assert_eq!((error.kind(), error.outcome()), (ErrorKind::Denied, Outcome::NotDone));
        assert!(error.to_string().contains(why), "{error}");
        assert_eq!(done.buffer.into_vec(), vec![9; len]);
    }
}

#[track_caller]
pub(super) fn assert_unknown(p: &mut Pair, key: RemoteKey) {
    let peer = p.a.other;
    assert_eq!(failure(p.run(|a| a.attach(peer, key, 0))).0, ErrorKind::Denied);
    for attempt in [Attempt::Put(8), Attempt::Put(0), Attempt::Get(8), Attempt::Atomic(increment())]
    {
        assert_denied(p, Access::new(peer, key, 0), attempt, "no region with that key");
    }
}

#[track_caller]
fn assert_unharmed(mut s: Site) {
    s.p.flush_memory();
    assert!(contents(&s.region).iter().all(|&byte| byte == 0));
    assert_eq!(s.p.fetch(s.places()(0), increment()), 0);
    assert!(!s.p.a.has_seen_a_failure() && !s.p.b.has_seen_a_failure());
}

pub fn an_unknown_key_is_denied(link: Link) {
    for mut s in link.sites(LEN as usize) {
        for bits in [0, u64::MAX, s.region.key().to_bits() ^ 1] {
            assert_unknown(&mut s.p, RemoteKey::from_bits(bits));
            assert_eq!(s.p.fetch(s.places()(0), Atomic::or(0_u64)), 0);
        }
        assert_unharmed(s);
    }
}

pub fn a_range_outside_the_region_is_denied(link: Link) {
    for mut s in link.sites(LEN as usize) {
        let (at, p) = (s.places(), &mut s.p);
        let ranges = [(LEN, 1), (LEN + 1, 0), (LEN - 7, 8), (0, 65), (1 << 32, 8), (u64::MAX, 1)];
        for (offset, len) in ranges.into_iter().chain([(u64::MAX, 0), (u64::MAX - 7, 16)]) {
            // The last region that was used is checked in a way of its own.
            p.succeed(|a| a.put(at(LEN), Vec::new(), 0));
            assert_denied(p, at(offset), Attempt::Put(len), "do not lie");
            p.succeed(|a| a.get(at(LEN - 1), vec![0], 0));
            assert_denied(p, at(offset), Attempt::Get(len), "do not lie");
        }
        for offset in [LEN, 1 << 63, u64::MAX - 7] {
            assert_denied(p, at(offset), Attempt::Atomic(increment()), "do not lie");
            assert_denied(p, at(offset), Attempt::Atomic(Atomic::add(1_u32)), "do not lie");
            assert_denied(p, at(0).signal(offset, 1), Attempt::Put(8), "do not lie");
            assert_denied(p, at(offset).signal(0, 1), Attempt::Put(8), "do not lie");
        }
        assert_eq!(failure(p.run(|a| a.put(at(0), vec![1; LONG], 0))).0, ErrorKind::Denied);
        assert_unharmed(s);
    }
}

pub fn a_misaligned_word_is_denied(link: Link) {
    for mut s in link.sites(LEN as usize) {
        let (at, p) = (s.places(), &mut s.p);
        for offset in 1..8 {
            assert_denied(p, at(offset), Attempt::Atomic(increment()), "not aligned");
            assert_denied(p, at(16).signal(offset, 1), Attempt::Put(8), "not aligned");
            if offset != 4 {
                assert_denied(p, at(offset), Attempt::Atomic(Atomic::add(1_i32)), "not aligned");
            }
        }
        assert_unharmed(s);
    }
}

pub fn alignment_is_that_of_the_owners_address(link: Link) {
    for mut s in link.sites(0).filter(|s| s.backing == Backing::Registered) {
        let words = std::ptr::NonNull::from(Box::leak(Box::new([0_u64; 3])));
        // SAFETY: the range lies in the words, which are never freed.
        let region =
            unsafe { s.p.contexts[1].register_region_raw(words.cast().add(3), 20, Rights::ALL) };
        let region = region.unwrap();
        let at = s.p.places(&region);
        for offset in [0, 8] {
            assert_denied(&mut s.p, at(offset), Attempt::Atomic(increment()), "not aligned");
            assert_eq!(region.atomic_u64(offset).unwrap_err().kind(), ErrorKind::InvalidInput);
        }
        assert_eq!((s.p.fetch(at(5), increment()), word(&region, 5)), (0, 1));
    }
}

pub fn each_operation_needs_its_own_right_and_no_other(link: Link) {
    use Rights as R;
    use selvedge_core::allows;
    for mut s in link.sites(8) {
        for rights in [R::READ, R::WRITE, R::ATOMIC, R::READ | R::WRITE, R::READ | R::ATOMIC] {
            let region = s.another(24, rights);
            let (at, p) = (s.p.places(&region), &mut s.p);
            if allows(rights, R::READ) {
                p.succeed(|a| a.get(at(0), vec![0; 8], 0));
            } else {
                assert_denied(p, at(0), Attempt::Get(8), "READ");
            }
            if allows(rights, R::WRITE) {
                p.succeed(|a| a.put(at(0).signal(8, 1), ONE.to_vec(), 0));
            } else {
                assert_denied(p, at(0), Attempt::Put(8), "WRITE");
                assert_denied(p, at(0).signal(8, 1), Attempt::Put(0), "WRITE");
            }
            if allows(rights, R::ATOMIC) {
                p.fetch(at(16), increment());
            } else {
                assert_denied(p, at(16), Attempt::Atomic(increment()), "ATOMIC");
            }
            p.flush_memory();
            let expected = [R::WRITE, R::WRITE, R::ATOMIC].map(|it| u64::from(allows(rights, it)));
            assert_eq!([0, 8, 16].map(|offset| word(&region, offset)), expected);
        }
        assert_unharmed(s);
    }
}

pub fn a_region_of_no_bytes_takes_only_accesses_of_none(link: Link) {
    for mut s in link.sites(0).map(Site::attached) {
        let at = s.places();
        s.p.succeed(|a| a.put(at(0), Vec::new(), 0));
        s.p.succeed(|a| a.get(at(0), Vec::new(), 0));
        assert_denied(&mut s.p, at(0), Attempt::Put(1), "do not lie");
        s.revoke();
        assert_eq!(s.region.into_vec().unwrap(), []);
    }
}

pub fn tries_of_several_unknown_keys_in_turn_are_each_denied(link: Link) {
    let mut p = link.pair();
    let mut left =
        [1, 2].map(|bits| Access::new(p.a.other, RemoteKey::from_bits(bits), 0)).to_vec();
    for _ in 0..10 {
        left.retain(|&access| {
            let kind = p.a.try_put(access, &ONE).unwrap_err().kind();
            p.settle();
            kind != ErrorKind::Denied
        });
    }
    assert!(left.is_empty());
}

#[test]
fn a_regions_own_calls_check_range_and_alignment() {
    let [context, _] = Link::Shm.contexts(&[]);
    for backing in BACKINGS {
        let region = backing.make(&context, 20, Rights::READ);
        let faults = [
            region.read(13, &mut [0; 8]),
            region.write(21, &[]),
            region.write(u64::MAX, &[1, 2]),
            region.atomic_u64(16).map(drop),
            region.atomic_u64(4).map(drop),
            region.atomic_u32(2).map(drop),
        ];
        assert_eq!(faults.map(|it| it.unwrap_err().kind()), [ErrorKind::InvalidInput; 6]);
        region.atomic_u32(16).unwrap().store(u32::MAX, SeqCst);
        assert_eq!(contents(&region)[15..], [0, 255, 255, 255, 255]);
        assert_eq!(RemoteKey::from_bytes(region.key().to_bytes()), region.key());
    }
    for len in [usize::MAX, usize::MAX / 2, 1 << 50] {
        let error = context.allocate_region(len, Rights::ALL).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::OutOfMemory);
    }
}
