//! A signal follows its put's bytes, and ends the owner's watch.

use std::time::Duration;

use super::*;
use crate::waking::{is_readable, poll_for};

pub fn whoever_sees_a_signal_sees_its_bytes(link: Link) {
    for mut s in link.sites(8 + LONG) {
        let (at, mut total) = (s.places(), 0);
        for len in [SHORT, 0, LONG, 70_000] {
            for is_list in [false, true] {
                total += 3;
                let (owner, region) = s.owner();
                let watch = owner.watch(region, 0, total - 2, total);
                owner.step_alone();
                assert!(!owner.has_ended(watch));
                let bytes = pattern(total, len);
                let parts = bytes.chunks(len / 3 + 1).map(<[u8]>::to_vec);
                let source: Buffer = if is_list { parts.collect() } else { bytes.clone().into() };
                s.p.a.worker.put(at(8).signal(0, 3), source, 0);
                let seen = s.on_owner(watch);
                assert!(seen.result.is_ok() && seen.token == total);
                assert!(contents(&s.region)[8..][..len] == bytes, "{len} bytes");
                s.p.flush_memory();
                assert_eq!(word(&s.region, 0), total);
            }
        }
    }
}

pub fn only_a_put_signals(link: Link) {
    for mut s in link.sites(16) {
        let place = s.places()(8).signal(0, 1);
        s.p.succeed(|a| a.get(place, vec![0; 8], 0));
        s.p.succeed(|a| a.atomic(place, increment(), 0));
        s.p.fetch(place, increment());
        assert_eq!([word(&s.region, 0), word(&s.region, 8)], [0, 2]);
    }
}

pub fn each_watch_ends_at_its_own_threshold_however_the_word_changes(link: Link) {
    for mut s in link.sites(16) {
        let at = s.places();
        let (owner, region) = s.owner();
        let [met, first, second, never] =
            [0, 1, 2, u64::MAX].map(|it| owner.watch(region, 8, it, 0));
        for offset in [4, 16, u64::MAX - 7] {
            let watch = owner.watch(region, offset, 0, 0);
            assert_eq!(failure(owner.finish(watch)).0, ErrorKind::InvalidInput);
        }
        owner.finish(met).result.unwrap();
        s.p.fetch(at(8), increment());
        s.on_owner(first).result.unwrap();
        assert!(!s.owner().0.has_ended(second));
        s.region.write(8, &2_u64.to_ne_bytes()).unwrap();
        s.on_owner(second).result.unwrap();
        s.owner().0.set_deadline(never, soon());
        assert_eq!(failure(s.on_owner(never)), (ErrorKind::TimedOut, Outcome::NotDone));
    }
}

pub fn a_worker_with_many_watches_misses_none_when_it_arms(link: Link) {
    const COUNT: u64 = 1000;
    let mut s = Site::new(link.pair(), Backing::Allocated, 8 * COUNT as usize);
    let (owner, region) = s.owner();
    let watches: Vec<_> = (0..COUNT).map(|at| owner.watch(region, 8 * at, 1, at)).collect();
    for (at, &watch) in (0..COUNT).rev().zip(watches.iter().rev()) {
        if at % 2 == 0 {
            owner.cancel(watch);
            assert_eq!(failure(owner.finish(watch)).0, ErrorKind::Cancelled);
        } else {
            region.write(8 * at, &ONE).unwrap();
            assert!(!owner.arm(), "it would sleep past watch {at}");
            assert_eq!(owner.finish(watch).result.map(drop).ok(), Some(()));
        }
    }
}

pub fn workers_that_sleep_for_every_signal_miss_none(link: Link) {
    const ROUNDS: u64 = 300;
    for backing in BACKINGS {
        let Pair { a, b, contexts, .. } = link.pair_with(NO_SPIN);
        let regions = &contexts.each_ref().map(|context| backing.make(context, 16, Rights::ALL));
        std::thread::scope(|scope| {
            let players = [(0, a), (1, b)].map(|(me, mut end)| {
                scope.spawn(move || {
                    let there = Access::new(end.other, regions[1 - me].key(), 8).signal(0, 1);
                    for round in 1..=ROUNDS {
                        if me == 0 {
                            end.put_blocking(there, &round.to_ne_bytes()).unwrap();
                        }
                        let watch = end.watch(&regions[me], 0, round, 0);
                        let seen =
                            if me == 0 { end.finish(watch) } else { poll_for(&mut end, watch) };
                        assert!(seen.result.is_ok() && word(&regions[me], 8) == round);
                        if me == 1 {
                            end.put_blocking(there, &round.to_ne_bytes()).unwrap();
                        }
                    }
                    end
                })
            });
            drop(players.map(|player| player.join().unwrap()));
        });
    }
}

/// The initiator makes no progress after its signal.
fn assert_a_signal_wakes(s: &mut Site, at_least: u64) {
    let (at, b) = (s.places(), &mut s.p.b);
    let watch = b.watch(&s.region, 0, at_least, 0);
    spin_until(|| {
        b.step();
        b.arm() && !is_readable(b, Duration::ZERO)
    });
    s.p.a.put_blocking(at(8).signal(0, 1), &ONE).unwrap();
    assert!(is_readable(b, PATIENCE), "the descriptor never turned readable");
    b.step_until(|| word(&s.region, 0) == at_least);
    b.finish(watch).result.unwrap();
}

pub fn a_signal_wakes_its_target_even_after_a_long_silence(link: Link) {
    let mut s = Site::new(link.pair(), Backing::Allocated, 16).attached();
    assert_a_signal_wakes(&mut s, 1);
    s.p.stay_quiet();
    assert_a_signal_wakes(&mut s, 2);
}

pub fn signals_are_not_lost_on_a_full_link(link: Link) {
    const COUNT: u64 = 6000;
    for mut s in link.far_sites(4096).map(Site::attached) {
        let (at, tally) = (s.places(), s.p.a.new_tally());
        let watch = s.p.b.watch(&s.region, 0, COUNT, 0);
        for count in 1..=COUNT {
            let mut bytes = vec![0; count as usize % 4000 + 8];
            bytes[..8].copy_from_slice(&count.to_ne_bytes());
            s.p.a.worker.put(at(8).signal(0, 1), bytes, tally);
        }
        s.p.until(|p| {
            assert!(word(&s.region, 0) <= word(&s.region, 8), "a signal passed its bytes");
            p.b.has_ended(watch)
        });
        s.p.flush_memory();
        assert_eq!((word(&s.region, 0), s.p.a.tally(tally).unwrap()), (COUNT, COUNT));
    }
}
