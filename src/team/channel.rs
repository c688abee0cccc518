//! The messages that collectives are made of. They have a channel and a completion queue of their own.

use selvedge_core::{Envelope, MAX_CHANNEL, NOBODY, Queue, Selector};

use crate::Peer;

pub(crate) const CHANNEL: u16 = MAX_CHANNEL + 3;
pub(crate) const QUEUE: Queue = Queue::above(1);

#[inline(always)]
pub(super) fn to(peer: Peer, tag: u64, word: Option<u64>) -> Envelope {
    let envelope = Envelope::new(peer, tag).channel(CHANNEL);
    word.map_or(envelope, |word| envelope.immediate(word))
}

/// Selects from any peer if `peer` is [`NOBODY`].
#[inline(always)]
pub(super) fn from(peer: Peer, tag: u64, ignore: u64) -> Selector {
    let selector = Selector::tag(tag).ignore(ignore).channel(CHANNEL);
    if peer == NOBODY { selector } else { selector.from(peer) }
}
