//! Ranks that cancel or leave.

use std::time::Instant;

use selvedge::*;

use crate::rig::*;

#[test]
fn a_cancellation_at_any_moment_ends_every_rank_and_gives_no_wrong_data() {
    for (transports, hosts) in [("shm", ONE_HOST), ("shm", IN_THREES), ("epoll", A_HOST_EACH)] {
        let mut ranks = ranks(&context(transports), 5, hosts);
        link_all(&mut ranks);
        for case in [Case::all(5, 9), Case::all(5, 600_000)].concat() {
            for moment in [0, 1, 2, 3, 4, 6, 9] {
                ranks.rotate_left(1);
                cancel_the_first(&mut ranks, case, moment);
                renew(&mut ranks);
            }
        }
    }
}

/// Long blocks go straight to their ranks.
fn link_all(ranks: &mut [Rank]) {
    Case::AllToAll { block: 5000 }.run(ranks);
}

fn cancel_the_first(ranks: &mut [Rank], case: Case, moment: usize) {
    let requests = case.start_on(ranks);
    stir(ranks, moment);
    ranks[0].worker.cancel(requests[0]);
    let own = ranks[0].worker.next_completion().expect("a cancellation waits for nobody");
    let (culprit, was_done) = (ranks[0].team.rank(), own.result.is_ok());
    match own.result {
        Ok(_) => case.check(&ranks[0].team, own),
        Err(error) => {
            assert_eq!((error.kind(), error.outcome()), (ErrorKind::Cancelled, Outcome::Unknown));
        }
    }
    let (others, saying) = (&mut ranks[1..], format!("rank {culprit} cancelled"));
    for (end, rank) in finish(others).into_iter().zip(&*others) {
        match end.result.is_ok() || was_done {
            true => case.check(&rank.team, end),
            false => assert_fails(&end, ErrorKind::Withdrawn, &saying),
        }
    }
    if !was_done {
        Case::Barrier.start_on(ranks);
        finish(ranks).iter().for_each(|end| assert_fails(end, ErrorKind::Withdrawn, &saying));
        assert!(ranks.iter().all(|rank| rank.team.broken_by() == Some(culprit)));
    }
}

#[test]
fn a_deadline_ends_the_wait_for_a_rank_that_never_comes_and_hands_the_buffer_back() {
    let mut ranks = ranks(&context("shm"), 2, ONE_HOST);
    let Rank { worker, team, .. } = &mut ranks[0];
    let [first, second] = [1, 2].map(|byte| worker.broadcast(team, 0, vec![byte; 9000], 0));
    worker.set_deadline(first, Instant::now());
    let ends = [first, second].map(|request| worker.wait_for(request));
    assert_fails(&ends[0], ErrorKind::TimedOut, "deadline");
    assert_fails(&ends[1], ErrorKind::Withdrawn, "rank 0 cancelled");
    assert_eq!(ends.map(|end| end.buffer.into_vec()), [[1; 9000], [2; 9000]]);

    Case::Barrier.start_on(&mut ranks);
    assert!(finish_many(&mut ranks, 1).iter().all(|ends| ends[0].result.is_err()));
}

#[test]
fn cancelling_one_that_waits_its_turn_spares_those_before_it() {
    let mut ranks = ranks(&context("shm"), 4, ONE_HOST);
    let case = Case::Sum { count: 100_000 };
    case.start_on(&mut ranks);
    let second = case.start_on(&mut ranks)[3];
    ranks[3].worker.cancel(second);
    for (mut ends, rank) in finish_many(&mut ranks, 2).into_iter().zip(&ranks) {
        if rank.team.rank() == 3 {
            assert_fails(&ends.remove(0), ErrorKind::Cancelled, "no effect");
        } else {
            assert_fails(&ends.remove(1), ErrorKind::Withdrawn, "rank 3 cancelled");
        }
        case.check(&rank.team, ends.remove(0));
    }
}

