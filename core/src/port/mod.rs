//! A peer's link, with the control frames that wait for it and the counts of what has crossed it.

mod ledger;

use std::collections::VecDeque;

pub use ledger::Counters;
pub(crate) use ledger::{Class, Lack, Ledger, Motion};

use crate::body::Body;
use crate::direct::Direct;
use crate::frame::Header;
use crate::link::{Glance, Incoming, Limits, Link, Put};
use crate::memory::Span;
use crate::remote::{Rdma, Remote};
use crate::request::Record;
use crate::segments::Batch;
use crate::{MAX_RENDEZVOUS, MAX_TRY_SEND, Request, Violation};

/// No peer that reads its link causes this many control frames to queue up.
const MAX_CONTROLS: usize = 8 * MAX_RENDEZVOUS;

pub(crate) struct Port<L> {
    link: Option<L>,
    limits: Limits,
    /// From this length a body is lent to the link, and its operation lasts until it is taken back.
    lends_from: usize,
    /// A message up to this length is eager whatever its memory, and is not lent.
    copied_max: usize,
    /// The link is open and polled, and nothing is queued, so a send may go straight to it.
    is_clear: bool,
    /// The link holds frames that it has not sent.
    is_held: bool,
    /// There may be something to do besides reading the link.
    is_busy: bool,
    /// Control frames need no credit, and go before the backlog. Some have a word for a body.
    controls: VecDeque<(Header, Option<u64>)>,
    pub counters: Ledger,
    /// Rounds of service that did something.
    steps: u64,
}

impl<L: Link> Port<L> {
    pub fn new() -> Self {
        Self {
            link: None,
            limits: Limits::default(),
            lends_from: usize::MAX,
            copied_max: 0,
            is_clear: false,
            is_held: false,
            is_busy: false,
            controls: VecDeque::new(),
            counters: Ledger::default(),
            steps: 0,
        }
    }

    pub fn attach(&mut self, link: L) {
        (self.limits, self.lends_from) = (link.limits(), link.lends_from());
        self.copied_max = self.limits.always_eager().min(self.lends_from - 1);
        self.link = Some(link);
    }

    /// Forgets what has yet to be sent, since the peer has ended.
    pub fn shut(&mut self) {
        (self.is_clear, self.is_held, self.controls) = (false, false, VecDeque::new());
        self.resume(Lack::Eager);
        self.resume(Lack::Active);
    }

    /// Notes that a send has been turned back for lack of credit.
    #[cold]
    pub fn stall(&mut self, lack: Lack) {
        self.counters.stall(lack, || self.link.as_ref()?.now());
    }

    /// Notes that such credit has come.
    pub fn resume(&mut self, lack: Lack) {
        self.counters.resume(lack, || self.link.as_ref()?.now());
    }

    pub fn take_link(&mut self) -> Option<L> {
        self.link.take()
    }

    pub fn has_link(&self) -> bool {
        self.link.is_some()
    }

    #[inline(always)]
    pub fn link(&mut self) -> Option<&mut L> {
        self.link.as_mut()
    }

    pub fn link_ref(&self) -> Option<&L> {
        self.link.as_ref()
    }

    /// The link, and the counters of what is read from it.
    #[inline(always)]
    pub fn reading(&mut self) -> Option<(&mut L, &mut Ledger)> {
        Some((self.link.as_mut()?, &mut self.counters))
    }

    #[inline(always)]
    pub fn peek(&mut self) -> Incoming {
        match &mut self.link {
            Some(link) => link.peek(),
            None => Incoming::Nothing,
        }
    }

    #[inline(always)]
    pub fn consume(&mut self, header: Header) {
        if let Some(link) = &mut self.link {
            link.consume(header);
        }
    }

    pub fn direct(&mut self) -> Option<&mut dyn Direct> {
        self.link.as_mut()?.direct()
    }

    #[inline]
    pub fn remote(&mut self) -> Option<&mut dyn Remote> {
        self.link.as_mut()?.remote()
    }

    #[inline]
    pub fn rdma(&mut self) -> Option<&mut dyn Rdma> {
        self.link.as_mut()?.rdma()
    }

    #[inline(always)]
    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    /// Whether a message travels with its header. `whole` is its payload, if that is in one piece.
    #[inline]
    pub fn is_eager(&mut self, len: usize, whole: Option<Span>) -> bool {
        len <= self.copied_max
            || len <= self.limits.eager_max
                && !self.direct().zip(whole).is_some_and(|(direct, it)| direct.is_better_pulled(it))
    }

    #[inline(always)]
    pub fn copied_max(&self) -> usize {
        self.copied_max
    }

    #[inline(always)]
    pub fn lends(&self, len: usize) -> bool {
        len >= self.lends_from
    }

    /// Takes back whatever an operation may have lent.
    #[inline]
    pub fn reclaim<M>(&mut self, op: &Record<M>) {
        if self.lends(op.len) {
            self.link.iter_mut().for_each(|link| link.reclaim(op.request().0));
        }
    }

    /// The same for one that is complete but for that. No frame may be being looked at.
    #[inline]
    pub fn settle<M>(&mut self, op: &Record<M>) {
        if self.lends(op.len) {
            self.link.iter_mut().for_each(|link| link.settle(op.request().0));
        }
    }

    /// Lends the body of a frame that receipts count. It is then held until the next flush.
    ///
    /// # Safety
    /// As for [`Link::lend`].
    pub unsafe fn lend_message(
        &mut self,
        header: Header,
        body: Span,
        class: Class,
        lender: Request,
    ) -> Put {
        // SAFETY: the caller keeps `body` valid for the length of the loan.
        if !unsafe { self.lend(header, body, lender.0) } {
            return Put::Full;
        }
        self.counters.count_sent(class, body.len());
        self.hold();
        Put::Held
    }

