//! What crosses the links.

use crate::rig::*;

#[test]
fn only_one_rank_of_each_host_talks_to_other_hosts() {
    for (hosts, len) in [(IN_THREES, 16), (IN_THREES, 40_000), (DEALT_TO_THREE, 40_000)] {
        for case in Case::all(11, len) {
            let mut ranks = ranks(&context("shm"), 11, hosts);
            Case::Barrier.run(&mut ranks);
            let before: Vec<_> = ranks.iter_mut().map(sent).collect();
            case.run(&mut ranks);
            let mut speakers = Vec::new();
            for (from, after) in ranks.iter_mut().map(sent).enumerate() {
                // A broadcast's root stands in for its leader, but only to send the payload.
                let spoke = |&to: &usize| match case {
                    Case::Broadcast { .. } => after[to].bytes_sent > 0,
                    _ => after[to].messages_sent > before[from][to].messages_sent,
                };
                let abroad = (0..11).filter(spoke).any(|to| hosts(to) != hosts(from));
                speakers.extend(abroad.then(|| hosts(from)));
            }
            speakers.sort_unstable();
            let is_once = speakers.windows(2).all(|pair| pair[0] != pair[1]);
            assert!(is_once && !speakers.is_empty(), "{case:?}: {speakers:?}");
        }
    }
}

#[test]
fn no_rank_sends_more_than_twice_a_long_payload() {
    let len = 1 << 16;
    for case in Case::all(16, len) {
        let mut ranks = ranks(&context("shm"), 16, A_HOST_EACH);
        case.run(&mut ranks);
        for rank in &mut ranks {
            let bytes: u64 = sent(rank).iter().map(|to| to.bytes_sent).sum();
            assert!(bytes <= 2 * len as u64, "{case:?}: {bytes} bytes");
        }
    }
}
