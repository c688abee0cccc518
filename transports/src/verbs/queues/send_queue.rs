//! One queue pair's requests, from their reservation to their retirement.
//!
//! Inline sends are signalled at the plan's interval, and so is the last request of any post that
//! holds buffers. Unsignalled requests may hold only half of the completion queue's shared entries.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use selvedge_core::memory::Span;
use selvedge_core::remote::Chain;

use super::journal::Journal;
use super::pieces::Room;
use super::shared::SharedQueues;
use super::{Action, Adapter, Fault, STEP, Work};

/// What has to happen when a request has ended.
#[derive(Clone, Copy, Debug)]
pub(super) enum Hold {
    /// This send buffer is free again.
    Buffer(u32),
    /// A chunk of this read has landed.
    Chunk(u32),
    /// This send buffer has a get's bytes.
    Got(u32, Room),
    /// This send buffer has the old value of an atomic.
    Fetched(u32),
    /// This many bytes of a put or a get are no longer in flight.
    Pinned(usize),
    /// The cancellation epoch has its answer. True if the question's write was known to have ended before.
    EpochAnswer(bool),
    /// The writes up to this work-request id are in the peer's memory.
    Visible(u64),
    Probe,
}

pub(super) struct SendQueue<A: Adapter> {
    /// `None` once it is destroyed.
    pub pair: Option<A::Pair>,
    /// The connection's index, where a request's id has it.
    id_base: u64,
    /// Zero during a pause and after a fault, so that nothing finds a place.
    depth: u32,
    /// Places that are reserved or posted.
    used: u32,
    /// Counts of requests, which wrap: all that were posted, those up to the last signalled one,
    /// and those that are known to have ended.
    posted: u32,
    signalled: u32,
    retired: u32,
    /// The counts of the last send, and of the last that only returned credit.
    pub last_send: u32,
    pub last_credit: u32,
    /// Counts that do not wrap: `retired` again, and as far as that was by success.
    pub ended: u64,
    pub succeeded: u64,
    holds: VecDeque<(u32, Hold)>,
    pub journal: Journal,
    pub fault: Option<Fault>,
    pub is_watched: bool,
}

impl<A: Adapter> SendQueue<A> {
    pub fn new(pair: A::Pair, index: u32, depth: u32) -> Self {
        Self {
            pair: Some(pair),
            id_base: u64::from(index) << 32,
            depth,
            used: 0,
            posted: 0,
            signalled: 0,
            retired: 0,
            last_send: 0,
            last_credit: 0,
            ended: 0,
            succeeded: 0,
            holds: VecDeque::new(),
            journal: Journal::default(),
            fault: None,
            is_watched: false,
        }
    }

    #[inline(always)]
    pub fn has_place(&self, shared: &SharedQueues<A>) -> bool {
        self.used + STEP <= self.depth && !self.lacks_entries(shared)
    }

    /// How many places a chain may take, if `has_place` has found one. It leaves some for frames.
    pub fn places_for_chain(&self, shared: &SharedQueues<A>) -> usize {
        let in_queue = (self.depth * 3 / 4).saturating_sub(self.used).max((self.used == 0).into());
        let of_entries =
            (shared.free_entries - (self.used + STEP).cast_signed()).max(0) as u32 / 2 + 1;
        in_queue.min(of_entries).min(shared.plan.signal_every.max(1)) as usize
    }

    /// Posts a chain into places that `places_for_chain` has found.
    ///
    /// # Safety
    /// As for [`Adapter::post_chain`].
    pub unsafe fn post_chain(&mut self, shared: &mut SharedQueues<A>, chain: &Chain, hold: Hold) {
        let (count, first) =
            (chain.segments.len() as u32, self.id_base | u64::from(self.posted.wrapping_add(1)));
        (self.used, self.posted) = (self.used + count, self.posted.wrapping_add(count));
        (self.signalled, shared.free_entries) =
            (self.posted, shared.free_entries - count.cast_signed());
        self.hold(hold);
        // SAFETY: the caller vouches for the segments' memory.
        let result =
            self.pair.as_mut().map(|pair| unsafe { shared.adapter.post_chain(pair, first, chain) });
        if let Some(Err(cause)) = result {
            self.on_refusal(shared, cause);
        }
    }

