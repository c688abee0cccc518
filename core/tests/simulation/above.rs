//! The layer above each protocol, served after each poll as a worker's is.

use fastrand::Rng;
use selvedge_core::frame::{Header, kind};
use selvedge_core::memory::Span;
use selvedge_core::sim::SimLink;
use selvedge_core::{Above, ActiveMessage, NoReply, Parting, Peer, Queue, Violation, words};

use crate::active::Chore;
use crate::active_ledger::ActiveLedger;
use crate::judge::node_of;
use crate::regions::Site;
use crate::sights::Sights;
use crate::streams::Stream;
use crate::world::{Node, Worker, World};

pub struct Guests<'a> {
    pub at: usize,
    pub peers: &'a [Peer],
    pub rng: &'a mut Rng,
    pub actives: &'a mut ActiveLedger,
    pub chores: &'a mut Vec<Chore>,
    /// Those of all nodes.
    pub sites: &'a mut [Site],
    pub streams: &'a mut [Stream],
    pub sights: &'a Sights,
}

impl Above<SimLink, Vec<u8>> for Guests<'_> {
    fn on_active(&mut self, protocol: &mut Worker, message: &ActiveMessage<'_>) -> Option<NoReply> {
        self.run_handler(protocol, message)
    }

    unsafe fn on_frame(
        &mut self,
        protocol: &mut Worker,
        peer: Peer,
        (header, body): (Header, Span),
    ) -> Result<(), Violation> {
        if header.kind() == kind::BYTES {
            let ends = [node_of(self.peers, peer), self.at];
            // SAFETY: `body` is readable until this returns, and nothing changes a simulated frame.
            self.streams[header.a as usize].on_bytes(ends, unsafe { body.as_slice() });
            return Ok(());
        }
        // SAFETY: the caller keeps `body` readable until this returns.
        let word = unsafe { words(body) }.ok().map(|[word]| word);
        self.on_region_frame(protocol, peer, header, word)
    }
}

impl World {
    /// Says whether there was any work.
    pub fn serve(&mut self, at: usize) -> bool {
        let Self { nodes, rng, actives, accesses, streams, sights, .. } = self;
        let Node { protocol, peers, chores, .. } = &mut nodes[at];
        if !protocol.needs_above() {
            return false;
        }
        let (just_one, sites) = (rng.bool(), &mut accesses.sites);
        let mut guests = Guests { at, peers, rng, actives, chores, sites, streams, sights };
        let mut worked = protocol.serve_raised(just_one, &mut guests);
        while let Some((peer, parting)) = protocol.next_parting() {
            if let Parting::Ended(_) = parting {
                guests.shut_out(protocol, peer);
            }
            guests.part_streams(peer, &parting);
            worked = true;
        }
        worked |= guests.pump_streams(protocol);
        while let Some(finished) = self.nodes[at].protocol.next_payload(Queue::above(0)) {
            self.reuse(at, &finished.memory);
            self.judge_payload(finished.token as usize, &finished);
            worked = true;
        }
        worked
    }
}
