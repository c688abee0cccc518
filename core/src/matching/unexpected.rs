//! The unexpected queue: messages that have arrived and are not yet received.

use std::collections::VecDeque;
use std::ops;

use super::Pattern;
use super::groups::Groups;
use super::pool::Pool;
use crate::Status;
use crate::copy::copy;
use crate::credit::INLINE_PAYLOAD;
use crate::direct::Place;
use crate::envelope::pattern::Class;
use crate::handle::MessageId;
use crate::list::{Chained, Chains, Ranked};
use crate::memory::Span;
use crate::remote::RemotePlace;

/// How many classes of masked pattern get an index. Further ones search the queue.
const MAX_CLASSES: usize = 4;

pub(crate) struct Message {
    pub status: Status,
    /// Counts from 1. A free slot has 0.
    pub arrival: u64,
    pub content: Content,
    standing: Standing,
}

pub(crate) enum Content {
    Inline([u8; INLINE_PAYLOAD]),
    Stored(Vec<u8>),
    /// A payload that was received once and handed back. Its credit is already repaid.
    Returned(Box<dyn AsRef<[u8]> + Send>),
    Rts(Rts),
}

/// A message whose payload is still with its sender.
#[derive(Clone, Copy)]
pub(crate) struct Rts {
    pub send: u64,
    pub source: Option<Source>,
    /// The receive that is taking it.
    pub taker: Option<u32>,
}

/// Where a receiver may get a payload without asking for it.
#[derive(Clone, Copy)]
pub(crate) enum Source {
    Direct(Place),
    Remote(RemotePlace),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Standing {
    Fresh,
    Indexed,
    /// Claimed, or being taken: no pattern finds it.
    Aside,
}

impl Message {
    /// The payload, unless it is still with the sender.
    pub fn payload(&self) -> Option<Span> {
        match &self.content {
            Content::Inline(bytes) => Some(Span::of(&bytes[..self.status.len])),
            Content::Stored(bytes) => Some(Span::of(bytes)),
            Content::Returned(bytes) => Some(Span::of((**bytes).as_ref())),
            Content::Rts(_) => None,
        }
    }

    pub fn is_being_taken(&self) -> bool {
        matches!(self.content, Content::Rts(Rts { taker: Some(_), .. }))
    }

    pub fn is_claimed(&self) -> bool {
        self.standing == Standing::Aside && !self.is_being_taken()
    }

    pub fn rts(&mut self) -> &mut Rts {
        match &mut self.content {
            Content::Rts(rts) => rts,
            _ => unreachable!("only a rendezvous has an RTS"),
        }
    }
}

pub(crate) struct Unexpected {
    messages: Vec<Message>,
    free: Vec<u32>,
    /// Younger than everything in the indexes.
    fresh: VecDeque<u32>,
    indexed: Ranked,
    chains: Chains,
    /// Built for each class of pattern when it first has to look past the head of the queue.
    classes: Vec<(Class, Groups<Pattern>)>,
    pool: Pool,
    /// Counts the messages that have arrived from all peers, which gives each its place in the order.
    arrivals: u64,
    /// The arrival number of the message that was matched or claimed last.
    last_matched: u64,
}

impl Unexpected {
    pub fn new(pool_bytes: usize) -> Self {
        Self {
            messages: Vec::new(),
            free: Vec::new(),
            fresh: VecDeque::new(),
            indexed: Ranked::default(),
            chains: Chains::default(),
            classes: Vec::new(),
            pool: Pool::new(pool_bytes),
            arrivals: 0,
            last_matched: 0,
        }
    }

    #[inline]
    pub fn arrivals(&self) -> u64 {
        self.arrivals
    }

    /// Numbers a message that has just arrived.
    #[inline(always)]
    pub fn next_arrival(&mut self) -> u64 {
        self.arrivals += 1;
        self.arrivals
    }

    pub fn last_matched(&self) -> u64 {
        self.last_matched
    }

    #[inline(always)]
    pub fn note_match(&mut self, arrival: u64) {
        self.last_matched = arrival;
    }

    /// Whether no pattern could find anything.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.fresh.is_empty() & self.indexed.list().is_empty()
    }

    /// Makes sure that the next `keep` and `add` of such a payload need no allocation. False if
    /// there is no memory for them.
    pub fn reserve(&mut self, len: usize) -> bool {
        (!self.free.is_empty() || self.messages.try_reserve(1).is_ok())
            && self.fresh.try_reserve(1).is_ok()
            && (len <= INLINE_PAYLOAD || self.pool.reserve(len))
    }

    /// # Safety
    /// `payload` must be valid for reading.
    pub unsafe fn keep(&mut self, payload: Span) -> Content {
        if payload.len() <= INLINE_PAYLOAD {
            let mut bytes = [0; INLINE_PAYLOAD];
            // SAFETY: the caller vouches for the source, and it fits.
            unsafe { copy(payload.as_ptr(), bytes.as_mut_ptr(), payload.len()) };
            return Content::Inline(bytes);
        }
        let mut block = self.pool.take(payload.len());
        // SAFETY: the block has room for the payload, and the copy initializes that much.
        unsafe {
            copy(payload.as_ptr(), block.as_mut_ptr(), payload.len());
            block.set_len(payload.len());
        }
        Content::Stored(block)
    }

