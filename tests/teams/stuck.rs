//! What a snapshot, the metrics and a deadline's error say of a collective.

use std::time::Instant;

use selvedge::ErrorKind;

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

#[test]
fn collectives_are_counted_apart_from_tagged_messages_and_a_late_one_names_its_rank() {
    let mut ranks = ranks(&context("shm"), 2, SPREADS[0]);
    let Rank { worker, team, .. } = &mut ranks[0];
    worker.broadcast(team, 0, vec![0; 100], 0);
    let Rank { worker, team, .. } = &mut ranks[1];
    worker.broadcast(team, 0, vec![0; 100], 0);
    finish(&mut ranks).into_iter().for_each(|it| _ = it.result.unwrap());
    let [root, other] = [0, 1].map(|rank| ranks[rank].worker.metrics());
    assert_eq!([root.collectives_completed, other.collectives_completed], [1, 1]);
    assert_eq!(
        [root.total.collectives.bytes_sent, other.total.collectives.bytes_received],
        [100; 2]
    );
    assert_eq!(
        [root.total.traffic(), other.total.traffic()],
        [root.total.collectives, other.total.collectives]
    );

    let Rank { worker, team, .. } = &mut ranks[0];
    let barrier = worker.barrier(team, 0);
    worker.set_deadline(barrier, Instant::now());
    let saying = format!("barrier while it waited for rank 1, {}", root.peers[0].name);
    assert_fails(&worker.wait_for(barrier), ErrorKind::TimedOut, &saying);
    let after = worker.metrics();
    assert_eq!([after.collectives_completed, after.total.errors.total()], [1, 1]);
}
