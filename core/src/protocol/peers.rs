//! The table of peers, and what is kept for each.

use std::collections::VecDeque;
use std::ops;

use foldhash::HashMap;

use super::defer::Patience;
use super::one_sided::Reach;
use super::pull::Pull;
use super::read::Reads;
use super::serve::Invitation;
use super::transmit::Control;
use crate::backpressure::{ACTIVE_WINDOW, ActiveWindow, Load};
use crate::credit::{CREDIT_FLOOR, Window};
use crate::envelope::Level;
use crate::handle::MessageId;
use crate::link::Limits;
use crate::list::List;
use crate::{Error, ErrorKind, Peer, Request, error};

/// A slot is reused only after this many later peers have ended, so that a handle to a peer that
/// ended lately still gives the full cause.
const REMEMBERED: usize = 256;

/// What has crossed the link to one peer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Messages put on the link, eager and rendezvous. Each frame of an access counts as one.
    pub messages_sent: u64,
    /// The sum of their lengths.
    pub bytes_sent: u64,
    /// Those of them that went by rendezvous.
    pub rendezvous_sent: u64,
    /// Those that were short enough to go eagerly, but found no credit.
    pub sent_without_credit: u64,
    /// Messages that have arrived, whether or not a receive has taken them.
    pub messages_received: u64,
    /// The sum of their lengths.
    pub bytes_received: u64,
    /// Those of them that came by rendezvous.
    pub rendezvous_received: u64,
    /// Those that were copied, or read by RDMA, straight from the sender's buffer.
    pub received_directly: u64,
    /// Messages that arrived before any receive wanted them.
    pub arrived_unmatched: u64,
    /// Active messages that found no handler, or whose handler panicked.
    pub unhandled: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Unused,
    Connecting,
    Open,
    /// The link is kept only while the peer may still be writing into a buffer.
    Ended,
}

pub(super) struct PeerState<L> {
    pub peer: Peer,
    pub phase: Phase,
    /// Open, polled and with nothing queued, so a send may go straight to the link.
    pub clear: bool,
    pub active: bool,
    /// There may be something for `work` to do.
    pub busy: bool,
    /// The link holds frames that it has not sent.
    pub held: bool,
    /// More messages may come, so a directed receive can wait.
    pub may_send_more: bool,
    /// The same, and a directed receive has already asked for the link.
    pub is_awaited: bool,
    /// The frame at the head of the link is for the layer above, which has been told.
    pub is_raised: bool,
    /// Its load is high, so its active messages are deferred.
    pub is_overloaded: bool,
    /// What a message has reached once the link has sent it.
    pub level_when_sent: Level,
    /// Its streams, which a close waits for.
    pub holds: usize,
    pub was_held: bool,
    pub link: Option<L>,
    pub limits: Limits,
    pub counters: Counters,
    /// Rounds of service that did something.
    pub steps: u64,
    pub out: Outbound,
    pub inb: Inbound,
    pub load: Load,
    pub reach: Reach,
    pub closing: Closing,
    /// Connects and closes that wait.
    pub waiters: List,
    pub name: String,
    /// What operations on an ended peer get.
    pub error: Option<Error>,
}

#[derive(Default)]
pub(super) struct Outbound {
    pub credit: usize,
    /// An active message may go while this is above zero.
    pub active_credit: isize,
    /// The peer has said that it defers our active messages.
    pub is_deferred: bool,
    /// It has said so since the backlog was last empty, so replies wait in `passing`.
    pub lets_replies_pass: bool,
    /// A hunger frame is unanswered.
    pub asked: bool,
    /// The last answer was that there is no more, so short messages go by rendezvous.
    pub denied: bool,
    /// A try-send found no room, and the program is to be told when there is some.
    pub refused: bool,
    /// The same for a stream.
    pub carrier_waits: bool,
    pub control: VecDeque<Control>,
    pub backlog: List,
    /// Replies that go before the backlog.
    pub passing: List,
    pub batched: List,
    pub unacknowledged: List,
    pub offered: List,
    pub offered_count: usize,
    pub flushes: List,
    /// How many of our messages the peer says that it has.
    pub acknowledged: u64,
    pub streams: VecDeque<Request>,
    /// The send whose buffer the link may still be reading.
    pub lender: Option<Request>,
    pub invitations: VecDeque<Invitation>,
    pub commits_seen: u32,
}

#[derive(Default)]
pub(super) struct Inbound {
    pub window: Window,
    /// The arrival number of the message that was matched or claimed last.
    pub last_matched: u64,
    /// Eager messages in the inbox.
    pub kept: usize,
    /// The inbox slots of the unfinished offers, by the sender's id.
    pub offers: HashMap<u64, u32>,
    pub to_pull: VecDeque<MessageId>,
    pub pulls: Vec<Pull>,
    pub reads: Reads,
    pub invitation_serial: u32,
    pub withdrawals_seen: u32,
    pub receipt_due: bool,
    /// The highest mark of the peer's flushes, which receipts give back to its link.
    pub mark: u64,
    /// A receipt is due once this many messages have been handled.
    pub receipt_owed_at: Option<u64>,
    pub active: ActiveWindow,
    /// Its deferred handlers are listed to run.
    pub is_resumed: bool,
    pub patience: Patience,
    /// The peer was asked for credit back on behalf of this one.
    pub recalled_for: Option<Peer>,
}

