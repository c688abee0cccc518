//! Runs each test that was asked for on each transport.

use anyhow::Result;
use selvedge::Transport;

use super::control::Pass;
use super::leader::{Leader, Line};
use super::options::Options;
use super::pacing;
use super::report::Report;
use crate::output;

pub fn run(options: &Options) -> Result<()> {
    options.check()?;
    let mut leader = Leader::start(options.connect.as_deref(), &options.transport)?;
    let transports = leader.transports.clone();
    let mut report = Report::new(options, transports.len(), leader.places.clone());
    let measured = transports
        .into_iter()
        .take_while(|_| !is_unwanted(options))
        .try_for_each(|transport| measure(&mut leader, options, transport, &mut report));
    // What was measured before a failure is still printed.
    let printed = report.finish();
    measured?;
    leader.finish()?;
    printed
}

fn is_unwanted(options: &Options) -> bool {
    output::has_reader_gone() && options.svg.is_none()
}

fn measure(
    leader: &mut Leader,
    options: &Options,
    transport: Transport,
    report: &mut Report,
) -> Result<()> {
    match leader.open(transport, options.idle_peers, None) {
        Ok(line) => run_cases(leader, line, options, report),
        Err(error) if options.transport.is_empty() => {
            report.skip(transport, &error);
            Ok(())
        }
        Err(error) => Err(error.context(format!("cannot measure {transport}"))),
    }
}

fn run_cases(
    leader: &mut Leader,
    mut line: Line,
    options: &Options,
    report: &mut Report,
) -> Result<()> {
    let Options { buffers, verify, threads, .. } = *options;
    let usual = if options.tests.is_empty() { pacing::BRIEFLY_TIMED } else { pacing::TIMED };
    for (test, size) in options.cases().into_iter().take_while(|_| !is_unwanted(options)) {
        report.begin(test, line.transport, size);
        let pass = Pass { test, size, count: 2, threads, buffers, verify };
        let (measured, other_cpus) =
            leader.measure(&mut line, pass, options.time.unwrap_or(usual))?;
        report.add(measured, line.transport, &other_cpus)?;
    }
    line.close()
}
