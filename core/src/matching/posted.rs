//! The posted queue: receives that wait for a message, linked through their own records.
//!
//! A message may pass three standing receives for free, and each posted receive pays for four more
//! steps. A receive that is passed beyond that moves into the hash table. The last few receives of
//! a burst return to the list. While the table is large, an shm link shows its waiting headers, so
//! that their receives are prefetched together.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;

use super::Pattern;
use super::groups::Groups;
use crate::envelope::pattern::Class;
use crate::list::{Chained, List};
use crate::request::{ReceiveState, Requests, Slot, State};
use crate::{Peer, Status, cold};

const FEWEST_BUCKETS: usize = 16;
/// Passing a receive this often costs about as much as hashing it.
const STEPS_PER_POST: u64 = 4;
const MOST_STEPS: u64 = 512;
/// So many receives at the head are always just walked. A program may have a few that stand for good.
const NEAR: usize = 4;
/// So many records fill the nearest cache.
const DEEP: usize = 256;

/// What it takes to post a receive again in its old place.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Posting {
    pub pattern: Pattern,
    order: u64,
}

// In this order `last` and `fresh_len` lie apart, or the compiler would add to both as one vector.
#[derive(Default)]
#[repr(C)]
pub(crate) struct Posted {
    /// The receives that have not been hashed. They are younger than all in `hashed`.
    fresh: List,
    hashed: Hashed,
    /// Sequence numbers: the last receive's, and the highest that may be in `hashed`.
    last: u64,
    hashed_through: u64,
    /// How many receives may yet be passed without being hashed, and `last` when that was topped up.
    allowance: u64,
    last_paid: u64,
    fresh_len: usize,
}

impl Posted {
    /// The last receive to be posted, unless it has been hashed.
    #[inline(always)]
    pub fn newest(&self) -> Option<Slot> {
        self.fresh.back()
    }

    /// Whether a search is likely to miss the cache.
    #[inline(always)]
    pub fn is_deep(&self) -> bool {
        self.hashed.len >= DEEP
    }

    /// Starts to fetch the records that a search for `message` would look at first.
    #[inline(always)]
    pub fn prefetch<M>(&self, requests: &Requests<M>, message: &Status) {
        for (class, _) in &self.hashed.classes {
            let bucket = &self.hashed.buckets[self.hashed.bucket_of(class.key(message))];
            bucket
                .front()
                .into_iter()
                .chain(bucket.back())
                .for_each(|slot| requests[slot].prefetch());
        }
    }

    /// Queues a receive whose record has its pattern.
    #[inline(always)]
    pub fn push<M>(&mut self, requests: &mut Requests<M>, receive: Slot) {
        let records = requests.records();
        (self.last, self.fresh_len) = (self.last + 1, self.fresh_len + 1);
        let record = &mut records[receive as usize];
        (record.order, record.state) = (self.last, State::Receive(ReceiveState::Posted));
        records.push_back(&mut self.fresh, receive);
    }

    /// Gives a receive that has matched at once its place in the order, without queueing it.
    pub fn posting_for(&mut self, pattern: Pattern) -> Posting {
        self.last += 1;
        Posting { pattern, order: self.last }
    }

    /// The place of a receive that has just been taken.
    pub fn posting_of<M>(requests: &Requests<M>, receive: Slot) -> Posting {
        Posting { pattern: requests[receive].pattern(), order: requests[receive].order }
    }

    /// Puts a receive back where it was.
    pub fn restore<M>(&mut self, requests: &mut Requests<M>, receive: Slot, posting: Posting) {
        self.hash_all(requests);
        let record = &mut requests[receive];
        record.set_pattern(&posting.pattern);
        (record.order, record.state) = (posting.order, State::Receive(ReceiveState::Posted));
        self.hashed.reserve(requests, 1);
        self.hashed.insert(requests, receive, false);
    }

    /// As `take`, but only if the receive is near the head. It says whether that was the newest.
    #[inline(always)]
    pub fn take_near<M>(
        &mut self,
        requests: &mut Requests<M>,
        message: &Status,
    ) -> Option<(Slot, bool)> {
        let (records, mut receive) = (requests.records(), self.fresh.head());
        if self.hashed.len > 0 {
            return None;
        }
        if records.get(receive as usize)?.pattern().matches(message) {
            self.fresh_len -= 1;
            return Some((receive, records.pop_head(&mut self.fresh)));
        }
        cold();
        for _ in 1..NEAR {
            receive = records.after(&self.fresh, receive)?;
            if records[receive as usize].pattern().matches(message) {
                let is_newest = self.fresh.back() == Some(receive);
                records.unlink(&mut self.fresh, receive);
                self.fresh_len -= 1;
                return Some((receive, is_newest));
            }
        }
        None
    }

