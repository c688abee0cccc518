//! The CPUs that each process of a job gets.

use super::{Host, host, machine};

/// Two packages of two cores, whose second threads are CPUs 4 to 7.
fn small() -> Host {
    host(machine(2, 1, 2, 2))
}

#[test]
fn processes_get_whole_cores_while_there_are_enough() {
    assert_eq!(small().share_cpus(1), [[0, 1, 2, 3, 4, 5, 6, 7]]);
    assert_eq!(small().share_cpus(2), [[0, 1, 4, 5], [2, 3, 6, 7]]);
    assert_eq!(small().share_cpus(3), [&[0, 4][..], &[1, 5], &[2, 3, 6, 7]]);
    assert_eq!(small().share_cpus(8).concat(), [0, 4, 1, 5, 2, 6, 3, 7]);
}

#[test]
fn more_processes_than_cpus_share_their_numa_nodes_evenly() {
    assert_eq!(small().share_cpus(10), [[[0, 1, 4, 5]; 5], [[2, 3, 6, 7]; 5]].concat());
}

#[test]
fn only_allowed_cpus_are_given_out_and_none_is_exclusive_under_a_quota() {
    let mut host = small();
    host.machine.allowed = vec![1, 2, 6];
    assert_eq!(host.share_cpus(2), [&[1][..], &[2, 6]]);
    host.cpu_quota = Some(2.0);
    assert_eq!(host.share_cpus(2), [[1, 2, 6]; 2]);
}
