//! Delivery: the one way by which an eager message, from any link, reaches a receive or the
//! unexpected queue.
//!
//! Whatever needs a call comes last in its branch, so that the loop over a link's frames has few
//! values to keep across one.

use super::{BATCH, Protocol};
use crate::credit::{Window, cost};
use crate::envelope::REPLY_CHANNEL;
use crate::frame::Header;
use crate::link::{Link, Take};
use crate::matching::{Posted, Unexpected};
use crate::memory::{Memory, Span};
use crate::notices::Notices;
use crate::peer::PeerState;
use crate::port::{Class, Ledger};
use crate::request::{Requests, Slot};
use crate::{Peer, cold};

/// All that delivering one peer's messages may touch.
struct Delivery<'a, L, M> {
    peer: Peer,
    /// How many messages had arrived before this run of them.
    before: u64,
    window: &'a mut Window,
    counters: &'a mut Ledger,
    requests: &'a mut Requests<M>,
    posted: &'a mut Posted,
    unexpected: &'a mut Unexpected,
    notices: &'a mut Notices<L>,
}

impl<L, M: Memory> Delivery<'_, L, M> {
    /// A message stays on its link if it has no credit, or is better left there for now.
    ///
    /// # Safety
    /// `payload` must be valid for reading.
    #[inline(always)]
    unsafe fn deliver(&mut self, header: Header, payload: Span) -> Take {
        if !self.window.has(cost(payload.len())) {
            cold();
            return Take::No;
        }
        let status = header.status(self.peer, payload.len());
        if let Some((receive, is_newest)) = self.posted.take_near(self.requests, &status) {
            // SAFETY: the caller keeps `payload` readable.
            return unsafe { self.fill(receive, is_newest, header, payload) };
        }
        // Only this branch has to store the copy.
        let Self { peer, before, window, counters, requests, posted, unexpected, notices } = self;
        let (peer, before) = (*peer, *before);
        let copy =
            Delivery { peer, before, window, counters, requests, posted, unexpected, notices };
        let [first, a, b] = header.words();
        // SAFETY: the caller keeps `payload` readable.
        unsafe { copy.search(first, a, b, payload) }
    }

    /// Delivers a message that no receive near the head of the posted queue wants. Its header comes as single
    /// words, so that the caller never has to store it.
    ///
    /// # Safety
    /// As for `deliver`.
    #[inline(never)]
    unsafe fn search(mut self, first: u64, a: u64, b: u64, payload: Span) -> Take {
        let (header, newest) = (Header::from_words([first, a, b]), self.posted.newest());
        let status = header.status(self.peer, payload.len());
        match self.posted.take(self.requests, &status) {
            // SAFETY: the caller keeps `payload` readable.
            Some(receive) => unsafe {
                self.fill(receive, Some(receive) == newest, header, payload)
            },
            // A receive has just ended, so the program is likely to post the next, which saves a copy.
            None if self.unexpected.last_matched() > self.before => Take::No,
            // SAFETY: the caller keeps `payload` readable.
            None => unsafe { self.keep(header, payload) },
        }
    }

    /// # Safety
    /// As for `deliver`.
    #[inline(always)]
    unsafe fn fill(
        &mut self,
        receive: Slot,
        is_newest: bool,
        header: Header,
        payload: Span,
    ) -> Take {
        let (status, arrival) =
            (header.status(self.peer, payload.len()), self.unexpected.next_arrival());
        // SAFETY: the caller vouches for the payload, which lies in a link and in no buffer.
        let is_filled = unsafe {
            self.requests.fill(
                receive,
                (&status, arrival),
                payload,
                #[inline(always)]
                || {
                    self.unexpected.note_match(arrival);
                    self.window.spend(cost(status.len));
                    self.window.owe(cost(status.len));
                    self.counters.count_received(Class::of_channel(status.channel), status.len);
                },
            )
        };
        // The program is likely to be waiting for just its newest receive, and a look at a slot that
        // is still empty could cost it a cache miss.
        match (is_filled, is_newest) {
            (false, _) => Take::No,
            (true, true) => Take::Last,
            (true, false) => Take::Yes,
        }
    }

    /// Copies a message into the unexpected queue, if there is memory for it.
    ///
    /// # Safety
    /// As for `deliver`.
    #[inline(never)]
    unsafe fn keep(self, header: Header, payload: Span) -> Take {
        let Self { peer, window, counters, unexpected, notices, .. } = self;
        let (status, cost) = (header.status(peer, payload.len()), cost(payload.len()));
        if status.channel == REPLY_CHANNEL {
            // Its call has been given up.
            window.owe(cost);
        } else if unexpected.reserve(status.len) {
            // SAFETY: the caller keeps `payload` readable.
            let (content, arrival) =
                (unsafe { unexpected.keep(payload) }, unexpected.next_arrival());
            let message = unexpected.add(status, arrival, content);
            unexpected.queue(message);
            counters.arrived_unmatched += 1;
            notices.add_news(true);
        } else {
            return Take::No;
        }
        window.spend(cost);
        counters.count_received(Class::of_channel(status.channel), status.len);
        Take::Yes
    }
}

impl<L: Link, M: Memory> Protocol<L, M> {
    /// Delivers the messages of one eager `kind` at the head of a link, and says whether a receive
    /// has had one.
    #[inline(never)]
    pub(super) fn deliver(&mut self, slot: u32, kind: u8) -> bool {
        if self.posted.is_deep() {
            self.prefetch_receives(slot);
        }
        let Self { peers, requests, posted, unexpected, notices, .. } = self;
        let PeerState { peer, port, lifecycle, window, last_matched, .. } = &mut peers[slot];
        if !lifecycle.may_deliver() {
            return false;
        }
        let Some((link, counters)) = port.reading() else { return false };
        let (peer, before) = (*peer, unexpected.arrivals());
        let mut delivery =
            Delivery { peer, before, window, counters, requests, posted, unexpected, notices };
        link.take_while(
            BATCH,
            #[inline(always)]
            move |header, payload| match header.kind() == kind {
                // SAFETY: the link keeps a payload readable until it is consumed.
                true => unsafe { delivery.deliver(header, payload) },
                false => Take::No,
            },
        );
        if window.is_due() {
            port.set_busy(true);
        }
        let has_matched = unexpected.last_matched() > before;
        if has_matched {
            *last_matched = unexpected.last_matched();
        }
        has_matched
    }

    /// Has the cache misses of the next messages' searches overlap.
    #[cold]
    #[inline(never)]
    fn prefetch_receives(&mut self, slot: u32) {
        let PeerState { peer, port, .. } = &mut self.peers[slot];
        if let Some(link) = port.link() {
            link.foresee(|header| self.posted.prefetch(&self.requests, &header.status(*peer, 0)));
        }
    }
}
