//! What the layer above says about regions: this side's that peers may use, and the peers' own.

use super::Protocol;
use crate::frame::{Header, flag, kind};
use crate::link::{Incoming, Link};
use crate::memory::{Memory, Span};
use crate::peer::PeerState;
use crate::request::Purpose;
use crate::{
    Accessed, Error, ErrorKind, Extent, Heir, Peer, RemoteKey, Rights, Route, Violation, error,
};

impl<L: Link, M: Memory> Protocol<L, M> {
    #[cold]
    pub(super) fn unknown_key(&self, peer: Peer) -> Error {
        let name = self.name(peer);
        let text = format!("{name} has no region with that key, or has revoked it; get a new key");
        error::about(peer, ErrorKind::Denied, text)
    }

    /// The key that the peer's next answer is about.
    pub fn key_asked_of(&self, peer: Peer) -> Result<RemoteKey, Violation> {
        let key = self.peers.get(peer).and_then(|state| state.initiator.key_asked_about());
        key.ok_or("it described a region that was not asked about")
    }

    /// Takes that answer.
    pub fn attached(&mut self, peer: Peer, answer: Option<(Extent, Route)>) {
        let PeerState { port, initiator, .. } = &mut self.peers[peer.slot()];
        if let Some(access) = initiator.on_attached(port, &self.requests, answer) {
            self.abort_access(peer.slot(), access, &self.unknown_key(peer));
        }
        self.peers.schedule(peer.slot());
    }

    /// Takes the key that one of the link's rails has for an attached region.
    pub fn add_rail_key(&mut self, peer: Peer, key: RemoteKey, word: u64) {
        self.peers[peer.slot()].initiator.add_rail_key(key, word);
        self.peers.schedule(peer.slot());
    }

    /// Takes a Revoke frame: stops using that region, and says so once nothing is in flight.
    pub fn detach(&mut self, peer: Peer, header: Header) -> Result<(), Violation> {
        let PeerState { port, initiator, .. } = &mut self.peers[peer.slot()];
        initiator.on_revoke(port, header)?;
        match header.has(flag::MAPPED) {
            true => self.peers.schedule(peer.slot()),
            // Frames keep their order, so only an adapter's requests have to be waited for.
            false if port.rdma().is_none() => {
                self.tell(peer, Header::new(kind::DETACHED, header.a, 0), None)
            }
            false => self.queue_fence(peer.slot(), Purpose::Detach, header.a),
        }
        Ok(())
    }

    /// Serves a peer's frames for a region.
    ///
    /// # Safety
    /// `bytes` must be valid for all that `rights` allow, until `revoke` or `forget` is called for the
    /// key, or the peer has ended.
    pub unsafe fn grant(&mut self, peer: Peer, key: RemoteKey, bytes: Span, rights: Rights) {
        if let Some(state) = self.peers.get_mut(peer) {
            // SAFETY: the caller keeps `bytes` valid for as long as the grant is open.
            unsafe { state.target.grant(key, bytes, rights) };
        }
    }

    /// Denies those frames from now on, until `forget`, but for the writes and atomics that go to an `heir`.
    pub fn revoke(&mut self, peer: Peer, key: RemoteKey, heir: Option<Box<dyn Heir>>) {
        if let Some(PeerState { port, target, .. }) = self.peers.get_mut(peer) {
            target.revoke(port, key, heir);
        }
    }

    pub fn is_revoked(&self, peer: Peer, key: RemoteKey) -> bool {
        self.peers.get(peer).is_some_and(|state| state.target.is_revoked(key))
    }

    /// The peer has let go of the key, so another frame with it would break the protocol.
    pub fn forget(&mut self, peer: Peer, key: RemoteKey) {
        if let Some(PeerState { port, target, .. }) = self.peers.get_mut(peer) {
            target.forget(port, key);
        }
    }

    /// The effects that peers are asked to report when they attach.
    pub fn reported(&mut self) -> &mut Rights {
        &mut self.reports.wanted
    }

    #[inline(always)]
    pub fn next_accessed(&mut self) -> Option<Accessed> {
        if self.reports.is_full() {
            self.resume_reports();
        }
        self.reports.next()
    }

    /// Drops all reports from now on.
    pub fn close_reports(&mut self) {
        if self.reports.is_full() {
            self.resume_reports();
        }
        self.reports.close();
    }

    /// A link that has stopped at a report may have been parked since.
    #[cold]
    fn resume_reports(&mut self) {
        self.present_peers().into_iter().for_each(|peer| self.activate(peer));
    }

    /// Whether a frame from the peer is there to be read.
    pub fn has_frame_from(&mut self, peer: Peer) -> bool {
        let state = self.peers.get_mut(peer).filter(|state| state.lifecycle.is_open());
        state.is_some_and(|state| {
            matches!(state.port.peek(), Incoming::Frame(..) | Incoming::Bulk(_))
        })
    }
}