    /// Holds back all requests, instead of the adapter's fence. Soft-RoCE stops for good, with no
    /// error, when it has to send a fenced request again.
    pub fn pause(&mut self) {
        self.depth = 0;
    }

    pub fn is_paused(&self) -> bool {
        self.depth == 0
    }

    /// There must be no fault.
    pub fn end_pause(&mut self, shared: &SharedQueues<A>) {
        self.depth = shared.plan.depth;
    }

    /// Whether it is the other connections that leave this one no place.
    #[inline(always)]
    pub fn lacks_entries(&self, shared: &SharedQueues<A>) -> bool {
        (self.used + STEP).cast_signed() > shared.free_entries && !self.may_use_own_entries()
    }

    /// A step that finds too few shared entries is signalled, so waiting for every completion and
    /// every reserved place keeps a connection to one such step at a time.
    #[cold]
    fn may_use_own_entries(&self) -> bool {
        !self.awaits_completion() && self.used == self.posted.wrapping_sub(self.retired)
    }

    /// Whether the request with this count has been posted, and is not known to have ended.
    pub fn is_in_flight(&self, request: u32) -> bool {
        self.posted.wrapping_sub(request) < self.posted.wrapping_sub(self.retired)
    }

    /// Takes a place that `has_place` has found.
    #[inline(always)]
    pub fn reserve(&mut self, shared: &mut SharedQueues<A>) {
        self.used += 1;
        shared.free_entries -= 1;
    }

    /// Makes the request for a reserved place. Requests must be posted in the order made.
    ///
    /// Unsignalled requests keep their entries for as long as their connection is quiet. They may
    /// therefore take only half, and the other half always comes back.
    #[inline(always)]
    pub fn request(
        &mut self,
        shared: &SharedQueues<A>,
        action: Action,
        (local, key): (Span, Option<u32>),
        awaited: bool,
    ) -> Work {
        self.posted = self.posted.wrapping_add(1);
        if let Action::Send { .. } = action {
            self.last_send = self.posted;
        }
        let signalled = awaited
            | (self.posted.wrapping_sub(self.signalled) >= shared.plan.signal_every)
            | (shared.free_entries < (shared.plan.entries / 2).cast_signed());
        if signalled {
            self.signalled = self.posted;
        }
        Work { id: self.id_base | u64::from(self.posted), action, local, key, signalled }
    }

    /// That of the last request that was made.
    pub fn last_wr_id(&self) -> u64 {
        self.ended + u64::from(self.posted.wrapping_sub(self.retired))
    }

    /// Keeps the packet of the last request that was made, until it is acknowledged.
    ///
    /// # Safety
    /// The packet must be valid for reading: with a key until its hold is released, and otherwise now.
    #[inline(always)]
    pub unsafe fn record_packet(&mut self, (packet, key): (Span, Option<u32>)) {
        // SAFETY: the journal is acknowledged or secured before any hold is released.
        unsafe { self.journal.record(self.last_wr_id(), packet, key.is_some(), None) };
    }

    /// Ties `hold` to the last request that was made.
    pub fn hold(&mut self, hold: Hold) {
        self.holds.push_back((self.posted, hold));
    }

    /// The holds of the requests that have these work-request ids, each with its work-request id.
    pub fn holds_of(
        &mut self,
        wr_ids: RangeInclusive<u64>,
    ) -> impl Iterator<Item = (u64, &mut Hold)> {
        let (ended, retired) = (self.ended, self.retired);
        let wr_id = move |request: u32| ended + u64::from(request.wrapping_sub(retired));
        let all = self.holds.iter_mut().map(move |(request, hold)| (wr_id(*request), hold));
        all.filter(move |(wr_id, _)| wr_ids.contains(wr_id))
    }

