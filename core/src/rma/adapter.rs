//! The work requests of puts, gets and atomics that the adapters carry out between them.
//!
//! An access stays at the head of its backlog until the link has taken its last piece. It ends once
//! the adapter has let go of its buffer, even if it is cancelled or the peer dies.

use std::collections::VecDeque;
use std::mem;

use super::{RmaOp, Verb};
use crate::link::Link;
use crate::memory::{Cursor, Memory, Span};
use crate::peer::Port;
use crate::remote::{Piece, Pinned, RemotePlace, Update, Way};
use crate::request::{Requests, RmaKind, RmaState, Slot, State};
use crate::{Error, Outcome};

/// An access that has begun.
struct Begun {
    slot: Slot,
    kind: RmaKind,
    /// What a get asks for, in case it has to start again.
    get: Option<RmaOp>,
    /// That of the last piece which refers to its buffer or fetches for it, or zero.
    wr_id: u64,
    pinned: Option<Pinned>,
    /// Some of it may have changed the target's memory.
    has_written: bool,
    /// What it fails with, once it is stopped or lost.
    error: Option<Error>,
    /// A fetch whose old value will never come. It ends once the peer is known to have outlived that.
    is_lost: bool,
}

/// One link's outstanding work requests.
#[derive(Default)]
pub(super) struct Outstanding {
    /// Oldest first. Only the last can still be in the backlog.
    all: VecDeque<Begun>,
    /// The last piece's work-request id, or zero once it is visible.
    awaited: u64,
    hastened: u64,
    /// How many messages had been sent before the last piece.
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

    pub fn holds_buffers(&self) -> bool {
        !self.all.is_empty()
    }

    /// The last access that has pieces on the link.
    pub fn newest(&self) -> Option<Slot> {
        self.all.back().map(|it| it.slot)
    }

    /// Whether this access, which is in the backlog, has pieces on the link.
    pub fn has_begun(&self, slot: Slot) -> bool {
        self.newest() == Some(slot)
    }

    /// Whether every piece took effect. A message that the peer has acknowledged vouches for the
    /// puts before it, but it may have passed an atomic.
    pub fn is_vouched_for(&self, acknowledged: u64) -> bool {
        self.has_landed() || acknowledged > self.sent_before && !self.is_updating
    }

    fn await_wr_id<L: Link>(&mut self, port: &mut Port<L>, wr_id: u64) {
        (self.awaited, self.sent_before) = (wr_id, port.counters.messages_sent);
        port.note_step();
    }

    /// Writes some bytes, if the link can copy them as one piece.
    pub fn write_now<L: Link>(
        &mut self,
        port: &mut Port<L>,
        bytes: &[u8],
        (op, region): (&RmaOp, RemotePlace),
    ) -> bool {
        let (remote, target) = (region.plus(op.offset as usize), (op.key, op.offset));
        let fits = bytes.is_empty() || room(port, Way::Put, bytes.len(), false) == bytes.len();
        if fits && !bytes.is_empty() {
            let piece = Piece { way: Way::Put, local: Span::of(bytes), key: None, remote, target };
            // SAFETY: there is room, and with no key the bytes are needed only for the call.
            let wr_id = unsafe { port.rdma().expect("only such a link has room").start(piece) };
            self.await_wr_id(port, wr_id);
        }
        fits
    }

    /// Posts an atomic, and gives its work-request id unless the link has no room.
    pub fn update<L: Link>(
        &mut self,
        port: &mut Port<L>,
        (word, update): (RemotePlace, Update),
        fetches: bool,
    ) -> Option<u64> {
        let wr_id = port.rdma()?.update(word, update, fetches)?;
        self.await_wr_id(port, wr_id);
        self.is_updating = true;
        if !fetches {
            self.last_blind_update = wr_id;
        }
        Some(wr_id)
    }

