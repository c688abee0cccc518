//! Shows progress, and prints the results as a table or as JSON.

use std::io::IsTerminal;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use indicatif::{ProgressBar, ProgressStyle};
use selvedge::{Placement, Transport};
use serde::Serialize;

use super::control::Pass;
use super::options::{Buffers, Options, Test};
use crate::output::{self, size};

pub struct Measured {
    pub pass: Pass,
    pub transport: Transport,
    pub took: Duration,
    /// Round trips, in ns.
    pub trips: Vec<u64>,
}

#[derive(Serialize)]
struct Row {
    test: Test,
    transport: &'static str,
    size: usize,
    value: f64,
    unit: &'static str,
    #[serde(flatten)]
    percentiles: Option<Percentiles>,
    /// Round trips, for latency.
    messages: u64,
    buffers: Buffers,
    idle_peers: u16,
    verify: bool,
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

pub fn place(placement: &Placement) -> String {
    placement.cpu().map_or("unpinned".into(), |cpu| format!("on CPU {cpu}"))
}

fn name(test: Test) -> String {
    test.to_possible_value().map(|value| value.get_name().into()).unwrap_or_default()
}

/// Four significant digits, and no exponent.
fn figure(value: f64) -> String {
    format!(
        "{value:.*}",
        if value > 0.0 { (3.0 - value.log10().floor()).max(0.0) as usize } else { 0 }
    )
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
        let what = format!("{} {transport} {}", name(test), size(len));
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

    pub fn add(&mut self, Measured { pass, transport, took, mut trips }: Measured) -> Result<()> {
        let Pass { test, size, count, buffers, verify } = pass;
        let per_second = count as f64 / took.as_secs_f64();
        let (value, unit) = match test {
            Test::Latency => (0.5e9 / per_second, "ns"),
            Test::Rate => (per_second / 1e6, "M/s"),
            Test::Bandwidth => (per_second * size as f64 / 1e9, "GB/s"),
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
            messages: count,
            buffers,
            idle_peers,
            verify,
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
        if self.options.json {
            return Ok(());
        }
        let heading = ["test", "transport", "size", "result"].map(String::from);
        let cells = |row: &Row| {
            let result = format!("{} {}", figure(row.value), row.unit);
            let spread = row.percentiles.as_ref().map(|Percentiles { p50, p99, p999 }| {
                format!(" (median {p50:.0}, 99% {p99:.0}, 99.9% {p999:.0})")
            });
            [
                name(row.test),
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
        Ok(output::line(format!(
            "\nThis side ran {ours}, and the other {}. {checked}",
            theirs.escape_debug()
        ))?)
    }
}

impl Drop for Report<'_> {
    fn drop(&mut self) {
        self.progress.finish_and_clear();
    }
}
