//! Which CPU the next thread should have. Pure: no system calls and no state.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::machine::{Cpu, Machine};

/// The number of progress threads on each CPU, by OS index. Idle CPUs may be left out.
pub(super) type Load = BTreeMap<usize, usize>;

pub(super) struct Request<'a> {
    /// The user's CPUs in order of preference, or `None` for any allowed one.
    pub listed: Option<&'a [usize]>,
    pub adapter: Option<&'a str>,
    pub may_share_cpu: bool,
}

pub(super) struct Choice<'a> {
    pub cpu: Cpu,
    pub rank: Rank,
    pub adapter: Option<&'a str>,
}

/// The lowest rank wins, so the order of the fields is the order of the rules.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    pub threads_on_cpu: usize,
    pub threads_on_core: usize,
    /// `None` for every CPU when the adapter's location is unknown.
    pub adapter_distance: Option<Distance>,
    position_in_list: Option<usize>,
    /// Progress threads talk through shared memory, which is fastest within one L3.
    threads_on_l3: Reverse<usize>,
    threads_on_package: Reverse<usize>,
    /// Leaves room for the threads that follow.
    room_on_l3: Reverse<usize>,
    /// The kernel tends to leave interrupts and housekeeping there.
    on_core_zero: bool,
    index: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Distance {
    Local,
    SamePackage { latency: u64 },
    OtherPackage { latency: u64 },
}

/// `None` if no CPU is both eligible and free enough.
pub(super) fn choose<'a>(
    machine: &Machine,
    load: &Load,
    request: &Request<'a>,
) -> Option<Choice<'a>> {
    let eligible = request.listed.unwrap_or(&machine.allowed);
    let eligible = eligible.iter().filter_map(|&index| machine.cpu(index));
    let busy = load.iter().filter_map(|(&index, &threads)| Some((machine.cpu(index)?, threads)));
    let threads_on_core = tally(busy.clone(), |cpu| cpu.core);
    let threads_on_l3 = tally(busy.clone(), |cpu| (cpu.package, cpu.l3));
    let threads_on_package = tally(busy, |cpu| cpu.package);
    let idle = eligible.clone().filter(|cpu| cpu.core != 0 && threads_on_core(cpu) == 0);
    let room_on_l3 = tally(idle.map(|cpu| (cpu, 1)), |cpu| (cpu.package, cpu.l3));
    let adapter = request.adapter.and_then(|name| Locality::of(machine, name));

    let ranked = eligible.enumerate().map(|(position, cpu)| {
        let rank = Rank {
            threads_on_cpu: load.get(&cpu.index).copied().unwrap_or(0),
            threads_on_core: threads_on_core(cpu),
            adapter_distance: adapter.as_ref().map(|adapter| adapter.distance_to(cpu)),
            position_in_list: request.listed.map(|_| position),
            threads_on_l3: Reverse(threads_on_l3(cpu)),
            threads_on_package: Reverse(threads_on_package(cpu)),
            room_on_l3: Reverse(room_on_l3(cpu)),
            on_core_zero: cpu.core == 0,
            index: cpu.index,
        };
        Choice { cpu: *cpu, rank, adapter: request.adapter }
    });
    let best = ranked.min_by_key(|choice| choice.rank)?;
    (request.may_share_cpu || best.rank.threads_on_cpu == 0).then_some(best)
}

/// Sums counts by `group`, and returns a function that gives the sum for any CPU's group.
fn tally<'a, Group: Ord>(
    counts: impl Iterator<Item = (&'a Cpu, usize)>,
    group: fn(&Cpu) -> Group,
) -> impl Fn(&Cpu) -> usize {
    let mut sums = BTreeMap::new();
    for (cpu, count) in counts {
        *sums.entry(group(cpu)).or_default() += count;
    }
    move |cpu| sums.get(&group(cpu)).copied().unwrap_or(0)
}

/// As [`Host::distance_from_here`](super::Host::distance_from_here), for any CPU.
pub(super) fn adapter_distance(machine: &Machine, adapter: &str, cpu: usize) -> u8 {
    let placed = Locality::of(machine, adapter).zip(machine.cpu(cpu));
    match placed.map(|(adapter, cpu)| adapter.distance_to(cpu)) {
        Some(Distance::Local) => 0,
        Some(Distance::SamePackage { .. }) | None => 1,
        Some(Distance::OtherPackage { .. }) => 2,
    }
}

/// The part of the machine that an adapter is attached to.
struct Locality<'a> {
    machine: &'a Machine,
    cpus: BTreeSet<usize>,
    packages: BTreeSet<usize>,
    numa_nodes: BTreeSet<usize>,
}

impl<'a> Locality<'a> {
    fn of(machine: &'a Machine, adapter: &str) -> Option<Locality<'a>> {
        let local = machine.adapters.get(adapter)?.iter().filter_map(|&index| machine.cpu(index));
        Some(Locality {
            machine,
            cpus: local.clone().map(|cpu| cpu.index).collect(),
            packages: local.clone().map(|cpu| cpu.package).collect(),
            numa_nodes: local.filter_map(|cpu| cpu.numa_node).collect(),
        })
    }

    fn distance_to(&self, cpu: &Cpu) -> Distance {
        if self.cpus.contains(&cpu.index) {
            return Distance::Local;
        }
        let from = |&node: &usize| self.machine.numa_distances.get(&(node, cpu.numa_node?));
        let latency = self.numa_nodes.iter().filter_map(from).min().copied().unwrap_or(u64::MAX);
        match self.packages.contains(&cpu.package) {
            true => Distance::SamePackage { latency },
            false => Distance::OtherPackage { latency },
        }
    }
}
