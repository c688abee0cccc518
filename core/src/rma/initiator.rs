//! This side's use of one peer's regions: what it has attached, and the way that each access goes.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::fence;

use foldhash::{HashMap, HashSet};

use super::adapter::{self, Outstanding};
use super::frames::Framed;
use super::mapped::Hot;
use super::{Extent, Mapped, RmaOp, Verb};
use crate::frame::{Header, kind};
use crate::link::Link;
use crate::memory::{Cursor, Memory, Span};
use crate::peer::Port;
use crate::remote::{RemotePlace, RemoteRegion, Update, Way};
use crate::request::{Purpose, Record, Requests, RmaKind, RmaState, Side, Slot, State};
use crate::{Error, ErrorKind, MAX_TRY_SEND, Outcome, Peer, RemoteKey, Request, Violation, error};

struct Attachment {
    extent: Extent,
    mapped: Option<Mapped>,
    /// Where the peer's adapter has it.
    remote: Option<RemoteRegion>,
    /// The keys of its other adapters, and how many rails the link had when those were last asked for.
    rail_keys: Vec<u64>,
    rails_asked: usize,
}

impl Attachment {
    /// Nothing waits for the answer, so an owner that is not driven holds nothing up.
    fn ask_for_rail_keys<L: Link>(&mut self, port: &mut Port<L>, key: RemoteKey) {
        let rails = port.rdma().map_or(0, |rdma| rdma.rails());
        if rails > self.rails_asked && port.put_frame(Header::new(kind::ASK_RAILS, key.0, 0), &[]) {
            self.rails_asked = rails;
        }
    }

    /// `None` unless the operation is an atomic that is allowed, and the adapter's to perform.
    #[inline]
    fn adapter_update(&self, op: &RmaOp) -> Option<(RemotePlace, Update)> {
        let region = self.remote.filter(|it| it.has_atomics && self.extent.allows(op, 0))?;
        let (Verb::Update(atomic) | Verb::Fetch(atomic)) = op.verb else { return None };
        Some((region.start.plus(op.offset as usize), atomic.for_adapter()?))
    }
}

/// An access that is in the backlog, or waits for its answer in frames.
struct Pending {
    op: RmaOp,
    cursor: Cursor,
}

/// Why a try could not be done at once.
pub(crate) enum Obstacle {
    Denied(Error),
    UnknownKey,
    /// The region has yet to be attached, and nothing is about to do that.
    Unattached,
    /// It is a put that the adapter takes in several pieces, so it has to be copied and queued.
    NeedsCopy,
    /// The backlog is not empty, or the link or the adapter is full. For the adapter,
    /// [`Initiator::has_room_again`] says when that has passed.
    NoRoom,
}

#[derive(Default)]
pub(crate) struct Initiator {
    hot: Hot,
    attachments: HashMap<RemoteKey, Attachment>,
    /// Those that were made before the link's adapter changed. Each is asked about again when it is used.
    stale: HashSet<RemoteKey>,
    /// The key that the peer has been asked about, and for which operation.
    asking: Option<(RemoteKey, Request)>,
    /// The adapter has changed since it was asked.
    is_answer_stale: bool,
    /// What the program's next flush fails with.
    doubt: Option<Error>,
    /// Keys that attaches with no completion were refused, for the next try of each to report.
    unknown: HashSet<RemoteKey>,
    /// Accesses and fences in the backlog. No later access may pass them.
    queued: usize,
    /// One of them may be a put that takes turns with the others.
    has_long_put: bool,
    pending: Side<Pending>,
    framed: Framed,
    outstanding: Outstanding,
    /// What a try that the adapter had no room for needs, until the program has been told of room.
    refused: Option<(Way, usize)>,
    /// The region of the try that was copied last. Only one at a time is in the backlog.
    /// With none, it goes in frames.
    region_of_try: Option<RemotePlace>,
    /// It is among the peers that a flush of all has to look at.
    is_listed: bool,
}