    /// Takes the oldest receive that matches `message`. It walks the list while the allowance lasts,
    /// and after that hashes what it passes.
    #[inline(always)]
    pub fn take<M>(&mut self, requests: &mut Requests<M>, message: &Status) -> Option<Slot> {
        let hashed = (self.hashed.len > 0).then(|| self.hashed.take(requests, message)).flatten();
        if self.hashed.len < NEAR && !self.hashed.buckets.is_empty() {
            // Building the table again has to be paid for, by new receives or by these searches.
            self.hashed.needless_searches += 1;
            if self.fresh_len <= NEAR || self.hashed.needless_searches >= self.hashed.buckets.len()
            {
                self.unhash(requests);
            }
        }
        if hashed.is_some() { hashed } else { self.take_fresh(requests, message) }
    }

    #[inline(always)]
    fn take_fresh<M>(&mut self, requests: &mut Requests<M>, message: &Status) -> Option<Slot> {
        let posts = self.last - std::mem::replace(&mut self.last_paid, self.last);
        self.allowance = (self.allowance + STEPS_PER_POST * posts).clamp(NEAR as u64, MOST_STEPS);
        let (mut found, mut is_spent) = (None, false);
        for receive in requests.walk(&self.fresh) {
            is_spent = self.allowance == 0;
            if is_spent || requests[receive].pattern().matches(message) {
                found = Some(receive);
                break;
            }
            self.allowance -= 1;
        }
        while is_spent && let Some(head) = self.fresh.front() {
            if requests[head].pattern().matches(message) {
                break;
            }
            self.hash_head(requests);
        }
        let receive = if is_spent { self.fresh.front() } else { found }?;
        requests.unlink(&mut self.fresh, receive);
        self.fresh_len -= 1;
        Some(receive)
    }

    pub fn remove<M>(&mut self, requests: &mut Requests<M>, receive: Slot) {
        if requests[receive].order <= self.hashed_through {
            self.hashed.remove(requests, receive);
        } else {
            requests.unlink(&mut self.fresh, receive);
            self.fresh_len -= 1;
        }
    }

    /// Takes the oldest receive that only `peer` could satisfy.
    pub fn take_directed_at<M>(&mut self, requests: &mut Requests<M>, peer: Peer) -> Option<Slot> {
        self.hash_all(requests);
        let receive = self.hashed.oldest_directed_at(requests, peer)?;
        self.hashed.remove(requests, receive);
        Some(receive)
    }

    /// Gives back the buckets that a past burst needed.
    pub fn trim<M>(&mut self, requests: &mut Requests<M>) {
        if self.hashed.buckets.len() > 4 * self.hashed.len.max(FEWEST_BUCKETS) {
            let receives = self.hashed.in_order(requests);
            self.hashed = Hashed::default();
            self.hashed.reserve(requests, receives.len());
            receives.into_iter().for_each(|receive| self.hashed.insert(requests, receive, true));
        }
    }

    /// Puts the few receives that a burst has left back in the list, and lets go of the table.
    #[cold]
    fn unhash<M>(&mut self, requests: &mut Requests<M>) {
        let hashed = std::mem::take(&mut self.hashed);
        if hashed.len > 0 {
            let receives = hashed.in_order(requests).into_iter().rev();
            receives.for_each(|receive| requests.push_front(&mut self.fresh, receive));
        }
        (self.fresh_len, self.hashed_through) = (self.fresh_len + hashed.len, 0);
        requests.sort_free_slots(hashed.buckets.len());
    }

    #[inline]
    fn hash_head<M>(&mut self, requests: &mut Requests<M>) {
        // The others are likely to follow, and growing once for all of them spares moving any twice.
        self.hashed.reserve(requests, self.fresh_len);
        if let Some(head) = requests.pop_front(&mut self.fresh) {
            (self.fresh_len, self.hashed_through) = (self.fresh_len - 1, requests[head].order);
            self.hashed.insert(requests, head, true);
        }
    }

    fn hash_all<M>(&mut self, requests: &mut Requests<M>) {
        while !self.fresh.is_empty() {
            self.hash_head(requests);
        }
        self.hashed_through = self.last;
    }
}

/// A chained hash table of receives, with each bucket oldest first. A message is looked up once for
/// each class of pattern that is present, so wildcards cost no more than exact tags.
#[derive(Default)]
struct Hashed {
    /// A power of two, and no fewer than `len`.
    buckets: Vec<List>,
    len: usize,
    classes: Vec<(Class, usize)>,
    hasher: RandomState,
    /// Searches while it held only a few.
    needless_searches: usize,
    /// The directed receives by source. It is built when a peer ends, and kept until none is left.
    by_source: Option<Groups<Peer>>,
}

