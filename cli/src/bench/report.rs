//! Shows progress, and prints the results as a table or as JSON.

use std::collections::BTreeMap;
use std::io::IsTerminal;

use anyhow::{Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use selvedge::Transport;
use serde::Serialize;

use super::chart;
use super::control::Pass;
use super::options::{Buffers, Options, Test, Unit};
use super::overlap::Times;
use super::pacing::Measured;
use super::passes::Samples;
use crate::output::{self, size};
use crate::picture::save;

#[derive(Serialize)]
pub struct Row {
    pub test: Test,
    pub transport: &'static str,
    pub size: usize,
    pub value: f64,
    pub unit: &'static str,
    #[serde(flatten)]
    percentiles: Option<Percentiles>,
    #[serde(flatten)]
    times: Option<Times>,
    /// Round trips, for latency, and samples of each time, for overlap.
    messages: u64,
    buffers: Buffers,
    idle_peers: u16,
    threads: u16,
    verify: bool,
    /// Where the threads ran, if a side had more than one.
    #[serde(skip_serializing_if = "Option::is_none")]
    placement: Option<String>,
}

#[derive(Serialize)]
struct Percentiles {
    p50: f64,
    p99: f64,
    p999: f64,
}

pub struct Report<'a> {
    options: &'a Options,
    places: [String; 2],
    progress: ProgressBar,
    rows: Vec<Row>,
}

pub fn place(cpu: Option<usize>) -> String {
    cpu.map_or("unpinned".into(), |cpu| format!("on CPU {cpu}"))
}

/// At least so many significant digits, and no exponent.
pub fn figure(value: f64, digits: u8) -> String {
    let decimals = if value > 0.0 { f64::from(digits - 1) - value.log10().floor() } else { 0.0 };
    format!("{value:.*}", decimals.max(0.0) as usize)
}

impl<'a> Report<'a> {
    pub fn new(options: &'a Options, transports: usize, places: [String; 2]) -> Self {
        let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {msg}")
            .expect("the template is valid");
        let progress =
            ProgressBar::new((transports * options.cases().len()) as u64).with_style(style);
        Self { options, places, progress, rows: Vec::new() }
    }

    pub fn begin(&self, test: Test, transport: Transport, len: usize) {
        let what = format!("{} {transport} {}", test.name(), size(len));
        if !(std::io::stderr().is_terminal() || self.options.json) {
            eprintln!(
                "[{}/{}] {what}",
                self.progress.position() + 1,
                self.progress.length().unwrap_or(0)
            );
        }
        self.progress.set_message(what);
    }

    pub fn skip(&self, transport: Transport, why: &anyhow::Error) {
        self.progress.suspend(|| eprintln!("skipping {transport}: {why:#}"));
        self.progress.inc(self.options.cases().len() as u64);
    }

    fn describe_threads(&self, test: Test, other_cpus: &[Option<usize>]) -> Option<String> {
        let (ours, theirs) = (&self.places[0], self.places[1].escape_debug());
        let others: Vec<String> = other_cpus.iter().copied().map(place).collect();
        Some(match &others[..] {
            [] => return None,
            [our_engine, _] if test == Test::Overlap => format!(
                "the computation ran {ours}, its progress thread {our_engine}, and the receiver {theirs}"
            ),
            [our_engine, their_engine] if test.uses_engine() => format!(
                "this side's progress thread ran {our_engine}, and the other's {their_engine}"
            ),
            _ => format!("this side's threads ran {ours}, {}", others.join(", ")),
        })
    }

    pub fn add(
        &mut self,
        measured: Measured,
        transport: Transport,
        other_cpus: &[Option<usize>],
    ) -> Result<()> {
        let Measured { pass, took, samples: Samples { mut trips, times, .. } } = measured;
        let Pass { test, size, count, threads, buffers, verify } = pass;
        let count = count * u64::from(threads);
        let per_second = count as f64 / took.as_secs_f64();
        let (value, unit) = match test.unit() {
            // A get is a round trip by itself.
            Unit::Nanoseconds if test == Test::GetLatency => (1e9 / per_second, "ns"),
            Unit::Nanoseconds => (0.5e9 / per_second, "ns"),
            Unit::MillionsPerSecond => (per_second / 1e6, "M/s"),
            Unit::GigabytesPerSecond => (per_second * size as f64 / 1e9, "GB/s"),
            Unit::Percent => (times.expect("overlap has its times").percent_hidden(), "%"),
        };
        trips.sort_unstable();
        let half = |share: f64| trips[(trips.len() as f64 * share) as usize] as f64 / 2.0;
        let percentiles = (!trips.is_empty()).then(|| Percentiles {
            p50: half(0.5),
            p99: half(0.99),
            p999: half(0.999),
        });
        let (transport, idle_peers) = (transport.name(), self.options.idle_peers);
        let row = Row {
            test,
            transport,
            size,
            value,
            unit,
            percentiles,
            times,
            messages: count,
            buffers,
            idle_peers,
            threads,
            verify,
            placement: self.describe_threads(test, other_cpus),
        };
        if self.options.json {
            let line = serde_json::to_string(&row)?;
            self.progress.suspend(|| output::line(line))?;
        }
        self.progress.inc(1);
        self.rows.push(row);
        Ok(())
    }

    pub fn finish(self) -> Result<()> {
        self.progress.finish_and_clear();
        ensure!(!self.rows.is_empty(), "no transport could be measured; `selvedge info` says why");
        if !self.options.json {
            self.print_table()?;
        }
        self.options.svg.iter().try_for_each(|path| save(path, &chart::plot(&self.rows)?))
    }

    fn print_table(&self) -> Result<()> {
        let heading = ["test", "transport", "size", "result"].map(String::from);
        let cells = |row: &Row| {
            let result = format!("{} {}", figure(row.value, 4), row.unit);
            let spread = row.percentiles.as_ref().map(|Percentiles { p50, p99, p999 }| {
                format!(" (median {p50:.0}, 99% {p99:.0}, 99.9% {p999:.0})")
            });
            let spread = spread.or(row.times.map(|Times { transfer, compute, together }| {
                let [transfer, compute, together] =
                    [transfer, compute, together].map(|ns| figure(ns as f64 / 1e3, 4));
                format!(" (transfer {transfer} µs, compute {compute}, together {together})")
            }));
            [
                row.test.name(),
                row.transport.into(),
                size(row.size),
                result + &spread.unwrap_or_default(),
            ]
        };
        output::table([heading].into_iter().chain(self.rows.iter().map(cells)))?;
        let [ours, theirs] = &self.places;
        let checked = if self.options.verify {
            "Every byte was written and checked, within the times above."
        } else {
            "Each row began with passes in which every byte was checked."
        };
        output::line(format!(
            "\nThis side ran {ours}, and the other {}. {checked}",
            theirs.escape_debug()
        ))?;
        for (threads, tests) in self.arrangements() {
            output::line(format!("In {}, {threads}.", tests.join(", ")))?;
        }
        Ok(())
    }

    /// Each way in which threads were placed, with the tests that had it.
    fn arrangements(&self) -> BTreeMap<&str, Vec<String>> {
        let mut arrangements = BTreeMap::<_, Vec<_>>::new();
        for row in &self.rows {
            let Some(threads) = row.placement.as_deref() else { continue };
            let tests = arrangements.entry(threads).or_default();
            if !tests.contains(&row.test.name()) {
                tests.push(row.test.name());
            }
        }
        arrangements
    }
}

impl Drop for Report<'_> {
    fn drop(&mut self) {
        self.progress.finish_and_clear();
    }
}
