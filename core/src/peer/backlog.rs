//! A peer's backlog: the operations that wait, in order, for a link, room or credit.

use crate::list::{Chained, List};
use crate::request::{Requests, RmaKind, Side, Slot, State};

/// A queued send's `side`, if it has no header.
const NO_HEADER: u32 = u32::MAX;
/// A put whose turn is over lets at most so many accesses go before its next.
const MOST_PASSING: usize = 64;

#[derive(Default)]
pub(crate) struct Backlog {
    queue: List,
    /// A long access that has begun, and the accesses and fences that came after it. Messages pass them.
    aside: List,
    /// Replies that go before the queue.
    passing: List,
    /// The peer has deferred our active messages since the queue was last empty.
    lets_replies_pass: bool,
    /// The headers of the queued active messages, and spare vectors for later ones.
    headers: Side<Vec<u8>>,
    spare: Vec<Vec<u8>>,
}

impl Backlog {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.queue.is_empty() && self.passing.is_empty() && self.aside.is_empty()
    }

    #[inline]
    pub fn has_aside(&self) -> bool {
        !self.aside.is_empty()
    }

    pub fn set_aside<M>(&mut self, requests: &mut Requests<M>, access: Slot) {
        requests.push_back(&mut self.aside, access);
    }

    /// As `pop`, for those that have been set aside.
    pub fn pop_aside<M>(&mut self, requests: &mut Requests<M>) -> Option<Slot> {
        requests.pop_front(&mut self.aside)
    }

    /// With `yields`, the accesses behind it go first, as far as the next fence.
    pub fn put_back_aside<M>(&mut self, requests: &mut Requests<M>, access: Slot, yields: bool) {
        let is_fence = |op: Slot| matches!(requests[op].state, State::Rma(RmaKind::Fence, _));
        let mut places = requests.walk(&self.aside).zip(0..);
        let next = places.find(|&(op, place)| !yields || is_fence(op) || place == MOST_PASSING);
        drop(places);
        requests.insert_before(&mut self.aside, access, next.map(|(op, _)| op));
    }

    pub fn iter<'a, M>(
        &self,
        requests: &'a Requests<M>,
    ) -> impl Iterator<Item = Slot> + use<'a, M> {
        requests
            .walk(&self.aside)
            .chain(requests.walk(&self.passing))
            .chain(requests.walk(&self.queue))
    }

    /// Queues any operation but a send.
    pub fn push<M>(&mut self, requests: &mut Requests<M>, op: Slot) {
        requests.push_back(&mut self.queue, op);
    }

    /// Queues a send, with a copy of its header if it is an active message.
    pub fn push_send<M>(
        &mut self,
        requests: &mut Requests<M>,
        send: Slot,
        header: &[u8],
        is_deferred: bool,
    ) {
        requests[send].side = NO_HEADER;
        if !header.is_empty() {
            let mut copy = self.spare.pop().unwrap_or_default();
            copy.extend_from_slice(header);
            requests[send].side = self.headers.insert(copy);
        }
        // Replies keep their order, since a call takes the first that comes.
        let may_pass = is_deferred || self.lets_replies_pass || !self.passing.is_empty();
        let passes = may_pass && requests[send].is_queued_reply();
        requests.push_back(if passes { &mut self.passing } else { &mut self.queue }, send);
    }

    /// Queues a tagged send, ahead of the first flush.
    pub fn push_before_flushes<M>(&mut self, requests: &mut Requests<M>, send: Slot) {
        requests[send].side = NO_HEADER;
        let flush =
            requests.walk(&self.queue).find(|&op| matches!(requests[op].state, State::Link(_)));
        requests.insert_before(&mut self.queue, send, flush);
    }

    /// The header of the queued send whose record has `side`.
    pub fn header(&self, side: u32) -> &[u8] {
        if side == NO_HEADER { &[] } else { &self.headers[side] }
    }

    /// Call it once that send has left the backlog for good.
    pub fn drop_header(&mut self, side: u32) {
        if side != NO_HEADER {
            let mut header = self.headers.remove(side);
            header.clear();
            self.spare.push(header);
        }
    }

    /// Takes the operation to start next. If it cannot start, it has to be put back.
    #[inline]
    pub fn pop<M>(&mut self, requests: &mut Requests<M>) -> Option<Slot> {
        let passes = !self.passing.is_empty()
            && !self.queue.front().is_some_and(|head| requests[head].is_queued_reply());
        self.lets_replies_pass &= !(self.queue.is_empty() && self.passing.is_empty());
        requests.pop_front(if passes { &mut self.passing } else { &mut self.queue })
    }

    pub fn put_back<M>(&mut self, requests: &mut Requests<M>, op: Slot) {
        requests.push_front(&mut self.queue, op);
    }

    /// Has an access that must start again go before all the others.
    pub fn put_first<M>(&mut self, requests: &mut Requests<M>, access: Slot) {
        // Setting it aside lets messages pass what is behind it, which may be a try that has succeeded.
        // Such a one is first in the queue. A reply that is first has to stay so, to keep its turn.
        let is_reply = self.queue.front().is_some_and(|head| requests[head].is_queued_reply());
        let list = if self.has_aside() || is_reply { &mut self.aside } else { &mut self.queue };
        requests.push_front(list, access);
    }

    /// Takes out an operation that is no reply. Nothing cancels those.
    pub fn remove<M>(&mut self, requests: &mut Requests<M>, op: Slot) {
        // A list knows only its ends, so any that is not empty will do for an operation in the middle.
        // An empty one may still name it as its last.
        let is_aside =
            self.has_aside() && ![self.queue.front(), self.queue.back()].contains(&Some(op));
        requests.unlink(if is_aside { &mut self.aside } else { &mut self.queue }, op);
    }

    /// The peer has deferred our active messages. The head of the queue may now wait for the peer's
    /// load to fall, while the peer's own backlog waits for ours. Both fall only if replies go round.
    pub fn let_replies_pass<M>(&mut self, requests: &mut Requests<M>) {
        if self.queue.is_empty() || std::mem::replace(&mut self.lets_replies_pass, true) {
            return;
        }
        let behind_the_head = requests.walk(&self.queue).skip(1);
        let replies: Vec<_> =
            behind_the_head.filter(|&op| requests[op].is_queued_reply()).collect();
        for reply in replies {
            requests.unlink(&mut self.queue, reply);
            requests.push_back(&mut self.passing, reply);
        }
    }

    pub fn trim(&mut self) {
        self.spare = Vec::new();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Peer;
    use crate::envelope::REPLY_CHANNEL;
    use crate::request::{RmaState, SendState};

    #[test]
    fn replies_pass_in_their_own_order_only_once_the_peer_defers() {
        let (mut backlog, requests) = (Backlog::default(), &mut Requests::<Vec<u8>>::new(0));
        let push = |backlog: &mut Backlog, requests: &mut Requests<_>, channel| {
            let send = requests.start_bare(Peer::NONE, 0, State::Send(SendState::Queued));
            requests[send].channel = channel;
            backlog.push_send(requests, send, &[], false);
        };
        [0, REPLY_CHANNEL, 0].into_iter().for_each(|it| push(&mut backlog, requests, it));
        assert!(backlog.iter(requests).eq([0, 1, 2]));
        backlog.let_replies_pass(requests);
        push(&mut backlog, requests, REPLY_CHANNEL);

        let first = backlog.pop(requests).unwrap();
        backlog.put_back(requests, first);
        assert!(std::iter::from_fn(|| backlog.pop(requests)).eq([1, 3, 0, 2]));
    }

    #[test]
    fn any_access_that_has_been_set_aside_can_be_removed() {
        for (passed_last, removed) in (0..3).flat_map(|one| (0..3).map(move |other| (one, other))) {
            let (mut backlog, requests) = (Backlog::default(), &mut Requests::<Vec<u8>>::new(0));
            let state = State::Rma(RmaKind::Put, RmaState::Queued);
            let all = [(); 3].map(|()| requests.start_bare(Peer::NONE, 0, state));
            backlog.push(requests, passed_last);
            backlog.pop(requests);
            all.into_iter().for_each(|access| backlog.set_aside(requests, access));
            backlog.remove(requests, removed);
            assert!(backlog.iter(requests).eq(all.into_iter().filter(|&it| it != removed)));
        }
    }

    #[test]
    fn a_reply_from_after_a_deferral_follows_those_from_during_it() {
        let (mut backlog, requests) = (Backlog::default(), &mut Requests::<Vec<u8>>::new(0));
        for is_deferred in [true, false] {
            let reply = requests.start_bare(Peer::NONE, 0, State::Send(SendState::Queued));
            requests[reply].channel = REPLY_CHANNEL;
            backlog.push_send(requests, reply, &[], is_deferred);
        }
        assert!(std::iter::from_fn(|| backlog.pop(requests)).eq([0, 1]));
    }
}
