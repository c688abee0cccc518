//! The collectives that go from an input to an output, averages, and floats of 16 bits.

use half::{bf16, f16};
use selvedge::*;

use crate::rig::*;

#[test]
fn they_agree_with_the_model() {
    let teams = [
        ("shm", &[1, 2, 3, 4, 7][..], &[0, 1, 13, 4090, 4097, 70_001][..]),
        ("tcp", &[2, 5], &[13, 150_001]),
    ];
    for (transports, sizes, lens) in teams {
        for (&size, hosts) in sizes.iter().flat_map(|size| SPREADS.map(|hosts| (size, hosts))) {
            let mut ranks = ranks(&context(transports), size, hosts);
            lens.iter()
                .flat_map(|&len| Case::all_between(size, len))
                .for_each(|it| it.run(&mut ranks));
        }
    }
}

#[test]
fn so_do_more_ranks_than_a_window_and_payloads_of_several_segments() {
    for (size, hosts, len) in [(19, IN_THREES, 9001), (4, DEALT_TO_THREE, (3 << 20) + 3)] {
        let mut ranks = ranks(&context("shm"), size, hosts);
        Case::all_between(size, len).iter().for_each(|case| case.run(&mut ranks));
    }
}

#[test]
fn ranks_that_disagree_all_fail_and_the_team_goes_on() {
    let ranks = &mut ranks(&context("shm"), 5, IN_THREES);
    let mut cases = [Case::all_between(5, 12), Case::all_between(5, 60_001)].concat();
    cases.retain(|case| !case.has_root());
    for (at, case) in cases.iter().enumerate() {
        for other in [cases[(at + 1) % cases.len()], cases[(at + 5) % cases.len()]] {
            case.start_on(&mut ranks[..4]);
            other.start_on(&mut ranks[4..]);
            finish(ranks)
                .iter()
                .for_each(|end| assert_fails(end, ErrorKind::InvalidInput, "disagree"));
        }
        case.run(ranks);
    }
    // The same total, cut otherwise.
    for Rank { worker, team, .. } in ranks.iter_mut() {
        let lens = if team.rank() == 4 { [2, 0, 1, 1, 1] } else { [1; 5] };
        worker.all_gather_uneven(team, vec![0], vec![0; 5], &lens, 0);
    }
    finish(ranks).iter().for_each(|end| assert_fails(end, ErrorKind::InvalidInput, "disagree"));
}

#[test]
fn a_bad_argument_is_named_where_it_was_given_and_fails_every_rank() {
    let ranks = &mut ranks(&context("shm"), 2, ONE_HOST);
    let bytes = |len| vec![0; len];
    type Start<'a> = &'a dyn Fn(&mut Worker, &Team) -> Request;
    let mistakes: [(Start, _); 8] = [
        (&|it, team| it.gather(team, 0, bytes(4), bytes(7), 0), "room for each rank's input"),
        (&|it, team| it.scatter(team, 0, bytes(9), bytes(4), 0), "a block for each rank's output"),
        (&|it, team| it.scatter(team, 2, bytes(8), bytes(4), 0), "no rank 2"),
        (
            &|it, team| it.all_gather_uneven(team, bytes(1), bytes(3), &[1], 0),
            "each of the 2 ranks",
        ),
        (
            &|it, team| it.all_gather_uneven(team, bytes(2), bytes(3), &[1, 2], 0),
            "this rank's block 1",
        ),
        (
            &|it, team| {
                it.all_to_all_uneven(team, bytes(1), &[2, usize::MAX], bytes(0), &[0, 0], 0)
            },
            "the input has 1 bytes",
        ),
        (
            &|it, team| {
                it.reduce_scatter(team, Reduction::Sum, Scalar::U32, bytes(12), bytes(6), 0)
            },
            "not a whole number",
        ),
        (
            &|it, team| it.all_reduce(team, Reduction::Average, Scalar::U8, bytes(1), 0),
            "use a float type",
        ),
    ];
    for (start, saying) in mistakes {
        let Rank { worker, team, .. } = &mut ranks[0];
        start(worker, team);
        Case::Barrier.start_on(&mut ranks[1..]);
        let ends = finish(ranks);
        assert_fails(&ends[0], ErrorKind::InvalidInput, saying);
        assert_fails(&ends[1], ErrorKind::InvalidInput, "rank 0 gave");
    }
}

