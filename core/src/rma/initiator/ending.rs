//! What becomes of accesses that have begun: their answers, their rescue, and their early ends.

use super::Initiator;
use crate::copy::copy;
use crate::frame::{Header, flag};
use crate::link::Link;
use crate::memory::{Memory, Span};
use crate::port::Port;
use crate::request::{Requests, RmaKind, RmaState, Slot, State};
use crate::rma::pending::finish;
use crate::rma::relay::Finding;
use crate::rma::{Verb, revoked};
use crate::segments::Batch;
use crate::{Error, ErrorKind, Outcome, Peer, Request, Violation, error};

/// The access that a frame from `peer` names, if it may be waiting for an answer.
fn named<M: Memory>(requests: &Requests<M>, peer: Peer, id: u64) -> Option<Slot> {
    requests.pending(Request(id)).filter(|&slot| {
        let is_waiting = matches!(
            requests[slot].state,
            State::Rma(_, RmaState::Asked) | State::Rma(RmaKind::Get, RmaState::Queued)
        );
        is_waiting && requests[slot].peer == peer
    })
}

impl Initiator {
    /// Ends the accesses that the adapter has finished with, and says whether there was news.
    #[inline]
    pub fn advance<L: Link, M: Memory>(
        &mut self,
        port: &mut Port<L>,
        requests: &mut Requests<M>,
    ) -> bool {
        self.outstanding.advance(port, (&mut self.pending, requests))
    }

    /// Whether all that the adapter was given is visible. If not, the link is asked to tell when it is.
    pub fn settle_adapter<L: Link, M: Memory>(
        &mut self,
        port: &mut Port<L>,
        requests: &mut Requests<M>,
    ) -> bool {
        self.outstanding.settle(port, (&mut self.pending, requests))
    }

    /// Stands in for a target on this host that is not being driven. It says whether there was work, and
    /// adds the gets that have to be queued again to `again`.
    pub fn tend<L: Link, M: Memory>(
        &mut self,
        port: &mut Port<L>,
        requests: &mut Requests<M>,
        again: &mut Vec<Slot>,
    ) -> bool {
        let Some(pass) = self.attachments.pass else { return false };
        let finding = self.framed.relay.tend(port, &pass, self.rescuable > 0);
        if finding == Finding::Helplessness {
            self.framed.abandon_relay(port);
        }
        if finding == Finding::Absence && std::mem::take(&mut self.rescuable) > 0 {
            for get in self.pending.iter_mut().filter(|it| it.can_be_rescued) {
                get.can_be_rescued = false;
                let request = requests[get.slot].request();
                self.framed.withdraw(port, (get, request), true);
                again.extend(
                    (requests[get.slot].state != State::Rma(RmaKind::Get, RmaState::Queued))
                        .then_some(get.slot),
                );
            }
            again.iter().for_each(|&slot| self.enqueue(&mut requests[slot], RmaKind::Get));
        }
        finding != Finding::Nothing
    }

    /// Has `write` put a data frame's bytes into the get that it is for, and ends that with its last
    /// byte. `write` is given no places if nothing wants them, and says how many bytes it has taken.
    pub fn on_data<L: Link, M: Memory>(
        &mut self,
        port: &mut Port<L>,
        (requests, peer): (&mut Requests<M>, Peer),
        header: Header,
        write: impl FnOnce(&mut L, Option<Batch>) -> usize,
    ) -> Result<(), Violation> {
        let Some(link) = port.link() else { return Ok(()) };
        let get = named(requests, peer, header.a).map(|slot| requests[slot].side);
        let get = get.map(|side| &mut self.pending[side]);
        let Some(get) =
            get.filter(|it| matches!(it.op.verb, Verb::Get) && it.round == header.channel())
        else {
            write(link, None);
            return Ok(());
        };
        if header.b != get.filled.done as u64 || header.body_len() > get.sent.done - get.filled.done
        {
            return Err("it sent data that was not asked for");
        }
        let (before, batch) = (get.asked(), get.filled.batch(&get.segments, header.body_len()));
        if batch.len() < header.body_len() {
            return Err("it sent more pieces in one frame than a frame holds");
        }
        let count = write(link, Some(batch));
        get.filled.advance(&get.segments, count);
        self.framed.asked -= before - get.asked();
        self.framed.relay.note_answer();
        if get.asked() == 0 {
            self.rescuable -= usize::from(std::mem::take(&mut get.can_be_rescued));
        }
        if let slot = get.slot
            && get.filled.done == get.len
        {
            finish(port, (&mut self.pending, requests), slot, Ok(()));
        }
        Ok(())
    }

