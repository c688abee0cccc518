//! Counts what crosses one peer's link.
//!
//! Tagged messages have no counts of their own, so that they pay nothing for metrics. They are what is left
//! of the protocol's [`Counters`] once the other classes are taken away.

use std::ops::{Deref, DerefMut};
use std::time::{Duration, Instant};

use crate::envelope::{ACTIVE_CHANNEL, REPLY_CHANNEL};
use crate::{Counts, MAX_CHANNEL, Status, Traffic, cold};

/// The messages that have crossed the link to one peer. [`Counts`] also has streams and one-sided access.
// A count and its bytes lie apart, or the compiler would add to both as one vector, which is slower.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Messages put on the link, eager and rendezvous. Each frame of an access counts as one.
    pub messages_sent: u64,
    /// Those of them that went by rendezvous.
    pub rendezvous_sent: u64,
    /// The sum of the lengths of the messages sent.
    pub bytes_sent: u64,
    /// Messages that were short enough to go eagerly, but found no credit.
    pub sent_without_credit: u64,
    /// Messages that have arrived, whether or not a receive has taken them.
    pub messages_received: u64,
    /// Those of them that came by rendezvous.
    pub rendezvous_received: u64,
    /// The sum of the lengths of the messages that have arrived.
    pub bytes_received: u64,
    /// Messages that were copied, or read by RDMA, straight from the sender's buffer.
    pub received_directly: u64,
    /// Messages that arrived before any receive wanted them.
    pub arrived_unmatched: u64,
    /// Active messages that found no handler, or whose handler panicked.
    pub unhandled: u64,
}

/// What a frame that receipts count belongs to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Class {
    Active,
    Call,
    Reply,
    /// The layer above's channel.
    Collective,
    /// An access, which may have any number of frames.
    Access,
    Tagged,
}

impl Class {
    #[inline(always)]
    pub fn of_channel(channel: u16) -> Self {
        if channel <= MAX_CHANNEL {
            return Self::Tagged;
        }
        cold();
        if channel == REPLY_CHANNEL { Self::Reply } else { Self::Collective }
    }

    #[inline(always)]
    pub fn of_active(is_call: bool) -> Self {
        if is_call { Self::Call } else { Self::Active }
    }

    pub fn of_send(status: &Status) -> Self {
        match status.channel {
            ACTIVE_CHANNEL => Self::of_active(status.immediate.is_some()),
            channel => Self::of_channel(channel),
        }
    }
}

/// Which of the two credits a send lacks.
#[derive(Clone, Copy)]
pub(crate) enum Lack {
    Eager = 1,
    Active = 2,
}

#[inline(always)]
fn count((operations, bytes): (&mut u64, &mut u64), len: usize) {
    *operations += 1;
    *bytes = bytes.wrapping_add(len as u64);
}

/// The same kinds of access, at their initiator and at their target.
#[derive(Clone, Copy)]
pub(crate) enum Motion {
    Put,
    Get,
    Atomic,
}

#[derive(Default)]
pub(crate) struct Ledger {
    counters: Counters,
    /// By class, up to the tagged.
    classes: [Traffic; Class::Tagged as usize],
    /// By motion.
    accesses: [Traffic; 3],
    lists: Traffic,
    /// The `Lack`s that hold sends back now, and since when any has.
    lacks: u8,
    stalled_at: Option<Instant>,
    credit_stalls: u64,
    credit_wait: Duration,
    pub failovers: u64,
}

impl Ledger {
    #[inline(always)]
    pub fn count_sent(&mut self, class: Class, len: usize) {
        count((&mut self.counters.messages_sent, &mut self.counters.bytes_sent), len);
        if let Some(it) = self.classes.get_mut(class as usize) {
            count((&mut it.sent, &mut it.bytes_sent), len);
        }
    }

    #[inline(always)]
    pub fn count_received(&mut self, class: Class, len: usize) {
        count((&mut self.counters.messages_received, &mut self.counters.bytes_received), len);
        if let Some(it) = self.classes.get_mut(class as usize) {
            count((&mut it.received, &mut it.bytes_received), len);
        }
    }

    /// An access of this side's has succeeded.
    #[inline(always)]
    pub fn count_access(&mut self, motion: Motion, len: usize, is_list: bool) {
        let it = if is_list { &mut self.lists } else { &mut self.accesses[motion as usize] };
        match motion {
            Motion::Get => count((&mut it.sent, &mut it.bytes_received), len),
            Motion::Put | Motion::Atomic => count((&mut it.sent, &mut it.bytes_sent), len),
        }
    }

    /// A frame of one of the peer's accesses has been accepted.
    #[inline(always)]
    pub fn count_served(&mut self, motion: Motion, len: usize) {
        let it = &mut self.accesses[motion as usize];
        match motion {
            Motion::Get => count((&mut it.received, &mut it.bytes_sent), len),
            Motion::Put | Motion::Atomic => count((&mut it.received, &mut it.bytes_received), len),
        }
    }

    /// `now` is asked only as a stall begins or ends, here and below.
    pub fn stall(&mut self, lack: Lack, now: impl FnOnce() -> Option<Instant>) {
        if self.lacks == 0 {
            (self.credit_stalls, self.stalled_at) = (self.credit_stalls + 1, now());
        }
        self.lacks |= lack as u8;
    }

    pub fn resume(&mut self, lack: Lack, now: impl FnOnce() -> Option<Instant>) {
        self.lacks &= !(lack as u8);
        if let Some(since) = self.stalled_at.take_if(|_| self.lacks == 0) {
            self.credit_wait += now().map_or(Duration::ZERO, |now| now - since);
        }
    }

    /// With `now`, it includes the stall that is under way.
    pub fn counts(&self, now: Option<Instant>) -> Counts {
        let ([active, calls, replies, collectives, _], all) = (self.classes, &self.counters);
        let [puts, gets, atomics] = self.accesses;
        let rest = |all: u64, of: fn(&Traffic) -> u64| {
            self.classes.iter().map(of).fold(all, u64::wrapping_sub)
        };
        let stall = now.zip(self.stalled_at).map(|(now, since)| now - since);
        Counts {
            tagged: Traffic {
                sent: rest(all.messages_sent, |it| it.sent),
                received: rest(all.messages_received, |it| it.received),
                bytes_sent: rest(all.bytes_sent, |it| it.bytes_sent),
                bytes_received: rest(all.bytes_received, |it| it.bytes_received),
            },
            active,
            calls,
            replies,
            puts,
            gets,
            atomics,
            lists: self.lists,
            collectives,
            credit_stalls: self.credit_stalls,
            credit_wait: self.credit_wait + stall.unwrap_or_default(),
            sent_without_credit: all.sent_without_credit,
            unexpected: all.arrived_unmatched,
            unhandled: all.unhandled,
            failovers: self.failovers,
            ..Counts::default()
        }
    }
}

impl Deref for Ledger {
    type Target = Counters;

    #[inline(always)]
    fn deref(&self) -> &Counters {
        &self.counters
    }
}

impl DerefMut for Ledger {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Counters {
        &mut self.counters
    }
}
