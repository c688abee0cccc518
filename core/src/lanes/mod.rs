//! A link that outlives its connections: frames cross any number of lanes, once and in order.
//!
//! Every frame has an offset in the link's bytes, and is kept until the peer acknowledges it. A lane
//! carries whole frames, with a sequence frame wherever their offsets jump. When one is lost, all that
//! is unacknowledged goes again on the others, and the receiver passes over what it has had. So the two
//! sides never have to agree on which lanes work, and a late frame on an old lane does no harm.

mod acknowledger;
mod inbound;
mod log;
mod outbound;
mod receiving;
mod sending;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;

use acknowledger::Acknowledger;
use inbound::Inbound;
pub use inbound::{MAX_WHOLE_BODY, READ_LEN};
use outbound::Outbound;
pub use receiving::PEER_LEFT;

use crate::frame_queue::FrameQueue;
use crate::memory::Span;
use crate::segments::Batch;

pub const NO_MEMORY: &str = "this side ran out of memory for its frames; raise `ulimit -v`";

/// A reliable stream of bytes that may break at any point.
///
/// # Safety
/// `read` must have written as many bytes as it says.
pub unsafe trait Connection {
    /// Takes some of the bytes without waiting, and gives their number.
    ///
    /// # Safety
    /// The parts must be valid for reading. They may be changing only if the link was told that they could.
    unsafe fn write(&mut self, parts: &[Span]) -> usize;

    /// Says whether all that it has taken has left this process.
    fn flush(&mut self) -> bool;

    /// Adds what has come to `queue`, up to about `most` bytes, and says whether anything happened.
    fn fill(&mut self, queue: &mut FrameQueue, most: usize) -> bool;

    /// Reads into `room`, and gives the count. Bytes beyond a full room may go to `queue`.
    ///
    /// # Safety
    /// `room` must be valid for writing.
    unsafe fn read(&mut self, room: Batch, queue: &mut FrameQueue) -> usize;

    /// Once this is true it stays so, and what was written may never arrive. Reading goes on.
    fn is_broken(&self) -> bool;

    /// It is broken, and has no more to read.
    fn has_ended(&self) -> bool;

    /// How long `len` more bytes would take to arrive, in any unit that all lanes share.
    fn delay(&mut self, len: usize) -> u64;
}

#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    /// No frame is taken while this much is unacknowledged.
    pub window: usize,
    /// From this length a body is sent from where it lies, and on the lane that is quickest.
    pub long: usize,
    /// Shorter frames are kept in blocks of this size, and sent once `batch` has gathered.
    pub block: usize,
    pub batch: usize,
}

/// The bytes of frames that have crossed a lane. Those that were sent again count again.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traffic {
    pub sent: u64,
    pub received: u64,
}

pub struct Lane<C> {
    pub connection: C,
    /// The working lane with the lowest rank carries the short frames. Of equals, the newest does.
    pub rank: u32,
    pub traffic: Traffic,
    inbound: Inbound,
    /// The offset after the last frame that it was given.
    dealt_to: u64,
    /// Its breaking has been acted on.
    is_lost: bool,
}

impl<C> Lane<C> {
    /// The connection, and where its bytes go if something other than the link reads them.
    pub fn inlet(&mut self) -> (&mut C, &mut FrameQueue) {
        (&mut self.connection, &mut self.inbound.queue)
    }

    /// Whether it is in the middle of a long data frame.
    pub fn is_in_bulk(&self) -> bool {
        self.inbound.is_in_bulk()
    }
}

pub struct Lanes<C> {
    all: Vec<Lane<C>>,
    sizes: Sizes,
    /// The lane for short frames, and the one that has been chosen for the next long frame.
    primary: Option<usize>,
    chosen: Option<usize>,
    outbound: Outbound,
    /// Frames wait that are not merely a batch.
    is_blocked: bool,
    /// The log's end when the peer was last asked for an acknowledgement.
    asked_at: u64,
    /// The offset of the next byte to deliver, and the lane whose frame `peek` gave last.
    received: u64,
    current: usize,
    acknowledger: Acknowledger,
    /// A sequence frame has come since the last poll.
    has_news: bool,
    /// The peer has said that it drops the link, after this many bytes.
    last_offset: Option<u64>,
    /// Why no lane will be added or written any more. What has come is still read.
    cause: Option<String>,
    /// Not even that.
    is_ruined: bool,
}

