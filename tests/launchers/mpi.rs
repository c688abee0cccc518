//! MPICH's `mpiexec`, and Open MPI's `mpirun`.

use crate::PMIX_MOCK;
use crate::script::{Ran, run};

const MPICH: &str = "mpiexec.mpich";
const OPEN_MPI: &str = "mpirun.openmpi --oversubscribe";

fn under(launcher: &str, variables: &str, arguments: &str) -> Option<Ran> {
    let program = launcher.split(' ').next().unwrap();
    run(&[program], &format!("{variables} {launcher} {arguments}"))
}

#[test]
fn ranks_join_again_and_again_and_the_launcher_sees_a_clean_exit() {
    for launcher in [MPICH, "mpiexec.mpich -pmi-port", OPEN_MPI] {
        let Some(ran) = under(launcher, "SIZE=3 JOINS=10", "-n 3 $RUN") else { continue };
        ran.passes(3).says("rank 0 of 3 heard from rank 2 by shm", 10);
    }
}

#[test]
fn a_table_that_is_longer_than_one_value_arrives_whole() {
    let Some(ran) = under(MPICH, "SIZE=24 JOINS=1", "-n 24 $RUN") else { return };
    ran.passes(24);
}

#[test]
fn a_rank_that_fails_has_the_launcher_end_the_others() {
    for launcher in [MPICH, OPEN_MPI] {
        let Some(ran) = under(launcher, "SIZE=2 FAILING=1", "-n 2 $RUN; echo ended $?") else {
            continue;
        };
        ran.says("ended ", 1).says("ended 0", 0).says("panicked", 0);
    }
}

#[test]
fn a_rank_that_never_joins_is_given_up() {
    for launcher in [MPICH, OPEN_MPI] {
        let variables = "SELVEDGE_JOIN_TIMEOUT=300ms";
        let Some(ran) = under(launcher, variables, "-n 1 $RUN : -n 1 sleep 100") else { continue };
        ran.says("TimedOut: gave up joining the job after 300ms", 1);
    }
}

#[test]
fn the_inner_of_two_launchers_is_joined() {
    let stale = "RANK=7 WORLD_SIZE=9 MASTER_ADDR=localhost MASTER_PORT=29500";
    let nested = format!("SIZE=2 NESTED=1 {stale} {MPICH} -n 1 {OPEN_MPI} -n 2 $RUN");
    let Some(ran) = run(&[MPICH, "mpirun.openmpi"], &nested) else { return };
    ran.passes(2);
}

/// Open MPI 4 has no libpmix.so then. A shell that has loaded the component stands for `mpirun`.
#[test]
fn the_pmix_that_is_bundled_in_open_mpi_4_is_loaded_for_its_plugins_too() {
    let script = format!(
        r#"echo 'int PMIx_Commit(void); int use(void) {{ return PMIx_Commit(); }}' > plugin.c
        cc -shared -fPIC plugin.c -o plugin.so
        cc -shared -fPIC -DPLUGIN='"./plugin.so"' {PMIX_MOCK} -o mca_pmix_pmix3x.so
        LD_PRELOAD=$PWD/mca_pmix_pmix3x.so PMIX_NAMESPACE=bundled JOINS=1 \
            sh -c 'env -u LD_PRELOAD $RUN; exit'"#
    );
    let Some(ran) = run(&["cc"], &script) else { return };
    ran.passes(1).says("PMIx_Finalize", 1);
}

#[test]
fn variables_left_from_a_launcher_that_is_gone_are_named() {
    let script = "
        PMI_FD=3 PMI_RANK=0 PMI_SIZE=2 NESTED=1 $RUN
        PMI_PORT=localhost:29500 PMI_ID=0 $RUN
        PMIX_NAMESPACE=gone PMIX_RANK=0 $RUN";
    let Some(ran) = run(&["mpirun.openmpi"], script) else { return };
    ran.says("no such socket was inherited", 1).says("cannot reach the launcher at PMI_PORT", 1);
    ran.says("unset PMIX_NAMESPACE", 1);
}

#[test]
fn a_launcher_whose_host_drops_packets_is_given_up_on_in_time() {
    // No interface has that hardware address, so the connect is neither answered nor refused.
    let script = "
        ip neighbour add 192.0.2.9 lladdr 02:00:00:00:00:09 dev wire
        SELVEDGE_JOIN_TIMEOUT=200ms PMI_PORT=192.0.2.9:29500 PMI_ID=0 $RUN";
    let Some(ran) = run(&[], &format!("{}{script}", crate::script::TWO_HOSTS)) else { return };
    ran.says("after 200ms of waiting for the launcher at PMI_PORT", 1);
}
