//! Fills in the model from sysfs, when hwloc is not built in or fails.
//!
//! Any file may be missing. With none at all, each allowed CPU counts as a core of its own.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use super::machine::{Cpu, Machine};
use super::{Caches, cpu_list};

/// `sys` is where sysfs is mounted. Without an `affinity`, every online CPU is allowed.
pub(super) fn describe(sys: &Path, affinity: Option<&[usize]>) -> Machine {
    let online = read_list(&sys.join("devices/system/cpu/online"));
    let source = if online.is_some() { "sysfs" } else { "sched_getaffinity" };
    let allowed = affinity.or(online.as_deref()).unwrap_or(&[0]).to_vec();
    let indexes: BTreeSet<usize> = online.iter().flatten().chain(&allowed).copied().collect();

    let nodes = read_list(&sys.join("devices/system/node/online")).unwrap_or_default();
    let mut node_of_cpu = BTreeMap::new();
    let mut numa_distances = BTreeMap::new();
    for &node in &nodes {
        let folder = sys.join(format!("devices/system/node/node{node}"));
        for cpu in read_list(&folder.join("cpulist")).unwrap_or_default() {
            node_of_cpu.insert(cpu, node);
        }
        let row = read(&folder.join("distance")).unwrap_or_default();
        let row = row.split_whitespace().map_while(|distance| distance.parse::<u64>().ok());
        numa_distances.extend(nodes.iter().map(|&other| (node, other)).zip(row));
    }

    let describe_cpu = |&index: &usize| {
        let topology = cpu_folder(sys, index).join("topology");
        let l3 = data_caches(sys, index).find(|&(level, _)| level == 3);
        Cpu {
            index,
            core: lowest(&topology.join("thread_siblings_list")).unwrap_or(index),
            l3: l3.and_then(|(_, folder)| lowest(&folder.join("shared_cpu_list"))),
            package: lowest(&topology.join("core_siblings_list")).unwrap_or(0),
            numa_node: node_of_cpu.get(&index).copied(),
        }
    };
    Machine {
        source: source.to_owned(),
        is_real: true,
        cpus: indexes.iter().map(describe_cpu).collect(),
        allowed,
        caches: indexes.first().map(|&cpu| caches(sys, cpu)).unwrap_or_default(),
        adapters: adapters(sys),
        numa_distances,
    }
}

pub(super) fn caches(sys: &Path, cpu: usize) -> Caches {
    let mut caches = Caches::default();
    for (level, folder) in data_caches(sys, cpu) {
        let kibibytes = read(&folder.join("size"))
            .and_then(|size| size.strip_suffix('K')?.parse::<usize>().ok());
        let bytes = kibibytes.unwrap_or(0).saturating_mul(1024);
        match level {
            1 => caches.l1d = bytes,
            2 => caches.l2 = bytes,
            3 => caches.l3 = bytes,
            _ => {}
        }
    }
    caches
}

/// The level and folder of each cache of `cpu` that holds data.
fn data_caches(sys: &Path, cpu: usize) -> impl Iterator<Item = (u8, PathBuf)> {
    (0..)
        .map(move |number| cpu_folder(sys, cpu).join(format!("cache/index{number}")))
        .map_while(|folder| Some((read(&folder.join("level"))?.parse().ok()?, folder)))
        .filter(|(_, folder)| read(&folder.join("type")).is_some_and(|kind| kind != "Instruction"))
}

fn adapters(sys: &Path) -> BTreeMap<String, Vec<usize>> {
    let locate = |entry: fs::DirEntry| {
        // The PCI device that knows its CPUs can be further up, as it is with virtio.
        let device = entry.path().join("device").canonicalize().ok()?;
        let cpus = device.ancestors().find_map(|bus| read_list(&bus.join("local_cpulist")))?;
        Some((entry.file_name().into_string().ok()?, cpus))
    };
    let classes = ["class/net", "class/infiniband"].map(|class| fs::read_dir(sys.join(class)));
    let entries = classes.into_iter().filter_map(Result::ok).flatten().filter_map(Result::ok);
    entries.filter_map(locate).collect()
}

fn cpu_folder(sys: &Path, cpu: usize) -> PathBuf {
    sys.join(format!("devices/system/cpu/cpu{cpu}"))
}

/// The kernel writes lists in ascending order.
fn lowest(list: &Path) -> Option<usize> {
    read(list)?.split([',', '-']).next()?.parse().ok()
}

fn read_list(path: &Path) -> Option<Vec<usize>> {
    cpu_list::parse(&read(path)?)
}

fn read(path: &Path) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().to_owned())
}
