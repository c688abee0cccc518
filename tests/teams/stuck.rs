//! What a snapshot says of a collective.

use crate::rig::*;

#[test]
fn following_whom_each_rank_waits_for_leads_to_the_one_that_never_came() {
    for (hosts, late) in SPREADS.into_iter().flat_map(|hosts| [(hosts, 0), (hosts, 5)]) {
        let mut ranks = ranks(&context("shm"), 7, hosts);
        Case::Barrier.run(&mut ranks);
        Case::Barrier.start_on(&mut ranks[..late]);
        Case::Barrier.start_on(&mut ranks[late + 1..]);
        stir(&mut ranks, 100);
        let snapshots: Vec<_> = ranks.iter_mut().map(|rank| rank.worker.snapshot()).collect();
        for start in (0..7).filter(|&rank| rank != late) {
            let next = |&rank: &usize| Some(snapshots[rank].teams[0].waits_for.first()?.rank);
            let trail: Vec<_> = std::iter::successors(Some(start), next).take(8).collect();
            assert_eq!(trail.last(), Some(&late), "{trail:?}");
            let snapshot = &snapshots[start];
            assert_eq!((snapshot.pending_count, snapshot.pending[0].kind), (1, "barrier"));
            assert!(snapshot.to_string().contains(&format!("barrier waits for rank {}", trail[1])));
        }
        let (team, count) = (&snapshots[late].teams[0], snapshots[late].unmatched_count);
        assert_eq!((team.ended, team.collectives.len(), count), (1, 0, 0));
    }
}
