//! Counters in place of completions.

use super::*;

pub fn a_tally_counts_each_kind_of_access_and_makes_no_completion(link: Link) {
    for mut s in link.sites(LONG) {
        let (at, a) = (s.places(), &mut s.p.a.worker);
        let [tally, other] = [(); 2].map(|()| a.new_tally());
        let [all, more] = [12, 13].map(|count| a.watch_tally(tally, count, count));
        // The first round has to wait for the attach.
        for round in 1..=3 {
            let a = &mut s.p.a.worker;
            a.put(at(0), vec![1; SHORT], tally);
            a.put(at(0), vec![1; LONG], tally);
            a.get(at(0), vec![0; LONG], tally);
            a.atomic(at(0), increment(), tally);
            s.p.flush_memory();
            assert_eq!(s.p.a.tally(tally).unwrap(), 4 * round);
        }
        let done = s.p.on_a(all);
        assert!(done.result.is_ok() && done.token == 12);
        assert_eq!((s.p.a.tally(other).unwrap(), s.p.a.unclaimed_completions()), (0, 0));
        s.p.a.cancel(more);
        assert_eq!(failure(s.p.on_a(more)).0, ErrorKind::Cancelled);
    }
}

pub fn a_tally_keeps_its_first_failure(link: Link) {
    for mut s in link.sites(8) {
        let (at, a) = (s.places(), &mut s.p.a.worker);
        let tally = a.new_tally();
        let [wait, longer] = [3, 4].map(|count| a.watch_tally(tally, count, 0));
        a.put(at(8), ONE.to_vec(), tally);
        a.atomic(at(1), Atomic::add(1_u32), tally);
        a.atomic(at(0), increment(), tally);
        assert_eq!(failure(s.p.on_a(wait)).0, ErrorKind::Denied);
        s.p.flush_memory();
        assert!(s.p.a.tally(tally).unwrap_err().to_string().contains("do not lie"));
        assert_eq!((word(&s.region, 0), s.p.a.unclaimed_completions()), (1, 0));
        s.p.a.worker.get(at(0), vec![0; 8], tally);
        assert_eq!(failure(s.p.on_a(longer)).0, ErrorKind::Denied);
    }
}

pub fn a_freed_tally_is_refused_and_its_accesses_count_for_no_other(link: Link) {
    for mut s in link.sites(8) {
        let (at, a) = (s.places(), &mut s.p.a.worker);
        let freed = a.new_tally();
        let wait = a.watch_tally(freed, 2, 0);
        a.atomic(at(0), increment(), freed);
        a.free_tally(freed);
        a.free_tally(freed);
        let successors = [(); 2].map(|()| a.new_tally());
        assert_eq!(failure(s.p.on_a(wait)).0, ErrorKind::InvalidInput);
        s.p.flush_memory();
        for tally in [freed, s.p.b.new_tally()] {
            assert_eq!(s.p.a.tally(tally).unwrap_err().kind(), ErrorKind::InvalidInput);
            let refused = s.p.run(|a| a.atomic(at(0), increment(), tally));
            assert_eq!(failure(refused), (ErrorKind::InvalidInput, Outcome::NotDone));
        }
        assert_eq!(successors.map(|tally| s.p.a.tally(tally).unwrap()), [0, 0]);
        assert_eq!(word(&s.region, 0), 1);
    }
}

#[test]
fn up_to_a_million_puts_make_no_completion() {
    for (link, count) in [(Link::Shm, 1_000_000), (Link::Epoll, 50_000)] {
        let mut s = Site::new(link.pair(), Backing::Allocated, count as usize);
        let (at, tally) = (s.places(), s.p.a.new_tally());
        for offset in 0..count {
            s.p.a.worker.put(at(offset), bytes::Bytes::from_static(&[1]), tally);
            if offset % 1000 == 0 {
                s.p.step();
            }
        }
        s.p.succeed(|a| a.watch_tally(tally, count, 0));
        s.p.flush_memory();
        assert_eq!((s.p.a.tally(tally).unwrap(), s.p.a.unclaimed_completions()), (count, 0));
        assert!(contents(&s.region) == vec![1; count as usize]);
    }
}