/// Whether it is a try that has succeeded already, or the attach for one.
fn is_unreported<M>(record: &Record<M>) -> bool {
    record.purpose() == Some(Purpose::Unreported)
}

impl Initiator {
    pub fn awaits_adapter(&self) -> bool {
        self.outstanding.holds_buffers()
    }

    pub fn awaits_answers(&self) -> bool {
        self.framed.oldest_asked().is_some()
    }

    /// Whether an RDMA access is not yet known to have taken effect.
    pub fn has_accesses_in_flight(&self) -> bool {
        !self.outstanding.has_landed()
    }

    /// Whether every access has taken effect, so that no later one could overtake it.
    #[inline(always)]
    pub fn is_settled(&self, acknowledged: u64) -> bool {
        self.queued == 0
            && self.outstanding.has_landed()
            && self.framed.has_landed(acknowledged)
            && self.doubt.is_none()
    }

    /// Notes whether it is among the peers that a flush of all looks at, and says whether it was.
    #[inline(always)]
    pub fn set_listed(&mut self, is_listed: bool) -> bool {
        std::mem::replace(&mut self.is_listed, is_listed)
    }

    /// Sends every access the slow way, which looks at how things stand.
    pub fn cool(&mut self) {
        self.hot = Hot::default();
    }

    /// Does the whole operation if it is in the mapped region that was used last. It gives an
    /// atomic's old value.
    ///
    /// # Safety
    /// `local` must be valid for writing for a get. For a put it must be valid for reading, and not
    /// change meanwhile.
    #[inline(always)]
    pub unsafe fn act_on_hot<L: Link>(
        &self,
        port: &mut Port<L>,
        op: &RmaOp,
        local: Span,
    ) -> Option<u64> {
        // SAFETY: the caller vouches for `local`, and `cool` is called before any attachment goes.
        unsafe { self.hot.act(port, op, local) }
    }

    /// Does the whole operation by any means that needs no wait. It also says whether the access
    /// has yet to take effect.
    ///
    /// # Safety
    /// As for `act_on_hot`.
    #[inline]
    pub unsafe fn act<L: Link>(
        &mut self,
        port: &mut Port<L>,
        op: &RmaOp,
        local: Span,
        batch: bool,
    ) -> Option<(u64, bool)> {
        let attachment = self.attachments.get(&op.key).filter(|_| self.queued == 0)?;
        if let Some(mapped) = &attachment.mapped {
            self.hot = Hot::new(op.key, attachment.extent, mapped);
            // SAFETY: the caller vouches for `local`.
            return Some((unsafe { self.act_on_hot(port, op, local) }?, false));
        }
        let fits = port.is_clear()
            && local.len() <= port.limits().longest_frame()
            && (local.len() <= MAX_TRY_SEND || !port.lends(local.len()));
        if !(fits && attachment.extent.allows(op, local.len())) {
            return None;
        }
        let is_started = match op.verb {
            Verb::Put(_) => {
                // SAFETY: the caller keeps a put's bytes valid and unchanged.
                let bytes = unsafe { local.as_slice() };
                match attachment.remote {
                    Some(to) if !self.outstanding.write_now(port, bytes, (op, to.start)) => false,
                    Some(_) => {
                        self.framed.signal(port, op, batch);
                        true
                    }
                    None => self.framed.put(port, op, (0, bytes), true, batch),
                }
            }
            Verb::Update(atomic) => match attachment.adapter_update(op) {
                Some(update) => self.outstanding.update(port, update, false).is_some(),
                None => self.framed.atomic(port, op, atomic, None, batch),
            },
            Verb::Attach | Verb::Get | Verb::Fetch(_) => false,
        };
        is_started.then_some((0, true))
    }

