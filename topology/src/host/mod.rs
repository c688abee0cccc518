//! This machine, and the placement of progress threads on it.
//!
//! hwloc or sysfs fills in a plain `Machine`. `choice` is a pure function of that model and of the
//! CPUs in use, and `claim` makes a choice visible to other processes.

mod binding;
mod caches;
mod choice;
mod claim;
mod cpu_list;
mod error;
#[cfg(feature = "hwloc")]
mod hwloc;
mod machine;
mod policy;
mod quota;
mod seat;
mod shares;
mod summary;
mod sysfs;
#[cfg(test)]
mod tests;

use std::path::Path;

use caches::Caches;
pub use error::PlaceError;
pub use policy::Policy;
pub use seat::Seat;
pub use summary::Topology;

use choice::Request;
use claim::Namespace;
use error::Cause;
use machine::Machine;

/// The machine as it was at [`Host::detect`], and the part of it that this process may use.
#[derive(Debug)]
pub struct Host {
    machine: Machine,
    cpu_quota: Option<f64>,
    /// Read once, because later a thread may have inherited a policy that a seat set.
    launcher_set_memory_policy: bool,
    claims: Namespace,
}

impl Host {
    /// Reads the machine, the CPU quota, and the CPUs that the calling thread may run on.
    ///
    /// If hwloc fails, `warn` is told, and sysfs is read instead.
    pub fn detect(warn: impl Fn(String)) -> Host {
        let machine = detect_machine(warn);
        // An imaginary machine is not bound by the real quota, and must not take real CPUs.
        let (cpu_quota, claims) = match machine.is_real {
            true => (quota::read(Path::new("/")), Namespace::new("selvedge/seat")),
            false => (None, Namespace::new("selvedge/imaginary-seat")),
        };
        Host {
            machine,
            cpu_quota,
            launcher_set_memory_policy: binding::has_memory_policy(),
            claims,
        }
    }

    /// Describes the machine.
    pub fn summary(&self) -> Topology {
        Topology::new(&self.machine, self.cpu_quota)
    }

    /// Chooses and claims a CPU, and binds the calling thread to it.
    ///
    /// `adapter` is an OS device name such as `eth0` or `mlx5_0`. An absent or virtual one does
    /// not affect the choice. [`Policy::Auto`] and [`Policy::Off`] never fail.
    pub fn pin(&self, policy: &Policy, adapter: Option<&str>) -> Result<Seat, PlaceError> {
        let bind = |seat: Seat| seat.occupy().map(|()| seat);
        let mut bound = bind(self.place(policy, adapter)?);
        // The CPU has left the cpuset, and the kernel has cut the thread's affinity to what remains.
        if bound.as_ref().is_err_and(|(_, error)| error.raw_os_error() == Some(libc::EINVAL))
            && let Ok(mut remaining) = binding::affinity()
        {
            remaining.retain(|cpu| self.machine.allowed.contains(cpu));
            if let Ok(seat) = self.place_among(Some(&remaining), policy, adapter) {
                bound = bind(seat);
            }
        }
        bound.or_else(|(cpu, error)| match policy {
            Policy::Auto => Ok(Seat::refused(cpu, &error)),
            _ => Err(Cause::CannotBind { cpu, error }.into()),
        })
    }

    fn place(&self, policy: &Policy, adapter: Option<&str>) -> Result<Seat, PlaceError> {
        self.place_among(None, policy, adapter)
    }

    /// `remaining` narrows the allowed CPUs, for a policy that has no list of its own.
    fn place_among(
        &self,
        remaining: Option<&[usize]>,
        policy: &Policy,
        adapter: Option<&str>,
    ) -> Result<Seat, PlaceError> {
        let listed = match policy {
            Policy::Off => return Ok(Seat::turned_off()),
            Policy::Auto => return Ok(self.place_if_it_helps(remaining, adapter)),
            Policy::On => remaining,
            Policy::Cpus(cpus) => Some(self.check_allowed(cpus)?),
        };
        let request = Request { listed, adapter, may_share_cpu: true };
        let claimed = self.claims.claim(&self.machine, &request).map_err(Cause::CannotClaim)?;
        let (choice, claim) = claimed.ok_or(Cause::NoCpus)?;
        Ok(Seat::pinned(self, &choice, claim))
    }

    /// How far an adapter is from the CPU that the calling thread is on: 0 if it is local, 2 if it
    /// is in another package, and 1 if it is in between or either's place is unknown.
    pub fn distance_from_here(&self, adapter: &str) -> u8 {
        // SAFETY: it has no arguments, and no effect.
        let cpu = usize::try_from(unsafe { libc::sched_getcpu() });
        cpu.map_or(1, |cpu| choice::adapter_distance(&self.machine, adapter, cpu))
    }

    /// Divides the allowed CPUs among `processes`. Under a quota each gets them all.
    pub fn share_cpus(&self, processes: usize) -> Vec<Vec<usize>> {
        match self.tight_quota() {
            Some(_) => vec![self.machine.allowed.clone(); processes],
            None => shares::divide(&self.machine, processes),
        }
    }

    /// Under such a quota, the process shares its CPUs with containers that it cannot see.
    fn tight_quota(&self) -> Option<f64> {
        self.cpu_quota.filter(|&quota| quota < self.machine.allowed.len() as f64)
    }

    fn place_if_it_helps(&self, listed: Option<&[usize]>, adapter: Option<&str>) -> Seat {
        if let Some(quota) = self.tight_quota() {
            let allowed = self.machine.allowed.len();
            let why = format!(
                "a CPU quota of {quota} across {allowed} allowed CPUs gives this process no cores \
                 of its own"
            );
            return Seat::unpinned(&why, "to on or to a list of CPUs");
        }
        let request = Request { listed, adapter, may_share_cpu: false };
        match self.claims.claim(&self.machine, &request) {
            Ok(Some((choice, claim))) => Seat::pinned(self, &choice, claim),
            Ok(None) => Seat::unpinned("every allowed CPU already has a progress thread", "to on"),
            Err(error) => {
                let why = format!("claiming a CPU with a Unix socket failed: {error}");
                Seat::unpinned(&why, "to on and allow the process another Unix socket")
            }
        }
    }

    fn check_allowed<'a>(&self, cpus: &'a [usize]) -> Result<&'a [usize], Cause> {
        let allowed = &self.machine.allowed;
        match cpus.iter().find(|cpu| !allowed.contains(cpu)) {
            Some(&cpu) => Err(Cause::NotAllowed { cpu, allowed: allowed.clone() }),
            None => Ok(cpus),
        }
    }
}

fn detect_machine(warn: impl Fn(String)) -> Machine {
    // The kernel keeps a thread's affinity inside its cgroup's cpuset, so this covers both.
    let affinity = binding::affinity()
        .inspect_err(|error| {
            warn(format!("cannot read the CPU affinity, so assuming all: {error}"))
        })
        .ok();
    #[cfg(feature = "hwloc")]
    match hwloc::detect(affinity.as_deref()) {
        Ok(machine) => return machine,
        Err(error) => warn(format!("hwloc cannot describe this machine, so using sysfs: {error}")),
    }
    sysfs::describe(Path::new("/sys"), affinity.as_deref())
}
