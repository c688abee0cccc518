//! One worker's protocol state. Each file here adds one job to [`Protocol`].

mod active;
mod ages;
mod batch;
mod call;
mod cancel;
mod carry;
mod close;
mod deadlines;
mod defer;
mod dispatch;
mod express;
mod external;
mod fetch;
mod finished;
mod flow;
mod lifecycle;
mod offers;
mod one_sided;
mod ops;
mod own;
mod peers;
mod pull;
mod raise;
mod read;
mod receive;
mod send;
mod serve;
mod survey;
mod team;
mod transmit;

use std::collections::VecDeque;
use std::time::Instant;

use ages::Ages;
use batch::Batch;
use call::Call;
pub use carry::Parting;
use deadlines::Deadlines;
pub use dispatch::words;
use express::Express;
pub use finished::Finished;
use finished::FinishedQueue;
use foldhash::HashMap;
pub use lifecycle::{Event, MAX_EVENTS};
use one_sided::{Exposed, Tallies};
pub use one_sided::{Extent, Mapped};
use ops::Ops;
pub use peers::Counters;
use peers::Peers;
pub use raise::Above;
use raise::Raising;
pub use receive::Target;
pub use survey::{Credit, Label, Pending, Unmatched};

use crate::backpressure::ReplyBudget;
use crate::credit::Budget;
use crate::link::{Glance, Link};
use crate::matching::{Inbox, Posted};
use crate::memory::Memory;
use crate::{ErrorKind, Peer, Request};

/// What a peer did that the protocol forbids. It ends that peer's link and nothing else.
pub type Violation = &'static str;

pub struct Protocol<L: Link, M: Memory> {
    peers: Peers<L>,
    express: Express<M>,
    batch: Batch<M>,
    finished: FinishedQueue<M>,
    ops: Ops<M>,
    /// By the slot of the operation that the program knows.
    calls: HashMap<u32, Call<M>>,
    raising: Raising,
    /// Delegated operations that are to end early.
    cancelled: VecDeque<(Request, ErrorKind)>,
    partings: VecDeque<(Peer, Parting)>,
    exposed: Exposed,
    tallies: Tallies,
    /// Peers with accesses that may not have taken effect.
    unsettled: Vec<Peer>,
    posted: Posted,
    inbox: Inbox,
    budget: Budget,
    reply_budget: ReplyBudget,
    /// Peers that began with no credit, since departed peers' messages had used up the budget.
    starved: Vec<Peer>,
    /// Messages that have arrived from all peers, which gives each its place in the order.
    arrivals: u64,
    /// The arrival number of the message that was matched or claimed last.
    last_matched: u64,
    /// A peer whose `is_awaited` is set, or none.
    last_awaited: Peer,
    /// The slots of the peers whose links are polled. The others' links say when to come back.
    active: Vec<u32>,
    /// Peers with more credit than the floor, who can be asked for some of it.
    grown: Vec<Peer>,
    deadlines: Deadlines,
    events: VecDeque<Event>,
    /// Set by an event, an unmatched message or room for a try-send, which a sleeper would want to know about.
    news: bool,
    wanted: Vec<Peer>,
    ended: Vec<(Peer, Option<L>)>,
    ages: Ages,
    /// The time of the last tick.
    noted_at: Option<Instant>,
}

impl<L: Link, M: Memory> Protocol<L, M> {
    /// `budget` bounds unmatched payload, and one peer's replies. `salt` keeps handles apart from other workers'.
    pub fn new(budget: usize, salt: u32) -> Self {
        let (budget, reply_budget) = (Budget::new(budget), ReplyBudget::new(budget));
        Self {
            peers: Peers::new(salt),
            express: Express::new(salt),
            batch: Batch::new(),
            finished: FinishedQueue::default(),
            ops: Ops::new(salt),
            calls: HashMap::default(),
            raising: Raising::default(),
            cancelled: VecDeque::new(),
            partings: VecDeque::new(),
            exposed: Exposed::default(),
            tallies: Tallies::new(salt),
            unsettled: Vec::new(),
            posted: Posted::default(),
            inbox: Inbox::new(budget.peer_most),
            budget,
            reply_budget,
            starved: Vec::new(),
            arrivals: 0,
            last_matched: 0,
            last_awaited: Peer::NONE,
            active: Vec::new(),
            grown: Vec::new(),
            deadlines: Deadlines::default(),
            events: VecDeque::new(),
            news: false,
            wanted: Vec::new(),
            ended: Vec::new(),
            ages: Ages::new(),
            noted_at: None,
        }
    }