    /// Says why `act` has just declined a try of `len` bytes.
    pub fn obstacle<L: Link>(
        &mut self,
        port: &mut Port<L>,
        peer: Peer,
        op: &RmaOp,
        len: usize,
    ) -> Obstacle {
        let Some(attachment) = self.attachments.get(&op.key) else {
            return match self.unknown.remove(&op.key) {
                true => Obstacle::UnknownKey,
                false if self.queued == 0 => Obstacle::Unattached,
                false => Obstacle::NoRoom,
            };
        };
        if !attachment.extent.allows(op, len) {
            return Obstacle::Denied(attachment.extent.denial(peer, op, len));
        }
        let need = match (op.verb, attachment.remote) {
            (Verb::Put(_), Some(region)) => {
                if self.queued == 0
                    && port.is_clear()
                    && adapter::room(port, Way::Put, len, false) > 0
                {
                    self.region_of_try = Some(region.start);
                    return Obstacle::NeedsCopy;
                }
                (Way::Put, len.max(1))
            }
            _ if attachment.adapter_update(op).is_some() => (Way::Get, 8),
            _ => return Obstacle::NoRoom,
        };
        self.refused = Some(need);
        Obstacle::NoRoom
    }

    /// Whether the adapter now has room for the try that it had none for. It says so only once.
    pub fn has_room_again<L: Link>(&mut self, port: &mut Port<L>) -> bool {
        let is_clear = self.queued == 0 && port.is_clear();
        let has_room =
            |&mut (way, len): &mut _| is_clear && adapter::room(port, way, len, false) > 0;
        self.refused.take_if(has_room).is_some()
    }

    /// Takes on an access, or with no `op` a fence, which the caller puts in the backlog.
    pub fn accept<M>(&mut self, record: &mut Record<M>, op: Option<RmaOp>, turn: usize) {
        self.cool();
        let is_long_put = op.is_some_and(|op| op.kind() == RmaKind::Put) && record.len > turn;
        self.has_long_put = self.has_long_put() || is_long_put;
        self.queued += 1;
        record.state = State::Rma(op.map_or(RmaKind::Fence, |op| op.kind()), RmaState::Queued);
        if let Some(op) = op {
            record.side = self.pending.insert(Pending { op, cursor: Cursor::default() });
        }
    }

    #[inline]
    pub fn has_long_put(&self) -> bool {
        self.has_long_put && self.queued > 0
    }

    /// Whether a queued operation is an access that messages should not have to wait for.
    pub fn is_long_and_begun<M>(&self, requests: &Requests<M>, slot: Slot, turn: usize) -> bool {
        let Record { state, len, side, .. } = requests[slot];
        matches!(state, State::Rma(RmaKind::Put | RmaKind::Get, _))
            && len > turn
            && !is_unreported(&requests[slot])
            && self.pending[side].cursor.done > 0
    }

    /// Whether later accesses may go before the rest of it. An adapter's pieces have to stay together.
    pub fn takes_turns<M>(&self, requests: &Requests<M>, slot: Slot, turn: usize) -> bool {
        self.is_long_and_begun(requests, slot, turn) && !self.outstanding.has_begun(slot)
    }

    /// Starts or goes on with the access that was at the head of the backlog. False if it has to wait.
    pub fn launch<L: Link, M: Memory>(
        &mut self,
        port: &mut Port<L>,
        requests: &mut Requests<M>,
        slot: Slot,
    ) -> bool {
        let side = requests[slot].side;
        let Some(result) = self.start(port, requests, slot) else { return false };
        self.queued -= 1;
        let State::Rma(_, state) = requests[slot].state else { unreachable!("it is an access") };
        // A put that is denied halfway has had some effect.
        let outcome =
            if self.pending[side].cursor.done > 0 { Outcome::Unknown } else { Outcome::NotDone };
        if state != RmaState::Asked {
            self.pending.remove(side);
        }
        if state == RmaState::Queued {
            // A put that is denied halfway may have lent some of its bytes.
            port.reclaim(&requests[slot]);
            requests.finish(slot, result.map_err(|error| error.with_outcome(outcome)));
        }
        true
    }