#[derive(Default)]
pub(super) struct Closing {
    /// No new sends are accepted.
    pub begun: bool,
    /// This side asked for the close, so it takes no offer that is still unmatched.
    pub declines: bool,
    pub sent: bool,
    pub received: bool,
    /// The peer's close has come, and takes effect after its deferred handlers.
    pub is_deferred: bool,
    /// The link ended while sends were still waiting.
    pub lost: bool,
    /// A peer on this host had ended, or dropped the link, by the time that this side did.
    pub is_gone: bool,
    /// The link has been handed back.
    pub released: bool,
}

impl Outbound {
    /// Whether any operation has yet to start.
    pub fn is_backlogged(&self) -> bool {
        !(self.backlog.is_empty() && self.passing.is_empty())
    }
}

impl<L> PeerState<L> {
    fn new(peer: Peer, name: String) -> Self {
        Self {
            peer,
            phase: Phase::Unused,
            clear: false,
            active: false,
            busy: false,
            held: false,
            may_send_more: true,
            is_awaited: false,
            is_raised: false,
            is_overloaded: false,
            level_when_sent: Level::Sent,
            holds: 0,
            was_held: false,
            link: None,
            limits: Limits::default(),
            counters: Counters::default(),
            steps: 0,
            out: Outbound {
                credit: CREDIT_FLOOR,
                active_credit: ACTIVE_WINDOW as isize,
                ..Outbound::default()
            },
            inb: Inbound::default(),
            load: Load::default(),
            reach: Reach::default(),
            closing: Closing::default(),
            waiters: List::default(),
            name,
            error: None,
        }
    }

    #[inline(always)]
    pub fn count_received(&mut self, len: usize) {
        self.counters.messages_received += 1;
        self.counters.bytes_received = self.counters.bytes_received.wrapping_add(len as u64);
    }

    /// Why no more can be sent to this peer, or come from it.
    pub fn refusal(&self) -> Error {
        self.error.clone().unwrap_or_else(|| {
            let (kind, who) = match self.closing.declines {
                true => (ErrorKind::Closed, "this side"),
                false => (ErrorKind::PeerClosed, "that peer"),
            };
            let text = format!("the link to {} was closed by {who}", self.name);
            error::about(self.peer, kind, text)
        })
    }
}

pub(super) struct Peers<L> {
    slots: Vec<PeerState<L>>,
    retired: VecDeque<u32>,
    generation: u32,
}

impl<L> Peers<L> {
    pub fn new(generation: u32) -> Self {
        Self { slots: Vec::new(), retired: VecDeque::new(), generation }
    }

    pub fn add(&mut self, name: String) -> Peer {
        self.generation = self.generation.wrapping_add(1);
        let reused = (self.retired.len() > REMEMBERED).then(|| self.retired.pop_front()).flatten();
        let slot = reused.unwrap_or(self.slots.len() as u32);
        let state = PeerState::new(Peer::new(slot, self.generation), name);
        match reused {
            Some(slot) => self[slot] = state,
            None => self.slots.push(state),
        }
        self[slot].peer
    }

    /// Offers an ended peer's slot for reuse, once nothing refers to it.
    pub fn retire_if_spent(&mut self, slot: u32) {
        let state = &self[slot];
        let has_messages = state.inb.kept > 0 || state.inb.active.has_deferred();
        if state.phase == Phase::Ended && state.link.is_none() && !has_messages {
            self.retired.push_back(slot);
        }
    }

    #[inline]
    pub fn get(&self, peer: Peer) -> Option<&PeerState<L>> {
        self.slots.get(peer.slot() as usize).filter(|state| state.peer == peer)
    }

    #[inline]
    pub fn get_mut(&mut self, peer: Peer) -> Option<&mut PeerState<L>> {
        self.slots.get_mut(peer.slot() as usize).filter(|state| state.peer == peer)
    }

    pub fn require(&self, peer: Peer) -> Result<&PeerState<L>, Error> {
        self.get(peer).ok_or_else(|| {
            let text = format!(
                "{peer:?} ended long ago, or belongs to another worker; get a new handle from \
                 its address"
            );
            error::about(peer, ErrorKind::PeerClosed, text)
        })
    }

    pub fn iter(&self) -> impl Iterator<Item = &PeerState<L>> {
        self.slots.iter()
    }
}

impl<L> ops::Index<u32> for Peers<L> {
    type Output = PeerState<L>;

    #[inline]
    fn index(&self, slot: u32) -> &PeerState<L> {
        &self.slots[slot as usize]
    }
}

impl<L> ops::IndexMut<u32> for Peers<L> {
    #[inline]
    fn index_mut(&mut self, slot: u32) -> &mut PeerState<L> {
        &mut self.slots[slot as usize]
    }
}
