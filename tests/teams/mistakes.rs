//! Bad arguments and ranks that disagree fail one collective on every rank, if it has no root.

use selvedge::ErrorKind::InvalidInput;
use selvedge::*;

use crate::rig::*;

#[test]
fn ranks_that_disagree_all_fail_and_can_go_on() {
    let mut cases =
        [&Case::all(6, 12)[..], &Case::all(6, 24)[1..], &Case::all(6, 600_001)[1..]].concat();
    cases.retain(|case| !case.has_root());
    for hosts in SPREADS {
        let mut ranks = ranks(&context("shm"), 6, hosts);
        for (at, usual) in cases.iter().enumerate() {
            for (_, odd) in cases.iter().enumerate().filter(|&(other, _)| other != at) {
                ranks.rotate_left(1);
                odd.start_on(&mut ranks[..1]);
                usual.start_on(&mut ranks[1..]);
                finish(&mut ranks)
                    .iter()
                    .for_each(|end| assert_fails(end, InvalidInput, "disagree"));
            }
            usual.run(&mut ranks);
        }
    }
}

#[test]
fn another_reduction_or_type_is_a_disagreement() {
    let mut ranks = ranks(&context("shm"), 2, ONE_HOST);
    let starts: [fn(&mut Worker, &Team, usize) -> Request; 2] = [
        |worker, team, me| {
            worker.all_reduce(team, [Reduction::Min, Reduction::Max][me], Scalar::U8, vec![0], 0)
        },
        |worker, team, me| {
            worker.all_reduce(team, Reduction::Min, [Scalar::I8, Scalar::U8][me], vec![0], 0)
        },
    ];
    for start in starts {
        ranks.iter_mut().for_each(|rank| _ = start(&mut rank.worker, &rank.team, rank.team.rank()));
        for end in finish(&mut ranks) {
            assert_fails(&end, InvalidInput, "rank 0 and rank 1 disagree");
        }
    }
}

#[test]
fn one_ranks_bad_argument_is_explained_there_and_named_elsewhere() {
    fn fixed() -> Buffer {
        Buffer::from(vec![0; 3]).into_bytes().into()
    }
    type Start = fn(&mut Worker, &Team) -> Request;
    let mistakes: [(Start, usize, &str); 8] = [
        (|it, team| it.broadcast(team, 3, vec![0; 3], 0), 3, "no rank 3"),
        (|it, team| it.broadcast(team, 0, fixed(), 0), 3, "read-only"),
        (|it, team| it.all_gather(team, vec![0; 4], 0), 4, "equal blocks"),
        (|it, team| it.all_gather(team, Buffer::from_iter([vec![0], vec![0; 2]]), 0), 3, "list"),
        (|it, team| it.all_to_all(team, vec![0; 6], vec![0; 3], 0), 9, "same length"),
        (|it, team| it.all_to_all(team, vec![0; 3], fixed(), 0), 6, "read-only"),
        (|it, team| it.all_reduce(team, Reduction::Sum, Scalar::U16, vec![0; 3], 0), 3, "multiple"),
        (|it, team| it.all_reduce(team, Reduction::Or, Scalar::F32, vec![0; 4], 0), 4, "integer"),
    ];
    let mut ranks = ranks(&context("shm"), 3, ONE_HOST);
    for (start, len, saying) in mistakes {
        Case::AllGather { block: 1 }.start_on(&mut ranks[..2]);
        let Rank { worker, team, .. } = &mut ranks[2];
        start(worker, team);
        let ends = finish(&mut ranks);
        assert_fails(&ends[2], InvalidInput, saying);
        assert_eq!(ends[2].buffer.len(), len);
        ends[..2].iter().for_each(|end| assert_fails(end, InvalidInput, "rank 2 gave"));
    }
    Case::AllGather { block: 1 }.run(&mut ranks);
}

#[test]
fn a_refusal_fails_the_other_ranks_and_has_no_completion() {
    for hosts in SPREADS {
        let mut ranks = ranks(&context("shm"), 6, hosts);
        for case in [Case::AllGather { block: 1 }, Case::AllGather { block: 100_000 }] {
            ranks.rotate_left(1);
            let (refuser, others) = ranks.split_first_mut().unwrap();
            let saying = format!("rank {} gave", refuser.team.rank());
            refuser.worker.refuse_collective(&refuser.team).unwrap();
            case.start_on(others);
            let mut failed = 0;
            while failed < others.len() {
                refuser.worker.progress();
                for Rank { worker, .. } in others.iter_mut() {
                    worker.progress();
                    if let Some(end) = worker.next_completion() {
                        assert_fails(&end, InvalidInput, &saying);
                        failed += 1;
                    }
                }
            }
            case.run(&mut ranks);
        }
        let [one, other, ..] = &mut ranks[..] else { unreachable!() };
        assert_eq!(one.worker.refuse_collective(&other.team).unwrap_err().kind(), InvalidInput);
        one.worker.refuse_collective(&one.team).unwrap();
    }
}

#[test]
fn a_subset_must_be_of_distinct_ranks_and_include_its_maker() {
    let Rank { worker, team, .. } = &mut ranks(&context("shm"), 3, ONE_HOST)[0];
    for (ranks, saying) in
        [(&[0, 3][..], "no rank 3"), (&[0, 1, 1], "twice"), (&[1], "not in"), (&[], "not in")]
    {
        let error = team.subset(worker, ranks).unwrap_err();
        assert!(error.kind() == InvalidInput && error.to_string().contains(saying), "{error}");
    }
}

#[test]
fn a_team_works_only_with_its_own_worker() {
    let [one, other] = &mut ranks(&context("shm"), 2, ONE_HOST)[..] else { unreachable!() };
    assert_eq!(Team::new(&mut one.worker, &other.job).unwrap_err().kind(), InvalidInput);
    let request = one.worker.all_gather(&other.team, vec![1, 2], 0);
    let end = one.worker.wait_for(request);
    assert_fails(&end, InvalidInput, "another worker's");
    assert_eq!(end.buffer.into_vec(), [1, 2]);
}
