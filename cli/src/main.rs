//! The `selvedge` command.

mod arguments;
mod bench;
mod info;
mod inspect;
mod mpj;
mod output;
mod picture;
mod run;
mod torus;
mod tune;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

const EXAMPLES: &str = "\
Examples:
  selvedge info                      what this machine gets, and why
  selvedge bench tag-lat tag-bw      latency and bandwidth on each transport
  selvedge run -n 4 -- ./solver      a job of four ranks
  selvedge inspect 4242              what that process is waiting for";

const COMPLETIONS_EXAMPLES: &str = "\
Examples:
  source <(selvedge completions bash)
  selvedge completions fish > ~/.config/fish/completions/selvedge.fish";

/// Describes, measures and tunes the transports that Selvedge has on this machine, starts jobs, looks into
/// stuck ones, and plans torus machines.
#[derive(Parser)]
#[command(name = "selvedge", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Show the topology, placement, transports, protocols and settings
    #[command(after_help = info::EXAMPLES)]
    Info {
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Measure latency, message rate, bandwidth and overlap between two processes
    #[command(after_help = bench::EXAMPLES)]
    Bench(bench::Options),
    /// Measure this machine's switches between protocols, and print the best settings
    #[command(after_help = tune::EXAMPLES)]
    Tune(tune::Options),
    /// Start a job's ranks on this host
    #[command(after_help = run::EXAMPLES)]
    Run(run::Options),
    /// Start an MPJ Express program
    #[command(after_help = mpj::EXAMPLES)]
    Mpj(mpj::Options),
    /// Show what a running process's workers are waiting for, their rates or their metrics
    #[command(after_help = inspect::EXAMPLES)]
    Inspect(inspect::Options),
    /// Partition a machine that is wired as a torus, or compare wirings
    #[command(subcommand)]
    Torus(torus::Command),
    /// Print the script that completes this command's words in a shell
    #[command(after_help = COMPLETIONS_EXAMPLES)]
    Completions {
        #[arg(ignore_case = true)]
        shell: Shell,
    },
}

/// The command's own tuning, which the environment overrides.
fn builder() -> selvedge::Builder {
    selvedge::Context::builder().set("log", "warn")
}

/// Allows as many descriptors as can be had, and gives the old limit.
fn raise_descriptor_limit() -> Rlimit {
    let old = getrlimit(Resource::Nofile);
    _ = setrlimit(Resource::Nofile, Rlimit { current: old.maximum, ..old });
    old
}

fn print_completions(shell: Shell) -> anyhow::Result<()> {
    // The generator panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "selvedge", &mut script);
    Ok(output::line(String::from_utf8(script)?.trim_end())?)
}

fn main() -> ExitCode {
    let succeeded = |()| ExitCode::SUCCESS;
    let result = match Cli::parse().command {
        Command::Info { json } => info::run(json).map(succeeded),
        Command::Bench(options) => bench::run(&options).map(succeeded),
        Command::Tune(options) => tune::run(&options).map(succeeded),
        Command::Completions { shell } => print_completions(shell).map(succeeded),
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
