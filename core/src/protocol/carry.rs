//! Carries streams' frames. Their flow control is their own, so they need no credit.

use super::Protocol;
use super::peers::Phase;
use crate::frame::Header;
use crate::link::Link;
use crate::memory::Memory;
use crate::{Error, Peer};

/// What has become of a peer that has had streams, or is followed.
pub enum Parting {
    /// This side is closing the link, which waits until the streams have let go.
    Closing(Error),
    Ended(Error),
}

impl<L: Link, M: Memory> Protocol<L, M> {
    /// Counts a stream on a peer's link, and starts the link if there is none.
    pub fn hold(&mut self, peer: Peer) -> Result<(), Error> {
        let slot = self.admit(peer)?;
        let state = &mut self.peers[slot];
        (state.holds, state.was_held) = (state.holds + 1, true);
        self.raising.use_above();
        Ok(())
    }

    /// Whether a stream or a handler has something for the peer that the link has yet to deliver.
    pub fn is_held(&self, peer: Peer) -> bool {
        let state = self.peers.get(peer).filter(|state| state.phase != Phase::Ended);
        state.is_some_and(|state| state.holds > 0 || state.load.is_charged())
    }

    /// Has a peer's end reported by `next_parting`.
    pub fn follow(&mut self, peer: Peer) {
        self.peers.get_mut(peer).into_iter().for_each(|state| state.was_held = true);
    }

    pub fn let_go(&mut self, peer: Peer) {
        if let Some(state) = self.peers.get_mut(peer).filter(|state| state.phase != Phase::Ended) {
            state.holds -= 1;
            self.stir(peer.slot());
        }
    }

    #[inline(always)]
    pub fn has_parting(&self) -> bool {
        !self.partings.is_empty()
    }

    pub fn next_parting(&mut self) -> Option<(Peer, Parting)> {
        self.partings.pop_front()
    }

    /// Sends a frame that has no payload, ahead of any that `carry` takes later.
    pub fn tell(&mut self, peer: Peer, header: Header, word: Option<u64>) {
        if self.peers.get(peer).is_some_and(|state| state.phase == Phase::Open) {
            self.control(peer.slot(), header, word);
            self.transmit(peer.slot());
        }
    }

    /// The longest body that the link carries, if it has sent all that it was given and has room.
    /// Otherwise the worker does not sleep past the moment when it does.
    pub fn room_to_carry(&mut self, peer: Peer) -> Option<usize> {
        self.peers.get(peer).filter(|state| state.phase != Phase::Ended)?;
        let slot = peer.slot();
        if self.peers[slot].held {
            self.flush_link(slot);
        }
        if self.peers[slot].can_carry() {
            let longest = self.peers[slot].limits.longest_frame();
            return Some(self.peers[slot].frame_room(longest));
        }
        self.await_room(slot);
        None
    }

    fn await_room(&mut self, slot: u32) {
        // A link that is parked has been set to report its room.
        if !std::mem::replace(&mut self.peers[slot].out.carrier_waits, true) {
            self.stir(slot);
        }
    }

    /// False if the link is full.
    pub fn carry(&mut self, peer: Peer, header: Header, body: &[u8]) -> bool {
        let Some(state) = self.peers.get_mut(peer) else { return false };
        let is_put = state.out.control.is_empty() && state.put(header, body);
        state.steps += u64::from(is_put);
        if is_put {
            self.stir(peer.slot())
        } else {
            self.await_room(peer.slot())
        }
        is_put
    }
}
