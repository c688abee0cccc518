//! Counts failed operations by the kind of their error, in all and for each peer.

use crate::{Error, Errors, Peer};

#[derive(Default)]
pub(crate) struct Failures {
    all: Errors,
    /// By the peers' slots. Most peers never have a failure, and so no table.
    by_peer: Vec<(Peer, Option<Box<Errors>>)>,
}

impl Failures {
    pub fn add_peer(&mut self, peer: Peer) {
        let slot = peer.slot() as usize;
        self.by_peer.resize(self.by_peer.len().max(slot + 1), (Peer::NONE, None));
        self.by_peer[slot] = (peer, None);
    }

    /// `peer` is the operation's. If it has none, the error may name one.
    #[cold]
    pub fn count(&mut self, peer: Peer, error: &Error) {
        self.all.count(error.kind());
        let peer = error.peer().filter(|_| peer == Peer::NONE).unwrap_or(peer);
        if let Some((_, errors)) =
            self.by_peer.get_mut(peer.slot() as usize).filter(|(known, _)| *known == peer)
        {
            errors.get_or_insert_default().count(error.kind());
        }
    }

    pub fn all(&self) -> Errors {
        self.all
    }

    pub fn of(&self, peer: Peer) -> Errors {
        let entry = self.by_peer.get(peer.slot() as usize).filter(|(known, _)| *known == peer);
        entry.and_then(|(_, errors)| errors.as_deref().copied()).unwrap_or_default()
    }
}
