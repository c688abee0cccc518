//! The command line of `selvedge bench`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{bail, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, ValueEnum};
use selvedge::Transport;
use serde::{Deserialize, Serialize};

pub const MAX_SIZE: usize = 16 << 30;
pub const MAX_IDLE_PEERS: u16 = 4096;
pub const MAX_THREADS: u16 = 1024;
const SHORTEST_PASS: Duration = Duration::from_millis(1);
const LONGEST_PASS: Duration = Duration::from_secs(3600);

pub const EXAMPLES: &str = "\
Examples:
  selvedge bench
  selvedge bench tag-lat --transport shm --sizes 8,4K --json
  selvedge bench tag-lat tag-bw --sizes 8..64M --time 100ms --svg curves.svg
  selvedge bench put-rate atomic-rate --transport shm --threads 2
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

    /// Message lengths, such as 8,4K,1M, or 8..1M for each doubling [default: a few for each test]
    #[arg(long, value_name = "LIST", value_parser = sizes)]
    pub sizes: Vec<Sizes>,

    /// Where the messages' memory comes from
    #[arg(long, ignore_case = true, default_value = "plain")]
    pub buffers: Buffers,

    /// Give each side this many more peers, which connect, send once and stay quiet
    #[arg(long, value_name = "N", default_value_t = 0)]
    #[arg(value_parser = clap::value_parser!(u16).range(..=i64::from(MAX_IDLE_PEERS)))]
    pub idle_peers: u16,

    /// Run put-rate, put-bw, get-bw and atomic-rate from this many threads, each with a worker
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=i64::from(MAX_THREADS)))]
    pub threads: u16,

    /// Write and check every byte of the timed messages too, and not only of the first pass
    #[arg(long)]
    pub verify: bool,

    /// How long each timed pass takes [default: 400ms, or 100ms if no test is named]
    #[arg(long, value_name = "TIME", value_parser = pass_time)]
    pub time: Option<Duration>,

    /// Also plot each test's results against the messages' length
    #[arg(long, value_name = "FILE")]
    pub svg: Option<PathBuf>,

    /// Print one JSON object for each result
    #[arg(long)]
    pub json: bool,

    /// Wait at HOST:PORT for one --connect, which chooses the tests
    #[arg(long, value_name = "ADDR")]
    #[arg(conflicts_with_all = ["connect", "tests", "sizes", "buffers", "idle_peers", "threads", "transport", "verify", "time", "svg"])]
    pub listen: Option<String>,

    /// Measure against the --listen at HOST:PORT, instead of starting a second process
    #[arg(long, value_name = "ADDR")]
    pub connect: Option<String>,

    /// Be the second process, with the leader's address on standard input
    #[arg(long, hide = true)]
    pub follow: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize, Deserialize)]
pub enum Test {
    /// Half a round trip, in ns
    #[value(name = "tag-lat", alias = "tag_lat")]
    #[serde(rename = "tag-lat")]
    Latency,
    /// A flood with up to 64 in flight, in millions of messages a second
    #[value(name = "tag-rate", alias = "tag_rate")]
    #[serde(rename = "tag-rate")]
    Rate,
    /// The same flood, in GB/s
    #[value(name = "tag-bw", alias = "tag_bw")]
    #[serde(rename = "tag-bw")]
    Bandwidth,
    /// Half a round trip of active messages, in ns
    #[value(name = "am-lat", alias = "am_lat")]
    #[serde(rename = "am-lat")]
    ActiveLatency,
    /// A flood of active messages, in millions a second
    #[value(name = "am-rate", alias = "am_rate")]
    #[serde(rename = "am-rate")]
    ActiveRate,
    /// Half a round trip on a byte stream, with blocking calls, in ns
    #[value(name = "stream-lat", alias = "stream_lat")]
    #[serde(rename = "stream-lat")]
    StreamLatency,
    /// Blocking writes and reads of a byte stream, in GB/s
    #[value(name = "stream-bw", alias = "stream_bw")]
    #[serde(rename = "stream-bw")]
    StreamBandwidth,
    /// Half a round trip through a progress thread on each side, in ns
    #[value(name = "engine-lat", alias = "engine_lat")]
    #[serde(rename = "engine-lat")]
    EngineLatency,
    /// The share of a transfer's time that a progress thread hides behind computation, in %
    #[serde(rename = "overlap")]
    Overlap,
    /// Half a round trip of puts with a signal, in ns
    #[value(name = "put-lat", alias = "put_lat")]
    #[serde(rename = "put-lat")]
    PutLatency,
    /// A flood of puts and its flush, in millions a second
    #[value(name = "put-rate", alias = "put_rate")]
    #[serde(rename = "put-rate")]
    PutRate,
    /// The same flood, in GB/s
    #[value(name = "put-bw", alias = "put_bw")]
    #[serde(rename = "put-bw")]
    PutBandwidth,
    /// One whole get, in ns
    #[value(name = "get-lat", alias = "get_lat")]
    #[serde(rename = "get-lat")]
    GetLatency,
    /// Gets with up to 64 in flight, in GB/s
    #[value(name = "get-bw", alias = "get_bw")]
    #[serde(rename = "get-bw")]
    GetBandwidth,
    /// 64-bit fetch-and-adds, in millions a second
    #[value(name = "atomic-rate", alias = "atomic_rate")]
    #[serde(rename = "atomic-rate")]
    AtomicRate,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    Nanoseconds,
    MillionsPerSecond,
    GigabytesPerSecond,
    Percent,
}

