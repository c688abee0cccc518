//! Tests of the whole module, and the machines that they share.

mod claims;
mod placement;
mod policy;
mod quota;
mod real_machine;
mod shares;
#[cfg(feature = "hwloc")]
mod synthetic;
mod sysfs;

use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::path::Path;

use super::claim::Namespace;
use super::machine::{Cpu, Machine};
use super::{Host, Policy, Seat};

/// A machine with a NUMA node for each package. SMT siblings are numbered as on Intel servers:
/// first one CPU of every core, then the next.
fn machine(packages: usize, l3s_per_package: usize, cores_per_l3: usize, smt: usize) -> Machine {
    let cores_per_package = l3s_per_package * cores_per_l3;
    let cores = packages * cores_per_package;
    let cpu = |index| {
        let core = index % cores;
        Cpu {
            index,
            core,
            l3: Some(core - core % cores_per_l3),
            package: core - core % cores_per_package,
            numa_node: Some(core / cores_per_package),
        }
    };
    let allowed: Vec<usize> = (0..cores * smt).collect();
    Machine { cpus: allowed.iter().copied().map(cpu).collect(), allowed, ..Machine::default() }
}

/// A prefix for claims that no other test or program uses.
fn private_prefix() -> String {
    format!("selvedge-test/{:x}", RandomState::new().hash_one(std::process::id()))
}

fn host_in(prefix: &str, machine: Machine) -> Host {
    let claims = Namespace::new(prefix);
    Host { machine, cpu_quota: None, launcher_set_memory_policy: false, claims }
}

fn host(machine: Machine) -> Host {
    host_in(&private_prefix(), machine)
}

fn seats(host: &Host, policy: &Policy, adapter: Option<&str>, count: usize) -> Vec<Seat> {
    (0..count).map(|_| host.place(policy, adapter).unwrap()).collect()
}

fn cpus(seats: &[Seat]) -> Vec<usize> {
    seats.iter().map(|seat| seat.cpu().unwrap_or_else(|| panic!("{}", seat.reason()))).collect()
}

fn write(root: &Path, path: &str, line: &str) {
    let path = root.join(path);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, format!("{line}\n")).unwrap();
}
