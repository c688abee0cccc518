//! The table of peers. Each peer is a bundle of parts, and each part keeps its own state.

mod backlog;
mod lifecycle;
mod receipts;

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};

use backlog::Backlog;
use lifecycle::Lifecycle;
pub(crate) use lifecycle::Phase;
use receipts::Receipts;

use crate::credit::{ActiveCredit, ActiveWindow, Credit, Load, Window};
use crate::envelope::Level;
use crate::link::Link;
use crate::list::List;
use crate::port::Port;
use crate::rendezvous::{Receiver, Sender};
use crate::rma::{Initiator, Target};
use crate::{Counts, Error, ErrorKind, Outcome, Peer, error};

/// A slot is reused only after this many later peers have ended, so that a handle to a peer that
/// ended lately still gives the full cause.
const REMEMBERED: usize = 256;

pub(crate) struct PeerState<L> {
    pub peer: Peer,
    pub identity: u128,
    pub lifecycle: Lifecycle,
    pub port: Port<L>,
    /// What a message has reached once the link has sent it.
    pub level_when_sent: Level,
    pub credit: Credit,
    pub window: Window,
    pub active_credit: ActiveCredit,
    pub active_window: ActiveWindow,
    pub load: Load,
    pub backlog: Backlog,
    pub receipts: Receipts,
    pub sender: Sender,
    pub receiver: Receiver,
    pub initiator: Initiator,
    pub target: Target,
    /// The connects and closes that wait.
    pub waiters: List,
    /// The arrival number of its message that was matched or claimed last.
    pub last_matched: u64,
    /// Its load is high, so its active messages are deferred.
    pub is_overloaded: bool,
    /// The frame at the head of its link is for the layer above, which has been told.
    pub is_raised: bool,
    /// Its deferred handlers are listed to run.
    pub is_resumed: bool,
    /// A try-send found no room, and the program is to be told when there is some.
    pub awaits_room: bool,
    /// The same for a frame of the layer above.
    pub above_awaits_room: bool,
    /// A try of an access was refused, and has to wait for those that have been set aside.
    pub awaits_turn: bool,
    /// The long payloads have just missed a turn for the sake of a try.
    pub has_left_room: bool,
    /// Which kind of long transfer is offered the link first.
    pub first_in_turn: u8,
    is_active: bool,
}

impl<L: Link> PeerState<L> {
    fn new(peer: Peer, name: String) -> Self {
        Self {
            peer,
            identity: 0,
            lifecycle: Lifecycle::new(name),
            port: Port::new(),
            level_when_sent: Level::Sent,
            credit: Credit::default(),
            window: Window::default(),
            active_credit: ActiveCredit::default(),
            active_window: ActiveWindow::default(),
            load: Load::default(),
            backlog: Backlog::default(),
            receipts: Receipts::default(),
            sender: Sender::default(),
            receiver: Receiver::default(),
            initiator: Initiator::default(),
            target: Target::default(),
            waiters: List::default(),
            last_matched: 0,
            is_overloaded: false,
            is_raised: false,
            is_resumed: false,
            awaits_room: false,
            above_awaits_room: false,
            awaits_turn: false,
            has_left_room: false,
            first_in_turn: 0,
            is_active: false,
        }
    }

    /// Whether its link is polled.
    pub fn is_active(&self) -> bool {
        self.is_active
    }

    pub fn refusal(&self) -> Error {
        self.lifecycle.refusal(self.peer)
    }

    /// How many of its messages are here, up to the first whose handler is deferred.
    pub fn handled(&self) -> u64 {
        self.active_window.first_deferred().unwrap_or(self.port.counters.messages_received)
    }

    pub fn is_all_acknowledged(&self) -> bool {
        self.receipts.acknowledged() == self.port.counters.messages_sent
    }

    /// The result of a flush or a close, once it has ended.
    pub fn delivery(&self) -> Result<(), Error> {
        let error = self.refusal();
        if error::is_close(&error) && self.is_all_acknowledged() && !self.lifecycle.has_lost_sends()
        {
            return Ok(());
        }
        let doubt = self.initiator.last_doubt().filter(|_| error::is_close(&error));
        Err(doubt.unwrap_or(error).with_outcome(Outcome::Unknown))
    }

