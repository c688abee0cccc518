//! `RANK`, `WORLD_SIZE`, `MASTER_ADDR` and `MASTER_PORT`.

use crate::script::{Ran, run};

const SHARED: &str = "export MASTER_ADDR=localhost MASTER_PORT=29500 SELVEDGE_KEY=k WORLD_SIZE=3";

fn ranks(script: &str) -> Option<Ran> {
    run(&[], &format!("{SHARED} SIZE=3\n{script}\nwait"))
}

#[test]
fn ranks_meet_again_and_again_whichever_starts_first() {
    for order in ["0 1 2", "2 1 0"] {
        let script = format!("for r in {order}; do RANK=$r JOINS=10 $RUN & sleep 0.05; done");
        let Some(ran) = ranks(&script) else { return };
        ran.passes(3).says("rank 0 of 3 heard from rank 2 by shm", 10);
    }
}

#[test]
fn no_address_crosses_the_network_in_the_clear() {
    let script = format!(
        "{SHARED} WORLD_SIZE=2 SIZE=2 JOINS=0
        for r in 0 1; do RANK=$r strace -f -s 4096 -e trace=%network -o $r $RUN & done
        wait; cat 0 1"
    );
    let Some(ran) = run(&["strace"], &script) else { return };
    assert!(ran.output.contains("htons(29500)"));
    ran.passes(2).says("selvedge:", 0);
}

#[test]
fn ranks_that_contradict_each_other_are_both_told() {
    for (second, saying) in [
        ("RANK=1 WORLD_SIZE=2 $RUN", "WORLD_SIZE is 3 at rank 0 and 2 at rank 1"),
        ("RANK=1 $RUN & RANK=1 $RUN", "two processes have RANK 1"),
    ] {
        let Some(ran) = ranks(&format!("RANK=0 $RUN & {second}")) else { return };
        ran.says(saying, 1 + second.matches("$RUN").count());
    }
}

#[test]
fn a_missing_or_wrong_key_is_named() {
    let script = "
        RANK=1 SELVEDGE_KEY= MASTER_ADDR=192.0.2.1 $RUN
        RANK=0 $RUN & RANK=1 SELVEDGE_KEY=other $RUN; kill $!";
    let Some(ran) = ranks(script) else { return };
    ran.says("need a key", 1).says("cannot join rank 0", 1);
    assert!(ran.output.contains("keys differ"), "{}", ran.output);
}

#[test]
fn a_rank_that_leaves_while_it_waits_fails_the_meeting_at_once() {
    // It may run out of time before it has arrived, so it tries until rank 0 has ended.
    let script = "RANK=0 $RUN &
        while kill -0 $!; do RANK=1 SELVEDGE_JOIN_TIMEOUT=200ms $RUN; done";
    let Some(ran) = ranks(script) else { return };
    assert!(ran.output.contains("PeerFailed: rank 1 left before the job"), "{}", ran.output);
}

#[test]
fn those_that_never_come_are_named_when_time_is_up() {
    let script = "export SELVEDGE_JOIN_TIMEOUT=100ms; RANK=0 $RUN; RANK=1 $RUN";
    let Some(ran) = ranks(script) else { return };
    ran.says("waiting for rank 1 and 1 more", 1).says("waiting for rank 0 at localhost:29500", 1);
}