    /// Takes a Fetched frame. If that denies an access, it gives the access.
    ///
    /// # Safety
    /// `body` must be valid for reading.
    pub unsafe fn on_fetched<L: Link, M: Memory>(
        &mut self,
        port: &mut Port<L>,
        (requests, peer): (&mut Requests<M>, Peer),
        (header, body): (Header, Span),
    ) -> Result<Option<(Slot, Error)>, Violation> {
        let Some(slot) = named(requests, peer, header.a) else { return Ok(None) };
        let (access, is_denied) = (&self.pending[requests[slot].side], header.has(flag::DECLINED));
        match access.op.verb {
            Verb::Put(_) | Verb::Get if is_denied => return Ok(Some((slot, revoked(peer)))),
            Verb::Get => return Ok(None),
            Verb::Fetch(_) if !is_denied => requests[slot].set_immediate(Some(header.b)),
            Verb::FetchArray(_) if !is_denied => {
                if body.len() != access.op.reach(access.len) {
                    return Err("it sent the wrong number of old values");
                }
                // SAFETY: the caller vouches for `body`, and the fetch owns one writable buffer that is as long.
                unsafe { copy(body.as_ptr(), access.segments[0].local.as_ptr(), body.len()) };
            }
            _ => {}
        }
        self.framed.asked -= access.weight();
        let result = if is_denied { Err(revoked(peer)) } else { Ok(()) };
        finish(port, (&mut self.pending, requests), slot, result);
        Ok(None)
    }

    /// Ends an access or a fence early. One that was queued has been taken out of the backlog.
    pub fn abort<L: Link, M: Memory>(
        &mut self,
        port: &mut Port<L>,
        requests: &mut Requests<M>,
        slot: Slot,
        error: &Error,
    ) {
        let State::Rma(kind, state) = requests[slot].state else { return };
        match (kind, state) {
            (RmaKind::Fence, _) => {
                self.queued -= 1;
                requests.fail(slot, error.with_outcome(Outcome::Unknown));
            }
            (_, RmaState::Queued) => {
                self.dequeue(requests[slot].side);
                self.fail(port, requests, slot, &error.with_outcome(Outcome::NotDone));
            }
            (RmaKind::Get, RmaState::Asked) | (_, RmaState::Posted) => {
                self.fail(port, requests, slot, &error.with_outcome(Outcome::NotDone));
            }
            (_, RmaState::Asked) => {
                self.framed.asked -= self.pending[requests[slot].side].weight();
                self.fail(port, requests, slot, &error.with_outcome(Outcome::Unknown));
            }
            // All of it has been taken, so it is as done as a shorter one would be.
            (_, RmaState::Batched) => requests.succeed(slot),
            (_, RmaState::Stopping) => {}
        }
    }

    /// Ends an access that is not in the backlog, once nothing uses its buffer. A put that has begun
    /// has an unknown outcome, whatever the error says.
    pub(super) fn fail<L: Link, M: Memory>(
        &mut self,
        port: &mut Port<L>,
        requests: &mut Requests<M>,
        slot: Slot,
        error: &Error,
    ) {
        let access = &mut self.pending[requests[slot].side];
        if access.runs > 0 {
            return self.outstanding.stop(port, (&mut self.pending, requests), slot, error);
        }
        let outcome =
            if error.outcome() == Outcome::Unknown { Outcome::Unknown } else { access.outcome() };
        self.rescuable -= usize::from(access.can_be_rescued);
        self.framed.withdraw(port, (access, requests[slot].request()), false);
        finish(port, (&mut self.pending, requests), slot, Err(error.with_outcome(outcome)));
    }

    /// Fails what has left the backlog, and unmaps the regions, since the peer has ended.
    pub fn fail_all<L: Link, M: Memory>(
        &mut self,
        port: &mut Port<L>,
        requests: &mut Requests<M>,
        error: &Error,
    ) {
        let mut all: Vec<_> = self.pending.iter_mut().map(|access| access.slot).collect();
        all.retain(|&slot| !matches!(requests[slot].state, State::Rma(_, RmaState::Queued)));
        // A request's high half counts up, and the oldest is to end first.
        all.sort_by_key(|&slot| {
            ((requests[slot].request().0 >> 32) as u32).wrapping_sub(requests.count() + 1)
        });
        all.into_iter().for_each(|slot| self.abort(port, requests, slot, error));
        self.framed.relay.abandon();
        (self.hot, self.attachments, self.refused) = Default::default();
    }

    /// Goes on without the adapter that the link had. It gives the accesses that have to be queued again.
    pub fn change_adapter<L: Link, M: Memory>(
        &mut self,
        port: &mut Port<L>,
        requests: &mut Requests<M>,
        peer: Peer,
    ) -> Vec<Slot> {
        let text = "a queue pair broke under an adapter's atomic, which may or may not have taken \
                    effect; the link goes on, so read the word to find out";
        let unknown = error::about(peer, ErrorKind::Reset, text).with_outcome(Outcome::Unknown);
        if self.outstanding.has_lost_updates(port) {
            self.doubt = Some(unknown.clone());
        }
        self.cool();
        self.attachments.make_all_stale();
        (self.refused, self.region_of_try) = (None, None);
        let again = self.outstanding.take_all(port, (&mut self.pending, requests), &unknown);
        if !self.outstanding.has_landed() {
            // The owner may have broken the pair to revoke a region, and then drops the writes that are replayed.
            self.framed.await_verdict(port);
        }
        self.pending.iter_mut().for_each(|access| (access.pinned, access.pinned_at) = (None, None));
        for &slot in &again {
            let kind = self.pending[requests[slot].side].op.kind();
            self.enqueue(&mut requests[slot], kind);
        }
        again
    }
}
