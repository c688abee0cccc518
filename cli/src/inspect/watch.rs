//! `selvedge inspect --watch`: looks at each interval, and shows what has changed as rates.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal};
use std::time::{Instant, SystemTime};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::Options;
use super::rates::{Lane, Rates, Sample, Traffic, WorkerRates};
use super::target::{Reply, Target};
use crate::output;

/// Of each worker's, in the text.
const MOST_PEERS: usize = 10;
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";
const COLUMNS: [&str; 8] = [
    "sent/s",
    "received/s",
    "out/s",
    "in/s",
    "errors/s",
    "unexpected/s",
    "credit wait",
    "failovers",
];

/// What one look found out about a worker.
enum Sight {
    Rates(WorkerRates),
    /// It has answered for the first time.
    New,
    Silent(String),
    Ended,
}

/// Each worker that was there at the last look, with its latest sample.
type Samples = BTreeMap<String, Option<Sample>>;

pub fn run(target: &Target, options: &Options) -> Result<()> {
    let (mut samples, mut shown) = (Samples::new(), 0);
    let mut looked_at = Instant::now();
    look(target, options, &mut samples)?;
    while options.count.is_none_or(|count| shown < count.get()) && !output::has_reader_gone() {
        std::thread::sleep(options.interval.saturating_sub(looked_at.elapsed()));
        looked_at = Instant::now();
        let sights = look(target, options, &mut samples);
        if target.has_ended() {
            eprintln!("selvedge: process {} has ended", options.pid);
            break;
        }
        let time = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
        match options.json {
            true => output::line(as_json(options, &time, &sights?))?,
            false => show(options, &time, &sights?)?,
        }
        shown += 1;
    }
    Ok(())
}

fn look(target: &Target, options: &Options, samples: &mut Samples) -> Result<Vec<(String, Sight)>> {
    let (mut earlier, mut sights) = (std::mem::take(samples), Vec::new());
    // A process that is exiting may have closed its view in /proc before it counts as ended.
    let replies = target.ask(options.timeout).or_else(|error| match earlier.is_empty() {
        true => Err(error),
        false => Ok(Vec::new()),
    })?;
    for (worker, reply) in replies {
        let mut latest = earlier.remove(&worker).flatten();
        let sight = match reply {
            Ok(Reply::Answer(answer)) => {
                let sample: Sample = serde_json::from_value(answer.snapshot.into())
                    .with_context(|| format!("worker {worker} answered in an unknown form"))?;
                let rates = latest.as_ref().map(|latest| sample.rates_since(latest));
                latest = Some(sample);
                rates.map_or(Sight::New, Sight::Rates)
            }
            Ok(Reply::Silence(reason)) => Sight::Silent(reason.into()),
            Err(error) => Sight::Silent(error.to_string()),
        };
        samples.insert(worker.clone(), latest);
        sights.push((worker, sight));
    }
    sights.extend(earlier.into_keys().map(|worker| (worker, Sight::Ended)));
    Ok(sights)
}

fn as_json(options: &Options, time: &str, sights: &[(String, Sight)]) -> Value {
    let workers = sights.iter().map(|(worker, sight)| match sight {
        Sight::Rates(rates) => json!({ "worker": worker, "state": "progressing", "rates": rates }),
        Sight::New => json!({ "worker": worker, "state": "new" }),
        Sight::Silent(reason) => json!({ "worker": worker, "state": "silent", "reason": reason }),
        Sight::Ended => json!({ "worker": worker, "state": "ended" }),
    });
    json!({ "pid": options.pid, "time": time, "workers": workers.collect::<Value>() })
}

fn show(options: &Options, time: &str, sights: &[(String, Sight)]) -> io::Result<()> {
    let (pid, is_screen) = (options.pid, io::stdout().is_terminal());
    let mut rows = Vec::new();
    for (worker, sight) in sights {
        match sight {
            Sight::Rates(rates) => rows.extend(rows_of(worker, rates)),
            Sight::New => rows.push(vec![format!("Worker {worker} gets rates from the next look")]),
            Sight::Silent(why) => rows.push(vec![format!("Worker {worker} gave no answer: {why}")]),
            Sight::Ended => rows.push(vec![format!("Worker {worker} has ended")]),
        }
    }
    rows.extend(sights.is_empty().then(|| vec!["It has no worker now".into()]));
    rows.push(Vec::new());
    output::line(format_args!(
        "{}Process {pid} at {time}",
        if is_screen { CLEAR_SCREEN } else { "" }
    ))?;
    output::table(rows)
}

fn rows_of(worker: &str, rates: &WorkerRates) -> Vec<Vec<String>> {
    let heading = std::iter::once(format!("Worker {worker}")).chain(COLUMNS.map(Into::into));
    let mut rows = vec![heading.collect(), rates_row("  all peers".into(), &rates.total)];
    for peer in rates.peers.iter().take(MOST_PEERS) {
        let by = peer.transport.as_ref().map_or(", connecting".into(), |it| format!(" by {it}"));
        rows.push(rates_row(format!("  {}{by}", peer.name), &peer.rates));
        let kinds = peer.rates.traffic.iter();
        rows.extend(kinds.map(|(kind, traffic)| traffic_row(format!("    {kind}"), traffic)));
        rows.extend(peer.lanes.iter().map(|lane| lane_row("lane", lane)));
        rows.extend(peer.queue_pairs.iter().map(|pair| lane_row("queue pair", pair)));
    }
    // A row with fewer cells would start the columns afresh.
    rows.iter_mut().for_each(|row: &mut Vec<_>| row.resize(1 + COLUMNS.len(), "-".into()));
    let others = rates.peers.len().saturating_sub(MOST_PEERS);
    rows.extend((others > 0).then(|| vec![format!("  and {others} quieter, which --json has")]));
    rows
}

fn rates_row(name: String, rates: &Rates) -> Vec<String> {
    let mut row = traffic_row(name, &rates.all);
    row.extend([count(rates.errors), count(rates.unexpected)]);
    row.extend([format!("{:.1}%", 100.0 * rates.credit_wait), rates.failovers.to_string()]);
    row
}

fn traffic_row(name: String, it: &Traffic) -> Vec<String> {
    vec![name, count(it.sent), count(it.received), bytes(it.bytes_sent), bytes(it.bytes_received)]
}

fn lane_row(what: &str, it: &Lane) -> Vec<String> {
    let name = format!("    {what} {} to {}", it.local, it.remote);
    vec![name, "-".into(), "-".into(), bytes(it.bytes_sent), bytes(it.bytes_received)]
}

fn count(rate: f64) -> String {
    format!("{rate:.*}", usize::from(rate > 0.0 && rate < 10.0))
}

fn bytes(rate: f64) -> String {
    output::size(rate.round() as usize)
}
