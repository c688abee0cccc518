//! Flushes of one region's writes. Unlike a fence, one holds nothing up: it notes how far each way to
//! the peer has got, and ends when that much has landed.

use std::collections::VecDeque;

use foldhash::HashSet;

use crate::memory::Memory;
use crate::request::Requests;
use crate::{Error, RemoteKey, Request};

/// A point in each of the three ways that a write can take.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Marks {
    /// A count of messages, for frames that only the target can carry out.
    pub written: u64,
    /// A count of the frames that either side may carry out.
    pub relayed: u64,
    pub wr_id: u64,
}

struct Flush {
    request: Request,
    key: RemoteKey,
    /// `None` while a try that has succeeded is still in the backlog.
    marks: Option<Marks>,
}

#[derive(Default)]
pub(super) struct Flushes {
    /// Oldest first. One that is cancelled leaves its entry behind.
    waiting: VecDeque<Flush>,
    /// The keys whose flushes fail until they are attached afresh, since a write was dropped.
    lossy: HashSet<RemoteKey>,
}

impl Flushes {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub fn add<M: Memory>(&mut self, requests: &Requests<M>, request: Request, key: RemoteKey) {
        if self.waiting.len() == self.waiting.capacity() {
            self.waiting.retain(|flush| requests.pending(flush.request).is_some());
            self.waiting.reserve(self.waiting.len());
        }
        self.waiting.push_back(Flush { request, key, marks: None });
    }

    /// Gives the newest flushes their marks.
    pub fn mark(&mut self, now: Marks) {
        let unmarked = self.waiting.iter_mut().rev().take_while(|flush| flush.marks.is_none());
        unmarked.for_each(|flush| flush.marks = Some(now));
    }

    pub fn oldest(&self) -> Option<Marks> {
        self.waiting.front()?.marks
    }

    /// The oldest flush, if `has_landed` is true of its marks.
    pub fn take_landed(&mut self, has_landed: impl Fn(Marks) -> bool) -> Option<Request> {
        self.oldest().filter(|&marks| has_landed(marks))?;
        self.waiting.pop_front().map(|flush| flush.request)
    }

    /// Fails a region's flushes, and says whether they cover every write up to `now`. Otherwise the
    /// region's later flushes fail too.
    pub fn fail_region<M: Memory>(
        &mut self,
        requests: &mut Requests<M>,
        (key, now): (RemoteKey, Marks),
        error: &Error,
    ) -> bool {
        let mut covers_all = false;
        self.waiting.retain(|flush| {
            if let Some(slot) = requests.pending(flush.request).filter(|_| flush.key == key) {
                requests.fail(slot, error.clone());
                covers_all = flush.marks.is_none_or(|marks| marks == now);
            }
            flush.key != key
        });
        self.lossy.extend((!covers_all).then_some(key));
        covers_all
    }

    #[inline]
    pub fn has_lost(&self, key: RemoteKey) -> bool {
        self.lossy.contains(&key)
    }

    pub fn forget_loss(&mut self, key: RemoteKey) {
        self.lossy.remove(&key);
    }

    pub fn forget_losses(&mut self) {
        self.lossy.clear();
    }

    pub fn finish_all<M: Memory>(
        &mut self,
        requests: &mut Requests<M>,
        result: &Result<(), Error>,
    ) {
        for flush in std::mem::take(&mut self.waiting) {
            requests
                .pending(flush.request)
                .into_iter()
                .for_each(|it| requests.finish(it, result.clone()));
        }
    }

    pub fn trim(&mut self) {
        self.waiting.shrink_to_fit();
    }
}
