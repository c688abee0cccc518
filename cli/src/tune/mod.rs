//! `selvedge tune`: times both sides of each switch between protocols, and prints the best settings.

mod switch;

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::Args;
use indicatif::ProgressBar;
use selvedge::Transport;
use switch::{Switch, Verdict};

use crate::bench::{self, Buffers, Leader, Pass, Trial};
use crate::output::{self, size};

pub const EXAMPLES: &str = "\
Examples:
  selvedge tune
  selvedge tune > tuned.env && set -a && . ./tuned.env && set +a
  SELVEDGE_KEY=secret selvedge tune --connect node7:7400    (to a `selvedge bench --listen`)";

/// Many short passes, since a machine's speed drifts.
const TIMED: Duration = Duration::from_millis(8);

#[derive(Args)]
pub struct Options {
    /// The transports to tune; one that is unusable is an error [default: all that work]
    #[arg(long, ignore_case = true, value_delimiter = ',', value_parser = bench::transports())]
    transport: Vec<Transport>,

    /// Tune for a program that writes and reads every byte of its messages
    #[arg(long)]
    verify: bool,

    /// About how long to measure for, if that is more than one round takes
    #[arg(long, value_name = "TIME", default_value = "40s", value_parser = crate::arguments::time)]
    time: Duration,

    /// Measure against the `selvedge bench --listen` at HOST:PORT
    #[arg(long, value_name = "ADDR")]
    connect: Option<String>,
}

/// For each round, length and way, a cost as in [`switch::Costs`].
type Rounds = Vec<Vec<[f64; 2]>>;

pub fn run(options: &Options) -> Result<()> {
    let start = Instant::now();
    let mut leader = Leader::start(options.connect.as_deref(), &options.transport)?;
    let switches = switches(&mut leader, options)?;
    let mut results = vec![Rounds::new(); switches.len()];
    let progress = ProgressBar::new(options.time.as_secs());
    for round in 1.. {
        for (&switch, rounds) in switches.iter().zip(&mut results) {
            rounds.push(compare(&mut leader, switch, round as usize, options.verify)?);
            progress.set_position(start.elapsed().as_secs());
        }
        if start.elapsed() / round * (round + 1) > options.time {
            break;
        }
    }
    progress.finish_and_clear();
    leader.finish()?;
    let verdicts =
        switches.iter().zip(&results).map(|(&it, rounds)| (it, it.settle(&medians(rounds))));
    print(&verdicts.collect::<Vec<_>>(), results[0].len())
}

/// Those of each kind of link that reaches the other side.
fn switches(leader: &mut Leader, options: &Options) -> Result<Vec<Switch>> {
    let mut switches = Vec::new();
    for transport in leader.transports.clone() {
        if switches.iter().any(|it: &Switch| link_name(it.transport()) == link_name(transport)) {
            continue;
        }
        match leader.open(transport, 0, None) {
            Ok(line) => line.close()?,
            Err(error) if options.transport.is_empty() => {
                eprintln!("skipping {transport}: {error:#}");
                continue;
            }
            Err(error) => return Err(error.context(format!("cannot measure {transport}"))),
        }
        switches.push(Switch::Eager(transport));
        if transport == Transport::Shm {
            switches.push(Switch::CacheBypass);
            // Where it was turned off, a seccomp filter may kill for it.
            switches.extend(copies_by_kernel()?.then_some(Switch::KernelCopy));
        }
    }
    ensure!(!switches.is_empty(), "no transport could be measured; `selvedge info` says why");
    Ok(switches)
}

fn copies_by_kernel() -> Result<bool> {
    let transports = crate::builder().set("log", "error").build()?.transports();
    let mut ranges = transports.iter().flat_map(|transport| &transport.sizes);
    Ok(ranges.any(|range| range.plain == selvedge::Method::KernelCopy))
}

fn link_name(transport: Transport) -> &'static str {
    if matches!(transport, Transport::Uring | Transport::Epoll) { "tcp" } else { transport.name() }
}

/// One round, whose order differs from the last one's.
fn compare(
    leader: &mut Leader,
    switch: Switch,
    round: usize,
    verify: bool,
) -> Result<Vec<[f64; 2]>> {
    let [first, second] = switch.ways().map(Some);
    let (trials, mut times) = ([None, first, second], <[Vec<f64>; 3]>::default());
    for at in (round..round + trials.len()).map(|at| at % trials.len()) {
        times[at] = log_times(leader, switch, trials[at], verify)?;
    }
    let [present, first, second] = times;
    let lengths = 0..present.len();
    Ok(lengths.map(|at| [first[at] - present[at], second[at] - present[at]]).collect())
}

/// For each length, the logarithm of a message's time, as the mean of the tests.
fn log_times(
    leader: &mut Leader,
    switch: Switch,
    trial: Option<Trial>,
    verify: bool,
) -> Result<Vec<f64>> {
    let mut line = leader.open(switch.transport(), 0, trial)?;
    let mut times = Vec::new();
    for size in switch.lengths() {
        let mut sum = 0.0;
        for &test in switch.tests() {
            let pass = Pass { test, size, count: 2, threads: 1, buffers: Buffers::Plain, verify };
            let (measured, _) = leader.measure(&mut line, pass, TIMED)?;
            sum += (measured.took.as_secs_f64() / measured.pass.count as f64).ln();
        }
        times.push(sum / switch.tests().len() as f64);
    }
    line.close()?;
    Ok(times)
}

fn medians(rounds: &Rounds) -> Vec<[f64; 2]> {
    let median = |at: usize, way: usize| {
        let mut costs: Vec<f64> = rounds.iter().map(|round| round[at][way]).collect();
        costs.sort_by(f64::total_cmp);
        f64::midpoint(costs[(costs.len() - 1) / 2], costs[costs.len() / 2])
    };
    (0..rounds[0].len()).map(|at| [median(at, 0), median(at, 1)]).collect()
}

fn print(verdicts: &[(Switch, Verdict)], rounds: usize) -> Result<()> {
    output::line(format!(
        "# Time with each value, as a share of that with the present settings. Rounds: {rounds}."
    ))?;
    let mut settings: Vec<(&str, String)> = Vec::new();
    for &(switch, Verdict { split, share }) in verdicts {
        let (trial, lengths) = (switch.setting(split), switch.lengths());
        let value = match switch {
            Switch::Eager(transport) => format!("{}={}", link_name(transport), trial.value()),
            _ => trial.value(),
        };
        let range = format!("{} to {}", size(lengths[0]), size(lengths[lengths.len() - 1]));
        output::line(format!("#   {share:.2} for {} {value}, over {range}", trial.name()))?;
        match settings.iter_mut().find(|(name, _)| *name == trial.name()) {
            Some((_, list)) => *list = format!("{list},{value}"),
            None => settings.push((trial.name(), value)),
        }
    }
    output::line("# Blocking sends above SELVEDGE_EAGER_MAX wait for their receives.")?;
    Ok(settings.iter().try_for_each(|(name, value)| output::line(format!("{name}={value}")))?)
}
