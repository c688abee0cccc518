//! What every operation has: one small record. Whatever only some kinds need lies in side tables.

use crate::caches::{LINE, prefetch};
use crate::envelope::pattern::Pattern;
use crate::envelope::{Level, REPLY_CHANNEL};
use crate::list::Node;
use crate::memory::{Memory, Span};
use crate::{Outcome, Peer, Request, Status};

/// An operation's kind, and where it waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    Free,
    /// The call that accepted it has yet to say where it waits.
    Starting,
    Done,
    Failed,
    Send(SendState),
    Receive(ReceiveState),
    Rma(RmaKind, RmaState),
    Link(LinkState),
    /// A call, which waits for the send and the receive that it is made of.
    Call,
    /// A list of accesses that has a notification, which waits for the one and then the other.
    Notifying,
    /// A flush of memory with all peers. `order` counts those that it still waits for.
    FlushOfAll,
    /// A flush of the writes to one region.
    RegionFlush,
    /// A wait for the tally in `order` to reach a count.
    TallyWatch,
    /// Carried out by the caller, which looks now and then whether it is still pending.
    External,
    /// One of the protocol's own, which only its deadline ends.
    Timer,
    /// Carried out by the layer above, with the outcome that a cancellation has.
    Above(Outcome),
    /// Carried out by the layer above, which also ends it when it is cancelled.
    Delegated,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SendState {
    /// In the peer's backlog.
    Queued,
    /// Eager, and the link still holds its frame.
    Batched,
    /// Eager, and waiting for the peer's receipt.
    Unacknowledged,
    /// Its RTS has gone, and no FIN has come.
    Rendezvous,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ReceiveState {
    Posted,
    /// It has matched an RTS, and waits its turn to take the payload.
    Matched,
    /// It copies the payload from the sender's memory, or has the adapter read it.
    Taking,
    /// It has sent a CTS, and the payload is coming in frames.
    Streaming,
    /// Its message was withdrawn, and it is posted again once the adapter has stopped.
    Returning,
    /// It is over, but the sender or the adapter still uses its buffer.
    Stopping,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RmaKind {
    Attach,
    Put,
    Get,
    Atomic,
    /// A fence, or a flush of memory.
    Fence,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RmaState {
    /// In the peer's backlog.
    Queued,
    /// It waits for the peer's answer in frames.
    Asked,
    /// A put whose frames have all been taken, and whose buffer the link has until its next flush.
    Batched,
    /// The adapter has its work requests.
    Posted,
    /// It is over, but the adapter still uses its buffer.
    Stopping,
}

/// An operation on the link itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LinkState {
    Connecting,
    /// A flush in the peer's backlog.
    FlushQueued,
    Flushing,
    Closing,
}

impl State {
    #[inline(always)]
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Done | Self::Failed)
    }

    #[inline(always)]
    pub fn is_pending(self) -> bool {
        !matches!(self, Self::Free | Self::Starting | Self::Done | Self::Failed)
    }
}

/// Names a queue of completions. The program has one, and the layer above may have others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Queue(u8);

impl Queue {
    pub const PROGRAM: Self = Self(0);
    /// For the operations that the protocol starts for a [`Purpose`] of its own.
    pub(crate) const INTERNAL: Self = Self(1);
    pub(super) const COUNT: usize = 4;

    /// One of the two queues that the layer above may use as it likes.
    pub const fn above(number: u8) -> Self {
        assert!(number as usize + 2 < Self::COUNT);
        Self(number + 2)
    }

    #[inline(always)]
    pub(super) fn index(self) -> usize {
        self.0 as usize % Self::COUNT
    }
}

/// What the protocol does when one of its own operations ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// A reply. The token is what it adds to its peer's load.
    Reply,
    /// Any other operation that has no completion, likewise.
    Unreported,
    /// Part of the call whose slot is the token.
    Call,
    /// Counted by the tally that is the token.
    Tally,
    /// Part of the flush of all peers whose request is the token, if there is one.
    Flush,
    /// Part of the list whose slot is the token.
    List,
    /// The peer is then told that this side has let go of the key that is the token.
    Detach,
    /// The timer after which a deferred peer's load is reviewed.
    Review,
}

