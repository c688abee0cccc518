//! One worker's protocol. It owns the parts, and routes calls and frames to them.
//!
//! Each part keeps its state to itself. The files here only say which part does what next.

mod above;
mod access;
mod active;
mod arrays;
mod call;
mod cancel;
mod close;
mod defer;
mod deliver;
mod dispatch;
mod failover;
mod fence;
mod flow;
mod internal;
mod lifecycle;
mod list;
mod metrics;
mod overdue;
mod raise;
mod receive;
mod regions;
mod send;
mod survey;
mod transmit;

use std::borrow::Cow;
use std::time::Instant;

use foldhash::HashMap;
pub use list::AccessList;
use list::Notifying;
pub use raise::Above;
use raise::Raising;
pub use receive::{Attempt, Target};
pub use survey::{Credit, Label, Pending, Unmatched};

use crate::call::Calls;
use crate::credit::{Budget, ReplyBudget};
use crate::frame::kind;
use crate::link::{Glance, Link};
use crate::matching::{Posted, Unexpected};
use crate::memory::Memory;
use crate::notices::Notices;
use crate::peer::Peers;
use crate::port::Counters;
use crate::rendezvous::{Receiver, Scope};
use crate::request::{Ages, Finished, Queue, Requests, Side};
use crate::rma::{Reports, Tallies};
use crate::{Peer, Request, Status};

/// The most frames read from one link before the others, and the program, get their turn.
const BATCH: usize = 256;

pub struct Protocol<L: Link, M: Memory> {
    requests: Requests<M>,
    posted: Posted,
    unexpected: Unexpected,
    peers: Peers<L>,
    budget: Budget,
    reply_budget: ReplyBudget,
    /// What the receives of handlers' payloads add to their peers' loads.
    payload_charges: HashMap<Request, (Peer, usize)>,
    calls: Calls<M>,
    notifying: Side<Notifying<M>>,
    /// What the operations are that others carry out, for the errors of their deadlines.
    descriptions: Side<Cow<'static, str>>,
    tallies: Tallies,
    reports: Reports,
    /// Peers with accesses that may not have taken effect.
    unsettled: Vec<Peer>,
    raising: Raising,
    notices: Notices<L>,
    ages: Ages,
}

impl<L: Link, M: Memory> Protocol<L, M> {
    /// `budget` bounds unmatched payload, and one peer's replies. `salt` keeps handles apart from
    /// other workers'.
    pub fn new(budget: usize, salt: u32) -> Self {
        let (budget, reply_budget) = (Budget::new(budget), ReplyBudget::new(budget));
        Self {
            requests: Requests::new(salt),
            posted: Posted::default(),
            unexpected: Unexpected::new(budget.peer_most()),
            peers: Peers::new(salt),
            budget,
            reply_budget,
            payload_charges: HashMap::default(),
            calls: Calls::new(),
            notifying: Side::default(),
            descriptions: Side::default(),
            tallies: Tallies::new(salt),
            reports: Reports::new(),
            unsettled: Vec::new(),
            raising: Raising::default(),
            notices: Notices::new(),
            ages: Ages::new(),
        }
    }

    /// Does a bounded amount of work on each active link, and says whether there was any.
    #[inline(always)]
    pub fn progress(&mut self) -> bool {
        let (mut worked, mut next) = (false, 0);
        while let Some(&slot) = self.peers.active().get(next) {
            worked |= match self.peers[slot].port.glance() {
                Glance::Nothing => false,
                Glance::Frame => self.deliver(slot, kind::EAGER) || self.service(slot),
                Glance::Raised => {
                    self.raise(slot);
                    true
                }
                Glance::Unknown => self.service(slot),
            };
            next += 1;
        }
        worked | self.reap_internal()
    }

    /// Everything that one link needs: sending its batch, reading its frames, and its other work.
    #[inline(never)]
    fn service(&mut self, slot: u32) -> bool {
        // What was batched goes first, since the poll is likely to be for its answer.
        let mut worked = self.flush_link(slot);
        worked |= self.drain(slot);
        worked |= self.peers[slot].port.is_busy() && self.work(slot);
        if worked {
            self.peers[slot].port.note_step();
        }
        worked
    }