    /// False if that broke the connection.
    ///
    /// # Safety
    /// As for [`Adapter::post`], where a request lasts until it is retired or the pair is destroyed.
    #[inline(always)]
    pub unsafe fn post(&mut self, shared: &mut SharedQueues<A>, work: &[Work]) -> bool {
        let Some(pair) = &mut self.pair else { return false };
        // SAFETY: each request's memory stays valid until it is retired or the pair is destroyed.
        let result = unsafe { shared.adapter.post(pair, work) };
        result.map_err(|cause| self.on_refusal(shared, cause)).is_ok()
    }

    #[cold]
    fn on_refusal(&mut self, shared: &mut SharedQueues<A>, cause: i32) {
        // The signalled request may be among those that were not posted.
        self.signalled = self.retired;
        self.fail(shared, Fault::Refused(cause));
    }

    /// Posts one request into a place that `has_place` has found.
    ///
    /// # Safety
    /// As for `post`.
    pub unsafe fn post_one(
        &mut self,
        shared: &mut SharedQueues<A>,
        action: Action,
        local: (Span, Option<u32>),
        hold: Option<Hold>,
    ) -> bool {
        if self.fault.is_some() {
            return false;
        }
        self.reserve(shared);
        let work = self.request(shared, action, local, hold.is_some());
        hold.into_iter().for_each(|hold| self.hold(hold));
        // SAFETY: `local` stays valid until the request is retired or the pair is destroyed.
        unsafe { self.post(shared, &[work]) }
    }

    /// Frees the places of the request with this id and of all before it.
    pub fn retire(&mut self, shared: &mut SharedQueues<A>, id: u64, succeeded: bool) {
        let count = (id as u32).wrapping_sub(self.retired);
        // What is polled after the pair was destroyed has been written off already.
        if self.pair.is_some() && count <= self.posted.wrapping_sub(self.retired) {
            self.retired = id as u32;
            self.ended += u64::from(count);
            if succeeded {
                self.succeeded = self.ended;
                self.journal.acknowledge(self.ended);
            }
            self.used -= count;
            shared.free_entries += count.cast_signed();
        }
    }

    /// The oldest hold whose request has been retired.
    pub fn next_released(&mut self) -> Option<Hold> {
        let &(request, hold) = self.holds.front()?;
        (self.retired.wrapping_sub(request).cast_signed() >= 0).then(|| {
            self.holds.pop_front();
            hold
        })
    }

    /// Retires everything. The pair must be destroyed, and its completions polled.
    pub fn write_off(&mut self, shared: &mut SharedQueues<A>) {
        shared.free_entries += std::mem::take(&mut self.used).cast_signed();
        self.ended = self.last_wr_id();
        (self.retired, self.signalled) = (self.posted, self.posted);
    }

    /// Whether no completion will say that the last requests have ended.
    pub fn has_silent_tail(&self) -> bool {
        self.posted != self.signalled
    }

    pub fn awaits_completion(&self) -> bool {
        self.signalled.wrapping_sub(self.retired).cast_signed() > 0
    }

    /// Only the first fault counts.
    #[cold]
    pub fn fail(&mut self, shared: &mut SharedQueues<A>, fault: Fault) {
        if let (None, Some(pair)) = (&self.fault, &mut self.pair) {
            (self.fault, self.depth) = (Some(fault), 0);
            shared.adapter.break_off(pair);
            self.watch(shared);
        }
    }

    pub fn watch(&mut self, shared: &mut SharedQueues<A>) {
        if !std::mem::replace(&mut self.is_watched, true) {
            shared.watched.push((self.id_base >> 32) as u32);
        }
    }

    pub fn trim(&mut self) {
        self.holds.shrink_to_fit();
    }
}
