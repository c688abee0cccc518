//! A job on two hosts, played by network namespaces with a wire between them.

use crate::script::{TWO_HOSTS, run};

fn has_two_ranks_on_each(programs: &[&str], script: &str) {
    let Some(ran) = run(programs, &format!("{TWO_HOSTS}{script}")) else { return };
    ran.passes(4).says("heard from", 8).says("by shm", 4);
    ran.says("from rank 0 by shm", 2).says("from rank 2 by shm", 2);
}

#[test]
fn mpiexec_starts_a_job_across_hosts() {
    let script = r#"
        printf '#!/bin/sh\nshift 2; exec $THERE sh -c "$*"\n' > ssh; chmod +x ssh
        mpiexec.mpich -launcher ssh -launcher-exec ./ssh -localhost 192.0.2.1 \
            -hosts 192.0.2.1:2,192.0.2.2:2 -n 4 $RUN"#;
    has_two_ranks_on_each(&["mpiexec.mpich"], script);
}

#[test]
fn ranks_on_two_hosts_meet_at_the_master() {
    let script = "
        export MASTER_ADDR=192.0.2.1 MASTER_PORT=29500 WORLD_SIZE=4 SELVEDGE_KEY=k
        RANK=3 $THERE $RUN & RANK=2 $THERE $RUN & RANK=1 $RUN & RANK=0 $RUN & wait";
    has_two_ranks_on_each(&[], script);
}
