//! Acknowledgement: the sends and flushes that wait for the link or for the peer's receipt, and the
//! receipts that this side owes.

use crate::frame::{Header, kind};
use crate::link::Link;
use crate::list::{Chained, List};
use crate::memory::Memory;
use crate::port::Port;
use crate::request::{LinkState, Record, Requests, RmaState, SendState, Slot, State};
use crate::{Error, Outcome, Violation};

#[derive(Default)]
pub(crate) struct Receipts {
    batched: List,
    unacknowledged: List,
    flushes: List,
    /// How many of our messages the peer says that it has.
    acknowledged: u64,
    is_due: bool,
    /// A receipt fell short because of deferred handlers. Another is due at this count.
    owed_at: Option<u64>,
}

impl Receipts {
    #[inline]
    pub fn acknowledged(&self) -> u64 {
        self.acknowledged
    }

    pub fn has_sends(&self) -> bool {
        !(self.batched.is_empty() && self.unacknowledged.is_empty())
    }

    #[inline(always)]
    fn list_for(&mut self, state: State) -> &mut List {
        match state {
            State::Send(SendState::Batched) | State::Rma(_, RmaState::Batched) => &mut self.batched,
            State::Send(_) => &mut self.unacknowledged,
            _ => &mut self.flushes,
        }
    }

    /// Has a send that is the `count`th message wait in `state`, or a flush wait for that many.
    #[inline(always)]
    pub fn push<M>(&mut self, requests: &mut Requests<M>, op: Slot, state: State, count: u64) {
        (requests[op].state, requests[op].order) = (state, count);
        requests.push_back(self.list_for(state), op);
    }

    pub fn remove<L: Link, M>(&mut self, port: &mut Port<L>, requests: &mut Requests<M>, op: Slot) {
        port.reclaim(&requests[op]);
        requests.unlink(self.list_for(requests[op].state), op);
    }

    /// Completes the batched sends, all of which the link has sent.
    #[inline]
    pub fn on_flushed<L: Link, M: Memory>(
        &mut self,
        port: &mut Port<L>,
        requests: &mut Requests<M>,
    ) {
        while let Some(send) = requests.pop_front(&mut self.batched) {
            port.settle(&requests[send]);
            requests.succeed(send);
        }
    }

    /// The peer says that it has `count` messages.
    pub fn on_receipt<L: Link, M: Memory>(
        &mut self,
        port: &mut Port<L>,
        requests: &mut Requests<M>,
        count: u64,
    ) -> Result<(), Violation> {
        if !(self.acknowledged..=port.counters.messages_sent).contains(&count) {
            return Err("it acknowledged messages that were never sent");
        }
        self.acknowledged = count;
        // Part of a batch can leave early, and a flush must not end before the sends that it covers.
        for list in [&mut self.batched, &mut self.unacknowledged] {
            complete_through(requests, list, count, |op| port.reclaim(op));
        }
        Ok(())
    }

    /// Completes the flushes that are acknowledged, and cover no rendezvous that is unfinished.
    /// `settled` is the count of messages before the oldest of those. The first fails with any `doubt`.
    pub fn finish_flushes<M: Memory>(
        &mut self,
        requests: &mut Requests<M>,
        settled: u64,
        doubt: &mut Option<Error>,
    ) {
        let count = self.acknowledged.min(settled);
        while let Some(flush) = self.flushes.front().filter(|&it| requests[it].order <= count) {
            requests.unlink(&mut self.flushes, flush);
            requests.finish(flush, doubt.take().map_or(Ok(()), Err));
        }
    }

    /// Ends all that waits, since the peer has. The flushes end with `delivery`.
    pub fn fail_all<L: Link, M: Memory>(
        &mut self,
        port: &mut Port<L>,
        requests: &mut Requests<M>,
        error: &Error,
        delivery: &Result<(), Error>,
    ) {
        for list in [&mut self.batched, &mut self.unacknowledged, &mut self.flushes] {
            while let Some(op) = requests.pop_front(list) {
                port.reclaim(&requests[op]);
                match requests[op].state {
                    State::Link(LinkState::Flushing) => requests.finish(op, delivery.clone()),
                    _ => requests.fail(op, error.with_outcome(Outcome::Unknown)),
                }
            }
        }
        self.is_due = false;
    }

    /// The peer wants a receipt.
    pub fn request(&mut self) {
        self.is_due = true;
    }

    #[inline]
    pub fn is_due(&self) -> bool {
        self.is_due
    }

    /// The receipt for `handled` messages.
    pub fn frame(&self, handled: u64) -> Header {
        Header::new(kind::RECEIPT, handled, 0)
    }

    /// That receipt has gone, with `received` messages here in all.
    pub fn note_told(&mut self, handled: u64, received: u64) {
        self.is_due = false;
        self.note_counted(handled, received);
    }

    /// A receipt or a close has counted `handled` of the `received` messages.
    pub fn note_counted(&mut self, handled: u64, received: u64) {
        if handled < received {
            self.owed_at.get_or_insert(received);
        }
    }

    /// Deferred handlers have run, up to `handled` messages.
    pub fn note_handled(&mut self, handled: u64) {
        self.is_due |= self.owed_at.take_if(|at| *at <= handled).is_some();
    }
}

fn complete_through<M: Memory>(
    requests: &mut Requests<M>,
    list: &mut List,
    count: u64,
    mut before: impl FnMut(&Record<M>),
) {
    while let Some(op) = list.front().filter(|&op| requests[op].order <= count) {
        requests.unlink(list, op);
        before(&requests[op]);
        requests.succeed(op);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::local::LocalLink;
    use crate::{Peer, Queue};

    #[test]
    fn a_flush_ends_after_the_sends_that_it_covers_and_any_earlier_rendezvous() {
        let (mut receipts, requests) = (Receipts::default(), &mut Requests::<Vec<u8>>::new(0));
        let states = [State::Send(SendState::Batched), State::Link(LinkState::Flushing)];
        for (token, state) in (0..).zip(states) {
            let op = requests.start_bare(Peer::NONE, token, state);
            receipts.push(requests, op, state, 2);
        }
        let port = &mut Port::<LocalLink>::new();
        port.counters.messages_sent = 2;
        assert!(receipts.on_receipt(port, requests, 3).is_err());
        receipts.on_receipt(port, requests, 2).unwrap();
        for (settled, token) in [(0, 0), (2, 1)] {
            receipts.finish_flushes(requests, settled, &mut None);
            assert!(
                std::iter::from_fn(|| requests.next(Queue::PROGRAM)).map(|it| it.token).eq([token])
            );
        }
    }

    #[test]
    fn a_receipt_that_fell_short_is_made_up_for() {
        let mut receipts = Receipts::default();
        receipts.note_told(3, 9);
        receipts.note_handled(8);
        assert!(!receipts.is_due());
        receipts.note_handled(9);
        assert!(receipts.is_due());
    }
}
