//! A byte stream, which the leading side writes.

use std::io;
use std::task::{Context, Poll, Waker};

use selvedge::{Peer, Request, Stream, Worker};

use super::transfers::{await_note, hear, tell};
use super::{Part, assert_blames};
use crate::node::payload;
use crate::process::PATIENCE;

pub struct Bytes {
    stream: Stream,
    is_writing: bool,
    /// The stream repeats this. Its length is odd, so that it never lines up with a ring.
    period: Vec<u8>,
    at: usize,
}

impl Bytes {
    pub fn new(worker: &mut Worker, peer: Peer, is_writing: bool) -> Self {
        let stream = if is_writing {
            let port = hear(worker, peer) as u16;
            worker.open_stream(peer, port).wait_on(worker, Some(PATIENCE))
        } else {
            let listener = worker.bind(0).unwrap();
            tell(worker, peer, listener.port().into());
            listener.accept().wait_on(worker, Some(PATIENCE))
        };
        Self { stream: stream.unwrap(), is_writing, period: payload(0, 50_021), at: 0 }
    }

    fn advance(&mut self) -> Poll<io::Result<()>> {
        let (context, rest) = (&mut Context::from_waker(Waker::noop()), &self.period[self.at..]);
        let moved = if self.is_writing {
            self.stream.poll_write(context, rest)
        } else {
            let mut room = vec![0; rest.len()];
            self.stream.poll_read(context, &mut room).map_ok(|len| {
                assert!(len > 0 && room[..len] == rest[..len], "the stream is damaged");
                len
            })
        };
        moved.map_ok(|len| self.at = (self.at + len) % self.period.len())
    }
}

impl Part for Bytes {
    fn start(&mut self, worker: &mut Worker, peer: Peer, _: u64) -> Request {
        await_note(worker, peer)
    }

    fn tend(&mut self, worker: &mut Worker) -> u64 {
        let has_moved = matches!(self.advance(), Poll::Ready(Ok(())));
        if has_moved {
            worker.waker().wake();
        }
        has_moved.into()
    }

    fn mourn(&mut self, _: &mut Worker, peer: Peer) {
        let error = loop {
            match self.advance() {
                Poll::Ready(Ok(())) => assert!(!self.is_writing, "a write still succeeds"),
                Poll::Ready(Err(error)) => break error,
                Poll::Pending => panic!("the stream still waits"),
            }
        };
        assert_eq!(error.kind(), io::ErrorKind::ConnectionReset, "{error}");
        assert_blames(error.get_ref().unwrap().downcast_ref().unwrap(), peer);
    }
}
