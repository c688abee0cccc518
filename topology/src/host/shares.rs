//! Divides the allowed CPUs among the processes of a job.

use super::machine::{Cpu, Machine};

/// Each process's CPUs, ascending. Neighbours in the list are neighbours in the machine.
pub(super) fn divide(machine: &Machine, processes: usize) -> Vec<Vec<usize>> {
    let mut cpus: Vec<&Cpu> = machine.allowed.iter().filter_map(|&cpu| machine.cpu(cpu)).collect();
    cpus.sort_by_key(|cpu| (cpu.package, cpu.numa_node, cpu.l3, cpu.core, cpu.index));
    let cores: Vec<&[&Cpu]> = cpus.chunk_by(|a, b| a.core == b.core).collect();
    let share = |process: usize| {
        let part = |len: usize| process * len / processes..(process + 1) * len / processes;
        let own = if processes <= cores.len() {
            cores[part(cores.len())].concat()
        } else if processes <= cpus.len() {
            cpus[part(cpus.len())].to_vec()
        } else {
            // They have to take turns, and the kernel knows best whose CPU is idle.
            let node = cpus.get(part(cpus.len()).start).map(|cpu| cpu.numa_node);
            cpus.iter().copied().filter(|cpu| Some(cpu.numa_node) == node).collect()
        };
        let mut own: Vec<usize> = own.iter().map(|cpu| cpu.index).collect();
        own.sort_unstable();
        own
    };
    (0..processes).map(share).collect()
}
