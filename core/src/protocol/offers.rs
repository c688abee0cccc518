//! The life of an offer at its receiver. Its payload is fetched in frames, pulled, or read by RDMA.

use foldhash::HashSet;

use super::dispatch::parse_offer;
use super::ops::{Shape, Stage, Transfer};
use super::peers::Inbound;
use super::{Protocol, Violation};
use crate::credit::MAX_OFFERS;
use crate::frame::{Header, flag, kind};
use crate::link::Link;
use crate::matching::{Content, Offer, Posting, Source};
use crate::memory::{Memory, Span};
use crate::{Error, ErrorKind, Status, error};

impl<L: Link, M: Memory> Protocol<L, M> {
    pub(super) fn on_offer(
        &mut self,
        slot: u32,
        header: Header,
        body: Span,
    ) -> Result<(), Violation> {
        let (offer, len) = parse_offer(header, body)?;
        let message = self.keep_offer(slot, header.status(self.peers[slot].peer, len), offer)?;
        self.place_new(slot, message);
        self.decline_if_closing(slot, message);
        Ok(())
    }

    /// Adds an offer to the inbox, where no pattern finds it yet.
    pub(super) fn keep_offer(
        &mut self,
        slot: u32,
        status: Status,
        offer: Offer,
    ) -> Result<u32, Violation> {
        let state = &mut self.peers[slot];
        let offers = &mut state.inb.offers;
        if offers.len() >= MAX_OFFERS || offers.contains_key(&offer.send) || !state.may_send_more {
            return Err("it made too many offers, the same one twice, or one after closing");
        }
        self.arrivals += 1;
        let message = self.inbox.add(status, self.arrivals, Content::Offer(offer));
        offers.insert(offer.send, message);
        state.count_received(status.len);
        state.counters.rendezvous_received += 1;
        Ok(message)
    }

    /// Turns down an offer that is still here and that no receive has, if this side is done with
    /// the peer.
    pub(super) fn decline_if_closing(&mut self, slot: u32, message: u32) {
        let is_untaken =
            matches!(self.inbox[message].content, Content::Offer(Offer { taker: None, .. }));
        if self.peers[slot].closing.declines && is_untaken {
            self.finish_offer(slot, message, flag::DECLINED);
        }
    }

    /// Tells the sender that its buffer is no longer needed.
    pub(super) fn finish_offer(&mut self, slot: u32, message: u32, flags: u8) {
        let send = self.inbox[message].offer().send;
        self.peers[slot].inb.offers.remove(&send);
        self.inbox.remove(message);
        self.control(slot, Header::new(kind::FINISH, send, 0).with_flags(flags), None);
    }

    pub(super) fn begin_rendezvous(
        &mut self,
        receive: u32,
        posting: Option<Posting>,
        message: u32,
    ) {
        self.inbox.set_aside(message);
        let (op, entry) = (&mut self.ops[receive], &mut self.inbox[message]);
        (op.status, op.order) = (entry.status, entry.arrival);
        let wanted = op.span.len().min(entry.status.len);
        op.transfer = Transfer { wanted, message, posting, ..Transfer::default() };
        entry.offer().taker = Some(receive);
        let slot = op.status.peer.slot();
        let state = &mut self.peers[slot];
        let reachable = match (entry.offer().source, &mut state.link) {
            (Some(Source::Direct(place)), Some(link)) => {
                link.direct().is_some_and(|direct| direct.reaches(place))
            }
            (Some(Source::Remote(_)), Some(link)) => link.remote().is_some(),
            _ => false,
        };
        if reachable && op.shape == Shape::Single {
            op.stage = Stage::Matched;
            let Inbound { to_pull, offers, .. } = &mut state.inb;
            // Withdrawn offers leave their entries behind, and pulls that are held up remove none.
            if to_pull.len() > 2 * offers.len() + 32 {
                let mut seen = HashSet::default();
                to_pull.retain(|&id| self.inbox.resolve(id).is_some_and(|slot| seen.insert(slot)));
            }
            to_pull.push_back(self.inbox.id(message));
            self.stir(slot);
        } else {
            self.fetch(slot, receive);
        }
    }

    /// Moves on the payloads that this side takes for itself.
    pub(super) fn advance_payloads(&mut self, slot: u32) -> bool {
        match self.peers[slot].link.as_mut().and_then(L::remote) {
            Some(_) => self.advance_reads(slot),
            None => self.advance_pulls(slot),
        }
    }

