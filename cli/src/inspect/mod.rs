//! `selvedge inspect`: what a running process's workers are waiting for, and what they have done.

mod prometheus;
mod rates;
mod target;
mod watch;

use std::num::NonZeroU64;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use target::{Answer, Reply, Target};

use crate::{arguments, output};

pub const EXAMPLES: &str = "\
Examples:
  selvedge inspect 4242
  selvedge inspect 4242 --json | jq '.workers[].unmatched'
  selvedge inspect 4242 --watch
  selvedge inspect 4242 --prometheus > selvedge.prom";

#[derive(clap::Args)]
pub struct Options {
    /// The process, which must be this user's
    #[arg(value_parser = clap::value_parser!(i32).range(1..))]
    pid: i32,
    /// Print one JSON object, or with --watch one for each interval
    #[arg(long)]
    json: bool,
    /// Print the metrics in Prometheus's text format
    #[arg(long, conflicts_with_all = ["json", "watch"])]
    prometheus: bool,
    /// Show the rates of each peer and lane, until the process ends or this is interrupted
    #[arg(long)]
    watch: bool,
    /// How often --watch looks
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = interval, requires = "watch")]
    interval: Duration,
    /// End --watch after this many intervals
    #[arg(long, value_name = "N", requires = "watch")]
    count: Option<NonZeroU64>,
    /// How long to wait for the process to make progress
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = arguments::time)]
    timeout: Duration,
}

fn interval(text: &str) -> Result<Duration> {
    let time = arguments::time(text)?;
    ensure!(
        time >= Duration::from_millis(10),
        "each look takes the workers' time; give 10ms or more"
    );
    Ok(time)
}

pub fn run(options: &Options) -> Result<()> {
    let (&Options { pid, timeout, .. }, target) = (options, Target::open(options.pid)?);
    if options.watch {
        return watch::run(&target, options);
    }
    let replies = target.ask(timeout)?.into_iter().map(|(worker, reply)| Ok((worker, reply?)));
    let replies: Vec<_> = replies.collect::<Result<_>>()?;
    if options.prometheus {
        return Ok(output::line(prometheus::page(&replies)?)?);
    }
    let workers = replies.into_iter().map(|(worker, reply)| match reply {
        Reply::Answer(Answer { text, mut snapshot, .. }) => {
            snapshot.shift_insert(0, "progressing".into(), true.into());
            (text, snapshot.into())
        }
        Reply::Silence(reason) => silent(&worker, timeout, reason),
    });
    let (texts, workers): (Vec<_>, Vec<Value>) = workers.unzip();
    if options.json {
        return Ok(output::line(json!({ "pid": pid, "workers": workers }))?);
    }
    let lines = texts.iter().flat_map(|text| text.lines());
    Ok(output::table(lines.map(|line| [line.to_owned()]))?)
}

fn silent(worker: &str, timeout: Duration, reason: &str) -> (String, Value) {
    let timeout = humantime::format_duration(timeout);
    let text = format!(
        "Worker {worker} is not calling progress(): it gave no answer in {timeout}.\n  \
         Peers that need it are waiting: {reason}."
    );
    (text, json!({ "progressing": false, "worker": worker, "reason": reason }))
}
