//! 1,024 ranks on the simulated link.

use std::io::Write;

use selvedge::sim::{self, Conditions};
use selvedge::*;

use crate::rig::*;

const SIZE: usize = 1024;

/// Gives each rank's peers. A simulated link cannot be made on first use, so this links all ranks
/// that differ in one digit in base 4.
fn wire_up(ranks: &mut [Rank]) -> Vec<Vec<(usize, Peer)>> {
    let conditions = Conditions { capacity: 8, delay: 0, ..Conditions::from_seed(0) };
    let mut peers = vec![Vec::new(); SIZE];
    for one in 0..SIZE {
        let others = (0..5).flat_map(|digit| (1..4).map(move |change| one ^ change << (2 * digit)));
        for other in others.filter(|&other| other > one) {
            let (ends, _) = sim::pair(conditions, 0);
            for (end, (from, to)) in ends.into_iter().zip([(one, other), (other, one)]) {
                let Rank { worker, job, .. } = &mut ranks[from];
                peers[from].push((to, worker.link_simulated(job.address(to).unwrap(), end)));
            }
        }
    }
    peers
}

/// How many rounds a barrier takes, and the most links that a rank uses for it.
///
/// Each link joins an even rank to an odd one, as `is_odd` counts them. A round drives only one
/// kind, so that no news makes two hops in it.
fn measure(hosts: Hosts, is_odd: fn(usize) -> bool) -> (usize, usize) {
    let mut ranks = ranks(&context("shm"), SIZE, hosts);
    let peers = wire_up(&mut ranks);
    Case::Barrier.start_on(&mut ranks);
    let (mut rounds, mut left) = (0, SIZE);
    while left > 0 {
        rounds += 1;
        assert!(rounds < 100, "{left} ranks need a link that they do not have");
        for rank in ranks.iter_mut().filter(|rank| is_odd(rank.team.rank()) == (rounds % 2 == 1)) {
            while rank.worker.progress() {}
            if let Some(end) = rank.worker.next_completion() {
                Case::Barrier.check(&rank.team, end);
                left -= 1;
            }
        }
    }
    let mut most = 0;
    for (Rank { worker, job, team }, peers) in ranks.iter().zip(peers) {
        let used =
            peers.iter().filter(|(_, peer)| worker.counters(*peer).unwrap().messages_sent > 0);
        assert!(used.clone().all(|&(other, _)| is_odd(other) != is_odd(job.rank())), "{team:?}");
        most = most.max(used.count());
    }
    // These need no link but the meeting's.
    let (root, block, count) = (SIZE - 7, 4, 1);
    for case in [
        Case::Sum { count },
        Case::SumTo { root, count },
        Case::SumScattered { count },
        Case::Broadcast { root, len: block },
        Case::Gather { root, block },
        Case::Scatter { root, block },
        Case::AllGatherUneven { block: 1 },
    ] {
        case.run(&mut ranks);
    }
    (rounds, most)
}

#[test]
fn a_barrier_takes_a_logarithmic_number_of_rounds_and_links() {
    if allow_all_descriptors() < 16 * SIZE as u64 {
        assert!(std::env::var_os("CI").is_none(), "the hard limit on descriptors is too low");
        _ = writeln!(std::io::stderr(), "SKIPPED: the hard limit on descriptors is too low");
        return;
    }
    // Ten exchanges among the hosts.
    let apart = measure(A_HOST_EACH, |rank| rank.count_ones() % 2 == 1);
    // Two rounds up each host's tree, six exchanges, and two down. A leader has six children.
    let in_sixteens = measure(
        |rank| rank / 16,
        |rank| ((rank / 16).count_ones() % 2 == 1) ^ (rank & 3 != 0) ^ (rank & 12 != 0),
    );
    println!("rounds and links: {apart:?} with a host each, {in_sixteens:?} with 16 to a host");
    // The kind of rank that is driven second ends a round later.
    assert!(apart.0 <= 11 && in_sixteens.0 <= 11);
    assert_eq!((apart.1, in_sixteens.1), (10, 12));
}
