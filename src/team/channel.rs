//! The messages that collectives are made of. They have a channel and a completion queue of their own.

use selvedge_core::{Envelope, MAX_CHANNEL, NOBODY, Queue, Request, Selector, Target};

use crate::buffer::Protocol;
use crate::{Buffer, Peer};

pub(crate) const CHANNEL: u16 = MAX_CHANNEL + 3;
pub(crate) const QUEUE: Queue = Queue::above(1);

/// The low bits of a tag. A notice says that the team is broken.
pub(super) const NOTICE: u64 = 1;
/// The message belongs to a plan, and not to a meeting.
const PLAN: u64 = 2;
/// A plan's: how many collectives have failed. A failed one's messages can come long after it.
const ERA: u64 = 3 << 2;
/// A notice's: the number of the collective that it is about.
const NUMBER: u64 = 0xFF << 4;
const LOW_BITS: u64 = NOTICE | PLAN | ERA | NUMBER;

/// What one of the protocol's operations is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Send,
    /// A send to a rank that may have had all that it needs, and left.
    Spare,
    Receive,
    /// A send or a receive of a plan.
    Flow,
    Notice,
    /// Waits for a notice, while a send waits for a rank that may never receive it.
    Watch,
    /// Matches nothing, and has a deadline.
    Timer,
    /// Discards a message of a failed collective's plan.
    Stray,
    /// Nothing waits for it.
    Unheeded,
}

impl Role {
    #[inline(always)]
    pub fn in_token(token: u64) -> Self {
        use Role::*;
        [Send, Spare, Receive, Flow, Notice, Watch, Timer, Stray, Unheeded][token as u32 as usize]
    }
}

#[inline(always)]
pub(super) fn slot_in(token: u64) -> usize {
    (token >> 32) as usize
}

#[derive(Clone, Copy)]
pub(super) struct Partner {
    pub rank: u32,
    pub peer: Peer,
}

/// Makes one team's tags and tokens, and starts its sends and receives.
#[derive(Clone, Copy)]
pub(super) struct Channel {
    /// It is the meeting's tag, and the high bits of the others.
    pub tag: u64,
    /// The team's place in its worker's table.
    pub slot: u32,
}

impl Channel {
    pub fn new(secret: u64, slot: usize) -> Self {
        Self { tag: secret & !LOW_BITS, slot: slot as u32 }
    }

    pub fn owns(self, tag: u64) -> bool {
        tag & !LOW_BITS == self.tag
    }

    #[inline]
    pub fn plan_tag(self, era: u64) -> u64 {
        self.tag | PLAN | (era << ERA.trailing_zeros()) & ERA
    }

    /// The tag of a notice that takes the place of a message with `tag`.
    pub fn notice_tag(tag: u64, number: u64) -> u64 {
        tag | NOTICE | (number << NUMBER.trailing_zeros()) & NUMBER
    }

    /// A peer's next message with `tag`, or the notice that takes its place.
    #[inline(always)]
    pub fn next_from(peer: Peer, tag: u64) -> Selector {
        from(peer, tag, NOTICE | NUMBER)
    }

    pub fn notice_about(self, number: u64) -> Selector {
        from(NOBODY, Self::notice_tag(self.tag, number), PLAN | ERA)
    }

    pub fn any_notice(self) -> Selector {
        from(NOBODY, self.tag | NOTICE, LOW_BITS & !NOTICE)
    }

    pub fn anything_from(self, peer: Peer) -> Selector {
        from(peer, self.tag, LOW_BITS)
    }

    pub fn strays(self, era: u64) -> Selector {
        from(NOBODY, self.plan_tag(era), 0)
    }

    pub fn nothing(self) -> Selector {
        from(NOBODY, self.tag | NUMBER, 0)
    }

    #[inline(always)]
    fn token(self, role: Role) -> u64 {
        u64::from(self.slot) << 32 | role as u64
    }

    /// The link may hold it in a batch.
    #[inline(never)]
    pub fn send(self, protocol: &mut Protocol, role: Role, to: Envelope, bytes: Buffer) -> Request {
        protocol.send_on(QUEUE, to, bytes, self.token(role))
    }

    #[inline(always)]
    pub fn receive(
        self,
        protocol: &mut Protocol,
        role: Role,
        wanted: Selector,
        buffer: Buffer,
    ) -> Request {
        protocol.receive_on(QUEUE, wanted, Target::Buffer(buffer), self.token(role))
    }

    /// Receives a message without its payload.
    #[inline(never)]
    pub fn await_word(self, protocol: &mut Protocol, role: Role, wanted: Selector) -> Request {
        self.receive(protocol, role, wanted, Buffer::default())
    }
}

#[inline(always)]
pub(super) fn to(peer: Peer, tag: u64, word: u64) -> Envelope {
    Envelope::new(peer, tag).channel(CHANNEL).immediate(word)
}

/// Selects from any peer if `peer` is [`NOBODY`].
#[inline(always)]
fn from(peer: Peer, tag: u64, ignore: u64) -> Selector {
    let selector = Selector::tag(tag).ignore(ignore).channel(CHANNEL);
    if peer == NOBODY { selector } else { selector.from(peer) }
}
