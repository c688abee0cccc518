//! The ranks' parent: it serves them, passes signals on, and ends the job.

use std::collections::{HashMap, HashSet};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::buffer::spare_capacity;
use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::io::Errno;
use rustix::process::{
    Pid, Signal, WaitOptions, WaitStatus, getpid, getppid, kill_process, set_child_subreaper,
    set_parent_process_death_signal, setpgid, wait, waitpid,
};

use super::pmi::{Abort, Server};
use super::ranks::Starter;
use super::signals::{Caught, ENDING, Signals};
use super::{Options, family, outcome, say};

/// The poller's key for signals. Each other key is a rank.
const SIGNALS: u64 = u64::MAX;

struct Keeper {
    running: HashMap<Pid, usize>,
    server: Server,
    failure: Option<Failure>,
    ending: Option<Ending>,
    /// What the ranks left behind, once it has been asked to end.
    strays: HashSet<Pid>,
    grace: Duration,
}

/// How the rank that is to blame ended.
#[derive(Clone, Copy)]
struct Failure {
    code: u8,
    is_crash: bool,
}

#[derive(Clone, Copy)]
struct Ending {
    since: Instant,
    signal: Signal,
}

/// Runs the job, and gives its status. Whatever is left then is the caller's to kill.
pub fn keep(options: &Options, signals: &Signals, command: Pid) -> Result<u8> {
    set_child_subreaper(Some(getpid()))?;
    set_parent_process_death_signal(Some(Signal::CHILD))?;
    // Under another name, and later in another group, it outlives what kills the command.
    rustix::thread::set_name(c"rank-keeper")?;
    let starter = Starter::new(options, signals.inherited_mask)?;
    let poller = epoll::create(CreateFlags::CLOEXEC)?;
    epoll::add(&poller, signals, EventData::new_u64(SIGNALS), EventFlags::IN)?;
    let is_orphaned = || getppid() != Some(command);

    let mut keeper = Keeper::new(options.care.grace);
    for rank in (0..options.ranks).take_while(|_| !is_orphaned()) {
        let started = starter.start(rank).and_then(|(pid, socket)| {
            keeper.running.insert(pid, rank);
            keeper.server.add(socket, poller.as_fd())
        });
        if let Err(cause) = started {
            let (code, text) = starter.explain(rank, &cause);
            // Listing the children to kill takes a descriptor.
            drop(keeper);
            say(text);
            return Ok(code);
        }
    }
    // The ranks stay in the command's group, where the terminal serves them.
    setpgid(None, None)?;

    let mut events = Vec::with_capacity(256);
    while !is_orphaned() && !keeper.is_done() {
        let timeout = keeper.time_left().and_then(|left| Timespec::try_from(left).ok());
        match epoll::wait(&poller, spare_capacity(&mut events), timeout.as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(cause) => return Err(cause.into()),
        }
        for event in events.drain(..) {
            match event.data.u64() {
                SIGNALS => keeper.on_signal(&signals.next()?),
                rank => {
                    keeper.server.serve(rank as usize);
                    keeper.heed_abort();
                }
            }
        }
    }
    Ok(keeper.status())
}

impl Keeper {
    fn new(grace: Duration) -> Self {
        let (running, server, strays) = Default::default();
        Self { running, server, failure: None, ending: None, strays, grace }
    }

    fn time_left(&self) -> Option<Duration> {
        self.ending.map(|ending| self.grace.saturating_sub(ending.since.elapsed()))
    }

    fn is_done(&self) -> bool {
        self.running.is_empty() && self.strays.is_empty()
            || self.time_left() == Some(Duration::ZERO)
    }

    fn status(&self) -> u8 {
        let unheeded = self.ending.zip(self.running.values().min());
        if let Some((_, rank)) = unheeded {
            say(format_args!("killing the ranks that have not ended, from rank {rank} on"));
        }
        let of_signal = unheeded.map(|(ending, _)| outcome::code_of_signal(ending.signal.as_raw()));
        self.failure.map(|failure| failure.code).or(of_signal).unwrap_or(0)
    }

    fn on_signal(&mut self, caught: &Caught) {
        if caught.signal == Signal::CHILD {
            return self.reap(caught.sender);
        }
        if !caught.has_reached_ranks {
            self.tell_ranks(caught.signal);
        }
        if ENDING.contains(&caught.signal) {
            self.begin_ending(caught.signal);
        }
    }

    fn tell_ranks(&self, signal: Signal) {
        self.running.keys().for_each(|&pid| _ = kill_process(pid, signal));
    }

    fn begin_ending(&mut self, signal: Signal) {
        self.ending.get_or_insert(Ending { since: Instant::now(), signal });
        // A stopped rank could not act on it.
        self.tell_ranks(Signal::CONT);
    }

    /// Signals merge, and the one that is kept names the child that ended `first`.
    fn reap(&mut self, first: Option<Pid>) {
        let first = first.and_then(|pid| waitpid(Some(pid), WaitOptions::NOHANG).ok()?);
        let others = std::iter::from_fn(|| wait(WaitOptions::NOHANG).ok()?);
        for (pid, status) in first.into_iter().chain(others) {
            self.strays.remove(&pid);
            if let Some(rank) = self.running.remove(&pid) {
                self.on_end(rank, status);
            }
        }
        if self.running.is_empty() {
            self.begin_ending(Signal::TERM);
            for stray in family::children().into_iter().filter(|&pid| self.strays.insert(pid)) {
                _ = kill_process(stray, Signal::TERM);
            }
        }
    }

    fn on_end(&mut self, rank: usize, status: WaitStatus) {
        // A rank may exit straight after its abort, and with any status.
        self.server.drain(rank);
        self.heed_abort();
        if status.exit_status() == Some(0) {
            return self.server.note_end(rank);
        }
        let failure = Failure { code: outcome::code(status), is_crash: outcome::is_crash(status) };
        self.fail(rank, failure, &outcome::describe(status));
    }

    fn heed_abort(&mut self) {
        if let Some(Abort { rank, code }) = self.server.take_abort() {
            let failure = Failure { code: outcome::code_of_abort(code), is_crash: false };
            self.fail(rank, failure, &format!("aborted the job with code {code}"));
        }
    }

    fn fail(&mut self, rank: usize, failure: Failure, how: &str) {
        // A rank can notice another's crash, and exit, before the kernel has reported the crash.
        if self.failure.is_none_or(|earlier| failure.is_crash && !earlier.is_crash) {
            self.failure = Some(failure);
            say(format_args!("rank {rank} {how}"));
        }
        if self.ending.is_none() {
            self.tell_ranks(Signal::TERM);
            self.begin_ending(Signal::TERM);
        }
    }
}