    /// Has a fetch that was just posted wait for its old value.
    pub fn await_old_value<M>(&mut self, requests: &mut Requests<M>, slot: Slot, wr_id: u64) {
        let kind = RmaKind::Atomic;
        requests[slot].state = State::Rma(kind, RmaState::Posted);
        self.all.push_back(Begun {
            slot,
            kind,
            get: None,
            wr_id,
            pinned: None,
            has_written: true,
            error: None,
            is_lost: false,
        });
    }

    /// Hands the link the pieces of a put or a get from `cursor` on. False if it has to wait. After
    /// the last piece the access is `Posted`, unless nothing keeps the caller from completing it.
    pub fn post<L: Link, M: Memory>(
        &mut self,
        port: &mut Port<L>,
        requests: &mut Requests<M>,
        slot: Slot,
        (op, region, rail_keys): (&RmaOp, RemotePlace, &[u64]),
        cursor: &mut Cursor,
    ) -> bool {
        let (record, kind) = (&mut requests[slot], op.kind());
        let way = if let Verb::Get = op.verb { Way::Get } else { Way::Put };
        let begun = self.has_begun(slot).then(|| self.all.pop_back()).flatten();
        let mut this = begun.unwrap_or_else(|| {
            let pinned = port.rdma().and_then(|rdma| rdma.pin(way, record.whole()?));
            let get = (way == Way::Get).then_some(*op);
            Begun {
                slot,
                kind,
                get,
                wr_id: 0,
                pinned,
                has_written: false,
                error: None,
                is_lost: false,
            }
        });
        let key = this.pinned.as_ref().map(|it| it.key);
        while cursor.done < record.len {
            let run = cursor.run(record.len - cursor.done, |part| record.memory.source(part));
            let offset = op.offset + cursor.done as u64;
            let (remote, target) = (region.plus(offset as usize), (op.key, offset));
            let piece = Piece { way, local: run, key, remote, target };
            let started = match room(port, way, run.len(), key.is_some()) {
                // SAFETY: the operation owns the memory, and does not end before the work-request id below.
                0 if key.is_some() && !rail_keys.is_empty() => unsafe {
                    port.rdma().and_then(|rdma| rdma.start_on_rail(piece, rail_keys))
                },
                0 => None,
                // SAFETY: as above, and there is room.
                len => unsafe {
                    port.rdma()
                        .map(|rdma| (len, rdma.start(Piece { local: run.part(0, len), ..piece })))
                },
            };
            let Some((len, wr_id)) = started else {
                self.all.push_back(this);
                return false;
            };
            self.await_wr_id(port, wr_id);
            if way == Way::Get || key.is_some() {
                this.wr_id = wr_id;
            }
            this.has_written = way == Way::Put;
            cursor.advance(len);
        }
        if this.wr_id != 0 {
            record.state = State::Rma(kind, RmaState::Posted);
            self.all.push_back(this);
        }
        true
    }

    /// Has an access that has begun fail, as soon as the adapter has let go of it.
    pub fn stop<L: Link, M: Memory>(
        &mut self,
        port: &mut Port<L>,
        requests: &mut Requests<M>,
        slot: Slot,
        error: &Error,
    ) {
        let all = &mut self.all;
        let Some(at) = all.iter().rposition(|it| it.slot == slot) else { return };
        if let Some(rdma) = port.rdma() {
            let first = at.checked_sub(1).map_or(0, |before| all[before].wr_id) + 1;
            let last = all[at].wr_id;
            // An old value that has come must still be taken, in its turn.
            if all[at].is_lost
                || !(all[at].kind == RmaKind::Atomic && last <= rdma.wr_ids().succeeded)
            {
                all[at].wr_id = rdma.release(first..=last).unwrap_or(0);
            }
        }
        let error = error.with_outcome(if all[at].has_written {
            Outcome::Unknown
        } else {
            Outcome::NotDone
        });
        if all[at].wr_id == 0 {
            all.remove(at);
            requests.fail(slot, error);
        } else {
            all[at].error = Some(error);
            requests[slot].state = State::Rma(all[at].kind, RmaState::Stopping);
        }
    }

