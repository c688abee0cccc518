//! `selvedge torus`: partitions of a machine, and how well its wiring serves a workload.

mod allocate;
mod chart;
mod drawing;
mod replay;
mod simulate;
mod swf;
mod wiring;
mod workload;

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use anyhow::Result;
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;

use crate::picture::save;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print the units, links and switch settings of a partition
    #[command(after_help = allocate::EXAMPLES)]
    Allocate(allocate::Options),
    /// Replay a job log on some wirings, and compare their utilization
    #[command(after_help = simulate::EXAMPLES)]
    Simulate(simulate::Options),
}

pub fn run(command: &Command) -> Result<()> {
    match command {
        Command::Allocate(options) => allocate::run(options),
        Command::Simulate(options) => simulate::run(options),
    }
}

/// A file's text, whether it is plain or gzipped.
fn open(path: &Path) -> Result<impl BufRead> {
    let mut file = BufReader::new(File::open(path)?);
    let bytes: Box<dyn Read> = match file.fill_buf()? {
        [0x1f, 0x8b, ..] => Box::new(MultiGzDecoder::new(file)),
        _ => Box::new(file),
    };
    let mut decoder = DecodeReaderBytesBuilder::new();
    let decoder = decoder.encoding(Some(encoding_rs::UTF_8)).bom_override(true).strip_bom(true);
    Ok(BufReader::new(decoder.build(bytes)))
}
