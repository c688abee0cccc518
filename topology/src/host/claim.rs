//! Claims on CPUs that every process in a network namespace can see.
//!
//! A claim is a bound abstract Unix socket name. Binding is atomic and open to every user, it
//! leaves no file, and the kernel frees the name when its holder dies. Each thread holds one
//! numbered slot of its CPU. The first on a core holds the core's name too, which settles a race
//! between processes that each pick a different SMT sibling of it.
//!
//! Releases of Selvedge that share a machine must agree on these names.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use super::choice::{self, Choice, Load, Request};
use super::machine::Machine;

/// Released slots leave gaps, so a survey looks this far past the last held slot of a CPU.
const LOOKAHEAD: usize = 4;

#[derive(Debug)]
pub(super) struct Namespace(String);

/// Released on drop. The core goes first, so that it never looks idle while its name is held.
#[derive(Debug)]
pub(super) struct Claim {
    core: Option<UnixDatagram>,
    slot: UnixDatagram,
}

impl Claim {
    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.core.iter().chain([&self.slot]).map(AsFd::as_fd)
    }
}

impl Namespace {
    pub fn new(prefix: &str) -> Namespace {
        Namespace(prefix.to_owned())
    }

    /// Claims the best CPU for `request`, if there is one.
    pub fn claim<'a>(
        &self,
        machine: &Machine,
        request: &Request<'a>,
    ) -> io::Result<Option<(Choice<'a>, Claim)>> {
        let mut held = self.survey(machine)?;
        let mut presumed_busy = BTreeSet::new();
        // Each lost race rules out one more name, so nobody waits for a stalled process.
        loop {
            let load = load(&held, &presumed_busy);
            let Some(choice) = choice::choose(machine, &load, request) else { return Ok(None) };
            let (cpu, core) = (choice.cpu.index, choice.cpu.core);
            let mut slot = 0;
            while held.contains(&(cpu, slot)) {
                slot += 1;
            }
            let Some(slot_socket) = bind(&self.slot_name(cpu, slot)?)? else {
                held.insert((cpu, slot));
                continue;
            };
            let mut core_socket = None;
            if choice.rank.threads_on_core == 0 {
                core_socket = bind(&self.core_name(core)?)?;
                if core_socket.is_none() {
                    // Charge the winner to a sibling, since this CPU's slot was free.
                    let mut cpus = machine.cpus.iter();
                    let sibling = cpus.find(|other| other.core == core && other.index != cpu);
                    presumed_busy.insert(sibling.map_or(cpu, |sibling| sibling.index));
                    continue;
                }
            }
            return Ok(Some((choice, Claim { core: core_socket, slot: slot_socket })));
        }
    }

    /// The held `(cpu, slot)` pairs, on forbidden CPUs too: they may be siblings of allowed ones.
    pub fn survey(&self, machine: &Machine) -> io::Result<BTreeSet<(usize, usize)>> {
        // Connecting sends nothing and, unlike a trial bind, cannot make a free name look taken.
        let probe = UnixDatagram::unbound()?;
        let mut held = BTreeSet::new();
        for cpu in &machine.cpus {
            let (mut slot, mut end) = (0, LOOKAHEAD);
            while slot < end {
                if probe.connect_addr(&self.slot_name(cpu.index, slot)?).is_ok() {
                    held.insert((cpu.index, slot));
                    end = slot + 1 + LOOKAHEAD;
                }
                slot += 1;
            }
        }
        Ok(held)
    }

    fn slot_name(&self, cpu: usize, slot: usize) -> io::Result<SocketAddr> {
        SocketAddr::from_abstract_name(format!("{}/cpu/{cpu}/{slot}", self.0))
    }

    pub fn core_name(&self, core: usize) -> io::Result<SocketAddr> {
        SocketAddr::from_abstract_name(format!("{}/core/{core}", self.0))
    }
}

fn load(held: &BTreeSet<(usize, usize)>, presumed_busy: &BTreeSet<usize>) -> Load {
    let mut load = Load::new();
    for &(cpu, _) in held {
        *load.entry(cpu).or_default() += 1;
    }
    for &cpu in presumed_busy {
        load.entry(cpu).or_insert(1);
    }
    load
}

/// `None` if somebody holds the name. The standard library sets close-on-exec.
fn bind(name: &SocketAddr) -> io::Result<Option<UnixDatagram>> {
    match UnixDatagram::bind_addr(name) {
        Ok(socket) => {
            // Nothing reads the socket, so nothing should queue on it. gVisor refuses this for an
            // unconnected socket, whose name is a claim all the same.
            _ = socket.shutdown(Shutdown::Read);
            Ok(Some(socket))
        }
        Err(error) if error.kind() == ErrorKind::AddrInUse => Ok(None),
        Err(error) => Err(error),
    }
}
