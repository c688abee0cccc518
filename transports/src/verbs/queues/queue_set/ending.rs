//! Takes ended connections apart in the right order, and restarts those that waited for room.
//!
//! The queue pair moves to the error state, its flush and last-request event are awaited, and it is
//! drained and destroyed. Only then are its buffers, registrations and lanes released, and the
//! protocol told. A link that is closed first waits for the acknowledgement of all that it posted.

use std::time::{Duration, Instant};

use selvedge_core::frame_queue::FrameQueue;
use selvedge_core::link::Take;
use selvedge_core::remote::WrIds;

use super::QueueSet;
use super::completions::wake;
use crate::verbs::queues::connection::Connection;
use crate::verbs::queues::journal::Journal;
use crate::verbs::queues::recall::Recall;
use crate::verbs::queues::{Adapter, Arrived, Fault, Owner, Unsent};

/// How long a pair in error may take to flush. Some drivers never say that it has.
const FLUSH_PATIENCE: Duration = Duration::from_millis(500);

/// All that a destroyed pair leaves for another path to go on from.
pub(crate) struct Remains {
    pub unsent: Unsent,
    pub arrived: Arrived,
    pub wr_ids: WrIds,
    pub epoch: [u32; 2],
}

impl<A: Adapter> QueueSet<A> {
    pub fn is_breached(&mut self, index: u32) -> bool {
        self.parts(index).0.is_breached
    }

    /// Copies out the frames that have yet to be read. `None` if the peer turns out to have broken the rules.
    pub fn remains(&mut self, index: u32) -> Option<Remains> {
        let mut frames = FrameQueue::default();
        self.take_while(index, usize::MAX, |header, body| {
            // SAFETY: a frame's body is valid until it is taken.
            frames.push(header, unsafe { body.as_slice() });
            Take::Yes
        });
        let (connection, _) = self.parts(index);
        (!connection.is_breached).then(|| Remains {
            unsent: std::mem::take(connection.queue.journal.secure()),
            arrived: connection.incoming.arrived(frames),
            wr_ids: connection.wr_ids(),
            epoch: connection.reads.epoch.counts(),
        })
    }

    pub fn set_epoch(&mut self, index: u32, counts: [u32; 2]) {
        self.parts(index).0.reads.epoch.set_counts(counts);
    }

    /// Breaks a connection. What has arrived can still be read.
    pub fn fail(&mut self, index: u32, fault: Fault) {
        let (connection, shared) = self.parts(index);
        connection.queue.fail(shared, fault);
    }

    /// The adapter has said that it takes no more receives for this pair.
    pub fn on_quiet(&mut self, index: u32) {
        self.parts(index).0.is_quiet = true;
        self.fail(index, Fault::Other("its queue pair went into the error state".into()));
    }

    /// Gives up an index. Frames that are not posted yet are lost.
    pub fn abandon(&mut self, index: u32) {
        let (connection, shared) = self.parts(index);
        let was_linked = matches!(connection.owner, Owner::Peer(_));
        connection.owner = Owner::Nobody;
        connection.incoming.discard(shared);
        connection.outgoing.discard(shared);
        // Its writes' memory may be about to go.
        (connection.outgoing.owed, connection.queue.journal) = (0, Journal::default());
        if !(was_linked && connection.reads.is_empty()) {
            connection.queue.fail(shared, Fault::Other("it was dropped".into()));
        }
        connection.queue.watch(shared);
    }

    /// Whether a dropped link is still delivering its last frames, or being taken apart.
    pub fn is_lingering(&self) -> bool {
        self.watched().any(|one| one.owner == Owner::Nobody)
    }

    fn watched(&self) -> impl Iterator<Item = &Connection<A>> {
        self.shared.watched.iter().filter_map(|&index| self.connections[index as usize].as_deref())
    }

    /// When `turn` is next needed, if nothing happens before.
    pub fn next_timer(&self) -> Option<Instant> {
        self.watched().flat_map(|one| [one.deadline, one.recall.deadline()]).flatten().min()
    }

    #[inline(never)]
    pub(super) fn attend(&mut self, now: impl Fn() -> Instant) -> bool {
        let (mut at, mut any) = (0, false);
        while let Some(&index) = self.shared.watched.get(at) {
            self.fail_if_recall_is_overdue(index, &now);
            let (connection, shared) = self.parts(index);
            let is_ending = connection.owner == Owner::Nobody || connection.queue.fault.is_some();
            let waits = (!is_ending)
                .then(|| connection.is_short(shared) || connection.recall.deadline().is_some());
            if waits.unwrap_or_else(|| !self.wind_up(index, now())) {
                at += 1;
                continue;
            }
            self.shared.watched.swap_remove(at);
            let Some(connection) = &mut self.connections[index as usize] else { continue };
            (connection.queue.is_watched, connection.pieces.wants_buffer) = (false, false);
            connection.resume(&mut self.shared);
            // Even an owner that polls may be held up by a frame, and not get as far as the end.
            connection.is_parked |= connection.queue.pair.is_none();
            wake(connection, &mut self.woken);
            if connection.owner == Owner::Nobody {
                self.connections[index as usize] = None;
                self.vacant.push(index);
            }
            any = true;
        }
        any
    }

    fn fail_if_recall_is_overdue(&mut self, index: u32, now: impl Fn() -> Instant) {
        let patience = self.patience.recall;
        let is_overdue =
            |queue_set: &mut Self| queue_set.parts(index).0.is_recall_overdue(&now, patience);
        if !is_overdue(self) {
            return;
        }
        // This side may be the one that was busy.
        self.drain();
        if is_overdue(self) {
            let why = "its adapter did not answer while a cancelled operation's buffer was in use";
            self.fail(index, Fault::Other(why.into()));
            self.parts(index).0.recall = Recall::default();
        }
    }

    /// Takes an ending connection a step further, and says whether its pair is destroyed.
    fn wind_up(&mut self, index: u32, now: Instant) -> bool {
        let linger = self.patience.linger;
        let (connection, shared) = self.parts(index);
        if connection.queue.pair.is_none() {
            return true;
        }
        if connection.queue.fault.is_none() {
            let is_late = now >= *connection.deadline.get_or_insert(now + linger);
            if !(connection.settle(shared) || is_late) {
                return false;
            }
            connection.queue.fail(shared, Fault::Other("it was dropped".into()));
        }
        if !std::mem::replace(&mut connection.is_flushing, true) {
            connection.deadline = Some(now + FLUSH_PATIENCE);
        }
        let is_flushed = connection.is_quiet && !connection.queue.awaits_completion();
        if !is_flushed && connection.deadline.is_some_and(|deadline| now < deadline) {
            return false;
        }
        // Destroying a pair may discard its completions, and with them buffers of the shared
        // queue. Or it may leave them, and then they must not reach the index's next owner.
        self.drain();
        self.parts(index).0.queue.pair = None;
        self.drain();
        let (connection, shared) = self.parts(index);
        connection.incoming.note_end();
        (connection.pair_number, connection.deadline) = (u32::MAX, None);
        connection.write_off(shared);
        true
    }
}
