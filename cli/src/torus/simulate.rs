//! `selvedge torus simulate`.

use std::io::IsTerminal;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use selvedge::fabric::{Fabric, Shape};

use super::chart::{self, Curve};
use super::replay::{Faults, Outcome, WEEK, replay};
use super::swf;
use super::wiring::Named;
use super::workload::{Log, MOST_JOBS, Shaping};
use crate::output;
use crate::picture::printable;

pub const EXAMPLES: &str = "\
Examples:
  selvedge torus simulate --shaping fat --svg utilization.svg
  selvedge torus simulate --trace jobs.swf.gz --jobs 10000 --wiring torus,ladder,skip,crossbar,flat
  selvedge torus simulate --load 0.6 --failures 0.002 --repair 3days --seed 1,2,3 --json";

const SYNTHETIC_JOBS: usize = 10_000;
/// One load makes no curve, so the plot also has these parts of it.
const PLOTTED_PARTS: [f64; 4] = [0.2, 0.4, 0.6, 0.8];

#[derive(clap::Args)]
pub struct Options {
    /// A log in the Standard Workload Format, plain or gzipped [default: a synthetic log]
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Units in each dimension
    #[arg(long, value_name = "SHAPE", default_value = "8x4x4")]
    machine: Shape,
    /// Any of torus, ladder, skip, crossbar, flat and TOML files
    #[arg(long, value_delimiter = ',', default_value = "torus,skip,crossbar,flat")]
    wiring: Vec<String>,
    /// How a job's size becomes a shape
    #[arg(long, default_value = "slim", ignore_case = true)]
    shaping: Shaping,
    /// The share of jobs that need a torus, and not a mesh
    #[arg(long, value_name = "P", default_value = "1", value_parser = within(0.0..=1.0))]
    toroidal: f64,
    /// Work offered over the machine's capacity. Several give a run each
    #[arg(long, value_name = "L", default_value = "1", value_delimiter = ',')]
    #[arg(value_parser = within(0.01..=10.0))]
    load: Vec<f64>,
    /// Replay only the first N usable jobs [default: all, or 10000 synthetic ones]
    #[arg(long, value_name = "N", value_parser = parse_jobs)]
    jobs: Option<usize>,
    /// Failures for each link and week
    #[arg(long, value_name = "RATE", default_value = "0", value_parser = within(0.0..=1.0))]
    failures: f64,
    /// Repair a link after this long: 36h, 3days or 2weeks. Alone, it means 1 week
    #[arg(long, value_name = "TIME", num_args = 0..=1, default_missing_value = "1week")]
    #[arg(value_parser = parse_repair)]
    repair: Option<Duration>,
    /// Seeds the failures, the choice of toroidal jobs and the synthetic log. Several give a run each
    #[arg(long, default_value = "1", value_delimiter = ',')]
    #[arg(value_parser = |text: &str| text.trim().parse::<u64>())]
    seed: Vec<u64>,
    /// Print one JSON object for each run
    #[arg(long)]
    json: bool,
    /// Plot utilization against load in this file
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
}

fn within(range: RangeInclusive<f64>) -> impl Fn(&str) -> Result<f64> + Clone {
    move |text| {
        let (digits, scale) = text.trim().strip_suffix('%').map_or((text, 1.0), |it| (it, 100.0));
        let value = digits.trim().parse::<f64>().ok().map(|value| value / scale);
        let value = value.filter(|value| range.contains(value));
        value.with_context(|| format!("give a number from {} to {}", range.start(), range.end()))
    }
}

fn parse_jobs(text: &str) -> Result<usize> {
    let jobs = text.trim().parse().ok().filter(|jobs| (1..=MOST_JOBS).contains(jobs));
    jobs.with_context(|| format!("give a whole number from 1 to {MOST_JOBS}"))
}

fn parse_repair(text: &str) -> Result<Duration> {
    let time = match text.trim() {
        "0" => Some(Duration::ZERO),
        text => humantime::parse_duration(&text.to_lowercase()).ok(),
    };
    let time = time.context("give a time with its unit, such as 36h, 3days or 2weeks")?;
    ensure!(time <= 520 * WEEK, "the limit is 520 weeks; for no repair, leave out --repair");
    Ok(time)
}

#[derive(serde::Serialize)]
struct Run<'a> {
    wiring: &'a str,
    load: f64,
    seed: u64,
    #[serde(flatten)]
    outcome: Outcome,
    jobs: usize,
    skipped: usize,
    machine: String,
    shaping: Shaping,
    toroidal: f64,
    failures: f64,
    repair_s: Option<f64>,
}

