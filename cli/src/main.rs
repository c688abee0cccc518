//! The `selvedge` command.

mod bench;
mod info;
mod inspect;
mod mpj;
mod output;
mod run;
mod torus;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Describes and measures the transports that Selvedge has on this machine, starts jobs, looks into
/// stuck ones, and plans torus machines.
#[derive(Parser)]
#[command(name = "selvedge", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Show the topology, placement, transports, protocols and settings
    Info {
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Measure latency, message rate, bandwidth and overlap between two processes
    #[command(after_help = bench::EXAMPLES)]
    Bench(bench::Options),
    /// Start a job's ranks on this host
    #[command(after_help = run::EXAMPLES)]
    Run(run::Options),
    /// Start an MPJ Express program
    #[command(after_help = mpj::EXAMPLES)]
    Mpj(mpj::Options),
    /// Show what a running process's workers are waiting for
    #[command(after_help = inspect::EXAMPLES)]
    Inspect(inspect::Options),
    /// Partition a machine that is wired as a torus, or compare wirings
    #[command(subcommand)]
    Torus(torus::Command),
}

/// The command's own tuning, which the environment overrides.
fn builder() -> selvedge::Builder {
    selvedge::Context::builder().set("log", "warn")
}

fn main() -> ExitCode {
    let succeeded = |()| ExitCode::SUCCESS;
    let result = match Cli::parse().command {
        Command::Info { json } => info::run(json).map(succeeded),
        Command::Bench(options) => bench::run(&options).map(succeeded),
        Command::Inspect(options) => inspect::run(&options).map(succeeded),
        Command::Run(options) => run::run(&options),
        Command::Mpj(options) => mpj::run(options),
        Command::Torus(command) => torus::run(&command).map(succeeded),
    };
    result.unwrap_or_else(|error| {
        eprintln!("selvedge: {error:#}");
        ExitCode::FAILURE
    })
}
