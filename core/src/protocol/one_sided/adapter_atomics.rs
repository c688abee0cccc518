//! Atomics that the target's adapter performs, where the region's owner has said that it may.

use super::rdma::Move;
use super::{Attachment, Deed, Verb};
use crate::link::Link;
use crate::memory::Memory;
use crate::protocol::Protocol;
use crate::remote::{RemotePlace, Update};

#[derive(Clone, Copy)]
pub(super) struct WordUpdate {
    word: RemotePlace,
    update: Update,
    fetches: bool,
}

impl Attachment {
    /// `None` unless the deed is an atomic that is allowed, and the adapter's to perform.
    #[inline]
    pub(super) fn word_update(&self, deed: &Deed) -> Option<WordUpdate> {
        let region = self.remote.filter(|it| it.has_atomics && self.extent.allows(deed, 0))?;
        let (Verb::Update(atomic) | Verb::Fetch(atomic)) = deed.verb else { return None };
        let (word, update) = (region.start.plus(deed.offset as usize), atomic.for_adapter()?);
        Some(WordUpdate { word, update, fetches: matches!(deed.verb, Verb::Fetch(_)) })
    }
}

impl<L: Link, M: Memory> Protocol<L, M> {
    /// Gives its ticket, unless the link has no room.
    pub(super) fn start_update(&mut self, slot: u32, it: WordUpdate) -> Option<u64> {
        let state = &mut self.peers[slot];
        let ticket = state.link.as_mut()?.rdma()?.update(it.word, it.update, it.fetches)?;
        state.await_ticket(ticket);
        state.reach.moves.is_updating = true;
        self.list_as_unsettled(slot);
        Some(ticket)
    }

    /// False if it has to wait.
    pub(super) fn launch_update(&mut self, slot: u32, access: u32, it: WordUpdate) -> bool {
        let Some(ticket) = self.start_update(slot, it) else { return false };
        self.leave_backlog(slot, Move::new(access, if it.fetches { ticket } else { 0 }, None));
        true
    }
}
