//! A child process's worker, and the checked traffic that steps are made of.

use std::collections::HashMap;
use std::fmt::{Debug, Display};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::str::FromStr;
use std::time::Instant;

use selvedge::{Context, Envelope, Error, Event, Path, Peer, Request, Selector, Status, Worker};

use crate::process::PATIENCE;

/// In a slot, in the ring's area, and by rendezvous in one chunk and in many.
pub const LENGTHS: [usize; 6] = [0, 8, 1000, 16 << 10, 200_001, 3 << 20];

#[derive(Default)]
pub struct Node {
    pub worker: Option<Worker>,
    pub peers: Vec<Peer>,
    /// Operations that one step starts for a later one.
    pub pending: Vec<Request>,
    /// The worker is left alone between steps, as by a program that is computing.
    pub busy: bool,
    pub values: HashMap<String, String>,
    pub said: String,
}

/// Bytes that differ from place to place and from tag to tag.
pub fn payload(tag: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len.next_multiple_of(8)];
    for (word, at) in bytes.chunks_exact_mut(8).zip(1_u64..) {
        word.copy_from_slice(&(at ^ tag << 32).wrapping_mul(0x9E37_79B9_7F4A_7C15).to_be_bytes());
    }
    bytes.truncate(len);
    bytes
}

pub fn deadline() -> Instant {
    Instant::now() + PATIENCE
}

impl Node {
    pub fn get<T: FromStr<Err: Debug>>(&self, name: &str) -> T {
        self.values[name].parse().unwrap()
    }

    pub fn say(&mut self, value: impl Display) {
        self.said = value.to_string();
    }

    pub fn context(&self) -> Context {
        let settings = self.values["settings"].split_whitespace();
        let pairs = settings.map(|setting| setting.split_once('=').unwrap());
        let builder = pairs.fold(Context::builder(), |all, (name, value)| all.set(name, value));
        builder.build().unwrap()
    }

    pub fn worker(&mut self) -> &mut Worker {
        self.worker.as_mut().unwrap()
    }

    /// The newest peer.
    pub fn peer(&self) -> Peer {
        *self.peers.last().unwrap()
    }

    pub fn path(&mut self) -> Path {
        let peer = self.peer();
        self.worker().path(peer).unwrap()
    }

    pub fn outcome(&mut self, request: Request) -> Result<Status, Error> {
        self.worker().set_deadline(request, deadline());
        self.worker().wait_for(request).result
    }

    pub fn connect(&mut self) -> Result<(), Error> {
        let peer = self.peer();
        let request = self.worker().connect(peer, 0);
        self.outcome(request).map(drop)
    }

    pub fn dial(&mut self) -> Result<Peer, Error> {
        let target: String = self.get("target");
        let request = self.worker().dial(&target, 0);
        let peer = self.outcome(request)?.peer;
        self.peers.push(peer);
        Ok(peer)
    }

    /// Skips events until `pick` likes one.
    pub fn event<T>(&mut self, pick: impl Fn(Event) -> Option<T>) -> T {
        loop {
            match self.worker().next_event().map(&pick) {
                Some(Some(picked)) => return picked,
                Some(None) => {}
                None => assert!(self.worker().wait(Some(PATIENCE)), "the event never came"),
            }
        }
    }

    pub fn welcome(&mut self) {
        let peer = self.event(|event| match event {
            Event::Arrived { peer, .. } => Some(peer),
            _ => None,
        });
        self.peers.push(peer);
    }

    pub fn send(&mut self, peer: Peer, tag: u64, len: usize) -> Result<(), Error> {
        let envelope = Envelope::new(peer, tag).deadline(deadline());
        self.worker().send_blocking(envelope, &payload(tag, len))
    }

    /// Takes the peer's next message, and checks that it is the one expected.
    pub fn receive(&mut self, peer: Peer, tag: u64, len: usize) -> Result<(), Error> {
        let selector = Selector::any().from(peer).deadline(deadline());
        let request = self.worker().receive(selector, Vec::with_capacity(len), 0);
        let completion = self.worker().wait_for(request);
        assert_eq!(completion.result?.tag, tag);
        assert!(completion.buffer.into_vec() == payload(tag, len), "message {tag} is damaged");
        Ok(())
    }

    pub fn ask(&mut self) {
        for (len, tag) in LENGTHS.into_iter().zip(0..) {
            self.send(self.peer(), tag, len).unwrap();
            self.receive(self.peer(), tag + 100, len).unwrap();
        }
    }

    pub fn answer(&mut self) {
        for (len, tag) in LENGTHS.into_iter().zip(0..) {
            self.receive(self.peer(), tag, len).unwrap();
            self.send(self.peer(), tag + 100, len).unwrap();
        }
    }

    pub fn serve_until_readable(&mut self, orders: BorrowedFd<'_>) {
        let Some(worker) = self.worker.as_mut().filter(|_| !self.busy) else { return };
        loop {
            let worked = worker.progress();
            // A completion that waits for a later step keeps the worker from arming.
            let timeout = if worker.arm() { -1 } else { i32::from(!worked) };
            let mut fds = [orders.as_raw_fd(), worker.as_raw_fd()].map(|fd| libc::pollfd {
                fd,
                events: libc::POLLIN,
                revents: 0,
            });
            // SAFETY: the array has two entries.
            unsafe { libc::poll(fds.as_mut_ptr(), 2, timeout) };
            if fds[0].revents != 0 {
                return;
            }
        }
    }
}
