//! Tagged messages.

use selvedge::{Buffer, Envelope, Peer, Request, Selector, Status, Worker};

use super::Part;
use crate::node::payload;
use crate::process::context;

/// Keeps a flow apart from a test's other messages.
pub const CHANNEL: u16 = 7;

/// The ways in which a payload can travel. On shm a read is a copy, by the kernel or the CPU.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Inline,
    Eager,
    Streamed,
    ReadPlain,
    ReadShared,
    /// Streamed on every transport.
    List,
}

pub const KINDS: [Kind; 5] =
    [Kind::Inline, Kind::Eager, Kind::Streamed, Kind::ReadPlain, Kind::ReadShared];

impl Kind {
    pub fn len(self) -> usize {
        match self {
            Self::Inline => 8,
            Self::Eager => 9000,
            Self::Streamed => 100_001,
            Self::ReadPlain | Self::ReadShared | Self::List => 300_001,
        }
    }

    fn buffer(self, bytes: Vec<u8>) -> Buffer {
        match self {
            Self::List => bytes.chunks(100_000).map(<[u8]>::to_vec).collect(),
            Self::ReadShared => {
                let mut buffer = context().allocate(bytes.len()).unwrap();
                buffer.copy_from_slice(&bytes);
                buffer.into()
            }
            _ => bytes.into(),
        }
    }
}

pub struct Messages {
    pub is_sending: bool,
    /// Messages take these in turn.
    pub kinds: Vec<Kind>,
}

impl Messages {
    fn kind(&self, tag: u64) -> Kind {
        self.kinds[tag as usize % self.kinds.len()]
    }
}

impl Part for Messages {
    fn start(&mut self, worker: &mut Worker, peer: Peer, tag: u64) -> Request {
        let kind = self.kind(tag);
        if self.is_sending {
            let envelope = Envelope::new(peer, tag).channel(CHANNEL);
            worker.send(envelope, kind.buffer(payload(tag, kind.len())), 0)
        } else {
            let selector = Selector::any().from(peer).channel(CHANNEL);
            worker.receive(selector, kind.buffer(vec![0; kind.len()]), 0)
        }
    }

    fn check(&mut self, tag: u64, status: Status, buffer: Buffer) {
        assert_eq!(status.tag, tag);
        assert!(
            buffer.into_vec() == payload(tag, self.kind(tag).len()),
            "message {tag} is damaged"
        );
    }

    /// What had arrived stays until it is received.
    fn mourn(&mut self, worker: &mut Worker, peer: Peer) {
        let selector = Selector::any().from(peer).channel(CHANNEL);
        while let Ok(Some(status)) = worker.probe(selector) {
            let mut room = vec![0; status.len];
            worker.receive_blocking(selector, &mut room).unwrap();
            self.check(status.tag, status, room.into());
        }
    }
}
