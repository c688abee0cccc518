//! A peer on TCP that uses none of the library, joined to a real worker.

use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::time::{Duration, Instant};

use selvedge::{Completion, Context, Peer, Worker};

use crate::context;
use crate::handshake::{self, Link};

const ID: [u8; 16] = [0xff; 16];

/// Only turns a hang into a failure.
const PATIENCE: Duration = Duration::from_secs(20);

#[track_caller]
pub fn drive<T>(worker: &mut Worker, mut look: impl FnMut(&mut Worker) -> Option<T>) -> T {
    let give_up = Instant::now() + PATIENCE;
    loop {
        if let Some(found) = look(worker) {
            return found;
        }
        assert!(Instant::now() < give_up, "it never came");
        worker.progress();
        worker.wait(Some(Duration::from_millis(1)));
    }
}

pub struct Socket(TcpStream);

impl Socket {
    pub fn new(stream: TcpStream) -> Self {
        stream.set_nonblocking(true).unwrap();
        stream.set_nodelay(true).unwrap();
        Self(stream)
    }

    pub fn far_port(&self) -> u16 {
        self.0.peer_addr().unwrap().port()
    }

    pub fn write(&mut self, bytes: &[u8]) {
        self.0.write_all(bytes).unwrap();
    }

    #[track_caller]
    pub fn read<const N: usize>(&mut self, worker: &mut Worker) -> [u8; N] {
        self.read_vec(worker, N).try_into().unwrap()
    }

    #[track_caller]
    fn read_vec(&mut self, worker: &mut Worker, len: usize) -> Vec<u8> {
        let (mut bytes, mut rest) = (Vec::new(), (&self.0).take(len as u64));
        drive(worker, |_| match rest.read_to_end(&mut bytes) {
            Err(cause) if cause.kind() == ErrorKind::WouldBlock => None,
            result => Some(result.unwrap()),
        });
        assert_eq!(bytes.len(), len, "the worker hung up: {:?}", worker.next_event());
        bytes
    }
}

#[derive(Debug, Default, PartialEq)]
pub struct Frame {
    pub kind: u8,
    pub flags: u8,
    pub channel: u16,
    pub a: u64,
    pub b: u64,
    pub body: Vec<u8>,
}

pub fn frame(kind: u8, a: u64, b: u64, body: &[u8]) -> Frame {
    Frame { kind, a, b, body: body.into(), ..Frame::default() }
}

impl Frame {
    pub fn flags(self, flags: u8) -> Self {
        Self { flags, ..self }
    }

    pub fn channel(self, channel: u16) -> Self {
        Self { channel, ..self }
    }

    pub fn word_at(&self, offset: usize) -> u64 {
        u64::from_le_bytes(*self.body[offset..].first_chunk().unwrap())
    }

    pub fn from_parts(header: [u8; 24], body: &[u8]) -> Self {
        let word = |at: usize| u64::from_le_bytes(*header[at..].first_chunk().unwrap());
        let channel = u16::from_le_bytes([header[2], header[3]]);
        frame(header[0], word(8), word(16), body).flags(header[1]).channel(channel)
    }

    pub fn header(&self, padding: u8) -> [u8; 24] {
        let (channel, len) = (self.channel.to_le_bytes(), self.body.len().to_le_bytes());
        let first = [&[self.kind, self.flags][..], &channel, &len[..3], &[padding]].concat();
        [first, crate::words([self.a, self.b])].concat().try_into().unwrap()
    }
}

pub struct FarEnd {
    pub context: Context,
    pub worker: Worker,
    /// The worker's handle for this end.
    pub peer: Peer,
    frames: Socket,
    link: Link,
}

impl FarEnd {
    pub fn new() -> Self {
        let context = context("epoll");
        let mut worker = context.worker().unwrap();
        let (peer, frames, link) = handshake::dial(&mut worker, ID);
        Self { context, worker, peer, frames, link }
    }

    /// Closes the connection, and dials another for the same link.
    pub fn change_lanes(&mut self) {
        self.frames.0.shutdown(Shutdown::Both).unwrap();
        self.frames = handshake::dial_lane(&mut self.worker, ID, &self.link);
    }

    pub fn say(&mut self, frame: Frame) {
        self.say_padded(frame, 0);
    }

    pub fn say_padded(&mut self, frame: Frame, padding: u8) {
        let header = frame.header(padding);
        self.frames.write(&[&header[..], &vec![0; padding.into()], &frame.body].concat());
    }

    /// The worker's next frame, and its length.
    #[track_caller]
    pub fn hear_any(&mut self) -> (Frame, u64) {
        let header: [u8; 24] = self.frames.read(&mut self.worker);
        let len = u32::from_le_bytes([header[4], header[5], header[6], 0]) as usize;
        let rest = self.frames.read_vec(&mut self.worker, usize::from(header[7]) + len);
        (Frame::from_parts(header, &rest[header[7].into()..]), 24 + rest.len() as u64)
    }

    /// The same, apart from the frames about acknowledgements, which may come anywhere.
    #[track_caller]
    pub fn hear(&mut self) -> Frame {
        loop {
            let (heard, _) = self.hear_any();
            if heard.kind != 24 && heard != frame(21, 1, 0, &[]) && heard != frame(21, 2, 0, &[]) {
                return heard;
            }
        }
    }

    #[track_caller]
    pub fn completion(&mut self) -> Completion {
        drive(&mut self.worker, Worker::next_completion)
    }
}