#[test]
fn a_rank_that_leaves_in_the_middle_of_one_leaves_nobody_waiting() {
    for (case, rounds) in
        Case::all_between(4, 3 << 20).into_iter().flat_map(|it| [(it, 1), (it, 6)])
    {
        let mut ranks = ranks(&context("shm"), 4, IN_THREES);
        Case::Barrier.run(&mut ranks);
        case.start_on(&mut ranks);
        stir(&mut ranks, rounds);
        drop(ranks.remove(1));
        Case::Barrier.start_on(&mut ranks);
        for (mut ends, rank) in finish_many(&mut ranks, 2).into_iter().zip(&ranks) {
            assert!(
                ends.pop().unwrap().result.is_err() && rank.team.broken_by() == Some(1),
                "{case:?}"
            );
            ends.into_iter()
                .filter(|end| end.result.is_ok())
                .for_each(|end| case.check(&rank.team, end));
        }
    }
}

#[test]
fn floats_of_every_width_are_reduced_and_averaged_in_every_way() {
    type Encode = fn(f32) -> Vec<u8>;
    let types: [(_, Encode); 4] = [
        (Scalar::F16, |it| f16::from_f32(it).to_ne_bytes().into()),
        (Scalar::BF16, |it| bf16::from_f32(it).to_ne_bytes().into()),
        (Scalar::F32, |it| it.to_ne_bytes().into()),
        (Scalar::F64, |it| f64::from(it).to_ne_bytes().into()),
    ];
    type Model = fn([f32; 4]) -> f32;
    let models: [(_, Model); 5] = [
        (Reduction::Sum, |all| all.iter().sum()),
        (Reduction::Average, |all| all.iter().sum::<f32>() / 4.0),
        (Reduction::Product, |all| all.iter().product()),
        (Reduction::Min, |all| all.into_iter().fold(f32::MAX, f32::min)),
        (Reduction::Max, |all| all.into_iter().fold(f32::MIN, f32::max)),
    ];
    // These are exact in any order, in eight bits.
    let value = |rank: usize, at: usize| [1.0, -2.0, 0.5, 3.0, -1.0][(rank * at + at / 5) % 5];
    let ranks = &mut ranks(&context("shm"), 4, IN_THREES);
    for (scalar, encode) in types {
        for ((reduction, model), count) in models.into_iter().flat_map(|it| [(it, 132), (it, 4100)])
        {
            let row = |value: &dyn Fn(usize) -> f32| {
                (0..count).flat_map(|at| encode(value(at))).collect::<Vec<_>>()
            };
            let expected = row(&|at| model([0, 1, 2, 3].map(|rank| value(rank, at))));
            let (len, block) = (expected.len(), expected.len() / 4);
            for Rank { worker, team, .. } in ranks.iter_mut() {
                let input = || row(&|at| value(team.rank(), at));
                worker.all_reduce(team, reduction, scalar, input(), 0);
                worker.all_reduce_into(team, reduction, scalar, input(), vec![0; len], 0);
                worker.reduce(team, 2, reduction, scalar, input(), vec![0; len], 0);
                worker.reduce_scatter(team, reduction, scalar, input(), vec![0; block], 0);
            }
            for (rank, ends) in finish_many(ranks, 4).into_iter().enumerate() {
                let at_root = if rank == 2 { expected.clone() } else { vec![0; len] };
                let outputs =
                    [&expected[..], &expected, &at_root, &expected[rank * block..][..block]];
                for (end, output) in ends.into_iter().zip(outputs) {
                    end.result.unwrap();
                    let mut parts = end.buffer.into_parts().into_iter().map(Buffer::into_vec);
                    assert!(
                        parts.next_back().unwrap() == output,
                        "{reduction:?} of {count} {scalar:?}"
                    );
                    assert!(parts.all(|input| input == row(&|at| value(rank, at))));
                }
            }
        }
    }
}

