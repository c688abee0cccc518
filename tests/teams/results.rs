//! Every collective gives what a serial model gives.

use std::fmt::Debug;

use selvedge::*;

use crate::pattern::pattern;
use crate::rig::*;

fn agrees(context: &Context, sizes: impl IntoIterator<Item = usize>, lens: &[usize]) {
    for size in sizes {
        for hosts in SPREADS {
            let mut ranks = ranks(context, size, hosts);
            lens.iter().flat_map(|&len| Case::all(size, len)).for_each(|case| case.run(&mut ranks));
        }
    }
}

#[test]
fn one_to_nine_ranks_agree_with_the_model_over_shm() {
    agrees(&context("shm"), 1..=9, &[0, 1, 13, 4096, 4097, 70_001]);
}

#[test]
fn one_to_nine_ranks_agree_with_the_model_over_tcp() {
    agrees(&context("tcp"), 1..=9, &[0, 13, 4097, 150_001]);
}

#[test]
fn larger_teams_agree_with_the_model() {
    let in_pairs: Hosts = |rank| rank / 2;
    for (size, hosts) in [(19, ONE_HOST), (37, in_pairs), (50, DEALT_TO_THREE)] {
        let mut ranks = ranks(&context("shm"), size, hosts);
        [7, 9001]
            .iter()
            .flat_map(|&len| Case::all(size, len))
            .for_each(|case| case.run(&mut ranks));
    }
}

#[test]
fn payloads_of_several_segments_agree_with_the_model() {
    for (transports, size, hosts) in
        [("shm", 3, ONE_HOST), ("shm", 5, DEALT_TO_THREE), ("epoll", 5, IN_THREES)]
    {
        let mut ranks = ranks(&context(transports), size, hosts);
        // The last segment has fewer numbers than there are ranks.
        Case::all(size, (2 << 20) + 3).iter().for_each(|case| case.run(&mut ranks));
    }
}

#[test]
fn nothing_depends_on_messages_going_eagerly() {
    let context = builder("shm").force("eager_max", "0").force("linger", "0").build().unwrap();
    agrees(&context, [2, 6], &[5, 5000]);
}

#[test]
fn any_rank_can_be_the_root_and_its_bytes_may_be_read_only() {
    for hosts in SPREADS {
        let mut ranks = ranks(&context("shm"), 7, hosts);
        for (root, len) in (0..7).flat_map(|root| [(root, 9), (root, 20_000)]) {
            for (me, Rank { worker, team, .. }) in ranks.iter_mut().enumerate() {
                let buffer = match me == root {
                    true => Buffer::from(Buffer::from(pattern(root as u64, len)).into_bytes()),
                    false => vec![0; len].into(),
                };
                worker.broadcast(team, root, buffer, 0);
            }
            for (completion, rank) in finish(&mut ranks).into_iter().zip(&ranks) {
                Case::Broadcast { root, len }.check(&rank.team, completion);
            }
        }
    }
}

#[test]
fn no_rank_leaves_a_barrier_before_the_last_has_come() {
    for hosts in SPREADS {
        let mut ranks = ranks(&context("shm"), 7, hosts);
        Case::Barrier.run(&mut ranks);
        for _ in 0..7 {
            ranks.rotate_left(1);
            Case::Barrier.start_on(&mut ranks[1..]);
            stir(&mut ranks, 50);
            assert!(ranks.iter_mut().all(|rank| rank.worker.next_completion().is_none()));
            Case::Barrier.start_on(&mut ranks[..1]);
            assert!(finish(&mut ranks).iter().all(|end| end.result.is_ok()));
        }
    }
}

#[test]
fn several_in_flight_end_in_order_with_their_tokens() {
    for transports in ["shm", "tcp"] {
        let mut ranks = ranks(&context(transports), 6, IN_THREES);
        let cases = [Case::all(6, 50_000), Case::all(6, 3), Case::all(6, 9000)].concat();
        for Rank { worker, team, .. } in &mut ranks {
            cases.iter().zip(0..).for_each(|(case, token)| _ = case.start(worker, team, token));
        }
        for (ends, rank) in finish_many(&mut ranks, cases.len()).into_iter().zip(&ranks) {
            for (token, end) in ends.into_iter().enumerate() {
                assert_eq!(end.token, token as u64);
                cases[token].check(&rank.team, end);
            }
        }
    }
}