/// Two cache lines, with the library's buffer.
#[repr(C, align(64))]
pub(crate) struct Record<M> {
    pub(super) request: Request,
    pub(super) token: u64,
    pub memory: M,
    pub len: usize,
    /// Matching reads only the second line, which starts here.
    pub(super) node: Node,
    /// While a receive is posted, `peer`, `tag`, `word` and `channel` are its pattern. Otherwise they
    /// and `len` are the status. They lie apart, because the compiler would load neighbours as one
    /// vector, and such a load waits until the separate stores before it have left the processor.
    pub peer: Peer,
    /// A posted receive's place in the order, and then its message's arrival number. For a send or a
    /// flush, its place among the peer's messages. A delegated operation has its label here and in `side`.
    pub order: u64,
    pub tag: u64,
    /// Its key in the side table of the part that has it. A free record has the next free slot here.
    pub side: u32,
    /// The serial number of its latest deadline.
    pub(super) deadline: u32,
    /// The ignore mask, or the immediate data.
    word: u64,
    pub channel: u16,
    has_immediate: bool,
    /// A receive that gets its buffer when it matches.
    pub allocates: bool,
    pub(super) queue: Queue,
    pub state: State,
    /// Means something only on the internal queue.
    pub(super) purpose: Purpose,
    /// A queued send's.
    pub level: Level,
}

impl<M: Memory> Record<M> {
    pub(super) fn free(next_free: u32) -> Self {
        Self {
            request: Request::NONE,
            token: 0,
            memory: M::default(),
            node: Node::default(),
            peer: Peer::NONE,
            tag: 0,
            word: 0,
            len: 0,
            order: 0,
            side: next_free,
            deadline: 0,
            channel: 0,
            has_immediate: false,
            state: State::Free,
            queue: Queue::PROGRAM,
            purpose: Purpose::Unreported,
            level: Level::Sent,
            allocates: false,
        }
    }

    /// The bytes to send, if they are in one piece.
    #[inline(always)]
    pub fn whole(&self) -> Option<Span> {
        (self.memory.parts() == 1).then(|| self.memory.source(0))
    }

    /// The room to receive into, or `None` if some of it is read-only.
    pub fn capacity(&mut self) -> Option<usize> {
        let parts = self.memory.parts();
        (0..parts).try_fold(0, |sum, i| Some(self.memory.sink(i)?.len().saturating_add(sum)))
    }
}

impl<M> Record<M> {
    #[inline(always)]
    pub fn request(&self) -> Request {
        self.request
    }

    #[inline(always)]
    pub fn prefetch(&self) {
        let start = std::ptr::from_ref(self).cast::<u8>();
        (0..size_of::<Self>()).step_by(LINE).for_each(|at| prefetch(start.wrapping_add(at)));
    }

    pub fn token(&self) -> u64 {
        self.token
    }

    pub fn queue(&self) -> Queue {
        self.queue
    }

    pub fn purpose(&self) -> Option<Purpose> {
        (self.queue == Queue::INTERNAL).then_some(self.purpose)
    }

    /// Whether the program or a handler started it, as opposed to its being part of another operation.
    pub fn is_the_programs(&self) -> bool {
        self.queue == Queue::PROGRAM
            || matches!(self.purpose(), Some(Purpose::Reply | Purpose::Unreported | Purpose::Tally))
    }

    #[inline(always)]
    pub fn status(&self) -> Status {
        let Self { peer, channel, tag, len, .. } = *self;
        Status { peer, channel, tag, immediate: self.has_immediate.then_some(self.word), len }
    }

    #[inline(always)]
    pub fn set_status(&mut self, status: &Status) {
        (self.peer, self.channel) = (status.peer, status.channel);
        (self.tag, self.len) = (status.tag, status.len);
        self.set_immediate(status.immediate);
    }

    #[inline(always)]
    pub fn set_immediate(&mut self, immediate: Option<u64>) {
        self.has_immediate = immediate.is_some();
        if let Some(word) = immediate {
            self.word = word;
        }
    }

    #[inline(always)]
    pub fn pattern(&self) -> Pattern {
        Pattern {
            source: self.peer,
            tag: self.tag,
            ignore: self.word,
            channel: self.channel.into(),
        }
    }

    #[inline(always)]
    pub fn set_pattern(&mut self, pattern: &Pattern) {
        (self.peer, self.channel) = (pattern.source, pattern.channel as u16);
        (self.tag, self.word) = (pattern.tag, pattern.ignore);
    }

    pub fn is_queued_reply(&self) -> bool {
        self.state == State::Send(SendState::Queued) && self.channel == REPLY_CHANNEL
    }
}
