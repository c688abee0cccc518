//! Tells a worker that is going away what its links have yet to deliver.

use selvedge_core::Peer;
use selvedge_core::memory::Memory;

use super::Network;
use crate::driver::{Driver, Undelivered};
use crate::transport::AnyLink;

impl<M: Memory> Network<M> {
    /// From now on, a link that ends with completed sends undelivered is remembered.
    pub fn begin_leaving(&mut self) {
        self.release_ended();
        self.shorted = Some(Vec::new());
    }

    /// Whether a closing peer would lose nothing if this process ended now.
    pub fn is_settled(&mut self, peer: Peer) -> bool {
        self.protocol.has_said_all(peer)
            && self.link(peer).is_none_or(|(drivers, link)| drivers.is_delivered(link))
    }

    /// Has a peer's link take no more messages, and says what is still on its way.
    pub fn drain(&mut self, peer: Peer) -> Undelivered {
        let undelivered = self.link(peer).map(|(drivers, link)| drivers.drain(link));
        undelivered.filter(|_| self.may_lack_something(peer)).unwrap_or(Undelivered::Nothing)
    }

    /// Whether the peer has yet to confirm a message or an RDMA access.
    fn may_lack_something(&self, peer: Peer) -> bool {
        !self.protocol.is_all_acknowledged(peer) || self.protocol.has_accesses_in_flight(peer)
    }

    /// Notes an ended link that may have lost a completed send, if the worker is going.
    pub(super) fn note_shortfall(&mut self, peer: Peer, link: &mut AnyLink) {
        let is_short = self.shorted.is_some()
            && self.may_lack_something(peer)
            && self.connector.drivers.could_lose(link);
        self.shorted.iter_mut().for_each(|shorted| shorted.extend(is_short.then_some(peer)));
    }

    /// Whether an ended link still has frames to deliver. The kernel does that for a socket, but a
    /// queue pair needs its process.
    pub fn is_lingering(&mut self) -> bool {
        self.release_ended();
        self.connector.drivers.is_lingering()
    }

    /// The peers that may lack a completed send, of those that have ended since `begin_leaving`.
    pub fn take_shorted(&mut self) -> Vec<Peer> {
        self.release_ended();
        self.shorted.take().unwrap_or_default()
    }
}
