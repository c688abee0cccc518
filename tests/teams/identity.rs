//! Subsets, and teams that share workers.

use selvedge::*;

use crate::rig::*;

/// The members, in their new order, each with the subset as its team.
fn narrow(ranks: Vec<Rank>, members: &[usize]) -> Vec<Rank> {
    let mut ranks: Vec<_> = ranks.into_iter().map(Some).collect();
    let narrow = |&member: &usize| {
        let mut rank = ranks[member].take().unwrap();
        rank.team = rank.team.subset(&mut rank.worker, members).unwrap();
        rank
    };
    members.iter().map(narrow).collect()
}

#[test]
fn a_subset_of_a_subset_has_its_members_in_the_order_given() {
    for hosts in SPREADS {
        let mut ranks = ranks(&context("shm"), 9, hosts);
        for (members, in_job) in
            [(&[7, 2, 8, 0, 5, 4][..], &[7, 2, 8, 0, 5, 4][..]), (&[5, 0, 3], &[4, 7, 0])]
        {
            ranks = narrow(ranks, members);
            for (at, Rank { team, job, worker }) in ranks.iter_mut().enumerate() {
                assert_eq!((team.rank(), team.size(), job.rank()), (at, members.len(), in_job[at]));
                assert_eq!((team.job_rank(1), team.job_rank(team.size())), (Some(in_job[1]), None));
                assert_eq!(team.peer(worker, 1).unwrap(), job.peer(worker, in_job[1]).unwrap());
            }
            let cases = [10, 30_000].map(|len| Case::all(members.len(), len));
            cases.as_flattened().iter().for_each(|case| case.run(&mut ranks));
        }
    }
}

#[test]
fn teams_of_the_same_workers_do_not_mix_in_whatever_order_they_are_used() {
    let mut ranks = ranks(&context("shm"), 4, ONE_HOST);
    let cases = [0, 1, 2, 3, 4].map(|root| Case::Broadcast { root: root % 4, len: 100 + root });
    let mut teams = Vec::new();
    for (me, Rank { worker, job, team }) in ranks.iter_mut().enumerate() {
        let addresses = (0..4).map(|rank| job.address(rank).unwrap().clone()).collect();
        let mine = [
            team.clone(),
            Team::new(worker, job).unwrap(),
            Team::new(worker, &Job::new(me, addresses).unwrap()).unwrap(),
            team.subset(worker, &[0, 1, 2, 3]).unwrap(),
            team.subset(worker, &[3, 2, 1, 0]).unwrap(),
        ];
        for which in (0..5).map(|turn| (turn + me) % 5) {
            cases[which].start(worker, &mine[which], which as u64);
        }
        teams.push(mine);
    }
    for (ends, teams) in finish_many(&mut ranks, 5).into_iter().zip(teams) {
        for end in ends {
            cases[end.token as usize].check(&teams[end.token as usize], end);
        }
    }
}

#[test]
fn a_collective_outlives_its_team_and_later_teams_take_its_place() {
    let mut ranks = ranks(&context("shm"), 3, ONE_HOST);
    let case = Case::Sum { count: 5000 };
    for _ in 0..5 {
        case.start_on(&mut ranks);
        for rank in &mut ranks {
            for _ in 0..2 {
                rank.team = Team::new(&mut rank.worker, &rank.job).unwrap();
            }
        }
        finish(&mut ranks)
            .into_iter()
            .zip(&ranks)
            .for_each(|(end, rank)| case.check(&rank.team, end));
    }
}

#[test]
fn a_programs_receive_never_takes_a_teams_message() {
    let mut ranks = ranks(&context("shm"), 2, ONE_HOST);
    ranks.iter_mut().for_each(|rank| _ = rank.worker.receive_vec(Selector::any(), 0));
    Case::all(2, 9000).iter().for_each(|case| case.run(&mut ranks));
}
