//! A collective that has a root waits only for what it needs, and yet a mistake is always named.

use selvedge::ErrorKind::InvalidInput;
use selvedge::*;

use crate::rig::*;

fn rooted(root: usize, len: usize) -> [Case; 4] {
    [
        Case::Broadcast { root, len },
        Case::Scatter { root, block: len },
        Case::Gather { root, block: len },
        Case::SumTo { root, count: len },
    ]
}

/// Links every pair, and so gives each the credit for a few fragments.
fn linked(transports: &str, size: usize, hosts: Hosts) -> Vec<Rank> {
    let mut ranks = ranks(&context(transports), size, hosts);
    Case::Barrier.run(&mut ranks);
    Case::AllToAll { block: 5000 }.run(&mut ranks);
    stir(&mut ranks, 20);
    ranks
}

/// Starts it on the ranks that `is_early`, and gives those on which it ends before the rest start.
fn ends_without_the_rest(
    ranks: &mut [Rank],
    case: Case,
    is_early: impl Fn(usize) -> bool,
) -> Vec<usize> {
    for (_, rank) in ranks.iter_mut().enumerate().filter(|&(at, _)| is_early(at)) {
        case.start(&mut rank.worker, &rank.team, 0);
    }
    stir(ranks, 50);
    let mut ended = Vec::new();
    for (at, rank) in ranks.iter_mut().enumerate() {
        if let Some(end) = rank.worker.next_completion() {
            case.check(&rank.team, end);
            ended.push(at);
        }
    }
    // Those are not driven again.
    let mut rest: Vec<_> = ranks.iter_mut().filter(|it| !ended.contains(&it.team.rank())).collect();
    for rank in rest.iter_mut().filter(|rank| !is_early(rank.team.rank())) {
        case.start(&mut rank.worker, &rank.team, 0);
    }
    let give_up = std::time::Instant::now() + PATIENCE;
    while !rest.is_empty() {
        rest.retain_mut(|rank| {
            rank.worker.progress();
            rank.worker.next_completion().map(|end| case.check(&rank.team, end)).is_none()
        });
        assert!(std::time::Instant::now() < give_up, "{case:?} hangs after {ended:?}");
    }
    ended
}

#[test]
fn every_root_gives_the_right_result_and_a_short_payload_leaves_it_at_once() {
    for (size, hosts) in [2, 7, 21].into_iter().flat_map(|size| SPREADS.map(|hosts| (size, hosts)))
    {
        let mut ranks = ranks(&context("shm"), size, hosts);
        for root in 0..size {
            rooted(root, 12).iter().for_each(|case| case.run(&mut ranks));
            for &case in &rooted(root, 12)[..2] {
                assert_eq!(ends_without_the_rest(&mut ranks, case, |at| at == root), [root]);
            }
        }
    }
}

/// On one host, ranks 0 and 4 are the tops of the meeting, and the others its leaves.
#[test]
fn a_late_leaf_holds_up_only_those_that_need_it() {
    let ranks = &mut linked("shm", 8, ONE_HOST);
    let mut ended = |case| ends_without_the_rest(ranks, case, |at| at != 7);
    let [broadcast, scatter, gather, sum] = rooted(0, 12);
    assert_eq!([broadcast, scatter].map(&mut ended), [[0, 1, 2, 3, 4, 5, 6]; 2]);
    assert_eq!([gather, sum].map(&mut ended), [[1, 2, 3, 5, 6]; 2]);
    // A long payload starts without it. The tops still have the meeting to pass on.
    let [broadcast, scatter, gather, _] = rooted(0, 5000);
    assert_eq!([broadcast, scatter, gather].map(&mut ended), [[1, 2, 3, 5, 6]; 3]);
}

#[test]
fn a_root_gets_only_so_far_ahead_and_says_whom_it_waits_for() {
    let ranks = &mut linked("shm", 2, ONE_HOST);
    let case = Case::Broadcast { root: 0, len: 8 };
    (0..1000).for_each(|_| _ = case.start_on(&mut ranks[..1]));
    stir(ranks, 50);
    let team = ranks[0].worker.snapshot().teams.remove(0);
    assert_eq!((team.collectives.len(), team.waits_for[0].rank), (1000 - 64, 1));
    (0..1000).for_each(|_| _ = case.start_on(&mut ranks[1..]));
    for (ends, rank) in finish_many(ranks, 1000).into_iter().zip(&*ranks) {
        ends.into_iter().for_each(|end| case.check(&rank.team, end));
    }
}

