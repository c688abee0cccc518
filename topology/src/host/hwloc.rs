//! Fills in the model from hwloc.

use std::collections::BTreeMap;
use std::error::Error;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use hwlocality::Topology;
use hwlocality::object::TopologyObject;
use hwlocality::object::attributes::ObjectAttributes;
use hwlocality::object::distance::DistancesKind;
use hwlocality::object::types::ObjectType;
use hwlocality::topology::builder::{BuildFlags, TopologyBuilder, TypeFilter};

use super::Caches;
use super::machine::{Cpu, Machine};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Components that a guest in someone else's process should not run. `x86` moves the calling
/// thread to every CPU, even outside its affinity; the others start GPU drivers or open displays.
const INTRUSIVE_COMPONENTS: [&str; 7] =
    ["x86", "cuda", "gl", "levelzero", "nvml", "opencl", "rsmi"];

/// How many threads are inside hwloc, and above that the id of their process.
static VISITORS: AtomicU64 = AtomicU64::new(0);

/// hwloc has a process-wide lock, which a child finds held if another thread had it at the fork.
/// Making the fork wait instead could deadlock, as hwloc unloads its plugins.
struct Visit;

impl Visit {
    fn begin() -> Result<Visit> {
        let process = u64::from(std::process::id());
        let join = |visitors: u64| {
            let count = visitors & u64::from(u32::MAX);
            (count == 0 || visitors >> 32 == process).then_some(process << 32 | (count + 1))
        };
        match VISITORS.fetch_update(SeqCst, SeqCst, join) {
            Ok(_) => Ok(Visit),
            Err(_) => Err("another thread was using it when this process was forked".into()),
        }
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        VISITORS.fetch_sub(1, SeqCst);
    }
}

/// Reads this machine, or the one in `HWLOC_SYNTHETIC` or `HWLOC_XMLFILE`.
pub(super) fn detect(affinity: Option<&[usize]>) -> Result<Machine> {
    let _visit = Visit::begin()?;
    let mut builder = Topology::builder();
    for name in INTRUSIVE_COMPONENTS {
        // Naming a component that is not installed fails and consumes the builder, so try a spare.
        if Topology::builder().without_component(name).is_ok() {
            builder = builder.without_component(name)?;
        }
    }
    describe(builder, affinity)
}

pub(super) fn describe(builder: TopologyBuilder, affinity: Option<&[usize]>) -> Result<Machine> {
    // Forbidden CPUs are kept so that processes in different cgroups give a core the same name.
    let topology = builder
        .with_flags(BuildFlags::INCLUDE_DISALLOWED)?
        .with_io_type_filter(TypeFilter::KeepImportant)?
        .build()?;
    let is_real = topology.is_this_system();

    let units = || topology.objects_with_type(ObjectType::PU);
    let mut cpus: Vec<Cpu> = units().filter_map(describe_cpu).collect();
    cpus.sort_by_key(|cpu| cpu.index);

    // hwloc knows the cgroup's cpuset, but not what taskset or a launcher chose.
    let affinity = affinity.filter(|_| is_real);
    let cpuset = topology.allowed_cpuset();
    let allowed: Vec<usize> = (cpus.iter().map(|cpu| cpu.index))
        .filter(|&cpu| cpuset.is_set(cpu) && affinity.is_none_or(|mask| mask.contains(&cpu)))
        .collect();
    if allowed.is_empty() {
        return Err("it lists none of the CPUs that this process may use".into());
    }

    Ok(Machine {
        source: if is_real { "hwloc" } else { "hwloc (synthetic or XML topology)" }.to_owned(),
        is_real,
        cpus,
        allowed,
        caches: units().next().map(caches_of).unwrap_or_default(),
        adapters: topology.objects_with_type(ObjectType::OSDevice).filter_map(locate).collect(),
        numa_distances: numa_distances(&topology)?,
    })
}

fn describe_cpu(unit: &TopologyObject) -> Option<Cpu> {
    let index = unit.os_index()?;
    let lowest_in = |kind| Some(unit.first_ancestor_with_type(kind)?.cpuset()?.first_set()?.into());
    let mut memory = unit.ancestors().flat_map(TopologyObject::memory_children);
    Some(Cpu {
        index,
        core: lowest_in(ObjectType::Core).unwrap_or(index),
        l3: lowest_in(ObjectType::L3Cache),
        package: lowest_in(ObjectType::Package).unwrap_or(0),
        numa_node: memory.next().and_then(TopologyObject::os_index),
    })
}

fn caches_of(unit: &TopologyObject) -> Caches {
    let size = |kind| match unit.first_ancestor_with_type(kind)?.attributes()? {
        ObjectAttributes::Cache(cache) => usize::try_from(cache.size()?.get()).ok(),
        _ => None,
    };
    Caches {
        l1d: size(ObjectType::L1Cache).unwrap_or(0),
        l2: size(ObjectType::L2Cache).unwrap_or(0),
        l3: size(ObjectType::L3Cache).unwrap_or(0),
    }
}

fn locate(device: &TopologyObject) -> Option<(String, Vec<usize>)> {
    let local = device.first_non_io_ancestor()?.cpuset()?;
    Some((device.name()?.to_str().ok()?.to_owned(), local.iter_set().map(usize::from).collect()))
}

fn numa_distances(topology: &Topology) -> Result<BTreeMap<(usize, usize), u64>> {
    let matrices = topology.distances_with_type(None, ObjectType::NUMANode)?;
    let latency =
        matrices.iter().find(|matrix| matrix.kind().contains(DistancesKind::MEANS_LATENCY));
    let entries = latency.into_iter().flat_map(|matrix| matrix.object_distances());
    Ok(entries
        .filter_map(|((from, to), distance)| Some(((from?.os_index()?, to?.os_index()?), distance)))
        .collect())
}
