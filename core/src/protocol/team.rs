//! The messages that the collectives of the layer above are made of.

use super::ops::Owner;
use super::{Finished, Protocol, Target};
use crate::credit::cost;
use crate::envelope::TEAM_CHANNEL;
use crate::frame::kind;
use crate::handle::MessageId;
use crate::link::{Glance, Incoming, Link, Put};
use crate::list::Chained;
use crate::matching::Pattern;
use crate::memory::{Memory, copy};
use crate::{ErrorKind, Peer, Request, Status};

fn team_status(peer: Peer, tag: u64, immediate: Option<u64>, len: usize) -> Status {
    Status { peer, channel: TEAM_CHANNEL, tag, immediate, len }
}

#[inline(always)]
fn look_for_frame(link: &mut impl Link, polls: u32) -> Glance {
    for _ in 0..polls {
        match link.glance() {
            Glance::Nothing => std::hint::spin_loop(),
            found => return found,
        }
    }
    Glance::Nothing
}

impl<L: Link, M: Memory> Protocol<L, M> {
    /// Sends a short message if it can go now. It waits in no batch.
    #[inline]
    pub fn put_for_team_now(
        &mut self,
        peer: Peer,
        tag: u64,
        immediate: Option<u64>,
        bytes: &[u8],
    ) -> bool {
        let status = team_status(peer, tag, immediate, bytes.len());
        self.peers.get_mut(peer).filter(|state| !state.held).is_some_and(|state| {
            state.takes_whole(bytes.len()) && state.put_eager(&status, bytes, false) != Put::Full
        })
    }

    /// Takes a short message straight off its link, if it is the next frame there within `polls`
    /// looks, and gives its immediate data and length. That spares it a receive.
    #[inline]
    pub fn take_for_team_now(
        &mut self,
        peer: Peer,
        tag: u64,
        room: &mut [u8],
        polls: u32,
    ) -> Option<(u64, usize)> {
        let pattern = Pattern { source: peer, tag, ignore: 0, channel: TEAM_CHANNEL.into() };
        let state = self.peers.get_mut(peer).filter(|state| state.clear && state.may_send_more)?;
        let is_kept = state.inb.kept > 0 || !state.inb.offers.is_empty();
        if is_kept && self.inbox.find(&Pattern { ignore: u64::MAX, ..pattern }).is_some() {
            return None;
        }
        let link = state.link.as_mut()?;
        if look_for_frame(link, polls) != Glance::Frame {
            return None;
        }
        let Incoming::Frame(header, payload) = link.peek() else { return None };
        let status = header.status(peer, payload.len());
        let is_it = header.kind() == kind::EAGER && pattern.matches(&status);
        if !(is_it && status.len <= room.len() && state.inb.window.has(cost(status.len))) {
            return None;
        }
        // SAFETY: the link keeps the payload readable until it is consumed, and it fits.
        unsafe { copy(payload.as_ptr(), room.as_mut_ptr(), status.len) };
        link.consume(header);
        self.account(peer.slot(), 1, status.len, cost(status.len));
        if self.peers[peer.slot()].busy {
            self.work(peer.slot());
        }
        Some((status.immediate.unwrap_or(0), status.len))
    }

    pub fn send_for_team(
        &mut self,
        peer: Peer,
        tag: u64,
        immediate: Option<u64>,
        memory: M,
        token: u64,
    ) -> Request {
        let send = self.start_for(Owner::Team, token, memory, team_status(peer, tag, immediate, 0));
        self.queue_on_own_channel(send);
        self.ops[send].request
    }

    pub fn receive_for_team(
        &mut self,
        peer: Peer,
        tag: u64,
        ignore: u64,
        target: Target<M>,
        token: u64,
    ) -> Request {
        let receive = self.start_receive_for(Owner::Team, target, token);
        self.match_or_post(receive, peer, tag, ignore, TEAM_CHANNEL.into(), MessageId::NONE);
        self.ops[receive].request
    }

    /// The oldest such message that no receive has taken, from any peer.
    pub fn probe_for_team(&mut self, tag: u64, ignore: u64) -> Option<Status> {
        let pattern = Pattern { source: Peer::NONE, tag, ignore, channel: TEAM_CHANNEL.into() };
        self.inbox.find(&pattern).map(|slot| self.inbox[slot].status)
    }

    /// Receives all such messages into no room.
    pub fn discard_for_team(&mut self, tag: u64, ignore: u64, token: u64) {
        while self.probe_for_team(tag, ignore).is_some() {
            self.receive_for_team(Peer::NONE, tag, ignore, Target::Buffer(M::default()), token);
        }
    }

    /// Whether the peer has died, or could not be reached.
    pub fn has_failed(&self, peer: Peer) -> bool {
        let error = self.peers.get(peer).and_then(|state| state.error.as_ref());
        error.is_some_and(|it| matches!(it.kind(), ErrorKind::PeerFailed | ErrorKind::Unreachable))
    }

    /// Has the layer above served after each poll.
    pub fn use_above(&mut self) {
        self.raising.use_above();
    }

    #[inline(always)]
    pub fn has_ended_for_team(&self) -> bool {
        !self.ops.done_for_team.is_empty()
    }

    #[inline(always)]
    pub fn next_for_team(&mut self) -> Option<Finished<M>> {
        let slot = self.ops.slots.pop_front(&mut self.ops.done_for_team)?;
        Some(self.ops.release(slot))
    }
}
