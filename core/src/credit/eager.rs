//! Credits, which bound the memory that unmatched eager messages can take.
//!
//! A peer that talks steadily gets a larger window without asking, out of an eighth of the budget,
//! so that credit frames are rare. A recall asks for half of a peer's spare credit. What a departed
//! peer leaves unmatched counts against the budget in full, and while the budget is overdrawn the
//! handshake gives new peers no credit.

use crate::Peer;
use crate::frame::{Header, flag, kind};

/// The credit that a peer starts with and always keeps, outside the worker's budget.
pub const CREDIT_FLOOR: usize = 32 << 10;
/// The longest message that a try-send takes, in bytes.
pub const MAX_TRY_SEND: usize = 16 << 10;
/// The most rendezvous messages that one peer may have waiting. Past it, its sends wait.
pub const MAX_RENDEZVOUS: usize = 1 << 18;

/// Payloads this short are kept inside the unexpected queue's entry.
pub(crate) const INLINE_PAYLOAD: usize = 40;
/// What an entry and its places in the indexes take.
const ENTRY_COST: usize = 256;
/// What remembering a departed peer takes, for as long as it has unmatched messages.
const PEER_COST: usize = 4 << 10;
/// The window of a peer that talks steadily, so that few of its frames are answered by credit.
const STEADY_WINDOW: usize = 256 << 10;

// A receiver owes less than a quarter of the window, so a drained link always takes a try-send.
const _: () = assert!(cost(MAX_TRY_SEND) <= CREDIT_FLOOR / 4 * 3);

/// The credit that an eager message uses: what it takes if it has to be kept.
#[inline(always)]
pub(crate) const fn cost(len: usize) -> usize {
    if len <= INLINE_PAYLOAD { ENTRY_COST } else { ENTRY_COST + (2 << (len - 1).ilog2()) }
}

/// A sender's account with one peer.
pub(crate) struct Credit {
    bytes: usize,
    /// A credit request is unanswered.
    has_asked: bool,
    /// The last answer was that there is no more, so short messages go by rendezvous.
    is_denied: bool,
}

impl Default for Credit {
    fn default() -> Self {
        Self { bytes: CREDIT_FLOOR, has_asked: false, is_denied: false }
    }
}

impl Credit {
    /// The account with a peer that gives no credit to start with.
    pub fn none() -> Self {
        Self { bytes: 0, has_asked: false, is_denied: true }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    #[inline(always)]
    pub fn covers(&self, len: usize) -> bool {
        self.bytes >= cost(len)
    }

    /// False if there is too little.
    #[inline(always)]
    pub fn spend(&mut self, len: usize) -> bool {
        self.bytes.checked_sub(cost(len)).map(|left| self.bytes = left).is_some()
    }

    /// Undoes `spend`, for a message that the link refused.
    pub fn refund(&mut self, len: usize) {
        self.bytes += cost(len);
    }

    pub fn is_denied(&self) -> bool {
        self.is_denied
    }

    /// Whether a grant is sure to come, or is all that a refused try-send can wait for.
    pub fn is_awaited(&self) -> bool {
        self.has_asked || self.is_denied
    }

    /// Has `put` send a credit request, unless there is no point. It says whether the frame went.
    pub fn ask(&mut self, put: impl FnOnce(Header) -> bool) {
        if !self.is_awaited() {
            self.has_asked = put(Header::new(kind::CREDIT_REQUEST, 0, 0));
        }
    }

    pub fn on_grant(&mut self, frame: Header) {
        self.bytes = self.bytes.saturating_add(usize::try_from(frame.a).unwrap_or(usize::MAX));
        (self.has_asked, self.is_denied) = (false, frame.has(flag::DECLINED));
    }

    /// Gives up half of what is spare, and gives the frame that says so.
    pub fn on_recall(&mut self) -> Header {
        let spare = self.bytes.saturating_sub(CREDIT_FLOOR) / 2;
        self.bytes -= spare;
        Header::new(kind::CREDIT_RETURN, spare as u64, 0)
    }
}

/// The worker's memory for unmatched payload, beyond the floors.
pub(crate) struct Budget {
    free: usize,
    /// What departed peers' messages take of their floors. Nobody can have that much of `free`.
    departed: usize,
    /// By how much they may exceed it before new peers start with no credit.
    overdraft: usize,
    /// What only a peer that has run out can have.
    reserve: usize,
    /// The largest window that one peer can reach.
    peer_most: usize,
    /// Peers with more credit than the floor, who can be asked for some of it.
    grown: Vec<Peer>,
    /// Peers that began with no credit, and have yet to get their floors.
    starved: Vec<Peer>,
}

impl Budget {
    pub fn new(bytes: usize) -> Self {
        Self {
            free: bytes,
            departed: 0,
            overdraft: (bytes / 8).max(8 * CREDIT_FLOOR),
            reserve: bytes - bytes / 8,
            peer_most: (bytes / 4).max(CREDIT_FLOOR),
            grown: Vec::new(),
            starved: Vec::new(),
        }
    }

