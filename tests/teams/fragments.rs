//! Long payloads give the same results however their links cut them, and leave nothing behind.

use selvedge::*;

use crate::rig::*;

#[test]
fn reductions_need_neither_eager_fragments_nor_credit() {
    let settings = [("eager_max", "0"), ("eager_max", "5000"), ("memory_budget", "64KiB")];
    for (name, value) in settings {
        let context = builder("shm").force(name, value).force("linger", "0").build().unwrap();
        let mut ranks = ranks(&context, 3, ONE_HOST);
        // The last partners trade this one whole, in place.
        (0..3).for_each(|_| Case::Sum { count: 60_000 }.run(&mut ranks));
        for case in [Case::Sum { count: 300_001 }].into_iter().chain(Case::all_between(3, 700_001))
        {
            case.run(&mut ranks);
        }
    }
}

#[test]
fn on_shm_a_long_reduction_is_eager() {
    let mut ranks = ranks(&context("shm"), 2, ONE_HOST);
    Case::Barrier.run(&mut ranks);
    Case::Sum { count: 1 << 20 }.run(&mut ranks);
    let counters = sent(&mut ranks[0])[1];
    assert_eq!((counters.bytes_received, counters.rendezvous_received), (4 << 20, 0));
}

/// What messages that no receive has take.
fn kept(rank: &mut Rank) -> usize {
    rank.worker.snapshot().peers.iter().map(|peer| peer.credit.kept).sum()
}

#[test]
fn what_was_sent_for_a_collective_that_failed_is_discarded() {
    let mut ranks = ranks(&context("shm"), 3, ONE_HOST);
    let case = Case::AllToAll { block: 100_000 };
    case.run(&mut ranks);
    for _ in 0..10 {
        case.start_on(&mut ranks[..2]);
        stir(&mut ranks, 10);
        assert!(kept(&mut ranks[2]) >= 200_000, "the payload did not start");
        Case::Barrier.start_on(&mut ranks[2..]);
        for end in finish(&mut ranks) {
            assert_fails(&end, ErrorKind::InvalidInput, "disagree");
        }
        case.run(&mut ranks);
        stir(&mut ranks, 10);
        assert!(ranks.iter_mut().all(|rank| kept(rank) == 0));
    }
}
