//! Tells a worker that is going away what its links have yet to deliver.

use selvedge_core::Peer;
use selvedge_core::memory::Memory;

use super::Network;
use crate::any_link::{AnyLink, Kind};

impl<M: Memory> Network<M> {
    /// From now on, a link that ends with completed sends undelivered is remembered.
    pub fn begin_leaving(&mut self) {
        self.release_ended();
        self.shorted = Some(Vec::new());
    }

    /// Whether a closing peer would lose nothing if this process ended now.
    pub fn is_settled(&mut self, peer: Peer) -> bool {
        self.protocol.has_said_all(peer)
            && match self.protocol.link_mut(peer) {
                Some(AnyLink(Kind::Tcp(link))) => link.is_delivered(),
                Some(AnyLink(Kind::Verbs(link))) => link.is_delivered(),
                _ => true,
            }
    }

    /// Has a peer's link take no more messages, and says how much of the completed sends is still
    /// on its way. That needs only the peer's host, and not its program.
    pub fn drain(&mut self, peer: Peer) -> u64 {
        let is_acknowledged = self.protocol.is_all_acknowledged(peer);
        match self.protocol.link_mut(peer) {
            Some(AnyLink(Kind::Tcp(link))) => Some(link.drain()).filter(|_| !is_acknowledged),
            _ => None,
        }
        .unwrap_or(0)
    }

    /// As `drain`, on verbs. There a peer's host has room only for so much until its program takes
    /// some, and the link fails by itself if the network does.
    pub fn drain_adapter(&mut self, peer: Peer) -> bool {
        let is_owed = self.may_lack_something(peer);
        let link = self.protocol.link_mut(peer);
        let Some(AnyLink(Kind::Verbs(link))) = link else { return false };
        link.drain() && is_owed
    }

    /// Whether the peer has yet to confirm a message or an RDMA access.
    fn may_lack_something(&self, peer: Peer) -> bool {
        !self.protocol.is_all_acknowledged(peer) || self.protocol.has_accesses_in_flight(peer)
    }

    /// Notes an ended link that may have lost a completed send, if the worker is going.
    pub(super) fn note_shortfall(&mut self, peer: Peer, link: &AnyLink) {
        let could_lose = || match &link.0 {
            Kind::Tcp(link) => link.could_lose(),
            Kind::Verbs(link) => link.could_lose(),
            _ => false,
        };
        let is_short = self.shorted.is_some() && self.may_lack_something(peer) && could_lose();
        self.shorted.iter_mut().for_each(|shorted| shorted.extend(is_short.then_some(peer)));
    }

    /// Whether an ended link still has frames to deliver. The kernel does that for a socket, but a
    /// queue pair needs its process.
    pub fn is_lingering(&mut self) -> bool {
        self.release_ended();
        self.connector.verbs.is_lingering()
    }

    /// The peers that may lack a completed send, of those that have ended since `begin_leaving`.
    pub fn take_shorted(&mut self) -> Vec<Peer> {
        self.release_ended();
        self.shorted.take().unwrap_or_default()
    }
}