/// The bytes that every rank ends with, which must be the same on all.
fn reduced(
    ranks: &mut [Rank],
    how: (Reduction, Scalar),
    input: impl Fn(usize) -> Vec<u8>,
) -> Vec<u8> {
    for Rank { worker, team, .. } in ranks.iter_mut() {
        worker.all_reduce(team, how.0, how.1, input(team.rank()), 0);
    }
    let ends = finish(ranks).into_iter();
    let mut all: Vec<_> =
        ends.map(|end| end.result.map(|_| end.buffer.into_vec()).unwrap()).collect();
    all.dedup();
    assert_eq!(all.len(), 1, "the ranks differ on {how:?}");
    all.remove(0)
}

fn reduces_like<N: Number + Debug + PartialEq, const SIZE: usize>(
    ranks: &mut [Rank],
    value: fn(usize, usize) -> N,
    bytes: fn(N) -> [u8; SIZE],
    (reduction, model): (Reduction, fn(N, N) -> N),
) {
    for count in [11, 4099] {
        let row = |value: &dyn Fn(usize) -> N| (0..count).flat_map(|at| bytes(value(at))).collect();
        let size = ranks.len();
        let expected: Vec<_> =
            row(&|at| (0..size).map(|rank| value(rank, at)).reduce(model).unwrap());
        let got = reduced(ranks, (reduction, N::SCALAR), |rank| row(&|at| value(rank, at)));
        assert!(got == expected, "{reduction:?} of {count} {:?}", N::SCALAR);
    }
}

#[test]
fn every_reduction_of_every_type_agrees_with_the_model() {
    let ranks = &mut ranks(&context("shm"), 5, IN_THREES);
    macro_rules! integers {
        ($($type:ty)*) => {$(
            let models: [(_, fn($type, $type) -> $type); 7] = [
                (Reduction::Sum, <$type>::wrapping_add),
                (Reduction::Product, <$type>::wrapping_mul),
                (Reduction::Min, Ord::min),
                (Reduction::Max, Ord::max),
                (Reduction::And, |a, b| a & b),
                (Reduction::Or, |a, b| a | b),
                (Reduction::Xor, |a, b| a ^ b),
            ];
            let value = |rank: usize, at: usize| (rank * 5003 + at + 1).wrapping_mul(0x9E37_79B9_7F4A_7C15) as $type;
            models.into_iter().for_each(|model| reduces_like(ranks, value, <$type>::to_ne_bytes, model));
        )*};
    }
    macro_rules! floats {
        ($($type:ty)*) => {$(
            let models: [(_, fn($type, $type) -> $type); 4] = [
                (Reduction::Sum, |a, b| a + b),
                (Reduction::Product, |a, b| a * b),
                (Reduction::Min, <$type>::min),
                (Reduction::Max, <$type>::max),
            ];
            // These are exact in any order.
            let value = |rank, at| ((rank * 3 + at) % 7_usize) as $type - 3.5;
            models.into_iter().for_each(|model| reduces_like(ranks, value, <$type>::to_ne_bytes, model));
        )*};
    }
    integers!(i8 u8 i16 u16 i32 u32 i64 u64);
    floats!(f32 f64);
}

#[test]
fn ranks_get_the_same_bits_from_floats_that_round_or_are_not_numbers() {
    for hosts in SPREADS {
        let ranks = &mut ranks(&context("shm"), 7, hosts);
        for reduction in [Reduction::Sum, Reduction::Product, Reduction::Min, Reduction::Max] {
            for len in [4096, 40_000] {
                let run = |ranks: &mut _| {
                    reduced(ranks, (reduction, Scalar::F32), |rank| {
                        let mut bytes = pattern(rank as u64, len);
                        bytes[..4].copy_from_slice(&(0x7FC0_0001 + rank as u32).to_ne_bytes());
                        bytes
                    })
                };
                assert!(run(ranks) == run(ranks));
            }
        }
    }
}

#[test]
fn a_nan_wins_and_negative_zero_is_the_lesser() {
    let ranks = &mut ranks(&context("shm"), 2, ONE_HOST);
    let bytes = |values: [f64; 2]| values.map(f64::to_ne_bytes).concat();
    let input = |rank| bytes([[0.0, 1.0], [-0.0, f64::NAN]][rank]);
    assert_eq!(reduced(ranks, (Reduction::Min, Scalar::F64), input), bytes([-0.0, f64::NAN]));
    assert_eq!(reduced(ranks, (Reduction::Max, Scalar::F64), input), bytes([0.0, f64::NAN]));
}
