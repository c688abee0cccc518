//! Races a tokio service on Selvedge against the same service on tokio's TCP, on loopback.
//!
//! ```sh
//! cargo bench -p selvedge-hosts --bench services -- --rounds 5 call tonic
//! ```

mod client;
#[path = "../../examples/grpc/echo.rs"]
mod echo;
mod network;
mod rows;
mod server;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use std::{hint, thread};

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};
use network::Side;
use rows::{ROWS, Row};
use selvedge_hosts::Process;

#[derive(Parser)]
struct Options {
    /// Runs only the rows whose names start with one of these.
    rows: Vec<String>,
    #[arg(long, default_value_t = 5)]
    rounds: usize,
    /// How long each run is timed.
    #[arg(long, default_value_t = 500)]
    millis: u64,
    /// Runs one row once, on this side alone, as for a profiler.
    #[arg(long)]
    side: Option<Side>,
    #[arg(long, hide = true)]
    serve: bool,
    /// Cargo passes it.
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> Result<()> {
    let options = Options::parse();
    let Some(side) = options.side else { return race(&options) };
    let row = ROWS.iter().find(|row| options.rows == [row.name]);
    let row = row.ok_or_else(|| anyhow::anyhow!("--side needs one row's whole name"))?;
    let runtime = tokio::runtime::Runtime::new()?;
    if options.serve {
        return runtime.block_on(server::run(row, side));
    }
    let server = Process::start(&[row.name, "--side", side.name(), "--serve"])?;
    let time = Duration::from_millis(options.millis);
    println!("{}", runtime.block_on(client::run(row, side, server, time))?);
    Ok(())
}

fn race(options: &Options) -> Result<()> {
    let is_chosen = |row: &&Row| options.rows.iter().any(|it| row.name.starts_with(it));
    let rows: Vec<_> =
        ROWS.iter().filter(|row| options.rows.is_empty() || is_chosen(row)).collect();
    ensure!(!rows.is_empty(), "the rows are {}", ROWS.map(|row| row.name).join(", "));
    ensure!(options.rounds > 0, "--rounds must be at least 1");
    println!("| Row | Unit | Sockets | shm | Ratio | TCP | Ratio |\n|{}", " --- |".repeat(7));
    for row in rows {
        let round =
            |_| Side::value_variants().iter().map(|&it| measure(row, it, options)).collect();
        let rounds: Vec<Vec<f64>> = (0..options.rounds).map(round).collect::<Result<_>>()?;
        let spread = |figure: &dyn Fn(&[f64]) -> f64| {
            let mut figures: Vec<f64> = rounds.iter().map(|round| figure(round)).collect();
            figures.sort_by(f64::total_cmp);
            [figures.len() / 2, 0, figures.len() - 1].map(|at| figures[at])
        };
        print!("| {} | {} | {:.1} |", row.name, row.work.unit(), spread(&|it| it[0])[0]);
        for side in 1..3 {
            let [median, least, most] = spread(&|it| it[side] / it[0]);
            print!(" {:.1} | {median:.2} ({least:.2} to {most:.2}) |", spread(&|it| it[side])[0]);
        }
        println!();
    }
    Ok(())
}

fn measure(row: &Row, side: Side, options: &Options) -> Result<f64> {
    let rivals = if row.has_busy_cores { thread::available_parallelism()?.get() } else { 0 };
    let is_over = AtomicBool::new(false);
    let run = || {
        let millis = options.millis.to_string();
        let mut client = Process::start(&[row.name, "--side", side.name(), "--millis", &millis])?;
        let figure = client.hear()?.parse()?;
        client.finish()?;
        Ok(figure)
    };
    thread::scope(|scope| {
        for _ in 0..rivals {
            scope.spawn(|| {
                while !is_over.load(Relaxed) {
                    hint::spin_loop();
                }
            });
        }
        let figure = run();
        is_over.store(true, Relaxed);
        figure
    })
}
