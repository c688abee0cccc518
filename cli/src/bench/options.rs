//! The command line of `selvedge bench`.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, ValueEnum};
use selvedge::Transport;
use serde::{Deserialize, Serialize};

pub const MAX_SIZE: usize = 16 << 30;
pub const MAX_IDLE_PEERS: u16 = 4096;

pub const EXAMPLES: &str = "\
Examples:
  selvedge bench
  selvedge bench tag-lat --transport shm --sizes 8,4K --json
  SELVEDGE_KEY=secret selvedge bench --listen 0.0.0.0:7400    (on one host)
  SELVEDGE_KEY=secret selvedge bench --connect node7:7400     (on another)";

#[derive(Args)]
pub struct Options {
    /// The tests to run [default: all]
    #[arg(value_name = "TEST", ignore_case = true, value_delimiter = ',')]
    pub tests: Vec<Test>,

    /// The transports to measure; one that is unusable is an error [default: all that work]
    #[arg(long, ignore_case = true, value_delimiter = ',', value_parser = transports())]
    pub transport: Vec<Transport>,

    /// Message lengths, such as 8,4K,1M [default: a few for each test]
    #[arg(long, value_name = "LIST", value_parser = sizes)]
    pub sizes: Vec<Sizes>,

    /// Where the messages' memory comes from
    #[arg(long, ignore_case = true, default_value = "plain")]
    pub buffers: Buffers,

    /// Give each side this many more peers, which connect, send once and stay quiet
    #[arg(long, value_name = "N", default_value_t = 0)]
    #[arg(value_parser = clap::value_parser!(u16).range(..=i64::from(MAX_IDLE_PEERS)))]
    pub idle_peers: u16,

    /// Write and check every byte of the timed messages too, and not only of the first pass
    #[arg(long)]
    pub verify: bool,

    /// Print one JSON object for each result
    #[arg(long)]
    pub json: bool,

    /// Wait at HOST:PORT for one --connect, which chooses the tests
    #[arg(long, value_name = "ADDR")]
    #[arg(conflicts_with_all = ["connect", "tests", "sizes", "buffers", "idle_peers", "transport", "verify"])]
    pub listen: Option<String>,

    /// Measure against the --listen at HOST:PORT, instead of starting a second process
    #[arg(long, value_name = "ADDR")]
    pub connect: Option<String>,

    /// Be the second process, with the leader's address on standard input
    #[arg(long, hide = true)]
    pub follow: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
pub enum Test {
    /// Half a round trip, in ns
    #[value(name = "tag-lat", alias = "tag_lat")]
    #[serde(rename = "tag-lat")]
    Latency,
    /// A stream with up to 64 in flight, in millions of messages a second
    #[value(name = "tag-rate", alias = "tag_rate")]
    #[serde(rename = "tag-rate")]
    Rate,
    /// The same stream, in GB/s
    #[value(name = "tag-bw", alias = "tag_bw")]
    #[serde(rename = "tag-bw")]
    Bandwidth,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Buffers {
    /// Ordinary heap memory
    Plain,
    /// The library's allocator
    Shared,
}

#[derive(Clone)]
pub struct Sizes(Vec<usize>);

impl Options {
    /// Each test with each of its sizes.
    pub fn cases(&self) -> Vec<(Test, usize)> {
        let tests = if self.tests.is_empty() { Test::value_variants() } else { &self.tests };
        let given: Vec<usize> = self.sizes.iter().flat_map(|sizes| sizes.0.clone()).collect();
        let sizes = |test| match test {
            _ if !given.is_empty() => given.clone(),
            Test::Latency => vec![8, 4 << 10],
            Test::Rate => vec![8],
            Test::Bandwidth => vec![64 << 10, 1 << 20],
        };
        tests
            .iter()
            .flat_map(|&test| sizes(test).into_iter().map(move |size| (test, size)))
            .collect()
    }
}

pub fn transport_named(name: &str) -> Option<Transport> {
    Transport::CHOICES.iter().copied().find(|choice| choice.name().eq_ignore_ascii_case(name))
}

fn transports() -> impl TypedValueParser<Value = Transport> {
    PossibleValuesParser::new(Transport::CHOICES.iter().map(|choice| choice.name()))
        .try_map(|name| transport_named(&name).ok_or("it is not a transport"))
}

fn sizes(text: &str) -> Result<Sizes, String> {
    let size = |item: &str| match parse_size::Config::new().with_binary().parse_size(item) {
        Ok(size) if size <= MAX_SIZE as u64 => Ok(size as usize),
        Ok(_) => Err(format!("{item:?} is more than the longest message here, 16 GiB")),
        Err(_) => Err(format!("{item:?} is not a size; write sizes such as 8,4K,1M")),
    };
    let items = text.trim().trim_end_matches(',').split(',').map(str::trim);
    items.map(size).collect::<Result<_, _>>().map(Sizes)
}
