//! The place given to one thread, and its explanation.

use std::io;
use std::os::fd::BorrowedFd;

use super::choice::{Choice, Distance};
use super::claim::Claim;
use super::machine::Cpu;
use super::{Host, binding};

/// Where one thread should run. Holds the claim on its CPU until dropped.
#[derive(Debug)]
pub struct Seat {
    pin: Option<Pin>,
    reason: String,
}

#[derive(Debug)]
struct Pin {
    cpu: Cpu,
    is_real: bool,
    keep_memory_policy: bool,
    claim: Claim,
}

impl Seat {
    /// What [`Policy::Off`](super::Policy::Off) gives, on any machine.
    pub fn turned_off() -> Seat {
        Seat::unpinned("SELVEDGE_PIN is off", "to auto or on")
    }

    pub(super) fn unpinned(why: &str, setting: &str) -> Seat {
        let reason = format!("not pinned because {why}; to pin, set SELVEDGE_PIN {setting}");
        Seat { pin: None, reason }
    }

    pub(super) fn refused(cpu: usize, error: &io::Error) -> Seat {
        let reason = format!(
            "not pinned because sched_setaffinity refused CPU {cpu}: {error}; to pin, allow that \
             call in the sandbox, and keep the CPU in the process's set"
        );
        Seat { pin: None, reason }
    }

    pub(super) fn pinned(host: &Host, choice: &Choice<'_>, claim: Claim) -> Seat {
        let pin = Pin {
            cpu: choice.cpu,
            is_real: host.machine.is_real,
            keep_memory_policy: host.launcher_set_memory_policy,
            claim,
        };
        Seat { reason: explain(choice, pin.is_real), pin: Some(pin) }
    }

    /// The OS index of the CPU, or `None` if the thread is not pinned.
    pub fn cpu(&self) -> Option<usize> {
        Some(self.pin.as_ref()?.cpu.index)
    }

    /// The OS index of the CPU's NUMA node, if the thread is pinned and the node is known.
    pub fn numa_node(&self) -> Option<usize> {
        self.pin.as_ref()?.cpu.numa_node
    }

    /// One sentence that says why this CPU, or why none and what to set.
    pub fn reason(&self) -> &str {
        &self.reason
    }

    /// The claim lasts for as long as any process has one of these open.
    pub fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.pin.iter().flat_map(|pin| pin.claim.descriptors()).collect()
    }

    /// Binds the calling thread to the CPU, and makes it prefer the memory of that NUMA node.
    ///
    /// The preference is best effort, and a memory policy set by the launcher is kept. Does nothing
    /// if the seat is not pinned, or if the topology is synthetic or from XML. The binding outlasts
    /// the seat, and threads started by this one inherit it. An error comes with the CPU.
    pub(super) fn occupy(&self) -> Result<(), (usize, io::Error)> {
        let Some(pin) = self.pin.as_ref().filter(|pin| pin.is_real) else { return Ok(()) };
        binding::set_affinity(&[pin.cpu.index]).map_err(|error| (pin.cpu.index, error))?;
        if !pin.keep_memory_policy
            && let Some(node) = pin.cpu.numa_node
        {
            // Containers refuse this, and the kernel's default of first touch is nearly as good.
            _ = binding::prefer_memory_of(node);
        }
        Ok(())
    }
}

fn explain(choice: &Choice<'_>, is_real: bool) -> String {
    let sharing = match (choice.rank.threads_on_cpu, choice.rank.threads_on_core) {
        (0, 0) => "is on a free core",
        (0, _) => "is a free SMT sibling, as every eligible core is claimed",
        _ => "is shared with other progress threads, as every eligible CPU is claimed",
    };
    let nearness = match (choice.adapter, choice.rank.adapter_distance) {
        (None, _) => String::new(),
        (Some(name), None) => format!(", and {name} has no known location"),
        (Some(name), Some(Distance::Local)) => format!(", and is local to {name}"),
        (Some(name), Some(_)) => format!(", and is the nearest such CPU to {name}"),
    };
    let caveat = match is_real {
        true => "",
        false => "; the thread is not really bound, because the topology is synthetic or from XML",
    };
    format!("CPU {} {sharing}{nearness}{caveat}", choice.cpu.index)
}