    /// Stops every access that has left the backlog.
    pub fn stop_all<L: Link, M: Memory>(
        &mut self,
        port: &mut Port<L>,
        requests: &mut Requests<M>,
        error: &Error,
    ) {
        let is_posted =
            |&slot: &Slot| matches!(requests[slot].state, State::Rma(_, RmaState::Posted));
        for slot in self.all.iter().map(|it| it.slot).filter(is_posted).collect::<Vec<_>>() {
            self.stop(port, requests, slot, error);
        }
    }

    /// Whether an atomic that has completed may or may not take effect, now that the adapter is lost.
    pub fn has_lost_updates<L: Link>(&mut self, port: &mut Port<L>) -> bool {
        let last = mem::take(&mut self.last_blind_update);
        port.rdma().is_some_and(|rdma| last > rdma.wr_ids().succeeded)
    }

    /// Lets go of every access, since the adapter is lost. It gives the gets, which have to start again.
    /// A put that is in the backlog goes on from where it is, and a fetch will end with `unknown`.
    pub fn take_gets<L: Link, M: Memory>(
        &mut self,
        port: &mut Port<L>,
        requests: &mut Requests<M>,
        unknown: &Error,
    ) -> Vec<(Slot, RmaOp)> {
        self.advance(port, requests);
        let mut gets = Vec::new();
        for mut it in mem::take(&mut self.all) {
            let slot = it.slot;
            match (it.error.take(), it.get, requests[slot].state) {
                (Some(error), ..) => requests.fail(slot, error),
                (_, Some(op), _) => gets.push((slot, op)),
                (.., State::Rma(_, RmaState::Queued)) => {}
                _ if it.kind == RmaKind::Atomic => {
                    self.all.push_back(Begun { error: Some(unknown.clone()), is_lost: true, ..it });
                }
                _ => requests.succeed(slot),
            }
        }
        gets
    }

    /// Ends the accesses that the adapter has finished with, and says whether there was news.
    pub fn advance<L: Link, M: Memory>(
        &mut self,
        port: &mut Port<L>,
        requests: &mut Requests<M>,
    ) -> bool {
        if self.has_landed() && !self.holds_buffers() {
            return false;
        }
        let Some(rdma) = port.rdma() else { return false };
        let (wr_ids, mut any) = (rdma.wr_ids(), false);
        while let Some(&Begun { slot, kind, wr_id, is_lost, .. }) = self.all.front() {
            // One that has failed waits for the link's end, which has the cause and stops it.
            let is_over = match requests[slot].state {
                State::Rma(_, RmaState::Posted) => wr_id <= wr_ids.succeeded,
                State::Rma(_, RmaState::Stopping) => wr_id <= wr_ids.ended,
                _ => false,
            };
            if !is_over {
                break;
            }
            if kind == RmaKind::Atomic && !is_lost {
                requests[slot].set_immediate(rdma.next_old());
            }
            let error = self.all.pop_front().and_then(|it| it.error);
            requests.finish(slot, error.map_or(Ok(()), Err));
            any = true;
        }
        if !self.has_landed() && self.awaited <= wr_ids.visible {
            (self.awaited, self.is_updating, any) = (0, false, true);
        }
        any
    }

    /// Whether every piece so far is visible. If that is not known, the link is asked to tell.
    pub fn settle<L: Link, M: Memory>(
        &mut self,
        port: &mut Port<L>,
        requests: &mut Requests<M>,
    ) -> bool {
        self.advance(port, requests);
        if !self.has_landed() && mem::replace(&mut self.hastened, self.awaited) != self.awaited {
            port.rdma().into_iter().for_each(|rdma| rdma.hasten());
        }
        self.has_landed()
    }
}