#[test]
fn a_rank_that_has_gone_is_named_everywhere_and_the_rest_can_make_a_team_without_it() {
    for (hosts, is_linked) in SPREADS.into_iter().flat_map(|hosts| [(hosts, false), (hosts, true)])
    {
        for gone in 0..7 {
            let mut ranks = ranks(&context("shm"), 7, hosts);
            if is_linked {
                Case::Barrier.run(&mut ranks);
            }
            ranks.remove(gone);
            for case in [Case::all(7, 30_000)[gone % 5], Case::Barrier] {
                case.start_on(&mut ranks);
                for (end, rank) in finish(&mut ranks).into_iter().zip(&ranks) {
                    match &end.result {
                        Ok(_) if case.has_root() => case.check(&rank.team, end),
                        result => {
                            let error = result.as_ref().unwrap_err().to_string();
                            assert!(error.contains(&format!("rank {gone} ")), "{error}");
                        }
                    }
                }
            }
            for Rank { worker, team, .. } in &mut ranks {
                let rest: Vec<_> = (0..7).filter(|&rank| Some(rank) != team.broken_by()).collect();
                *team = team.subset(worker, &rest).unwrap();
            }
            Case::Sum { count: 3 }.run(&mut ranks);
        }
    }
}

#[test]
fn a_worker_that_is_dropped_in_the_middle_of_a_collective_fails_the_others() {
    for case in Case::all(4, 600_000) {
        let mut ranks = ranks(&context("shm"), 4, ONE_HOST);
        link_all(&mut ranks);
        case.start_on(&mut ranks);
        Case::Barrier.start_on(&mut ranks[..3]);
        stir(&mut ranks, 3);
        ranks.pop();
        for (ends, rank) in finish_many(&mut ranks, 2).into_iter().zip(&ranks) {
            assert!(ends[1].result.is_err());
            assert_eq!(rank.team.broken_by(), Some(3));
        }
    }
}

#[test]
fn an_error_does_not_wait_for_ever_for_a_survivor_that_is_not_driven() {
    let mut ranks = ranks(&context("shm"), 3, A_HOST_EACH);
    ranks.pop();
    Case::Barrier.start_on(&mut ranks[..1]);
    assert_fails(&finish(&mut ranks[..1])[0], ErrorKind::PeerFailed, "rank 2 died");
    Case::Barrier.start_on(&mut ranks);
    for ends in finish_many(&mut ranks, 1) {
        assert_fails(&ends[0], ErrorKind::PeerFailed, "rank 2 died");
    }
}

#[test]
fn a_rank_that_closes_a_link_is_named_on_both_of_its_ends() {
    let mut ranks = ranks(&context("shm"), 2, ONE_HOST);
    link_all(&mut ranks);
    let closer = &mut ranks[0];
    let other = closer.job.peer(&mut closer.worker, 1).unwrap();
    closer.worker.close(other, 0);
    stir(&mut ranks, 100);
    ranks[0].worker.next_completion().unwrap().result.unwrap();
    Case::Barrier.start_on(&mut ranks);
    let ends = finish(&mut ranks);
    assert_fails(&ends[0], ErrorKind::Closed, "rank 0");
    assert_fails(&ends[1], ErrorKind::PeerClosed, "rank 0");
}

#[test]
fn a_worker_that_is_dropped_while_it_waits_is_said_to_have_left() {
    let mut ranks = ranks(&context("shm"), 4, ONE_HOST);
    link_all(&mut ranks);
    Case::Barrier.start_on(&mut ranks[..1]);
    ranks.remove(0);
    Case::Barrier.start_on(&mut ranks);
    finish(&mut ranks).iter().for_each(|end| assert_fails(end, ErrorKind::PeerClosed, "rank 0"));
}

#[test]
fn one_link_that_ends_between_live_ranks_fails_every_rank() {
    let case = Case::Sum { count: 200_000 };
    for (one, other, slow) in (0..4).flat_map(|slow| [(1, 3, slow), (0, 1, slow), (0, 2, slow)]) {
        let mut ranks = ranks(&context("shm"), 4, ONE_HOST);
        case.run(&mut ranks);
        let Rank { worker, team, .. } = &mut ranks[one];
        let peer = team.peer(worker, other).unwrap();
        let close = worker.close(peer, 0);
        worker.cancel(close);
        worker.wait_for(close).result.unwrap_err();
        case.start_on(&mut ranks);
        ranks.swap(0, slow);
        stir(&mut ranks, 2);
        stir(&mut ranks[1..], 200);
        Case::Barrier.start_on(&mut ranks);
        assert!(finish_many(&mut ranks, 2).iter().all(|ends| ends[1].result.is_err()));
    }
}
