//! The work requests of puts, gets and atomics that the adapters carry out between them.
//!
//! An access stays in its backlog until the link has taken its last byte. It ends once the adapter
//! has let go of its buffer, even if it is cancelled or the peer dies.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use super::pending::{Pending, finish};
use super::{RmaOp, Verb};
use crate::link::Link;
use crate::memory::{Memory, Span};
use crate::port::Port;
use crate::remote::{Chain, Chained, Chunk, RemotePlace, Update, Usage, Way};
use crate::request::{Requests, RmaKind, RmaState, Side, Slot, State};
use crate::segments::{Position, Segment};
use crate::{Error, Outcome};

/// Work requests of one access that have no other access's between them, and that refer to its buffer
/// or fetch for it.
struct Run {
    slot: Slot,
    first: u64,
    last: u64,
    pinned: Option<Arc<dyn Send + Sync>>,
    /// A fetch whose old value will never come. It ends once the peer is known to have outlived that.
    is_lost: bool,
}

type Accesses<'a, M> = (&'a mut Side<Pending>, &'a mut Requests<M>);

/// One link's outstanding work requests.
#[derive(Default)]
pub(super) struct Outstanding {
    /// Oldest first.
    runs: VecDeque<Run>,
    /// The last work-request id, and the same until it is visible and then zero.
    posted: u64,
    awaited: u64,
    hastened: u64,
    /// How many messages had been sent before the last request.
    sent_before: u64,
    /// An atomic may be under way, which a later frame could overtake.
    is_updating: bool,
    /// That of the last atomic that fetches nothing, and so completed when it was posted.
    last_blind_update: u64,
}

pub(super) fn room<L: Link>(port: &mut Port<L>, way: Way, wanted: usize, is_pinned: bool) -> usize {
    port.rdma().map_or(0, |rdma| rdma.room(way, wanted, is_pinned))
}

impl Outstanding {
    #[inline(always)]
    pub fn has_landed(&self) -> bool {
        self.awaited == 0
    }

    pub fn posted(&self) -> u64 {
        self.posted
    }

    pub fn holds_buffers(&self) -> bool {
        !self.runs.is_empty()
    }

    /// Whether every request took effect. A message that the peer has acknowledged vouches for the
    /// puts before it, but it may have passed an atomic.
    pub fn is_vouched_for(&self, acknowledged: u64) -> bool {
        self.has_landed() || acknowledged > self.sent_before && !self.is_updating
    }

    /// Gives the work-request id before it.
    fn await_wr_id<L: Link>(&mut self, port: &mut Port<L>, wr_id: u64) -> u64 {
        (self.awaited, self.sent_before) = (wr_id, port.counters.messages_sent);
        port.note_step();
        mem::replace(&mut self.posted, wr_id)
    }

    /// Writes some bytes, if the link can copy them in one request.
    pub fn write_now<L: Link>(
        &mut self,
        port: &mut Port<L>,
        bytes: &[u8],
        (op, region): (&RmaOp, RemotePlace),
    ) -> bool {
        let (remote, target) = (region.plus(op.offset as usize), (op.key, op.offset));
        let fits = bytes.is_empty() || room(port, Way::Put, bytes.len(), false) == bytes.len();
        if fits && !bytes.is_empty() {
            let chunk = Chunk { way: Way::Put, local: Span::of(bytes), key: None, remote, target };
            // SAFETY: there is room, and with no key the bytes are needed only for the call.
            let wr_id = unsafe { port.rdma().expect("only such a link has room").start(chunk) };
            self.await_wr_id(port, wr_id);
        }
        fits
    }

    /// Posts an atomic, unless the link has no room. A `fetch` then waits for its old value.
    pub fn update<L: Link>(
        &mut self,
        port: &mut Port<L>,
        (word, update): (RemotePlace, Update),
        fetch: Option<&mut Pending>,
    ) -> Option<()> {
        let wr_id = port.rdma()?.update(word, update, fetch.is_some())?;
        self.await_wr_id(port, wr_id);
        self.is_updating = true;
        match fetch {
            Some(fetch) => self.add_run(fetch, wr_id - 1, wr_id, None),
            None => self.last_blind_update = wr_id,
        }
        Some(())
    }