    /// The send, the source and the receive of the next payload that waits its turn to be taken.
    pub(super) fn next_to_pull(&mut self, slot: u32) -> Option<(u64, Source, u32)> {
        // A cancellation or a withdrawal leaves its entry behind in the queue. By now its message
        // may be gone, or have been received and put back whole.
        std::iter::from_fn(|| self.peers[slot].inb.to_pull.pop_front()).find_map(|id| {
            let message = self.inbox.resolve(id).filter(|&at| self.inbox[at].is_being_fetched())?;
            let Offer { send, source, taker } = *self.inbox[message].offer();
            Some((send, source?, taker.filter(|&op| self.ops[op].stage == Stage::Matched)?))
        })
    }

    /// Stops whatever is filling a receive's buffer. False if a chunk is still being written: the
    /// receive then fails with `error` when that ends.
    fn stop_filling(&mut self, slot: u32, receive: u32, error: &Error) -> bool {
        self.stop_pull(slot, receive, error) && self.stop_read(slot, receive, error)
    }

    pub(super) fn on_withdraw(&mut self, slot: u32, header: Header) {
        let state = &mut self.peers[slot];
        let inb = &mut state.inb;
        inb.withdrawals_seen = inb.withdrawals_seen.wrapping_add(header.has(flag::GATED).into());
        state.busy = true;
        let Some(message) = inb.offers.remove(&header.a) else { return };
        let Offer { send, source, taker } = *self.inbox[message].offer();
        self.inbox.remove(message);
        if matches!(source, Some(Source::Remote(_))) {
            // A read of memory that is no longer registered would break the link, so the sender
            // waits for this before it deregisters.
            self.control(slot, Header::new(kind::FINISH, send, 0).with_flags(flag::DECLINED), None);
        }
        let Some(receive) = taker else { return };
        if self.stop_filling(slot, receive, &error::plain(ErrorKind::Withdrawn)) {
            self.wait_again(receive);
        } else {
            self.return_when_landed(slot, receive);
        }
    }

    /// Reposts a receive whose message was withdrawn, unless one that it could have had has
    /// overtaken it.
    pub(super) fn wait_again(&mut self, receive: u32) {
        let op = &self.ops[receive];
        let last_from_peer = self.peers[op.status.peer.slot()].inb.last_matched;
        let in_order = |posting: &Posting| {
            op.order
                == if posting.pattern.is_directed() { last_from_peer } else { self.last_matched }
        };
        match op.transfer.posting.filter(in_order) {
            Some(posting) => self.repost(posting),
            None => self.ops.fail(receive, error::plain(ErrorKind::Withdrawn)),
        }
    }

    /// Ends a receive that has an offer, and lets another receive take the message.
    pub(super) fn give_up_offer(&mut self, receive: u32, error: Error) {
        let op = &self.ops[receive];
        let (slot, stage) = (op.status.peer.slot(), op.stage);
        let Transfer { message, posting, .. } = op.transfer;
        let offer = self.inbox[message].offer();
        offer.taker = None;
        if stage == Stage::Fetching {
            let header = Header::new(kind::PAUSE, offer.send, 0);
            self.control(slot, header, None);
        }
        if self.stop_filling(slot, receive, &error) {
            self.ops.fail(receive, error);
        }
        if posting.is_some() {
            self.restore_message(message);
        }
        self.decline_if_closing(slot, message);
    }

    /// Drops an ended peer's offers, and fails the receives that had them.
    pub(super) fn drop_offers(&mut self, slot: u32, error: &Error) {
        for message in self.offers_in_order(slot) {
            if let Some(receive) = self.inbox[message].offer().taker
                && self.stop_filling(slot, receive, error)
            {
                self.ops.fail(receive, error.clone());
            }
            self.inbox.remove(message);
        }
        let inb = &mut self.peers[slot].inb;
        (inb.offers, inb.to_pull) = Default::default();
    }

    pub(super) fn offers_in_order(&self, slot: u32) -> Vec<u32> {
        let mut messages: Vec<u32> = self.peers[slot].inb.offers.values().copied().collect();
        messages.sort_unstable_by_key(|&message| self.inbox[message].arrival);
        messages
    }
}
