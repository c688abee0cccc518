//! What users are told about the machine.

use std::collections::BTreeSet;

use super::machine::{Cpu, Machine};

/// The machine that this process runs on.
///
/// Counts cover the whole machine, including the CPUs that this process may not use.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Topology {
    /// Where the description came from, such as `hwloc` or `sysfs`. For people, not for parsing.
    pub source: String,
    /// The number of processor packages (sockets).
    pub packages: usize,
    /// The number of NUMA nodes that are closest to some CPU; memory-only nodes do not count.
    pub numa_nodes: usize,
    /// The number of separate L3 caches, or zero if none is known.
    pub l3_caches: usize,
    /// The number of physical cores.
    pub cores: usize,
    /// The number of online hardware threads.
    pub cpus: usize,
    /// The OS indexes of the CPUs that this process inherited, in ascending order.
    pub allowed_cpus: Vec<usize>,
    /// The size of the first CPU's L1 data cache, or zero if unknown.
    pub l1d_bytes: usize,
    /// The size of the first CPU's L2 cache, or zero if unknown.
    pub l2_bytes: usize,
    /// The size of the first CPU's L3 cache, or zero if unknown.
    pub l3_bytes: usize,
    /// The tightest cgroup limit on CPU time, in CPUs: `docker run --cpus 1.5` gives 1.5.
    pub cpu_quota: Option<f64>,
}

impl Topology {
    pub(super) fn new(machine: &Machine, cpu_quota: Option<f64>) -> Topology {
        let distinct = |part: fn(&Cpu) -> Option<usize>| {
            machine.cpus.iter().filter_map(part).collect::<BTreeSet<_>>().len()
        };
        Topology {
            source: machine.source.clone(),
            packages: distinct(|cpu| Some(cpu.package)),
            // A kernel built without NUMA reports no node.
            numa_nodes: distinct(|cpu| cpu.numa_node).max(1),
            l3_caches: distinct(|cpu| cpu.l3),
            cores: distinct(|cpu| Some(cpu.core)),
            cpus: machine.cpus.len(),
            allowed_cpus: machine.allowed.clone(),
            l1d_bytes: machine.caches.l1d,
            l2_bytes: machine.caches.l2,
            l3_bytes: machine.caches.l3,
            cpu_quota,
        }
    }
}
