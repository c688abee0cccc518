//! `selvedge run`: starts a job's ranks on this host, and sees them out.
//!
//! The command forks a keeper, which is the ranks' parent. Each of the two ends the job's
//! processes if the other is killed.

mod family;
mod keeper;
mod outcome;
mod pmi;
mod ranks;
mod signals;

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context as _, Result};
use rustix::process::{Pid, Signal, WaitOptions, getpid, set_child_subreaper, waitpid};
use signals::Signals;

pub const EXAMPLES: &str = "\
Examples:
  selvedge run -n 4 -- ./solver --steps 100
  selvedge run -n 2 --no-bind -- sh -c 'exec ./solver > rank-$PMI_RANK.log'";

const MAX_RANKS: usize = 65_536;

#[derive(clap::Args)]
pub struct Options {
    /// How many ranks to start
    #[arg(short = 'n', long, value_name = "N", value_parser = ranks, allow_negative_numbers = true)]
    pub ranks: usize,
    #[command(flatten)]
    pub care: Care,
    /// The program, and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    pub command: Vec<OsString>,
}

#[derive(clap::Args)]
pub struct Care {
    /// Let every rank use every CPU, instead of its share
    #[arg(long)]
    no_bind: bool,
    /// How long ranks have to end, once they are told to, before they are killed
    #[arg(long, value_name = "TIME", default_value = "3s", value_parser = crate::arguments::time)]
    grace: Duration,
}

pub fn ranks(text: &str) -> Result<usize, String> {
    let count = text.trim().parse().ok().filter(|count| (1..=MAX_RANKS).contains(count));
    count.ok_or_else(|| format!("give a number of ranks from 1 to {MAX_RANKS}"))
}

/// One write, so that it is not mixed with a rank's. A closed stderr must not stop the clean-up.
fn say(text: impl std::fmt::Display) {
    _ = io::stderr().write_all(format!("selvedge: {text}\n").as_bytes());
}

pub fn run(options: &Options) -> Result<ExitCode> {
    let signals = Signals::take_over().context("cannot watch for signals")?;
    let (command, strangers) = (getpid(), family::children());
    set_child_subreaper(Some(command)).context("cannot adopt the ranks' children")?;
    // SAFETY: this process has only one thread.
    match unsafe { libc::fork() } {
        ..0 => Err(io::Error::last_os_error()).context("cannot start a process"),
        0 => {
            let code = keeper::keep(options, &signals, command);
            family::kill_all_but(&[]);
            code.map(ExitCode::from)
        }
        keeper => {
            let keeper = Pid::from_raw(keeper).expect("it is positive");
            let code = relay(&signals, keeper);
            family::kill_all_but(&strangers);
            code.map(ExitCode::from)
        }
    }
}

/// Passes signals on to the keeper until it ends, and gives its status.
fn relay(signals: &Signals, keeper: Pid) -> Result<u8> {
    loop {
        let caught = signals.next()?;
        if caught.signal != Signal::CHILD {
            caught.relay_to(keeper);
        } else if let Some((_, status)) = waitpid(Some(keeper), WaitOptions::NOHANG)? {
            if status.signaled() {
                say(format_args!("the ranks' parent {}", outcome::describe(status)));
            }
            return Ok(outcome::code(status));
        }
    }
}