    #[cfg(feature = "simulation")]
    pub fn free(&self) -> usize {
        self.free
    }

    pub fn peer_most(&self) -> usize {
        self.peer_most
    }

    pub fn grown(&self) -> &[Peer] {
        &self.grown
    }

    pub fn note_grown(&mut self, peer: Peer) {
        if !self.grown.contains(&peer) {
            self.grown.push(peer);
        }
    }

    pub fn note_starved(&mut self, peer: Peer) {
        self.starved.push(peer);
    }

    /// A peer that began with no credit, if it may have its floor by now.
    pub fn next_to_feed(&mut self) -> Option<Peer> {
        self.has_floor().then(|| self.starved.pop()).flatten()
    }

    pub fn forget(&mut self, peer: Peer) {
        self.grown.retain(|&other| other != peer);
        self.starved.retain(|&other| other != peer);
    }

    fn available(&self) -> usize {
        self.free.saturating_sub(self.departed)
    }

    /// Whether one more peer may have its floor.
    pub fn has_floor(&self) -> bool {
        self.departed <= self.free.saturating_add(self.overdraft)
    }
}

/// A receiver's account with one peer. `size` is `unspent + owed` and what is still unmatched.
pub(crate) struct Window {
    unspent: usize,
    size: usize,
    /// The part of `size` that is outside the budget.
    floor: usize,
    /// What it adds to the budget's `departed`.
    departed: usize,
    owed: usize,
    /// How much must be owed to be worth a frame.
    repay_at: usize,
    /// The answer that is due says that the window cannot grow.
    refusing: bool,
    /// The peer was asked for credit back on behalf of this one.
    recalled_for: Option<Peer>,
}

impl Default for Window {
    fn default() -> Self {
        Self {
            size: CREDIT_FLOOR,
            floor: CREDIT_FLOOR,
            departed: 0,
            unspent: CREDIT_FLOOR,
            owed: 0,
            repay_at: CREDIT_FLOOR / 4,
            refusing: false,
            recalled_for: None,
        }
    }
}

impl Window {
    /// The window of a peer that starts with no credit.
    pub fn closed() -> Self {
        Self { size: 0, floor: 0, unspent: 0, repay_at: 1, ..Self::default() }
    }

    /// Gives such a peer its floor.
    pub fn open(&mut self) {
        *self = Self { unspent: 0, owed: CREDIT_FLOOR, ..Self::default() };
    }

    pub fn size(&self) -> usize {
        self.size
    }

    /// What the peer's unmatched messages take.
    pub fn kept(&self) -> usize {
        self.size - self.unspent - self.owed
    }

    #[inline(always)]
    pub fn has(&self, cost: usize) -> bool {
        self.unspent >= cost
    }

    /// The peer has used `cost`, which it had.
    #[inline(always)]
    pub fn spend(&mut self, cost: usize) {
        self.unspent -= cost;
    }

    /// A message has been received, so its credit is to go back.
    #[inline(always)]
    pub fn owe(&mut self, cost: usize) {
        self.owed += cost;
    }

    pub fn is_recalled(&self) -> bool {
        self.recalled_for.is_some()
    }

    /// The frame that asks the peer for credit back, on behalf of another.
    pub fn recall_for(&mut self, other: Peer) -> Header {
        self.recalled_for = Some(other);
        Header::new(kind::CREDIT_RECALL, 0, 0)
    }

    pub fn take_recalled_for(&mut self) -> Option<Peer> {
        self.recalled_for.take()
    }

    #[inline]
    pub fn is_due(&self) -> bool {
        self.owed >= self.repay_at
    }

    /// The credit frame that is due.
    pub fn grant(&self) -> Header {
        let flags = if self.refusing { flag::DECLINED } else { 0 };
        Header::new(kind::CREDIT, self.owed as u64, 0).with_flags(flags)
    }

    pub fn repaid(&mut self) {
        self.unspent += std::mem::take(&mut self.owed);
        // A peer that was refused gets each scrap as it comes free, since it will not ask again.
        self.repay_at = if std::mem::take(&mut self.refusing) { 1 } else { (self.size / 4).max(1) };
    }