    /// A peer's receiver of rendezvous messages, and what that may touch.
    fn receiver(&mut self, slot: u32) -> (&mut Receiver, Scope<'_, L, M>) {
        let Self { peers, requests, unexpected, .. } = self;
        let state = &mut peers[slot];
        (&mut state.receiver, Scope { port: &mut state.port, requests, unexpected })
    }

    /// Puts a peer's link back among those that are polled.
    pub fn activate(&mut self, peer: Peer) {
        if self.peers.get(peer).is_some() {
            self.peers.schedule(peer.slot());
        }
    }

    /// Looks at a link once more, and stops polling it if there was nothing to do.
    ///
    /// The link must already be set to report its next frame, and its next room if it is full.
    pub fn try_park(&mut self, peer: Peer) -> bool {
        if self.peers.get(peer).is_none() || self.service(peer.slot()) {
            return false;
        }
        self.peers.deactivate(peer.slot());
        true
    }

    pub fn active_peers(&self) -> impl Iterator<Item = Peer> {
        self.peers.active().iter().map(|&slot| self.peers[slot].peer)
    }

    pub fn link(&self, peer: Peer) -> Option<&L> {
        self.peers.get(peer)?.port.link_ref()
    }

    #[inline]
    pub fn link_mut(&mut self, peer: Peer) -> Option<&mut L> {
        self.peers.get_mut(peer)?.port.link()
    }

    /// A number that changes whenever anything moves on a peer's link.
    pub fn traffic(&self, peer: Peer) -> u64 {
        self.peers.get(peer).map_or(0, |state| state.port.traffic())
    }

    /// How many messages have arrived from all peers.
    #[inline]
    pub fn arrivals(&self) -> u64 {
        self.unexpected.arrivals()
    }

    pub fn counters(&self, peer: Peer) -> Option<Counters> {
        self.peers.get(peer).map(|state| *state.port.counters)
    }

    #[inline(always)]
    pub fn is_pending(&self, request: Request) -> bool {
        self.requests.pending(request).is_some()
    }

    #[inline(always)]
    pub fn has_finished(&self, queue: Queue) -> bool {
        self.requests.has_completed(queue)
    }

    /// How many completions the program has yet to take.
    pub fn count_finished(&self) -> usize {
        self.requests.count_completed(Queue::PROGRAM)
    }

    /// Takes the oldest completion on a queue.
    #[inline(always)]
    pub fn next_finished(&mut self, queue: Queue) -> Option<Finished<M>> {
        self.requests.next(queue)
    }

    /// The same for the program, as what `convert` makes of it.
    #[inline(always)]
    pub fn next_finished_as<T>(&mut self, convert: impl FnOnce(Finished<M>) -> T) -> Option<T> {
        self.requests.next_as(Queue::PROGRAM, convert)
    }

    /// The same for the program, only if it is a success with a raw buffer, whose token `is_wanted`.
    #[inline(always)]
    pub fn next_raw(&mut self, is_wanted: impl Fn(u64) -> bool) -> Option<(Request, u64, Status)> {
        self.requests.next_raw(Queue::PROGRAM, is_wanted)
    }

    /// Takes the completion of one of the program's operations, ahead of the others.
    #[inline(always)]
    pub fn take_finished(&mut self, request: Request) -> Option<Finished<M>> {
        self.requests.take(Queue::PROGRAM, request)
    }

    /// Ends the program's wait.
    #[inline(always)]
    pub fn make_news(&mut self) {
        self.notices.add_news(true);
    }

    /// Whether there has been news for a sleeper since the last call.
    #[inline(always)]
    pub fn take_news(&mut self) -> bool {
        self.notices.take_news()
    }

    /// Call it now and then, before a sleep, and before asking for ages.
    pub fn note_time(&mut self, now: Instant) {
        self.ages.tick(self.requests.count(), self.unexpected.arrivals(), now);
    }

    /// The last time that was noted.
    #[inline]
    pub fn noted_time(&self) -> Option<Instant> {
        self.ages.noted_at()
    }

    /// Whether a past burst of operations has left much memory that `trim` could give back.
    pub fn has_surplus(&self) -> bool {
        self.requests.has_surplus()
    }

    /// Gives back memory that only past traffic needed, and says about how much that was.
    pub fn trim(&mut self) -> usize {
        self.posted.trim(&mut self.requests);
        self.peers.trim();
        self.reports.trim();
        self.payload_charges.shrink_to_fit();
        self.requests.trim().saturating_add(self.unexpected.trim())
    }
}
