//! Delivery: the one way by which an eager message, from any link, reaches a receive or the
//! unexpected queue.

use super::{BATCH, Protocol};
use crate::Peer;
use crate::credit::{Window, cost};
use crate::envelope::REPLY_CHANNEL;
use crate::frame::{Header, kind};
use crate::link::{Incoming, Link};
use crate::matching::{Posted, Unexpected};
use crate::memory::{Memory, Span};
use crate::peer::{Counters, PeerState};
use crate::request::Requests;

/// What a run of deliveries came to.
#[derive(Clone, Copy, Default)]
pub(super) struct Run {
    /// How many messages left the link.
    pub count: usize,
    /// A receive has ended, and the program is waiting for that.
    pub has_completed: bool,
    has_kept: bool,
    needs_receipt: bool,
}

/// All that delivering one peer's messages may touch.
struct Delivery<'a, M> {
    peer: Peer,
    window: &'a mut Window,
    counters: &'a mut Counters,
    requests: &'a mut Requests<M>,
    posted: &'a mut Posted,
    unexpected: &'a mut Unexpected,
    run: Run,
}

impl<M: Memory> Delivery<'_, M> {
    /// False if the frame stays on its link: it is no eager message, it has no credit, or it is
    /// better left there for now.
    ///
    /// # Safety
    /// `payload` must be valid for reading.
    #[inline(always)]
    unsafe fn deliver(&mut self, header: Header, payload: Span) -> bool {
        if header.kind() != kind::EAGER {
            if header.kind() != kind::EAGER_ACKED {
                return false;
            }
            self.run.needs_receipt = true;
        }
        let (status, cost) = (header.status(self.peer, payload.len()), cost(payload.len()));
        if !self.window.has(cost) {
            return false;
        }
        if let Some(receive) = self.posted.take(self.requests, &status) {
            let arrival = self.unexpected.next_arrival();
            self.run.has_completed = true;
            // SAFETY: the caller vouches for the payload, which lies in a link and in no buffer.
            if !unsafe { self.requests.fill(receive, &status, arrival, payload) } {
                return false;
            }
            self.window.refund(cost);
        } else if self.run.has_completed {
            // The program is likely to post its receive next, which saves a copy.
            return false;
        } else if status.channel == REPLY_CHANNEL {
            // Its call has been given up.
            self.window.refund(cost);
        } else {
            let [first, a, b] = header.words();
            // SAFETY: the caller vouches for the payload.
            if !unsafe { keep(self.unexpected, first, a, b, self.peer, payload) } {
                return false;
            }
            self.counters.arrived_unmatched += 1;
            self.run.has_kept = true;
        }
        self.window.spend(cost);
        self.counters.count_received(status.len);
        true
    }
}

/// Copies a message into the unexpected queue. False if there is no memory for it. Its header comes
/// as single words, so that the caller never has to store it.
///
/// # Safety
/// `payload` must be valid for reading.
#[inline(never)]
unsafe fn keep(
    unexpected: &mut Unexpected,
    first: u64,
    a: u64,
    b: u64,
    peer: Peer,
    payload: Span,
) -> bool {
    let status = Header::from_words([first, a, b]).status(peer, payload.len());
    if !unexpected.reserve(status.len) {
        return false;
    }
    // SAFETY: the caller vouches for the payload.
    let (content, arrival) = (unsafe { unexpected.keep(payload) }, unexpected.next_arrival());
    let message = unexpected.add(status, arrival, content);
    unexpected.queue(message);
    true
}

impl<L: Link, M: Memory> Protocol<L, M> {
    /// Delivers the frame that a glance has seen, and says whether a receive has ended.
    ///
    /// If that was the newest receive, the program is likely to be waiting for just that, and a look
    /// for a further frame would only delay it.
    #[inline(always)]
    pub(super) fn deliver_next(&mut self, slot: u32) -> bool {
        let newest = self.posted.newest();
        let run = self.deliver_by(
            slot,
            #[inline(always)]
            |link, delivery| {
                let Incoming::Frame(header, payload) = link.peek() else { return 0 };
                // SAFETY: the link keeps a payload readable until it is consumed.
                let is_taken = unsafe { delivery.deliver(header, payload) };
                if is_taken {
                    link.consume(header);
                }
                is_taken.into()
            },
        );
        if run.has_completed && self.posted.newest() == newest {
            self.deliver(slot);
        }
        run.has_completed
    }

    /// Delivers the eager messages at the head of a link.
    #[inline(never)]
    pub(super) fn deliver(&mut self, slot: u32) -> Run {
        // Looking at a slot that is still empty can cost a cache miss, which would delay the program.
        let most = self.posted.likely_matches().clamp(1, BATCH);
        self.deliver_by(
            slot,
            #[inline(always)]
            |link, delivery| {
                link.take_while(
                    most,
                    #[inline(always)]
                    // SAFETY: the link keeps a payload readable until it is consumed.
                    |header, payload| unsafe { delivery.deliver(header, payload) },
                )
            },
        )
    }

    /// Has `read` show a link's frames to a delivery, and count those that were taken.
    #[inline(always)]
    fn deliver_by(
        &mut self,
        slot: u32,
        read: impl FnOnce(&mut L, &mut Delivery<M>) -> usize,
    ) -> Run {
        let PeerState { peer, port, lifecycle, window, last_matched, .. } = &mut self.peers[slot];
        let (Some((link, counters)), true) = (port.reading(), lifecycle.may_deliver()) else {
            return Run::default();
        };
        let Self { requests, posted, unexpected, .. } = self;
        let (peer, run) = (*peer, Run::default());
        let mut delivery = Delivery { peer, window, counters, requests, posted, unexpected, run };
        let count = read(link, &mut delivery);
        let run = Run { count, ..delivery.run };
        if run.has_completed {
            // Nothing is kept after a match, so the last message to arrive was the last to match.
            *last_matched = unexpected.arrivals();
            unexpected.note_match(*last_matched);
        }
        if window.is_due() {
            port.set_busy(true);
        }
        if run.has_kept | run.needs_receipt {
            self.follow_up(slot, run);
        }
        run
    }

    #[inline(never)]
    fn follow_up(&mut self, slot: u32, run: Run) {
        self.notices.add_news(run.has_kept);
        if run.needs_receipt && run.count > 0 {
            // It is answered as a FLUSH would be. That is at once, since the program may stop driving when it has the message.
            self.on_flush(slot, 0);
            self.work(slot);
        }
    }
}