    /// Notes the requests after `before` and up to `last`.
    fn add_run(
        &mut self,
        access: &mut Pending,
        before: u64,
        last: u64,
        pinned: Option<&Arc<dyn Send + Sync>>,
    ) {
        let address = |pin: &Arc<dyn Send + Sync>| Arc::as_ptr(pin).addr();
        match self.runs.back_mut() {
            Some(run)
                if (run.slot, run.last) == (access.slot, before)
                    && run.pinned.as_ref().map(address) == pinned.map(address) =>
            {
                run.last = last;
            }
            _ => {
                let (slot, first, pinned) = (access.slot, before + 1, pinned.cloned());
                self.runs.push_back(Run { slot, first, last, pinned, is_lost: false });
                access.runs += 1;
            }
        }
    }

    /// Hands the link the rest of a put or a get, whose segments all lie in `whole` if there is one.
    /// False if it has to wait.
    pub fn post<L: Link>(
        &mut self,
        port: &mut Port<L>,
        (access, whole): (&mut Pending, Option<Span>),
        (region, rail_keys): (RemotePlace, &[u64]),
    ) -> bool {
        let way = if let Verb::Get = access.op.verb { Way::Get } else { Way::Put };
        while !access.is_all_sent() {
            let Some(rdma) = port.rdma() else { return false };
            let Segment { local, offset } = access.sent.run(&access.segments, usize::MAX);
            if access.pinned.as_ref().is_none_or(|it| !it.covers.contains(local)) {
                // A registration that has been refused is not tried again.
                let tried = access.pinned_at.replace(access.sent.at);
                let usage =
                    Usage { way, len: access.len, whole: whole.filter(|_| tried.is_none()) };
                access.pinned =
                    (tried != Some(access.sent.at)).then(|| rdma.pin(local, usage)).flatten();
            }
            let chained = match &access.pinned {
                Some(pinned) if access.is_list && access.sent.within == 0 => {
                    let (segments, name) = (&access.segments[access.sent.at..], access.op.key);
                    let chain = Chain {
                        way,
                        segments,
                        key: pinned.key,
                        covers: pinned.covers,
                        region,
                        name,
                    };
                    // SAFETY: the access owns the memory, and does not end before the run that is added below.
                    unsafe { rdma.start_chain(chain, rail_keys) }
                }
                _ => Chained::Declined,
            };
            let key = access.pinned.as_ref().map(|it| it.key);
            let wr_id = match chained {
                Chained::Full => return false,
                Chained::Posted { count, len, wr_id } => {
                    let Position { at, done, .. } = access.sent;
                    let last = access.segments[at + count - 1].local.len();
                    access.sent =
                        Position { at: at + count - 1, within: 0, done: done + len - last };
                    access.advance(last);
                    wr_id
                }
                Chained::Declined => {
                    let (remote, target) = (region.plus(offset as usize), (access.op.key, offset));
                    let chunk = Chunk { way, local, key, remote, target };
                    // SAFETY: as above, and `start` is given as much as there is room for.
                    let started = unsafe {
                        match rdma.room(way, local.len(), key.is_some()) {
                            0 if key.is_some() && !rail_keys.is_empty() => {
                                rdma.start_on_rail(chunk, rail_keys)
                            }
                            0 => None,
                            len => Some((
                                len,
                                rdma.start(Chunk { local: local.part(0, len), ..chunk }),
                            )),
                        }
                    };
                    let Some((len, wr_id)) = started else { return false };
                    access.advance(len);
                    wr_id
                }
            };
            let before = self.await_wr_id(port, wr_id);
            // A list ends only once it has landed, since a notification may follow.
            if access.is_list && access.is_all_sent() && key.is_none() {
                port.rdma().into_iter().for_each(|rdma| rdma.hasten());
            }
            if way == Way::Get || key.is_some() || access.is_list {
                let pinned = access.pinned.take();
                self.add_run(access, before, wr_id, pinned.as_ref().map(|it| &it.keeper));
                access.pinned = pinned;
            }
        }
        true
    }

    /// Has an access that has runs fail, as soon as the adapter has let go of it.
    pub fn stop<L: Link, M: Memory>(
        &mut self,
        port: &mut Port<L>,
        (pendings, requests): Accesses<M>,
        slot: Slot,
        error: &Error,
    ) {
        let access = &mut pendings[requests[slot].side];
        let kind = access.op.kind();
        if let Some(rdma) = port.rdma() {
            self.runs.retain_mut(|run| {
                // An old value that has come must still be taken, in its turn.
                let has_come =
                    |succeeded| kind == RmaKind::Atomic && !run.is_lost && run.last <= succeeded;
                if run.slot != slot || has_come(rdma.wr_ids().succeeded) {
                    return true;
                }
                run.last = rdma.release(run.first..=run.last).unwrap_or(0);
                access.runs -= usize::from(run.last == 0);
                run.last != 0
            });
        }
        let error = error.with_outcome(if kind == RmaKind::Atomic {
            Outcome::Unknown
        } else {
            access.outcome()
        });
        if access.runs == 0 {
            finish(port, (pendings, requests), slot, Err(error));
        } else {
            access.error = Some(error);
            requests[slot].state = State::Rma(kind, RmaState::Stopping);
        }
    }

