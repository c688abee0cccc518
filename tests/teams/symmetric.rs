//! Symmetric allocation.

use selvedge::*;

use crate::rig::*;

fn allocate(
    ranks: &mut [Rank],
    asks: impl Fn(usize) -> (usize, RegionOptions),
) -> (Vec<Option<Symmetric>>, Vec<Completion>) {
    let start = |Rank { worker, team, .. }: &mut Rank| {
        let (len, options) = asks(team.rank());
        worker.allocate_symmetric(team, len, options, 0).0
    };
    (ranks.iter_mut().map(start).collect(), finish(ranks))
}

#[test]
fn every_rank_reaches_every_others_part_of_each_allocation() {
    for transports in ["shm", "tcp"] {
        let context = context(transports);
        let mut ranks = ranks(&context, 4, IN_THREES);
        let heaps = [0, 1].map(|_| allocate(&mut ranks, |_| (4, Rights::ALL.into())).0);
        for (which, heaps) in heaps.iter().enumerate() {
            for (me, Rank { worker, .. }) in ranks.iter_mut().enumerate() {
                for to in 0..4 {
                    let access = heaps[me].as_ref().unwrap().access(worker, to, me as u64).unwrap();
                    worker.put(access, vec![(which * 16 + to * 4 + me) as u8], 0);
                }
                worker.flush_memory(None, 0);
            }
            assert!(finish_many(&mut ranks, 5).iter().flatten().all(|end| end.result.is_ok()));
        }
        let mut bytes = [[0; 4]; 8];
        for (heap, room) in heaps.iter().flatten().flatten().zip(&mut bytes) {
            heap.region().read(0, room).unwrap();
            assert_eq!(heap.key(4), None);
            assert!(heap.access(&mut ranks[0].worker, 4, 0).is_err());
        }
        assert!(bytes.as_flattened().iter().copied().eq(0..32), "{bytes:?}");
    }
}

#[test]
fn a_failure_on_one_rank_is_one_on_all_and_the_next_allocation_works() {
    let context = context("shm");
    let mut ranks = ranks(&context, 3, ONE_HOST);
    let options = RegionOptions::from(Rights::READ);
    let (heaps, ends) = allocate(&mut ranks, |me| ([8, usize::MAX, 8][me], options));
    assert!(heaps[1].is_none());
    assert_fails(&ends[1], ErrorKind::OutOfMemory, "cannot allocate a region");
    for end in [&ends[0], &ends[2]] {
        assert_fails(end, ErrorKind::OutOfMemory, "rank 1 could not allocate");
    }

    let (_, ends) = allocate(&mut ranks, |me| ([8, 8, 9][me], options));
    ends.iter().for_each(|end| assert_fails(end, ErrorKind::InvalidInput, "disagree"));

    let (heaps, ends) = allocate(&mut ranks, |_| (8, options));
    assert!(ends.iter().all(|end| end.result.is_ok()));
    let heaps: Vec<_> = heaps.into_iter().flatten().collect();
    assert_eq!(heaps[0].key(2), Some(heaps[2].region().key()));
}

#[test]
fn a_chosen_key_is_rank_zeros_and_must_be_the_same_on_all() {
    let context = context("shm");
    let mut ranks = ranks(&context, 2, ONE_HOST);
    let keyed = |key| (8, RegionOptions::from(Rights::ALL).key(RemoteKey::from_bits(key)));
    let (heaps, _) = allocate(&mut ranks, |_| keyed(70));
    assert!(heaps.iter().flatten().map(|heap| heap.region().key().to_bits()).eq([70, 71]));
    let (_, ends) = allocate(&mut ranks, |me| keyed([80, 90][me]));
    ends.iter().for_each(|end| assert_fails(end, ErrorKind::InvalidInput, "disagree"));
}

#[test]
fn a_flush_reports_lost_puts_though_the_rank_is_looked_up_anew() {
    let mut ranks = ranks(&context("tcp"), 2, ONE_HOST);
    let (heaps, _) = allocate(&mut ranks, |_| (8, Rights::ALL.into()));
    let place = heaps[0].as_ref().unwrap().access(&mut ranks[0].worker, 1, 0).unwrap();
    ranks[0].worker.put(place, vec![1], 0);
    while ranks[0].worker.next_completion().is_none() {
        stir(&mut ranks, 1);
    }
    let [Rank { worker, team, job }, other] = &mut ranks[..] else { unreachable!() };
    let back = other.team.peer(&mut other.worker, 0).unwrap();
    let close = other.worker.close(back, 0);
    other.worker.cancel(close);
    other.worker.progress();
    while !matches!(worker.next_event(), Some(Event::Failed { .. } | Event::Closed { .. })) {
        worker.progress();
    }
    let peer = team.peer(worker, 1).unwrap();
    assert_eq!(job.peer(worker, 1).unwrap(), peer);
    let flush = worker.flush_memory(Some(peer), 0);
    worker.wait_for(flush).result.unwrap_err();
    assert_ne!(team.peer(worker, 1).unwrap(), peer);
}
