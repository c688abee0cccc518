//! The plain model of a machine that placement works on.

use std::collections::BTreeMap;

use super::Caches;

/// One hardware thread.
///
/// A core, L3 or package is named by its lowest CPU, allowed or not. Processes then agree on the
/// names whatever their CPU sets are, and whether they read hwloc or sysfs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Cpu {
    /// The OS index.
    pub index: usize,
    pub core: usize,
    pub l3: Option<usize>,
    pub package: usize,
    /// The OS index of the closest NUMA node.
    pub numa_node: Option<usize>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Machine {
    pub source: String,
    /// False for a synthetic or XML topology, whose CPUs cannot be bound to.
    pub is_real: bool,
    /// Every online CPU, by ascending index.
    pub cpus: Vec<Cpu>,
    /// The indexes in `cpus` that this process may use, ascending.
    pub allowed: Vec<usize>,
    pub caches: Caches,
    /// The CPUs local to each adapter, by OS device name.
    pub adapters: BTreeMap<String, Vec<usize>>,
    /// Relative latency from one NUMA node to another. Empty if unknown.
    pub numa_distances: BTreeMap<(usize, usize), u64>,
}

impl Machine {
    pub fn cpu(&self, index: usize) -> Option<&Cpu> {
        let position = self.cpus.binary_search_by_key(&index, |cpu| cpu.index).ok()?;
        Some(&self.cpus[position])
    }
}