    /// Whether an adapter is still using one of its operations' buffers.
    pub fn awaits_adapter(&self) -> bool {
        self.receiver.awaits_adapter() || self.initiator.awaits_adapter()
    }
}

pub(crate) struct Peers<L> {
    slots: Vec<PeerState<L>>,
    /// The slots of the peers whose links are polled. The others' links say when to come back.
    active: Vec<u32>,
    retired: VecDeque<u32>,
    /// The sums of the ledgers of the peers whose slots have been reused.
    forgotten: Box<Counts>,
    generation: u32,
}

impl<L: Link> Peers<L> {
    pub fn new(generation: u32) -> Self {
        let (slots, active, retired, forgotten) = Default::default();
        Self { slots, active, retired, forgotten, generation }
    }

    pub fn add(&mut self, name: String) -> Peer {
        self.generation = self.generation.wrapping_add(1);
        let reused = (self.retired.len() > REMEMBERED).then(|| self.retired.pop_front()).flatten();
        reused.inspect(|&slot| self.forget(slot));
        let slot = reused.unwrap_or(self.slots.len() as u32);
        // A state takes a fifth of a small stack, so it is made once there and then moved in the heap.
        self.slots.push(PeerState::new(Peer::new(slot, self.generation), name));
        if reused.is_some() {
            let last = self.slots.len() - 1;
            self.slots.swap(slot as usize, last);
            self.slots.truncate(last);
        }
        self[slot].peer
    }

    /// Out of line, so that the counts and a new peer's state are not on a small stack together.
    #[inline(never)]
    fn forget(&mut self, slot: u32) {
        self.forgotten.add_ledger(&self.slots[slot as usize].port.counters.counts(None));
    }

    pub fn forgotten(&self) -> &Counts {
        &self.forgotten
    }

    /// Offers an ended peer's slot for reuse, once nothing refers to it.
    pub fn retire_if_spent(&mut self, slot: u32) {
        let state = &self[slot];
        let has_messages = state.window.kept() > 0 || state.active_window.has_deferred();
        if state.lifecycle.has_ended() && !state.port.has_link() && !has_messages {
            self.retired.push_back(slot);
        }
    }

    #[inline(always)]
    pub fn get(&self, peer: Peer) -> Option<&PeerState<L>> {
        self.slots.get(peer.slot() as usize).filter(|state| state.peer == peer)
    }

    #[inline(always)]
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

    /// How errors speak of the peer.
    pub fn name(&self, peer: Peer) -> &str {
        self.get(peer).map_or("an ended peer", |state| state.lifecycle.name())
    }

    pub fn iter(&self) -> impl Iterator<Item = &PeerState<L>> {
        self.slots.iter()
    }

    #[inline(always)]
    pub fn active(&self) -> &[u32] {
        &self.active
    }

    /// Notes that there is work for a peer, and has its link polled.
    #[inline]
    pub fn schedule(&mut self, slot: u32) {
        let state = &mut self.slots[slot as usize];
        state.port.set_busy(true);
        if !state.is_active && state.port.has_link() {
            state.is_active = true;
            self.active.push(slot);
        }
    }

    pub fn deactivate(&mut self, slot: u32) {
        self[slot].is_active = false;
        self[slot].port.set_clear(false);
        if let Some(at) = self.active.iter().rposition(|&other| other == slot) {
            self.active.swap_remove(at);
        }
    }

    pub fn trim(&mut self) {
        for PeerState { backlog, initiator, target, .. } in &mut self.slots {
            backlog.trim();
            initiator.trim();
            target.trim();
        }
    }
}

impl<L> Index<u32> for Peers<L> {
    type Output = PeerState<L>;

    #[inline(always)]
    fn index(&self, slot: u32) -> &PeerState<L> {
        &self.slots[slot as usize]
    }
}

impl<L> IndexMut<u32> for Peers<L> {
    #[inline(always)]
    fn index_mut(&mut self, slot: u32) -> &mut PeerState<L> {
        &mut self.slots[slot as usize]
    }
}