    /// Does a bounded amount of work on each active link, and says whether there was any.
    #[inline(always)]
    pub fn progress(&mut self) -> bool {
        let mut worked = false;
        let mut next = 0;
        while let Some(&slot) = self.active.get(next) {
            let state = &mut self.peers[slot];
            let glance =
                if let Some(link) = &mut state.link { link.glance() } else { Glance::Nothing };
            if state.held | state.busy || glance == Glance::Unknown {
                worked |= self.service(slot);
            } else if glance == Glance::Frame {
                worked |= self.is_in_turn() && self.deliver_express(slot) || self.service(slot);
            } else if glance == Glance::Raised {
                self.raise(slot);
                worked = true;
            }
            next += 1;
        }
        worked
    }

    #[inline(never)]
    fn service(&mut self, slot: u32) -> bool {
        // What was batched goes first, since the poll is likely to be for its answer.
        let mut worked = self.peers[slot].held && self.flush_link(slot);
        worked |= self.drain(slot);
        worked |= self.peers[slot].busy && self.work(slot);
        self.peers[slot].steps += u64::from(worked);
        worked
    }

    /// Puts a peer's link back among those that are polled.
    pub fn activate(&mut self, peer: Peer) {
        if self.peers.get(peer).is_some() {
            self.stir(peer.slot());
        }
    }

    /// Notes that there is work for a peer.
    #[inline]
    fn stir(&mut self, slot: u32) {
        let state = &mut self.peers[slot];
        state.busy = true;
        if !state.active && state.link.is_some() {
            state.active = true;
            self.active.push(slot);
        }
    }

    /// Looks at a link once more, and stops polling it if there was nothing to do.
    ///
    /// The link must already be set to report its next frame, and its next room if it is full.
    pub fn try_park(&mut self, peer: Peer) -> bool {
        if self.peers.get(peer).is_none() || self.service(peer.slot()) {
            return false;
        }
        self.deactivate(peer.slot());
        true
    }

    fn deactivate(&mut self, slot: u32) {
        let state = &mut self.peers[slot];
        (state.active, state.clear) = (false, false);
        if let Some(at) = self.active.iter().rposition(|&other| other == slot) {
            self.active.swap_remove(at);
        }
    }

    pub fn active_peers(&self) -> impl Iterator<Item = Peer> {
        self.active.iter().map(|&slot| self.peers[slot].peer)
    }

    pub fn link(&self, peer: Peer) -> Option<&L> {
        self.peers.get(peer)?.link.as_ref()
    }

    #[inline]
    pub fn link_mut(&mut self, peer: Peer) -> Option<&mut L> {
        self.peers.get_mut(peer)?.link.as_mut()
    }

    /// A number that changes whenever anything moves on a peer's link.
    pub fn traffic(&self, peer: Peer) -> u64 {
        self.peers.get(peer).map_or(0, |state| {
            state.steps + state.counters.messages_sent + state.counters.messages_received
        })
    }

    pub fn counters(&self, peer: Peer) -> Option<Counters> {
        self.peers.get(peer).map(|state| state.counters)
    }

    /// Ends the program's wait.
    #[inline(always)]
    pub fn make_news(&mut self) {
        self.news = true;
    }

    /// Whether there has been news for a sleeper since the last call.
    #[inline]
    pub fn take_news(&mut self) -> bool {
        std::mem::take(&mut self.news)
    }

    /// Gives back memory that only past traffic needed. Says about how much unmatched messages took.
    pub fn trim(&mut self) -> usize {
        self.express.trim();
        self.batch.trim();
        self.finished.trim();
        if self.ops.trim() {
            (self.posted, self.calls) = Default::default();
        }
        self.inbox.trim()
    }
}