impl Hashed {
    #[inline(always)]
    fn bucket_of(&self, key: Pattern) -> usize {
        // The multiplier is any odd number: it keeps masks from cancelling out channels or sources.
        let rest =
            key.source.0 ^ key.channel << 16 ^ key.ignore.wrapping_mul(0x9E37_79B9_7F4A_7C15);
        let hash = self.hasher.hash_one(u128::from(rest) << 64 | u128::from(key.tag));
        hash as usize & (self.buckets.len() - 1)
    }

    #[inline]
    fn reserve<M>(&mut self, requests: &mut Requests<M>, more: usize) {
        if self.len + more > self.buckets.len() {
            self.grow(requests, (self.len + more).next_power_of_two().max(FEWEST_BUCKETS));
        }
    }

    /// Each new bucket is part of one old one, so it stays in order.
    #[cold]
    fn grow<M>(&mut self, requests: &mut Requests<M>, count: usize) {
        for mut old in std::mem::replace(&mut self.buckets, vec![List::default(); count]) {
            while let Some(receive) = requests.pop_front(&mut old) {
                let bucket = self.bucket_of(requests[receive].pattern().key());
                requests.push_back(&mut self.buckets[bucket], receive);
            }
        }
    }

    #[inline]
    fn insert<M>(&mut self, requests: &mut Requests<M>, receive: Slot, is_youngest: bool) {
        let (pattern, order) = (requests[receive].pattern(), requests[receive].order);
        let bucket = self.bucket_of(pattern.key());
        let bucket = &mut self.buckets[bucket];
        if is_youngest {
            requests.push_back(bucket, receive);
        } else {
            let next = requests.walk(bucket).find(|&other| requests[other].order > order);
            requests.insert_before(bucket, receive, next);
        }
        self.len += 1;
        match self.classes.iter_mut().find(|(class, _)| *class == pattern.class()) {
            Some((_, size)) => *size += 1,
            None => self.classes.push((pattern.class(), 1)),
        }
        if let Some(groups) = self.by_source.as_mut().filter(|_| pattern.is_directed()) {
            groups.insert(pattern.source, receive, |slot| requests[slot].order);
        }
    }

    #[inline(always)]
    fn take<M>(&mut self, requests: &mut Requests<M>, message: &Status) -> Option<Slot> {
        let mut oldest: Option<(Slot, usize)> = None;
        for &(class, _) in &self.classes {
            let bucket = self.bucket_of(class.key(message));
            let is_match = |&slot: &Slot| requests[slot].pattern().matches(message);
            if let Some(found) = requests.walk(&self.buckets[bucket]).find(is_match)
                && oldest.is_none_or(|(other, _)| requests[found].order < requests[other].order)
            {
                oldest = Some((found, bucket));
            }
        }
        let (receive, bucket) = oldest?;
        self.remove_from(requests, receive, bucket);
        Some(receive)
    }

    fn remove<M>(&mut self, requests: &mut Requests<M>, receive: Slot) {
        self.remove_from(requests, receive, self.bucket_of(requests[receive].pattern().key()));
    }

    #[inline(never)]
    fn remove_from<M>(&mut self, requests: &mut Requests<M>, receive: Slot, bucket: usize) {
        let pattern = requests[receive].pattern();
        requests.unlink(&mut self.buckets[bucket], receive);
        self.len -= 1;
        if let Some(at) = self.classes.iter().position(|(class, _)| *class == pattern.class()) {
            self.classes[at].1 -= 1;
            if self.classes[at].1 == 0 {
                self.classes.swap_remove(at);
            }
        }
        if let Some(groups) = &mut self.by_source {
            if self.len == 0 {
                self.by_source = None;
            } else if pattern.is_directed() {
                groups.remove(pattern.source, receive);
            }
        }
    }

    fn in_order<M>(&self, requests: &Requests<M>) -> Vec<Slot> {
        let mut all: Vec<_> = self.buckets.iter().flat_map(|it| requests.walk(it)).collect();
        all.sort_unstable_by_key(|&receive| requests[receive].order);
        all
    }

    fn oldest_directed_at<M>(&mut self, requests: &Requests<M>, peer: Peer) -> Option<Slot> {
        if self.by_source.is_none() && self.len > 0 {
            let mut groups = Groups::default();
            for receive in self.in_order(requests) {
                if requests[receive].pattern().is_directed() {
                    groups.insert(requests[receive].peer, receive, |slot| requests[slot].order);
                }
            }
            self.by_source = Some(groups);
        }
        self.by_source.as_ref()?.oldest(&peer)
    }
}
