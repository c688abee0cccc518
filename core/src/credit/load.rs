//! What handlers owe a peer: its *load*. While that is high, the peer's handlers are deferred.

/// What an unfinished operation takes beyond its payload.
pub(crate) const OPERATION_COST: usize = 1 << 10;
/// The most that handlers' sends to one peer may take. Further ones are refused.
const MAX_SENDS: usize = 256 << 20;
/// From here they defer the peer's handlers, which leaves one handler room for a burst.
const MANY_SENDS: usize = MAX_SENDS / 4 * 3;
/// After so many reviews in which a driven peer took none of them, they stop doing that.
const IDLE_REVIEWS: u8 = 20;
/// A peer whose replies take less than this is never deferred for the sake of the worker's total.
const FAIR_SHARE: usize = 256 << 10;
/// So many calls are taken on before any reply has shown what they cost.
const FIRST_CALLS: usize = 128;

/// What all peers' replies may take, and do.
pub(crate) struct ReplyBudget {
    for_one_peer: usize,
    used: usize,
}

impl ReplyBudget {
    pub fn new(for_one_peer: usize) -> Self {
        Self { for_one_peer: for_one_peer.max(crate::CREDIT_FLOOR), used: 0 }
    }

    fn is_spent(&self) -> bool {
        self.used / 2 >= self.for_one_peer
    }
}

/// Memory that handlers hold on a peer's behalf until an operation ends.
#[derive(Clone, Copy)]
pub(crate) enum Charge {
    /// A reply, or the receive of a long payload. It ends whenever the peer is driven.
    Transfer(usize),
    /// A handler's send, which also needs the peer's program to take it.
    Send(usize),
}

impl Charge {
    pub fn bytes(self) -> usize {
        let (Self::Transfer(bytes) | Self::Send(bytes)) = self;
        bytes
    }
}

/// What handlers owe one peer.
#[derive(Default)]
pub(crate) struct Load {
    transfers: usize,
    sends: usize,
    idle_reviews: u8,
    /// Calls that have no reply yet. Each counts as much as recent replies did.
    promises: usize,
    reply_len: Option<usize>,
    /// A review is waiting for its timer, and for a receipt that shows the peer to be driven.
    awaits_timer: bool,
    awaits_receipt: bool,
}

impl Load {
    pub fn add(&mut self, charge: Charge, budget: &mut ReplyBudget) {
        match charge {
            Charge::Transfer(bytes) => {
                (self.transfers, budget.used) = (self.transfers + bytes, budget.used + bytes);
            }
            Charge::Send(bytes) => self.sends += bytes,
        }
    }

    /// `load` is `None` if the peer has been forgotten meanwhile.
    pub fn remove(load: Option<&mut Self>, charge: Charge, budget: &mut ReplyBudget) {
        match (charge, load) {
            (Charge::Transfer(bytes), load) => {
                budget.used -= bytes;
                load.into_iter().for_each(|load| load.transfers -= bytes);
            }
            (Charge::Send(bytes), Some(load)) => {
                (load.sends, load.idle_reviews) = (load.sends - bytes, 0)
            }
            (Charge::Send(_), None) => {}
        }
    }

    pub fn is_charged(&self) -> bool {
        self.transfers > 0 || self.sends > 0
    }

    pub fn refuses_sends(&self) -> bool {
        self.sends >= MAX_SENDS
    }

    #[inline]
    pub fn note_call(&mut self) {
        self.promises += 1;
    }

    #[inline]
    pub fn note_reply(&mut self, len: usize) {
        self.promises = self.promises.saturating_sub(1);
        self.reply_len = Some(self.reply_len.map_or(len, |old| len.max(old - old / 16)));
    }

    fn reply_len(&self, budget: &ReplyBudget) -> usize {
        self.reply_len.unwrap_or(budget.for_one_peer / FIRST_CALLS)
    }

    /// Whether the peer's handlers should wait. Sends do not count against a peer that defers ours,
    /// since they may be what it defers, and each side would wait for the other.
    #[inline]
    pub fn is_high(&self, budget: &ReplyBudget, peer_defers: bool) -> bool {
        let promised = self.promises.saturating_mul(self.reply_len(budget) + OPERATION_COST);
        self.transfers.saturating_add(promised) >= budget.for_one_peer
            || self.transfers >= FAIR_SHARE && budget.is_spent()
            || self.has_many_sends() && !peer_defers
    }

    #[inline]
    fn has_many_sends(&self) -> bool {
        self.sends >= MANY_SENDS && self.idle_reviews < IDLE_REVIEWS
    }

    fn is_mostly_promises(&self, budget: &ReplyBudget) -> bool {
        self.promises > 0 && self.transfers < budget.for_one_peer / 2
    }

    /// Begins the wait for a review, if the load might stay high for good though the peer is driven.
    /// After success the caller asks the peer for a receipt, and starts the timer if it has one.
    pub fn schedule_review(&mut self, budget: &ReplyBudget, has_timer: bool) -> bool {
        let is_needed = !(self.awaits_timer || self.awaits_receipt)
            && (self.is_mostly_promises(budget) || self.has_many_sends());
        if is_needed {
            (self.awaits_timer, self.awaits_receipt) = (has_timer, true);
        }
        is_needed
    }

    /// True if the review is now due.
    pub fn on_timer(&mut self) -> bool {
        std::mem::take(&mut self.awaits_timer) && !self.awaits_receipt
    }

    /// True if the review is now due.
    pub fn on_receipt(&mut self) -> bool {
        std::mem::take(&mut self.awaits_receipt) && !self.awaits_timer
    }

    /// The peer has been driven for a while with its handlers deferred, so what is left of the load
    /// may be waiting for those very handlers. Its calls stop counting, and twice as many are taken
    /// on next.
    pub fn review(&mut self, budget: &ReplyBudget) {
        if self.is_mostly_promises(budget) {
            (self.promises, self.reply_len) = (0, Some(self.reply_len(budget) / 2));
        }
        self.idle_reviews += u8::from(self.has_many_sends());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    fn calls_until_high(load: &mut Load, budget: &ReplyBudget) -> usize {
        (0..).find(|_| load.is_high(budget, false) || (load.note_call(), false).1).unwrap()
    }

    #[test]
    fn unanswered_calls_count_as_their_replies_will() {
        let (mut load, budget) = (Load::default(), ReplyBudget::new(64 * MIB));
        assert_eq!(calls_until_high(&mut load, &budget), FIRST_CALLS);
        load.review(&budget);
        assert_eq!(calls_until_high(&mut load, &budget), 2 * FIRST_CALLS);
        load.review(&budget);
        load.note_reply(8 * MIB);
        assert_eq!(calls_until_high(&mut load, &budget), 8);
    }

    #[test]
    fn slow_peers_that_spend_the_workers_budget_leave_the_others_a_share() {
        let mut budget = ReplyBudget::new(4 * MIB);
        let [mut slow, mut quick] = [(); 2].map(|()| Load::default());
        quick.add(Charge::Transfer(FAIR_SHARE), &mut budget);
        assert!(!quick.is_high(&budget, false));
        slow.add(Charge::Transfer(8 * MIB), &mut budget);
        assert!(slow.is_high(&budget, false) && quick.is_high(&budget, false));
        Load::remove(Some(&mut quick), Charge::Transfer(1), &mut budget);
        assert!(!quick.is_high(&budget, false));
    }
}
