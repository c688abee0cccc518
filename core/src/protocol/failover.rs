//! Lets the operations that used a link's adapter go on when the link has lost it, or has another.
//!
//! Whatever the adapter was reading is requested again, by a CTS or a Get. An RTS names the
//! generation of its rkey, because an old rkey could name other memory on a new adapter.

use super::Protocol;
use crate::Peer;
use crate::link::Link;
use crate::memory::Memory;
use crate::peer::PeerState;

impl<L: Link, M: Memory> Protocol<L, M> {
    /// Whether the peer has a link, and has not ended.
    pub fn is_open(&self, peer: Peer) -> bool {
        self.peers.get(peer).is_some_and(|state| state.lifecycle.is_open())
    }

    /// The link's requests have all ended, and what the peer has said of its memory no longer holds.
    /// Reads and gets start again. The link itself sees to the writes, and says when they are visible.
    #[cold]
    pub fn change_adapter(&mut self, peer: Peer) {
        let slot = peer.slot();
        let (receiver, mut scope) = self.receiver(slot);
        receiver.restart_reads(&mut scope);
        self.repost_returned(slot);
        let PeerState { port, initiator, backlog, .. } = &mut self.peers[slot];
        // They go before any fence that was waiting for them.
        for access in initiator.change_adapter(port, &mut self.requests, peer).into_iter().rev() {
            backlog.put_first(&mut self.requests, access);
        }
        port.set_clear(false);
        self.peers.schedule(slot);
    }
}
