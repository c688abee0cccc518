//! The `selvedge` command.

mod bench;
mod info;
mod inspect;
mod output;
mod run;

use std::io;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Describes and measures the transports that Selvedge has on this machine, starts jobs, and looks
/// into stuck ones.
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
    /// Show what a running process's workers are waiting for
    #[command(after_help = inspect::EXAMPLES)]
    Inspect(inspect::Options),
}

/// The command's own tuning, which the environment overrides.
fn builder() -> selvedge::Builder {
    selvedge::Context::builder().set("log", "warn")
}

fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Info { json } => info::run(json),
        Command::Bench(options) => bench::run(&options),
        Command::Inspect(options) => inspect::run(&options),
        Command::Run(options) => match run::run(&options) {
            Ok(code) => return code,
            Err(error) => Err(error),
        },
    };
    let Err(error) = result else { return ExitCode::SUCCESS };
    // A reader such as `head` has all that it wants.
    if error.downcast_ref::<io::Error>().is_some_and(|e| e.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    eprintln!("selvedge: {error:#}");
    ExitCode::FAILURE
}
