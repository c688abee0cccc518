//! Hands each completion to its connection.

use std::time::Instant;

use super::QueueSet;
use crate::verbs::queues::connection::Connection;
use crate::verbs::queues::incoming::Label;
use crate::verbs::queues::{Adapter, Done, Fault, Owner, POLL_BATCH, RECEIVE};

impl<A: Adapter> QueueSet<A> {
    /// One round of the worker's progress. Says whether anything happened.
    #[inline(always)]
    pub fn turn(&mut self, now: impl Fn() -> Instant) -> bool {
        self.shared.round = self.shared.round.wrapping_add(1);
        let count = self.take_batch();
        (count > 0) | (!self.shared.watched.is_empty() && self.attend(now))
    }

    /// Takes one batch of completions, and gives their number.
    #[inline(always)]
    fn take_batch(&mut self) -> usize {
        let count = self.shared.adapter.poll();
        for at in 0..count {
            self.on_completion(at);
        }
        count
    }

    /// The same, for callers other than the worker's round.
    #[inline(never)]
    pub fn poll(&mut self) -> usize {
        self.take_batch()
    }

    #[inline(always)]
    fn on_completion(&mut self, at: usize) {
        let done = self.shared.adapter.done(at);
        if let Some(connection) = named_by(&mut self.connections, &done) {
            connection.on_packet(&mut self.shared, done.id as u32, &done);
            wake(connection, &mut self.woken);
        } else {
            self.on_other_completion(at);
        }
    }

    #[inline(never)]
    fn on_other_completion(&mut self, at: usize) {
        let done = self.shared.adapter.done(at);
        if done.id & RECEIVE != 0 {
            self.on_stray_packet(&done);
        } else if let Some(Some(connection)) = self.connections.get_mut((done.id >> 32) as usize) {
            connection.on_sent(&mut self.shared, &done);
            wake(connection, &mut self.woken);
        }
    }

    /// A receive that failed, or whose label does not fit the pair that it came by.
    #[cold]
    fn on_stray_packet(&mut self, done: &Done) {
        self.shared.give_back(done.id as u32);
        let mut all = self.connections.iter_mut().flatten();
        if let Some(connection) = all.find(|one| one.pair_number == done.pair_number) {
            let fault = match done.status {
                0 => Fault::Other("it sent a packet with another link's label".into()),
                status => Fault::Status(status),
            };
            connection.stop_hearing(&mut self.shared, fault);
        }
    }

    /// Polls all that has completed so far, which is at most what the queue holds.
    pub fn drain(&mut self) {
        let batches = (self.shared.plan.completions() as usize).div_ceil(POLL_BATCH);
        (0..=batches).find(|_| self.poll() < POLL_BATCH);
    }
}

/// The connection that a completion brings a packet for, if it brings one.
#[inline(always)]
fn named_by<'a, A: Adapter>(
    connections: &'a mut [Option<Box<Connection<A>>>],
    done: &Done,
) -> Option<&'a mut Connection<A>> {
    if done.id & RECEIVE == 0 || done.status != 0 {
        return None;
    }
    let named = connections.get_mut(Label(done.immediate).index())?;
    named.as_deref_mut().filter(|connection| connection.pair_number == done.pair_number)
}

#[inline(always)]
pub(super) fn wake<A: Adapter>(connection: &mut Connection<A>, woken: &mut Vec<Owner>) {
    #[cold]
    fn push(woken: &mut Vec<Owner>, owner: Owner) {
        woken.push(owner);
    }

    if connection.is_parked {
        connection.is_parked = false;
        push(woken, connection.owner);
    }
}
