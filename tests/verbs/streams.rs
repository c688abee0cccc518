//! Checked traffic with several operations in flight, each of which has to end exactly once.

use std::collections::HashMap;
use std::os::fd::AsRawFd;

use selvedge::{Buffer, Completion, Envelope, Error, ErrorKind, Peer, Request, Selector, Worker};

use crate::node::{Node, payload};
use crate::process::{PATIENCE, Process};
use crate::rig::context;

const WINDOW: usize = 4;
/// Keeps a stream apart from a test's other messages.
pub const CHANNEL: u16 = 7;

/// The ways in which a payload can travel.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Inline,
    Eager,
    Streamed,
    ReadPlain,
    ReadShared,
}

pub const KINDS: [Kind; 5] =
    [Kind::Inline, Kind::Eager, Kind::Streamed, Kind::ReadPlain, Kind::ReadShared];

impl Kind {
    pub fn len(self) -> usize {
        match self {
            Self::Inline => 8,
            Self::Eager => 9000,
            Self::Streamed => 100_001,
            Self::ReadPlain | Self::ReadShared => 300_001,
        }
    }

    fn buffer(self, bytes: Vec<u8>) -> Buffer {
        if self != Self::ReadShared {
            return bytes.into();
        }
        let mut buffer = context().allocate(bytes.len()).unwrap();
        buffer.copy_from_slice(&bytes);
        buffer.into()
    }
}

pub struct Stream {
    peer: Peer,
    is_sending: bool,
    /// Messages take these in turn.
    kinds: Vec<Kind>,
    /// How many messages to start, in all.
    pub count: u64,
    pub started: u64,
    pub succeeded: u64,
    open: HashMap<Request, u64>,
    /// The first, after which nothing more is started.
    pub error: Option<Error>,
}

impl Stream {
    pub fn new(peer: Peer, is_sending: bool, kinds: &[Kind], count: u64) -> Self {
        let (kinds, open) = (kinds.to_vec(), HashMap::new());
        Self { peer, is_sending, kinds, count, started: 0, succeeded: 0, open, error: None }
    }

    pub fn both_ways(peer: Peer, count: u64) -> [Self; 2] {
        [true, false].map(|is_sending| Self::new(peer, is_sending, &KINDS, count))
    }

    pub fn has_ended(&self) -> bool {
        self.open.is_empty() && (self.started >= self.count || self.error.is_some())
    }

    #[track_caller]
    pub fn assert_whole(&self) {
        assert_eq!(self.succeeded, self.count, "{:?}", self.error);
    }

    fn kind(&self, tag: u64) -> Kind {
        self.kinds[tag as usize % self.kinds.len()]
    }

    fn top_up(&mut self, worker: &mut Worker) {
        while self.open.len() < WINDOW && self.started < self.count && self.error.is_none() {
            let (tag, kind) = (self.started, self.kind(self.started));
            let request = if self.is_sending {
                let envelope = Envelope::new(self.peer, tag).channel(CHANNEL);
                worker.send(envelope, kind.buffer(payload(tag, kind.len())), 0)
            } else {
                let selector = Selector::any().from(self.peer).channel(CHANNEL);
                worker.receive(selector, kind.buffer(vec![0; kind.len()]), 0)
            };
            self.open.insert(request, tag);
            self.started += 1;
        }
    }

    fn take(&mut self, Completion { request, result, buffer, .. }: Completion) {
        let tag = self.open.remove(&request).unwrap();
        match result {
            Ok(status) => {
                assert_eq!(status.tag, tag);
                let expected = payload(tag, self.kind(tag).len());
                assert!(buffer.as_slice() == Some(&expected), "message {tag} is damaged");
                self.succeeded += 1;
            }
            Err(error) => {
                let blame = (error.kind(), error.peer());
                assert_eq!(blame, (ErrorKind::PeerFailed, Some(self.peer)), "{error}");
                self.error.get_or_insert(error);
            }
        }
    }
}

pub fn sleep_in_wait(worker: &mut Worker) {
    assert!(worker.wait(Some(PATIENCE)), "the streams have stalled");
}

pub fn sleep_in_own_poll(worker: &mut Worker) {
    if !worker.progress() && worker.arm() {
        let mut entry = libc::pollfd { fd: worker.as_raw_fd(), events: libc::POLLIN, revents: 0 };
        // SAFETY: the call is given one valid entry.
        let ready = unsafe { libc::poll(&mut entry, 1, PATIENCE.as_millis() as i32) };
        assert_ne!(ready, 0, "the descriptor never turned readable");
    }
}

/// Runs the streams to their ends. `steer` sees them whenever something has happened.
pub fn drive(
    worker: &mut Worker,
    streams: &mut [Stream],
    sleep: fn(&mut Worker),
    mut steer: impl FnMut(&mut [Stream]),
) {
    while !streams.iter().all(Stream::has_ended) {
        streams.iter_mut().for_each(|stream| stream.top_up(worker));
        sleep(worker);
        while let Some(completion) = worker.next_completion() {
            let owner = streams.iter_mut().find(|one| one.open.contains_key(&completion.request));
            owner.expect("an operation ended twice").take(completion);
        }
        steer(streams);
    }
}

/// Sends `count` messages of all kinds to each of `peers`, and receives as many.
pub fn exchange_with(worker: &mut Worker, peers: &[Peer], count: u64, sleep: fn(&mut Worker)) {
    let mut streams: Vec<_> = peers.iter().flat_map(|&to| Stream::both_ways(to, count)).collect();
    drive(worker, &mut streams, sleep, |_| {});
    streams.iter().for_each(Stream::assert_whole);
}

pub fn exchange_with_newest(me: &mut Node) {
    let (peer, count) = (me.peer(), me.get("count"));
    exchange_with(me.worker(), &[peer], count, sleep_in_wait);
}

/// Has `count` messages of all kinds go each way between each side's newest peer.
#[track_caller]
pub fn exchange(a: &mut Process, b: &mut Process, count: u64) {
    b.set("count", count).begin(exchange_with_newest);
    a.set("count", count).run(exchange_with_newest);
    b.finish();
}

/// Checks that nothing which has ended ends again, once the adapter has flushed its queues.
pub fn assert_no_more_completions(worker: &mut Worker) {
    while worker.wait(Some(std::time::Duration::from_millis(100))) {
        assert!(worker.next_completion().is_none(), "an operation ended twice");
    }
}