impl<C: Connection> Lanes<C> {
    pub fn new(sizes: Sizes) -> Self {
        Self {
            all: Vec::new(),
            sizes,
            primary: None,
            chosen: None,
            outbound: Outbound::new(&sizes),
            is_blocked: false,
            asked_at: 0,
            received: 0,
            current: 0,
            acknowledger: Acknowledger::default(),
            has_news: false,
            last_offset: None,
            cause: None,
            is_ruined: false,
        }
    }

    #[inline]
    pub fn all(&self) -> &[Lane<C>] {
        &self.all
    }

    #[inline]
    pub fn all_mut(&mut self) -> &mut [Lane<C>] {
        &mut self.all
    }

    pub fn add(&mut self, connection: C, rank: u32) {
        let (traffic, inbound) = Default::default();
        self.all.reserve_exact(1);
        self.all.push(Lane { connection, rank, traffic, inbound, dealt_to: 0, is_lost: false });
        self.elect();
    }

    /// Takes out a lane that has ended, and has nothing left that could be wanted. With `is_crowded`,
    /// what it has left is given up, and comes again if the peer lives.
    pub fn remove_ended(&mut self, is_crowded: bool) -> Option<Lane<C>> {
        self.notice_losses();
        let is_spent = |lane: &Lane<C>| {
            lane.connection.has_ended()
                && (is_crowded || !lane.inbound.has_leftovers(self.received))
        };
        let at = self.all.iter().position(is_spent)?;
        let lane = self.all.remove(at);
        self.outbound.on_removal(at);
        self.current -= usize::from(self.current > at);
        self.elect();
        Some(lane)
    }

    #[inline]
    fn notice_losses(&mut self) {
        let is_new = |lane: &Lane<C>| lane.connection.is_broken() && !lane.is_lost;
        while let Some(at) = self.all.iter().position(is_new) {
            self.lose(at);
        }
    }

    #[cold]
    fn lose(&mut self, at: usize) {
        self.all[at].is_lost = true;
        self.outbound.on_loss(&self.all, at);
        if self.received > 0 {
            self.acknowledger.forget();
        }
        (self.asked_at, self.is_blocked) = (0, true);
        self.elect();
    }

    fn working(&self) -> impl Iterator<Item = usize> + use<'_, C> {
        (0..self.all.len()).filter(|&at| !self.all[at].is_lost && self.cause.is_none())
    }

    fn elect(&mut self) {
        (self.primary, self.chosen) =
            (self.working().min_by_key(|&at| (self.all[at].rank, Reverse(at))), None);
    }

    /// Whether long frames are spread over several lanes.
    #[inline]
    pub fn is_striping(&self) -> bool {
        self.all.len() > 1 && self.working().nth(1).is_some()
    }

    /// Sends nothing more. The link ends once each lane has, and all that came has been read.
    pub fn give_up(&mut self, cause: String) {
        self.cause.get_or_insert(cause);
        self.elect();
    }

    /// Ends the link at once.
    #[cold]
    pub fn ruin(&mut self, cause: &str) {
        (self.cause, self.is_ruined) = (Some(cause.into()), true);
        self.elect();
    }

    pub fn cause(&self) -> Option<&str> {
        self.cause.as_deref()
    }

    /// Acknowledges all that has come, so that the peer can free it. Hands over spare buffers.
    pub fn trim(&mut self) -> Vec<Vec<u8>> {
        if !self.acknowledger.has_told_all(self.received) {
            self.acknowledger.ask_at(self.received);
            self.flush();
        }
        self.outbound.trim()
    }
}
