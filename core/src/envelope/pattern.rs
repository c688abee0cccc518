//! What a receive wants, and the classes of pattern that the two queues are indexed by.

use crate::{Peer, Status};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Pattern {
    /// [`Peer::NONE`] for any.
    pub source: Peer,
    pub tag: u64,
    pub ignore: u64,
    /// A whole word, since padding would have a pattern copied in pieces.
    pub channel: u64,
}

impl Pattern {
    #[inline(always)]
    pub fn is_directed(&self) -> bool {
        self.source != Peer::NONE
    }

    #[inline(always)]
    pub fn matches(&self, message: &Status) -> bool {
        (self.tag ^ message.tag) & !self.ignore == 0
            && self.channel == u64::from(message.channel)
            && (self.source == message.peer || !self.is_directed())
    }

    #[inline(always)]
    pub(crate) fn class(&self) -> Class {
        Class { ignore: self.ignore, is_directed: self.is_directed() }
    }

    /// The same for all patterns that match the same messages.
    #[inline(always)]
    pub(crate) fn key(&self) -> Self {
        Self { tag: self.tag & !self.ignore, ..*self }
    }
}

/// Patterns that look at the same parts of a message. Programs use a handful of classes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Class {
    pub ignore: u64,
    is_directed: bool,
}

impl Class {
    /// The key of this class's one pattern that matches `message`.
    #[inline(always)]
    pub fn key(self, message: &Status) -> Pattern {
        let source = if self.is_directed { message.peer } else { Peer::NONE };
        Pattern { source, tag: message.tag, ignore: self.ignore, channel: message.channel.into() }
            .key()
    }
}
