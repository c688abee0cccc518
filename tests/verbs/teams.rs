//! Collectives whose ranks are linked by verbs.

use selvedge::Transport;

use crate::fabric::devices_setting;
use crate::rig::adapters;
use crate::team_rig::{A_HOST_EACH, Case, builder, ranks};

/// Each collective, with no payload, with one that travels in the meeting, and one that is read.
fn run_each_collective() {
    const SIZE: usize = 3;
    let builder = builder("verbs").force("devices", devices_setting(0)).force("linger", "0");
    let context = builder.build().unwrap();
    let mut ranks = ranks(&context, SIZE, A_HOST_EACH);
    for len in [0, 100, 900_000] {
        Case::all(SIZE, len).into_iter().for_each(|case| case.run(&mut ranks));
    }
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