impl Test {
    pub fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().into()).unwrap_or_default()
    }

    pub fn unit(self) -> Unit {
        match self {
            Self::Latency
            | Self::ActiveLatency
            | Self::StreamLatency
            | Self::EngineLatency
            | Self::PutLatency
            | Self::GetLatency => Unit::Nanoseconds,
            Self::Rate | Self::ActiveRate | Self::PutRate | Self::AtomicRate => {
                Unit::MillionsPerSecond
            }
            Self::Bandwidth | Self::StreamBandwidth | Self::PutBandwidth | Self::GetBandwidth => {
                Unit::GigabytesPerSecond
            }
            Self::Overlap => Unit::Percent,
        }
    }

    pub fn uses_stream(self) -> bool {
        matches!(self, Self::StreamLatency | Self::StreamBandwidth)
    }

    pub fn uses_engine(self) -> bool {
        self.uses_stream() || matches!(self, Self::EngineLatency | Self::Overlap)
    }

    /// Whether only the leader acts, on the follower's region.
    pub fn has_lanes(self) -> bool {
        self == Self::GetLatency || self.takes_threads()
    }

    pub fn is_one_sided(self) -> bool {
        self == Self::PutLatency || self.has_lanes()
    }

    fn takes_threads(self) -> bool {
        matches!(self, Self::PutRate | Self::PutBandwidth | Self::GetBandwidth | Self::AtomicRate)
    }

    /// Why it cannot be run in this way, and what to do.
    fn objection(self, size: usize, threads: u16) -> Option<&'static str> {
        if threads > 1 && !self.takes_threads() {
            Some("runs on one thread; --threads is for put-rate, put-bw, get-bw and atomic-rate")
        } else if self == Self::AtomicRate && size != 8 {
            Some("adds to a 64-bit word; give it the size 8, or none")
        } else if size == 0 && (self.uses_stream() || self.is_one_sided()) {
            Some("has no empty messages; give it sizes of 1 or more")
        } else {
            None
        }
    }

    fn default_sizes(self) -> &'static [usize] {
        match self {
            Self::Latency => &[8, 4 << 10],
            Self::Bandwidth => &[64 << 10, 1 << 20],
            Self::StreamBandwidth | Self::PutBandwidth | Self::GetBandwidth => &[64 << 10],
            Self::Overlap => &[4 << 20],
            _ => &[8],
        }
    }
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
    pub fn check(&self) -> anyhow::Result<()> {
        for (test, size) in self.wanted().into_iter().filter(|_| !self.tests.is_empty()) {
            if let Some(objection) = test.objection(size, self.threads) {
                bail!("{} {objection}", test.name());
            }
        }
        ensure!(
            !self.cases().is_empty(),
            "no test with --threads has empty messages; give sizes of 1 or more"
        );
        Ok(())
    }

    fn given_sizes(&self) -> Vec<usize> {
        self.sizes.iter().flat_map(|sizes| sizes.0.clone()).collect()
    }

    /// Each test with each of its sizes, less those that do not suit it.
    pub fn cases(&self) -> Vec<(Test, usize)> {
        let suits = |&(test, size): &(Test, usize)| test.objection(size, self.threads).is_none();
        self.wanted().into_iter().filter(suits).collect()
    }

    fn wanted(&self) -> Vec<(Test, usize)> {
        let tests = if self.tests.is_empty() { Test::value_variants() } else { &self.tests };
        let given = self.given_sizes();
        let sizes = |test: Test| if given.is_empty() { test.default_sizes() } else { &given };
        tests.iter().flat_map(|&test| sizes(test).iter().map(move |&size| (test, size))).collect()
    }
}

pub fn transport_named(name: &str) -> Option<Transport> {
    Transport::CHOICES.iter().copied().find(|choice| choice.name().eq_ignore_ascii_case(name))
}

pub fn transports() -> impl TypedValueParser<Value = Transport> {
    PossibleValuesParser::new(Transport::CHOICES.iter().map(|choice| choice.name()))
        .try_map(|name| transport_named(&name).ok_or("it is not a transport"))
}

fn pass_time(text: &str) -> anyhow::Result<Duration> {
    let time = crate::arguments::time(text)?;
    ensure!((SHORTEST_PASS..=LONGEST_PASS).contains(&time), "give a time from 1ms to 1h");
    Ok(time)
}

fn sizes(text: &str) -> Result<Sizes, String> {
    let size = |item: &str| match parse_size::Config::new().with_binary().parse_size(item.trim()) {
        Ok(size) if size <= MAX_SIZE as u64 => Ok(size as usize),
        Ok(_) => Err(format!("{item:?} is more than the longest message here, 16 GiB")),
        Err(_) => Err(format!("{item:?} is not a size; write sizes such as 8,4K,1M")),
    };
    let items = text.trim().trim_end_matches(',').split(',').map(str::trim);
    let mut sizes = Vec::new();
    for item in items {
        let (first, last) = item.split_once("..").unwrap_or((item, item));
        let (first, last) = (size(first)?, size(last)?);
        if first > last {
            return Err(format!("{item:?} is empty; put the smaller size first"));
        }
        let doubled = |&len: &usize| Some((2 * len).max(1)).filter(|&next| next <= last);
        sizes.extend(std::iter::successors(Some(first), doubled));
    }
    Ok(Sizes(sizes))
}
