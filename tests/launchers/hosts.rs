//! A job on two hosts, played by network namespaces with a wire between them.

use crate::script::run;

/// The script's own host is 192.0.2.1, and `$THERE` runs a command on 192.0.2.2.
const TWO_HOSTS: &str = r#"
    touch other; unshare --net=other true
    export THERE="nsenter --net=$PWD/other" SELVEDGE_DEVICES=wire SIZE=4
    ip link add wire type veth peer name wire netns "$PWD/other"
    ip address add 192.0.2.1/24 dev wire; ip link set wire up
    $THERE sh -c 'ip address add 192.0.2.2/24 dev wire; ip link set wire up; ip link set lo up'
    for on in "" "$THERE"; do until $on ip link show wire | grep -q "state UP"; do :; done; done
"#;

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
