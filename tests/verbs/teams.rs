//! Collectives whose ranks are linked by verbs.

use half::f16;
use selvedge::{Reduction, Scalar, Transport};

use crate::fabric::devices_setting;
use crate::rig::adapters;
use crate::team_rig::{A_HOST_EACH, Case, Rank, builder, finish, ranks};

/// Ranks have 1, 2 and 3.
fn average_halves(ranks: &mut [Rank]) {
    let halves = |value: f32| f16::from_f32(value).to_ne_bytes().repeat(20_000);
    for Rank { worker, team, .. } in ranks.iter_mut() {
        let own = halves(team.rank() as f32 + 1.0);
        worker.all_reduce(team, Reduction::Average, Scalar::F16, own, 0);
    }
    for end in finish(ranks) {
        assert!(end.result.is_ok() && end.buffer.into_vec() == halves(2.0));
    }
}

/// Each collective, with no payload, with one that travels in the meeting, and one that is read.
fn run_each_collective() {
    const SIZE: usize = 3;
    let builder = builder("verbs").force("devices", devices_setting(0)).force("linger", "0");
    let context = builder.build().unwrap();
    let mut ranks = ranks(&context, SIZE, A_HOST_EACH);
    for len in [0, 100, 900_000] {
        Case::all(SIZE, len).into_iter().for_each(|case| case.run(&mut ranks));
    }
    for len in [100, 120_000] {
        Case::all_between(SIZE, len).into_iter().for_each(|case| case.run(&mut ranks));
    }
    average_halves(&mut ranks);
    let first = &mut ranks[0];
    let second = first.job.peer(&mut first.worker, 1).unwrap();
    assert_eq!(first.worker.path(second).unwrap().transport, Transport::Verbs);
    assert!(first.worker.counters(second).unwrap().received_directly > 0);
}

#[test]
fn every_collective_agrees_with_the_model() {
    let Some(_fabric) = adapters() else { return };
    run_each_collective();
}
