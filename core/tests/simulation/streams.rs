//! The protocol's part in streams: it carries their frames, and holds a close back for them.
//!
//! Their pipes and windows belong to the public crate, whose suite has a model for them.

use selvedge_core::frame::{Header, kind};
use selvedge_core::{Parting, Peer};

use crate::above::Guests;
use crate::actions::length;
use crate::judge::node_of;
use crate::ledger::payload;
use crate::sights::Sight;
use crate::world::{Node, Worker, World};

#[derive(Debug)]
pub struct Stream {
    id: usize,
    /// The writer and the reader.
    ends: [usize; 2],
    len: usize,
    sent: usize,
    received: usize,
    holds_link: bool,
}

impl Stream {
    pub fn on_bytes(&mut self, ends: [usize; 2], bytes: &[u8]) {
        let expected = &payload(self.id, self.sent)[self.received..];
        assert!(ends == self.ends && expected.starts_with(bytes), "{self:?} is damaged");
        self.received += bytes.len();
    }
}

impl Guests<'_> {
    /// Gives each of the node's streams a frame, and says whether any went.
    pub fn pump_streams(&mut self, protocol: &mut Worker) -> bool {
        let mut worked = false;
        for stream in self.streams.iter_mut().filter(|it| it.holds_link && it.ends[0] == self.at) {
            let peer = self.peers[stream.ends[1]];
            if !protocol.can_carry(peer) {
                self.sights.see_if(stream.sent > 0, Sight::StreamWaitedForRoom);
                continue;
            }
            let longest = protocol.room_to_carry(peer, stream.len - stream.sent);
            let left = &payload(stream.id, stream.len)[stream.sent..];
            if left.is_empty() {
                stream.holds_link = false;
                protocol.let_go(peer);
            } else {
                let bytes = &left[..self.rng.usize(1..=longest).min(left.len())];
                let header = Header::new(kind::BYTES, stream.id as u64, 0);
                assert!(protocol.carry(peer, header, bytes), "the room that was promised is gone");
                stream.sent += bytes.len();
            }
            worked = true;
        }
        worked
    }

    pub fn part_streams(&mut self, peer: Peer, parting: &Parting) {
        let ends = [self.at, node_of(self.peers, peer)];
        for stream in self.streams.iter_mut().filter(|it| it.holds_link && it.ends == ends) {
            stream.holds_link = matches!(parting, Parting::Closing(_));
            self.sights
                .see_if(stream.holds_link && stream.sent < stream.len, Sight::StreamHeldAClose);
        }
    }
}

impl World {
    pub fn open_stream(&mut self, at: usize, to: usize) {
        let (id, len) = (self.streams.len(), 3 * length(&mut self.rng));
        let Node { protocol, peers, .. } = &mut self.nodes[at];
        // A close drops a link that is yet to be made, unless a message waits for it.
        if protocol.needs_link(peers[to]) {
            return;
        }
        match protocol.hold(peers[to]) {
            Ok(()) => {
                let ends = [at, to];
                self.streams.push(Stream { id, ends, len, sent: 0, received: 0, holds_link: true });
            }
            Err(error) => self.check_error(at, Some(to), &error),
        }
    }

    pub fn check_streams(&self) {
        for stream @ &Stream { ends: [from, to], len, received, .. } in &self.streams {
            assert!(!stream.holds_link, "{stream:?} hangs");
            let is_excused =
                self.harm.is_broken(from, to) || self.harm.closed.contains(&[to, from]);
            assert!(received == len || is_excused, "{stream:?} lost bytes");
            let sight = if received == len { Sight::StreamWhole } else { Sight::StreamCutShort };
            self.sights.see_if(received > 0, sight);
        }
    }
}