/// A rank that has ended is not driven, so none may need another's later progress to get its error.
#[test]
fn a_disagreement_hangs_nobody_and_is_named_on_every_rank_by_the_next_barrier() {
    let unrooted = [Case::Barrier, Case::Sum { count: 3 }, Case::AllToAll { block: 700_000 }];
    let cases = [rooted(0, 12), rooted(4, 12), rooted(0, 16), rooted(4, 5000), rooted(1, 700_000)];
    let cases = [&cases.concat()[..], &unrooted].concat();
    let mut random = fastrand::Rng::with_seed(1);
    for hosts in SPREADS {
        let ranks = &mut linked("shm", 6, hosts);
        for _ in 0..100 {
            let pair = [random.usize(..cases.len() - unrooted.len()), random.usize(..cases.len())];
            if pair[0] == pair[1] {
                continue;
            }
            let is_odd = random.u8(1..63);
            let case_of = |rank: usize| cases[pair[usize::from(is_odd >> rank & 1)]];
            for Rank { worker, team, .. } in ranks.iter_mut() {
                case_of(team.rank()).start(worker, team, 0);
            }
            for (end, Rank { team, .. }) in finish(ranks).into_iter().zip(&*ranks) {
                match (end.result.is_ok(), case_of(team.rank())) {
                    // What it has is its root's, which agrees with it.
                    (true, case @ (Case::Broadcast { root, .. } | Case::Scatter { root, .. })) => {
                        assert_eq!(is_odd >> root & 1, is_odd >> team.rank() & 1);
                        case.check(team, end);
                    }
                    (true, Case::Gather { root, .. } | Case::SumTo { root, .. }) => {
                        assert_ne!(root, team.rank());
                    }
                    _ => assert_fails(&end, InvalidInput, "disagree"),
                }
            }
            Case::Barrier.start_on(ranks);
            for ends in finish_many(ranks, 1) {
                assert_fails(&ends[0], InvalidInput, "disagree");
            }
            // A link that is full would hold a message back until its sender is next driven.
            stir(ranks, 100);
            renew(ranks);
        }
        Case::Sum { count: 100_000 }.run(ranks);
    }
}

#[test]
fn a_long_payload_is_received_past_the_messages_that_are_owed() {
    for transports in ["shm", "tcp"] {
        let ranks = &mut linked(transports, 3, ONE_HOST);
        let cases =
            [rooted(0, 12), rooted(1, 70_000), rooted(2, 12), rooted(2, 5000)].concat().repeat(20);
        cases.iter().for_each(|case| _ = case.start_on(ranks));
        for (ends, rank) in finish_many(ranks, cases.len()).into_iter().zip(&*ranks) {
            ends.into_iter().zip(&cases).for_each(|(end, case)| case.check(&rank.team, end));
        }
        Case::Barrier.run(ranks);
    }
}

#[test]
fn two_roots_both_succeed_and_then_find_the_team_broken() {
    let ranks = &mut linked("shm", 2, ONE_HOST);
    for Rank { worker, team, .. } in ranks.iter_mut() {
        worker.broadcast_blocking(team, team.rank(), &mut [0; 8]).unwrap();
    }
    stir(ranks, 10);
    for Rank { worker, team, .. } in ranks.iter_mut() {
        let error = worker.broadcast_blocking(team, team.rank(), &mut [0; 8]).unwrap_err();
        assert!(error.to_string().contains("broken, since rank 0 and rank 1 disagree"), "{error}");
    }
}

#[test]
fn a_bad_argument_is_named_by_a_root_that_had_gone_on() {
    let ranks = &mut linked("shm", 2, ONE_HOST);
    Case::Broadcast { root: 0, len: 8 }.start_on(&mut ranks[..1]);
    let Rank { worker, team, .. } = &mut ranks[1];
    worker.broadcast(team, 2, vec![0; 8], 0);
    let ends = finish(ranks);
    assert!(ends[0].result.is_ok());
    assert_fails(&ends[1], InvalidInput, "no rank 2");
    Case::Barrier.start_on(ranks);
    finish(ranks).iter().for_each(|end| assert_fails(end, InvalidInput, "rank 1 gave"));
}

#[test]
fn what_a_rank_sent_before_it_left_is_received_or_named_as_a_disagreement() {
    for (transports, block) in [("shm", 12), ("shm", 5000), ("tcp", 12), ("tcp", 5000)] {
        for expected in [block, block + 1] {
            // Rank 3 is no partner of rank 0 in the meeting, and the new team has not looked it up.
            let mut ranks = linked(transports, 4, ONE_HOST);
            renew(&mut ranks);
            Case::Gather { root: 0, block }.start_on(&mut ranks[3..]);
            finish(&mut ranks[3..])[0].result.as_ref().unwrap();
            ranks.pop();
            while !matches!(
                ranks[0].worker.next_event(),
                Some(Event::Closed { .. } | Event::Failed { .. })
            ) {
                stir(&mut ranks, 1);
            }
            let case = Case::Gather { root: 0, block: expected };
            case.start_on(&mut ranks);
            let end = finish(&mut ranks).remove(0);
            match expected == block {
                true => case.check(&ranks[0].team, end),
                false => assert_fails(&end, InvalidInput, "rank 2 and rank 3 disagree"),
            }
        }
    }
}