    /// Adds a message that no pattern finds until it is queued.
    pub fn add(&mut self, status: Status, arrival: u64, content: Content) -> u32 {
        let message = Message { status, arrival, content, standing: Standing::Aside };
        let Some(slot) = self.free.pop() else {
            self.messages.push(message);
            return self.messages.len() as u32 - 1;
        };
        self[slot] = message;
        slot
    }

    /// Queues the youngest message.
    pub fn queue(&mut self, slot: u32) {
        self[slot].standing = Standing::Fresh;
        self.fresh.push_back(slot);
    }

    /// Puts a message back where it was.
    pub fn restore(&mut self, slot: u32) {
        self.index_fresh();
        self.index(slot);
    }

    pub fn iter(&self) -> impl Iterator<Item = &Message> {
        self.messages.iter().filter(|message| message.arrival != 0)
    }

    pub fn id(&self, slot: u32) -> MessageId {
        MessageId { slot, arrival: self[slot].arrival }
    }

    /// The slot of a message that is still here.
    pub fn resolve(&self, id: MessageId) -> Option<u32> {
        let message = self.messages.get(id.slot as usize)?;
        (message.arrival == id.arrival).then_some(id.slot)
    }

    /// The oldest message that `pattern` matches.
    pub fn find(&mut self, pattern: &Pattern) -> Option<u32> {
        if let Some(slot) = self.find_indexed(pattern) {
            return Some(slot);
        }
        while let Some(&slot) = self.fresh.front() {
            if pattern.matches(&self[slot].status) {
                return Some(slot);
            }
            self.fresh.pop_front();
            self.index(slot);
        }
        None
    }

    fn find_indexed(&mut self, pattern: &Pattern) -> Option<u32> {
        let first = self.indexed.list().front()?;
        if pattern.matches(&self[first].status) {
            return Some(first);
        }
        let class = pattern.class();
        if let Some((_, index)) = self.classes.iter().find(|(other, _)| *other == class) {
            return index.oldest(&pattern.key());
        }
        let mut slots = self.chains.walk(self.indexed.list());
        let masked = self.classes.iter().filter(|(class, _)| class.ignore != 0).count();
        if class.ignore != 0 && masked == MAX_CLASSES {
            return slots.find(|&slot| pattern.matches(&self[slot].status));
        }
        let mut index = Groups::default();
        for slot in slots {
            index.insert(class.key(&self[slot].status), slot, |slot| self[slot].arrival);
        }
        let found = index.oldest(&pattern.key());
        self.classes.push((class, index));
        found
    }

    /// Hides a message from patterns.
    pub fn set_aside(&mut self, slot: u32) {
        if self.fresh.front() == Some(&slot) {
            self.fresh.pop_front();
        } else if self[slot].standing != Standing::Aside {
            if self[slot].standing == Standing::Fresh {
                self.index_fresh();
            }
            let status = self[slot].status;
            self.indexed.remove(&mut self.chains, slot);
            for (class, index) in &mut self.classes {
                index.remove(class.key(&status), slot);
            }
        }
        self[slot].standing = Standing::Aside;
    }

    pub fn remove(&mut self, slot: u32) {
        self.set_aside(slot);
        self[slot].arrival = 0;
        let empty = Content::Stored(Vec::new());
        if let Content::Stored(block) = std::mem::replace(&mut self[slot].content, empty) {
            self.pool.give(block);
        }
        self.free.push(slot);
    }

    /// Gives back the memory that a past flood needed, and says about how much that was.
    pub fn trim(&mut self) -> usize {
        let mut freed = self.pool.trim();
        if self.free.len() == self.messages.len() {
            freed = freed.saturating_add(size_of_val(&self.messages[..]));
            (self.messages, self.free, self.fresh) = Default::default();
            (self.chains, self.classes) = Default::default();
        }
        freed
    }

    fn index_fresh(&mut self) {
        while let Some(slot) = self.fresh.pop_front() {
            self.index(slot);
        }
    }

    fn index(&mut self, slot: u32) {
        self[slot].standing = Standing::Indexed;
        let rank = |slot: u32| self.messages[slot as usize].arrival;
        self.indexed.insert(&mut self.chains, slot, rank);
        for (class, index) in &mut self.classes {
            index.insert(class.key(&self.messages[slot as usize].status), slot, rank);
        }
    }
}

impl ops::Index<u32> for Unexpected {
    type Output = Message;

    #[inline]
    fn index(&self, slot: u32) -> &Message {
        &self.messages[slot as usize]
    }
}

impl ops::IndexMut<u32> for Unexpected {
    #[inline]
    fn index_mut(&mut self, slot: u32) -> &mut Message {
        &mut self.messages[slot as usize]
    }
}