    /// `None` if it has to wait. Otherwise it is over with this result, unless its state has changed.
    fn start<L: Link, M: Memory>(
        &mut self,
        port: &mut Port<L>,
        requests: &mut Requests<M>,
        slot: Slot,
    ) -> Option<Result<(), Error>> {
        let record = &mut requests[slot];
        let (Pending { op, cursor }, len) = (&mut self.pending[record.side], record.len);
        // A try that has succeeded cannot be denied. The answer to a revocation is behind it.
        let (mut region, mut rail_keys) = (self.region_of_try, &[][..]);
        if !(is_unreported(record) && op.kind() == RmaKind::Put) {
            let Some(attachment) = self.attachments.get_mut(&op.key) else {
                if self.asking.is_none()
                    && port.put_frame(Header::new(kind::ATTACH, op.key.0, 0), &[])
                {
                    self.asking = Some((op.key, record.request()));
                }
                return None;
            };
            if !attachment.extent.allows(op, len) {
                return Some(Err(attachment.extent.denial(record.peer, op, len)));
            }
            if let Some(update) = attachment.adapter_update(op) {
                let fetches = matches!(op.verb, Verb::Fetch(_));
                let wr_id = self.outstanding.update(port, update, fetches)?;
                if fetches {
                    self.outstanding.await_old_value(requests, slot, wr_id);
                }
                return Some(Ok(()));
            }
            if let Verb::Attach = op.verb {
                record.len = usize::try_from(attachment.extent.size()).unwrap_or(usize::MAX);
                return Some(Ok(()));
            }
            if let Some(mapped) = &attachment.mapped {
                act_on_parts(port, record, *op, &Hot::new(op.key, attachment.extent, mapped));
                return Some(Ok(()));
            }
            // A put that has begun in frames stays in them.
            let may_post = cursor.done == 0 || self.outstanding.has_begun(slot);
            region = attachment.remote.filter(|_| may_post).map(|region| region.start);
            if region.is_some() && len > port.limits().turn() {
                attachment.ask_for_rail_keys(port, op.key);
                rail_keys = &attachment.rail_keys;
            }
        }
        let is_started = match (op.verb, region) {
            (Verb::Put(_) | Verb::Get, Some(region)) => {
                let is_posted =
                    self.outstanding.post(port, requests, slot, (op, region, rail_keys), cursor);
                if is_posted {
                    self.framed.signal(port, op, true);
                }
                is_posted
            }
            (Verb::Put(_), None) => {
                let is_put = self.framed.put_rest(port, op, record, cursor);
                if is_put && port.lends(len) {
                    record.state = State::Rma(RmaKind::Put, RmaState::Batched);
                    port.hold();
                }
                is_put
            }
            (Verb::Update(atomic), _) => self.framed.atomic(port, op, atomic, None, true),
            _ => self.framed.ask(port, requests, slot, op),
        };
        is_started.then_some(Ok(()))
    }

    /// Completes the fence that was at the head of the backlog, if all before it has taken effect.
    pub fn launch_fence<L: Link, M: Memory>(
        &mut self,
        port: &mut Port<L>,
        requests: &mut Requests<M>,
        slot: Slot,
        acknowledged: u64,
    ) -> bool {
        self.framed.ask_for_receipt(port, acknowledged);
        let has_landed =
            self.framed.has_landed(acknowledged) & self.outstanding.settle(port, requests);
        if has_landed {
            fence(SeqCst);
            self.queued -= 1;
            let record = &requests[slot];
            let is_reported = record.purpose().is_none_or(|purpose| {
                purpose == Purpose::Flush && record.token() != Request::NONE.0
            });
            requests.finish(slot, self.doubt.take_if(|_| is_reported).map_or(Ok(()), Err));
        }
        has_landed
    }