    /// Whether an atomic that has completed may or may not take effect, now that the adapter is lost.
    pub fn has_lost_updates<L: Link>(&mut self, port: &mut Port<L>) -> bool {
        let last = mem::take(&mut self.last_blind_update);
        port.rdma().is_some_and(|rdma| last > rdma.wr_ids().succeeded)
    }

    /// Lets go of every access, since the adapter is lost. It gives those that have to be queued again:
    /// a get to start afresh, and a put to learn whether its region is still there. A fetch will end
    /// with `unknown`.
    pub fn take_all<L: Link, M: Memory>(
        &mut self,
        port: &mut Port<L>,
        (pendings, requests): Accesses<M>,
        unknown: &Error,
    ) -> Vec<Slot> {
        self.advance(port, (pendings, requests));
        let mut again = Vec::new();
        for run in mem::take(&mut self.runs) {
            let (slot, access) = (run.slot, &mut pendings[requests[run.slot].side]);
            if let (Verb::Fetch(_), State::Rma(_, RmaState::Posted)) =
                (access.op.verb, requests[slot].state)
            {
                access.error = Some(unknown.clone());
                self.runs.push_back(Run { is_lost: true, ..run });
                continue;
            }
            access.runs -= 1;
            if let Verb::Get = access.op.verb {
                (access.sent, access.filled) = Default::default();
            }
            match (access.error.take_if(|_| access.runs == 0), requests[slot].state) {
                (Some(error), _) => finish(port, (pendings, requests), slot, Err(error)),
                (None, State::Rma(_, RmaState::Posted)) if access.runs == 0 => again.push(slot),
                _ => {}
            }
        }
        again
    }

    /// Ends the accesses that the adapter has finished with, and says whether there was news.
    #[inline]
    pub fn advance<L: Link, M: Memory>(
        &mut self,
        port: &mut Port<L>,
        (pendings, requests): Accesses<M>,
    ) -> bool {
        if self.has_landed() && !self.holds_buffers() {
            return false;
        }
        let Some(wr_ids) = port.rdma().map(|rdma| rdma.wr_ids()) else { return false };
        let mut any = false;
        while let Some(&Run { slot, last, is_lost, .. }) = self.runs.front() {
            let State::Rma(kind, state) = requests[slot].state else {
                unreachable!("it is an access")
            };
            // One that has failed waits for the link's end, which has the cause and stops it.
            if last > if state == RmaState::Stopping { wr_ids.ended } else { wr_ids.succeeded } {
                break;
            }
            self.runs.pop_front();
            if kind == RmaKind::Atomic && !is_lost {
                requests[slot].set_immediate(port.rdma().and_then(|rdma| rdma.next_old()));
            }
            let access = &mut pendings[requests[slot].side];
            (access.runs, any) = (access.runs - 1, true);
            if access.runs == 0 && state != RmaState::Queued {
                let result = access.error.take().map_or(Ok(()), Err);
                finish(port, (pendings, requests), slot, result);
            }
        }
        if !self.has_landed() && self.awaited <= wr_ids.visible {
            (self.awaited, self.is_updating, any) = (0, false, true);
        }
        any
    }

    /// The last request that is known to be visible. The link is asked to tell when `wanted` is, but only once
    /// for it, or a stream of further requests could put that off for ever.
    pub fn visible<L: Link>(&mut self, port: &mut Port<L>, wanted: u64) -> u64 {
        if self.has_landed() {
            return u64::MAX;
        }
        let Some(rdma) = port.rdma() else { return 0 };
        if wanted > self.hastened.max(rdma.wr_ids().visible) {
            self.hastened = self.awaited;
            rdma.hasten();
        }
        rdma.wr_ids().visible
    }

    /// Whether every request so far is visible. If that is not known, the link is asked to tell.
    pub fn settle<L: Link, M: Memory>(
        &mut self,
        port: &mut Port<L>,
        accesses: Accesses<M>,
    ) -> bool {
        self.advance(port, accesses);
        if !self.has_landed() && mem::replace(&mut self.hastened, self.awaited) != self.awaited {
            port.rdma().into_iter().for_each(|rdma| rdma.hasten());
        }
        self.has_landed()
    }
}
