//! Checked traffic with several operations in flight, each of which has to end exactly once.

mod accesses;
mod active;
mod bytes;
mod collectives;
mod messages;
mod transfers;

use std::collections::BTreeMap;
use std::os::fd::AsRawFd;

pub use messages::{CHANNEL, KINDS, Kind};
use selvedge::{Buffer, Completion, Error, ErrorKind, Peer, Request, Status, Worker};
pub use transfers::{TRANSFERS, Transfer, hear, tell};

use crate::node::Node;
use crate::process::{PATIENCE, Process};

const WINDOW: usize = 4;

/// One side's part in a kind of traffic.
trait Part {
    fn start(&mut self, worker: &mut Worker, peer: Peer, number: u64) -> Request;

    /// Sees each operation that has succeeded.
    fn check(&mut self, _number: u64, _status: Status, _buffer: Buffer) {}

    /// Does what has no completion, and says how many pieces of that have succeeded.
    fn tend(&mut self, _worker: &mut Worker) -> u64 {
        0
    }

    /// Sees the end, once the peer has failed and nothing is in flight.
    fn mourn(&mut self, _worker: &mut Worker, _peer: Peer) {}

    fn window(&self) -> usize {
        WINDOW
    }
}

pub struct Flow {
    peer: Peer,
    part: Box<dyn Part>,
    /// How many operations to start, in all.
    pub count: u64,
    pub started: u64,
    pub succeeded: u64,
    open: BTreeMap<u64, Request>,
    /// Its operations were cancelled, or given deadlines.
    is_given_up: bool,
    /// The first, after which nothing more is started.
    pub error: Option<Error>,
}

impl Flow {
    fn new(peer: Peer, part: Box<dyn Part>, count: u64) -> Self {
        let (started, succeeded, open, is_given_up, error) = Default::default();
        Self { peer, part, count, started, succeeded, open, is_given_up, error }
    }

    /// Sends and receives of every kind.
    pub fn both_ways(peer: Peer, count: u64) -> [Self; 2] {
        let part = |is_sending| messages::Messages { is_sending, kinds: KINDS.into() };
        [true, false].map(|is_sending| Self::new(peer, Box::new(part(is_sending)), count))
    }

    pub fn has_ended(&self) -> bool {
        self.open.is_empty() && (self.started >= self.count || self.error.is_some())
    }

    #[track_caller]
    pub fn assert_whole(&self) {
        assert_eq!(self.succeeded, self.count, "{:?}", self.error);
    }

    /// Starts no more, and gives what is in flight. The newest comes first, so that no receive
    /// which is cancelled leaves its message to a later one.
    pub fn give_up(&mut self) -> Vec<Request> {
        (self.count, self.is_given_up) = (self.started, true);
        self.open.values().rev().copied().collect()
    }

    /// Checks what the peer's failure has left, and lets go of it.
    pub fn mourn(mut self, worker: &mut Worker) {
        self.part.mourn(worker, self.peer);
    }

    fn top_up(&mut self, worker: &mut Worker) {
        self.succeeded += self.part.tend(worker);
        let window = self.part.window();
        while self.open.len() < window && self.started < self.count && self.error.is_none() {
            self.open.insert(self.started, self.part.start(worker, self.peer, self.started));
            self.started += 1;
        }
    }

    /// Takes a request out of those in flight, and gives its number.
    fn close(&mut self, request: Request) -> Option<u64> {
        self.open.iter().find(|open| *open.1 == request).map(|open| *open.0).inspect(|number| {
            self.open.remove(number);
        })
    }

    fn take(&mut self, number: u64, Completion { result, buffer, .. }: Completion) {
        match result {
            Ok(status) => {
                self.part.check(number, status, buffer);
                self.succeeded += 1;
            }
            Err(error) => {
                if !(self.is_given_up && was_given_up(&error)) {
                    assert_blames(&error, self.peer);
                }
                self.error.get_or_insert(error);
            }
        }
    }
}

fn was_given_up(error: &Error) -> bool {
    // The last is for the collectives that follow one which was cancelled.
    matches!(error.kind(), ErrorKind::Cancelled | ErrorKind::TimedOut | ErrorKind::Withdrawn)
}

#[track_caller]
pub fn assert_blames(error: &Error, peer: Peer) {
    assert_eq!((error.kind(), error.peer()), (ErrorKind::PeerFailed, Some(peer)), "{error}");
}

pub fn sleep_in_wait(worker: &mut Worker) {
    assert!(worker.wait(Some(PATIENCE)), "the flows have stalled");
}

pub fn sleep_in_own_poll(worker: &mut Worker) {
    if !worker.progress() && worker.arm() {
        let mut entry = libc::pollfd { fd: worker.as_raw_fd(), events: libc::POLLIN, revents: 0 };
        // SAFETY: the call is given one valid entry.
        let ready = unsafe { libc::poll(&mut entry, 1, PATIENCE.as_millis() as i32) };
        assert_ne!(ready, 0, "the descriptor never turned readable");
    }
}

/// Runs the flows to their ends. `steer` sees them whenever something has happened.
pub fn drive(
    worker: &mut Worker,
    flows: &mut [Flow],
    sleep: fn(&mut Worker),
    mut steer: impl FnMut(&mut Worker, &mut [Flow]),
) {
    while !flows.iter().all(Flow::has_ended) {
        flows.iter_mut().for_each(|flow| flow.top_up(worker));
        if !flows.iter().all(Flow::has_ended) {
            sleep(worker);
        }
        while let Some(completion) = worker.next_completion() {
            let owner = flows.iter_mut().find_map(|it| Some((it.close(completion.request)?, it)));
            let (number, flow) = owner.expect("an operation ended twice");
            flow.take(number, completion);
        }
        steer(worker, flows);
    }
}

/// Sends `count` messages of all kinds to each of `peers`, and receives as many.
pub fn exchange_with(worker: &mut Worker, peers: &[Peer], count: u64, sleep: fn(&mut Worker)) {
    let mut flows: Vec<_> = peers.iter().flat_map(|&to| Flow::both_ways(to, count)).collect();
    drive(worker, &mut flows, sleep, |_, _| {});
    flows.iter().for_each(Flow::assert_whole);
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
