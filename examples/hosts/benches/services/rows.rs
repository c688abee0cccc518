//! What is measured.

use std::time::Duration;

/// The length of a request and of its answer.
pub const LEN: usize = 64;
pub const TASKS: usize = 64;

#[derive(Clone, Copy, PartialEq)]
pub enum Work {
    /// One task makes call after call.
    Call,
    /// The same from `main`, which is not one of the runtime's threads.
    CallFromMain,
    /// The 99th percentile of those.
    Tail,
    ManyCalls,
    /// The processor time of both processes, at 1,000 calls a second.
    PacedCalls,
    /// The 99th percentile of those.
    PacedTail,
    Stream,
    PacedStream,
    BlockingStream,
    /// The same, with a server that computes for 100 µs before it answers, as a database would.
    BlockingQuery,
    /// The same from four threads, each with a stream, and with queries of 10 µs.
    BlockingQueries,
    Open,
    Unary,
    Download,
}

impl Work {
    /// How long the server computes, if the row's streams block.
    pub fn query_time(self) -> Option<Duration> {
        match self {
            Self::BlockingStream => Some(Duration::ZERO),
            Self::BlockingQuery => Some(Duration::from_micros(100)),
            Self::BlockingQueries => Some(Duration::from_micros(10)),
            _ => None,
        }
    }

    pub fn unit(self) -> &'static str {
        match self {
            Self::ManyCalls => "1,000/s",
            Self::Download => "MB/s",
            _ => "µs",
        }
    }
}

pub struct Row {
    pub name: &'static str,
    pub work: Work,
    pub has_engine: bool,
    /// A thread computes on each core meanwhile.
    pub has_busy_cores: bool,
}

const fn driver(name: &'static str, work: Work) -> Row {
    Row { name, work, has_engine: false, has_busy_cores: false }
}

const fn engine(name: &'static str, work: Work) -> Row {
    Row { has_engine: true, ..driver(name, work) }
}

const fn busy(row: Row) -> Row {
    Row { has_busy_cores: true, ..row }
}

pub const ROWS: [Row; 23] = [
    driver("call", Work::Call),
    driver("call-main", Work::CallFromMain),
    engine("call-engine", Work::Call),
    engine("call-engine-main", Work::CallFromMain),
    driver("many", Work::ManyCalls),
    engine("many-engine", Work::ManyCalls),
    driver("stream", Work::Stream),
    engine("stream-engine", Work::Stream),
    engine("blocking", Work::BlockingStream),
    engine("blocking-query", Work::BlockingQuery),
    engine("blocking-queries", Work::BlockingQueries),
    driver("open", Work::Open),
    engine("open-engine", Work::Open),
    driver("tonic-unary", Work::Unary),
    driver("tonic-download", Work::Download),
    driver("cpu", Work::PacedCalls),
    engine("cpu-engine", Work::PacedCalls),
    driver("cpu-stream", Work::PacedStream),
    driver("tail", Work::Tail),
    busy(driver("busy-tail", Work::Tail)),
    busy(engine("busy-tail-engine", Work::Tail)),
    busy(driver("busy-paced-tail", Work::PacedTail)),
    busy(engine("busy-paced-tail-engine", Work::PacedTail)),
];
