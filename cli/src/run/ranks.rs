//! Starts the ranks.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use anyhow::Result;
use rustix::process::{Pid, Resource, Rlimit, Signal, set_parent_process_death_signal, setrlimit};
use rustix::thread::{CpuSet, sched_setaffinity};

use super::signals::Mask;
use super::{Options, say};

pub struct Starter<'a> {
    options: &'a Options,
    /// Empty if the ranks are not bound.
    shares: Vec<Vec<usize>>,
    mask: Mask,
    descriptors: Rlimit,
    /// Holds a low number, which in each rank becomes its socket.
    placeholder: File,
}

impl<'a> Starter<'a> {
    pub fn new(options: &'a Options, mask: Mask) -> Result<Self> {
        let placeholder = File::open("/dev/null")?;
        // A bad setting is then reported once, and not by every rank.
        let context = crate::builder().build()?;
        let shares =
            if options.care.no_bind { Vec::new() } else { context.share_cpus(options.ranks) };
        let descriptors = crate::raise_descriptor_limit();
        Ok(Self { options, shares, mask, descriptors, placeholder })
    }

    fn cpus(&self, rank: usize) -> Option<CpuSet> {
        self.shares.get(rank)?.iter().try_fold(CpuSet::new(), |mut set, &cpu| {
            (cpu < CpuSet::MAX_CPU).then(|| set.set(cpu))?;
            Some(set)
        })
    }

    /// Gives the rank's process, and the socket on which it will speak PMI.
    pub fn start(&self, rank: usize) -> io::Result<(Pid, UnixStream)> {
        let (ours, theirs) = UnixStream::pair()?;
        let (socket, number) = (theirs.as_raw_fd(), self.placeholder.as_raw_fd());
        let mut command = Command::new(&self.options.command[0]);
        command.args(&self.options.command[1..]).env("PMI_FD", number.to_string());
        command.env("PMI_RANK", rank.to_string()).env("PMI_SIZE", self.options.ranks.to_string());
        command.stdin(if rank == 0 { Stdio::inherit() } else { Stdio::null() });
        let (cpus, mask, descriptors) = (self.cpus(rank), self.mask, self.descriptors);
        let prepare = move || {
            set_parent_process_death_signal(Some(Signal::KILL))?;
            // SAFETY: it replaces only the child's copy of the placeholder.
            if unsafe { libc::dup2(socket, number) } < 0 {
                return Err(io::Error::last_os_error());
            }
            // Neither is worth the job: a rank runs as well, if slower, where it is.
            _ = cpus.map(|cpus| sched_setaffinity(None, &cpus));
            _ = setrlimit(Resource::Nofile, descriptors);
            mask.restore();
            Ok(())
        };
        // SAFETY: `prepare` makes only system calls.
        unsafe { command.pre_exec(prepare) };
        // Waiting for each exec takes longer than all the rest, and one shows that the program runs.
        if rank == 0 {
            return Ok((Pid::from_child(&command.spawn()?), ours));
        }
        // SAFETY: this process has only one thread.
        let pid = match unsafe { libc::fork() } {
            ..0 => return Err(io::Error::last_os_error()),
            pid => Pid::from_raw(pid),
        };
        let Some(pid) = pid else {
            let (code, text) = self.explain(rank, &command.exec());
            say(text);
            std::process::exit(code.into());
        };
        Ok((pid, ours))
    }

    /// The status that a shell would give, and what to say.
    pub fn explain(&self, rank: usize, cause: &io::Error) -> (u8, String) {
        let (code, remedy) = match cause.raw_os_error() {
            Some(libc::ENOENT | libc::ENOTDIR) => {
                (127, "check the name, and write ./NAME for a program in this folder")
            }
            Some(libc::EMFILE) => (1, "start fewer ranks, or raise `ulimit -n`"),
            Some(libc::EAGAIN | libc::ENOMEM) => (1, "start fewer ranks, or raise `ulimit -u`"),
            _ => (126, "check that it is a program, and may be executed"),
        };
        let program = &self.options.command[0];
        (code, format!("cannot start {program:?} as rank {rank}: {cause}; {remedy}"))
    }
}