pub fn run(options: &Options) -> Result<()> {
    let named = options.wiring.iter().map(|text| Named::find(text)).collect::<Result<Vec<_>>>()?;
    let build = |wiring: &Named| Ok((wiring.name.clone(), wiring.build(options.machine)?));
    let fabrics = named.iter().map(build).collect::<Result<Vec<_>>>()?;
    let read = |path: &PathBuf| {
        swf::read(path, options.jobs).with_context(|| format!("cannot use the log {path:?}"))
    };
    let trace = options.trace.as_ref().map(read).transpose()?;
    trace.iter().flat_map(|log| &log.notes).for_each(|note| eprintln!("{note}"));

    let mut loads = options.load.clone();
    if let (Some(_), &[load]) = (&options.svg, &options.load[..]) {
        loads.extend(PLOTTED_PARTS.map(|part| part * load));
    }
    let runs = options.run_all(&fabrics, trace.as_ref(), &loads)?;
    let title = options.title(runs[0].jobs);
    if !options.json {
        output::line(&title)?;
        print(runs.iter().filter(|run| options.load.contains(&run.load)))?;
    }
    if let Some(path) = &options.svg {
        loads.sort_by(f64::total_cmp);
        let curves: Vec<_> = fabrics.iter().map(|(name, _)| curve(name, &loads, &runs)).collect();
        super::save(path, &chart::plot(&title, &curves)?)?;
    }
    Ok(())
}

impl Options {
    fn run_all<'a>(
        &self,
        fabrics: &'a [(String, Fabric)],
        trace: Option<&Log>,
        loads: &[f64],
    ) -> Result<Vec<Run<'a>>> {
        let &Self { machine, shaping, toroidal, failures, repair, .. } = self;
        let jobs = trace.map_or(self.jobs.unwrap_or(SYNTHETIC_JOBS), |log| log.records.len());
        let count = loads.len() * self.seed.len() * fabrics.len();
        let style = ProgressStyle::with_template("{bar:30} {percent}% {msg}")?;
        let bar = ProgressBar::new((count * jobs) as u64).with_style(style);
        let mut runs = Vec::new();
        'runs: for (&load, &seed) in
            loads.iter().flat_map(|it| self.seed.iter().map(move |seed| (it, seed)))
        {
            let log = match trace {
                Some(log) => log,
                None => &Log::synthetic(jobs, machine, seed),
            };
            let workload = log.jobs(machine, shaping, toroidal, load, seed);
            for (wiring, fabric) in fabrics {
                let what = format!("{} at load {load:.2}, seed {seed}", printable(wiring));
                if !(std::io::stderr().is_terminal() || self.json) {
                    eprintln!("[{}/{count}] {what}", runs.len() + 1);
                }
                bar.set_message(what);
                let run = Run {
                    wiring,
                    load,
                    seed,
                    outcome: replay(
                        fabric,
                        &workload,
                        &Faults { rate: failures, repair, seed },
                        &bar,
                    )?,
                    jobs,
                    skipped: log.skipped,
                    machine: machine.to_string(),
                    shaping,
                    toroidal,
                    failures,
                    repair_s: repair.map(|time| time.as_secs_f64()),
                };
                if self.json && self.load.contains(&load) {
                    let line = serde_json::to_string(&run)?;
                    bar.suspend(|| output::line(line))?;
                }
                runs.push(run);
                if output::has_reader_gone() && self.svg.is_none() {
                    break 'runs;
                }
            }
        }
        bar.finish_and_clear();
        Ok(runs)
    }

    fn title(&self, jobs: usize) -> String {
        let name = self.trace.as_ref().and_then(|path| path.file_name());
        let log = name.map_or("a synthetic log".into(), |it| printable(&it.to_string_lossy()));
        let shaping = match self.shaping {
            Shaping::Slim => "slim",
            Shaping::Fat => "fat",
        };
        let faults = match (self.failures, self.repair.map(humantime::format_duration)) {
            (0.0, _) => String::new(),
            (rate, None) => format!(", {rate} failures, no repair"),
            (rate, Some(time)) => format!(", {rate} failures, repaired in {time}"),
        };
        let (machine, percent) = (self.machine, self.toroidal * 100.0);
        format!("{jobs} {shaping} jobs of {log} on {machine}, {percent:.0}% toroidal{faults}")
    }
}

/// Each point is the mean over the seeds.
fn curve<'a>(name: &'a str, loads: &[f64], runs: &[Run]) -> Curve<'a> {
    let point = |&load: &f64| {
        let runs = runs.iter().filter(|run| run.wiring == name && run.load == load);
        (load, runs.clone().map(|run| run.outcome.utilization).sum::<f64>() / runs.count() as f64)
    };
    Curve { name, points: loads.iter().map(point).collect() }
}

fn print<'a>(runs: impl Iterator<Item = &'a Run<'a>>) -> Result<()> {
    let heads = [
        "wiring",
        "load",
        "seed",
        "utilization",
        "mean wait",
        "bounded slowdown",
        "work rejected",
        "link failures",
        "restarts",
    ];
    let rows = runs.map(|Run { wiring, load, seed, outcome, .. }| {
        [
            wiring.to_string(),
            load.to_string(),
            seed.to_string(),
            format!("{:.1}%", outcome.utilization * 100.0),
            format!("{:.2} h", outcome.mean_wait_s / 3600.0),
            format!("{:.1}", outcome.bounded_slowdown),
            format!("{:.1}%", outcome.rejected * 100.0),
            outcome.link_failures.to_string(),
            outcome.restarts.to_string(),
        ]
    });
    Ok(output::table([heads.map(String::from)].into_iter().chain(rows))?)
}