    /// The peer has run out, so it is answered at once, with more if there is any.
    /// False if the budget, and not the peer's own limit, kept the window from growing.
    pub fn grow(&mut self, budget: &mut Budget) -> bool {
        let wanted = (self.size * 3).min(budget.peer_most - self.size);
        let given = wanted.min(budget.available());
        budget.free -= given;
        self.size += given;
        self.owed += given;
        (self.repay_at, self.refusing) = (0, given == 0);
        given == wanted
    }

    /// A repayment is due, so the peer is talking. True if its window was the floor, and has grown.
    pub fn widen(&mut self, budget: &mut Budget) -> bool {
        let extra = STEADY_WINDOW - CREDIT_FLOOR;
        let widens = self.size == CREDIT_FLOOR && budget.available() >= budget.reserve + extra;
        if widens {
            budget.free -= extra;
            (self.size, self.owed) = (STEADY_WINDOW, self.owed + extra);
        }
        widens
    }

    /// The peer gives `amount` back. False if it did not have that much to spare.
    pub fn release(&mut self, amount: usize, budget: &mut Budget) -> bool {
        if amount > self.size - self.floor || !self.has(amount) {
            return false;
        }
        self.spend(amount);
        self.size -= amount;
        self.repay_at = self.repay_at.min((self.size / 4).max(1));
        budget.free += amount;
        true
    }

    /// The peer is gone. What its unmatched messages still take counts against the budget, floor
    /// and all, and the rest goes back to it.
    pub fn wind_down(&mut self, budget: &mut Budget) {
        let (kept, floor) = (self.kept(), self.floor);
        let size = kept.max(floor);
        let departed = if kept == 0 { 0 } else { kept.min(floor) + PEER_COST };
        budget.free += self.size - size;
        budget.departed = budget.departed - self.departed + departed;
        *self = Self { size, floor, departed, unspent: size - kept, ..Self::closed() };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn windows_grow_out_of_one_budget_and_return_to_it() {
        let mut budget = Budget::new(1 << 20);
        let mut windows: Vec<Window> = (0..8).map(|_| Window::default()).collect();
        for window in &mut windows {
            (0..3).for_each(|_| _ = window.grow(&mut budget));
            window.repaid();
        }
        assert_eq!(windows[0].size(), 256 << 10);
        assert_eq!(windows[7].size(), CREDIT_FLOOR);
        assert_eq!(windows.iter().map(|w| w.size() - CREDIT_FLOOR).sum::<usize>(), 1 << 20);

        windows[0].spend(100 << 10);
        windows.iter_mut().for_each(|window| window.wind_down(&mut budget));
        assert_eq!(budget.free, (1 << 20) - (68 << 10));
        windows[0].owe(100 << 10);
        windows[0].wind_down(&mut budget);
        assert_eq!(budget.free, 1 << 20);
    }

    #[test]
    fn steady_peers_take_at_most_an_eighth_of_the_budget_unasked() {
        let mut budget = Budget::new(8 << 20);
        let mut windows: Vec<Window> = (0..9).map(|_| Window::default()).collect();
        assert_eq!(
            windows.iter_mut().filter_map(|w| w.widen(&mut budget).then_some(())).count(),
            4
        );
        assert_eq!(windows[0].grant().a as usize, STEADY_WINDOW - CREDIT_FLOOR);
        windows.iter_mut().for_each(|window| window.wind_down(&mut budget));
        assert_eq!(budget.free, 8 << 20);
    }

    #[test]
    fn departed_peers_messages_count_in_full_until_they_are_received() {
        let mut budget = Budget::new(1 << 20);
        let mut departed = Vec::new();
        while budget.has_floor() {
            let mut window = Window::default();
            window.spend(CREDIT_FLOOR);
            window.wind_down(&mut budget);
            departed.push(window);
        }
        assert!((1 << 20..5 << 18).contains(&(departed.len() * CREDIT_FLOOR)));
        assert!(!Window::default().grow(&mut budget));
        departed[0].owe(CREDIT_FLOOR);
        departed[0].wind_down(&mut budget);
        assert!(budget.has_floor());
    }

    #[test]
    fn a_peer_cannot_spend_or_release_what_it_lacks() {
        let mut window = Window::default();
        assert!(!window.has(CREDIT_FLOOR + 1));
        assert!(!window.release(1, &mut Budget::new(0)));
    }
}
