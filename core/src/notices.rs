//! What the protocol has to tell the program, the layer above, and the layer that makes links.

use std::collections::VecDeque;
use std::mem;

use crate::{Error, ErrorKind, Peer, Request};

/// The most events that a worker keeps. Past it, the oldest unread one is dropped.
pub const MAX_EVENTS: usize = 1 << 16;

/// A change in a peer's state.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// A link to the peer is up, whichever side dialled.
    #[non_exhaustive]
    Arrived {
        /// Who has arrived.
        peer: Peer,
    },
    /// The link was closed in good order. Messages that had arrived can still be received.
    #[non_exhaustive]
    Closed {
        /// Whose link it was.
        peer: Peer,
    },
    /// The peer died or could not be reached. Messages that had arrived can still be received.
    #[non_exhaustive]
    Failed {
        /// Who has failed.
        peer: Peer,
        /// The cause.
        error: Error,
    },
    /// A lane or a queue pair was lost, and the link has gone on without it. Only an adapter's atomics are affected.
    #[non_exhaustive]
    Failover {
        /// Whose link it is.
        peer: Peer,
        /// Which it was, and why it was lost.
        cause: String,
    },
}

/// What has become of a peer that the layer above has held, or follows.
pub enum Parting {
    /// This side is closing the link, which waits until every hold has been let go.
    Closing(Error),
    Ended(Error),
}

pub(crate) struct Notices<L> {
    /// Set by an event, an unexpected message or room for a try, which a sleeper would want to know of.
    has_news: bool,
    has_errands: bool,
    events: VecDeque<Event>,
    partings: VecDeque<(Peer, Parting)>,
    /// Delegated operations that are to end early.
    cancelled: VecDeque<(Request, ErrorKind)>,
    /// Peers that need links, and ended ones with the links that they had.
    wanted: Vec<Peer>,
    ended: Vec<(Peer, Option<L>)>,
    /// How many arrivals and failures have been announced.
    turnover: (u64, u64),
}

impl<L> Notices<L> {
    pub fn new() -> Self {
        let (events, partings, cancelled, wanted, ended, turnover) = Default::default();
        Self {
            has_news: false,
            has_errands: false,
            events,
            partings,
            cancelled,
            wanted,
            ended,
            turnover,
        }
    }

    #[inline(always)]
    pub fn add_news(&mut self, is_news: bool) {
        self.has_news |= is_news;
    }

    #[inline(always)]
    pub fn take_news(&mut self) -> bool {
        mem::take(&mut self.has_news)
    }

    pub fn announce(&mut self, event: Event) {
        self.turnover.0 += u64::from(matches!(event, Event::Arrived { .. }));
        self.turnover.1 += u64::from(matches!(event, Event::Failed { .. }));
        if self.events.len() == MAX_EVENTS {
            self.events.pop_front();
        }
        self.events.push_back(event);
        self.has_news = true;
    }

    pub fn turnover(&self) -> (u64, u64) {
        self.turnover
    }

    pub fn next_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    pub fn part(&mut self, peer: Peer, parting: Parting) {
        self.partings.push_back((peer, parting));
    }

    #[inline(always)]
    pub fn has_parting(&self) -> bool {
        !self.partings.is_empty()
    }

    pub fn next_parting(&mut self) -> Option<(Peer, Parting)> {
        self.partings.pop_front()
    }

    pub fn cancel(&mut self, request: Request, kind: ErrorKind) {
        self.cancelled.push_back((request, kind));
    }

    #[inline]
    pub fn next_cancelled(&mut self) -> Option<(Request, ErrorKind)> {
        self.cancelled.pop_front()
    }

    pub fn want_link(&mut self, peer: Peer) {
        self.wanted.push(peer);
        self.has_errands = true;
    }

    pub fn hand_back(&mut self, peer: Peer, link: Option<L>) {
        self.ended.push((peer, link));
        self.has_errands = true;
    }

    #[inline(always)]
    pub fn has_errands(&self) -> bool {
        self.has_errands
    }

    pub fn take_wanted(&mut self) -> Vec<Peer> {
        self.has_errands = !self.ended.is_empty();
        mem::take(&mut self.wanted)
    }

    pub fn take_ended(&mut self) -> Vec<(Peer, Option<L>)> {
        self.has_errands = !self.wanted.is_empty();
        mem::take(&mut self.ended)
    }
}