#[test]
fn an_average_of_halves_neither_overflows_nor_flushes_to_zero() {
    let mut ranks = ranks(&context("shm"), 3, ONE_HOST);
    let values = [f16::MAX, f16::MIN_POSITIVE_SUBNORMAL, f16::MIN];
    std::thread::scope(|scope| {
        for Rank { worker, team, .. } in &mut ranks {
            scope.spawn(move || {
                let mut mean = [f16::ZERO; 3];
                worker
                    .all_reduce_into_blocking(team, Reduction::Average, &values, &mut mean)
                    .unwrap();
                assert_eq!(mean, values);
            });
        }
    });
}

#[test]
fn handles_make_teams_and_run_collectives_and_get_their_buffers_back_from_a_stopped_engine() {
    let engine =
        Engine::with_threads(&builder("shm").force("pin", "off").build().unwrap(), 3).unwrap();
    let handles = engine.handles().to_vec();
    let addresses: Vec<_> = handles.iter().map(|it| it.address().clone()).collect();
    let team = |(rank, it): (_, &Handle)| {
        it.team(&Job::new(rank, addresses.clone()).unwrap()).wait().unwrap()
    };
    let teams: Vec<_> = handles.iter().enumerate().map(team).collect();
    let run = |start: &dyn Fn(&Handle, &Team, u8) -> Operation| {
        let all = handles.iter().zip(&teams).zip(1..).map(|((it, team), own)| start(it, team, own));
        let ends = all.collect::<Vec<_>>().into_iter().map(Operation::wait);
        let output =
            |end: Completion| end.result.map(|_| end.buffer.into_parts().pop().unwrap().into_vec());
        ends.map(output).collect::<Result<Vec<_>, _>>().unwrap().concat()
    };
    let (sum, bytes) = (Reduction::Sum, Scalar::U8);
    assert_eq!(run(&|it, team, _| it.barrier(team)), []);
    assert_eq!(run(&|it, team, own| it.broadcast(team, 1, vec![own])), [2; 3]);
    assert_eq!(run(&|it, team, own| it.all_gather(team, vec![own; 3])), [1, 2, 3].repeat(3));
    assert_eq!(
        run(&|it, team, own| it.all_to_all(team, vec![own; 3], vec![0; 3])),
        [1, 2, 3].repeat(3)
    );
    assert_eq!(run(&|it, team, own| it.all_reduce(team, sum, bytes, vec![own; 9000])), [6; 27_000]);
    assert_eq!(run(&|it, team, own| it.gather(team, 0, vec![own], vec![0; 3]))[..4], [1, 2, 3, 0]);
    assert_eq!(run(&|it, team, own| it.scatter(team, 1, vec![own, 8, 9], vec![0])), [2, 8, 9]);
    assert_eq!(
        run(&|it, team, own| it.all_gather_into(team, vec![own], vec![0; 3])),
        [1, 2, 3].repeat(3)
    );
    assert_eq!(run(&|it, team, own| it.reduce(team, 2, sum, bytes, vec![own], vec![0])), [0, 0, 6]);
    assert_eq!(
        run(&|it, team, own| it.all_reduce_into(team, sum, bytes, vec![own], vec![0])),
        [6; 3]
    );
    assert_eq!(
        run(&|it, team, own| it.reduce_scatter(team, sum, bytes, vec![own, 1, 2], vec![0])),
        [6, 3, 6]
    );
    let uneven = run(&|it, team, own| {
        it.all_gather_uneven(team, vec![own; team.rank()], vec![0; 3], &[0, 1, 2])
    });
    assert_eq!(uneven, [2, 3, 3].repeat(3));
    let uneven = run(&|it, team, own| {
        it.all_to_all_uneven(
            team,
            vec![own; 3],
            &[0, 1, 2],
            vec![0; 3 * team.rank()],
            &[team.rank(); 3],
        )
    });
    assert_eq!(uneven, [1, 2, 3, 1, 1, 2, 2, 3, 3]);

    let pair = [0, 2]
        .map(|rank| (&handles[rank], handles[rank].subset(&teams[rank], &[2, 0]).wait().unwrap()));
    // A collective goes on though its future is dropped.
    drop(pair[0].0.barrier(&pair[0].1));
    pair[1].0.barrier(&pair[1].1).wait().result.unwrap();

    drop(engine);
    let refused = handles[0].gather(&teams[0], 0, vec![1], vec![0; 3]).wait();
    assert_eq!((refused.result.unwrap_err().kind(), refused.buffer.len()), (ErrorKind::Closed, 4));
}
