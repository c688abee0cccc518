//! Streams, and the means to use both ends of one from a single thread.

pub mod ending;
pub mod flow;
pub mod malformed;
pub mod model;
pub mod opening;
pub mod waiting;

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::pin::Pin;
use std::task::{self, Poll};

use selvedge::*;

use crate::rig::*;

const RING: usize = 4096;
const SMALL_RINGS: Settings = &[("stream_buffer", "4KiB")];

fn poll_once(new: &mut NewStream) -> Option<Result<Stream, Error>> {
    match Pin::new(new).poll(&mut task::Context::from_waker(task::Waker::noop())) {
        Poll::Ready(result) => Some(result.inspect(|stream| stream.set_nonblocking(true))),
        Poll::Pending => None,
    }
}

fn unless_blocked<T>(result: io::Result<T>) -> Option<io::Result<T>> {
    let is_blocked = matches!(&result, Err(error) if error.kind() == io::ErrorKind::WouldBlock);
    (!is_blocked).then_some(result)
}

/// Writes what fits now.
#[track_caller]
pub fn write_some(mut stream: &Stream, bytes: &[u8]) -> usize {
    unless_blocked(stream.write(bytes)).map_or(0, Result::unwrap)
}

/// Adds what has arrived to `bytes`, and says how the stream ended if it has.
pub fn read_some(mut stream: &Stream, bytes: &mut Vec<u8>) -> Option<Result<(), io::ErrorKind>> {
    unless_blocked(stream.read_to_end(bytes)).map(|end| end.map(drop).map_err(|e| e.kind()))
}

/// Every stream here is non-blocking.
impl Pair {
    #[track_caller]
    fn resolve(&mut self, mut new: NewStream) -> Result<Stream, Error> {
        self.until_some(|_| poll_once(&mut new))
    }

    #[track_caller]
    fn open(&mut self, port: u16) -> Result<Stream, Error> {
        let new = self.a.worker.open_stream(self.a.other, port);
        self.resolve(new)
    }

    /// `a`'s end of a new stream, and `b`'s.
    #[track_caller]
    pub fn stream(&mut self) -> (Stream, Stream) {
        let listener = self.b.bind(0).unwrap();
        (self.open(listener.port()).unwrap(), self.resolve(listener.accept()).unwrap())
    }

    /// Writes to a stream that nobody reads until it takes no more, and gives what it took.
    #[track_caller]
    fn fill(&mut self, stream: &Stream, most: usize) -> Vec<u8> {
        let (mut bytes, mut count) = (pattern(8, most + 1), 0);
        while let written @ 1.. = write_some(stream, &bytes[count..]) {
            count += written;
            assert!(count <= most, "a stream that nobody reads took more than {most} bytes");
            self.settle();
        }
        bytes.truncate(count);
        bytes
    }

    /// Checks that `len` bytes go from one end to the other.
    #[track_caller]
    fn carry(&mut self, from: &Stream, to: &Stream, len: usize) {
        let (sent, mut count, mut got) = (pattern(len as u64, len), 0, Vec::new());
        self.until(|_| {
            count += write_some(from, &sent[count..]);
            assert_eq!(read_some(to, &mut got), None);
            got.len() >= len
        });
        assert!(got == sent, "{len} bytes were damaged");
    }

    /// Checks that a stream gives `expected`, and then ends as `end` says.
    #[track_caller]
    fn expect_rest(&mut self, stream: &Stream, expected: &[u8], end: Result<(), io::ErrorKind>) {
        let mut got = Vec::new();
        let ended = self.until_some(|_| read_some(stream, &mut got));
        assert_eq!((got.len(), ended), (expected.len(), end));
        assert!(got == expected, "the bytes were damaged");
    }

    /// Writes until that fails. Writes may succeed until the news has crossed.
    #[track_caller]
    fn write_failure(&mut self, mut stream: &Stream) -> io::Error {
        self.until_some(|_| unless_blocked(stream.write(&[0]))?.err())
    }
}
