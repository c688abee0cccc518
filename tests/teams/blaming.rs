//! Survivors name the rank that failed, whatever the others do once they know.

use std::time::Instant;

use selvedge::*;

use crate::rig::*;

const TRANSPORTS: [&str; 2] = ["shm", "tcp"];

/// What a survivor does once it knows.
#[derive(Clone, Copy, Debug)]
enum Exit {
    Stay,
    Close,
    Drop,
    Vanish,
}

const EXITS: [Exit; 4] = [Exit::Stay, Exit::Close, Exit::Drop, Exit::Vanish];

impl Exit {
    /// Gives the rank back if it still has its worker.
    fn take(self, mut rank: Rank) -> Option<Rank> {
        let others = (0..rank.job.size()).filter(|&other| other != rank.job.rank());
        for other in others.filter(|_| matches!(self, Self::Close | Self::Vanish)) {
            let peer = rank.job.peer(&mut rank.worker, other).unwrap();
            let close = rank.worker.close(peer, 1);
            // To the peer, a link that is dropped like this is a death.
            if let Self::Vanish = self {
                rank.worker.cancel(close);
            }
        }
        matches!(self, Self::Stay | Self::Close).then_some(rank)
    }
}

/// Three ranks, all linked. In a meeting, rank 0 stands between the others.
fn trio(transports: &str) -> Vec<Rank> {
    let mut ranks = ranks(&context(transports), 3, ONE_HOST);
    Case::AllToAll { block: 5000 }.run(&mut ranks);
    ranks
}

#[track_caller]
fn drive_until(ranks: &mut [Rank], mut is_done: impl FnMut(&mut [Rank]) -> bool) {
    let give_up = Instant::now() + PATIENCE;
    while !is_done(ranks) {
        stir(ranks, 1);
        assert!(Instant::now() < give_up, "it never happened");
    }
}

/// Kills rank 2, and drives rank 0 alone until its worker knows.
fn kill_the_last(ranks: &mut Vec<Rank>) {
    Exit::Vanish.take(ranks.pop().unwrap());
    await_failure(&mut ranks[..1]);
}

fn await_failure(one: &mut [Rank]) {
    drive_until(one, |one| matches!(one[0].worker.next_event(), Some(Event::Failed { .. })));
    stir(one, 10);
}

/// Rank 0's messages to rank 1 then wait behind a put, until rank 1 has answered for its region.
fn hold_up_messages(ranks: &mut [Rank]) {
    let Rank { worker, job, .. } = &mut ranks[0];
    let slow = job.peer(worker, 1).unwrap();
    worker.put(Access::new(slow, RemoteKey::from_bits(77), 0), vec![0; 8], 1);
}

/// Has rank 0 take its exit, and gives the rank that rank 1 blames.
fn blamed_after(exit: Exit, mut ranks: Vec<Rank>) -> Option<usize> {
    let stayer = exit.take(ranks.remove(0));
    ranks.extend(stayer);
    drive_until(&mut ranks, |ranks| ranks[0].team.broken_by().is_some());
    ranks[0].team.broken_by()
}

/// In this broadcast, rank 1 has no transfer with rank 2.
#[test]
fn a_survivor_that_withdraws_its_transfers_ahead_of_its_notice_is_not_blamed() {
    for transports in TRANSPORTS {
        for moment in 0..6 {
            let mut ranks = trio(transports);
            let cases = [Case::Broadcast { root: 0, len: 16 << 20 }, Case::Barrier];
            let requests = cases.map(|case| case.start_on(&mut ranks)[2]);
            stir(&mut ranks, moment);
            stir(&mut ranks[..1], 5);
            // A receive whose message is withdrawn fails only if a later message has been matched.
            ranks[1].worker.receive(Selector::tag(1), vec![0], 1);
            let Rank { worker, job, .. } = &mut ranks[0];
            let second = job.peer(worker, 1).unwrap();
            worker.send(Envelope::new(second, 1), vec![0], 1);
            hold_up_messages(&mut ranks);
            let mut culprit = ranks.pop().unwrap();
            requests.into_iter().for_each(|request| culprit.worker.cancel(request));
            drive_until(&mut ranks[..1], |first| {
                culprit.worker.progress();
                first[0].team.broken_by().is_some()
            });
            stir(&mut ranks[1..], 200);
            assert_eq!(blamed_after(Exit::Stay, ranks), Some(2), "{transports}, {moment}");
        }
    }
}

#[test]
fn a_survivor_that_leaves_with_its_notice_held_up_is_not_blamed() {
    for transports in TRANSPORTS {
        for exit in EXITS {
            let mut ranks = trio(transports);
            Case::Barrier.start_on(&mut ranks[..2]);
            hold_up_messages(&mut ranks);
            kill_the_last(&mut ranks);
            drive_until(&mut ranks[..1], |first| first[0].team.broken_by() == Some(2));
            assert_eq!(blamed_after(exit, ranks), Some(2), "{transports}, {exit:?}");
        }
    }
}

#[test]
fn a_survivor_that_leaves_over_what_other_traffic_showed_is_not_blamed() {
    for transports in TRANSPORTS {
        for exit in [Exit::Close, Exit::Drop, Exit::Vanish] {
            for is_waiting in [false, true] {
                let mut ranks = trio(transports);
                Case::Barrier.start_on(&mut ranks[..usize::from(is_waiting)]);
                kill_the_last(&mut ranks);
                assert_eq!(ranks[0].team.broken_by(), None);
                let stayer = exit.take(ranks.remove(0));
                ranks.extend(stayer);
                Case::Barrier.start_on(&mut ranks[..1]);
                drive_until(&mut ranks, |ranks| ranks[0].team.broken_by().is_some());
                assert_eq!(ranks[0].team.broken_by(), Some(2), "{transports}, {exit:?}");
            }
        }
    }
}

/// Neither rank 0 nor rank 1 has a link with rank 3.
#[test]
fn a_survivor_that_leaves_over_one_team_is_not_blamed_in_another() {
    let mut ranks = ranks(&context("shm"), 4, ONE_HOST);
    let mut others: Vec<_> =
        ranks.iter_mut().map(|rank| Team::new(&mut rank.worker, &rank.job).unwrap()).collect();
    Case::Barrier.run(&mut ranks);
    Exit::Vanish.take(ranks.pop().unwrap());
    Case::Barrier.start_on(&mut ranks);
    finish(&mut ranks).iter().for_each(|end| assert_fails(end, ErrorKind::PeerFailed, "rank 3"));
    ranks[1].team = others.remove(1);
    Case::Barrier.start_on(&mut ranks[1..2]);
    assert_eq!(blamed_after(Exit::Drop, ranks), Some(3));
}

#[test]
fn a_lost_link_that_the_team_has_outlived_excuses_nobody() {
    let mut ranks = trio("shm");
    let Rank { worker, job, .. } = &mut ranks[2];
    let peer = job.peer(worker, 1).unwrap();
    let close = worker.close(peer, 0);
    worker.cancel(close);
    worker.wait_for(close).result.unwrap_err();
    worker.progress();
    await_failure(&mut ranks[1..2]);
    (0..3).for_each(|_| Case::Barrier.run(&mut ranks));
    ranks.swap(0, 1);
    Case::Barrier.start_on(&mut ranks[1..]);
    assert_eq!(blamed_after(Exit::Vanish, ranks), Some(1));
}