    pub fn keep_doubt(&mut self, doubt: Error) {
        self.doubt = Some(doubt);
    }

    /// Goes on without the adapter that the link had. It gives the gets that have to be queued again.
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
        self.stale.extend(self.attachments.drain().map(|(key, _)| key));
        (self.is_answer_stale, self.refused, self.region_of_try) =
            (self.asking.is_some(), None, None);
        let mut gets = self.outstanding.take_gets(port, requests, &unknown);
        gets.retain(|&(slot, op)| {
            let record = &mut requests[slot];
            let is_queued = matches!(record.state, State::Rma(_, RmaState::Queued));
            match is_queued {
                true => self.pending[record.side].cursor = Cursor::default(),
                false => self.accept(record, Some(op), usize::MAX),
            }
            !is_queued
        });
        gets.into_iter().map(|(slot, _)| slot).collect()
    }

    /// Ends the accesses that the adapter has finished with, and says whether there was news.
    #[inline]
    pub fn advance<L: Link, M: Memory>(
        &mut self,
        port: &mut Port<L>,
        requests: &mut Requests<M>,
    ) -> bool {
        self.outstanding.advance(port, requests)
    }

    /// Whether all that the adapter was given is visible. If not, the link is asked to tell when it is.
    pub fn settle_adapter<L: Link, M: Memory>(
        &mut self,
        port: &mut Port<L>,
        requests: &mut Requests<M>,
    ) -> bool {
        self.outstanding.settle(port, requests)
    }

    /// Where a get that has asked is in its buffer.
    pub fn cursor_of(&mut self, side: u32) -> &mut Cursor {
        &mut self.pending[side].cursor
    }

    /// Ends a get or a fetch that has asked.
    pub fn finish_asked<M: Memory>(
        &mut self,
        requests: &mut Requests<M>,
        slot: Slot,
        result: Result<(), Error>,
    ) {
        self.framed.remove_asked(requests, slot);
        self.pending.remove(requests[slot].side);
        requests.finish(slot, result);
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
        let with = |has_begun| {
            error.with_outcome(if has_begun { Outcome::Unknown } else { Outcome::NotDone })
        };
        match state {
            RmaState::Queued => {
                self.queued -= 1;
                port.reclaim(&requests[slot]);
                let has_begun = kind == RmaKind::Fence
                    || self.pending.remove(requests[slot].side).cursor.done > 0;
                match self.outstanding.has_begun(slot) {
                    true => self.outstanding.stop(port, requests, slot, error),
                    false => requests.fail(slot, with(has_begun)),
                }
            }
            RmaState::Asked => self.finish_asked(requests, slot, Err(with(kind != RmaKind::Get))),
            // All of it has been taken, so it is as done as a shorter one would be.
            RmaState::Batched => requests.succeed(slot),
            RmaState::Posted => self.outstanding.stop(port, requests, slot, error),
            RmaState::Stopping => {}
        }
    }

    /// Whether an access may be lost if the link ends now, with `acknowledged` messages acknowledged.
    pub fn would_lose(&self, acknowledged: u64) -> bool {
        !self.outstanding.is_vouched_for(acknowledged) || self.doubt.is_some()
    }

    /// Fails what has left the backlog, and unmaps the regions, since the peer has ended.
    pub fn fail_all<L: Link, M: Memory>(
        &mut self,
        port: &mut Port<L>,
        requests: &mut Requests<M>,
        error: &Error,
    ) {
        self.outstanding.stop_all(port, requests, error);
        while let Some(slot) = self.framed.oldest_asked() {
            self.abort(port, requests, slot, error);
        }
        self.cool();
        (self.attachments, self.stale, self.unknown, self.asking, self.refused) =
            Default::default();
    }

    /// The key that the peer's next answer is about.
    pub fn key_asked_about(&self) -> Option<RemoteKey> {
        self.asking.map(|(key, _)| key)
    }

    /// Takes that answer. If there is no such region, it gives the queued access that asked.
    pub fn on_attached<M: Memory>(
        &mut self,
        requests: &Requests<M>,
        answer: Option<(Extent, Option<Mapped>)>,
    ) -> Option<Slot> {
        let (key, request) = self.asking.take()?;
        if std::mem::take(&mut self.is_answer_stale) && answer.is_some() {
            self.stale.insert(key);
            return None;
        }
        let Some((mut extent, mapped)) = answer else {
            let is_queued =
                |&slot: &Slot| matches!(requests[slot].state, State::Rma(_, RmaState::Queued));
            let slot = requests.pending(request).filter(is_queued)?;
            self.unknown.extend(is_unreported(&requests[slot]).then_some(key));
            return Some(slot);
        };
        // What this side touches itself is checked against what it has mapped.
        mapped.iter().for_each(|mapped| extent = Extent::of(mapped.bytes, extent.rights()));
        self.cool();
        self.attachments.insert(
            key,
            Attachment { extent, mapped, remote: None, rail_keys: Vec::new(), rails_asked: 0 },
        );
        self.unknown.remove(&key);
        self.stale.remove(&key);
        None
    }

    /// Says where the peer's adapter has a region that was just attached.
    pub fn reach_by_rdma<L: Link>(
        &mut self,
        port: &mut Port<L>,
        key: RemoteKey,
        region: RemoteRegion,
    ) {
        if let Some(attachment) = self.attachments.get_mut(&key) {
            attachment.remote = port.rdma().map(|rdma| RemoteRegion {
                has_atomics: region.has_atomics && rdma.has_atomics(),
                ..region
            });
        }
    }

    /// The low half of `word` names a rail, and the high half is the region's key there.
    pub fn add_rail_key(&mut self, key: RemoteKey, word: u64) {
        if let Some(Attachment { rail_keys, rails_asked, .. }) = self.attachments.get_mut(&key) {
            rail_keys.retain(|&other| other as u32 != word as u32);
            // The peer may have one that this side has yet to count.
            rail_keys.extend((rail_keys.len() <= *rails_asked).then_some(word));
        }
    }

    pub fn detach(&mut self, key: RemoteKey) -> Result<(), Violation> {
        self.cool();
        (self.attachments.remove(&key).is_some() | self.stale.remove(&key))
            .then_some(())
            .ok_or("it revoked a region that this side did not have")
    }

    /// The access in the backlog that has begun on the adapter with a key that is being revoked. It
    /// has to stop: if the key were granted again, it could end by other means while the adapter
    /// still had its buffer. A try that has succeeded never looks at its key again.
    pub fn must_stop<M>(&self, requests: &Requests<M>, key: RemoteKey) -> Option<Slot> {
        self.outstanding.newest().filter(|&slot| {
            let record = &requests[slot];
            matches!(record.state, State::Rma(_, RmaState::Queued))
                && !is_unreported(record)
                && self.pending[record.side].op.key == key
        })
    }
}

/// Does an access that has been checked against the region that `hot` was just made from.
fn act_on_parts<L: Link, M: Memory>(
    port: &mut Port<L>,
    record: &mut Record<M>,
    mut op: RmaOp,
    hot: &Hot,
) {
    let mut last = Span::EMPTY;
    for part in 0..record.memory.parts() {
        if part > 0 {
            // SAFETY: the operation owns its memory, and only a put has several parts.
            unsafe { hot.act(port, &RmaOp { verb: Verb::Put(None), ..op }, last) };
            op.offset += last.len() as u64;
        }
        last = record.memory.source(part);
    }
    // SAFETY: the operation owns its memory, and a get's can be written.
    let old = unsafe { hot.act(port, &op, last) };
    record.set_immediate(old.filter(|_| matches!(op.verb, Verb::Fetch(_))));
}