    /// Has the link flushed by the next progress, for the sake of an operation that ends then.
    pub fn hold(&mut self) {
        self.is_held = true;
    }

    /// The longest piece of a long payload that one frame should have now.
    pub fn chunk(&self) -> usize {
        self.link.as_ref().map_or(self.limits, L::limits).chunk
    }

    #[inline(always)]
    pub fn is_clear(&self) -> bool {
        self.is_clear
    }

    #[inline]
    pub fn set_clear(&mut self, is_clear: bool) {
        self.is_clear = is_clear;
    }

    #[inline(always)]
    pub fn is_held(&self) -> bool {
        self.is_held
    }

    #[inline(always)]
    pub fn is_busy(&self) -> bool {
        self.is_busy
    }

    #[inline(always)]
    pub fn set_busy(&mut self, is_busy: bool) {
        self.is_busy = is_busy;
    }

    /// A look at the link, which is `Unknown` if there is anything else to do for it.
    #[inline(always)]
    pub fn glance(&mut self) -> Glance {
        let Some(link) = &mut self.link else {
            return if self.is_busy { Glance::Unknown } else { Glance::Nothing };
        };
        let glance = link.glance();
        if self.is_held | self.is_busy { Glance::Unknown } else { glance }
    }

    #[inline(always)]
    pub fn note_step(&mut self) {
        self.steps += 1;
    }

    /// A number that changes whenever anything moves on the link.
    pub fn traffic(&self) -> u64 {
        self.steps + self.counters.messages_sent + self.counters.messages_received
    }

    pub fn has_room(&mut self) -> bool {
        self.link.as_mut().is_some_and(L::has_room)
    }

    /// The longest body, up to `most`, of a frame that counts as done once the link takes it.
    #[inline]
    pub fn frame_room(&mut self, most: usize) -> usize {
        match &mut self.link {
            Some(link) if most > MAX_TRY_SEND => link.frame_room(most).max(MAX_TRY_SEND),
            _ => most,
        }
    }

    #[inline(always)]
    pub fn put(&mut self, header: Header, body: impl Body, batch: bool) -> Put {
        let Some(link) = &mut self.link else { return Put::Full };
        let put = link.put(header, body, batch);
        if put == Put::Held {
            self.is_held = true;
        }
        put
    }

    /// Puts a frame that receipts count, as a message of `len` bytes.
    #[inline(always)]
    pub fn put_message(
        &mut self,
        header: Header,
        body: impl Body,
        (class, len): (Class, usize),
        batch: bool,
    ) -> Put {
        let put = self.put(header, body, batch);
        if put != Put::Full {
            self.counters.count_sent(class, len);
        }
        put
    }

    /// Puts any other frame, and says whether the link took it.
    pub fn put_frame(&mut self, header: Header, body: &[u8]) -> bool {
        self.put(header, body, true) != Put::Full
    }

    /// # Safety
    /// As for [`Link::lend`].
    pub unsafe fn lend(&mut self, header: Header, body: Span, lender: u64) -> bool {
        // SAFETY: the caller keeps `body` valid for the length of the loan.
        let put =
            self.link.as_mut().map_or(Put::Full, |link| unsafe { link.lend(header, body, lender) });
        self.is_held |= put == Put::Held;
        put != Put::Full
    }

    /// # Safety
    /// As for [`Link::lend_batch`].
    pub unsafe fn lend_batch(
        &mut self,
        header: Header,
        body: Batch,
        lender: u64,
        may_change: bool,
    ) -> bool {
        // SAFETY: the caller keeps `body` valid for the length of the loan.
        let lend = |link: &mut L| unsafe { link.lend_batch(header, body, lender, may_change) };
        let put = self.link.as_mut().map_or(Put::Full, lend);
        self.is_held |= put == Put::Held;
        put != Put::Full
    }

    /// Queues a control frame, which cannot be refused.
    pub fn control(&mut self, header: Header, word: Option<u64>) {
        self.controls.push_back((header, word));
        (self.is_clear, self.is_busy) = (false, true);
    }

    /// Puts a control frame now if it can go, and otherwise queues it.
    pub fn put_or_queue(&mut self, header: Header, word: u64, batch: bool) {
        if self.has_controls() || self.put(header, &word.to_le_bytes()[..], batch) == Put::Full {
            self.control(header, Some(word));
        }
    }

    pub fn has_controls(&self) -> bool {
        !self.controls.is_empty()
    }

    /// Call it for any frame that may be answered.
    pub fn check_controls(&self) -> Result<(), Violation> {
        (self.controls.len() <= MAX_CONTROLS)
            .then_some(())
            .ok_or("it asks for answers and reads none")
    }

    /// Puts as many of the queued control frames as the link takes, and says whether it took any.
    pub fn put_controls(&mut self) -> bool {
        let before = self.controls.len();
        while let Some(&(header, word)) = self.controls.front()
            && self.put_frame(header, word.map(u64::to_le_bytes).as_ref().map_or(&[], |it| it))
        {
            self.controls.pop_front();
        }
        self.controls.len() < before
    }

    /// Has the link send what it holds, and says whether all of it is gone.
    pub fn flush(&mut self) -> bool {
        let is_gone = self.link.as_mut().is_some_and(L::flush);
        self.is_held &= !is_gone;
        is_gone
    }
}
